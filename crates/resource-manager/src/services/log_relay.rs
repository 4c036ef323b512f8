//! Carries logs from the nodes that hold them, or from the archive, to a client, outside the core.
//!
//! The relay keeps no place in any log. When a node's stream breaks it starts that node over, and
//! the client drops what it has already seen.

use std::{collections::BTreeSet, future, io, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};
use heddle_protocol::{
    Backoff, JobId,
    transport::{self, Authorized, spawn_replies},
    wire::{LogBatch, LogRequest, NodeLogRequest, claims, containers_client::ContainersClient},
};
use tokio::{
    sync::{mpsc, watch},
    task::{JoinSet, spawn_blocking},
    time::{Instant, timeout},
};
use tonic::Status;

use super::{Replies, following::while_open_to, node_calls::NodeCalls};
use crate::{
    core::{JobView, LogPlan},
    driver::{Handle, stopping},
    files::ArchivedLogs,
    log_archive::{Section, SectionReader},
};

/// How long a node that is not lost may be unreachable, once there is nothing more to follow.
const PATIENCE: Duration = Duration::from_secs(10);
/// How often a silent node is checked for having been lost.
const LOSS_CHECK: Duration = Duration::from_secs(1);
const ELSEWHERE: &str = "\nhint: if it was drained, the resource manager that led then has them, and serves them \
                         when it leads again; --shared would give them to all";

type ToClient = mpsc::Sender<Result<LogBatch, Status>>;

pub struct LogRelay {
    core: Handle,
    nodes: Arc<NodeCalls>,
    archived: Arc<ArchivedLogs>,
}

impl LogRelay {
    pub fn new(core: Handle, nodes: Arc<NodeCalls>, archived: Arc<ArchivedLogs>) -> Self {
        Self { core, nodes, archived }
    }

    pub async fn read(
        self: Arc<Self>,
        client: claims::Client,
        mut request: LogRequest,
    ) -> Result<Replies<LogBatch>, Status> {
        let resume = std::mem::take(&mut request.resume);
        let (caller, job) = (client.clone(), JobId(request.job));
        request.job = self.core.read(move |core| core.job_with_logs(&caller, job)).await?.0;
        // Watching first means that no change after the plan is missed.
        let views = self.core.watch(JobId(request.job)).await?;
        let mut plan = self.plan(&client, &request).await?;
        (plan.request.resume, plan.request.tail) = (resume, request.tail);
        let batches =
            spawn_replies(2, |sender| self.relay(client.clone(), request, plan, views.clone(), sender));
        Ok(while_open_to(client, views, batches))
    }

    async fn plan(&self, client: &claims::Client, request: &LogRequest) -> Result<LogPlan, Status> {
        let (client, request) = (client.clone(), request.clone());
        self.core.read(move |core| core.plan_logs(&client, &request)).await
    }

    /// Reads from each node in the plan, and from more as the job spreads, until the logs are complete.
    async fn relay(
        self: Arc<Self>,
        client: claims::Client,
        request: LogRequest,
        mut plan: LogPlan,
        mut views: watch::Receiver<JobView>,
        sender: ToClient,
    ) -> Result<(), Status> {
        let (complete, mut node_request) = (watch::Sender::new(false), plan.request.clone());
        let (mut nodes, mut readers) = (BTreeSet::new(), JoinSet::new());
        let only_run = Some(node_request.first_container).filter(|&run| run > 0 && plan.complete);
        loop {
            complete.send_replace(plan.complete);
            for node in plan.nodes.into_iter().filter(|node| nodes.insert(node.clone())) {
                readers.spawn(self.clone().read_node(
                    node,
                    node_request.clone(),
                    only_run,
                    complete.subscribe(),
                    sender.clone(),
                ));
            }
            // What the job writes on other nodes is all new.
            node_request.tail = None;
            if plan.complete {
                break;
            }
            let news = async {
                // One task's end or move shows in no count, so any change may matter to its follower.
                match request.source {
                    Some(_) => views.changed().await,
                    None => views
                        .wait_for(|view| view.nodes > nodes.len() || view.status.state().is_final())
                        .await
                        .map(drop),
                }
            };
            tokio::select! {
                news = news => news.map_err(|_| stopping())?,
                () = sender.closed() => return Ok(()),
            }
            plan = self.plan(&client, &request).await?;
        }
        let missing: Vec<_> = readers.join_all().await.into_iter().filter_map(Result::err).collect();
        match missing.first() {
            None => Ok(()),
            Some(first) => Err(Status::data_loss(format!(
                "the logs on {} of {} nodes cannot be read: {first}\nhint: they can be once its node manager is back{}",
                missing.len(),
                nodes.len(),
                if self.archived.may_be_elsewhere { ELSEWHERE } else { "" }
            ))),
        }
    }

