//! The master of a Heddle job: the built-in one, and a library for writing others.
//!
//! A master decides what its job runs, and where. Its rules are a [`Master`], which does no I/O: it
//! is handed [`Event`]s and the time, and answers with [`Effects`]. [`run`] does the rest. It takes the
//! job from the node, keeps a stream to the resource manager, and calls the nodes.
//!
//! [`BuiltIn`] is the master that jobs get by default. `examples/first-to-finish` is another.

#![warn(missing_docs)]

mod allocator;
mod core;
mod driver;
mod effects;
mod inputs;
mod job;
mod master;
mod nodes;
mod session;
mod starts;
mod startup;

/// What lies between a master and its driver, for the simulator. This is no stable interface.
#[doc(hidden)]
pub mod pure {
    pub use crate::{
        inputs::Inputs,
        nodes::{CALL_TIMEOUT, failed_starts, failure},
        session::Session,
        starts::next_call,
    };
}

pub use heddle_protocol::{ContainerId, Resources, TaskId, Time, wire};
use tokio::signal::unix::{SignalKind, signal};

pub use crate::{
    allocator::{Allocator, Want},
    core::BuiltIn,
    effects::{Call, Effects, Start},
    job::Job,
    master::{Event, Failure, Master, Placed, Snapshot},
};

/// Runs a master until its job has ended, or it has been told to end by the resource manager or by SIGTERM.
///
/// The program must have been started by a node, which passes it the job on standard input.
pub async fn run<M: Master>() -> anyhow::Result<()> {
    let Some(driver) = startup::await_job().await? else { return Ok(()) };
    // When a job is killed, its node's signal may overtake the resource manager's order.
    let (mut terminate, job) = (signal(SignalKind::terminate())?, driver.job);
    tokio::select! {
        biased;
        ended = driver.run::<M>() => ended,
        _ = terminate.recv() => {
            tracing::info!(%job, "told to end: SIGTERM");
            Ok(())
        }
    }
}
