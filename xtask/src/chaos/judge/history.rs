//! The journal, sorted into the lives of runs and the spans of time in which faults can explain things.

use std::collections::BTreeMap;

use crate::chaos::{
    NODE_TIMEOUT, NODES,
    journal::{Fact, Millis, Run, Standing, Victim},
    processes::ProcessId,
};

/// The silence after which a node may have been lost. Its last heartbeat may have been 3/16 of the timeout
/// before, and a second is allowed for a busy machine.
const RISKY_SILENCE: Millis = NODE_TIMEOUT * 13 / 16 - 1000;
/// A node that is back for less may not have been heard.
const HEARD: Millis = 400;
/// Allowed to a daemon or a keeper for acting on what it knows.
pub const REACTION: Millis = 2000;

/// Both ends are in it.
#[derive(Clone, Copy, Debug)]
pub struct Span(pub Millis, pub Millis);

impl Span {
    pub fn meets(self, other: Self) -> bool {
        self.0 <= other.1 && other.0 <= self.1
    }
}

/// A run, with all that it wrote.
pub struct Life<'a> {
    pub run: &'a Run,
    /// The time of each line.
    pub signs: Vec<Millis>,
    pub has_succeeded: bool,
}

impl Life<'_> {
    pub fn born(&self) -> Millis {
        self.run.process.born
    }

    pub fn began(&self) -> Millis {
        self.signs[0]
    }

    pub fn last_seen(&self) -> Millis {
        self.signs[self.signs.len() - 1]
    }
}

/// A job's name, a task's index and its copy.
pub type Slot<'a> = (&'a str, u32, u32);

#[derive(Default)]
pub struct History<'a> {
    pub lives: BTreeMap<ProcessId, Life<'a>>,
    /// The runs of each, by epoch.
    pub slots: BTreeMap<Slot<'a>, Vec<ProcessId>>,
    pub blows: Vec<(Span, &'a Victim)>,
    /// When each node may have been lost, until it has had time to kill what it had.
    pub absences: Vec<(Span, &'a str)>,
    /// When each had nothing that could enforce its lease.
    pub unguarded: Vec<(Span, &'a str)>,
}

impl<'a> History<'a> {
    pub fn of(facts: &'a [(Millis, Fact)]) -> Self {
        let mut history = Self::default();
        for &(at, ref fact) in facts {
            match fact {
                Fact::Began(run) => {
                    history.lives.insert(run.process, Life { run, signs: vec![at], has_succeeded: false });
                    history.slots.entry((&run.job, run.index, run.copy)).or_default().push(run.process);
                }
                Fact::Beat(process) | Fact::Succeeded(process) => {
                    if let Some(life) = history.lives.get_mut(process) {
                        life.signs.push(at);
                        life.has_succeeded = matches!(fact, Fact::Succeeded(_));
                    }
                }
                Fact::Struck { since, victim } => history.blows.push((Span(*since, at), victim)),
                Fact::Stalled { since } => {
                    history.absences.extend(NODES.map(|node| (Span(*since, at + REACTION), node)));
                }
                Fact::Guarded(node, false) => history.unguarded.push((Span(at, Millis::MAX), node)),
                Fact::Guarded(node, true) => {
                    let open = history.unguarded.iter_mut().rfind(|(_, other)| other == node);
                    open.into_iter().for_each(|(span, _)| span.1 = at + REACTION);
                }
                _ => {}
            }
        }
        for runs in history.slots.values_mut() {
            runs.sort_by_key(|process| history.lives[process].run.epoch);
        }
        for node in NODES {
            history.absences.extend(absences_of(node, facts).into_iter().map(|span| (span, node)));
        }
        history
    }

    pub fn runs_of(&self, slot: Slot<'a>) -> impl Iterator<Item = &Life<'a>> {
        self.slots.get(&slot).into_iter().flatten().map(|process| &self.lives[process])
    }

    /// The run of the same task or standby that came after.
    pub fn next(&self, Life { run, .. }: &Life<'a>) -> Option<&Life<'a>> {
        self.runs_of((&run.job, run.index, run.copy))
            .skip_while(|life| life.run.process != run.process)
            .nth(1)
    }
}

fn absences_of(node: &str, facts: &[(Millis, Fact)]) -> Vec<Span> {
    // Each standing from its time on, or None when every timeout starts afresh.
    let changes = facts.iter().filter_map(|(at, fact)| match fact {
        Fact::Stands(other, standing) if other == node => Some((*at, Some(*standing))),
        Fact::ManagerStarted => Some((*at, None)),
        _ => None,
    });
    let mut absences = Vec::new();
    let (mut standing, mut since) = (Standing::Present, 0);
    let (mut silent_since, mut absent_since) = (None, None);
    // How much longer it must be present, before it has surely killed what was given up.
    let mut to_settle = REACTION;
    for (at, change) in changes.chain([(Millis::MAX, None)]) {
        match standing {
            Standing::Silent => {
                let silent_since = *silent_since.get_or_insert(since);
                if at - silent_since >= RISKY_SILENCE {
                    absent_since.get_or_insert(silent_since + RISKY_SILENCE);
                    to_settle = REACTION;
                }
            }
            _ if at - since >= HEARD => silent_since = None,
            _ => {}
        }
        match standing {
            Standing::Present if at - since >= to_settle => {
                absences.extend(absent_since.take().map(|from| Span(from, since + to_settle)));
            }
            Standing::Present if at - since >= HEARD => to_settle = HEARD.max(to_settle - (at - since)),
            _ => {}
        }
        (standing, since, silent_since) = (change.unwrap_or(standing), at, change.and(silent_since));
    }
    absences.extend(absent_since.map(|from| Span(from, Millis::MAX)));
    absences
}
