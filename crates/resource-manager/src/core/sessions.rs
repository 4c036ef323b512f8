//! A master's stream: its snapshot, its requests, and what it is told.

use std::{
    collections::{BTreeSet, VecDeque},
    mem,
};

use heddle_protocol::{
    ContainerId, JobId, Time, clip,
    paging::weight,
    wire::{Fence, JobState, MasterRequest, MasterUpdate, NodeAccess, PlacedContainer, claims},
};

use super::{Connection, Core, Remote, Timer, asks::Asks, jobs::Job, journal::AfterCommit, nodes::Link};
use crate::{
    records::RecordKey,
    refusal::Refusal,
    scheduler::{NodeId, Purpose},
};

/// One stream of a master.
pub struct Session {
    pub connection: Connection,
    pub asks: Asks,
    pub snapshot_sent: bool,
    /// Containers that were lost with their nodes, until its turn to hear of them.
    pub untold_losses: VecDeque<ContainerId>,
    /// The nodes that it has been told how to reach, each with the connection that the node had then.
    pub introduced: BTreeSet<(NodeId, Option<Connection>)>,
}

impl Job {
    pub fn session(&self) -> Option<&Session> {
        self.attempt.as_ref()?.session.as_ref()
    }

    /// The stream of its master, once that has had its snapshot.
    fn listener(&self) -> Option<Connection> {
        self.session().filter(|session| session.snapshot_sent).map(|session| session.connection)
    }
}

impl Core {
    /// Opens a master's stream, in place of any that it had.
    pub fn attach_master(&mut self, claims: &claims::Master, now: Time) -> Result<Connection, Refusal> {
        self.now = now;
        let id = match self.job_of_master(claims) {
            Ok(id) => id,
            Err(refusal) => return self.refuse_stream(refusal),
        };
        self.close_session(id, Some(Refusal::Reconnect));
        self.review_master(id);
        self.timers.cancel(Timer::MasterSilent(id));
        let connection = self.open_connection(Remote::Master(id));
        let session = Session {
            connection,
            asks: Asks::default(),
            snapshot_sent: false,
            untold_losses: VecDeque::new(),
            introduced: BTreeSet::new(),
        };
        self.job_mut(id).attempt.as_mut().ok_or(Refusal::StaleMaster)?.session = Some(session);
        self.recount_ended(id);
        if self.has_rivals() {
            self.prove_lead();
            self.tell_master_once_stored(id, Vec::new());
        }
        self.send_snapshot_if_complete(id);
        Ok(connection)
    }

    pub(super) fn on_master_request(&mut self, id: JobId, request: MasterRequest) {
        let Some(connection) = self.jobs[&id].listener().filter(|_| !self.jobs[&id].is_ending()) else {
            return;
        };
        self.add_tasks(id, request.tasks);
        request.report.into_iter().for_each(|report| self.on_master_report(id, report));
        request.checkpoint.into_iter().for_each(|record| self.record_task(id, record));
        self.record_homes(id, request.homes);
        self.record_masters_events(id, request.events);
        if let Some(counters) = request.counters {
            self.job_mut(id).progress.counters = Some(counters.into());
            self.journal.put_lazily(RecordKey::Progress(id), &self.jobs[&id].progress);
        }
        request.actions.into_iter().for_each(|action| self.update_action(id, action));
        request.verdict.into_iter().for_each(|verdict| self.on_verdict(id, verdict));
        request.acknowledged.into_iter().for_each(|container| self.acknowledge(id, ContainerId(container)));
        for container in request.revoke.into_iter().map(ContainerId) {
            if self.jobs[&id].live.unsettled.contains(&container) {
                self.revoke(container);
            }
        }
        request.release.into_iter().for_each(|container| self.release(id, ContainerId(container)));
        request.withdraw.into_iter().for_each(|ask| self.withdraw_ask(id, ask));
        request.asks.into_iter().for_each(|ask| self.set_ask(id, ask));
        request.resize.into_iter().for_each(|resize| self.resize(id, resize));
        for name in BTreeSet::from_iter(request.introduce) {
            if let Some(&node) = self.node_names.get(&name).filter(|node| self.nodes[node.0].is_connected()) {
                let access = self.introduce(id, node).or_else(|| self.access_for_master(id, node));
                self.tell_master(id, |update| update.nodes.extend(access));
            }
        }
        request.promote.into_iter().for_each(|container| self.ask_to_promote(id, ContainerId(container)));
        request.let_go.iter().for_each(|node| self.let_go(id, node));
        if request.mark != 0 {
            self.journal.hurry();
            self.journal.after_commit(AfterCommit::Marked(connection, request.mark));
        }
        if let Some(mut outcome) = request.finish {
            self.job_mut(id).attempt.iter_mut().for_each(|attempt| attempt.done = true);
            clip(&mut outcome.diagnostics);
            let state = match outcome.state() {
                JobState::Succeeded => JobState::Succeeded,
                JobState::Killed if self.jobs[&id].application().is_some() => JobState::Killed,
                _ => JobState::Failed,
            };
            self.end_job(id, state, outcome.diagnostics);
        }
    }

