//! Getting over a restore. The cluster went on after the records were made, and only its nodes know how.
//!
//! Each node joins again, which tells us where it is now. Then it tells its past: its state folders, and the
//! epochs that it has seen. Then it sends its snapshot as ever.
//! A job gets its next master only once no node can have
//! anything more to say about it. Until then its tasks run on, and none is started.

use std::{collections::BTreeSet, mem, time::Duration};

use heddle_protocol::{
    ContainerId, JobId, TaskId, Time,
    spec::check_name,
    units::format_duration,
    wire::{Home, NodeInfo, Past, claims, past::Folder},
};

use super::{
    CLUSTER, Core, Timer,
    jobs::Job,
    journal::AfterCommit,
    leases::outlasting,
    nodes::Link,
    users::{name_of, require_admin},
};
use crate::{
    records::{
        Lineage, NodeRecord, RecordKey,
        restore::{HIGHEST_FLOOR, LEAP, RestoreRecord, Stage},
    },
    refusal::Refusal,
    scheduler::NodeId,
};

/// The longest that a node waits between its attempts to connect.
const RECONNECTION: Duration = Duration::from_secs(1);
const REVIEW_INTERVAL: Duration = Duration::from_millis(250);

pub struct Restoration {
    record: RestoreRecord,
    /// When this resource manager started. A stage that a restart cuts short is begun again.
    since: Time,
    /// The nodes whose records say so.
    awaited: BTreeSet<NodeId>,
    /// Unheard nodes that have told their past, and are yet to send their snapshots.
    told: BTreeSet<NodeId>,
    /// Jobs that want a master, and may not have one yet.
    waiting: BTreeSet<JobId>,
}

/// Why a job may not have a master yet.
enum Hold {
    Listening,
    /// This stateful task is not known to be running, and may be on a node that we do not know.
    Leases(TaskId),
    /// Or on this one.
    Node(TaskId, NodeId),
}

impl Core {
    /// Comes after the nodes are recovered, and before the jobs.
    pub(super) fn resume_restoration(&mut self, record: RestoreRecord) {
        let awaited =
            self.node_names.values().copied().filter(|id| self.nodes[id.0].record.awaited).collect();
        if record.stage() == Stage::Listening {
            let message =
                "the cluster goes on from restored records, and waits for its nodes to say what they have";
            self.note(CLUSTER, "restored", message.into());
        }
        let (told, waiting) = Default::default();
        self.restoration = Some(Restoration { record, since: self.now, awaited, told, waiting });
        self.timers.set(Timer::Restoration, self.now);
    }

    /// Lets an admin have a copy of the store, which has every key and secret.
    pub fn begin_backup(&mut self, caller: &claims::Client, now: Time) -> Result<(), Refusal> {
        self.now = now;
        require_admin(caller)?;
        self.note(CLUSTER, "backup_begun", format!("{} began a backup", name_of(caller)));
        Ok(())
    }

    /// The record of a node whose name is new to us. It may have been in the cluster all the same.
    pub(super) fn record_of_newcomer(&self, info: NodeInfo) -> NodeRecord {
        // What it runs is void, unless the restored jobs are still waiting to hear of it.
        let void_before = if self.is_listening() { 0 } else { self.next_container.0 };
        NodeRecord { info, void_before, unheard: self.restoration.is_some(), ..NodeRecord::default() }
    }

    /// Whether we have nothing on a node but what was restored, if even that.
    pub(super) fn must_rejoin(&self, name: &str) -> bool {
        self.restoration.is_some()
            && self.node_once_named(name).is_none_or(|id| self.nodes[id.0].record.must_rejoin)
    }

    /// The cluster may have got further than was thought, as it has if it was restored before.
    fn leap_over(&mut self, seen: u32) {
        let Some(Restoration { record, .. }) = &mut self.restoration else { return };
        let floor = seen.saturating_add(LEAP).min(HIGHEST_FLOOR);
        let is_our_own = record.stage() == Stage::Over && seen <= self.epoch;
        if !is_our_own && floor > record.floor.saturating_add(LEAP / 2) {
            record.floor = floor;
            self.journal.put(RecordKey::Restore, record);
            self.journal.after_commit(AfterCommit::FloorStored(floor));
        }
    }

