//! All the nodes, and which of them a container should go to.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    mem,
};

use heddle_protocol::{Resources, Time};

use super::{
    Group, Labels, Load, NO_RULES, Named, Need, NodeId, Obstacle, Offer, Rules, Share, Standing,
    node::{Node, Reserved, has_enough},
    pool::{Pool, Rooms},
};
use crate::tally::Tally;

/// How many of the roomiest nodes are compared, when room is not all that counts.
const CHOICES: usize = 64;

#[derive(Debug, Default)]
pub struct Capacity {
    nodes: Vec<Node>,
    /// By `only_user`.
    pools: BTreeMap<String, Pools>,
    total: Resources,
    reserved: BTreeSet<NodeId>,
    rack_numbers: BTreeMap<String, usize>,
    /// The containers of services, by rack.
    services: Tally<(Group, usize)>,
    /// Spare room is indexed only once something has asked for it.
    indexes_spare: bool,
    pub(super) now: Time,
}

/// The nodes that take the same users.
#[derive(Debug, Default)]
struct Pools {
    all: Pool,
    /// Those that have labels or named resources, once more, so that an ask for neither looks in one place.
    by_traits: BTreeMap<Labels, BTreeMap<Named, Pool>>,
}

impl Capacity {
    /// Returns the offer that it replaces.
    pub(super) fn set_offer(&mut self, id: NodeId, offer: Offer) -> Offer {
        if self.nodes.len() <= id.0 {
            self.nodes.resize_with(id.0 + 1, Node::default);
        }
        self.index_room(id, Rooms::remove);
        self.move_to_rack(id, &offer.rack);
        let old = mem::replace(&mut self.nodes[id.0].offer, offer);
        let new = &self.nodes[id.0].offer;
        if old.standing != Standing::Lost {
            self.pools.entry(old.only_user.clone()).or_default().remove(&old);
        }
        if new.standing != Standing::Lost {
            self.pools.entry(new.only_user.clone()).or_default().add(new);
        }
        let shared = |offer: &Offer| {
            offer.capacity * (!matches!(offer.standing, Standing::Lost | Standing::OutOfService)).into()
        };
        self.total = self.total - shared(&old) + shared(new);
        self.index_room(id, Rooms::add);
        old
    }

    pub(super) fn occupy(&mut self, id: NodeId, share: &Share) {
        self.change(id, |node| node.add(share));
        self.in_rack(id, share).map(|key| self.services.add(key));
    }

    pub(super) fn vacate(&mut self, id: NodeId, share: &Share) {
        self.change(id, |node| node.remove(share));
        self.in_rack(id, share).inspect(|key| self.services.remove(key));
    }

    pub(super) fn set_reserved(&mut self, id: NodeId, reserved: Option<Reserved>) {
        _ = if reserved.is_some() { self.reserved.insert(id) } else { self.reserved.remove(&id) };
        self.change(id, |node| node.reserved = reserved.map(Box::new));
    }

    pub(super) fn index_spare(&mut self) {
        if !mem::replace(&mut self.indexes_spare, true) {
            (0..self.nodes.len()).for_each(|id| self.index_room(NodeId(id), Rooms::add));
        }
    }

