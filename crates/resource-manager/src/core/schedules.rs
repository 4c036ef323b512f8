//! Jobs with a `schedule`, which have no master, and submit a run of themselves at each time.
//!
//! Times here are the wall clock's. Each is settled once, in the commit that holds its run, so neither a
//! crash nor a clock that is set back can repeat it.

use std::time::Duration;

use heddle_protocol::{
    JobId, Time,
    spec::NAME_LIMIT,
    wire::{JobSpec, JobState, Schedule, Timetable, claims},
};

use super::{Core, Timer, jobs::Job, system_roles::as_submitted};
use crate::{
    records::{ScheduledBy, TimetableRecord},
    refusal::{Refusal, ensure},
};

/// A smaller change in how far the wall clock is ahead of ours is only the time that it takes to read them.
const CLOCK_STEP: Duration = Duration::from_millis(500);
/// How long a run is put off when the turn's commit is full.
const NEXT_TURN: Duration = Duration::from_millis(1);
/// How many of a schedule's finished runs are remembered for as long as other jobs are.
const RECENT_RUNS: usize = 100;

impl Job {
    pub fn has_schedule(&self) -> bool {
        self.spec().schedule.is_some()
    }

    /// Its run that has not finished.
    pub fn active_run(&self) -> Option<JobId> {
        let (run, outcome) = self.progress.timetable.as_ref()?.latest()?;
        outcome.is_none().then_some(run)
    }

    pub fn timetable(&self) -> Option<Timetable> {
        self.progress.timetable.as_ref().map(|record| Timetable {
            schedule: self.spec().schedule.clone(),
            next_run_at: self.live.next_run.map(|time| time.0),
            latest_run: record.latest_run,
        })
    }

    /// For what only a job with tasks of its own can do.
    pub fn check_no_schedule(&self) -> Result<(), String> {
        let hint = match self.active_run() {
            Some(run) => format!("its active run is {run}"),
            None => "it has no active run".into(),
        };
        ensure(!self.has_schedule(), format!("it has a schedule, and only its runs have tasks\nhint: {hint}"))
    }
}

impl Core {
    /// Has schedules and stored drains follow the wall clock when that is set, as by a time service soon after boot.
    pub fn follow_wall_clock(&mut self, wall: Time, now: Time) {
        self.now = now;
        let expected = self.wall();
        if wall.since(expected).max(expected.since(wall)) >= CLOCK_STEP {
            self.wall_ahead = wall.0.wrapping_sub(now.0).cast_signed();
            for id in self.schedules.clone() {
                self.plan_next_run(id);
            }
            self.redate_drains();
        }
    }

    /// While it is, runs are refused, as the services refuse other jobs.
    pub fn set_disk_full(&mut self, is_full: bool) {
        self.census.has_news |= self.is_disk_full != is_full;
        self.is_disk_full = is_full;
    }

    /// The job whose logs stand for this one's: its latest run if it has a schedule, and otherwise itself.
    pub fn job_with_logs(&self, caller: &claims::Client, id: JobId) -> Result<JobId, Refusal> {
        let job = self.job(id)?;
        job.require_open_to(caller)?;
        match self.latest_run_of(job) {
            None if job.has_schedule() => {
                let hint = self.next_run_of(job).map_or("it has ended".into(), |(cause, _)| cause);
                Err(Refusal::NoSuchPart { job: id, what: "run to show".into(), hint })
            }
            run => Ok(run.map_or(id, |run| run.id)),
        }
    }

    /// Unless it has been forgotten.
    pub(super) fn latest_run_of(&self, job: &Job) -> Option<&Job> {
        self.job(job.progress.timetable.as_ref()?.latest()?.0).ok()
    }

