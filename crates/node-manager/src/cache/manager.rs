//! Downloads what was uploaded to the resource manager.

use std::{path::Path, time::Duration};

use heddle_protocol::{
    JobId,
    leader::Leader,
    packages::{self, DownloadError},
};
use tokio::fs::File;

use super::failure::Failure;

/// Outlasts any outage of the resource manager, which refuses once the job has ended.
pub async fn download(manager: &Leader, job: JobId, digest: &str, to: &Path) -> Result<(), Failure> {
    let mut retries = manager.retries(Duration::from_secs(1));
    loop {
        retries.wait().await;
        match packages::download(manager.clone(), job, digest, &mut File::create(to).await?).await {
            Ok(()) => return Ok(()),
            Err(error) if error.is_transient() => {}
            Err(DownloadError::Write(error)) => return Err(error.into()),
            Err(error) => return Err(Failure::Resource(error.to_string())),
        }
    }
}
