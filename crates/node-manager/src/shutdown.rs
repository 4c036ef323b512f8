//! Tells a stop of the node manager from a stop of its machine, after which no task will be there to keep.

use std::{io, path::Path, process::Stdio, time::Duration};

use nix::sys::signal::Signal;
use tokio::{
    process::Command,
    signal::unix::{self, SignalKind, signal},
    time::timeout,
};

/// Tells a node manager, or a keeper, to stop the node's tasks and exit. It is how LXC shuts a machine down.
pub const SIGNAL: Signal = Signal::SIGPWR;
/// Made before a shutdown, as systemd-user-sessions(8) and pam_nologin(8) describe.
const NO_LOGINS: &str = "/run/nologin";
/// The test of sd_booted(3).
const SYSTEMD: &str = "/run/systemd/system";
const PATIENCE: Duration = Duration::from_millis(500);

/// Why a node manager stops.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Occasion {
    /// It will be back for its tasks.
    Restart,
    /// The machine seems to be going down. That is only a guess, so tasks are left alone.
    LikelyShutdown,
    Shutdown,
}

/// Listens for [`SIGNAL`].
pub fn requests() -> io::Result<unix::Signal> {
    signal(SignalKind::from_raw(SIGNAL as i32))
}

/// Completes when `stop` does, or at [`SIGNAL`].
pub fn occasion(stop: impl Future<Output = ()>) -> io::Result<impl Future<Output = Occasion>> {
    let mut shutdown = requests()?;
    Ok(async move {
        tokio::select! {
            _ = shutdown.recv() => Occasion::Shutdown,
            () = stop => if is_under_way().await { Occasion::LikelyShutdown } else { Occasion::Restart },
        }
    })
}

async fn is_under_way() -> bool {
    // We may be stopped before that file is made.
    Path::new(NO_LOGINS).exists() || (Path::new(SYSTEMD).is_dir() && systemd_is_stopping().await)
}

async fn systemd_is_stopping() -> bool {
    let asked =
        Command::new("systemctl").arg("is-system-running").stdin(Stdio::null()).kill_on_drop(true).output();
    matches!(timeout(PATIENCE, asked).await, Ok(Ok(said)) if said.stdout.trim_ascii() == b"stopping")
}
