//! Telling the nodes of a job where its tasks run.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    time::Duration,
};

use heddle_protocol::{
    JobId, TaskId,
    paging::next_page,
    wire::{JobKind, Peers, peers::Peer},
};

use super::{Core, Timer, jobs::Job, nodes::Link, roster::Condition};
use crate::scheduler::NodeId;

/// How long changes are gathered for tasks that are likely to look for each other, and for the rest.
const PROMPT: Duration = Duration::from_millis(3);
const LEISURELY: Duration = Duration::from_millis(250);
/// Each node rewrites the whole file, so this is added for every task on every node, up to the limit.
const DELAY_PER_ENTRY: Duration = Duration::from_nanos(500);
const DELAY_LIMIT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct PeerList {
    /// What the job's nodes have been told.
    told: BTreeMap<u32, Peer>,
    /// Tasks of which that may no longer be true.
    stale: BTreeSet<u32>,
}

impl Core {
    /// Something may have changed about a task. A task that comes and goes before the timer is never told.
    pub(super) fn note_peer(&mut self, id: JobId, task: u32) {
        if !self.tells_peers(&self.jobs[&id]) {
            return;
        }
        let job = self.job_mut(id);
        if job.live.peers.stale.is_empty() {
            let delay = gathering_time(job);
            self.timers.set(Timer::Peers(id), self.now + delay);
        }
        self.job_mut(id).live.peers.stale.insert(task);
    }

    /// Has a node told the whole list at the end of the turn. One that is new to the job has an empty one.
    pub(super) fn greet(&mut self, id: JobId, node: NodeId, is_new: bool) {
        let job = &self.jobs[&id];
        if self.tells_peers(job) && !(is_new && job.live.peers.told.is_empty()) {
            self.to_greet.insert((id, node));
        }
    }

    pub(super) fn send_greetings(&mut self) {
        for (id, node) in mem::take(&mut self.to_greet) {
            if let Some(job) = self.jobs.get(&id).filter(|job| self.tells_peers(job)) {
                let everyone = Vec::from_iter(job.live.peers.told.values().cloned());
                self.send_peers(node, Peers { job: id.0, afresh: true, ..Peers::default() }, &everyone);
            }
        }
    }

    /// Starts the list over, when all of the job's containers have just become known or of interest.
    pub(super) fn restart_peers(&mut self, id: JobId) {
        let job = &self.jobs[&id];
        let tasks = job.live.roster.running().keys().filter(|_| self.tells_peers(job));
        let told = tasks.filter_map(|&task| Some((task, self.peer(job, task)?))).collect();
        let hosts = Vec::from_iter(job.live.hosts.keys().copied());
        self.job_mut(id).live.peers = PeerList { told, stale: BTreeSet::new() };
        hosts.into_iter().for_each(|node| self.greet(id, node, false));
    }

    pub(super) fn send_peer_changes(&mut self, id: JobId) {
        let (mut running, mut gone) = (Vec::new(), Vec::new());
        for task in mem::take(&mut self.job_mut(id).live.peers.stale) {
            let peer = self.peer(&self.jobs[&id], task);
            let told = &mut self.job_mut(id).live.peers.told;
            match peer {
                None => gone.extend(told.remove(&task).map(|_| task)),
                Some(peer) if told.get(&task) == Some(&peer) => {}
                Some(peer) => {
                    told.insert(task, peer.clone());
                    running.push(peer);
                }
            }
        }
        if running.is_empty() && gone.is_empty() {
            return;
        }
        for node in Vec::from_iter(self.jobs[&id].live.hosts.keys().copied()) {
            // A change would mean nothing to a node that has yet to get the list.
            if !self.to_greet.contains(&(id, node)) {
                self.send_peers(node, Peers { job: id.0, gone: gone.clone(), ..Peers::default() }, &running);
            }
        }
    }

    /// Sends `first` with the `running` peers, in as many messages as they need.
    fn send_peers(&mut self, node: NodeId, first: Peers, running: &[Peer]) {
        let Link::Ready(connection) = self.nodes[node.0].link else { return };
        let (pages, mut rest) = (self.outbox.node_pages(connection), running.iter().cloned());
        let mut next = Some(first);
        while let Some(peers) = next.take() {
            let running = next_page(&mut rest);
            next = (rest.len() > 0).then(|| Peers { job: peers.job, ..Peers::default() });
            pages.add(Peers { running, more: next.is_some(), ..peers }, |orders| &mut orders.peers);
        }
    }

    /// After a restart, nodes keep the list that they have until we have the whole of it again.
    fn tells_peers(&self, job: &Job) -> bool {
        job.spec().has_peers() && !job.is_ending() && self.knows_all_of(job)
    }

    fn peer(&self, job: &Job, task: u32) -> Option<Peer> {
        let running = job.live.roster.alive(task)?;
        let (node, container) = (&self.nodes[running.node.0], self.containers.get(&running.container)?);
        Some(Peer {
            task,
            role: job.spec().role(TaskId(task).role())?.name.clone(),
            node: node.name().to_owned(),
            host: node.host(),
            ports: container.details.as_ref().map(|details| details.ports.clone()).unwrap_or_default(),
            ready: running.condition == Condition::Ready,
        })
    }
}

fn gathering_time(job: &Job) -> Duration {
    let spec = job.spec();
    let is_plain = spec.kind() == JobKind::Batch
        && spec.roles.len() == 1
        && spec.launches().all(|launch| launch.ports.is_empty());
    let entries = job.live.containers.len().saturating_mul(job.live.hosts.keys().len());
    let for_size = DELAY_PER_ENTRY.saturating_mul(entries.try_into().unwrap_or(u32::MAX)).min(DELAY_LIMIT);
    for_size + if is_plain { LEISURELY } else { PROMPT }
}
