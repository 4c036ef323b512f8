//! A job's masters: starting each attempt, and serving its stream.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    time::Duration,
};

use heddle_protocol::{
    ContainerId, JobId, Time, clip,
    spec::{LEAST_MEMORY, PORT_LIMIT},
    wire::{
        self, Exit, ExitReason, Fence, Granted, JobState, MasterRequest, MasterUpdate, NodeAccess, Run,
        StartMaster, claims,
    },
};

use super::{Connection, Core, Remote, Timer, journal::AfterCommit, nodes::Link};
use crate::{
    refusal::Refusal,
    scheduler::{Ask, AskId, Claim, Locality, NodeId, Placement, Purpose},
};

/// A master that has no stream for this long is replaced.
const MASTER_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a master has to exit by itself once its job has ended.
const LINGER: Duration = Duration::from_secs(5);
/// A master that lived this long did not fail "in a row" with those before it.
const HEALTHY_LIFE: Duration = Duration::from_secs(300);
/// The most ask ids on one stream: enough for one for each node of a very large cluster.
const ASK_LIMIT: usize = 200_000;

/// The job's current master.
pub struct Attempt {
    pub container: ContainerId,
    /// It has ended the job itself, and will do nothing more.
    pub done: bool,
    started_at: Time,
    /// Until the attempt is on disk its asks are held back.
    stored: bool,
    session: Option<Session>,
}

/// One stream of a master.
struct Session {
    connection: Connection,
    snapshot_sent: bool,
    held_asks: BTreeMap<u32, wire::Ask>,
    /// How many grants each ask has had.
    granted: BTreeMap<u32, u64>,
    /// The nodes that it has been told how to reach, each with the connection that the node had then.
    introduced: BTreeSet<(NodeId, Option<Connection>)>,
}

impl Core {
    /// Opens a master's stream, in place of any that it had.
    pub fn attach_master(&mut self, claims: &claims::Master, now: Time) -> Result<Connection, Refusal> {
        self.now = now;
        let id = self.job_of_master(claims)?;
        self.close_session(id, Some(Refusal::Reconnect));
        self.timers.cancel(Timer::MasterSilent(id));
        let connection = self.open_connection(Remote::Master(id));
        let job = self.job_mut(id);
        let session = Session {
            connection,
            snapshot_sent: false,
            held_asks: BTreeMap::new(),
            granted: BTreeMap::new(),
            introduced: BTreeSet::new(),
        };
        job.attempt.as_mut().ok_or(Refusal::StaleMaster)?.session = Some(session);
        self.send_snapshot_if_complete(id);
        Ok(connection)
    }

    /// The job that a master's token still reaches.
    pub fn job_of_master(&self, claims: &claims::Master) -> Result<JobId, Refusal> {
        let job = self.jobs.get(&JobId(claims.job)).filter(|job| {
            let current = job.attempt.as_ref().is_some_and(|attempt| attempt.container.0 == claims.container);
            current && job.progress.outcome.is_none()
        });
        job.map(|job| job.id).ok_or(Refusal::StaleMaster)
    }

    pub(super) fn ask_for_master(&mut self, id: JobId) {
        let job = &self.jobs[&id];
        let ask = Ask {
            user: job.user().into(),
            priority: 0,
            claim: job.spec().master_size().into(),
            locality: Locality::Anywhere,
            count: 1,
        };
        self.scheduler.set_ask(AskId { job: id, purpose: Purpose::Master, number: 0 }, ask);
    }

    pub(super) fn start_attempt(&mut self, placement: &Placement) {
        let id = placement.ask.job;
        self.job_mut(id).progress.attempt += 1;
        let grant = self.grant(placement);
        let run = Run { container: grant.container, node: self.nodes[placement.node.0].name().to_owned() };
        let progress = &mut self.job_mut(id).progress;
        progress.previous_master = progress.master.replace(run);
        self.save_progress(id);
        self.expect_master(id, ContainerId(grant.container));

        let claims = claims::Master { job: id.0, attempt: grant.attempt, container: grant.container };
        let token = self.key.issue_token(claims::Holder::Master(claims));
        self.order(placement.node, |orders| {
            orders.start_masters.push(StartMaster { grant: Some(grant), token })
        });
    }

