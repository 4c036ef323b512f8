//! Making a pack, a section at a time.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, SeekFrom},
    mem,
    sync::Arc,
};

use heddle_protocol::{Time, units::Size, wire::LogBatch};
use prost::Message;
use tempfile::TempPath;
use tokio::{
    fs::File,
    io::{AsyncSeekExt, AsyncWriteExt, BufWriter},
};

use super::{
    LogArchive,
    format::{Contents, Index, Log, Place, Span},
};

/// Ten times what a node keeps.
const LOGS_PER_SECTION: usize = 1_000_000;
const BUFFER_BYTES: usize = 256 * 1024;

#[derive(Debug, thiserror::Error)]
pub enum NotKept {
    #[error("they would take the archive past its --log-archive-limit of {0}")]
    OverLimit(Size),
    #[error("the resource manager's disk is nearly full")]
    DiskFull,
    #[error("a job has more than {LOGS_PER_SECTION} of them")]
    TooMany,
    #[error("the resource manager cannot write them: {0}")]
    Disk(#[from] io::Error),
}

/// Dropping it leaves nothing behind.
pub struct PackWriter {
    file: BufWriter<File>,
    path: TempPath,
    contents: Contents,
    written: Reservation,
    /// Those of the open section, by container and output.
    logs: BTreeMap<(u64, i32), Log>,
    some_deleted: bool,
}

/// Bytes that count against the archive's limit.
struct Reservation {
    archive: Arc<LogArchive>,
    bytes: u64,
}

impl PackWriter {
    pub fn new(archive: Arc<LogArchive>, node: &str, now: Time) -> io::Result<Self> {
        let (file, path) = archive.draft()?.into_parts();
        Ok(Self {
            file: BufWriter::with_capacity(BUFFER_BYTES, file.into()),
            path,
            contents: Contents { node: node.to_owned(), fetched_at: now.0, places: Vec::new() },
            written: Reservation { archive, bytes: 0 },
            logs: BTreeMap::new(),
            some_deleted: false,
        })
    }

    /// Adds to the open section. A log's pieces must come together.
    pub async fn add(&mut self, batch: LogBatch) -> Result<(), NotKept> {
        self.some_deleted |= batch.some_deleted;
        for chunk in batch.chunks {
            let (position, at) = (chunk.position.unwrap_or_default(), self.written.bytes);
            self.write(&chunk.data).await?;
            let fresh = Log { position, task: chunk.task, at, bytes: 0 };
            let log = self.logs.entry((position.container, position.output)).or_insert(fresh);
            // A gap means that the node has dropped all that came before it.
            if log.end() != position.offset || (log.at + log.bytes != at && !chunk.data.is_empty()) {
                *log = fresh;
            }
            log.bytes += chunk.data.len() as u64;
        }
        if self.logs.len() > LOGS_PER_SECTION { Err(NotKept::TooMany) } else { Ok(()) }
    }

    /// What has been added since the last section is all the logs of this span.
    pub async fn close_section(&mut self, span: Span) -> Result<(), NotKept> {
        let mut logs = Vec::from_iter(mem::take(&mut self.logs).into_values());
        // As a node sends them.
        logs.sort_by_key(|log| log.task);
        let (start, index) = (self.section_start(), self.written.bytes);
        let encoded = Index { logs, some_deleted: mem::take(&mut self.some_deleted) }.encode_to_vec();
        self.write(&encoded).await?;
        self.contents.places.push(Place { span, start, index, end: self.written.bytes });
        Ok(())
    }

    /// Takes back what has been added since the last section.
    pub async fn drop_section(&mut self) -> io::Result<()> {
        (self.logs, self.some_deleted) = Default::default();
        let start = self.section_start();
        if self.written.bytes > start {
            self.file.seek(SeekFrom::Start(start)).await?;
            self.file.get_ref().set_len(start).await?;
            self.written.shrink_to(start);
        }
        Ok(())
    }

    /// Puts the closed sections in the archive, durably.
    pub async fn finish(mut self) -> io::Result<()> {
        self.drop_section().await?;
        if self.contents.places.is_empty() {
            return Ok(());
        }
        self.file.write_all(&self.contents.to_bytes()).await?;
        self.file.flush().await?;
        let Self { file, path, contents, mut written, .. } = self;
        let file = file.into_inner().into_std().await;
        let name = written.archive.folder.join(format!("{}.{}", contents.node, contents.fetched_at));
        tokio::task::spawn_blocking(move || {
            file.sync_data()?;
            path.persist(&name)?;
            written.bytes -= written.archive.add(name, contents);
            fs::File::open(&written.archive.folder)?.sync_all()
        })
        .await?
    }

    fn section_start(&self) -> u64 {
        self.contents.places.last().map_or(0, |place| place.end)
    }

    async fn write(&mut self, bytes: &[u8]) -> Result<(), NotKept> {
        if !bytes.is_empty() {
            self.written.archive.reserve(bytes.len() as u64)?;
            self.written.bytes += bytes.len() as u64;
            self.file.write_all(bytes).await?;
        }
        Ok(())
    }
}

impl Reservation {
    fn shrink_to(&mut self, bytes: u64) {
        self.archive.state.lock().bytes -= mem::replace(&mut self.bytes, bytes) - bytes;
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}
