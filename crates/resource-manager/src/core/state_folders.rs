//! Listing and deleting state folders, given what their nodes say that they have.
//!
//! A home is forgotten before its folder is deleted. A job that is submitted in between starts a folder
//! of a new generation, which the deletion does not name, so the two need no lock.

use std::collections::{BTreeMap, BTreeSet};

use heddle_protocol::{
    ContainerId, TaskId,
    wire::{Home, StateFolder, StateReply, claims, state_reply::Entry},
};

use super::{
    Core,
    access::is_admin_or,
    homes::{in_role, in_updates},
    jobs::Job,
    users::name_of,
};
use crate::{
    records::{Lineage, RecordKey},
    refusal::Refusal,
};

/// What some nodes have of one job name's state.
#[derive(Clone, Debug)]
pub struct Survey {
    pub lineage: Lineage,
    /// By node. None until it has answered.
    pub folders: BTreeMap<String, Option<Vec<StateFolder>>>,
}

impl Survey {
    pub fn has_answer_from(&self, node: &str) -> bool {
        self.folders.get(node).is_some_and(Option::is_some)
    }
}

impl Core {
    /// The nodes to ask about the state of the job name that an id, a `NAME` or a `USER/NAME` means.
    pub fn plan_survey(&self, caller: &claims::Client, reference: &str) -> Result<Survey, Refusal> {
        let (user, name) = reference.split_once('/').unwrap_or((name_of(caller), reference));
        let lineage = match self.find_job(caller, reference) {
            Ok(id) => {
                let lineage = self.jobs[&id].lineage();
                // The folders are those of every job of the name, so an old one's lists must not open them.
                let latest = self.latest_job_named(&lineage.user, &lineage.name).unwrap_or(id);
                [id, latest].iter().try_for_each(|id| self.jobs[id].require_open_to(caller))?;
                lineage
            }
            Err(_) if !is_admin_or(caller, user) => return Err(Refusal::NotAdmin),
            Err(unknown) => {
                let lineage = Lineage { user: user.into(), name: name.into() };
                self.homes.of(&lineage).map(|_| lineage).ok_or(unknown)?
            }
        };
        let nodes = self.homes.of(&lineage).into_iter().flat_map(|estate| &estate.nodes);
        Ok(Survey {
            folders: nodes.map(|node| (self.nodes[node.0].name().to_owned(), None)).collect(),
            lineage,
        })
    }

    /// The same, for a deletion.
    pub fn plan_deletion(&self, caller: &claims::Client, reference: &str) -> Result<Survey, Refusal> {
        self.find_job(caller, reference)
            .map_or(Ok(()), |id| self.jobs[&id].require_owner_or_admin(caller))?;
        self.plan_survey(caller, reference)
    }

    pub fn list_state(&self, survey: &Survey, only_set_aside: bool) -> StateReply {
        let (mut homes, mut formers) = (BTreeMap::new(), BTreeMap::new());
        for (role, slot, home) in self.all_homes(&survey.lineage) {
            homes.insert((&home.node, role, slot.index(), home.generation), slot.copy());
            if let Some(former) = &home.former {
                formers.insert((&former.node, role, slot.index(), former.generation), slot.copy());
            }
        }
        let mut reply = StateReply::default();
        for (node, folders) in &survey.folders {
            reply.unreachable.extend(folders.is_none().then(|| node.clone()));
            for folder in folders.iter().flatten() {
                let key = (node, &folder.role, folder.index, folder.generation);
                let copy = homes.remove(&key).or_else(|| formers.remove(&key));
                reply.entries.push(Entry {
                    node: node.clone(),
                    folder: Some(folder.clone()),
                    copy,
                    missing: false,
                });
            }
        }
        reply.entries.extend(homes.into_iter().map(|((node, role, index, generation), copy)| Entry {
            node: node.clone(),
            folder: Some(StateFolder { role: role.clone(), index, generation, ..StateFolder::default() }),
            copy: Some(copy),
            missing: survey.has_answer_from(node),
        }));
        reply.entries.retain(|entry| !only_set_aside || entry.copy.is_none());
        reply.entries.sort_by_cached_key(|entry| {
            entry.folder.as_ref().map(|folder| (folder.role.clone(), folder.index, folder.generation))
        });
        reply
    }

