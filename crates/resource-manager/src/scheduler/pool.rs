//! A set of nodes, indexed so that finding room in it does not depend on how many there are.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use heddle_protocol::Resources;

use super::{NodeId, Offer};
use crate::tally::Tally;

#[derive(Debug, Default)]
pub struct Pool {
    /// Open nodes by level, then by free memory. The number of levels is set by the size of a
    /// machine, not by the number of machines.
    free: BTreeMap<Level, BTreeSet<(u64, NodeId)>>,
    /// How many nodes there are of each size.
    pub sizes: Tally<Resources>,
    /// The same, by rack.
    pub racks: Tally<(String, Resources)>,
}

/// Free GPUs and free CPU. The greatest is the best: work is spread, and keeps off GPUs that it does not need.
type Level = (Reverse<u64>, u64);

fn level_of(free: Resources) -> Level {
    (Reverse(free.gpus), free.millicpus)
}

impl Pool {
    pub fn add(&mut self, offer: &Offer) {
        self.sizes.add(offer.capacity);
        self.racks.add((offer.rack.clone(), offer.capacity));
    }

    pub fn remove(&mut self, offer: &Offer) {
        self.sizes.remove(&offer.capacity);
        self.racks.remove(&(offer.rack.clone(), offer.capacity));
    }

    pub fn add_room(&mut self, id: NodeId, free: Resources) {
        self.free.entry(level_of(free)).or_default().insert((free.memory_bytes, id));
    }

    pub fn remove_room(&mut self, id: NodeId, free: Resources) {
        let Some(level) = self.free.get_mut(&level_of(free)) else { return };
        level.remove(&(free.memory_bytes, id));
        if level.is_empty() {
            self.free.remove(&level_of(free));
        }
    }

    pub fn any_open(&self) -> bool {
        !self.free.is_empty()
    }

    /// The best node that has room and is `suitable`, after what ranks it among those of other pools.
    pub fn best(&self, size: Resources, suitable: impl Fn(NodeId) -> bool) -> Option<((Level, u64), NodeId)> {
        let levels = self.free.range(..=(Reverse(size.gpus), u64::MAX)).rev();
        levels.filter(|(level, _)| level.1 >= size.millicpus).find_map(|(&level, nodes)| {
            let mut roomy = nodes.iter().rev().take_while(|(memory, _)| *memory >= size.memory_bytes);
            roomy.find(|&&(_, id)| suitable(id)).map(|&(memory, id)| ((level, memory), id))
        })
    }
}
