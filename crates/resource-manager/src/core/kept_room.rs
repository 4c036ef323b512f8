//! Keeping the room of a service's task, or of a stateful one, from the end of its container until its master
//! asks for the next.
//!
//! Otherwise any waiting ask would take it, and a plain crash would become a failover or a long wait.

use std::time::Duration;

use heddle_protocol::{ContainerId, JobId, Time, wire::ExitReason};

use super::{Core, Timer, containers::Container};
use crate::scheduler::{AskId, Group, NodeId, Share};

/// How long room is kept for a master that says nothing, or for a task that backs off.
const LONGEST: Duration = Duration::from_secs(5);
/// How long it is kept once the master has acknowledged the exit and the task is due.
const TIME_TO_ASK: Duration = Duration::from_millis(100);

impl Core {
    /// For a container that has just given up its share.
    pub(super) fn keep_room(&mut self, job: JobId, id: ContainerId, ended: &Container, reason: ExitReason) {
        let (job, node) = (&self.jobs[&job], &mut self.nodes[ended.node.0]);
        let Share { nature, opportunistic, .. } = *ended.share;
        let comes_back = match reason {
            _ if opportunistic || nature.gang => false,
            ExitReason::Preempted | ExitReason::Drained => false,
            ExitReason::Killed | ExitReason::Unused => nature.stateful,
            _ => nature.stateful || nature.service,
        };
        if comes_back
            && ended.task.is_some_and(|task| job.tasks.is_news(task, id))
            && ended.replaceable().is_some()
            && !job.live.roster.held.contains(&id)
            && !job.is_ending()
            && !node.record.lost
            && !node.kept.contains_key(&id)
            // An exit in a snapshot may be so old that our predecessor gave the room to another.
            && self.scheduler.capacity().is_free(ended.node, &ended.share)
        {
            node.kept.insert(id, Share::clone(&ended.share));
            self.scheduler.occupy(ended.node, &ended.share);
            self.timers.set(Timer::RoomKept(ended.node, id), self.now + LONGEST);
        }
    }

    /// The master has dealt with a container's exit, and says when its task is to run again, if it is.
    pub(super) fn wind_down_room(&mut self, node: NodeId, id: ContainerId, retry_at: Option<Time>) {
        match retry_at.filter(|&at| at < self.now + LONGEST && self.nodes[node.0].kept.contains_key(&id)) {
            Some(at) => self.timers.set(Timer::RoomKept(node, id), at.max(self.now) + TIME_TO_ASK),
            None => self.free_room(node, id),
        }
    }

    /// Lets an ask for so many containers on a node have the room that is kept for its role, before any other can.
    pub(super) fn reclaim_room(&mut self, ask: AskId, node: NodeId, role: u32, count: u32) {
        let kept = self.kept_on(node, |group| group == Group { job: ask.job, role });
        for id in kept.into_iter().take(count as usize) {
            let placement = self.scheduler.serve_with(ask, node, &self.nodes[node.0].kept[&id], self.now);
            self.free_room(node, id);
            placement.inspect(|placement| self.grant_to_master(placement));
        }
    }

    pub(super) fn free_rooms_of(&mut self, job: JobId) {
        for node in self.jobs[&job].ran_on.clone() {
            self.kept_on(node, |group| group.job == job).into_iter().for_each(|id| self.free_room(node, id));
        }
    }

    pub(super) fn free_room(&mut self, node: NodeId, id: ContainerId) {
        if let Some(share) = self.nodes[node.0].kept.remove(&id) {
            self.timers.cancel(Timer::RoomKept(node, id));
            self.scheduler.vacate(node, &share);
            self.census.touch(node);
        }
    }

    fn kept_on(&self, node: NodeId, is_for: impl Fn(Group) -> bool) -> Vec<ContainerId> {
        let is_wanted = |(_, share): &(_, &Share)| share.group.is_some_and(&is_for);
        self.nodes[node.0].kept.iter().filter(is_wanted).map(|(&id, _)| id).collect()
    }
}
