//! Backups, and going on from one in a cluster that has moved past it.

mod fencing;
mod files;
mod state;

use std::fs;

use integration_tests::{Cluster, Outcome, is_alive, until};
use nix::sys::signal::Signal;

/// No wait for long leases.
const NO_GRACE: [&str; 2] = ["--restart-grace", "0s"];
const SLEEPER: &str = "kind = 'service'\ncpus = 0.1\ncommand = ['sleep', '999']";

fn back_up(cluster: &Cluster) {
    cluster.heddle(["backup", "backup"]).ok();
}

pub fn restore_into(cluster: &Cluster, folder: &str, file: &str) -> Outcome {
    Outcome::of(cluster.command("heddle-rm").args(["--data-dir", folder, "--restore", file]))
}

/// Loses the resource manager with its disk, and starts another from the backup.
fn lose_manager_and_restore(cluster: &mut Cluster) {
    cluster.stop_daemon("rm", Signal::SIGKILL);
    fs::remove_dir_all(cluster.path("rm")).unwrap();
    restore_into(cluster, "rm", "backup").ok();
    cluster.start_daemon("rm");
}

/// Waits for a job to have a master again, and gives its attempt.
#[track_caller]
fn until_resumed(cluster: &Cluster, job: &str) -> u64 {
    let status = cluster.status_when(job, |status| status["master"]["pid"].is_number());
    status["master"]["attempt"].as_u64().unwrap()
}

#[track_caller]
fn until_gone(pids: &[i32]) {
    until("processes to be stopped", || !pids.iter().any(|&pid| is_alive(pid)));
}
