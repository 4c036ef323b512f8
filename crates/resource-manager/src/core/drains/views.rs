//! Saying what a drain waits for.

use std::{collections::BTreeMap, mem, time::Duration};

use heddle_protocol::{
    JobId, TaskId, Time,
    units::{format_duration, plural},
    wire::{DrainProgress, DrainStatus, JobKind, NodePage, Role, claims, drain_progress::Blocker},
};

use super::watcher::{Logs, Presence, Sight, status};
use crate::{
    core::{
        Core,
        containers::Container,
        jobs::{Job, custom_master},
        pages::page,
    },
    refusal::Refusal,
    scheduler::{NodeId, Purpose},
};

const BLOCKERS_SHOWN: usize = 100;
const TASKS_NAMED: usize = 3;
const NOT_MOVED: &str = "not yet moved";

impl Core {
    /// As many of the nodes as fill a page, by name and from `start` on.
    pub fn named_nodes(
        &self,
        caller: &claims::Client,
        names: &[String],
        start: &str,
        now: Time,
    ) -> Result<NodePage, Refusal> {
        let nodes = self.find_nodes(names)?.into_iter().map(|node| (self.nodes[node.0].name(), node));
        let nodes = BTreeMap::from_iter(nodes.filter(|(name, _)| *name >= start));
        let (nodes, next) = page(nodes.into_iter(), |&(_, node)| Some(self.node_status(caller, node, now)));
        Ok(NodePage { nodes, next: next.map(|(name, _)| name.to_owned()) })
    }

    pub(in crate::core) fn drain_status(&self, node: NodeId, now: Time) -> DrainStatus {
        self.drains.order_for(node).map_or(DrainStatus::None, |it| status(Some(it), self.sight_of(node), now))
    }

    pub(in crate::core) fn drain_progress(
        &self,
        caller: &claims::Client,
        node: NodeId,
        now: Time,
    ) -> Option<DrainProgress> {
        let (drain, sight) = (self.drains.nodes.get(&node)?, self.sight_of(node));
        let (order, status) = (&drain.record, status(Some(&drain.record), sight, now));
        // It is cleared only at the end of the turn in which it becomes ready.
        let awaits_system = order.cleared || status == DrainStatus::Ready;
        let mut jobs = BTreeMap::<JobId, Vec<&Container>>::new();
        for container in self.nodes[node.0].containers.iter().map(|id| &self.containers[id]) {
            if let Some(job) = container.job.filter(|_| awaits_system || !self.is_system_task(container)) {
                jobs.entry(job).or_default().push(container);
            }
        }
        let holders =
            drain.holders.iter().filter(|job| !order.expired && !order.cleared && !jobs.contains_key(job));
        let blockers = jobs.iter().map(|(job, containers)| (job, &containers[..]));
        let blockers = blockers.chain(holders.map(|job| (job, &[][..])));
        let shown = blockers.clone().take(BLOCKERS_SHOWN);
        let awaited = self.also_awaited(node, sight, now).filter(|_| !order.decommissioned);
        let notes = awaited.into_iter().chain(Some(order.note.clone()).filter(|note| !note.is_empty()));
        Some(DrainProgress {
            status: status.into(),
            remaining_ms: order.remaining_ms(now),
            in_place: order.in_place,
            blockers: shown.map(|(job, there)| self.blocker(caller, &self.jobs[job], node, there)).collect(),
            jobs: blockers.count() as u32,
            killed: order.killed,
            schedules_left: if order.decommissioned && !order.in_place {
                self.count_schedules_on(node)
            } else {
                0
            },
            note: Vec::from_iter(notes).join("; "),
        })
    }

    fn count_schedules_on(&self, node: NodeId) -> u32 {
        let has_state = |id: &&JobId| self.homes_on(&self.jobs[id], node).next().is_some();
        self.schedules.iter().filter(has_state).count() as u32
    }

    /// What a drain waits for that is no job's.
    fn also_awaited(&self, id: NodeId, sight: Sight, now: Time) -> Option<String> {
        let node = &self.nodes[id.0];
        let strays = node.containers.iter().filter(|id| self.containers[id].job.is_none()).count();
        let lost_in = self.lost_at(id).since(now);
        let lost_in = format_duration(Duration::from_secs(lost_in.as_secs() + 1));
        Some(match sight.presence {
            Presence::Unreported => format!(
                "it has not reported since the resource manager restarted, and may be given up in {lost_in}"
            ),
            Presence::Away => format!("it is away, and may be given up in {lost_in}"),
            Presence::Excused => format!("its node manager was stopped, and has {lost_in} more to come back"),
            _ if sight.logs == Logs::Fetching => "its logs are being fetched".into(),
            _ if strays > 0 => format!("it is stopping {}", plural(strays, "leftover container")),
            Presence::Connected | Presence::Lost => return None,
        })
    }

