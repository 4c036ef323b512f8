//! A container's life as the resource manager sees it: granted, started, ended.
//!
//! Only the node can say that a grant went unused. So a grant is never simply dropped here: the node
//! is told to refuse it, and answers with what became of it.

use std::{collections::BTreeSet, sync::Arc};

use heddle_protocol::{
    ContainerId, GRANT_LIFETIME, JobId, Resources, TaskId, Time, applications, clip,
    spec::LEAST_MEMORY,
    wire::{
        ContainerDetails, ContainerStatus, Eviction, Exit, ExitReason, Grant, PlacedContainer, Resize,
        Revision,
    },
};

use super::{
    Core, Milestone, Timer, Whereabouts,
    asks::{nature_of, time_limit_of},
    journal::AfterCommit,
    nodes::Link,
};
use crate::scheduler::{AskId, Claim, Group, NodeId, Placement, Purpose, Scheduler, Share};

#[derive(Debug)]
pub struct Container {
    pub node: NodeId,
    /// While it is being resized, the larger of its two sizes. Most of a job's containers have the same.
    pub share: Arc<Share>,
    /// Absent until there is one, as it is for nearly all.
    pub changes: Option<Box<Changes>>,
    /// Its master has asked for it to be stopped.
    pub released: bool,
    /// None if no job wants it any more. It still holds room until it has ended.
    pub job: Option<JobId>,
    /// False until the node has said that the grant was used.
    pub used: bool,
    pub task: Option<u32>,
    /// Zero until it has a process.
    pub pid: u32,
    pub details: Option<Box<ContainerDetails>>,
    pub revision: Option<Revision>,
    /// When it was granted. Zero if that is not known.
    pub started_at: Time,
}

/// What is under way for a container.
#[derive(Debug)]
pub struct Changes {
    pub resizing_to: Option<Resources>,
    /// The container whose room it is to take. Until that has ended, it holds only what it needs beyond it.
    pub replaces: Option<ContainerId>,
    /// The container that replaces it.
    pub successor: Option<ContainerId>,
    /// It is being stopped against its master's will.
    pub eviction: Option<Eviction>,
}

pub const NO_CHANGES: Changes =
    Changes { resizing_to: None, replaces: None, successor: None, eviction: None };

impl Container {
    pub fn granted(node: NodeId, share: Share, job: Option<JobId>) -> Self {
        Self {
            node,
            share: share.into(),
            changes: None,
            released: false,
            job,
            used: false,
            task: None,
            pid: 0,
            details: None,
            revision: None,
            started_at: Time::default(),
        }
    }

    pub fn changes(&self) -> &Changes {
        static NONE: Changes = NO_CHANGES;
        self.changes.as_deref().unwrap_or(&NONE)
    }

    pub fn changes_mut(&mut self) -> &mut Changes {
        self.changes.get_or_insert_with(|| NO_CHANGES.into())
    }

    pub fn share_mut(&mut self) -> &mut Share {
        Arc::make_mut(&mut self.share)
    }

    /// Its share, if that is its own to hand on.
    pub fn replaceable(&self) -> Option<&Share> {
        let Changes { replaces, successor, .. } = self.changes();
        (replaces.is_none() && successor.is_none()).then_some(&*self.share)
    }

    pub fn status(&self, id: ContainerId) -> ContainerStatus {
        let Self { job, task, pid, revision, .. } = *self;
        let (job, size, details) =
            (job.map_or(0, |job| job.0), Some(self.share.claim.size), self.details.clone());
        ContainerStatus { container: id.0, job, task, size, pid, exit: None, details, revision }
    }

    fn whereabouts(&self, container: ContainerId) -> Whereabouts {
        Whereabouts { container, job: self.share.job, task: self.task.map(TaskId), node: self.node }
    }

    pub fn is_paused(&self) -> bool {
        self.details.as_ref().is_some_and(|details| details.paused)
    }

    pub fn is_yielding(&self) -> bool {
        self.details.as_ref().is_some_and(|details| details.yielding)
    }

    pub fn is_leased(&self) -> bool {
        self.details.as_ref().is_some_and(|details| details.leased)
    }
}

