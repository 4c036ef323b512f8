//! The resource manager's state and rules, with no I/O.
//!
//! A driver works in turns. It hands the core events and requests, each with the time, then calls
//! [`Core::finish_turn`] and carries out the effects. Memory may be ahead of the disk; whatever
//! must not be is held in the [`journal`] until its commit.

mod containers;
mod jobs;
mod journal;
mod masters;
mod nodes;
mod outbox;
mod recovery;
mod secrets;
mod task_table;
#[cfg(test)]
mod tests;
mod users;
mod views;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    mem,
    time::Duration,
};

use heddle_protocol::{
    ContainerId, JobId, Time, Timers,
    token::Key,
    wire::{MasterRequest, NodeReport},
};
use heddle_store::Batch;

use self::{
    containers::Container,
    jobs::Job,
    journal::{AfterCommit, Journal},
    nodes::Node,
};
pub use self::{
    outbox::{Connection, Outbox},
    views::{JobView, LogPlan},
};
use crate::scheduler::{NodeId, Purpose, Scheduler};

/// The most containers placed in one turn, so that a huge job cannot delay heartbeats.
const PLACEMENTS_PER_TURN: usize = 4096;

/// What an operator can set.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub node_timeout: Duration,
    /// How many finished jobs are remembered.
    pub keep_jobs: usize,
}

/// Something that happened. Requests that want an answer are methods instead.
#[derive(Debug)]
pub enum Event {
    NodeReported(Connection, NodeReport),
    MasterRequested(Connection, MasterRequest),
    Disconnected(Connection),
    /// Every batch up to this number is on disk.
    Committed(u64),
}

/// What a turn asks of the driver.
#[derive(Debug)]
pub struct Effects {
    /// To store, with its number.
    pub batch: Option<(u64, Batch)>,
    pub outbox: Outbox,
    /// Jobs whose watchers should be told.
    pub changed: BTreeSet<JobId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    NodeSilent(NodeId),
    MasterSilent(JobId),
    GrantExpired(ContainerId),
    /// A master whose job has ended should have exited by now.
    MasterLingers(ContainerId),
}

/// Who is at the other end of a connection.
#[derive(Clone, Copy, Debug)]
enum Remote {
    Node(NodeId),
    Master(JobId),
}

pub struct Core {
    settings: Settings,
    key: Key,
    epoch: u32,
    /// The time of the event or request in hand.
    now: Time,

    users: BTreeMap<String, u32>,
    /// By user, and then by name.
    secrets: BTreeMap<String, BTreeMap<String, Vec<u8>>>,
    nodes: Vec<Node>,
    node_names: BTreeMap<String, NodeId>,
    /// Nodes that may run containers from before this epoch, and have not yet said which.
    unreported: BTreeSet<NodeId>,

    jobs: BTreeMap<JobId, Job>,
    last_job: JobId,
    active: BTreeSet<JobId>,
    /// Oldest first.
    finished: VecDeque<JobId>,
    /// Every job by user and name, so the latest of a name is last.
    job_names: BTreeSet<(String, String, JobId)>,
    /// By user and submit key.
    job_keys: BTreeMap<(String, String), JobId>,

    /// Every container that holds room on a node.
    containers: BTreeMap<ContainerId, Container>,
    next_container: ContainerId,
    scheduler: Scheduler,

    connections: BTreeMap<Connection, Remote>,
    last_connection: Connection,
    timers: Timers<Timer>,
    journal: Journal,
    outbox: Outbox,
    changed: BTreeSet<JobId>,
}

impl Core {
    pub fn handle(&mut self, event: Event, now: Time) {
        self.now = now;
        match event {
            Event::NodeReported(connection, report) => {
                if let Some(&Remote::Node(node)) = self.connections.get(&connection) {
                    self.on_node_report(node, report);
                }
            }
            Event::MasterRequested(connection, request) => {
                if let Some(&Remote::Master(job)) = self.connections.get(&connection) {
                    self.on_master_request(job, request);
                }
            }
            Event::Disconnected(connection) => match self.connections.get(&connection) {
                Some(&Remote::Node(node)) => self.disconnect_node(node),
                Some(&Remote::Master(job)) => self.on_master_disconnected(job),
                None => {}
            },
            Event::Committed(number) => self.journal.committed(number),
        }
        self.act_on_commits();
    }

    /// Fires timers, places what fits, and gives up all that the turn produced.
    pub fn finish_turn(&mut self, now: Time) -> Effects {
        self.now = now;
        while let Some((due, timer)) = self.timers.pop_due(now) {
            match timer {
                Timer::NodeSilent(node) => self.on_node_silent(node, due),
                Timer::MasterSilent(job) => self.on_master_silent(job),
                Timer::GrantExpired(container) => self.revoke(container),
                Timer::MasterLingers(container) => self.stop(container),
            }
        }
        self.act_on_commits();
        for _ in 0..PLACEMENTS_PER_TURN {
            let Some(placement) = self.scheduler.place() else { break };
            match placement.ask.purpose {
                Purpose::Master => self.start_attempt(&placement),
                Purpose::Task => self.grant_to_master(&placement),
            }
        }
        Effects {
            batch: self.journal.seal(),
            outbox: mem::take(&mut self.outbox),
            changed: mem::take(&mut self.changed),
        }
    }

    /// When the next turn is due, if no event comes first.
    pub fn next_deadline(&self) -> Option<Time> {
        if self.scheduler.has_work() { Some(self.now) } else { self.timers.next() }
    }

    /// Whether the turn has written as much as one commit should hold.
    pub fn turn_is_full(&self) -> bool {
        self.journal.is_full()
    }

    /// The batch that must be on disk before anything done so far is acknowledged.
    pub fn barrier(&self) -> u64 {
        self.journal.barrier()
    }

    fn act_on_commits(&mut self) {
        while let Some(action) = self.journal.pop_durable() {
            match action {
                AfterCommit::Welcome(connection) => self.welcome(connection),
                AfterCommit::NodeLost(node) => self.give_up_containers(node),
                AfterCommit::AttemptStored(job, master) => self.on_attempt_stored(job, master),
                AfterCommit::Forget(node, container) => {
                    self.order(node, |orders| orders.forget.push(container.0))
                }
                AfterCommit::JobFinished(job) => self.announce_finish(job),
            }
        }
    }

    fn open_connection(&mut self, remote: Remote) -> Connection {
        self.last_connection.0 += 1;
        self.connections.insert(self.last_connection, remote);
        self.last_connection
    }

    fn close_connection(&mut self, connection: Connection, refusal: Option<crate::refusal::Refusal>) {
        self.connections.remove(&connection);
        self.outbox.closed.push((connection, refusal));
    }
}
