//! Which logs are to be fetched from a draining node. The fetching is done outside the core.

use std::{mem, time::Duration};

use heddle_protocol::{JobId, Time};

use super::watcher::Logs;
use crate::{
    core::{Core, jobs::Job},
    scheduler::NodeId,
};

/// By this long after a job's end, its master has exited too.
const SETTLED: Duration = Duration::from_secs(10);

/// Logs are to be fetched from a node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogOrder {
    pub node: String,
    /// Once the node is empty: the number that all its containers were below. Its drain then waits for
    /// [`Core::on_logs_fetched`].
    pub before: Option<u64>,
}

impl Job {
    fn may_have_logs_on(&self, node: NodeId, name: &str) -> bool {
        let mut masters = self.progress.master.iter().chain(&self.progress.previous_master);
        self.ran_on.contains(&node) || masters.any(|run| run.node == name)
    }
}

impl Core {
    pub fn take_log_orders(&mut self) -> Vec<LogOrder> {
        mem::take(&mut self.drains.log_orders)
    }

    /// The jobs that an order is for, newest first. Each comes with the number below which its containers
    /// on the node have all ended.
    pub fn logs_to_fetch(&self, order: &LogOrder) -> Vec<(JobId, u64)> {
        let Some(&node) = self.node_names.get(&order.node) else { return Vec::new() };
        let jobs = self.jobs.values().rev().filter(|job| job.may_have_logs_on(node, &order.node));
        let before = |job: &Job| match job.progress.finished_at.filter(|_| job.announced) {
            Some(at) if Time(at) + SETTLED <= self.now => Some(u64::MAX),
            _ => order.before,
        };
        jobs.filter_map(|job| Some((job.id, before(job)?))).collect()
    }

    /// `left` says what could not be fetched, if anything.
    pub fn on_logs_fetched(&mut self, order: &LogOrder, left: Option<&str>, now: Time) {
        self.now = now;
        if let Some(&node) = self.node_names.get(&order.node)
            && let Some(drain) = self.drains.nodes.get_mut(&node)
            && (drain.logs, Some(drain.record.logs_before)) == (Logs::Fetching, order.before)
        {
            drain.logs = Logs::Fetched;
            left.into_iter().for_each(|left| self.add_drain_note(node, left));
            self.drains.touch(node);
        }
    }

    /// Whether a node has been emptied for good, and has had no container numbered from `first` on.
    pub fn has_no_logs_from(&self, name: &str, first: u64) -> bool {
        let order = self.node_once_named(name).and_then(|node| self.drains.order_for(node));
        order.is_some_and(|order| (1..=first).contains(&order.logs_before))
    }

    /// Those of the jobs that have been forgotten, as they stay from the next barrier on.
    pub fn forgotten_among(&mut self, mut jobs: Vec<JobId>) -> Vec<JobId> {
        jobs.retain(|job| !self.jobs.contains_key(job));
        if !jobs.is_empty() {
            self.journal.hurry();
        }
        jobs
    }

    pub(in crate::core) fn order_early_logs(&mut self, node: NodeId) {
        if self.nodes[node.0].is_connected() && !self.drains.is_cleared(node) {
            self.order_logs(node, None);
        }
    }

    pub(super) fn order_last_logs(&mut self, node: NodeId) {
        let drain = self.drains.of(node);
        (drain.logs, drain.record.logs_before) = (Logs::Fetching, self.next_container.0);
        self.order_logs(node, Some(self.next_container.0));
    }

    fn order_logs(&mut self, node: NodeId, before: Option<u64>) {
        self.drains.log_orders.push(LogOrder { node: self.nodes[node.0].name().to_owned(), before });
        self.drains.has_news = true;
    }
}
