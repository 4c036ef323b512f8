//! What the end of a container means for its task, and the end of a task for the job.

use std::time::Duration;

use heddle_protocol::{
    ContainerId, TaskId, Time,
    units::format_duration,
    wire::{self, Exit, ExitReason, JobState, Role, TaskRecord, TaskState},
};

use super::{
    BuiltIn, Timer,
    change::Change,
    retry::{self, Blame},
    task::Container,
};

/// How many characters of a failed task's input are kept, to say which it was.
const INPUT_SHOWN: usize = 200;
/// How many tasks that were given up keep their records here, as they do in the resource manager.
const FAILURES_KEPT: usize = 1000;

impl BuiltIn {
    pub(super) fn on_exit(&mut self, id: ContainerId, exit: Exit) {
        let Some(task) = self.containers.get(&id).map(|container| container.task) else { return };
        if self.tasks.get(&task).is_some_and(|task| task.current == Some(id)) {
            self.hand_over(task);
        }
        let Some(mut container) = self.containers.remove(&id) else { return };
        self.containers_by_node.remove(&container.node, id);
        [Timer::Steady, Timer::Repeat].into_iter().for_each(|timer| self.timers.cancel(timer(id)));
        let job = self.job.clone();
        let exit = match (exit.reason(), container.start_error.take()) {
            (ExitReason::Unused | ExitReason::Killed, Some(cause)) if container.pid == 0 => {
                Exit::because(ExitReason::NodeFault, cause)
            }
            _ => exit,
        };
        // A node that was lost cannot say whether it had started the process.
        let never_ran =
            container.pid == 0 && !matches!(exit.reason(), ExitReason::NodeLost | ExitReason::ExitUnknown);
        // Nor can one that took the start, and then lost power before it said so.
        if never_ran && !(container.given_state && exit.reason() == ExitReason::Unused) {
            self.undo_home(task, id);
        }
        let was_current = self.tasks.get_mut(&task).and_then(|task| {
            task.orphan.take_if(|orphan| *orphan == id);
            task.current.take_if(|current| *current == id)
        });
        let is_run = was_current.is_some()
            || (container.relieved && self.tasks.contains_key(&task) && self.is_news(task, id));
        // One that was given back or stopped before it could start leaves no trace.
        let traceless = |role| never_ran && retry::blame(&exit, role) == Blame::Heddle;
        let role = job.role(task).filter(|_| self.roster.is_to_run(task));
        let recorded = role.filter(|&role| is_run && !traceless(role));
        match role {
            Some(_) => self.on_successor_ended(task, id, &container.node, &exit),
            None => self.drop_change(task),
        }
        // A move that has no room yet is thought over, now that its task is down.
        let is_unreserved = |change: &Change| change.cause.is_departure() && change.successor.is_none();
        if was_current.is_some() && self.change_of(task).is_some_and(is_unreserved) {
            self.drop_change(task);
        }
        let exit =
            if self.gang.containers.remove(&id) { self.on_member_ended(&mut container, exit) } else { exit };
        if let Some(role) = recorded {
            if exit.reason() == ExitReason::NodeLost {
                self.forget_source(task);
            }
            self.record_exit(id, &container, role, exit);
        }
        // Last, so that the exit is never dropped without its effect being kept.
        self.acknowledge(id);
    }

    /// The end of a grant that was given back, or of a container whose end is already in the checkpoint.
    pub(super) fn on_strangers_exit(&mut self, id: ContainerId, exit: &Exit) {
        self.counters.redundant_notifications += u64::from(exit.reason() != ExitReason::Unused);
        self.acknowledge(id);
    }

    fn record_exit(&mut self, id: ContainerId, container: &Container, role: &Role, exit: Exit) {
        let (task, now) = (container.task, self.now);
        let blame = match retry::blame(&exit, role) {
            // However it went, we asked for it.
            Blame::Task if container.stopping => Blame::Heddle,
            Blame::Task | Blame::Node if container.in_wake => Blame::Heddle,
            blame => blame,
        };
        let input = self.job.input(task).filter(|_| !exit.is_success());
        let input = input.map(|line| String::from_utf8_lossy(line).chars().take(INPUT_SHOWN).collect());
        let mut record = std::mem::take(&mut self.task_mut(task).record);
        record.input = input.unwrap_or(record.input);
        record.note_exit(id, &container.node, exit);
        record.faults = if container.pid == 0 { record.faults } else { 0 };
        record.failed_revision = container.revision.filter(|_| blame != Blame::Done);

        // A version or a place that turns out to be bad is undone, and costs the task nothing.
        let failed_action = self.on_action_container_ended(container, &record);
        let bad_version = blame == Blame::Task && self.blames_version(container, &record);
        let bad_move = container.moved_by_drain && container.pid == 0 && blame != Blame::Heddle;
        if bad_move {
            self.fail_move(task, Some(&container.node), &record.describe(&self.job.spec));
        }
        // A gang's member has succeeded only once all have.
        let too_soon = blame == Blame::Done && role.gang;
        if blame == Blame::Heddle
            || failed_action
            || bad_version
            || bad_move
            || too_soon
            || container.relieved
        {
            (record.state, record.retry_at) = (TaskState::Pending.into(), now.0);
        } else {
            retry::judge(&mut record, role, now);
        }
        if !container.in_wake {
            self.report_exit(id, &record, blame, container);
        }
        match record.state() {
            TaskState::Pending if record.retry_at > now.0 => {
                self.timers.set(Timer::Retry(task), Time(record.retry_at))
            }
            TaskState::Pending => {}
            TaskState::Succeeded => self.roster.finish(task, TaskState::Succeeded),
            _ => {
                self.roster.finish(task, TaskState::Failed);
                self.note_given_up(record.clone());
            }
        }
        self.effects.checkpoint(record.clone());
        self.task_mut(task).record = record;
    }

