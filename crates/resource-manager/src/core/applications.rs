//! How a job that is a YARN application differs from any other.
//!
//! Its tasks are made up by its master, one for each container. Its master is slow to start, cannot be moved, and
//! may have no container at all.

use std::time::Duration;

use heddle_protocol::{
    ContainerId, JobId, TaskId, clip,
    spec::TASK_LIMIT,
    wire::{
        Application, ApplicationId, ApplicationReply, ApplicationStatus, JobSpec, JobStatus, MasterReport,
        Run, claims::Holder,
    },
};

use super::{Core, jobs::Job};
use crate::{records::RecordKey, refusal::Refusal};

/// How long its master may be without a stream. YARN's is the same, and has to cover the start of a JVM.
pub const MASTER_TIMEOUT: Duration = Duration::from_mins(10);
/// How long its master has to clean up once it has unregistered.
pub const LINGER: Duration = Duration::from_mins(1);

impl Job {
    pub fn application(&self) -> Option<&Application> {
        self.spec().application.as_deref()
    }

    pub fn is_unmanaged(&self) -> bool {
        self.application().is_some_and(|application| application.unmanaged)
    }

    /// Gives it as many tasks as its progress says. They are kept there, since its definition is large.
    pub fn match_tasks_added(&mut self) {
        let (count, spec) = (self.progress.tasks_added, &mut self.definition.spec);
        if let Some((role, facts)) = spec.roles.iter_mut().zip(&mut self.roles).next()
            && count > role.tasks
        {
            self.tasks.add_members(TaskId::range(role.number, 0, role.tasks..count));
            (role.tasks, facts.tasks) = (count, count);
        }
    }
}

impl Core {
    /// For a client, or for the application's present master.
    pub fn find_application(&self, caller: &Holder, id: ApplicationId) -> Result<ApplicationReply, Refusal> {
        let job = self.applications.get(&id).map(|job| &*self.jobs[job]);
        let job = job.ok_or_else(|| Refusal::NoSuchJob(id.to_string()))?;
        let viewer = match caller {
            Holder::Client(client) => client.clone(),
            Holder::Master(master) if (master.job, master.attempt) == (job.id.0, job.progress.attempt) => {
                job.owner()
            }
            Holder::Master(master) if master.job == job.id.0 => return Err(Refusal::StaleMaster),
            _ => return Err(job.not_yours()),
        };
        let may_be_master = job.is_unmanaged()
            && job.attempt.as_ref().is_some_and(|attempt| attempt.stored)
            && job.require_owner(&viewer).is_ok()
            && !viewer.read_only;
        let claims = job.master_claims().filter(|_| may_be_master);
        Ok(ApplicationReply {
            job: Some(self.status_for(&viewer, job)),
            master_token: claims.map(|claims| self.key.issue_token(claims)).unwrap_or_default(),
        })
    }

    /// Those of the jobs that have finished, or are not known.
    pub fn finished_among(&self, mut jobs: Vec<u64>) -> Vec<u64> {
        jobs.retain(|&job| !self.active.contains(&JobId(job)));
        jobs
    }

    pub(super) fn check_application_is_new(&self, spec: &JobSpec) -> Result<(), Refusal> {
        let Some(id) = spec.application.as_ref().and_then(|it| it.id) else { return Ok(()) };
        self.applications.get(&id).map_or(Ok(()), |job| {
            Err(Refusal::Cannot { what: format!("submit {id}"), why: format!("that id is job {job}'s") })
        })
    }

    /// An attempt with a container's number, for its tokens, and no container.
    pub(super) fn start_unmanaged_attempt(&mut self, id: JobId) {
        let container = self.next_container;
        self.next_container = container.next();
        self.begin_attempt(id, self.next_attempt(id), Run { container: container.0, node: String::new() });
        self.note(id, "master_awaited", "its user is to start its master".into());
    }

