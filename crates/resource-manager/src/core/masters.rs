//! A job's masters: starting each attempt, and replacing one that fails.

use std::{sync::Arc, time::Duration};

use heddle_protocol::{
    ContainerId, JobId, PROTOCOL, Time,
    units::format_duration,
    wire::{Event, Exit, ExitReason, Grant, JobKind, JobState, Run, StartMaster, claims},
};

use super::{
    Core, Timer,
    admission::master_labels,
    applications,
    jobs::{Job, custom_master},
    journal::AfterCommit,
    nodes::Link,
    sessions::Session,
};
use crate::{
    refusal::Refusal,
    scheduler::{Ask, AskId, Locality, Nature, Need, NodeId, Placement, Rules},
};

/// A master that has no stream for this long is replaced.
const MASTER_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a master has to exit by itself once its job has ended.
const LINGER: Duration = Duration::from_secs(5);

/// The job's current master.
pub struct Attempt {
    pub container: ContainerId,
    /// It has ended the job itself, and will do nothing more.
    pub done: bool,
    /// Until the attempt is on disk its asks are held back.
    pub stored: bool,
    pub session: Option<Session>,
}

impl Job {
    pub fn nature_of_master(&self) -> Nature {
        Nature { service: self.spec().kind() != JobKind::Batch, ..Nature::default() }
    }

    fn master_timeout(&self) -> Duration {
        self.application().map_or(MASTER_TIMEOUT, |_| applications::MASTER_TIMEOUT)
    }

    /// Who its current master's tokens speak for.
    pub fn master_claims(&self) -> Option<claims::Holder> {
        Some(claims::Holder::Master(claims::Master {
            job: self.id.0,
            attempt: self.progress.attempt,
            container: self.attempt.as_ref()?.container.0,
            user: self.user().to_owned(),
            job_name: self.lineage_name().to_owned(),
        }))
    }
}

impl Core {
    /// The job that a master's token still reaches.
    pub fn job_of_master(&self, claims: &claims::Master) -> Result<JobId, Refusal> {
        let job = self.jobs.get(&JobId(claims.job)).filter(|job| {
            !job.is_ending()
                && job.attempt.as_ref().is_some_and(|attempt| attempt.container.0 == claims.container)
        });
        job.map(|job| job.id).ok_or(Refusal::StaleMaster)
    }

    pub(super) fn ask_for_master(&mut self, id: JobId) {
        if self.jobs[&id].is_held() || self.defer_master(id) {
            return;
        } else if self.jobs[&id].is_unmanaged() {
            return self.start_unmanaged_attempt(id);
        }
        let (job, labels) = (&self.jobs[&id], master_labels(self.jobs[&id].spec()));
        let mut ask = Ask {
            claim: job.spec().master_size().into(),
            rules: (!labels.is_empty()).then(|| Arc::new(Rules::with_labels(labels))),
            nature: job.nature_of_master(),
            first_work: job.spec().least_to_begin(),
            count: 1,
            ..Ask::default()
        };
        if let Some(node) = self.fresh_node_for(job, &ask) {
            ask.locality = Locality::Prefer(node);
        }
        self.scheduler.set_ask(AskId::master(id), ask, self.now);
    }

    /// One with room, if there are any to avoid.
    fn fresh_node_for(&self, job: &Job, ask: &Ask) -> Option<NodeId> {
        // An application's master needs Java and a shared folder, so it may have failed for what its node lacks.
        let suspect = job
            .application()
            .filter(|_| job.progress.master_failures > 0)
            .and_then(|_| self.node_of_last_master(job));
        let avoid = Vec::from_iter(job.live.unfit_for_master.iter().copied().chain(suspect));
        if avoid.is_empty() {
            return None;
        }
        let rules = Rules { avoid, ..ask.rules().clone() };
        self.scheduler.capacity().find(Need { rules: &rules, ..ask.need(job.user()) }, None)
    }

    fn node_of_last_master(&self, job: &Job) -> Option<NodeId> {
        self.node_names.get(&job.progress.master.as_ref()?.node).copied()
    }

