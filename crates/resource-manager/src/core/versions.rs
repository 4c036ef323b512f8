//! Changing a job while it runs: updates, rollbacks and scaling.
//!
//! Only what is wanted is decided here. The master makes the tasks match, and says how that went.

use std::{cell::LazyCell, collections::BTreeSet, mem};

use heddle_protocol::{
    JobId, TaskId, Time, clip,
    spec::MAIN_ROLE,
    wire::{
        ApplyReply, ApplyRequest, JobKind, JobSpec, MasterUpdate, PAGE, Role, RollbackRequest, Rollout,
        RolloutState, ScaleRequest, Verdict, apply_reply::Effect, claims,
    },
};

use super::{
    Core,
    admission::check_key,
    homes::in_updates,
    jobs::{Job, RoleFacts, custom_master},
    system_roles::as_submitted,
    users::name_of,
};
use crate::{
    records::RecordKey,
    refusal::{Refusal, ensure},
};

/// How many of a job's updates are recognised if they are asked for again.
const UPDATE_KEYS_KEPT: usize = 32;
const START_AFRESH: &str = "hint: kill the job, and submit it again";

impl Core {
    /// Makes the caller's active job of that name match a spec that has been validated. `storage` says
    /// whether its packages and the disk would allow a change.
    pub fn apply(
        &mut self,
        caller: &claims::Client,
        ApplyRequest { spec, key, dry_run }: ApplyRequest,
        storage: Result<(), Refusal>,
        now: Time,
    ) -> Result<ApplyReply, Refusal> {
        self.now = now;
        let (user, mut spec) = (name_of(caller), spec.unwrap_or_default());
        check_key(&key)?;
        if spec.application.is_some() {
            return Err(Refusal::BadRequest {
                what: "a YARN application",
                problem: "cannot be applied".into(),
            });
        }
        if let Some(id) = self.job_with_key(caller, &key) {
            let (first_key, previous) = match self.jobs.get(&id) {
                Some(job) => (Some(job.definition.key.clone()), job.previous_spec.as_deref()),
                None => (self.receipts.get(id).map(|receipt| receipt.key), None),
            };
            return match first_key == Some(key) {
                true => self.applied(caller, Effect::Created, id, None),
                false => self.applied(caller, Effect::Updated, id, previous.cloned()),
            };
        }
        let Some(id) = self.active_job_named(user, &spec.name) else {
            storage?;
            if dry_run {
                self.check_queue(caller, &spec)?;
                self.check_can_run(user, &spec)?;
                self.resolve_after(user, &spec)?;
                return Ok(ApplyReply { effect: Effect::Created.into(), ..ApplyReply::default() });
            }
            let id = self.submit(caller, spec, key, now)?;
            return self.applied(caller, Effect::Created, id, None);
        };

        let job = &self.jobs[&id];
        job.require_active()?;
        self.renumber_roles(job, &mut spec)?;
        let present = as_submitted(job.spec());
        let completed = with_handovers_of(&spec, present.clone());
        let lists_differ = spec.access != present.access;
        if is_same_version(&completed, &spec) {
            if !dry_run && completed != present {
                self.adopt_spec(id, completed);
            }
            if !lists_differ {
                return self.applied(caller, Effect::Unchanged, id, None);
            }
            // Lists need no packages, and a disk that is nearly full must not keep anyone on them.
            if let Err(failing @ Refusal::StoreFailing(_)) = storage {
                return Err(failing);
            } else if !dry_run {
                self.remember_update_key(id, key);
                self.set_lists(id, spec.access);
            }
            let reply = self.applied(caller, Effect::Updated, id, Some(present))?;
            return Ok(ApplyReply { only_access: true, ..reply });
        }
        job.check_can_become(&spec).map_err(|why| cannot("update", id, why))?;
        self.check_after_of_runs(&self.jobs[&id], &spec)?;
        storage?;
        self.check_queue(caller, &spec)?;
        self.check_can_run(user, &spec)?;
        if !dry_run {
            self.remember_update_key(id, key);
            if lists_differ {
                self.set_lists(id, spec.access.clone());
            }
            self.start_rollout(id, spec, false, user);
        }
        self.applied(caller, Effect::Updated, id, Some(present))
    }

