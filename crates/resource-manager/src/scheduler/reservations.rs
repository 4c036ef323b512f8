//! Keeping room for an ask as it comes free: on nodes, and under its queue's limits.
//!
//! A node is reserved for one ask at a time, and a gang's reservation is for all of it.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use heddle_protocol::{Resources, Time};

use super::{
    AskId, Entry, Load, NodeId, Scheduler, Share, accounts::Usage, gangs::EAGER_LIMIT, node::Reserved,
    queues::Limit,
};

/// Where room waits for a task with no time limit, others may use it for this long at a time.
const BLIND_BACKFILL: Duration = Duration::from_secs(300);

#[derive(Debug, Default)]
pub struct Reservation {
    /// Empty if it waits only for a limit. Until the next review, it lacks any that a better claim has taken.
    pub nodes: BTreeMap<NodeId, Places>,
    /// How many containers it is for, and what they add up to.
    pub count: u32,
    pub size: Resources,
    /// Its room is being cleared, and not only waited for.
    pub preempts: bool,
    /// The owners that it outranks, whose promises do not count against it.
    pub overrules: BTreeSet<AskId>,
}

impl Reservation {
    fn usage(&self) -> Usage {
        Usage { promised: self.size, reclaimed: self.size * self.preempts.into(), ..Usage::default() }
    }
}

/// What is reserved on one node.
#[derive(Debug)]
pub struct Places {
    /// The ask of each container. In a gang, that of its class.
    pub asks: Vec<AskId>,
    /// When they will fit at the latest, if time limits say.
    pub fits_by: Option<Time>,
}

#[derive(Debug, Default)]
pub struct Reservations {
    by_owner: BTreeMap<AskId, Held>,
    /// Those that are worth a try, and those that will be when some limit eases.
    ripe: BTreeSet<AskId>,
    at_limits: BTreeMap<AskId, Limit>,
    made: u64,
    /// Those that have lost reserved room to a better claim, on a node or under a limit, and still wait for it.
    pub overruled: BTreeSet<AskId>,
}

#[derive(Debug)]
struct Held {
    reservation: Reservation,
    /// Smaller is older.
    number: u64,
    /// Its nodes that may have the room by now.
    ripe: BTreeSet<NodeId>,
}

impl Reservations {
    pub fn of(&self, owner: AskId) -> Option<&Reservation> {
        self.by_owner.get(&owner).map(|held| &held.reservation)
    }

    pub fn is_empty(&self) -> bool {
        self.by_owner.is_empty()
    }

    /// Oldest first.
    pub fn owners(&self) -> Vec<AskId> {
        let mut owners = Vec::from_iter(self.by_owner.keys().copied());
        owners.sort_by_key(|owner| self.by_owner[owner].number);
        owners
    }

    pub fn is_only_promise(&self, owner: AskId) -> bool {
        self.of(owner).is_some_and(|reservation| reservation.nodes.is_empty())
    }

    /// The node of each place that is kept for one of an owner's asks.
    pub fn nodes_for(&self, owner: AskId, ask: AskId) -> Vec<NodeId> {
        let nodes = self.of(owner).into_iter().flat_map(|reservation| &reservation.nodes);
        nodes
            .flat_map(|(&node, places)| places.asks.iter().filter(|it| **it == ask).map(move |_| node))
            .collect()
    }

    pub fn next_ripe(&self) -> Option<AskId> {
        self.ripe.first().copied()
    }

    /// One of an owner's nodes that has room for it by now.
    pub fn ripe_node(&mut self, owner: AskId, fits: impl Fn(NodeId) -> bool) -> Option<NodeId> {
        let ripe = &mut self.by_owner.get_mut(&owner)?.ripe;
        while ripe.first().is_some_and(|&node| !fits(node)) {
            ripe.pop_first();
        }
        ripe.first().copied()
    }

    pub fn put_off(&mut self, owner: AskId, until_eased: Option<Limit>) {
        self.ripe.remove(&owner);
        self.at_limits.extend(until_eased.map(|limit| (owner, limit)));
    }

