//! `heddle move` and `heddle restart`.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
};

use integration_tests::{Cluster, Run, Stint, as_root, host_has, is_alive, signal, until};
use nix::{
    mount::{MsFlags, mount},
    sys::signal::Signal,
};
use serde_json::{Value, json};

use crate::state::{QUICK_LOSS, folders};

const STORE: &str = "stateful = true\nmin_uptime = '0s'";
/// With no retries, a move or a restart that spent one would end the job.
const FRAGILE: &str = "retry.count = 0";

/// Runs `kv` and its master on n1, which is so far the only node.
fn start_store(cluster: &Cluster) -> Stint {
    cluster.submit_writers("kv", &format!("{STORE}\n{FRAGILE}"));
    cluster.stint("kv", 0, 0)
}

fn shell(cluster: &Cluster, script: &str) -> String {
    cluster.heddle(["exec", "kv", "--", "bash", "-ec", &format!("cd $HEDDLE_STATE_DIR; {script}")]).ok()
}

#[track_caller]
fn until_latest_action_says(cluster: &Cluster, words: &str) -> Value {
    cluster.status_when("kv", |status| {
        let latest = status["actions"].as_array().unwrap().iter().max_by_key(|action| action["id"].as_u64());
        latest.is_some_and(|action| action["message"].as_str().unwrap().contains(words))
    })
}

/// Begins a move, which gets no further than stopping the task until `linger` is removed.
fn begin_move(cluster: &Cluster, to: &str, flags: &[&str]) -> Run {
    cluster.write("linger", "");
    let moving = cluster.background([&["move", "kv", "--to", to, "--wait"], flags].concat());
    until_latest_action_says(cluster, "stopping task 0");
    moving
}

/// Lets such a move go on to its copy, in which it is then held by its source being stopped.
fn stall_in_copy(cluster: &Cluster, from: &str, to: &str) {
    cluster.signal_daemon(to, Signal::SIGSTOP);
    fs::remove_file(cluster.path("linger")).unwrap();
    until_latest_action_says(cluster, "copying its state");
    cluster.signal_daemon(from, Signal::SIGSTOP);
    cluster.signal_daemon(to, Signal::SIGCONT);
    until("the copy to begin", || partial_copies(cluster, to) == 1);
}

fn partial_copies(cluster: &Cluster, node: &str) -> usize {
    fs::read_dir(cluster.path(node).join("state/.scratch")).map_or(0, Iterator::count)
}

fn copies_exactly(mut cluster: Cluster) {
    let first = start_store(&cluster);
    cluster.add_node("n2", &[]);
    shell(
        &cluster,
        "mkdir -p tree/empty tree/locked; cd tree; head -c 3000000 /dev/urandom > locked/large
         ln locked/large again; ln -s /etc/passwd outside; ln -s nowhere dangling; mkfifo pipe
         truncate -s 1G sparse; echo x > $'odd \\n name'; touch -d 2001-02-03 again
         chmod 751 again; chmod 400 sparse; chmod 500 locked",
    );
    let describe = "cd tree; find . -printf '%p %y %m %n %U %T@ %l\\n' | sort; cat again odd* | md5sum
                    stat -c '%s %b' sparse; stat -c %a ..";
    let before = shell(&cluster, describe);

    let request = ["move", "kv", "--to", "n2", "--key", "once", "--wait", "--json"];
    let action = cluster.heddle(request).json();
    let second = cluster.heir_of(&first);
    assert_eq!((&*second.node, shell(&cluster, describe)), ("n2", before));
    assert_eq!(cluster.heddle(request).json(), action);
    assert_eq!(folders(&cluster, "kv"), ["n1 aside", "n2"]);

    cluster.heddle(["move", "kv", "--to", "any", "--wait"]).ok();
    let third = cluster.heir_of(&second);
    // Even now, the same key moves nothing.
    assert_eq!(cluster.heddle(request).json(), action);
    let status = cluster.status("kv");
    let task = &status["tasks"][0];
    assert_eq!(json!([task["pid"], task["state_node"], task["restarts"]]), json!([third.pid, "n1", 2]));
    assert_eq!(status["metrics"]["failed-containers"], 0);
    cluster.heddle(["state", "delete", "kv", "--set-aside"]).fails(0, &["deleted 2 folders"]);
}

#[test]
fn a_move_copies_the_state_exactly_once_and_spends_no_retry() {
    copies_exactly(Cluster::start(1));
}

#[test]
fn a_move_copies_it_without_root_too() {
    copies_exactly(Cluster::unprivileged(1, &[]));
}

