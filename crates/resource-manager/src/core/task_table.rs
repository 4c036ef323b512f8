//! A job's checkpoint: what has become of each of its tasks.
//!
//! Finished tasks are kept as ranges, and only the first of them keep their details too. So a job of
//! a million tasks takes little more room than one of a thousand.

use std::{collections::BTreeMap, ops::Range};

use heddle_protocol::{
    ContainerId, JobId, clip,
    spec::NAME_LIMIT,
    wire::{FinishedTasks, JobSpec, PlacedContainer, TaskRecord, TaskState, job_status::Counts},
};
use rangemap::{RangeMap, RangeSet};

use super::journal::Journal;
use crate::records::RecordKey;

/// How many tasks keep their details, for each way of finishing.
const DETAILS_KEPT: u32 = 1000;

pub struct TaskTable {
    job: JobId,
    /// The job's tasks, less any that it skips.
    members: RangeSet<u32>,
    /// Of every task, skipped or not.
    count: u32,
    finished: RangeMap<u32, TaskState>,
    records: BTreeMap<u32, TaskRecord>,
    /// With every unfinished task as pending.
    counts: Counts,
    /// The task whose container most recently ended badly.
    last_failure: Option<u32>,
}

impl TaskTable {
    pub fn new(job: JobId, spec: &JobSpec) -> Self {
        let members = spec.tasks_to_run();
        let counts =
            Counts { pending: members.iter().map(|range| range.len() as u32).sum(), ..Counts::default() };
        let (finished, records) = Default::default();
        Self { job, members, count: spec.tasks, finished, records, counts, last_failure: None }
    }

    /// Takes back what was stored.
    pub fn restore(&mut self, finished: Vec<FinishedTasks>, records: Vec<TaskRecord>) {
        for tasks in finished {
            self.finish(tasks.range.unwrap_or_default().range(), tasks.state());
        }
        self.records = records.into_iter().map(|record| (record.task, record)).collect();
    }

    /// Takes a master's word for a task, unless that task is already finished.
    pub fn record(&mut self, mut record: TaskRecord, journal: &mut Journal) {
        let (task, state) = (record.task, record.state());
        if !self.members.contains(&task) || self.finished.contains_key(&task) {
            return;
        }
        clip(&mut record.input);
        record.exit.iter_mut().for_each(|exit| clip(&mut exit.message));
        for run in record.last.iter_mut().chain(&mut record.previous) {
            run.node.truncate(run.node.floor_char_boundary(NAME_LIMIT));
        }
        if state != TaskState::Succeeded {
            self.last_failure = Some(task);
        }
        let mut keep_details = true;
        if state.is_final() {
            keep_details = self.finish(task..task + 1, state) <= DETAILS_KEPT;
            self.store_range_of(task, journal);
        }
        if keep_details {
            journal.put(RecordKey::Task(self.job, task), &record);
            self.records.insert(task, record);
        } else if self.records.remove(&task).is_some() {
            journal.delete(RecordKey::Task(self.job, task));
        }
    }

    /// Removes every trace from the store.
    pub fn delete(self, journal: &mut Journal) {
        self.records.keys().for_each(|&task| journal.delete(RecordKey::Task(self.job, task)));
        self.finished
            .iter()
            .for_each(|(range, _)| journal.delete(RecordKey::Finished(self.job, range.start)));
    }

    /// Whether the checkpoint has yet to take this container of this task into account.
    pub fn is_news(&self, task: u32, container: ContainerId) -> bool {
        let later = self.records.get(&task).is_none_or(|record| record.is_before(container));
        later && self.members.contains(&task) && !self.finished.contains_key(&task)
    }

    /// The record of a task with this exit noted, if it is news.
    pub fn after_exit(&self, ended: &PlacedContainer) -> Option<TaskRecord> {
        let status = ended.status.as_ref()?;
        let (task, container) = (status.task?, ContainerId(status.container));
        let mut record =
            self.records.get(&task).cloned().unwrap_or(TaskRecord { task, ..TaskRecord::default() });
        record.note_exit(container, &ended.node, status.exit.clone()?);
        self.is_news(task, container).then_some(record)
    }

    pub fn counts(&self) -> Counts {
        self.counts
    }

    pub fn unfinished(&self) -> u32 {
        self.counts.pending
    }

