//! Sums over all nodes and jobs, and which of them are in trouble.
//!
//! Each has a note of what it last added. At the end of a turn, those that changed take that back and count again.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use heddle_protocol::{
    JobId, Resources,
    wire::{JobKind, JobState, NodeState, RolloutState, concern::Kind, overview},
};

use super::{Core, jobs::Job, views::counts};
use crate::scheduler::NodeId;

/// What can be wrong with a job.
const JOB_TROUBLES: [Kind; 5] =
    [Kind::ServiceShort, Kind::JobFailed, Kind::TasksFailing, Kind::RolledBack, Kind::JobWaiting];

#[derive(Default)]
pub struct Census {
    pub nodes: NodeSums,
    pub racks: BTreeMap<String, NodeSums>,
    pub troubled_nodes: BTreeSet<(Kind, NodeId)>,
    counted_nodes: BTreeMap<NodeId, NodeCount>,
    stale_nodes: BTreeSet<NodeId>,

    pub jobs: overview::Jobs,
    pub tasks_running: u64,
    pub tasks_waiting: u64,
    /// Each with the time that its trouble is known by, or zero.
    pub troubled_jobs: BTreeSet<(Kind, u64, JobId)>,

    /// Whether the turn has changed anything that is shown, and that no job's change or event stands for.
    pub has_news: bool,
}

/// The amounts are those of the nodes that are neither lost nor decommissioned.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct NodeSums {
    pub states: overview::Nodes,
    pub capacity: Resources,
    pub used: Resources,
    pub opportunistic: Resources,
    pub containers: u64,
}

#[derive(Debug, PartialEq)]
struct NodeCount {
    rack: String,
    sums: NodeSums,
    trouble: Option<Kind>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct JobCount {
    state: JobState,
    running: u32,
    waiting: u32,
    /// One for each of [`JOB_TROUBLES`].
    troubles: [Option<u64>; JOB_TROUBLES.len()],
}

impl Census {
    pub fn touch(&mut self, node: NodeId) {
        self.stale_nodes.insert(node);
    }

    pub fn count_job(&mut self, job: &mut Job) {
        let new = Some(JobCount::of(job));
        self.replace_job(job.id, mem::replace(&mut job.counted, new), new);
    }

    pub fn drop_job(&mut self, job: &Job) {
        self.replace_job(job.id, job.counted, None);
        self.has_news = true;
    }

    fn replace_job(&mut self, id: JobId, old: Option<JobCount>, new: Option<JobCount>) {
        if let Some(old) = old {
            *self.jobs_in(old.state) -= 1;
            self.tasks_running -= u64::from(old.running);
            self.tasks_waiting -= u64::from(old.waiting);
        }
        if let Some(new) = new {
            *self.jobs_in(new.state) += 1;
            self.tasks_running += u64::from(new.running);
            self.tasks_waiting += u64::from(new.waiting);
        }
        let [old, new] = [old, new].map(|count| count.map(|count| count.troubles).unwrap_or_default());
        for ((kind, old), new) in JOB_TROUBLES.into_iter().zip(old).zip(new).filter(|((_, a), b)| a != b) {
            old.map(|at| self.troubled_jobs.remove(&(kind, at, id)));
            self.troubled_jobs.extend(new.map(|at| (kind, at, id)));
        }
    }

    fn jobs_in(&mut self, state: JobState) -> &mut u32 {
        match state {
            JobState::Unspecified | JobState::Pending => &mut self.jobs.pending,
            JobState::Running => &mut self.jobs.running,
            JobState::Succeeded => &mut self.jobs.succeeded,
            JobState::Failed => &mut self.jobs.failed,
            JobState::Killed => &mut self.jobs.killed,
        }
    }

    fn replace_node(&mut self, id: NodeId, new: Option<NodeCount>) {
        if self.counted_nodes.get(&id) == new.as_ref() {
            return;
        }
        self.has_news = true;
        let old = self.counted_nodes.remove(&id);
        old.as_ref().and_then(|old| old.trouble).map(|kind| self.troubled_nodes.remove(&(kind, id)));
        if let Some(new) = new {
            self.nodes.add(&new.sums);
            self.racks.entry(new.rack.clone()).or_default().add(&new.sums);
            self.troubled_nodes.extend(new.trouble.map(|kind| (kind, id)));
            self.counted_nodes.insert(id, new);
        }
        if let Some(old) = old
            && let Some(rack) = self.racks.get_mut(&old.rack)
        {
            self.nodes.remove(&old.sums);
            rack.remove(&old.sums);
            if rack.states == overview::Nodes::default() {
                self.racks.remove(&old.rack);
            }
        }
    }
}

impl NodeSums {
    fn add(&mut self, other: &Self) {
        self.combine(other, |a, b| a + b, u64::saturating_add);
    }

    fn remove(&mut self, other: &Self) {
        self.combine(other, |a, b| a - b, u64::saturating_sub);
    }

