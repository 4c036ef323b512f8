//! A job's checkpoint: what has become of each of its tasks.
//!
//! Finished tasks are kept as ranges, and only the first of them keep their details too. So a job of
//! a million tasks takes little more room than one of a thousand.

use std::{collections::BTreeMap, iter, ops::Range};

use heddle_protocol::{
    ContainerId, JobId, TaskId, clip,
    spec::NAME_LIMIT,
    wire::{ContainerStatus, ExitReason, FinishedTasks, Role, TaskRecord, TaskState, job_status::Counts},
};
use prost::Message;
use rangemap::{RangeMap, RangeSet};

use super::journal::{AfterCommit, Journal};
use crate::records::RecordKey;

/// How many tasks keep their details, for each way of finishing.
const DETAILS_KEPT: u32 = 1000;

pub struct TaskTable {
    job: JobId,
    /// The job's tasks and standbys, less any that it skips.
    members: RangeSet<u32>,
    /// During an update, this and `records` also have the tasks that had succeeded and that it has removed.
    finished: RangeMap<u32, TaskState>,
    /// Boxed, because even a map of one has room for eleven.
    records: BTreeMap<u32, Box<TaskRecord>>,
    /// Of tasks and of standbys, with every unfinished one as pending.
    counts: [Counts; 2],
    /// The tasks whose finish is not yet on disk, each with the batch that has it, and how they are counted.
    unstored: BTreeMap<u32, u64>,
    unstored_counts: [Counts; 2],
    /// The task whose container most recently ended badly.
    last_failure: Option<u32>,
}

impl TaskTable {
    pub fn new(job: JobId, members: RangeSet<u32>) -> Self {
        let (finished, records, counts, unstored, unstored_counts) = Default::default();
        let mut table =
            Self { job, members, finished, records, counts, unstored, unstored_counts, last_failure: None };
        table.recount();
        table
    }

    /// Takes back what was stored.
    pub fn restore(&mut self, finished: Vec<FinishedTasks>, records: Vec<TaskRecord>) {
        let ranges = finished.iter().map(|tasks| (tasks.range.unwrap_or_default().range(), tasks.state()));
        self.finished = ranges.filter(|(range, _)| !range.is_empty()).collect();
        self.records = records.into_iter().map(|record| (record.task, record.into())).collect();
        self.recount();
    }

    /// Forgets all about the tasks that are not among the new `members`. Returns them, and those that are new.
    /// Those that `may_return`, and have succeeded, are remembered until the next call, so as not to run twice.
    pub fn set_members(
        &mut self,
        members: RangeSet<u32>,
        may_return: &RangeSet<u32>,
        journal: &mut Journal,
    ) -> (RangeSet<u32>, RangeSet<u32>) {
        let without = |all: &RangeSet<u32>, some: &RangeSet<u32>| -> RangeSet<u32> {
            all.iter().flat_map(|range| some.gaps(range)).collect()
        };
        let (left, joined) = (without(&self.members, &members), without(&members, &self.members));
        for tasks in left.iter() {
            Vec::from_iter(self.unstored.range(tasks.clone()).map(|(&task, _)| task))
                .into_iter()
                .for_each(|it| self.reveal(it));
        }
        let succeeded = self.finished.iter().filter(|(_, state)| **state == TaskState::Succeeded);
        let succeeded = without(&succeeded.map(|(tasks, _)| tasks.clone()).collect(), &members);
        for tasks in without(&(&left | &succeeded), &(&succeeded & may_return)) {
            for (task, _) in self.records.extract_if(tasks.clone(), |_, _| true) {
                journal.delete(RecordKey::Task(self.job, task));
            }
            self.set_finished(tasks, None, journal);
        }
        self.members = members;
        self.recount();
        (left, joined)
    }

    /// They must be new.
    pub fn add_members(&mut self, tasks: Range<u32>) {
        *count_of(&mut self.counts, tasks.start, None) += tasks.len() as u32;
        self.members.insert(tasks);
    }

