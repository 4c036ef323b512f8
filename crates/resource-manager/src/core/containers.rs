//! A container's life as the resource manager sees it: granted, started, ended.
//!
//! Only the node can say that a grant went unused. So a grant is never simply dropped here: the node
//! is told to refuse it, and answers with what became of it.

use std::collections::BTreeSet;

use heddle_protocol::{
    ContainerId, GRANT_LIFETIME, JobId, Resources, clip,
    spec::LEAST_MEMORY,
    wire::{ContainerDetails, ContainerStatus, Exit, ExitReason, Grant, PlacedContainer, Resize},
};

use super::{Core, Timer, journal::AfterCommit, nodes::Link};
use crate::scheduler::{Claim, NodeId, Placement, Purpose};

#[derive(Debug)]
pub struct Container {
    pub node: NodeId,
    /// While it is being resized, the larger of its two sizes.
    pub claim: Claim,
    pub resizing_to: Option<Resources>,
    pub purpose: Purpose,
    /// None if no job wants it any more. It still holds room until it has ended.
    pub job: Option<JobId>,
    /// False until the node has said that the grant was used.
    pub used: bool,
    pub task: Option<u32>,
    /// Zero until it has a process.
    pub pid: u32,
    pub details: Option<Box<ContainerDetails>>,
}

impl Container {
    pub fn granted(node: NodeId, claim: Claim, purpose: Purpose, job: Option<JobId>) -> Self {
        Self { node, claim, resizing_to: None, purpose, job, used: false, task: None, pid: 0, details: None }
    }

    pub fn is_paused(&self) -> bool {
        self.details.as_ref().is_some_and(|details| details.paused)
    }
}

impl Core {
    /// Reserves room for a placement, and makes the grant to use it.
    pub(super) fn grant(&mut self, placement: &Placement) -> Grant {
        let (id, job) = (self.next_container, placement.ask.job);
        self.next_container = id.next();
        self.add_container(
            id,
            Container::granted(placement.node, placement.claim.clone(), placement.ask.purpose, Some(job)),
        );
        let expiry = self.now + GRANT_LIFETIME;
        self.timers.set(Timer::GrantExpired(id), expiry);
        let (job, node) = (&self.jobs[&job], &self.nodes[placement.node.0]);
        let Link::Ready(connection) = node.link else {
            unreachable!("only ready nodes are open to the scheduler")
        };
        Grant {
            container: id.0,
            job: job.id.0,
            attempt: job.progress.attempt,
            user: Some(job.definition.user.clone()),
            size: Some(placement.claim.size),
            incarnation: connection.0,
            expires_at: node.clock_at(expiry).0,
        }
    }

    pub(super) fn add_container(&mut self, id: ContainerId, container: Container) {
        self.scheduler.occupy(container.node, &container.claim, container.purpose);
        self.nodes[container.node.0].containers.insert(id);
        if let (Some(job), Purpose::Task) = (container.job, container.purpose) {
            self.add_task_container(job, id, container.node);
        }
        self.containers.insert(id, container);
    }

    /// Makes our view of a node match its own.
    pub(super) fn apply_snapshot(&mut self, node: NodeId, mut snapshot: Vec<ContainerStatus>) {
        // No grant has had such a number yet, and one soon will.
        snapshot.retain(|status| status.container < self.next_container.0);
        let present: BTreeSet<_> = snapshot.iter().map(|status| ContainerId(status.container)).collect();
        let absent: Vec<_> = self.nodes[node.0].containers.difference(&present).copied().collect();
        // All are adopted before any is acted on, so that no job looks as if it had fewer.
        for status in &snapshot {
            if !self.containers.contains_key(&ContainerId(status.container)) {
                self.adopt(node, status);
            }
        }
        let jobs: BTreeSet<_> = present.iter().filter_map(|id| self.containers.get(id)?.job).collect();
        jobs.into_iter().for_each(|job| self.fence(job, node));
        for status in snapshot {
            let id = ContainerId(status.container);
            // An order to resize may have been lost with the last stream, so the node's size stands.
            if let Some(container) = self.containers.get_mut(&id).filter(|container| container.node == node) {
                container.resizing_to = container.resizing_to.and(status.size);
            }
            self.on_container_status(node, status);
            let job = self.containers.get(&id).map(|container| container.job);
            if job.is_some_and(|job| job.is_none_or(|job| self.jobs[&job].progress.outcome.is_some())) {
                self.stop(id);
            }
        }
        for id in absent {
            // The node has raised its fence, so a grant that it has not used is dead.
            let exit = match self.containers.get(&id) {
                Some(Container { used: false, .. }) => Exit::because(ExitReason::Unused, ""),
                _ => Exit::because(
                    ExitReason::NodeLost,
                    format!("{} came back without it", self.nodes[node.0].name()),
                ),
            };
            self.end_container(id, exit);
        }
    }

