//! Several resource managers on etcd.

mod access;
mod moving;
mod outages;

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use heddle_protocol::credentials::Credentials;
use integration_tests::{Cluster, Outcome, Stint, is_frozen, until, with_etcd};
use nix::sys::signal::Signal;

use crate::AWAIT_GO;

const LEASED: &str = "stateful = true\naffinity_wait = '0s'\ncpus = 0.1";

fn start_writer(cluster: &Cluster) -> Stint {
    cluster.submit_writers("writer", LEASED);
    cluster.stint("writer", 0, 0)
}

/// The cluster takes work, and the writer is still in its first run.
#[track_caller]
fn assert_unharmed(cluster: &Cluster, writer: &Stint) {
    until("the cluster to take work", || cluster.heddle(["run", "--", "true"]).code == 0);
    cluster.assert_writing(writer);
    assert_eq!(cluster.stints("writer").len(), 1);
    assert!(cluster.events("node_lost").is_empty());
}

/// Runs a resource manager that is expected to exit by itself.
fn run_manager(cluster: &Cluster, folder: &str, flags: &[&str]) -> Outcome {
    Outcome::of(
        cluster.command("heddle-rm").args(["--data-dir", folder, "--listen", "127.0.0.1:0"]).args(flags),
    )
}

#[test]
fn every_managers_credentials_work_whichever_leads() {
    if !with_etcd() {
        return;
    }
    let mut cluster = Cluster::replicated(2, 1);
    let [first, second] =
        ["rm", "rm2"].map(|name| Credentials::load(&cluster.path(name).join("admin.toml")).unwrap());
    assert_eq!((&first.token, &first.authority), (&second.token, &second.authority));
    assert!(first.address.split(',').eq(second.address.rsplit(',')));
    cluster.add_node("n2", &["--join", "rm2/join.toml"]);

    // A file that names only a standby.
    let address = second.address.split(',').next().unwrap().to_owned();
    cluster.write("standby.toml", Credentials { address, ..second }.to_toml());
    assert_eq!(cluster.heddle(["--config", "standby.toml", "run", "--", "echo", "hello"]).ok(), "hello");
}

#[test]
fn a_change_of_leader_restarts_no_task_and_no_master_and_ends_no_command() {
    if !with_etcd() {
        return;
    }
    let mut cluster = Cluster::replicated(2, 2);
    let writer = start_writer(&cluster);
    let master = cluster.status("writer")["master"].clone();
    let run = cluster.background(["run", "--", "sh", "-c", &format!("echo before; {AWAIT_GO}; echo after")]);
    until("the command to start", || run.stdout() == "before\n");
    for how in [Signal::SIGKILL, Signal::SIGTERM, Signal::SIGTERM, Signal::SIGKILL] {
        let leader = cluster.leader();
        cluster.stop_daemon(&leader, how);
        assert_unharmed(&cluster, &writer);
        cluster.start_daemon(&leader);
    }
    assert_eq!(cluster.status("writer")["master"], master);
    cluster.write("go", "");
    assert_eq!(run.finish().ok(), "before\nafter");
}

#[test]
fn a_leader_that_was_stopped_in_its_tracks_is_left_and_comes_back_as_a_standby() {
    if !with_etcd() {
        return;
    }
    let mut cluster = Cluster::replicated(2, 1);
    let (writer, old) = (start_writer(&cluster), cluster.leader());
    cluster.signal_daemon(&old, Signal::SIGSTOP);
    assert_unharmed(&cluster, &writer);
    let new = cluster.leader();
    cluster.signal_daemon(&old, Signal::SIGCONT);
    until("it to step down", || cluster.daemon(&old).stderr().contains("stepping down"));
    assert_unharmed(&cluster, &writer);

    // It can lead again, in the same process.
    cluster.stop_daemon(&new, Signal::SIGTERM);
    assert_unharmed(&cluster, &writer);
    assert_eq!(cluster.leader(), old);
}

#[test]
fn every_submit_that_returns_runs_once_though_leaders_die() {
    if !with_etcd() {
        return;
    }
    let (mut cluster, is_done) = (Cluster::replicated(2, 1), AtomicBool::new(false));
    let mut submit = cluster.command("heddle");
    submit.args(["run", "--detach", "--cpus", "0.1", "--", "sh", "-c", "echo $HEDDLE_JOB_ID >> ran"]);
    let mut acknowledged = thread::scope(|scope| {
        let submits = scope.spawn(|| {
            let outcomes = std::iter::repeat_with(|| Outcome::of(&mut submit));
            let outcomes = outcomes.take(2000).take_while(|_| !is_done.swap(false, Ordering::SeqCst));
            Vec::from_iter(outcomes.filter(|outcome| outcome.code == 0).map(Outcome::ok))
        });
        for how in [Signal::SIGKILL, Signal::SIGTERM, Signal::SIGKILL] {
            let (before, leader) = (cluster.lines("ran").len(), cluster.leader());
            until("some jobs to run", || cluster.lines("ran").len() > before + 5);
            cluster.restart_daemon(&leader, how);
        }
        is_done.store(true, Ordering::SeqCst);
        submits.join().unwrap()
    });
    until("every job to end", || cluster.heddle(["list", "--json"]).json().as_array().unwrap().is_empty());
    let mut ran = cluster.lines("ran");
    let all = ran.len();
    [&mut ran, &mut acknowledged].into_iter().for_each(|ids| ids.sort());
    ran.dedup();
    assert_eq!(ran.len(), all, "a job ran twice");
    assert!(
        acknowledged.iter().all(|id| ran.contains(id)) && acknowledged.is_sorted_by(|one, next| one < next)
    );
    // The submit that was under way at the end is not counted.
    assert!(ran.len() <= acknowledged.len() + 1, "a submit made two jobs, or failed and made one");
}

#[test]
fn the_last_manager_to_stop_on_purpose_extends_the_leases() {
    if !with_etcd() {
        return;
    }
    let mut cluster = Cluster::replicated(1, 1);
    let writer = start_writer(&cluster);
    cluster.stop_daemon("rm", Signal::SIGTERM);
    // At fifty lines a second, this takes longer than an ordinary lease.
    let written = *cluster.refresh(&writer).counts.end();
    until("the task to outlast its lease", || {
        assert!(!is_frozen(writer.pid));
        *cluster.refresh(&writer).counts.end() > written + 350
    });
    cluster.start_daemon("rm");
    assert_unharmed(&cluster, &writer);
}
