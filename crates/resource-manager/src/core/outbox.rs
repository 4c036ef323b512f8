//! The messages that one turn produces, gathered into as few as their size allows.

use std::collections::BTreeMap;

use heddle_protocol::wire::{MasterUpdate, NodeOrders, PAGE};

use crate::refusal::Refusal;

/// One stream from a node or a master. Its number is never reused, even across restarts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Connection(pub u64);

#[derive(Debug, Default)]
pub struct Outbox {
    pub to_nodes: BTreeMap<Connection, Pages<NodeOrders>>,
    pub to_masters: BTreeMap<Connection, Pages<MasterUpdate>>,
    /// Streams to end once their messages are sent, with the error if there is one.
    pub closed: Vec<(Connection, Option<Refusal>)>,
}

/// Messages of at most [`PAGE`] items each.
#[derive(Debug, Default)]
pub struct Pages<M> {
    pub messages: Vec<M>,
    items: usize,
}

impl<M: Default> Pages<M> {
    /// The message to add one more item to.
    pub fn with_room(&mut self) -> &mut M {
        if self.items.is_multiple_of(PAGE) {
            self.messages.push(M::default());
        }
        self.items += 1;
        &mut self.messages[(self.items - 1) / PAGE]
    }
}

impl Outbox {
    pub fn node(&mut self, connection: Connection) -> &mut NodeOrders {
        self.to_nodes.entry(connection).or_default().with_room()
    }

    pub fn master(&mut self, connection: Connection) -> &mut MasterUpdate {
        self.to_masters.entry(connection).or_default().with_room()
    }
}
