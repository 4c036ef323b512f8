//! Doing what the watcher calls for, on the draining nodes where something has changed.

use std::mem;

use heddle_protocol::{
    units::plural,
    wire::{Eviction, ExitReason},
};

use super::watcher::{Logs, Presence, Sight, Step, next_step};
use crate::{
    core::{Core, containers::Container, system_roles::is_system},
    scheduler::NodeId,
};

impl Core {
    pub(in crate::core) fn review_drains(&mut self) {
        let mut any_cleared = false;
        for node in mem::take(&mut self.drains.to_review) {
            let was_cleared = self.drains.is_cleared(node);
            self.review_grace(node);
            self.advance_drain(node);
            any_cleared |= !was_cleared && self.drains.is_cleared(node);
        }
        // Whatever the steps themselves touched has been dealt with.
        self.drains.to_review.clear();
        if any_cleared {
            self.follow_cluster();
        }
    }

    /// For a node that is about to be declared lost.
    pub(in crate::core) fn count_lost_in_drain(&mut self, node: NodeId) {
        let Some(order) = self.drains.order_for(node).filter(|order| !order.decommissioned) else { return };
        if !order.expired && !order.cleared {
            if self.is_unreported(node) {
                self.add_drain_note(node, "it was lost before it said what it still ran");
            }
            self.count_killed(node);
        }
        if let containers @ 1.. = self.nodes[node.0].containers.len() {
            self.add_drain_note(node, &format!("{} may still run there", plural(containers, "container")));
        }
    }

    pub(super) fn add_drain_note(&mut self, node: NodeId, more: &str) {
        let note = &mut self.drains.of(node).record.note;
        if !note.contains(more) {
            *note += if note.is_empty() { "" } else { "; " };
            *note += more;
        }
    }

    pub(super) fn sight_of(&self, id: NodeId) -> Sight {
        let (node, drain) = (&self.nodes[id.0], &self.drains.nodes[&id]);
        let presence = match node.is_connected() {
            _ if self.is_unreported(id) => Presence::Unreported,
            _ if node.record.lost => Presence::Lost,
            true => Presence::Connected,
            false if node.record.excused_ms > 0 => Presence::Excused,
            false => Presence::Away,
        };
        let are_system = node.containers.iter().map(|id| self.is_system_task(&self.containers[id]));
        Sight {
            presence,
            work: are_system.clone().any(|is_system| !is_system),
            system_tasks: are_system.clone().any(|is_system| is_system),
            held: !drain.holders.is_empty(),
            logs: drain.logs,
        }
    }

    pub(super) fn is_system_task(&self, container: &Container) -> bool {
        let role = || self.jobs.get(&container.job?)?.spec().role(container.share.group?.role);
        role().is_some_and(is_system)
    }

    fn advance_drain(&mut self, node: NodeId) {
        while let Some(order) = self.drains.order_for(node) {
            match next_step(order, self.sight_of(node), self.now) {
                Step::Wait => return,
                Step::Expire => {
                    self.drains.of(node).record.expired = true;
                    let killed = plural(self.count_killed(node), "container");
                    let what = format!("has reached the deadline of its drain, which stops {killed}");
                    self.note_of_node(node, "node_drain_timeout", &what);
                }
                Step::StopWork => {
                    return self.evict_for_drain(node, false, "reached the deadline of its drain");
                }
                Step::Clear => {
                    self.drains.of(node).record.cleared = true;
                    self.save_drain(node);
                }
                Step::StopSystemTasks => return self.evict_for_drain(node, true, "has been drained"),
                Step::FetchLogs => self.order_last_logs(node),
                Step::Decommission => self.decommission(node),
            }
        }
    }

    /// Stops a node's system tasks, or all its other containers. Each has its whole `stop_grace`.
    fn evict_for_drain(&mut self, node: NodeId, system_tasks: bool, what: &str) {
        if !self.journal.is_durable(self.drains.nodes[&node].barrier) {
            return;
        }
        let message = format!("{} {what}", self.nodes[node.0].name());
        for id in self.nodes[node.0].containers.clone() {
            let container = &self.containers[&id];
            if self.is_system_task(container) == system_tasks && !self.is_being_stopped(container) {
                let (reason, message) = (ExitReason::Drained.into(), message.clone());
                self.evict(Eviction { container: id.0, reason, message, grace_ms: None });
            }
        }
    }

    pub(in crate::core) fn is_being_stopped(&self, container: &Container) -> bool {
        self.is_unwanted(container) || container.changes().eviction.is_some()
    }

    /// Stores that the work which is still on a node dies with it, and says how much that is.
    fn count_killed(&mut self, node: NodeId) -> usize {
        let containers = self.nodes[node.0].containers.iter().map(|id| &self.containers[id]);
        let killed = containers.filter(|it| !self.is_system_task(it) && !self.is_being_stopped(it)).count();
        self.drains.of(node).record.killed += killed as u32;
        self.save_drain(node);
        killed
    }

    fn decommission(&mut self, node: NodeId) {
        if self.drains.nodes[&node].logs != Logs::Fetched {
            let state = if self.nodes[node.0].record.lost { "lost" } else { "away" };
            self.add_drain_note(node, &format!("it is {state}, so its latest logs were not fetched"));
        }
        let homes = self.homes.count_on(node);
        if homes > 0 {
            self.add_drain_note(node, &format!("the state of {} stays on it", plural(homes, "task")));
        }
        let mut exits =
            self.drains.nodes[&node].users.iter().flat_map(|job| self.jobs[job].live.exits.values());
        let (had_exits, drain) = (exits.any(|(at, _)| *at == node), self.drains.of(node));
        (drain.record.cleared, drain.record.decommissioned, drain.record.had_exits) = (true, true, had_exits);
        let what = match &*drain.record.note {
            "" => "is decommissioned".into(),
            note => format!("is decommissioned; {note}"),
        };
        self.note_of_node(node, "node_decommissioned", &what);
        self.save_drain(node);
        self.cancel_drain_timers(node);
        self.stop_counting_node(node);
        self.drains.has_news = true;
    }
}
