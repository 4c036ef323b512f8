//! Timeouts, and nodes that stop answering.

use std::time::{Duration, Instant};

use super::*;
use crate::state::QUICK_LOSS;

/// One node, with a master and a service that has nowhere else to go. Gives the job's id.
fn stuck() -> (Cluster, String) {
    let cluster = Cluster::start(1);
    let job = cluster.submit_writers("web", FRAGILE);
    cluster.stint("web", 0, 0);
    (cluster, job)
}

fn seconds_left(cluster: &Cluster) -> i64 {
    cluster.node("n1")["drain"]["remaining_seconds"].as_i64().unwrap()
}

#[test]
fn a_stuck_drain_names_its_blockers_and_keeps_its_deadline_across_a_crash() {
    let (mut cluster, job) = stuck();
    let (task, began) = (cluster.stint("web", 0, 0), Instant::now());
    let waiting = drain_until(&cluster, &["n1", "--timeout", "8s"], "admin/web (j1): its master");
    let drain = until_blocked(&cluster, "n1", "task 0: not yet moved");
    let what = drain["blockers"][0]["what"].as_str().unwrap();
    assert!(what.starts_with("its master: not yet moved (") && what.matches("needs").count() == 1, "{what}");
    assert_eq!(drain["jobs"], json!([job]));

    until("half the time to pass", || seconds_left(&cluster) < 4);
    cluster.restart_daemon("rm", Signal::SIGKILL);
    assert!(seconds_left(&cluster) < 4);
    waiting.finish().fails(1, &["the drain of n1 cut short 2 containers"]);
    assert!(began.elapsed() >= Duration::from_secs(8) && !is_alive(task.pid));

    // That cost the job neither its one attempt nor a retry.
    cluster.heddle(["undrain", "n1"]).ok();
    assert_eq!(cluster.stint_after(&task).node, "n1");
    cluster.status_when("web", |status| status["tasks"][0]["reason"] == "drained");
}

#[test]
fn calling_a_drain_off_restores_all_of_the_node_and_disturbs_nothing() {
    let (mut cluster, _) = stuck();
    let (task, master) = (cluster.stint("web", 0, 0), cluster.status("web")["master"].take());
    let waiting = drain_until(&cluster, &["n1", "--timeout", "1h"], "wait_container");
    cluster.submit("rest", "cpus = 3.9\ncommand = ['touch', 'ran']");
    cluster.restart_daemon("rm", Signal::SIGKILL);
    until_blocked(&cluster, "n1", "task 0: not yet moved");
    assert!(!cluster.path("ran").exists());

    assert_eq!(cluster.heddle(["undrain", "n1"]).ok(), "n1 running");
    waiting.finish().fails(1, &["the drain of n1 was called off"]);
    cluster.heddle(["wait", "rest"]).ok();
    cluster.assert_writing(&task);
    assert_eq!((&cluster.status("web")["master"], cluster.stints("web").len()), (&master, 1));
    cluster.restart_daemon("rm", Signal::SIGKILL);
    assert_eq!(cluster.node("n1")["drain"], json!(null));
}

#[test]
fn a_timeout_can_be_changed_and_counts_from_the_first_order() {
    let (cluster, _) = stuck();
    let task = cluster.stint("web", 0, 0);
    let order = |timeout| cluster.heddle(["drain", "n1", "--timeout", timeout]).ok();
    order("1h");
    until("two seconds to pass", || seconds_left(&cluster) < 3598);
    order("2h");
    assert!((7000..7198).contains(&seconds_left(&cluster)));
    order("never");
    assert_eq!(seconds_left(&cluster), -1);
    cluster.assert_writing(&task);

    // That time is already past. The task still has its grace.
    cluster.write("linger", "");
    assert!(order("1s").starts_with("n1 draining: timeout"));
    let drain = until_blocked(&cluster, "n1", "task 0: being stopped");
    assert_eq!(json!([drain["status"], drain["remaining_seconds"]]), json!(["timeout", 0]));
    assert!(is_alive(task.pid));
    stop_lingering(&cluster);
    assert_eq!(until_status(&cluster, "n1", "decommissioned")["killed"], 2);
    assert!(!is_alive(task.pid));
}

#[test]
fn the_drain_of_a_silent_node_ends_when_it_is_lost_and_its_tasks_die_when_it_wakes() {
    let mut cluster = Cluster::with_flags(1, &QUICK_LOSS, &[]);
    cluster.submit("batch", SLEEPER);
    let old = cluster.pids("batch")[0];
    cluster.add_node("n2", &[]);
    cluster.signal_daemon("n1", Signal::SIGSTOP);
    let ended = cluster.heddle(["drain", "n1", "--wait"]).fails(1, &["the drain of n1 cut short"]);
    assert!(
        String::from_utf8_lossy(&ended.stdout).contains("it is lost, so its latest logs were not fetched")
    );
    until("the task to run elsewhere", || places(&cluster, "batch") == json!(["n2"]));

    cluster.signal_daemon("n1", Signal::SIGCONT);
    until("the old copy to be killed", || !is_alive(old));
    assert_eq!(cluster.node("n1")["state"], "decommissioned");
}

#[test]
fn a_node_that_dies_as_it_drains_or_has_died_already_is_decommissioned() {
    let mut cluster = Cluster::with_flags(1, &QUICK_LOSS, &[]);
    cluster.submit("batch", SLEEPER);
    cluster.pids("batch");
    cluster.add_node("n2", &[]);
    let waiting = drain_until(&cluster, &["n1"], "batch work");
    until("the master to have left", || cluster.node("n1")["containers"] == 1);
    switch_off(&mut cluster, "n1");
    waiting.finish().fails(1, &["it is away", "cut short 1 container\n"]);

    switch_off(&mut cluster, "n2");
    cluster.until_node_is("n2", "lost");
    assert!(cluster.heddle(["drain", "n2", "--wait"]).ok().starts_with("n2 decommissioned"));
}

#[test]
fn a_node_manager_that_restarts_as_it_drains_carries_on() {
    let mut cluster = Cluster::start(1);
    cluster.submit_writers("web", FRAGILE);
    let old = cluster.stint("web", 0, 0);
    cluster.stop_daemon("n1", Signal::SIGTERM);
    let waiting = drain_until(&cluster, &["n1"], "its node manager was stopped");
    cluster.add_node("n2", &[]);
    cluster.start_daemon("n1");
    waiting.finish().ok();
    assert!(!is_alive(old.pid) && cluster.stint_after(&old).node == "n2");
}

#[test]
fn a_task_that_has_ended_is_not_shown_as_running_while_its_job_has_no_master() {
    let cluster = Cluster::start(1);
    cluster.submit("web", "kind = 'service'\ncommand = 'exec sleep 999'");
    cluster.heddle(["wait", "web", "--running"]).ok();
    cluster.heddle(["drain", "n1", "--timeout", "0s", "--wait"]).fails(1, &["cut short"]);
    let status = cluster.status_when("web", |status| status["counts"]["running"] == 0);
    assert!(status["tasks"][0]["state"] == "pending" && status["tasks"][0]["pid"].is_null(), "{status}");
}
