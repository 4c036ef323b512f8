//! Starting from what was stored. A first start is the same, with nothing stored.
//!
//! The store has the jobs and the nodes, but not the containers of tasks. Those come back as each
//! node reports, and until all have, the old jobs start nothing.

use std::collections::BTreeSet;

use heddle_protocol::{ContainerId, JobId, Time, token::Key};

use super::{Connection, Core, Settings, containers::Container, jobs::Job};
use crate::{
    records::{Stored, StoredJob},
    scheduler::{NodeId, Purpose},
};

impl Core {
    /// `epoch` must already be on disk, and larger than any before.
    pub fn recover(stored: Stored, key: Key, epoch: u32, settings: Settings, now: Time) -> Self {
        let mut core = Self {
            settings,
            key,
            epoch,
            now,
            users: stored.users,
            secrets: stored.secrets,
            nodes: Vec::new(),
            node_names: Default::default(),
            unreported: BTreeSet::new(),
            jobs: Default::default(),
            last_job: JobId(stored.last_job),
            active: BTreeSet::new(),
            finished: Default::default(),
            job_names: BTreeSet::new(),
            job_keys: Default::default(),
            containers: Default::default(),
            next_container: ContainerId::first_of(epoch),
            scheduler: Default::default(),
            connections: Default::default(),
            last_connection: Connection(ContainerId::first_of(epoch).0),
            timers: Default::default(),
            journal: Default::default(),
            outbox: Default::default(),
            changed: BTreeSet::new(),
        };
        for record in stored.nodes {
            let lost = record.lost;
            let node = core.add_node(record);
            if !lost {
                core.unreported.insert(node);
                core.expect_heartbeat(node);
            }
        }
        for (id, job) in stored.jobs {
            core.recover_job(id, job);
        }
        core.finished.make_contiguous().sort_by_key(|id| core.jobs[id].progress.finished_at);
        core
    }

    fn recover_job(&mut self, id: JobId, stored: StoredJob) {
        let mut job = Job::new(id, stored.definition);
        job.tasks.restore(stored.finished, stored.tasks);
        job.ran_on = stored.ran_on.iter().filter_map(|name| self.node_names.get(name).copied()).collect();
        job.progress = stored.progress;
        job.announced = job.progress.finished_at.is_some();
        job.recovered = true;
        let (finished, ending, size) =
            (job.announced, job.progress.outcome.is_some(), job.spec().master_size());
        let master = job.progress.master.as_ref().and_then(|run| {
            let node = *self.node_names.get(&run.node)?;
            (run.container >= self.nodes[node.0].record.void_before)
                .then_some((ContainerId(run.container), node))
        });
        self.add_job(job);
        match master {
            _ if finished => self.finished.push_back(id),
            // If it is gone, its node's snapshot will say so.
            Some((container, node)) => {
                self.add_container(
                    container,
                    Container::granted(node, size.into(), Purpose::Master, Some(id)),
                );
                self.expect_master(id, container);
            }
            None if ending => self.finish_if_gone(id),
            None => self.ask_for_master(id),
        }
    }

    /// A node has reported its containers, or has been lost with them.
    pub(super) fn on_node_accounted_for(&mut self, node: NodeId) {
        if self.unreported.remove(&node) && self.unreported.is_empty() {
            for id in self.active.clone() {
                self.send_snapshot_if_complete(id);
                self.finish_if_gone(id);
            }
        }
    }
}
