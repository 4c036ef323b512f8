//! The life of one container, as one table. docs/containers.md draws it.

use std::time::Duration;

use heddle_protocol::wire::{ContainerState as State, Exit, ExitReason, Relaunch, Revision};
use prost::Message;

const LEAST_RELAUNCH_INTERVAL: Duration = Duration::from_secs(1);
/// The codes of SIGKILL and SIGTERM: somebody wanted the process gone.
const KILL_CODES: [i32; 2] = [137, 143];

/// Where a container is in its life. It is stored, so no field is ever renumbered.
#[derive(Clone, PartialEq, Message)]
pub struct Lifecycle {
    #[prost(enumeration = "State", tag = "1")]
    pub state: i32,
    #[prost(message, required, tag = "2")]
    pub current: Version,
    /// What a failed upgrade goes back to.
    #[prost(message, optional, tag = "3")]
    pub rollback: Option<Version>,
    #[prost(message, optional, boxed, tag = "4")]
    pub swap: Option<Box<Swap>>,
    /// How often the current version has been relaunched.
    #[prost(uint32, tag = "5")]
    pub relaunches: u32,
    /// How it ended or, while it is being killed, why.
    #[prost(message, optional, tag = "6")]
    pub exit: Option<Exit>,
    /// It was asked to pause between two processes.
    #[prost(bool, tag = "7")]
    pub pause_deferred: bool,
}

/// One thing that a container has been given to run.
#[derive(Clone, PartialEq, Message)]
pub struct Version {
    /// Which of the container's folders is its own.
    #[prost(uint32, tag = "1")]
    pub folder: u32,
    /// The key of its context. Empty for the built-in master.
    #[prost(bytes, tag = "2")]
    pub context: Vec<u8>,
    /// These are copied from the context, so that a container can be seen to its end without one.
    #[prost(message, optional, tag = "3")]
    pub relaunch: Option<Relaunch>,
    #[prost(uint64, tag = "4")]
    pub stop_grace_ms: u64,
    #[prost(uint64, tag = "5")]
    pub time_limit_ms: u64,
    #[prost(bool, tag = "6")]
    pub limit_memory: bool,
    /// What its master calls it.
    #[prost(message, optional, tag = "7")]
    pub revision: Option<Revision>,
}

/// A change of version that is under way.
#[derive(Clone, PartialEq, Message)]
pub struct Swap {
    #[prost(message, required, tag = "1")]
    pub to: Version,
    /// The way back, once it is done.
    #[prost(message, optional, tag = "2")]
    pub rollback: Option<Version>,
    /// Whether its folder is ready.
    #[prost(bool, tag = "3")]
    pub localized: bool,
}

#[derive(Clone, Debug)]
pub enum Event {
    // Commands.
    Init,
    Kill(Exit),
    Pause,
    Resume,
    Upgrade {
        to: Version,
        auto_commit: bool,
    },
    Restart,
    Rollback,
    Commit,
    // Reports.
    Localized,
    LocalizationFailed(Exit),
    Launched,
    Succeeded(Exit),
    Failed(Exit),
    /// The process was ended by SIGKILL or SIGTERM, or by us.
    Died(Exit),
    Paused,
    Resumed,
    Cleaned,
    RelaunchDue,
    GraceOver,
    /// The node manager or the keeper has been replaced, and may have dropped what it was told.
    Recovered,
}

#[derive(Debug, PartialEq)]
pub enum Effect {
    /// Make a version's folder, with its resources.
    Localize(Version),
    /// Start the current version, once it has all that it needs.
    Launch,
    WaitToRelaunch(Duration),
    /// Stop its process, with grace. If it has none, that is reported as its death.
    Stop,
    ForceKill,
    Freeze,
    Thaw,
    Note(String),
    /// Delete a folder that no version needs any more.
    FreeFolder(u32),
    /// Delete all that it had, and then report that it is cleaned.
    Free,
    Finish,
}

/// An event that means nothing in the container's state.
#[derive(Debug, PartialEq, Eq)]
pub struct Ignored;

impl Event {
    /// The report for a process that has ended.
    pub fn ended(exit: Exit) -> Self {
        match exit.reason() {
            _ if exit.is_success() => Self::Succeeded(exit),
            ExitReason::Killed | ExitReason::NodeLost => Self::Died(exit),
            ExitReason::Signaled if KILL_CODES.contains(&exit.code()) => Self::Died(exit),
            _ => Self::Failed(exit),
        }
    }
}

