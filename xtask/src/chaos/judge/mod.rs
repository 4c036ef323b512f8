//! Holds a journal against the promises. Heddle's own word counts only against it.

mod excuses;
mod history;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use self::{
    excuses::Excuse,
    history::{History, Life, REACTION, Span},
};
use super::{
    NODE_MILLICPUS,
    journal::{Fact, Millis, Run, Victim},
};

#[derive(Debug, Default)]
pub struct Verdict {
    pub violations: Vec<String>,
    pub jobs: usize,
    pub repeated_submits: usize,
    /// Tasks that Heddle said had succeeded.
    pub reported: usize,
    pub runs: usize,
    /// The runs that no fault would have excused from being their task's last.
    pub strict: usize,
    /// How often a run was seen both before and after a fault of a daemon or a master.
    pub survivals: usize,
    /// How often a run of a stateful task followed another.
    pub handovers: usize,
    pub restarts: BTreeMap<Excuse, usize>,
}

pub fn judge(facts: &[(Millis, Fact)]) -> Verdict {
    let (history, mut verdict) = (History::of(facts), Verdict::default());
    verdict.check_submits(facts);
    verdict.check_restarts(&history);
    verdict.check_reports(facts, &history);
    verdict.check_stateful(&history);
    verdict.check_room(&history);
    verdict.check_complaints(facts, &history);
    verdict
}

impl Verdict {
    /// One key makes one job.
    fn check_submits(&mut self, facts: &[(Millis, Fact)]) {
        let (mut ids, mut submitted) = (BTreeMap::<_, BTreeSet<_>>::new(), BTreeSet::new());
        for (_, fact) in facts {
            if let Fact::Submitted { job, id, .. } | Fact::Began(Run { job, job_id: id, .. }) = fact {
                ids.entry(job).or_default().insert(id);
            }
            if let Fact::Submitted { job, .. } = fact {
                self.repeated_submits += usize::from(!submitted.insert(job));
            }
        }
        self.jobs = submitted.len();
        for (job, ids) in ids.iter().filter(|(_, ids)| ids.len() > 1) {
            self.violations.push(format!("the submits of {job} made several jobs: {ids:?}"));
        }
    }

    /// No run is followed by another unless a fault allows it.
    fn check_restarts(&mut self, history: &History<'_>) {
        for life in history.lives.values() {
            let next = history.next(life);
            let excuse = history.excuse(life, next.map_or(life.last_seen() + REACTION, Life::born));
            let outlived = history.blows.iter().filter(|(span, victim)| {
                matches!(victim, Victim::Daemon(_) | Victim::Keeper(_))
                    && life.began() < span.0
                    && span.1 < life.last_seen()
            });
            self.runs += 1;
            self.strict += usize::from(excuse.is_none());
            self.survivals += outlived.count();
            match (next, excuse) {
                (None, _) => {}
                (Some(_), Some(excuse)) => *self.restarts.entry(excuse).or_default() += 1,
                (Some(next), None) => {
                    let what = if life.has_succeeded { "succeeded and ran again" } else { "was restarted" };
                    self.violations.push(format!("{} {what} for no cause, as {}", name(life), name(next)));
                }
            }
        }
    }

    /// Every task of a batch job has succeeded, had done so when Heddle said it, and got no later run.
    fn check_reports(&mut self, facts: &[(Millis, Fact)], history: &History<'_>) {
        let (mut due, mut reports) = (BTreeSet::new(), BTreeMap::new());
        for (at, fact) in facts {
            match fact {
                Fact::Submitted { job, tasks, .. } => due.extend((0..*tasks).map(|index| (job, index))),
                Fact::Reported { job, tasks } => {
                    tasks.iter().for_each(|&index| _ = reports.entry((job, index)).or_insert(*at))
                }
                _ => {}
            }
        }
        self.reported = reports.len();
        for (job, index) in due.into_iter().filter(|task| !reports.contains_key(task)) {
            self.violations.push(format!("{job} {index} was submitted and never finished"));
        }
        for ((job, index), at) in reports {
            let runs = || history.runs_of((job, index, 0));
            let success = runs().filter(|life| life.has_succeeded && life.last_seen() <= at).last();
            match success.map(|success| history.next(success)) {
                None => {
                    self.violations.push(format!("{job} {index} was reported finished at {at}, and had not"))
                }
                Some(Some(next)) => {
                    self.violations.push(format!("{} came after its task was reported finished", name(next)))
                }
                Some(None) => {}
            }
        }
    }

    /// Once a stateful task's run has begun, no earlier one stirs, unless nothing on its node could stop it.
    fn check_stateful(&mut self, history: &History<'_>) {
        for &slot in history.slots.keys().filter(|&&(_, _, copy)| copy == 0) {
            let runs = Vec::from_iter(history.runs_of(slot).filter(|life| life.run.is_stateful));
            self.handovers += runs.len().saturating_sub(1);
            for (at, old) in runs.iter().enumerate() {
                let Some(new) = runs[at + 1..].iter().min_by_key(|new| new.began()) else { continue };
                let is_unguarded = |at| {
                    history
                        .unguarded
                        .iter()
                        .any(|&(span, node)| node == old.run.node && span.meets(Span(at, at)))
                };
                if let Some(at) = old.signs.iter().find(|&&at| at > new.began() && !is_unguarded(at)) {
                    self.violations.push(format!("{} ran at {at}, beside {}", name(old), name(new)));
                }
            }
        }
    }

    /// The runs on a node never hold more CPUs than it has.
    fn check_room(&mut self, history: &History<'_>) {
        // At one instant, ends come before beginnings.
        let lives = history.lives.values().filter(|life| life.began() < life.last_seen());
        let mut changes = Vec::from_iter(
            lives.flat_map(|life| [(life.began(), true, life), (life.last_seen(), false, life)]),
        );
        changes.sort_by_key(|&(at, begins, _)| (at, begins));
        let mut used = BTreeMap::<_, u64>::new();
        for (_, begins, life) in changes {
            let used = used.entry(&life.run.node).or_default();
            *used = if begins { *used + life.run.millicpus } else { *used - life.run.millicpus };
            if begins && *used > NODE_MILLICPUS {
                self.violations.push(format!("{} overcommitted its node, to {used} millicpus", name(life)));
            }
        }
    }

    /// What tasks and clients found amiss themselves.
    fn check_complaints(&mut self, facts: &[(Millis, Fact)], history: &History<'_>) {
        for &(at, ref fact) in facts {
            let who = |process| history.lives.get(process).map_or_else(|| format!("{process:?}"), name);
            match fact {
                Fact::Breach(what) => self.violations.push(what.clone()),
                Fact::PortTaken(process, port) => {
                    self.violations.push(format!("{} was given port {port}, which was in use", who(process)));
                }
                Fact::Outlived(process) => {
                    // One that has yet to write does not say where it is.
                    let is_its = |node| history.lives.get(process).is_none_or(|life| life.run.node == node);
                    if !history.absences.iter().any(|&(span, node)| is_its(node) && span.meets(Span(at, at)))
                    {
                        self.violations.push(format!("{} outlived `heddle kill`, at {at}", who(process)));
                    }
                }
                _ => {}
            }
        }
    }
}

fn name(life: &Life<'_>) -> String {
    let Run { job, job_id, index, copy, node, process, .. } = life.run;
    format!(
        "{job} {index}~{copy} ({job_id}, pid {} on {node}, {} to {})",
        process.pid,
        life.born(),
        life.last_seen()
    )
}
