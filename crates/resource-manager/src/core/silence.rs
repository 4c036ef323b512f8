//! Deciding that a silent node is lost.
//!
//! When most nodes fall silent at once, the fault is more likely ours or the network's than theirs. Then
//! replacing their tasks would only do harm, so they are given up late, and a few at a time.

use std::{collections::BTreeSet, mem, time::Duration};

use heddle_protocol::{
    Time,
    units::format_duration,
    wire::{Exit, ExitReason},
};

use super::{
    Core, Milestone, Timer, containers::Container, events::CLUSTER, journal::AfterCommit, nodes::Link,
    pace::Pace,
};
use crate::{scheduler::NodeId, tally::Tally};

/// A timer that fires this late says that we were stalled, and may not have read our heartbeats.
const STALL: Duration = Duration::from_millis(200);
/// In a smaller cluster, "most nodes" is no evidence.
const LEAST_TO_DOUBT: usize = 3;
/// How many more node timeouts the first loss waits, when we doubt ourselves.
const TIMEOUTS_OF_DOUBT: u32 = 2;
/// Over how many node timeouts the rest of a large cluster is then given up.
const TIMEOUTS_TO_LOSE_ALL: u32 = 10;
/// After a restart, a cluster of this many nodes may take longer than the node timeout to be heard.
const LEAST_TO_QUEUE: usize = 100;

#[derive(Default)]
pub struct Silence {
    /// How many nodes are neither lost nor decommissioned.
    members: usize,
    /// Those that are within half a timeout of being lost, or past that.
    quiet: BTreeSet<NodeId>,
    /// Those that would be lost by now, if we did not doubt ourselves.
    overdue: BTreeSet<NodeId>,
    /// How many calls of each are waiting for our disk.
    waiting: Tally<NodeId>,
    /// While it is, no node can be welcomed back, so its silence may be our doing.
    is_store_failing: bool,
    /// When a node last sent its first snapshot since we started.
    last_return: Time,
    /// Those that would be lost by now, but for the pace.
    in_line: BTreeSet<NodeId>,
    /// Of the containers of lost nodes. It is ahead of that at which masters hear, so that each job's gather.
    pace: Pace<100, 100>,
}

impl Silence {
    fn is_widespread(&self) -> bool {
        self.members >= LEAST_TO_DOUBT && self.quiet.len() * 2 > self.members
    }

    fn remove(&mut self, id: NodeId) {
        self.members -= 1;
        self.quiet.remove(&id);
        self.overdue.remove(&id);
    }
}

impl Core {
    /// No node is given up while nothing can be stored. Afterwards, each gets a full timeout, since it may
    /// have been kept from joining.
    pub fn set_store_failing(&mut self, is_failing: bool, now: Time) {
        self.now = now;
        self.census.has_news |= self.silence.is_store_failing != is_failing;
        if mem::replace(&mut self.silence.is_store_failing, is_failing) && !is_failing {
            let watched = self.node_names.values().copied().filter(|id| !self.nodes[id.0].record.lost);
            Vec::from_iter(watched).into_iter().for_each(|id| self.expect_heartbeat(id));
        }
    }

    /// Starts to listen for a node that is new, or was lost.
    pub(super) fn watch_node(&mut self, id: NodeId) {
        self.silence.members += usize::from(!self.drains.is_decommissioned(id));
        self.expect_heartbeat(id);
    }

    /// A node that has been decommissioned may be switched off, so its silence is no evidence.
    pub(super) fn stop_counting_node(&mut self, id: NodeId) {
        if !self.nodes[id.0].record.lost {
            self.silence.remove(id);
            self.timers.set(Timer::NodeSilent(id), self.now);
        }
    }

    pub(super) fn count_node_again(&mut self, id: NodeId) {
        self.silence.members += usize::from(!self.nodes[id.0].record.lost);
    }

    /// Gives a node a full timeout from now.
    pub(super) fn expect_heartbeat(&mut self, id: NodeId) {
        self.nodes[id.0].last_heard = self.now;
        self.silence.quiet.remove(&id);
        self.silence.overdue.remove(&id);
        self.timers.set(Timer::NodeSilent(id), self.now + self.settings.node_timeout / 2);
    }

    /// Most heartbeats only note the time, and leave the timer to find that it has been overtaken.
    pub(super) fn on_heartbeat(&mut self, id: NodeId) {
        match self.silence.quiet.contains(&id) {
            true => self.expect_heartbeat(id),
            false => self.nodes[id.0].last_heard = self.now,
        }
    }

    /// A node has sent a snapshot, and has yet to be accounted for.
    pub(super) fn note_if_returned(&mut self, id: NodeId) {
        if self.is_unreported(id) {
            self.silence.last_return = self.now;
        }
    }

    /// While others are still coming back after our restart, a node may only be waiting behind them.
    fn may_be_queueing(&self, id: NodeId) -> bool {
        self.silence.members >= LEAST_TO_QUEUE
            && self.is_unreported(id)
            && self.now.since(self.silence.last_return) < self.settings.node_timeout / 2
    }

    /// A node has called, and cannot be answered until all that has been written is on disk.
    pub(super) fn keep_node_waiting(&mut self, id: NodeId) {
        self.silence.waiting.add(id);
        self.journal.after_commit(AfterCommit::Answered(id, self.now));
    }

    pub(super) fn on_node_answered(&mut self, id: NodeId, called: Time) {
        self.silence.waiting.remove(&id);
        let node = &mut self.nodes[id.0];
        if !matches!(node.link, Link::Ready(_)) {
            node.last_heard = self.now.min(node.last_heard + self.now.since(called));
        }
    }

