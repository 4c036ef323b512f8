//! How packages are named and sent.

use std::io;

use futures_util::{Stream, stream};
use prost::bytes::BytesMut;
use ring::digest;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tonic::Status;

use crate::{
    JobId,
    leader::Leader,
    transport,
    units::Size,
    wire::{DownloadRequest, PackageChunk, packages_client::PackagesClient},
};

/// The largest package.
pub const SIZE_LIMIT: Size = Size::mib(16 * 1024);
/// The most content in one message.
pub const CHUNK: usize = 256 * 1024;

/// Works out a package's name: the SHA-256 of its content, in hex, as `sha256sum` prints it.
#[derive(Clone)]
pub struct Hasher(digest::Context);

impl Default for Hasher {
    fn default() -> Self {
        Self(digest::Context::new(&digest::SHA256))
    }
}

impl Hasher {
    /// Takes the next piece of content.
    pub fn update(&mut self, data: &[u8]) {
        self.0.update(data);
    }

    /// The name of the content so far.
    pub fn finish(self) -> String {
        hex::encode(self.0.finish())
    }

    /// The name of all that `content` holds.
    pub fn digest_of(mut content: impl io::Read) -> io::Result<String> {
        let (mut hasher, mut buffer) = (Self::default(), vec![0; CHUNK]);
        loop {
            match content.read(&mut buffer)? {
                0 => return Ok(hasher.finish()),
                length => hasher.update(&buffer[..length]),
            }
        }
    }
}

/// Whether text could name a package, and so is safe as a file name.
pub fn is_digest(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// Cuts content into messages.
pub fn chunks(content: impl AsyncRead + Unpin) -> impl Stream<Item = io::Result<PackageChunk>> {
    stream::try_unfold(content, |mut content| async {
        let mut data = BytesMut::with_capacity(CHUNK);
        let length = content.read_buf(&mut data).await?;
        Ok((length > 0).then(|| (PackageChunk { data: data.freeze() }, content)))
    })
}

/// A package that did not arrive.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum DownloadError {
    #[error("{}", transport::root_cause(.0))]
    Call(Status),
    #[error("its content does not match its checksum")]
    Corrupt,
    #[error(transparent)]
    Write(#[from] io::Error),
}

impl DownloadError {
    /// Whether trying again may help.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Call(status) if transport::is_transient(status))
    }
}

/// Writes one of a job's packages to `sink`, and checks it against its name.
pub async fn download(
    manager: Leader,
    job: JobId,
    digest: &str,
    sink: &mut (impl AsyncWrite + Unpin),
) -> Result<(), DownloadError> {
    let request = DownloadRequest { job: job.0, digest: digest.to_owned() };
    let mut chunks =
        PackagesClient::new(manager).download(request).await.map_err(DownloadError::Call)?.into_inner();
    let mut hasher = Hasher::default();
    while let Some(chunk) = chunks.message().await.map_err(DownloadError::Call)? {
        hasher.update(&chunk.data);
        sink.write_all(&chunk.data).await?;
    }
    sink.flush().await?;
    if hasher.finish() == digest { Ok(()) } else { Err(DownloadError::Corrupt) }
}
