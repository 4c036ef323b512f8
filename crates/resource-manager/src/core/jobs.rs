//! A job's life: submitted, running, ending, finished and at last forgotten.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsStr,
    mem,
    os::unix::ffi::OsStrExt,
    path::Path,
};

use heddle_protocol::{
    ContainerId, JobId, Time,
    spec::{NAME_LIMIT, check_name},
    wire::{JobKind, JobSpec, JobState, Outcome, Pause, PlacedContainer, TaskRecord, TaskState, claims},
};

use super::{
    Core, containers::Container, journal::AfterCommit, masters::Attempt, task_table::TaskTable,
    users::name_of,
};
use crate::{
    records::{JobDefinition, JobProgress, RecordKey},
    refusal::Refusal,
    scheduler::{NodeId, Shortfall},
};

const KEY_LIMIT: usize = 256;

pub struct Job {
    pub id: JobId,
    pub definition: JobDefinition,
    pub progress: JobProgress,
    pub tasks: TaskTable,
    /// The nodes that may hold its tasks' logs.
    pub ran_on: BTreeSet<NodeId>,
    /// Whether clients have been told that it has ended.
    pub announced: bool,
    /// Whether it was active before this epoch, so that nodes may hold containers of it unknown to us.
    pub recovered: bool,

    pub attempt: Option<Attempt>,
    /// Its tasks' containers that hold room.
    pub containers: BTreeSet<ContainerId>,
    /// Those of them that the node has not yet been seen to use.
    pub unsettled: BTreeSet<ContainerId>,
    /// Ended containers that the master has not acknowledged.
    pub exits: BTreeMap<ContainerId, PlacedContainer>,
    /// Each task that has a process, until the master has dealt with its exit.
    pub running: BTreeMap<u32, Running>,
    /// Each task whose container is on its node, and has no process.
    pub queued: BTreeMap<u32, ContainerId>,
    /// Running containers that have yet to pause, or to resume, as the job has been asked to.
    pub pausing: BTreeSet<ContainerId>,
}

#[derive(Clone, Copy)]
pub struct Running {
    pub container: ContainerId,
    pub node: NodeId,
    pub pid: u32,
}

impl Job {
    pub fn new(id: JobId, definition: JobDefinition) -> Self {
        Self {
            id,
            tasks: TaskTable::new(id, &definition.spec),
            definition,
            progress: JobProgress::default(),
            ran_on: BTreeSet::new(),
            announced: false,
            recovered: false,
            attempt: None,
            containers: BTreeSet::new(),
            unsettled: BTreeSet::new(),
            exits: BTreeMap::new(),
            running: BTreeMap::new(),
            queued: BTreeMap::new(),
            pausing: BTreeSet::new(),
        }
    }

    pub fn spec(&self) -> &JobSpec {
        &self.definition.spec
    }

    pub fn user(&self) -> &str {
        &self.definition.user.name
    }

    pub fn require_task(&self, task: u32) -> Result<(), Refusal> {
        let last = self.spec().tasks.saturating_sub(1);
        if task <= last { Ok(()) } else { Err(Refusal::NoSuchTask { job: self.id, task, last }) }
    }

    pub fn state(&self) -> JobState {
        match &self.progress.outcome {
            Some(outcome) if self.announced => outcome.state(),
            _ if self.progress.started => JobState::Running,
            _ => JobState::Pending,
        }
    }
}

impl Core {
    /// The job that this user has already submitted with this key.
    pub fn job_with_key(&self, caller: &claims::Client, key: &str) -> Option<JobId> {
        self.job_keys.get(&(name_of(caller).to_owned(), key.to_owned())).copied()
    }