    fn report_exit(&mut self, id: ContainerId, record: &TaskRecord, blame: Blame, container: &Container) {
        let (kind, counter) = match (blame, record.exit.as_ref().map(Exit::reason)) {
            (Blame::Task, _) => ("task_failed", &mut self.counters.failed_containers),
            (Blame::Node, _) => ("task_lost", &mut self.counters.released_containers),
            (_, Some(ExitReason::Preempted)) => ("task_preempted", &mut self.counters.released_containers),
            (_, Some(ExitReason::Drained)) => ("task_drained", &mut self.counters.released_containers),
            (Blame::Done | Blame::Heddle, _) => return,
        };
        *counter += 1;
        self.counters.unhealthy = true;
        let who = if self.job.is_in_gang(container.task) { "its gang" } else { "it" };
        let (kind, sequel) = match (record.state(), Time(record.retry_at).since(self.now)) {
            _ if container.relieved => (kind, "its new copy takes over".into()),
            (TaskState::Pending, Duration::ZERO) => (kind, format!("{who} is to start again")),
            (TaskState::Pending, wait) => {
                (kind, format!("{who} is to start again in {}", format_duration(wait)))
            }
            _ => ("task_given_up", "it has no retries left".into()),
        };
        let ending = record.describe(&self.job.spec);
        let message = format!("{}; {sequel}", ending.lines().next().unwrap_or_default());
        let (kind, task, node) = (kind.to_owned(), Some(container.task.0), container.node.clone());
        let event = wire::Event { kind, task, node, message, container: id.0, ..wire::Event::default() };
        self.effects.request().events.push(event);
    }

    pub(super) fn note_given_up(&mut self, record: TaskRecord) {
        let task = TaskId(record.task);
        self.doomed |= self.job.role(task).is_some_and(|role| role.retry.is_some_and(|retry| retry.fail_job));
        if self.given_up.len() < FAILURES_KEPT {
            self.given_up.insert(task, record);
        }
    }

    /// Lets a task run again that was given up, with all its retries.
    pub(super) fn revive(&mut self, task: TaskId) {
        self.roster.revive(task);
        let record = self.given_up.remove(&task);
        let entry = self.enter(task);
        entry.record = record.unwrap_or_else(|| entry.record.clone());
        self.forgive(task);
    }

    /// Starts a task's retries afresh, and ends any wait for the next.
    pub(super) fn forgive(&mut self, task: TaskId) {
        self.timers.cancel(Timer::Retry(task));
        let record = &mut self.task_mut(task).record;
        (record.state, record.failures, record.faults, record.retry_at) =
            (TaskState::Pending.into(), 0, 0, 0);
        let record = record.clone();
        self.effects.checkpoint(record);
    }

    /// A standby is of no use once its task has succeeded.
    pub(super) fn dismiss_if_needless(&mut self, task: TaskId) {
        if self.roster.final_state(task.active()) == Some(TaskState::Succeeded) && self.roster.is_to_run(task)
        {
            self.roster.finish(task, TaskState::Succeeded);
            let record =
                TaskRecord { state: TaskState::Succeeded.into(), ..self.tasks[&task].record.clone() };
            self.effects.checkpoint(record);
        }
    }

    /// How the job has ended, if it has.
    pub(super) fn outcome(&self) -> Option<(JobState, String)> {
        if !self.doomed && !self.roster.all_finished() {
            return None;
        }
        let order = |record: &&TaskRecord| record.last.as_ref().map(|run| run.container);
        let first = self.given_up.values().min_by_key(order).map(|record| record.describe(&self.job.spec));
        Some(match (self.roster.failed(), self.roster.size(), first.unwrap_or_default()) {
            (0, _, _) if !self.doomed => (JobState::Succeeded, String::new()),
            (0, _, first) | (_, 1, first) => (JobState::Failed, first),
            (failed, size, first) => (JobState::Failed, format!("{failed} of {size} tasks failed; {first}")),
        })
    }
}
