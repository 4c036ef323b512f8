//! The cluster in sum, and what needs attention.

use heddle_protocol::{
    JobId, Resources,
    wire::{self, concern, overview},
};
use jiff::Timestamp;
use serde::Serialize;

use super::known_time;
use crate::{
    Amounts, Client, Error,
    status::{as_text_or_null, unless_unset},
};

/// A cluster at one moment.
#[derive(Clone, Debug, PartialEq, Serialize, utoipa::ToSchema)]
#[non_exhaustive]
pub struct Overview {
    /// What the nodes offer that are neither lost nor decommissioned.
    pub capacity: Amounts,
    /// What their containers reserve.
    pub used: Amounts,
    /// What their opportunistic containers would use if they all ran.
    pub opportunistic: Amounts,
    /// Tasks and masters.
    pub containers: u64,
    /// By state.
    pub nodes: NodeCounts,
    /// By state, of those that are remembered.
    pub jobs: JobCounts,
    /// Standbys are not counted.
    pub tasks_running: u64,
    /// The tasks of active jobs that have yet to start, or to start again.
    pub tasks_waiting: u64,
    /// The first 1,000, by name.
    pub racks: Vec<Rack>,
    /// The worst come first, with at most five of a kind.
    pub concerns: Vec<Concern>,
}

/// How many nodes are in each [`NodeState`](crate::NodeState).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct NodeCounts {
    pub running: u32,
    pub unhealthy: u32,
    pub draining: u32,
    pub decommissioned: u32,
    pub lost: u32,
}

/// How many jobs are in each [`JobState`](crate::JobState).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct JobCounts {
    pub pending: u32,
    pub running: u32,
    pub succeeded: u32,
    pub failed: u32,
    pub killed: u32,
}

/// The nodes of one rack, in sum.
#[derive(Clone, Debug, PartialEq, Serialize, utoipa::ToSchema)]
#[non_exhaustive]
pub struct Rack {
    /// Absent for the nodes that name none.
    pub name: Option<String>,
    /// By state.
    pub nodes: NodeCounts,
    /// As in [`Overview`].
    pub capacity: Amounts,
    /// Likewise.
    pub used: Amounts,
}

/// Something that needs attention.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema)]
#[non_exhaustive]
pub struct Concern {
    /// For programs.
    pub kind: ConcernKind,
    /// If it is about a node.
    pub node: Option<String>,
    /// If it is about a job.
    #[serde(serialize_with = "as_text_or_null")]
    #[schema(value_type = Option<String>)]
    pub job: Option<JobId>,
    /// The node's name, the job's `USER/NAME`, or `the resource manager`.
    pub subject: String,
    /// One line that completes a sentence which starts with the subject. It says why only if you may see inside.
    pub message: String,
    /// When it began or last happened, if that is known.
    pub since: Option<Timestamp>,
    /// On the last of its kind: how many others are not listed.
    pub more: u32,
}

/// What is wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ConcernKind {
    /// The resource manager can store nothing.
    StoreFailing,
    /// Its disk is too full for new work.
    DiskFull,
    /// A node has been given up.
    NodeLost,
    /// A node says that it is unhealthy.
    NodeUnhealthy,
    /// A service that has been up has too few tasks that are ready.
    ServiceShort,
    /// A job has failed in the last hour.
    JobFailed,
    /// Containers of an active job have ended badly in the last ten minutes.
    TasksFailing,
    /// A job's latest version failed.
    RolledBack,
    /// A node is not connected, and not yet lost.
    NodeAway,
    /// A node is being emptied.
    NodeDraining,
    /// Something keeps a job from starting.
    JobWaiting,
    /// Something that only a later release has a name for.
    Other,
}

impl Client {
    /// Sums up the cluster, and says what needs attention.
    pub async fn overview(&self) -> Result<Overview, Error> {
        let request = wire::OverviewRequest {};
        Ok(self.view(request, async |mut views, request| views.get_overview(request).await).await?.into())
    }
}

impl NodeCounts {
    /// In any state.
    pub fn total(&self) -> u32 {
        self.running + self.unhealthy + self.draining + self.decommissioned + self.lost
    }
}

impl JobCounts {
    /// In any state.
    pub fn total(&self) -> u32 {
        self.pending + self.running + self.succeeded + self.failed + self.killed
    }
}

impl ConcernKind {
    /// Whether something has been lost or is down, rather than at risk or slow.
    pub fn is_severe(self) -> bool {
        use ConcernKind::*;
        matches!(self, StoreFailing | DiskFull | NodeLost | NodeUnhealthy | ServiceShort | JobFailed)
    }
}

impl From<wire::Overview> for Overview {
    fn from(overview: wire::Overview) -> Self {
        let overview::Jobs { pending, running, succeeded, failed, killed } =
            overview.jobs.unwrap_or_default();
        let rack = |rack: overview::Rack| Rack {
            name: unless_unset(rack.name),
            nodes: node_counts(rack.nodes),
            capacity: amounts(rack.capacity),
            used: amounts(rack.used),
        };
        Self {
            capacity: amounts(overview.capacity),
            used: amounts(overview.used),
            opportunistic: amounts(overview.opportunistic),
            containers: overview.containers,
            nodes: node_counts(overview.nodes),
            jobs: JobCounts { pending, running, succeeded, failed, killed },
            tasks_running: overview.tasks_running,
            tasks_waiting: overview.tasks_waiting,
            racks: overview.racks.into_iter().map(rack).collect(),
            concerns: overview.concerns.into_iter().map(Into::into).collect(),
        }
    }
}

impl From<wire::Concern> for Concern {
    fn from(concern: wire::Concern) -> Self {
        Self {
            kind: match concern.kind() {
                concern::Kind::StoreFailing => ConcernKind::StoreFailing,
                concern::Kind::DiskFull => ConcernKind::DiskFull,
                concern::Kind::NodeLost => ConcernKind::NodeLost,
                concern::Kind::NodeUnhealthy => ConcernKind::NodeUnhealthy,
                concern::Kind::ServiceShort => ConcernKind::ServiceShort,
                concern::Kind::JobFailed => ConcernKind::JobFailed,
                concern::Kind::TasksFailing => ConcernKind::TasksFailing,
                concern::Kind::RolledBack => ConcernKind::RolledBack,
                concern::Kind::NodeAway => ConcernKind::NodeAway,
                concern::Kind::NodeDraining => ConcernKind::NodeDraining,
                concern::Kind::JobWaiting => ConcernKind::JobWaiting,
                concern::Kind::Unspecified => ConcernKind::Other,
            },
            node: unless_unset(concern.node),
            job: unless_unset(concern.job).map(JobId),
            subject: concern.subject,
            message: concern.message,
            since: known_time(concern.since),
            more: concern.more,
        }
    }
}

fn amounts(resources: Option<Resources>) -> Amounts {
    resources.unwrap_or_default().into()
}

fn node_counts(nodes: Option<overview::Nodes>) -> NodeCounts {
    let overview::Nodes { running, unhealthy, draining, decommissioned, lost } = nodes.unwrap_or_default();
    NodeCounts { running, unhealthy, draining, decommissioned, lost }
}
