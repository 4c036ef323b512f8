//! The node manager's state and rules, with no I/O.
//!
//! `lifecycle` says what each event means for a container, and `containers` carries that out.
//! `orders` deals with the resource manager, `requests` with masters and clients, `localizing` with the
//! localizer, `processes` with the keeper, and `recovery` with the store and with new keepers. `launching`
//! starts a process once it has what it needs, of which `holds`, `state_locks`, `peers` and `lease` each
//! provide one part, and `room` another. `checks` watches its health. `sharing` decides what becomes of
//! opportunistic containers, and `yielding` and `evictions` carry that out.

#![deny(clippy::disallowed_types)]

mod amount;
mod checks;
mod container;
mod containers;
mod contexts;
mod evictions;
mod fence;
mod health;
mod holds;
mod launching;
mod lease;
mod lifecycle;
#[cfg(test)]
mod lifecycle_tests;
mod localizing;
mod orders;
mod peers;
mod processes;
mod recovery;
mod requests;
mod room;
mod sharing;
mod state_locks;
#[cfg(test)]
mod tests;
mod upgrades;
mod yielding;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
    time::Duration,
};

use heddle_protocol::{
    ContainerId, JobId, Resources, Time, Timers,
    wire::{
        ContainerDetails, ContainerState, ContainerStatus, Exit, NodeAccess, NodeOrders, NodeReport, User,
        peers::Peer,
    },
};
use heddle_store::Batch;

pub use self::{
    amount::Amount,
    checks::Finding,
    fence::Stale,
    lifecycle::Lifecycle,
    requests::{Denial, NewTask},
};
use self::{
    container::Container, contexts::Contexts, fence::Fence, health::Health, launching::Need, lease::Lease,
    orders::Session, peers::Roster, room::Room, state_locks::StateLock,
};
use crate::{
    keeper::{
        protocol::{Command, Greeting, Held},
        stand_in::Intervention,
    },
    plan::{Check, Plan, Prepared, Surroundings},
    records::{ContainerRecord, StateRecord},
    state::StateKey,
};

#[derive(Debug)]
pub enum Event {
    Orders(Box<NodeOrders>),
    /// The stream to the resource manager has broken.
    Disconnected,
    /// What came of [`Effect::Localize`] for one of a container's folders.
    Localized(ContainerId, u32, Result<Box<Prepared>, Exit>),
    /// What came of [`Effect::Link`].
    Linked(ContainerId, u32, Result<(), Exit>),
    /// A container has its ports and GPUs, or else waits for what is named.
    Reserved(ContainerId, Result<ContainerDetails, String>),
    /// What came of [`Effect::ClaimState`].
    StateClaimed(ContainerId, Box<StateKey>, Result<(), Exit>),
    /// What came of [`Effect::CopyState`].
    StateCopied(ContainerId, Result<(), Exit>),
    /// What was lent by [`Core::lend_state`] is no longer needed.
    StateReturned(Box<StateKey>),
    /// What came of [`Effect::WritePeers`] or [`Effect::RemovePeers`].
    PeersFiled(JobId, Result<(), Exit>),
    /// News of the [`Effect::Check`] with this number.
    Checked(ContainerId, u64, Finding),
    /// The node manager is being stopped, and its machine is not.
    Leaving,
    /// The machine is going down, and its containers must end first.
    ShuttingDown,
    /// A keeper has connected. It may be a new one.
    KeeperGreeted(Greeting),
    KeeperReported(Held),
    /// The client of an interactive task has gone, and the task is of no use without it.
    HungUp(ContainerId),
    /// What is wrong with the disks or the health script, if anything.
    Probed(Option<String>),
}

