//! Telling the nodes of a job where its tasks run.
//!
//! Every node hears of every task, so the work grows with the square of a job's size. Wide jobs therefore share
//! a fixed pace, and the one with least to be told goes first. Other jobs never wait.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    time::Duration,
};

use heddle_protocol::{
    JobId, TaskId,
    wire::{JobKind, Peers, peers::Peer},
};
use prost::Message;

use super::{
    Core, Timer,
    jobs::{Job, Live},
    nodes::Link,
    outbox::ITEMS_PER_MESSAGE,
    pace::Pace,
    roster::Condition,
};
use crate::{scheduler::NodeId, tally::pack};

/// How long changes are gathered for tasks that are likely to look for each other, and for the rest.
const PROMPT: Duration = Duration::from_millis(3);
const LEISURELY: Duration = Duration::from_millis(250);
/// Each node rewrites the whole file, so this is added for every task on every node, up to the limit.
const DELAY_PER_ENTRY: Duration = Duration::from_nanos(500);
const DELAY_LIMIT: Duration = Duration::from_secs(5);
/// A job is wide if its nodes' lists can have more entries than this, all together.
const NARROW: usize = 2500;
/// Writing to a node at all takes as long as this many entries.
const ENTRIES_PER_WRITE: usize = 80;

#[derive(Default)]
pub struct PeerList {
    /// What the job's nodes have been told, or are being told. Encoded, a [`Peer`] takes a quarter of the memory.
    told: BTreeMap<u32, Box<[u8]>>,
    /// Tasks of which that may no longer be true. They are gathered until the timer, and are then due.
    stale: BTreeSet<u32>,
    due: BTreeSet<u32>,
    /// The tasks of the last change to `told`, and the nodes that are yet to hear of it. The next waits for them.
    changed: Vec<u32>,
    behind: BTreeSet<NodeId>,
    /// Nodes that are yet to be told the whole list. A change would mean nothing to them.
    unaware: BTreeSet<NodeId>,
    /// Nodes are greeted in rotation.
    last_greeted: Option<NodeId>,
    /// After a greeting, changes may take as many entries as it did, so that neither puts the other off for long.
    credit: usize,
    is_in_line: bool,
}

/// The jobs whose nodes have something to be told.
#[derive(Default)]
pub struct PeerLine {
    /// Each with its [backlog](Core::backlog_of), as of when it got in line.
    jobs: BTreeSet<(usize, JobId)>,
    /// Of wide jobs' entries. Each takes a small part of that time to send.
    pace: Pace<4, 250>,
}

impl Core {
    /// Something may have changed about a task. A task that comes and goes before the timer is never told.
    pub(super) fn note_peer(&mut self, id: JobId, task: u32) {
        let job = &self.jobs[&id];
        if !self.tells_peers(job) {
            return;
        }
        if job.live.peers.stale.is_empty() {
            self.timers.set(Timer::Peers(id), self.now + gathering_time(job));
        }
        self.job_mut(id).live.peers.stale.insert(task);
    }

    /// Has a node told the whole list. One that is new to the job has an empty one.
    pub(super) fn greet(&mut self, id: JobId, node: NodeId, is_new: bool) {
        let job = &self.jobs[&id];
        let PeerList { told, unaware, .. } = &job.live.peers;
        if self.tells_peers(job) && !(is_new && told.is_empty() && unaware.is_empty()) {
            let PeerList { behind, unaware, .. } = &mut self.job_mut(id).live.peers;
            behind.remove(&node);
            unaware.insert(node);
            self.line_up_peers(id);
        }
    }

    /// Starts the list over, when all of the job's containers have just become known or of interest.
    pub(super) fn restart_peers(&mut self, id: JobId) {
        let live = &mut self.job_mut(id).live;
        let (due, unaware) =
            (live.roster.running().keys().copied().collect(), live.hosts.keys().copied().collect());
        live.peers = PeerList { due, unaware, ..PeerList::default() };
        self.line_up_peers(id);
    }

    pub(super) fn on_peers_gathered(&mut self, id: JobId) {
        let PeerList { stale, due, .. } = &mut self.job_mut(id).live.peers;
        due.extend(mem::take(stale));
        self.line_up_peers(id);
    }

    /// Sends all that the pace allows.
    pub(super) fn tell_peers(&mut self) {
        while let Some(&(backlog, id)) = self.peer_line.jobs.first() {
            if let Some(later) = self.peer_line.pace.pause(self.now).filter(|_| backlog > 0) {
                return self.timers.set(Timer::PeerPace, later);
            }
            self.peer_line.jobs.pop_first();
            let Some(job) = self.jobs.get(&id) else { continue };
            if !self.tells_peers(job) {
                self.job_mut(id).live.peers = PeerList::default();
                continue;
            }
            // One whose backlog has grown only takes its proper place.
            if self.backlog_of(job) <= backlog {
                let sent = self.tell_some_peers(id);
                if backlog > 0 {
                    self.peer_line.pace.count(sent, self.now);
                }
            }
            self.job_mut(id).live.peers.is_in_line = false;
            self.line_up_peers(id);
        }
    }

