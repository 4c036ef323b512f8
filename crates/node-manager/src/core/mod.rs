//! The node manager's state and rules, with no I/O.
//!
//! `lifecycle` says what each event means for a container, and `containers` carries that out.
//! `orders` deals with the resource manager, `requests` with masters and clients, and `recovery`
//! with the store and with new keepers.

mod containers;
mod contexts;
mod fence;
mod health;
mod lifecycle;
#[cfg(test)]
mod lifecycle_tests;
mod orders;
mod recovery;
mod requests;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use heddle_protocol::{
    ContainerId, JobId, Time, Timers,
    wire::{ContainerDetails, ContainerState, ContainerStatus, Exit, NodeOrders, NodeReport, User},
};
use heddle_store::Batch;

use self::{containers::Container, contexts::Contexts, fence::Fence, health::Health, orders::Session};
pub use self::{
    fence::Stale,
    lifecycle::Lifecycle,
    requests::{Denial, NewTask},
};
use crate::{
    keeper::protocol::{Command, Greeting, Held},
    plan::{Plan, Prepared, Surroundings},
    records::ContainerRecord,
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
    /// Give the keeper the streams of the client that is attached to a container, for its launch.
    PassStreams(ContainerId),
    Keeper(Command),
    KeepSpare,
    FreeFolder(ContainerId, u32),
    /// Stop any work for a container, and take back its ports, GPUs, and folders up to this number.
    Free(ContainerStatus, u32),
    /// A container's process has started or, if the status has an exit, the container has ended.
    Audit(ContainerStatus, String),
    /// A job has had no container here for a while.
    JobLeft(JobId, User),
    Probe,
    Report(Vec<NodeReport>),
    Store(Batch),
    /// The resource manager has this epoch, and we have obeyed a later one.
    RefuseManager(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Heartbeat,
    Store,
    Spare,
    Faults,
    JobIdle(JobId),
    Grace(ContainerId),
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
    health: Health,
    session: Option<Session>,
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
            Event::KeeperGreeted(greeting) => self.reconcile(greeting),
            Event::KeeperReported(held) => self.on_keeper_report(held),
            Event::HungUp(id) => self.tell(id, lifecycle::Event::Kill(Exit::by_signal(libc::SIGHUP))),
            Event::Probed(problem) => self.health.probed = problem,
        }
    }

    /// Fires timers, and gives up all that the turn produced.
    pub fn finish_turn(&mut self, now: Time) -> Vec<Effect> {
        self.now = now;
        while let Some((_, timer)) = self.timers.pop_due(now) {
            match timer {
                Timer::Heartbeat => self.session.iter_mut().for_each(Session::owe_report),
                Timer::Store => self.save(),
                Timer::Spare => self.effects.push(Effect::KeepSpare),
                Timer::Faults => self.health.forget_faults(),
                Timer::JobIdle(job) => {
                    self.effects.extend(self.jobs.remove(&job).map(|left| Effect::JobLeft(job, left.user)))
                }
                Timer::Grace(id) => self.tell(id, lifecycle::Event::GraceOver),
                Timer::Relaunch(id) => self.tell(id, lifecycle::Event::RelaunchDue),
                Timer::TimeLimit(id) => self.on_time_limit(id),
                Timer::Reserve(id) => self.try_launch(id),
                Timer::Attach(id) => self.on_no_client(id),
            }
        }
        self.report();
        mem::take(&mut self.effects)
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

    /// The jobs that have containers here, or just had.
    pub fn jobs(&self) -> impl Iterator<Item = JobId> {
        self.jobs.keys().copied()
    }

    pub fn is_live(&self, id: ContainerId) -> bool {
        self.containers.get(&id).is_some_and(|container| container.state() != ContainerState::Done)
    }
}