    pub(super) fn start_attempt(&mut self, placement: &Placement) {
        let (id, node) = (placement.ask.job, self.nodes[placement.node.0].name().to_owned());
        self.retire_master(id);
        let grant = Grant { attempt: self.next_attempt(id), ..self.grant(placement) };
        self.begin_attempt(id, grant.attempt, Run { container: grant.container, node });
        self.note_of_master(id, "master_started", "started");

        let job = &self.jobs[&id];
        let start = StartMaster {
            grant: Some(grant),
            token: job.master_claims().map(|claims| self.key.issue_token(claims)).unwrap_or_default(),
            launch: custom_master(job.spec()).cloned(),
            job_name: job.lineage_name().to_owned(),
        };
        if let Link::Ready(connection) = self.nodes[placement.node.0].link {
            self.outbox.node_pages(connection).add(start, |orders| &mut orders.start_masters);
        }
    }

    pub(super) fn begin_attempt(&mut self, id: JobId, attempt: u32, run: Run) {
        let (now, container, progress) =
            (self.now, ContainerId(run.container), &mut self.job_mut(id).progress);
        progress.previous_master = progress.master.replace(run).or(progress.previous_master.take());
        (progress.attempt, progress.report) = (attempt, None);
        (progress.master_protocol, progress.master_started_at) = (PROTOCOL, now.0);
        self.save_progress(id);
        self.expect_master(id, container);
    }

    pub(super) fn next_attempt(&self, id: JobId) -> u32 {
        self.jobs[&id].progress.attempt.max(self.floor_of(id)) + 1
    }

    /// Waits for the master in `container` to open its stream.
    pub(super) fn expect_master(&mut self, id: JobId, container: ContainerId) {
        let attempt = Attempt { container, done: false, stored: false, session: None };
        self.job_mut(id).attempt = Some(attempt.into());
        self.journal.after_commit(AfterCommit::AttemptStored(id, container));
        self.await_stream(id);
    }

    fn await_stream(&mut self, id: JobId) {
        self.timers.set(Timer::MasterSilent(id), self.now + self.jobs[&id].master_timeout());
    }

    pub(super) fn on_attempt_stored(&mut self, id: JobId, container: ContainerId) {
        if let Some(attempt) =
            self.job_mut(id).attempt.as_mut().filter(|attempt| attempt.container == container)
        {
            attempt.stored = true;
            self.release_held_asks(id);
            self.note_if_up(id);
        }
    }

    pub(super) fn on_master_disconnected(&mut self, id: JobId) {
        self.close_session(id, None);
        self.review_master(id);
        self.await_stream(id);
    }

    pub(super) fn on_master_silent(&mut self, id: JobId) {
        let job = &self.jobs[&id];
        let container = job.attempt.as_ref().and_then(|attempt| self.containers.get(&attempt.container));
        // Its node is still fetching its package, and will say if that fails.
        if custom_master(job.spec()).is_some() && container.is_some_and(|it| it.used && it.pid == 0) {
            self.await_stream(id);
        } else if job.is_unmanaged() {
            let wait = format_duration(job.master_timeout());
            self.end_job(
                id,
                JobState::Failed,
                format!("its unmanaged master did not register within {wait}"),
            );
        } else if let Some(container) = self.disown_master(id) {
            self.stop(container);
            self.on_master_ended(id, &Exit::because(ExitReason::Killed, "it did not connect"));
        }
    }

