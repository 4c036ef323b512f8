//! The finished jobs that are remembered, and forgetting them: past a limit, or when asked.

use std::{
    collections::{BTreeMap, BTreeSet, btree_map::Entry::Occupied},
    time::Duration,
};

use heddle_protocol::{
    JobId, PURGE_LIMIT, Time,
    wire::{JobSpec, JobState, PurgeReply, PurgeRequest, claims, purge_request::Which},
};
use prost::Message;

use super::{Core, jobs::Job, users::name_of};
use crate::{records::RecordKey, refusal::Refusal};

/// About what a record takes in memory beyond its encoded length.
const RECORD_OVERHEAD: usize = 256;
/// The most that one page forgets. sled holds a copy of a leaf for each deletion until its commit has ended.
const PURGE_PAGE: usize = 100;

/// A user, and a digest.
type Package = (String, String);
pub type PackageSet = BTreeSet<Package>;

#[derive(Default)]
pub struct History {
    /// In the order in which they finished, whatever the clock said.
    by_rank: BTreeMap<u64, JobId>,
    entries: BTreeMap<JobId, Entry>,
    /// Those that are not among the latest runs of their schedule, and so make room first.
    old_runs: BTreeSet<JobId>,
    by_class: BTreeMap<Class, BTreeSet<JobId>>,
    /// The jobs that have each package, and when they finished.
    by_package: BTreeMap<Package, BTreeSet<(Time, JobId)>>,
    bytes: u64,
}

/// What a search can ask for without looking at other jobs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Class {
    pub state: JobState,
    pub is_application: bool,
}

struct Entry {
    rank: u64,
    bytes: u64,
}

impl History {
    /// Oldest first.
    pub fn jobs(&self) -> impl Iterator<Item = JobId> {
        self.by_rank.values().copied()
    }

    pub fn note_old_run(&mut self, run: JobId) {
        self.old_runs.extend(self.entries.contains_key(&run).then_some(run));
    }

    pub fn classes(&self) -> impl Iterator<Item = (Class, &BTreeSet<JobId>)> {
        self.by_class.iter().map(|(&class, jobs)| (class, jobs))
    }

    fn add(&mut self, job: &Job) {
        let (rank, bytes) = (self.by_rank.last_key_value().map_or(0, |(last, _)| last + 1), job.footprint());
        self.by_rank.insert(rank, job.id);
        self.entries.insert(job.id, Entry { rank, bytes });
        self.by_class.entry(job.class()).or_default().insert(job.id);
        for package in job.packages() {
            self.by_package.entry(package).or_default().insert((job.finished_at(), job.id));
        }
        self.bytes += bytes;
    }

    fn remove(&mut self, job: &Job) {
        let Some(Entry { rank, bytes }) = self.entries.remove(&job.id) else { return };
        self.by_rank.remove(&rank);
        self.old_runs.remove(&job.id);
        self.by_class.entry(job.class()).or_default().remove(&job.id);
        for package in job.packages() {
            if let Occupied(mut jobs) = self.by_package.entry(package)
                && jobs.get_mut().remove(&(job.finished_at(), job.id))
                && jobs.get().is_empty()
            {
                jobs.remove();
            }
        }
        self.bytes -= bytes;
    }
}

impl Job {
    /// About what it takes in memory, not counting its events, which have a limit of their own.
    fn footprint(&self) -> u64 {
        let own = [self.definition.encoded_len(), self.progress.encoded_len()].into_iter();
        let records =
            own.chain(self.tasks.record_lengths()).chain(self.actions.all().map(Message::encoded_len));
        records.map(|length| (length + RECORD_OVERHEAD) as u64).sum()
    }

    pub fn class(&self) -> Class {
        Class { state: self.state(), is_application: self.application().is_some() }
    }

    fn finished_at(&self) -> Time {
        Time(self.progress.finished_at.unwrap_or(0))
    }

    fn packages(&self) -> impl Iterator<Item = Package> {
        self.kept_specs()
            .flat_map(JobSpec::packages)
            .map(|digest| (self.user().to_owned(), digest.to_owned()))
    }

    /// When it will have been finished for so long. None while it is active.
    fn finished_for(&self, age: Duration) -> Option<Time> {
        self.progress.finished_at.map(|at| Time(at) + age)
    }
}

