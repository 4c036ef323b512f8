//! The flags of the commands that drain a cluster's nodes, and set its queues.

use std::path::PathBuf;

use clap::{Args, Subcommand};

use super::Format;
use crate::{Drain, Timeout};

#[derive(Clone, Copy, Debug, Args)]
pub struct DrainFlags {
    /// Stop whatever is left this long after the node's drain first began
    #[arg(long, value_name = "DURATION|never", default_value = "never")]
    pub timeout: Timeout,
    /// Stop stateful tasks until the node is back, instead of moving them
    #[arg(long)]
    pub in_place: bool,
    /// Wait until all are decommissioned. Exits with 1 if work had to be killed, a schedule's state is left, or a drain was called off
    #[arg(long)]
    pub wait: bool,
    #[command(flatten)]
    pub format: Format,
}

impl DrainFlags {
    pub fn how(self) -> Drain {
        Drain { timeout: self.timeout, in_place: self.in_place }
    }
}

#[derive(Debug, Subcommand)]
pub enum Hosts {
    /// Replace the lists from files, and drain or put back nodes to match. Run it again to reload them
    ///
    /// A file is plain, with names between spaces or lines and # before a comment, or is Hadoop's XML. A list
    /// whose flag is left out stays as it is, and an empty file clears one.
    Apply(ApplyHosts),
}

#[derive(Debug, Args)]
pub struct ApplyHosts {
    /// The only nodes that may work, unless it lists none
    #[arg(long, value_name = "FILE")]
    pub include: Option<PathBuf>,
    /// The nodes to drain and keep out
    #[arg(long, value_name = "FILE")]
    pub exclude: Option<PathBuf>,
    /// Say what would happen, and change nothing
    #[arg(long, conflicts_with = "wait")]
    pub dry_run: bool,
    #[command(flatten)]
    pub flags: DrainFlags,
}

#[derive(Debug, Subcommand)]
pub enum Queues {
    /// Replace the queues with those of a file, whole or not at all
    Apply(ApplyQueues),
}

#[derive(Debug, Args)]
pub struct ApplyQueues {
    /// A queue file, in TOML
    pub file: PathBuf,
    /// Check it against the cluster, show the result, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub format: Format,
}
