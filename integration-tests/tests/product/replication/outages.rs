//! etcd away, full, or put back to an older copy.

use std::fs;

use integration_tests::{Cluster, Etcd, is_frozen, programs, until, with_etcd};
use nix::sys::signal::Signal;

use super::{assert_unharmed, run_manager, start_writer};

#[test]
fn one_member_of_three_can_die_or_hang() {
    if !with_etcd() {
        return;
    }
    let mut cluster = Cluster::on_etcd(programs("debug"), Etcd::start(3, &[]), 2, &[]);
    cluster.add_node("n1", &[]);
    let (writer, leader) = (start_writer(&cluster), cluster.etcd().leader());
    cluster.etcd().kill_member(leader);
    assert_unharmed(&cluster, &writer);
    cluster.etcd().start_member(leader);
    for member in 0..3 {
        cluster.etcd().signal_member(member, Signal::SIGSTOP);
        assert_unharmed(&cluster, &writer);
        cluster.etcd().signal_member(member, Signal::SIGCONT);
    }
}

#[test]
fn without_etcd_commands_say_so_and_nothing_is_lost() {
    if !with_etcd() {
        return;
    }
    let mut cluster = Cluster::replicated(2, 1);
    let writer = start_writer(&cluster);
    cluster.submit_writers("plain", "cpus = 0.1");
    let plain = cluster.stint("plain", 0, 0);
    cluster.etcd().kill_member(0);
    until("the lease to run out", || is_frozen(writer.pid));
    cluster.heddle(["run", "--", "true"]).fails(1, &["cannot reach etcd", &cluster.etcd().urls()]);
    cluster.assert_writing(&plain);

    // One that starts meanwhile waits.
    cluster.stop_daemon("rm2", Signal::SIGTERM);
    let waiting = cluster.spawn_daemon("rm2");
    until("it to say why it waits", || waiting.stderr().contains("cannot reach etcd"));
    cluster.etcd().start_member(0);
    assert_unharmed(&cluster, &writer);
    assert_eq!(cluster.stints("plain").len(), 1);
}

#[test]
fn a_full_etcd_refuses_new_work_until_it_has_room() {
    if !with_etcd() {
        return;
    }
    let etcd = Etcd::start(1, &["--quota-backend-bytes", "2000000"]);
    let mut cluster = Cluster::on_etcd(programs("debug"), etcd, 2, &[]);
    cluster.add_node("n1", &[]);
    let (writer, filler) = (start_writer(&cluster), "x".repeat(100_000));
    until("etcd to fill up", || cluster.etcd().control(&["put", "/other", &filler]).code != 0);
    cluster.heddle(["run", "--", "true"]).fails(1, &["etcd is full"]);
    cluster.heddle(["run", "--", "true"]).fails(1, &["was refused", "etcd is full", "alarm disarm"]);
    assert_eq!(cluster.status("writer")["state"], "running");

    let etcd = cluster.etcd();
    let revision =
        etcd.control(&["del", "/other", "--write-out", "json"]).json()["header"]["revision"].to_string();
    for step in [&["compact", "--physical", &revision][..], &["defrag"], &["alarm", "disarm"]] {
        etcd.control(step).ok();
    }
    assert_unharmed(&cluster, &writer);
}

#[test]
fn an_etcd_that_has_gone_back_is_refused_until_it_is_salvaged() {
    if !with_etcd() {
        return;
    }
    let mut cluster = Cluster::replicated(1, 1);
    let (writer, data, copy) = (start_writer(&cluster), cluster.etcd().data_dir(0), cluster.path("copy"));
    cluster.etcd().kill_member(0);
    integration_tests::Outcome::of(std::process::Command::new("cp").arg("-a").args([&data, &copy])).ok();
    cluster.etcd().start_member(0);
    assert_unharmed(&cluster, &writer);
    let later = cluster.submit("later", "command = ['true']");

    cluster.stop_daemon("rm", Signal::SIGTERM);
    cluster.etcd().kill_member(0);
    fs::remove_dir_all(&data).and_then(|()| fs::rename(copy, data)).unwrap();
    cluster.etcd().start_member(0);
    let urls = cluster.etcd().urls();
    run_manager(&cluster, "rm", &["--etcd", &urls]).fails(1, &["has lost commits", "--salvage"]);
    run_manager(&cluster, "rm", &["--etcd", &urls, "--salvage"]).ok();
    cluster.start_daemon("rm");
    assert_unharmed(&cluster, &writer);
    let number = |id: String| id.trim_start_matches(|it: char| !it.is_ascii_digit()).parse::<u64>().unwrap();
    assert!(number(cluster.submit("latest", "command = ['true']")) > number(later));
}
