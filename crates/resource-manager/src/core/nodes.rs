//! A node's life: joining, connecting, going silent and being lost.

use std::{collections::BTreeSet, mem, time::Duration};

use heddle_protocol::{
    ContainerId, Time, clip,
    spec::check_name,
    token::Key,
    transport::split_address,
    wire::{
        ContainerStatus, Exit, ExitReason, NodeAccess, NodeInfo, NodeOrders, NodeReport, Welcome, claims,
    },
};

use super::{Connection, Core, Remote, Timer, journal::AfterCommit};
use crate::{
    records::{NodeRecord, RecordKey},
    refusal::Refusal,
    scheduler::{NodeId, Offer},
};

/// A node may miss all but one of these before it is lost.
const HEARTBEATS_PER_TIMEOUT: u32 = 4;
/// A timer that fires this late says that we were stalled, and may not have read our heartbeats.
const STALL: Duration = Duration::from_millis(200);

pub struct Node {
    pub record: NodeRecord,
    /// Signs the grants and tokens that are meant for this node.
    pub key: Key,
    pub link: Link,
    pub containers: BTreeSet<ContainerId>,
    /// Why it says that it is unhealthy. Empty if it does not.
    pub problem: String,
    last_heard: Time,
    /// What its own clock said then.
    clock: Time,
}

pub enum Link {
    Away,
    /// Connected, with this much of its snapshot sent.
    Reporting(Connection, Vec<ContainerStatus>),
    Ready(Connection),
}

impl Node {
    pub fn name(&self) -> &str {
        &self.record.info.name
    }

    /// How the holder of a token for this node calls it.
    pub fn access_for(&self, holder: claims::Holder) -> NodeAccess {
        NodeAccess {
            name: self.name().to_owned(),
            address: self.record.info.address.clone(),
            token: self.key.issue_token(holder),
        }
    }

    /// What the node's clock says at our `time`.
    pub fn clock_at(&self, time: Time) -> Time {
        self.clock + time.since(self.last_heard)
    }
}

impl Core {
    /// Admits a node, or notes what has changed about one that restarted.
    pub fn join(&mut self, info: NodeInfo, now: Time) -> Result<(), Refusal> {
        self.now = now;
        let bad = |what, problem| Refusal::BadRequest { what, problem };
        check_name(&info.name).map_err(|problem| bad("a node's name", problem))?;
        split_address(&info.address).map_err(|problem| bad("a node's address:", problem.to_string()))?;
        if info.identity.len() + info.address.len() + info.only_user.len() > 1000 {
            return Err(bad("a node's description", "is too long".into()));
        }
        let id = match self.node_names.get(&info.name) {
            None => self.add_node(NodeRecord { info, ..NodeRecord::default() }),
            Some(&id) => {
                let known = &self.nodes[id.0].record;
                if known.info.identity != info.identity && !known.lost {
                    return Err(Refusal::NodeNameInUse(info.name));
                }
                self.disconnect_node(id);
                self.nodes[id.0].key = self.node_key(&info);
                self.nodes[id.0].record.info = info;
                id
            }
        };
        self.make_member(id);
        Ok(())
    }

    /// Opens a node's stream, in place of any that it had.
    pub fn attach_node(&mut self, claims: &claims::Node, now: Time) -> Result<Connection, Refusal> {
        self.now = now;
        let id = self.node_names.get(&claims.name).copied();
        let id = id.filter(|id| self.nodes[id.0].record.info.identity == claims.identity);
        let id = id.ok_or_else(|| Refusal::NodeNameInUse(claims.name.clone()))?;
        self.disconnect_node(id);
        if self.nodes[id.0].record.lost {
            self.make_member(id);
        }
        let connection = self.open_connection(Remote::Node(id));
        self.nodes[id.0].link = Link::Reporting(connection, Vec::new());
        self.journal.after_commit(AfterCommit::Welcome(connection));
        Ok(connection)
    }

    pub(super) fn add_node(&mut self, record: NodeRecord) -> NodeId {
        let id = NodeId(self.nodes.len());
        self.node_names.insert(record.info.name.clone(), id);
        self.nodes.push(Node {
            key: self.node_key(&record.info),
            record,
            link: Link::Away,
            containers: BTreeSet::new(),
            problem: String::new(),
            last_heard: self.now,
            clock: Time::default(),
        });
        self.update_offer(id);
        id
    }

    /// Gives a node a full timeout from now.
    pub(super) fn expect_heartbeat(&mut self, id: NodeId) {
        self.nodes[id.0].last_heard = self.now;
        self.timers.set(Timer::NodeSilent(id), self.now + self.settings.node_timeout);
    }

