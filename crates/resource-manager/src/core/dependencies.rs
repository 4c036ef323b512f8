//! Holding a job back until those in its `after` have succeeded.
//!
//! Only their ids are stored. A failure reaches the jobs that wait in a commit no later than the one that
//! forgets the failed job, so at a restart a job that is no longer known is one that succeeded.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use heddle_protocol::{
    JobId,
    settings::nearest,
    spec::Invalid,
    wire::{JobKind, JobSpec, JobState},
};

use super::{Core, jobs::Job};
use crate::refusal::Refusal;

/// How many of the jobs that one waits for are named.
const NAMES_SHOWN: usize = 5;
/// How many of a user's jobs a misspelt name is compared with.
const NAMES_COMPARED: usize = 10_000;

impl Core {
    /// The jobs that a job submitted now is to wait for. One with a schedule waits for none: its runs do.
    pub(super) fn resolve_after(&self, user: &str, spec: &JobSpec) -> Result<Vec<u64>, Refusal> {
        self.check_no_cycle(user, spec)?;
        match spec.after.iter().find(|entry| self.job_meant_by(user, entry).is_none()) {
            Some(entry) => Err(self.unknown_entry(user, entry)),
            None => self.jobs_to_await(user, spec),
        }
    }

    /// The same, with no search for a cycle or a misspelling. A run can have neither, and may come every second.
    pub(super) fn jobs_to_await(&self, user: &str, spec: &JobSpec) -> Result<Vec<u64>, Refusal> {
        let mut ids = BTreeSet::new();
        for entry in &spec.after {
            let job = self.job_meant_by(user, entry).ok_or_else(|| {
                let hint = "hint: submit that job again, or `heddle apply` this one without it";
                bad_entry(entry, format!("which is no longer remembered\n{hint}"))
            })?;
            if job.spec().kind() != JobKind::Batch {
                let hint = "hint: only a batch job can be waited for";
                return Err(bad_entry(entry, format!("which is a service, and so never succeeds\n{hint}")));
            }
            let (id, outcome) = match job.progress.timetable.as_deref().filter(|_| !job.is_ending()) {
                // The job may have been put right by the time of the first run.
                _ if spec.schedule.is_some() => continue,
                None => (job.id, job.progress.outcome.as_ref().map(|outcome| outcome.state())),
                Some(timetable) => timetable.latest().ok_or_else(|| {
                    bad_entry(
                        entry,
                        "which has a schedule, and has not run yet\nhint: wait for its first run",
                    )
                })?,
            };
            if let Some(state @ (JobState::Failed | JobState::Killed)) = outcome {
                let hint =
                    format!("hint: `heddle rerun {id}`, and name the job that it makes; or leave it out");
                return Err(bad_entry(entry, format!("but job {id} {}\n{hint}", how_it_ended(state))));
            }
            ids.insert(id.0);
        }
        Ok(Vec::from_iter(ids))
    }

    /// Checks the `after` of a job's next version. That matters only if the job has runs to come.
    pub(super) fn check_after_of_runs(&self, job: &Job, spec: &JobSpec) -> Result<(), Refusal> {
        match spec.schedule {
            Some(_) => self.resolve_after(job.user(), &self.less_satisfied(job, spec.clone())).map(drop),
            None => Ok(()),
        }
    }

    /// A spec for a schedule's runs, without the entries of its `after` that had succeeded and have been forgotten.
    pub(super) fn less_satisfied(&self, job: &Job, mut spec: JobSpec) -> JobSpec {
        let satisfied = job.progress.timetable.as_ref().map_or(&[][..], |record| &record.satisfied);
        spec.after
            .retain(|entry| self.job_meant_by(job.user(), entry).is_some() || !satisfied.contains(entry));
        spec
    }

    /// The job that an id, a `NAME` or a `USER/NAME` means to this user.
    pub(super) fn job_meant_by(&self, user: &str, reference: &str) -> Option<&Job> {
        let (user, name) = user_and_name(user, reference);
        let by_id = reference.parse().ok().filter(|id| self.jobs.contains_key(id));
        let by_id = by_id.or_else(|| self.applications.get(&reference.parse().ok()?).copied());
        // A name is reused only once its job has finished, so an active job is always the latest.
        by_id.or_else(|| self.latest_job_named(user, name)).map(|id| &*self.jobs[&id])
    }

    /// Has a job that is new, or recovered, wait for whichever of its `after` are still to succeed.
    pub(super) fn await_dependencies(&mut self, id: JobId) {
        let known = self.jobs[&id].definition.after.iter().filter_map(|&other| self.jobs.get(&JobId(other)));
        let states = Vec::from_iter(known.map(|other| (other.id, other.state())));
        for (other, state) in states.into_iter().filter(|&(_, state)| state != JobState::Succeeded) {
            let live = &mut self.job_mut(id).live;
            // It has never had a master, so no node has anything of it.
            live.recovered = false;
            if state.is_final() {
                return self.fail_after(id, other, other);
            }
            live.awaited.insert(other);
            self.dependants.insert((other, id));
        }
        self.ask_for_master(id);
    }

    /// Starts or fails the jobs that wait for one whose end is now on disk.
    pub(super) fn settle_dependants(&mut self, id: JobId) {
        if self.jobs[&id].state() != JobState::Succeeded {
            let mut failed = vec![id];
            while let Some(other) = failed.pop() {
                for dependant in self.dependants_of(other) {
                    self.fail_after(dependant, other, id);
                    failed.push(dependant);
                }
            }
        }
        for dependant in self.dependants_of(id) {
            self.dependants.remove(&(id, dependant));
            self.changed.insert(dependant);
            let awaited = &mut self.job_mut(dependant).live.awaited;
            awaited.remove(&id);
            if awaited.is_empty() {
                self.job_mut(dependant).live.released_at = self.now;
                self.note(dependant, "released", "every job that it was to run after has succeeded".into());
                self.ask_for_master(dependant);
            }
        }
    }

