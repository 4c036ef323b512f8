//! The calls that the resource manager makes to nodes on a client's behalf, outside the core.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use futures_util::{StreamExt, TryStreamExt, future::join_all, stream};
use heddle_protocol::{
    JobId, OwnConnection,
    auth::Call,
    transport::{self, Authorized, BadEndpoint, Bearer, Peer},
    wire::{
        MeasureRequest, NodeAccess, SessionInput, SessionOutput, TaskStatus, claims,
        containers_client::ContainersClient, session_input::Input,
    },
};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tonic::{
    Status, Streaming,
    transport::{Channel, Endpoint},
};

use super::{Replies, audited::task_by_number};
use crate::driver::{Handle, stopping};

/// A status is not held up longer than this by a node that is slow to answer.
const MEASURE_TIMEOUT: Duration = Duration::from_secs(1);

pub struct NodeCalls {
    core: Handle,
    authority: String,
    /// By node name, with the address that each was made for.
    channels: Mutex<HashMap<String, (String, Channel)>>,
}

impl NodeCalls {
    pub fn new(core: Handle, authority: String) -> Self {
        Self { core, authority, channels: Mutex::default() }
    }

    /// A client for a node, unless it is lost.
    pub async fn client(&self, node: &str) -> Option<ContainersClient<Authorized>> {
        self.connect(node).await.map(ContainersClient::new)
    }

    /// A way to call any of a node's services, unless it is lost.
    pub async fn connect(&self, node: &str) -> Option<Authorized> {
        self.channel(&route_to(&self.core, node).await.ok()??).ok()
    }

    /// Fills in what the running ones among `tasks` and their standbys use.
    pub async fn measure(&self, tasks: &mut [TaskStatus]) {
        let mut by_node = BTreeMap::<_, Vec<_>>::new();
        tasks
            .iter()
            .flat_map(|task| task.standbys.iter().chain([task]))
            .filter(|task| task.pid != 0)
            .for_each(|task| by_node.entry(task.node.clone()).or_default().push(task.container));
        let calls = by_node.into_iter().map(|(node, containers)| async move {
            let mut client = self.client(&node).await?;
            let reply =
                tokio::time::timeout(MEASURE_TIMEOUT, client.measure(MeasureRequest { containers })).await;
            Some(reply.ok()?.ok()?.into_inner().usage)
        });
        let measured: HashMap<_, _> = join_all(calls)
            .await
            .into_iter()
            .flatten()
            .flatten()
            .map(|usage| (usage.container, usage))
            .collect();
        let fill_in = |task: &mut TaskStatus| task.usage = measured.get(&task.container).copied();
        for task in tasks {
            fill_in(task);
            task.standbys.iter_mut().for_each(fill_in);
        }
    }

    /// Connects a client's session to the node of its task.
    pub async fn open_session(
        &self,
        client: claims::Client,
        call: &Arc<Call>,
        mut input: Streaming<SessionInput>,
    ) -> Result<Replies<SessionOutput>, Status> {
        let Some(Input::Open(mut open)) = input.message().await?.and_then(|first| first.input) else {
            return Err(Status::invalid_argument("a session starts by naming its task"));
        };
        // Not the command, which may hold a password.
        let how = if open.argv.is_empty() { "attach to" } else { "exec in" };
        call.set_subject(open.job, format!("{how} {}", task_by_number(open.task)));
        let mut views = self.core.watch(JobId(open.job)).await?;
        let (container, node) = loop {
            let (client, open) = (client.clone(), open.clone());
            match self.core.read(move |core| core.session_target(&client, &open)).await? {
                Some(target) => break target,
                None => views.changed().await.map_err(|_| stopping())?,
            }
        };
        open.container = container.0;
        let rest = input.filter_map(|message| std::future::ready(message.ok()));
        let input = stream::iter([SessionInput { input: Some(Input::Open(open)) }]).chain(rest);
        let lost = Status::failed_precondition(format!("{node} is lost"));
        let access = route_to(&self.core, &node).await?.ok_or(lost)?;
        let unusable = |bad: BadEndpoint| Status::failed_precondition(bad.to_string());
        let (channel, connection) = OwnConnection::to(self.endpoint(&access).map_err(unusable)?);
        let mut client = ContainersClient::new(Bearer::new(&access.token).map_err(unusable)?.on(channel));
        self.core.audit_first(call.done()).await?;
        let output = client.open_session(input).await?.into_inner();
        // Closing the node's connection stops the command.
        let ((reader, reader_gone), ended) = (oneshot::channel::<()>(), call.ended());
        let (core, mut revocations) = (self.core.clone(), call.revocations());
        let node_revoked = async move {
            while revocations.changed().await.is_ok() && matches!(route_to(&core, &node).await, Ok(Some(_))) {
            }
        };
        tokio::spawn(async move {
            tokio::select! {
                _ = reader_gone => {}
                _ = ended => {}
                () = node_revoked => {}
            }
            drop(connection);
        });
        let call = call.clone();
        let explain = move |broken| {
            let _kept = &reader;
            call.check().err().unwrap_or(broken)
        };
        Ok(output.map_err(explain).boxed())
    }

    fn endpoint(&self, access: &NodeAccess) -> Result<Endpoint, BadEndpoint> {
        transport::endpoint(&access.address, &self.authority, Peer::Node(&access.name))
    }

    fn channel(&self, access: &NodeAccess) -> Result<Authorized, BadEndpoint> {
        let mut channels = self.channels.lock();
        if channels.get(&access.name).is_none_or(|(address, _)| *address != access.address) {
            let endpoint = self.endpoint(access)?;
            channels.insert(access.name.clone(), (access.address.clone(), endpoint.connect_lazy()));
        }
        Ok(Bearer::new(&access.token)?.on(channels[&access.name].1.clone()))
    }
}

async fn route_to(core: &Handle, node: &str) -> Result<Option<NodeAccess>, Status> {
    let node = node.to_owned();
    core.read(move |core| Ok(core.route_to(&node))).await
}
