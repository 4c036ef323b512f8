//! The order in which asks are tried.
//!
//! Asks that compete for exactly the same room have one *shape*, so a full cluster is searched once for each
//! shape, not once for each job. Those of one shape and one queue wait in one *line*. Each queue keeps the heads
//! of its lines in order, and each parent its children, so the next ask is found by going down the tree.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use heddle_protocol::{JobId, Resources};
use slab::Slab;

use super::{
    AskId, Capacity, Claim, NO_RULES, Need, NodeId, Rules,
    accounts::JobRank,
    blocked::Blocked,
    queues::{Limit, QueueId, QueueRank, Queues, ROOT},
};

pub type ShapeId = usize;
pub type LineId = usize;

/// All that decides whether there is room for an ask.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shape {
    pub only: Option<NodeId>,
    pub claim: Claim,
    /// None for all the users that have no nodes of their own.
    pub user: Option<Arc<str>>,
    pub rules: Option<Arc<Rules>>,
    /// All the asks of this job's gang, whatever they claim.
    pub gang: Option<JobId>,
}

impl Shape {
    pub fn need(&self) -> Need<'_> {
        let (user, rules) = (self.user.as_deref().unwrap_or(""), self.rules.as_deref().unwrap_or(&NO_RULES));
        Need { user, claim: &self.claim, rules }
    }
}

/// Asks that the same limits hold up.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Party {
    pub queue: QueueId,
    /// None if the queue does not limit users.
    pub user: Option<Arc<str>>,
    pub masters: bool,
}

/// An ask's place. Smaller is sooner.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    pub rank: JobRank,
    pub priority: i32,
    pub ask: AskId,
}

#[derive(Debug, Default)]
pub struct Lines {
    shape_ids: BTreeMap<Shape, ShapeId>,
    shapes: Slab<Contenders>,
    lines: Slab<Line>,
    /// By queue.
    orders: Vec<Order>,
    blocked: Blocked,
    at_limits: BTreeSet<(Limit, LineId)>,
    open_shapes: usize,
    /// False once it is known that no line is worth trying.
    hopeful: bool,
}

/// The lines of one shape.
#[derive(Debug)]
struct Contenders {
    shape: Shape,
    lines: BTreeMap<Party, LineId>,
    /// The line that found no room, if none has come free since. The others are passed over where they stand,
    /// so that it costs the same to block a shape however many queues want it.
    blocked_by: Option<LineId>,
    is_blocked: bool,
    /// It has been blocked, and its lines have never been empty since.
    is_backlogged: bool,
}

#[derive(Debug)]
struct Line {
    shape: ShapeId,
    party: Party,
    tickets: BTreeSet<Ticket>,
    /// It is out of its queue's order, until there is room or until `limit` has eased.
    parked: bool,
    limit: Option<Limit>,
}

#[derive(Debug, Default)]
struct Order {
    parent: Option<QueueId>,
    rank: QueueRank,
    /// Of its lines that are not parked.
    heads: BTreeSet<(Ticket, ShapeId, LineId)>,
    /// Those that have heads beneath them.
    children: BTreeSet<(QueueRank, QueueId)>,
}

impl Order {
    fn is_empty(&self) -> bool {
        self.heads.is_empty() && self.children.is_empty()
    }
}

impl Lines {
    pub fn new(queues: &Queues) -> Self {
        let order = |id| Order { parent: queues[id].parent, rank: queues.rank(id), ..Order::default() };
        Self { orders: queues.ids().map(order).collect(), ..Self::default() }
    }

    pub fn enter(&mut self, ticket: Ticket, shape: Shape, party: Party) -> LineId {
        let shape = *self.shape_ids.entry(shape).or_insert_with_key(|shape| {
            self.open_shapes += 1;
            let (shape, lines) = (shape.clone(), BTreeMap::new());
            self.shapes.insert(Contenders {
                shape,
                lines,
                blocked_by: None,
                is_blocked: false,
                is_backlogged: false,
            })
        });
        let line = *self.shapes[shape].lines.entry(party).or_insert_with_key(|party| {
            let (party, tickets) = (party.clone(), BTreeSet::new());
            self.lines.insert(Line { shape, party, tickets, parked: false, limit: None })
        });
        self.edit(line, |line| _ = line.tickets.insert(ticket));
        self.hopeful |= !self.is_held_up(line);
        line
    }