    pub(super) fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id.0]
    }

    pub(super) fn node_count(&self) -> usize {
        self.nodes.len()
    }

    pub(super) fn reserved_nodes(&self) -> &BTreeSet<NodeId> {
        &self.reserved
    }

    /// Whether any node has run only this user's jobs. All other users are alike.
    pub(super) fn knows_user(&self, user: &str) -> bool {
        self.pools.contains_key(user)
    }

    /// What a node's guaranteed containers hold.
    pub fn guaranteed(&self, id: NodeId) -> &Load {
        &self.nodes[id.0].guaranteed
    }

    /// What its opportunistic ones would use if they all ran.
    pub fn opportunistic(&self, id: NodeId) -> &Load {
        &self.nodes[id.0].opportunistic
    }

    /// What a node would have free if all that ends by itself had ended.
    pub fn left_by_services(&self, id: NodeId) -> Resources {
        let node = &self.nodes[id.0];
        node.offer.capacity - node.lasting
    }

    /// Whether any node can take the container now.
    pub fn has_room_for(&self, need: Need<'_>) -> bool {
        self.find(need, None).is_some()
    }

    /// Whether what a share claims is free on a node, be that open to new work or not.
    pub fn is_free(&self, id: NodeId, share: &Share) -> bool {
        let (node, need) = (&self.nodes[id.0], Need { user: "", claim: &share.claim, rules: &NO_RULES });
        node.occupied(&node.guaranteed, need, None).is_none()
    }

    /// What queues share.
    pub fn total(&self) -> Resources {
        self.total
    }

    /// Why a node would not take the container even if it were open and empty.
    pub fn lasting_obstacle(&self, id: NodeId, need: Need<'_>) -> Option<Obstacle> {
        let unsuited = self.nodes[id.0].unsuited(need);
        unsuited.or_else(|| self.exclusion(id, need.rules, &self.barred_racks(need)))
    }

    /// Why a node cannot take the container now, with the share of any that it replaces counted as free.
    pub fn obstacle(&self, id: NodeId, need: Need<'_>, replaced: Option<&Share>) -> Option<Obstacle> {
        let obstacle = self.obstacle_to_owner(id, need, replaced);
        obstacle.or_else(|| self.nodes[id.0].intrusion(need, replaced, self.now))
    }

    /// The same, for a container that any reservation there is for.
    pub(super) fn obstacle_to_owner(
        &self,
        id: NodeId,
        need: Need<'_>,
        replaced: Option<&Share>,
    ) -> Option<Obstacle> {
        let node = &self.nodes[id.0];
        self.lasting_obstacle(id, need)
            .or_else(|| node.closed(need))
            .or_else(|| node.occupied(&node.guaranteed, need, replaced))
    }

    /// The best of the nodes that can take the container. That is the roomiest, unless it is to be spread
    /// from others of a group, or would have to queue there.
    pub fn find(&self, need: Need<'_>, spread: Option<Group>) -> Option<NodeId> {
        let (barred, size, opportunistic) =
            (self.barred_racks(need), need.claim.size, need.rules.opportunistic);
        let is_suitable = |id| self.suits(id, need, &barred);
        // Nodes that have the same room are often neighbours.
        let mut last_rack = (0, 0);
        let mut in_rack = |rack| {
            if rack != last_rack.0 {
                last_rack =
                    (rack, spread.filter(|_| rack != 0).map_or(0, |it| self.services.of(&(it, rack))));
            }
            last_rack.1
        };
        let mut best = None;
        for pool in self.pools_for(need) {
            let rooms = if opportunistic { &pool.spare } else { &pool.unreserved };
            let mut least = None;
            for (roominess, id) in rooms.for_size(size).filter(|&(_, id)| is_suitable(id)).take(CHOICES) {
                let node = &self.nodes[id.0];
                let (would_queue, in_rack) =
                    (opportunistic && !size.fits_in(node.idle()), in_rack(node.rack));
                // It has no more room than those before it, so it would have to have fewer drawbacks.
                if least.is_some_and(|least| least <= (would_queue, 0, in_rack)) {
                    continue;
                }
                let drawbacks = (would_queue, spread.map_or(0, |group| node.holds(group)), in_rack);
                least = Some(drawbacks.min(least.unwrap_or(drawbacks)));
                best = best.max(Some((Reverse(drawbacks), roominess, id)));
                if drawbacks == Default::default() {
                    break;
                }
            }
        }
        best.map(|(.., id)| id).or_else(|| self.backfill(need))
    }

    /// The node with the least room that can take a guaranteed container.
    pub(super) fn find_tightest(&self, need: Need<'_>) -> Option<NodeId> {
        let barred = self.barred_racks(need);
        let tightest = self.pools_for(need).filter_map(|pool| {
            pool.unreserved.tightest_for(need.claim.size).find(|&id| self.suits(id, need, &barred))
        });
        let room = |id: &NodeId| {
            let Resources { gpus, millicpus, memory_bytes } = self.nodes[id.0].unreserved();
            (gpus, millicpus, memory_bytes)
        };
        tightest.min_by_key(room).or_else(|| self.backfill(need))
    }

    /// Whether a node from one of the container's pools can take it now.
    fn suits(&self, id: NodeId, need: Need<'_>, barred_racks: &[&str]) -> bool {
        let node = &self.nodes[id.0];
        self.exclusion(id, need.rules, barred_racks).is_none()
            && node.occupied(&node.guaranteed, need, None).is_none()
            && node.intrusion(need, None, self.now).is_none()
    }

    fn backfill(&self, need: Need<'_>) -> Option<NodeId> {
        let mut reserved = need.rules.time_limit.iter().flat_map(|_| &self.reserved).copied();
        reserved.find(|&id| self.obstacle(id, need, None).is_none())
    }

    /// How many nodes have the labels, and would have the room if they were empty.
    pub fn nodes_that_fit(&self, need: Need<'_>) -> u32 {
        let sizes = self.pools_for(need).flat_map(|pool| pool.sizes.iter());
        sizes.filter(|(node, _)| need.claim.size.fits_in(**node)).map(|(_, count)| count).sum()
    }

    /// The pools of the nodes that run this user's jobs, and have these labels and named resources.
    pub(super) fn pools_for<'a>(&'a self, need: Need<'a>) -> impl Iterator<Item = &'a Pool> {
        let Need { user, claim, rules } = need;
        let plain = rules.labels.is_empty() && claim.named().is_empty();
        let own = self.pools.get(user).filter(|_| !user.is_empty());
        [self.pools.get(""), own].into_iter().flatten().flat_map(move |pools| {
            let special = (!plain).then_some(&pools.by_traits).into_iter().flatten();
            let labelled =
                special.filter(|(labels, _)| rules.match_labels(labels)).flat_map(|(_, pools)| pools);
            let matching = labelled.filter(|(named, _)| has_enough(claim, named, [])).map(|(_, pool)| pool);
            plain.then_some(&pools.all).into_iter().chain(matching)
        })
    }

    fn exclusion(&self, id: NodeId, rules: &Rules, barred_racks: &[&str]) -> Option<Obstacle> {
        if rules.avoids(id) {
            Some(Obstacle::Avoided)
        } else if rules.apart_from.contains(&id) {
            Some(Obstacle::HasCopy)
        } else {
            barred_racks.contains(&&*self.nodes[id.0].offer.rack).then_some(Obstacle::SharesRack)
        }
    }

    /// The racks of the task's other copies, or none if no node outside them could ever take it.
    fn barred_racks(&self, need: Need<'_>) -> Vec<&str> {
        let copies = need.rules.apart_from.iter().map(|id| &self.nodes[id.0]);
        let (rackless, racked): (Vec<_>, Vec<_>) = copies.partition(|node| node.offer.rack.is_empty());
        let racks: Vec<_> = racked.iter().map(|node| &*node.offer.rack).collect();
        if racks.is_empty() {
            return racks;
        }
        // These are outside every rack, and still no use.
        let is_counted = |node: &&&Node| node.offer.standing.is_in_service() && node.unsuited(need).is_none();
        let taken = rackless.iter().filter(is_counted).count() as u32;
        let mut outside = 0;
        let has_choice =
            self.pools_for(need).flat_map(|pool| pool.racks.iter()).any(|((rack, size), count)| {
                outside +=
                    if need.claim.size.fits_in(*size) && !racks.contains(&&**rack) { count } else { 0 };
                outside > taken
            });
        if has_choice { racks } else { Vec::new() }
    }

    fn in_rack(&self, id: NodeId, share: &Share) -> Option<(Group, usize)> {
        Some((share.group.filter(|_| share.nature.service)?, self.nodes[id.0].rack))
    }

    fn move_to_rack(&mut self, id: NodeId, rack: &str) {
        let (node, next) = (&mut self.nodes[id.0], self.rack_numbers.len() + 1);
        if node.offer.rack == rack {
            return;
        }
        let new = if rack.is_empty() { 0 } else { *self.rack_numbers.entry(rack.to_owned()).or_insert(next) };
        let old = mem::replace(&mut node.rack, new);
        for (&group, count) in node.guaranteed.groups.iter().chain(node.opportunistic.groups.iter()) {
            for _ in 0..count.min(self.services.of(&(group, old))) {
                self.services.remove(&(group, old));
                self.services.add((group, new));
            }
        }
    }

    fn change(&mut self, id: NodeId, change: impl FnOnce(&mut Node)) {
        self.index_room(id, Rooms::remove);
        change(&mut self.nodes[id.0]);
        self.index_room(id, Rooms::add);
    }

    /// Puts an open node's room into its pools, or takes it out.
    fn index_room(&mut self, id: NodeId, change: impl Fn(&mut Rooms, NodeId, Resources)) {
        let node = &self.nodes[id.0];
        let pools =
            self.pools.get_mut(&node.offer.only_user).filter(|_| node.offer.standing == Standing::Open);
        for pool in pools.into_iter().flat_map(|pools| pools.holding(&node.offer)) {
            change(&mut pool.unreserved, id, node.unreserved());
            if self.indexes_spare {
                change(&mut pool.spare, id, node.spare());
            }
        }
    }
}

impl Pools {
    fn add(&mut self, offer: &Offer) {
        if !offer.labels.is_empty() || !offer.named.is_empty() {
            self.by_traits.entry(offer.labels.clone()).or_default().entry(offer.named.clone()).or_default();
        }
        self.holding(offer).for_each(|pool| pool.add(offer));
    }

    fn remove(&mut self, offer: &Offer) {
        self.holding(offer).for_each(|pool| pool.remove(offer));
        let Some(labelled) = self.by_traits.get_mut(&offer.labels) else { return };
        labelled.retain(|_, pool| pool.sizes.keys().len() > 0);
        if labelled.is_empty() {
            self.by_traits.remove(&offer.labels);
        }
    }

    fn holding(&mut self, offer: &Offer) -> impl Iterator<Item = &mut Pool> {
        let special = self.by_traits.get_mut(&offer.labels).and_then(|pools| pools.get_mut(&offer.named));
        [Some(&mut self.all), special].into_iter().flatten()
    }
}