    fn combine(
        &mut self,
        other: &Self,
        amount: fn(Resources, Resources) -> Resources,
        number: fn(u64, u64) -> u64,
    ) {
        let (own, theirs) = (self.states, other.states);
        let count = |own: u32, theirs: u32| number(own.into(), theirs.into()) as u32;
        *self = Self {
            states: overview::Nodes {
                running: count(own.running, theirs.running),
                unhealthy: count(own.unhealthy, theirs.unhealthy),
                draining: count(own.draining, theirs.draining),
                decommissioned: count(own.decommissioned, theirs.decommissioned),
                lost: count(own.lost, theirs.lost),
            },
            capacity: amount(self.capacity, other.capacity),
            used: amount(self.used, other.used),
            opportunistic: amount(self.opportunistic, other.opportunistic),
            containers: number(self.containers, other.containers),
        };
    }
}

impl JobCount {
    fn of(job: &Job) -> Self {
        let runs_tasks = !job.announced && !job.has_schedule();
        let tasks = if runs_tasks { counts(job) } else { Default::default() };
        let is_working = runs_tasks && !job.is_ending() && !job.is_paused();
        let has_failed_version =
            matches!(job.definition.rollout.state(), RolloutState::RollingBack | RolloutState::RolledBack);
        let troubles = JOB_TROUBLES.map(|kind| match kind {
            Kind::JobFailed => job.progress.finished_at.filter(|_| job.state() == JobState::Failed),
            _ if !is_working => None,
            Kind::ServiceShort => (job.progress.started && is_short(job)).then_some(0),
            Kind::TasksFailing => job.live.runs.last_failure_at.map(|at| at.0),
            Kind::RolledBack => has_failed_version.then_some(0),
            _ => (!job.progress.started && !job.is_held()).then_some(job.definition.submitted_at),
        });
        let waiting = if job.is_ending() { 0 } else { tasks.pending };
        Self { state: job.state(), running: tasks.running, waiting, troubles }
    }
}

/// An update is meant to have some tasks down.
fn is_short(job: &Job) -> bool {
    let is_updating = job.definition.rollout.state() == RolloutState::Updating;
    let mut roles = job.spec().roles.iter().zip(&job.roles);
    job.spec().kind() != JobKind::Batch
        && roles.any(|(role, facts)| {
            let excused = if is_updating { role.max_unavailable } else { 0 };
            role.kind() != JobKind::Batch
                && job.live.roster.ready_in(role.number).saturating_add(excused) < facts.tasks
        })
}

impl Core {
    /// Brings the sums up to date with the turn.
    pub(super) fn take_census(&mut self) {
        while let Some(node) = self.census.stale_nodes.pop_first() {
            let count = self.count_of_node(node);
            self.census.replace_node(node, count);
        }
        for id in &self.changed {
            self.jobs.get_mut(id).into_iter().for_each(|job| self.census.count_job(job));
        }
        self.record_use();
    }

    /// None for one that is forgotten.
    fn count_of_node(&self, id: NodeId) -> Option<NodeCount> {
        let (node, state) = (&self.nodes[id.0], self.node_state(id));
        let mut sums = match node.record.lost || state == NodeState::Decommissioned {
            true => NodeSums::default(),
            false => NodeSums {
                states: overview::Nodes::default(),
                capacity: node.record.info.capacity.unwrap_or_default(),
                used: self.scheduler.capacity().guaranteed(id).size,
                opportunistic: self.scheduler.capacity().opportunistic(id).size,
                containers: node.containers.len() as u64,
            },
        };
        let (count, trouble) = match state {
            NodeState::Lost => (&mut sums.states.lost, Some(Kind::NodeLost)),
            NodeState::Unhealthy => (&mut sums.states.unhealthy, Some(Kind::NodeUnhealthy)),
            NodeState::Draining => (&mut sums.states.draining, Some(Kind::NodeDraining)),
            NodeState::Decommissioned => (&mut sums.states.decommissioned, None),
            NodeState::Unspecified | NodeState::Running => {
                (&mut sums.states.running, (!node.is_connected()).then_some(Kind::NodeAway))
            }
        };
        *count = 1;
        (!node.record.forgotten).then(|| NodeCount { rack: node.record.info.rack.clone(), sums, trouble })
    }

    /// Counts everything afresh, and compares.
    #[cfg(test)]
    pub(super) fn assert_census_is_current(&self) {
        let mut fresh = Census::default();
        (0..self.nodes.len()).map(NodeId).for_each(|id| fresh.replace_node(id, self.count_of_node(id)));
        self.jobs.values().for_each(|job| fresh.replace_job(job.id, None, Some(JobCount::of(job))));
        let sums = |it: &Census| (it.nodes, it.racks.clone(), it.jobs, it.tasks_running, it.tasks_waiting);
        assert_eq!(sums(&self.census), sums(&fresh));
        assert_eq!(self.census.troubled_nodes, fresh.troubled_nodes);
        assert_eq!(self.census.troubled_jobs, fresh.troubled_jobs);
    }
}