#[test]
fn a_move_outlives_its_master_and_the_resource_manager() {
    let mut cluster = Cluster::with_flags(1, &["--node-timeout", "1m"], &[]);
    cluster.add_node("masters", &["--label", "masters=yes", "--cpus", "0.5"]);
    cluster.submit_writers("kv", &format!("{STORE}\n{FRAGILE}\nmaster.labels.masters = 'yes'"));
    let mut task = cluster.stint("kv", 0, 0);
    cluster.add_node("n2", &[]);
    for (kills_master, in_copy) in [(true, false), (true, true), (false, false), (false, true)] {
        let (from, to) = if task.node == "n1" { ("n1", "n2") } else { ("n2", "n1") };
        let moving = begin_move(&cluster, to, &[]);
        if in_copy {
            stall_in_copy(&cluster, from, to);
        }
        if kills_master {
            let master = cluster.status("kv")["master"]["pid"].clone();
            signal(crate::pid(&master), Signal::SIGKILL);
            until("the master to die", || !is_alive(crate::pid(&master)));
        } else {
            cluster.restart_daemon("rm", Signal::SIGKILL);
        }
        let _ = fs::remove_file(cluster.path("linger"));
        cluster.signal_daemon(from, Signal::SIGCONT);
        moving.finish().ok();
        task = cluster.heir_of(&task);
        assert_eq!(task.node, to);
    }
    assert_eq!(cluster.stints("kv").len(), 5);
}

#[test]
fn a_move_that_fails_leaves_the_task_on_its_node_with_its_state() {
    let mut cluster = Cluster::with_flags(1, &["--node-timeout", "4s"], &[]);
    for node in ["n1", "n2", "full", "hooked"] {
        symlink("/bin/bash", cluster.path(format!("bash-{node}"))).unwrap();
    }
    cluster.submit_writers_under("./bash-${HEDDLE_NODE}", "kv", &format!("{STORE}\n{FRAGILE}"));
    let first = cluster.stint("kv", 0, 0);
    let hook = cluster.write("hook", "#!/bin/sh\necho not today; exit 1");
    fs::set_permissions(hook, fs::Permissions::from_mode(0o755)).unwrap();
    cluster.add_node("hooked", &["--job-start-hook", "./hook"]);
    cluster.add_node("full", &["--cpus", "1"]);
    cluster.add_node("bashless", &[]);
    cluster.add_node("n2", &[]);
    cluster.submit("filler", "nodes = ['full']\ncommand = ['sleep', '999']");
    cluster.pids("filler");

    // These fail before the task is touched.
    let attempt = |to, timeout| cluster.heddle(["move", "kv", "--to", to, "--wait", "--timeout", timeout]);
    attempt("full", "200ms").fails(1, &["task 0 stays as it was", "full had no room"]);
    attempt("hooked", "1m").fails(1, &["task 0 stays as it was", "not today"]);
    assert_eq!(cluster.pids("kv"), [first.pid]);

    attempt("bashless", "1m").fails(1, &["could not start", "bash-bashless"]);
    let mut task = cluster.heir_of(&first);

    for is_back_in_time in [true, false] {
        let moving = begin_move(&cluster, "n2", &[]);
        stall_in_copy(&cluster, "n1", "n2");
        cluster.stop_daemon("n2", Signal::SIGKILL);
        cluster.signal_daemon("n1", Signal::SIGCONT);
        if !is_back_in_time {
            cluster.until_node_is("n2", "lost");
        }
        cluster.start_daemon("n2");
        moving.finish().fails(1, &["task 0 stays as it was", "on n2 was lost"]);
        task = cluster.heir_of(&task);
        until("the partial copy to go", || partial_copies(&cluster, "n2") == 0);
    }
    assert!(cluster.stints("kv").iter().all(|stint| stint.node == "n1"));
    assert_eq!(folders(&cluster, "kv"), ["bashless aside", "n1"]);
    assert_eq!(cluster.status("kv")["metrics"]["failed-container-placements-actions"], 5);
}

#[test]
fn a_move_to_a_disk_that_is_too_small_fails_and_leaves_nothing_there() {
    let mut cluster = Cluster::start(1);
    let disk = cluster.path("disk");
    fs::create_dir(&disk).unwrap();
    let mounted = || mount(Some("tmpfs"), &disk, Some("tmpfs"), MsFlags::empty(), Some("size=72m")).is_ok();
    if !as_root() || !host_has("the right to mount", mounted()) {
        return;
    }
    let first = start_store(&cluster);
    cluster.add_node("n2", &["--state-dir", "disk"]);
    shell(&cluster, "head -c 40000000 /dev/zero | tr '\\0' x > large");
    cluster.heddle(["move", "kv", "--to", "n2", "--wait"]).fails(1, &["stays as it was", "cannot store it"]);
    assert_eq!(cluster.heir_of(&first).node, "n1");
    assert_eq!(shell(&cluster, "wc -c < large; rm large"), "40000000");
    let used = || rustix::fs::statvfs(&disk).map(|disk| disk.f_blocks - disk.f_bfree).unwrap();
    until("the partial copy to go", || used() == 0);
    cluster.heddle(["move", "kv", "--to", "n2", "--wait"]).ok();
}