    /// Takes a master's word for a task that is not finished, or that was given up and is to run again.
    pub fn record(&mut self, mut record: TaskRecord, journal: &mut Journal) {
        let (task, state) = (record.task, record.state());
        let (before, after) = (self.final_state(task), Some(state).filter(|state| state.is_final()));
        if !self.has(task) || !matches!((before, after), (None, _) | (Some(TaskState::Failed), None)) {
            return;
        }
        clip(&mut record.input);
        record.exit.iter_mut().for_each(|exit| clip(&mut exit.message));
        for run in record.last.iter_mut().chain(&mut record.previous) {
            run.node.truncate(run.node.floor_char_boundary(NAME_LIMIT));
        }
        if is_failure(&record) {
            self.last_failure = Some(task);
        }
        if before != after {
            *count_of(&mut self.counts, task, before) -= 1;
            *count_of(&mut self.counts, task, after) += 1;
            self.reveal(task);
            self.set_finished(task..task + 1, after, journal);
            if after.is_some() {
                *count_of(&mut self.unstored_counts, task, after) += 1;
                self.unstored.insert(task, journal.barrier());
                journal.after_commit(AfterCommit::TaskFinished(self.job, task));
            }
        }
        if after.is_none() || *count_of(&mut self.counts, task, after) <= DETAILS_KEPT {
            journal.put(RecordKey::Task(self.job, task), &record);
            self.records.insert(task, record.into());
        } else if self.records.remove(&task).is_some() {
            journal.delete(RecordKey::Task(self.job, task));
        }
    }

    /// How long each of its records in the store is.
    pub fn record_lengths(&self) -> impl Iterator<Item = usize> {
        let ranges = self.finished.iter().map(|(tasks, &state)| finished_tasks(tasks, state).encoded_len());
        self.records.values().map(|record| record.encoded_len()).chain(ranges)
    }

    /// Lets clients see that a task has finished, if its latest finish is on disk.
    pub fn announce(&mut self, task: u32, journal: &Journal) {
        if self.unstored.get(&task).is_some_and(|&batch| journal.is_durable(batch)) {
            self.reveal(task);
        }
    }

    /// Whether a task has finished, and a crash could still undo that.
    pub fn is_unannounced(&self, task: u32) -> bool {
        self.unstored.contains_key(&task)
    }

    /// The counts that clients see, in which such a task is still running.
    pub fn announced_counts(&self) -> Counts {
        let (all, Counts { succeeded, failed, killed, .. }) = (self.counts[0], self.unstored_counts[0]);
        Counts {
            pending: all.pending,
            running: succeeded + failed + killed,
            succeeded: all.succeeded - succeeded,
            failed: all.failed - failed,
            killed: all.killed - killed,
        }
    }

    /// Removes every trace from the store.
    pub fn delete(&self, journal: &mut Journal) {
        self.records.keys().for_each(|&task| journal.delete_lazily(RecordKey::Task(self.job, task)));
        self.finished
            .iter()
            .for_each(|(range, _)| journal.delete_lazily(RecordKey::Finished(self.job, range.start)));
    }

    /// Whether the checkpoint has yet to take this container of this task into account.
    pub fn is_news(&self, task: u32, container: ContainerId) -> bool {
        let later = self.records.get(&task).is_none_or(|record| record.is_before(container));
        later && self.is_unfinished(task)
    }

    pub fn has(&self, task: u32) -> bool {
        self.members.contains(&task)
    }

    pub fn is_unfinished(&self, task: u32) -> bool {
        self.has(task) && !self.finished.contains_key(&task)
    }

    /// The record of a task with this exit noted, if it is news.
    pub fn after_exit(&self, status: &ContainerStatus, node: &str) -> Option<TaskRecord> {
        let (task, container) = (status.task.filter(|_| !status.is_held())?, ContainerId(status.container));
        let mut record = self.details(task).cloned().unwrap_or(TaskRecord { task, ..TaskRecord::default() });
        record.note_exit(container, node, status.exit.clone()?);
        self.is_news(task, container).then_some(record)
    }

    /// Standbys are not counted.
    pub fn counts(&self) -> Counts {
        self.counts[0]
    }

    pub fn standby_counts(&self) -> Counts {
        self.counts[1]
    }

    pub fn details(&self, task: u32) -> Option<&TaskRecord> {
        self.records.get(&task).map(Box::as_ref)
    }

