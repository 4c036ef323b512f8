//! Keeps each of a job's tasks running until it is done or given up.
//!
//! An unfinished task is in exactly one place: the backlog, the wait after a failure, the
//! allocator, or a container.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    ops::Range,
    rc::Rc,
    time::Duration,
};

use heddle_protocol::{
    ContainerId, Time, Timers,
    wire::{
        Exit, ExitReason, Granted, JobSpec, JobState, Launch, MasterRequest, MasterUpdate, Outcome, PAGE,
        PlacedContainer, TaskRecord, TaskState,
    },
};
use rangemap::RangeSet;

use super::{Effects, Start, allocator::Allocator, retry};
use crate::inputs::Inputs;

/// How many characters of a failed task's input are kept, to say which it was.
const INPUT_SHOWN: usize = 200;

pub struct ProcessManager {
    pub spec: JobSpec,
    inputs: Rc<Inputs>,
    home: String,
    allocator: Allocator,
    /// Tasks that `parallel` has not yet let in.
    backlog: RangeSet<u32>,
    /// Tasks that have been let in, and are not finished.
    admitted: u32,
    retries: Timers<u32>,
    containers: BTreeMap<ContainerId, Placed>,
    /// Of unfinished tasks that have had a container end.
    records: BTreeMap<u32, TaskRecord>,
    total: u32,
    failed: u32,
    first_failure: Option<String>,
    ended: bool,
    effects: Effects,
}

struct Placed {
    task: u32,
    /// Why its node did not confirm the start.
    start_error: Option<String>,
}

impl ProcessManager {
    /// Takes charge of a job as a complete snapshot describes it.
    pub fn resume(mut pages: Vec<MasterUpdate>, inputs: Rc<Inputs>, home: String, now: Time) -> Self {
        let spec = pages.iter_mut().find_map(|page| page.spec.take()).unwrap_or_default();
        let backlog = spec.tasks_to_run();
        let mut manager = Self {
            inputs,
            home,
            allocator: Allocator::new(
                spec.task_size(),
                spec.launch.as_ref().map(Launch::fixed_ports).unwrap_or_default(),
            ),
            total: backlog.iter().map(|range| range.len() as u32).sum(),
            backlog,
            admitted: 0,
            retries: Timers::default(),
            containers: BTreeMap::new(),
            records: BTreeMap::new(),
            failed: 0,
            first_failure: None,
            ended: false,
            effects: Effects::default(),
            spec,
        };
        let mut containers = Vec::new();
        for page in pages {
            manager.restore(
                page.finished.iter().map(|tasks| (tasks.range.unwrap_or_default().range(), tasks.state())),
                page.records,
            );
            containers.extend(page.containers);
        }
        manager.adopt(&containers, now);
        containers.into_iter().for_each(|container| manager.on_container(container, now));
        manager
    }

    fn restore(&mut self, finished: impl Iterator<Item = (Range<u32>, TaskState)>, records: Vec<TaskRecord>) {
        for (tasks, state) in finished.filter(|(tasks, _)| !tasks.is_empty()) {
            self.failed += if state == TaskState::Succeeded { 0 } else { tasks.len() as u32 };
            self.backlog.remove(tasks);
        }
        for record in records {
            if record.state().is_final() {
                self.first_failure.get_or_insert_with(|| record.to_string());
            } else {
                self.records.insert(record.task, record);
            }
        }
    }

    /// Takes the tasks that are already under way out of the backlog.
    fn adopt(&mut self, containers: &[PlacedContainer], now: Time) {
        // Newest first: an exit that the checkpoint already holds may be reported beside its successor.
        let mut statuses: Vec<_> = containers.iter().filter_map(|placed| placed.status.as_ref()).collect();
        statuses.sort_by_key(|status| std::cmp::Reverse(status.container));
        for status in statuses {
            let id = ContainerId(status.container);
            let is_news = |task: &u32| self.records.get(task).is_none_or(|record| record.is_before(id));
            if let Some(task) = status.task.filter(is_news)
                && self.admit(task)
            {
                self.containers.insert(id, Placed { task, start_error: None });
            }
        }
        // The last master's clock may have been ahead of ours.
        let longest_wait = now + Duration::from_millis(self.spec.retry.unwrap_or_default().max_backoff_ms);
        for (task, retry_at) in
            BTreeSet::from_iter(self.records.values().map(|record| (record.task, record.retry_at)))
        {
            if self.admit(task) {
                self.retries.set(task, Time(retry_at).min(longest_wait));
            }
        }
    }

    /// Takes one task out of the backlog, if it is there.
    fn admit(&mut self, task: u32) -> bool {
        let waiting = self.backlog.contains(&task);
        if waiting {
            self.backlog.remove(task..task + 1);
            self.admitted += 1;
        }
        waiting
    }

    pub fn on_update(&mut self, update: MasterUpdate, now: Time) {
        update.containers.into_iter().for_each(|container| self.on_container(container, now));
        // A grant that comes with the exit that fails the job must start nothing.
        self.end_if_over();
        update.grants.into_iter().for_each(|grant| self.on_grant(grant));
    }

    /// Only the node knows whether the starts happened. Revoking the grants makes it say.
    pub fn on_start_failed(&mut self, containers: &[ContainerId], cause: &str) {
        for &id in containers {
            if let Some(placed) = self.containers.get_mut(&id) {
                placed.start_error = Some(cause.to_owned());
                self.request().revoke.push(id.0);
            }
        }
    }

