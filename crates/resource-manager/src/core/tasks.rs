//! What the containers of a job say about its tasks.

use std::mem;

use heddle_protocol::{
    ContainerId, JobId, TaskId, Time,
    wire::{ContainerStatus, Exit, FinishedTasks, Hold, JobKind, JobSpec, Pause, TaskRecord, TaskState},
};

use super::{
    Core, Milestone,
    containers::Container,
    journal::AfterCommit,
    roster::{Condition, Running},
};
use crate::{records::RecordKey, scheduler::NodeId};

impl Core {
    pub(super) fn add_task_container(&mut self, id: JobId, container: ContainerId, node: NodeId) {
        let job = self.job_mut(id);
        job.live.containers.insert(container);
        job.live.most_containers = job.live.most_containers.max(job.live.containers.len());
        job.live.unsettled.insert(container);
        let (first_there, first_ever) = (job.live.hosts.add(node), job.ran_on.insert(node));
        if first_there {
            self.greet(id, node, first_ever);
        }
        if first_ever {
            self.leave_footprint(id, node);
            self.changed.insert(id);
            self.note_use_of(node, id);
        }
    }

    /// Takes in what is known of a task's container, which may be about to end.
    pub(super) fn on_task_status(&mut self, id: JobId, container: ContainerId, ended: bool) {
        let Container { node, task: Some(task), pid, revision, ref details, .. } =
            self.containers[&container]
        else {
            return;
        };
        let (hold, unready) = details.as_ref().map_or((Hold::None, false), |it| (it.hold(), it.unready));
        if matches!(hold, Hold::Copying | Hold::Copied) {
            self.remember_state_on(id, node);
        }
        let job = self.job_mut(id);
        if !job.tasks.has(task) {
            job.live.strays.insert(container);
        }
        let roster = &mut job.live.roster;
        if hold != Hold::None {
            roster.held.insert(container);
            return;
        }
        roster.held.remove(&container);
        if !job.tasks.is_news(task, container) {
            return;
        }
        if pid == 0 {
            roster.end_run(task, container);
            if roster.running().get(&task).is_none_or(|running| running.container < container) {
                roster.queued.insert(task, container);
            }
            return self.note_peer(id, task);
        }
        let condition = match (ended, unready) {
            (true, _) => Condition::Ended,
            (false, true) => Condition::Unready,
            (false, false) => Condition::Ready,
        };
        roster.dequeue(task, container);
        roster.set_running(task, Running { container, node, pid, condition, revision });
        self.note_peer(id, task);
        self.note_if_up(id);
        self.match_pause(id, container);
    }

    /// A batch job is running once any of its tasks is, and any other once they are all ready.
    pub(super) fn note_if_up(&mut self, id: JobId) {
        let job = self.job_mut(id);
        if job.progress.started || job.is_ending() {
            return;
        }
        let (running, ready) = job.live.roster.running_and_ready();
        let up = match job.spec().kind() {
            JobKind::Batch => running > 0,
            _ if ready == 0 => job.roles.iter().all(|role| role.tasks == 0),
            _ => ready >= job.tasks.counts().pending,
        };
        if up {
            self.mark_started(id);
        }
    }

    pub(super) fn mark_started(&mut self, id: JobId) {
        let job = self.job_mut(id);
        if !mem::replace(&mut job.progress.started, true) {
            let submitted_at = Time(job.definition.submitted_at);
            self.milestones.push(Milestone::Started(self.now.since(submitted_at)));
            self.save_progress(id);
        }
    }

    /// Tells a running container to pause or to resume, if it is not as its job has been asked to be.
    pub(super) fn match_pause(&mut self, id: JobId, container: ContainerId) {
        let Some(paused) = self.jobs[&id].progress.paused else { return };
        match self.containers.get(&container).filter(|container| container.is_paused() != paused) {
            None => drop(self.job_mut(id).live.pausing.remove(&container)),
            Some(&Container { node, .. }) => {
                self.job_mut(id).live.pausing.insert(container);
                self.order(node, |orders| orders.pauses.push(Pause { container: container.0, paused }));
            }
        }
    }

    pub(super) fn on_task_ended(&mut self, id: JobId, container: ContainerId, was: &Container, exit: Exit) {
        self.store_footprints_of(id);
        let ended = ContainerStatus { exit: Some(exit), ..was.status(container) };
        let live = &mut self.job_mut(id).live;
        live.containers.remove(&container);
        live.hosts.remove(&was.node);
        live.pausing.remove(&container);
        live.strays.remove(&container);
        live.roster.held.remove(&container);
        let repeated = live.exits.insert(container, (was.node, ended.clone())).is_some();
        if let Some(task) = was.task {
            live.roster.dequeue(task, container);
            // One that was lost with its node has had no last status.
            if let Some(running) =
                live.roster.run_in(task, container).filter(|it| it.condition != Condition::Ended)
            {
                live.roster.set_running(task, Running { condition: Condition::Ended, ..running });
                self.note_peer(id, task);
            }
        }
        if self.jobs[&id].is_ending() {
            self.settle_exit(id, container);
        } else if !repeated {
            match self.nodes[was.node.0].record.lost {
                true => self.line_up_loss(id, container),
                false => self.tell_of_container(id, self.placed_on(was.node, ended)),
            }
            self.pace_grants(id);
        }
        self.on_grant_settled(id, container);
        self.finish_if_gone(id);
    }

