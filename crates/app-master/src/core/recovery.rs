//! Takes charge of a job as a snapshot describes it. A job's first master does the same, with an empty one.

use heddle_protocol::{
    TaskId, Time,
    wire::{TaskRecord, TaskState},
};

use super::{BuiltIn, Timer, retry, roster::Roster, task::Container};
use crate::{Placed, Snapshot};

impl BuiltIn {
    pub(super) fn from_snapshot(snapshot: Snapshot, now: Time) -> Self {
        let Snapshot { job, node, reconnected, finished, records, homes, counters, containers, actions } =
            snapshot;
        let roster = Roster::new(finished);
        let mut master = Self {
            job: job.clone(),
            node,
            now,
            roster,
            counters,
            counters_sent: counters,
            ..Self::default()
        };
        job.spec.roles.iter().for_each(|role| master.enlist(role.number));
        if !homes.is_empty() {
            // The last master's latest may not be on disk yet.
            master.marks.raise();
        }
        homes.into_iter().for_each(|home| master.homes.learn(home));
        records.into_iter().for_each(|record| master.restore(record));

        let (ended, live): (Vec<_>, Vec<_>) =
            containers.into_iter().partition(|placed| placed.status.exit.is_some());
        if !reconnected {
            master.counters.containers_from_previous_attempt = live.len() as u32;
        }
        // The ends come first, as they did for the last master.
        ended.into_iter().for_each(|placed| master.adopt(placed));
        for placed in live {
            // Whatever was planned may have just started it, so it has to show that it stays up.
            let rolling = placed.task.is_some_and(|task| master.rollout_of(task).is_some());
            let (id, planned) = (placed.id, rolling || !actions.is_empty());
            master.adopt(placed);
            if !planned && master.timers.is_set(Timer::Steady(id)) {
                master.on_steady(id);
            }
        }
        actions.into_iter().for_each(|action| master.adopt_action(action));
        master
    }

    fn restore(&mut self, record: TaskRecord) {
        let (task, job) = (TaskId(record.task), self.job.clone());
        let Some(role) = job.role(task) else { return };
        // The job may have been updated while there was no master to start its tasks afresh.
        let superseded = record.failed_revision.is_some_and(|failed| Some(failed) != job.revision(task));
        if self.roster.is_to_run(task) {
            // The last master's clock may have been ahead of ours.
            let retry_at = Time(record.retry_at).min(self.now + retry::longest_wait(role));
            if retry_at > self.now {
                self.timers.set(Timer::Retry(task), retry_at);
            }
            let failures = record.failures;
            self.enter(task).record = record;
            if superseded && failures > 0 {
                self.forgive(task);
            }
        } else if superseded && self.roster.final_state(task) == Some(TaskState::Failed) {
            self.given_up.insert(task, record);
            self.revive(task);
        } else if record.state().is_final() {
            self.note_given_up(record);
        }
    }

    fn adopt(&mut self, placed: Placed) {
        let (id, ended) = (placed.id, placed.status.exit.is_some());
        let is_news = |task: &TaskId| self.tasks.get(task).is_none_or(|task| task.record.is_before(id));
        let Some(task) = placed.task.filter(is_news) else {
            return if ended { self.on_status(placed) } else { self.effects.release(id) };
        };
        let held = placed.status.is_held();
        let rollout = self.rollout_of(task);
        let container =
            Container { task, node: placed.node.clone(), adopted: true, rollout, ..Container::default() };
        self.containers.insert(id, container.into());
        let entry = self.enter(task);
        // An orphan from before the task's latest run may hold a copy of its state that is out of date.
        let superseded = match (held, ended) {
            (true, true) => [None, None],
            (true, false) => [entry.orphan.replace(id), None],
            (false, _) => [entry.orphan.take(), entry.current.replace(id)],
        };
        self.on_status(placed);
        superseded.into_iter().flatten().for_each(|older| self.stop(older));
        if !held && !ended {
            self.timers.cancel(Timer::Retry(task));
        }
    }
}