    /// Starts an update to the version before this one.
    pub fn roll_back(
        &mut self,
        caller: &claims::Client,
        RollbackRequest { job: id, version }: RollbackRequest,
        now: Time,
    ) -> Result<(), Refusal> {
        self.now = now;
        let job = self.job(JobId(id))?;
        job.require_modifiable_by(caller)?;
        let (id, rollout) = (job.id, &job.definition.rollout);
        if job.definition.by_rollback
            && version.max(self.floor_of(id)).checked_add(1) == Some(rollout.version)
        {
            return Ok(());
        }
        job.require_active()?;
        let refuse = |why| cannot("roll back", id, why);
        if version != rollout.version {
            return Err(refuse(format!("it is at version {}, and not at {version}", rollout.version)));
        }
        job.check_can_change().map_err(refuse)?;
        let previous = job.previous_spec.as_deref();
        let Some(spec) = previous.filter(|previous| !is_same_version(previous, &as_submitted(job.spec())))
        else {
            let why = match rollout.state() {
                RolloutState::RollingBack => {
                    format!("version {version} failed, and is already being rolled back")
                }
                RolloutState::RolledBack => format!(
                    "version {version} failed and was rolled back, so the job already runs what it ran before, \
                     and nothing older is kept"
                ),
                _ if previous.is_some() => "it already runs what it ran before".into(),
                _ => "it has no earlier version".into(),
            };
            return Err(refuse(format!("{why}\nhint: `heddle apply` the file of the version that you want")));
        };
        job.check_can_become(spec).map_err(refuse)?;
        self.check_after_of_runs(&self.jobs[&id], spec)?;
        // The queue need not be open to one who is only on the job's list.
        self.check_queue(&claims::Client { admin: caller.admin, ..job.owner() }, spec)?;
        self.check_can_run(job.user(), spec)?;
        self.start_rollout(id, spec.clone(), true, name_of(caller));
        Ok(())
    }

    /// Sets the number of a role's tasks, in every version that is kept.
    pub fn scale(
        &mut self,
        caller: &claims::Client,
        ScaleRequest { job: id, role: number, tasks }: ScaleRequest,
        now: Time,
    ) -> Result<(), Refusal> {
        self.now = now;
        let job = self.job(JobId(id))?;
        job.require_modifiable_by(caller)?;
        job.require_active()?;
        let (id, role) = (job.id, job.require_role(number)?);
        job.check_can_scale(role).map_err(|why| cannot("scale", id, why))?;
        let spec = scaled(&as_submitted(job.spec()), number, tasks);
        spec.validate()?;
        if let Some(grown) = spec.role(number).filter(|_| tasks > role.tasks) {
            self.check_role_fits(job.user(), &spec, grown)?;
            self.check_quotas(job.user(), &spec)?;
        }
        let what = if role.name == MAIN_ROLE { "the job".into() } else { format!("role `{}`", role.name) };
        let unit = if tasks == 1 { "task" } else { "tasks" };
        let message = format!("{} scaled {what} from {} to {tasks} {unit}", name_of(caller), role.tasks);
        let differs = tasks != role.tasks;
        // An earlier version that cannot have so many, for want of `nodes`, keeps what it had.
        let previous = job.previous_spec.as_ref().map(|previous| scaled(previous, number, tasks));
        if let Some(previous) = previous.filter(|previous| previous.validate().is_ok()) {
            self.set_previous_spec(id, Some(previous));
        }
        if differs {
            self.note(id, "scaled", message);
            self.adopt_spec(id, spec);
        }
        Ok(())
    }

    pub(super) fn on_verdict(&mut self, id: JobId, mut verdict: Verdict) {
        let job = self.job_mut(id);
        let rollout = &mut job.definition.rollout;
        let (version, state) = (rollout.version, rollout.state());
        if (verdict.version, verdict.state) != (version, rollout.state) || !state.is_under_way() {
            return;
        }
        if state == RolloutState::RollingBack {
            rollout.set_state(RolloutState::RolledBack);
            self.note(id, "rolled_back", format!("every task is back on the version before {version}"));
        } else if verdict.failure.is_empty() {
            rollout.set_state(RolloutState::Complete);
            self.note(id, "rollout_complete", format!("every task runs version {version}"));
            self.update_members(id);
        } else if let Some(previous) = job.previous_spec.as_deref().cloned() {
            clip(&mut verdict.failure);
            let message = format!("version {version} failed, and is being rolled back: {}", verdict.failure);
            (rollout.state, rollout.failure) = (RolloutState::RollingBack.into(), verdict.failure);
            self.note(id, "rolling_back", message);
            self.set_previous_spec(id, None);
            return self.adopt_spec(id, previous);
        }
        self.publish_definition(id, Vec::new());
    }

