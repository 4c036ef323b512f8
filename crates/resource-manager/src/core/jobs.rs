//! A job's life: running, ending and finished.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use heddle_protocol::{
    ContainerId, JobId, TaskId, Time,
    spec::MAIN_ROLE,
    wire::{ContainerStatus, JobKind, JobSpec, JobState, Launch, Outcome, Revision, Role, claims},
};

use super::{
    Core, Milestone, Timer, actions::Actions, census::JobCount, journal::AfterCommit, masters::Attempt,
    peers::PeerList, roster::Roster, task_table::TaskTable, timeline::Runs, users::name_of,
};
use crate::{
    records::{JobDefinition, JobProgress, Lineage, RecordKey, keys_of},
    refusal::Refusal,
    scheduler::NodeId,
    tally::Tally,
};

pub struct Job {
    pub id: JobId,
    pub definition: JobDefinition,
    /// The last version to have completed, other than the present one, as it was submitted and scaled.
    pub previous_spec: Option<Box<JobSpec>>,
    /// One for each role of the spec, in the same order.
    pub roles: Vec<RoleFacts>,
    pub progress: JobProgress,
    pub tasks: TaskTable,
    pub actions: Actions,
    /// The nodes that may hold its tasks' logs.
    pub ran_on: BTreeSet<NodeId>,
    /// Whether clients have been told that it has ended.
    pub announced: bool,
    pub attempt: Option<Box<Attempt>>,
    pub live: Live,
    /// What it has added to the census.
    pub counted: Option<JobCount>,
}

/// What is known of an active job only in memory.
#[derive(Default)]
pub struct Live {
    /// Whether it was active before this epoch, so that nodes may hold containers of it unknown to us.
    pub recovered: bool,
    /// The nodes that could not start its master, as for want of its account or its program.
    pub unfit_for_master: Vec<NodeId>,
    /// How many of the nodes that it ran on have been excused since before this epoch.
    pub excused_nodes: u32,
    /// How many changes its master is to hear of once they are on disk.
    pub unstored: u32,
    /// Its tasks' containers that hold room.
    pub containers: BTreeSet<ContainerId>,
    /// The most that there have been at once.
    pub most_containers: usize,
    /// How many there were when its tables were last packed.
    pub packed_at: usize,
    /// How many of them each node has.
    pub hosts: Tally<NodeId>,
    /// Those of them that the node has not yet been seen to use.
    pub unsettled: BTreeSet<ContainerId>,
    /// Those of them whose tasks the spec does not have.
    pub strays: BTreeSet<ContainerId>,
    /// Ended containers that the master has not acknowledged.
    pub exits: BTreeMap<ContainerId, (NodeId, ContainerStatus)>,
    pub roster: Roster,
    /// Running containers that have yet to pause, or to resume, as the job has been asked to.
    pub pausing: BTreeSet<ContainerId>,
    pub peers: PeerList,
    pub runs: Runs,
    /// Those of its `after` that have yet to succeed.
    pub awaited: BTreeSet<JobId>,
    /// When the last of them did, if that was in this epoch.
    pub released_at: Time,
    /// How many runs of its tasks have ended in this epoch, and were to be followed by another.
    pub restarts: u64,
    /// By the wall clock, if it has a schedule that is neither paused nor ended.
    pub next_run: Option<Time>,
    /// Its latest runs to have finished, oldest first. Some may have been forgotten.
    pub recent_runs: VecDeque<JobId>,
}

/// What follows from a role, and is too slow to work out for each status.
pub struct RoleFacts {
    pub tasks: u32,
    /// None in a batch job, which has only one version.
    pub revision: Option<Revision>,
}

impl RoleFacts {
    pub fn of(spec: &JobSpec) -> Vec<Self> {
        let of_role = |role: &Role| Self {
            tasks: role.indices().iter().map(|indices| indices.len() as u32).sum(),
            revision: (spec.kind() != JobKind::Batch).then(|| role.revision()),
        };
        spec.roles.iter().map(of_role).collect()
    }
}

impl Job {
    pub fn new(id: JobId, mut definition: JobDefinition) -> Self {
        // A role is large, and a decoded list has room for four.
        definition.spec.roles.shrink_to_fit();
        Self {
            id,
            tasks: TaskTable::new(id, definition.spec.members()),
            roles: RoleFacts::of(&definition.spec),
            definition,
            previous_spec: None,
            progress: JobProgress::default(),
            actions: Actions::default(),
            ran_on: BTreeSet::new(),
            announced: false,
            attempt: None,
            live: Live::default(),
            counted: None,
        }
    }

    pub fn spec(&self) -> &JobSpec {
        &self.definition.spec
    }

