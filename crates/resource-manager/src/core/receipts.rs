//! What is left of a job that is forgotten soon after it finished.
//!
//! A client whose reply was lost repeats its submit for minutes, and a busy cluster can run the job and forget
//! it in seconds. So a job's keys outlive it, with enough to say how it ended.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use heddle_protocol::{
    JobId, Time,
    wire::{JobState, JobStatus},
};
use prost::Message;

use super::{Core, jobs::Job};
use crate::records::{Receipt, RecordKey};

/// Receipts that run out within this time of each other wake an idle core once.
const GATHERING_TIME: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Receipts {
    /// They are kept encoded, since there can be many more of them than of jobs.
    by_job: BTreeMap<JobId, Box<[u8]>>,
    by_expiry: BTreeSet<(Time, JobId)>,
}

impl Receipts {
    pub fn get(&self, job: JobId) -> Option<Receipt> {
        Receipt::decode(&**self.by_job.get(&job)?).ok()
    }

    pub fn status(&self, job: JobId) -> Option<JobStatus> {
        let receipt = self.get(job)?;
        let diagnostics = match receipt.state() {
            JobState::Killed => "killed, and has been forgotten since",
            _ => "it has been forgotten since it ended",
        };
        Some(JobStatus {
            job: job.0,
            name: receipt.name,
            user: receipt.user,
            kind: receipt.kind,
            state: receipt.state,
            diagnostics: diagnostics.into(),
            submitted_at: receipt.submitted_at,
            finished_at: Some(receipt.finished_at),
            exit_code: receipt.exit_code,
            ..JobStatus::default()
        })
    }

    pub fn next_clearing(&self) -> Option<Time> {
        self.by_expiry.first().map(|&(expiry, _)| expiry + GATHERING_TIME)
    }
}

impl Core {
    /// Keeps the keys of a job that is being forgotten, unless they have had their time.
    pub(super) fn leave_receipt(&mut self, job: &Job) {
        let receipt = Receipt {
            user: job.user().to_owned(),
            key: job.definition.key.clone(),
            update_keys: job.definition.update_keys.clone(),
            name: job.spec().name.clone(),
            kind: job.spec().kind,
            state: job.state().into(),
            exit_code: job.progress.exit_code,
            submitted_at: job.definition.submitted_at,
            finished_at: job.progress.finished_at.unwrap_or_default(),
        };
        if receipt.keys().next().is_some() && self.expiry_of(&receipt) > self.now {
            self.journal.put_lazily(RecordKey::Receipt(job.id), &receipt);
            self.keep_receipt(job.id, &receipt);
        } else {
            self.free_keys(&receipt);
        }
    }

    pub(super) fn keep_receipt(&mut self, id: JobId, receipt: &Receipt) {
        self.job_keys.extend(receipt.keys().map(|key| (key, id)));
        self.receipts.by_expiry.insert((self.expiry_of(receipt), id));
        self.receipts.by_job.insert(id, receipt.encode_to_vec().into());
    }

    pub(super) fn drop_old_receipts(&mut self) {
        while let Some(&(expiry, id)) = self.receipts.by_expiry.first()
            && expiry <= self.now
            && !self.journal.is_full()
        {
            self.receipts.get(id).inspect(|receipt| self.free_keys(receipt));
            self.receipts.by_expiry.pop_first();
            self.receipts.by_job.remove(&id);
            self.journal.delete_lazily(RecordKey::Receipt(id));
        }
    }

    fn expiry_of(&self, receipt: &Receipt) -> Time {
        Time(receipt.finished_at) + self.settings.keep_keys
    }

    fn free_keys(&mut self, receipt: &Receipt) {
        receipt.keys().for_each(|key| _ = self.job_keys.remove(&key));
    }
}
