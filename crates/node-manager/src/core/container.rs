//! The life of one container.

use heddle_protocol::wire::{Exit, ExitReason};

use crate::keeper::protocol::Recipe;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    New,
    /// Its folder and files are being made ready.
    Localizing,
    /// The keeper has been told to start it.
    Scheduled,
    Running,
    /// It has been sent SIGTERM, and its grace is running out.
    Killing,
    Done,
}

#[derive(Clone, Debug)]
pub enum Event {
    Init,
    Localized(Recipe),
    LocalizationFailed(Exit),
    Launched,
    /// All its processes are gone, or none could be started.
    Exited(Exit),
    Kill,
    GraceOver,
}

#[derive(Debug, PartialEq)]
pub enum Effect {
    Localize,
    Launch(Recipe),
    /// Send SIGTERM, and start the grace.
    Terminate,
    ForceKill,
    /// Delete what was made for it.
    Free,
    Finish(Exit),
}

impl State {
    /// There is no wildcard for events, so a new one does not compile until every state handles it.
    pub fn step(self, event: Event) -> (Self, Vec<Effect>) {
        use {Effect::*, Event::*, State::*};
        match (self, event) {
            (New, Init) => (Localizing, vec![Localize]),
            (Localizing, Localized(recipe)) => (Scheduled, vec![Launch(recipe)]),
            (Localizing, LocalizationFailed(exit)) => (Done, vec![Free, Finish(exit)]),
            (Scheduled, Launched) => (Running, vec![]),
            (Scheduled | Running | Killing, Exited(exit)) => (Done, vec![Free, Finish(exit)]),

            // What the localizer is still making is freed when it reports.
            (New | Localizing, Kill) => {
                (Done, vec![Finish(Exit::because(ExitReason::Killed, "it had not started"))])
            }
            (Done, Localized(_) | LocalizationFailed(_)) => (Done, vec![Free]),
            // The keeper takes commands in order, so the signal follows the launch.
            (Scheduled | Running, Kill) => (Killing, vec![Terminate]),
            (Killing, GraceOver) => (Killing, vec![ForceKill]),

            (Localizing | Scheduled | Running | Killing | Done, Init)
            | (New | Scheduled | Running | Killing, Localized(_) | LocalizationFailed(_))
            | (New | Localizing | Running | Killing | Done, Launched)
            | (New | Localizing | Done, Exited(_))
            | (Killing | Done, Kill)
            | (New | Localizing | Scheduled | Running | Done, GraceOver) => (self, vec![]),
        }
    }
}
