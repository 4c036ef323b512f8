//! A node's life: joining, connecting and reporting.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use heddle_protocol::{
    ContainerId, PROTOCOL, Time, clip,
    spec::{check_labels, check_name, check_named},
    token::Key,
    transport::split_address,
    wire::{ContainerStatus, NodeAccess, NodeInfo, NodeOrders, NodeReport, Welcome, claims},
};
use prost::Message;
use ring::digest::{SHA256, digest};

use super::{Connection, Core, Remote, journal::AfterCommit, leases::Lease};
use crate::{
    records::{NodeRecord, RecordKey},
    refusal::Refusal,
    scheduler::{NodeId, Offer, Share, Standing},
};

/// The most containers in a snapshot, ended ones included.
const SNAPSHOT_LIMIT: usize = 250_000;

pub struct Node {
    pub record: NodeRecord,
    /// Signs the grants and tokens that are meant for this node.
    pub key: Key,
    pub link: Link,
    pub containers: BTreeSet<ContainerId>,
    /// What ended containers still hold, for their stateful tasks to come back to.
    pub kept: BTreeMap<ContainerId, Share>,
    /// Whether the containers that it had when it began to drain have been marked as displaced.
    pub displacing: bool,
    /// The batch that last put it back in service after it was decommissioned.
    pub recommissioned_in: u64,
    /// Why it says that it is unhealthy. Empty if it does not.
    pub problem: String,
    pub lease: Lease,
    pub last_heard: Time,
    /// What its own clock said then.
    pub clock: Time,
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

    /// The host of its address, as a program would be given it.
    pub fn host(&self) -> String {
        host_of(&self.record.info.address).to_owned()
    }

    pub fn is_connected(&self) -> bool {
        matches!(self.link, Link::Ready(_))
    }

