//! Deletes the packages that no job needs.

use std::{convert::Infallible, time::Duration};

use heddle_protocol::Time;
use tokio::{task::spawn_blocking, time::sleep};

use crate::{driver::Handle, package_store::PackageStore};

const INTERVAL: Duration = Duration::from_hours(1);
const PACKAGE_LIFE: Duration = Duration::from_hours(7 * 24);

/// Sweeps now, since we may not run for a whole interval, and then until the core stops.
pub async fn keep_sweeping(core: Handle, packages: PackageStore) -> Option<Infallible> {
    loop {
        let in_use = core.at_once(|core, now| {
            Ok(core.packages_in_use(Time(now.0.saturating_sub(PACKAGE_LIFE.as_micros() as u64))))
        });
        let (in_use, packages) = (in_use.await.ok()?, packages.clone());
        if let Ok(Err(error)) = spawn_blocking(move || packages.sweep(&in_use)).await {
            tracing::warn!(%error, "cannot delete old packages");
        }
        sleep(INTERVAL).await;
    }
}