    /// Accepts a job whose spec has been validated. Its master starts while the job is being stored.
    pub fn submit(
        &mut self,
        caller: &claims::Client,
        mut spec: JobSpec,
        key: String,
        now: Time,
    ) -> Result<JobId, Refusal> {
        self.now = now;
        if let Some(job) = self.job_with_key(caller, &key) {
            return Ok(job);
        }
        if key.len() > KEY_LIMIT {
            let problem = format!("is longer than the limit of {KEY_LIMIT} bytes");
            return Err(Refusal::BadRequest { what: "the key", problem });
        }
        let (id, user) = (JobId(self.last_job.0 + 1), name_of(caller));
        if spec.name.is_empty() {
            spec.name = self.make_up_name(user, &spec, id);
        }
        if let Some(job) = self.active_job_named(user, &spec.name) {
            return Err(Refusal::NameInUse { name: spec.name, job });
        }
        self.check_fit(user, &spec)?;
        self.check_secrets(user, &spec)?;

        tracing::debug!(job = %id, name = spec.name, user, "job submitted");
        let definition =
            JobDefinition { user: caller.user.clone().unwrap_or_default(), key, spec, submitted_at: now.0 };
        self.last_job = id;
        self.journal.put(RecordKey::LastJob, &id.0);
        self.journal.put(RecordKey::Definition(id), &definition);
        self.add_job(Job::new(id, definition));
        self.ask_for_master(id);
        Ok(id)
    }

    /// The spec that runs a finished job again, or only those of its tasks that did not succeed.
    pub fn spec_to_rerun(
        &self,
        caller: &claims::Client,
        id: JobId,
        failed_only: bool,
    ) -> Result<JobSpec, Refusal> {
        let job = self.job(id)?;
        // Not even for an admin: the command would run with the wrong user's rights.
        if job.user() != name_of(caller) {
            return Err(job.not_yours());
        }
        if job.progress.finished_at.is_none() {
            return Err(Refusal::StillActive(id));
        }
        let mut spec = job.spec().clone();
        if spec.launch.as_ref().is_some_and(|launch| launch.interactive) {
            return Err(Refusal::BadRequest {
                what: "an interactive job",
                problem: "can be run again only with `heddle run`".into(),
            });
        }
        if failed_only {
            spec.skip = job.tasks.settled_well().map(Into::into).collect();
            if spec.tasks_to_run().is_empty() {
                return Err(Refusal::NothingFailed(id));
            }
        }
        Ok(spec)
    }

    /// Starts to end a job. Killing one that is already ending changes nothing.
    pub fn kill(&mut self, caller: &claims::Client, id: JobId, now: Time) -> Result<(), Refusal> {
        self.now = now;
        self.job(id)?.require_open_to(caller)?;
        self.end_job(id, JobState::Killed, format!("killed by {}", name_of(caller)));
        Ok(())
    }

    /// Starts to freeze or to thaw a job's tasks. While it is paused, any that starts is frozen too.
    pub fn pause(&mut self, caller: &claims::Client, id: JobId, paused: bool) -> Result<(), Refusal> {
        let job = self.job(id)?;
        job.require_open_to(caller)?;
        if job.progress.outcome.is_some() {
            return Err(Refusal::Ended(id));
        }
        let running: Vec<_> = job.running.values().map(|running| running.container).collect();
        self.job_mut(id).progress.paused = Some(paused);
        self.save_progress(id);
        running.into_iter().for_each(|container| self.match_pause(id, container));
        Ok(())
    }

    pub(super) fn job(&self, id: JobId) -> Result<&Job, Refusal> {
        self.jobs.get(&id).ok_or_else(|| Refusal::NoSuchJob(id.to_string()))
    }

    /// For ids held by the core's own tables, which never outlive their jobs.
    pub(super) fn job_mut(&mut self, id: JobId) -> &mut Job {
        self.jobs.get_mut(&id).expect("a job is forgotten only when nothing refers to it")
    }

    pub(super) fn latest_job_named(&self, user: &str, name: &str) -> Option<JobId> {
        let bound = |number| (user.to_owned(), name.to_owned(), JobId(number));
        self.job_names.range(bound(0)..=bound(u64::MAX)).next_back().map(|&(_, _, job)| job)
    }

    pub(super) fn add_job(&mut self, job: Job) {
        self.job_names.insert((job.user().to_owned(), job.spec().name.clone(), job.id));
        if !job.definition.key.is_empty() {
            self.job_keys.insert((job.user().to_owned(), job.definition.key.clone()), job.id);
        }
        if !job.announced {
            self.active.insert(job.id);
        }
        self.jobs.insert(job.id, job);
    }

    pub(super) fn save_progress(&mut self, id: JobId) {
        self.journal.put(RecordKey::Progress(id), &self.jobs[&id].progress);
        self.changed.insert(id);
    }

