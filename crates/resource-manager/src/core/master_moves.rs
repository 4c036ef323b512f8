//! Replacing a master that has not failed: one on a draining node, or one of an earlier release.
//!
//! The old master works on until there is room for the new. No task is touched, and no attempt is spent.

use heddle_protocol::{ContainerId, JobId, PROTOCOL};

use super::{
    Connection, Core,
    jobs::{Job, custom_master},
    journal::AfterCommit,
};
use crate::{
    refusal::Refusal,
    scheduler::{AskId, NodeId, Purpose},
};

impl Job {
    /// Whether its latest master is the built-in one of an earlier release, which knows nothing of what is new.
    pub fn has_outdated_master(&self) -> bool {
        self.progress.master_protocol != PROTOCOL && custom_master(self.spec()).is_none()
    }
}

impl Core {
    /// Asks for a successor to a job's master if it needs one, and withdraws the ask if not.
    pub(super) fn review_master(&mut self, id: JobId) {
        let job = &self.jobs[&id];
        // An application's would lose all that it knows.
        if job.attempt.is_none() || job.is_ending() || job.application().is_some() {
            return;
        }
        match job.has_outdated_master() || self.master_is_on_draining_node(job) {
            true => self.ask_for_master(id),
            false => self.scheduler.drop_ask(AskId::master(id)),
        }
    }

    pub(super) fn review_masters_on(&mut self, node: NodeId) {
        let containers = self.nodes[node.0].containers.iter().map(|id| &self.containers[id]);
        let masters = containers.filter(|container| container.share.purpose == Purpose::Master);
        Vec::from_iter(masters.filter_map(|it| it.job)).into_iter().for_each(|job| self.review_master(job));
    }

    /// Fences a job's master, if it has one, now that its successor has been placed.
    pub(super) fn retire_master(&mut self, id: JobId) {
        let on_draining_node = self.master_is_on_draining_node(&self.jobs[&id]);
        let Some(container) = self.disown_master(id) else { return };
        let why = if on_draining_node { "its node is draining" } else { "it is from an earlier release" };
        self.note_of_master(id, "master_moved", &format!("is replaced, because {why}"));
        let connection = self.end_session(id);
        self.job_mut(id).attempt = None;
        self.nodes_of(id).into_iter().for_each(|node| self.fence(id, node));
        self.save_progress(id);
        self.journal.after_commit(AfterCommit::MasterRetired(container, connection));
    }

    pub(super) fn on_master_retired(&mut self, container: ContainerId, connection: Option<Connection>) {
        if let Some(connection) = connection {
            self.outbox.master(connection).shutdown = "another master takes over from this one".into();
            self.close_connection(connection, Some(Refusal::StaleMaster));
        }
        self.stop(container);
    }

    pub(super) fn master_node(&self, job: &Job) -> Option<NodeId> {
        Some(self.containers.get(&job.attempt.as_ref()?.container)?.node)
    }

    fn master_is_on_draining_node(&self, job: &Job) -> bool {
        self.master_node(job).is_some_and(|node| self.drains.order_for(node).is_some())
    }
}
