//! Decides which ask gets a container next, and on which node.
//!
//! Asks that compete for exactly the same room wait in one line, so a full cluster is searched once
//! for each kind of ask, not once for each job. Jobs take turns, one container at a time.

mod blocked;
mod capacity;
mod pool;
mod rules;
#[cfg(test)]
mod tests;

use std::{
    cmp::Ordering,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use heddle_protocol::{ContainerId, JobId, Resources};

use self::blocked::Blocked;
pub use self::{
    capacity::{Capacity, Offer, Standing},
    rules::{Group, Labels, NO_RULES, Need, Obstacle, Rules, Shortfall},
};
use crate::tally::Tally;

/// A node's place in the resource manager's tables. It lasts until the resource manager stops.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeId(pub usize);

/// What a container is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    Master,
    Task,
}

/// Where a container may go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Locality {
    Anywhere,
    Prefer(NodeId),
    Only(NodeId),
}

/// Names an ask.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AskId {
    pub job: JobId,
    pub purpose: Purpose,
    pub number: u32,
}

/// What one container needs from its node.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Claim {
    pub size: Resources,
    /// Ports that it needs by number.
    pub ports: Vec<u32>,
}

impl From<Resources> for Claim {
    fn from(size: Resources) -> Self {
        Self { size, ports: Vec::new() }
    }
}

/// What one container holds on its node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Share {
    pub claim: Claim,
    pub purpose: Purpose,
    pub group: Option<Group>,
}

impl Share {
    /// What it holds while the container that it replaces is still there.
    pub fn beyond(&self, replaced: &Self) -> Self {
        Self {
            claim: Claim { size: self.claim.size - replaced.claim.size, ports: self.claim.ports.clone() },
            purpose: self.purpose,
            group: self.group.filter(|_| self.group != replaced.group),
        }
    }
}

/// So many containers of one kind.
#[derive(Clone, Debug)]
pub struct Ask {
    pub user: Arc<str>,
    pub priority: i32,
    pub claim: Claim,
    pub locality: Locality,
    /// The number of the role that they are for.
    pub role: u32,
    pub rules: Option<Arc<Rules>>,
    pub count: u32,
}

/// One container for an ask. The caller takes the room with [`Scheduler::occupy`].
#[derive(Debug, PartialEq, Eq)]
pub struct Placement {
    pub ask: AskId,
    pub node: NodeId,
    pub share: Share,
    /// The container whose share was counted as free.
    pub replaces: Option<ContainerId>,
}

/// What makes asks compete for the same room.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Kind {
    only: Option<NodeId>,
    purpose: Purpose,
    claim: Claim,
    user: Arc<str>,
    rules: Option<Arc<Rules>>,
}

/// Smaller is sooner.
type Turn = u64;

/// The jobs that wait with asks of one kind.
#[derive(Debug, Default)]
struct Line {
    turns: BTreeSet<(Turn, JobId)>,
    /// Each job's turn, and its asks by priority.
    jobs: BTreeMap<JobId, (Turn, BTreeSet<(i32, AskId)>)>,
}

#[derive(Debug, Default)]
pub struct Scheduler {
    capacity: Capacity,
    asks: BTreeMap<AskId, Ask>,
    lines: BTreeMap<Kind, Line>,
    /// Lines worth trying, by the turn of their first job.
    ready: BTreeSet<(Turn, Kind)>,
    blocked: Blocked,
    /// Each job, once for every line that it is in.
    kinds: Tally<JobId>,
    suspended: BTreeSet<JobId>,
    held_by_masters: Resources,
    last_turn: Turn,
}

impl Scheduler {
    /// Adds or changes a node.
    pub fn set_offer(&mut self, node: NodeId, offer: Offer) {
        let old = self.capacity.set_offer(node, offer);
        let new = self.capacity.offer(node);
        let unchanged =
            new.standing != Standing::Lost && *new == Offer { standing: new.standing, ..old.clone() };
        // The last node outside some racks may have gone, or a copy's node may have changed its rack.
        if old != Offer::default() && !unchanged {
            self.blocked.keeping_apart().into_iter().for_each(|kind| self.wake(kind));
        }
        self.unblock(node);
    }

    pub fn occupy(&mut self, node: NodeId, share: &Share) {
        self.capacity.occupy(node, share);
        if share.purpose == Purpose::Master {
            self.held_by_masters = self.held_by_masters + share.claim.size;
        }
    }

    pub fn vacate(&mut self, node: NodeId, share: &Share) {
        self.capacity.vacate(node, share);
        if share.purpose == Purpose::Master {
            self.held_by_masters = self.held_by_masters - share.claim.size;
        }
        self.unblock(node);
    }