    /// How a master reaches a node, unless it has been told since the node last connected.
    pub(super) fn introduce(&mut self, id: JobId, node: NodeId) -> Option<NodeAccess> {
        let connection =
            if let Link::Ready(connection) = self.nodes[node.0].link { Some(connection) } else { None };
        self.session(id)?.introduced.insert((node, connection)).then(|| self.access_for_master(id, node))?
    }

    /// Tells a node which of a job's masters it may still obey, and that master how to reach the node.
    pub(super) fn fence(&mut self, id: JobId, node: NodeId) {
        let job = &self.jobs[&id];
        let attempt = if job.attempt.is_some() { job.progress.attempt } else { self.next_attempt(id) };
        self.order(node, |orders| orders.fences.push(Fence { job: id.0, attempt }));
        if self.jobs[&id].listener().is_some() {
            let introduction = self.introduce(id, node);
            self.tell_master(id, |update| update.nodes.extend(introduction));
        }
    }

    /// Adds to a master's update. One that is away gets none: its next snapshot has it all.
    pub(super) fn tell_master(&mut self, id: JobId, add: impl FnOnce(&mut MasterUpdate)) {
        if let Some(connection) = self.jobs[&id].listener() {
            add(self.outbox.master(connection));
        }
    }

    pub(super) fn tell_of_container(&mut self, id: JobId, placed: PlacedContainer) {
        if let Some(connection) = self.jobs[&id].listener() {
            self.outbox.master_pages(connection).add(placed, |update| &mut update.containers);
        }
    }

    /// Sends updates once all that has been written is on disk, and holds back any snapshot until then.
    pub(super) fn tell_master_once_stored(&mut self, id: JobId, updates: Vec<MasterUpdate>) {
        self.job_mut(id).live.unstored += 1;
        self.journal.after_commit(AfterCommit::ChangeStored(id, updates));
    }

    pub(super) fn on_change_stored(&mut self, id: JobId, updates: Vec<MasterUpdate>) {
        let Some(job) = self.jobs.get_mut(&id).filter(|job| !job.announced) else { return };
        job.live.unstored -= 1;
        match job.listener() {
            Some(to) => {
                if updates.iter().any(|update| update.spec.is_some()) {
                    self.flush_losses(id);
                }
                updates.into_iter().for_each(|update| self.outbox.master_pages(to).push(update))
            }
            None => self.send_snapshot_if_complete(id),
        }
    }

    pub(super) fn on_mark_stored(&mut self, connection: Connection, mark: u64) {
        if self.connections.contains_key(&connection) {
            self.outbox.master(connection).stored = mark;
        }
    }

    /// Has a container's master told its status at the end of the turn, however often it changes until then.
    pub(super) fn tell_status(&mut self, id: JobId, container: ContainerId) {
        if self.jobs[&id].listener().is_some() {
            self.to_describe.insert(container);
        }
    }

    pub(super) fn send_statuses(&mut self) {
        for id in mem::take(&mut self.to_describe) {
            if let Some((job, container)) = self.containers.get(&id).and_then(|it| Some((it.job?, it))) {
                let placed = self.describe(id, container);
                self.tell_of_container(job, placed);
            }
        }
    }

