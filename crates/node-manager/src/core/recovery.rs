//! Keeping containers across restarts: writing them to the store, and taking them back.
//!
//! The keeper always knows which processes exist, and has each container's record as of its last
//! command. So the store can lag. It matters when the keeper dies too, and after a reboot.

use std::{collections::BTreeMap, mem, time::Duration};

use heddle_protocol::{
    ContainerId, JobId, Time,
    wire::{ContainerState as State, Exit, ExitReason, Hold},
};
use heddle_store::Batch;
use prost::Message;

use super::{
    Core, Effect, Timer,
    container::{Container, Presence},
    containers::limits,
    lifecycle::Event,
};
use crate::{
    keeper::protocol::{Command, Greeting, Held, Label},
    plan::Surroundings,
    records::{ContainerRecord, StateRecord, Stored, container_key},
};

/// A container that is over within this time is never written at all.
const STORE_DELAY: Duration = Duration::from_millis(200);

impl Core {
    /// Starts from what the store and the keeper have.
    pub fn recover(
        stored: Stored,
        greeting: Greeting,
        around: Surroundings,
        booted: Time,
        now: Time,
    ) -> Self {
        let mut core = Self { around, booted, now, epoch: stored.epoch, ..Self::default() };
        core.contexts.restore(&stored.contexts, true);
        core.contexts.restore(&greeting.notes, false);
        let mut containers = BTreeMap::new();
        for record in stored.containers {
            containers.entry(record.status.container).insert_entry(Container::new(record)).get_mut().stored =
                true;
        }
        for held in greeting.containers.iter().filter(|held| !held.record.is_empty()) {
            let Ok(record) = ContainerRecord::decode(&*held.record) else { continue };
            let container =
                containers.entry(held.container).or_insert_with(|| Container::new(record.clone()));
            if record.revision > container.record.revision {
                container.record = record;
            }
        }
        for mut container in containers.into_values() {
            container.process =
                if container.state() == State::Done { Presence::Absent } else { Presence::Launched };
            container.has_room = true;
            core.admit(container);
        }
        core.drop_unlaunched(&greeting);
        core.inherit_lease(greeting.lease_until);
        for id in Vec::from_iter(core.live().map(|record| ContainerId(record.status.container))) {
            let discarded = core.containers[&id].record.discarded.iter();
            core.effects.extend(discarded.map(|&folder| Effect::FreeFolder(id, folder)));
            core.stop_if_outrun(id);
            core.recover_state(id);
            core.recover_peers(id);
        }
        core.unsaved
            .extend(core.containers.iter().filter(|(_, container)| !container.stored).map(|(&id, _)| id));
        core.save_soon();
        core.reconcile(greeting);
        core
    }

    /// A container that was only queued may have run and been forgotten since it was stored. Its master
    /// knows which, and starts it again if need be.
    fn drop_unlaunched(&mut self, greeting: &Greeting) {
        let mut queued: BTreeMap<_, _> = self
            .live()
            .filter(|record| record.status.pid == 0)
            .map(|record| (record.status.container, record.status.job))
            .collect();
        greeting.containers.iter().for_each(|held| _ = queued.remove(&held.container));
        for (id, job) in queued {
            self.room.uncount(&self.containers[&ContainerId(id)]);
            self.drop_container(ContainerId(id));
            self.leave(JobId(job));
        }
    }

    /// A record that is too long for the keeper's ledger dies with the keeper, and the store's may be from
    /// before the launch. Then nothing says what the process was given, so it cannot be let run on.
    fn stop_if_outrun(&mut self, id: ContainerId) {
        let container = &self.containers[&id];
        let context = self.contexts.get(&container.record.lifecycle.current);
        let (localizing, on_hold) = (container.state() == State::Localizing, container.hold() != Hold::None);
        if !(localizing || on_hold || context.is_some_and(|context| container.lacks_devices(context))) {
            return;
        }
        let state = self.state_key(id).filter(|_| on_hold).map(StateRecord::unknown);
        self.containers.entry(id).and_modify(|container| {
            container.record.state = state.map(Box::new).or(container.record.state.take());
            if localizing {
                container.record.lifecycle.set_state(State::Scheduled);
            }
        });
        self.set_hold(id, Hold::None);
        self.tell(id, Event::Kill(Exit::because(ExitReason::Killed, "its record was lost in a crash")));
    }

