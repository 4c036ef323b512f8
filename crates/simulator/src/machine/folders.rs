//! A node's state folders.

use std::collections::BTreeMap;

use heddle_node_manager::pure::{StateKey, StateRecord};
use heddle_protocol::wire::{Exit, ExitReason};

use crate::env::Pid;

/// Each process writes its own pid in its folder, so the next can tell whose state it has.
#[derive(Clone, Copy, Debug, Default)]
pub struct Folder {
    pub writer: Option<Pid>,
}

#[derive(Default)]
pub struct Folders(BTreeMap<StateKey, Generations>);

#[derive(Default)]
struct Generations {
    /// The one that a process finds. The rest are set aside.
    current: u64,
    all: BTreeMap<u64, Folder>,
}

impl Folders {
    pub fn claim(&mut self, StateRecord { key, claim }: &StateRecord) -> Result<(), Exit> {
        if claim.must_exist && self.read(key, claim.generation).is_none() {
            return Err(Self::missing());
        }
        let generations = self.0.entry(key.clone()).or_default();
        generations.all.entry(claim.generation).or_default();
        generations.current = claim.generation;
        Ok(())
    }

    pub fn read(&self, key: &StateKey, generation: u64) -> Option<Folder> {
        self.0.get(key)?.all.get(&generation).copied()
    }

    pub fn receive(&mut self, key: StateKey, generation: u64, folder: Folder) {
        self.0.entry(key).or_default().all.insert(generation, folder);
    }

    /// Lets a process write in the current folder, and says whose writing it found there.
    pub fn write(&mut self, key: &StateKey, writer: Pid) -> Option<Pid> {
        let folder = self.0.get_mut(key).and_then(|it| it.all.get_mut(&it.current));
        folder.expect("a folder is claimed before its process starts").writer.replace(writer)
    }

    pub fn missing() -> Exit {
        Exit::because(ExitReason::StateMissing, "its state folder is not there")
    }
}
