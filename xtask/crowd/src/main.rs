//! Plays nodes and masters against one real resource manager, each on a connection of its own, with gRPC and TLS.
//!
//! Only the containers are imaginary: a master hands each grant to its node inside this process, and the node
//! reports it as running. The figures are printed as JSON.

mod master;
mod node;
mod stage;
mod trial;

use std::path::PathBuf;

use anyhow::ensure;
use clap::Parser;
use integration_tests::Cluster;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// Beyond one for each node and master.
const SPARE_FILES: u64 = 500;

#[derive(Parser)]
struct Plan {
    /// The folder that has `heddle-rm`
    programs: PathBuf,
    #[arg(long)]
    nodes: usize,
    #[arg(long)]
    jobs: usize,
    /// Of each job
    #[arg(long)]
    tasks: u32,
}

fn main() -> anyhow::Result<()> {
    let plan = Plan::parse();
    let (needed, (_, most)) =
        ((plan.nodes + plan.jobs) as u64 + SPARE_FILES, getrlimit(Resource::RLIMIT_NOFILE)?);
    ensure!(needed <= most, "this takes {needed} open files, and `ulimit -Hn` allows {most}");
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
    let mut cluster = Cluster::without_nodes(plan.programs.clone(), &[]);
    // One thread, which leaves the other cores to the resource manager.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    println!("{}", runtime.block_on(trial::run(&mut cluster, &plan))?);
    Ok(())
}
