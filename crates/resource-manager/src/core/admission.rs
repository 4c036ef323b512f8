//! Whether a job is accepted.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt, path::Path};

use heddle_protocol::{
    JobId, TaskId, Time,
    spec::{MAIN_ROLE, NAME_LIMIT, check_name},
    wire::{JobKind, JobSpec, Role, Rollout, claims},
};

use super::{Core, Milestone, applications::stem_of, jobs::Job, system_roles::as_submitted, users::name_of};
use crate::{
    records::{JobDefinition, Lineage, RecordKey, ScheduledBy},
    refusal::Refusal,
    scheduler::{Claim, Labels, NO_RULES, Need, Obstacle, Rules, Shortfall},
};

const KEY_LIMIT: usize = 256;

/// Checks the key that makes a request safe to repeat.
pub fn check_key(key: &str) -> Result<(), Refusal> {
    if key.len() <= KEY_LIMIT {
        return Ok(());
    }
    let problem = format!("is longer than the limit of {KEY_LIMIT} bytes");
    Err(Refusal::BadRequest { what: "the key", problem })
}

/// "task", or "task of role `worker`".
pub fn task_of(role: &Role) -> String {
    if role.name == MAIN_ROLE { "task".into() } else { format!("task of role `{}`", role.name) }
}

impl Core {
    /// The job that this user has already submitted or updated with this key.
    pub fn job_with_key(&self, caller: &claims::Client, key: &str) -> Option<JobId> {
        self.job_keys.get(&(name_of(caller).to_owned(), key.to_owned())).copied()
    }

    /// Accepts a job whose spec has been validated. Its master starts while the job is being stored.
    pub fn submit(
        &mut self,
        caller: &claims::Client,
        spec: JobSpec,
        key: String,
        now: Time,
    ) -> Result<JobId, Refusal> {
        self.now = now;
        if let Some(job) = self.job_with_key(caller, &key) {
            return Ok(job);
        }
        check_key(&key)?;
        self.admit(caller, spec, key, None)
    }

    /// The one way in for a job, whether a user submits it or a schedule does.
    pub(super) fn admit(
        &mut self,
        caller: &claims::Client,
        mut spec: JobSpec,
        key: String,
        scheduled_by: Option<ScheduledBy>,
    ) -> Result<JobId, Refusal> {
        let (id, user) = (JobId(self.last_job.0 + 1), name_of(caller));
        if spec.name.is_empty() {
            spec.name = self.make_up_name(user, &spec, id);
        }
        if let Some(job) = self.active_job_named(user, &spec.name) {
            return Err(Refusal::NameInUse { name: spec.name, job });
        }
        self.check_application_is_new(&spec)?;
        self.check_queue(caller, &spec)?;
        self.check_can_run(user, &spec)?;
        let after = match scheduled_by {
            None => self.resolve_after(user, &spec)?,
            Some(_) => self.jobs_to_await(user, &spec)?,
        };
        let name = scheduled_by.as_ref().map_or(&spec.name, |by| &by.name).clone();
        self.fill_system_roles(&Lineage { user: user.to_owned(), name }, &mut spec, None);

        self.note(id, "submitted", format!("{user} submitted {} as job {id}", spec.name));
        let definition = JobDefinition {
            user: caller.user.clone().unwrap_or_default(),
            key,
            spec,
            submitted_at: self.now.0,
            by_admin: caller.admin,
            after,
            scheduled_by: scheduled_by.map(Box::new),
            rollout: Rollout { version: 1, ..Rollout::default() },
            ..JobDefinition::default()
        };
        self.remember_user(&definition.user);
        self.last_job = id;
        self.milestones.push(Milestone::Submitted);
        self.journal.put(RecordKey::LastJob, &id.0);
        self.journal.put(RecordKey::Definition(id), &definition);
        self.add_job(Job::new(id, definition));
        self.note_inherited_homes(id);
        self.schedule_from_now(id);
        self.await_dependencies(id);
        Ok(id)
    }

    /// The spec that runs a finished job again, or only those of its batch tasks that did not succeed.
    pub fn spec_to_rerun(
        &self,
        caller: &claims::Client,
        id: JobId,
        failed_only: bool,
    ) -> Result<JobSpec, Refusal> {
        let job = self.job(id)?;
        job.require_owner(caller)?;
        if job.progress.finished_at.is_none() {
            return Err(Refusal::StillActive(id));
        }
        if job.application().is_some() {
            let problem = "can be run again only by the client that submitted it".into();
            return Err(Refusal::BadRequest { what: "a YARN application", problem });
        }
        if job.is_interactive() {
            return Err(Refusal::BadRequest {
                what: "an interactive job",
                problem: "can be run again only with `heddle run`".into(),
            });
        }
        let mut spec = as_submitted(job.spec());
        // If it ran, those that have been forgotten since had succeeded.
        spec.after
            .retain(|entry| job.progress.attempt == 0 || self.job_meant_by(job.user(), entry).is_some());
        if failed_only {
            let mut any_left = false;
            for role in spec.roles.iter_mut().filter(|role| role.kind() == JobKind::Batch) {
                role.skip = job.tasks.settled_well(role).map(Into::into).collect();
                any_left |= !role.indices().is_empty();
            }
            if !any_left && spec.kind() == JobKind::Batch {
                return Err(Refusal::NothingFailed(id));
            }
        }
        Ok(spec)
    }

