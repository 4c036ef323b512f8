//! The node manager's state and rules, with no I/O.

mod container;
mod fence;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    time::Duration,
};

use heddle_protocol::{
    ContainerId, Time, Timers,
    wire::{ContainerStatus, Exit, ExitReason, NodeOrders, NodeReport, PAGE, Welcome},
};
use heddle_store::Batch;
use prost::Message;

pub use self::fence::Stale;
use self::{container::State, fence::Fence};
use crate::{
    keeper::protocol::{Command, Held, Launch, Recipe},
    plan::{Plan, Work},
    records::{ContainerRecord, EPOCH_KEY, container_key},
};

/// The keeper remembers everything meanwhile, and a container that is over by then is never written.
const STORE_DELAY: Duration = Duration::from_millis(200);
/// Starting the next spare master at once would compete for CPU with the job that took the last.
const SPARE_DELAY: Duration = Duration::from_millis(20);

#[derive(Debug)]
pub enum Event {
    Orders(NodeOrders),
    /// The stream to the resource manager has broken.
    Disconnected,
    Localized(ContainerId, Result<Recipe, Exit>),
    /// A keeper has connected, and holds these. It may be a new one.
    KeeperGreeted(Vec<Held>),
    KeeperReported(Held),
}

#[derive(Debug)]
pub enum Effect {
    Localize(Plan),
    Keeper(Command),
    KeepSpare,
    /// Delete what a container had that is no longer needed.
    Free(ContainerStatus),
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
    Grace(ContainerId),
}

struct Container {
    state: State,
    record: ContainerRecord,
    /// Until the localizer takes it.
    plan: Option<Plan>,
    stored: bool,
}

/// The stream to the resource manager, from its welcome on.
struct Session {
    heartbeat: Duration,
    /// Containers whose status it has yet to be sent.
    changed: BTreeSet<ContainerId>,
    /// Grants that it asked about, and that were never used.
    unused: Vec<ContainerId>,
    /// A report is due even if it is empty.
    owed: bool,
    snapshot_sent: bool,
}

#[derive(Default)]
pub struct Core {
    now: Time,
    epoch: u32,
    fence: Fence,
    /// Each stays until the resource manager has stored its exit.
    containers: BTreeMap<ContainerId, Container>,
    session: Option<Session>,
    unsaved: BTreeSet<ContainerId>,
    batch: Batch,
    timers: Timers<Timer>,
    effects: Vec<Effect>,
}

impl Core {
    /// Starts from what was stored. The first event must be a keeper's greeting.
    pub fn recover(epoch: u32, records: Vec<ContainerRecord>) -> Self {
        let mut core = Self { epoch, ..Self::default() };
        for record in records {
            let state = if record.status.exit.is_some() { State::Done } else { State::Running };
            core.containers.insert(
                ContainerId(record.status.container),
                Container { state, record, plan: None, stored: true },
            );
        }
        core
    }

    /// Starts a container whose grant is genuine. Starting one that is already here does nothing.
    pub fn start(&mut self, plan: Plan, now: Time) -> Result<(), Stale> {
        self.now = now;
        let id = plan.container();
        if self.containers.contains_key(&id) {
            return Ok(());
        }
        self.fence.admit(&plan.grant, now)?;
        self.containers.insert(
            id,
            Container { state: State::New, record: plan.record(), plan: Some(plan), stored: false },
        );
        self.step(id, container::Event::Init);
        Ok(())
    }

    pub fn handle(&mut self, event: Event, now: Time) {
        self.now = now;
        match event {
            Event::Orders(orders) => self.obey(orders),
            Event::Disconnected => self.session = None,
            // It was killed, and even forgotten, while the localizer worked.
            Event::Localized(id, _) if !self.containers.contains_key(&id) => {
                self.effects.push(Effect::Free(ContainerStatus {
                    container: id.0,
                    task: Some(0),
                    ..Default::default()
                }));
            }
            Event::Localized(id, Ok(recipe)) => self.step(id, container::Event::Localized(recipe)),
            Event::Localized(id, Err(exit)) => self.step(id, container::Event::LocalizationFailed(exit)),
            Event::KeeperGreeted(held) => self.reconcile(held),
            Event::KeeperReported(held) => self.on_keeper_report(held),
        }
    }