    pub(super) fn on_floor_stored(&mut self, floor: u32) {
        if floor > self.epoch {
            (self.epoch, self.next_container) = (floor, ContainerId::first_of(floor));
            self.events.go_on_from(floor);
            self.audit.go_on_from(floor);
            // Each is welcomed again, in the new epoch.
            (0..self.nodes.len()).for_each(|id| self.disconnect_node(NodeId(id)));
        }
    }

    /// A job's next attempt, version or action must have a number above this, and above its latest.
    pub(super) fn floor_of(&self, id: JobId) -> u32 {
        self.restoration.as_ref().filter(|it| id.0 <= it.record.last_job).map_or(0, |it| it.record.floor)
    }

    /// The least number that a new user can be given.
    pub(super) fn first_free_user(&self) -> u32 {
        self.restoration.as_ref().map_or(1, |it| it.record.first_user())
    }

    pub(super) fn first_free_token(&self) -> u64 {
        self.restoration.as_ref().map_or(1, |it| it.record.first_token())
    }

    /// A frozen task may be one that has been replaced, on a node that we have yet to hear from.
    pub(super) fn withholds_lease_of(&self, node: NodeId) -> bool {
        let Some(restoration) = &self.restoration else { return false };
        let is_doubted = |id| {
            let container = &self.containers[id];
            container.is_leased() && container.job.is_some_and(|job| restoration.waiting.contains(&job))
        };
        self.is_listening()
            || (self.missing_nodes().next().is_some() && self.nodes[node.0].containers.iter().any(is_doubted))
    }

    pub(super) fn is_listening(&self) -> bool {
        self.restoration.as_ref().is_some_and(|it| it.record.stage() == Stage::Listening)
    }

    /// Whether a node is to tell its past before it is welcomed.
    pub(super) fn wants_past_of(&self, id: NodeId) -> bool {
        let record = &self.nodes[id.0].record;
        let is_untold = self.restoration.as_ref().is_some_and(|it| !it.told.contains(&id));
        is_untold && record.unheard && record.info.tells_past
    }

    pub(super) fn on_past_told(&mut self, id: NodeId, Past { folders, epoch }: Past) {
        let Link::Reporting(connection, _) = self.nodes[id.0].link else { return };
        if !self.wants_past_of(id) {
            return;
        }
        folders.into_iter().for_each(|folder| self.weigh_folder(id, folder));
        if let Some(seen) = epoch {
            self.restoration.iter_mut().for_each(|it| _ = it.told.insert(id));
            self.leap_over(seen);
            self.journal.after_commit(AfterCommit::Welcome(connection));
        }
    }

    /// A task's home is the folder that its latest container was given.
    fn weigh_folder(&mut self, node: NodeId, folder: Folder) {
        let Folder { user, job_name, role, index, generation, last_run, copy, leased } = folder;
        let (last_run, info) = (last_run.max(generation), &self.nodes[node.0].record.info);
        let is_possible = [&user, &job_name, &role].into_iter().all(|name| check_name(name).is_ok())
            && (info.only_user.is_empty() || info.only_user == user);
        if !is_possible {
            return;
        }
        let (name, lineage) = (info.name.clone(), Lineage { user, name: job_name });
        self.remember_lineage_on(&lineage, node);
        let slot = TaskId::new(0, index).with_copy(copy.unwrap_or(0));
        let homes = self.homes.of_role(&lineage, &role);
        let home_of = |slot| homes.and_then(|homes| homes.get(slot));
        let (home, has_standby) = (home_of(slot), home_of(slot.with_copy(1)).is_some());
        // A folder that does not say whose it was may be a standby's.
        if home.is_some_and(|home| last_run <= home.last_run.max(home.generation))
            || (copy.is_none() && has_standby)
        {
            return;
        }
        let same = home.filter(|home| (&home.node, home.generation) == (&name, generation));
        let (is_same, used) = (same.is_some(), !slot.is_standby() || same.is_some_and(|home| home.used));
        // A job that has been forgotten since may have gone on from its home.
        let is_late = home.is_some()
            && self.missing_nodes().next().is_none()
            && self.restoration.as_ref().is_some_and(|it| it.record.stage() == Stage::Over);
        let Lineage { user, name: job_name } = &lineage;
        let task = format!("{} of {user}/{job_name}", slot.name(&role));
        if !is_late && !self.has_gone_on(&lineage) {
            let home = Home { task: slot.0, node: name, generation, used, leased, former: None, last_run };
            self.journal.put(RecordKey::Home(user, job_name, &role, slot.0), &home);
            self.homes.insert(&lineage, &role, node, home);
            if !is_same {
                self.note_of_node(node, "state_found", &format!("has the latest state of {task}"));
            }
        } else if !is_same {
            let what = format!(
                "is back with later state of {task} than that has gone on from; \
                 `heddle state list {user}/{job_name}` shows where it is kept"
            );
            self.note_of_node(node, "state_diverged", &what);
        }
    }

