//! The scheduler with imaginary containers, on a clock that its caller sets: for tests, benchmarks and
//! replaying traces.

use std::{collections::BTreeMap, time::Duration};

use heddle_protocol::{ContainerId, JobId, Time};

use slab::Slab;

use super::{AskId, Containers, NodeId, Placement, Purpose, Scheduler, Share, Tenant};

#[derive(Default)]
pub struct Rehearsal {
    pub scheduler: Scheduler,
    pub now: Time,
    table: Table,
}

/// An imaginary container.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StandIn {
    pub id: ContainerId,
    pub ask: AskId,
    pub node: NodeId,
    pub share: Share,
}

/// What one turn did.
#[derive(Debug, Default)]
pub struct Happenings {
    pub started: Vec<StandIn>,
    /// Their notice ran out, and they ended at once.
    pub preempted: Vec<StandIn>,
}

/// Plain arrays, so that a benchmark's time is the scheduler's own.
#[derive(Default)]
struct Table {
    /// Each with its place in its job's list. Its own place is the lower half of its id.
    all: Slab<(StandIn, usize)>,
    by_node: Vec<Vec<ContainerId>>,
    by_job: BTreeMap<JobId, Vec<ContainerId>>,
    /// With when each runs out.
    notices: BTreeMap<ContainerId, Time>,
    made: u64,
}

fn key(id: ContainerId) -> usize {
    id.0 as u32 as usize
}

impl Rehearsal {
    /// Starts all that fits, and holds a review if one is due.
    pub fn turn(&mut self) -> Happenings {
        let mut happenings = Happenings::default();
        self.place(&mut happenings.started);
        if self.next_deadline().is_some_and(|at| at <= self.now) {
            let victims = self.scheduler.review(&self.table, self.now);
            let due = self.now + Duration::from_millis(self.scheduler.sharing().notice_ms);
            let notices = &mut self.table.notices;
            *notices = victims.into_keys().map(|id| (id, *notices.get(&id).unwrap_or(&due))).collect();
            let expired =
                Vec::from_iter(notices.iter().filter(|(_, due)| **due <= self.now).map(|(&id, _)| id));
            happenings.preempted.extend(expired.into_iter().filter_map(|id| self.end(id)));
            self.place(&mut happenings.started);
        }
        happenings
    }

    /// When the next turn is due, if nothing happens first.
    pub fn next_deadline(&self) -> Option<Time> {
        self.scheduler.next_review().into_iter().chain(self.table.notices.values().copied()).min()
    }

    pub fn end(&mut self, id: ContainerId) -> Option<StandIn> {
        let ended = self.table.remove(id)?;
        self.scheduler.on_ended(ended.node, &ended.share);
        Some(ended)
    }

    /// Oldest first.
    pub fn running(&self) -> impl Iterator<Item = &StandIn> {
        let mut all = Vec::from_iter(self.table.all.iter().map(|(_, (it, _))| it));
        all.sort_by_key(|it| it.id);
        all.into_iter()
    }

    #[cfg(test)]
    pub fn under_notice(&self) -> impl Iterator<Item = &StandIn> {
        self.table.notices.keys().map(|&id| &self.table.all[key(id)].0)
    }

    #[cfg(test)]
    pub fn hindrance(&self, id: AskId) -> Option<super::Hindrance> {
        self.scheduler.hindrance(id, &self.table)
    }

    fn place(&mut self, started: &mut Vec<StandIn>) {
        while self.scheduler.has_work() {
            for placed in self.scheduler.try_next(&self.table, self.now) {
                self.scheduler.occupy(placed.node, &placed.share);
                started.push(self.table.insert(placed));
            }
        }
    }
}

impl Table {
    fn insert(&mut self, Placement { ask, node, share, .. }: Placement) -> StandIn {
        self.made += 1;
        let id = ContainerId(self.made << 32 | self.all.vacant_key() as u64);
        self.by_node.resize_with(self.by_node.len().max(node.0 + 1), Vec::new);
        self.by_node[node.0].push(id);
        let (made, of_job) = (StandIn { id, ask, node, share }, self.by_job.entry(ask.job).or_default());
        self.all.insert((made.clone(), of_job.len()));
        of_job.push(id);
        made
    }

    fn remove(&mut self, id: ContainerId) -> Option<StandIn> {
        self.all.get(key(id)).filter(|(it, _)| it.id == id)?;
        let (ended, place) = self.all.remove(key(id));
        self.by_node[ended.node.0].retain(|&other| other != id);
        self.notices.remove(&id);
        let of_job = self.by_job.get_mut(&ended.ask.job)?;
        of_job.swap_remove(place);
        of_job.get(place).inspect(|&&moved| self.all[key(moved)].1 = place);
        Some(ended)
    }

    fn tenant(&self, &id: &ContainerId) -> Tenant<'_> {
        let StandIn { node, ref share, .. } = self.all[key(id)].0;
        Tenant { id, node, share, has_notice: self.notices.contains_key(&id) }
    }
}

impl Containers for Table {
    fn on(&self, node: NodeId) -> impl Iterator<Item = Tenant<'_>> {
        self.by_node.get(node.0).into_iter().flatten().map(|id| self.tenant(id))
    }

    fn of(&self, job: JobId) -> impl Iterator<Item = Tenant<'_>> {
        let all = self.by_job.get(&job).into_iter().flatten().map(|id| self.tenant(id));
        all.filter(|tenant| tenant.share.purpose == Purpose::Task)
    }

    fn leaving(&self) -> impl Iterator<Item = Tenant<'_>> {
        std::iter::empty()
    }

    fn replaceable(&self, id: ContainerId) -> Option<&Share> {
        self.all.get(key(id)).filter(|(it, _)| it.id == id).map(|(it, _)| &it.share)
    }
}
