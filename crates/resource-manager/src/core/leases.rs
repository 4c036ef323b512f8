//! Leases, and the planned stops that stretch them.
//!
//! A node is never declared lost while it may hold a lease. An ordinary one runs out well within the node
//! timeout, so renewing it writes nothing. Any that is longer is on disk before it is granted.

use std::{cmp::Ordering, mem, time::Duration};

use heddle_protocol::{PROTOCOL, Time, units::format_duration};

use super::{Connection, Core, Remote, Timer, journal::AfterCommit, nodes::Link};
use crate::{
    records::{NodeRecord, RecordKey},
    scheduler::NodeId,
};

const HEARTBEATS_PER_LEASE: u32 = 4;
/// The most that is allowed for a node to notice that its lease is out, and to freeze its tasks.
const FREEZING_TIME: Duration = Duration::from_secs(2);

/// What a node holds.
#[derive(Default)]
pub struct Lease {
    /// The latest `lease_until` of its present stream, by its own clock.
    until: Time,
    /// By our clock, when any that is longer than the ordinary is surely out.
    pub out_at: Time,
    /// It is given no work while the disk may say that it is excused. So the next resource manager can
    /// tell from the disk which jobs must wait for it.
    pub resting: bool,
    /// It is given none while others are, so any task is better placed elsewhere.
    pub withheld: bool,
}

impl Lease {
    pub fn new(record: &NodeRecord) -> Self {
        Self { resting: record.excused_ms > 0, ..Self::default() }
    }
}

/// How long to wait for a lease of this length to be out, on a node whose clock may run a little slow.
pub fn outlasting(lease: Duration) -> Duration {
    lease.saturating_add((lease / 3).min(FREEZING_TIME).max(lease / 100))
}

impl Core {
    /// Extends the leases that tasks depend on, for as long as we may be away. Returns how many.
    pub fn prepare_to_stop(&mut self, now: Time) -> usize {
        self.now = now;
        self.store_footprints();
        self.journal.hurry();
        let is_leased = |id| self.containers[id].is_leased();
        let nodes = self.node_names.values().copied();
        let leased: Vec<_> = nodes
            .filter(|id| self.nodes[id.0].is_connected() && self.nodes[id.0].containers.iter().any(is_leased))
            .collect();
        leased.iter().for_each(|&id| self.excuse(id));
        leased.len()
    }

    pub(super) fn lease_length(&self) -> Duration {
        self.settings.node_timeout / 4 * 3
    }

    pub(super) fn heartbeat_interval(&self) -> Duration {
        self.lease_length() / HEARTBEATS_PER_LEASE
    }

    /// Waits out what our predecessors granted, and stores what we will, before any node is welcomed.
    pub(super) fn inherit_leases(&mut self, longest_ms: u64) {
        let (longest, grace) = (Duration::from_millis(longest_ms), self.grace());
        let last_granted = self.now + self.settings.overlap;
        for node in self.nodes.iter_mut().filter(|node| !node.record.lost) {
            // A node of another release is refused until it is upgraded, which is no reason to replace its tasks.
            let to_upgrade = if node.record.info.protocol == PROTOCOL { Duration::ZERO } else { grace };
            let excused = Duration::from_millis(node.record.excused_ms).max(to_upgrade);
            node.lease.out_at = last_granted + outlasting(longest.max(excused));
        }
        match longest_ms.cmp(&(self.lease_length().as_millis() as u64)) {
            Ordering::Less => self.store_lease_length(),
            Ordering::Equal => {}
            Ordering::Greater => self.timers.set(Timer::LeasesOutlived, last_granted + outlasting(longest)),
        }
    }

    pub(super) fn store_lease_length(&mut self) {
        self.journal.put(RecordKey::LongestLease, &(self.lease_length().as_millis() as u64));
    }

    /// A busy node reports far more often than its lease needs renewing.
    pub(super) fn renew_lease(&mut self, id: NodeId) {
        let node = &self.nodes[id.0];
        let until = node.clock + self.lease_length();
        if until.since(node.lease.until) >= self.heartbeat_interval() / 2 {
            self.grant_lease(id, until, false);
        }
    }

    /// A node cuts its lease down to an ordinary one before it sends a snapshot.
    pub(super) fn end_grace(&mut self, id: NodeId, connection: Connection) {
        let node = &mut self.nodes[id.0];
        node.lease = Lease { until: Time::default(), out_at: Time::default(), ..node.lease };
        if node.lease.resting {
            node.record.excused_ms = 0;
            self.note_of_node(
                id,
                "node_back",
                "is back after a planned stop, its own or the resource manager's",
            );
            self.save_node(id);
            self.journal.after_commit(AfterCommit::GraceEnded(connection));
        }
        self.expect_heartbeat(id);
    }

    pub(super) fn on_grace_ended(&mut self, connection: Connection) {
        if let Some(&Remote::Node(id)) = self.connections.get(&connection) {
            let node = &mut self.nodes[id.0];
            node.lease.resting = node.record.excused_ms > 0;
            self.update_offer(id);
        }
    }

    pub(super) fn on_node_leaving(&mut self, id: NodeId) {
        if self.nodes[id.0].record.excused_ms == 0 {
            let what = format!("is stopping, and may stay away for {}", format_duration(self.grace()));
            self.note_of_node(id, "node_leaving", &what);
        }
        self.excuse(id);
    }

    pub(super) fn on_excuse_stored(&mut self, connection: Connection) {
        if let Some(&Remote::Node(id)) = self.connections.get(&connection) {
            let until = self.cover_grace(id);
            self.grant_lease(id, until, true);
        }
    }

    fn excuse(&mut self, id: NodeId) {
        let Link::Ready(connection) = self.nodes[id.0].link else { return };
        self.cover_grace(id);
        let (grace_ms, node) = (self.grace().as_millis() as u64, &mut self.nodes[id.0]);
        (node.record.excused_ms, node.lease.resting) = (grace_ms, true);
        self.save_node(id);
        self.journal.after_commit(AfterCommit::Excused(connection));
    }

    /// Keeps a node from being lost for the grace after its last report. Returns that time by its clock.
    fn cover_grace(&mut self, id: NodeId) -> Time {
        let (grace, node) = (self.grace(), &mut self.nodes[id.0]);
        node.lease.out_at = node.last_heard + outlasting(grace);
        node.clock + grace
    }

    fn grant_lease(&mut self, id: NodeId, until: Time, excused: bool) {
        let withheld = self.withholds_lease_of(id);
        // While we listen every node is without, and only for a moment.
        let is_alone = withheld && !self.is_listening();
        if mem::replace(&mut self.nodes[id.0].lease.withheld, is_alone) != is_alone {
            self.update_offer(id);
        }
        let until = if withheld { Time::default() } else { until };
        self.nodes[id.0].lease.until = until;
        self.order(id, |orders| (orders.lease_until, orders.excused) = (until.0, orders.excused || excused));
    }

    pub(super) fn grace(&self) -> Duration {
        self.settings.restart_grace.max(self.lease_length())
    }
}
