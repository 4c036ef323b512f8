//! Files that pass through a relay, and touch no disk on their way.

use futures_util::{Stream, StreamExt, TryStreamExt};
use heddle_protocol::wire::{BackupRequest, Digests, PackageChunk, packages_client::PackagesClient};
use prost::bytes::Bytes;

use crate::{Client, Error, inputs, resources::UPLOAD_PREFIX};

#[doc(hidden)]
impl Client {
    /// Stores a file, and gives what a [`PostedJob`](super::PostedJob) calls it. It is tried only once.
    pub async fn upload_pieces(
        &self,
        pieces: impl Stream<Item = Bytes> + Send + 'static,
    ) -> Result<String, Error> {
        let mut packages = PackagesClient::new(self.channel.for_bulk());
        let stored = packages.upload(pieces.map(|data| PackageChunk { data })).await;
        let digests = stored.map_err(|status| self.failure(&status))?.into_inner().digests;
        Ok(format!("{UPLOAD_PREFIX}{}", digests.concat()))
    }

    /// The same for the text of an `each_line` file.
    pub async fn upload_inputs(&self, text: Vec<u8>) -> Result<String, Error> {
        let (lines, count) =
            inputs::tidy(text).map_err(|problem| Error::InvalidJob(format!("this is a list {problem}")))?;
        Ok(format!("{}/{count}", self.upload_pieces(futures_util::stream::iter([lines.into()])).await?))
    }

    /// Whether the cluster has your upload with this digest.
    pub async fn has_upload(&self, digest: &str) -> Result<bool, Error> {
        let missing = self.retry(|channel| {
            let digests = Digests { digests: vec![digest.into()] };
            async move { PackagesClient::new(channel).find_missing(digests).await }
        });
        Ok(missing.await?.digests.is_empty())
    }

    /// The bytes of a backup. Only for admins.
    pub async fn backup_pieces(
        &self,
    ) -> Result<impl Stream<Item = Result<Bytes, Error>> + Send + use<>, Error> {
        let chunks = self.call(BackupRequest {}, async |mut cluster, request| cluster.backup(request).await);
        let client = self.clone();
        Ok(chunks.await?.map_ok(|chunk| chunk.data.into()).map_err(move |status| client.failure(&status)))
    }
}
