//! Makes ready all that a container needs before its process starts, and clears it away afterwards.
//!
//! Most containers need nothing fetched, and only `furnish` is on their path.

use std::{
    collections::HashSet,
    fs::{self, DirBuilder},
    io::{self, Write},
    os::{
        fd::OwnedFd,
        unix::fs::{DirBuilderExt, fchown},
    },
    path::Path,
    sync::Arc,
};

use futures_util::{StreamExt, TryStreamExt, stream};
use heddle_protocol::{
    ContainerId, JobId, contract,
    files::if_found,
    leader::Leader,
    wire::{Account, Assignment, Bootstrap, ContainerStatus, Exit, ExitReason, Launch, Secrets},
};
use parking_lot::{Condvar, Mutex};
use prost::Message;
use rustix::fs::Mode;
use tokio::task::spawn_blocking;

use crate::{
    accounts::Accounts,
    cache::{Cache, Pinned},
    folders::{Folders, PLAIN_FOLDER, require_room},
    hooks::Hooks,
    keeper::{
        node_fault, open_log,
        protocol::{Handover, Process, Spare},
    },
    logs::Logs,
    plan::{Plan, Prepared, Site, bytes},
    removal::remove_tree,
    secrets,
    spare_folders::{SpareFolders, has_left_no_process},
    state::StateFolders,
    yarn::Yarn,
};

/// Inside a task's fresh folder.
pub const TEMPORARY: &str = ".tmp";
const FETCHES_AT_ONCE: usize = 4;

pub struct Localizer {
    pub folders: Folders,
    pub states: StateFolders,
    pub logs: Logs,
    pub accounts: Accounts,
    /// How to start the built-in master.
    pub master: Process,
    /// What every master is told first, but for the leader's address.
    pub bootstrap: Bootstrap,
    pub cache: Arc<Cache>,
    pub hooks: Arc<Hooks>,
    pub manager: Leader,
    pub yarn: Yarn,
    pub busy: Busy,
    pub spare_folders: SpareFolders,
}

/// The folders that are being made or deleted. A container can be killed at any point, and
/// deleting a folder while it is being mounted would leave the mount behind.
#[derive(Default)]
pub struct Busy {
    folders: Mutex<HashSet<(ContainerId, u32)>>,
    freed: Condvar,
}

impl Busy {
    fn exclusively<T>(&self, folder: (ContainerId, u32), work: impl FnOnce() -> T) -> T {
        self.freed.wait_while(&mut self.folders.lock(), |busy| !busy.insert(folder));
        let result = work();
        self.folders.lock().remove(&folder);
        self.freed.notify_all();
        result
    }
}

/// What had to be waited for.
#[derive(Default)]
pub struct Fetched {
    resources: Vec<Pinned>,
    secrets: Secrets,
}

impl Localizer {
    pub fn needs_fetch(&self, plan: &Plan) -> bool {
        let needs = |launch: &Launch| {
            !launch.resources.is_empty() || launch.secret_names().next().is_some() || launch.has_contract()
        };
        self.hooks.are_set() || plan.launch().is_some_and(needs)
    }

    /// Waits for the job's hook, its secrets and, for a new folder, its resources. It is safe to cancel.
    pub async fn fetch(self: &Arc<Self>, plan: &Plan) -> Result<Fetched, Exit> {
        self.hooks.enter(plan.job(), plan.user.name.clone()).await?;
        let Some(launch) = plan.launch() else { return Ok(Fetched::default()) };
        if launch.has_contract() && plan.is_new {
            self.yarn.until_welcomed().await;
        }
        let secrets = self.secrets(plan, launch).await?;
        let user = plan.user.clone();
        let account = self.blocking(move |localizer| localizer.accounts.resolve(&user)).await?;
        let variables = [launch.env.clone(), secrets::variables(launch, &secrets)].concat();
        let fetch =
            |resource| self.cache.fetch(plan.job(), &plan.user.name, account.as_ref(), resource, &variables);
        let fetches: Vec<_> = launch.resources.iter().filter(|_| plan.is_new).map(fetch).collect();
        let resources = stream::iter(fetches).buffer_unordered(FETCHES_AT_ONCE).try_collect().await?;
        Ok(Fetched { resources, secrets })
    }

