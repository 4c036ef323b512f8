//! A cluster of real daemons, which can be stopped and started one by one.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs::{self, File},
    os::unix::{fs::symlink, process::CommandExt},
    path::{Path, PathBuf},
    process::Command,
    thread,
};

use nix::{
    mount::{MntFlags, umount2},
    sys::signal::Signal,
    unistd::Uid,
};
use serde_json::Value;
use tempfile::TempDir;

use crate::{
    Etcd, Outcome, Run, eventually, is_alive, own_address, own_host, programs, scratch, signal, until,
};

const ORDINARY_UID: u32 = 54_321;

/// Dropping it leaves no process or mount behind.
pub struct Cluster {
    folder: TempDir,
    programs: PathBuf,
    /// The account that every program runs as, if not ours.
    uid: Option<u32>,
    /// By name, with the command that started each: `rm`, `n1`, `n2`…
    daemons: BTreeMap<String, (Command, Option<Run>)>,
    etcd: Option<Etcd>,
}

impl Cluster {
    /// A debug build's cluster, whose nodes have four CPUs each.
    pub fn start(nodes: usize) -> Self {
        Self::with_flags(nodes, &[], &[])
    }

    /// The same, with more flags for the resource manager and for each node.
    pub fn with_flags(nodes: usize, manager: &[&str], node: &[&str]) -> Self {
        let mut cluster = Self::without_nodes(programs("debug"), manager);
        (1..=nodes).for_each(|number| cluster.add_node(&format!("n{number}"), node));
        cluster
    }

    /// The same as [`Self::start`], with the YARN front on and more flags for the resource manager.
    pub fn with_yarn(nodes: usize, manager: &[&str]) -> Self {
        Self::with_flags(nodes, &[&["--yarn", &own_address()], manager].concat(), &[])
    }

    /// A cluster in which nothing runs as root, even if we do.
    pub fn unprivileged(nodes: usize, manager: &[&str]) -> Self {
        let folder = scratch();
        install(folder.path());
        let (programs, uid) = (folder.path().into(), Uid::effective().is_root().then_some(ORDINARY_UID));
        let mut cluster =
            Self { folder, programs, uid, daemons: BTreeMap::new(), etcd: None }.with_manager(manager);
        (1..=nodes).for_each(|number| cluster.add_node(&format!("n{number}"), &[]));
        cluster
    }

    pub fn without_nodes(programs: PathBuf, flags: &[&str]) -> Self {
        Self::without_daemons(programs).with_manager(flags)
    }

    pub fn without_daemons(programs: PathBuf) -> Self {
        Self { folder: scratch(), programs, uid: None, daemons: BTreeMap::new(), etcd: None }
    }

    /// One whose daemons are run by something else, such as Docker. It is reached with these credentials.
    pub fn elsewhere(programs: PathBuf, credentials: &Path) -> Self {
        let cluster = Self::without_daemons(programs);
        fs::create_dir(cluster.path("rm")).and_then(|()| symlink(credentials, cluster.admin())).unwrap();
        cluster
    }

    /// A debug build's cluster on an etcd of one member. Its resource managers are `rm`, `rm2`…
    pub fn replicated(managers: usize, nodes: usize) -> Self {
        let mut cluster = Self::on_etcd(programs("debug"), Etcd::start(1, &[]), managers, &[]);
        (1..=nodes).for_each(|number| cluster.add_node(&format!("n{number}"), &[]));
        cluster
    }

    /// It has no nodes yet. Every resource manager's credentials name them all.
    pub fn on_etcd(programs: PathBuf, etcd: Etcd, managers: usize, flags: &[&str]) -> Self {
        let urls = etcd.urls();
        let flags = [&["--etcd", &urls], flags].concat();
        let mut cluster = Self::without_nodes(programs, &flags);
        cluster.etcd = Some(etcd);
        (2..=managers).for_each(|number| cluster.add_manager(&format!("rm{number}"), &flags));
        cluster.daemons.keys().for_each(|name| cluster.until_managers_are_listed(name, managers));
        cluster
    }

    fn with_manager(mut self, flags: &[&str]) -> Self {
        self.add_manager("rm", flags);
        self
    }

    /// Its name must start with `rm`.
    pub fn add_manager(&mut self, name: &str, flags: &[&str]) {
        self.define_manager(name, flags);
        self.start_daemon(name);
    }

    /// Adds a resource manager without starting it.
    pub fn define_manager(&mut self, name: &str, flags: &[&str]) {
        let mut command = self.command("heddle-rm");
        command.args(["--data-dir", name, "--listen", &format!("{}:0", own_host())]).args(flags);
        self.daemons.insert(name.into(), (command, None));
    }

    /// Waits for both files that this resource manager writes to name so many.
    pub fn until_managers_are_listed(&self, name: &str, count: usize) {
        let listed = |file| self.lines(&format!("{name}/{file}")).first().map(|line| line.split(',').count());
        until("the managers to be listed", || ["admin.toml", "join.toml"].map(listed) == [Some(count); 2]);
    }

