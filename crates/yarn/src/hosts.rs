//! The nodes that serve YARN, as the resource manager last told of them. All masters share this one view.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use heddle_protocol::{
    Resources,
    leader::Leader,
    wire::{NodeState, NodeStatus, WatchHostsRequest, applications_client::ApplicationsClient},
};
use tokio::{sync::watch, time::timeout};
use tonic::Status;

use crate::{exception::Exception, hadoop, ids};

const LONGEST_WAIT: Duration = Duration::from_secs(1);
/// How long a call waits for the first view.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Hosts(watch::Receiver<View>);

#[derive(Debug, Default)]
pub struct View {
    nodes: BTreeMap<String, Node>,
    /// Each name that YARN may use for some nodes (a host, a node or a rack), with those nodes.
    places: BTreeMap<String, BTreeSet<String>>,
    /// Each node, by the number of the latest change of its state.
    by_change: BTreeMap<u64, String>,
    /// Grows whenever `places` changes.
    pub layout: u64,
    is_whole: bool,
    /// The most that any node has of each thing.
    pub largest: Resources,
    pub most_named: BTreeMap<String, u64>,
    /// How many take new containers, and what they have in all.
    pub running: u32,
    pub capacity: Resources,
}

#[derive(Debug)]
struct Node {
    status: NodeStatus,
    change: u64,
}

impl Hosts {
    /// Follows whichever resource manager leads, for as long as the result or a clone of it is kept.
    pub fn watch(channel: Leader) -> Self {
        let (sender, view) = watch::channel(View::default());
        tokio::spawn(async move {
            let mut retries = channel.retries(LONGEST_WAIT);
            while !sender.is_closed() {
                retries.wait().await;
                if let Err(status) = follow(&channel, &sender, || retries.reset()).await {
                    tracing::debug!(cause = status.message(), "the YARN front cannot follow the nodes");
                }
            }
        });
        Self(view)
    }

    /// The largest container that can be asked for.
    pub async fn maximum(&self) -> Result<hadoop::Resource, Exception> {
        let mut view = self.0.clone();
        let Ok(Ok(view)) = timeout(PATIENCE, view.wait_for(|view| view.is_whole)).await else {
            return Err(Status::unavailable("the resource manager has yet to say which nodes it has").into());
        };
        if view.places.is_empty() {
            return Err(Exception::yarn(
                "no node serves YARN\nhint: `heddle nodes` shows the nodes, and each one's log says why it does not",
            ));
        }
        Ok(ids::resource(view.largest, &view.most_named))
    }

    /// It must not be held across a wait.
    pub fn view(&self) -> watch::Ref<'_, View> {
        self.0.borrow()
    }

    /// Completes once the view has changed. It is safe to cancel.
    pub async fn changed(&mut self) {
        if self.0.changed().await.is_err() {
            std::future::pending().await
        }
    }
}

async fn follow(
    channel: &Leader,
    view: &watch::Sender<View>,
    mut on_news: impl FnMut(),
) -> Result<(), Status> {
    let mut client = ApplicationsClient::new(channel.clone());
    let mut pages = client.watch_hosts(WatchHostsRequest {}).await?.into_inner();
    // Whichever of these a new stream does not begin with has left meanwhile.
    let mut unconfirmed = BTreeSet::from_iter(view.borrow().nodes.keys().cloned());
    while let Some(page) = pages.message().await? {
        on_news();
        view.send_modify(|view| {
            for node in page.nodes {
                unconfirmed.remove(&node.name);
                view.update(node);
            }
            if !page.more {
                std::mem::take(&mut unconfirmed).iter().for_each(|name| view.remove(name));
                view.sum_up();
            }
        });
    }
    Ok(())
}

impl View {
    pub fn node(&self, name: &str) -> Option<&NodeStatus> {
        self.nodes.get(name).map(|node| &node.status)
    }

    /// The nodes that a host's, a node's or a rack's name stands for.
    pub fn nodes_at(&self, place: &str) -> impl Iterator<Item = &String> + use<'_> {
        self.places.get(place).into_iter().flatten()
    }

    pub fn latest_change(&self) -> u64 {
        self.by_change.last_key_value().map_or(0, |(&change, _)| change)
    }

    /// The nodes whose states have changed since the change with this number.
    pub fn changed_since(&self, change: u64) -> impl Iterator<Item = &NodeStatus> {
        self.by_change.range(change + 1..).filter_map(|(_, name)| self.node(name))
    }

    pub fn update(&mut self, status: NodeStatus) {
        let name = status.name.clone();
        if status.yarn_address.is_empty() {
            return self.remove(&name);
        }
        let known = self.nodes.get(&name);
        let same_state = known.filter(|it| it.status.state == status.state);
        let change = same_state.map_or(self.latest_change() + 1, |it| it.change);
        let places = places_of(&status);
        if known.is_none_or(|it| places_of(&it.status) != places) {
            self.remove(&name);
            places
                .into_iter()
                .for_each(|place| _ = self.places.entry(place).or_default().insert(name.clone()));
            self.layout += 1;
        }
        self.nodes
            .insert(name.clone(), Node { status, change })
            .map(|old| self.by_change.remove(&old.change));
        self.by_change.insert(change, name);
    }

    /// Its entry in `by_change` stays, so that no number is used twice.
    fn remove(&mut self, name: &str) {
        let Some(Node { status, change }) = self.nodes.remove(name) else { return };
        self.by_change.entry(change).and_modify(String::clear);
        for place in places_of(&status) {
            if self.places.get_mut(&place).is_some_and(|nodes| nodes.remove(name) && nodes.is_empty()) {
                self.places.remove(&place);
            }
        }
        self.layout += 1;
    }

    /// Nodes that are away count towards the largest, since an ask can wait for them.
    pub fn sum_up(&mut self) {
        (self.largest, self.most_named, self.running, self.capacity) = Default::default();
        for Node { status, .. } in self.nodes.values() {
            let capacity = status.capacity.unwrap_or_default();
            self.largest = self.largest.covering(capacity);
            for (name, &count) in &status.named {
                let most = self.most_named.entry(name.clone()).or_default();
                *most = count.max(*most);
            }
            if status.state() == NodeState::Running {
                (self.running, self.capacity) = (self.running + 1, self.capacity + capacity);
            }
        }
        self.is_whole = true;
    }
}

/// Its host, its own name and its rack.
pub fn places_of(node: &NodeStatus) -> [String; 3] {
    [ids::node_id(&node.yarn_address).host().to_owned(), node.name.clone(), ids::rack(&node.rack)]
}
