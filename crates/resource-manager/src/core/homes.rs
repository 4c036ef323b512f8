//! Where stateful tasks have their state. Homes are kept by names, not numbers, so they outlive jobs.

use std::collections::{BTreeMap, BTreeSet};

use heddle_protocol::{
    JobId, TaskId,
    wire::{Home, MasterUpdate, PAGE, Role},
};

use super::{Core, jobs::Job};
use crate::{
    records::{Lineage, RecordKey},
    scheduler::NodeId,
    tally::Tally,
};

#[derive(Default)]
pub struct Homes {
    estates: BTreeMap<Lineage, Estate>,
    per_node: Tally<NodeId>,
}

/// The state that the jobs of one name have left on the cluster.
#[derive(Default)]
pub struct Estate {
    /// By role name.
    pub roles: BTreeMap<String, RoleHomes>,
    /// Every node that may have a folder.
    pub nodes: BTreeSet<NodeId>,
}

/// A role's number differs from job to job, so each home is under its slot: the number that its task
/// would have in the first role.
#[derive(Default)]
pub struct RoleHomes {
    by_slot: BTreeMap<TaskId, (NodeId, Home)>,
    by_node: BTreeSet<(NodeId, TaskId)>,
}

/// The same copy of the same index, in another role.
pub fn in_role(role: u32, task: TaskId) -> TaskId {
    TaskId::new(role, task.index()).with_copy(task.copy())
}

pub fn in_updates(homes: &[Home]) -> Vec<MasterUpdate> {
    homes
        .chunks(PAGE)
        .map(|homes| MasterUpdate { homes: homes.to_vec(), ..MasterUpdate::default() })
        .collect()
}

impl Homes {
    pub fn of(&self, lineage: &Lineage) -> Option<&Estate> {
        self.estates.get(lineage)
    }

    pub fn of_role(&self, lineage: &Lineage, role: &str) -> Option<&RoleHomes> {
        self.of(lineage)?.roles.get(role)
    }

    /// Of all jobs, also those that have ended.
    pub fn count_on(&self, node: NodeId) -> usize {
        self.per_node.of(&node) as usize
    }

    /// Those that have a home on a node.
    pub fn lineages_on(&self, node: NodeId) -> impl Iterator<Item = &Lineage> {
        let is_there =
            move |estate: &Estate| estate.roles.values().any(|homes| homes.slots_on(node).next().is_some());
        self.estates.iter().filter(move |(_, estate)| is_there(estate)).map(|(lineage, _)| lineage)
    }

    /// Stops looking for folders on nodes that have no homes, and says whose may have been where.
    pub fn forget_folders_on(&mut self, nodes: &BTreeSet<NodeId>) -> Vec<(Lineage, NodeId)> {
        let mut dropped = Vec::new();
        for (lineage, estate) in &mut self.estates {
            let gone = estate.nodes.extract_if(.., |node| nodes.contains(node));
            dropped.extend(gone.map(|node| (lineage.clone(), node)));
        }
        dropped.iter().for_each(|(lineage, _)| self.drop_if_empty(lineage));
        dropped
    }

    pub fn estate_mut(&mut self, lineage: &Lineage) -> &mut Estate {
        self.estates.entry(lineage.clone()).or_default()
    }

    /// `home.task` must be its slot.
    pub fn insert(&mut self, lineage: &Lineage, role: &str, node: NodeId, home: Home) {
        let (homes, slot) =
            (self.estate_mut(lineage).roles.entry(role.to_owned()).or_default(), TaskId(home.task));
        let old = homes.by_slot.insert(slot, (node, home)).map(|(old, _)| old);
        old.inspect(|&old| _ = homes.by_node.remove(&(old, slot)));
        homes.by_node.insert((node, slot));
        old.inspect(|old| self.per_node.remove(old));
        self.per_node.add(node);
    }

    pub fn drop_if_empty(&mut self, lineage: &Lineage) {
        if self.of(lineage).is_some_and(|estate| estate.roles.is_empty() && estate.nodes.is_empty()) {
            self.estates.remove(lineage);
        }
    }

    fn remove(&mut self, lineage: &Lineage, role: &str, slot: TaskId) -> Option<()> {
        let roles = &mut self.estates.get_mut(lineage)?.roles;
        let homes = roles.get_mut(role)?;
        let (node, _) = homes.by_slot.remove(&slot)?;
        homes.by_node.remove(&(node, slot));
        self.per_node.remove(&node);
        if homes.by_slot.is_empty() {
            roles.remove(role);
        }
        Some(())
    }
}

