//! What monitoring is told: each turn's milestones, and how the cluster stands when it asks.

use std::time::Duration;

use heddle_protocol::{
    ContainerId, JobId, TaskId, Time,
    wire::{ClusterReport, ExitReason, JobKind, JobState, NodeState, cluster_report},
};

use super::{
    Core,
    jobs::Job,
    views::{metrics, role_statuses},
};
use crate::{refusal::Refusal, scheduler::NodeId};

/// Each job that is shown is some thirty series.
const JOBS_SHOWN: usize = 1000;
/// Batch jobs come and go, and Prometheus keeps the series of each in memory for hours. So few are shown,
/// and none that is soon over.
const BATCH_JOBS_SHOWN: usize = 100;
const LEAST_BATCH_AGE: Duration = Duration::from_secs(60);

/// Something for the driver to count, and perhaps to log. Unlike an event it costs no text, and no master can make one.
#[derive(Clone, Copy, Debug)]
pub enum Milestone {
    Submitted,
    /// A job is running, this long after its submit.
    Started(Duration),
    Finished(JobState),
    Granted(Whereabouts),
    /// With its exit code, if it has one.
    Ended(Whereabouts, ExitReason, Option<i32>),
    /// So many containers are told that they are to be preempted.
    Notices(usize),
    NodeLost,
}

/// Whose a container is, and where.
#[derive(Clone, Copy, Debug)]
pub struct Whereabouts {
    pub container: ContainerId,
    pub job: Option<JobId>,
    pub task: Option<TaskId>,
    pub node: NodeId,
}

impl Core {
    /// All of a report but what the driver counts.
    pub fn report(&self, now: Time) -> ClusterReport {
        ClusterReport {
            nodes: self.node_reports(now),
            jobs: Some(self.job_reports(now)),
            queues: Some(self.list_queues()),
            ..ClusterReport::default()
        }
    }

    pub fn node_reports(&self, now: Time) -> Vec<cluster_report::Node> {
        let report = |(name, &id): (&String, &NodeId)| {
            let state = self.node_state(id);
            let order = self.drains.order_for(id).filter(|_| state == NodeState::Draining);
            cluster_report::Node {
                name: name.clone(),
                state: state.into(),
                connected: self.nodes[id.0].is_connected(),
                drain: self.drain_status(id, now).into(),
                draining_ms: order.map_or(0, |order| now.since(Time(order.ordered_at)).as_millis() as u64),
            }
        };
        self.node_names.iter().map(report).collect()
    }

    /// Whether a node is connected and keeps up its heartbeats, so that a call to it is likely to be answered.
    pub fn is_node_heard(&self, name: &str, now: Time) -> Result<bool, Refusal> {
        let node = &self.nodes[self.find_node(name)?.0];
        Ok(node.is_connected() && now.since(node.last_heard) < self.settings.node_timeout / 2)
    }

    pub fn node_name(&self, node: NodeId) -> &str {
        self.nodes[node.0].name()
    }

    fn job_reports(&self, now: Time) -> cluster_report::Jobs {
        let (mut jobs, mut services, mut batches) = (cluster_report::Jobs::default(), Vec::new(), Vec::new());
        // Once a job has finished another may have its name, and their series would be the same.
        for job in self.active.iter().map(|id| &*self.jobs[id]).filter(|it| it.progress.finished_at.is_none())
        {
            jobs.longest_pending_ms = jobs.longest_pending_ms.max(pending_ms(job, now));
            match job.spec().kind() {
                JobKind::Batch if now.since(Time(job.definition.submitted_at)) < LEAST_BATCH_AGE => {
                    jobs.too_young += 1
                }
                JobKind::Batch => batches.push(job),
                _ => services.push(job),
            }
        }
        let shown = services.iter().chain(batches.iter().take(BATCH_JOBS_SHOWN)).take(JOBS_SHOWN);
        jobs.shown = shown.map(|job| job_report(job, now)).collect();
        jobs.too_many = (services.len() + batches.len() - jobs.shown.len()) as u32;
        jobs
    }
}

fn job_report(job: &Job, now: Time) -> cluster_report::Job {
    let tasks = job.tasks.counts();
    cluster_report::Job {
        job: job.id.0,
        name: job.spec().name.clone(),
        user: job.user().to_owned(),
        kind: job.spec().kind,
        queue: job.spec().queue_name().to_owned(),
        paused: job.is_paused(),
        roles: role_statuses(job),
        metrics: Some(metrics(job)),
        attempt: job.progress.attempt,
        restarts: job.live.restarts,
        pending_ms: pending_ms(job, now),
        tasks_wanted: if is_to_run(job) { tasks.pending + tasks.failed } else { 0 },
    }
}

/// Waiting for a schedule or for other jobs is as its user asked, and is no shortfall.
fn is_to_run(job: &Job) -> bool {
    !job.is_held() && !job.is_ending()
}

fn pending_ms(job: &Job, now: Time) -> u64 {
    match job.progress.started || !is_to_run(job) {
        true => 0,
        false => now.since(job.live.released_at.max(Time(job.definition.submitted_at))).as_millis() as u64,
    }
}
