//! Drives the real programs as users would. One binary, so that it is linked once.

#![allow(clippy::unwrap_used)]

mod accounts;
mod applying;
mod backups;
mod bad_input;
mod bytes;
mod client_crate;
mod container_control;
mod daemon_logs;
mod daemons;
mod devices;
mod drains;
mod events;
mod examples;
mod formats;
mod gangs;
mod guidance;
mod health;
mod http_api;
mod job_keys;
mod jobs;
mod leases;
mod limits;
mod local_cluster;
mod logs;
mod manual;
mod many_folders;
mod masters;
mod metrics;
mod moves;
mod networks;
mod node_health;
mod opportunistic;
mod packages;
mod placement;
mod played_master;
mod preemption;
mod queues;
mod real_programs;
mod recovery;
mod replication;
mod retention;
mod reused_masters;
mod roles;
mod run;
mod samza;
mod screen;
mod security;
mod sessions;
mod shared_files;
mod standbys;
mod state;
mod storage;
mod stores;
mod teams;
mod triggers;
mod updates;
mod views;
mod volume;
mod web_ui;
mod why;
mod yarn;
mod yarn_config;

use std::{fs, io::Write, process::Stdio, thread};

use integration_tests::{Cluster, Outcome};

/// A shell line that blocks until the test writes the file `go`.
const AWAIT_GO: &str = "until [ -e go ]; do sleep 0.02; done";

fn sorted(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}

fn pid(value: &serde_json::Value) -> i32 {
    value.as_i64().unwrap() as i32
}

/// How many containers' folders n1 has. Its jobs' files of peers lie beside them.
fn task_folders(cluster: &Cluster) -> usize {
    fs::read_dir(cluster.path("n1/work")).unwrap().flatten().filter(|entry| !entry.path().is_file()).count()
}

/// Runs `heddle` to its end between pipes, with `input` on the first.
fn piped(cluster: &Cluster, arguments: &[&str], input: &[u8]) -> Outcome {
    let mut command = cluster.command("heddle");
    command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut heddle = command.spawn().unwrap();
    let mut stdin = heddle.stdin.take().unwrap();
    let ended = thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(input));
        heddle.wait_with_output().unwrap()
    });
    let (code, stderr) = (ended.status.code().unwrap(), String::from_utf8_lossy(&ended.stderr).into_owned());
    Outcome { line: arguments.join(" "), code, stdout: ended.stdout, stderr }
}
