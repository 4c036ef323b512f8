//! A set of nodes, indexed so that finding room in it does not depend on how many there are.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    iter,
};

use heddle_protocol::Resources;

use super::{NodeId, Offer};
use crate::tally::Tally;

#[derive(Debug, Default)]
pub struct Pool {
    /// What open nodes have for guaranteed containers, and for opportunistic ones.
    pub unreserved: Rooms,
    pub spare: Rooms,
    /// How many nodes there are of each size.
    pub sizes: Tally<Resources>,
    /// The same, by rack, of those that are in service.
    pub racks: Tally<(String, Resources)>,
}

impl Pool {
    pub fn add(&mut self, offer: &Offer) {
        self.sizes.add(offer.capacity);
        if offer.standing.is_in_service() {
            self.racks.add((offer.rack.clone(), offer.capacity));
        }
    }

    pub fn remove(&mut self, offer: &Offer) {
        self.sizes.remove(&offer.capacity);
        if offer.standing.is_in_service() {
            self.racks.remove(&(offer.rack.clone(), offer.capacity));
        }
    }
}

/// Nodes by level, then by free memory. The number of levels is set by the size of a machine, not by the
/// number of machines.
#[derive(Debug, Default)]
pub struct Rooms(BTreeMap<Level, BTreeSet<(u64, NodeId)>>);

/// Free GPUs and free CPU. The greatest is the best: work is spread, and keeps off GPUs that it does not need.
type Level = (Reverse<u64>, u64);

/// Ranks a node among those of any pool. The greatest is the best.
pub type Roominess = (Level, u64);

fn level_of(free: Resources) -> Level {
    (Reverse(free.gpus), free.millicpus)
}

impl Rooms {
    pub fn add(&mut self, id: NodeId, free: Resources) {
        self.0.entry(level_of(free)).or_default().insert((free.memory_bytes, id));
    }

    pub fn remove(&mut self, id: NodeId, free: Resources) {
        let Some(level) = self.0.get_mut(&level_of(free)) else { return };
        level.remove(&(free.memory_bytes, id));
        if level.is_empty() {
            self.0.remove(&level_of(free));
        }
    }

    /// The nodes that have room, best first.
    pub fn for_size(&self, size: Resources) -> impl Iterator<Item = (Roominess, NodeId)> {
        let levels = self.0.range(..=(Reverse(size.gpus), u64::MAX)).rev();
        levels.filter(move |(level, _)| level.1 >= size.millicpus).flat_map(move |(&level, nodes)| {
            let roomy = nodes.iter().rev().take_while(move |(memory, _)| *memory >= size.memory_bytes);
            roomy.map(move |&(memory, id)| ((level, memory), id))
        })
    }

    /// The same nodes, with the fewest free GPUs first, then the least CPU, then the least memory.
    pub fn tightest_for(&self, size: Resources) -> impl Iterator<Item = NodeId> {
        let at_least = |gpus| Some(self.0.range(..=(Reverse(gpus), u64::MAX)).next_back()?.0.0);
        iter::successors(at_least(size.gpus), move |Reverse(gpus)| at_least(gpus.checked_add(1)?))
            .flat_map(move |gpus| self.0.range((gpus, size.millicpus)..=(gpus, u64::MAX)))
            .flat_map(move |(_, nodes)| nodes.range((size.memory_bytes, NodeId(0))..))
            .map(|&(_, id)| id)
    }

    /// Some nodes' room, among which is one that covers any other's.
    pub fn largest(&self) -> impl Iterator<Item = Resources> {
        self.0.iter().filter_map(|(&(Reverse(gpus), millicpus), nodes)| {
            Some(Resources { millicpus, memory_bytes: nodes.last()?.0, gpus })
        })
    }
}
