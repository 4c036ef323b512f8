//! The nodes that serve YARN, and how the front follows them.

use std::{collections::BTreeMap, mem};

use heddle_protocol::{
    Time,
    applications::LABEL,
    spec::NAME_LIMIT,
    transport::split_address,
    wire::{HostChanges, YarnFront, claims},
};

use super::{Core, pages::page};
use crate::scheduler::{Labels, NodeId};

/// Holds any host's name, and a port.
const ADDRESS_LIMIT: usize = 3 * NAME_LIMIT;

#[derive(Default)]
pub struct YarnNodes {
    /// Absent while it is off.
    pub front: Option<YarnFront>,
    /// Each node that has served YARN in this epoch, by the number of its latest change, and the reverse.
    by_change: BTreeMap<u64, NodeId>,
    changes: BTreeMap<NodeId, u64>,
    has_news: bool,
}

impl Core {
    /// Comes before any node connects.
    pub fn set_yarn_front(&mut self, front: Option<YarnFront>) {
        self.yarn.front = front;
        let serving = (0..self.nodes.len()).map(NodeId).filter(|&id| !self.yarn_address(id).is_empty());
        Vec::from_iter(serving).into_iter().for_each(|id| self.update_offer(id));
    }

    /// Whether any has changed since the last call.
    pub fn take_yarn_news(&mut self) -> bool {
        mem::take(&mut self.yarn.has_news)
    }

    /// A page of those that have changed since the change with this number, and the number to go on from.
    pub fn hosts_changed_since(&self, change: u64, now: Time) -> (HostChanges, u64) {
        let (changed, stranger) = (self.yarn.by_change.range(change + 1..), claims::Client::default());
        let (nodes, next) = page(changed, |&(_, &id)| Some(self.node_status(&stranger, id, now)));
        let reached = next.map_or(self.yarn.latest_change(), |(change, _)| change - 1);
        (HostChanges { nodes, more: next.is_some() }, reached)
    }

    pub(super) fn set_yarn_address(&mut self, id: NodeId, address: String) {
        let is_sound = address.len() <= ADDRESS_LIMIT && split_address(&address).is_ok();
        let address = if is_sound { address } else { String::new() };
        if self.nodes[id.0].record.yarn_address != address {
            self.nodes[id.0].record.yarn_address = address;
            self.save_node(id);
        }
    }

    /// Empty if the node does not serve YARN.
    pub(super) fn yarn_address(&self, id: NodeId) -> &str {
        let record = &self.nodes[id.0].record;
        if self.yarn.front.is_some() && !record.forgotten { &record.yarn_address } else { "" }
    }

    /// Its own, and the one that applications ask for if it serves them.
    pub(super) fn labels_of(&self, id: NodeId) -> Labels {
        let mut labels = self.nodes[id.0].record.info.labels.clone();
        labels.extend((!self.yarn_address(id).is_empty()).then(|| (LABEL.0.into(), LABEL.1.into())));
        labels
    }

    pub(super) fn note_host_change(&mut self, id: NodeId) {
        if !self.yarn_address(id).is_empty() || self.yarn.changes.contains_key(&id) {
            let change = self.yarn.latest_change() + 1;
            self.yarn.changes.insert(id, change).map(|last| self.yarn.by_change.remove(&last));
            self.yarn.by_change.insert(change, id);
            self.yarn.has_news = true;
        }
    }
}

impl YarnNodes {
    fn latest_change(&self) -> u64 {
        self.by_change.last_key_value().map_or(0, |(&change, _)| change)
    }
}