    /// Waits for the master in `container` to open its stream.
    pub(super) fn expect_master(&mut self, id: JobId, container: ContainerId) {
        let attempt = Attempt { container, done: false, started_at: self.now, stored: false, session: None };
        self.job_mut(id).attempt = Some(attempt);
        self.journal.after_commit(AfterCommit::AttemptStored(id, container));
        self.timers.set(Timer::MasterSilent(id), self.now + MASTER_TIMEOUT);
    }

    pub(super) fn on_attempt_stored(&mut self, id: JobId, container: ContainerId) {
        let Some(attempt) =
            self.job_mut(id).attempt.as_mut().filter(|attempt| attempt.container == container)
        else {
            return;
        };
        attempt.stored = true;
        let held = attempt.session.as_mut().map(|session| mem::take(&mut session.held_asks));
        held.into_iter().flat_map(BTreeMap::into_values).for_each(|ask| self.set_ask(id, ask));
    }

    pub(super) fn on_master_request(&mut self, id: JobId, request: MasterRequest) {
        if self.session(id).is_none_or(|session| !session.snapshot_sent)
            || self.jobs[&id].progress.outcome.is_some()
        {
            return;
        }
        request.checkpoint.into_iter().for_each(|record| self.record_task(id, record));
        request.acknowledged.into_iter().for_each(|container| self.acknowledge(id, ContainerId(container)));
        for container in request.revoke.into_iter().map(ContainerId) {
            if self.jobs[&id].unsettled.contains(&container) {
                self.revoke(container);
            }
        }
        request.resize.into_iter().for_each(|resize| self.resize(id, resize));
        request.asks.into_iter().for_each(|ask| self.set_ask(id, ask));
        if let Some(mut outcome) = request.finish {
            self.job_mut(id).attempt.iter_mut().for_each(|attempt| attempt.done = true);
            clip(&mut outcome.diagnostics);
            let state =
                if outcome.state() == JobState::Succeeded { JobState::Succeeded } else { JobState::Failed };
            self.end_job(id, state, outcome.diagnostics);
        }
    }

    fn set_ask(&mut self, id: JobId, ask: wire::Ask) {
        let node = self.node_names.get(&ask.node).copied();
        let job = self.job_mut(id);
        let user = job.user().into();
        let Some(Attempt { stored, session: Some(session), .. }) = &mut job.attempt else { return };
        let size = ask.size.unwrap_or_default();
        if job.progress.outcome.is_some() {
            return;
        }
        if size.memory_bytes < LEAST_MEMORY.0
            || ask.ports.len() > PORT_LIMIT
            || session.granted.len() >= ASK_LIMIT
            || (ask.strict && node.is_none())
        {
            let rules = format!(
                "each needs at least {LEAST_MEMORY}, at most {PORT_LIMIT} ports and, if strict, a known node; a stream has at most {ASK_LIMIT}"
            );
            return self.end_job(id, JobState::Failed, format!("its master made a bad ask: {rules}"));
        }
        let granted = *session.granted.entry(ask.id).or_default();
        if !*stored {
            session.held_asks.insert(ask.id, ask);
            return;
        }
        let on_their_way = granted.saturating_sub(ask.received);
        let count = ask.count.saturating_sub(on_their_way.try_into().unwrap_or(u32::MAX));
        let locality = match node {
            Some(node) if ask.strict => Locality::Only(node),
            Some(node) => Locality::Prefer(node),
            None => Locality::Anywhere,
        };
        let ask_id = AskId { job: id, purpose: Purpose::Task, number: ask.id };
        self.scheduler.set_ask(
            ask_id,
            Ask { user, priority: ask.priority, claim: Claim { size, ports: ask.ports }, locality, count },
        );
        self.changed.insert(id);
    }

