//! Taking nodes out of service, as an operator would.

mod commands;
mod deadlines;
mod holds;
mod hosts;
mod logs;
mod services;
mod state;

use std::fs;

use integration_tests::{Cluster, Run, eventually, is_alive, signal, until};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::pid;

/// A drain that spent a retry or an attempt would end this job.
const FRAGILE: &str = "cpus = 0.1\nretry.count = 0\nmaster.attempts = 1";
/// A task that no drain moves.
const SLEEPER: &str = "cpus = 0.1\ncommand = ['sleep', '999']";

/// Waits for a node's drain to have this status, and gives it.
#[track_caller]
fn until_status(cluster: &Cluster, node: &str, status: &str) -> Value {
    until_drain(cluster, node, status, |drain| drain["status"] == status)
}

/// Waits for a node's drain to say this of a job that it waits for, and gives it.
#[track_caller]
fn until_blocked(cluster: &Cluster, node: &str, words: &str) -> Value {
    until_drain(cluster, node, words, |drain| {
        let mut blockers = drain["blockers"].as_array().into_iter().flatten();
        blockers.any(|blocker| blocker["what"].as_str().unwrap().contains(words))
    })
}

#[track_caller]
fn until_drain(cluster: &Cluster, node: &str, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
    let what = format!("the drain of {node} to show `{what}`");
    eventually(&what, || Some(cluster.node(node)["drain"].take()).filter(&holds))
}

/// Starts `drain --wait`, and waits until it shows these words.
#[track_caller]
fn drain_until(cluster: &Cluster, arguments: &[&str], words: &str) -> Run {
    let mut drain = cluster.background([&["drain", "--wait"], arguments].concat());
    until(&format!("the drain to show `{words}`"), || {
        assert!(!drain.has_ended(), "{}{}", drain.stdout(), drain.stderr());
        drain.stderr().contains(words)
    });
    drain
}

/// Ends every process of a node, as a power cut would.
pub fn switch_off(cluster: &mut Cluster, node: &str) {
    let keeper = cluster.keeper(node);
    cluster.stop_daemon(node, Signal::SIGKILL);
    if let Some(keeper) = keeper {
        signal(keeper, Signal::SIGTERM);
        until("the keeper to stop", || !is_alive(keeper));
    }
}

/// Lets writers finish stopping.
fn stop_lingering(cluster: &Cluster) {
    fs::remove_file(cluster.path("linger")).unwrap();
}

/// The node of each of a job's tasks.
fn places(cluster: &Cluster, job: &str) -> Value {
    cluster.status(job)["tasks"].as_array().unwrap().iter().map(|task| task["node"].clone()).collect()
}

#[test]
fn ten_tasks_and_their_master_leave_once_and_with_no_process_behind() {
    let mut cluster = Cluster::start(1);
    cluster.submit_writers("web", &format!("tasks = 10\n{FRAGILE}"));
    let old = Vec::from_iter((0..10).map(|index| cluster.stint("web", index, 0)));
    let master = pid(&cluster.status("web")["master"]["pid"]);
    cluster.add_node("n2", &[]);

    assert_eq!(cluster.heddle(["drain", "n1", "--wait"]).ok(), "n1 decommissioned");
    assert!(!is_alive(master) && !old.iter().any(|stint| is_alive(stint.pid)));
    let new = Vec::from_iter(old.iter().map(|stint| cluster.stint_after(stint)));
    assert!(new.iter().all(|stint| stint.node == "n2" && is_alive(stint.pid)));
    let status = cluster.status("web");
    assert_eq!(json!([status["state"], status["master"]["node"]]), json!(["running", "n2"]));
    assert_eq!(cluster.stints("web").len(), 20);
}
