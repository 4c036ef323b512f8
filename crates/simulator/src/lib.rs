//! A whole cluster in one thread, on a virtual clock, under faults.
//!
//! The cores of the resource manager, the node manager and the built-in master are the real ones. Around them
//! are models of their drivers, and of all that those talk to: the network, disks, the keeper and processes.
//! One seed chooses the cluster, the work, the faults and every delay, so it gives one trace.
//!
//! - `world` runs a seed from start to end, and `env` is what all its processes share.
//! - `manager`, `machine` and `master` are the daemons. `operator` is their user, and `workload` what it submits.
//! - In half of the seeds several resource managers share `etcd`, and `following` finds the one that leads.
//! - `faults` does the harm, and `judge` holds what tasks really do against the promises in docs/promises.md.

mod clock;
mod dice;
mod disk;
mod env;
mod etcd;
mod faults;
mod following;
mod judge;
mod machine;
mod manager;
mod master;
mod network;
mod operator;
mod trace;
mod workload;
mod world;

use std::panic::{self, AssertUnwindSafe};

pub use crate::judge::{Promise, Tally, Violation};
use crate::{trace::Trace, world::World};

/// Runs one seed, and gives each line of its trace to `trace`, if there is one.
pub fn run(seed: u64, trace: Option<&mut dyn FnMut(&str)>) -> Result<Tally, Violation> {
    let run = AssertUnwindSafe(|| World::new(seed, Trace::new(trace)).run());
    panic::catch_unwind(run).unwrap_or_else(|_| Err(Violation::panic()))
}

/// The command that shows what a seed does.
pub fn replay_command(seed: u64) -> String {
    format!("cargo xtask sim --seed {seed}")
}
