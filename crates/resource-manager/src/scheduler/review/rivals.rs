//! The asks that a review has come past, and that still wait. Nothing that they could use is reserved for
//! one behind them, or a reservation would be a way round fairness.

use std::collections::BTreeMap;

use crate::scheduler::{
    AskId, NodeId, Obstacle, Scheduler,
    queues::{Limit, QueueId},
};

/// The most rivals that are looked into, of those that could go to many nodes.
const RIVAL_LIMIT: usize = 32;

#[derive(Default)]
pub struct Rivals {
    anywhere: Vec<AskId>,
    /// Those that are left out of that. They still count in their own queues, where other queues' rivals may not.
    by_queue: BTreeMap<QueueId, Vec<AskId>>,
    by_node: BTreeMap<NodeId, AskId>,
    by_limit: BTreeMap<Limit, AskId>,
}

impl Rivals {
    pub fn add(&mut self, scheduler: &Scheduler, id: AskId) {
        if let Some(node) = scheduler.asks[&id].ask.only() {
            if scheduler.could_use(id, node) {
                self.by_node.entry(node).or_insert(id);
            }
        } else if self.anywhere.len() < RIVAL_LIMIT && !self.want_all_nodes_of(scheduler, id) {
            self.anywhere.push(id);
        } else {
            let own = self.by_queue.entry(scheduler.accounts[&id.job].queue).or_default();
            own.extend((own.len() < RIVAL_LIMIT).then_some(id));
        }
    }

    /// Those that could go to many nodes, and that this ask has to give way to.
    fn ahead_of(&self, scheduler: &Scheduler, id: AskId) -> impl Iterator<Item = AskId> {
        let own = self.by_queue.get(&scheduler.accounts[&id.job].queue).into_iter().flatten();
        own.chain(self.anywhere.iter().filter(move |&&rival| scheduler.keeps_ahead(rival, id))).copied()
    }

    /// Adds an ask that waits for a limit, and says whether it has the best claim to what that lets through.
    pub fn add_under(&mut self, scheduler: &Scheduler, limit: &Limit, id: AskId) -> bool {
        let first = *self.by_limit.entry(limit.clone()).or_insert(id);
        first == id || !scheduler.keeps_ahead(first, id)
    }

    /// Whether one that this ask has to give way to could use a node.
    pub fn of(&self, scheduler: &Scheduler, id: AskId) -> impl Fn(NodeId) -> bool {
        let ahead = Vec::from_iter(self.ahead_of(scheduler, id));
        move |node| {
            self.by_node.get(&node).is_some_and(|&rival| scheduler.keeps_ahead(rival, id))
                || ahead.iter().any(|&rival| scheduler.could_use(rival, node))
        }
    }

    /// Whether it is plain, with no look at any node, that they could use every one that this ask could.
    pub fn want_all_nodes_of(&self, scheduler: &Scheduler, id: AskId) -> bool {
        let parts = |id: AskId| (&scheduler.asks[&id].ask, &scheduler.accounts[&id.job].terms.user);
        let (ask, user) = parts(id);
        self.ahead_of(scheduler, id).any(|rival| {
            let (rival, its_user) = parts(rival);
            let rules = rival.rules();
            rival.claim.size.fits_in(ask.claim.size)
                && (user == its_user || !scheduler.capacity.knows_user(user))
                && rival.claim == rival.claim.size.into()
                && rules.max_per_node.is_none()
                && !rules.are_personal()
                && rules.match_labels(&ask.rules().labels)
        })
    }
}

impl Scheduler {
    /// Whether an ask could have a node, once the batch tasks there have ended.
    pub(super) fn could_use(&self, id: AskId, node: NodeId) -> bool {
        let (need, it) =
            (self.asks[&id].ask.need(&self.accounts[&id.job].terms.user), self.capacity.node(node));
        need.claim.size.fits_in(it.offer.capacity - it.lasting)
            && matches!(self.capacity.obstacle_to_owner(node, need, None), None | Some(Obstacle::Full(_)))
    }

    /// Whether an ask that is ahead of another has been so all along. It has not if the other's queue has had
    /// a turn since that began to wait, and spent it on something that fitted.
    fn keeps_ahead(&self, rival: AskId, id: AskId) -> bool {
        let fork = self.queues.fork(self.accounts[&id.job].queue, self.accounts[&rival.job].queue);
        fork.is_none_or(|(its_own, _)| self.queues[its_own].last_served <= self.asks[&id].turn)
    }
}