    /// For questions about what fits where.
    pub fn capacity(&self) -> &Capacity {
        &self.capacity
    }

    /// Whether a container that is on `node` can have so much more.
    pub fn can_grow(&self, node: NodeId, user: &str, more: Resources) -> bool {
        let need = Need { user, claim: &more.into(), rules: &NO_RULES };
        more == Resources::default() || self.capacity.obstacle(node, need, None).is_none()
    }

    /// Replaces an ask. A job that is already in line keeps its place.
    pub fn set_ask(&mut self, id: AskId, ask: Ask) {
        let old = self.asks.remove(&id);
        let same_place =
            old.as_ref().is_some_and(|old| (old.kind(id), old.priority) == (ask.kind(id), ask.priority));
        if let Some(old) = old.filter(|_| !same_place || ask.count == 0) {
            self.change_line(id.job, old.kind(id), |line| line.leave(id, old.priority));
        }
        if ask.count > 0 {
            if !same_place && !self.is_suspended(id) {
                let turn = self.take_turn();
                self.change_line(id.job, ask.kind(id), |line| line.join(id, ask.priority, turn));
            }
            self.asks.insert(id, ask);
        }
    }

    pub fn drop_ask(&mut self, id: AskId) {
        if let Some(ask) = self.asks.remove(&id) {
            self.change_line(id.job, ask.kind(id), |line| line.leave(id, ask.priority));
        }
    }

    pub fn drop_asks(&mut self, job: JobId) {
        let asks: Vec<_> = self.asks_of(job).map(|(&id, _)| id).collect();
        asks.into_iter().for_each(|id| self.drop_ask(id));
    }

    /// Takes a job's asks for tasks out of their lines, or puts them back.
    pub fn suspend(&mut self, job: JobId, suspended: bool) {
        if !(if suspended { self.suspended.insert(job) } else { self.suspended.remove(&job) }) {
            return;
        }
        for (id, ask) in Vec::from_iter(self.asks_of(job).map(|(&id, ask)| (id, ask.clone()))) {
            self.drop_ask(id);
            self.set_ask(id, ask);
        }
    }

    fn is_suspended(&self, ask: AskId) -> bool {
        ask.purpose == Purpose::Task && self.suspended.contains(&ask.job)
    }

    /// Whether [`Self::try_next`] may have something to give.
    pub fn has_work(&self) -> bool {
        !self.ready.is_empty() || self.blocked.has_prospects()
    }