    pub(super) fn grant_to_master(&mut self, placement: &Placement) {
        let (id, grant) = (placement.ask.job, self.grant(placement));
        let introduction = self.introduce(id, placement.node);
        let session = self.session(id).expect("asks are dropped with their stream");
        *session.granted.entry(placement.ask.number).or_default() += 1;
        let connection = session.connection;
        let (node, update) = (&self.nodes[placement.node.0], self.outbox.master(connection));
        update.nodes.extend(introduction);
        update.grants.push(Granted {
            ask: placement.ask.number,
            container: grant.container,
            node: node.name().to_owned(),
            grant: Some(node.key.sign_grant(&grant)),
        });
    }

    /// How a master reaches a node, unless it has been told since the node last connected.
    fn introduce(&mut self, id: JobId, node: NodeId) -> Option<NodeAccess> {
        let (job, link) = (self.jobs.get_mut(&id)?, &self.nodes[node.0].link);
        let attempt = job.attempt.as_mut()?;
        let connection = if let &Link::Ready(connection) = link { Some(connection) } else { None };
        let claims =
            claims::Master { job: id.0, attempt: job.progress.attempt, container: attempt.container.0 };
        attempt
            .session
            .as_mut()?
            .introduced
            .insert((node, connection))
            .then(|| self.nodes[node.0].access_for(claims::Holder::Master(claims)))
    }

    /// Tells a node which of a job's masters it may still obey, and that master how to reach the node.
    pub(super) fn fence(&mut self, id: JobId, node: NodeId) {
        let job = &self.jobs[&id];
        let attempt = job.progress.attempt + u32::from(job.attempt.is_none());
        self.order(node, |orders| orders.fences.push(Fence { job: id.0, attempt }));
        if self.session(id).is_some_and(|session| session.snapshot_sent) {
            let introduction = self.introduce(id, node);
            self.tell_master(id, |update| update.nodes.extend(introduction));
        }
    }

    /// The nodes on which a job's tasks have containers.
    fn nodes_of(&self, id: JobId) -> BTreeSet<NodeId> {
        self.jobs[&id].containers.iter().map(|container| self.containers[container].node).collect()
    }

    /// Adds to a master's update. One that is away gets none: its next snapshot has it all.
    pub(super) fn tell_master(&mut self, id: JobId, add: impl FnOnce(&mut MasterUpdate)) {
        if let Some(&mut Session { connection, snapshot_sent: true, .. }) = self.session(id) {
            add(self.outbox.master(connection));
        }
    }

    /// The node has said what became of a grant.
    pub(super) fn on_grant_settled(&mut self, id: JobId, container: ContainerId) {
        self.job_mut(id).unsettled.remove(&container);
        self.send_snapshot_if_complete(id);
    }

    /// A master may start tasks only when it can know which are running.
    pub(super) fn send_snapshot_if_complete(&mut self, id: JobId) {
        let complete = self.jobs[&id].unsettled.is_empty() && self.knows_all_of(&self.jobs[&id]);
        let Some(session) = self.session(id).filter(|session| complete && !session.snapshot_sent) else {
            return;
        };
        session.snapshot_sent = true;
        let connection = session.connection;

        let nodes: Vec<_> =
            self.nodes_of(id).into_iter().filter_map(|node| self.introduce(id, node)).collect();
        let job = &self.jobs[&id];
        let live = job.containers.iter().map(|id| self.describe(*id, &self.containers[id], None));
        let containers: Vec<_> = live.chain(job.exits.values().cloned()).collect();
        let pages = self.outbox.to_masters.entry(connection).or_default();
        pages.with_room().spec = Some(job.spec().clone());
        job.tasks.finished().for_each(|finished| pages.with_room().finished.push(finished));
        job.tasks.worth_resuming().for_each(|record| pages.with_room().records.push(record.clone()));
        nodes.into_iter().for_each(|node| pages.with_room().nodes.push(node));
        containers.into_iter().for_each(|container| pages.with_room().containers.push(container));
        pages.messages.iter_mut().rev().skip(1).for_each(|page| page.more = true);
    }

