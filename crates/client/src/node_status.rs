//! What the cluster says of nodes. These serialise to what `--json` prints.

use std::collections::BTreeMap;

use heddle_protocol::{Resources, wire};
use serde::Serialize;

use crate::{DrainProgress, DrainStatus, status::unless_unset};

/// A node at one moment.
#[derive(Clone, Debug, PartialEq, Serialize, utoipa::ToSchema)]
#[non_exhaustive]
pub struct NodeStatus {
    /// Unique in the cluster.
    pub name: String,
    /// Where it is in its life.
    pub state: NodeState,
    /// Why it is unhealthy.
    pub problem: Option<String>,
    /// False while its node manager is away.
    pub connected: bool,
    /// Its `HOST:PORT`.
    pub address: String,
    /// Where it serves YARN's container protocol, which is also its id there. Absent if it does not.
    pub yarn_address: Option<String>,
    /// Standbys are kept off the racks of their tasks.
    pub rack: Option<String>,
    /// What jobs can ask for with `labels`.
    pub labels: BTreeMap<String, String>,
    /// Tasks and masters.
    pub containers: u32,
    /// What it offers.
    pub cpus: f64,
    /// What its containers reserve.
    pub cpus_used: f64,
    /// What it offers.
    pub memory_bytes: u64,
    /// What its containers reserve.
    pub memory_bytes_used: u64,
    /// What it offers.
    pub gpus: u64,
    /// What its containers reserve.
    pub gpus_used: u64,
    /// What it offers of named resources.
    pub resources: BTreeMap<String, u64>,
    /// What its containers hold.
    pub resources_used: BTreeMap<String, u64>,
    /// What its opportunistic containers would use if they all ran. They reserve nothing.
    pub opportunistic: Amounts,
    /// How it holds tasks to their limits. Absent if it has not said.
    pub enforcement: Option<Enforcement>,
    /// The one user whose jobs it runs, if its node manager is not root.
    pub only_user: Option<String>,
    /// Absent unless it is draining or decommissioned.
    pub drain: Option<DrainProgress>,
}

/// So much of each resource.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, utoipa::ToSchema)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Amounts {
    pub cpus: f64,
    pub memory_bytes: u64,
    pub gpus: u64,
}

/// Where a node is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum NodeState {
    /// A member of the cluster.
    Running,
    /// Its tasks run on, and it is given no more.
    Unhealthy,
    /// Silent for longer than the node timeout. Its tasks have been replaced.
    Lost,
    /// Its work is leaving, and it is given no more.
    Draining,
    /// Drained. It may be switched off.
    Decommissioned,
}

/// How a node holds tasks to their limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Enforcement {
    /// With version 1 of the kernel's control groups.
    CgroupV1,
    /// With version 2.
    CgroupV2,
    /// It has no control groups, and kills a task that it sees using too much memory.
    Watch,
}

impl NodeStatus {
    /// Whether it has a drain that has yet to end, even if the node is unhealthy or lost meanwhile.
    pub fn is_draining(&self) -> bool {
        self.state == NodeState::Draining
            || self.drain.as_ref().is_some_and(|drain| drain.status != DrainStatus::Decommissioned)
    }
}

impl From<NodeState> for wire::NodeState {
    fn from(state: NodeState) -> Self {
        match state {
            NodeState::Running => Self::Running,
            NodeState::Unhealthy => Self::Unhealthy,
            NodeState::Lost => Self::Lost,
            NodeState::Draining => Self::Draining,
            NodeState::Decommissioned => Self::Decommissioned,
        }
    }
}

impl From<Resources> for Amounts {
    fn from(Resources { millicpus, memory_bytes, gpus }: Resources) -> Self {
        Self { cpus: millicpus as f64 / 1000.0, memory_bytes, gpus }
    }
}

impl From<wire::NodeStatus> for NodeStatus {
    fn from(status: wire::NodeStatus) -> Self {
        let [capacity, used, opportunistic] = [status.capacity, status.used, status.opportunistic]
            .map(|amounts| Amounts::from(amounts.unwrap_or_default()));
        Self {
            state: match status.state() {
                wire::NodeState::Unspecified | wire::NodeState::Running => NodeState::Running,
                wire::NodeState::Unhealthy => NodeState::Unhealthy,
                wire::NodeState::Lost => NodeState::Lost,
                wire::NodeState::Draining => NodeState::Draining,
                wire::NodeState::Decommissioned => NodeState::Decommissioned,
            },
            enforcement: match status.enforcement() {
                wire::Enforcement::Unspecified => None,
                wire::Enforcement::CgroupV1 => Some(Enforcement::CgroupV1),
                wire::Enforcement::CgroupV2 => Some(Enforcement::CgroupV2),
                wire::Enforcement::Watch => Some(Enforcement::Watch),
            },
            problem: unless_unset(status.problem),
            name: status.name,
            connected: status.connected,
            address: status.address,
            yarn_address: unless_unset(status.yarn_address),
            rack: unless_unset(status.rack),
            labels: status.labels,
            containers: status.containers,
            cpus: capacity.cpus,
            cpus_used: used.cpus,
            memory_bytes: capacity.memory_bytes,
            memory_bytes_used: used.memory_bytes,
            gpus: capacity.gpus,
            gpus_used: used.gpus,
            resources: status.named,
            resources_used: status.named_used,
            opportunistic,
            only_user: unless_unset(status.only_user),
            drain: status.drain.and_then(DrainProgress::from_wire),
        }
    }
}