    /// Tries the one ask whose turn it is. `replaceable` gives the share of a container that can be given
    /// a successor.
    pub fn try_next<'a>(
        &mut self,
        replaceable: impl Fn(ContainerId) -> Option<&'a Share>,
    ) -> Option<Placement> {
        self.blocked.prospects(&self.capacity).into_iter().for_each(|kind| self.wake(kind));
        let placement = self.serve(self.lines[&self.ready.first()?.1].first_ask(), replaceable);
        if placement.is_none() {
            let (turn, kind) = self.ready.pop_first()?;
            self.blocked.insert(turn, &kind);
        }
        placement
    }

    /// Serves an ask if it fits, whether or not it is its turn.
    pub fn serve<'a>(
        &mut self,
        id: AskId,
        replaceable: impl Fn(ContainerId) -> Option<&'a Share>,
    ) -> Option<Placement> {
        let ask = self.asks.get(&id).filter(|_| !self.is_suspended(id))?;
        let replaced = ask.need().rules.replaces.and_then(|(node, old)| Some((node, old, replaceable(old)?)));
        let replaced_on = |node| replaced.filter(|replaced| replaced.0 == node);
        let node = self.choose_node(ask, id.purpose, |node| Some(replaced_on(node)?.2))?;
        let group = (id.purpose == Purpose::Task).then_some(Group { job: id.job, role: ask.role });
        let share = Share { claim: ask.claim.clone(), purpose: id.purpose, group };
        let (kind, priority, is_met, last) = (ask.kind(id), ask.priority, ask.count == 1, self.take_turn());
        self.change_line(id.job, kind, |line| {
            line.send_to_back(id.job, last);
            if is_met {
                line.leave(id, priority);
            }
        });
        match is_met {
            true => drop(self.asks.remove(&id)),
            false => _ = self.asks.entry(id).and_modify(|ask| ask.count -= 1),
        }
        Some(Placement { ask: id, node, share, replaces: replaced_on(node).map(|replaced| replaced.1) })
    }

    /// In how many lines a job waits.
    pub fn kinds_of(&self, job: JobId) -> u32 {
        self.kinds.of(&job)
    }

    /// The first of a job's asks that is not met.
    pub fn waiting(&self, job: JobId) -> Option<(Purpose, &Ask)> {
        self.asks_of(job).next().map(|(id, ask)| (id.purpose, ask))
    }

    fn choose_node<'a>(
        &self,
        ask: &Ask,
        purpose: Purpose,
        replaced_on: impl Fn(NodeId) -> Option<&'a Share>,
    ) -> Option<NodeId> {
        if purpose == Purpose::Master && !self.masters_may_grow(ask.claim.size) {
            return None;
        }
        match ask.locality {
            Locality::Prefer(node) | Locality::Only(node)
                if self.capacity.obstacle(node, ask.need(), replaced_on(node)).is_none() =>
            {
                Some(node)
            }
            Locality::Only(_) => None,
            Locality::Prefer(_) | Locality::Anywhere => self.capacity.find(ask.need()),
        }
    }

    /// Masters that filled the cluster would wait for ever for their own tasks, so they get half.
    fn masters_may_grow(&self, size: Resources) -> bool {
        let grown = self.held_by_masters + size;
        self.held_by_masters == Resources::default() || (grown + grown).fits_in(self.capacity.total())
    }

    fn asks_of(&self, job: JobId) -> impl Iterator<Item = (&AskId, &Ask)> {
        let first = AskId { job, purpose: Purpose::Master, number: 0 };
        self.asks.range(first..).take_while(move |(id, _)| id.job == job)
    }

    fn take_turn(&mut self) -> Turn {
        self.last_turn += 1;
        self.last_turn
    }

    fn unblock(&mut self, node: NodeId) {
        self.blocked.helped_by(node).for_each(|kind| self.wake(kind));
    }

    fn wake(&mut self, kind: Kind) {
        if let Some(turn) = self.lines[&kind].first_turn() {
            self.blocked.remove(turn, &kind);
            self.ready.insert((turn, kind));
        }
    }

    /// Changes a job's place in a line, and marks that as worth trying.
    fn change_line(&mut self, job: JobId, kind: Kind, change: impl FnOnce(&mut Line)) {
        let line = self.lines.entry(kind.clone()).or_default();
        if let Some(turn) = line.first_turn()
            && !self.ready.remove(&(turn, kind.clone()))
        {
            self.blocked.remove(turn, &kind);
        }
        let before = line.jobs.len();
        change(line);
        match line.jobs.len().cmp(&before) {
            Ordering::Greater => _ = self.kinds.add(job),
            Ordering::Less => self.kinds.remove(&job),
            Ordering::Equal => {}
        }
        match line.first_turn() {
            Some(turn) => drop(self.ready.insert((turn, kind))),
            None => drop(self.lines.remove(&kind)),
        }
    }
}

impl Kind {
    fn need(&self) -> Need<'_> {
        Need { user: &self.user, claim: &self.claim, rules: self.rules.as_deref().unwrap_or(&NO_RULES) }
    }
}

impl Ask {
    pub fn need(&self) -> Need<'_> {
        Need { user: &self.user, claim: &self.claim, rules: self.rules.as_deref().unwrap_or(&NO_RULES) }
    }

    fn kind(&self, id: AskId) -> Kind {
        let only = match self.locality {
            Locality::Only(node) => Some(node),
            Locality::Prefer(_) | Locality::Anywhere => None,
        };
        Kind {
            only,
            purpose: id.purpose,
            claim: self.claim.clone(),
            user: self.user.clone(),
            rules: self.rules.clone(),
        }
    }
}

impl Line {
    fn first_turn(&self) -> Option<Turn> {
        self.turns.first().map(|&(turn, _)| turn)
    }

    fn first_ask(&self) -> AskId {
        let first = self.turns.first().and_then(|(_, job)| self.jobs[job].1.first());
        first.expect("empty lines and jobs without asks are removed").1
    }

    fn join(&mut self, id: AskId, priority: i32, turn: Turn) {
        let (turn, asks) = self.jobs.entry(id.job).or_insert((turn, BTreeSet::new()));
        asks.insert((priority, id));
        self.turns.insert((*turn, id.job));
    }

    fn leave(&mut self, id: AskId, priority: i32) {
        let Some((turn, asks)) = self.jobs.get_mut(&id.job) else { return };
        asks.remove(&(priority, id));
        if asks.is_empty() {
            self.turns.remove(&(*turn, id.job));
            self.jobs.remove(&id.job);
        }
    }

    fn send_to_back(&mut self, job: JobId, last: Turn) {
        let Some((turn, _)) = self.jobs.get_mut(&job) else { return };
        self.turns.remove(&(*turn, job));
        self.turns.insert((last, job));
        *turn = last;
    }
}
