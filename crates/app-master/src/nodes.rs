//! Calls the nodes.
//!
//! Each node has one call to start tasks under way at most. Starts that come meanwhile share the next,
//! so a burst costs few calls and a lone start waits for nothing.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use heddle_protocol::{
    ContainerId,
    transport::{self, Authorized, BadEndpoint, Bearer, Peer},
    wire::{ControlRequest, NodeAccess, StartReply, containers_client::ContainersClient},
};
use tokio::task::JoinSet;
use tonic::{Request, Response, Status, transport::Channel};

use crate::{Call, Event, Failure, Start, starts};

/// How long a node has to answer.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Nodes {
    authority: String,
    nodes: BTreeMap<String, Node>,
    /// The nodes that have starts waiting and no call under way.
    due: Vec<String>,
    calls: JoinSet<Answer>,
}

struct Node {
    address: String,
    channel: Channel,
    token: Option<Bearer>,
    waiting: VecDeque<Start>,
    busy: bool,
}

enum Answer {
    /// From this node, about these containers.
    Start(String, Vec<ContainerId>, Result<StartReply, Status>),
    Control(ContainerId, Result<(), Failure>),
}

impl Nodes {
    /// Starts with a connection to one node, made ahead of time.
    pub fn new(authority: String, name: String, address: String, channel: Channel) -> Self {
        let own = Node { address, channel, token: None, waiting: VecDeque::new(), busy: false };
        Self { authority, nodes: [(name, own)].into(), due: Vec::new(), calls: JoinSet::new() }
    }

    /// Learns how to reach a node.
    pub fn introduce(&mut self, access: &NodeAccess) -> Result<(), BadEndpoint> {
        let NodeAccess { name, address, token, .. } = access;
        let known = self.nodes.remove(name);
        let channel = match known.as_ref().filter(|node| node.address == *address) {
            Some(node) => node.channel.clone(),
            None => transport::endpoint(address, &self.authority, Peer::Node(name))?.connect_lazy(),
        };
        let (waiting, busy) = known.map(|node| (node.waiting, node.busy)).unwrap_or_default();
        let token = Some(Bearer::new(token)?);
        self.nodes.insert(name.clone(), Node { address: address.clone(), channel, token, waiting, busy });
        Ok(())
    }

    /// Queues starts, and makes the calls that can be made.
    pub fn send(&mut self, starts: Vec<Start>, calls: Vec<Call>) {
        for start in starts {
            if let Some(node) = self.nodes.get_mut(&start.grant.node) {
                self.due.extend((node.waiting.is_empty() && !node.busy).then(|| start.grant.node.clone()));
                node.waiting.push_back(start);
            }
        }
        for name in self.due.drain(..) {
            let Some(node) = self.nodes.get_mut(&name) else { continue };
            let Some((mut client, (containers, request))) =
                node.client().zip(starts::next_call(&mut node.waiting))
            else {
                continue;
            };
            node.busy = true;
            self.calls.spawn(async move {
                let reply = client.start(with_timeout(request)).await.map(Response::into_inner);
                Answer::Start(name, containers, reply)
            });
        }
        for Call { node, container, action } in calls {
            let client = self.nodes.get(&node).and_then(Node::client);
            let request = ControlRequest { container: container.0, action: Some(action) };
            self.calls.spawn(async move { Answer::Control(container, control(client, request).await) });
        }
    }

    /// Waits for a call to end, and says what came of it. It is safe to cancel.
    pub async fn next_answers(&mut self) -> Vec<Event> {
        match self.calls.join_next().await {
            Some(Ok(Answer::Control(container, result))) => vec![Event::Answered(container, result)],
            Some(Ok(Answer::Start(name, containers, reply))) => {
                if let Some(node) = self.nodes.get_mut(&name) {
                    node.busy = false;
                    self.due.extend((!node.waiting.is_empty()).then_some(name));
                }
                failed_starts(containers, reply)
            }
            Some(Err(_)) | None => std::future::pending().await,
        }
    }

    /// Drops what a master decided before its stream broke. The next snapshot says what came of it.
    pub fn abandon_calls(&mut self) {
        (self.due, self.calls) = Default::default();
        self.nodes.values_mut().for_each(|node| (node.waiting, node.busy) = Default::default());
    }

    /// Keeps only the connections.
    pub fn forget_job(&mut self) {
        self.abandon_calls();
        self.nodes.values_mut().for_each(|node| node.token = None);
    }

    pub fn count(&self) -> usize {
        self.nodes.len()
    }
}

impl Node {
    fn client(&self) -> Option<ContainersClient<Authorized>> {
        Some(ContainersClient::new(self.token.as_ref()?.on(self.channel.clone())))
    }
}

/// An event for each of a call's containers that its node did not confirm.
pub fn failed_starts(containers: Vec<ContainerId>, reply: Result<StartReply, Status>) -> Vec<Event> {
    match reply {
        Ok(StartReply { refused }) => {
            refused.into_iter().map(|it| Event::StartFailed(ContainerId(it.container), it.reason)).collect()
        }
        Err(status) => {
            let (Failure::Refused(cause) | Failure::Unanswered(cause)) = failure(&status);
            containers.into_iter().map(|container| Event::StartFailed(container, cause.clone())).collect()
        }
    }
}

async fn control(
    client: Option<ContainersClient<Authorized>>,
    request: ControlRequest,
) -> Result<(), Failure> {
    let mut client = client.ok_or_else(|| Failure::Unanswered("the master knows no such node".into()))?;
    client.control(with_timeout(request)).await.map(drop).map_err(|status| failure(&status))
}

fn with_timeout<T>(message: T) -> Request<T> {
    let mut request = Request::new(message);
    request.set_timeout(CALL_TIMEOUT);
    request
}

/// Tells a node that said no from one that said nothing.
pub fn failure(status: &Status) -> Failure {
    if transport::is_transient(status) {
        Failure::Unanswered(format!("the master cannot reach the node: {}", transport::root_cause(status)))
    } else {
        Failure::Refused(status.message().to_owned())
    }
}