    pub fn finish_turn(&mut self, now: Time) -> Effects {
        self.end_if_over();
        if !self.ended {
            while let Some((_, task)) = self.retries.pop_due(now) {
                self.ask_again(task);
            }
            self.admit_from_backlog();
            for ask in self.allocator.take_asks() {
                self.request().asks.push(ask);
            }
        }
        mem::take(&mut self.effects)
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.retries.next().filter(|_| !self.ended)
    }

    fn on_grant(&mut self, granted: Granted) {
        match self.allocator.assign(granted.ask).filter(|_| !self.ended) {
            Some(task) => {
                let container = ContainerId(granted.container);
                self.containers.insert(container, Placed { task, start_error: None });
                self.effects.starts.push(Start {
                    node: granted.node,
                    container,
                    task,
                    grant: granted.grant.unwrap_or_default(),
                });
            }
            None => self.request().revoke.push(granted.container),
        }
    }

    fn on_container(&mut self, PlacedContainer { status, node }: PlacedContainer, now: Time) {
        let Some((id, exit)) = status.and_then(|status| Some((ContainerId(status.container), status.exit?)))
        else {
            return;
        };
        let record =
            self.containers.remove(&id).and_then(|placed| self.on_exit(id, placed, &node, exit, now));
        // In one message, so that the exit is never dropped without its effect being kept.
        let request = self.request();
        request.checkpoint.extend(record);
        request.acknowledged.push(id.0);
    }

    /// Returns the task's new record, if it has one.
    fn on_exit(
        &mut self,
        id: ContainerId,
        Placed { task, start_error }: Placed,
        node: &str,
        exit: Exit,
        now: Time,
    ) -> Option<TaskRecord> {
        let exit = match (exit.reason(), start_error) {
            (ExitReason::Unused, Some(cause)) => Exit::because(ExitReason::NodeFault, cause),
            (ExitReason::Unused, None) => {
                self.retries.set(task, now);
                return None;
            }
            _ => exit,
        };
        let mut record = self.records.remove(&task).unwrap_or(TaskRecord { task, ..TaskRecord::default() });
        if let Some(input) = self.inputs.of(task).filter(|_| !exit.is_success()) {
            record.input = String::from_utf8_lossy(input).chars().take(INPUT_SHOWN).collect();
        }
        record.note_exit(id, node, exit);
        retry::judge(&mut record, self.spec.kind(), &self.spec.retry.unwrap_or_default(), now);
        match record.state() {
            TaskState::Succeeded => self.admitted -= 1,
            TaskState::Failed => {
                tracing::warn!("{record}; giving it up");
                (self.admitted, self.failed) = (self.admitted - 1, self.failed + 1);
                self.first_failure.get_or_insert_with(|| record.to_string());
            }
            _ => {
                tracing::info!("{record}; starting it again in {:?}", Time(record.retry_at).since(now));
                self.retries.set(task, Time(record.retry_at));
                self.records.insert(task, record.clone());
            }
        }
        Some(record)
    }

    /// A task goes back to where its files are cached, unless that node was the trouble.
    fn ask_again(&mut self, task: u32) {
        let node = self.records.get(&task).and_then(|record| match record.exit.as_ref()?.reason() {
            ExitReason::NodeLost | ExitReason::NodeFault | ExitReason::LaunchFailed => None,
            _ => record.last.as_ref().map(|run| &*run.node),
        });
        self.allocator.request(task..task + 1, node);
    }

    fn admit_from_backlog(&mut self) {
        let limit = if self.spec.parallel == 0 { u32::MAX } else { self.spec.parallel };
        // A lone task starts soonest on our own node, to which we are already connected.
        let node = (self.total == 1).then_some(&*self.home);
        while let Some(next) = self.backlog.first().filter(|_| self.admitted < limit) {
            let tasks = next.start..next.end.min(next.start.saturating_add(limit - self.admitted));
            self.admitted += tasks.len() as u32;
            self.backlog.remove(tasks.clone());
            self.allocator.request(tasks, node);
        }
    }

    fn end_if_over(&mut self) {
        let all_finished = self.admitted == 0 && self.backlog.is_empty();
        let fails_early = self.failed > 0 && self.spec.retry.is_some_and(|retry| retry.fail_job);
        if self.ended || !(all_finished || fails_early) {
            return;
        }
        let first = self.first_failure.take().unwrap_or_default();
        let (state, diagnostics) = match (self.failed, self.total) {
            (0, _) => (JobState::Succeeded, String::new()),
            (_, 1) => (JobState::Failed, first),
            (failed, total) => (JobState::Failed, format!("{failed} of {total} tasks failed; {first}")),
        };
        self.ended = true;
        self.request().finish = Some(Outcome { state: state.into(), diagnostics });
    }

    /// The request to add one more item to.
    fn request(&mut self) -> &mut MasterRequest {
        let requests = &mut self.effects.requests;
        if requests
            .last()
            .is_none_or(|last| last.acknowledged.len() + last.revoke.len() + last.asks.len() >= PAGE)
        {
            requests.push(MasterRequest::default());
        }
        let last = requests.len() - 1;
        &mut requests[last]
    }
}
