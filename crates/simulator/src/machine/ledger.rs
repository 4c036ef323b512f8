//! The keeper's ledger, which lasts until a reboot, and what either daemon does to the containers in it.

use std::collections::BTreeMap;

use heddle_node_manager::pure::{Intervention, keeper::Held};
use heddle_protocol::ContainerId;

use super::kernel::Kernel;
use crate::env::Env;

#[derive(Default)]
pub struct Ledger {
    pub entries: BTreeMap<ContainerId, Entry>,
    /// In microseconds after boot.
    pub lease_until: u64,
}

#[derive(Clone, Default)]
pub struct Entry {
    pub held: Held,
    /// It has been signalled, so its end is Heddle's doing.
    pub is_stopped: bool,
    pub is_leased: bool,
    /// For want of the lease.
    pub is_frozen: bool,
}

impl Ledger {
    pub fn leased(&self) -> Vec<ContainerId> {
        self.entries.iter().filter(|(_, entry)| entry.is_leased).map(|(&id, _)| id).collect()
    }

    /// What the node manager does in its keeper's place. It writes nothing down.
    pub fn stand_in(
        &self,
        env: &mut Env,
        kernel: &mut Kernel,
        what: Intervention,
        containers: &[ContainerId],
    ) {
        for mut entry in containers.iter().filter_map(|id| self.entries.get(id)).cloned() {
            match what {
                Intervention::Kill => entry.kill(env, kernel),
                Intervention::Thaw => kernel.set_still(env, entry.held.pid, false),
                Intervention::Freeze => entry.set_frozen(env, kernel, true),
            }
        }
    }
}

impl Entry {
    pub fn terminate(&mut self, env: &mut Env, kernel: &mut Kernel) {
        if self.is_frozen {
            return self.kill(env, kernel);
        }
        kernel.terminate(env, self.held.pid);
        self.set_paused(env, kernel, false);
    }

    pub fn kill(&mut self, env: &mut Env, kernel: &mut Kernel) {
        (self.held.paused, self.is_frozen) = (false, false);
        kernel.kill(env, self.held.pid);
    }

    pub fn set_paused(&mut self, env: &mut Env, kernel: &mut Kernel, paused: bool) {
        self.held.paused = paused;
        kernel.set_still(env, self.held.pid, paused || self.is_frozen);
    }

    pub fn set_frozen(&mut self, env: &mut Env, kernel: &mut Kernel, frozen: bool) {
        if frozen && self.is_stopped {
            self.kill(env, kernel);
        } else if frozen || self.is_frozen {
            self.is_frozen = frozen;
            kernel.set_still(env, self.held.pid, frozen || self.held.paused);
        }
    }
}
