//! How much disk each log takes, and what must go next. It does no I/O.

#[cfg(test)]
mod tests;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    time::{Duration, SystemTime},
};

use heddle_protocol::JobId;

use super::{LogName, name::LogId};

/// How many times its cap a log may reach, to keep what a reader has yet to get.
const LOG_STRETCH: u64 = 16;
/// The same, for the caps on all logs together.
const NODE_STRETCH: u64 = 2;
/// A cut goes this part of a cap further than it must, so that cuts are few.
const SLACK_DIVISOR: u64 = 16;

#[derive(Clone, Copy, Debug)]
pub struct Caps {
    pub each: u64,
    pub total: u64,
    /// With `jobs`, it bounds the ledger's memory too.
    pub files: u64,
    pub jobs: u64,
    pub age: Duration,
    /// Disk is taken, and freed, in multiples of this.
    pub block: u64,
}

/// The part of a log that is on disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    pub start: u64,
    pub length: u64,
    /// When it was last written, if its container has ended.
    pub ended: Option<SystemTime>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cut {
    /// Drop what comes before this offset.
    Head(LogId, u64),
    Whole(LogId),
}

pub struct Ledger {
    caps: Caps,
    extents: BTreeMap<LogId, Extent>,
    pub bytes: u64,
    oversized: BTreeSet<LogId>,
    jobs: BTreeMap<JobId, Job>,
    jobs_by_bytes: BTreeSet<(u64, JobId)>,
    /// These two count only logs that have ended.
    jobs_by_files: BTreeSet<(usize, JobId)>,
    jobs_by_age: BTreeSet<(SystemTime, JobId)>,
}

/// A job's logs, in the order in which they give way.
#[derive(Default)]
struct Job {
    bytes: u64,
    ended: BTreeSet<(SystemTime, LogName)>,
    live: BTreeSet<(Reverse<u64>, LogName)>,
}

impl Caps {
    pub fn new(each: u64, total: u64, block: u64) -> Self {
        Self { each, total, files: 100_000, jobs: 10_000, age: Duration::from_hours(7 * 24), block }
    }

    fn bytes_of(&self, extent: Extent) -> u64 {
        extent.length.next_multiple_of(self.block).saturating_sub(extent.start)
    }
}

impl Ledger {
    pub fn new(caps: Caps) -> Self {
        Self {
            caps,
            extents: BTreeMap::new(),
            bytes: 0,
            oversized: BTreeSet::new(),
            jobs: BTreeMap::new(),
            jobs_by_bytes: BTreeSet::new(),
            jobs_by_files: BTreeSet::new(),
            jobs_by_age: BTreeSet::new(),
        }
    }

    /// Notes what there now is of a log, if anything.
    pub fn record(&mut self, log @ (id, name): LogId, extent: Option<Extent>) {
        let mut job = self.take_job(id);
        if let Some(old) = self.extents.remove(&log) {
            let bytes = self.caps.bytes_of(old);
            job.bytes -= bytes;
            match old.ended {
                Some(time) => job.ended.remove(&(time, name)),
                None => job.live.remove(&(Reverse(bytes), name)),
            };
            self.oversized.remove(&log);
        }
        if let Some(new) = extent {
            let bytes = self.caps.bytes_of(new);
            job.bytes += bytes;
            match new.ended {
                Some(time) => job.ended.insert((time, name)),
                None => job.live.insert((Reverse(bytes), name)),
            };
            self.oversized.extend((bytes > self.caps.each).then_some(log));
            self.extents.insert(log, new);
        }
        self.put_job(id, job);
    }

    pub fn extent(&self, log: LogId) -> Option<Extent> {
        self.extents.get(&log).copied()
    }

    pub fn has_logs_of(&self, job: JobId) -> bool {
        self.jobs.contains_key(&job)
    }

    pub fn is_over_a_cap(&self) -> bool {
        !self.oversized.is_empty()
            || self.bytes > self.caps.total
            || self.extents.len() as u64 > self.caps.files
            || self.jobs.len() as u64 > self.caps.jobs
    }

    pub fn next_expiry(&self) -> Option<SystemTime> {
        self.jobs_by_age.first().map(|&(time, _)| time + self.caps.age)
    }

