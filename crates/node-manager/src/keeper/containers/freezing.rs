//! Holding containers still: at the node manager's word, or for want of the lease.

use super::{Containers, watching::Awaited};
use crate::keeper::procfs;

impl Containers {
    pub(super) fn set_paused(&mut self, id: u64, paused: bool) {
        self.awaited.retain(|(other, awaited)| *other != id || !matches!(awaited, Awaited::Frozen));
        match self.with_running(id, |container, group| container.set_paused(paused, group)) {
            Some(false) if paused => self.awaited.push((id, Awaited::Frozen)),
            Some(_) => {
                self.save(id);
                self.announce(id);
            }
            None => {}
        }
    }

    pub(super) fn is_freezing(&self, id: u64) -> bool {
        self.awaited.iter().any(|(other, awaited)| *other == id && matches!(awaited, Awaited::Frozen))
    }

    pub fn set_lease(&mut self, until: u64) {
        // Its place is in the block that the boot's id has already been given.
        let _ = self.ledger.write_lease(until);
        self.lease.set(until);
        self.watch_lease();
    }

    /// Whether leased containers are about to be frozen.
    pub fn lease_has_just_run_out(&self) -> bool {
        !self.lease.is_out() && self.lease.until() <= procfs::uptime()
    }

    pub(super) fn watch_lease(&mut self) {
        if self.lease.has_turned() {
            self.apply_lease_to_all();
        }
    }

    pub(super) fn apply_lease_to_all(&mut self) {
        let leased = self.held.iter().filter(|(_, container)| container.entry.leased);
        Vec::from_iter(leased.map(|(&id, _)| id)).into_iter().for_each(|id| self.apply_lease(id));
    }

    pub(super) fn apply_lease(&mut self, id: u64) {
        let is_out = self.lease.is_out();
        self.with_running(id, |container, group| container.set_frozen(is_out, group));
        self.save(id);
    }
}