    pub fn leave(&mut self, ticket: Ticket, id: LineId) {
        self.edit(id, |line| _ = line.tickets.remove(&ticket));
        if !self.lines[id].tickets.is_empty() {
            return;
        }
        let Line { shape, party, limit, .. } = self.lines.remove(id);
        limit.map(|limit| self.at_limits.remove(&(limit, id)));
        let contenders = &mut self.shapes[shape];
        contenders.lines.remove(&party);
        contenders.blocked_by.take_if(|line| *line == id);
        if contenders.lines.is_empty() {
            self.wake(shape);
            self.shape_ids.remove(&self.shapes.remove(shape).shape);
            self.open_shapes -= 1;
        }
    }

    pub fn replace(&mut self, id: LineId, old: Ticket, new: Ticket) {
        self.edit(id, |line| _ = (line.tickets.remove(&old), line.tickets.insert(new)));
    }

    pub fn set_rank(&mut self, queue: QueueId, rank: QueueRank) {
        let order = &mut self.orders[queue.0];
        let old = std::mem::replace(&mut order.rank, rank);
        if let Some(parent) = order.parent.filter(|_| old != rank && !order.is_empty()) {
            let siblings = &mut self.orders[parent.0].children;
            _ = (siblings.remove(&(old, queue)), siblings.insert((rank, queue)));
        }
    }

    /// Whether [`Self::next`] may have something to give.
    pub fn has_work(&self) -> bool {
        (self.hopeful && self.open_shapes > 0) || self.blocked.has_prospects()
    }

    /// Whether any ask has been tried, and has to wait.
    pub fn any_held_up(&self) -> bool {
        self.open_shapes < self.shapes.len() || !self.at_limits.is_empty()
    }

    /// Whether a line has had to wait for room, and asks of some other shape want room too.
    pub fn is_contending(&self, id: LineId) -> bool {
        self.shapes[self.lines[id].shape].is_backlogged && self.shapes.len() > 1
    }

    /// The ask whose turn it is.
    pub fn next(&mut self, capacity: &Capacity) -> Option<(AskId, LineId)> {
        let prospects = self.blocked.prospects(capacity, |id| &self.shapes[id].shape);
        prospects.into_iter().for_each(|shape| self.wake(shape));
        let next = (self.hopeful && self.open_shapes > 0).then(|| self.first_under(ROOT)).flatten();
        self.hopeful = next.is_some();
        next
    }

    fn first_under(&self, queue: QueueId) -> Option<(AskId, LineId)> {
        let Order { heads, children, .. } = &self.orders[queue.0];
        let head = heads.iter().find(|(_, shape, _)| !self.shapes[*shape].is_blocked);
        let head = head.map(|&(ticket, _, line)| (ticket.ask, line));
        head.or_else(|| children.iter().find_map(|&(_, child)| self.first_under(child)))
    }

    /// The head of each line that has to wait, in the order in which they would be tried.
    pub fn held_up(&self) -> Vec<AskId> {
        let place = |queue: QueueId| {
            let path = std::iter::successors(Some(queue), |queue| self.orders[queue.0].parent);
            let mut ranks = Vec::from_iter(path.map(|queue| (self.orders[queue.0].rank, queue)));
            ranks.reverse();
            ranks
        };
        let places = Vec::from_iter((0..self.orders.len()).map(QueueId).map(place));
        let lines = self.lines.iter().filter(|&(id, _)| self.is_held_up(id));
        let mut heads: Vec<_> = lines
            .filter_map(|(_, line)| Some((&places[line.party.queue.0], line.tickets.first()?)))
            .collect();
        heads.sort_unstable();
        heads.into_iter().map(|(_, ticket)| ticket.ask).collect()
    }

