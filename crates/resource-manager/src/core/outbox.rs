//! The messages that one turn produces, gathered into as few as their size allows.

use std::collections::BTreeMap;

use heddle_protocol::{
    paging::weight,
    wire::{MasterUpdate, NodeOrders},
};
use prost::Message;

use crate::refusal::Refusal;

/// A stream keeps a buffer as large as its largest message, and there are thousands of streams.
pub const ITEMS_PER_MESSAGE: usize = 100;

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

/// Messages of at most [`ITEMS_PER_MESSAGE`] items each.
#[derive(Debug, Default)]
pub struct Pages<M> {
    pub messages: Vec<M>,
    /// How many more items the last of them takes.
    room: usize,
}

impl<M: Default> Pages<M> {
    /// The message to add one more small item to.
    pub fn with_room(&mut self) -> &mut M {
        self.with_room_for(1)
    }

    /// Adds an item of any size to one of a message's lists.
    pub fn add<T: Message>(&mut self, item: T, list: fn(&mut M) -> &mut Vec<T>) {
        list(self.with_room_for(weight(&item))).push(item);
    }

    /// The message to add to something that is as large as so many items.
    pub fn with_room_for(&mut self, items: usize) -> &mut M {
        if self.room < items {
            self.messages.push(M::default());
            self.room = ITEMS_PER_MESSAGE;
        }
        self.room = self.room.saturating_sub(items);
        let last = self.messages.len() - 1;
        &mut self.messages[last]
    }

    /// Adds a message that is to stay as it is.
    pub fn push(&mut self, message: M) {
        self.messages.push(message);
        self.end_message();
    }

    /// Leaves whatever is added next to a later message.
    pub fn end_message(&mut self) {
        self.room = 0;
    }
}

impl Outbox {
    pub fn node(&mut self, connection: Connection) -> &mut NodeOrders {
        self.node_pages(connection).with_room()
    }

    pub fn node_pages(&mut self, connection: Connection) -> &mut Pages<NodeOrders> {
        self.to_nodes.entry(connection).or_default()
    }

    pub fn master(&mut self, connection: Connection) -> &mut MasterUpdate {
        self.master_pages(connection).with_room()
    }

    pub fn master_pages(&mut self, connection: Connection) -> &mut Pages<MasterUpdate> {
        self.to_masters.entry(connection).or_default()
    }
}
