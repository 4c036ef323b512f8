//! Packages and archived logs outlast the resource manager that took them in.

mod in_etcd;
mod in_folder;
mod in_s3;
pub mod seaweed;

use std::fs;

use integration_tests::{Cluster, Outcome, until, with_etcd};
use nix::sys::signal::Signal;

use crate::{drains::switch_off, packages::server::sha256};

/// More than one piece, in any kind of place.
const LARGE: usize = 9_000_000;
const BOTH: [&str; 2] = ["rm", "rm2"];

/// Stops these resource managers, and starts them again with more variables.
fn restart_with(cluster: &mut Cluster, managers: &[&str], variables: &[(&str, &str)]) {
    for name in managers {
        cluster.stop_daemon(name, Signal::SIGTERM);
        cluster.daemon_command(name).envs(variables.iter().copied());
    }
    managers.iter().for_each(|name| cluster.start_daemon(name));
}

/// Runs a resource manager that is to be refused, or that restores.
fn manager(cluster: &Cluster, folder: &str, flags: &[&str], variables: &[(&str, &str)]) -> Outcome {
    let mut command = cluster.command("heddle-rm");
    command.args(["--data-dir", folder, "--listen", "127.0.0.1:0"]).args(flags);
    Outcome::of(command.envs(variables.iter().copied()))
}

/// Submits a job that prints the checksum of the file that it ships. Both have this name.
fn try_to_ship(cluster: &Cluster, name: &str, bytes: usize) -> Outcome {
    let mut content = name.as_bytes().repeat(bytes / name.len());
    // So that no piece could pass for another.
    content.chunks_mut(4096).enumerate().for_each(|(number, block)| block[0] = (number % 251) as u8);
    cluster.write(name, content);
    cluster.heddle(["run", "--detach", "--name", name, "--file", name, "--", "sha256sum", name])
}

#[track_caller]
fn ship(cluster: &Cluster, name: &str, bytes: usize) {
    try_to_ship(cluster, name, bytes).ok();
}

fn digest(cluster: &Cluster, name: &str) -> String {
    sha256(&fs::read(cluster.path(name)).unwrap())
}

#[track_caller]
fn assert_runs(cluster: &Cluster, name: &str) {
    cluster.heddle(["wait", name]).ok();
    assert_eq!(
        cluster.heddle(["logs", name, "--task", "0"]).ok(),
        format!("{}  {name}", digest(cluster, name))
    );
}

/// Leaves the cluster with no node, and a job `old` whose log only a resource manager has.
fn retire_a_node(cluster: &mut Cluster) {
    cluster.add_node("retired", &[]);
    cluster.heddle(["run", "--name", "old", "echo", "kept"]).ok();
    cluster.heddle(["drain", "retired", "--wait"]).ok();
    switch_off(cluster, "retired");
    fs::remove_dir_all(cluster.path("retired")).unwrap();
}

fn old_log(cluster: &Cluster) -> Outcome {
    cluster.heddle(["logs", "old", "--task", "0"])
}

/// Kills a resource manager, and takes away its own copies of files.
fn lose_files(cluster: &mut Cluster, name: &str) {
    cluster.stop_daemon(name, Signal::SIGKILL);
    for folder in ["packages", "log-archive"] {
        fs::remove_dir_all(cluster.path(name).join(folder)).unwrap();
    }
}

/// The names in a folder that start so.
fn names(cluster: &Cluster, folder: &str, start: &str) -> Vec<String> {
    let entries = fs::read_dir(cluster.path(folder)).into_iter().flatten();
    let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    names.filter(|name| name.starts_with(start)).collect()
}

/// The keys of the files in the cluster's etcd that start so.
fn etcd_keys(cluster: &mut Cluster, start: &str) -> Vec<String> {
    let keys =
        cluster.etcd().control(&["get", "--prefix", "--keys-only", &format!("/heddle/files/{start}")]).ok();
    keys.split_whitespace().map(str::to_owned).collect()
}

/// For a replicated cluster that has a shared place.
fn assert_all_outlasts_the_leader(cluster: &mut Cluster) {
    retire_a_node(cluster);
    ship(cluster, "large", LARGE);
    ship(cluster, "empty", 0);
    let leader = cluster.leader();
    lose_files(cluster, &leader);
    assert_eq!(old_log(cluster).ok(), "kept");
    cluster.add_node("n1", &[]);
    assert_runs(cluster, "large");
    assert_runs(cluster, "empty");
    assert_eq!(etcd_keys(cluster, "packages/"), [""; 0]);
}