    pub fn last_failure(&self) -> Option<&TaskRecord> {
        self.details(self.last_failure?).filter(|record| is_failure(record))
    }

    pub fn failures(&self) -> impl Iterator<Item = &TaskRecord> {
        self.records.values().map(Box::as_ref).filter(|record| is_failure(record))
    }

    /// How a task finished, if it has.
    pub fn final_state(&self, task: u32) -> Option<TaskState> {
        self.finished.get(&task).copied().filter(|_| self.has(task))
    }

    /// Those of these that the job has, in order.
    pub fn tasks_among(&self, tasks: Range<u32>) -> impl Iterator<Item = u32> {
        self.members.iter().flat_map(move |members| overlap(members, &tasks))
    }

    pub fn unfinished_among(&self, tasks: Range<u32>) -> impl Iterator<Item = u32> {
        let next = move |mut from: u32| loop {
            from = self.members.overlapping(&(from..u32::MAX)).next()?.start.max(from);
            match self.finished.get_key_value(&from) {
                Some((finished, _)) => from = finished.end,
                None => return Some(from),
            }
        };
        iter::successors(next(tasks.start), move |task| next(task + 1))
            .take_while(move |&task| task < tasks.end)
    }

    pub fn finished_among(&self, tasks: Range<u32>, state: TaskState) -> impl Iterator<Item = u32> {
        let members = self.members.iter().map(move |members| overlap(members, &tasks));
        self.finished_in(members).filter(move |(_, it)| *it == state).flat_map(|(tasks, _)| tasks)
    }

    pub fn first_unannounced_from(&self, task: u32) -> Option<u32> {
        self.unstored.range(task..).next().map(|(&task, _)| task)
    }

    pub fn finished(&self) -> impl Iterator<Item = FinishedTasks> {
        self.finished_of(&self.members)
    }

    pub fn finished_of(&self, tasks: &RangeSet<u32>) -> impl Iterator<Item = FinishedTasks> {
        self.finished_in(tasks.iter().cloned()).map(|(tasks, state)| finished_tasks(&tasks, state))
    }

    /// The records that a new master needs: those of tasks that will run again, and of failures to report.
    pub fn worth_resuming(&self) -> impl Iterator<Item = &TaskRecord> {
        self.records.values().map(Box::as_ref).filter(|record| record.state() != TaskState::Succeeded)
    }

    /// The indices of a role that succeeded, in this job or in the earlier ones whose work it skips.
    pub fn settled_well(&self, role: &Role) -> impl Iterator<Item = Range<u32>> + use<> {
        let all = TaskId::range(role.number, 0, 0..role.tasks);
        let mut settled: RangeSet<u32> = self.members.gaps(&all).collect();
        let succeeded = self.finished.overlapping(&all).filter(|(_, state)| **state == TaskState::Succeeded);
        settled.extend(succeeded.map(|(range, _)| overlap(range, &all)));
        settled.into_iter().map(move |tasks| tasks.start - all.start..tasks.end - all.start)
    }

    fn finished_in(
        &self,
        ranges: impl Iterator<Item = Range<u32>>,
    ) -> impl Iterator<Item = (Range<u32>, TaskState)> {
        ranges.filter(|among| !among.is_empty()).flat_map(|among| {
            self.finished
                .overlapping(among.clone())
                .map(move |(tasks, &state)| (overlap(tasks, &among), state))
        })
    }

    fn reveal(&mut self, task: u32) {
        if self.unstored.remove(&task).is_some() {
            let finished = self.final_state(task);
            *count_of(&mut self.unstored_counts, task, finished) -= 1;
        }
    }

    fn recount(&mut self) {
        let mut counts = Default::default();
        for tasks in self.members.iter() {
            let unfinished: usize = self.finished.gaps(tasks).map(|gap| gap.len()).sum();
            *count_of(&mut counts, tasks.start, None) += unfinished as u32;
        }
        for (tasks, state) in self.finished_in(self.members.iter().cloned()) {
            *count_of(&mut counts, tasks.start, Some(state)) += tasks.len() as u32;
        }
        self.counts = counts;
    }