    /// The running resource manager that has begun the latest epoch, if it has not said since that it stepped down.
    pub fn leader(&self) -> String {
        let epoch = |log: String| {
            let since = log.rsplit_once("resource manager is ready")?.1;
            let digits = since.split_once("epoch=")?.1.split_once(' ')?.0;
            digits.parse::<u32>().ok().filter(|_| !since.contains("stepping down"))
        };
        eventually("a leader", || {
            let epochs = self
                .daemons
                .iter()
                .filter_map(|(name, (_, run))| Some((epoch(run.as_ref()?.stderr())?, name)));
            Some(epochs.max()?.1.clone())
        })
    }

    pub fn etcd(&mut self) -> &mut Etcd {
        self.etcd.as_mut().unwrap()
    }

    pub fn add_node(&mut self, name: &str, flags: &[&str]) {
        self.define_node(name, flags);
        self.start_daemon(name);
    }

    /// Adds a node without starting it.
    pub fn define_node(&mut self, name: &str, flags: &[&str]) {
        let mut command = self.command("heddle-nm");
        // As variables, so that `flags` can override them.
        command.env("HEDDLE_CPUS", "4").env("HEDDLE_MEMORY", "8GiB").env("HEDDLE_JOIN", "rm/join.toml");
        command.args(["--data-dir", name, "--name", name]).args(flags);
        self.daemons.insert(name.into(), (command, None));
    }

    /// Starts a daemon that is stopped, and waits until it is ready.
    pub fn start_daemon(&mut self, name: &str) {
        let is_manager = name.starts_with("rm");
        let ready = match is_manager {
            true => &["resource manager is ready", "standing by"][..],
            false => &["connected to the resource manager"],
        };
        let daemon = self.spawn_daemon(name);
        until(&format!("{name} to start"), || {
            assert!(!daemon.has_ended(), "{name} exited: {}", daemon.stderr());
            ready.iter().any(|words| daemon.stderr().contains(words))
        });
        if !is_manager {
            until(&format!("{name} to be ready"), || self.node(name)["connected"] == true);
        }
    }

    /// Starts a daemon that is stopped, without waiting.
    pub fn spawn_daemon(&mut self, name: &str) -> &mut Run {
        let (command, daemon) = self.daemons.get_mut(name).unwrap();
        daemon.insert(Run::start(command))
    }

    /// Signals a daemon, and waits for it to end.
    pub fn stop_daemon(&mut self, name: &str, how: Signal) -> Outcome {
        let daemon = self.daemons.get_mut(name).unwrap().1.take().unwrap();
        signal(daemon.pid(), how);
        daemon.finish()
    }

    /// Signals a daemon that is running.
    pub fn signal_daemon(&self, name: &str, how: Signal) {
        signal(self.daemon(name).pid(), how);
    }

    pub fn restart_daemon(&mut self, name: &str, how: Signal) {
        self.stop_daemon(name, how);
        self.start_daemon(name);
    }

    /// Kills a job's master, and waits for the next.
    #[track_caller]
    pub fn replace_master(&self, job: &str) {
        let old = self.status_when(job, |status| status["master"]["pid"].is_number())["master"].clone();
        signal(old["pid"].as_i64().unwrap() as i32, Signal::SIGKILL);
        self.status_when(job, |status| {
            status["master"]["pid"].is_number() && status["master"]["attempt"] != old["attempt"]
        });
    }

    /// Waits for a node to be in this state in `heddle nodes`.
    #[track_caller]
    pub fn until_node_is(&self, name: &str, state: &str) {
        until(&format!("{name} to be {state}"), || self.node(name)["state"] == state);
    }

    /// What `rm` was given as `--yarn`.
    pub fn yarn_address(&self) -> String {
        let mut from_flag = self.daemons["rm"].0.get_args().skip_while(|argument| *argument != "--yarn");
        from_flag.nth(1).unwrap().display().to_string()
    }

    /// How a daemon will next be started.
    pub fn daemon_command(&mut self, name: &str) -> &mut Command {
        &mut self.daemons.get_mut(name).unwrap().0
    }

    pub fn daemon(&self, name: &str) -> &Run {
        self.daemons[name].1.as_ref().unwrap()
    }

    /// The pid of a node's keeper, if it has one.
    pub fn keeper(&self, node: &str) -> Option<i32> {
        let lock = File::open(self.path(node).join("keeper.pid")).ok()?;
        lock.try_lock_shared().err()?;
        // A new keeper takes the lock a moment before it replaces the last one's pid.
        std::io::read_to_string(lock).ok()?.parse().ok().filter(|&pid| is_alive(pid))
    }

    /// The pids of the built-in masters on a node, with or without a job.
    pub fn masters_on(&self, node: &str) -> Vec<i32> {
        let children = |keeper| fs::read_to_string(format!("/proc/{keeper}/task/{keeper}/children")).ok();
        let is_master =
            |pid: &i32| fs::read(format!("/proc/{pid}/comm")).is_ok_and(|name| name == b"heddle-am\n");
        let children = self.keeper(node).and_then(children).unwrap_or_default();
        children.split_whitespace().flat_map(str::parse).filter(is_master).collect()
    }

