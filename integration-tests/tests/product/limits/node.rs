//! A cluster of one node, which holds its tasks to their limits in a chosen way.

use std::{
    fs,
    ops::{Deref, DerefMut},
    path::PathBuf,
    process::Command,
    thread,
};

use integration_tests::{Cluster, as_root, eventually, host_has, is_alive, signal, until};
use nix::sys::signal::Signal;
use serde_json::Value;

use super::cgroup::{self, CONTROLLERS, Service};

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// Beneath the group that the tests run in, which in the VM is the root.
    Cgroups,
    /// Alone in a v2 group of its own.
    Delegated,
    Watched,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Victim {
    Manager,
    Keeper,
    Both,
}

/// Dropping it checks that the node leaves no cgroup behind.
pub struct Node {
    // These are dropped in order.
    cluster: Cluster,
    trees: Trees,
    pub service: Option<Service>,
}

/// Folders that must be gone when this is dropped.
struct Trees(Vec<PathBuf>);

impl Node {
    /// None if the host cannot do that.
    pub fn start(mode: Mode) -> Option<Self> {
        Self::with_flags(mode, &[])
    }

    pub fn with_flags(mode: Mode, flags: &[&str]) -> Option<Self> {
        if mode != Mode::Watched && !as_root() {
            return None;
        }
        let mut node = Self::launch(mode, (mode == Mode::Delegated).then(Service::new), flags);
        let enforcement = node.node("n1")["enforcement"].clone();
        if mode == Mode::Watched {
            assert_eq!(enforcement, "watch");
            return Some(node);
        }
        if !host_has("cgroups that it may write to", enforcement != "watch") {
            return None;
        }
        let keeper = node.keeper("n1").unwrap();
        let unified = cgroup::folder(keeper, "memory").join("cgroup.controllers").exists();
        assert_eq!(enforcement, if unified { "cgroup_v2" } else { "cgroup_v1" });
        let arguments = fs::read_to_string(format!("/proc/{keeper}/cmdline")).unwrap();
        let name = arguments.split_terminator('\0').next_back().unwrap();
        node.trees.0 = Vec::from(CONTROLLERS.map(|controller| match &node.service {
            Some(service) => service.0.join(name),
            None => cgroup::folder(keeper, controller).join(name),
        }));
        assert!(node.trees.0.iter().all(|tree| tree.is_dir()), "{:?}", node.trees.0);
        Some(node)
    }

    /// Starts a node, in `service` if there is one, whatever it then makes of its cgroups.
    pub fn launch(mode: Mode, service: Option<Service>, flags: &[&str]) -> Self {
        let mut node = Self { cluster: Cluster::start(0), trees: Trees(Vec::new()), service };
        let watch = if mode == Mode::Watched { &["--watch-limits"][..] } else { &[] };
        node.cluster.define_node("n1", &[flags, watch].concat());
        if let Some(service) = &node.service {
            // Once the node has made room for limits, only the daemons' own group can be entered.
            let script =
                r#"door=$1; [ -d "$2" ] && door=$2/cgroup.procs; shift 2; echo 0 >"$door" && exec "$@""#;
            let (mut inside, direct) = (Command::new("/bin/sh"), node.cluster.daemon_command("n1"));
            inside.args(["-c", script, "sh"]).args([service.door(), service.daemons()]);
            inside.arg(direct.get_program()).args(direct.get_args());
            inside.env_clear().envs(direct.get_envs().filter_map(|(name, value)| Some((name, value?))));
            inside.current_dir(direct.get_current_dir().unwrap());
            *direct = inside;
        }
        node.start_daemon("n1");
        node
    }

    /// Kills daemons with SIGKILL, and brings them back after `meanwhile`.
    pub fn crash(&mut self, victim: Victim, meanwhile: impl FnOnce(&Self)) {
        let (manager, keeper) = (self.daemon("n1").pid(), self.keeper("n1").unwrap());
        match victim {
            // Or it would start another keeper at once.
            Victim::Keeper => signal(manager, Signal::SIGSTOP),
            _ => drop(self.stop_daemon("n1", Signal::SIGKILL)),
        }
        if victim != Victim::Manager {
            signal(keeper, Signal::SIGKILL);
            until("the keeper to die", || !is_alive(keeper) && self.keeper("n1").is_none());
        }
        meanwhile(self);
        match victim {
            Victim::Keeper => signal(manager, Signal::SIGCONT),
            _ => self.start_daemon("n1"),
        }
        let next = eventually("a keeper", || self.keeper("n1"));
        assert_eq!(next == keeper, victim == Victim::Manager);
    }

    /// Submits a job that runs a script, with these other lines in its file.
    pub fn script(&self, job: &str, lines: &str, script: &str) {
        self.submit(job, &format!("command = '''{script}'''\n{lines}"));
    }

    /// Waits for a job to end, and gives its first task's status.
    #[track_caller]
    pub fn ended(&self, job: &str) -> Value {
        self.heddle(["wait", job]);
        self.status(job)["tasks"][0].clone()
    }

    /// Waits until tasks have written this many pids to a file.
    #[track_caller]
    pub fn recorded(&self, file: &str, count: usize) -> Vec<i32> {
        let lines = eventually(file, || Some(self.lines(file)).filter(|lines| lines.len() >= count));
        lines.iter().map(|line| line.parse().unwrap()).collect()
    }

    /// The folders of the containers' cgroups.
    pub fn groups(&self) -> Vec<PathBuf> {
        let entries = self.trees.0.iter().flat_map(|tree| fs::read_dir(tree).unwrap());
        entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).collect()
    }
}

impl Deref for Node {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl DerefMut for Node {
    fn deref_mut(&mut self) -> &mut Cluster {
        &mut self.cluster
    }
}

impl Drop for Trees {
    fn drop(&mut self) {
        self.0.retain(|tree| tree.exists());
        assert!(self.0.is_empty() || thread::panicking(), "cgroups were left: {:?}", self.0);
    }
}
