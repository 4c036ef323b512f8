//! Forgetting nodes that have gone for good.
//!
//! Such a node is no longer found by its name. Its record stays while a remembered job has logs from it, which
//! may be in the archive. If it comes back it is like any new node: all that it ran before is void.

use std::collections::BTreeSet;

use heddle_protocol::{Time, wire::claims};

use super::{
    Core,
    journal::Journal,
    users::{name_of, require_admin},
};
use crate::{
    records::{RecordKey, Stored},
    refusal::Refusal,
    scheduler::NodeId,
};

/// How many of the job names that have state on a node are named.
const NAMES_SHOWN: usize = 5;

impl Core {
    /// Forgets all of the nodes, or none.
    pub fn forget_nodes(
        &mut self,
        caller: &claims::Client,
        names: &[String],
        now: Time,
    ) -> Result<(), Refusal> {
        self.now = now;
        require_admin(caller)?;
        let known =
            Vec::from_iter(names.iter().filter(|name| !self.forgotten_nodes.contains_key(*name)).cloned());
        let nodes = self.find_nodes(&known)?;
        for &node in &nodes {
            let what = format!("forget {}", self.nodes[node.0].name());
            self.check_gone(node).map_err(|why| Refusal::Cannot { what, why })?;
        }
        for (lineage, node) in self.homes.forget_folders_on(&nodes) {
            self.journal.delete(RecordKey::StateOn(&lineage.user, &lineage.name, self.nodes[node.0].name()));
        }
        for node in nodes {
            self.note_of_node(node, "node_forgotten", &format!("is forgotten by {}", name_of(caller)));
            self.nodes[node.0].record.forgotten = true;
            self.save_node(node);
            self.hide_if_forgotten(node);
        }
        Ok(())
    }

    /// The node of this name, even if it is forgotten.
    pub(super) fn node_once_named(&self, name: &str) -> Option<NodeId> {
        self.node_names.get(name).or_else(|| self.forgotten_nodes.get(name)).copied()
    }

    pub(super) fn hide_if_forgotten(&mut self, id: NodeId) {
        let node = &self.nodes[id.0];
        if node.record.forgotten {
            self.forgotten_nodes.extend(self.node_names.remove_entry(node.name()));
        }
    }

    /// For a node that the host lists admit, and that is about to be taken back.
    pub(super) fn recall_if_forgotten(&mut self, id: NodeId) {
        let Some((name, _)) = self.forgotten_nodes.remove_entry(self.nodes[id.0].name()) else { return };
        self.nodes[id.0].record.forgotten = false;
        self.node_names.insert(name.clone(), id);
        self.call_off_drains([id].into(), "joining again");
        self.renew_asks_naming(&name);
    }

    fn check_gone(&self, id: NodeId) -> Result<(), String> {
        let (name, lost) = (self.nodes[id.0].name(), self.nodes[id.0].record.lost);
        Err(match self.drains.order_for(id).map(|order| order.decommissioned) {
            Some(false) => format!("it is draining\nhint: `heddle drain {name} --wait` first"),
            Some(true) if !lost => {
                "it has not been off for the node timeout\nhint: stop its node manager, and wait that long"
                    .into()
            }
            None if !lost => {
                format!("it is in service\nhint: `heddle drain {name} --wait`, and switch it off")
            }
            _ if self.homes.count_on(id) > 0 => {
                let lineages = self.homes.lineages_on(id).take(NAMES_SHOWN);
                let names = Vec::from_iter(lineages.map(|it| format!("{}/{}", it.user, it.name))).join(", ");
                format!(
                    "it has the state of {names}\nhint: give that up first, with `heddle move --force` for a task \
                     that is active, or `heddle state delete` for a job that has ended"
                )
            }
            _ => return Ok(()),
        })
    }
}

/// Deletes the forgotten nodes that no job refers to any more.
pub fn drop_unused(stored: &mut Stored, journal: &mut Journal) {
    let mut unused =
        BTreeSet::from_iter(stored.nodes.iter().filter(|it| it.forgotten).map(|it| it.info.name.clone()));
    for job in stored.jobs.values() {
        let masters = job.progress.master.iter().chain(&job.progress.previous_master).map(|run| &run.node);
        job.ran_on.iter().chain(masters).for_each(|name| _ = unused.remove(name));
    }
    stored.nodes.retain(|node| !unused.contains(&node.info.name));
    for name in &unused {
        journal.delete_lazily(RecordKey::Node(name));
        journal.delete_lazily(RecordKey::Drain(name));
    }
}
