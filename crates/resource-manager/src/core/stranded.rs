//! Rescuing opportunistic tasks that are frozen for good, because services have taken their node's CPUs.

use std::time::Duration;

use heddle_protocol::{
    ContainerId,
    wire::{Eviction, ExitReason},
};

use super::{Core, Timer, containers::Container};
use crate::scheduler::{Need, Rules};

/// Starting again loses a task's work so far, and a service may only be passing through.
pub const PATIENCE: Duration = Duration::from_secs(30);

impl Core {
    /// Keeps a timer for a container for as long as it yields.
    pub(super) fn watch_if_yielding(&mut self, id: ContainerId) {
        if !self.containers.get(&id).is_some_and(Container::is_yielding) {
            self.timers.cancel(Timer::Yielding(id));
        } else if !self.timers.is_set(Timer::Yielding(id)) {
            self.timers.set(Timer::Yielding(id), self.now + PATIENCE);
        }
    }

    pub(super) fn on_yielded_long(&mut self, id: ContainerId) {
        if self.containers.get(&id).is_some_and(|container| self.is_better_off_elsewhere(container)) {
            let message = "services leave too few CPUs on its node, and another has room".into();
            self.evict(Eviction {
                container: id.0,
                reason: ExitReason::Preempted.into(),
                message,
                grace_ms: None,
            });
        } else {
            self.watch_if_yielding(id);
        }
    }

    fn is_better_off_elsewhere(&self, container: &Container) -> bool {
        let Container { node, ref share, .. } = *container;
        let Some(group) = share.group else { return false };
        let Some(job) = container.job.map(|job| &self.jobs[&job]) else { return false };
        let Some(role) = job.spec().role(group.role) else { return false };
        let is_free_to_go = share.opportunistic
            && container.changes().eviction.is_none()
            && !job.is_paused()
            && !role.stateful
            && role.nodes.is_empty();
        let rules = Rules {
            avoid: vec![node],
            max_per_node: (role.max_per_node > 0).then_some((group, role.max_per_node)),
            ..Rules::with_labels(&role.labels)
        };
        let capacity = self.scheduler.capacity();
        is_free_to_go
            && capacity.left_by_services(node).millicpus < share.claim.size.millicpus
            && capacity.has_room_for(Need { user: job.user(), claim: &share.claim, rules: &rules })
    }
}
