//! What the operator has asked for, what it could have been told, and whether each job is whole in the end.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use heddle_protocol::{ContainerId, JobId, TaskId, Time, wire::*};
use heddle_resource_manager::pure::Core;

use super::{Judge, Promise};
use crate::{env::Host, operator::admin, workload::Program};

/// Longer than the workload lets a task back off.
const CRASH_LOOP: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Submission {
    /// What its state is kept under.
    pub name: String,
    pub role: Role,
    /// The one job that it has become, by its answer or by its processes.
    pub job: Option<JobId>,
    /// The operator has asked for something that stops tasks.
    pub is_meddled_with: bool,
    pub is_killed: bool,

    /// The tasks that a client could have seen finished, and how the job ended, if it could have seen that.
    pub finished: BTreeSet<TaskId>,
    pub outcome: Option<JobState>,
    pub tasks: BTreeMap<TaskId, History>,
    /// When a process of a bad version last started.
    pub crashed_at: Option<Time>,
}

#[derive(Default)]
pub struct History {
    /// The grants that it has been given, and their nodes.
    pub containers: BTreeSet<ContainerId>,
    pub nodes: BTreeSet<usize>,
    pub has_succeeded: bool,
    pub has_failed: bool,
    /// One of those has been lost or has died, or has lost its keeper and so its exit codes.
    pub lost_a_node: bool,
    pub lost_a_keeper: bool,
    /// Its node manager died before it had stored a launch, which only the keeper then knew of.
    pub was_unstored: bool,
    /// One has been drained, or the task is opportunistic.
    pub was_displaced: bool,
}

impl Judge {
    pub fn on_submitting(&mut self, spec: &JobSpec) {
        let (name, role) = (spec.name.clone(), spec.roles[0].clone());
        self.submissions.push(Submission { name, role, ..Submission::default() });
        self.on_revising(spec);
    }

    pub fn on_revising(&mut self, spec: &JobSpec) {
        if spec.roles[0].can_fail_over() {
            self.lineages.allow_failover(&spec.name);
        }
    }

    pub fn on_meddling(&mut self, submission: usize) {
        self.submissions[submission].is_meddled_with = true;
    }

    pub fn on_killing(&mut self, submission: usize) {
        self.submissions[submission].is_killed = true;
    }

    pub fn is_killed(&self, submission: usize) -> bool {
        self.submissions[submission].is_killed
    }

    /// A submit has returned, or a task of its job has started.
    pub fn on_submitted(&mut self, submission: usize, job: JobId) {
        if let Some(first) = self.submissions[submission].job.replace(job).filter(|&first| first != job) {
            self.object(
                Promise::KeepsJobs,
                format!("submission {submission} has become both {first} and {job}"),
            );
        }
        if self.submissions.iter().filter(|it| it.job == Some(job)).count() > 1 {
            self.object(Promise::KeepsJobs, format!("two submissions have become {job}"));
        }
    }

    /// A resource manager has made its core. It may have been deposed even before that.
    pub fn on_leading(&mut self, host: Host, epoch: u32, core: &Core) {
        if epoch < self.epoch {
            return;
        }
        self.tally.takeovers += u64::from(self.leader.replace(host).is_some_and(|last| last != host));
        (self.epoch, self.next_container) = (epoch, ContainerId::first_of(epoch));
        (0..self.nodes.len()).for_each(|node| self.on_node_heard(epoch, node));
        for job in Vec::from_iter(self.submissions.iter().filter_map(|it| it.job)) {
            self.look_at(epoch, core, job);
        }
    }

    /// Even if it had nothing to change, a leader cannot know that once another has begun.
    pub fn on_wish_granted(&mut self, epoch: u32, asked_in: u32) {
        if epoch < asked_in {
            self.object(
                Promise::KeepsJobs,
                format!("epoch {epoch} grants a wish that was made in {asked_in}"),
            );
        }
    }

    /// A master that is turned away exits, which spends one of its job's attempts.
    pub fn on_master_refused(&mut self, epoch: u32, master: ContainerId) {
        if master >= ContainerId::first_of(epoch + 1) {
            self.object(
                Promise::SparesTasks,
                format!("epoch {epoch} turns away a later one's master, {master}"),
            );
        }
    }

    /// A master has been sent something. Once one has had a grant, no earlier one may hear of the job again,
    /// except from a deposed leader, whose word the nodes no longer take.
    pub fn on_master_served(&mut self, epoch: u32, job: JobId, master: ContainerId, is_granted: bool) {
        if epoch < self.epoch {
            self.tally.deposed_updates += 1;
            return;
        }
        match self.masters.get(&job).filter(|&&latest| master < latest) {
            Some(latest) => {
                self.object(Promise::RunsOnce, format!("{job} has two masters, {master} and {latest}"))
            }
            None => self.masters.extend(is_granted.then_some((job, master))),
        }
    }