    /// Fires timers, and gives up all that the turn produced.
    pub fn finish_turn(&mut self, now: Time) -> Vec<Effect> {
        self.now = now;
        while let Some((_, timer)) = self.timers.pop_due(now) {
            match timer {
                Timer::Heartbeat => self.session.iter_mut().for_each(|session| session.owed = true),
                Timer::Store => self.save(),
                Timer::Spare => self.effects.push(Effect::KeepSpare),
                Timer::Grace(id) => self.step(id, container::Event::GraceOver),
            }
        }
        self.report();
        mem::take(&mut self.effects)
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.timers.next()
    }

    /// Asks for everything to be stored now.
    pub fn save(&mut self) {
        for id in mem::take(&mut self.unsaved) {
            if let Some(container) = self.containers.get_mut(&id) {
                container.stored = true;
                self.batch.put(container_key(id), container.record.encode_to_vec());
            }
            if self.batch.is_full() {
                self.effects.push(Effect::Store(mem::take(&mut self.batch)));
            }
        }
        if !self.batch.is_empty() {
            self.effects.push(Effect::Store(mem::take(&mut self.batch)));
        }
    }

    /// Whether a container may still need its folder.
    pub fn is_live(&self, id: ContainerId) -> bool {
        self.containers.get(&id).is_some_and(|container| container.state != State::Done)
    }

    fn obey(&mut self, orders: NodeOrders) {
        if let Some(welcome) = orders.welcome {
            self.on_welcome(welcome);
        }
        if self.session.is_none() {
            return;
        }
        for master in orders.start_masters {
            let plan =
                Plan { grant: master.grant.unwrap_or_default(), work: Work::Master { token: master.token } };
            let id = plan.container();
            if self.start(plan, self.now).is_err() {
                self.revoke(id);
            }
        }
        orders.revoke.into_iter().for_each(|id| self.revoke(ContainerId(id)));
        for id in orders.stop.into_iter().map(ContainerId) {
            self.revoke(id);
            self.step(id, container::Event::Kill);
        }
        orders.forget.into_iter().for_each(|id| self.forget(ContainerId(id)));
    }

    fn on_welcome(&mut self, welcome: Welcome) {
        if welcome.epoch < self.epoch {
            self.session = None;
            return self.effects.push(Effect::RefuseManager(welcome.epoch));
        }
        if mem::replace(&mut self.epoch, welcome.epoch) != welcome.epoch {
            self.batch.put(EPOCH_KEY.into(), welcome.epoch.encode_to_vec());
            self.save_soon();
        }
        // The fence goes up before the snapshot is taken, so nothing can start that the snapshot lacks.
        self.fence.raise(welcome.incarnation);
        self.session = Some(Session {
            heartbeat: Duration::from_millis(welcome.heartbeat_ms),
            changed: self.containers.keys().copied().collect(),
            unused: Vec::new(),
            owed: true,
            snapshot_sent: false,
        });
    }

    /// Refuses a grant from now on, and says what became of it.
    fn revoke(&mut self, id: ContainerId) {
        let Some(session) = &mut self.session else { return };
        if self.containers.contains_key(&id) {
            session.changed.insert(id);
        } else {
            self.fence.revoke(id, self.now);
            session.unused.push(id);
        }
    }

    fn forget(&mut self, id: ContainerId) {
        if self.is_live(id) {
            return;
        }
        self.unsaved.remove(&id);
        self.effects.push(Effect::Keeper(Command::Release(id.0)));
        if self.containers.remove(&id).is_some_and(|container| container.stored) {
            self.batch.delete(container_key(id));
            self.save_soon();
        }
    }

    /// Makes our view match a keeper's, and has it adopt what an earlier keeper left.
    fn reconcile(&mut self, held: Vec<Held>) {
        let kept: BTreeSet<_> = held.iter().map(|held| ContainerId(held.container)).collect();
        for held in held {
            if let Ok(record) = ContainerRecord::decode(&*held.label) {
                let container = Container { state: State::Scheduled, record, plan: None, stored: false };
                self.containers.entry(ContainerId(held.container)).or_insert(container);
            }
            self.on_keeper_report(held);
        }
        for (&id, Container { state, record, .. }) in &self.containers {
            if matches!(state, State::Scheduled | State::Running | State::Killing) && !kept.contains(&id) {
                let held = Held {
                    container: id.0,
                    label: record.encode_to_vec(),
                    pid: record.status.pid,
                    born: record.born,
                    exit: None,
                };
                self.effects.push(Effect::Keeper(Command::Adopt(held)));
            }
            // The last keeper may have died before it sent the signal.
            if *state == State::Killing {
                let command =
                    if self.timers.is_set(Timer::Grace(id)) { Command::Terminate } else { Command::Kill };
                self.effects.push(Effect::Keeper(command(id.0)));
            }
        }
        self.timers.set(Timer::Spare, self.now);
    }