    pub fn details(&self, task: u32) -> Option<&TaskRecord> {
        self.records.get(&task)
    }

    pub fn last_failure(&self) -> Option<&TaskRecord> {
        self.details(self.last_failure?)
    }

    /// How a task finished, if it has.
    pub fn final_state(&self, task: u32) -> Option<TaskState> {
        self.finished.get(&task).copied()
    }

    /// The job's tasks in order, from `start`.
    pub fn members_from(&self, start: u32) -> impl Iterator<Item = u32> {
        self.members.iter().flat_map(move |range| range.start.max(start)..range.end)
    }

    pub fn finished(&self) -> impl Iterator<Item = FinishedTasks> {
        self.finished.iter().map(|(range, &state)| finished_tasks(range, state))
    }

    /// The records that a new master needs: those of tasks that will run again, and of failures to report.
    pub fn worth_resuming(&self) -> impl Iterator<Item = &TaskRecord> {
        self.records.values().filter(|record| record.state() != TaskState::Succeeded)
    }

    /// The tasks that succeeded, in this job or in the earlier ones whose work it skips.
    pub fn settled_well(&self) -> impl Iterator<Item = Range<u32>> {
        let mut settled: RangeSet<u32> = self.members.gaps(&(0..self.count)).collect();
        let succeeded = self.finished.iter().filter(|(_, state)| **state == TaskState::Succeeded);
        settled.extend(succeeded.map(|(range, _)| range.clone()));
        settled.into_iter()
    }

    /// Marks tasks as finished, and says how many have now finished that way.
    fn finish(&mut self, tasks: Range<u32>, state: TaskState) -> u32 {
        let count = match state {
            TaskState::Succeeded => &mut self.counts.succeeded,
            TaskState::Failed => &mut self.counts.failed,
            _ => &mut self.counts.killed,
        };
        *count += tasks.len() as u32;
        self.counts.pending = self.counts.pending.saturating_sub(tasks.len() as u32);
        if !tasks.is_empty() {
            self.finished.insert(tasks, state);
        }
        *count
    }

    /// Ranges are stored under their first task, so one that has been joined on from the right goes.
    fn store_range_of(&self, task: u32, journal: &mut Journal) {
        let Some((range, &state)) = self.finished.get_key_value(&task) else { return };
        journal.put(RecordKey::Finished(self.job, range.start), &finished_tasks(range, state));
        if range.end > task + 1 {
            journal.delete(RecordKey::Finished(self.job, task + 1));
        }
    }
}

fn finished_tasks(range: &Range<u32>, state: TaskState) -> FinishedTasks {
    FinishedTasks { range: Some(range.clone().into()), state: state.into() }
}

#[cfg(test)]
mod tests {
    use heddle_store::Contents;

    use super::*;
    use crate::records::Stored;

    #[test]
    fn a_large_job_stays_small_and_comes_back_the_same() {
        let (job, spec) = (JobId(1), JobSpec { tasks: 20_000, ..JobSpec::default() });
        let (mut table, mut journal, mut disk) =
            (TaskTable::new(job, &spec), Journal::default(), Contents::new());
        let mut order: Vec<u32> = (0..spec.tasks).collect();
        fastrand::Rng::with_seed(1).shuffle(&mut order);
        for task in order {
            let state = if task % 5000 == 7 { TaskState::Failed } else { TaskState::Succeeded };
            for state in [TaskState::Pending, state, TaskState::Killed] {
                table.record(TaskRecord { task, state: state.into(), ..TaskRecord::default() }, &mut journal);
            }
            journal.seal().unwrap().1.apply_to(&mut disk);
        }
        assert_eq!(table.counts(), Counts { succeeded: 19_996, failed: 4, ..Counts::default() });
        assert_eq!(
            disk.len(),
            DETAILS_KEPT as usize + 4 + 9,
            "details of the first successes and all failures; 9 ranges"
        );

        let stored = Stored::decode(disk.clone()).unwrap().jobs.remove(&job).unwrap();
        let mut restored = TaskTable::new(job, &spec);
        restored.restore(stored.finished, stored.tasks);
        assert_eq!(
            (&restored.finished, &restored.records, restored.counts),
            (&table.finished, &table.records, table.counts)
        );

        table.delete(&mut journal);
        journal.seal().unwrap().1.apply_to(&mut disk);
        assert!(disk.is_empty());
    }
}
