//! Orders to drain nodes, and to put them back in service.
//!
//! - `watcher` says where a drain stands and what it calls for, and `steps` does that.
//! - `users` keeps the jobs that hold a node, and tells their masters.
//! - `logs` chooses the logs to fetch, and `views` says what a drain waits for.

mod logs;
mod steps;
mod users;
mod views;
mod watcher;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use heddle_protocol::{
    JobId, Time,
    settings::nearest,
    spec::NAME_LIMIT,
    units::format_duration,
    wire::{DrainRequest, ExitReason, claims},
};

pub use self::logs::LogOrder;
use self::watcher::Logs;
use super::{
    Core, Timer,
    journal::AfterCommit,
    users::{name_of, require_admin},
};
use crate::{
    records::{DrainRecord, RecordKey},
    refusal::Refusal,
    scheduler::{NodeId, Standing},
};

/// The most nodes that one request names.
const NAMES_LIMIT: usize = 100_000;
/// A drain that lasts this long fetches the logs of finished jobs while it waits.
const EARLY_LOGS: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Drains {
    /// The nodes that are draining or decommissioned.
    pub nodes: BTreeMap<NodeId, Drain>,
    /// Each active job with each of those nodes that it has used. It is their `users`, by job.
    pub by_job: BTreeSet<(JobId, NodeId)>,
    /// Those to look at when the turn ends.
    pub to_review: BTreeSet<NodeId>,
    pub log_orders: Vec<LogOrder>,
    /// In this turn a drain has ended, or has ordered logs.
    pub has_news: bool,
}

#[derive(Default)]
pub struct Drain {
    pub record: DrainRecord,
    /// The batch that holds the latest change to the record.
    pub barrier: u64,
    /// The active jobs that have had a container on the node, or have a home there.
    pub users: BTreeSet<JobId>,
    /// Those of them that have not let go.
    pub holders: BTreeSet<JobId>,
    pub logs: Logs,
}

/// How a node is to be drained.
#[derive(Clone, Copy, Debug, Default)]
pub struct Terms {
    pub timeout_ms: Option<u64>,
    pub in_place: bool,
    pub by_hosts: bool,
}

impl Drains {
    pub fn order_for(&self, node: NodeId) -> Option<&DrainRecord> {
        self.nodes.get(&node).map(|drain| &drain.record)
    }

    pub fn is_decommissioned(&self, node: NodeId) -> bool {
        self.order_for(node).is_some_and(|order| order.decommissioned)
    }

    /// Whether even system tasks are to stay off a node.
    pub fn is_cleared(&self, node: NodeId) -> bool {
        self.order_for(node).is_some_and(|order| order.cleared)
    }

    /// What a drain makes of the standing that a node would otherwise have.
    pub fn standing(&self, node: NodeId, otherwise: Standing) -> Standing {
        match (self.order_for(node), otherwise) {
            (None, _) | (_, Standing::Lost) => otherwise,
            (Some(DrainRecord { expired: false, cleared: false, .. }), Standing::Open) => Standing::Draining,
            (Some(_), _) => Standing::OutOfService,
        }
    }

    /// Something has changed on a node, which matters if it is draining.
    pub fn touch(&mut self, node: NodeId) {
        if self.order_for(node).is_some_and(|order| !order.decommissioned) {
            self.to_review.insert(node);
        }
    }

    pub fn of(&mut self, node: NodeId) -> &mut Drain {
        self.nodes.get_mut(&node).expect("the caller has seen that the node has a drain")
    }
}

impl Core {
    /// Closes all the nodes at once, or changes the terms of those that are already draining.
    pub fn drain(
        &mut self,
        caller: &claims::Client,
        request: &DrainRequest,
        now: Time,
    ) -> Result<(), Refusal> {
        self.now = now;
        require_admin(caller)?;
        let nodes = self.find_some_nodes(&request.nodes)?;
        if let Some(node) =
            nodes.iter().find(|&&node| !request.in_place && self.has_state_left_in_place(node))
        {
            let name = self.nodes[node.0].name();
            let hint = format!("hint: add --in-place, or `heddle undrain {name}` first");
            let why = format!("tasks have been stopped in place there\n{hint}");
            return Err(Refusal::Cannot { what: format!("move the state off {name}"), why });
        }
        let terms = Terms { timeout_ms: request.timeout_ms, in_place: request.in_place, by_hosts: false };
        self.order_drains(nodes.into_iter().map(|node| (node, terms)), name_of(caller));
        Ok(())
    }

    pub fn undrain(&mut self, caller: &claims::Client, names: &[String], now: Time) -> Result<(), Refusal> {
        self.now = now;
        require_admin(caller)?;
        let nodes = self.find_some_nodes(names)?;
        let mut infos = nodes.iter().map(|node| &self.nodes[node.0].record.info);
        if let Some(info) = infos.find(|info| self.hosts.excludes(info)) {
            let why = "the host lists exclude it\nhint: change them, and `heddle hosts apply`".into();
            return Err(Refusal::Cannot { what: format!("put {} back in service", info.name), why });
        }
        self.call_off_drains(nodes, name_of(caller));
        Ok(())
    }

    /// The nodes with these names, each once, if there are all of them.
    pub(super) fn find_nodes(&self, names: &[String]) -> Result<BTreeSet<NodeId>, Refusal> {
        if names.len() > NAMES_LIMIT {
            let problem = format!("may name at most {NAMES_LIMIT} nodes");
            return Err(Refusal::BadRequest { what: "a request", problem });
        }
        names.iter().map(|name| self.find_node(name)).collect()
    }

