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
mod line;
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
use crate::{driver::Ending, line::Line};

/// Runs a master until its job has ended, or it has been told to end by the resource manager or by SIGTERM.
///
/// The program must have been started by a node, which passes it the job on standard input.
pub async fn run<M: Master>() -> anyhow::Result<()> {
    serve::<M>(None).await
}

/// Runs `heddle-am`, which may be given one job after another.
#[doc(hidden)]
pub async fn run_built_in() -> anyhow::Result<()> {
    serve::<BuiltIn>(Line::to_keeper()).await
}

async fn serve<M: Master>(mut line: Option<Line>) -> anyhow::Result<()> {
    let Some(mut driver) = startup::await_job().await? else { return Ok(()) };
    // When a job is killed, its node's signal may overtake the resource manager's order.
    let mut terminate = signal(SignalKind::terminate())?;
    let jobs = async {
        while driver.run::<M>().await? == Ending::Finished && driver.is_lean() {
            let Some(line) = &mut line else { break };
            let Some(next) = line.next_job().await else { break };
            driver.turn_to(&next)?;
        }
        Ok(())
    };
    tokio::select! {
        biased;
        ended = jobs => ended,
        _ = terminate.recv() => {
            tracing::info!(job = %driver.job, "told to end: SIGTERM");
            Ok(())
        }
    }
}