    /// Makes a spec, with its system roles filled in, the job's own.
    pub(super) fn set_spec(&mut self, id: JobId, spec: JobSpec) {
        let job = self.job_mut(id);
        job.roles = RoleFacts::of(&spec);
        let old = mem::replace(&mut job.definition.spec, spec);
        self.enrol(id);
        let succeeded = self.update_members(id);
        self.note_if_system_job(id);
        let job = &self.jobs[&id];
        let was_stateful = |role: &Role| old.role(role.number).is_some_and(|old| old.stateful);
        let homes = self.homes_of(job, |role| !was_stateful(role));
        let (peers_differ, master_differs) =
            (old.has_peers() != job.spec().has_peers(), old.master != job.spec().master);
        match (master_differs, &job.attempt) {
            (true, None) => self.ask_for_master(id),
            (true, Some(_)) => self.review_master(id),
            (false, _) => {}
        }
        if old.schedule != self.jobs[&id].spec().schedule {
            self.schedule_from_now(id);
        }
        if peers_differ {
            self.restart_peers(id);
        }
        self.note_inherited_homes(id);
        let mut earlier = in_updates(&homes);
        earlier.extend(
            succeeded
                .chunks(PAGE)
                .map(|page| MasterUpdate { finished: page.to_vec(), ..MasterUpdate::default() }),
        );
        self.publish_definition(id, earlier);
    }

    pub(super) fn set_previous_spec(&mut self, id: JobId, spec: Option<JobSpec>) {
        match &spec {
            _ if spec.as_ref() == self.jobs[&id].previous_spec.as_deref() => return,
            Some(spec) => self.journal.put(RecordKey::PreviousSpec(id), spec),
            None => self.journal.delete(RecordKey::PreviousSpec(id)),
        }
        self.job_mut(id).previous_spec = spec.map(Box::new);
    }

    fn start_rollout(&mut self, id: JobId, spec: JobSpec, by_rollback: bool, user: &str) {
        let job = &self.jobs[&id];
        let version = job.definition.rollout.version.max(self.floor_of(id)).saturating_add(1);
        let (present, last) = (as_submitted(job.spec()), &job.definition.rollout);
        // The tasks of a role that an unfinished rollout has touched may be on any version.
        let is_settled = |number: &u32| !last.state().is_under_way() || last.untouched_roles.contains(number);
        let same = spec.roles.iter().filter(|role| present.role(role.number) == Some(role));
        let untouched_roles = same.map(|role| role.number).filter(is_settled).collect();
        if !job.is_updating() {
            self.set_previous_spec(id, Some(present));
        }
        // A job with a schedule has no tasks to replace: its next run is simply of the new version.
        let state = if spec.schedule.is_some() { RolloutState::Complete } else { RolloutState::Updating };
        let definition = &mut self.job_mut(id).definition;
        definition.rollout =
            Rollout { version, state: state.into(), failure: String::new(), untouched_roles };
        definition.by_rollback = by_rollback;
        let how = if by_rollback { "rolled the job back, as" } else { "updated the job to" };
        self.note(id, "updated", format!("{user} {how} version {version}"));
        self.adopt_spec(id, spec);
    }

    /// Like [`Self::set_spec`], for a spec as it was submitted.
    fn adopt_spec(&mut self, id: JobId, mut spec: JobSpec) {
        let job = &self.jobs[&id];
        self.fill_system_roles(&job.lineage(), &mut spec, Some(job.spec()));
        self.set_spec(id, spec);
    }

    /// Stores the spec and the rollout, and then tells the master, after the `earlier` updates.
    fn publish_definition(&mut self, id: JobId, mut earlier: Vec<MasterUpdate>) {
        let definition = &self.jobs[&id].definition;
        self.journal.put(RecordKey::Definition(id), definition);
        let (spec, rollout) = (Some(definition.spec.clone()), Some(definition.rollout.clone()));
        earlier.push(MasterUpdate { spec, rollout, ..MasterUpdate::default() });
        self.tell_master_once_stored(id, earlier);
        self.changed.insert(id);
    }

    /// Gives each role the number that it has had, and a new role one that nothing else can still mean.
    fn renumber_roles(&self, job: &Job, spec: &mut JobSpec) -> Result<(), Refusal> {
        let live = job.live.containers.iter().filter_map(|id| self.containers[id].share.group);
        let ended = job.live.exits.values().filter_map(|(_, status)| status.task);
        let kept = job.kept_specs().flat_map(|spec| &spec.roles).map(|role| role.number);
        // It looks at every container, which only a new role is worth.
        let taken = LazyCell::new(|| {
            BTreeSet::from_iter(
                kept.chain(live.map(|group| group.role)).chain(ended.map(|task| TaskId(task).role())),
            )
        });
        let mut free = (0..TaskId::ROLES).filter(|number| !taken.contains(number));
        for role in &mut spec.roles {
            let number = job.role_named(&role.name).map(|old| old.number).or_else(|| free.next());
            role.number = number.ok_or_else(|| {
                let why = format!("this version and those that it could go back to would have more than {} roles between them", TaskId::ROLES);
                cannot("update", job.id, format!("{why}\n{START_AFRESH}"))
            })?;
        }
        Ok(())
    }

    fn remember_update_key(&mut self, id: JobId, key: String) {
        let Some(job) = self.jobs.get_mut(&id).filter(|_| !key.is_empty()) else { return };
        let (user, keys) = (&job.definition.user.name, &mut job.definition.update_keys);
        if keys.len() >= UPDATE_KEYS_KEPT {
            self.job_keys.remove(&(user.clone(), keys.remove(0)));
        }
        self.job_keys.insert((user.clone(), key.clone()), id);
        keys.push(key);
    }

