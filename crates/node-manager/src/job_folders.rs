//! The folders that a YARN application's containers share on a node. Each lasts until its job has finished.

use std::{
    collections::BTreeSet,
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use heddle_protocol::{
    JobId,
    wire::{Account, JobNumbers, PAGE, applications_client::ApplicationsClient},
};
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    task::spawn_blocking,
    time::{sleep, timeout},
};
use tonic::Status;

use crate::{
    driver::Handle,
    localizer::{Localizer, create_for},
    removal::remove_tree,
};

const ENDING: &str = ".local";
/// A job most often finishes just after its last container here has ended, so asking slows down from then on.
const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub struct JobFolders {
    work: PathBuf,
    jobs: Mutex<BTreeSet<JobId>>,
    /// Some job may now have a folder here and no container.
    may_be_idle: Notify,
}

impl JobFolders {
    /// Takes over those that an earlier node manager left. It blocks.
    pub fn open(work: &Path) -> Self {
        let entries = fs::read_dir(work).into_iter().flatten().flatten();
        let jobs = entries.filter_map(|entry| entry.file_name().to_str()?.strip_suffix(ENDING)?.parse().ok());
        Self { work: work.to_owned(), jobs: Mutex::new(jobs.collect()), may_be_idle: Notify::new() }
    }

    pub fn path(&self, job: JobId) -> PathBuf {
        self.work.join(format!("{job}{ENDING}"))
    }

    /// It blocks.
    pub fn make(&self, job: JobId, account: Option<&Account>) -> io::Result<()> {
        // Held meanwhile, so that no container starts with a folder that is not yet its account's.
        let mut jobs = self.jobs.lock();
        // Its container may have been killed, and its end told, while we were on the way here.
        if jobs.insert(job) {
            self.may_be_idle.notify_one();
        }
        create_for(account, &self.path(job))
    }

    pub fn on_container_end(&self, job: JobId) {
        if self.jobs.lock().contains(&job) {
            self.may_be_idle.notify_one();
        }
    }

    fn remove(&self, job: JobId) {
        self.jobs.lock().remove(&job);
        if let Err(error) = remove_tree(&self.path(job)) {
            tracing::warn!(%job, %error, "cannot delete an application's folder");
        }
    }
}

/// Deletes folders as their jobs finish, for as long as the node manager runs.
pub async fn keep_sweeping(localizer: Arc<Localizer>, driver: Handle) {
    let (folders, mut pause) = (&localizer.yarn.job_folders, SHORTEST_PAUSE);
    loop {
        // If the resource manager is away, the next round asks again.
        let _ = sweep(&localizer, &driver).await;
        let patience = if folders.jobs.lock().is_empty() { Duration::MAX } else { pause };
        pause = (pause * 2).min(LONGEST_PAUSE);
        if timeout(patience, folders.may_be_idle.notified()).await.is_ok() {
            pause = SHORTEST_PAUSE;
            sleep(pause).await;
        }
    }
}

async fn sweep(localizer: &Arc<Localizer>, driver: &Handle) -> Result<(), Status> {
    let mut idle = localizer.yarn.job_folders.jobs.lock().clone();
    let idle = driver.ask(move |core, _| {
        core.live().for_each(|record| _ = idle.remove(&JobId(record.status.job)));
        Ok(Vec::from_iter(idle.into_iter().map(|job| job.0)))
    });
    for jobs in idle.await?.chunks(PAGE) {
        let mut manager = ApplicationsClient::new(localizer.manager.clone());
        let finished = manager.find_finished(JobNumbers { jobs: jobs.into() }).await?.into_inner().jobs;
        let localizer = localizer.clone();
        let remove =
            move || finished.into_iter().for_each(|job| localizer.yarn.job_folders.remove(JobId(job)));
        let _ = spawn_blocking(remove).await;
    }
    Ok(())
}