#[derive(Debug)]
pub enum Effect {
    Localize(Box<Plan>),
    /// Make the plan's folder, and link what is in it into the folder with this number.
    Link(Box<Plan>, u32),
    Reserve {
        container: ContainerId,
        ports: BTreeMap<String, u32>,
        gpus: u64,
    },
    ClaimState(ContainerId, User, Box<StateRecord>),
    /// It is cancelled when its container is freed.
    CopyState(Box<StateCopy>),
    WritePeers {
        job: JobId,
        user: User,
        peers: Vec<Arc<Peer>>,
        /// There is no file yet, so tasks are waiting for it.
        is_first: bool,
    },
    RemovePeers(JobId),
    /// Check a container's health, until [`Effect::EndCheck`].
    Check(ContainerId, u64, Arc<Check>),
    EndCheck(ContainerId),
    /// Give the keeper the streams that were made for a container's launch: a client's, or a custom master's.
    PassStreams(ContainerId),
    Keeper(Command),
    /// The lease now ends sooner: so many microseconds after boot. Go no further until that would hold even if both
    /// we and the keeper died, or the keeper is stuck.
    CutLease(u64),
    /// Do to leased containers what the keeper should, in case it does not.
    StandIn(Intervention, Vec<ContainerId>),
    KeepSpare,
    FreeFolder(ContainerId, u32),
    /// Stop any work for a container, and take back its ports, GPUs, and folders up to this number.
    Free(ContainerStatus, u32),
    /// A container's process has started or, if the status has an exit, the container has ended.
    Audit {
        status: ContainerStatus,
        user: String,
        /// Empty for the main one.
        role: String,
        /// At its first start, how long ago it was taken in.
        waited: Option<Duration>,
    },
    /// A job has had no container here for a while.
    JobLeft(JobId, User),
    Probe,
    Report(Vec<NodeReport>),
    Store(Batch),
    /// The resource manager has this epoch, and we have obeyed a later one.
    RefuseManager(u32),
}

/// A state folder to fetch from another node. Its generation here is the container's number.
#[derive(Debug)]
pub struct StateCopy {
    pub container: ContainerId,
    pub user: User,
    pub key: StateKey,
    pub from: NodeAccess,
    /// On that node.
    pub generation: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Heartbeat,
    Store,
    Spare,
    Faults,
    Lease,
    /// The keeper should have frozen the leased containers by now.
    StandIn,
    JobIdle(JobId),
    WritePeers(JobId),
    ForgetPeers(JobId),
    Check(ContainerId),
    Grace(ContainerId),
    /// The end of a grace that an eviction has cut short.
    Cutoff(ContainerId),
    /// An opportunistic container has not started in time.
    Queue(ContainerId),
    /// While this is set, the container's grant is promoted as it is used.
    Promotion(ContainerId),
    Relaunch(ContainerId),
    TimeLimit(ContainerId),
    /// Time to try again for ports and GPUs.
    Reserve(ContainerId),
    /// An interactive task's client has not come.
    Attach(ContainerId),
}

/// A job that has containers here, or just had.
struct Job {
    user: User,
    /// Those of its containers that have not ended.
    containers: usize,
    /// Masters from before this attempt have been replaced.
    least_attempt: u32,
    /// The epoch of the resource manager that said so.
    fenced_in: u32,
}

#[derive(Default)]
pub struct Core {
    around: Surroundings,
    booted: Time,
    now: Time,
    epoch: u32,
    fence: Fence,
    /// Each stays until the resource manager has stored its exit.
    containers: BTreeMap<ContainerId, Box<Container>>,
    contexts: Contexts,
    jobs: BTreeMap<JobId, Job>,
    rosters: BTreeMap<JobId, Roster>,
    /// Only of the state folders that something is using.
    state_locks: BTreeMap<StateKey, StateLock>,
    /// The containers that are queued, by what they lack.
    waiting: BTreeMap<Need, BTreeSet<ContainerId>>,
    room: Room,
    lease: Lease,
    last_check: u64,
    health: Health,
    session: Option<Session>,
    /// Where the node serves YARN, or empty. Absent until that is known.
    yarn_address: Option<String>,
    unsaved: BTreeSet<ContainerId>,
    batch: Batch,
    timers: Timers<Timer>,
    effects: Vec<Effect>,
}

