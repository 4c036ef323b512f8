//! One node, and what it runs.

use std::fmt;

use heddle_protocol::{
    ContainerId, JobId, TaskId,
    wire::{self, container_page},
};
use jiff::Timestamp;
use serde::Serialize;

use super::{Page, known_time};
use crate::{
    Amounts, Client, Error, NodeStatus,
    status::{as_text_or_null, unless_unset},
};

/// A container at one moment.
#[derive(Clone, Debug, PartialEq, Serialize, utoipa::ToSchema)]
#[non_exhaustive]
pub struct ContainerStatus {
    /// As in `HEDDLE_CONTAINER_ID`.
    pub id: String,
    /// Absent if no job wants it any more.
    #[serde(serialize_with = "as_text_or_null")]
    #[schema(value_type = Option<String>)]
    pub job: Option<JobId>,
    /// That job's name.
    pub job_name: String,
    /// Whose that job is.
    pub user: String,
    /// Absent for a master, and for room that a master has yet to use.
    #[serde(skip)]
    pub task: Option<TaskId>,
    /// For people: `task 3`, or `master`.
    pub what: String,
    /// Where it is in its life.
    pub state: ContainerState,
    /// What it reserves, unless it is opportunistic.
    pub size: Amounts,
    /// It runs only in what others leave idle.
    pub opportunistic: bool,
    /// While it runs.
    pub pid: Option<u32>,
    /// Absent if it started before the resource manager did.
    pub since: Option<Timestamp>,
}

/// Where a container is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ContainerState {
    /// It holds room, and has no process.
    Starting,
    /// It has a process.
    Running,
    /// Its processes are frozen.
    Paused,
    /// It has been told to stop.
    Stopping,
}

impl Client {
    /// The node of this name.
    pub async fn node(&self, name: &str) -> Result<NodeStatus, Error> {
        let request = wire::NodeRequest { node: name.to_owned() };
        Ok(self.view(request, async |mut views, request| views.get_node(request).await).await?.into())
    }

    /// Up to `limit` of a node's containers, oldest first. The first page starts at 0, and holds at most 1,000.
    pub async fn containers(
        &self,
        node: &str,
        start: u64,
        limit: u32,
    ) -> Result<Page<ContainerStatus, u64>, Error> {
        let request = wire::ListContainersRequest { node: node.to_owned(), limit, start };
        let page =
            self.view(request, async |mut views, request| views.list_containers(request).await).await?;
        Ok(Page { items: page.containers.into_iter().map(Into::into).collect(), next: page.next })
    }
}

impl fmt::Display for ContainerState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl From<container_page::Entry> for ContainerStatus {
    fn from(entry: container_page::Entry) -> Self {
        Self {
            state: match entry.state() {
                container_page::State::Starting => ContainerState::Starting,
                container_page::State::Running => ContainerState::Running,
                container_page::State::Paused => ContainerState::Paused,
                container_page::State::Stopping => ContainerState::Stopping,
            },
            id: ContainerId(entry.container).to_string(),
            job: unless_unset(entry.job).map(JobId),
            job_name: entry.job_name,
            user: entry.user,
            task: entry.task.map(TaskId),
            what: entry.what,
            size: entry.size.unwrap_or_default().into(),
            opportunistic: entry.opportunistic,
            pid: unless_unset(entry.pid),
            since: known_time(entry.started_at),
        }
    }
}