    pub(super) fn welcome(&mut self, connection: Connection) {
        if self.connections.contains_key(&connection) {
            let heartbeat_ms = self.heartbeat_interval().as_millis() as u64;
            let welcome = Welcome { epoch: self.epoch, incarnation: connection.0, heartbeat_ms };
            self.outbox.node(connection).welcome = Some(welcome);
        }
    }

    pub(super) fn on_node_report(&mut self, id: NodeId, mut report: NodeReport) {
        clip(&mut report.problem);
        if self.nodes[id.0].problem != report.problem {
            tracing::warn!(
                node = self.nodes[id.0].name(),
                problem = report.problem,
                "node's health has changed"
            );
            self.nodes[id.0].problem = report.problem;
            self.update_offer(id);
        }
        let node = &mut self.nodes[id.0];
        (node.last_heard, node.clock) = (self.now, Time(report.clock));
        match &mut node.link {
            Link::Away => {}
            Link::Ready(_) => {
                report.containers.into_iter().for_each(|status| self.on_container_status(id, status))
            }
            Link::Reporting(connection, snapshot) => {
                snapshot.extend(report.containers);
                if !report.more {
                    let snapshot = mem::take(snapshot);
                    node.link = Link::Ready(*connection);
                    tracing::info!(node = node.name(), containers = snapshot.len(), "node is ready");
                    self.apply_snapshot(id, snapshot);
                    self.update_offer(id);
                    self.on_node_accounted_for(id);
                }
            }
        }
    }

    pub(super) fn disconnect_node(&mut self, id: NodeId) {
        if let Link::Reporting(connection, _) | Link::Ready(connection) =
            mem::replace(&mut self.nodes[id.0].link, Link::Away)
        {
            self.close_connection(connection, Some(Refusal::Reconnect));
            self.update_offer(id);
        }
    }

    pub(super) fn on_node_silent(&mut self, id: NodeId, due: Time) {
        // Heartbeats only note the time, so the timer has usually been overtaken.
        let deadline = self.nodes[id.0].last_heard + self.settings.node_timeout;
        if deadline > self.now {
            return self.timers.set(Timer::NodeSilent(id), deadline);
        }
        if self.now.since(due) > STALL {
            return self.timers.set(Timer::NodeSilent(id), self.now + self.heartbeat_interval());
        }
        tracing::warn!(node = self.nodes[id.0].name(), "node is lost");
        self.disconnect_node(id);
        let record = &mut self.nodes[id.0].record;
        (record.lost, record.void_before) = (true, self.next_container.0);
        self.save_node(id);
        self.journal.after_commit(AfterCommit::NodeLost(id));
    }

    pub(super) fn give_up_containers(&mut self, id: NodeId) {
        let exit = Exit::because(ExitReason::NodeLost, format!("{} went silent", self.nodes[id.0].name()));
        for container in self.nodes[id.0].containers.clone() {
            self.end_container(container, exit.clone());
        }
        self.on_node_accounted_for(id);
    }

    /// Adds to a node's orders. A node that is away gets none: its next snapshot brings them up again.
    pub(super) fn order(&mut self, id: NodeId, add: impl FnOnce(&mut NodeOrders)) {
        if let Link::Ready(connection) = self.nodes[id.0].link {
            add(self.outbox.node(connection));
        }
    }

    fn make_member(&mut self, id: NodeId) {
        self.nodes[id.0].record.lost = false;
        self.save_node(id);
        // Joining again is no heartbeat, or a node manager that keeps crashing would never be lost.
        if !self.timers.is_set(Timer::NodeSilent(id)) {
            self.expect_heartbeat(id);
        }
    }

    fn save_node(&mut self, id: NodeId) {
        let node = &self.nodes[id.0];
        self.journal.put(RecordKey::Node(node.name()), &node.record);
        self.update_offer(id);
    }

    fn update_offer(&mut self, id: NodeId) {
        let Node { record, link, problem, .. } = &self.nodes[id.0];
        let offer = (!record.lost).then(|| Offer {
            capacity: record.info.capacity.unwrap_or_default(),
            only_user: record.info.only_user.clone(),
            open: matches!(link, Link::Ready(_)) && problem.is_empty(),
        });
        self.scheduler.set_offer(id, offer);
    }

    fn node_key(&self, info: &NodeInfo) -> Key {
        Key::new(&self.key.node_secret(&info.name, &info.identity))
    }

    fn heartbeat_interval(&self) -> Duration {
        self.settings.node_timeout / HEARTBEATS_PER_TIMEOUT
    }
}
