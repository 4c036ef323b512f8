//! Sends a job's files to the cluster.

use std::{
    future::ready,
    io::{self, BufWriter, Cursor, Write},
    path::PathBuf,
};

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use heddle_protocol::{
    leader::Leader,
    packages::{CHUNK, chunks},
    wire::{Digests, PackageChunk, packages_client::PackagesClient},
};
use tokio::{fs::File, sync::mpsc, task::spawn_blocking};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Response, Status};

use crate::{Client, Error, PreparedJob, folder_archive, prepared::Package};

const UPLOADS_AT_ONCE: usize = 8;

/// Told the length of each piece that is sent.
trait OnSent: Fn(u64) + Clone + Send + Sync + 'static {}
impl<F: Fn(u64) + Clone + Send + Sync + 'static> OnSent for F {}

impl Client {
    /// Sends those of a job's files that the cluster lacks. `progress` is told the bytes of each
    /// piece that is sent, and the bytes to send in all.
    pub async fn upload(
        &self,
        job: &PreparedJob,
        progress: impl Fn(u64, u64) + Clone + Send + Sync + 'static,
    ) -> Result<(), Error> {
        if job.packages.is_empty() {
            return Ok(());
        }
        let missing = self.retry(|channel| {
            let digests = Digests { digests: job.packages.keys().cloned().collect() };
            async move { PackagesClient::new(channel).find_missing(digests).await }
        });
        let missing: Vec<_> =
            missing.await?.digests.iter().filter_map(|digest| job.packages.get_key_value(digest)).collect();
        let total = missing.iter().map(|(_, package)| package.size()).sum();
        let on_sent = move |sent| progress(sent, total);
        let uploads: Vec<_> =
            missing.into_iter().map(|(digest, package)| self.upload_one(digest, package, &on_sent)).collect();
        stream::iter(uploads).buffer_unordered(UPLOADS_AT_ONCE).try_collect().await
    }

    async fn upload_one(&self, digest: &str, package: &Package, on_sent: &impl OnSent) -> Result<(), Error> {
        let stored = self.retry(|channel| send(channel, package, on_sent.clone())).await?;
        match package {
            Package::File { path, .. } | Package::Folder { path, .. } if stored.digests != [digest] => {
                Err(Error::Refused(format!(
                    "{} changed while it was being sent\nhint: try again",
                    path.display()
                )))
            }
            _ => Ok(()),
        }
    }
}

async fn send(channel: Leader, package: &Package, on_sent: impl OnSent) -> Result<Response<Digests>, Status> {
    let pieces = match package {
        Package::Bytes(content) => chunks(Cursor::new(content.clone())).left_stream().left_stream(),
        Package::Folder { path, .. } => packed(path.clone()).map(Ok).right_stream(),
        Package::File { path, .. } => match File::open(path).await {
            Ok(file) => chunks(file).right_stream().left_stream(),
            Err(cause) => {
                return Err(Status::failed_precondition(format!("cannot read {}: {cause}", path.display())));
            }
        },
    };
    // A read that fails ends the stream early, and so shows as the wrong digest.
    let pieces =
        pieces.filter_map(move |piece| ready(piece.ok().inspect(|piece| on_sent(piece.data.len() as u64))));
    PackagesClient::new(channel).upload(pieces).await
}

/// Packs a folder only as fast as it is sent.
fn packed(folder: PathBuf) -> impl Stream<Item = PackageChunk> {
    let (sender, pieces) = mpsc::channel(2);
    spawn_blocking(move || folder_archive::pack(&folder, BufWriter::with_capacity(CHUNK, Pieces(sender))));
    ReceiverStream::new(pieces)
}

struct Pieces(mpsc::Sender<PackageChunk>);

impl Write for Pieces {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        let piece = &data[..data.len().min(CHUNK)];
        self.0.blocking_send(PackageChunk { data: piece.to_vec().into() }).map_err(io::Error::other)?;
        Ok(piece.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