impl Lifecycle {
    pub fn step(&mut self, event: Event) -> Result<Vec<Effect>, Ignored> {
        use {
            Effect::*,
            Event::*,
            State::{
                AwaitingKill, Done, ExitedWithFailure, ExitedWithSuccess, Killed, Killing, Localizing, New,
                Pausing, Reinitializing, Relaunching, Resuming, Running, Scheduled,
            },
        };

        let state = self.state();
        let has_process =
            matches!(state, Running | Reinitializing | AwaitingKill | Pausing | State::Paused | Resuming);
        let is_active = has_process || matches!(state, Scheduled | Relaunching);
        let (next, effects) = match (state, event) {
            // Starting.
            (New, Init) => (Localizing, vec![Localize(self.current.clone())]),
            (Localizing, Localized) => (Scheduled, vec![Launch]),
            (Localizing, LocalizationFailed(exit)) => self.end(State::LocalizationFailed, exit),
            (Scheduled | Relaunching, Launched) if self.pause_deferred => {
                self.pause_deferred = false;
                (Pausing, vec![Freeze])
            }
            (Scheduled | Relaunching, Launched) => (Running, vec![]),

            // Failing, and trying again.
            (Running, Failed(exit)) if self.may_relaunch(&exit) => {
                self.relaunches += 1;
                (
                    Relaunching,
                    vec![Note(format!("run {} {exit}", self.relaunches - 1)), self.wait_to_relaunch()],
                )
            }
            (Relaunching, RelaunchDue) => (Relaunching, vec![Launch]),
            (Running | Scheduled, Failed(exit)) if self.rollback.is_some() => {
                self.begin_rollback();
                self.swap_now(Some(format!("it {exit}; rolling back")))
            }

            // Changing version.
            (Running, Upgrade { to, auto_commit }) => {
                let rollback = (!auto_commit).then(|| self.current.clone());
                self.swap = Some(Swap { to: to.clone(), rollback, localized: false }.into());
                (Reinitializing, vec![Localize(to)])
            }
            (Running, Restart) => {
                self.swap = Some(
                    Swap { to: self.current.clone(), rollback: self.rollback.clone(), localized: true }
                        .into(),
                );
                (AwaitingKill, vec![Stop])
            }
            (Running, Rollback) if self.rollback.is_some() => {
                self.begin_rollback();
                (AwaitingKill, vec![Stop])
            }
            (Scheduled | Running | Relaunching | Pausing | State::Paused | Resuming, Commit)
                if self.swap.is_none() =>
            {
                (state, Vec::from_iter(self.rollback.take().map(|old| FreeFolder(old.folder))))
            }
            (Reinitializing, Localized) => {
                self.swap.iter_mut().for_each(|swap| swap.localized = true);
                (AwaitingKill, vec![Stop])
            }
            (Pausing | State::Paused | Resuming, Localized) => {
                self.swap.iter_mut().for_each(|swap| swap.localized = true);
                (state, vec![])
            }
            (Reinitializing, LocalizationFailed(exit)) => (Running, self.abandon_swap(&exit.message)),
            (Pausing | State::Paused | Resuming, LocalizationFailed(exit)) => {
                (state, self.abandon_swap(&exit.message))
            }
            (AwaitingKill, Died(_)) => self.swap_now(None),

            // Pausing.
            (Running | Reinitializing, Pause) => (Pausing, vec![Note("pausing".into()), Freeze]),
            (AwaitingKill, Pause) => {
                self.pause_deferred = true;
                (AwaitingKill, vec![])
            }
            (Relaunching, Pause) => {
                self.kill(Exit::because(ExitReason::Killed, "it was paused between two runs"))
            }
            (Pausing, Event::Paused) => (State::Paused, vec![]),
            (State::Paused, Resume) => (Resuming, vec![Note("resuming".into()), Thaw]),
            (Resuming, Resumed) => match &self.swap {
                None => (Running, vec![]),
                Some(swap) if swap.localized => (AwaitingKill, vec![Stop]),
                Some(_) => (Reinitializing, vec![]),
            },

            // Being killed.
            (New, Kill(why)) => {
                self.exit = Some(why);
                (Done, vec![Finish])
            }
            (Localizing, Kill(why)) => self.end(Killing, why),
            (_, Kill(why)) if is_active => self.kill(why),
            (Killing | AwaitingKill, GraceOver) => (state, vec![ForceKill]),
            (Killing, Died(exit)) => {
                let why = self.exit.take().unwrap_or_default();
                self.end(Killed, Exit { code: why.code.or(exit.code), ..why })
            }

            // Ending. An exit of its own that races with a kill is the truth.
            (_, Succeeded(exit)) if has_process || state == Killing => self.end(ExitedWithSuccess, exit),
            (_, Died(exit)) if has_process => self.end(ExitedWithFailure, exit),
            (_, Failed(exit)) if is_active || state == Killing => self.end(ExitedWithFailure, exit),
            (
                State::LocalizationFailed | Killing | Killed | ExitedWithSuccess | ExitedWithFailure,
                Cleaned,
            ) => (Done, vec![Finish]),

            // Recovering: whatever the state waits for is asked for again.
            (Scheduled, Recovered) => (Scheduled, vec![Launch]),
            (Relaunching, Recovered) => (Relaunching, vec![self.wait_to_relaunch()]),
            (Reinitializing, Recovered) => (Running, self.abandon_swap("a daemon restarted")),
            (AwaitingKill | Killing, Recovered) => (state, vec![Stop]),
            (Pausing | State::Paused | Resuming, Recovered) => {
                let mut effects = if self.swap.as_ref().is_some_and(|swap| !swap.localized) {
                    self.abandon_swap("a daemon restarted")
                } else {
                    vec![]
                };
                effects.push(if state == Resuming { Thaw } else { Freeze });
                (state, effects)
            }

            // Each event is named, so that a new one does not compile until it has been thought about.
            (
                _,
                Init
                | Kill(_)
                | Pause
                | Resume
                | Upgrade { .. }
                | Restart
                | Rollback
                | Commit
                | Localized
                | LocalizationFailed(_)
                | Launched
                | Succeeded(_)
                | Failed(_)
                | Died(_)
                | Event::Paused
                | Resumed
                | Cleaned
                | RelaunchDue
                | GraceOver
                | Recovered,
            ) => return Err(Ignored),
        };
        self.set_state(next);
        Ok(effects)
    }

