//! Decides which ask gets a container next, and on which node.
//!
//! Asks that compete for exactly the same room wait in one line, so a full cluster is searched once
//! for each kind of ask, not once for each job. Jobs take turns, one container at a time.

mod capacity;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use heddle_protocol::{JobId, Resources};

use self::capacity::Capacity;
pub use self::capacity::Offer;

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

/// What one container takes from its node.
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

/// So many containers of one kind.
#[derive(Clone, Debug)]
pub struct Ask {
    pub user: Arc<str>,
    pub priority: i32,
    pub claim: Claim,
    pub locality: Locality,
    pub count: u32,
}

/// One container for an ask. The caller takes the room with [`Scheduler::occupy`].
#[derive(Debug, PartialEq, Eq)]
pub struct Placement {
    pub ask: AskId,
    pub node: NodeId,
    pub claim: Claim,
}

/// Why a container has no node.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Shortfall {
    #[error("no node is running\nhint: start one with `heddle-nm --join`")]
    NoNodes,
    #[error(
        "no node runs this user's jobs\nhint: a node manager that is not root runs only those of its --user"
    )]
    NoNodesForUser,
    #[error("the nearest node has {0}\nhint: ask for less, or add a larger node")]
    TooLarge(Resources),
    #[error("no node has that much free")]
    Busy,
    #[error("every node is unhealthy or away\nhint: `heddle nodes` says why")]
    NoneOpen,
    #[error("on every node that has room, another task holds one of the ports {0:?}")]
    PortsTaken(Vec<u32>),
}

/// What makes asks compete for the same room.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Kind {
    only: Option<NodeId>,
    purpose: Purpose,
    claim: Claim,
    user: Arc<str>,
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
    /// Lines that found no room, by the one node that could help them, if there is just one.
    blocked: BTreeMap<Option<NodeId>, BTreeSet<Kind>>,
    held_by_masters: Resources,
    last_turn: Turn,
}

impl Scheduler {
    /// Adds or changes a node or, with no offer, takes it out of the cluster.
    pub fn set_offer(&mut self, node: NodeId, offer: Option<Offer>) {
        self.capacity.set_offer(node, offer);
        self.unblock(node);
    }

    pub fn occupy(&mut self, node: NodeId, claim: &Claim, purpose: Purpose) {
        self.capacity.occupy(node, claim);
        if purpose == Purpose::Master {
            self.held_by_masters = self.held_by_masters + claim.size;
        }
    }

    pub fn vacate(&mut self, node: NodeId, claim: &Claim, purpose: Purpose) {
        self.capacity.vacate(node, claim);
        if purpose == Purpose::Master {
            self.held_by_masters = self.held_by_masters - claim.size;
        }
        self.unblock(node);
    }

    pub fn used(&self, node: NodeId) -> Resources {
        self.capacity.used(node)
    }

    /// Whether a container that is on `node` can have so much more.
    pub fn can_grow(&self, node: NodeId, user: &str, more: Resources) -> bool {
        more == Resources::default() || self.capacity.has_room(node, user, &more.into())
    }

    /// Replaces an ask. A job that is already in line keeps its place.
    pub fn set_ask(&mut self, id: AskId, ask: Ask) {
        let old = self.asks.remove(&id);
        let same_place =
            old.as_ref().is_some_and(|old| (old.kind(id), old.priority) == (ask.kind(id), ask.priority));
        if let Some(old) = old.filter(|_| !same_place || ask.count == 0) {
            self.change_line(old.kind(id), |line| line.leave(id, old.priority));
        }
        if ask.count > 0 {
            if !same_place {
                let turn = self.take_turn();
                self.change_line(ask.kind(id), |line| line.join(id, ask.priority, turn));
            }
            self.asks.insert(id, ask);
        }
    }

    pub fn drop_asks(&mut self, job: JobId) {
        let asks: Vec<_> = self.asks_of(job).map(|(&id, ask)| (id, ask.clone())).collect();
        for (id, ask) in asks {
            self.set_ask(id, Ask { count: 0, ..ask });
        }
    }

    /// Whether [`Self::place`] may have something to give.
    pub fn has_work(&self) -> bool {
        !self.ready.is_empty()
    }