impl Core {
    pub fn handle(&mut self, event: Event, now: Time) {
        self.now = now;
        match event {
            Event::Orders(orders) => self.obey(*orders),
            Event::Disconnected => self.session = None,
            Event::Localized(id, folder, prepared) => self.on_localized(id, folder, prepared),
            Event::Linked(id, folder, result) => self.on_linked(id, folder, result),
            Event::Reserved(id, details) => self.on_reserved(id, details),
            Event::StateClaimed(id, key, result) => self.on_state_claimed(id, &key, result),
            Event::StateCopied(id, result) => self.on_state_copied(id, result),
            Event::StateReturned(key) => self.on_state_returned(&key),
            Event::PeersFiled(job, result) => self.on_peers_filed(job, result),
            Event::Checked(id, number, finding) => self.on_checked(id, number, finding),
            Event::Leaving => self.ask_to_be_excused(),
            Event::ShuttingDown => self.shut_down(),
            Event::KeeperGreeted(greeting) => self.reconcile(greeting),
            Event::KeeperReported(held) => self.on_keeper_report(held),
            Event::HungUp(id) => self.tell(id, lifecycle::Event::Kill(Exit::by_signal(libc::SIGHUP))),
            Event::Probed(problem) => self.health.probed = problem,
        }
    }

    /// Fires timers, and gives up all that the turn produced.
    pub fn finish_turn(&mut self, now: Time) -> Vec<Effect> {
        self.now = now;
        // First, so that none is given up in the turn that has room for it.
        self.share_room();
        while let Some((_, timer)) = self.timers.pop_due(now) {
            match timer {
                Timer::Heartbeat => self.session.iter_mut().for_each(Session::owe_report),
                Timer::Store => self.save(),
                Timer::Spare => self.effects.push(Effect::KeepSpare),
                Timer::Faults => self.health.forget_faults(),
                Timer::Lease => self.on_lease_turned(),
                Timer::StandIn => self.freeze_for_keeper(),
                Timer::JobIdle(job) => self.dismiss(job),
                Timer::WritePeers(job) => self.file_peers(job),
                Timer::ForgetPeers(job) => self.forget_peers(job),
                Timer::Check(id) => self.on_check_due(id),
                Timer::Grace(id) | Timer::Cutoff(id) => self.tell(id, lifecycle::Event::GraceOver),
                Timer::Queue(id) => self.on_queued_too_long(id),
                Timer::Promotion(_) => {}
                Timer::Relaunch(id) => self.tell(id, lifecycle::Event::RelaunchDue),
                Timer::TimeLimit(id) => self.on_time_limit(id),
                Timer::Reserve(id) => self.try_launch(id),
                Timer::Attach(id) => self.on_no_client(id),
            }
        }
        self.share_room();
        self.report();
        mem::take(&mut self.effects)
    }

    /// A time as the keeper and the store have it: in microseconds after boot.
    fn after_boot(&self, time: Time) -> u64 {
        time.since(self.booted).as_micros() as u64
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.timers.next()
    }

    /// The containers that have not ended.
    pub fn live(&self) -> impl Iterator<Item = &ContainerRecord> {
        self.containers
            .values()
            .map(|container| &container.record)
            .filter(|record| record.lifecycle.state() != ContainerState::Done)
    }

    /// What the node offers, and how much of that guaranteed containers have.
    pub fn capacity_and_reserved(&self) -> (Resources, Resources) {
        (self.around.capacity.size, self.room.promised.size)
    }

    /// The jobs that have containers here, or just had. After a recovery, none whose containers only waited.
    pub fn jobs(&self) -> impl Iterator<Item = JobId> {
        let jobs = self.containers.values().map(|container| JobId(container.record.status.job));
        jobs.filter(|job| self.jobs.contains_key(job))
    }

    pub fn is_live(&self, id: ContainerId) -> bool {
        self.containers.get(&id).is_some_and(|container| container.state() != ContainerState::Done)
    }
}
