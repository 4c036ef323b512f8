//! Finding the cluster's processes, and signalling those and no others.
//!
//! The warden is a subreaper, so whatever the trial has started stays among its descendants.

use std::{
    fs,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
};

use integration_tests::is_alive;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use serde::{Deserialize, Serialize};
use walkdir::{DirEntry, WalkDir};

use super::{journal::Millis, witness};

/// Pids are reused, but not within a tick.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ProcessId {
    pub pid: i32,
    /// Rounded down to a hundredth of a second.
    pub born: Millis,
}

pub struct Process {
    pub id: ProcessId,
    pub arguments: Vec<String>,
    handle: OwnedFd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Daemon,
    Keeper,
    Master,
    Task,
    Client,
    Other,
}

impl ProcessId {
    pub fn of(pid: i32) -> Option<Self> {
        Some(Self { pid, born: stat(pid, 22)? * 10 })
    }
}

impl Process {
    /// The living descendants of a process, parents first.
    pub fn all_under(root: i32) -> Vec<Self> {
        let mut found = Self::children_of(root);
        let mut next = 0;
        while let Some(parent) = found.get(next) {
            found.extend(Self::children_of(parent.id.pid));
            next += 1;
        }
        found
    }

    fn children_of(parent: i32) -> Vec<Self> {
        let threads = fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten();
        let lists = threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok());
        let lists = String::from_iter(lists);
        lists.split_whitespace().filter_map(|pid| Self::open(pid.parse().ok()?, parent)).collect()
    }

    fn open(pid: i32, parent: i32) -> Option<Self> {
        // Opened before the check, so that the check is of the process that signals will reach.
        let handle = pidfd_open(Pid::from_raw(pid)?, PidfdFlags::empty()).ok()?;
        let is_ours = stat(pid, 4)? == parent as u64 && is_alive(pid);
        is_ours.then_some(Self { id: ProcessId::of(pid)?, arguments: strings(pid, "cmdline"), handle })
    }

    pub fn signal(&self, signal: Signal) {
        // It may have ended.
        let _ = pidfd_send_signal(&self.handle, signal);
    }

    pub fn kind(&self) -> Kind {
        match self.arguments.first().and_then(|program| program.rsplit('/').next()) {
            Some("heddle-nm") if self.has_argument("--keeper") => Kind::Keeper,
            Some("heddle-nm" | "heddle-rm") => Kind::Daemon,
            Some("heddle-am") => Kind::Master,
            Some("heddle") => Kind::Client,
            Some(witness::PROGRAM) => Kind::Task,
            _ => Kind::Other,
        }
    }

    pub fn has_argument(&self, argument: &str) -> bool {
        self.arguments.iter().any(|other| other == argument)
    }

    /// Keepers, masters and tasks all have their logs in their node's data folder.
    pub fn is_of_node(&self, data_folder: &Path) -> bool {
        fs::read_link(format!("/proc/{}/fd/2", self.id.pid)).is_ok_and(|log| log.starts_with(data_folder))
    }

    /// The name of a keeper's tree of cgroups, which no other node has.
    pub fn tree(&self) -> Option<String> {
        self.arguments.get(3).filter(|_| self.kind() == Kind::Keeper).cloned()
    }

    pub fn variable(&self, name: &str) -> Option<String> {
        let environment = strings(self.id.pid, "environ");
        environment.iter().find_map(|pair| Some(pair.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
    }
}

/// The cgroups in a keeper's tree, the deepest first.
pub fn cgroups_in(tree: &str) -> Vec<PathBuf> {
    let folders = WalkDir::new("/sys/fs/cgroup").contents_first(true).into_iter().flatten();
    let folders = folders.filter(|entry| entry.file_type().is_dir()).map(DirEntry::into_path);
    folders.filter(|folder| folder.iter().any(|name| name == tree)).collect()
}

/// Under cgroup v1, a frozen process that is killed does not die until it is thawed.
pub fn thaw(tree: &str) {
    for state in cgroups_in(tree).iter().map(|group| group.join("freezer.state")).filter(|it| it.exists()) {
        let _ = fs::write(state, "THAWED");
    }
}

/// A number in `/proc/PID/stat`, by its place in proc_pid_stat(5).
fn stat(pid: i32, field: usize) -> Option<u64> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit(')').next()?.split_whitespace().nth(field - 3)?.parse().ok()
}

fn strings(pid: i32, file: &str) -> Vec<String> {
    let bytes = fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
    String::from_utf8_lossy(&bytes).split_terminator('\0').map(str::to_owned).collect()
}