    /// Whether a job that has this state has been free to use it since the restore.
    fn has_gone_on(&self, Lineage { user, name }: &Lineage) -> bool {
        let bound = |number| (user.clone(), name.clone(), JobId(number));
        let named = self.job_names.range(bound(0)..=bound(u64::MAX)).map(|(.., id)| &*self.jobs[id]);
        named.flat_map(|job| [Some(job), self.latest_run_of(job)]).flatten().any(|job| self.is_resumed(job))
    }

    /// Whether a job has had a master since the restore.
    fn is_resumed(&self, job: &Job) -> bool {
        let first = ContainerId::first_of(self.restoration.as_ref().map_or(0, |it| it.record.epoch));
        job.progress.master.as_ref().is_some_and(|master| master.container >= first.0)
    }

    /// Comes after a node's snapshot, and before its lease.
    pub(super) fn note_if_heard(&mut self, id: NodeId) {
        let Some(restoration) = self.restoration.as_mut().filter(|_| self.nodes[id.0].record.unheard) else {
            return;
        };
        if restoration.told.remove(&id) {
            restoration.awaited.remove(&id);
            let record = &mut self.nodes[id.0].record;
            (record.unheard, record.awaited) = (false, false);
            self.save_node(id);
        }
        if !self.is_listening() {
            self.stop_tasks_away_from_home();
        }
    }

    /// Such a task has been replaced, by a loss or a move that the records do not have.
    fn stop_tasks_away_from_home(&mut self) {
        let strays = self.containers.iter().filter_map(|(&id, container)| {
            let job = &self.jobs[&container.job?];
            let home = self.home_of(job, TaskId(container.task?))?;
            (home != container.node && container.pid != 0).then_some((job.id, id))
        });
        Vec::from_iter(strays).into_iter().for_each(|(job, container)| self.release(job, container));
    }

    /// Says whether a job must wait for its master. If so, that is asked for later.
    pub(super) fn defer_master(&mut self, id: JobId) -> bool {
        let is_held = self.hold_on(&self.jobs[&id]).is_some();
        if let Some(restoration) = self.restoration.as_mut().filter(|_| is_held) {
            restoration.waiting.insert(id);
            if !self.timers.is_set(Timer::Restoration) {
                self.timers.set(Timer::Restoration, self.now + REVIEW_INTERVAL);
            }
        }
        is_held
    }

    fn hold_on(&self, job: &Job) -> Option<Hold> {
        let restoration = self.restoration.as_ref().filter(|_| !self.is_resumed(job))?;
        let mut stateful = job.spec().roles.iter().filter(|role| role.stateful).peekable();
        if self.is_listening() {
            let is_restored = self.floor_of(job.id) > 0;
            return (is_restored || stateful.peek().is_some()).then_some(Hold::Listening);
        }
        let missing = self.missing_nodes().next();
        if missing.is_none() && restoration.record.stage() == Stage::Over {
            return None;
        }
        let tasks = stateful
            .flat_map(|role| job.tasks.tasks_among(TaskId::range(role.number, 0, 0..role.tasks)).map(TaskId));
        let is_at_home = |task: &TaskId| {
            // Its copy here may be one that a missing node has taken over from.
            let is_doubted =
                missing.is_some() && job.spec().role(task.role()).is_some_and(|it| it.can_fail_over());
            let run = job.live.roster.alive(task.0).filter(|_| !is_doubted);
            run.is_some_and(|run| self.home_of(job, *task).is_none_or(|home| home == run.node))
        };
        let task = tasks.filter(|task| job.tasks.is_unfinished(task.0)).find(|task| !is_at_home(task))?;
        Some(missing.map_or(Hold::Leases(task), |node| Hold::Node(task, node)))
    }

