//! Which nodes have room, indexed so that finding one does not depend on how many there are.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use heddle_protocol::Resources;

use super::{Claim, NodeId};

/// What a node offers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Offer {
    pub capacity: Resources,
    /// The one user whose jobs it runs. Empty if it runs everyone's.
    pub only_user: String,
    /// False while the node is away or unhealthy. It still counts when asking what could ever fit.
    pub open: bool,
}

#[derive(Debug, Default)]
pub struct Capacity {
    nodes: Vec<Node>,
    /// By `only_user`.
    pools: BTreeMap<String, Pool>,
    total: Resources,
}

#[derive(Debug, Default)]
struct Node {
    offer: Option<Offer>,
    used: Resources,
    /// Each as often as containers hold it.
    ports: Vec<u32>,
}

/// The nodes that take the same users.
#[derive(Debug, Default)]
struct Pool {
    /// Open nodes by level, then by free memory. The number of levels is set by the size of a
    /// machine, not by the number of machines.
    free: BTreeMap<Level, BTreeSet<(u64, NodeId)>>,
    /// How many nodes there are of each size.
    sizes: BTreeMap<Resources, usize>,
}

/// Free GPUs and free CPU. The greatest is the best: work is spread, and keeps off GPUs that it does not need.
type Level = (Reverse<u64>, u64);

fn level_of(free: Resources) -> Level {
    (Reverse(free.gpus), free.millicpus)
}

impl Capacity {
    pub fn set_offer(&mut self, id: NodeId, offer: Option<Offer>) {
        if self.nodes.len() <= id.0 {
            self.nodes.resize_with(id.0 + 1, Node::default);
        }
        if let Some(old) = &self.nodes[id.0].offer {
            self.total = self.total - old.capacity;
            let sizes = &mut self.pools.entry(old.only_user.clone()).or_default().sizes;
            if let Some(count @ 2..) = sizes.remove(&old.capacity) {
                sizes.insert(old.capacity, count - 1);
            }
        }
        if let Some(new) = &offer {
            self.total = self.total + new.capacity;
            *self.pools.entry(new.only_user.clone()).or_default().sizes.entry(new.capacity).or_default() += 1;
        }
        self.update(id, |node| node.offer = offer);
    }

    pub fn occupy(&mut self, id: NodeId, claim: &Claim) {
        self.update(id, |node| node.used = node.used + claim.size);
        self.nodes[id.0].ports.extend(&claim.ports);
    }

    pub fn vacate(&mut self, id: NodeId, claim: &Claim) {
        self.update(id, |node| node.used = node.used - claim.size);
        let held = &mut self.nodes[id.0].ports;
        for port in &claim.ports {
            held.iter().position(|held| held == port).map(|at| held.swap_remove(at));
        }
    }

    pub fn used(&self, id: NodeId) -> Resources {
        self.nodes[id.0].used
    }

    pub fn total(&self) -> Resources {
        self.total
    }

    pub fn has_room(&self, id: NodeId, user: &str, claim: &Claim) -> bool {
        let room = self.nodes[id.0].room();
        room.is_some_and(|(only_user, free)| {
            (only_user.is_empty() || only_user == user) && claim.size.fits_in(free)
        }) && self.nodes[id.0].lacks(&claim.ports)
    }

    /// The node at the best level among those that have room.
    pub fn find(&self, user: &str, Claim { size, ports }: &Claim) -> Option<NodeId> {
        let best_of = |pool: &Pool| {
            let levels = pool.free.range(..=(Reverse(size.gpus), u64::MAX)).rev();
            levels.filter(|(level, _)| level.1 >= size.millicpus).find_map(|(&level, nodes)| {
                let mut roomy = nodes.iter().rev().take_while(|(memory, _)| *memory >= size.memory_bytes);
                roomy.find(|(_, id)| self.nodes[id.0].lacks(ports)).map(|&node| (level, node))
            })
        };
        self.pools_of(user).filter_map(best_of).max().map(|(_, (_, id))| id)
    }

    /// Whether any node that runs this user's jobs takes work at all.
    pub fn any_open(&self, user: &str) -> bool {
        self.pools_of(user).any(|pool| !pool.free.is_empty())
    }

    /// Each size of node that runs this user's jobs, and how many there are of it.
    pub fn sizes(&self, user: &str) -> impl Iterator<Item = (Resources, usize)> {
        self.pools_of(user).flat_map(|pool| &pool.sizes).map(|(&size, &count)| (size, count))
    }

    fn pools_of(&self, user: &str) -> impl Iterator<Item = &Pool> {
        [self.pools.get(""), self.pools.get(user)].into_iter().flatten()
    }

    /// Changes a node, keeping the index of free room in step.
    fn update(&mut self, id: NodeId, change: impl FnOnce(&mut Node)) {
        let node = &mut self.nodes[id.0];
        if let Some((only_user, free)) = node.room()
            && let Some(pool) = self.pools.get_mut(only_user)
            && let Some(level) = pool.free.get_mut(&level_of(free))
        {
            level.remove(&(free.memory_bytes, id));
            if level.is_empty() {
                pool.free.remove(&level_of(free));
            }
        }
        change(node);
        if let Some((only_user, free)) = node.room()
            && let Some(pool) = self.pools.get_mut(only_user)
        {
            pool.free.entry(level_of(free)).or_default().insert((free.memory_bytes, id));
        }
    }
}

impl Node {
    fn lacks(&self, ports: &[u32]) -> bool {
        !ports.iter().any(|port| self.ports.contains(port))
    }

    fn room(&self) -> Option<(&str, Resources)> {
        let offer = self.offer.as_ref().filter(|offer| offer.open)?;
        Some((&offer.only_user, offer.capacity - self.used))
    }
}
