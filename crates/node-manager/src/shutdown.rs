//! Tells a stop of the node manager from a stop of its machine, after which no task will be there to keep.

use std::{path::Path, process::Stdio, time::Duration};

use tokio::{process::Command, time::timeout};

/// Made before a shutdown, as systemd-user-sessions(8) and pam_nologin(8) describe.
const NO_LOGINS: &str = "/run/nologin";
/// The test of sd_booted(3).
const SYSTEMD: &str = "/run/systemd/system";
const PATIENCE: Duration = Duration::from_millis(500);

pub async fn is_under_way() -> bool {
    // We may be stopped before that file is made.
    Path::new(NO_LOGINS).exists() || (Path::new(SYSTEMD).is_dir() && systemd_is_stopping().await)
}

async fn systemd_is_stopping() -> bool {
    let asked =
        Command::new("systemctl").arg("is-system-running").stdin(Stdio::null()).kill_on_drop(true).output();
    matches!(timeout(PATIENCE, asked).await, Ok(Ok(said)) if said.stdout.trim_ascii() == b"stopping")
}
