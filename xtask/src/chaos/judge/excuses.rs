//! Which restarts the promises allow, given the faults that were injected.

use std::fmt;

use super::history::{History, Life, REACTION, Span};
use crate::chaos::journal::{Millis, Victim};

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
        // A time of birth is rounded down.
        let (run, by) = (life.run, by + 10);
        let blow = self.blows.iter().find_map(|&(span, victim)| match victim {
            Victim::Task(process) if *process == run.process => Some(Excuse::Killed),
            _ if !span.meets(Span(life.born(), by)) => None,
            Victim::Machine(node) if *node == run.node => Some(Excuse::NodeKilled),
            // It must still have run to its end.
            Victim::Keeper(node) if *node == run.node && life.has_succeeded => Some(Excuse::ExitUnknown),
            _ => None,
        });
        // An absence that the run is known to have outlived explains nothing.
        let ending = Span(life.last_seen().min(by), by.max(life.born()));
        let was_away = self.absences.iter().any(|&(span, node)| node == run.node && span.meets(ending));
        blow.or(was_away.then_some(Excuse::NodeAway))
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

    /// A standby is stopped so that its task, whose node has gone, can take its state.
    fn standbys_excuse(&self, life: &Life<'a>, by: Millis) -> Option<Excuse> {
        let run = Some(life.run).filter(|run| run.copy > 0)?;
        let ending = life.last_seen().min(by);
        let has_gone = |task: &Life<'a>| {
            let replaced = self.next(task).map_or(Millis::MAX, Life::born);
            let lost = self.own_excuse(task, replaced.min(by));
            task.born() <= by
                && replaced >= ending
                && matches!(lost, Some(Excuse::NodeKilled | Excuse::NodeAway))
        };
        self.runs_of((&run.job, run.index, 0)).any(has_gone).then_some(Excuse::ForItsTask)
    }
}