    /// Refuses a spec that would wait or fail for ever. A cluster with no nodes yet may still get them.
    pub(super) fn check_can_run(&self, user: &str, spec: &JobSpec) -> Result<(), Refusal> {
        spec.roles.iter().try_for_each(|role| self.check_role_fits(user, spec, role))?;
        self.check_quotas(user, spec)?;
        if !spec.application.as_ref().is_some_and(|application| application.unmanaged) {
            self.check_fits(user, &spec.master_size().into(), master_labels(spec), || "the master".into())?;
        }
        self.check_secrets(user, spec)
    }

    pub(super) fn check_role_fits(&self, user: &str, spec: &JobSpec, role: &Role) -> Result<(), Refusal> {
        if role.tasks == 0 && role.kind() != JobKind::System {
            return Ok(());
        }
        let claim = claim_of(role);
        self.check_fits(user, &claim, &role.labels, || format!("each {}", task_of(role)))?;

        let rules = Rules::with_labels(&role.labels);
        let (need, capacity) = (Need { user, claim: &claim, rules: &rules }, self.scheduler.capacity());
        for (index, name) in (0..role.tasks).zip(&role.nodes) {
            let obstacle = self.node_names.get(name).and_then(|&node| capacity.lasting_obstacle(node, need));
            if let Some(obstacle) = obstacle.filter(|obstacle| *obstacle != Obstacle::Lost) {
                let what = format!("pin {} to {name}", spec.name_of(TaskId::new(role.number, index)));
                return Err(Refusal::Cannot { what, why: format!("{name} {obstacle}") });
            }
        }

        // With one node that is large enough, the master may be placed on it too.
        let mut both = Rules::with_labels(master_labels(spec));
        both.labels.extend(role.labels.clone());
        let may_share = capacity.nodes_that_fit(need) == 1
            && Rules::with_labels(master_labels(spec)).match_labels(&both.labels)
            && capacity.nodes_that_fit(Need { rules: &both, ..need }) == 1;
        // A master that is too large by itself is refused as that.
        let master = Need { claim: &spec.master_size().into(), ..need };
        if !may_share || capacity.nodes_that_fit(master) == 0 {
            return Ok(());
        }
        let what = || format!("a {}, with its master,", task_of(role));
        let together = Claim::new(claim.size + spec.master_size(), Vec::new(), role.named.clone());
        self.check_fits(user, &together, &both.labels, what)
    }

    fn check_fits(
        &self,
        user: &str,
        claim: &Claim,
        labels: &Labels,
        what: impl FnOnce() -> String,
    ) -> Result<(), Refusal> {
        let need = Need { user, claim, rules: &Rules::with_labels(labels) };
        match self.scheduler.capacity().lasting_shortfall(need) {
            None | Some(Shortfall::NoNodes) => Ok(()),
            Some(shortfall) => {
                Err(Refusal::NeverFits { what: what(), size: claim.size, why: shortfall.to_string() })
            }
        }
    }

    /// The program's or the application's name, and a number that makes it unique.
    fn make_up_name(&self, user: &str, spec: &JobSpec, id: JobId) -> String {
        let program = spec.launches().next().and_then(|launch| launch.argv.first());
        let program = program.and_then(|path| Path::new(OsStr::from_bytes(path)).file_name()?.to_str());
        let title = spec.application.as_deref().map(stem_of);
        let stem = (title.as_deref().or(program))
            .filter(|name| name.len() < NAME_LIMIT / 2 && check_name(name).is_ok())
            .unwrap_or("run");
        let mut names = (id.0..).map(|number| format!("{stem}-{number}"));
        names.find(|name| self.active_job_named(user, name).is_none()).unwrap_or_default()
    }
}

/// What a task of this role needs a node to have at all.
pub fn claim_of(role: &Role) -> Claim {
    Claim::new(role.task_size(), Vec::new(), role.named.clone())
}

pub fn master_labels(spec: &JobSpec) -> &Labels {
    spec.master.as_ref().map_or(&NO_RULES.labels, |master| &master.labels)
}