    pub(super) fn add_tasks(&mut self, id: JobId, count: u32) {
        let job = self.job_mut(id);
        if job.application().is_some() && count.min(TASK_LIMIT) > job.progress.tasks_added {
            job.progress.tasks_added = count.min(TASK_LIMIT);
            job.match_tasks_added();
            // Nothing waits for this: a task's container names it, until its exit is stored too.
            self.journal.put_lazily(RecordKey::Progress(id), &self.jobs[&id].progress);
            self.changed.insert(id);
            self.readmit_strays(id);
        }
    }

    pub(super) fn on_master_report(&mut self, id: JobId, mut report: MasterReport) {
        let job = self.job_mut(id);
        if job.application().is_none() {
            return;
        }
        [&mut report.host, &mut report.url].into_iter().for_each(clip);
        report.progress = if report.progress.is_nan() { 0.0 } else { report.progress.clamp(0.0, 1.0) };
        let last = job.progress.report.replace(Box::new(report.clone()));
        self.changed.insert(id);
        if last.is_none() {
            self.note(id, "master_registered", "its master has registered".into());
            self.mark_started(id);
        }
        if last.is_none_or(|last| MasterReport { progress: report.progress, ..*last } != report) {
            self.save_progress(id);
        }
    }

    /// Forgets what a master that has failed said, and stops its tasks unless the next is to have them.
    pub(super) fn clear_after_master(&mut self, id: JobId) {
        let job = self.job_mut(id);
        job.progress.report = None;
        if job.application().is_some_and(|application| !application.keep_containers) {
            job.live.containers.clone().into_iter().for_each(|container| self.release(id, container));
        }
    }

    pub(super) fn application_status(&self, job: &Job) -> Option<Box<ApplicationStatus>> {
        let (application, master) = (job.application()?.clone(), job.progress.master.as_ref());
        let node = master.and_then(|run| self.node_names.get(&run.node));
        let running = master.and_then(|run| self.containers.get(&ContainerId(run.container)));
        let running = running.filter(|container| container.job.is_some());
        let masters_size = running.map(|container| container.share.claim.size).unwrap_or_default();
        Some(Box::new(ApplicationStatus {
            report: job.progress.report.as_deref().cloned(),
            containers: (job.live.containers.len() + running.iter().len()) as u32,
            used: Some(self.scheduler.held_by(job.id) + masters_size),
            master_container: master.map_or(0, |run| run.container),
            master_started_at: job.progress.master_started_at,
            master_size: (!application.unmanaged).then(|| job.spec().master_size()),
            master_yarn_address: node
                .map(|id| self.nodes[id.0].record.yarn_address.clone())
                .unwrap_or_default(),
            application: Some(application),
        }))
    }

    /// Why an application has yet to begin, though its master has.
    pub(super) fn unregistered_master(&self, job: &Job) -> Option<String> {
        job.application().filter(|_| job.attempt.is_some() && job.progress.report.is_none())?;
        Some(match job.is_unmanaged() {
            true => "waiting for its unmanaged master to register".into(),
            false => format!(
                "waiting for its master to register\nhint: `heddle logs {} --master` shows what it wrote",
                job.id
            ),
        })
    }
}

/// Takes from a status where an application can be reached.
pub fn hide_addresses(status: &mut JobStatus) {
    if let Some(ApplicationStatus { application, report, .. }) = status.application.as_deref_mut() {
        application.iter_mut().for_each(|application| application.submitted_from.clear());
        report.iter_mut().for_each(|report| (report.host, report.rpc_port, report.url) = Default::default());
    }
}

/// As much of an application's name as a job's can have.
pub fn stem_of(application: &Application) -> String {
    const LONGEST: usize = 40;
    let words = application.name.split(|c: char| !c.is_alphanumeric() && !"._".contains(c));
    let mut stem = Vec::from_iter(words.filter(|word| !word.is_empty())).join("-");
    stem.truncate(stem.floor_char_boundary(LONGEST));
    stem
}