    /// The node has said what became of a grant.
    pub(super) fn on_grant_settled(&mut self, id: JobId, container: ContainerId) {
        self.job_mut(id).live.unsettled.remove(&container);
        self.send_snapshot_if_complete(id);
        self.pack_if_grown(id);
    }

    /// A master may start tasks only when it can know which are running.
    pub(super) fn send_snapshot_if_complete(&mut self, id: JobId) {
        let job = &self.jobs[&id];
        let complete = job.live.unsettled.is_empty() && job.live.unstored == 0 && self.knows_all_of(job);
        let Some(session) = self.session(id).filter(|session| complete && !session.snapshot_sent) else {
            return;
        };
        session.snapshot_sent = true;
        let connection = session.connection;

        // Those of ended containers too: the first task of a gang may have ended before the rest know its host.
        let of_exits = self.jobs[&id].live.exits.values().map(|(node, _)| *node);
        let nodes = BTreeSet::from_iter(of_exits.chain(self.nodes_of(id)));
        let nodes = Vec::from_iter(nodes.into_iter().filter_map(|node| self.introduce(id, node)));
        let job = &self.jobs[&id];
        let live = job.live.containers.iter().map(|id| self.describe(*id, &self.containers[id]));
        let ended = job.live.exits.values().map(|(node, status)| self.placed_on(*node, status.clone()));
        let containers: Vec<_> = live.chain(ended).collect();
        let homes = self.homes_of(job, |_| true);
        let (drains, notices) = (self.drains_for(id), self.notices_for(id));
        let pages = self.outbox.master_pages(connection);
        let first = pages.with_room_for(weight(job.spec()));
        (first.spec, first.rollout) = (Some(job.spec().clone()), Some(job.definition.rollout.clone()));
        job.tasks.finished().for_each(|finished| pages.with_room().finished.push(finished));
        job.tasks.worth_resuming().for_each(|record| pages.add(record.clone(), |page| &mut page.records));
        homes.into_iter().for_each(|home| pages.with_room().homes.push(home));
        pages.with_room().counters = Some(job.progress.counters.as_deref().copied().unwrap_or_default());
        nodes.into_iter().for_each(|node| pages.with_room().nodes.push(node));
        containers.into_iter().for_each(|container| pages.add(container, |page| &mut page.containers));
        job.actions.open().for_each(|action| pages.with_room().actions.push(action.clone()));
        drains.into_iter().for_each(|drain| pages.with_room().drains.push(drain));
        notices.into_iter().for_each(|notice| pages.with_room().preemptions.push(notice));
        pages.messages.iter_mut().rev().skip(1).for_each(|page| page.more = true);
        pages.end_message();
    }

    /// The nodes on which a job's tasks have containers.
    pub(super) fn nodes_of(&self, id: JobId) -> Vec<NodeId> {
        self.jobs[&id].live.hosts.keys().copied().collect()
    }

    pub(super) fn session(&mut self, id: JobId) -> Option<&mut Session> {
        self.job_mut(id).attempt.as_mut()?.session.as_mut()
    }

    pub(super) fn close_session(&mut self, id: JobId, refusal: Option<Refusal>) {
        if let Some(connection) = self.end_session(id) {
            self.close_connection(connection, refusal);
        }
    }

    /// Stops listening to a master and fences it: its asks are dropped, and its unused grants revoked.
    pub(super) fn end_session(&mut self, id: JobId) -> Option<Connection> {
        let job = self.job_mut(id);
        let session = job.attempt.as_mut()?.session.take()?;
        job.live.unsettled.clone().into_iter().for_each(|container| self.revoke(container));
        self.scheduler.drop_asks_for(id, Purpose::Task);
        self.jobs_naming_strangers.remove(&id);
        self.connections.remove(&session.connection);
        self.recount_ended(id);
        Some(session.connection)
    }

    /// For when [`awaits_verdicts`](super::jobs::Job::awaits_verdicts) changes.
    fn recount_ended(&mut self, id: JobId) {
        self.changed.extend((self.jobs[&id].live.roster.ended() > 0).then_some(id));
    }

    fn access_for_master(&self, id: JobId, node: NodeId) -> Option<NodeAccess> {
        Some(self.nodes[node.0].access_for(self.jobs[&id].master_claims()?))
    }
}
