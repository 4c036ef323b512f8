//! Drives the real programs as users would. One binary, so that it is linked once.

#![allow(clippy::unwrap_used)]

mod accounts;
mod bad_input;
mod bytes;
mod client_crate;
mod daemons;
mod examples;
mod jobs;
mod local_cluster;
mod logs;
mod packages;
mod recovery;
mod run;
mod security;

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