    fn adopt(&mut self, node: NodeId, status: &ContainerStatus) {
        let valid = status.container >= self.nodes[node.0].record.void_before;
        // A current master is known from its job's record, so any other is stale.
        let job = self.jobs.get(&JobId(status.job)).filter(|job| {
            valid
                && job.progress.finished_at.is_none()
                && status.task.is_some_and(|task| task < job.spec().tasks)
        });
        let purpose = if status.task.is_some() { Purpose::Task } else { Purpose::Master };
        let ports = status.details.as_ref().map(|details| details.fixed_ports.clone()).unwrap_or_default();
        let claim = Claim { size: status.size.unwrap_or_default(), ports };
        let container = Container::granted(node, claim, purpose, job.map(|job| job.id));
        self.add_container(ContainerId(status.container), container);
    }

    pub(super) fn on_container_status(&mut self, node: NodeId, status: ContainerStatus) {
        let id = ContainerId(status.container);
        let Some(container) = self.containers.get_mut(&id).filter(|container| container.node == node) else {
            return;
        };
        (container.used, container.task, container.pid) = (true, status.task, status.pid);
        container.details = status.details;
        let (job, purpose) = (container.job, container.purpose);
        if let Some(size) = container.resizing_to.take_if(|size| Some(*size) == status.size) {
            self.set_size(id, size);
            self.tell_size(id);
        }
        self.timers.cancel(Timer::GrantExpired(id));
        self.changed.extend(job);
        if let (Some(job), Some(task), Purpose::Task) = (job, status.task, purpose) {
            self.on_task_status(job, task, id);
        }
        match (status.exit, job, purpose) {
            (Some(exit), _, _) => self.end_container(id, exit),
            (None, Some(job), Purpose::Task) => self.on_grant_settled(job, id),
            (None, _, _) => {}
        }
    }

    pub(super) fn end_container(&mut self, id: ContainerId, mut exit: Exit) {
        clip(&mut exit.message);
        let Some(container) = self.containers.remove(&id) else { return };
        self.nodes[container.node.0].containers.remove(&id);
        self.scheduler.vacate(container.node, &container.claim, container.purpose);
        self.timers.cancel(Timer::GrantExpired(id));
        self.timers.cancel(Timer::MasterLingers(id));
        self.changed.extend(container.job);
        match (container.job, container.purpose) {
            (Some(job), Purpose::Task) => {
                let placed = self.describe(id, &container, Some(exit));
                return self.on_task_ended(job, id, placed);
            }
            (Some(job), Purpose::Master) => self.on_master_ended(job, &exit),
            (None, _) => {}
        }
        self.journal.after_commit(AfterCommit::Forget(container.node, id));
    }

    /// Grows or shrinks a task's container, if its node has the room.
    pub(super) fn resize(&mut self, job: JobId, Resize { container, size }: Resize) {
        let (id, size) = (ContainerId(container), size.unwrap_or_default());
        let Some(container) =
            self.containers.get_mut(&id).filter(|_| self.jobs[&job].containers.contains(&id))
        else {
            return;
        };
        let (node, old) = (container.node, container.claim.size);
        let sound = size.gpus == old.gpus
            && size.memory_bytes >= LEAST_MEMORY.0
            && container.used
            && container.resizing_to.is_none();
        if !sound || !self.scheduler.can_grow(node, self.jobs[&job].user(), size - old) {
            return self.tell_size(id);
        }
        // What it gives up is free only once the node has taken it away.
        container.resizing_to = Some(size);
        self.set_size(id, old.covering(size));
        self.order(node, |orders| orders.resize.push(Resize { container: id.0, size: Some(size) }));
    }

    fn set_size(&mut self, id: ContainerId, size: Resources) {
        let Some(container) = self.containers.get_mut(&id) else { return };
        self.scheduler.vacate(container.node, &container.claim, container.purpose);
        container.claim.size = size;
        self.scheduler.occupy(container.node, &container.claim, container.purpose);
    }

    fn tell_size(&mut self, id: ContainerId) {
        let container = &self.containers[&id];
        if let (Some(job), placed) = (container.job, self.describe(id, container, None)) {
            self.tell_master(job, |update| update.containers.push(placed));
        }
    }

    /// Asks the node to refuse a grant, unless it has been used.
    pub(super) fn revoke(&mut self, id: ContainerId) {
        if let Some(container) = self.containers.get(&id).filter(|container| !container.used) {
            self.order(container.node, |orders| orders.revoke.push(id.0));
        }
    }

    pub(super) fn stop(&mut self, id: ContainerId) {
        if let Some(container) = self.containers.get(&id) {
            self.order(container.node, |orders| orders.stop.push(id.0));
        }
    }

    pub(super) fn describe(
        &self,
        id: ContainerId,
        container: &Container,
        exit: Option<Exit>,
    ) -> PlacedContainer {
        let Container { node, job, task, pid, .. } = *container;
        let (size, details) = (Some(container.claim.size), container.details.clone());
        let job = job.map_or(0, |job| job.0);
        PlacedContainer {
            status: Some(ContainerStatus { container: id.0, job, task, size, pid, exit, details }),
            node: self.nodes[node.0].name().to_owned(),
        }
    }
}
