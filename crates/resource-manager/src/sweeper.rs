//! Deletes the packages that no job needs.
//!
//! A package is uploaded, or asked about, before the job that names it is submitted. So it is never deleted
//! until it has gone untouched for a while, whatever the core says.

use std::{convert::Infallible, time::Duration};

use tokio::time::{Instant, sleep};
use tonic::Status;

use crate::{core::PackageSet, depot::FileError, driver::Handle, package_store::PackageStore};

const INTERVAL: Duration = Duration::from_mins(10);
/// After a failure. Until a sweep succeeds, packages from before `--shared` may have only their old copies.
const SHORT_INTERVAL: Duration = Duration::from_mins(1);
/// How long a package waits for a job to name it: the first at least, and the second unless less is kept.
const LEAST_WAIT: Duration = Duration::from_mins(10);
const USUAL_WAIT: Duration = Duration::from_hours(24);

/// Sweeps now, since we may not run for a whole interval, and then until the core stops.
pub async fn keep_sweeping(core: Handle, packages: PackageStore) {
    _ = core.while_running(sweep_at_intervals(&core, &packages)).await;
}

/// Sweeps the packages of jobs that have just been purged.
pub async fn release(core: &Handle, packages: &PackageStore, released: PackageSet) -> Result<(), Status> {
    if !released.is_empty() {
        let unused = core.read_stored(|core, now| Ok(core.unused_among(released, now))).await?;
        _ = core.while_running(packages.delete_untouched(unused, LEAST_WAIT)).await?.inspect_err(report);
    }
    Ok(())
}

async fn sweep_at_intervals(core: &Handle, packages: &PackageStore) -> Result<Infallible, Status> {
    let (began, life) = (Instant::now(), core.read(|core| Ok(core.settings().keep_packages)).await?);
    // Room in etcd is scarce, and a purge has to free it.
    let wait = if packages.is_in_etcd() { LEAST_WAIT } else { life.clamp(LEAST_WAIT, USUAL_WAIT) };
    loop {
        let asked_at = Instant::now();
        let in_use = core.read_stored(|core, now| Ok(core.packages_in_use(now))).await?;
        let deleting = async {
            // A client may have asked the last leader about a package, and be about to name it.
            if !packages.remembers_touches() && began.elapsed() < LEAST_WAIT {
                return Ok(());
            }
            let unused = &packages.list().await? - &in_use;
            packages.delete_untouched(unused, wait + asked_at.elapsed()).await
        };
        let outcome = deleting.await.and(packages.tidy(&in_use).await).inspect_err(report);
        sleep(if outcome.is_ok() { INTERVAL } else { SHORT_INTERVAL }).await;
    }
}

fn report(error: &FileError) {
    tracing::warn!(cause = error.summary(), "cannot sweep packages");
}