    /// Sees what a client would, if it asked about a job now. A deposed leader may be behind, but what it
    /// calls finished must stay so.
    pub fn look_at(&mut self, epoch: u32, core: &Core, job: JobId) {
        let Some(submission) = self.submissions.iter_mut().find(|it| it.job == Some(job)) else { return };
        let is_deposed = epoch < self.epoch;
        let status = match core.job_status(&admin(), job) {
            Ok(status) => status,
            Err(_) if is_deposed => return,
            Err(_) => return self.object(Promise::KeepsJobs, format!("{job} is gone")),
        };
        let counts = status.counts.unwrap_or_default();
        if (counts.succeeded + counts.failed) as usize > submission.finished.len() {
            let states = vec![TaskState::Succeeded.into(), TaskState::Failed.into()];
            let page =
                core.list_tasks(&admin(), &ListTasksRequest { job: job.0, states, ..Default::default() });
            submission
                .finished
                .extend(page.into_iter().flat_map(|page| page.tasks).map(|it| TaskId(it.task)));
        }
        let outcome = Some(status.state()).filter(|state| state.is_final());
        if (outcome.is_some() || !is_deposed)
            && let Some(told) =
                std::mem::replace(&mut submission.outcome, outcome).filter(|&it| Some(it) != outcome)
        {
            self.object(Promise::RunsOnce, format!("{job} was {told:?}, and is now {:?}", status.state()));
        }
    }

    /// Says what is amiss, unless every job has ended as it should or has all its tasks, so long after the faults.
    pub fn check_whole(&self, core: &Core, waited: Duration) -> Result<(), String> {
        for (index, submission) in self.submissions.iter().enumerate() {
            let job = submission.job.ok_or_else(|| format!("submission {index} has no job"))?;
            let status = core.job_status(&admin(), job).map_err(|refusal| refusal.to_string())?;
            let whole = match (status.kind(), status.state()) {
                (_, state) if submission.is_killed => require(state.is_final(), "has not ended"),
                (JobKind::Batch, _) => submission.check_done(&status),
                _ => self.check_serving(index, &status, waited),
            };
            whole.map_err(|why| format!("{job} {why} ({:?}: {})", status.state(), status.diagnostics))?;
        }
        Ok(())
    }

    fn check_serving(&self, submission: usize, status: &JobStatus, waited: Duration) -> Result<(), String> {
        let (role, rollout) = (&status.roles[0], status.rollout.as_ref().map(Rollout::state));
        // A bad version is kept, and even gone back to, if it came when there was no task to try it on.
        let is_crashing =
            self.submissions[submission].crashed_at.is_some_and(|at| self.now < at + CRASH_LOOP);
        if is_crashing && rollout != Some(RolloutState::Updating) && waited > 2 * CRASH_LOOP {
            return Ok(());
        }
        require(
            matches!(rollout, Some(RolloutState::Complete | RolloutState::RolledBack)),
            "is still changing",
        )?;
        require(status.state() == JobState::Running && role.ready == role.tasks, "is not said to be up")?;

        let runs = Vec::from_iter(self.runs.values().filter(|run| run.command.submission == submission));
        let is_sound = |run: &&super::Run| run.is_running() && run.command.program == Program::Serve;
        let tasks = BTreeSet::from_iter(runs.iter().copied().filter(is_sound).map(|run| run.task));
        let wanted = if status.kind() == JobKind::System { self.nodes.len() } else { role.tasks as usize };
        let wanted = wanted * (1 + role.standbys as usize);
        let counts =
            format!("has {} processes, of {} tasks that run, and wants {wanted}", runs.len(), tasks.len());
        require(runs.len() == wanted && tasks.len() == wanted, &counts)?;
        require(runs.iter().all(|run| run.command.version == runs[0].command.version), "runs two versions")
    }
}

impl Submission {
    fn check_done(&self, status: &JobStatus) -> Result<(), String> {
        require(matches!(status.state(), JobState::Succeeded | JobState::Failed), "has not ended")?;
        let may_fail =
            self.role.retry.is_some_and(|retry| retry.count >= 0) && status.state() == JobState::Failed;
        let is_done = |it: &History| it.has_succeeded || (may_fail && (it.has_failed || it.lost_a_keeper));
        let undone = (0..self.role.tasks).find(|&task| !self.tasks.get(&TaskId(task)).is_some_and(is_done));
        undone.map_or(Ok(()), |task| Err(format!("has ended, and task {task} was never run to its end")))
    }
}

fn require(holds: bool, otherwise: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}
