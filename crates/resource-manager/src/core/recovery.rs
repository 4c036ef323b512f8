//! Starting from what was stored. A first start is the same, with nothing stored.
//!
//! The store has the jobs and the nodes, but not the containers of tasks. Those come back as each
//! node reports, and until all have, the old jobs start nothing.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use heddle_protocol::{ContainerId, JobId, Time, token::Key};

use super::{
    Connection, Core, Settings, Timer,
    actions::Actions,
    audit::AuditLog,
    containers::{Changes, Container, NO_CHANGES},
    events::EventLog,
    forgotten_nodes,
    hosts::HostLists,
    jobs::Job,
    journal::Journal,
    pace::Pace,
    tokens::Tokens,
    use_history::UseHistory,
};
use crate::{
    records::{Stored, StoredJob},
    scheduler::{NodeId, Purpose, Share},
};

/// The jobs that can all go on at once when the last node has reported.
#[derive(Default)]
pub struct Resumption {
    jobs: VecDeque<JobId>,
    /// Of the containers in their snapshots, which would take far more memory than the containers do.
    pace: Pace<5, 10_000>,
}

impl Core {
    /// `epoch` must already be on disk, and larger than any before.
    pub fn recover(mut stored: Stored, key: Key, epoch: u32, settings: Settings, now: Time) -> Self {
        let mut journal = Journal::default();
        forgotten_nodes::drop_unused(&mut stored, &mut journal);
        let mut core = Self {
            settings,
            key,
            epoch,
            now,
            wall_ahead: 0,
            is_disk_full: false,
            users: stored.users,
            tokens: Tokens::restore(stored.tokens, stored.revocations),
            audit: AuditLog::restore(stored.audit, epoch),
            secrets: stored.secrets,
            nodes: Vec::new(),
            node_names: Default::default(),
            forgotten_nodes: BTreeMap::new(),
            unreported: BTreeSet::new(),
            unreported_excused: BTreeMap::new(),
            silence: Default::default(),
            drains: Default::default(),
            hosts: HostLists::of(stored.hosts),
            yarn: Default::default(),
            restoration: None,
            jobs: Default::default(),
            last_job: JobId(stored.last_job),
            active: BTreeSet::new(),
            history: Default::default(),
            receipts: Default::default(),
            job_names: BTreeSet::new(),
            job_keys: Default::default(),
            applications: BTreeMap::new(),
            schedules: BTreeSet::new(),
            system_jobs: BTreeSet::new(),
            jobs_naming_strangers: BTreeSet::new(),
            dependants: BTreeSet::new(),
            homes: Default::default(),
            events: EventLog::restore(stored.events, epoch),
            census: Default::default(),
            use_history: UseHistory::restore(stored.use_samples, now),
            runs_kept: 0,
            containers: Default::default(),
            next_container: ContainerId::first_of(epoch),
            scheduler: Default::default(),
            notices: Default::default(),
            connections: Default::default(),
            last_connection: Connection(ContainerId::first_of(epoch).0),
            timers: Default::default(),
            journal,
            outbox: Default::default(),
            changed: BTreeSet::new(),
            milestones: Vec::new(),
            to_describe: BTreeSet::new(),
            peer_line: Default::default(),
            loss_line: Default::default(),
            footprints: Default::default(),
            resumption: Default::default(),
        };
        stored.sharing.into_iter().for_each(|sharing| core.scheduler.set_sharing(sharing));
        for record in stored.nodes {
            let (lost, excused) = (record.lost, record.excused_ms > 0);
            let drain = stored.drains.remove(&record.info.name);
            let node = core.add_node(record);
            if let Some(mut order) = drain {
                // The clock that took the order may have been ahead of ours.
                order.ordered_at = order.ordered_at.min(now.0);
                core.take_up_drain(node, order);
            }
            core.hide_if_forgotten(node);
            match (lost, excused) {
                (true, _) => continue,
                _ if core.drains.is_decommissioned(node) => core
                    .unreported
                    .extend(core.drains.order_for(node).filter(|it| it.had_exits).map(|_| node)),
                (false, true) => _ = core.unreported_excused.insert(node, Vec::new()),
                (false, false) => _ = core.unreported.insert(node),
            }
            core.watch_node(node);
        }
        core.inherit_leases(stored.longest_lease_ms);
        stored.restore.into_iter().for_each(|record| core.resume_restoration(record));
        for (lineage, role, home) in stored.homes {
            if let Some(&node) = core.node_names.get(&home.node) {
                core.homes.insert(&lineage, &role, node, home);
            }
        }
        for (lineage, node) in stored.state_nodes {
            core.homes.estate_mut(&lineage).nodes.extend(core.node_names.get(&node));
        }
        for (id, job) in stored.jobs {
            core.recover_job(id, job);
        }
        core.find_users_of(&core.drains.nodes.keys().copied().collect());
        // The last change may not have been followed yet.
        core.note_cluster_change();
        let finished = core.jobs.values().filter(|job| job.announced);
        for (_, id) in BTreeSet::from_iter(finished.map(|job| (job.progress.finished_at, job.id))) {
            core.add_to_history(id);
        }
        stored.receipts.iter().for_each(|(id, receipt)| core.keep_receipt(*id, receipt));
        core.jobs.values_mut().for_each(|job| core.census.count_job(job));
        core
    }