impl Core {
    /// Reserves room for a placement, and makes the grant to use it.
    pub(super) fn grant(&mut self, placement: &Placement) -> Grant {
        let (id, job) = (self.next_container, placement.ask.job);
        self.next_container = id.next();
        let granted = Container::granted(placement.node, placement.share.clone(), Some(job));
        let changes =
            placement.replaces.map(|_| Changes { replaces: placement.replaces, ..NO_CHANGES }.into());
        self.add_container(id, Container { changes, started_at: self.now, ..granted });
        self.milestones.push(Milestone::Granted(self.containers[&id].whereabouts(id)));
        let of_application = self.jobs[&job].application();
        let expiry = self.now + of_application.map_or(GRANT_LIFETIME, |_| applications::GRANT_LIFETIME);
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
            size: Some(placement.share.claim.size),
            incarnation: connection.0,
            expires_at: node.clock_at(expiry).0,
            replaces: placement.replaces.map_or(0, |replaced| replaced.0),
            opportunistic: placement.share.opportunistic,
            named: placement.share.claim.named().clone(),
        }
    }

    pub(super) fn add_container(&mut self, id: ContainerId, mut container: Container) {
        let Container { node, job, .. } = container;
        let (purpose, replaces) = (container.share.purpose, container.changes().replaces);
        let sibling = job.and_then(|job| self.containers.get(self.jobs[&job].live.containers.last()?));
        if let Some(sibling) = sibling.filter(|sibling| sibling.share == container.share) {
            container.share = sibling.share.clone();
        }
        self.containers.insert(id, container);
        self.account(id, Scheduler::occupy);
        self.set_successor(replaces, Some(id));
        self.nodes[node.0].containers.insert(id);
        if let (Some(job), Purpose::Task) = (job, purpose) {
            self.add_task_container(job, id, node);
            if self.jobs[&job].progress.promoted {
                self.ask_to_promote(job, id);
            }
        }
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
        for job in jobs {
            self.fence(job, node);
            if self.jobs[&job].live.hosts.of(&node) > 0 {
                self.greet(job, node, false);
            }
        }
        for status in snapshot {
            let id = ContainerId(status.container);
            // An order to resize may have been lost with the last stream, so the node's size stands.
            let container = self.containers.get_mut(&id).filter(|container| container.node == node);
            if let Some(changes) = container.and_then(|container| container.changes.as_mut()) {
                changes.resizing_to = changes.resizing_to.and(status.size);
            }
            self.on_container_status(node, status);
            self.send_eviction(id);
            self.repeat_promotion(id);
            if self.containers.get(&id).is_some_and(|container| self.is_unwanted(container)) {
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

    pub(super) fn is_unwanted(&self, container: &Container) -> bool {
        container.released || container.job.is_none_or(|job| self.jobs[&job].is_ending())
    }

    fn adopt(&mut self, node: NodeId, status: &ContainerStatus) {
        let (id, valid) =
            (ContainerId(status.container), status.container >= self.nodes[node.0].record.void_before);
        // A current master is known from its job's record, so any other is stale.
        let job = self.jobs.get(&JobId(status.job));
        let job = job
            .filter(|job| valid && job.progress.finished_at.is_none() && status.task.is_some())
            .filter(|job| self.may_have_granted(job, node, id))
            .map(|job| job.id);
        let details = status.details.as_deref().cloned().unwrap_or_default();
        let group = group_of(job, status.task);
        let role = group.and_then(|group| self.jobs[&group.job].spec().role(group.role));
        let share = Share {
            claim: Claim::new(status.size.unwrap_or_default(), details.fixed_ports, details.named),
            purpose: if status.task.is_some() { Purpose::Task } else { Purpose::Master },
            job,
            group,
            nature: role.map(nature_of).unwrap_or_default(),
            opportunistic: details.opportunistic,
            // At the latest: it is not known when it started.
            ends_by: role.and_then(time_limit_of).map(|limit| self.now + limit),
            displaced: self.nodes[node.0].displacing,
        };
        self.add_container(id, Container::granted(node, share, job));
    }

    pub(super) fn on_container_status(&mut self, node: NodeId, status: ContainerStatus) {
        let id = ContainerId(status.container);
        let Some(container) = self.containers.get_mut(&id).filter(|container| container.node == node) else {
            return;
        };
        let was_yielding = container.is_yielding();
        let is_news = !container.used
            || (container.pid, container.revision, &container.details)
                != (status.pid, status.revision, &status.details);
        (container.used, container.task) = (true, container.task.or(status.task));
        (container.pid, container.revision, container.details) =
            (status.pid, status.revision, status.details);
        let of_task = container.job.filter(|_| container.share.purpose == Purpose::Task);
        self.changed.extend(container.job);
        let resized = container
            .changes
            .as_mut()
            .and_then(|it| it.resizing_to.take_if(|size| Some(*size) == status.size));
        let froze_or_thawed = was_yielding != container.is_yielding();

        // A master may use a grant for another role than it asked for.
        if let Some(group) =
            group_of(of_task, container.task).filter(|&group| Some(group) != container.share.group)
        {
            self.reshare(id, |container| container.share_mut().group = Some(group));
        }
        if let Some(size) = resized {
            self.reshare(id, |container| container.share_mut().claim.size = size);
        }
        if froze_or_thawed {
            self.watch_if_yielding(id);
        }
        self.timers.cancel(Timer::GrantExpired(id));
        if let Some(job) = of_task {
            self.on_task_status(job, id, status.exit.is_some());
        }
        match (status.exit, of_task) {
            (Some(exit), _) => self.end_container(id, exit),
            (None, Some(job)) => {
                if is_news || resized.is_some() {
                    self.tell_status(job, id);
                }
                self.on_grant_settled(job, id);
            }
            (None, None) => {}
        }
    }

    pub(super) fn end_container(&mut self, id: ContainerId, mut exit: Exit) {
        clip(&mut exit.message);
        // Its successor takes its full share in the same step, so nothing can be placed in between.
        if let Some(successor) = self.containers.get(&id).and_then(|container| container.changes().successor)
        {
            self.reshare(successor, |successor| successor.changes_mut().replaces = None);
        }
        self.account(id, Scheduler::on_ended);
        self.note_run(id, &exit);
        let Some(container) = self.containers.remove(&id) else { return };
        self.milestones.push(Milestone::Ended(container.whereabouts(id), exit.reason(), exit.code));
        self.set_successor(container.changes().replaces, None);
        self.nodes[container.node.0].containers.remove(&id);
        self.timers.cancel(Timer::GrantExpired(id));
        self.timers.cancel(Timer::MasterLingers(id));
        // Or a task could escape preemption by replacing itself.
        let notice = self.notices.given.remove(&id);
        self.notices.given.extend(container.changes().successor.zip(notice));
        if let Some(job) = container.job.filter(|_| container.share.opportunistic) {
            self.scheduler.drop_ask(AskId::promotion(job, id));
            self.timers.cancel(Timer::Yielding(id));
        }
        self.changed.extend(container.job);
        match (container.job, container.share.purpose) {
            (Some(job), Purpose::Task) => {
                self.keep_room(job, id, &container, exit.reason());
                return self.on_task_ended(job, id, &container, exit);
            }
            (Some(job), Purpose::Master) => self.on_master_ended(job, &exit),
            _ => {}
        }
        self.journal.after_commit(AfterCommit::Forget(container.node, id));
    }

    /// Grows or shrinks a task's container, if its node has the room.
    pub(super) fn resize(&mut self, job: JobId, Resize { container, size }: Resize) {
        let (id, size) = (ContainerId(container), size.unwrap_or_default());
        let Some(container) =
            self.containers.get_mut(&id).filter(|_| self.jobs[&job].live.containers.contains(&id))
        else {
            return;
        };
        let (node, old) = (container.node, container.share.claim.size);
        let sound = size.gpus == old.gpus
            && size.memory_bytes >= LEAST_MEMORY.0
            && container.used
            && container.changes().resizing_to.is_none();
        if !sound || !self.scheduler.can_grow(job, node, size - old) {
            return self.tell_status(job, id);
        }
        // What it gives up is free only once the node has taken it away.
        container.changes_mut().resizing_to = Some(size);
        self.reshare(id, |container| container.share_mut().claim.size = old.covering(size));
        self.order(node, |orders| orders.resize.push(Resize { container: id.0, size: Some(size) }));
    }

    /// Changes what a container holds, and with that what its successor holds beyond it.
    pub(super) fn reshare(&mut self, id: ContainerId, change: impl FnOnce(&mut Container)) {
        let affected = [Some(id), self.containers[&id].changes().successor].into_iter().flatten();
        affected.clone().for_each(|id| self.account(id, Scheduler::vacate));
        self.containers.change(id, change);
        affected.for_each(|id| self.account(id, Scheduler::occupy));
    }

    /// Has the scheduler occupy or vacate what a container holds now.
    fn account(&mut self, id: ContainerId, book: fn(&mut Scheduler, NodeId, &Share)) {
        let Some(container @ Container { node, share, .. }) = self.containers.get(&id) else { return };
        let beyond =
            container.changes().replaces.map(|replaced| share.beyond(&self.containers[&replaced].share));
        book(&mut self.scheduler, *node, beyond.as_ref().unwrap_or(share));
        self.drains.touch(*node);
        self.census.touch(*node);
    }

    fn set_successor(&mut self, replaced: Option<ContainerId>, successor: Option<ContainerId>) {
        if let Some(replaced) = replaced.and_then(|id| self.containers.get_mut(&id)) {
            replaced.changes_mut().successor = successor;
        }
    }

    /// Stops one of a job's containers for its master, now or when its node is back.
    pub(super) fn release(&mut self, job: JobId, id: ContainerId) {
        if self.jobs[&job].live.containers.contains(&id) {
            self.containers.change(id, |container| container.released = true);
            self.stop(id);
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

    /// Stops a container, now or when its node is back, so that it ends for the reason given.
    pub(super) fn evict(&mut self, eviction: Eviction) {
        let id = ContainerId(eviction.container);
        self.containers.change(id, |container| container.changes_mut().eviction = Some(eviction));
        self.send_eviction(id);
    }

    fn send_eviction(&mut self, id: ContainerId) {
        if let Some(container) = self.containers.get(&id)
            && let Some(eviction) = container.changes().eviction.clone()
        {
            self.order(container.node, |orders| orders.evict.push(eviction));
        }
    }

    pub(super) fn describe(&self, id: ContainerId, container: &Container) -> PlacedContainer {
        self.placed_on(container.node, container.status(id))
    }

    pub(super) fn placed_on(&self, node: NodeId, status: ContainerStatus) -> PlacedContainer {
        PlacedContainer { status: Some(status), node: self.nodes[node.0].name().to_owned() }
    }
}

fn group_of(job: Option<JobId>, task: Option<u32>) -> Option<Group> {
    Some(Group { job: job?, role: TaskId(task?).role() })
}
