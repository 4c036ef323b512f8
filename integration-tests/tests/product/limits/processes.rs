//! All of a task's processes end with it, and no others do.

use std::{
    fs,
    os::unix::fs::symlink,
    time::{Duration, Instant},
};

use integration_tests::{eventually, is_alive, signal, until};
use nix::sys::signal::Signal;

use super::{
    assert_ended,
    node::{Mode, Node, Victim},
};
use crate::AWAIT_GO;

/// Starts a child in its own session, an orphan, and one that ignores SIGTERM. All hold standard output open.
const ESCAPE: &str = r#"
    setsid sh -c 'echo $$ >>$HEDDLE_JOB_NAME; exec sleep 999' &
    (setsid sh -c 'echo $$ >>$HEDDLE_JOB_NAME; exec sleep 999' &)
    sh -c 'trap "" TERM; echo $$ >>$HEDDLE_JOB_NAME; exec sleep 999' &
"#;

in_each_mode!(cgroups and watched:
    no_child_outlives_its_task,
    healthy_tasks_are_left_alone,
    a_process_stopped_before_its_exec_does_not_hold_up_the_keeper,
);
in_each_mode!(cgroups: no_child_outlives_an_adopted_task, a_fork_loop_stops_at_the_process_limit);

fn no_child_outlives_its_task(mode: Mode) {
    let Some(node) = Node::start(mode) else { return };
    assert_children_end(node, |_| (), "exited", Some(0));
}

fn no_child_outlives_an_adopted_task(mode: Mode) {
    let Some(node) = Node::start(mode) else { return };
    assert_children_end(node, |node| node.crash(Victim::Keeper, |_| ()), "exit_unknown", None);
}

/// One job is killed, and the other exits, for this `reason`.
fn assert_children_end(mut node: Node, first: impl FnOnce(&mut Node), reason: &str, code: Option<i64>) {
    // Longer than any test waits: the children get no grace once their parent has gone.
    let grace = "stop_grace = '1h'";
    node.script("killed", grace, &format!("{ESCAPE} sleep 999"));
    node.script("exits", grace, &format!("{ESCAPE} {AWAIT_GO}"));
    let [killed, exits] = ["killed", "exits"].map(|job| node.recorded(job, 3));
    first(&mut node);

    assert!(killed.iter().copied().all(is_alive));
    node.heddle(["kill", "killed"]).ok();
    assert!(!killed.into_iter().any(is_alive));
    assert!(exits.iter().copied().all(is_alive));
    node.write("go", "");
    node.heddle(["wait", "exits"]);
    assert!(!exits.into_iter().any(is_alive));
    assert_ended(&node.ended("exits"), reason, code);
    until("the idle node to remove its cgroups", || node.groups().is_empty());
}

fn healthy_tasks_are_left_alone(mode: Mode) {
    let Some(node) = Node::start(mode) else { return };
    // The gate is a lock, so that waiting costs nothing. The sleep then outlasts each of the keeper's timers.
    let gate = fs::File::create(node.path("gate")).unwrap();
    gate.lock().unwrap();
    let script = "echo $$ >>started; flock -s 0 <gate; sleep 3";
    node.script("sleepers", "tasks = 50\ncpus = 0.01\nmemory = '16MiB'", script);
    node.recorded("started", 50);
    gate.unlock().unwrap();
    node.heddle(["wait", "sleepers"]).ok();
    assert_eq!(node.lines("started").len(), 50);
}

fn a_fork_loop_stops_at_the_process_limit(mode: Mode) {
    let Some(node) = Node::with_flags(mode, &["--process-limit", "20"]) else { return };
    node.script("forks", "", "i=0; while [ $i -lt 100 ]; do sleep 999 & echo $! >>forked; i=$((i+1)); done");
    node.heddle(["wait", "forks"]).fails(1, &["--process-limit is 20"]);
    let forked = node.recorded("forked", 1);
    // The shell is the twentieth.
    assert_eq!(forked.len(), 19);
    assert!(!forked.into_iter().any(is_alive));

    node.script("next", "", "exit 3");
    let next = node.heddle(["wait", "next"]).fails(1, &["code 3"]);
    assert!(!next.stderr.contains("--process-limit"), "{next:?}");
}

fn a_process_stopped_before_its_exec_does_not_hold_up_the_keeper(mode: Mode) {
    let Some(node) = Node::start(mode) else { return };
    // Searching this PATH, which comes after the change of account, takes seconds.
    for link in 0..30 {
        symlink(format!("{}{}", "./".repeat(2000), link + 1), node.path(link.to_string())).unwrap();
    }
    node.submit("slow", &format!("command = ['absent']\nenv.PATH = '{}'", "0:".repeat(10_000)));
    let (keeper, folder) = (node.keeper("n1").unwrap(), node.path("").canonicalize().unwrap());
    let link = |pid: &str, name: &str| fs::read_link(format!("/proc/{pid}/{name}")).ok();
    let is_starting = |pid: &&str| {
        link(pid, "cwd").as_ref() == Some(&folder) && link(pid, "exe") == link(&keeper.to_string(), "exe")
    };
    let child = eventually("the keeper's child", || {
        let children = fs::read_to_string(format!("/proc/{keeper}/task/{keeper}/children")).unwrap();
        children.split_whitespace().find(is_starting)?.parse().ok()
    });

    let stopped = Instant::now();
    signal(child, Signal::SIGSTOP);
    until("the child to be killed", || !is_alive(child));
    assert!(stopped.elapsed() < Duration::from_secs(5), "only the limit on any slow start freed the keeper");
    node.heddle(["wait", "slow"]).fails(1, &["stopped as it started"]);
    node.heddle(["run", "true"]).ok();
    assert_eq!(node.keeper("n1"), Some(keeper));
}
