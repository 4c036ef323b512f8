//! `heddle up` and `heddle down`: the real daemons, in the background on this machine.

use std::{
    collections::BTreeSet,
    env,
    ffi::OsStr,
    fs::{self, File},
    io,
    os::unix::{fs::MetadataExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use futures_util::future::join_all;
use heddle_protocol::{
    Clock,
    credentials::Credentials,
    files::{DAEMON_LOCK, KEEPER_LOCK, PidLock, write_private},
    machine,
    units::{Cpus, Size},
};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Uid,
};
use tokio::time::{Instant, sleep, timeout};

use super::{
    default_cluster,
    tables::plural,
    terminal::{print, tell},
};
use crate::{Client, JobState, config::user_folder};

const MANAGER: &str = "rm";
const PATIENCE: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(2);
/// What nodes pass on to YARN's containers.
const YARN_VARIABLES: [&str; 5] = ["JAVA_HOME", "HADOOP_CLASSPATH", "PATH", "LANG", "TZ"];

pub struct LocalCluster {
    folder: PathBuf,
    serves_yarn: bool,
    /// The daemons that this command has started.
    started: Vec<(String, Child)>,
}

impl LocalCluster {
    pub fn at(folder: Option<PathBuf>) -> anyhow::Result<Self> {
        let folder = folder.unwrap_or_else(|| user_folder("XDG_DATA_HOME", ".local/share"));
        let folder = fs::canonicalize(&folder).or_else(|_| std::path::absolute(&folder))?;
        if let Some(pid) = PidLock::holder(&folder, DAEMON_LOCK) {
            bail!(
                "{} is the data folder of one daemon, process {pid}, and not a cluster that `heddle up` made\n\
                 hint: `kill {pid}` stops that daemon, and leaves its tasks running",
                folder.display()
            );
        }
        Ok(Self { folder, serves_yarn: false, started: Vec::new() })
    }

    pub fn serving_yarn(self, serves_yarn: bool) -> Self {
        Self { serves_yarn, ..self }
    }

    /// Starts whichever daemons are not running, and returns when every node takes work.
    pub async fn up(mut self, nodes: Option<u32>, backup: Option<&Path>) -> anyhow::Result<()> {
        let nodes = self.node_count(nodes)?;
        backup.map_or(Ok(()), |backup| self.restore(backup))?;
        let (credentials, nodes) = match self.start(nodes, backup.is_some()).await {
            Ok(started) => started,
            Err(error) => {
                for (_, child) in &mut self.started {
                    let _ = child.kill().and_then(|()| child.wait());
                }
                return Err(error);
            }
        };
        let admin = self.folder.join("admin.toml");
        write_private(&admin, &credentials.to_toml())?;
        let already = if self.started.is_empty() { "already " } else { "" };
        print(format_args!(
            "a cluster of {} is {already}up at {}, in {}\n`heddle ui` shows it in a browser",
            plural(nodes, "node"),
            credentials.address,
            self.folder.display()
        ))?;
        if self.serves_yarn {
            print("`heddle yarn-config DIR` sets up Hadoop's clients for it")?;
        }
        self.become_default(&credentials, &admin);
        Ok(())
    }

    pub async fn down(self) -> anyhow::Result<()> {
        let nodes: Vec<_> = self.node_names().map(|name| self.folder.join(name)).collect();
        let manager = [self.folder.join(MANAGER)];
        // Through the resource manager first, so that tasks get their grace and jobs are recorded as killed.
        if PidLock::holder(&manager[0], DAEMON_LOCK).is_some() {
            let _ = timeout(PATIENCE, kill_jobs(&manager[0])).await;
        }
        // A node manager takes its leave of the resource manager, so that must still be there to answer. And
        // it would replace its keeper, so the keepers go last.
        let stopped = stop(&nodes, DAEMON_LOCK).await?
            + stop(&manager, DAEMON_LOCK).await?
            + stop(&nodes, KEEPER_LOCK).await?;
        let outcome = if stopped == 0 { "no cluster is running" } else { "stopped the cluster" };
        print(format_args!("{outcome} in {}", self.folder.display()))?;
        if let Some(usual) = Self::at(None).ok().filter(Self::is_up) {
            let folder = usual.folder.display();
            tell("note", &format!("the cluster in {folder} is still up; `heddle up` makes it your default"));
        }
        Ok(())
    }

    /// Brings our copies of admin.toml up to date, if this is the cluster of the credentials that were `revoked`.
    pub fn renew_copies(&self, revoked: &Credentials) -> bool {
        let fresh = Credentials::load(&self.folder.join(MANAGER).join("admin.toml"));
        fresh.is_ok_and(|fresh| {
            fresh.authority == revoked.authority
                && write_private(&self.folder.join("admin.toml"), &fresh.to_toml()).is_ok()
                && default_cluster::set(&self.folder, &fresh).is_ok()
        })
    }

    /// How many nodes to have. A cluster can only grow.
    fn node_count(&self, asked: Option<u32>) -> anyhow::Result<u32> {
        let (present, folder) = (self.node_names().count() as u32, self.folder.display());
        let asked = asked.unwrap_or(present.max(1));
        ensure!(
            asked >= present,
            "the cluster in {folder} has {present} nodes, and cannot shrink, since they hold its jobs' logs\n\
             hint: start another with --dir, or delete this one's folder and with it every job and log"
        );
        Ok(asked)
    }

    /// Has a backup take the place of the resource manager's store, which is kept under another name.
    fn restore(&self, backup: &Path) -> anyhow::Result<()> {
        ensure!(
            !self.is_up(),
            "the cluster in {} is up\nhint: run `heddle down` first",
            self.folder.display()
        );
        let manager = self.folder.join(MANAGER);
        let (store, aside) =
            (manager.join("store"), manager.join(format!("store.replaced-{}", Clock::wall().0)));
        if store.exists() {
            fs::rename(&store, &aside).with_context(|| format!("cannot move {} aside", store.display()))?;
            tell("note", &format!("the present store is kept as {}", aside.display()));
        }
        let restore = || {
            let mut command = daemon("heddle-rm", &manager)?;
            let ended = command.arg("--restore").arg(backup).output().context("cannot start heddle-rm")?;
            ensure!(ended.status.success(), "{}", last_words(&String::from_utf8_lossy(&ended.stderr)));
            Ok(())
        };
        restore().inspect_err(|_| {
            if fs::rename(&aside, &store).is_ok() {
                tell("note", "that store has been put back");
            }
        })
    }

    /// How many nodes a cluster that has just been restored is to have: no fewer than its backup had.
    async fn nodes_after_restore(&self, client: &Client, asked: u32) -> anyhow::Result<u32> {
        let known = BTreeSet::from_iter(client.nodes().await?.into_iter().map(|node| node.name));
        let (known, present) = (
            (1..).take_while(|&number| known.contains(&node_name(number))).count(),
            self.node_names().count(),
        );
        if known > present {
            let names = Vec::from_iter((present as u32 + 1..=known as u32).map(node_name)).join(", ");
            let hint = "hint: to keep those, restore in the cluster's own folder, or copy its nodes' folders here first";
            tell(
                "warning",
                &format!("a backup has no state folders or logs, so {names} will start empty\n{hint}"),
            );
        }
        tell("note", "for about ten seconds no task starts, while the nodes say what they have");
        Ok(asked.max(known as u32))
    }

    fn is_up(&self) -> bool {
        let mut daemons = self.node_names().chain([MANAGER.to_owned()]);
        daemons.any(|name| PidLock::holder(&self.folder.join(name), DAEMON_LOCK).is_some())
    }

    fn become_default(&self, credentials: &Credentials, admin: &Path) {
        let is_other =
            |before: &PathBuf| fs::canonicalize(before).ok() != fs::canonicalize(&self.folder).ok();
        let before = default_cluster::folder().filter(is_other);
        let note = match (default_cluster::set(&self.folder, credentials), before) {
            (Err(reason), _) => {
                format!("{reason:#}\nhint: to use this cluster, export HEDDLE_CONFIG={}", admin.display())
            }
            (Ok(()), Some(before)) => format!(
                "commands, `down` among them, now reach this cluster and not the one in {0}\nhint: to go back, run `heddle up --dir {0}`",
                before.display()
            ),
            (Ok(()), None) => return,
        };
        tell("note", &note);
    }

    /// Also says how many nodes there are.
    async fn start(&mut self, nodes: u32, is_restored: bool) -> anyhow::Result<(Credentials, u32)> {
        fs::create_dir_all(&self.folder)
            .with_context(|| format!("cannot make the folder {}", self.folder.display()))?;
        // A node manager that is not root can only run tasks as itself. One that is must be told to.
        let as_root = |flag| if Uid::effective().is_root() { vec![flag, "root"] } else { vec![] };
        let ports = vec!["--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"];
        let yarn = if self.serves_yarn { vec!["--yarn", "127.0.0.1:0"] } else { vec![] };
        // All its nodes are on this machine, so none can be away with a lease.
        let grace = if is_restored { vec!["--restart-grace", "0s"] } else { vec![] };
        // The old files may lead to a copy of this cluster that has its port. This one is the last to be replaced.
        let join_file = self.folder.join(MANAGER).join("join.toml");
        let inode = || join_file.metadata().ok().map(|file| file.ino());
        let old = inode();
        self.spawn("heddle-rm", MANAGER, &[ports, yarn, grace, as_root("--admin-account")].concat())?;
        if !self.started.is_empty() {
            self.until("the resource manager to start", async || (inode() != old).then_some(())).await?;
        }
        let admin = self.folder.join(MANAGER).join("admin.toml");
        let client = self
            .until("the resource manager to answer", async || Client::from_file(&admin).await.ok())
            .await?;
        let has_yarn = client.channel.standing().await?.yarn.is_some();
        ensure!(
            !self.serves_yarn || has_yarn,
            "the cluster in {} is up without --yarn\nhint: run `heddle down` first",
            self.folder.display()
        );

        self.serves_yarn = has_yarn;
        let nodes = if is_restored { self.nodes_after_restore(&client, nodes).await? } else { nodes };
        let machine = machine::capacity()?;
        let cpus = Cpus((machine.millicpus / 1000 / u64::from(nodes)).max(1) * 1000).to_string();
        let memory = Size(machine.memory_bytes / u64::from(nodes)).to_string();
        let names: Vec<_> = (1..=nodes).map(node_name).collect();
        for name in &names {
            let flags = vec!["--join", "rm/join.toml", "--name", name, "--cpus", &cpus, "--memory", &memory];
            // In its data folder even where other accounts cannot reach that, since our tasks run as we do.
            let state = vec!["--state-dir", name];
            // If the folder has been copied, the resource manager's was copied with it.
            let copy = vec!["--only-copy"];
            self.spawn("heddle-nm", name, &[flags, state, copy, as_root("--allow-account")].concat())?;
        }
        self.until("the nodes to join", async || {
            let nodes = timeout(PATIENCE, client.nodes()).await.ok()?.ok()?;
            names
                .iter()
                .all(|name| nodes.iter().any(|node| node.name == *name && node.connected))
                .then_some(())
        })
        .await?;
        Ok((client.credentials().clone(), nodes))
    }

    fn spawn(&mut self, program: &str, name: &str, flags: &[&str]) -> anyhow::Result<()> {
        let data_dir = self.folder.join(name);
        if PidLock::holder(&data_dir, DAEMON_LOCK).is_some() {
            return Ok(());
        }
        let is_passed_on = |name: &OsStr| self.serves_yarn && YARN_VARIABLES.iter().any(|it| name == *it);
        let child = daemon(program, &data_dir)?
            .args(flags)
            .current_dir(&self.folder)
            .envs(env::vars_os().filter(|(name, _)| is_passed_on(name)))
            .process_group(0)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(File::create(self.log_of(name))?)
            .spawn()
            .with_context(|| format!("cannot start {program}, which belongs beside `heddle`"))?;
        self.started.push((name.to_owned(), child));
        Ok(())
    }

    /// Polls for `ready`, and fails early if a daemon has exited.
    async fn until<T>(&mut self, what: &str, ready: impl AsyncFn() -> Option<T>) -> anyhow::Result<T> {
        let deadline = Instant::now() + PATIENCE;
        while Instant::now() < deadline {
            if let Some(value) = ready().await {
                return Ok(value);
            }
            let exited = self
                .started
                .iter_mut()
                .find_map(|(name, child)| child.try_wait().ok()?.map(|_| name.clone()));
            if let Some(name) = exited {
                let log = fs::read_to_string(self.log_of(&name))?;
                bail!("{name} could not start: {}", last_words(&log));
            }
            sleep(POLL).await;
        }
        bail!("gave up waiting for {what}\nhint: the daemons' logs are in {}", self.folder.display())
    }

    fn node_names(&self) -> impl Iterator<Item = String> {
        (1..).map(node_name).take_while(|name| self.folder.join(name).is_dir())
    }

    fn log_of(&self, name: &str) -> PathBuf {
        self.folder.join(format!("{name}.log"))
    }
}

/// One of the programs beside ours, with none of our environment.
fn daemon(program: &str, data_dir: &Path) -> io::Result<Command> {
    let mut command = Command::new(env::current_exe()?.with_file_name(program));
    command.env_clear().arg("--data-dir").arg(data_dir);
    Ok(command)
}

fn last_words(log: &str) -> &str {
    log.rsplit("error: ").next().unwrap_or_default().trim_end()
}

fn node_name(number: u32) -> String {
    format!("n{number}")
}

async fn kill_jobs(manager: &Path) -> Result<(), crate::Error> {
    let client = Client::from_file(manager.join("admin.toml")).await?;
    let jobs = client.list(&[JobState::Pending, JobState::Running]).await?;
    if let Some(first) = jobs.first() {
        let others = (jobs.len() > 1).then(|| format!(" and {}", plural(jobs.len() - 1, "other job")));
        tell("note", &format!("killing {}{}", first.name, others.unwrap_or_default()));
    }
    join_all(jobs.iter().map(|job| client.kill(job.id))).await;
    Ok(())
}

/// Stops whatever holds `lock` in each folder, and says how many there were.
async fn stop(folders: &[PathBuf], lock: &str) -> anyhow::Result<usize> {
    let holders: Vec<_> =
        folders.iter().filter_map(|folder| Some((folder, PidLock::holder(folder, lock)?))).collect();
    holders.iter().for_each(|&(_, pid)| _ = kill(pid, Signal::SIGTERM));
    let deadline = Instant::now() + PATIENCE;
    for &(folder, pid) in &holders {
        // The lock goes a moment before the process does.
        while PidLock::holder(folder, lock).is_some() || Path::new(&format!("/proc/{pid}/exe")).exists() {
            ensure!(
                Instant::now() < deadline,
                "process {pid}, which holds {}, has not stopped",
                folder.display()
            );
            sleep(POLL).await;
        }
    }
    Ok(holders.len())
}
