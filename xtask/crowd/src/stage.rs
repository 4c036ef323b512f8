//! What the players share in place of a network between them, and the sums by which they are watched.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use heddle_protocol::{credentials::Credentials, wire::Signed};
use tokio::sync::mpsc;

/// Between attempts to reach the resource manager, as for the real daemons.
pub const LONGEST_WAIT: Duration = Duration::from_secs(1);

pub struct Stage {
    /// The cluster's `join.toml`.
    pub credentials: Credentials,
    /// By name.
    pub nodes: HashMap<String, mpsc::Sender<Start>>,
    /// The nodes that have sent a snapshot on their present stream.
    pub attached: Sum,
    /// The tasks that nodes run.
    pub running: Sum,
    /// Those that masters have been told are running, on their present streams.
    pub confirmed: Sum,
}

/// Stands for a master's call to a node.
pub struct Start {
    pub grant: Signed,
    pub task: u32,
}

/// A count of things that exist.
#[derive(Default)]
pub struct Sum(Arc<AtomicUsize>);

/// Counts as one until it is dropped, so a player that is cut off takes its part of each sum with it.
pub struct Counted(Arc<AtomicUsize>);

impl Sum {
    pub fn get(&self) -> usize {
        self.0.load(Relaxed)
    }

    pub fn count(&self) -> Counted {
        self.0.fetch_add(1, Relaxed);
        Counted(self.0.clone())
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
