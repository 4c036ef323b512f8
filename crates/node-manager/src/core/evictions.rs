//! Stopping a container for a stated reason, with less than its own grace.

use std::time::Duration;

use heddle_protocol::{
    ContainerId,
    wire::{Exit, ExitReason},
};

use super::{Core, Timer, lifecycle::Event};

impl Core {
    /// Repeating this can only shorten the grace.
    pub(super) fn evict(&mut self, id: ContainerId, why: Exit, grace: Option<Duration>) {
        let Some(record) = self.containers.get_mut(&id).map(|container| &mut container.record) else {
            return;
        };
        // A plain stop gives no cause. Any other, such as a time limit, came first and stands.
        if let Some(plain) = record.lifecycle.exit.as_mut().filter(|exit| exit.reason() == ExitReason::Killed)
        {
            *plain = why.clone();
            record.revision += 1;
            self.amend_label(id);
        }
        self.tell(id, Event::Kill(why));
        self.cut_grace(id, grace.unwrap_or(Duration::MAX));
    }

    /// Ends every container as a reboot would, but with its grace, and while we can still say so.
    pub(super) fn shut_down(&mut self) {
        self.health.is_shutting_down = true;
        let why = Exit::because(ExitReason::NodeLost, format!("{} was shut down", self.around.node));
        for id in Vec::from_iter(self.live().map(|record| ContainerId(record.status.container))) {
            self.tell(id, Event::Kill(why.clone()));
        }
    }

    /// Has a container that is being stopped killed within this time, even if we are restarted.
    pub(super) fn cut_grace(&mut self, id: ContainerId, grace: Duration) {
        let Some(container) = self.containers.get_mut(&id).filter(|container| container.is_ending()) else {
            return;
        };
        let record = &mut container.record;
        let grace = grace.min(Duration::from_millis(record.lifecycle.current.stop_grace_ms));
        let cutoff = (self.now + grace).since(self.booted).as_micros() as u64;
        if record.cutoff.is_none_or(|earlier| cutoff < earlier) {
            (record.cutoff, record.revision) = (Some(cutoff), record.revision + 1);
            self.amend_label(id);
            self.set_cutoff(id);
        }
    }

    pub(super) fn set_cutoff(&mut self, id: ContainerId) {
        let container = self.containers.get(&id).filter(|container| container.is_ending());
        if let Some(cutoff) = container.and_then(|container| container.record.cutoff) {
            self.timers.set(Timer::Cutoff(id), self.booted + Duration::from_micros(cutoff));
        }
    }
}