    /// The present spec, and then any that it may go back to.
    pub fn kept_specs(&self) -> impl Iterator<Item = &JobSpec> {
        [Some(self.spec()), self.previous_spec.as_deref()].into_iter().flatten()
    }

    pub fn user(&self) -> &str {
        &self.definition.user.name
    }

    pub fn lineage(&self) -> Lineage {
        Lineage { user: self.user().to_owned(), name: self.lineage_name().to_owned() }
    }

    /// The name that nodes know it by, and keep its state under.
    pub fn lineage_name(&self) -> &str {
        self.definition.scheduled_by.as_ref().map_or(&self.spec().name, |by| &by.name)
    }

    pub fn task_count(&self) -> usize {
        self.roles.iter().map(|role| role.tasks as usize).sum()
    }

    /// Whether a task has ever left its spec.
    pub fn has_dropped(&self, task: TaskId) -> bool {
        self.definition.former_tasks.iter().any(|tasks| tasks.range().contains(&task.0))
    }

    pub fn is_ending(&self) -> bool {
        self.progress.outcome.is_some()
    }

    pub fn is_paused(&self) -> bool {
        self.progress.paused == Some(true) && !self.is_ending()
    }

    pub fn is_interactive(&self) -> bool {
        self.spec().launches().any(|launch| launch.interactive)
    }

    pub fn require_active(&self) -> Result<(), Refusal> {
        if self.is_ending() { Err(Refusal::Ended(self.id)) } else { Ok(()) }
    }

    pub fn require_role(&self, number: u32) -> Result<&Role, Refusal> {
        self.spec().role(number).ok_or_else(|| {
            let names = Vec::from_iter(self.spec().roles.iter().map(|role| &*role.name)).join(", ");
            let (what, hint) = (format!("role with number {number}"), format!("its roles are {names}"));
            Refusal::NoSuchPart { job: self.id, what, hint }
        })
    }

    /// The role of one of its tasks or standbys.
    pub fn require_task(&self, task: TaskId) -> Result<&Role, Refusal> {
        let role = self.require_role(task.role())?;
        if self.tasks.has(task.0) {
            return Ok(role);
        }
        let tasks =
            if role.name == MAIN_ROLE { "its tasks".into() } else { format!("the tasks of `{}`", role.name) };
        let hint = match role.tasks.checked_sub(1) {
            None => format!("{tasks} have been scaled down to none"),
            Some(last) if task.index() > last => format!("{tasks} are 0 to {last}"),
            Some(_) if task.copy() > role.standbys => format!("{tasks} have `standbys = {}`", role.standbys),
            Some(_) if role.kind() == JobKind::System => {
                "its node is lost or drained, or no longer matches".into()
            }
            Some(_) => "an earlier job finished it".into(),
        };
        Err(Refusal::NoSuchPart { job: self.id, what: task.name(&role.name), hint })
    }

    pub fn state(&self) -> JobState {
        match &self.progress.outcome {
            Some(outcome) if self.announced => outcome.state(),
            _ if self.progress.started => JobState::Running,
            _ => JobState::Pending,
        }
    }

    /// Whether a master is there to judge its exits. If so, a task is shown as running until that is done.
    pub fn awaits_verdicts(&self) -> bool {
        self.session().is_some()
    }

    /// The keys of the requests that made or updated it.
    fn keys(&self) -> impl Iterator<Item = (String, String)> {
        keys_of(self.user(), &self.definition.key, &self.definition.update_keys).into_iter()
    }
}

pub fn custom_master(spec: &JobSpec) -> Option<&Launch> {
    spec.master.as_ref()?.launch.as_ref()
}

impl Core {
    /// Starts to end a job. Killing one that is already ending changes nothing.
    pub fn kill(&mut self, caller: &claims::Client, id: JobId, now: Time) -> Result<(), Refusal> {
        self.now = now;
        self.job(id)?.require_modifiable_by(caller)?;
        self.end_job(id, JobState::Killed, format!("killed by {}", name_of(caller)));
        Ok(())
    }

    /// Starts to freeze or to thaw a job's tasks. While it is paused, any that starts is frozen too.
    pub fn pause(
        &mut self,
        caller: &claims::Client,
        id: JobId,
        paused: bool,
        now: Time,
    ) -> Result<(), Refusal> {
        self.now = now;
        let job = self.job(id)?;
        job.require_modifiable_by(caller)?;
        job.require_active()?;
        let running: Vec<_> = job.live.roster.containers().collect();
        let changes = job.is_paused() != paused;
        if changes {
            let kind = if paused { "paused" } else { "resumed" };
            self.note(id, kind, format!("{} {kind} the job", name_of(caller)));
        }
        self.job_mut(id).progress.paused = Some(paused);
        self.save_progress(id);
        if changes {
            self.schedule_from_now(id);
        }
        running.into_iter().for_each(|container| self.match_pause(id, container));
        Ok(())
    }