    /// Relays one node's logs. The error says why they cannot be had.
    async fn read_node(
        self: Arc<Self>,
        node: String,
        mut request: NodeLogRequest,
        only_run: Option<u64>,
        mut complete: watch::Receiver<bool>,
        sender: ToClient,
    ) -> Result<(), String> {
        let (mut backoff, mut give_up_at) = (Backoff::up_to(LOSS_CHECK), None);
        loop {
            let behind = self.archived.mirror.as_ref().filter(|mirror| !mirror.has_caught_up());
            self.send_archived(&node, &mut request, &sender).await;
            let first = request.first_container;
            if first == u64::MAX || first > only_run.unwrap_or(request.last_container) || sender.is_closed() {
                return Ok(());
            }
            if self.is_emptied(&node, first).await {
                // It may be put back in service while the logs are followed.
                let is_complete = timeout(LOSS_CHECK, complete.wait_for(|&complete| complete)).await.is_ok();
                if is_complete && self.is_emptied(&node, first).await {
                    return Ok(());
                }
                continue;
            }
            let (mut problem, lost) = match self.nodes.client(&node).await {
                None => (format!("{node} is lost"), true),
                Some(client) => tokio::select! {
                    result = Self::forward(client, &mut request, complete.clone(), &sender) => match result {
                        Ok(()) => return Ok(()),
                        Err(status) => (format!("{node}: {}", transport::root_cause(&status)), false),
                    },
                    () = self.lost(&node) => continue,
                    () = sender.closed() => return Ok(()),
                },
            };
            // Only now, so that a node that answers is never kept waiting by the shared place.
            if let Some(mirror) = behind {
                match mirror.bring_level().await {
                    Err(why) if !mirror.has_caught_up() => {
                        problem += &format!(", and any archived ones are out of reach: {why}")
                    }
                    _ => continue,
                }
            }
            if *complete.borrow_and_update()
                && (lost || Instant::now() >= *give_up_at.get_or_insert(Instant::now() + PATIENCE))
            {
                return Err(problem);
            }
            tokio::select! {
                () = backoff.wait() => {}
                Ok(()) = complete.changed() => {}
            }
        }
    }

    /// Sends what the archive has, and narrows the request to what only the node can have.
    async fn send_archived(&self, node: &str, request: &mut NodeLogRequest, sender: &ToClient) {
        for section in self.archived.archive.sections(JobId(request.job), node) {
            let before = section.span().before;
            if before <= request.first_container {
                continue;
            }
            match Self::send_section(section, request.clone(), sender).await {
                Ok(()) => request.first_container = before,
                Err(error) => {
                    return tracing::warn!(job = %JobId(request.job), node, %error, "cannot read archived logs");
                }
            }
        }
    }

    async fn send_section(
        section: Arc<Section>,
        request: NodeLogRequest,
        sender: &ToClient,
    ) -> io::Result<()> {
        let mut reader = spawn_blocking(move || SectionReader::open(section, &request)).await??;
        loop {
            let batch;
            (batch, reader) = spawn_blocking(move || (reader.next_batch(), reader)).await?;
            match batch? {
                Some(batch) if !sender.is_closed() => drop(sender.send(Ok(batch)).await),
                _ => return Ok(()),
            }
        }
    }

    async fn forward(
        mut node: ContainersClient<Authorized>,
        request: &mut NodeLogRequest,
        mut complete: watch::Receiver<bool>,
        sender: &ToClient,
    ) -> Result<(), Status> {
        // The node follows for as long as our side of the call stays open.
        let until_complete = stream::once(async move { drop(complete.wait_for(|&complete| complete).await) });
        let requests =
            stream::iter([request.clone()]).chain(until_complete.filter_map(|()| future::ready(None)));
        let mut batches = node.read_logs(requests).await?.into_inner();
        let mut begun = BTreeSet::from_iter(request.resume.iter().map(|at| (at.container, at.output)));
        while let Some(batch) = batches.message().await? {
            // If the node is started over, each log must start where it did, and not at its tail by then.
            if request.tail.is_some() {
                let positions = batch.chunks.iter().filter_map(|chunk| chunk.position);
                request.resume.extend(positions.filter(|at| begun.insert((at.container, at.output))));
            }
            if sender.send(Ok(batch)).await.is_err() {
                break;
            }
        }
        Ok(())
    }

    async fn is_emptied(&self, node: &str, first: u64) -> bool {
        let node = node.to_owned();
        self.core.read(move |core| Ok(core.has_no_logs_from(&node, first))).await.unwrap_or(false)
    }

    /// A machine that freezes closes no connection.
    async fn lost(&self, node: &str) {
        loop {
            tokio::time::sleep(LOSS_CHECK).await;
            if self.nodes.client(node).await.is_none() {
                return;
            }
        }
    }
}