    /// The versions whose folders and contexts are still needed.
    pub fn versions(&self) -> impl Iterator<Item = &Version> {
        let swapping = self.swap.iter().flat_map(|swap| [&swap.to].into_iter().chain(&swap.rollback));
        [&self.current].into_iter().chain(&self.rollback).chain(swapping)
    }

    /// The folder that a report from the localizer would be about.
    pub fn folder_awaited(&self) -> Option<u32> {
        match &self.swap {
            Some(swap) => (!swap.localized).then_some(swap.to.folder),
            None => (self.state() == State::Localizing).then_some(self.current.folder),
        }
    }

    fn may_relaunch(&self, exit: &Exit) -> bool {
        self.current.relaunch.as_ref().is_some_and(|policy| {
            let listed =
                policy.codes.is_empty() || exit.code.is_some_and(|code| policy.codes.contains(&code));
            let left = u32::try_from(policy.most).ok().is_none_or(|most| self.relaunches < most);
            listed && left && !KILL_CODES.contains(&exit.code())
        })
    }

    fn wait_to_relaunch(&self) -> Effect {
        let interval = self.current.relaunch.as_ref().map_or(0, |policy| policy.interval_ms);
        Effect::WaitToRelaunch(Duration::from_millis(interval).max(LEAST_RELAUNCH_INTERVAL))
    }

    /// A rollback leaves no way back.
    fn begin_rollback(&mut self) {
        self.swap = self.rollback.clone().map(|to| Swap { to, rollback: None, localized: true }.into());
    }

    /// Takes up the next version, now that the last one's process is gone.
    fn swap_now(&mut self, why: Option<String>) -> (State, Vec<Effect>) {
        let mut folders: Vec<_> =
            [&self.current].into_iter().chain(&self.rollback).map(|version| version.folder).collect();
        if let Some(swap) = self.swap.take() {
            (self.current, self.rollback, self.relaunches) = (swap.to, swap.rollback, 0);
        }
        folders.retain(|&folder| self.versions().all(|version| version.folder != folder));
        let effects = why.map(Effect::Note).into_iter().chain(folders.into_iter().map(Effect::FreeFolder));
        (State::Scheduled, effects.chain([Effect::Launch]).collect())
    }

    /// An earlier way back is kept.
    fn abandon_swap(&mut self, why: &str) -> Vec<Effect> {
        let abandoned = self.swap.take().into_iter();
        abandoned
            .flat_map(|swap| {
                [Effect::Note(format!("the upgrade was given up: {why}")), Effect::FreeFolder(swap.to.folder)]
            })
            .collect()
    }

    fn kill(&mut self, why: Exit) -> (State, Vec<Effect>) {
        self.exit = Some(why);
        (State::Killing, vec![Effect::Stop])
    }

    fn end(&mut self, state: State, exit: Exit) -> (State, Vec<Effect>) {
        self.exit = Some(exit);
        (state, vec![Effect::Free])
    }
}
