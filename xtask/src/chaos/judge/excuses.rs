//! Which restarts the promises allow, given the faults that were injected.

use std::fmt;

use super::history::{History, Life, REACTION, Span};
use crate::chaos::journal::{Millis, Victim};

/// A time of birth is rounded down to this.
const TICK: Millis = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Excuse {
    Killed,
    NodeKilled,
    NodeAway,
    ExitUnknown,
    WithItsGang,
    GangHalfStarted,
    ForItsTask,
}

impl fmt::Display for Excuse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Killed => "killed",
            Self::NodeKilled => "killed with their node",
            Self::NodeAway => "on a node that was away too long",
            Self::ExitUnknown => "ended after their keeper died",
            Self::WithItsGang => "with their gang",
            Self::GangHalfStarted => "in a gang that a fault caught half started",
            Self::ForItsTask => "standbys that made way",
        })
    }
}

impl<'a> History<'a> {
    /// Why a run may have been replaced by one that was born at `by`.
    pub fn excuse(&self, life: &Life<'a>, by: Millis) -> Option<Excuse> {
        self.own_excuse(life, by)
            .or_else(|| self.gangs_excuse(life, by))
            .or_else(|| self.standbys_excuse(life, by))
    }

    fn own_excuse(&self, life: &Life<'a>, by: Millis) -> Option<Excuse> {
        let was_killed = self.blows.iter().any(|(_, victim)| **victim == Victim::Task(life.run.process));
        // It must still have run to its end.
        let is_unknown =
            || life.has_succeeded && self.was_struck(life, by, &Victim::Keeper(life.run.node.clone()));
        was_killed
            .then_some(Excuse::Killed)
            .or_else(|| self.nodes_excuse(life, by))
            .or_else(|| is_unknown().then_some(Excuse::ExitUnknown))
    }

    fn nodes_excuse(&self, life: &Life<'a>, by: Millis) -> Option<Excuse> {
        if self.was_struck(life, by, &Victim::Machine(life.run.node.clone())) {
            return Some(Excuse::NodeKilled);
        }
        // An absence that the run is known to have outlived explains nothing.
        let ending = Span(life.last_seen().min(by), by.max(life.born()) + TICK);
        let was_away = self.absences.iter().any(|&(span, node)| node == life.run.node && span.meets(ending));
        was_away.then_some(Excuse::NodeAway)
    }

    fn was_struck(&self, life: &Life<'a>, by: Millis, victim: &Victim) -> bool {
        self.blows.iter().any(|&(span, struck)| struck == victim && span.meets(Span(life.born(), by + TICK)))
    }

    fn gangs_excuse(&self, life: &Life<'a>, by: Millis) -> Option<Excuse> {
        let (run, size) = (life.run, life.run.gang?);
        // A gang's containers are granted in one step, and so numbered in a row.
        let members = (0..size as u32).flat_map(|index| self.runs_of((&run.job, index, 0)));
        let near = Vec::from_iter(members.filter(|other| other.run.epoch.abs_diff(run.epoch) < size));
        if near.iter().any(|member| self.own_excuse(member, by).is_some()) {
            return Some(Excuse::WithItsGang);
        }
        // Nothing says where a member was that never began, so any fault may have been its end.
        let (is_whole, start) = (near.len() as u64 == size, Span(life.born().saturating_sub(REACTION), by));
        let faults =
            self.blows.iter().map(|(span, _)| span).chain(self.absences.iter().map(|(span, _)| span));
        (!is_whole && faults.copied().any(|span| span.meets(start))).then_some(Excuse::GangHalfStarted)
    }

    /// A standby is stopped so that its task can take its state: one whose node has gone, or that was killed and
    /// then found no room there.
    fn standbys_excuse(&self, life: &Life<'a>, by: Millis) -> Option<Excuse> {
        let run = Some(life.run).filter(|run| run.copy > 0)?;
        let ending = life.last_seen().min(by);
        let needs_it = |task: &Life<'a>| {
            let next = self.next(task);
            let replaced = next.map_or(Millis::MAX, Life::born);
            let has_moved_in = next.is_some_and(|next| next.run.node == run.node);
            let excuse = if has_moved_in { Self::own_excuse } else { Self::nodes_excuse };
            task.born() <= by
                && replaced.saturating_add(TICK) >= ending
                && excuse(self, task, replaced.min(by)).is_some()
        };
        self.runs_of((&run.job, run.index, 0)).any(needs_it).then_some(Excuse::ForItsTask)
    }
}
