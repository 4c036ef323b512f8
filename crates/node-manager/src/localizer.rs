//! Makes ready all that a container needs before its process starts, and clears it away afterwards.

use std::{
    fs::DirBuilder,
    io,
    os::unix::{
        ffi::OsStringExt,
        fs::{DirBuilderExt, fchown},
    },
    path::{Path, PathBuf},
    sync::Arc,
};

use futures_util::{StreamExt, TryStreamExt, stream};
use heddle_protocol::{
    ContainerId, JobId,
    wire::{Account, Assignment, ContainerStatus, Exit, ExitReason},
};
use prost::Message;
use rustix::fs::{Mode, OFlags};
use tokio::task::spawn_blocking;

use crate::{
    accounts::Accounts,
    cache::{Cache, Pinned},
    folders::Folders,
    keeper::protocol::{Handover, Process, Recipe, Spare},
    logs::Logs,
    plan::{Plan, Surroundings, Work},
};

/// Inside a task's fresh folder.
const TEMPORARY: &str = ".tmp";
const FETCHES_AT_ONCE: usize = 4;

pub struct Localizer {
    pub node: String,
    pub host: String,
    pub folders: Folders,
    pub logs: Logs,
    pub accounts: Accounts,
    /// How to start the built-in master.
    pub spare: Spare,
    pub cache: Arc<Cache>,
}

impl Localizer {
    /// Brings a task's resources into the cache.
    pub async fn fetch(self: &Arc<Self>, plan: &Plan) -> Result<Vec<Pinned>, Exit> {
        let Work::Task { job, .. } = &plan.work else { return Ok(Vec::new()) };
        let (localizer, user) = (self.clone(), plan.grant.user.clone().unwrap_or_default());
        let name = user.name.clone();
        let account = spawn_blocking(move || localizer.accounts.resolve(&user))
            .await
            .map_err(|stopped| Exit::because(ExitReason::NodeFault, stopped.to_string()))??;
        let fetch =
            |resource| self.cache.fetch(plan.job(), &name, account.as_ref(), resource, &job.launch.env);
        let fetches: Vec<_> = job.launch.resources.iter().map(fetch).collect();
        stream::iter(fetches).buffer_unordered(FETCHES_AT_ONCE).try_collect().await
    }

    /// Makes a container's folders and says how to start it. It blocks.
    pub fn prepare(&self, plan: &Plan, resources: Vec<Pinned>) -> Result<Recipe, Exit> {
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
                self.cache
                    .furnish(&home, resources, account.as_ref())
                    .and_then(
                        |()| if fresh { create_temporary(&temporary, account.as_ref()) } else { Ok(()) },
                    )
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

    /// Deletes an ended container's folder, and its logs if they are empty. It blocks.
    pub fn free(&self, status: &ContainerStatus) {
        let container = ContainerId(status.container);
        if let Err(error) =
            status.task.map_or(Ok(()), |_| self.cache.clear(&self.folders.of_container(container)))
        {
            tracing::warn!(%container, %error, "cannot delete a container's folder");
        }
        self.logs.end(JobId(status.job), status.task, container);
    }
}

pub fn bytes(path: PathBuf) -> Vec<u8> {
    path.into_os_string().into_vec()
}

/// Its parent is already the account's, whose other tasks could swap it for a link.
fn create_temporary(path: &Path, account: Option<&Account>) -> io::Result<()> {
    match (DirBuilder::new().mode(0o700).create(path), account) {
        // The package has one.
        (Err(error), _) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        (Ok(()), Some(account)) => {
            let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            fchown(rustix::fs::open(path, flags, Mode::empty())?, Some(account.uid), Some(account.gid))
        }
        (made, _) => made,
    }
}

fn cannot_make(folder: &Path, error: &io::Error) -> Exit {
    Exit::because(ExitReason::NodeFault, format!("cannot make {}: {error}", folder.display()))
}