    /// Makes our view match a keeper's.
    pub(super) fn reconcile(&mut self, greeting: Greeting) {
        self.on_keeper_lease(greeting.lease_until);
        let mut kept: BTreeMap<_, _> =
            greeting.containers.into_iter().map(|held| (ContainerId(held.container), held)).collect();
        let launched =
            self.containers.iter().filter(|(_, container)| container.process == Presence::Launched);
        for id in Vec::from_iter(launched.map(|(&id, _)| id)) {
            self.reconcile_one(id, kept.remove(&id));
        }
        // Nothing says whose these are, so they cannot be reported, and must not run on unseen.
        for (id, held) in kept.into_iter().filter(|(id, _)| !self.containers.contains_key(id)) {
            self.effects.push(Effect::Keeper(if held.exit.is_some() {
                Command::Release(id.0)
            } else {
                Command::Kill(id.0)
            }));
        }
        self.timers.set(Timer::Spare, self.now);
    }

    fn reconcile_one(&mut self, id: ContainerId, held: Option<Held>) {
        let Some(container) = self.containers.get_mut(&id) else { return };
        let (pid, born) = (container.record.status.pid, container.record.born);
        let leased = container.is_leased();
        // Between two runs, what the keeper holds may be the one that has already been dealt with.
        match held.filter(|held| pid != 0 || held.born != born) {
            Some(held) => {
                let (running, is_still) = (held.exit.is_none(), held.paused);
                let (record, processes) = (&container.record, self.around.process_limit);
                // A label follows the order to change limits, so an old one says that the order was lost.
                if running
                    && ContainerRecord::decode(&*held.record).is_ok_and(|label| {
                        label.status.container == id.0
                            && (label.status.size != record.status.size
                                || limits(&label, processes) != limits(record, processes))
                    })
                {
                    self.apply_size(id);
                }
                self.on_keeper_report(held);
                if running {
                    // A check that the last keeper ran will never be answered.
                    self.suspend_checks(id);
                    self.follow_process(id);
                    self.tell(id, Event::Recovered);
                    self.recover_yielding(id, is_still);
                    self.set_cutoff(id);
                    // The last keeper may have been too old to note that.
                    if leased {
                        self.relabel(id);
                    }
                }
            }
            None if pid != 0 => self
                .on_exit(id, Exit::because(ExitReason::ExitUnknown, "the node's keeper has no record of it")),
            // The keeper notes a launch before it makes the process, so this one never happened.
            None => {
                container.process = Presence::Absent;
                self.tell(id, Event::Recovered);
            }
        }
    }

    /// Gives the keeper a container's record as it is now, and the store soon.
    pub(super) fn relabel(&mut self, id: ContainerId) {
        self.effects.extend(self.label(id).map(|label| Effect::Keeper(Command::Relabel(label))));
        self.save_later(id);
    }

    /// The same, when the container has the contexts that it had. Those may be large.
    pub(super) fn amend_label(&mut self, id: ContainerId) {
        let label = self.label(id).map(|label| Label { notes: Vec::new(), ..label });
        self.effects.extend(label.map(|label| Effect::Keeper(Command::Amend(label))));
        self.save_later(id);
    }

    pub(super) fn label(&self, id: ContainerId) -> Option<Label> {
        let container = self.containers.get(&id)?;
        let versions = container.record.lifecycle.versions();
        Some(Label {
            container: id.0,
            record: container.record.encode_to_vec(),
            notes: versions.filter_map(|version| self.contexts.encoded(version)).collect(),
            leased: container.is_leased(),
        })
    }

    pub(super) fn save_later(&mut self, id: ContainerId) {
        self.unsaved.insert(id);
        self.save_soon();
    }

    pub(super) fn save_soon(&mut self) {
        if !self.timers.is_set(Timer::Store) {
            self.timers.set(Timer::Store, self.now + STORE_DELAY);
        }
    }

    /// Asks for everything to be stored now.
    pub fn save(&mut self) {
        let mut write = |change: &dyn Fn(&mut Batch)| {
            change(&mut self.batch);
            self.effects.extend(self.batch.is_full().then(|| Effect::Store(mem::take(&mut self.batch))));
        };
        self.contexts.save(&mut write);
        for id in mem::take(&mut self.unsaved) {
            if let Some(container) = self.containers.get_mut(&id) {
                container.stored = true;
                write(&|batch| batch.put(container_key(id), container.record.encode_to_vec()));
            }
        }
        if !self.batch.is_empty() {
            self.effects.push(Effect::Store(mem::take(&mut self.batch)));
        }
    }
}
