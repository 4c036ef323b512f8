//! `heddle managers`.

use std::path::Path;

use anyhow::ensure;

use super::{
    args::Format,
    tables,
    terminal::{print, print_json},
};
use crate::{ManagerState, ManagerStatus, config, managers};

/// Lists them all, and fails if none leads.
pub async fn list(named: Option<&Path>, format: Format) -> anyhow::Result<()> {
    let all = managers::managers(&config::load(&config::path(named)?)?).await?;
    show(&all, format)?;
    ensure!(
        all.iter().any(|manager| manager.state == ManagerState::Leader),
        "no resource manager that answers leads\nhint: check that heddle-rm is running, and that it can reach etcd"
    );
    Ok(())
}

/// Asks the one at `address`, or else the first in the credentials, and fails unless it answers.
pub async fn check(named: Option<&Path>, address: Option<String>, format: Format) -> anyhow::Result<()> {
    let search = config::search(&config::load(&config::path(named)?)?)?;
    let (status, _) = managers::ask(&search, address.unwrap_or_else(|| search.addresses[0].clone())).await;
    show(std::slice::from_ref(&status), format)?;
    ensure!(
        status.state != ManagerState::Unreachable,
        "the resource manager at {} does not answer\nhint: check that heddle-rm is running there",
        status.address
    );
    Ok(())
}

fn show(managers: &[ManagerStatus], format: Format) -> std::io::Result<()> {
    if format.json { print_json(&managers) } else { print(tables::managers(managers)) }
}