    /// What to drop next. `unread_from` gives the first offset of a log that a reader has yet to get.
    ///
    /// When a reader is in the way nothing else is taken instead, so it costs no other job its logs.
    pub fn next_cut(&self, now: SystemTime, unread_from: impl Fn(LogId) -> u64) -> Option<Cut> {
        let spared_from = |log, used: u64, cap: u64| {
            if used > cap.saturating_mul(NODE_STRETCH) { u64::MAX } else { unread_from(log) }
        };
        let delete_from = |job: Option<JobId>, used: usize, cap: u64| {
            let log = self.oldest_of(job.filter(|_| used as u64 > cap)?)?;
            (spared_from(log, used as u64, cap) >= self.extents[&log].length).then_some(Cut::Whole(log))
        };
        let oldest_job = self.jobs_by_age.first().map(|&(_, job)| job);
        let expired = oldest_job.filter(|_| self.next_expiry().is_some_and(|expiry| expiry <= now));
        let fullest_job = self.jobs_by_files.last().map(|&(_, job)| job);
        expired
            .and_then(|job| self.oldest_of(job).map(Cut::Whole))
            .or_else(|| self.oversized.iter().find_map(|&log| self.cut_to_own_cap(log, unread_from(log))))
            .or_else(|| self.cut_to_total(|log| spared_from(log, self.bytes, self.caps.total)))
            .or_else(|| delete_from(fullest_job, self.extents.len(), self.caps.files))
            .or_else(|| delete_from(oldest_job, self.jobs.len(), self.caps.jobs))
    }

    fn cut_to_own_cap(&self, log: LogId, unread_from: u64) -> Option<Cut> {
        let (length, cap) = (self.extents[&log].length, self.caps.each);
        let wanted = length.saturating_sub(cap - cap / SLACK_DIVISOR);
        let forced = length.saturating_sub(cap.saturating_mul(LOG_STRETCH));
        self.cut_head(log, wanted.min(unread_from).max(forced))
    }

    fn cut_to_total(&self, spared_from: impl Fn(LogId) -> u64) -> Option<Cut> {
        let Caps { total, block, .. } = self.caps;
        let excess = self.bytes.checked_sub(total).filter(|&excess| excess > 0)?;
        let excess = (excess + total.min(self.caps.each) / SLACK_DIVISOR).next_multiple_of(block);
        let log = self.jobs_by_bytes.iter().rev().find_map(|&(_, job)| {
            let largest_live = self.jobs[&job].live.first().filter(|(bytes, _)| bytes.0 >= 2 * block);
            self.oldest_of(job).or(largest_live.map(|&(_, name)| (job, name)))
        })?;
        let (extent, spared_from) = (self.extents[&log], spared_from(log));
        let bytes = self.caps.bytes_of(extent);
        match extent.ended {
            Some(_) if excess >= bytes && spared_from >= extent.length => Some(Cut::Whole(log)),
            Some(_) => self.cut_head(log, (extent.start + excess).min(spared_from)),
            // By halves, so that live logs end up alike and each keeps its newest output.
            None => self.cut_head(log, (extent.start + excess.min(bytes / 2)).min(spared_from)),
        }
    }

    /// Only whole blocks can go, and the last one stays, since it may yet be appended to.
    fn cut_head(&self, log: LogId, end: u64) -> Option<Cut> {
        let extent = self.extents[&log];
        let end = end.min(extent.length.saturating_sub(1)) / self.caps.block * self.caps.block;
        (end > extent.start).then_some(Cut::Head(log, end))
    }

    fn oldest_of(&self, job: JobId) -> Option<LogId> {
        self.jobs[&job].ended.first().map(|&(_, name)| (job, name))
    }

    fn take_job(&mut self, id: JobId) -> Job {
        let job = self.jobs.remove(&id).unwrap_or_default();
        self.bytes -= job.bytes;
        self.jobs_by_bytes.remove(&(job.bytes, id));
        if let Some(&(oldest, _)) = job.ended.first() {
            self.jobs_by_files.remove(&(job.ended.len(), id));
            self.jobs_by_age.remove(&(oldest, id));
        }
        job
    }

    fn put_job(&mut self, id: JobId, job: Job) {
        if let Some(&(oldest, _)) = job.ended.first() {
            self.jobs_by_files.insert((job.ended.len(), id));
            self.jobs_by_age.insert((oldest, id));
        } else if job.live.is_empty() {
            return;
        }
        self.bytes += job.bytes;
        self.jobs_by_bytes.insert((job.bytes, id));
        self.jobs.insert(id, job);
    }
}
