//! Nodes that come too early, or with the wrong file.

use std::fs;

use heddle_protocol::credentials::{Credentials, cluster_id};
use integration_tests::{Cluster, Outcome};
use nix::sys::signal::Signal;

use super::{host_of, until_logged};

fn start_node(cluster: &Cluster, flags: &[&str]) -> Outcome {
    Outcome::of(cluster.command("heddle-nm").args(flags))
}

#[test]
fn a_node_waits_aloud_for_its_join_file_and_then_for_the_resource_manager() {
    let mut cluster = Cluster::start(0);
    cluster.stop_daemon("rm", Signal::SIGTERM).ok();
    cluster.define_node("n1", &["--join", "later/join.toml"]);
    cluster.spawn_daemon("n1");
    until_logged(&cluster, "n1", "/later/join.toml does not exist; waiting up to 2m", 1);
    cluster.stop_daemon("n1", Signal::SIGTERM).ok();

    cluster.spawn_daemon("n1");
    until_logged(&cluster, "n1", "does not exist", 1);
    fs::create_dir(cluster.path("later")).unwrap();
    cluster.write("later/join.toml", "");
    cluster.stop_daemon("n1", Signal::SIGTERM).ok();

    cluster.spawn_daemon("n1");
    until_logged(&cluster, "n1", "/later/join.toml is empty; waiting", 1);
    fs::copy(cluster.path("rm/join.toml"), cluster.path("later/join.toml")).unwrap();
    until_logged(&cluster, "n1", "cannot reach the resource manager", 1);
    cluster.start_daemon("rm");
    assert_eq!(host_of(&cluster, "n1"), "127.0.0.1");
}

#[test]
fn a_join_file_that_never_comes_is_an_error() {
    let cluster = Cluster::start(0);
    start_node(&cluster, &["--join", "jion.toml", "--data-dir", "n1", "--join-wait", "100ms"])
        .fails(1, &["error: the join file", "/jion.toml does not exist", "correct --join"]);
    cluster.write("empty.toml", "");
    start_node(&cluster, &["--join", "empty.toml", "--data-dir", "n1", "--join-wait", "100ms"])
        .fails(1, &["error: the join file", "/empty.toml is empty"]);
    assert!(!cluster.path("n1").exists());
}

#[test]
fn a_file_or_a_data_folder_of_another_cluster_is_refused_by_name() {
    let (mut cluster, other) = (Cluster::start(1), Cluster::start(0));
    let [ours, theirs] = [&cluster, &other].map(|it| Credentials::load(&it.path("rm/join.toml")).unwrap());
    let [our_id, their_id] = [&ours, &theirs].map(|file| cluster_id(&file.authority));
    assert_ne!(our_id, their_id);
    cluster.write("theirs.toml", theirs.to_toml());
    cluster.write("stale.toml", Credentials { address: ours.address, ..theirs }.to_toml());

    let words = ["stale.toml", "another cluster", &their_id];
    start_node(&cluster, &["--join", "stale.toml", "--data-dir", "n2"]).fails(1, &words);
    cluster.heddle(["--config", "stale.toml", "list"]).fails(1, &words);
    cluster.stop_daemon("n1", Signal::SIGTERM).ok();
    start_node(&cluster, &["--join", "theirs.toml", "--data-dir", "n1"])
        .fails(1, &["/n1 belongs to another cluster", &our_id, "theirs.toml", &their_id]);
}
