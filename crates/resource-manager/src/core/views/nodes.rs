//! A node's status.

use heddle_protocol::{
    Time,
    wire::{NodePage, NodeState, NodeStatus, SearchNodesRequest, claims},
};

use crate::{core::Core, scheduler::NodeId};

impl Core {
    pub fn list_nodes(&self, caller: &claims::Client, start: &str, now: Time) -> NodePage {
        let everything = SearchNodesRequest { start: start.to_owned(), ..SearchNodesRequest::default() };
        self.search_nodes(caller, &everything, now).unwrap_or_default()
    }

    pub(in crate::core) fn node_state(&self, id: NodeId) -> NodeState {
        let node = &self.nodes[id.0];
        match (node.record.lost, node.problem.is_empty()) {
            _ if self.drains.is_decommissioned(id) => NodeState::Decommissioned,
            _ if self.drains.order_for(id).is_some() => NodeState::Draining,
            (true, _) => NodeState::Lost,
            (false, true) => NodeState::Running,
            (false, false) => NodeState::Unhealthy,
        }
    }

    pub(in crate::core) fn node_status(&self, caller: &claims::Client, id: NodeId, now: Time) -> NodeStatus {
        let node = &self.nodes[id.0];
        let (info, guaranteed) = (node.record.info.clone(), self.scheduler.capacity().guaranteed(id));
        NodeStatus {
            name: info.name,
            state: self.node_state(id).into(),
            enforcement: info.enforcement,
            problem: node.problem.clone(),
            connected: node.is_connected(),
            address: info.address,
            capacity: info.capacity,
            used: Some(guaranteed.size),
            opportunistic: Some(self.scheduler.capacity().opportunistic(id).size),
            named: info.named,
            named_used: guaranteed.named.clone(),
            containers: node.containers.len() as u32,
            only_user: info.only_user,
            rack: info.rack,
            labels: self.labels_of(id),
            yarn_address: self.yarn_address(id).to_owned(),
            drain: self.drain_progress(caller, id, now),
        }
    }
}
