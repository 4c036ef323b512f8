//! Who may see and do what with a job.

use heddle_protocol::{
    ContainerId, JobId,
    wire::{JobSpec, JobStatus, TaskStatus, claims},
};

use super::{
    Core,
    jobs::{Job, custom_master},
    users::name_of,
};
use crate::{refusal::Refusal, scheduler::NodeId};

impl Job {
    /// Anyone sees that a job exists. Only its owner and admins see more, or change it.
    pub fn is_open_to(&self, caller: &claims::Client) -> bool {
        caller.admin || name_of(caller) == self.user()
    }

    pub fn require_open_to(&self, caller: &claims::Client) -> Result<(), Refusal> {
        if self.is_open_to(caller) { Ok(()) } else { Err(self.not_yours()) }
    }

    /// For what not even an admin may do, since it runs commands with the owner's rights and secrets.
    pub fn require_owner(&self, caller: &claims::Client) -> Result<(), Refusal> {
        if name_of(caller) == self.user() { Ok(()) } else { Err(self.not_yours()) }
    }

    pub fn not_yours(&self) -> Refusal {
        Refusal::NotYours { job: self.id, owner: self.user().to_owned() }
    }
}

impl Core {
    /// What is left of a forgotten job hides nothing.
    pub fn may_see_inside(&self, caller: &claims::Client, id: JobId) -> bool {
        self.job(id).map_or(id <= self.last_job, |job| job.is_open_to(caller))
    }

    /// Refuses unless an active job has had a task placed on, or has its custom master on, the node with these claims.
    pub(super) fn require_placed_on(&self, job: &Job, claims: &claims::Node) -> Result<(), Refusal> {
        let master = job.progress.master.as_ref().filter(|_| custom_master(job.spec()).is_some());
        let has_master = master.is_some_and(|run| run.node == claims.name);
        let is_caller = |node: &&NodeId| self.nodes[node.0].record.info.identity == claims.identity;
        match self.node_names.get(&claims.name).filter(is_caller).filter(|_| !job.announced) {
            Some(node) if has_master || job.ran_on.contains(node) => Ok(()),
            // Its call may have overtaken the snapshot that shows a grant which was never recorded.
            Some(&node) if job.live.recovered && self.is_unreported(node) => Err(Refusal::Unreported),
            _ => Err(job.not_yours()),
        }
    }

    /// Whose package to send to a job's master, or to a node that the job has been placed on.
    pub fn package_owner(
        &self,
        id: JobId,
        digest: &str,
        node: Option<&claims::Node>,
    ) -> Result<String, Refusal> {
        let job = self.job(id)?;
        match node {
            // A master may give a node a package that the job did not start with.
            Some(node) => self.require_placed_on(job, node)?,
            None if job.kept_specs().flat_map(JobSpec::packages).any(|package| package == digest) => {}
            None => return Err(job.not_yours()),
        }
        Ok(job.user().to_owned())
    }

    /// Whether to believe a node that says it has a container of this job, and so to trust it with the job's secrets.
    pub(super) fn may_have_granted(&self, job: &Job, node: NodeId, container: ContainerId) -> bool {
        let only_user = &self.nodes[node.0].record.info.only_user;
        // A grant does not wait for the disk, so a crash can lose the record of a job's first on a node.
        let perhaps_unrecorded = job.live.recovered
            && (self.unreported.contains(&node) || self.is_listening())
            && container < ContainerId::first_of(self.epoch)
            && (only_user.is_empty() || only_user == job.user());
        job.ran_on.contains(&node) || perhaps_unrecorded
    }
}

/// Without the texts that can quote a job's command, its URLs or what its tasks wrote.
pub fn for_outsiders(mut status: JobStatus) -> JobStatus {
    status.diagnostics.clear();
    status.rollout.iter_mut().for_each(|rollout| rollout.failure.clear());
    status
}

/// The same for a task.
pub fn hide_private_parts(task: &mut TaskStatus) {
    task.input.clear();
    task.exit.iter_mut().for_each(|exit| exit.message.clear());
    task.details.iter_mut().flat_map(|details| &mut details.upgrade).for_each(|it| it.failure.clear());
    task.standbys.iter_mut().for_each(hide_private_parts);
}
