//! The task that every job of the workload runs. It writes down when and where it ran.

use std::{env, net::TcpListener, path::PathBuf, process, str::FromStr, thread, time::Duration};

use anyhow::Context;

use super::{
    journal::{Fact, Journal, Run, now},
    processes::ProcessId,
};

/// The name under which this program is run as a task.
pub const PROGRAM: &str = "witness";
pub const STATEFUL_FLAG: &str = "--stateful";
/// Two copies of a stateful task must not be able to hide between two beats.
const STATEFUL_BEAT: u64 = 20;
const BEAT: u64 = 200;

#[derive(clap::Args)]
pub struct Part {
    journal: PathBuf,
    millicpus: u64,
    /// Succeed after at most so many milliseconds
    #[arg(long)]
    lasts: Option<u64>,
    #[arg(long)]
    stateful: bool,
    #[arg(long)]
    gang: bool,
}

pub fn run(part: &Part) -> anyhow::Result<()> {
    let journal = Journal::open(&part.journal)?;
    let process = ProcessId::of(process::id().cast_signed()).context("cannot read /proc")?;
    journal.note(Fact::Began(Run {
        process,
        job: given("JOB_NAME")?,
        job_id: given("JOB_ID")?,
        index: given("TASK")?,
        copy: given("COPY")?,
        epoch: given("EPOCH")?,
        node: given("NODE")?,
        millicpus: part.millicpus,
        is_stateful: part.stateful,
        gang: part.gang.then(|| given("TASKS")).transpose()?,
    }));
    let mut listeners = Vec::new();
    for (_, port) in env::vars().filter(|(name, _)| name.starts_with("HEDDLE_PORT_")) {
        let port = port.parse()?;
        match TcpListener::bind(("127.0.0.1", port)) {
            Ok(listener) => listeners.push(listener),
            Err(_) => journal.note(Fact::PortTaken(process, port)),
        }
    }

    let end = part.lasts.map_or(u64::MAX, |longest| now() + fastrand::u64(..=longest));
    let beat = if part.stateful { STATEFUL_BEAT } else { BEAT };
    while let left @ 1.. = end.saturating_sub(now()) {
        thread::sleep(Duration::from_millis(left.min(beat)));
        journal.note(Fact::Beat(process));
    }
    journal.note(Fact::Succeeded(process));
    Ok(())
}

fn given<T: FromStr>(name: &str) -> anyhow::Result<T> {
    let value = env::var(format!("HEDDLE_{name}")).ok().and_then(|value| value.parse().ok());
    value.with_context(|| format!("HEDDLE_{name} is missing or wrong"))
}
