//! Makes ready all that a container needs before its process starts, and clears it away afterwards.

use std::{
    collections::HashMap,
    ffi::OsStr,
    fs::{self, DirBuilder, Permissions},
    io,
    os::unix::{
        ffi::{OsStrExt, OsStringExt},
        fs::{DirBuilderExt, PermissionsExt, chown},
    },
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use heddle_protocol::{
    Backoff, ContainerId, JobId,
    files::create_private_dir,
    packages,
    transport::Authorized,
    wire::{Account, Assignment, ContainerStatus, Exit, ExitReason, Launch, ShippedFile},
};
use prost::Message;
use tokio::sync::OnceCell;

use crate::{
    accounts::Accounts,
    folders::Folders,
    keeper::protocol::{Handover, Process, Recipe, Spare},
    logs::Logs,
    plan::{Plan, Surroundings, Work},
    removal::remove_tree,
};

/// Inside a task's fresh folder.
const TEMPORARY: &str = ".tmp";

/// By digest.
type Downloads = HashMap<String, Arc<OnceCell<()>>>;

pub struct Localizer {
    pub node: String,
    pub host: String,
    pub folders: Folders,
    pub logs: Logs,
    pub accounts: Accounts,
    /// How to start the built-in master.
    pub spare: Spare,
    pub manager: Authorized,
    /// One download of a job's file serves all the containers that wait for it.
    pub downloads: Mutex<HashMap<JobId, Downloads>>,
}

impl Localizer {
    /// Brings a job's files into the cache.
    pub async fn fetch(&self, job: JobId, files: &[ShippedFile]) -> Result<(), Exit> {
        for file in files {
            let download = {
                let mut downloads = self.downloads.lock().unwrap_or_else(PoisonError::into_inner);
                downloads.entry(job).or_default().entry(file.digest.clone()).or_default().clone()
            };
            download.get_or_try_init(|| self.download(job, &file.digest)).await.map_err(|error| {
                Exit::because(
                    ExitReason::NodeFault,
                    format!("cannot fetch `{}`: {error}", String::from_utf8_lossy(&file.name)),
                )
            })?;
        }
        Ok(())
    }

    /// Outlasts any outage of the resource manager, which refuses once the job has ended.
    async fn download(&self, job: JobId, digest: &str) -> Result<(), packages::DownloadError> {
        let (folder, mut backoff) = (self.folders.cache_of(job), Backoff::up_to(Duration::from_secs(1)));
        create_private_dir(&folder)?;
        loop {
            backoff.wait().await;
            let mut file = tokio::fs::File::create(folder.join(digest)).await?;
            match packages::download(self.manager.clone(), job, digest, &mut file).await {
                Err(error) if error.is_transient() => {}
                done => return done,
            }
        }
    }

    /// Makes a container's folders and says how to start it. Its files must be in the cache. It blocks.
    pub fn prepare(&self, plan: &Plan) -> Result<Recipe, Exit> {
        let account = self.accounts.resolve(&plan.grant.user.clone().unwrap_or_default())?;
        let task = if let Work::Task { task, .. } = plan.work { Some(task) } else { None };
        let logs = self
            .logs
            .begin(plan.job(), task, plan.container())
            .map_err(|error| cannot_make(&self.folders.logs, &error))?;
        match &plan.work {
            Work::Master { token } => {
                let assignment = Assignment { job: plan.grant.job, token: token.clone(), account };
                let input = assignment.encode_length_delimited_to_vec();
                Ok(Recipe::UseSpare(Handover { spare: self.spare.clone(), input, log: bytes(logs.stderr) }))
            }
            Work::Task { job, task, input } => {
                let home = self.folders.of_container(plan.container());
                let fresh = job.launch.workdir.is_empty();
                let temporary = if fresh { home.join(TEMPORARY) } else { home.clone() };
                self.furnish(plan.job(), &job.launch, &home, &temporary, account.as_ref())
                    .map_err(|error| cannot_make(&home, &error))?;
                let around =
                    Surroundings { node: &self.node, host: &self.host, home: &home, temporary: &temporary };
                let (argv, env) = job.command(&plan.grant, *task, input.as_deref(), &around);
                let folder = if fresh { bytes(home) } else { job.launch.workdir.clone() };
                let (stdout, stderr) = (bytes(logs.stdout), bytes(logs.stderr));
                Ok(Recipe::Spawn(Process { argv, env, folder, account, stdout, stderr }))
            }
        }
    }

    /// The folder is handed over last, so no task can plant a link for us to follow.
    fn furnish(
        &self,
        job: JobId,
        launch: &Launch,
        home: &Path,
        temporary: &Path,
        account: Option<&Account>,
    ) -> io::Result<()> {
        let hand_over =
            |path: &Path| account.map_or(Ok(()), |account| chown(path, Some(account.uid), Some(account.gid)));
        let create = |path: &Path| DirBuilder::new().mode(0o700).create(path);
        create(home)?;
        if temporary != home {
            create(temporary).and_then(|()| hand_over(temporary))?;
        }
        for file in &launch.files {
            // A copy, so that no task can change what another sees.
            let path = home.join(OsStr::from_bytes(&file.name));
            fs::copy(self.folders.cache_of(job).join(&file.digest), &path)?;
            fs::set_permissions(&path, Permissions::from_mode(if file.executable { 0o755 } else { 0o644 }))?;
            hand_over(&path)?;
        }
        hand_over(home)
    }

    /// Deletes an ended container's folder, and its logs if they are empty. It blocks.
    pub fn free(&self, status: &ContainerStatus) {
        let container = ContainerId(status.container);
        if let Err(error) = status.task.map_or(Ok(()), |_| remove_tree(&self.folders.of_container(container)))
        {
            tracing::warn!(%container, %error, "cannot delete a container's folder");
        }
        self.logs.end(JobId(status.job), status.task, container);
    }

    /// Sets a job's cached files aside, and returns the slow work of deleting them.
    pub fn drop_cache(&self, job: JobId) -> impl FnOnce() + use<> {
        self.downloads.lock().unwrap_or_else(PoisonError::into_inner).remove(&job);
        let cache = self.folders.cache_of(job);
        let aside = cache.with_extension(uuid::Uuid::new_v4().to_string());
        let _ = fs::rename(cache, &aside);
        move || drop(remove_tree(&aside))
    }
}

pub fn bytes(path: PathBuf) -> Vec<u8> {
    path.into_os_string().into_vec()
}

fn cannot_make(folder: &Path, error: &io::Error) -> Exit {
    Exit::because(ExitReason::NodeFault, format!("cannot make {}: {error}", folder.display()))
}
