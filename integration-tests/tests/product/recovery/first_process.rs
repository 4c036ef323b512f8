//! `heddle-nm` as pid 1, as in Docker. A namespace of pids stands in for the container.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    process::Command,
};

use integration_tests::{Cluster, Outcome, Stint, as_root, eventually, install, is_alive, signal, until};
use nix::sys::signal::Signal;

use super::NO_LOSS;

/// The node's data folder has another name, since the harness must not take the pids in it for ours.
const NODE: &str = "boxed";
const CONFIG: &str = "boxed.toml";
const JOB: &str = "stateful = true\nretry.count = 0\nstop_grace = '1h'\nmaster.labels.masters = 'yes'";

fn define_container() -> Cluster {
    let mut cluster = Cluster::with_flags(0, &NO_LOSS, &[]);
    install(&cluster.path(""));
    cluster.write(CONFIG, "cpus = 4");
    let mut command = Command::new("unshare");
    command.args(["--pid", "--mount-proc", "--kill-child"]).arg(cluster.path("heddle-nm"));
    command.args([
        "--join=rm/join.toml",
        "--data-dir=data",
        "--watch-limits",
        "--name",
        NODE,
        "--config",
        CONFIG,
    ]);
    command.current_dir(cluster.path("")).env_clear().env("PATH", "/usr/bin:/bin");
    cluster.define_node(NODE, &[]);
    *cluster.daemon_command(NODE) = command;
    cluster
}

/// With a task in the container, whose master is elsewhere.
fn start_container() -> (Cluster, Stint) {
    let mut cluster = define_container();
    cluster.start_daemon(NODE);
    cluster.add_node("n2", &["--label", "masters=yes", "--cpus", "0.5"]);
    cluster.submit_writers("web", JOB);
    let task = cluster.stint("web", 0, 0);
    (cluster, task)
}

fn children(pid: i32) -> Vec<i32> {
    let listed = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
    listed.split_whitespace().map(|child| child.parse().unwrap()).collect()
}

fn first_process(cluster: &Cluster) -> i32 {
    children(cluster.daemon(NODE).pid())[0]
}

/// The child of `parent` that has this argument.
fn child_with(parent: i32, argument: &str) -> i32 {
    let has_it = |pid: &i32| {
        fs::read_to_string(format!("/proc/{pid}/cmdline"))
            .is_ok_and(|line| line.split('\0').any(|it| it == argument))
    };
    eventually(&format!("a process with {argument}"), || children(parent).into_iter().find(has_it))
}

fn node_manager(cluster: &Cluster) -> i32 {
    child_with(first_process(cluster), CONFIG)
}

fn until_said(cluster: &Cluster, words: &str, times: usize) {
    until(&format!("`{words}` {times} times"), || {
        cluster.daemon(NODE).stderr().matches(words).count() >= times
    });
}

fn end_of(cluster: &mut Cluster) -> Outcome {
    until("the container to end", || !is_alive(cluster.daemon(NODE).pid()));
    cluster.stop_daemon(NODE, Signal::SIGKILL)
}

#[test]
fn the_node_manager_and_the_keeper_can_die_or_be_upgraded_under_a_task() {
    if !as_root() {
        return;
    }
    let (cluster, task) = start_container();
    signal(child_with(node_manager(&cluster), "--keeper"), Signal::SIGKILL);
    until_said(&cluster, "the keeper has gone", 1);
    signal(node_manager(&cluster), Signal::SIGKILL);
    until_said(&cluster, "connected to the resource manager", 2);
    signal(node_manager(&cluster), Signal::SIGTERM);
    until_said(&cluster, "connected to the resource manager", 3);

    fs::rename(cluster.path("heddle-nm"), cluster.path("next")).unwrap();
    let upgrade = cluster.write("heddle-nm", "#!/bin/sh\necho upgraded >&2\nexec ./next \"$@\"");
    fs::set_permissions(upgrade, Permissions::from_mode(0o755)).unwrap();
    signal(first_process(&cluster), Signal::SIGHUP);
    until_said(&cluster, "upgraded", 1);
    until_said(&cluster, "connected to the resource manager", 4);
    cluster.assert_writing(&task);
    assert_eq!(cluster.stints("web").len(), 1);

    // The task is an orphan of the first keeper.
    cluster.heddle(["kill", "web"]).ok();
    until("every zombie to be reaped", || children(first_process(&cluster)).into_iter().all(is_alive));
}

