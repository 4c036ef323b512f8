//! `cargo xtask chaos`: real daemons and real tasks, under random kills and stops.
//!
//! The `workload` keeps a cluster busy with `witness` tasks while `faults` strikes at it. All three write
//! to one `journal`, which the `judge` then holds against Heddle's promises. The `warden` stands outside,
//! and clears up however the `trial` ends.

mod daemons;
mod faults;
mod journal;
mod judge;
mod processes;
mod trial;
mod warden;
pub mod witness;
mod workload;

use std::path::{Path, PathBuf};

/// In milliseconds, as all times are here.
const NODE_TIMEOUT: u64 = 4000;
const NODES: [&str; 4] = ["n1", "n2", "n3", "n4"];
const NODE_MILLICPUS: u64 = 4000;
/// So few that a leak soon shows.
const NODE_PORTS: u16 = 16;

pub use self::trial::run as run_trial;

/// Without a `seed`, it picks one.
pub fn run(programs: &Path, faults: u32, seed: Option<u64>) -> anyhow::Result<()> {
    let seed = seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
    println!("chaos: {faults} faults, seed {seed}");
    warden::watch_over(&Plan { programs: programs.canonicalize()?, faults, seed })
}

/// What the warden tells the trial.
#[derive(clap::Args)]
pub struct Plan {
    programs: PathBuf,
    faults: u32,
    seed: u64,
}