    fn on_keeper_report(&mut self, held: Held) {
        let id = ContainerId(held.container);
        let Some(container) = self.containers.get_mut(&id).filter(|container| container.state != State::Done)
        else {
            return;
        };
        if (container.record.status.pid, container.record.born) != (held.pid, held.born) {
            (container.record.status.pid, container.record.born) = (held.pid, held.born);
            self.note_change(id);
        }
        self.step(id, held.exit.map_or(container::Event::Launched, container::Event::Exited));
    }

    fn step(&mut self, id: ContainerId, event: container::Event) {
        let Some(container) = self.containers.get_mut(&id) else { return };
        let effects;
        (container.state, effects) = container.state.step(event);
        effects.into_iter().for_each(|effect| self.carry_out(id, effect));
    }

    fn carry_out(&mut self, id: ContainerId, effect: container::Effect) {
        let Some(Container { record, plan, .. }) = self.containers.get_mut(&id) else { return };
        let is_master = record.status.task.is_none();
        match effect {
            container::Effect::Localize => self.effects.extend(plan.take().map(Effect::Localize)),
            container::Effect::Launch(recipe) => {
                let launch = Launch { container: id.0, label: record.encode_to_vec(), recipe: Some(recipe) };
                self.effects.push(Effect::Keeper(Command::Launch(launch)));
                if is_master {
                    self.timers.set(Timer::Spare, self.now + SPARE_DELAY);
                }
            }
            container::Effect::Terminate => {
                self.effects.push(Effect::Keeper(Command::Terminate(id.0)));
                self.timers.set(Timer::Grace(id), self.now + Duration::from_millis(record.stop_grace_ms));
            }
            container::Effect::ForceKill => self.effects.push(Effect::Keeper(Command::Kill(id.0))),
            container::Effect::Free => self.effects.push(Effect::Free(record.status.clone())),
            container::Effect::Finish(exit) => {
                record.status.exit = Some(exit);
                self.timers.cancel(Timer::Grace(id));
                self.note_change(id);
                if is_master && self.timers.is_set(Timer::Spare) {
                    self.timers.set(Timer::Spare, self.now);
                }
            }
        }
    }

    fn note_change(&mut self, id: ContainerId) {
        self.session.iter_mut().for_each(|session| _ = session.changed.insert(id));
        self.unsaved.insert(id);
        self.save_soon();
    }

    fn save_soon(&mut self) {
        if !self.timers.is_set(Timer::Store) {
            self.timers.set(Timer::Store, self.now + STORE_DELAY);
        }
    }

    /// Sends the resource manager what has changed: on a new stream, everything.
    fn report(&mut self) {
        let Some(session) = &mut self.session else { return };
        let changed = mem::take(&mut session.changed).into_iter().filter_map(|id| self.containers.get(&id));
        let unused = session.unused.drain(..).map(|id| ContainerStatus {
            container: id.0,
            exit: Some(Exit::because(ExitReason::Unused, "")),
            ..ContainerStatus::default()
        });
        let mut statuses = changed.map(|container| container.record.status.clone()).chain(unused).peekable();
        let mut reports = Vec::new();
        while mem::take(&mut session.owed) || statuses.peek().is_some() {
            let containers = statuses.by_ref().take(PAGE).collect();
            reports.push(NodeReport {
                clock: self.now.0,
                containers,
                more: !session.snapshot_sent && statuses.peek().is_some(),
            });
        }
        if !reports.is_empty() {
            session.snapshot_sent = true;
            self.timers.set(Timer::Heartbeat, self.now + session.heartbeat);
            self.effects.push(Effect::Report(reports));
        }
    }
}