impl RoleHomes {
    pub fn get(&self, slot: TaskId) -> Option<&Home> {
        self.by_slot.get(&slot).map(|(_, home)| home)
    }

    pub fn iter(&self) -> impl Iterator<Item = (TaskId, &Home)> {
        self.by_slot.iter().map(|(&slot, (_, home))| (slot, home))
    }

    pub fn slots_on(&self, node: NodeId) -> impl Iterator<Item = TaskId> {
        self.by_node.range((node, TaskId(0))..=(node, TaskId(u32::MAX))).map(|&(_, slot)| slot)
    }
}

impl Core {
    /// Takes a master's word for where its tasks' state is. What cannot be true is left out.
    pub(super) fn record_homes(&mut self, id: JobId, homes: Vec<Home>) {
        if homes.is_empty() {
            return;
        }
        let lineage = self.jobs[&id].lineage();
        for mut home in homes {
            let (job, task) = (&self.jobs[&id], TaskId(home.task));
            let Some(role) = job.spec().role(task.role()).filter(|role| role.stateful) else { continue };
            let (role, slot) = (role.name.clone(), in_role(0, task));
            // Its master may start a task before it hears that the spec no longer has it.
            let is_known =
                job.tasks.has(task.0) || self.home_of(job, task).is_some() || job.has_dropped(task);
            match self.node_names.get(&home.node) {
                None if home.node.is_empty() => self.forget_home(&lineage, &role, slot),
                Some(&node) if is_known && self.may_have_state_on(job, &lineage, node) => {
                    home.task = slot.0;
                    home.former.take_if(|former| !self.node_names.contains_key(&former.node));
                    self.journal.put(RecordKey::Home(&lineage.user, &lineage.name, &role, slot.0), &home);
                    self.homes.insert(&lineage, &role, node, home);
                    self.remember_state_on(id, node);
                }
                _ => {}
            }
        }
        // There is nothing to tell, but a snapshot must not show a home that a crash could undo.
        self.tell_master_once_stored(id, Vec::new());
        self.changed.insert(id);
    }

    fn may_have_state_on(&self, job: &Job, lineage: &Lineage, node: NodeId) -> bool {
        job.ran_on.contains(&node)
            || self.homes.of(lineage).is_some_and(|estate| estate.nodes.contains(&node))
    }

    pub(super) fn forget_home(&mut self, lineage: &Lineage, role: &str, slot: TaskId) {
        if self.homes.remove(lineage, role, slot).is_some() {
            self.journal.delete(RecordKey::Home(&lineage.user, &lineage.name, role, slot.0));
        }
    }

    pub(super) fn remember_state_on(&mut self, id: JobId, node: NodeId) {
        self.remember_lineage_on(&self.jobs[&id].lineage(), node);
    }

    pub(super) fn remember_lineage_on(&mut self, lineage: &Lineage, node: NodeId) {
        if self.homes.estate_mut(lineage).nodes.insert(node) {
            self.journal
                .put(RecordKey::StateOn(&lineage.user, &lineage.name, self.nodes[node.0].name()), &());
        }
    }

    /// The node that has a task's state.
    pub(super) fn home_of(&self, job: &Job, task: TaskId) -> Option<NodeId> {
        let homes = self.role_homes(job, job.spec().role(task.role())?)?;
        homes.by_slot.get(&in_role(0, task)).map(|&(node, _)| node)
    }

    pub(super) fn role_homes(&self, job: &Job, role: &Role) -> Option<&RoleHomes> {
        role.stateful.then(|| self.homes.of_role(&job.lineage(), &role.name))?
    }

    /// The homes of those of a job's stateful roles that are `wanted`, under the job's own task numbers.
    pub(super) fn homes_of(&self, job: &Job, wanted: impl Fn(&Role) -> bool) -> Vec<Home> {
        let roles = job.spec().roles.iter().filter(|role| wanted(role));
        let homes = roles.filter_map(|role| Some((role.number, self.role_homes(job, role)?)));
        let numbered = homes.flat_map(|(role, homes)| {
            homes.iter().map(move |(slot, home)| Home { task: in_role(role, slot).0, ..home.clone() })
        });
        numbered.collect()
    }
}
