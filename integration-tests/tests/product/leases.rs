//! A task that can fail over runs only while its node holds a lease.

use std::{
    fs,
    time::{Duration, Instant},
};

use integration_tests::{Cluster, Line, Stint, is_alive, is_frozen, scratch, signal, until};
use nix::sys::signal::Signal;

use crate::state::QUICK_LOSS;

const LEASED: &str = "stateful = true\naffinity_wait = '0s'\nmin_uptime = '0s'";
/// Longer than the quick node timeout, and so than its lease.
const OUTAGE: Duration = Duration::from_millis(2500);

/// Runs a task that needs the lease and one that does not, on n1, with their masters on n2. n3 is spare.
/// `flags` are n1's.
fn start_pair(cluster: &mut Cluster, flags: &[&str]) -> (Stint, Stint) {
    cluster.add_node("n1", flags);
    cluster.add_node("n2", &["--label", "masters=yes", "--cpus", "0.5"]);
    for (name, lines) in [("leased", LEASED), ("plain", "stateful = true")] {
        cluster.submit_writers(name, &format!("{lines}\nmaster.labels.masters = 'yes'"));
    }
    let pair = (cluster.stint("leased", 0, 0), cluster.stint("plain", 0, 0));
    cluster.add_node("n3", &[]);
    pair
}

/// Every one of these runs is neither frozen nor ended for a while.
#[track_caller]
fn assert_undisturbed(cluster: &Cluster, stints: &[&Stint], length: Duration) {
    let began = Instant::now();
    while began.elapsed() < length {
        for stint in stints {
            assert!(is_alive(stint.pid) && !is_frozen(stint.pid), "{stint:?} was disturbed");
            cluster.assert_writing(stint);
        }
    }
}

#[track_caller]
fn until_frozen(stint: &Stint) {
    until("the task to be frozen", || is_frozen(stint.pid));
}

/// Waits for a task on n1 to be replaced, and then lets n1 `come_back`.
#[track_caller]
fn assert_replaced(cluster: &mut Cluster, old: &Stint, come_back: impl FnOnce(&mut Cluster)) -> Stint {
    let new = cluster.stint_after(old);
    assert!(new.node == "n3" && is_frozen(old.pid));
    come_back(cluster);
    until("the old copy to be killed", || !is_alive(old.pid));
    cluster.assert_orderly("leased");
    new
}

fn is_frozen_before_it_is_replaced(mut cluster: Cluster, flags: &[&str]) {
    let line = Line::to_manager(&cluster);
    let (old, plain) = start_pair(&mut cluster, &[flags, &Line::FLAGS].concat());
    let bring_back = |cluster: &Cluster, replacement: Stint| {
        cluster.until_node_is("n1", "running");
        cluster.heddle(["move", "leased", "--to", "n1", "--wait"]).ok();
        cluster.heir_of(&replacement)
    };

    cluster.signal_daemon("n1", Signal::SIGSTOP);
    let new = assert_replaced(&mut cluster, &old, |cluster| {
        cluster.assert_writing(&plain);
        cluster.signal_daemon("n1", Signal::SIGCONT);
    });
    let old = bring_back(&cluster, new);

    cluster.stop_daemon("n1", Signal::SIGKILL);
    let new = assert_replaced(&mut cluster, &old, |cluster| cluster.start_daemon("n1"));
    let old = bring_back(&cluster, new);

    // Now it is the node manager that has to do it.
    let keeper = cluster.keeper("n1").unwrap();
    signal(keeper, Signal::SIGSTOP);
    let cut = line.cut();
    assert_replaced(&mut cluster, &old, |cluster| {
        drop(cut);
        cluster.until_node_is("n1", "running");
        signal(keeper, Signal::SIGCONT);
    });
    cluster.assert_orderly("plain");
}

#[test]
fn a_task_is_frozen_before_it_is_replaced_and_never_runs_again() {
    is_frozen_before_it_is_replaced(Cluster::with_flags(0, &QUICK_LOSS, &[]), &[]);
}

#[test]
fn so_it_is_without_cgroups() {
    is_frozen_before_it_is_replaced(Cluster::with_flags(0, &QUICK_LOSS, &[]), &["--watch-limits"]);
}

#[test]
fn so_it_is_without_root() {
    is_frozen_before_it_is_replaced(Cluster::unprivileged(0, &QUICK_LOSS), &[]);
}

