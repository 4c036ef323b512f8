//! The two small processes that stand for a node's life: pid 1 in Docker, and the keeper's unit under systemd.
//!
//! In both places everything is killed when the first process ends. So that one does next to nothing, and
//! the node manager and the keeper can crash, or be upgraded, beneath it. When it is stopped, so is the node.

mod init;
mod launcher;

use std::{
    env,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Context;
use heddle_protocol::files::{DAEMON_LOCK, KEEPER_LOCK, PidLock};
use nix::sys::signal::{Signal, kill};
use tokio::time::{sleep, timeout};

pub use self::{
    init::run_init,
    launcher::{LAUNCHER_FLAG, request_keeper, run_launcher},
};
use crate::shutdown;

/// For tasks whose node manager was not there to give each its own. It is the default `stop_grace`.
const FALLBACK_GRACE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(10);

/// Stops a node's tasks, its node manager and its keeper, in that order.
async fn shut_down(data_dir: &Path) {
    stop(data_dir, DAEMON_LOCK, shutdown::SIGNAL).await;
    if timeout(FALLBACK_GRACE, stop(data_dir, KEEPER_LOCK, shutdown::SIGNAL)).await.is_err() {
        stop(data_dir, KEEPER_LOCK, Signal::SIGTERM).await;
    }
}

/// Signals the holder of a lock, and waits until it lets go.
async fn stop(data_dir: &Path, lock: &str, signal: Signal) {
    let Some(holder) = PidLock::holder(data_dir, lock) else { return };
    let _ = kill(holder, signal);
    while PidLock::holder(data_dir, lock) == Some(holder) {
        sleep(POLL).await;
    }
}

/// To be asked at the start: once an upgrade has replaced the file, Linux no longer gives its path.
pub fn own_program() -> anyhow::Result<PathBuf> {
    env::current_exe().context("cannot find this program's own file")
}
