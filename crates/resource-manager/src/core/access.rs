//! Who may see and do what with a job.

use heddle_protocol::{
    ContainerId, JobId,
    wire::{AccessLists, JobSpec, JobStatus, TaskStatus, claims, job_status::Rights},
};

use super::{
    Core,
    applications::hide_addresses,
    jobs::{Job, custom_master},
    users::name_of,
};
use crate::{records::RecordKey, refusal::Refusal, scheduler::NodeId};

/// What the caller may do with a job that has this owner and these lists. Anyone sees that it exists.
pub fn rights_of(caller: &claims::Client, owner: &str, lists: Option<&AccessLists>) -> Rights {
    let (name, has_all) = (name_of(caller), is_admin_or(caller, owner));
    Rights {
        view: has_all || lists.is_some_and(|lists| lists.let_view(name)),
        modify: !caller.read_only && (has_all || lists.is_some_and(|lists| lists.let_modify(name))),
    }
}

/// For what no list can allow: destroying what is left of a user's jobs.
pub fn is_admin_or(caller: &claims::Client, owner: &str) -> bool {
    caller.admin || name_of(caller) == owner
}

pub fn not_yours(job: JobId, owner: &str) -> Refusal {
    Refusal::NotYours { job, owner: owner.to_owned() }
}

impl Job {
    pub fn lists(&self) -> Option<&AccessLists> {
        self.spec().access.as_deref()
    }

    /// Whether the caller may see inside.
    pub fn is_open_to(&self, caller: &claims::Client) -> bool {
        rights_of(caller, self.user(), self.lists()).view
    }

    pub fn require_open_to(&self, caller: &claims::Client) -> Result<(), Refusal> {
        self.require(self.is_open_to(caller))
    }

    pub fn require_modifiable_by(&self, caller: &claims::Client) -> Result<(), Refusal> {
        self.require(rights_of(caller, self.user(), self.lists()).modify)
    }

    pub fn require_owner_or_admin(&self, caller: &claims::Client) -> Result<(), Refusal> {
        self.require(is_admin_or(caller, self.user()))
    }

    /// For what not even an admin may do, since it runs commands with the owner's rights and secrets.
    pub fn require_owner(&self, caller: &claims::Client) -> Result<(), Refusal> {
        self.require(name_of(caller) == self.user())
    }

    /// The rights that it was submitted with.
    pub fn owner(&self) -> claims::Client {
        let (user, admin) = (Some(self.definition.user.clone()), self.definition.by_admin);
        claims::Client { user, admin, ..claims::Client::default() }
    }

    pub fn not_yours(&self) -> Refusal {
        not_yours(self.id, self.user())
    }

    fn require(&self, is_allowed: bool) -> Result<(), Refusal> {
        if is_allowed { Ok(()) } else { Err(self.not_yours()) }
    }
}

impl Core {
    /// Replaces the lists in every version that is kept, so that no rollback lets anyone back in. No task is touched.
    pub(super) fn set_lists(&mut self, id: JobId, lists: Option<Box<AccessLists>>) {
        let job = &self.jobs[&id];
        let previous =
            job.previous_spec.as_deref().map(|spec| JobSpec { access: lists.clone(), ..spec.clone() });
        // Its logs and its tasks stand for those of its schedule.
        if let Some(run) = self.latest_run_of(job).map(|run| run.id) {
            self.set_lists(run, lists.clone());
        }
        self.set_previous_spec(id, previous);
        self.job_mut(id).definition.spec.access = lists;
        self.journal.put(RecordKey::Definition(id), &self.jobs[&id].definition);
        let message = format!("{} changed who may view and modify the job", self.jobs[&id].user());
        self.note(id, "access_changed", message);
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

/// With the caller's rights and, unless they may see inside, without the texts that can quote a job's command, its
/// URLs or what its tasks wrote.
pub fn as_seen_by(caller: &claims::Client, mut status: JobStatus, lists: Option<&AccessLists>) -> JobStatus {
    let rights = *status.rights.insert(rights_of(caller, &status.user, lists));
    if !rights.view {
        status.diagnostics.clear();
        hide_addresses(&mut status);
        status.rollout.iter_mut().for_each(|rollout| rollout.failure.clear());
    }
    status
}

/// Takes such texts from a task.
pub fn hide_private_parts(task: &mut TaskStatus) {
    task.input.clear();
    task.exit.iter_mut().for_each(|exit| exit.message.clear());
    task.details.iter_mut().flat_map(|details| &mut details.upgrade).for_each(|it| it.failure.clear());
    task.standbys.iter_mut().for_each(hide_private_parts);
}
