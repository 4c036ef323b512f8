//! An application's containers: which its master has heard of, and what it has yet to be told.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use heddle_protocol::{
    ContainerId, Resources,
    wire::{Exit, ExitReason, MasterRequest, PlacedContainer, Signed, TaskRecord, TaskState},
};

use super::asks::Taken;
use crate::placing::Stamp;

/// How many containers that were never ours a master is told the end of.
const STRANGER_LIMIT: usize = 100_000;

/// A container that holds room. Each is a task of its own.
#[derive(Clone, Debug)]
pub struct Held {
    pub task: u32,
    pub stamp: Stamp,
    pub node: String,
    pub size: Resources,
    pub named: BTreeMap<String, u64>,
    is_released: bool,
}

#[derive(Debug)]
pub struct Ended {
    pub id: ContainerId,
    /// Unless it was never known to this stream.
    pub task: Option<u32>,
    pub attempt: u32,
    pub exit: Exit,
    pub was_released: bool,
}

#[derive(Default)]
pub struct Containers {
    held: BTreeMap<ContainerId, Held>,
    /// How many tasks the job has had.
    pub tasks: u32,
    /// For the next reply.
    granted: BTreeMap<ContainerId, (Taken, Signed)>,
    ended: Vec<Ended>,
    /// Ends that the last reply told of. They are kept for a later master until this one shows that it has read that.
    unconfirmed: Vec<ContainerId>,
    /// The first grant of this stream, and the earlier containers that are accounted for.
    first_grant: Option<ContainerId>,
    earlier: BTreeSet<ContainerId>,
}

impl Containers {
    pub fn get(&self, id: ContainerId) -> Option<&Held> {
        self.held.get(&id)
    }

    /// Those that some master has heard of.
    pub fn delivered(&self) -> impl Iterator<Item = (ContainerId, &Held)> {
        self.held.iter().filter(|(id, _)| !self.granted.contains_key(id)).map(|(&id, held)| (id, held))
    }

    pub fn undelivered(&self) -> impl Iterator<Item = &Taken> {
        self.granted.values().map(|(taken, _)| taken)
    }

    /// Takes over a container of a snapshot. One that is not `wanted` is stopped, and its master never hears of it.
    pub fn adopt(
        &mut self,
        placed: &PlacedContainer,
        wanted: impl Fn(Stamp) -> bool,
        out: &mut MasterRequest,
    ) {
        let status = placed.status.clone().unwrap_or_default();
        let (id, stamp) = (ContainerId(status.container), Stamp::from(status.revision.unwrap_or_default()));
        let Some(task) = status.task else { return };
        self.earlier.insert(id);
        self.tasks = self.tasks.max(task.saturating_add(1));
        if wanted(stamp) {
            let (size, named) = (status.size.unwrap_or_default(), status.details.unwrap_or_default().named);
            self.held
                .insert(id, Held { task, stamp, node: placed.node.clone(), size, named, is_released: false });
        } else if status.exit.is_none() {
            out.release.push(id.0);
        }
    }

    /// Gives a grant its task.
    pub fn add(&mut self, id: ContainerId, attempt: u32, node: String, taken: Taken, grant: Signed) {
        let (kind, task) = (&taken.kind, self.tasks);
        let stamp = Stamp { attempt, priority: kind.priority, request_id: kind.request_id };
        let (size, named) = (kind.size, kind.named.clone());
        self.tasks += 1;
        self.first_grant.get_or_insert(id);
        self.held.insert(id, Held { task, stamp, node, size, named, is_released: false });
        self.granted.insert(id, (taken, grant));
    }

    /// Takes in a container's status. If it has ended before its master heard of it, gives what it had counted towards.
    pub fn on_status(&mut self, placed: PlacedContainer, out: &mut MasterRequest) -> Option<Taken> {
        let status = placed.status?;
        let (id, exit) = (ContainerId(status.container), status.exit?);
        let held = self.held.remove(&id);
        if let Some(task) = held.as_ref().map(|held| held.task).or(status.task) {
            out.checkpoint.push(record(task, id, &placed.node, &exit));
        }
        let untold = self.granted.remove(&id).map(|(taken, _)| taken);
        match held.filter(|_| untold.is_none()) {
            Some(held) => {
                self.ended.push(Ended {
                    id,
                    task: Some(held.task),
                    attempt: held.stamp.attempt,
                    exit,
                    was_released: held.is_released,
                });
            }
            None => out.acknowledged.push(id.0),
        }
        untold
    }

    /// Hadoop's client repeats a release until it is told of the end. So it is told even of a container that went
    /// while no resource manager was there to see.
    pub fn release(&mut self, id: ContainerId, attempt: u32, out: &mut MasterRequest) {
        if let Some(held) = self.held.get_mut(&id) {
            out.release.extend((!mem::replace(&mut held.is_released, true)).then_some(id.0));
        } else if self.first_grant.is_none_or(|first| id < first)
            && self.earlier.len() < self.held.len() + STRANGER_LIMIT
            && self.earlier.insert(id)
        {
            let exit = Exit::because(ExitReason::NodeLost, "no node has it");
            self.ended.push(Ended { id, task: None, attempt, exit, was_released: true });
        }
    }

    /// The master has read the last reply.
    pub fn confirm(&mut self, out: &mut MasterRequest) {
        out.acknowledged.extend(self.unconfirmed.drain(..).map(|id| id.0));
    }

    /// All that the next reply is to tell.
    pub fn deliver(&mut self) -> (BTreeMap<ContainerId, (Taken, Signed)>, Vec<Ended>) {
        self.unconfirmed.extend(self.ended.iter().map(|ended| ended.id));
        (mem::take(&mut self.granted), mem::take(&mut self.ended))
    }
}

fn record(task: u32, container: ContainerId, node: &str, exit: &Exit) -> TaskRecord {
    let mut record = TaskRecord { task, ..TaskRecord::default() };
    record.note_exit(container, node, exit.clone());
    record.set_state(match exit.reason() {
        _ if exit.is_success() => TaskState::Succeeded,
        reason if reason.is_ordered() => TaskState::Killed,
        _ => TaskState::Failed,
    });
    record
}