    /// When a node may be given up, unless it is heard first.
    pub(super) fn lost_at(&self, id: NodeId) -> Time {
        let node = &self.nodes[id.0];
        let silent_since = if self.silence.waiting.of(&id) > 0 { self.now } else { node.last_heard };
        let timed_out = silent_since + self.settings.node_timeout;
        if self.has_forfeited_grace(id) { timed_out } else { timed_out.max(node.lease.out_at) }
    }

    /// A drain may have just cut short the time for which its node can stay away.
    pub(super) fn review_grace(&mut self, id: NodeId) {
        if self.nodes[id.0].lease.out_at > self.now && self.has_forfeited_grace(id) {
            self.timers.set(Timer::NodeSilent(id), self.now);
        }
    }

    /// Past the deadline of its drain, a long lease is waited out only if a task may be running under it.
    fn has_forfeited_grace(&self, id: NodeId) -> bool {
        let Some(order) = self.drains.order_for(id) else { return false };
        let may_be_leased = |it: &Container| it.pid == 0 || it.is_leased();
        let mut containers = self.nodes[id.0].containers.iter().map(|id| &self.containers[id]);
        order.decommissioned
            || (order.is_overdue(self.now) && !self.is_unreported(id) && !containers.any(may_be_leased))
    }

    pub(super) fn on_node_silent(&mut self, id: NodeId, due: Time) {
        let timeout = self.settings.node_timeout;
        let counts = !self.drains.is_decommissioned(id);
        let deadline = self.lost_at(id);
        let until_quiet = deadline.since(self.now + timeout / 2);
        if !until_quiet.is_zero() {
            return self.timers.set(Timer::NodeSilent(id), self.now + until_quiet);
        }
        self.silence.quiet.extend(counts.then_some(id));
        if deadline > self.now {
            self.timers.set(Timer::NodeSilent(id), deadline);
        } else if self.now.since(due) > STALL || self.silence.is_store_failing || self.may_be_queueing(id) {
            self.timers.set(Timer::NodeSilent(id), self.now + timeout / 4);
        } else if counts && self.silence.is_widespread() {
            self.doubt_loss(id);
        } else if let Some(later) = self.silence.pace.pause(self.now) {
            self.silence.in_line.insert(id);
            self.timers.set(Timer::LossPace, later);
        } else {
            self.silence.pace.count(self.nodes[id.0].containers.len(), self.now);
            self.lose(id);
        }
    }

    /// Each is judged afresh when its turn comes.
    pub(super) fn call_next_in_line(&mut self, due: Time) {
        if let Some(later) = self.silence.pace.pause(self.now) {
            return self.timers.set(Timer::LossPace, later);
        }
        let Some(id) = self.silence.in_line.pop_first() else { return };
        // Of two timers with the same time, the node's fires first.
        self.timers.set(Timer::NodeSilent(id), due);
        self.timers.set(Timer::LossPace, due);
    }

    pub(super) fn on_next_loss_due(&mut self) {
        if !self.silence.is_widespread() || self.silence.is_store_failing {
            // The others are back, so these may be about to be.
            return mem::take(&mut self.silence.overdue).into_iter().for_each(|id| self.expect_heartbeat(id));
        }
        let Some(id) = self.silence.overdue.pop_first() else { return };
        let timeout = self.settings.node_timeout;
        let pace = (timeout.saturating_mul(TIMEOUTS_TO_LOSE_ALL) / self.nodes.len() as u32).min(timeout / 2);
        self.timers.set(Timer::NextLoss, self.now + pace);
        match self.lost_at(id) {
            // Our own planned stop has excused it meanwhile.
            at if at > self.now => self.timers.set(Timer::NodeSilent(id), at),
            _ => self.lose(id),
        }
    }

    pub(super) fn give_up_containers(&mut self, id: NodeId) {
        let exit = Exit::because(ExitReason::NodeLost, format!("{} went silent", self.nodes[id.0].name()));
        for container in self.nodes[id.0].containers.clone() {
            self.end_container(container, exit.clone());
        }
        self.tell_losses();
        self.on_node_accounted_for(id);
    }

    fn doubt_loss(&mut self, id: NodeId) {
        self.silence.overdue.insert(id);
        if self.timers.is_set(Timer::NextLoss) {
            return;
        }
        let (wait, Silence { members, quiet, .. }) =
            (self.settings.node_timeout.saturating_mul(TIMEOUTS_OF_DOUBT), &self.silence);
        let message = format!(
            "{} of {members} nodes went silent at once, so the resource manager may be the one that is cut off; \
             it waits {} more, and then gives them up one at a time",
            quiet.len(),
            format_duration(wait)
        );
        self.note(CLUSTER, "nodes_silent", message);
        self.timers.set(Timer::NextLoss, self.now + wait);
    }

    fn lose(&mut self, id: NodeId) {
        self.silence.in_line.remove(&id);
        if self.drains.is_decommissioned(id) {
            self.note_of_node(id, "node_gone", "has gone, after it was decommissioned");
        } else {
            self.silence.remove(id);
            self.note_of_node(id, "node_lost", "is lost");
            self.milestones.push(Milestone::NodeLost);
            self.count_lost_in_drain(id);
        }
        self.disconnect_node(id);
        let node = &mut self.nodes[id.0];
        (node.record.lost, node.record.void_before) = (true, self.next_container.0);
        (node.record.excused_ms, node.lease) = Default::default();
        // At once, so that no master tries to start a system task there again.
        self.timers.set(Timer::ClusterChanged, self.now);
        self.save_node(id);
        self.journal.after_commit(AfterCommit::NodeLost(id));
    }
}
