//! What has befallen each node, and whether it deserved to be declared lost.

use std::{mem, ops::Range, time::Duration};

use heddle_protocol::{ContainerId, Time};

use super::{Judge, Promise, jobs::History};
use crate::{
    dice::{MILLI, SECOND},
    env::Host,
    following::ASKING_AGAIN,
};

/// How long a node that can be heard again may take over that: a wait to reconnect, and some messages.
const COMING_BACK: Duration = Duration::from_millis(1200);

#[derive(Clone, Default)]
pub struct Node {
    last_heard: Time,
    /// The latest that it has been welcomed in.
    epoch: u32,
    /// It has been stopped on purpose, and was told that it may stay away.
    is_excused: bool,
    /// It was declared lost after any earlier container was granted.
    pub void_before: u64,

    pub is_drained: bool,
    /// It has neither daemon to enforce its lease, and when that was last so.
    pub is_unguarded: bool,
    pub unguarded_at: Option<Time>,
}

/// Something kept two hosts from hearing each other. They are the same if that one could hear nobody.
pub struct Outage {
    hosts: [Host; 2],
    time: Range<Time>,
}

impl Judge {
    pub fn on_granted(&mut self, container: u64) {
        self.next_container = self.next_container.max(ContainerId(container).next());
    }

    /// A successor takes a node's snapshot for all that it runs, and for the end of its earlier leases.
    pub fn on_node_serving(&mut self, node: usize, epoch: u32) {
        let last = mem::replace(&mut self.nodes[node].epoch, epoch);
        if epoch < last {
            self.object(Promise::Fences, format!("n{node} goes back from epoch {last} to {epoch}"));
        }
    }

    pub fn on_node_heard(&mut self, epoch: u32, node: usize) {
        if epoch == self.epoch {
            self.nodes[node].last_heard = self.now;
        }
    }

    pub fn on_outage(&mut self, host: Host, lasting: Duration) {
        self.on_cut([host; 2], lasting);
    }

    pub fn on_cut(&mut self, hosts: [Host; 2], lasting: Duration) {
        self.outages.push(Outage { hosts, time: self.now..self.now + lasting });
    }

    pub fn on_node_excused(&mut self, node: usize) {
        self.nodes[node].is_excused = true;
    }

    pub fn on_node_manager_started(&mut self, node: usize) {
        self.nodes[node].is_excused = false;
    }

    pub fn set_guarded(&mut self, node: usize, is_guarded: bool) {
        if mem::replace(&mut self.nodes[node].is_unguarded, !is_guarded) {
            self.nodes[node].unguarded_at = Some(self.now);
        }
    }

    /// What a deposed resource manager concludes is never stored, and so excuses nothing.
    pub fn on_node_lost(&mut self, epoch: u32, index: usize) {
        if epoch < self.epoch {
            return;
        }
        let (node, timeout) = (&self.nodes[index], self.settings.node_timeout);
        // Less what the clocks may drift.
        let allowed =
            if node.is_excused && !node.is_drained { self.settings.restart_grace - SECOND } else { timeout };
        let (silent, allowed) = (self.now.since(node.last_heard), allowed - allowed / 100);
        let is_concerned = |host| host == Host::Node(index) || Some(host) == self.leader;
        let outages = self.outages.iter().filter(|outage| outage.hosts.into_iter().all(is_concerned));
        let trouble: Duration = outages
            .map(|Outage { time, .. }| time.end.min(self.now).since(time.start.max(node.last_heard)))
            .sum();
        let finding_leader = if self.settings.overlap.is_zero() { Duration::ZERO } else { ASKING_AGAIN };
        let heartbeat = timeout * 3 / 16 + 10 * MILLI;
        if silent < allowed {
            self.object(Promise::SparesTasks, format!("n{index} is declared lost after only {silent:?}"));
        } else if trouble + heartbeat + finding_leader + COMING_BACK < timeout {
            self.object(
                Promise::SparesTasks,
                format!("n{index} is declared lost for {trouble:?} of trouble"),
            );
        }
        self.check_lease_is_out(index);
        self.tally.nodes_lost += 1;
        self.nodes[index].void_before = self.next_container.0;
        self.on_machine_died(index);
    }

    pub fn on_machine_died(&mut self, node: usize) {
        self.tasks_of(node).for_each(|task| task.lost_a_node = true);
    }

    pub fn on_exits_lost(&mut self, node: usize) {
        self.tasks_of(node).for_each(|task| task.lost_a_keeper = true);
    }

    pub fn on_launches_unstored(&mut self, is_stored: impl Fn(ContainerId) -> bool, node: usize) {
        for run in self.runs.values().filter(|run| run.node == node && !is_stored(run.container)) {
            self.submissions[run.command.submission].tasks.entry(run.task).or_default().was_unstored = true;
        }
    }

    pub fn on_draining(&mut self, node: usize) {
        self.nodes[node].is_drained = true;
        self.tasks_of(node).for_each(|task| task.was_displaced = true);
    }

    fn tasks_of(&mut self, node: usize) -> impl Iterator<Item = &mut History> {
        let tasks = self.submissions.iter_mut().flat_map(|submission| submission.tasks.values_mut());
        tasks.filter(move |task| task.nodes.contains(&node))
    }
}
