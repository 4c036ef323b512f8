//! Whether the node should be given work.

use std::time::Duration;

/// So many launches in a row that fail through the node's fault make it unhealthy.
const FAULT_LIMIT: u32 = 3;
/// After this it is given another chance.
pub const FAULT_MEMORY: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Health {
    /// What the last look at the disks, and the last run of the script, found.
    pub probed: Option<String>,
    pub is_shutting_down: bool,
    faults: u32,
    last_fault: String,
}

impl Health {
    pub fn note_fault(&mut self, cause: &str) {
        self.faults += 1;
        cause.clone_into(&mut self.last_fault);
    }

    pub fn forget_faults(&mut self) {
        self.faults = 0;
    }

    /// Empty if there is none.
    pub fn problem(&self) -> String {
        if self.is_shutting_down {
            return "its machine is shutting down".into();
        }
        let faults = (self.faults >= FAULT_LIMIT)
            .then(|| format!("{FAULT_LIMIT} launches in a row failed; the last: {}", self.last_fault));
        self.probed.clone().or(faults).unwrap_or_default()
    }
}