    /// Takes a task's record into the job's checkpoint.
    pub(super) fn record_task(&mut self, id: JobId, record: TaskRecord) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        let (had_failures, code) =
            (job.tasks.counts().failed > 0, record.exit.as_ref().and_then(|exit| exit.code));
        let is_application = job.application().is_some();
        // Such a master acknowledges an exit only heartbeats later.
        if let Some(run) = record.last.as_ref().filter(|_| is_application) {
            job.live.roster.end_run(record.task, ContainerId(run.container));
        }
        job.tasks.record(record, &mut self.journal);
        self.changed.insert(id);
        let has_failures = job.tasks.counts().failed > 0;
        if has_failures != had_failures && !is_application {
            job.progress.exit_code = code.filter(|_| has_failures);
            self.save_progress(id);
        }
        self.note_if_up(id);
    }

    pub(super) fn announce_task(&mut self, id: JobId, task: u32) {
        if let Some(job) = self.jobs.get_mut(&id) {
            job.tasks.announce(task, &self.journal);
            self.changed.insert(id);
        }
    }

    /// Lets go of an exit whose effect has been written.
    pub(super) fn acknowledge(&mut self, id: JobId, container: ContainerId) {
        let job = self.job_mut(id);
        let Some((node, status)) = job.live.exits.remove(&container) else { return };
        if let Some(task) = status.task {
            job.live.roster.end_run(task, container);
            let retry_at = || Time(job.tasks.details(task).map_or(0, |record| record.retry_at));
            let retry_at = job.tasks.is_unfinished(task).then(retry_at);
            job.live.restarts += u64::from(retry_at.is_some() && !status.is_held());
            self.wind_down_room(node, container, retry_at);
        }
        self.changed.insert(id);
        self.journal.after_commit(AfterCommit::Forget(node, container));
        self.pace_grants(id);
    }

    /// An ending job has no master to judge its exits.
    pub(super) fn settle_exit(&mut self, id: JobId, container: ContainerId) {
        let job = &self.jobs[&id];
        let (node, status) = &job.live.exits[&container];
        if let Some(mut record) = job.tasks.after_exit(status, self.nodes[node.0].name()) {
            let task = TaskId(record.task);
            let succeeded = job.spec().role(task.role()).is_some_and(|role| role.kind() == JobKind::Batch)
                && !task.is_standby()
                && record.exit.as_ref().is_some_and(Exit::is_success);
            record.set_state(if succeeded { TaskState::Succeeded } else { TaskState::Killed });
            self.record_task(id, record);
        }
        self.acknowledge(id, container);
    }

    /// Brings the job's tables in step with the tasks of a new spec. Gives those that are back, and had succeeded.
    pub(super) fn update_members(&mut self, id: JobId) -> Vec<FinishedTasks> {
        let Some(job) = self.jobs.get_mut(&id) else { return Vec::new() };
        let may_return = job.possible_specs().nth(1).map(JobSpec::members).unwrap_or_default();
        let (left, joined) = job.tasks.set_members(job.spec().members(), &may_return, &mut self.journal);
        let succeeded = job.tasks.finished_of(&joined).collect();
        if job.tasks.counts().failed == 0 && job.progress.exit_code.take().is_some() {
            self.journal.put(RecordKey::Progress(id), &job.progress);
        }
        if !left.is_empty() {
            let gone = Vec::from_iter(left.iter().flat_map(|tasks| job.live.roster.dismiss(tasks.clone())));
            let containers = gone.iter().map(|&(_, container)| container);
            job.live.strays.extend(containers.filter(|container| job.live.containers.contains(container)));
            let mut former = left;
            former.extend(mem::take(&mut job.definition.former_tasks).iter().map(|tasks| tasks.range()));
            job.definition.former_tasks = former.into_iter().map(Into::into).collect();
            gone.into_iter().for_each(|(task, _)| self.note_peer(id, task));
        }
        if !joined.is_empty() {
            // A task that comes back may still have the container that it left with.
            self.readmit_strays(id);
        }
        self.note_if_up(id);
        succeeded
    }

    pub(super) fn readmit_strays(&mut self, id: JobId) {
        let strays = mem::take(&mut self.job_mut(id).live.strays);
        strays.into_iter().for_each(|container| self.on_task_status(id, container, false));
    }
}
