//! The ports that a node manager has handed out.

use std::collections::BTreeMap;

use heddle_protocol::{ContainerId, wire::ContainerDetails};

/// The lowest that is free is taken, so one that is wrongly thought free is soon given out twice.
const FIRST_PORT: u32 = 20_000;

#[derive(Default)]
pub struct Ports(BTreeMap<u32, ContainerId>);

impl Ports {
    pub fn reserve(
        &mut self,
        id: ContainerId,
        wanted: BTreeMap<String, u32>,
    ) -> Result<ContainerDetails, String> {
        self.release(id);
        if let Some(taken) = wanted.values().find(|port| self.0.contains_key(port)) {
            return Err(format!("port {taken}"));
        }
        let mut details = ContainerDetails::default();
        for (name, port) in wanted {
            let free = (FIRST_PORT..).find(|port| !self.0.contains_key(port));
            details.ports.extend(free.map(|free| (name, if port == 0 { free } else { port })));
            self.reclaim(id, &details);
        }
        Ok(details)
    }

    pub fn reclaim(&mut self, id: ContainerId, details: &ContainerDetails) {
        self.0.extend(details.ports.values().map(|&port| (port, id)));
    }

    pub fn release(&mut self, id: ContainerId) {
        self.0.retain(|_, holder| *holder != id);
    }

    pub fn any(&self) -> Option<u32> {
        self.0.keys().next().copied()
    }
}