    /// When an active job with a schedule runs next, and what would change that.
    pub(super) fn next_run_of(&self, job: &Job) -> Option<(String, String)> {
        let (id, record) = (job.id, job.progress.timetable.as_ref()?);
        if job.is_paused() {
            return Some(("its schedule is paused".into(), format!("`heddle resume {id}` starts it again")));
        }
        let next = format!("its next run is at {}", job.spec().schedule.as_ref()?.show(job.live.next_run?));
        Some(match (job.active_run(), &*record.refusal) {
            (Some(run), _) => (
                format!("{next}, if run {run} has ended by then"),
                format!("`heddle status {run}` shows how far that is"),
            ),
            (None, "") => (next, String::new()),
            (None, refusal) => {
                let (cause, help) = refusal.split_once("\nhint: ").unwrap_or((refusal, ""));
                (format!("{next}; the last was refused: {cause}"), help.to_owned())
            }
        })
    }

    /// Follows a schedule that is new, changed, paused or resumed. Times that have passed get no run.
    pub(super) fn schedule_from_now(&mut self, id: JobId) {
        let (wall, job) = (self.wall(), self.job_mut(id));
        if job.has_schedule() {
            let record = job.progress.timetable.get_or_insert_default();
            record.settled_until = record.settled_until.max(wall.0);
            self.save_progress(id);
            self.plan_next_run(id);
        }
    }

    /// Takes up a schedule after a restart. The latest run may have ended unheard of, so a time that
    /// was missed is not skipped on its account, but waits for its end.
    pub(super) fn recover_schedule(&mut self, id: JobId) {
        let (wall, job) = (self.wall(), self.job_mut(id));
        let settled = job.progress.timetable.as_ref().map_or(wall, |record| Time(record.settled_until));
        let after = if job.active_run().is_some() { settled.max(wall) } else { settled };
        self.plan_run_after(id, after);
    }

    /// Submits the run that is due. Runs that it is to wait for, and that are due too, go first.
    pub(super) fn on_run_due(&mut self, id: JobId) {
        let mut stack = vec![id];
        while let Some(&id) = stack.last() {
            let job = &self.jobs[&id];
            let mut others = job.spec().after.iter().filter_map(|entry| self.job_meant_by(job.user(), entry));
            let is_due = |other: &&Job| other.live.next_run.is_some_and(|time| time <= self.wall());
            match others.find(|other| is_due(other) && !stack.contains(&other.id)) {
                _ if self.journal.is_full() => {
                    return self.timers.set(Timer::RunDue(stack[0]), self.now + NEXT_TURN);
                }
                Some(other) => stack.push(other.id),
                None => {
                    self.run_or_skip(id);
                    stack.pop();
                }
            }
        }
    }

    /// Ends the schedule of a job that is ending, and its run.
    pub(super) fn end_schedule(&mut self, id: JobId, why: &str) {
        self.plan_next_run(id);
        if let Some(run) = self.jobs[&id].active_run() {
            self.end_job(run, JobState::Killed, format!("{why}, with its schedule"));
        }
    }

    /// Tells the job that submitted this one, if any did, that it has finished.
    pub(super) fn on_run_finished(&mut self, run: JobId, state: JobState) {
        let Some(id) = self.jobs[&run].definition.scheduled_by.as_ref().map(|by| JobId(by.job)) else {
            return;
        };
        self.timetable_mut(id).latest_outcome = Some(state.into());
        self.save_progress(id);
        self.plan_next_run(id);
        self.finish_if_gone(id);
    }

    /// Keeps a frequent schedule from having everyone's finished jobs forgotten, to make room for its runs.
    pub(super) fn count_if_run(&mut self, finished: JobId) {
        let id = self.jobs[&finished].definition.scheduled_by.as_ref().map(|by| JobId(by.job));
        let Some(schedule) = id.and_then(|id| self.jobs.get_mut(&id)) else { return };
        let recent = &mut schedule.live.recent_runs;
        recent.push_back(finished);
        if recent.len() > RECENT_RUNS {
            recent.pop_front().into_iter().for_each(|oldest| self.history.note_old_run(oldest));
        }
    }

