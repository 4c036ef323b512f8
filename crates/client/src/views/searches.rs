//! One page of the jobs, tasks, nodes or events that match.

use heddle_protocol::{
    JobId,
    wire::{self, PAGE, latest_events_request::Scope, views_client::ViewsClient},
};
use tonic::Status;

use super::Page;
use crate::{
    Client, Error, Event, JobState, JobStatus, NodeState, NodeStatus, TaskState, TaskStatus,
    client::{Outage, tasks_request},
    status::unless_unset,
};

/// Which jobs to list. The default is all of them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct JobQuery {
    /// Words, each of which must be in the job's `USER/NAME` or its queue, in any case, or be its id.
    pub search: String,
    /// Empty for every state.
    pub states: Vec<JobState>,
    /// Empty for everyone.
    pub user: String,
    /// With the queues beneath it. Empty for all.
    pub queue: String,
    /// Zero for no limit.
    pub limit: u32,
    /// The [`Page::next`] of the page before.
    pub start: Option<JobId>,
}

/// Which of a job's tasks to list.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TaskQuery {
    /// Absent for every role.
    pub role: Option<String>,
    /// Empty for every state.
    pub states: Vec<TaskState>,
    /// Also ask the nodes what each running task uses.
    pub with_usage: bool,
    /// At most 1,000, which is what zero means.
    pub limit: u32,
    /// The [`Page::next`] of the page before.
    pub start: u32,
}

/// Which nodes to list.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct NodeQuery {
    /// Words, each of which must be in the node's name, rack, address or a label, in any case.
    pub search: String,
    /// Empty for every state.
    pub states: Vec<NodeState>,
    /// Absent for every rack, and empty for the nodes that name none.
    pub rack: Option<String>,
    /// At most 1,000, which is what zero means.
    pub limit: u32,
    /// The [`Page::next`] of the page before.
    pub start: String,
}

/// Whose events to list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EventScope {
    /// The cluster's own, and those of every job that you may see inside.
    Everything,
    /// Only the cluster's own.
    Cluster,
    /// Only for whoever may see inside it.
    Job(JobId),
    /// Those of the cluster's own that are about this node.
    Node(String),
}

impl Client {
    /// The jobs that match, newest first.
    pub async fn search_jobs(&self, query: &JobQuery) -> Result<Page<JobStatus, JobId>, Error> {
        let (mut found, mut outage) = (Page { items: Vec::new(), next: query.start }, Outage::default());
        while let Err(status) = self.go_on_searching(query, &mut found).await {
            outage.ride_out(self, &status).await?;
        }
        Ok(found)
    }

    /// A job's tasks that match, in order.
    pub async fn task_page(
        &self,
        job: &JobStatus,
        query: &TaskQuery,
    ) -> Result<Page<TaskStatus, u32>, Error> {
        let role =
            query.role.as_deref().map(|name| job.role(Some(name))).transpose()?.map(|role| role.number);
        let TaskQuery { with_usage, limit, start, .. } = *query;
        filled(start, limit, |start, limit| async move {
            let request = wire::ListTasksRequest {
                with_usage,
                role,
                start,
                limit,
                ..tasks_request(job.id, &query.states)
            };
            let page =
                self.call(request, async |mut cluster, request| cluster.list_tasks(request).await).await?;
            let tasks = page.tasks.into_iter().map(|task| TaskStatus::from(task).with_role_from(job));
            Ok(Page { items: tasks.collect(), next: page.next })
        })
        .await
    }

    /// The nodes that match, by name.
    pub async fn search_nodes(&self, query: &NodeQuery) -> Result<Page<NodeStatus, String>, Error> {
        filled(query.start.clone(), query.limit, |start, limit| async move {
            let request = wire::SearchNodesRequest {
                search: query.search.clone(),
                states: query.states.iter().map(|&state| wire::NodeState::from(state).into()).collect(),
                rack: query.rack.clone(),
                limit,
                start,
            };
            let page =
                self.view(request, async |mut views, request| views.search_nodes(request).await).await?;
            Ok(Page { items: page.nodes.into_iter().map(Into::into).collect(), next: page.next })
        })
        .await
    }

    /// Up to `limit` events, newest first, and at most 1,000. `before` is the [`Page::next`] of the page before.
    pub async fn latest_events(
        &self,
        scope: &EventScope,
        before: Option<u64>,
        limit: u32,
    ) -> Result<Page<Event, u64>, Error> {
        let scope = &match scope {
            EventScope::Everything => None,
            EventScope::Cluster => Some(Scope::Job(0)),
            EventScope::Job(job) => Some(Scope::Job(job.0)),
            EventScope::Node(name) => Some(Scope::Node(name.clone())),
        };
        filled(before.unwrap_or(u64::MAX), limit, |before, limit| async move {
            let request = wire::LatestEventsRequest { scope: scope.clone(), limit, before: Some(before) };
            let page = self
                .view(request, async |mut views, request| views.list_latest_events(request).await)
                .await?;
            let events = page.events.into_iter();
            let events = events.map(|it| Event::new(it.event.unwrap_or_default(), unless_unset(it.role)));
            Ok(Page { items: events.collect(), next: page.next })
        })
        .await
    }

    /// The cluster sends each part while the one before is being read. A call that breaks can go on from `found`.
    async fn go_on_searching(
        &self,
        query: &JobQuery,
        found: &mut Page<JobStatus, JobId>,
    ) -> Result<(), Status> {
        let request = wire::SearchJobsRequest {
            search: query.search.clone(),
            states: query.states.iter().map(|&state| wire::JobState::from(state).into()).collect(),
            user: query.user.clone(),
            queue: query.queue.clone(),
            limit: query.limit.saturating_sub(found.items.len() as u32),
            start: found.next.map(|job| job.0),
            applications: false,
        };
        let mut parts = ViewsClient::new(self.channel.clone()).search_jobs(request).await?.into_inner();
        while let Some(part) = parts.message().await? {
            found.items.extend(part.jobs.into_iter().map(JobStatus::from));
            found.next = part.next.map(JobId);
            if found.next.is_none() || (query.limit > 0 && found.items.len() >= query.limit as usize) {
                return Ok(());
            }
        }
        Err(Status::unavailable("the search was cut short"))
    }
}

/// One call looks at only so many items, and so may find too few though there are more.
async fn filled<T, C, F: Future<Output = Result<Page<T, C>, Error>>>(
    start: C,
    limit: u32,
    fetch: impl Fn(C, u32) -> F,
) -> Result<Page<T, C>, Error> {
    let limit = unless_unset(limit as usize).map_or(PAGE, |limit| limit.min(PAGE));
    let mut page = Page { items: Vec::new(), next: Some(start) };
    while let Some(start) = page.next.take_if(|_| page.items.len() < limit) {
        let more = fetch(start, (limit - page.items.len()) as u32).await?;
        page.items.extend(more.items);
        page.next = more.next;
    }
    Ok(page)
}