    fn is_held_up(&self, id: LineId) -> bool {
        self.lines[id].parked || self.shapes[self.lines[id].shape].is_blocked
    }

    /// Sets a line's shape aside until some node has this much free, or with none until it is woken by name.
    pub fn block(&mut self, id: LineId, size: Option<Resources>) {
        self.edit(id, |line| line.parked = true);
        let shape = self.lines[id].shape;
        let contenders = &mut self.shapes[shape];
        (contenders.is_blocked, contenders.is_backlogged, contenders.blocked_by) = (true, true, Some(id));
        self.open_shapes -= 1;
        size.inspect(|&size| self.blocked.insert(shape, &contenders.shape, size));
    }

    /// Sets a line aside until a limit has eased.
    pub fn park(&mut self, id: LineId, limit: Limit) {
        self.at_limits.insert((limit.clone(), id));
        self.edit(id, |line| (line.parked, line.limit) = (true, Some(limit)));
    }

    /// A node has more to give.
    pub fn on_room(&mut self, node: NodeId, capacity: &Capacity) {
        let helped = self.blocked.helped_by(node, capacity, |id| &self.shapes[id].shape);
        helped.into_iter().for_each(|shape| self.wake(shape));
    }

    /// The last node outside some racks may have gone, or a copy's node may have changed its rack.
    pub fn on_racks_changed(&mut self) {
        self.blocked.keeping_apart().into_iter().for_each(|shape| self.wake(shape));
    }

    pub fn on_eased(&mut self, limit: Limit) {
        let eased = self.at_limits.extract_if((limit.clone(), 0)..=(limit, LineId::MAX), |_| true);
        Vec::from_iter(eased).into_iter().for_each(|(_, line)| self.unpark(line));
    }

    pub fn any_at_limits(&self) -> bool {
        !self.at_limits.is_empty()
    }

    pub fn on_all_eased(&mut self) {
        std::mem::take(&mut self.at_limits).into_iter().for_each(|(_, line)| self.unpark(line));
    }

    /// Has a line tried again, whatever held it up.
    pub fn retry(&mut self, id: LineId) {
        self.lines[id].limit.clone().map(|limit| self.at_limits.remove(&(limit, id)));
        self.wake(self.lines[id].shape);
        self.unpark(id);
    }

    fn wake(&mut self, id: ShapeId) {
        let contenders = &mut self.shapes[id];
        if std::mem::take(&mut contenders.is_blocked) {
            self.blocked.remove(id, &contenders.shape);
            (self.open_shapes, self.hopeful) = (self.open_shapes + 1, true);
            contenders.blocked_by.take().into_iter().for_each(|line| self.unpark(line));
        }
    }

    fn unpark(&mut self, id: LineId) {
        self.edit(id, |line| (line.parked, line.limit) = (false, None));
        self.hopeful = true;
    }

    /// Changes a line, and keeps the orders above it right.
    fn edit(&mut self, id: LineId, change: impl FnOnce(&mut Line)) {
        let head = |line: &Line| Some((*line.tickets.first().filter(|_| !line.parked)?, line.shape, id));
        let line = &mut self.lines[id];
        let old = head(line);
        change(line);
        let (new, mut queue) = (head(line), line.party.queue);
        if old == new {
            return;
        }
        let order = &mut self.orders[queue.0];
        let mut was_empty = order.is_empty();
        old.map(|old| order.heads.remove(&old));
        order.heads.extend(new);
        while let order @ &Order { parent: Some(parent), rank, .. } = &self.orders[queue.0]
            && order.is_empty() != was_empty
        {
            let (joins, parent_order) = (was_empty, &mut self.orders[parent.0]);
            was_empty = parent_order.is_empty();
            let siblings = &mut parent_order.children;
            _ = if joins { siblings.insert((rank, queue)) } else { siblings.remove(&(rank, queue)) };
            queue = parent;
        }
    }

    #[cfg(test)]
    pub fn open_shapes(&self) -> usize {
        self.open_shapes
    }
}