    pub fn on_room(&mut self, owner: AskId, node: NodeId) {
        let is_eager = |held: &&mut Held| !owner.is_gang() || held.reservation.count <= EAGER_LIMIT;
        if let Some(held) = self.by_owner.get_mut(&owner).filter(is_eager) {
            held.ripe.insert(node);
            self.ripe.insert(owner);
        }
    }

    /// Takes one node from a holder. It keeps the rest, and its promise, and the review finds it another.
    fn displace(&mut self, holder: AskId, node: NodeId) {
        if let Some(held) = self.by_owner.get_mut(&holder) {
            held.reservation.nodes.remove(&node);
            held.ripe.remove(&node);
            self.overruled.insert(holder);
        }
    }

    pub fn on_eased(&mut self, has_eased: impl Fn(&Limit) -> bool) {
        self.ripe.extend(self.at_limits.extract_if(.., |_, limit| has_eased(limit)).map(|(owner, _)| owner));
    }
}

impl Scheduler {
    /// What is promised under a limit, and does not stand in an owner's way: to reservations that are younger
    /// than its own, or two could block each other, and to those that it `overrules`.
    pub(super) fn yielding_promises(
        &self,
        owner: AskId,
        limit: &Limit,
        overrules: impl Fn(AskId) -> bool,
    ) -> Usage {
        let own = self.reservations.by_owner.get(&owner).map_or(u64::MAX, |held| held.number);
        let yielding = self.reservations.by_owner.iter().filter(|&(&holder, held)| {
            holder.job != owner.job
                && self.queues.binds(limit, &self.accounts[&holder.job])
                && ((held.number > own && !held.reservation.overrules.contains(&owner)) || overrules(holder))
        });
        let promised = yielding.fold(Resources::default(), |sum, (_, held)| sum + held.reservation.size);
        Usage { promised, ..Usage::default() }
    }

    /// The first limit that keeps an owner from having `more`.
    pub(super) fn limit_on(&self, owner: AskId, more: Usage) -> Option<Limit> {
        let own = self.reservations.of(owner);
        self.queues.limit_reached_without(&self.accounts[&owner.job], more, |limit| {
            let yielding =
                |own: &Reservation| self.yielding_promises(owner, limit, |it| own.overrules.contains(&it));
            own.map(yielding).unwrap_or_default()
        })
    }

    /// Notes whether an owner is at a limit under which a better claim has disregarded its promise.
    pub(super) fn note_if_overruled(&mut self, owner: AskId, limit: &Limit) {
        let is_overruled = self.reservations.by_owner.iter().any(|(other, held)| {
            held.reservation.overrules.contains(&owner)
                && self.queues.binds(limit, &self.accounts[&other.job])
        });
        self.reservations.overruled.extend(is_overruled.then_some(owner));
    }

    /// Replaces an owner's reservation, and takes its nodes from any others that have them.
    pub(super) fn reserve(&mut self, owner: AskId, reservation: Reservation) {
        let nodes: BTreeSet<_> = reservation.nodes.keys().copied().collect();
        for &node in &nodes {
            let holder = self.capacity.node(node).reserved.as_ref().map(|it| it.owner);
            holder
                .filter(|&holder| holder != owner)
                .inspect(|&holder| self.reservations.displace(holder, node));
        }

        let old = self.reservations.by_owner.remove(&owner);
        self.reservations.made += 1;
        let number = old.as_ref().map_or(self.reservations.made, |old| old.number);
        let old = old.map(|old| old.reservation).unwrap_or_default();
        self.promise(owner, old.usage(), reservation.usage());
        self.reservations.by_owner.insert(owner, Held { reservation, number, ripe: nodes.clone() });
        self.reservations.ripe.insert(owner);
        nodes.union(&old.nodes.into_keys().collect()).for_each(|&node| self.keep_on(node, owner));
    }

