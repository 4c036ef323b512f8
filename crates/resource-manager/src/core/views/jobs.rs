//! A job's status.

use heddle_protocol::{
    JobId,
    wire::{AccessLists, JobPage, JobStatus, ListJobsRequest, SearchJobsRequest, claims, job_status},
};

use crate::{
    core::{
        Core,
        access::{as_seen_by, not_yours, rights_of},
        jobs::Job,
        users::name_of,
    },
    refusal::Refusal,
};

/// How many actions a job's full status has.
const ACTIONS_SHOWN: usize = 20;

/// What a job's watchers share.
#[derive(Clone, Debug, Default)]
pub struct JobView {
    /// With diagnostics, which not every watcher may see.
    pub status: JobStatus,
    /// Who else may.
    pub lists: Option<AccessLists>,
    /// How many nodes may hold its tasks' logs.
    pub nodes: usize,
    /// Whether some of its tasks have yet to pause or to resume.
    pub pausing: bool,
    /// The sequence number of its latest event.
    pub last_event: u64,
    /// Grows whenever one of its actions changes.
    pub action_changes: u64,
}

impl JobView {
    pub fn status_for(&self, caller: &claims::Client) -> JobStatus {
        as_seen_by(caller, self.status.clone(), self.lists.as_ref())
    }

    pub fn require_open_to(&self, caller: &claims::Client) -> Result<(), Refusal> {
        let JobStatus { job, user, .. } = &self.status;
        if rights_of(caller, user, self.lists.as_ref()).view {
            Ok(())
        } else {
            Err(not_yours(JobId(*job), user))
        }
    }
}

impl Core {
    /// The job that an id, a `NAME` or a `USER/NAME` means.
    pub fn find_job(&self, caller: &claims::Client, reference: &str) -> Result<JobId, Refusal> {
        let job = self.job_meant_by(name_of(caller), reference);
        job.map(|job| job.id).ok_or_else(|| Refusal::NoSuchJob(reference.to_owned()))
    }

    /// This and [`Self::job_view`] also answer for a job of which only a receipt is left.
    pub fn job_status(&self, caller: &claims::Client, id: JobId) -> Result<JobStatus, Refusal> {
        self.job(id)
            .map(|job| self.status_for(caller, job))
            .or_else(|unknown| Ok(as_seen_by(caller, self.receipts.status(id).ok_or(unknown)?, None)))
    }

    /// A status with its metrics and actions too.
    pub fn full_job_status(&self, caller: &claims::Client, id: JobId) -> Result<JobStatus, Refusal> {
        let job = self.job(id)?;
        let shown = if job.is_open_to(caller) { ACTIONS_SHOWN } else { 0 };
        let actions = job.actions.all().rev().take(shown).rev().cloned().collect();
        Ok(JobStatus { metrics: Some(metrics(job)), actions, ..self.status_for(caller, job) })
    }

    pub fn job_view(&self, id: JobId) -> Result<JobView, Refusal> {
        if let Some(status) = self.receipts.status(id) {
            return Ok(JobView { status, ..JobView::default() });
        }
        self.job(id).map(|job| JobView {
            status: self.status(job),
            lists: job.lists().cloned(),
            nodes: job.ran_on.len(),
            pausing: !job.live.pausing.is_empty(),
            last_event: self.events.latest_of(id),
            action_changes: job.actions.changes,
        })
    }

    pub fn list_jobs(&self, caller: &claims::Client, request: &ListJobsRequest) -> JobPage {
        let ListJobsRequest { states, start } = request.clone();
        let everything = SearchJobsRequest { states, start, ..SearchJobsRequest::default() };
        self.search_jobs(caller, &everything).unwrap_or_default()
    }

    pub(in crate::core) fn status_for(&self, caller: &claims::Client, job: &Job) -> JobStatus {
        as_seen_by(caller, self.status(job), job.lists())
    }

    fn status(&self, job: &Job) -> JobStatus {
        let container = job.attempt.as_ref().and_then(|attempt| self.containers.get(&attempt.container));
        let master = job.progress.master.as_ref().map(|run| job_status::Master {
            attempt: job.progress.attempt,
            node: run.node.clone(),
            pid: container.map_or(0, |container| container.pid),
        });
        JobStatus {
            job: job.id.0,
            name: job.spec().name.clone(),
            user: job.user().to_owned(),
            kind: job.spec().kind,
            state: job.state().into(),
            diagnostics: self.diagnostics(job),
            master,
            counts: Some(counts(self.latest_run_of(job).unwrap_or(job))),
            submitted_at: job.definition.submitted_at,
            finished_at: job.progress.finished_at.filter(|_| job.announced),
            exit_code: job.progress.exit_code,
            paused: job.is_paused(),
            roles: role_statuses(job),
            rollout: Some(job.definition.rollout.clone()),
            metrics: None,
            actions: Vec::new(),
            queue: job.spec().queue_name().to_owned(),
            priority: job.spec().priority,
            timetable: job.timetable(),
            scheduled_by: job.definition.scheduled_by.as_ref().map_or(0, |by| by.job),
            rights: None,
            application: self.application_status(job),
        }
    }
}

pub fn counts(job: &Job) -> job_status::Counts {
    let mut counts = job.tasks.announced_counts();
    let ended = if job.awaits_verdicts() { 0 } else { job.live.roster.ended() };
    let running = (job.live.roster.running_and_ready().0 - ended).min(counts.pending);
    (counts.running, counts.pending) = (counts.running + running, counts.pending - running);
    if job.announced {
        counts.killed += std::mem::take(&mut counts.pending);
    }
    counts
}

pub fn role_statuses(job: &Job) -> Vec<job_status::Role> {
    let (roles, roster) = (job.spec().roles.iter().zip(&job.roles), &job.live.roster);
    let statuses = roles.map(|(role, facts)| job_status::Role {
        name: role.name.clone(),
        number: role.number,
        kind: role.kind,
        tasks: facts.tasks,
        ready: roster.ready_in(role.number),
        standbys: role.standbys,
        size: role.size,
        outdated: facts.revision.map_or(0, |current| roster.outdated_in(role.number, current)),
    });
    statuses.collect()
}

pub fn metrics(job: &Job) -> job_status::Metrics {
    let (tasks, standbys, live) = (job.tasks.counts(), job.tasks.standby_counts(), &job.live);
    let unfinished = if job.is_ending() { 0 } else { tasks.pending + standbys.pending };
    let running = live.roster.running().len() as u32;
    let roles = job.spec().roles.iter().zip(&job.roles);
    job_status::Metrics {
        counters: Some(job.progress.counters.as_deref().copied().unwrap_or_default()),
        container_count: roles.map(|(role, facts)| facts.tasks * (1 + role.standbys)).sum(),
        running_containers: running,
        needed_containers: unfinished.saturating_sub(running),
        completed_containers: job.tasks.announced_counts().succeeded + standbys.succeeded,
        allocated_containers_in_buffer: (live.unsettled.len() + live.roster.held.len()) as u32,
    }
}