    /// Writes credentials for a user in this file.
    pub fn add_user(&self, file: &str, user: &str, flags: &[&str]) {
        self.write(file, self.heddle([&["token", "create", "--user", user], flags].concat()).bytes());
    }

    /// A path in the scratch folder, which is also where commands run.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn admin(&self) -> PathBuf {
        self.path("rm/admin.toml")
    }

    pub fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        fs::write(self.path(&name), content).unwrap();
        self.path(name)
    }

    /// The lines of a file that tasks write. None if it is not there yet.
    pub fn lines(&self, name: &str) -> Vec<String> {
        fs::read_to_string(self.path(name)).unwrap_or_default().lines().map(str::to_owned).collect()
    }

    /// One of the programs, with an environment that reaches nothing outside the scratch folder.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.programs.join(program));
        command.current_dir(&self.folder).env_clear().env("PATH", "/usr/local/bin:/usr/bin:/bin");
        command.env("HOME", self.folder.path()).env("HEDDLE_CONFIG", self.admin());
        if let Some(uid) = self.uid {
            command.uid(uid).gid(uid);
        }
        command
    }

    /// Runs `heddle` to its end, as the admin.
    #[track_caller]
    pub fn heddle(&self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Outcome {
        self.background(arguments).finish()
    }

    pub fn background(&self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Run {
        Run::start(self.command("heddle").args(arguments))
    }

    /// Submits a job file with this name and these other lines, whose tasks run in the scratch folder.
    #[track_caller]
    pub fn submit(&self, name: &str, lines: &str) -> String {
        let file = format!("{name}.toml");
        self.write(&file, format!("name = \"{name}\"\nworkdir = \".\"\n{lines}"));
        self.heddle(["submit", &file]).ok()
    }

    #[track_caller]
    pub fn status(&self, job: &str) -> Value {
        self.heddle(["status", job, "--json"]).json()
    }

    /// Waits for a status that meets `condition`.
    #[track_caller]
    pub fn status_when(&self, job: &str, condition: impl Fn(&Value) -> bool) -> Value {
        eventually(&format!("a status of {job}"), || Some(self.status(job)).filter(&condition))
    }

    /// Waits until every task of a job has a process, and gives their pids.
    #[track_caller]
    pub fn pids(&self, job: &str) -> Vec<i32> {
        eventually(&format!("every task of {job} to run"), || {
            self.status(job)["tasks"]
                .as_array()?
                .iter()
                .map(|task| Some(task["pid"].as_i64()? as i32))
                .collect()
        })
    }

    /// Waits for an event of this kind, of a job or of the cluster, and gives the latest one's message.
    #[track_caller]
    pub fn event(&self, kind: &str) -> String {
        eventually(&format!("an event of the kind {kind}"), || self.events(kind).pop())
    }

    /// The messages of all the events of this kind so far.
    pub fn events(&self, kind: &str) -> Vec<String> {
        let events = self.heddle(["events", "--json"]).json();
        let of_kind = events.as_array().unwrap().iter().filter(|event| event["kind"] == kind);
        of_kind.map(|event| event["message"].as_str().unwrap().to_owned()).collect()
    }

    /// The tasks' folders that have something mounted on them.
    pub fn mounts(&self) -> Vec<PathBuf> {
        let table = String::from_utf8_lossy(&fs::read("/proc/self/mounts").unwrap()).into_owned();
        let points = table.lines().filter_map(|line| line.split(' ').nth(1)).map(PathBuf::from);
        points.filter(|point| point.starts_with(&self.folder)).collect()
    }

    /// A node's entry in `heddle nodes`, or null.
    pub fn node(&self, name: &str) -> Value {
        let nodes = self.heddle(["nodes", "--json"]).json();
        nodes.as_array().unwrap().iter().find(|node| node["name"] == name).cloned().unwrap_or_default()
    }
}

/// Copies the programs into a folder, for an account that may be unable to reach ours.
pub fn install(folder: &Path) {
    let programs = ["heddle", "heddle-rm", "heddle-nm", "heddle-am"].map(|name| programs("debug").join(name));
    // Not `fs::copy`: another test's fork would inherit the open file, and make it too busy to run.
    Outcome::of(Command::new("cp").args(programs).arg(folder)).ok();
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for (name, (_, daemon)) in &mut self.daemons {
            if let Some(daemon) = daemon.take().filter(|_| thread::panicking()) {
                eprintln!("--- {name}\n{}", daemon.stderr());
            }
        }
        for keeper in self.daemons.keys().filter_map(|name| self.keeper(name)) {
            signal(keeper, Signal::SIGTERM);
            signal(keeper, Signal::SIGCONT);
            until("a keeper to stop", || !is_alive(keeper));
        }
        for mount in self.mounts() {
            let _ = umount2(&mount, MntFlags::MNT_DETACH);
        }
    }
}