    pub(super) fn unreserve(&mut self, owner: AskId) {
        let Some(Held { reservation, .. }) = self.reservations.by_owner.remove(&owner) else { return };
        self.reservations.ripe.remove(&owner);
        self.reservations.at_limits.remove(&owner);
        self.promise(owner, reservation.usage(), Usage::default());
        reservation.nodes.into_keys().for_each(|node| self.keep_on(node, owner));
    }

    /// Takes a container that has been placed off its ask's reservation. Says whether it was reserved.
    pub(super) fn use_reservation(&mut self, owner: AskId, node: NodeId) -> bool {
        let is_used =
            self.reservations.of(owner).is_some_and(|it| it.nodes.is_empty() || it.nodes.contains_key(&node));
        if is_used {
            self.reservations.overruled.remove(&owner);
            self.give_up_place(owner, node);
        }
        is_used
    }

    /// Adds the room that one of an owner's own tasks has left to what is kept for it on that node. Otherwise
    /// its next task would use up the reservation, and its job would have gained nothing.
    pub(super) fn keep_own_room(&mut self, node: NodeId, left: &Share) {
        let owner = self.capacity.node(node).reserved.as_ref().map(|reserved| reserved.owner);
        if let Some(owner) = owner.filter(|owner| Some(owner.job) == left.job && !left.opportunistic)
// Such a task is to come back to its room anyway.
&& !(left.nature.service || left.nature.stateful)
            && let Some(Entry { ask, .. }) = self.asks.get(&owner).filter(|it| it.ask.claim == left.claim)
            && let Some(Held { reservation, .. }) = self.reservations.by_owner.get_mut(&owner)
            && let Some(places) = reservation.nodes.get_mut(&node).filter(|_| reservation.count < ask.count)
        {
            places.asks.push(owner);
            let old = reservation.usage();
            (reservation.count, reservation.size) =
                (reservation.count + 1, reservation.size + left.claim.size);
            let new = reservation.usage();
            self.promise(owner, old, new);
            self.keep_on(node, owner);
        }
    }

    /// Keeps no more places than an ask still wants.
    pub(super) fn trim_reservation(&mut self, owner: AskId) {
        while let Some(reservation) = self.reservations.of(owner)
            && reservation.count > self.asks[&owner].ask.count
            && let Some(&node) = reservation.nodes.keys().next_back()
        {
            self.give_up_place(owner, node);
        }
    }

    fn give_up_place(&mut self, owner: AskId, node: NodeId) {
        let held = self.reservations.by_owner.get_mut(&owner).filter(|held| held.reservation.count > 1);
        let Some(Held { reservation, ripe, .. }) = held else { return self.unreserve(owner) };
        let (old, one) =
            (reservation.usage(), reservation.size.map(|amount| amount / u64::from(reservation.count)));
        (reservation.count, reservation.size) = (reservation.count - 1, reservation.size - one);
        let new = reservation.usage();
        // One that has lost all its nodes may have gone to another's.
        let Some(places) = reservation.nodes.get_mut(&node) else { return self.promise(owner, old, new) };
        if places.asks.pop().is_some() && places.asks.is_empty() {
            reservation.nodes.remove(&node);
            ripe.remove(&node);
        }
        self.promise(owner, old, new);
        self.keep_on(node, owner);
    }

    fn promise(&mut self, owner: AskId, old: Usage, new: Usage) {
        if old != new {
            self.charge(owner.job, new);
            self.refund(owner.job, old);
        }
    }

    /// Makes what a node keeps free match its owner's reservation.
    fn keep_on(&mut self, node: NodeId, owner: AskId) {
        let places = self.reservations.of(owner).and_then(|reservation| reservation.nodes.get(&node));
        let now = self.capacity.now;
        let reserved = places.map(|Places { asks, fits_by }| {
            let mut load = Load::default();
            asks.iter().for_each(|&id| load.add(&self.asks[&id].ask.share(id, now)));
            Reserved { owner, load, needed_at: fits_by.unwrap_or(now + BLIND_BACKFILL) }
        });
        if self.capacity.node(node).reserved.as_deref() != reserved.as_ref() {
            self.capacity.set_reserved(node, reserved);
            self.on_room(node);
        }
    }
}