    /// Ranges are stored under their first task. A change may split or join those that it touches.
    fn set_finished(&mut self, tasks: Range<u32>, state: Option<TaskState>, journal: &mut Journal) {
        let touching = tasks.start.saturating_sub(1)..tasks.end + 1;
        for (range, _) in self.finished.overlapping(&touching).filter(|(range, _)| range.start >= tasks.start)
        {
            journal.delete(RecordKey::Finished(self.job, range.start));
        }
        match state {
            Some(state) => self.finished.insert(tasks, state),
            None => self.finished.remove(tasks),
        }
        for (range, &state) in self.finished.overlapping(&touching) {
            journal.put(RecordKey::Finished(self.job, range.start), &finished_tasks(range, state));
        }
    }
}

fn overlap(a: &Range<u32>, b: &Range<u32>) -> Range<u32> {
    a.start.max(b.start)..a.end.min(b.end)
}

/// The count that a task is in, if it has finished so.
fn count_of(counts: &mut [Counts; 2], task: u32, finished: Option<TaskState>) -> &mut u32 {
    let counts = &mut counts[usize::from(TaskId(task).is_standby())];
    match finished {
        None => &mut counts.pending,
        Some(TaskState::Succeeded) => &mut counts.succeeded,
        Some(TaskState::Failed) => &mut counts.failed,
        Some(_) => &mut counts.killed,
    }
}

/// A stop that was asked for is none.
fn is_failure(record: &TaskRecord) -> bool {
    record.state() != TaskState::Succeeded
        && record.exit.as_ref().is_some_and(|exit| exit.reason() != ExitReason::Killed)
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
        let (job, members) = (JobId(1), RangeSet::from_iter(Some(0..20_000)));
        let (mut table, mut journal, mut disk) =
            (TaskTable::new(job, members.clone()), Journal::default(), Contents::new());
        let mut order: Vec<u32> = (0..20_000).collect();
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
        let mut restored = TaskTable::new(job, members.clone());
        restored.restore(stored.finished, stored.tasks);
        assert_eq!(
            (&restored.finished, &restored.records, restored.counts),
            (&table.finished, &table.records, table.counts)
        );

        table.delete(&mut journal);
        journal.hurry();
        journal.seal().unwrap().1.apply_to(&mut disk);
        assert!(disk.is_empty());
    }

    #[test]
    fn the_disk_and_the_counts_follow_any_mix_of_records_and_scaling() {
        use TaskState::*;
        for seed in 0..200 {
            let (mut rng, job) = (fastrand::Rng::with_seed(seed), JobId(1));
            let (mut table, mut journal) = (TaskTable::new(job, RangeSet::new()), Journal::default());
            let (mut disk, mut model) = (Contents::new(), BTreeMap::new());
            for _ in 0..60 {
                if rng.u8(..8) == 0 {
                    let members: RangeSet<u32> =
                        (0..8).filter(|_| rng.u8(..4) > 0).map(|at| at..at + 1).collect();
                    let state_of = |task| (task, model.get(&task).copied().unwrap_or(Pending));
                    model = members.iter().cloned().flatten().map(state_of).collect();
                    table.set_members(members, &RangeSet::new(), &mut journal);
                }
                let (task, state) = (rng.u32(..8), rng.choice([Pending, Succeeded, Failed]).unwrap());
                table.record(TaskRecord { task, state: state.into(), ..TaskRecord::default() }, &mut journal);
                if let Some(old) =
                    model.get_mut(&task).filter(|old| **old == Pending || (**old, state) == (Failed, Pending))
                {
                    *old = state;
                }
                journal.seal().into_iter().for_each(|(_, batch)| batch.apply_to(&mut disk));

                let count = |state| model.values().filter(|other| **other == state).count() as u32;
                let (pending, succeeded, failed) = (count(Pending), count(Succeeded), count(Failed));
                assert_eq!(
                    table.counts(),
                    Counts { pending, succeeded, failed, ..Counts::default() },
                    "seed {seed}"
                );
                let stored = Stored::decode(disk.clone()).unwrap().jobs.remove(&job).unwrap_or_default();
                assert_eq!(stored.finished, Vec::from_iter(table.finished()), "seed {seed}");
                assert!(stored.tasks.iter().all(|record| model.get(&record.task) == Some(&record.state())));
            }
        }
    }
}
