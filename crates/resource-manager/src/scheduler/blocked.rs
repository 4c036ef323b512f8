//! The lines that found no node, filed under what could help them, so that nothing else disturbs them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{Capacity, Kind, NodeId, Purpose, Turn};

#[derive(Debug, Default)]
pub struct Blocked {
    /// Those to try again after any change on one node or, under `None`, on any node.
    by_node: BTreeMap<Option<NodeId>, BTreeSet<Kind>>,
    /// Those that have rules and may go to many nodes, by what their role's tasks have in common. Each
    /// task may have a line of its own, so they are woken one at a time, and only by a node that suits.
    by_role: BTreeMap<Kind, BTreeSet<(Turn, Kind)>>,
    /// Nodes that may suit some of those.
    promising: BTreeSet<NodeId>,
    /// Those that keep off racks, and may stop doing so when the cluster shrinks.
    keeping_apart: BTreeSet<Kind>,
}

impl Blocked {
    pub fn insert(&mut self, turn: Turn, kind: &Kind) {
        if let Some(node) = kind.woken_by() {
            self.by_node.entry(node).or_default().insert(kind.clone());
        }
        if let Some(role) = kind.of_role() {
            self.by_role.entry(role).or_default().insert((turn, kind.clone()));
        }
        if !kind.need().rules.apart_from.is_empty() {
            self.keeping_apart.insert(kind.clone());
        }
    }

    pub fn remove(&mut self, turn: Turn, kind: &Kind) {
        if let Some(kinds) = kind.woken_by().and_then(|node| self.by_node.get_mut(&node)) {
            kinds.remove(kind);
        }
        if let Some(role) = kind.of_role()
            && let Some(kinds) = self.by_role.get_mut(&role)
            && kinds.remove(&(turn, kind.clone()))
            && kinds.is_empty()
        {
            self.by_role.remove(&role);
        }
        self.keeping_apart.remove(kind);
    }

    /// The lines to wake at once, now that a node has more to give.
    pub fn helped_by(&mut self, node: NodeId) -> impl Iterator<Item = Kind> + use<> {
        if !self.by_role.is_empty() {
            self.promising.insert(node);
        }
        [None, Some(node)].map(|key| self.by_node.remove(&key)).into_iter().flatten().flatten()
    }

    pub fn keeping_apart(&self) -> Vec<Kind> {
        self.keeping_apart.iter().cloned().collect()
    }

    pub fn has_prospects(&self) -> bool {
        !self.promising.is_empty()
    }

    /// For each role, its first line that the next promising node would take.
    pub fn prospects(&mut self, capacity: &Capacity) -> Vec<Kind> {
        while let Some(&node) = self.promising.first() {
            let suits = |kind: &&Kind| capacity.obstacle(node, kind.need(), None).is_none();
            let roles = self.by_role.iter().filter(|(role, _)| suits(role));
            let firsts = roles.filter_map(|(_, kinds)| kinds.iter().map(|(_, kind)| kind).find(suits));
            let firsts: Vec<_> = firsts.cloned().collect();
            if !firsts.is_empty() {
                return firsts;
            }
            self.promising.pop_first();
        }
        Vec::new()
    }
}

impl Kind {
    /// Masters also wait for their half of the cluster, which a change on any node may free.
    fn is_choosy(&self) -> bool {
        self.rules.is_some() && self.only.is_none() && self.purpose == Purpose::Task
    }

    /// Its key in `by_node`, if it has one.
    fn woken_by(&self) -> Option<Option<NodeId>> {
        match self.is_choosy() {
            true => self.need().rules.replaces.map(|(node, _)| Some(node)),
            false => Some(self.only),
        }
    }

    /// Its key in `by_role`, if it has one.
    fn of_role(&self) -> Option<Self> {
        self.is_choosy().then(|| Self { rules: Some(Arc::new(self.need().rules.of_role())), ..self.clone() })
    }
}
