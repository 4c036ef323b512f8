//! The stream that follows drains.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};
use heddle_protocol::wire::{NodePage, NodeState, NodeStatus, claims::Client};
use tokio::{sync::watch, time::sleep};
use tonic::Status;

use super::Replies;
use crate::driver::{Handle, stopping};

/// A watcher hears of the end of a drain at once, and of its progress this often.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);
/// While more nodes than this are draining, the end of one is only progress.
const FEW: usize = 100;

/// The nodes now and as they change, until none is draining.
pub async fn watch(core: Handle, client: Client, names: Vec<String>) -> Result<Replies<NodePage>, Status> {
    let mut news = core.drain_news();
    news.mark_unchanged();
    let (names, told) = (Arc::new(names), HashMap::new());
    let mut follower = Follower { core, client, names, news, told, next: None, draining: 0 };
    let first = follower.read().await?;
    let later = stream::try_unfold(follower, |mut follower| async move {
        Ok(follower.next().await?.map(|page| (page, follower)))
    });
    Ok(stream::iter([Ok(first)]).chain(later).boxed())
}

struct Follower {
    core: Handle,
    client: Client,
    names: Arc<Vec<String>>,
    news: watch::Receiver<()>,
    told: HashMap<String, NodeStatus>,
    /// Where the present pass over the nodes goes on, and how many it has found to be draining.
    next: Option<String>,
    draining: usize,
}

impl Follower {
    /// Those on the next page that have changed. Only what is on disk is told.
    async fn read(&mut self) -> Result<NodePage, Status> {
        let (client, names, start) =
            (self.client.clone(), self.names.clone(), self.next.take().unwrap_or_default());
        let NodePage { mut nodes, next } =
            self.core.read_stored(move |core, now| core.named_nodes(&client, &names, &start, now)).await?;
        self.next = next;
        self.draining += nodes.iter().filter(|node| node.state() == NodeState::Draining).count();
        nodes.retain(|node| {
            let node = to_the_second(node.clone());
            self.told.insert(node.name.clone(), node.clone()) != Some(node)
        });
        Ok(NodePage { nodes, next: None })
    }

    async fn next(&mut self) -> Result<Option<NodePage>, Status> {
        loop {
            if self.next.is_none() {
                match std::mem::take(&mut self.draining) {
                    0 => return Ok(None),
                    draining => tokio::select! {
                        news = self.news.changed(), if draining <= FEW => news.map_err(|_| stopping())?,
                        () = sleep(PROGRESS_INTERVAL) => {}
                    },
                }
            }
            let page = self.read().await?;
            if !page.nodes.is_empty() {
                return Ok(Some(page));
            }
        }
    }
}

fn to_the_second(mut node: NodeStatus) -> NodeStatus {
    node.drain.iter_mut().flat_map(|drain| &mut drain.remaining_ms).for_each(|millis| *millis /= 1000);
    node
}