#[test]
fn a_crash_of_the_resource_manager_pauses_only_those_tasks_and_loses_nothing() {
    let mut cluster = Cluster::with_flags(0, &QUICK_LOSS, &[]);
    let (leased, plain) = start_pair(&mut cluster, &[]);
    cluster.stop_daemon("rm", Signal::SIGKILL);
    until_frozen(&leased);
    let written = cluster.refresh(&leased).counts;
    assert_undisturbed(&cluster, &[&plain], Duration::from_secs(1));
    assert_eq!(cluster.refresh(&leased).counts, written);
    cluster.start_daemon("rm");
    cluster.assert_writing(&leased);
    assert_eq!([cluster.pids("leased"), cluster.pids("plain")], [[leased.pid], [plain.pid]]);
    assert_eq!(cluster.events("node_lost"), [""; 0]);
}

#[test]
fn a_node_manager_that_has_yet_to_join_enforces_the_lease_for_a_dead_keeper() {
    let mut cluster = Cluster::with_flags(0, &["--node-timeout", "4s"], &[]);
    let (leased, plain) = start_pair(&mut cluster, &[]);
    for daemon in ["rm", "n1"] {
        cluster.stop_daemon(daemon, Signal::SIGKILL);
    }
    let node = cluster.spawn_daemon("n1");
    until("the node to wait", || node.stderr().contains("cannot reach the resource manager"));
    signal(cluster.keeper("n1").unwrap(), Signal::SIGKILL);
    until_frozen(&leased);
    cluster.assert_writing(&plain);
    cluster.start_daemon("rm");
    cluster.assert_writing(&leased);
    assert_eq!(cluster.pids("leased"), [leased.pid]);
}

#[test]
fn a_planned_stop_pauses_and_replaces_nothing() {
    let mut cluster = Cluster::with_flags(0, &QUICK_LOSS, &[]);
    let (leased, plain) = start_pair(&mut cluster, &[]);
    for daemon in ["rm", "n1"] {
        cluster.stop_daemon(daemon, Signal::SIGTERM).ok();
        assert_undisturbed(&cluster, &[&leased, &plain], OUTAGE);
        cluster.start_daemon(daemon);
        until("n1 to be back", || cluster.node("n1")["connected"] == true);
    }
    assert_eq!([cluster.pids("leased"), cluster.pids("plain")], [[leased.pid], [plain.pid]]);
    assert_eq!(cluster.events("node_lost"), [""; 0]);

    // The grace ended when it came back.
    cluster.stop_daemon("n1", Signal::SIGKILL);
    assert_replaced(&mut cluster, &leased, |cluster| cluster.start_daemon("n1"));
}

#[test]
fn a_node_that_overstays_its_grace_is_lost() {
    let mut cluster = Cluster::with_flags(0, &[QUICK_LOSS, ["--restart-grace", "3s"]].concat(), &[]);
    let (leased, plain) = start_pair(&mut cluster, &[]);
    let began = Instant::now();
    cluster.stop_daemon("n1", Signal::SIGTERM).ok();
    assert_eq!(cluster.event("node_leaving"), "n1 is stopping, and may stay away for 3s");
    assert_replaced(&mut cluster, &leased, |cluster| {
        assert!(began.elapsed() > Duration::from_secs(3) && cluster.node("n1")["state"] == "lost");
        cluster.assert_writing(&plain);
        cluster.start_daemon("n1");
    });
    assert_eq!(cluster.heir_of(&plain).node, "n1");
}

#[test]
fn a_resource_manager_with_a_shorter_timeout_waits_out_the_old_leases() {
    let folder = scratch();
    let options = folder.path().join("rm.toml");
    fs::write(&options, "node_timeout = '6s'").unwrap();
    let mut cluster = Cluster::with_flags(0, &["--config", options.to_str().unwrap()], &[]);
    let (leased, _) = start_pair(&mut cluster, &[]);
    cluster.signal_daemon("n1", Signal::SIGSTOP);
    fs::write(&options, "node_timeout = '2s'").unwrap();
    cluster.restart_daemon("rm", Signal::SIGKILL);
    assert_replaced(&mut cluster, &leased, |cluster| cluster.signal_daemon("n1", Signal::SIGCONT));
}