    pub(super) fn job(&self, id: JobId) -> Result<&Job, Refusal> {
        self.jobs.get(&id).map(Box::as_ref).ok_or_else(|| Refusal::NoSuchJob(id.to_string()))
    }

    /// For ids held by the core's own tables, which never outlive their jobs.
    pub(super) fn job_mut(&mut self, id: JobId) -> &mut Job {
        self.jobs.get_mut(&id).expect("a job is forgotten only when nothing refers to it")
    }

    pub(super) fn latest_job_named(&self, user: &str, name: &str) -> Option<JobId> {
        let bound = |number| (user.to_owned(), name.to_owned(), JobId(number));
        self.job_names.range(bound(0)..=bound(u64::MAX)).next_back().map(|&(_, _, job)| job)
    }

    pub(super) fn active_job_named(&self, user: &str, name: &str) -> Option<JobId> {
        self.latest_job_named(user, name).filter(|job| self.jobs[job].progress.finished_at.is_none())
    }

    pub(super) fn add_job(&mut self, job: Job) {
        let id = job.id;
        self.job_names.insert((job.user().to_owned(), job.spec().name.clone(), id));
        self.job_keys.extend(job.keys().map(|key| (key, id)));
        self.applications.extend(job.application().and_then(|it| Some((it.id?, id))));
        if !job.announced {
            self.active.insert(id);
            self.schedules.extend(job.has_schedule().then_some(id));
        }
        self.jobs.insert(id, Box::new(job));
        if self.active.contains(&id) {
            self.enrol(id);
        }
        self.note_if_system_job(id);
    }

    pub(super) fn save_progress(&mut self, id: JobId) {
        self.journal.put(RecordKey::Progress(id), &self.jobs[&id].progress);
        self.changed.insert(id);
    }

    /// Decides how a job ends, and stops whatever it still runs.
    pub(super) fn end_job(&mut self, id: JobId, state: JobState, diagnostics: String) {
        if self.jobs[&id].is_ending() {
            return;
        }
        self.stop_master(id, &diagnostics);
        let job = self.job_mut(id);
        job.progress.outcome = Some(Outcome { state: state.into(), diagnostics: diagnostics.clone() });
        let (containers, exits) =
            (job.live.containers.clone(), Vec::from_iter(job.live.exits.keys().copied()));
        self.save_progress(id);
        self.scheduler.drop_asks(id);
        self.note_if_system_job(id);
        self.timers.cancel(Timer::Peers(id));
        self.fail_actions(id);
        self.stop_awaiting(id);
        self.end_schedule(id, &diagnostics);
        self.free_rooms_of(id);
        containers.into_iter().for_each(|container| self.stop(container));
        exits.into_iter().for_each(|container| self.settle_exit(id, container));
        self.finish_if_gone(id);
    }

    /// Finishes an ending job once all its processes are known to be gone.
    pub(super) fn finish_if_gone(&mut self, id: JobId) {
        let (now, job) = (self.now, &self.jobs[&id]);
        let gone = job.live.containers.is_empty() && job.attempt.as_ref().is_none_or(|attempt| attempt.done);
        if let Some(outcome) = &job.progress.outcome
            && job.progress.finished_at.is_none()
            && gone
            && job.active_run().is_none()
            && self.knows_all_of(job)
        {
            let state = outcome.state();
            let message = match (state, outcome.diagnostics.lines().next().unwrap_or_default()) {
                (JobState::Succeeded, _) => "the job succeeded".into(),
                (JobState::Killed, by_whom) => format!("the job was {by_whom}"),
                (_, why) => format!("the job failed: {why}"),
            };
            self.note(id, "ended", message);
            self.milestones.push(Milestone::Finished(state));
            self.set_previous_spec(id, None);
            self.close_timeline(id);
            self.job_mut(id).progress.finished_at = Some(now.0);
            self.save_progress(id);
            self.journal.after_commit(AfterCommit::JobFinished(id));
            self.on_run_finished(id, state);
        }
    }

    pub(super) fn announce_finish(&mut self, id: JobId) {
        self.job_mut(id).announced = true;
        self.dismiss_master(id);
        // Even an emptied map holds on to memory.
        self.job_mut(id).live = Live::default();
        self.changed.insert(id);
        self.active.remove(&id);
        self.schedules.remove(&id);
        self.scheduler.retire(id);
        self.leave_drains(id);
        self.settle_dependants(id);
        self.add_to_history(id);
    }
}