    pub(super) fn find_node(&self, name: &str) -> Result<NodeId, Refusal> {
        self.node_names.get(name).copied().ok_or_else(|| {
            let name = &name[..name.floor_char_boundary(2 * NAME_LIMIT)];
            let hint = match nearest(name, self.node_names.keys().map(String::as_str)) {
                Some(nearest) => format!("the nearest is `{nearest}`; `heddle nodes` shows them all"),
                None => "no node has joined the cluster".into(),
            };
            Refusal::NoSuchNode { name: name.to_owned(), hint }
        })
    }

    pub(super) fn order_drains(&mut self, orders: impl IntoIterator<Item = (NodeId, Terms)>, by: &str) {
        let (mut begun, mut changed) = (BTreeSet::new(), Vec::new());
        for (node, Terms { timeout_ms, in_place, by_hosts }) in orders {
            let old = self.drains.order_for(node).cloned();
            let new = match old.clone() {
                None => DrainRecord {
                    ordered_at: self.now.0,
                    timeout_ms,
                    in_place,
                    by_hosts,
                    ..Default::default()
                },
                Some(old) if old.decommissioned => DrainRecord { by_hosts, ..old },
                Some(old) => DrainRecord { timeout_ms, in_place, by_hosts, ..old },
            };
            if old.as_ref() == Some(&new) {
                continue;
            }
            let terms = describe(&new);
            self.take_up_drain(node, new);
            self.save_drain(node);
            match old {
                None => {
                    self.note_of_node(node, "node_draining", &format!("is draining for {by}, {terms}"));
                    self.review_masters_on(node);
                    begun.insert(node);
                }
                Some(old) if !old.decommissioned && describe(&old) != terms => {
                    self.note_of_node(node, "node_draining", &format!("is now draining for {by} {terms}"));
                    changed.push(node);
                }
                Some(_) => {}
            }
        }
        self.find_users_of(&begun);
        changed.extend(begun);
        self.tell_users_of(&changed, false);
    }

    pub(super) fn call_off_drains(&mut self, mut nodes: BTreeSet<NodeId>, by: &str) {
        nodes.retain(|node| self.drains.nodes.contains_key(node));
        let nodes = Vec::from_iter(nodes);
        nodes.iter().for_each(|node| self.journal.delete(RecordKey::Drain(self.nodes[node.0].name())));
        self.tell_users_of(&nodes, true);
        for node in nodes {
            let Some(drain) = self.drains.nodes.remove(&node) else { continue };
            drain.users.into_iter().for_each(|job| _ = self.drains.by_job.remove(&(job, node)));
            self.drains.has_news = true;
            self.cancel_drain_timers(node);
            if drain.record.decommissioned {
                self.count_node_again(node);
                self.nodes[node.0].recommissioned_in = self.journal.barrier();
                self.journal.after_commit(AfterCommit::Recommissioned(node));
            }
            // A node that is away has not been told yet.
            for id in &self.nodes[node.0].containers {
                self.containers.change(*id, |container| {
                    container.changes_mut().eviction.take_if(|it| it.reason() == ExitReason::Drained);
                });
            }
            self.note_of_node(node, "node_undrained", &format!("is put back in service by {by}"));
            self.update_offer(node);
            self.review_masters_on(node);
            self.note_cluster_change();
        }
    }

    /// Follows an order that is new, has changed or was stored.
    pub(super) fn take_up_drain(&mut self, node: NodeId, order: DrainRecord) {
        self.cancel_drain_timers(node);
        if !order.decommissioned {
            order.deadline().into_iter().for_each(|at| self.timers.set(Timer::DrainDeadline(node), at));
            self.timers.set(Timer::EarlyLogs(node), self.now + EARLY_LOGS);
        }
        self.drains.nodes.entry(node).or_default().record = order;
        self.update_offer(node);
    }

    pub(super) fn cancel_drain_timers(&mut self, node: NodeId) {
        self.timers.cancel(Timer::DrainDeadline(node));
        self.timers.cancel(Timer::EarlyLogs(node));
    }

    pub(super) fn save_drain(&mut self, node: NodeId) {
        self.put_drain(node);
        self.drains.of(node).barrier = self.journal.barrier();
        self.journal.after_commit(AfterCommit::DrainStored(node));
        self.update_offer(node);
    }

    pub(super) fn redate_drains(&mut self) {
        Vec::from_iter(self.drains.nodes.keys().copied()).into_iter().for_each(|node| self.put_drain(node));
    }

    /// It is dated by the wall clock, which a successor starts from, though ours may have parted from that.
    fn put_drain(&mut self, node: NodeId) {
        let mut record = self.drains.of(node).record.clone();
        record.ordered_at = record.ordered_at.saturating_add_signed(self.wall_ahead);
        self.journal.put(RecordKey::Drain(self.nodes[node.0].name()), &record);
    }

    fn find_some_nodes(&self, names: &[String]) -> Result<BTreeSet<NodeId>, Refusal> {
        if names.is_empty() {
            return Err(Refusal::BadRequest { what: "the request", problem: "names no node".into() });
        }
        self.find_nodes(names)
    }
}

fn describe(order: &DrainRecord) -> String {
    let timeout = order.timeout_ms.map(|timeout| format_duration(Duration::from_millis(timeout)));
    let timeout = timeout.map_or("with no timeout".into(), |timeout| format!("with a timeout of {timeout}"));
    if order.in_place { format!("in place and {timeout}") } else { timeout }
}