    pub(super) fn add_task_container(&mut self, id: JobId, container: ContainerId, node: NodeId) {
        let job = self.job_mut(id);
        job.containers.insert(container);
        job.unsettled.insert(container);
        if job.ran_on.insert(node) {
            self.journal.put(RecordKey::RanOn(id, self.nodes[node.0].name()), &());
            self.changed.insert(id);
        }
    }

    pub(super) fn on_task_status(&mut self, id: JobId, task: u32, container: ContainerId) {
        let (node, pid) = (self.containers[&container].node, self.containers[&container].pid);
        let job = self.job_mut(id);
        if !job.tasks.is_news(task, container) {
            return;
        }
        if pid == 0 {
            job.running.remove(&task);
            job.queued.insert(task, container);
            return;
        }
        job.queued.remove(&task);
        job.running.insert(task, Running { container, node, pid });
        let up = job.spec().kind() == JobKind::Batch || job.running.len() as u32 >= job.tasks.unfinished();
        if up && !mem::replace(&mut job.progress.started, true) {
            self.save_progress(id);
        }
        self.match_pause(id, container);
    }

    /// Tells a running container to pause or to resume, if it is not as its job has been asked to be.
    fn match_pause(&mut self, id: JobId, container: ContainerId) {
        let Some(paused) = self.jobs[&id].progress.paused else { return };
        match self.containers.get(&container).filter(|container| container.is_paused() != paused) {
            None => drop(self.job_mut(id).pausing.remove(&container)),
            Some(&Container { node, .. }) => {
                self.job_mut(id).pausing.insert(container);
                self.order(node, |orders| orders.pauses.push(Pause { container: container.0, paused }));
            }
        }
    }

    pub(super) fn on_task_ended(&mut self, id: JobId, container: ContainerId, ended: PlacedContainer) {
        let job = self.job_mut(id);
        job.containers.remove(&container);
        job.pausing.remove(&container);
        if let Some(task) = ended
            .status
            .as_ref()
            .and_then(|status| status.task)
            .filter(|task| job.queued.get(task) == Some(&container))
        {
            job.queued.remove(&task);
        }
        let repeated = job.exits.insert(container, ended.clone()).is_some();
        if job.progress.outcome.is_some() {
            self.settle_exit(id, container);
        } else if !repeated {
            self.tell_master(id, |update| update.containers.push(ended));
        }
        self.on_grant_settled(id, container);
        self.finish_if_gone(id);
    }

