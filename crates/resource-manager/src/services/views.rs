//! The service that shows clients a whole cluster.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use heddle_protocol::{
    JobId,
    auth::caller,
    wire::{claims::Client, views_server::Views, *},
};
use tokio::time::{Instant, sleep_until};
use tonic::{Request, Response, Status};

use super::{Replies, Reply, Services};
use crate::driver::Handle;

/// The most jobs in one part of a search. Between parts the core does other work, and the client reads.
const JOBS_PER_PART: u32 = 250;
/// A listener hears of changes at most this often.
const CHANGE_INTERVAL: Duration = Duration::from_millis(250);

#[tonic::async_trait]
impl Views for Services {
    type SearchJobsStream = Replies<JobPage>;
    type WatchChangesStream = Replies<Changed>;

    async fn get_overview(&self, request: Request<OverviewRequest>) -> Reply<Overview> {
        let (client, trouble) = (caller(&request)?, self.core.store_trouble());
        self.core.at_once(move |core, now| Ok(core.overview(&client, trouble, now))).await.map(Response::new)
    }

    async fn get_use_history(&self, request: Request<UseHistoryRequest>) -> Reply<UseHistory> {
        let span = Duration::from_millis(request.get_ref().span_ms);
        self.core.at_once(move |core, now| Ok(core.use_history(span, now))).await.map(Response::new)
    }

    async fn search_jobs(&self, request: Request<SearchJobsRequest>) -> Reply<Self::SearchJobsStream> {
        let (core, client, request) =
            (self.core.clone(), caller::<Client, _>(&request)?, request.into_inner());
        let parts =
            stream::try_unfold(Some(request), move |rest| next_part(core.clone(), client.clone(), rest));
        Ok(Response::new(parts.boxed()))
    }

    async fn search_nodes(&self, request: Request<SearchNodesRequest>) -> Reply<NodePage> {
        let (client, request) = (caller(&request)?, request.into_inner());
        self.core.at_once(move |core, now| core.search_nodes(&client, &request, now)).await.map(Response::new)
    }

    async fn get_node(&self, request: Request<NodeRequest>) -> Reply<NodeStatus> {
        let (client, name) = (caller(&request)?, request.into_inner().node);
        self.core.at_once(move |core, now| core.named_node(&client, &name, now)).await.map(Response::new)
    }

    async fn list_containers(&self, request: Request<ListContainersRequest>) -> Reply<ContainerPage> {
        let request = request.into_inner();
        self.core.read(move |core| core.list_containers(&request)).await.map(Response::new)
    }

    async fn list_latest_events(&self, request: Request<LatestEventsRequest>) -> Reply<LatestEvents> {
        let (client, request) = (caller(&request)?, request.into_inner());
        self.core.read(move |core| core.latest_events(&client, &request)).await.map(Response::new)
    }

    async fn get_spec(&self, request: Request<JobRequest>) -> Reply<JobSpec> {
        let (client, job) = (caller(&request)?, JobId(request.get_ref().job));
        self.core.read(move |core| core.shown_spec(&client, job)).await.map(Response::new)
    }

    async fn get_timeline(&self, request: Request<TimelineRequest>) -> Reply<Timeline> {
        let TimelineRequest { job, limit } = request.into_inner();
        self.core.read(move |core| core.timeline(JobId(job), limit)).await.map(Response::new)
    }

    async fn watch_changes(&self, request: Request<JobRequest>) -> Reply<Self::WatchChangesStream> {
        let (core, job) = (self.core.clone(), JobId(request.get_ref().job));
        // Each word is sent only once the wait for the next change has begun, so no change goes unheard.
        let first = (core.next_change(job).await?, Instant::now());
        let later = stream::try_unfold((core, first), move |(core, (change, told_at))| async move {
            change.await;
            sleep_until(told_at + CHANGE_INTERVAL).await;
            let next = (core.next_change(job).await?, Instant::now());
            Ok(Some((Changed {}, (core, next))))
        });
        Ok(Response::new(stream::iter([Ok(Changed {})]).chain(later).boxed()))
    }
}

/// A part of a search, and what is left of the search then.
async fn next_part(
    core: Handle,
    client: Client,
    rest: Option<SearchJobsRequest>,
) -> Result<Option<(JobPage, Option<SearchJobsRequest>)>, Status> {
    let Some(rest) = rest else { return Ok(None) };
    let wanted = if rest.limit == 0 { u32::MAX } else { rest.limit };
    let request = SearchJobsRequest { limit: wanted.min(JOBS_PER_PART), ..rest.clone() };
    let part = core.read(move |core| core.search_jobs(&client, &request)).await?;
    let limit = wanted - part.jobs.len() as u32;
    let rest =
        part.next.filter(|_| limit > 0).map(|next| SearchJobsRequest { limit, start: Some(next), ..rest });
    Ok(Some((part, rest)))
}
