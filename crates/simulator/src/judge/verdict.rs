//! What comes of a seed.

use std::{fmt, ops};

use heddle_protocol::Time;

/// As numbered in docs/promises.md.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Promise {
    /// A job is never lost, and never made twice.
    KeepsJobs = 1,
    /// A daemon's restart restarts no task.
    SparesTasks,
    /// A task that has finished never runs again.
    RunsOnce,
    /// A stateful task never runs twice at once, and stays with its state.
    Fences,
    /// Nothing is overcommitted, and nothing leaks.
    NoWaste,
    /// Every job returns to its full count.
    Heals,
}

/// The first thing that went wrong.
#[derive(Debug, PartialEq, Eq)]
pub struct Violation {
    /// None for a panic.
    pub promise: Option<Promise>,
    at: Time,
    what: String,
}

/// How much was tried.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub seeds: u64,
    pub steps: u64,
    /// On the virtual clock.
    pub seconds: u64,
    pub faults: u64,
    pub nodes_lost: u64,
    /// The processes of tasks, and those of them that Heddle at no time had a reason to stop or to repeat.
    pub runs: u64,
    pub strict_runs: u64,
    pub preemptions: u64,
    /// Times that a stateful task started on another node than its last.
    pub moves: u64,
    /// Times that another resource manager came to lead, and that a deposed one still told a master something.
    pub takeovers: u64,
    pub deposed_updates: u64,
}

impl Violation {
    pub(crate) fn new(promise: Promise, at: Time, what: String) -> Self {
        Self { promise: Some(promise), at, what }
    }

    pub(crate) fn panic() -> Self {
        Self { promise: None, at: Time(0), what: "it panicked".into() }
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(promise) = self.promise {
            write!(
                f,
                "promise {} is broken at {:.6} s: ",
                promise as u8,
                self.at.since(Time(0)).as_secs_f64()
            )?;
        }
        f.write_str(&self.what)
    }
}

impl ops::AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.seeds += other.seeds;
        self.steps += other.steps;
        self.seconds += other.seconds;
        self.faults += other.faults;
        self.nodes_lost += other.nodes_lost;
        self.runs += other.runs;
        self.strict_runs += other.strict_runs;
        self.preemptions += other.preemptions;
        self.moves += other.moves;
        self.takeovers += other.takeovers;
        self.deposed_updates += other.deposed_updates;
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { steps, seconds, faults, nodes_lost, runs, strict_runs, preemptions, moves, .. } = self;
        let Self { takeovers, deposed_updates, .. } = self;
        write!(
            f,
            "{steps} steps in {seconds} virtual seconds, {faults} faults, {nodes_lost} nodes lost, {preemptions} \
             preemptions, {moves} moves of state, {runs} runs of tasks ({strict_runs} with no reason to be stopped), \
             {takeovers} changes of leader, {deposed_updates} updates to masters from deposed ones"
        )
    }
}
