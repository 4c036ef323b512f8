//! What the driver counts and times during a term, and what it logs.

use std::collections::VecDeque;

use heddle_protocol::{
    ContainerId, JobId, TaskId, Time,
    wire::{self, ClusterReport, cluster_report::Totals},
};
use tracing::field::display;

use crate::core::{Core, Milestone, Whereabouts};

#[derive(Default)]
pub struct Meters {
    totals: Totals,
    /// The batches that the store has yet to commit, and when it was given each.
    unstored: VecDeque<(u64, Time)>,
}

impl Meters {
    pub fn count(&mut self, milestone: Milestone, core: &Core) {
        let totals = &mut self.totals;
        match milestone {
            Milestone::Submitted => totals.submitted += 1,
            Milestone::Started(waited) => totals.starts.get_or_insert_default().observe(waited),
            Milestone::Finished(state) => *totals.jobs_ended.entry(state.into()).or_default() += 1,
            Milestone::Granted(Whereabouts { container, job, node, .. }) => {
                totals.granted += 1;
                tracing::debug!(job = job.map(display), %container, node = core.node_name(node), "container granted");
            }
            Milestone::Ended(Whereabouts { container, job, task, node }, reason, exit_code) => {
                *totals.containers_ended.entry(reason.into()).or_default() += 1;
                tracing::debug!(
                    job = job.map(display),
                    %container,
                    task = task.map(TaskId::index),
                    node = core.node_name(node),
                    reason = reason.word(),
                    exit_code,
                    "container ended"
                );
            }
            Milestone::Notices(containers) => totals.preemption_notices += containers as u64,
            Milestone::NodeLost => totals.nodes_lost += 1,
        }
    }

    pub fn on_turn(&mut self, began: Time, now: Time) {
        self.totals.turns.get_or_insert_default().observe(now.since(began));
    }

    pub fn on_enqueued(&mut self, batch: u64, now: Time) {
        self.unstored.push_back((batch, now));
    }

    pub fn on_committed(&mut self, durable: u64, now: Time) {
        while let Some((_, enqueued)) = self.unstored.pop_front_if(|(batch, _)| *batch <= durable) {
            self.totals.commits.get_or_insert_default().observe(now.since(enqueued));
        }
    }

    /// Completes the core's report.
    pub fn add_to(&self, report: ClusterReport, now: Time) -> ClusterReport {
        let unstored = self.unstored.front().map(|&(_, enqueued)| now.since(enqueued)).unwrap_or_default();
        ClusterReport {
            totals: Some(self.totals.clone()),
            unstored_micros: unstored.as_micros() as u64,
            ..report
        }
    }
}

/// The cluster's events are always worth a line, and a job's only when debugging.
pub fn log(wire::Event { job, kind, container, task, node, message, .. }: &wire::Event) {
    let (job, task) = ((*job != 0).then(|| display(JobId(*job))), task.map(|task| TaskId(task).index()));
    let (event, node) = (&**kind, Some(&**node).filter(|node| !node.is_empty()));
    let container = (*container != 0).then(|| display(ContainerId(*container)));
    match (&job, event) {
        (None, "node_lost" | "node_unhealthy" | "node_drain_timeout" | "nodes_silent")
        | (Some(_), "master_failed") => tracing::warn!(event, job, container, task, node, "{message}"),
        (None, _) => tracing::info!(event, node, "{message}"),
        (Some(_), _) => tracing::debug!(event, job, container, task, node, "{message}"),
    }
}