    pub(super) fn on_master_ended(&mut self, id: JobId, exit: &Exit) {
        if !self.jobs[&id].is_ending() {
            self.order_shutdown(id, format!("this master {exit}, and is being replaced"));
        }
        self.close_session(id, Some(Refusal::StaleMaster));
        self.timers.cancel(Timer::MasterSilent(id));
        let now = self.now;
        self.job_mut(id).attempt = None;
        self.nodes_of(id).into_iter().for_each(|node| self.fence(id, node));
        if self.jobs[&id].is_ending() {
            return self.finish_if_gone(id);
        }
        self.clear_after_master(id);
        // Such a master may not understand us, and an upgrade must not spend a job's attempts.
        let outdated = self.jobs[&id].has_outdated_master();
        let how = match (outdated, exit.is_success()) {
            (true, _) => "is from an earlier release, and is replaced".to_owned(),
            (false, true) => format!("{exit} without ending the job"),
            (false, false) => exit.to_string(),
        };
        self.note_of_master(id, "master_failed", &how);
        let job = self.job_mut(id);
        let (attempts, window_ms) =
            job.spec().master.as_ref().map_or((0, 0), |it| (it.attempts, it.window_ms));
        // However long it took to fail, one that was never launched has not run well.
        let was_launched = exit.reason() != ExitReason::LaunchFailed;
        if was_launched && now.since(Time(job.progress.master_started_at)) >= Duration::from_millis(window_ms)
        {
            job.progress.master_failures = 0;
        }
        let blameless = matches!(
            exit.reason(),
            ExitReason::NodeLost
                | ExitReason::NodeFault
                | ExitReason::Unused
                | ExitReason::Drained
                | ExitReason::Preempted
        );
        job.progress.master_failures += u32::from(!was_launched || (!blameless && !outdated));
        let failures = job.progress.master_failures;
        if !was_launched && failures >= attempts {
            self.end_job(id, JobState::Failed, format!("its master {exit}"));
        } else if failures >= attempts {
            let hint = format!("hint: `heddle logs {id} --master` shows what it wrote");
            let which =
                if failures == 1 { String::new() } else { format!("failed {failures} times; the last ") };
            self.end_job(id, JobState::Failed, format!("its master {which}{how}\n{hint}"));
        } else {
            self.save_progress(id);
            let unfit = self.node_of_last_master(&self.jobs[&id]).filter(|_| !was_launched);
            self.job_mut(id).live.unfit_for_master.extend(unfit);
            self.ask_for_master(id);
        }
    }

    /// Stops the master of a job that is ending, unless the master itself ended it.
    pub(super) fn stop_master(&mut self, id: JobId, why: &str) {
        if let Some(&Attempt { container, done: false, .. }) = self.jobs[&id].attempt.as_deref() {
            self.order_shutdown(id, format!("the job has ended: {why}"));
            self.stop(container);
            // No node will say that it has ended.
            let job = self.job_mut(id);
            let is_unmanaged = job.is_unmanaged();
            job.attempt.iter_mut().for_each(|attempt| attempt.done = is_unmanaged);
        }
    }

    /// Tells a master that the end of its job is stored, so that it can exit.
    pub(super) fn dismiss_master(&mut self, id: JobId) {
        self.close_session(id, None);
        self.timers.cancel(Timer::MasterSilent(id));
        if let Some(container) = self.disown_master(id) {
            let linger = self.jobs[&id].application().map_or(LINGER, |_| applications::LINGER);
            self.timers.set(Timer::MasterLingers(container), self.now + linger);
        }
        self.job_mut(id).attempt = None;
    }

    /// Even a master that still waits for its snapshot is told.
    fn order_shutdown(&mut self, id: JobId, why: String) {
        if let Some(session) = self.jobs[&id].session() {
            self.outbox.master(session.connection).shutdown = why;
        }
    }

    pub(super) fn disown_master(&mut self, id: JobId) -> Option<ContainerId> {
        let container = self.jobs[&id].attempt.as_ref()?.container;
        self.note_run(container, &Exit::because(ExitReason::Killed, ""));
        self.containers.get_mut(&container)?.job = None;
        Some(container)
    }

    pub(super) fn note_of_master(&mut self, id: JobId, kind: &str, what: &str) {
        let progress = &self.jobs[&id].progress;
        let Run { container, node } = progress.master.clone().unwrap_or_default();
        let message = format!("master {} on {node} {what}", progress.attempt);
        self.record_event(Event {
            job: id.0,
            kind: kind.into(),
            node,
            container,
            message,
            ..Event::default()
        });
    }
}
