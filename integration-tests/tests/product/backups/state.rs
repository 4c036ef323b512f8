//! A stateful task goes on from its latest state, wherever that has gone since the backup, and never runs twice.

use integration_tests::{Stint, is_frozen, signal};

use super::*;

const STATEFUL: &str = "stateful = true\nmin_uptime = '0s'\nmaster.labels.masters = 'yes'";

/// A task that has begun on n1, in a cluster whose masters have a node of their own.
fn start(flags: &[&str], lines: &str) -> (Cluster, Stint) {
    let mut cluster = Cluster::with_flags(1, flags, &[]);
    cluster.add_node("masters", &["--label", "masters=yes", "--cpus", "0.5"]);
    cluster.submit_writers("db", &format!("{STATEFUL}\n{lines}"));
    let first = cluster.stint("db", 0, 0);
    (cluster, first)
}

fn move_to(cluster: &Cluster, old: &Stint, node: &str) -> Stint {
    cluster.heddle(["move", &old.job, "--to", node, "--wait"]).ok();
    cluster.heir_of(old)
}

#[track_caller]
fn until_it_waits(cluster: &Cluster, words: &str) {
    cluster.status_when("db", |status| status["diagnostics"].as_str().unwrap().contains(words));
}

#[test]
fn it_runs_on_where_it_moved_to_and_so_does_a_job_that_is_submitted_again() {
    let (mut cluster, first) = start(&NO_GRACE, "");
    back_up(&cluster);
    cluster.add_node("n2", &[]);
    let moved = move_to(&cluster, &first, "n2");
    cluster.submit_writers("late", STATEFUL);
    let late = cluster.stint("late", 0, 0);

    lose_manager_and_restore(&mut cluster);
    until_gone(&[late.pid]);
    cluster.submit_writers("late", STATEFUL);
    assert_eq!(cluster.heir_of(&late).node, late.node);
    until_resumed(&cluster, "db");
    assert_eq!(cluster.pids("db"), [moved.pid]);
    assert!(cluster.events("state_found").contains(&"n2 has the latest state of task 0 of admin/db".into()));
    signal(moved.pid, Signal::SIGKILL);
    assert_eq!(cluster.heir_of(&moved).node, "n2");
}

#[test]
fn it_waits_for_a_node_that_is_away_however_long() {
    let (mut cluster, first) = start(&[&NO_GRACE[..], &["--node-timeout", "4s"]].concat(), "");
    cluster.add_node("n2", &[]);
    back_up(&cluster);
    let moved = move_to(&cluster, &first, "n2");
    cluster.stop_daemon("n2", Signal::SIGKILL);

    lose_manager_and_restore(&mut cluster);
    cluster.until_node_is("n2", "lost");
    until_it_waits(&cluster, "it waits for n2, which may run task 0");
    cluster.restart_daemon("rm", Signal::SIGKILL);
    until_it_waits(&cluster, "it waits for n2");
    cluster.assert_writing(&moved);
    assert_eq!(cluster.stints("db").len(), 2);

    cluster.start_daemon("n2");
    assert_eq!(cluster.heir_of(&moved).node, "n2");
}

#[test]
fn later_state_that_comes_too_late_is_kept_and_announced() {
    let (mut cluster, first) = start(&[&NO_GRACE[..], &["--node-timeout", "4s"]].concat(), "");
    cluster.add_node("n2", &[]);
    back_up(&cluster);
    let moved = move_to(&cluster, &first, "n2");
    cluster.heddle(["kill", "db"]).ok();
    cluster.stop_daemon("n2", Signal::SIGKILL);

    lose_manager_and_restore(&mut cluster);
    until_it_waits(&cluster, "it waits for n2");
    cluster.heddle(["drain", "n2"]).ok();
    assert_eq!(cluster.stint_after(&moved).node, "n1");

    cluster.start_daemon("n2");
    assert!(cluster.event("state_diverged").starts_with("n2 is back with later state of task 0 of admin/db"));
    let folders = cluster.heddle(["state", "list", "db", "--json"]).json();
    let kept = folders.as_array().unwrap().iter().find(|folder| folder["node"] == "n2").unwrap();
    assert_eq!(kept["set_aside"], true);
    let lines = cluster.lines(&format!("{}/epochs", kept["path"].as_str().unwrap()));
    assert_eq!(lines.len() as u64, *cluster.refresh(&moved).counts.end());
}

#[test]
fn a_frozen_task_that_was_replaced_by_its_standby_never_thaws() {
    let (mut cluster, first) = start(&NO_GRACE, "standbys = 1");
    cluster.add_node("n2", &[]);
    let standby = cluster.stint("db", 0, 1);
    cluster.status_when("db", |status| status["tasks"][0]["standby_tasks"][0]["ready"] == true);
    back_up(&cluster);
    cluster.stop_daemon("n1", Signal::SIGKILL);
    let promoted = cluster.stint_after(&first);
    assert!(promoted.origin == standby.origin && is_frozen(first.pid));

    // The old copy's node is back long before the new one's.
    cluster.stop_daemon("n2", Signal::SIGKILL);
    lose_manager_and_restore(&mut cluster);
    cluster.start_daemon("n1");
    cluster.until_node_is("n2", "lost");
    until_it_waits(&cluster, "it waits for n2");
    cluster.start_daemon("n2");
    until_gone(&[first.pid]);
    assert_eq!(cluster.heir_of(&promoted).node, "n2");
}

#[test]
fn a_long_lease_on_a_node_that_the_backup_does_not_know_is_waited_out() {
    let (mut cluster, first) = start(&["--node-timeout", "4s"], "affinity_wait = '0s'");
    back_up(&cluster);
    cluster.add_node("n2", &[]);
    let moved = move_to(&cluster, &first, "n2");
    cluster.stop_daemon("n2", Signal::SIGTERM);

    lose_manager_and_restore(&mut cluster);
    until_it_waits(&cluster, "in case task 0 runs on a node that is away");
    cluster.assert_writing(&moved);
    cluster.start_daemon("n2");
    until_gone(&[moved.pid]);
    assert_eq!(cluster.stints("db").len(), 2);

    // Every node is back, so there is no more need to wait.
    cluster.daemon_command("rm").args(NO_GRACE);
    cluster.restart_daemon("rm", Signal::SIGKILL);
    assert_eq!(cluster.heir_of(&moved).node, "n2");
}
