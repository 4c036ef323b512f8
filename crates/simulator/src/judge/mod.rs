//! Holds what happens against the promises.
//!
//! It goes by the processes that the kernels run, by what was done to the cluster, and by what a client could
//! have been told. It never asks a daemon whether it has behaved.
//!
//! `jobs` follows what clients are told, `nodes` the losses of nodes, and `runs` the processes of tasks.

mod jobs;
mod nodes;
mod runs;
mod verdict;

use std::collections::{BTreeMap, BTreeSet};

use heddle_protocol::{ContainerId, JobId, Time};
use heddle_resource_manager::pure::Settings;

use self::{
    jobs::Submission,
    nodes::{Node, Outage},
    runs::Lineages,
};
pub use self::{
    runs::Run,
    verdict::{Promise, Tally, Violation},
};
use crate::env::{Host, Pid};

/// No seed needs a tenth of this, unless something spins.
const STEP_LIMIT: u64 = 5_000_000;

pub struct Judge {
    pub now: Time,
    pub tally: Tally,
    /// Whether any job of the run has a better claim than another.
    pub expects_preemption: bool,
    /// The latest to have begun, and whose it is. A resource manager of an earlier one has been deposed.
    pub epoch: u32,
    leader: Option<Host>,
    settings: Settings,
    outages: Vec<Outage>,
    submissions: Vec<Submission>,
    nodes: Vec<Node>,
    /// The processes of tasks that are alive.
    runs: BTreeMap<Pid, Run>,
    lineages: Lineages,
    preempted: BTreeSet<ContainerId>,
    /// Each job's latest master to have had a grant.
    masters: BTreeMap<JobId, ContainerId>,
    /// No task has been granted this container, or a later one.
    next_container: ContainerId,
    violation: Option<Violation>,
}

impl Judge {
    pub fn new(nodes: usize, settings: Settings) -> Self {
        let (now, tally, expects_preemption, submissions, runs, lineages, preempted, masters, violation) =
            Default::default();
        let (epoch, leader, outages) = Default::default();
        let (nodes, next_container) = (vec![Node::default(); nodes], ContainerId(0));
        Self {
            now,
            tally,
            expects_preemption,
            epoch,
            leader,
            settings,
            outages,
            submissions,
            nodes,
            runs,
            lineages,
            preempted,
            masters,
            next_container,
            violation,
        }
    }

    pub fn finish_step(&mut self) -> Result<(), Violation> {
        self.tally.steps += 1;
        if self.tally.steps > STEP_LIMIT {
            self.object(Promise::Heals, format!("something is still busy after {STEP_LIMIT} steps"));
        }
        self.violation.take().map_or(Ok(()), Err)
    }

    fn object(&mut self, promise: Promise, what: String) {
        self.violation.get_or_insert(Violation::new(promise, self.now, what));
    }
}
