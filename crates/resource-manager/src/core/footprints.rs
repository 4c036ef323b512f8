//! Storing which nodes each job has run on.
//!
//! A job on thousands of nodes would cost a record for each, so past its first few they are gathered for a while.
//! After a crash meanwhile, each of those nodes still has a container of the job to report; only if it is lost first are
//! that container's logs out of reach. So they are stored before any such container is forgotten, and before any node
//! is excused from reporting.

use std::{collections::BTreeMap, mem, time::Duration};

use heddle_protocol::JobId;

use super::{Core, Timer};
use crate::{
    records::{MoreNodes, RecordKey},
    scheduler::NodeId,
};

const STORED_SINGLY: usize = 64;
const GATHERING_TIME: Duration = Duration::from_secs(2);
const MOST_IN_A_RECORD: usize = 256;

/// Those that are not yet stored.
pub type Footprints = BTreeMap<JobId, Vec<NodeId>>;

impl Core {
    /// A job has its first container on a node.
    pub(super) fn leave_footprint(&mut self, id: JobId, node: NodeId) {
        let gathered = self.footprints.entry(id).or_default();
        gathered.push(node);
        if gathered.len() == MOST_IN_A_RECORD || self.jobs[&id].ran_on.len() <= STORED_SINGLY {
            self.store_footprints_of(id);
        } else if !self.timers.is_set(Timer::Footprints) {
            self.timers.set(Timer::Footprints, self.now + GATHERING_TIME);
        }
    }

    pub(super) fn store_footprints_of(&mut self, id: JobId) {
        if let Some(nodes) = self.footprints.remove(&id) {
            self.store_as_one(id, &nodes);
        }
    }

    pub(super) fn store_footprints(&mut self) {
        mem::take(&mut self.footprints).into_iter().for_each(|(id, nodes)| self.store_as_one(id, &nodes));
    }

    fn store_as_one(&mut self, id: JobId, nodes: &[NodeId]) {
        let mut names = nodes.iter().map(|node| self.nodes[node.0].name());
        if let Some(first) = names.next() {
            self.journal
                .put(RecordKey::RanOn(id, first), &MoreNodes { names: names.map(str::to_owned).collect() });
        }
    }
}
