//! Looks at cgroups from outside, and makes ones to start a node in.

use std::{
    fs,
    path::{Path, PathBuf},
    process,
    sync::atomic::{AtomicU32, Ordering},
    thread,
};

use integration_tests::until;

pub const CONTROLLERS: [&str; 5] = ["memory", "cpu", "cpuacct", "pids", "freezer"];

/// The folder of a process's group: in v1 if the controller is there, or else in v2.
pub fn folder(pid: i32, controller: &str) -> PathBuf {
    let groups = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap();
    let mounts = fs::read_to_string("/proc/self/mountinfo").unwrap();
    let find = |kind: &str, listed: &str| {
        let lists = |list: &str| list.split(',').any(|name| name == listed);
        let mut groups = groups.lines().map(|line| Vec::from_iter(line.splitn(3, ':')));
        let group = Path::new(groups.find(|fields| lists(fields[1]))?[2]);
        let mut mounts = mounts.lines().filter(|line| line.contains(&format!(" - {kind} ")));
        let mount = mounts.find(|line| listed.is_empty() || lists(line.rsplit(' ').next().unwrap()))?;
        let fields = Vec::from_iter(mount.split(' '));
        Some(Path::new(fields[4]).join(group.strip_prefix(fields[3]).ok()?))
    };
    find("cgroup", controller).or_else(|| find("cgroup2", "")).unwrap()
}

/// Reads whichever of these files a process's group has.
pub fn setting(pid: i32, controller: &str, files: [&str; 2]) -> String {
    let folder = folder(pid, controller);
    files.iter().find_map(|file| fs::read_to_string(folder.join(file)).ok()).unwrap().trim().to_owned()
}

/// A v2 group beneath the test's own, such as systemd makes for a service.
pub struct Service(pub PathBuf);

impl Service {
    pub fn new() -> Self {
        static SERVICES: AtomicU32 = AtomicU32::new(0);
        let name = format!("service-{}-{}", process::id(), SERVICES.fetch_add(1, Ordering::Relaxed));
        let group = folder(process::id().cast_signed(), "memory").join(name);
        assert!(group.with_file_name("cgroup.subtree_control").exists(), "this test needs cgroup v2");
        fs::create_dir(&group).unwrap();
        Self(group)
    }

    /// The file to which a process is written to move it here.
    pub fn door(&self) -> PathBuf {
        self.0.join("cgroup.procs")
    }

    /// Where a node manager puts itself, since a group with limits beneath it can hold no process.
    pub fn daemons(&self) -> PathBuf {
        self.0.join("heddle-daemons")
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let remove = || {
            let _ = fs::remove_dir(self.daemons());
            fs::remove_dir(&self.0).is_ok()
        };
        // A process looks dead a moment before its last thread has left the group.
        if !remove() && !thread::panicking() {
            until("the service's group to be empty", remove);
        }
    }
}