    /// A folder keeps the values that it was made with, so that checks and `exec` see what their task does.
    async fn secrets(&self, plan: &Plan, launch: &Launch) -> Result<Secrets, Exit> {
        let file = self.folders.of_secret_env(plan.container(), plan.folder);
        if !plan.is_new
            && let Some(kept) = secrets::recall(&file, launch).await
        {
            return Ok(kept);
        }
        secrets::fetch(&self.manager, plan.job(), launch).await
    }

    /// Runs a step that blocks, off the runtime's thread.
    pub async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        step: impl FnOnce(&Self) -> Result<T, Exit> + Send + 'static,
    ) -> Result<T, Exit> {
        let localizer = self.clone();
        spawn_blocking(move || step(&localizer))
            .await
            .map_err(|stopped| Exit::because(ExitReason::NodeFault, stopped.to_string()))?
    }

    /// Makes all that a launch needs. It blocks.
    pub fn furnish(&self, plan: &Plan, fetched: Fetched) -> Result<Prepared, Exit> {
        let logs = self
            .logs
            .begin(plan.job(), plan.status.task, plan.container())
            .map_err(cannot_make(&self.folders.logs))?;
        let Some(launch) = plan.launch() else {
            let account = self.accounts.resolve(&plan.user)?;
            let mut tenant = plan.user.encode_length_delimited_to_vec();
            tenant.extend(account.iter().flat_map(Account::encode_to_vec));
            let (spare, input, log) = (self.spare(), self.assignment(plan, account), bytes(logs.stderr));
            return Ok(Prepared::Master(Handover { spare, input, log, tenant }));
        };
        // An empty log fits on a full disk, and the task would be blamed when it wrote.
        if plan.is_new && plan.folder == 0 {
            require_room(&self.folders.logs)
                .map_err(|full| Exit::because(ExitReason::NodeFault, full.to_string()))?;
        }
        let site =
            self.busy.exclusively((plan.container(), plan.folder), || self.site(plan, launch, fetched))?;
        // A master has one log, unless it is an application's, whose standard output may be the job's result.
        let has_both = plan.status.task.is_some() || launch.has_contract();
        let stdout = if has_both { logs.stdout } else { logs.stderr.clone() };
        Ok(Prepared::Task(Site { stdout, stderr: logs.stderr, ..site }))
    }

    /// For a custom master: a pipe that holds all of its input, and its log. It blocks.
    pub fn master_streams(&self, plan: &Plan, site: &Site) -> Result<[OwnedFd; 3], Exit> {
        // The two messages are far smaller than a pipe.
        let input = [self.introduction(), self.assignment(plan, None)].concat();
        let pipe = io::pipe().and_then(|(reader, mut writer)| writer.write_all(&input).map(|()| reader));
        let stdin = pipe.map_err(|error| node_fault("cannot make a pipe", error))?;
        Ok([stdin.into(), open_log(&site.stdout)?, open_log(&site.stderr)?])
    }

    /// Makes a version's folder, unless it has one, and says where a process is to run. It has no logs. It blocks.
    pub fn site(
        &self,
        plan: &Plan,
        launch: &Launch,
        Fetched { resources, secrets }: Fetched,
    ) -> Result<Site, Exit> {
        let account = self.accounts.resolve(&plan.user)?;
        let home = self.folders.of_container(plan.container(), plan.folder);
        let name = if launch.has_contract() { contract::TEMPORARY } else { TEMPORARY };
        let temporary = if launch.workdir.is_empty() { home.join(name) } else { home.clone() };
        let secrets_folder =
            (!launch.secrets.is_empty()).then(|| self.folders.of_secrets(plan.container(), plan.folder));
        if plan.is_new {
            let extras =
                launch.has_contract().then(|| self.yarn.furnishings(plan, launch, &home, account.as_ref()));
            let (extras, has_temporary) = (extras.transpose()?.unwrap_or_default(), temporary != home);
            let is_bare = resources.is_empty() && !launch.has_contract();
            if !(is_bare && self.spare_folders.take(plan.job(), &home, has_temporary)) {
                self.cache
                    .furnish(&home, resources, &extras, account.as_ref())
                    .map_err(cannot_make(&home))?;
                if has_temporary {
                    create_for(account.as_ref(), &temporary).map_err(cannot_make(&temporary))?;
                }
            }
            if let Some(folder) = &secrets_folder {
                secrets::write(folder, launch, &secrets, account.as_ref()).map_err(cannot_make(folder))?;
            }
            if !launch.secret_env.is_empty() {
                let file = self.folders.of_secret_env(plan.container(), plan.folder);
                secrets::remember(&file, launch, &secrets).map_err(cannot_make(&file))?;
            }
        }
        let secret_env = secrets::variables(launch, &secrets);
        Ok(Site { account, home, temporary, secrets: secrets_folder, secret_env, ..Site::default() })
    }

    /// Puts resources in a folder of their own, and links to them from a running container's. It blocks.
    pub fn link(&self, plan: &Plan, fetched: Fetched, into: u32) -> Result<(), Exit> {
        let account = self.accounts.resolve(&plan.user)?;
        let [aside, home] =
            [plan.folder, into].map(|folder| self.folders.of_container(plan.container(), folder));
        let link = || {
            self.cache.furnish(&aside, fetched.resources, &[], account.as_ref())?;
            let home = rustix::fs::open(&home, PLAIN_FOLDER, Mode::empty())?;
            for entry in fs::read_dir(&aside)? {
                let entry = entry?;
                // Making a link follows none, and replaces nothing.
                match rustix::fs::symlinkat(entry.path(), &home, entry.file_name()) {
                    Ok(()) | Err(rustix::io::Errno::EXIST) => {}
                    Err(other) => return Err(other.into()),
                }
            }
            Ok(())
        };
        self.busy.exclusively((plan.container(), plan.folder), link).map_err(cannot_make(&aside))
    }

    /// Deletes an ended container's folders, and its logs if they are empty. It blocks.
    pub fn free(&self, status: &ContainerStatus, last_folder: u32) {
        let container = ContainerId(status.container);
        self.logs.end(JobId(status.job), status.task, container, status.exit.as_ref());
        self.yarn.job_folders.on_container_end(JobId(status.job));
        let keep = || {
            let home = self.folders.of_container(container, 0);
            !self.cache.has_furnished(&home)
                && self.delete_secrets(container, 0).is_ok()
                && self.spare_folders.offer(JobId(status.job), &home)
        };
        let may_keep = status.task.is_some() && last_folder == 0 && has_left_no_process(status.exit.as_ref());
        if !(may_keep && self.busy.exclusively((container, 0), keep)) {
            (0..=last_folder).for_each(|folder| self.free_folder(container, folder));
        }
    }

    /// It blocks.
    pub fn free_folder(&self, container: ContainerId, folder: u32) {
        let removed = self.busy.exclusively((container, folder), || {
            let secrets = self.delete_secrets(container, folder);
            self.cache.clear(&self.folders.of_container(container, folder)).and(secrets)
        });
        if let Err(error) = removed {
            tracing::warn!(%container, %error, "cannot delete a container's folder");
        }
    }

    fn delete_secrets(&self, container: ContainerId, folder: u32) -> io::Result<()> {
        let variables = if_found(fs::remove_file(self.folders.of_secret_env(container, folder)));
        remove_tree(&self.folders.of_secrets(container, folder)).and(variables.map(drop))
    }

    pub fn spare(&self) -> Spare {
        Spare { process: self.master.clone(), input: self.introduction() }
    }

    fn introduction(&self) -> Vec<u8> {
        let manager_address = self.manager.addresses().into_iter().next().unwrap_or_default();
        Bootstrap { manager_address, ..self.bootstrap.clone() }.encode_length_delimited_to_vec()
    }

    fn assignment(&self, plan: &Plan, account: Option<Account>) -> Vec<u8> {
        let assignment = Assignment {
            job: plan.status.job,
            token: plan.token.clone().unwrap_or_default(),
            account,
            manager_addresses: self.manager.addresses(),
            replicated: self.manager.is_replicated(),
        };
        assignment.encode_length_delimited_to_vec()
    }
}

/// Makes a private folder, unless it is there. Its parent may be the account's, whose tasks could swap it for a link.
pub fn create_for(account: Option<&Account>, path: &Path) -> io::Result<()> {
    match (DirBuilder::new().mode(0o700).create(path), account) {
        (Err(error), _) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        (Ok(()), Some(account)) => {
            fchown(rustix::fs::open(path, PLAIN_FOLDER, Mode::empty())?, Some(account.uid), Some(account.gid))
        }
        (made, _) => made,
    }
}

pub fn cannot_make(folder: &Path) -> impl Fn(io::Error) -> Exit {
    move |error| Exit::because(ExitReason::NodeFault, format!("cannot make {}: {error}", folder.display()))
}
