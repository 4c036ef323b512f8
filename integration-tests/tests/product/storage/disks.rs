//! A disk that something else has filled, and one on which every write fails.

use std::{
    fs::{self, File},
    io::{self, Read},
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use integration_tests::{Cluster, Outcome, as_root, is_alive, is_frozen, signal, until};
use nix::{
    mount::{MsFlags, mount},
    sys::signal::Signal,
};
use rustix::process::{Pid, Resource, Rlimit, prlimit};

use super::{SERVICE, job_names};
use crate::{AWAIT_GO, node_health::await_problem, state::QUICK_LOSS};

/// Has a daemon's data folder, which must not exist, be a small disk.
fn give_own_disk(cluster: &Cluster, daemon: &str) {
    fs::create_dir(cluster.path(daemon)).unwrap();
    mount(Some("tmpfs"), &cluster.path(daemon), Some("tmpfs"), MsFlags::empty(), Some("size=90m,mode=755"))
        .unwrap();
}

/// Takes every block that is free, as it would again if it were a runaway log.
fn fill(cluster: &Cluster, daemon: &str) {
    let mut filler =
        File::options().append(true).create(true).open(cluster.path(daemon).join("filler")).unwrap();
    assert_eq!(io::copy(&mut io::repeat(1), &mut filler).unwrap_err().kind(), io::ErrorKind::StorageFull);
}

fn free(cluster: &Cluster, daemon: &str) {
    fs::remove_file(cluster.path(daemon).join("filler")).unwrap();
}

/// With a limit of nothing on the size of its files, every write that a daemon makes to one fails.
fn set_writable(cluster: &Cluster, daemon: &str, is_writable: bool) {
    let limit = Rlimit { current: (!is_writable).then_some(0), maximum: None };
    prlimit(Pid::from_raw(cluster.daemon(daemon).pid()), Resource::Fsize, limit).unwrap();
}

fn try_submit(cluster: &Cluster, name: &str) -> Outcome {
    cluster.write("try.toml", format!("name = '{name}'\ncommand = 'true'"));
    cluster.heddle(["submit", "try.toml", "--key", name])
}

#[test]
fn on_a_full_disk_the_resource_manager_records_running_work_and_can_be_restarted() {
    if !as_root() {
        return;
    }
    let mut cluster = Cluster::start(0);
    cluster.stop_daemon("rm", Signal::SIGKILL);
    fs::remove_dir_all(cluster.path("rm")).unwrap();
    give_own_disk(&cluster, "rm");
    cluster.start_daemon("rm");
    cluster.add_node("n1", &[]);
    cluster.submit("web", SERVICE);
    let pids = cluster.pids("web");
    cluster.submit("batch", &format!("tasks = 30\ncommand = '{AWAIT_GO}; echo $HEDDLE_TASK >> ran'"));

    for how in [Signal::SIGKILL, Signal::SIGTERM, Signal::SIGKILL] {
        fill(&cluster, "rm");
        cluster.restart_daemon("rm", how);
        fill(&cluster, "rm");
        try_submit(&cluster, "refused").fails(1, &["disk is nearly full", "free some space"]);
        cluster.write("go", "");
        cluster.heddle(["wait", "batch"]).ok();
    }
    assert_eq!((cluster.pids("web"), cluster.lines("ran").len()), (pids, 30));

    free(&cluster, "rm");
    try_submit(&cluster, "later").ok();
    cluster.heddle(["wait", "later"]).ok();
    assert_eq!(job_names(&cluster), ["batch", "later", "web"]);
    assert_eq!(cluster.path("rm/store/reserve").metadata().unwrap().len(), 8 << 20);
}

#[test]
fn on_a_full_disk_a_node_manager_and_its_keeper_can_be_restarted() {
    if !as_root() {
        return;
    }
    let mut cluster = Cluster::with_flags(0, &["--node-timeout", "1m"], &[]);
    give_own_disk(&cluster, "n1");
    cluster.add_node("n1", &["--health-interval", "100ms"]);
    cluster.submit("web", SERVICE);
    let pids = cluster.pids("web");

    for (how, with_keeper) in [(Signal::SIGTERM, false), (Signal::SIGKILL, false), (Signal::SIGKILL, true)] {
        fill(&cluster, "n1");
        cluster.stop_daemon("n1", how);
        if let Some(keeper) = cluster.keeper("n1").filter(|_| with_keeper) {
            signal(keeper, Signal::SIGKILL);
            until("the keeper to die", || !is_alive(keeper));
        }
        fill(&cluster, "n1");
        cluster.start_daemon("n1");
        await_problem(&cluster, "n1", "is full");
        assert_eq!(cluster.pids("web"), pids);
    }
    free(&cluster, "n1");
    assert_eq!(cluster.heddle(["run", "echo", "healed"]).ok(), "healed");
    assert!(pids.into_iter().all(is_alive));
}

#[test]
fn a_log_disk_that_has_just_filled_fails_no_task() {
    if !as_root() {
        return;
    }
    let mut cluster = Cluster::start(1);
    give_own_disk(&cluster, "logs");
    cluster.add_node("full", &["--log-dir", "logs", "--health-interval", "1h"]);
    assert_eq!(cluster.heddle(["run", "--set", "nodes=full", "echo", "before"]).ok(), "before");
    fill(&cluster, "logs");
    cluster.heddle(["run", "--tasks", "20", "echo", "after"]).ok();
    await_problem(&cluster, "full", "is full");
}

#[test]
fn while_its_writes_fail_the_resource_manager_renews_leases_and_acknowledges_nothing() {
    let mut cluster = Cluster::with_flags(1, &QUICK_LOSS, &[]);
    cluster.submit_writers("leased", "stateful = true\naffinity_wait = '0s'");
    let leased = cluster.stint("leased", 0, 0);
    cluster.submit("batch", &format!("command = '{AWAIT_GO}; echo once >> ran'"));
    cluster.pids("batch");
    set_writable(&cluster, "rm", false);

    // Unless some other write has found the fault first, this one is taken before it is known.
    let first = try_submit(&cluster, "first").fails(1, &["File too large"]);
    let was_taken = first.stderr.contains("the outcome is unknown");
    try_submit(&cluster, "second").fails(1, &["this was refused", "File too large"]);
    try_submit(&cluster, "first")
        .fails(1, &[if was_taken { "the outcome is unknown" } else { "was refused" }]);
    cluster.heddle(["kill", "leased"]).fails(1, &["this was refused"]);
    cluster.write("go", "");
    until("the task to end", || !cluster.lines("ran").is_empty());
    // Longer than the lease.
    thread::sleep(Duration::from_secs(3));
    cluster.assert_writing(&leased);
    assert!(!cluster.status("batch")["state"].as_str().unwrap().contains("succeeded"));

    // A node that cannot be welcomed back is not given up for that.
    cluster.stop_daemon("n1", Signal::SIGKILL);
    cluster.spawn_daemon("n1");
    until("the lease to run out", || is_frozen(leased.pid));
    thread::sleep(Duration::from_secs(2));

    set_writable(&cluster, "rm", true);
    cluster.heddle(["wait", "batch"]).ok();
    cluster.assert_writing(&leased);
    try_submit(&cluster, "third").ok();
    cluster.restart_daemon("rm", Signal::SIGKILL);
    let expected =
        ["batch", "first", "leased", "third"].into_iter().filter(|&name| was_taken || name != "first");
    assert_eq!(job_names(&cluster), Vec::from_iter(expected));
    assert_eq!(cluster.lines("ran"), ["once"]);
}

#[test]
fn while_its_writes_fail_a_node_is_unhealthy_and_its_tasks_run_on() {
    let cluster = Cluster::start(1);
    cluster.submit("web", SERVICE);
    let pids = cluster.pids("web");
    set_writable(&cluster, "n1", false);
    cluster.heddle(["pause", "web"]).ok();
    await_problem(&cluster, "n1", "File too large");
    cluster.heddle(["resume", "web"]).ok();

    set_writable(&cluster, "n1", true);
    cluster.until_node_is("n1", "running");
    assert_eq!(cluster.heddle(["run", "echo", "healed"]).ok(), "healed");
    assert_eq!(cluster.pids("web"), pids);
}

#[test]
fn a_resource_manager_that_starts_on_a_failing_disk_waits_for_it() {
    let mut cluster = Cluster::start(0);
    try_submit(&cluster, "old").ok();
    cluster.stop_daemon("rm", Signal::SIGKILL);
    // The limit leaves room for its pid. It does not apply to the pipe.
    let mut command = Command::new("prlimit");
    command.arg("--fsize=64:unlimited").arg(cluster.daemon_command("rm").get_program());
    command.args(["--data-dir", "rm", "--listen", "127.0.0.1:0"]).current_dir(cluster.path(""));
    let mut daemon = Killed(command.stderr(Stdio::piped()).spawn().unwrap());
    let mut log = daemon.0.stderr.take().unwrap();
    let mut read_until = |words: &str| {
        let (mut said, mut byte) = (String::new(), [0]);
        while !said.contains(words) {
            log.read_exact(&mut byte).unwrap_or_else(|_| panic!("it exited: {said}"));
            said.push(byte[0].into());
        }
    };
    read_until("File too large");
    let unlimited = Rlimit { current: None, maximum: None };
    prlimit(Some(Pid::from_child(&daemon.0)), Resource::Fsize, unlimited).unwrap();
    read_until("resource manager is ready");
    assert_eq!(job_names(&cluster), ["old"]);
}

struct Killed(std::process::Child);

impl Drop for Killed {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