    fn line_up_peers(&mut self, id: JobId) {
        let PeerList { due, behind, unaware, is_in_line, .. } = &mut self.job_mut(id).live.peers;
        let has_news = !(due.is_empty() && behind.is_empty() && unaware.is_empty());
        if has_news && !mem::replace(is_in_line, true) {
            self.peer_line.jobs.insert((self.backlog_of(&self.jobs[&id]), id));
        }
    }

    /// About how many entries a wide job's nodes are owed. Zero for any other job.
    fn backlog_of(&self, job: &Job) -> usize {
        let tasks = job.task_count();
        if tasks * tasks.min(self.nodes.len()) <= NARROW {
            return 0;
        }
        let PeerList { told, stale, due, changed, behind, unaware, .. } = &job.live.peers;
        let to_come = (due.len() + stale.len()) * job.live.hosts.keys().len();
        1 + told.len() * unaware.len() + changed.len() * behind.len() + to_come
    }

    /// Greets one node, or takes a step with the changes. Says how many entries that was worth.
    fn tell_some_peers(&mut self, id: JobId) -> usize {
        let PeerList { told, due, behind, unaware, last_greeted, credit, .. } =
            &mut self.job_mut(id).live.peers;
        // A list that has been started over must be whole before any node is told it.
        let may_greet = (due.is_empty() && behind.is_empty()) || (!told.is_empty() && *credit == 0);
        let next = last_greeted.and_then(|last| unaware.range(last..).find(|&&node| node != last));
        let Some(node) = next.or(unaware.first()).copied().filter(|_| may_greet) else {
            let sent = self.advance_peer_change(id);
            let credit = &mut self.job_mut(id).live.peers.credit;
            *credit = credit.saturating_sub(sent);
            return sent;
        };
        unaware.remove(last_greeted.insert(node));
        let everyone = Vec::from_iter(told.values().filter_map(|peer| Peer::decode(&**peer).ok()));
        let sent =
            self.send_peers(node, Peers { job: id.0, afresh: true, running: everyone, ..Peers::default() });
        self.job_mut(id).live.peers.credit = sent;
        sent
    }

    /// Tells one node of the last change, or else takes up the next.
    fn advance_peer_change(&mut self, id: JobId) -> usize {
        let PeerList { told, changed, behind, .. } = &mut self.job_mut(id).live.peers;
        let Some(node) = behind.pop_first() else { return self.take_up_peer_change(id) };
        let mut change = Peers { job: id.0, ..Peers::default() };
        for task in &*changed {
            match told.get(task) {
                Some(peer) => change.running.extend(Peer::decode(&**peer)),
                None => change.gone.push(*task),
            }
        }
        self.send_peers(node, change)
    }

    /// Brings `told` up to date with the tasks that are due, and says how many those were.
    fn take_up_peer_change(&mut self, id: JobId) -> usize {
        let (due, mut changed) = (mem::take(&mut self.job_mut(id).live.peers.due), Vec::new());
        for &task in &due {
            let peer = self.peer(&self.jobs[&id], task).map(|peer| peer.encode_to_vec().into_boxed_slice());
            let told = &mut self.job_mut(id).live.peers.told;
            changed.extend((told.get(&task) != peer.as_ref()).then_some(task));
            match peer {
                Some(peer) => told.insert(task, peer),
                None => told.remove(&task),
            };
        }
        let Live { peers, hosts, .. } = &mut self.job_mut(id).live;
        if due.len() * 2 > peers.told.len() {
            pack(&mut peers.told);
        }
        if !changed.is_empty() {
            peers.behind = hosts.keys().copied().filter(|node| !peers.unaware.contains(node)).collect();
        }
        peers.changed = changed;
        due.len()
    }

    /// Sends a change in as many messages as it needs, and says how many entries they are worth.
    fn send_peers(&mut self, node: NodeId, mut change: Peers) -> usize {
        let Link::Ready(connection) = self.nodes[node.0].link else { return 0 };
        let (pages, mut rest) =
            (self.outbox.node_pages(connection), mem::take(&mut change.running).into_iter());
        let (job, entries) = (change.job, ENTRIES_PER_WRITE + rest.len() + change.gone.len());
        loop {
            let running = rest.by_ref().take(ITEMS_PER_MESSAGE).collect();
            pages.add(Peers { running, more: rest.len() > 0, ..change }, |orders| &mut orders.peers);
            if rest.len() == 0 {
                return entries;
            }
            pages.end_message();
            change = Peers { job, ..Peers::default() };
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