    pub(super) fn stop_awaiting(&mut self, id: JobId) {
        for other in std::mem::take(&mut self.job_mut(id).live.awaited) {
            self.dependants.remove(&(other, id));
        }
    }

    /// Why a job has no master and asks for none, if that is so: the cause, and what would help.
    pub(super) fn why_held(&self, job: &Job) -> Option<(String, String)> {
        let awaited = &job.live.awaited;
        let Some(first) = awaited.first() else {
            return self.next_run_of(job).or_else(|| self.why_deferred(job));
        };
        let names = awaited.iter().take(NAMES_SHOWN).map(|id| self.jobs[id].title_for(job.user()));
        let mut names = Vec::from_iter(names).join(", ");
        if awaited.len() > NAMES_SHOWN {
            names += &format!(" and {} more", awaited.len() - NAMES_SHOWN);
        }
        Some((
            format!("it waits for {names} to succeed"),
            format!("`heddle status {first}` shows how far that is"),
        ))
    }

    fn dependants_of(&self, id: JobId) -> Vec<JobId> {
        self.dependants.range((id, JobId(0))..=(id, JobId(u64::MAX))).map(|&(_, job)| job).collect()
    }

    /// `origin` is where the failure began, which in a chain is not the job that this one waited for.
    fn fail_after(&mut self, id: JobId, other: JobId, origin: JobId) {
        let other = &self.jobs[&other];
        let state = other.progress.outcome.as_ref().map_or(JobState::Failed, |outcome| outcome.state());
        let (title, how) = (other.title_for(self.jobs[&id].user()), how_it_ended(state));
        let hint =
            format!("hint: it began with job {origin}; once that has been run again, `heddle rerun {id}`");
        self.end_job(id, JobState::Failed, format!("it was to run after {title}, which {how}\n{hint}"));
    }

    /// Any other job's `after` has become the ids of older jobs, so a cycle can pass only through schedules.
    fn check_no_cycle(&self, user: &str, spec: &JobSpec) -> Result<(), Refusal> {
        let mut reached_from = BTreeMap::new();
        let mut queue = VecDeque::from([(None, user, spec)]);
        while let Some((from, owner, waiting)) = queue.pop_front() {
            for entry in &waiting.after {
                let job = self.job_meant_by(owner, entry).filter(|job| !job.is_ending());
                let meant = job.map_or(user_and_name(owner, entry), |job| (job.user(), &job.spec().name));
                if meant == (user, &spec.name) {
                    let path = std::iter::successors(from, |id| reached_from[id]);
                    return Err(self.cycle(user, &spec.name, path.collect()));
                }
                if let Some(job) = job.filter(|job| job.has_schedule() && !reached_from.contains_key(&job.id))
                {
                    reached_from.insert(job.id, from);
                    queue.push_back((Some(job.id), job.user(), job.spec()));
                }
            }
        }
        Ok(())
    }

    /// `path` runs from the job that waits for `name` back to the one that `name` waits for.
    fn cycle(&self, user: &str, name: &str, path: Vec<JobId>) -> Refusal {
        let (mut names, mut is_after_own) = (vec![name.to_owned()], true);
        for job in path.iter().rev().map(|id| &self.jobs[id]) {
            // What another user's job waits for is theirs to know.
            names.push(if is_after_own || job.user() == user { job.name_for(user) } else { "…".into() });
            is_after_own = job.user() == user;
        }
        names.dedup();
        let cycle = names.join(" after ");
        Invalid::new("after", format!("makes a cycle: {cycle} after {name}\nhint: take one of these out"))
            .into()
    }

    /// Anyone may see the name of any job, so the hint gives nothing away.
    fn unknown_entry(&self, user: &str, entry: &str) -> Refusal {
        let (owner, name) = user_and_name(user, entry);
        let theirs = self.job_names.range((owner.to_owned(), String::new(), JobId(0))..);
        let names =
            theirs.take_while(|(user, ..)| user == owner).take(NAMES_COMPARED).map(|(_, name, _)| &**name);
        let hint = match nearest(name, names).filter(|_| entry.parse::<JobId>().is_err()) {
            Some(near) => format!("the nearest is `{}{near}`", entry.strip_suffix(name).unwrap_or_default()),
            None => "submit that job first; `heddle list --all` shows those that are remembered".into(),
        };
        bad_entry(entry, format!("and there is no such job\nhint: {hint}"))
    }
}

impl Job {
    /// Whether it is to have no master for now, or ever.
    pub fn is_held(&self) -> bool {
        self.has_schedule() || !self.live.awaited.is_empty()
    }

    /// The name by which a user finds it.
    fn name_for(&self, user: &str) -> String {
        let name = &self.spec().name;
        if self.user() == user { name.clone() } else { format!("{}/{name}", self.user()) }
    }

    fn title_for(&self, user: &str) -> String {
        format!("`{}` ({})", self.name_for(user), self.id)
    }
}

fn user_and_name<'a>(user: &'a str, reference: &'a str) -> (&'a str, &'a str) {
    reference.split_once('/').unwrap_or((user, reference))
}

fn how_it_ended(state: JobState) -> &'static str {
    if state == JobState::Killed { "was killed" } else { "failed" }
}

fn bad_entry(entry: &str, problem: impl std::fmt::Display) -> Refusal {
    Invalid::new("after", format!("names `{}`, {problem}", entry.escape_debug())).into()
}