    /// To drain a node, or to forget it, is to say that it need not be waited for.
    fn missing_nodes(&self) -> impl Iterator<Item = NodeId> {
        let awaited = self.restoration.iter().flat_map(|it| &it.awaited).copied();
        awaited.filter(|&node| self.drains.order_for(node).is_none() && !self.nodes[node.0].record.forgotten)
    }

    /// Why a job waits for its master on account of the restore, if it does: the cause, and what would help.
    pub(super) fn why_deferred(&self, job: &Job) -> Option<(String, String)> {
        let restoration = self.restoration.as_ref().filter(|it| it.waiting.contains(&job.id))?;
        let left = format_duration(Duration::from_secs(
            self.end_of_stage(restoration).since(self.now).as_secs() + 1,
        ));
        let name = |task| job.spec().name_of(task);
        Some(match self.hold_on(job)? {
            Hold::Listening => {
                (format!("after a restore, it waits {left} more for nodes to report"), String::new())
            }
            Hold::Leases(task) => (
                format!(
                    "after a restore, it waits {left} more, in case {} runs on a node that is away",
                    name(task)
                ),
                "if every node is back, start the resource manager once with `--restart-grace 0s`".into(),
            ),
            Hold::Node(task, node) => {
                let (task, node) = (name(task), self.nodes[node.0].name());
                (
                    format!(
                        "after a restore, it waits for {node}, which may run {task} or have its latest state"
                    ),
                    format!(
                        "start its node manager, of this release; or `heddle drain {node}` to go on without it"
                    ),
                )
            }
        })
    }

    fn end_of_stage(&self, Restoration { record, since, .. }: &Restoration) -> Time {
        *since
            + match record.stage() {
                Stage::Listening => self.settings.node_timeout + RECONNECTION,
                _ => outlasting(self.grace().max(Duration::from_millis(record.longest_lease_ms))),
            }
    }

    pub(super) fn review_restoration(&mut self) {
        let Some(restoration) = &self.restoration else { return };
        match (restoration.record.stage(), self.end_of_stage(restoration) <= self.now) {
            (Stage::Listening, true) => self.stop_listening(),
            (Stage::Leases, true) => self.enter_stage(Stage::Over),
            _ => {}
        }
        let Some(restoration) = &mut self.restoration else { return };
        if restoration.record.stage() != Stage::Over {
            self.timers.set(Timer::Restoration, self.now + REVIEW_INTERVAL);
        }
        for id in mem::take(&mut restoration.waiting) {
            if self.jobs.get(&id).is_some_and(|job| !job.is_ending()) {
                self.ask_for_master(id);
            }
        }
    }

    fn stop_listening(&mut self) {
        self.enter_stage(Stage::Leases);
        self.stop_tasks_away_from_home();
        for id in (0..self.nodes.len()).map(NodeId) {
            // No job waits for a node that the records had as lost, so what it may bring back comes too late.
            let node = &self.nodes[id.0];
            if node.record.unheard && node.containers.is_empty() && !self.is_unreported(id) {
                self.nodes[id.0].record.void_before = self.next_container.0;
                self.save_node(id);
            }
        }
        for id in Vec::from_iter(self.missing_nodes()) {
            let what = "has not reported since the restore, so stateful tasks wait for it, or for its drain";
            self.note_of_node(id, "node_awaited", what);
        }
    }

    fn enter_stage(&mut self, stage: Stage) {
        if let Some(Restoration { record, .. }) = &mut self.restoration {
            record.set_stage(stage);
            self.journal.put(RecordKey::Restore, record);
        }
    }
}
