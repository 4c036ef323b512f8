//! Backups of a running resource manager, and restoring one.

mod format;
mod restore;
mod salvage;

use std::{collections::BTreeSet, mem, pin::pin};

use futures_util::{TryStreamExt, stream::BoxStream};
use heddle_protocol::{
    Clock,
    packages::{CHUNK, Hasher, chunks},
    transport::spawn_replies,
    wire::{BackupChunk, JobSpec},
};
use heddle_store::Contents;
use tokio::{sync::mpsc, task::spawn_blocking};
use tonic::Status;

use self::format::{Entry, FORMAT, Header, Package, Record};
pub use self::{
    restore::{Backup, STORE, refuse_if_cut_short, restore},
    salvage::{open_store, salvage},
};
use crate::{
    package_store::PackageStore,
    records::{self, Stored},
};

type Sink = mpsc::Sender<Result<BackupChunk, Status>>;

/// Makes a backup of these records, no faster than it is read.
pub fn stream(contents: Contents, packages: PackageStore) -> BoxStream<'static, Result<BackupChunk, Status>> {
    spawn_replies(2, async move |sink| {
        let writer = Writer { sink, buffer: format!("{FORMAT}\n").into(), hasher: Hasher::default() };
        let written = writer.write_all(contents, &packages).await;
        written.map_err(|error| Status::data_loss(format!("the backup failed: {error:#}")))
    })
}

struct Writer {
    sink: Sink,
    buffer: Vec<u8>,
    /// Has had all that was sent.
    hasher: Hasher,
}

impl Writer {
    async fn write_all(mut self, contents: Contents, packages: &PackageStore) -> anyhow::Result<()> {
        self.add(Entry::Header(Header { records: records::FORMAT.into(), taken_at: Clock::wall().0 }))
            .await?;
        for (key, value) in &contents {
            self.add(Entry::Record(Record { key: key.clone(), value: value.clone() })).await?;
        }
        // This also shows that the records can be restored.
        let needed = spawn_blocking(|| Stored::decode(contents).map(|stored| packages_needed(&stored)));
        for (user, digest) in needed.await?? {
            // One lost file must not leave the whole cluster without a backup.
            if let Err(problem) = self.add_package(packages, &user, &digest).await? {
                let warning = format!("the backup lacks the file {digest} of {user}'s jobs: {problem}");
                self.sink.send(Ok(BackupChunk { warning, ..BackupChunk::default() })).await?;
            }
        }
        self.flush().await?;
        let checksum = self.hasher.finish();
        Ok(self.sink.send(Ok(BackupChunk { data: checksum.into(), warning: String::new() })).await?)
    }

    /// The inner result says what is wrong with the package. A restore names each by its content, so one
    /// that is sent in part is taken for no other.
    async fn add_package(
        &mut self,
        packages: &PackageStore,
        user: &str,
        digest: &str,
    ) -> anyhow::Result<Result<(), String>> {
        let file = match packages.read(user, digest).await {
            Ok(file) => file,
            // A backup that lacked every file would take the place of a good one.
            Err(error) if error.may_pass() => return Err(error.into()),
            Err(error) => return Ok(Err(error.summary())),
        };
        self.add(Entry::Package(Package { user: user.into() })).await?;
        let (mut pieces, mut hasher) = (pin!(chunks(file)), Hasher::default());
        loop {
            match pieces.try_next().await {
                Ok(Some(piece)) => {
                    hasher.update(&piece.data);
                    self.add(Entry::Piece(piece.data)).await?;
                }
                Ok(None) if hasher.clone().finish() == digest => return Ok(Ok(())),
                Ok(None) => return Ok(Err("it does not match its checksum".into())),
                Err(error) => return Ok(Err(error.to_string())),
            }
        }
    }

    async fn add(&mut self, entry: Entry) -> anyhow::Result<()> {
        entry.append_to(&mut self.buffer);
        if self.buffer.len() >= CHUNK { self.flush().await } else { Ok(()) }
    }

    async fn flush(&mut self) -> anyhow::Result<()> {
        // One record may be larger than a message.
        for data in mem::take(&mut self.buffer).chunks(2 * CHUNK) {
            self.hasher.update(data);
            self.sink.send(Ok(BackupChunk { data: data.into(), warning: String::new() })).await?;
        }
        Ok(())
    }
}

/// By user and digest: those of active jobs, and of the versions that they can be rolled back to.
pub fn packages_needed(stored: &Stored) -> BTreeSet<(String, String)> {
    let active = stored.jobs.values().filter(|job| job.progress.finished_at.is_none());
    let packages = active.flat_map(|job| {
        let specs = [&job.definition.spec].into_iter().chain(job.previous_spec.as_deref());
        specs.flat_map(JobSpec::packages).map(|digest| (job.definition.user.name.clone(), digest.to_owned()))
    });
    packages.collect()
}