    /// Serves the ask whose turn it is, among those that fit.
    pub fn place(&mut self) -> Option<Placement> {
        while let Some((_, kind)) = self.ready.pop_first() {
            let id = self.lines[&kind].first_ask();
            let ask = self.asks[&id].clone();
            let Some(node) = self.choose_node(&ask, id.purpose) else {
                self.blocked.entry(kind.only).or_default().insert(kind);
                continue;
            };
            let (claim, turn) = (ask.claim.clone(), self.take_turn());
            self.change_line(kind, |line| line.send_to_back(id.job, turn));
            self.set_ask(id, Ask { count: ask.count - 1, ..ask });
            return Some(Placement { ask: id, node, claim });
        }
        None
    }

    /// The first of a job's asks that is not met, and why.
    pub fn waiting(&self, job: JobId) -> Option<(Purpose, Resources, Shortfall)> {
        let (id, ask) = self.asks_of(job).next()?;
        let Claim { size, ref ports } = ask.claim;
        let shortfall = match self.shortfall(&ask.user, size) {
            Shortfall::Busy if !self.capacity.any_open(&ask.user) => Shortfall::NoneOpen,
            Shortfall::Busy if !ports.is_empty() && self.capacity.find(&ask.user, &size.into()).is_some() => {
                Shortfall::PortsTaken(ports.clone())
            }
            shortfall => shortfall,
        };
        Some((id.purpose, size, shortfall))
    }

    /// What stands between this user and a container of this size, supposing that there is no room now.
    pub fn shortfall(&self, user: &str, size: Resources) -> Shortfall {
        let share = |has: u64, needs: u64| u128::from(has) * 1000 / u128::from(needs.max(1));
        let nearness = |node: &Resources| {
            let rest =
                share(node.millicpus.max(1), size.millicpus).min(share(node.memory_bytes, size.memory_bytes));
            (node.gpus.min(size.gpus), rest)
        };
        match self.capacity.sizes(user).map(|(node, _)| node).max_by_key(nearness) {
            None if self.capacity.total() == Resources::default() => Shortfall::NoNodes,
            None => Shortfall::NoNodesForUser,
            Some(_) if self.nodes_that_fit(user, size) > 0 => Shortfall::Busy,
            Some(nearest) => Shortfall::TooLarge(nearest),
        }
    }

    /// How many nodes would take such a container if they were empty.
    pub fn nodes_that_fit(&self, user: &str, size: Resources) -> usize {
        self.capacity.sizes(user).filter(|(node, _)| size.fits_in(*node)).map(|(_, count)| count).sum()
    }

    fn choose_node(&self, ask: &Ask, purpose: Purpose) -> Option<NodeId> {
        if purpose == Purpose::Master && !self.masters_may_grow(ask.claim.size) {
            return None;
        }
        match ask.locality {
            Locality::Prefer(node) | Locality::Only(node)
                if self.capacity.has_room(node, &ask.user, &ask.claim) =>
            {
                Some(node)
            }
            Locality::Only(_) => None,
            Locality::Prefer(_) | Locality::Anywhere => self.capacity.find(&ask.user, &ask.claim),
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
        for only in [None, Some(node)] {
            for kind in self.blocked.remove(&only).unwrap_or_default() {
                self.ready.extend(self.lines[&kind].first_turn().map(|turn| (turn, kind)));
            }
        }
    }

    /// Changes a line and marks it as worth trying.
    fn change_line(&mut self, kind: Kind, change: impl FnOnce(&mut Line)) {
        let line = self.lines.entry(kind.clone()).or_default();
        if let Some(turn) = line.first_turn() {
            self.ready.remove(&(turn, kind.clone()));
        }
        if let Some(blocked) = self.blocked.get_mut(&kind.only) {
            blocked.remove(&kind);
        }
        change(line);
        match line.first_turn() {
            Some(turn) => drop(self.ready.insert((turn, kind))),
            None => drop(self.lines.remove(&kind)),
        }
    }
}

impl Ask {
    fn kind(&self, id: AskId) -> Kind {
        let only = match self.locality {
            Locality::Only(node) => Some(node),
            Locality::Prefer(_) | Locality::Anywhere => None,
        };
        Kind { only, purpose: id.purpose, claim: self.claim.clone(), user: self.user.clone() }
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
