//! Reads a job's logs, in batches, from wherever the caller had got to.
//!
//! What has been dropped is skipped, so the caller sees a gap as a jump in the offsets.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{self, ErrorKind, Read, Seek, SeekFrom},
    pin::pin,
    sync::Arc,
};

use heddle_protocol::{
    JobId,
    files::if_found,
    logs::start_of_tail,
    wire::{LogBatch, LogChunk, LogPosition, NodeLogRequest, PAGE},
};
use tokio::{sync::mpsc, task::spawn_blocking};
use tonic::Status;

use super::{
    LogName, Registry,
    subscription::{News, Subscription},
};

const BATCH_BYTES: u64 = 256 * 1024;

pub async fn stream(
    registry: Arc<Registry>,
    request: NodeLogRequest,
    finish: impl Future<Output = ()>,
    sink: &mpsc::Sender<Result<LogBatch, Status>>,
) -> io::Result<()> {
    let (job, tail, subscription) = (JobId(request.job), request.tail, registry.subscribe(request)?);
    let mut reader = Reader {
        registry,
        job,
        subscription: subscription.clone(),
        news: subscription.take_news(),
        tail,
        current: None,
        complete: false,
    };
    let (mut finish, mut finished) = (pin!(finish), false);
    loop {
        while reader.has_work() {
            let batch;
            (reader, batch) =
                spawn_blocking(move || reader.read_batch().map(|batch| (reader, batch))).await??;
            if batch != LogBatch::default() && sink.send(Ok(batch)).await.is_err() {
                return Ok(());
            }
        }
        reader.tail = None;
        if finished {
            // Logs may have been deleted during the last pass.
            reader.news = News { grown: BTreeSet::new(), unlisted: false, ..subscription.take_news() };
            reader.complete = !reader.has_work();
            if reader.complete {
                return Ok(());
            }
            continue;
        }
        tokio::select! {
            biased;
            () = sink.closed() => return Ok(()),
            () = &mut finish => finished = true,
            () = subscription.has_news.notified() => {}
        }
        reader.news = subscription.take_news();
        // Events may still be on their way, so the last pass looks at every file.
        reader.news.unlisted |= finished;
    }
}

struct Reader {
    registry: Arc<Registry>,
    job: JobId,
    subscription: Arc<Subscription>,
    /// What is left of this pass.
    news: News,
    /// How many lines to send of each log. Logs that begin after the first pass are sent whole.
    tail: Option<u32>,
    current: Option<OpenLog>,
    complete: bool,
}

/// A log is sent up to its length when it was opened. So a busy log cannot starve the rest.
struct OpenLog {
    name: LogName,
    file: File,
    length: u64,
    /// That length is its last.
    ended: bool,
}

impl Reader {
    fn has_work(&self) -> bool {
        let News { grown, unlisted, deleted, some_deleted } = &self.news;
        self.current.is_some() || !grown.is_empty() || *unlisted || !deleted.is_empty() || *some_deleted
    }

    fn read_batch(&mut self) -> io::Result<LogBatch> {
        if std::mem::take(&mut self.news.unlisted) {
            for entry in fs::read_dir(self.registry.folder_of(self.job))? {
                let name = entry?.file_name().to_str().and_then(|name| name.parse().ok());
                self.news.grown.extend(name.filter(|&name| self.subscription.wants(name)));
            }
        }
        let (mut chunks, mut room) = (Vec::new(), BATCH_BYTES);
        while room > 0 && chunks.len() < PAGE {
            if let Some(log @ OpenLog { name, length, ended, .. }) = self.current.take() {
                let (offset, data) = self.read(&log.file, self.subscription.offset(name), length, room)?;
                let end = offset + data.len() as u64;
                self.subscription.set_offset(name, end);
                self.current = (!data.is_empty() && end < length).then_some(log);
                let ended = ended && self.current.is_none();
                room -= data.len() as u64;
                chunks.push(LogChunk { data: data.into(), ended, ..chunk_at(name, offset) });
            } else if let Some((name, length)) = self.news.deleted.pop() {
                chunks.push(chunk_at(name, length));
            } else if let Some(name) = self.news.grown.pop_first() {
                self.open(name, &mut chunks)?;
            } else {
                break;
            }
        }
        self.registry.note_read();
        Ok(LogBatch { chunks, some_deleted: std::mem::take(&mut self.news.some_deleted) })
    }

    fn open(&mut self, name: LogName, chunks: &mut Vec<LogChunk>) -> io::Result<()> {
        let path = self.registry.path((self.job, name));
        // If it is missing, either it was empty or its deletion is in the next news.
        let Some(file) = if_found(File::open(&path))? else { return Ok(()) };
        // Asked before it is measured, or its last bytes could come between the two.
        let ended = self.registry.begun_as(name.container).is_none();
        let length = file.metadata()?.len();
        // An empty log is as good as none. Since it was opened, it may even have become another task's.
        if (ended && length == 0 && self.subscription.offset(name) == 0) || !path.try_exists()? {
            return Ok(());
        }
        if let Some(lines) = self.tail.filter(|_| !self.subscription.has_begun(name))
            && let Some(start) = self.find_tail(&file, length, lines)?
        {
            self.subscription.set_offset(name, start);
            chunks.push(LogChunk { starts_tail: true, ..chunk_at(name, start) });
        }
        if self.subscription.offset(name) > length {
            self.subscription.set_offset(name, 0);
            chunks.push(LogChunk { rewound: true, ..chunk_at(name, 0) });
        }
        self.current = (ended || length > self.subscription.offset(name)).then_some(OpenLog {
            name,
            file,
            length,
            ended,
        });
        Ok(())
    }

    fn find_tail(&self, file: &File, length: u64, lines: u32) -> io::Result<Option<u64>> {
        let holes = self.registry.holes.read();
        match start_of_tail(file, holes.first_kept(file)?..length, lines) {
            // Its task has just emptied it.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(None),
            start => start,
        }
    }

    /// The first bytes that are kept between two offsets, at most `room` of them, and where they start.
    fn read(&self, mut file: &File, from: u64, to: u64, room: u64) -> io::Result<(u64, Vec<u8>)> {
        let holes = self.registry.holes.read();
        let offset = from.max(holes.first_kept(file)?);
        let wanted = to.saturating_sub(offset).min(room);
        let mut data = Vec::with_capacity(wanted as usize);
        file.seek(SeekFrom::Start(offset))?;
        file.take(wanted).read_to_end(&mut data)?;
        Ok((offset, data))
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        if !self.complete {
            self.registry.await_reader(self.job);
        }
        self.registry.unsubscribe(self.job, &self.subscription);
    }
}

fn chunk_at(name: LogName, offset: u64) -> LogChunk {
    let position = LogPosition { container: name.container.0, output: name.output.into(), offset };
    LogChunk { position: Some(position), task: name.task, ..LogChunk::default() }
}