impl Core {
    /// Forgets one commit's worth of the finished jobs that are asked for, and gives their packages too.
    pub fn purge(
        &mut self,
        caller: &claims::Client,
        PurgeRequest { which, start }: PurgeRequest,
        now: Time,
    ) -> Result<(PurgeReply, PackageSet), Refusal> {
        self.now = now;
        let (chosen, mut next) = match which {
            None => return Err(Refusal::BadRequest { what: "the request", problem: "names no job".into() }),
            Some(Which::Named(named)) => (self.check_named(caller, &named.jobs)?, None),
            Some(Which::Finished(wanted)) if wanted.all_users && !caller.admin => {
                return Err(Refusal::NotAdmin);
            }
            Some(Which::Finished(wanted)) => {
                let age = Duration::from_millis(wanted.older_than_ms);
                let is_wanted = |job: &Job| {
                    (wanted.all_users || job.user() == name_of(caller))
                        && (age.is_zero() || job.finished_for(age) <= Some(now))
                };
                let mut ids = self.history.entries.range(JobId(start)..).map(|(&id, _)| id);
                let wanted = ids.by_ref().take(PURGE_LIMIT).filter(|id| is_wanted(&self.jobs[id]));
                (wanted.take(PURGE_PAGE + 1).collect(), ids.next())
            }
        };
        let (mut jobs, mut packages) = (Vec::new(), PackageSet::new());
        for id in chosen {
            if jobs.len() == PURGE_PAGE || !self.can_forget_now(id) {
                next = Some(id);
                break;
            }
            packages.extend(self.jobs[&id].packages());
            self.forget_job(id);
            jobs.push(id.0);
        }
        self.journal.hurry();
        Ok((PurgeReply { jobs, next: next.map(|id| id.0) }, packages))
    }

    /// The packages that may yet be asked for. No crash brings back a job with others, from the next barrier on.
    pub fn packages_in_use(&mut self, now: Time) -> PackageSet {
        let named =
            PackageSet::from_iter(self.active_packages().chain(self.history.by_package.keys().cloned()));
        &named - &self.unused_among(named.clone(), now)
    }

    /// Those of `packages` that are not [in use](Self::packages_in_use). It looks at no finished job.
    pub fn unused_among(&mut self, mut packages: PackageSet, now: Time) -> PackageSet {
        self.journal.hurry();
        self.active_packages().for_each(|package| _ = packages.remove(&package));
        let last_use = |package: &Package| Some(self.history.by_package.get(package)?.last()?.0);
        packages.retain(|package| last_use(package).is_none_or(|at| at + self.settings.keep_packages <= now));
        packages
    }

    fn active_packages(&self) -> impl Iterator<Item = Package> {
        self.active.iter().flat_map(|id| self.jobs[id].packages())
    }

    pub(super) fn add_to_history(&mut self, id: JobId) {
        self.history.add(&self.jobs[&id]);
        self.count_if_run(id);
    }

    /// Nothing waits for this, and after a crash it is simply done again.
    pub(super) fn trim_history(&mut self) {
        while let Some((due, id)) = self.next_to_forget()
            && due <= self.now
            && self.can_forget_now(id)
        {
            self.forget_job(id);
        }
        self.drop_old_receipts();
    }

    pub(super) fn next_trim(&self) -> Option<Time> {
        self.next_to_forget().map(|(due, _)| due).into_iter().chain(self.receipts.next_clearing()).min()
    }

    fn next_to_forget(&self) -> Option<(Time, JobId)> {
        let (history, settings) = (&self.history, &self.settings);
        let oldest = history.jobs().next()?;
        // The latest job is kept however large it is, since someone is about to ask how it went.
        let is_too_large = history.entries.len() > 1 && history.bytes > settings.keep_size.0;
        if history.entries.len() > settings.keep_jobs || is_too_large {
            return Some((self.now, history.old_runs.first().copied().unwrap_or(oldest)));
        }
        Some((self.jobs[&oldest].finished_for(settings.keep_for?)?, oldest))
    }

    /// Many jobs go in many commits, and none in the turn that tells its watchers of its end.
    fn can_forget_now(&self, id: JobId) -> bool {
        !self.journal.is_full() && !self.changed.contains(&id)
    }

    /// Those of the jobs that are still remembered, if all may be purged.
    fn check_named(&self, caller: &claims::Client, ids: &[u64]) -> Result<BTreeSet<JobId>, Refusal> {
        if ids.len() > PURGE_LIMIT {
            let problem = format!("may name at most {PURGE_LIMIT} jobs");
            return Err(Refusal::BadRequest { what: "a purge", problem });
        }
        let is_forgotten = |id: &JobId| (1..=self.last_job.0).contains(&id.0) && !self.jobs.contains_key(id);
        let check = |id| {
            let job = self.job(id)?;
            job.require_owner_or_admin(caller)?;
            if job.announced { Ok(id) } else { Err(Refusal::StillActive(id)) }
        };
        ids.iter().copied().map(JobId).filter(|id| !is_forgotten(id)).map(check).collect()
    }

    /// All its records go in one commit. Its name's homes stay.
    fn forget_job(&mut self, id: JobId) {
        self.pass_on_outcome(id);
        let Some(job) = self.jobs.remove(&id) else { return };
        self.history.remove(&job);
        self.job_names.remove(&(job.user().to_owned(), job.spec().name.clone(), id));
        job.application().and_then(|it| self.applications.remove(it.id.as_ref()?));
        self.census.drop_job(&job);
        self.leave_receipt(&job);
        self.journal.delete_lazily(RecordKey::Definition(id));
        self.journal.delete_lazily(RecordKey::Progress(id));
        for node in &job.ran_on {
            self.journal.delete_lazily(RecordKey::RanOn(id, self.nodes[node.0].name()));
        }
        self.events.delete(id, &mut self.journal);
        job.actions.delete(id, &mut self.journal);
        job.tasks.delete(&mut self.journal);
    }
}
