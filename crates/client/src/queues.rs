//! A cluster's queues, with what each has and wants. These serialise to what `--json` prints.

use heddle_protocol::{
    Resources,
    sharing::{UNIT_WEIGHT, WHOLE},
    wire::{self, portion},
};
use serde::Serialize;

use crate::{Amounts, Client, Error, QueueFile};

/// How a cluster is shared, at one moment.
#[derive(Clone, Debug, PartialEq, Serialize, utoipa::ToSchema)]
#[non_exhaustive]
pub struct Queues {
    /// What the nodes that are in service have.
    pub capacity: Amounts,
    /// How long a task waits for room before room is kept for it.
    pub reserve_after_seconds: f64,
    /// The time between the notice that a container is to be preempted and SIGTERM.
    pub notice_seconds: f64,
    /// The most of its `stop_grace` that it then has.
    pub grace_seconds: f64,
    /// A queue comes after its parent.
    pub queues: Vec<QueueStatus>,
}

/// A queue, with all that is beneath it.
#[derive(Clone, Debug, PartialEq, Serialize, utoipa::ToSchema)]
#[non_exhaustive]
pub struct QueueStatus {
    /// As jobs give it: `research.vision`.
    pub name: String,
    /// What it is served first up to, and preempts to get.
    pub guaranteed: Option<Portion>,
    /// The most that it may hold.
    pub max: Option<Portion>,
    /// The most that one user may hold in it.
    pub user_max: Option<Portion>,
    /// Siblings share in proportion to it.
    pub weight: f64,
    /// Who may submit to it, besides admins. Empty for whoever its parent allows.
    pub users: Vec<String>,
    /// The greatest priority that they may give a job. Absent for its parent's, or else 0.
    pub max_priority: Option<i32>,
    /// What its containers reserve.
    pub used: Amounts,
    /// The largest part that this is of any of the cluster's resources.
    pub share_percent: f64,
    /// What its opportunistic containers would use if they all ran.
    pub opportunistic: Amounts,
    /// What its jobs are asking for.
    pub waiting: Amounts,
    /// In how many containers.
    pub waiting_containers: u64,
    /// Those that are active.
    pub jobs: u32,
}

/// Part of a cluster, and what it comes to in the cluster as it is. An amount is absent if it is unlimited.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, utoipa::ToSchema)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Portion {
    /// Of the whole cluster, if that is how it was given.
    pub percent: Option<f64>,
    pub cpus: Option<f64>,
    pub memory_bytes: Option<u64>,
    pub gpus: Option<u64>,
}

impl Client {
    /// The cluster's queues.
    pub async fn queues(&self) -> Result<Queues, Error> {
        let request = wire::ListQueuesRequest {};
        Ok(self.call(request, async |mut cluster, request| cluster.list_queues(request).await).await?.into())
    }

    /// Replaces the queues, whole or not at all, and returns once that is on disk. Only for admins.
    pub async fn apply_queues(&self, file: &QueueFile) -> Result<Queues, Error> {
        self.request_queues(wire::SetQueuesRequest { sharing: Some(file.0.clone()), dry_run: false }).await
    }

    /// Gives what [`Self::apply_queues`] would, and changes nothing.
    pub async fn plan_queues(&self, file: &QueueFile) -> Result<Queues, Error> {
        self.request_queues(wire::SetQueuesRequest { sharing: Some(file.0.clone()), dry_run: true }).await
    }

    async fn request_queues(&self, request: wire::SetQueuesRequest) -> Result<Queues, Error> {
        Ok(self.call(request, async |mut cluster, request| cluster.set_queues(request).await).await?.into())
    }
}

impl From<wire::QueuesReply> for Queues {
    fn from(reply: wire::QueuesReply) -> Self {
        let (sharing, capacity) = (reply.sharing.unwrap_or_default(), reply.capacity.unwrap_or_default());
        let queues = sharing.queues.into_iter().zip(reply.queues);
        Self {
            capacity: capacity.into(),
            reserve_after_seconds: sharing.reserve_after_ms as f64 / 1000.0,
            notice_seconds: sharing.notice_ms as f64 / 1000.0,
            grace_seconds: sharing.grace_ms as f64 / 1000.0,
            queues: queues.map(|(queue, status)| QueueStatus::new(queue, &status, capacity)).collect(),
        }
    }
}

impl QueueStatus {
    fn new(queue: wire::Queue, status: &wire::QueueStatus, capacity: Resources) -> Self {
        let used = status.used.unwrap_or_default();
        let limit = |given: wire::Portion| Portion::new(given, given.as_limit(capacity));
        Self {
            name: queue.name,
            guaranteed: queue.guaranteed.map(|it| Portion::new(it, status.guaranteed.unwrap_or_default())),
            max: queue.max.map(limit),
            user_max: queue.user_max.map(limit),
            weight: f64::from(queue.weight) / f64::from(UNIT_WEIGHT),
            users: queue.users,
            max_priority: queue.max_priority,
            used: used.into(),
            share_percent: percent(used.share_of(capacity, WHOLE.into())),
            opportunistic: status.opportunistic.unwrap_or_default().into(),
            waiting: status.waiting.unwrap_or_default().into(),
            waiting_containers: status.waiting_containers,
            jobs: status.jobs,
        }
    }
}

impl Portion {
    fn new(given: wire::Portion, comes_to: Resources) -> Self {
        let limited = |amount: u64| (amount != u64::MAX).then_some(amount);
        Self {
            percent: match given.portion {
                Some(portion::Portion::Millionths(millionths)) => Some(percent(millionths.into())),
                Some(portion::Portion::Amounts(_)) | None => None,
            },
            cpus: limited(comes_to.millicpus).map(|millicpus| millicpus as f64 / 1000.0),
            memory_bytes: limited(comes_to.memory_bytes),
            gpus: limited(comes_to.gpus),
        }
    }
}

fn percent(millionths: u64) -> f64 {
    millionths as f64 / f64::from(WHOLE / 100)
}