    /// Takes a task's record into the job's checkpoint.
    pub(super) fn record_task(&mut self, id: JobId, record: TaskRecord) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        let first_failure = record.state() == TaskState::Failed && job.tasks.counts().failed == 0;
        if first_failure {
            job.progress.exit_code = record.exit.as_ref().and_then(|exit| exit.code);
        }
        job.tasks.record(record, &mut self.journal);
        self.changed.insert(id);
        if first_failure {
            self.save_progress(id);
        }
    }

    /// Lets go of an exit whose effect has been written.
    pub(super) fn acknowledge(&mut self, id: JobId, container: ContainerId) {
        let job = self.job_mut(id);
        let Some(PlacedContainer { status, node }) = job.exits.remove(&container) else { return };
        if let Some(task) = status.and_then(|status| status.task)
            && job.running.get(&task).is_some_and(|running| running.container == container)
        {
            job.running.remove(&task);
        }
        self.changed.insert(id);
        self.journal.after_commit(AfterCommit::Forget(self.node_names[&node], container));
    }

    /// Decides how a job ends, and stops whatever it still runs.
    pub(super) fn end_job(&mut self, id: JobId, state: JobState, diagnostics: String) {
        let job = self.job_mut(id);
        if job.progress.outcome.is_some() {
            return;
        }
        job.progress.outcome = Some(Outcome { state: state.into(), diagnostics });
        let (containers, exits) = (job.containers.clone(), Vec::from_iter(job.exits.keys().copied()));
        self.save_progress(id);
        self.scheduler.drop_asks(id);
        self.stop_master(id);
        containers.into_iter().for_each(|container| self.stop(container));
        exits.into_iter().for_each(|container| self.settle_exit(id, container));
        self.finish_if_gone(id);
    }

    /// Finishes an ending job once all its processes are known to be gone.
    pub(super) fn finish_if_gone(&mut self, id: JobId) {
        let (now, job) = (self.now, &self.jobs[&id]);
        let gone = job.containers.is_empty() && job.attempt.as_ref().is_none_or(|attempt| attempt.done);
        if job.progress.outcome.is_some()
            && job.progress.finished_at.is_none()
            && gone
            && self.knows_all_of(job)
        {
            self.job_mut(id).progress.finished_at = Some(now.0);
            self.save_progress(id);
            self.journal.after_commit(AfterCommit::JobFinished(id));
        }
    }

    /// Whether every node that may hold containers of the job has said which, or is lost.
    pub(super) fn knows_all_of(&self, job: &Job) -> bool {
        !job.recovered || self.unreported.is_empty()
    }

    pub(super) fn announce_finish(&mut self, id: JobId) {
        self.job_mut(id).announced = true;
        tracing::debug!(job = %id, state = ?self.jobs[&id].state(), "job finished");
        self.dismiss_master(id);
        self.changed.insert(id);
        self.active.remove(&id);
        self.finished.push_back(id);
        // Two at a time, so that a lowered limit is reached without one huge commit.
        for _ in 0..self.finished.len().saturating_sub(self.settings.keep_jobs).min(2) {
            self.forget_oldest_job();
        }
    }

    /// An ending job has no master to judge its exits.
    fn settle_exit(&mut self, id: JobId, container: ContainerId) {
        let job = &self.jobs[&id];
        if let Some(mut record) = job.tasks.after_exit(&job.exits[&container]) {
            let succeeded =
                job.spec().kind() == JobKind::Batch && record.exit.as_ref().is_some_and(|e| e.is_success());
            record.set_state(if succeeded { TaskState::Succeeded } else { TaskState::Killed });
            self.record_task(id, record);
        }
        self.acknowledge(id, container);
    }

    fn forget_oldest_job(&mut self) {
        let Some(job) = self.finished.pop_front().and_then(|id| self.jobs.remove(&id)) else { return };
        self.job_names.remove(&(job.user().to_owned(), job.spec().name.clone(), job.id));
        self.job_keys.remove(&(job.user().to_owned(), job.definition.key.clone()));
        self.journal.delete(RecordKey::Definition(job.id));
        self.journal.delete(RecordKey::Progress(job.id));
        for node in &job.ran_on {
            self.journal.delete(RecordKey::RanOn(job.id, self.nodes[node.0].name()));
        }
        self.changed.insert(job.id);
        job.tasks.delete(&mut self.journal);
    }

    fn active_job_named(&self, user: &str, name: &str) -> Option<JobId> {
        self.latest_job_named(user, name).filter(|job| self.jobs[job].progress.finished_at.is_none())
    }

    /// The program's name and a number that makes it unique.
    fn make_up_name(&self, user: &str, spec: &JobSpec, id: JobId) -> String {
        let program = spec.launch.as_ref().and_then(|launch| launch.argv.first());
        let program = program.and_then(|path| Path::new(OsStr::from_bytes(path)).file_name()?.to_str());
        let stem =
            program.filter(|name| name.len() < NAME_LIMIT / 2 && check_name(name).is_ok()).unwrap_or("run");
        let mut names = (id.0..).map(|number| format!("{stem}-{number}"));
        names.find(|name| self.active_job_named(user, name).is_none()).unwrap_or_default()
    }

    /// Refuses a job that would wait for ever. A cluster with no nodes yet may still get them.
    fn check_fit(&self, user: &str, spec: &JobSpec) -> Result<(), Refusal> {
        let (task, master) = (spec.task_size(), spec.master_size());
        // With one node that is large enough, the master may be placed on it too.
        let sharing = (self.scheduler.nodes_that_fit(user, task) == 1)
            .then_some(("a task, with its master,", task + master));
        for (what, size) in [("each task", task), ("the master", master)].into_iter().chain(sharing) {
            match self.scheduler.shortfall(user, size) {
                Shortfall::NoNodes | Shortfall::Busy | Shortfall::NoneOpen | Shortfall::PortsTaken(_) => {}
                shortfall @ (Shortfall::NoNodesForUser | Shortfall::TooLarge(_)) => {
                    return Err(Refusal::NeverFits { what, size, shortfall });
                }
            }
        }
        Ok(())
    }
}