    /// Forgets the homes that may go, and lists them with all the other folders that are to be deleted.
    pub fn give_up_state(&mut self, survey: &Survey, only_set_aside: bool) -> Result<StateReply, Refusal> {
        let lineage = &survey.lineage;
        let mut reply = self.list_state(survey, only_set_aside);
        let active = self.active_job_named(&lineage.user, &lineage.name).map(|id| &*self.jobs[&id]);
        // A schedule's active run may be of an earlier version, with other tasks.
        let run = active.and_then(Job::active_run).map(|id| &*self.jobs[&id]);
        let task_of = |job: &Job, role: &str, slot| {
            let role = job.spec().roles.iter().find(|candidate| candidate.name == role)?;
            Some(in_role(role.number, slot))
        };
        let is_lost =
            |node: &String| self.node_names.get(node).is_some_and(|id| self.nodes[id.0].record.lost);
        let slot_of = |entry: &Entry| {
            let folder = entry.folder.as_ref()?;
            Some((folder.role.clone(), TaskId::new(0, folder.index).with_copy(entry.copy?)))
        };
        let is_in_use = |entry: &Entry| entry.folder.as_ref().is_some_and(|folder| folder.in_use);

        let in_use: BTreeSet<_> =
            reply.entries.iter().filter(|entry| is_in_use(entry)).filter_map(slot_of).collect();
        let (mut going, mut needed_by) = (BTreeSet::new(), None);
        for (role, slot, home) in self.all_homes(lineage).filter(|_| !only_set_aside) {
            let needs_it = |job: &&Job| task_of(job, role, slot).is_some_and(|task| job.tasks.has(task.0));
            if let Some(job) = active.into_iter().chain(run).find(needs_it) {
                needed_by = Some(job.id);
            } else if survey.has_answer_from(&home.node) || is_lost(&home.node) {
                going.insert((role.clone(), slot));
            }
        }
        going.retain(|home| !in_use.contains(home));
        reply.entries.retain(|entry| match (slot_of(entry), &entry.folder) {
            (Some(home), _) => going.contains(&home),
            // A folder that a live container was given a copy in is about to become a home.
            (None, folder) => folder.as_ref().is_some_and(|folder| {
                !folder.in_use && !self.containers.contains_key(&ContainerId(folder.generation))
            }),
        });
        if let Some(job) = needed_by.filter(|_| reply.entries.is_empty()) {
            let why = format!("job {job} is active, and its tasks need it\nhint: `heddle kill {job}` first");
            return Err(Refusal::Cannot { what: format!("delete the state of `{}`", lineage.name), why });
        }
        reply.unreachable.retain(|node| only_set_aside || !is_lost(node));

        let homeless = going.iter().filter_map(|(role, slot)| task_of(active?, role, *slot));
        let homeless: Vec<_> = homeless.map(|task| Home { task: task.0, ..Home::default() }).collect();
        let active = active.map(|job| job.id);
        going.into_iter().for_each(|(role, slot)| self.forget_home(lineage, &role, slot));
        if let Some(job) = active {
            self.tell_master_once_stored(job, in_updates(&homeless));
        }
        Ok(reply)
    }

    /// Stops asking nodes that turned out to have nothing left, unless they may be about to again.
    pub fn forget_state_nodes(&mut self, lineage: &Lineage, mut emptied: BTreeSet<String>) {
        if self.active_job_named(&lineage.user, &lineage.name).is_some() {
            return;
        }
        for (_, _, home) in self.all_homes(lineage) {
            emptied.remove(&home.node);
            home.former.as_ref().map(|former| emptied.remove(&former.node));
        }
        for name in emptied {
            if self
                .node_names
                .get(&name)
                .is_some_and(|node| self.homes.estate_mut(lineage).nodes.remove(node))
            {
                self.journal.delete(RecordKey::StateOn(&lineage.user, &lineage.name, &name));
            }
        }
        self.homes.drop_if_empty(lineage);
    }

    /// Each with its role's name and its slot.
    fn all_homes(&self, lineage: &Lineage) -> impl Iterator<Item = (&String, TaskId, &Home)> + use<'_> {
        let roles = self.homes.of(lineage).into_iter().flat_map(|estate| &estate.roles);
        roles.flat_map(|(role, homes)| homes.iter().map(move |(slot, home)| (role, slot, home)))
    }
}
