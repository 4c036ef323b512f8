//! The resource manager's state and rules, with no I/O.
//!
//! A driver works in turns. It hands the core events and requests, each with the time, then calls
//! [`Core::finish_turn`] and carries out the effects. Memory may be ahead of the disk; whatever
//! must not be is held in the [`journal`] until its commit.

#![deny(clippy::disallowed_types)]

mod access;
mod actions;
mod admission;
mod applications;
mod asks;
mod audit;
mod census;
mod container_table;
mod containers;
mod dependencies;
mod diagnostics;
mod drains;
mod events;
mod explanation;
mod figures;
mod footprints;
mod forgotten_nodes;
mod history;
mod homes;
mod hosts;
mod jobs;
mod journal;
mod kept_room;
mod leases;
mod losses;
mod master_moves;
mod masters;
mod nodes;
mod outbox;
mod overview;
mod pace;
mod packing;
mod pages;
mod peers;
mod preemption;
mod promotion;
mod queues;
mod receipts;
mod recovery;
mod restoration;
mod roster;
mod schedules;
mod searches;
mod secrets;
mod sessions;
mod silence;
mod state_folders;
mod stranded;
mod succession;
mod system_roles;
mod task_table;
mod tasks;
mod tenants;
#[cfg(test)]
mod tests;
mod timeline;
mod tokens;
mod use_history;
mod users;
mod versions;
mod vetting;
mod views;
mod yarn_nodes;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    time::Duration,
};

use heddle_protocol::{
    ContainerId, JobId, Time, Timers,
    token::Key,
    units::Size,
    wire::{self, ApplicationId, MasterRequest, NodeReport},
};
use heddle_store::Batch;

use self::{
    audit::AuditLog,
    census::Census,
    container_table::ContainerTable,
    drains::Drains,
    events::EventLog,
    footprints::Footprints,
    history::History,
    homes::Homes,
    hosts::HostLists,
    jobs::Job,
    journal::{AfterCommit, Journal},
    losses::LossLine,
    nodes::Node,
    peers::PeerLine,
    preemption::Notices,
    receipts::Receipts,
    recovery::Resumption,
    restoration::Restoration,
    silence::Silence,
    tenants::Tenants,
    tokens::Tokens,
    use_history::UseHistory,
    yarn_nodes::YarnNodes,
};
pub use self::{
    drains::LogOrder,
    events::{CLUSTER, EventPage},
    figures::{Milestone, Whereabouts},
    history::PackageSet,
    nodes::claims_of,
    outbox::{Connection, Outbox},
    state_folders::Survey,
    views::{JobView, LogPlan},
};
use crate::scheduler::{NodeId, Purpose, Scheduler};

/// The most asks tried in one turn, so that neither a huge job nor one that fits nowhere can delay heartbeats.
const TRIES_PER_TURN: usize = 4096;
/// How long events and counters wait for a commit to share, before they get their own.
const LAZY_WRITE_DELAY: Duration = Duration::from_millis(100);
/// A replicated commit costs several machines a sync, so the records of tasks gather for this long after each.
const COMMIT_PAUSE: Duration = Duration::from_millis(20);

/// What an operator can set.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub node_timeout: Duration,
    /// How long a daemon that is stopped on purpose may stay away.
    pub restart_grace: Duration,
    /// How long a predecessor may go on granting leases after we have taken over. Zero with no standbys.
    pub overlap: Duration,
    /// How many finished jobs are remembered, in how much memory, and for how long.
    pub keep_jobs: usize,
    pub keep_size: Size,
    pub keep_for: Option<Duration>,
    /// How long after a job has finished its keys are known at least, and its packages are kept at most.
    pub keep_keys: Duration,
    pub keep_packages: Duration,
}