#[test]
fn a_refusal_ends_the_container_once_it_has_no_task() {
    if !as_root() {
        return;
    }
    let mut empty = define_container();
    empty.write("rm/join.toml", "nonsense");
    empty.spawn_daemon(NODE);
    end_of(&mut empty).fails(1, &["join.toml"]);

    let (mut cluster, task) = start_container();
    cluster.write(CONFIG, "colour = 1");
    signal(first_process(&cluster), Signal::SIGHUP);
    until_said(&cluster, "colour", 3);
    cluster.assert_writing(&task);
    signal(child_with(first_process(&cluster), "--keeper"), Signal::SIGTERM);
    end_of(&mut cluster).fails(2, &["boxed.toml:1"]);
}

#[test]
fn a_stop_gives_tasks_their_grace_and_tells_the_cluster() {
    if !as_root() {
        return;
    }
    let (mut cluster, task) = start_container();
    cluster.write("linger", "");
    signal(first_process(&cluster), Signal::SIGTERM);
    cluster.until_node_is(NODE, "unhealthy");
    assert_eq!(cluster.status("web")["tasks"][0]["pid"], task.pid);
    fs::remove_file(cluster.path("linger")).unwrap();
    end_of(&mut cluster).ok();
    cluster.status_when("web", |status| status["tasks"][0]["reason"] == "node_lost");

    cluster.start_daemon(NODE);
    cluster.assert_writing(&cluster.heir_of(&task));
}

#[test]
fn a_stop_with_no_node_manager_still_sends_tasks_sigterm() {
    if !as_root() {
        return;
    }
    let (mut cluster, _) = start_container();
    let polite = "command = 'trap \"echo bye > said; exit\" TERM; echo hello > said; sleep 1000 & wait'";
    cluster.submit("polite", &format!("{polite}\n{JOB}"));
    until("the task to start", || cluster.lines("said") == ["hello"]);
    cluster.write(CONFIG, "colour = 1");
    signal(first_process(&cluster), Signal::SIGHUP);
    until_said(&cluster, "colour", 1);
    signal(first_process(&cluster), Signal::SIGTERM);
    end_of(&mut cluster).ok();
    assert_eq!(cluster.lines("said"), ["bye"]);
}

#[test]
fn a_container_that_is_killed_and_started_again_has_rebooted() {
    if !as_root() {
        return;
    }
    let (mut cluster, task) = start_container();
    signal(first_process(&cluster), Signal::SIGKILL);
    end_of(&mut cluster);
    cluster.start_daemon(NODE);
    // With no retries, an exit that was merely unknown would fail the job.
    cluster.assert_writing(&cluster.heir_of(&task));
    assert_eq!(cluster.status("web")["tasks"][0]["reason"], "node_lost");
}

#[test]
fn what_ran_in_a_stopped_container_is_replaced_with_no_wait_for_the_node_timeout() {
    if !as_root() {
        return;
    }
    let mut cluster = define_container();
    cluster.start_daemon(NODE);
    let tasks = [("plain", ""), ("spared", "stateful = true\nstandbys = 1")].map(|(name, lines)| {
        cluster.submit_writers(name, &format!("retry.count = 0\nmaster.attempts = 1\n{lines}"));
        cluster.stint(name, 0, 0)
    });
    cluster.add_node("n2", &[]);
    let standby = cluster.stint("spared", 0, 1);
    signal(first_process(&cluster), Signal::SIGTERM);
    end_of(&mut cluster).ok();
    let [plain, spared] = tasks.map(|old| cluster.stint_after(&old));
    assert_eq!([plain.node, spared.node], ["n2"; 2]);
    assert_eq!(spared.origin, standby.origin);
    cluster.assert_orderly("spared");
}
