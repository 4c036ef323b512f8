//! The core's containers, as the scheduler sees them.

use std::collections::BTreeMap;

use heddle_protocol::{ContainerId, JobId};

use super::{Core, container_table::ContainerTable, jobs::Job, nodes::Node, preemption::Notices};
use crate::scheduler::{Containers, NodeId, Share, Tenant};

/// It borrows no more of the core than it needs, so that the scheduler can change meanwhile.
pub struct Tenants<'a> {
    containers: &'a ContainerTable,
    nodes: &'a [Node],
    jobs: &'a BTreeMap<JobId, Box<Job>>,
    notices: &'a Notices,
}

impl<'a> Tenants<'a> {
    pub fn new(
        containers: &'a ContainerTable,
        nodes: &'a [Node],
        jobs: &'a BTreeMap<JobId, Box<Job>>,
        notices: &'a Notices,
    ) -> Self {
        Self { containers, nodes, jobs, notices }
    }

    fn tenant(&self, &id: &ContainerId) -> Option<Tenant<'_>> {
        let container = self.containers.get(&id).filter(|it| it.changes().replaces.is_none())?;
        let has_notice = self.notices.given.contains_key(&id);
        Some(Tenant { id, node: container.node, share: &container.share, has_notice })
    }
}

impl Containers for Tenants<'_> {
    fn on(&self, node: NodeId) -> impl Iterator<Item = Tenant<'_>> {
        self.nodes[node.0].containers.iter().filter_map(|id| self.tenant(id))
    }

    fn of(&self, job: JobId) -> impl Iterator<Item = Tenant<'_>> {
        self.jobs.get(&job).into_iter().flat_map(|job| &job.live.containers).filter_map(|id| self.tenant(id))
    }

    fn leaving(&self) -> impl Iterator<Item = Tenant<'_>> {
        let evicted = self.notices.given.keys().filter(|id| self.containers[id].changes().eviction.is_some());
        evicted.filter_map(|id| self.tenant(id))
    }

    fn replaceable(&self, id: ContainerId) -> Option<&Share> {
        self.containers.get(&id)?.replaceable()
    }
}

impl Core {
    pub(super) fn tenants(&self) -> Tenants<'_> {
        Tenants::new(&self.containers, &self.nodes, &self.jobs, &self.notices)
    }
}
