//! The reports of the nodes that serve YARN.

use heddle_protocol::{
    Clock,
    wire::{self, ListNodesRequest, NodeStatus},
};

use crate::{
    exception::Exception,
    hadoop::{NodeReport, NodeState, YarnClusterMetrics},
    ids,
    manager::Caller,
    placing::PARTITION,
};

impl Caller {
    /// Those in any of `states`. With no states, all.
    pub async fn nodes(&self, states: &[NodeState]) -> Result<Vec<NodeReport>, Exception> {
        let is_wanted = |node: &&NodeStatus| {
            !node.yarn_address.is_empty() && (states.is_empty() || states.contains(&state_of(node)))
        };
        let (mut reports, mut next) = (Vec::new(), Some(String::new()));
        while let Some(start) = next {
            let page = self.cluster().list_nodes(ListNodesRequest { start }).await?.into_inner();
            reports.extend(page.nodes.iter().filter(is_wanted).map(node_report));
            next = page.next;
        }
        Ok(reports)
    }

    pub async fn metrics(&self) -> Result<YarnClusterMetrics, Exception> {
        use NodeState::{Decommissioned, Decommissioning, Lost, Running, Unhealthy};
        let nodes = self.nodes(&[]).await?;
        let count = |states: &[NodeState]| {
            nodes.iter().filter(|node| states.contains(&node.node_state())).count().try_into().ok()
        };
        Ok(YarnClusterMetrics {
            num_node_managers: count(&[Running, Unhealthy, Decommissioning]),
            num_active_nms: count(&[Running]),
            num_unhealthy_nms: count(&[Unhealthy]),
            num_decommissioning_nms: count(&[Decommissioning]),
            num_decommissioned_nms: count(&[Decommissioned]),
            num_lost_nms: count(&[Lost]),
        })
    }
}

pub fn node_report(node: &NodeStatus) -> NodeReport {
    let id = ids::node_id(&node.yarn_address);
    NodeReport {
        // Nodes serve no HTTP, but clients take this apart.
        http_address: Some(format!("{}:0", id.host())),
        node_id: Some(id),
        rack_name: Some(ids::rack(&node.rack)),
        node_state: Some(state_of(node).into()),
        capability: Some(ids::resource(node.capacity.unwrap_or_default(), &node.named)),
        used: Some(ids::resource(node.used.unwrap_or_default(), &node.named_used)),
        num_containers: Some(node.containers.cast_signed()),
        health_report: Some(node.problem.clone()),
        // A node that is connected tells of a problem at once.
        last_health_report_time: Some(if node.connected { ids::millis(Clock::wall().0) } else { 0 }),
        node_labels: node.labels.get(PARTITION).cloned().into_iter().collect(),
        ..NodeReport::default()
    }
}

fn state_of(node: &NodeStatus) -> NodeState {
    match node.state() {
        wire::NodeState::Unspecified => NodeState::New,
        wire::NodeState::Running => NodeState::Running,
        wire::NodeState::Unhealthy => NodeState::Unhealthy,
        wire::NodeState::Draining => NodeState::Decommissioning,
        wire::NodeState::Decommissioned => NodeState::Decommissioned,
        wire::NodeState::Lost => NodeState::Lost,
    }
}