    fn blocker(&self, caller: &claims::Client, job: &Job, node: NodeId, there: &[&Container]) -> Blocker {
        let mut parts = Vec::new();
        // What holds up a master holds up its tasks too, and is said once.
        let mut is_explained = false;
        let mut hindrance = || match mem::replace(&mut is_explained, true) {
            false => self.why_not_moved(job, node),
            true => NOT_MOVED.to_owned(),
        };
        // Tasks that wait for the same reason are named together.
        let mut by_reason = BTreeMap::<_, Vec<_>>::new();
        for container in there {
            let stopping = self.is_being_stopped(container).then_some("being stopped, within `stop_grace`");
            match container.share.purpose {
                Purpose::Master => {
                    let why = stopping.map_or_else(&mut hindrance, str::to_owned);
                    parts.push(("its master".to_owned(), why));
                }
                Purpose::Task | Purpose::Promotion => {
                    let role = container.share.group.and_then(|group| job.spec().role(group.role));
                    let reason = stopping.or_else(|| why_task_stays(job, role?));
                    by_reason.entry(reason).or_default().push(container.task.map(TaskId));
                }
            }
        }
        for (reason, tasks) in by_reason {
            let why = reason.map_or_else(&mut hindrance, str::to_owned);
            parts.push((name_tasks(job, tasks), why));
        }
        if there.is_empty() {
            parts.push(self.hold_of(job, node));
        }
        let is_open = job.is_open_to(caller);
        let parts =
            parts.into_iter().map(|(what, why)| if is_open { format!("{what}: {why}") } else { what });
        let what = Vec::from_iter(parts).join("; ");
        Blocker { job: job.id.0, name: job.spec().name.clone(), user: job.user().to_owned(), what }
    }

    /// What holds a node for a job that has no container there, and why.
    fn hold_of(&self, job: &Job, node: NodeId) -> (String, String) {
        let homes = Vec::from_iter(self.homes_on(job, node).map(Some));
        let why = match why_master_does_nothing(job) {
            _ if job.is_ending() => "the job is ending".into(),
            _ if job.spec().keep_nodes => "`keep_nodes` holds the node until the job ends".into(),
            Some(why) => self.hindrance(job, why),
            None if homes.is_empty() => self.hindrance(job, "its master has not let go"),
            None => self.why_not_moved(job, node),
        };
        match homes.is_empty() {
            true => ("it has run there".into(), why),
            false => (format!("the state of {}", name_tasks(job, homes)), why),
        }
    }

    /// A failed move says more than the ask that follows it, which only keeps off the node where it failed.
    fn why_not_moved(&self, job: &Job, node: NodeId) -> String {
        let since = self.drains.nodes[&node].record.ordered_at;
        match self
            .events
            .last_event_of(job.id)
            .filter(|event| event.kind == "move_failed" && event.at >= since)
        {
            Some(failure) => format!("{NOT_MOVED} ({})", failure.message.lines().next().unwrap_or_default()),
            None => self.hindrance(job, NOT_MOVED),
        }
    }

    /// A fact, and whatever the job's own diagnostics add to it.
    fn hindrance(&self, job: &Job, fact: &str) -> String {
        match self.diagnostics(job).lines().next() {
            Some(cause) => format!("{fact} ({cause})"),
            None => fact.to_owned(),
        }
    }
}

/// None if it is to be moved.
fn why_task_stays(job: &Job, role: &Role) -> Option<&'static str> {
    match role.kind() {
        _ if job.is_paused() => Some("the job is paused"),
        JobKind::Batch if custom_master(job.spec()).is_none() => Some("batch work, which is left to finish"),
        _ if !role.nodes.is_empty() => why_master_does_nothing(job).or(Some("pinned to the node")),
        _ => why_master_does_nothing(job),
    }
}

fn why_master_does_nothing(job: &Job) -> Option<&'static str> {
    match job.session() {
        None => Some("the job has no master at present"),
        Some(_) if custom_master(job.spec()).is_some() => Some("that is up to its custom master"),
        Some(_) => {
            job.has_outdated_master().then_some("its master is of an earlier release, and waits for room")
        }
    }
}

/// A container that has not been started yet has no task.
fn name_tasks(job: &Job, tasks: Vec<Option<TaskId>>) -> String {
    let mut known = Vec::from_iter(tasks.iter().flatten().copied());
    known.sort();
    let named = Vec::from_iter(known.into_iter().take(TASKS_NAMED).map(|task| job.spec().name_of(task)));
    match tasks.len() - named.len() {
        0 => named.join(", "),
        rest if named.is_empty() => plural(rest, "container"),
        rest => format!("{} and {rest} more", named.join(", ")),
    }
}