    /// Has the schedules that come after a job remember how it ended, before it is forgotten.
    pub(super) fn pass_on_outcome(&mut self, finished: JobId) {
        let mut mentions = Vec::new();
        for job in self.schedules.iter().map(|id| &self.jobs[id]) {
            let means_it =
                |entry: &&String| self.job_meant_by(job.user(), entry).is_some_and(|it| it.id == finished);
            mentions.extend(job.spec().after.iter().filter(means_it).map(|entry| (job.id, entry.clone())));
        }
        for (id, entry) in mentions {
            let has_succeeded = self.jobs[&finished].state() == JobState::Succeeded;
            let after = self.jobs[&id].spec().after.clone();
            let satisfied = &mut self.timetable_mut(id).satisfied;
            satisfied.retain(|other| *other != entry && after.contains(other));
            satisfied.extend(has_succeeded.then_some(entry));
            self.save_progress(id);
        }
    }

    fn run_or_skip(&mut self, id: JobId) {
        let job = &self.jobs[&id];
        let (Some(schedule), Some(due)) = (&job.spec().schedule, job.live.next_run) else { return };
        let time = schedule.show(due);
        if let Some(run) = job.active_run() {
            self.note(
                id,
                "run_skipped",
                format!("there is no run for {time}, since run {run} is still active"),
            );
            return self.schedule_from_now(id);
        }
        let missed_more = schedule.next_after(due).is_some_and(|next| next <= self.wall());
        let time = if missed_more { format!("{time} and the times missed since") } else { time };
        let name = self.name_run(job, schedule);
        let spec = JobSpec {
            name: name.clone(),
            schedule: None,
            ..self.less_satisfied(job, as_submitted(job.spec()))
        };
        let owner = job.owner();
        let by = ScheduledBy { job: id.0, name: job.spec().name.clone() };
        let storage = if self.is_disk_full { Err(Refusal::DiskFull) } else { Ok(()) };
        match storage.and_then(|()| self.admit(&owner, spec, String::new(), Some(by))) {
            Ok(run) => {
                let record = self.timetable_mut(id);
                (record.latest_run, record.latest_outcome, record.refusal) = (run.0, None, String::new());
                self.note(id, "run_submitted", format!("the run for {time} is {name}, job {run}"));
            }
            Err(refusal) => {
                self.timetable_mut(id).refusal = refusal.to_string();
                self.note(id, "run_refused", format!("the run for {time} was refused: {refusal}"));
            }
        }
        self.schedule_from_now(id);
    }

    /// The job's name and the local time. When clocks go back, that may need a number too.
    fn name_run(&self, job: &Job, schedule: &Schedule) -> String {
        let time = schedule.local(self.wall()).map(|time| time.strftime("-%Y%m%d-%H%M%S").to_string());
        let (stem, time) = (&job.spec().name, time.unwrap_or_default());
        let endings = [time.clone()].into_iter().chain((2u64..).map(|number| format!("{time}-{number}")));
        let mut names =
            endings.map(|end| format!("{}{end}", &stem[..stem.floor_char_boundary(NAME_LIMIT - end.len())]));
        names.find(|name| self.latest_job_named(job.user(), name).is_none()).unwrap_or_default()
    }

    fn plan_next_run(&mut self, id: JobId) {
        if let Some(record) = &self.jobs[&id].progress.timetable {
            self.plan_run_after(id, Time(record.settled_until));
        }
    }

    fn plan_run_after(&mut self, id: JobId, time: Time) {
        let job = self.job_mut(id);
        let schedule = job.spec().schedule.as_ref().filter(|_| !job.is_ending() && !job.is_paused());
        job.live.next_run = schedule.and_then(|schedule| schedule.next_after(time));
        match job.live.next_run {
            Some(next) => self.timers.set(Timer::RunDue(id), self.now + next.since(self.wall())),
            None => self.timers.cancel(Timer::RunDue(id)),
        }
        self.changed.insert(id);
    }

    fn timetable_mut(&mut self, id: JobId) -> &mut TimetableRecord {
        self.job_mut(id).progress.timetable.get_or_insert_default()
    }

    pub(super) fn wall(&self) -> Time {
        Time(self.now.0.saturating_add_signed(self.wall_ahead))
    }
}