#[test]
fn a_move_whose_source_is_lost_on_the_way_goes_on_only_by_force() {
    for flags in [&[][..], &["--force"]] {
        let mut cluster = Cluster::with_flags(1, &QUICK_LOSS, &[]);
        cluster.add_node("masters", &["--label", "masters=yes", "--cpus", "0.5"]);
        cluster.submit_writers("kv", &format!("{STORE}\nmaster.labels.masters = 'yes'"));
        let first = cluster.stint("kv", 0, 0);
        cluster.add_node("n2", &[]);
        let moving = begin_move(&cluster, "n2", flags);
        cluster.signal_daemon("n1", Signal::SIGSTOP);
        fs::remove_file(cluster.path("linger")).unwrap();
        if flags.is_empty() {
            moving.finish().fails(1, &["task 0 stays as it was"]);
            cluster.signal_daemon("n1", Signal::SIGCONT);
            assert_eq!(cluster.heir_of(&first).node, "n1");
        } else {
            moving.finish().ok();
            assert!(cluster.stint_after(&first).began_empty());
            cluster.event("state_left_behind");
        }
    }
}

#[test]
fn an_impossible_move_is_refused_with_its_reason() {
    let mut cluster = Cluster::start(0);
    cluster.add_node("n1", &["--label", "disk=ssd", "--cpus", "16"]);
    let service = |name, lines: &str| {
        cluster.submit(name, &format!("command = ['sleep', '999']\n{lines}"));
        cluster.pids(name)
    };
    let before = service("kv", "kind = 'service'\nstateful = true\nlabels.disk = 'ssd'\ncpus = 2");
    service("pinned", "kind = 'service'\nnodes = ['n1']");
    service("everywhere", "kind = 'system'\ncpus = 0.1");
    service("paused", "kind = 'service'");
    cluster.heddle(["pause", "paused"]).ok();
    cluster.heddle(["run", "--name", "ended", "true"]).ok();
    cluster.add_node("plain", &[]);
    cluster.add_node("small", &["--label", "disk=ssd", "--cpus", "1"]);
    cluster.submit(
        "spread",
        "kind = 'service'\ncommand = ['sleep', '999']\ntasks = 3\nmax_per_node = 1\ncpus = 0.1",
    );
    cluster.pids("spread");
    let neighbour = cluster.status("spread")["tasks"][1]["node"].as_str().unwrap().to_owned();
    for (arguments, reason) in [
        ("kv --to nowhere", "there is no such node"),
        ("kv --to plain", "plain lacks the labels"),
        ("kv --to small", "small is too small"),
        ("kv --to any", "no other node could take it"),
        ("kv --to standby", "it has none"),
        ("kv --task 1 --to plain", "has no task 1"),
        ("pinned --to plain", "it is pinned to its node"),
        ("everywhere --task 0 --to plain", "a system task belongs to its node"),
        ("paused --to plain", "the job is paused"),
        ("ended --to plain", "has ended"),
        (&format!("spread --task 0 --to {neighbour}"), "max_per_node"),
    ] {
        cluster.heddle(["move"].into_iter().chain(arguments.split(' '))).fails(1, &[reason]);
    }
    assert_eq!((cluster.pids("kv"), &cluster.status("kv")["actions"]), (before, &json!([])));
}

#[test]
fn restarts_keep_state_and_stay_within_max_unavailable() {
    let cluster = Cluster::start(2);
    // Once there is a file called `slow`, a run is up only when the test says so.
    let check = "health.command = '[ ! -e slow -o -e up-$HEDDLE_EPOCH ]'\nhealth.interval = '100ms'";
    cluster.submit_writers(
        "kv",
        &format!("stateful = true\ntasks = 3\nmax_unavailable = 2\n{FRAGILE}\n{check}"),
    );
    let mut tasks = [0, 1, 2].map(|index| cluster.stint("kv", index, 0));
    for flags in [&[][..], &["--force"]] {
        cluster.heddle([&["restart", "kv", "--task", "1", "--wait"], flags].concat()).ok();
        let next = cluster.heir_of(&tasks[1]);
        assert_eq!(next.node, tasks[1].node);
        tasks[1] = next;
    }
    assert_eq!(cluster.stints("kv").len(), 5);

    let pass = |stint: &Stint| drop(cluster.write(format!("up-{}", stint.epoch), ""));
    tasks.iter().for_each(pass);
    cluster.write("slow", "");
    cluster.status_when("kv", |status| status["roles"][0]["ready"] == 3);
    let restarting = cluster.background(["restart", "kv", "--wait"]);
    let (first, second) = (cluster.heir_of(&tasks[0]), cluster.heir_of(&tasks[1]));
    until_latest_action_says(&cluster, "of 3 restarted");
    (0..5).for_each(|_| cluster.assert_writing(&tasks[2]));
    assert_eq!(cluster.stints("kv").len(), 7);
    pass(&second);
    let third = cluster.heir_of(&tasks[2]);
    [first, third].iter().for_each(pass);
    restarting.finish().ok();
    assert_eq!(cluster.status("kv")["metrics"]["failed-containers"], 0);
}