/// Something that happened. Requests that want an answer are methods instead.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "each is boxed anyway, on its way to the core")]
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
    /// What has happened, for the daemon's own log.
    pub events: Vec<wire::Event>,
    pub milestones: Vec<Milestone>,
    /// Whether a drain has ended, or wants logs fetched.
    pub drain_news: bool,
    /// Whether anything that clients are shown has changed.
    pub any_change: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    NodeSilent(NodeId),
    /// While most nodes are silent, another may be given up.
    NextLoss,
    /// The next of the nodes that have timed out together may be given up.
    LossPace,
    LossesToTell,
    /// The longer leases of an earlier epoch are out.
    LeasesOutlived,
    DrainDeadline(NodeId),
    /// A drain is taking long enough for logs to be fetched meanwhile.
    EarlyLogs(NodeId),
    /// Nodes have joined, changed or been lost.
    ClusterChanged,
    RoomKept(NodeId, ContainerId),
    Peers(JobId),
    /// Wide jobs may have more of their peers told.
    PeerPace,
    Footprints,
    /// More masters may have their first snapshots since the restart.
    Resumption,
    LazyWrites,
    /// The records of tasks may have a commit to themselves again.
    CommitPause,
    MasterSilent(JobId),
    GrantExpired(ContainerId),
    /// An opportunistic container has been frozen for some time.
    Yielding(ContainerId),
    /// A master whose job has ended should have exited by now.
    MasterLingers(ContainerId),
    /// A job with a schedule is to submit a run.
    RunDue(JobId),
    /// Something may have changed for the jobs that wait after a restore.
    Restoration,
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
    /// How many microseconds the wall clock has been set ahead of that.
    wall_ahead: i64,
    /// Whether the disk is too full for new work.
    is_disk_full: bool,

    users: BTreeMap<String, u32>,
    tokens: Tokens,
    audit: AuditLog,
    /// By user, and then by name.
    secrets: BTreeMap<String, BTreeMap<String, Vec<u8>>>,
    nodes: Vec<Node>,
    node_names: BTreeMap<String, NodeId>,
    /// Those that have left `node_names`.
    forgotten_nodes: BTreeMap<String, NodeId>,
    /// Nodes that may run containers from before this epoch, and have not yet said which.
    unreported: BTreeSet<NodeId>,
    /// Such nodes that are excused, each with the only jobs that it can have containers of.
    unreported_excused: BTreeMap<NodeId, Vec<JobId>>,
    silence: Silence,
    drains: Drains,
    hosts: HostLists,
    yarn: YarnNodes,
    /// If the cluster has ever been restored.
    restoration: Option<Restoration>,

    jobs: BTreeMap<JobId, Box<Job>>,
    last_job: JobId,
    active: BTreeSet<JobId>,
    history: History,
    receipts: Receipts,
    /// Every job by user and name, so the latest of a name is last.
    job_names: BTreeSet<(String, String, JobId)>,
    /// By user and submit key. A job that is not in `jobs` has a receipt.
    job_keys: BTreeMap<(String, String), JobId>,
    applications: BTreeMap<ApplicationId, JobId>,
    /// The active jobs that have a schedule.
    schedules: BTreeSet<JobId>,
    /// The active jobs that have a system role.
    system_jobs: BTreeSet<JobId>,
    /// Jobs whose masters have asked for nodes that have not joined.
    jobs_naming_strangers: BTreeSet<JobId>,
    /// Each active job, with each that waits for it to succeed.
    dependants: BTreeSet<(JobId, JobId)>,
    homes: Homes,
    events: EventLog,
    census: Census,
    use_history: UseHistory,
    /// How many ended containers the timelines of active jobs hold.
    runs_kept: usize,

    containers: ContainerTable,
    next_container: ContainerId,
    scheduler: Scheduler,
    notices: Notices,

    connections: BTreeMap<Connection, Remote>,
    last_connection: Connection,
    timers: Timers<Timer>,
    journal: Journal,
    outbox: Outbox,
    changed: BTreeSet<JobId>,
    milestones: Vec<Milestone>,
    /// Containers whose masters are to be told their status at the end of the turn.
    to_describe: BTreeSet<ContainerId>,
    peer_line: PeerLine,
    loss_line: LossLine,
    footprints: Footprints,
    resumption: Resumption,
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
                Timer::NextLoss => self.on_next_loss_due(),
                Timer::LossPace => self.call_next_in_line(due),
                Timer::LossesToTell => self.tell_losses(),
                Timer::LeasesOutlived => self.store_lease_length(),
                Timer::DrainDeadline(node) => self.drains.touch(node),
                Timer::EarlyLogs(node) => self.order_early_logs(node),
                Timer::ClusterChanged => self.follow_cluster(),
                Timer::RoomKept(node, container) => self.free_room(node, container),
                Timer::Peers(job) => self.on_peers_gathered(job),
                Timer::PeerPace | Timer::CommitPause => {}
                Timer::Footprints => self.store_footprints(),
                Timer::Resumption => self.resume_masters(),
                Timer::LazyWrites => self.journal.hurry(),
                Timer::MasterSilent(job) => self.on_master_silent(job),
                Timer::GrantExpired(container) => self.revoke(container),
                Timer::Yielding(container) => self.on_yielded_long(container),
                Timer::MasterLingers(container) => self.stop(container),
                Timer::Restoration => self.review_restoration(),
                Timer::RunDue(job) => self.on_run_due(job),
            }
        }
        self.act_on_commits();
        self.send_statuses();
        self.place_what_fits();
        if self.next_review().is_some_and(|at| at <= now) {
            self.review_waiting_asks();
        }
        // After placement, so that a master which can move is not stopped by a deadline.
        self.review_drains();
        self.tell_peers();
        self.trim_history();
        self.take_census();
        let batch = self.take_batch();
        if self.journal.is_empty() {
            self.timers.cancel(Timer::LazyWrites);
        } else if !self.timers.is_set(Timer::LazyWrites) {
            self.timers.set(Timer::LazyWrites, now + LAZY_WRITE_DELAY);
        }
        let events = self.events.take_fresh();
        Effects {
            batch,
            any_change: mem::take(&mut self.census.has_news)
                || !self.changed.is_empty()
                || !events.is_empty(),
            events,
            milestones: mem::take(&mut self.milestones),
            drain_news: mem::take(&mut self.drains.has_news),
            outbox: mem::take(&mut self.outbox),
            changed: mem::take(&mut self.changed),
        }
    }

    /// When the next turn is due, if no event comes first.
    pub fn next_deadline(&self) -> Option<Time> {
        let timers = self.timers.next().into_iter().chain(self.next_review()).chain(self.next_trim());
        if self.may_place() { Some(self.now) } else { timers.min() }
    }

    pub fn settings(&self) -> Settings {
        self.settings
    }

    /// Whether the turn has written as much as one commit should hold.
    pub fn turn_is_full(&self) -> bool {
        self.journal.is_full()
    }

    /// The batch that must be on disk before anything done so far is acknowledged.
    pub fn barrier(&mut self) -> u64 {
        self.prove_lead();
        self.journal.barrier()
    }

    fn take_batch(&mut self) -> Option<(u64, Batch)> {
        if self.journal.can_wait() && self.timers.is_set(Timer::CommitPause) {
            return None;
        }
        let batch = self.journal.seal()?;
        if self.has_rivals() {
            self.timers.set(Timer::CommitPause, self.now + COMMIT_PAUSE);
        }
        Some(batch)
    }

    fn may_place(&self) -> bool {
        self.scheduler.has_work() && !self.journal.is_far_ahead()
    }

    fn place_what_fits(&mut self) {
        for _ in 0..TRIES_PER_TURN {
            if !self.may_place() {
                break;
            }
            let tenants = Tenants::new(&self.containers, &self.nodes, &self.jobs, &self.notices);
            for placement in self.scheduler.try_next(&tenants, self.now) {
                match placement.ask.purpose {
                    Purpose::Master => self.start_attempt(&placement),
                    Purpose::Task => self.grant_to_master(&placement),
                    Purpose::Promotion => self.on_promotion_placed(&placement),
                }
            }
        }
    }

    fn act_on_commits(&mut self) {
        while let Some(action) = self.journal.pop_durable() {
            match action {
                AfterCommit::Welcome(connection) => self.welcome(connection),
                AfterCommit::Refused(connection, refusal) => {
                    self.close_connection(connection, Some(*refusal))
                }
                AfterCommit::Answered(node, called) => self.on_node_answered(node, called),
                AfterCommit::Excused(connection) => self.on_excuse_stored(connection),
                AfterCommit::GraceEnded(connection) => self.on_grace_ended(connection),
                AfterCommit::ChangeStored(job, updates) => self.on_change_stored(job, updates),
                AfterCommit::Marked(connection, mark) => self.on_mark_stored(connection, mark),
                AfterCommit::NodeLost(node) => self.give_up_containers(node),
                AfterCommit::AttemptStored(job, master) => self.on_attempt_stored(job, master),
                AfterCommit::Forget(node, container) => {
                    self.order(node, |orders| orders.forget.push(container.0))
                }
                AfterCommit::FloorStored(floor) => self.on_floor_stored(floor),
                AfterCommit::TaskFinished(job, task) => self.announce_task(job, task),
                AfterCommit::JobFinished(job) => self.announce_finish(job),
                AfterCommit::DrainStored(node) => self.drains.touch(node),
                AfterCommit::Recommissioned(node) => self.update_offer(node),
                AfterCommit::MasterRetired(master, connection) => self.on_master_retired(master, connection),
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
