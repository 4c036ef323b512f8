//! Deletes the packages that no job needs.
//!
//! A package is uploaded, or asked about, before the job that names it is submitted. So it is never deleted
//! until it has gone untouched for a while, whatever the core says.

use std::{convert::Infallible, io, time::Duration};

use tokio::{task::spawn_blocking, time::sleep};
use tonic::Status;

use crate::{core::PackageSet, driver::Handle, package_store::PackageStore};

const INTERVAL: Duration = Duration::from_mins(10);
/// How long a package waits for a job to name it: the first at least, and the second unless less is kept.
const LEAST_WAIT: Duration = Duration::from_mins(10);
const USUAL_WAIT: Duration = Duration::from_hours(24);

/// Sweeps now, since we may not run for a whole interval, and then until the core stops.
pub async fn keep_sweeping(core: Handle, packages: PackageStore) -> Option<Infallible> {
    let life = core.read(|core| Ok(core.settings().keep_packages)).await.ok()?;
    loop {
        delete_unused(&core, &packages, PackageStore::list, life.clamp(LEAST_WAIT, USUAL_WAIT)).await.ok()?;
        sleep(INTERVAL).await;
    }
}

/// Sweeps the packages of jobs that have just been purged.
pub async fn release(core: &Handle, packages: &PackageStore, released: PackageSet) -> Result<(), Status> {
    if released.is_empty() {
        Ok(())
    } else {
        delete_unused(core, packages, |_| Ok(released), LEAST_WAIT).await
    }
}

async fn delete_unused(
    core: &Handle,
    packages: &PackageStore,
    candidates: impl FnOnce(&PackageStore) -> io::Result<PackageSet> + Send + 'static,
    wait: Duration,
) -> Result<(), Status> {
    let (in_use, packages) =
        (core.read_stored(|core, now| Ok(core.packages_in_use(now))).await?, packages.clone());
    let sweep = move || packages.delete_untouched(candidates(&packages)?.difference(&in_use), wait);
    if let Ok(Err(error)) = spawn_blocking(sweep).await {
        tracing::warn!(%error, "cannot delete old packages");
    }
    Ok(())
}
