//! Asks nodes to start tasks.
//!
//! Each node has one call under way at most. Starts that come meanwhile share the next, so a burst
//! costs few calls and a lone start waits for nothing.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use heddle_protocol::{
    ContainerId,
    transport::{self, BadEndpoint, Bearer, Peer},
    wire::{
        JobSpec, NodeAccess, PAGE, StartReply, StartRequest, containers_client::ContainersClient,
        start_request,
    },
};
use tokio::task::JoinSet;
use tonic::{Request, Status, transport::Channel};

use crate::{
    core::{Event, Start},
    inputs::Inputs,
};

const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// With the largest job and one more input, a call stays well under gRPC's 4 MiB.
const INPUT_BYTES_PER_CALL: usize = 1 << 20;

pub struct Launcher {
    authority: String,
    nodes: BTreeMap<String, Node>,
    /// The nodes that have starts waiting and no call under way.
    due: Vec<String>,
    calls: JoinSet<(String, Vec<ContainerId>, Result<StartReply, Status>)>,
}

struct Node {
    address: String,
    channel: Channel,
    token: Option<Bearer>,
    waiting: VecDeque<Start>,
    busy: bool,
}

impl Launcher {
    /// Starts with a connection to one node, made ahead of time.
    pub fn new(authority: String, name: String, address: String, channel: Channel) -> Self {
        let home = Node { address, channel, token: None, waiting: VecDeque::new(), busy: false };
        Self { authority, nodes: [(name, home)].into(), due: Vec::new(), calls: JoinSet::new() }
    }

    /// Learns how to reach a node.
    pub fn introduce(&mut self, NodeAccess { name, address, token }: NodeAccess) -> Result<(), BadEndpoint> {
        let known = self.nodes.remove(&name);
        let channel = match known.as_ref().filter(|node| node.address == address) {
            Some(node) => node.channel.clone(),
            None => transport::endpoint(&address, &self.authority, Peer::Node(&name))?.connect_lazy(),
        };
        let (waiting, busy) = known.map(|node| (node.waiting, node.busy)).unwrap_or_default();
        self.nodes.insert(name, Node { address, channel, token: Some(Bearer::new(&token)?), waiting, busy });
        Ok(())
    }

    /// Queues starts, and makes the calls that can be made.
    pub fn launch(&mut self, starts: Vec<Start>, spec: &JobSpec, inputs: &Inputs) {
        for start in starts {
            if let Some(node) = self.nodes.get_mut(&start.node) {
                self.due.extend((node.waiting.is_empty() && !node.busy).then(|| start.node.clone()));
                node.waiting.push_back(start);
            }
        }
        for name in self.due.drain(..) {
            let Some(node) = self.nodes.get_mut(&name) else { continue };
            let Some(token) = &node.token else { continue };
            let (mut containers, mut tasks, mut input_bytes) = (Vec::new(), Vec::new(), 0);
            while tasks.len() < PAGE
                && input_bytes < INPUT_BYTES_PER_CALL
                && let Some(Start { container, task, grant, .. }) = node.waiting.pop_front()
            {
                let input = inputs.of(task).map(<[u8]>::to_vec);
                input_bytes += input.as_ref().map_or(0, Vec::len);
                containers.push(container);
                tasks.push(start_request::Task { grant: Some(grant), task, input });
            }
            let mut request = Request::new(StartRequest {
                job_name: spec.name.clone(),
                task_count: spec.tasks,
                launch: spec.launch.clone(),
                tasks,
            });
            request.set_timeout(CALL_TIMEOUT);
            let mut client = ContainersClient::new(token.on(node.channel.clone()));
            node.busy = true;
            self.calls.spawn(async move {
                (name, containers, client.start(request).await.map(|reply| reply.into_inner()))
            });
        }
    }

    /// Waits for a call to end, and gives the starts that it did not confirm. It is safe to cancel.
    pub async fn next_failures(&mut self) -> Vec<Event> {
        let Some(Ok((name, containers, reply))) = self.calls.join_next().await else {
            return std::future::pending().await;
        };
        if let Some(node) = self.nodes.get_mut(&name) {
            node.busy = false;
            self.due.extend((!node.waiting.is_empty()).then_some(name));
        }
        match reply {
            Err(status) => {
                let cause = format!("the master cannot reach the node: {}", transport::root_cause(&status));
                vec![Event::StartFailed { containers, cause }]
            }
            Ok(StartReply { refused }) => {
                let failures = refused.into_iter().map(|refusal| Event::StartFailed {
                    containers: vec![ContainerId(refusal.container)],
                    cause: refusal.reason,
                });
                failures.collect()
            }
        }
    }
}