    fn applied(
        &self,
        caller: &claims::Client,
        effect: Effect,
        id: JobId,
        replaced: Option<JobSpec>,
    ) -> Result<ApplyReply, Refusal> {
        Ok(ApplyReply {
            effect: effect.into(),
            job: Some(self.job_status(caller, id)?),
            replaced,
            only_access: false,
        })
    }
}

impl Job {
    /// Why only its master can change what it runs, if that is so.
    pub fn check_built_in_master(&self) -> Result<(), String> {
        ensure(custom_master(self.spec()).is_none(), "the job has a custom master, which decides what runs")
    }

    pub fn check_not_paused(&self) -> Result<(), String> {
        ensure(!self.is_paused(), format!("the job is paused\nhint: `heddle resume {}` first", self.id))
    }

    fn is_updating(&self) -> bool {
        self.definition.rollout.state() == RolloutState::Updating
    }

    /// The spec and, during an update, the one that a failure brings back.
    pub fn possible_specs(&self) -> impl Iterator<Item = &JobSpec> {
        self.kept_specs().take(1 + usize::from(self.is_updating()))
    }

    fn role_named(&self, name: &str) -> Option<&Role> {
        self.possible_specs().flat_map(|spec| &spec.roles).find(|role| role.name == name)
    }

    fn check_can_change(&self) -> Result<(), String> {
        if self.has_schedule() {
            return Ok(());
        }
        fixed(self.spec().kind() != JobKind::Batch, "a batch job")?;
        self.check_built_in_master()?;
        self.check_not_paused()
    }

    fn check_can_become(&self, spec: &JobSpec) -> Result<(), String> {
        fixed(spec.schedule.is_some() == self.has_schedule(), "whether it has a `schedule`")?;
        if self.has_schedule() {
            return Ok(());
        }
        fixed(!self.is_held() || spec.after == self.spec().after, "while it waits, its `after`")?;
        self.check_can_change()?;
        fixed(spec.kind == self.spec().kind, "its `kind`")?;
        fixed(custom_master(spec).is_none(), "its `master.command`")?;
        for (old, new) in spec.roles.iter().filter_map(|new| Some((self.role_named(&new.name)?, new))) {
            fixed(old.kind == new.kind, &format!("the `kind` of role `{}`", new.name))?;
            fixed(old.inputs == new.inputs, &format!("the `each_line` of role `{}`", new.name))?;
        }
        Ok(())
    }

    fn check_can_scale(&self, role: &Role) -> Result<(), String> {
        ensure(self.spec().kind() != JobKind::Batch, "it is a batch job")?;
        self.check_built_in_master()?;
        let system = "a system role has one task on every node\nhint: choose nodes with `labels`";
        ensure(role.kind() != JobKind::System, system)?;
        ensure(role.inputs.is_empty(), "it has one task for each line of its `each_line`")
    }
}

fn fixed(is_unchanged: bool, what: &str) -> Result<(), String> {
    ensure(is_unchanged, format!("{what} cannot be changed\n{START_AFRESH}"))
}

fn cannot(verb: &str, job: JobId, why: String) -> Refusal {
    Refusal::Cannot { what: format!("{verb} job {job}"), why }
}

/// Whether two specs differ at most in their lists, and in the order of their roles.
fn is_same_version(a: &JobSpec, b: &JobSpec) -> bool {
    (a.kind, &a.master, a.roles.len()) == (b.kind, &b.master, b.roles.len())
        && (&a.after, &a.schedule, a.keep_nodes) == (&b.after, &b.schedule, b.keep_nodes)
        && (a.queue_name(), a.priority) == (b.queue_name(), b.priority)
        && a.roles.iter().all(|role| b.role(role.number) == Some(role))
}

/// Fills in the handover times that a stored spec lacks. Release 0.2.0 kept none, so a file that has not
/// changed since may now bring one. That is no new version, and must not cost the job the one before.
fn with_handovers_of(new: &JobSpec, mut stored: JobSpec) -> JobSpec {
    for role in stored.roles.iter_mut().filter(|role| role.handover_ms == 0) {
        role.handover_ms = new.role(role.number).map_or(0, |new| new.handover_ms);
    }
    stored
}

fn scaled(spec: &JobSpec, number: u32, tasks: u32) -> JobSpec {
    let mut spec = spec.clone();
    for role in spec.roles.iter_mut().filter(|role| role.number == number) {
        role.tasks = tasks;
        role.skip.retain_mut(|skipped| {
            skipped.end = skipped.end.min(tasks);
            skipped.start < skipped.end
        });
    }
    spec
}