    /// How the holder of a token for this node calls it.
    pub fn access_for(&self, holder: claims::Holder) -> NodeAccess {
        NodeAccess {
            name: self.name().to_owned(),
            address: self.record.info.address.clone(),
            token: self.key.issue_token(holder),
            yarn_address: self.record.yarn_address.clone(),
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
        check_info(&info)?;
        self.check_node_not_revoked(&info.name, &info.identity)?;
        let Some(id) = self.node_once_named(&info.name) else {
            self.hosts.admit(&info)?;
            let (name, address) = (info.name.clone(), info.address.clone());
            let id = self.add_node(self.record_of_newcomer(info));
            self.note_of_node(id, "node_joined", &format!("joined from {address}"));
            self.make_member(id);
            self.renew_asks_naming(&name);
            return Ok(());
        };
        let known = &self.nodes[id.0].record;
        match (known.info.identity == info.identity && !known.forgotten, known.lost) {
            (true, _) => {}
            (false, true) => self.hosts.admit(&info)?,
            // The name may have passed to it since a backup. It keeps trying until the other is back, or lost.
            (false, false) if known.must_rejoin => return Err(Refusal::Reconnect),
            (false, false) => return Err(Refusal::NodeNameInUse(info.name)),
        }
        if known.info != info {
            self.note_cluster_change();
        }
        self.disconnect_node(id);
        self.nodes[id.0].key = self.node_key(&info);
        self.nodes[id.0].record.info = info;
        self.nodes[id.0].record.must_rejoin = false;
        // Joining again is no heartbeat, or a node manager that keeps crashing would never be lost.
        self.take_back_if_lost(id);
        self.save_node(id);
        self.follow_hosts_for(id);
        self.keep_node_waiting(id);
        Ok(())
    }

    /// A node whose name has passed to another machine must not be able to pass as that one.
    pub fn check_holds_its_name(&self, claims: &claims::Node) -> Result<(), Refusal> {
        match self.node_once_named(&claims.name) {
            Some(id) if self.nodes[id.0].record.info.identity == claims.identity => Ok(()),
            Some(_) => Err(Refusal::NodeNameInUse(claims.name.clone())),
            None => Err(Refusal::NoSuchNode { name: claims.name.clone(), hint: "it must join first".into() }),
        }
    }

    /// Opens a node's stream, in place of any that it had.
    pub fn attach_node(&mut self, claims: &claims::Node, now: Time) -> Result<Connection, Refusal> {
        self.now = now;
        let id = match self.node_of(claims) {
            Ok(id) => id,
            Err(refusal) => return self.refuse_stream(refusal),
        };
        self.disconnect_node(id);
        self.take_back_if_lost(id);
        let connection = self.open_connection(Remote::Node(id));
        self.nodes[id.0].link = Link::Reporting(connection, Vec::new());
        // It may have reported to a successor, and forgotten that in a crash.
        self.prove_lead();
        self.keep_node_waiting(id);
        match self.wants_past_of(id) {
            true => self.outbox.node(connection).tell_past = true,
            false => self.journal.after_commit(AfterCommit::Welcome(connection)),
        }
        Ok(connection)
    }

    /// The node that may open a stream with these claims.
    fn node_of(&self, claims: &claims::Node) -> Result<NodeId, Refusal> {
        self.check_node_not_revoked(&claims.name, &claims.identity)?;
        if self.must_rejoin(&claims.name) {
            let hint =
                "the cluster has been restored from a backup; start the node manager again, and it joins"
                    .into();
            return Err(Refusal::NoSuchNode { name: claims.name.clone(), hint });
        }
        let id = self.node_once_named(&claims.name).ok_or_else(|| Refusal::Cannot {
            what: format!("take `{}` back", claims.name),
            why: "the cluster no longer knows it\nhint: start its node manager again, and it joins afresh"
                .into(),
        })?;
        let known = &self.nodes[id.0].record;
        if known.info.identity != claims.identity {
            return Err(Refusal::NodeNameInUse(claims.name.clone()));
        } else if known.forgotten {
            self.hosts.admit(&known.info)?;
        }
        check_protocol(&known.info)?;
        // The last node manager's call to join may have come after this one's, and left its address.
        if ![0, claims_of(&known.info).fingerprint].contains(&claims.fingerprint) {
            let hint = "another of that name has joined since; start the node manager again".into();
            return Err(Refusal::NoSuchNode { name: claims.name.clone(), hint });
        }
        Ok(id)
    }

    pub(super) fn add_node(&mut self, record: NodeRecord) -> NodeId {
        let id = NodeId(self.nodes.len());
        self.node_names.insert(record.info.name.clone(), id);
        self.nodes.push(Node {
            key: self.node_key(&record.info),
            lease: Lease::new(&record),
            record,
            link: Link::Away,
            containers: BTreeSet::new(),
            kept: BTreeMap::new(),
            displacing: false,
            recommissioned_in: 0,
            problem: String::new(),
            last_heard: self.now,
            clock: Time::default(),
        });
        self.update_offer(id);
        id
    }

    pub(super) fn welcome(&mut self, connection: Connection) {
        if self.connections.contains_key(&connection) {
            self.outbox.node(connection).welcome = Some(Welcome {
                epoch: self.epoch,
                incarnation: connection.0,
                heartbeat_ms: self.heartbeat_interval().as_millis() as u64,
                lease_ms: self.lease_length().as_millis() as u64,
                yarn: self.yarn.front.clone(),
            });
        }
    }

    pub(super) fn on_node_report(&mut self, id: NodeId, report: NodeReport) {
        if let Some(past) = report.past {
            return self.on_past_told(id, past);
        }
        self.set_problem(id, report.problem);
        report.yarn_address.into_iter().for_each(|address| self.set_yarn_address(id, address));
        // A snapshot that never ends must not keep jobs waiting for this node for ever.
        if !report.more {
            self.on_heartbeat(id);
        }
        let node = &mut self.nodes[id.0];
        node.clock = Time(report.clock);
        match &mut node.link {
            Link::Away => return,
            Link::Ready(_) => {
                report.containers.into_iter().for_each(|status| self.on_container_status(id, status))
            }
            Link::Reporting(connection, snapshot) => {
                snapshot.extend(report.containers);
                if snapshot.len() > SNAPSHOT_LIMIT {
                    let problem = format!("may report at most {SNAPSHOT_LIMIT} containers");
                    let connection = *connection;
                    node.link = Link::Away;
                    return self
                        .close_connection(connection, Some(Refusal::BadRequest { what: "a node", problem }));
                } else if report.more {
                    return;
                }
                let (connection, snapshot) = (*connection, mem::take(snapshot));
                node.link = Link::Ready(connection);
                self.end_grace(id, connection);
                self.apply_snapshot(id, snapshot);
                self.note_if_heard(id);
                self.update_offer(id);
                self.note_if_returned(id);
                self.on_node_accounted_for(id);
            }
        }
        // Last, so that no lease thaws a container that the snapshot has us stop.
        self.renew_lease(id);
        if report.leaving {
            self.on_node_leaving(id);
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

    /// Adds to a node's orders. A node that is away gets none: its next snapshot brings them up again.
    pub(super) fn order(&mut self, id: NodeId, add: impl FnOnce(&mut NodeOrders)) {
        if let Link::Ready(connection) = self.nodes[id.0].link {
            add(self.outbox.node(connection));
        }
    }

    pub(super) fn save_node(&mut self, id: NodeId) {
        self.store_footprints();
        let node = &self.nodes[id.0];
        self.journal.put(RecordKey::Node(node.name()), &node.record);
        self.update_offer(id);
    }

    pub(super) fn update_offer(&mut self, id: NodeId) {
        let node @ Node { record: NodeRecord { info, lost, .. }, .. } = &self.nodes[id.0];
        let is_idle =
            node.lease.resting || node.lease.withheld || !self.journal.is_durable(node.recommissioned_in);
        let standing = match node.is_connected() && node.problem.is_empty() && !is_idle {
            _ if *lost => Standing::Lost,
            true => Standing::Open,
            false => Standing::Closed,
        };
        let offer = Offer {
            capacity: info.capacity.unwrap_or_default(),
            named: info.named.clone(),
            only_user: info.only_user.clone(),
            rack: info.rack.clone(),
            labels: self.labels_of(id),
            standing: self.drains.standing(id, standing),
        };
        self.scheduler.set_offer(id, offer);
        let displaced = self.drains.order_for(id).is_some();
        if mem::replace(&mut self.nodes[id.0].displacing, displaced) != displaced {
            for container in self.nodes[id.0].containers.clone() {
                self.reshare(container, |container| container.share_mut().displaced = displaced);
            }
        }
        self.drains.touch(id);
        self.census.touch(id);
        self.note_host_change(id);
    }

    fn take_back_if_lost(&mut self, id: NodeId) {
        self.recall_if_forgotten(id);
        if mem::take(&mut self.nodes[id.0].record.lost) {
            let after = if self.drains.is_decommissioned(id) {
                "and stays decommissioned"
            } else {
                "after being lost"
            };
            self.note_of_node(id, "node_back", &format!("is back {after}"));
            self.make_member(id);
        }
    }

    fn make_member(&mut self, id: NodeId) {
        self.note_cluster_change();
        self.save_node(id);
        self.watch_node(id);
    }

    fn set_problem(&mut self, id: NodeId, mut problem: String) {
        clip(&mut problem);
        if self.nodes[id.0].problem == problem {
            return;
        }
        match (self.nodes[id.0].problem.is_empty(), problem.is_empty()) {
            (_, true) => self.note_of_node(id, "node_healthy", "is healthy again"),
            (true, false) => self.note_of_node(id, "node_unhealthy", &format!("is unhealthy: {problem}")),
            (false, false) => {}
        }
        self.nodes[id.0].problem = problem;
        self.update_offer(id);
    }

    fn node_key(&self, info: &NodeInfo) -> Key {
        Key::new(&self.key.node_secret(&info.name, &info.identity))
    }
}

/// Who a node is, once it has joined.
pub fn claims_of(info: &NodeInfo) -> claims::Node {
    let sum = digest(&SHA256, &info.encode_to_vec());
    let fingerprint = sum.as_ref().first_chunk().map_or(0, |start| u64::from_le_bytes(*start));
    claims::Node { name: info.name.clone(), identity: info.identity.clone(), fingerprint }
}

pub fn host_of(address: &str) -> &str {
    address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']'])
}

fn check_protocol(info: &NodeInfo) -> Result<(), Refusal> {
    if info.protocol == PROTOCOL { Ok(()) } else { Err(Refusal::OtherProtocol(info.protocol)) }
}

fn check_info(info: &NodeInfo) -> Result<(), Refusal> {
    let bad = |what, problem| Refusal::BadRequest { what, problem };
    check_protocol(info)?;
    check_name(&info.name).map_err(|problem| bad("a node's name", problem))?;
    split_address(&info.address).map_err(|problem| bad("a node's address:", problem.to_string()))?;
    if !info.rack.is_empty() {
        check_name(&info.rack).map_err(|problem| bad("a node's rack", problem))?;
    }
    check_labels("labels", &info.labels).map_err(|problem| bad("a node's", problem.to_string()))?;
    check_named("resources", &info.named).map_err(|problem| bad("a node's", problem.to_string()))?;
    if info.identity.len() + info.address.len() + info.only_user.len() > 1000 {
        return Err(bad("a node's description", "is too long".into()));
    }
    Ok(())
}
