//! Remembers which jobs have had logs deleted, so that those are not taken to have been empty.

use std::{
    collections::BTreeSet,
    fs::File,
    io::{self, Read},
    os::unix::fs::FileExt,
    path::Path,
};

use heddle_protocol::JobId;

/// As many jobs as the resource manager remembers by default.
const REMEMBERED: usize = 10_000;

pub struct Deletions {
    file: File,
    jobs: BTreeSet<JobId>,
}

impl Deletions {
    pub fn open(folder: &Path) -> io::Result<Self> {
        let mut file = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(folder.join("deleted"))?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        let jobs = bytes.as_chunks().0.iter().map(|&job| JobId(u64::from_le_bytes(job))).collect();
        Ok(Self { file, jobs })
    }

    pub fn contains(&self, job: JobId) -> bool {
        self.jobs.contains(&job)
    }

    pub fn insert(&mut self, job: JobId) {
        if !self.jobs.insert(job) {
            return;
        }
        if self.jobs.len() > REMEMBERED {
            self.jobs.pop_first();
        }
        // Overwritten in place: the list never shrinks, and any mix of two lists is a list.
        let bytes = Vec::from_iter(self.jobs.iter().map(|job| job.0.to_le_bytes()));
        if let Err(error) = self.file.write_all_at(bytes.as_flattened(), 0) {
            tracing::warn!(%error, "cannot save the list of deleted logs");
        }
    }
}
