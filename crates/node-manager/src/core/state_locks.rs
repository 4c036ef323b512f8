//! Who may touch a state folder. One lock covers all the generations of a task's state, since they
//! are renamed into each other's places.

use std::collections::BTreeMap;

use heddle_protocol::{
    ContainerId, TaskId,
    wire::{Exit, StateClaim},
};

use super::{Core, Denial, Effect, container::Presence, launching::Need, lifecycle::Event};
use crate::{records::StateRecord, state::StateKey};

#[derive(Default, PartialEq, Eq)]
pub struct StateLock {
    /// With the generation that each has. There are two only while a stale record is being recovered.
    containers: BTreeMap<ContainerId, u64>,
    /// It is being read, made, renamed or deleted.
    lent: bool,
}

impl Core {
    /// The state folder that a container would have.
    pub(super) fn state_key(&self, id: ContainerId) -> Option<StateKey> {
        let record = &self.containers.get(&id)?.record;
        let context = self.contexts.get(&record.lifecycle.current)?;
        Some(StateKey {
            user: record.user.name.clone(),
            job_name: context.job_name.clone(),
            role: context.role_name().to_owned(),
            index: TaskId(record.status.task?).index(),
        })
    }

    /// Notes what a container is to have. It takes nothing until its turn to launch.
    pub(super) fn assign_state(&mut self, id: ContainerId, claim: Option<StateClaim>) {
        let Some(state) = claim.and_then(|claim| Some(StateRecord { key: self.state_key(id)?, claim }))
        else {
            return;
        };
        let leased = state.claim.leased;
        self.containers.entry(id).and_modify(|container| container.record.state = Some(state.into()));
        if leased {
            self.put_under_lease(id);
        }
    }

    /// A container that outlived a restart has had a process, and so has its folder.
    pub(super) fn recover_state(&mut self, id: ContainerId) {
        let Some(container) = self.containers.get_mut(&id) else { return };
        let Some(StateRecord { key, claim }) = container.record.state.as_deref() else { return };
        container.has_state = true;
        self.state_locks.entry(key.clone()).or_default().containers.insert(id, claim.generation);
        if claim.leased {
            self.put_under_lease(id);
        }
    }

    pub(super) fn secure_state(&mut self, id: ContainerId) -> bool {
        let Some(container) = self.containers.get_mut(&id) else { return false };
        let Some(state) = container.record.state.clone().filter(|_| !container.has_state) else {
            return true;
        };
        if self.state_locks.contains_key(&state.key) {
            self.wait_for(id, Need::State(state.key.into()));
        } else {
            // The change keeps the lock even if the container is killed before it is done.
            let containers = BTreeMap::from([(id, state.claim.generation)]);
            self.state_locks.insert(state.key.clone(), StateLock { containers, lent: true });
            container.process = Presence::Reserving;
            self.effects.push(Effect::ClaimState(id, container.record.user.clone(), state));
        }
        false
    }

    pub(super) fn on_state_claimed(&mut self, id: ContainerId, key: &StateKey, result: Result<(), Exit>) {
        self.on_state_returned(key);
        match result {
            _ if !self.requeue(id) => {}
            Ok(()) => {
                self.containers.entry(id).and_modify(|container| container.has_state = true);
                self.try_launch(id);
            }
            Err(exit) => self.tell(id, Event::Failed(exit)),
        }
    }

    /// A container has ended.
    pub(super) fn release_state(&mut self, id: ContainerId) {
        if let Some(state) = self.containers.get(&id).and_then(|container| container.record.state.clone()) {
            self.release_from_lease(id);
            self.unlock(&state.key, |lock| _ = lock.containers.remove(&id));
        }
    }

    /// Which copy of its task a container is.
    pub fn copy_in(&self, id: ContainerId) -> Option<u32> {
        Some(TaskId(self.containers.get(&id)?.record.status.task?).copy())
    }

    /// Whether a container runs in a folder, or is the one that it has just been copied for.
    pub fn is_state_in_use(&self, key: &StateKey, generation: u64) -> bool {
        let runs_in_it = |lock: &StateLock| {
            lock.containers.values().any(|used| [generation, StateRecord::ANY_GENERATION].contains(used))
        };
        self.state_locks.get(key).is_some_and(runs_in_it) || self.is_live(ContainerId(generation))
    }

    /// Keeps containers from starting in a folder, and anyone else from borrowing it, until it is returned.
    pub fn lend_state(&mut self, key: StateKey, generation: u64) -> Result<(), Denial> {
        if self.is_state_in_use(&key, generation) || self.state_locks.get(&key).is_some_and(|lock| lock.lent)
        {
            return Err(Denial::StateInUse);
        }
        self.state_locks.entry(key).or_default().lent = true;
        Ok(())
    }

    pub(super) fn on_state_returned(&mut self, key: &StateKey) {
        self.unlock(key, |lock| lock.lent = false);
    }

    fn unlock(&mut self, key: &StateKey, change: impl FnOnce(&mut StateLock)) {
        let Some(lock) = self.state_locks.get_mut(key) else { return };
        change(lock);
        if *lock == StateLock::default() {
            self.state_locks.remove(key);
            self.wake(&Need::State(key.clone().into()));
        }
    }
}
