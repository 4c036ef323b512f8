//! However a node goes silent, and wherever a crash catches a launch, one copy of each task is left.

use integration_tests::{Cluster, Line, is_alive, signal, until};
use nix::sys::signal::Signal;

use super::NO_LOSS;
use crate::{pid, state::QUICK_LOSS};

const MASTERS: [&str; 4] = ["--label", "masters=yes", "--cpus", "0.5"];
const MASTER_APART: &str = "master.labels.masters = 'yes'";

/// Silences n1 by cutting its line, or else with this signal, until its tasks have been replaced.
fn one_copy_is_left(silencer: Option<Signal>) {
    let mut cluster = Cluster::with_flags(0, &QUICK_LOSS, &[]);
    let line = Line::to_manager(&cluster);
    cluster.add_node("n1", &Line::FLAGS);
    cluster.add_node("n2", &MASTERS);
    let old = [("web", ""), ("kv", "stateful = true\naffinity_wait = '0s'")].map(|(name, lines)| {
        cluster.submit_writers(name, &format!("{MASTER_APART}\n{lines}"));
        cluster.stint(name, 0, 0)
    });
    cluster.add_node("n3", &[]);

    let cut = silencer.is_none().then(|| line.cut());
    silencer.into_iter().for_each(|how| cluster.signal_daemon("n1", how));
    // Each has a greater epoch.
    let new = old.each_ref().map(|old| cluster.stint_after(old));
    // One that is not stateful is known to overlap.
    cluster.assert_writing(&old[0]);
    match silencer {
        None => drop(cut),
        Some(Signal::SIGSTOP) => cluster.signal_daemon("n1", Signal::SIGCONT),
        Some(how) => cluster.restart_daemon("n1", how),
    }
    until("the old copies to die", || !old.iter().any(|old| is_alive(old.pid)));
    until("n1 to be empty", || {
        cluster.node("n1")["state"] == "running" && cluster.node("n1")["containers"] == 0
    });
    for new in &new {
        cluster.assert_writing(new);
        assert_eq!(cluster.stints(&new.job).len(), 2);
    }
    cluster.assert_orderly("kv");
}

#[test]
fn one_copy_is_left_after_a_partition() {
    one_copy_is_left(None);
}

#[test]
fn one_copy_is_left_after_a_node_manager_was_stopped() {
    one_copy_is_left(Some(Signal::SIGSTOP));
}

#[test]
fn one_copy_is_left_after_a_node_manager_was_killed() {
    one_copy_is_left(Some(Signal::SIGKILL));
}

#[test]
fn a_loss_is_told_though_the_resource_manager_never_heard_of_the_task() {
    let mut cluster = Cluster::with_flags(1, &QUICK_LOSS, &[]);
    cluster.add_node("n2", &MASTERS);
    cluster.submit_writers("web", MASTER_APART);
    let old = cluster.stint("web", 0, 0);
    cluster.add_node("n3", &[]);
    // A master that has seen a task's process acts on an order to restart it.
    cluster.heddle(["restart", "web", "--wait"]).ok();
    let old = cluster.stint_after(&old);
    cluster.stop_daemon("rm", Signal::SIGKILL);
    cluster.signal_daemon(&old.node, Signal::SIGSTOP);
    cluster.start_daemon("rm");
    cluster.stint_after(&old);
    assert!(cluster.event("task_lost").contains(&old.node));
    cluster.status_when("web", |status| status["tasks"][0]["reason"] == "node_lost");
}

#[test]
fn a_crash_between_a_grant_and_its_launch_runs_the_task_once_and_leaks_no_room() {
    let mut cluster = Cluster::with_flags(1, &NO_LOSS, &[]);
    cluster.add_node("n2", &MASTERS);
    let crashes = [&["master"][..], &["rm"], &["n1"], &["keeper"], &["master", "rm", "n1", "keeper"]];
    // The launch is held up before the node manager has it, or before the keeper does.
    for (round, (victims, holder)) in crashes.iter().flat_map(|it| [(it, "n1"), (it, "keeper")]).enumerate() {
        let (job, keeper) = (format!("job-{round}"), cluster.keeper("n1").unwrap());
        let held = if holder == "n1" { cluster.daemon("n1").pid() } else { keeper };
        signal(held, Signal::SIGSTOP);
        // It needs the whole node, and so all the room that earlier rounds were granted.
        cluster.submit(&job, &format!("cpus = 4\n{MASTER_APART}\ncommand = 'echo ran >> {job}.runs'"));
        until("the grant", || cluster.node("n1")["containers"] == 1);
        let master = pid(&cluster.status_when(&job, |it| it["master"]["pid"].is_number())["master"]["pid"]);
        for &victim in *victims {
            match victim {
                "master" => signal(master, Signal::SIGKILL),
                "keeper" => signal(keeper, Signal::SIGKILL),
                daemon => drop(cluster.stop_daemon(daemon, Signal::SIGKILL)),
            }
        }
        if !victims.contains(&holder) {
            signal(held, Signal::SIGCONT);
        }
        victims.iter().filter(|it| ["rm", "n1"].contains(it)).for_each(|daemon| cluster.start_daemon(daemon));
        cluster.heddle(["wait", &job]).ok();
        assert_eq!(
            cluster.lines(&format!("{job}.runs")),
            ["ran"],
            "{victims:?} died while {holder} was stopped"
        );
        until("n1 to be empty", || cluster.node("n1")["containers"] == 0 && cluster.keeper("n1").is_some());
    }
}

#[test]
fn a_node_gives_up_a_connection_that_has_gone_dead_before_it_is_lost() {
    let mut cluster = Cluster::with_flags(0, &["--node-timeout", "12s"], &[]);
    let line = Line::to_manager(&cluster);
    cluster.add_node("n1", &Line::FLAGS);
    line.go_deaf();
    // Its order to start the master is among what is lost.
    cluster.heddle(["run", "--", "true"]).ok();
    assert_eq!(cluster.events("node_lost"), [""; 0]);
}
