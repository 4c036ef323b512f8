//! The schedulers that can be measured, behind one trait.

mod entrant;
pub mod heddle;
mod hyperqueue;
mod nomad;
mod site;
mod slurm;
mod submitter;

use std::{
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result, bail, ensure};
use integration_tests::PATIENCE;

pub use self::entrant::{Entrant, provide_peers};
use super::{probe::Job, rig::Tools};

pub const NODES: [&str; 2] = ["n1", "n2"];

/// Starts a server and the [`NODES`] in empty folders, and returns as soon as they are ready. Each node takes so
/// many tasks at once.
pub type Boot = fn(&Tools, u32) -> Result<Box<dyn System>>;

/// A running cluster. Each job goes by the command line if there is one, and gives the time of its submission.
pub trait System {
    /// Returns once the job is known to be complete.
    fn run(&self, job: &Job) -> Result<SystemTime>;

    /// Starts tasks that stay, in the quickest way.
    fn start(&self, job: &Job) -> Result<SystemTime>;

    /// Starts tasks that are restarted when they crash, and moved when their node is drained.
    fn serve(&self, job: &Job) -> Result<SystemTime> {
        self.start(job)
    }

    /// One that has not connected yet.
    fn client(&self) -> Result<Box<dyn Client>>;

    /// Returns once the node is reported to be empty.
    fn drain(&self, _node: &str) -> Result<SystemTime> {
        bail!("it cannot drain a node")
    }

    fn undrain(&self, _node: &str) -> Result<()> {
        bail!("it cannot drain a node")
    }
}

/// A running program that submits jobs through a system's fastest interface.
pub trait Client: Send {
    /// Connects unless it has, and submits separate copies of a job, each once the last is accepted. Gives when it began.
    fn submit(&mut self, job: &Job, copies: usize) -> Result<SystemTime>;
}

/// Runs a command with its output discarded. Gives when it was started.
pub fn timed(command: &mut Command) -> Result<SystemTime> {
    let began = SystemTime::now();
    let ended = command.stdout(Stdio::null()).output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(ended.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&ended.stderr));
    Ok(began)
}

/// What a command prints, or nothing if what it asks is not there yet.
fn answer(command: &mut Command) -> String {
    command.output().map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default()
}

/// Waits without backing off, since the wait is part of what is timed.
fn promptly(what: &str, mut holds: impl FnMut() -> bool) -> Result<()> {
    let began = Instant::now();
    while !holds() {
        ensure!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(2));
    }
    Ok(())
}