    fn recover_job(&mut self, id: JobId, stored: StoredJob) {
        let mut job = Job::new(id, stored.definition);
        (job.progress, job.previous_spec) = (stored.progress, stored.previous_spec);
        job.match_tasks_added();
        job.tasks.restore(stored.finished, stored.tasks);
        job.ran_on = stored.ran_on.iter().filter_map(|name| self.node_once_named(name)).collect();
        job.actions = Actions::restore(stored.actions);
        job.announced = job.progress.finished_at.is_some();
        job.live.recovered = !job.has_schedule();
        let (finished, ending, size) = (job.announced, job.is_ending(), job.spec().master_size());
        for node in job.ran_on.iter().filter(|_| !finished) {
            if let Some(waiting) = self.unreported_excused.get_mut(node) {
                waiting.push(id);
                job.live.excused_nodes += 1;
            }
        }
        let master = job.progress.master.as_ref().and_then(|run| {
            let node = *self.node_names.get(&run.node)?;
            (run.container >= self.nodes[node.0].record.void_before)
                .then_some((ContainerId(run.container), node))
        });
        let unmanaged = job.progress.master.as_ref().filter(|_| job.is_unmanaged()).map(|run| run.container);
        self.add_job(job);
        match master {
            _ if finished => {}
            // If it is gone, its node's snapshot will say so.
            Some((container, node)) => {
                let share = Share {
                    claim: size.into(),
                    purpose: Purpose::Master,
                    job: Some(id),
                    nature: self.jobs[&id].nature_of_master(),
                    ..Share::default()
                };
                // It may have been started under an earlier spec, so its node's word on its size stands.
                let master = Container {
                    changes: Some(Changes { resizing_to: Some(size), ..NO_CHANGES }.into()),
                    started_at: Time(self.jobs[&id].progress.master_started_at),
                    ..Container::granted(node, share, Some(id))
                };
                self.add_container(container, master);
                self.expect_master(id, container);
                self.review_master(id);
            }
            None if ending => self.finish_if_gone(id),
            None if let Some(number) = unmanaged => self.expect_master(id, ContainerId(number)),
            None if self.jobs[&id].has_schedule() => self.recover_schedule(id),
            None => self.await_dependencies(id),
        }
    }

    /// Whether a node has yet to say what it ran before this epoch.
    pub fn awaits_report_of(&self, name: &str) -> bool {
        self.node_names.get(name).is_some_and(|&node| self.is_unreported(node))
    }

    pub(super) fn is_unreported(&self, node: NodeId) -> bool {
        self.unreported.contains(&node) || self.unreported_excused.contains_key(&node)
    }

    /// Whether every node that may hold containers of the job has said which, or is lost.
    pub(super) fn knows_all_of(&self, job: &Job) -> bool {
        !job.live.recovered || (self.unreported.is_empty() && job.live.excused_nodes == 0)
    }

    /// A node has reported its containers, or has been lost with them.
    pub(super) fn on_node_accounted_for(&mut self, node: NodeId) {
        self.drains.touch(node);
        let mut waiting = self.unreported_excused.remove(&node).unwrap_or_default();
        waiting.iter().for_each(|&id| self.job_mut(id).live.excused_nodes -= 1);
        if self.unreported.remove(&node) && self.unreported.is_empty() {
            waiting.extend(self.active.iter().filter(|id| self.jobs[id].live.recovered));
        }
        for id in waiting {
            if self.knows_all_of(&self.jobs[&id]) {
                self.changed.insert(id);
                self.restart_peers(id);
                self.resumption.jobs.push_back(id);
                self.resume_masters();
                self.finish_if_gone(id);
            }
        }
    }

    pub(super) fn resume_masters(&mut self) {
        loop {
            if let Some(later) = self.resumption.pace.pause(self.now) {
                return self.timers.set(Timer::Resumption, later);
            }
            let Some(id) = self.resumption.jobs.pop_front() else { return };
            let Some(job) = self.jobs.get(&id) else { continue };
            self.resumption.pace.count(job.live.containers.len(), self.now);
            self.send_snapshot_if_complete(id);
            self.pack_if_grown(id);
        }
    }
}