    pub(super) fn on_master_disconnected(&mut self, id: JobId) {
        self.close_session(id, None);
        self.timers.set(Timer::MasterSilent(id), self.now + MASTER_TIMEOUT);
    }

    pub(super) fn on_master_silent(&mut self, id: JobId) {
        if let Some(container) = self.disown_master(id) {
            self.stop(container);
            self.on_master_ended(id, &Exit::because(ExitReason::Killed, "it did not connect"));
        }
    }

    pub(super) fn on_master_ended(&mut self, id: JobId, exit: &Exit) {
        self.close_session(id, Some(Refusal::StaleMaster));
        self.timers.cancel(Timer::MasterSilent(id));
        let now = self.now;
        let attempt = self.job_mut(id).attempt.take();
        self.nodes_of(id).into_iter().for_each(|node| self.fence(id, node));
        let job = self.job_mut(id);
        if job.progress.outcome.is_some() {
            return self.finish_if_gone(id);
        }
        tracing::warn!(job = %id, attempt = job.progress.attempt, "master {exit}");
        if attempt.is_some_and(|attempt| now.since(attempt.started_at) >= HEALTHY_LIFE) {
            job.progress.master_failures = 0;
        }
        job.progress.master_failures += u32::from(!matches!(
            exit.reason(),
            ExitReason::NodeLost | ExitReason::NodeFault | ExitReason::Unused
        ));
        let failures = job.progress.master_failures;
        if exit.reason() == ExitReason::LaunchFailed {
            self.end_job(id, JobState::Failed, format!("its master {exit}"));
        } else if failures >= job.spec().master.map_or(0, |master| master.attempts) {
            let hint = format!("hint: `heddle logs {id} --master` shows what it wrote");
            self.end_job(
                id,
                JobState::Failed,
                format!("its master failed {failures} times; the last {exit}\n{hint}"),
            );
        } else {
            self.save_progress(id);
            self.ask_for_master(id);
        }
    }

    /// Stops the master of a job that is ending, unless the master itself ended it.
    pub(super) fn stop_master(&mut self, id: JobId) {
        if let Some(&Attempt { container, done: false, .. }) = self.jobs[&id].attempt.as_ref() {
            self.stop(container);
        }
    }

    /// Tells a master that the end of its job is stored, so that it can exit.
    pub(super) fn dismiss_master(&mut self, id: JobId) {
        self.close_session(id, None);
        self.timers.cancel(Timer::MasterSilent(id));
        if let Some(container) = self.disown_master(id) {
            self.timers.set(Timer::MasterLingers(container), self.now + LINGER);
        }
        self.job_mut(id).attempt = None;
    }

    fn disown_master(&mut self, id: JobId) -> Option<ContainerId> {
        let container = self.jobs[&id].attempt.as_ref()?.container;
        self.containers.get_mut(&container)?.job = None;
        Some(container)
    }

    fn session(&mut self, id: JobId) -> Option<&mut Session> {
        self.job_mut(id).attempt.as_mut()?.session.as_mut()
    }

    /// Ends a master's stream and fences it: its asks are dropped, and its unused grants revoked.
    fn close_session(&mut self, id: JobId, refusal: Option<Refusal>) {
        let job = self.job_mut(id);
        let Some(session) = job.attempt.as_mut().and_then(|attempt| attempt.session.take()) else { return };
        job.unsettled.clone().into_iter().for_each(|container| self.revoke(container));
        self.scheduler.drop_asks(id);
        self.close_connection(session.connection, refusal);
    }
}
