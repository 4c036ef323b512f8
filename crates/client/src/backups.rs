//! Backups of the resource manager.

use std::{
    fs::File,
    io,
    path::{self, Path},
};

use heddle_protocol::{backup, wire::BackupRequest};
use serde::Serialize;
use tempfile::NamedTempFile;
use tokio::{io::AsyncWriteExt, task::spawn_blocking};

use crate::{Client, Error};

/// A backup that has been written, checked and synced.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Backup {
    /// The size of the file.
    pub bytes: u64,
    /// One for each shipped file that it lacks, because the resource manager has lost it.
    pub warnings: Vec<String>,
}

impl Client {
    /// Writes a backup of the resource manager to a file that only you can read. Only for admins.
    ///
    /// The file appears whole or not at all, in place of any that was there. It holds the cluster's keys,
    /// and every user's secrets.
    pub async fn back_up(&self, path: impl AsRef<Path>) -> Result<Backup, Error> {
        let shown = path.as_ref().display();
        let cannot_write = |cause: io::Error| Error::CannotWrite(format!("cannot write {shown}: {cause}"));
        let path = path::absolute(&path).map_err(cannot_write)?;
        let draft = draft_for(&path).map_err(cannot_write)?;
        let mut file = tokio::fs::File::from(draft.reopen().map_err(cannot_write)?);

        let mut chunks =
            self.call(BackupRequest {}, async |mut cluster, request| cluster.backup(request).await).await?;
        let broken = |status| self.failure(&status);
        let mut backup = Backup { bytes: 0, warnings: Vec::new() };
        while let Some(chunk) = chunks.message().await.map_err(broken)? {
            file.write_all(&chunk.data).await.map_err(cannot_write)?;
            backup.bytes += chunk.data.len() as u64;
            backup.warnings.extend(Some(chunk.warning).filter(|warning| !warning.is_empty()));
        }
        let finish = async {
            file.flush().await?;
            let written = file.into_std().await;
            spawn_blocking(move || {
                backup::open(&written).map_err(io::Error::other).and_then(|_| written.sync_all())
            })
            .await??;
            draft.persist(&path)?;
            File::open(path.parent().unwrap_or(&path))?.sync_all()
        };
        finish.await.map_err(cannot_write).map(|()| backup)
    }
}

/// A file that can be renamed to `path`, and is deleted if it is not.
fn draft_for(path: &Path) -> io::Result<NamedTempFile> {
    if path.symlink_metadata().is_ok_and(|found| !found.is_file()) {
        return Err(io::Error::other(
            "it is not a regular file\nhint: name a new file, or an earlier backup",
        ));
    }
    tempfile::Builder::new().prefix(".heddle-backup-").tempfile_in(path.parent().unwrap_or(path))
}
