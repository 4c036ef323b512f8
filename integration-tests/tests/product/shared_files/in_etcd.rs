//! `--etcd` alone.

use integration_tests::Etcd;

use super::*;

const MIB: usize = 1 << 20;

#[test]
fn packages_outlast_the_leader_and_logs_say_where_they_are() {
    if !with_etcd() {
        return;
    }
    let mut cluster = Cluster::replicated(2, 0);
    retire_a_node(&mut cluster);
    ship(&cluster, "job", LARGE);
    // As a leader leaves it that dies in an upload.
    let half = format!("packages/admin/{}.1.0-4-of-9", sha256(b"half"));
    cluster.etcd().control(&["put", &format!("/heddle/files/{half}"), "half"]).ok();
    let first = cluster.leader();
    cluster.stop_daemon(&first, Signal::SIGKILL);
    cluster.add_node("n1", &[]);
    assert_runs(&cluster, "job");
    until("the sweep", || etcd_keys(&mut cluster, &half).is_empty());

    old_log(&cluster).fails(1, &["the resource manager that led then has them", "--shared"]);
    let second = cluster.leader();
    cluster.start_daemon(&first);
    cluster.stop_daemon(&second, Signal::SIGTERM);
    assert_eq!(old_log(&cluster).ok(), "kept");
}

#[test]
fn the_limits_name_the_way_out_and_a_purge_makes_room() {
    if !with_etcd() {
        return;
    }
    let mut cluster = Cluster::replicated(1, 0);
    try_to_ship(&cluster, "a", 64 * MIB + 1).fails(1, &["larger than 64MiB", "--shared"]);
    assert_eq!(etcd_keys(&mut cluster, "packages/"), [""; 0]);

    // Only its keys say how large an old package is.
    let size = 190 * MIB;
    for start in (0..size).step_by(8 * MIB) {
        let key = format!("{}.1.{start}-{}-of-{size}", sha256(b"old"), size.min(start + 8 * MIB));
        cluster.etcd().control(&["put", &format!("/heddle/files/packages/admin/{key}"), "old"]).ok();
    }
    cluster.restart_daemon("rm", Signal::SIGTERM);
    cluster.write("old", "old");
    cluster.heddle(["run", "--detach", "--name", "old", "--file", "old", "true"]).ok();
    ship(&cluster, "b", 64 * MIB);
    try_to_ship(&cluster, "c", 3 * MIB).fails(1, &["more than 256MiB", "--shared", "heddle purge"]);
    assert!(!cluster.daemon("rm").stderr().contains("stepping down"));

    // The next leader does not know that it was named a moment ago.
    cluster.heddle(["kill", "old"]).ok();
    cluster.restart_daemon("rm", Signal::SIGTERM);
    cluster.heddle(["purge", "old"]).ok();
    ship(&cluster, "c", 3 * MIB);
}

#[test]
fn packages_come_to_etcd_with_a_single_managers_cluster_or_with_its_backup() {
    if !with_etcd() {
        return;
    }
    let (mut cluster, etcd) = (Cluster::start(0), Etcd::start(1, &[]));
    ship(&cluster, "job", MIB);
    ship(&cluster, "huge", 65 * MIB);
    cluster.heddle(["backup", "too-large"]).ok();
    cluster.stop_daemon("rm", Signal::SIGTERM);
    let (urls, too_large) = (etcd.urls(), ["larger than 64MiB", "--shared"]);
    manager(&cluster, "rm", &["--etcd", &urls], &[]).fails(1, &too_large);
    let restore = |cluster: &Cluster, file| {
        manager(cluster, "restored", &["--etcd", &urls, "--etcd-prefix", "/restored", "--restore", file], &[])
    };
    restore(&cluster, "too-large").fails(1, &too_large);

    cluster.start_daemon("rm");
    cluster.heddle(["kill", "huge"]).ok();
    restart_with(&mut cluster, &["rm"], &[("HEDDLE_ETCD", &urls)]);
    lose_files(&mut cluster, "rm");
    cluster.start_daemon("rm");
    assert_eq!(cluster.heddle(["backup", "backup", "--json"]).json()["warnings"], serde_json::json!([]));
    restore(&cluster, "backup").ok();
    let prefix = format!("/restored/files/packages/admin/{}", digest(&cluster, "job"));
    assert_eq!(etcd.control(&["get", "--prefix", "--keys-only", &prefix]).ok().split_whitespace().count(), 4);
    cluster.add_node("n1", &[]);
    assert_runs(&cluster, "job");
}
