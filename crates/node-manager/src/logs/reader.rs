//! Reads a job's logs, in batches, from wherever the caller had got to.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{self, ErrorKind, Read, Seek, SeekFrom},
    path::PathBuf,
    pin::pin,
    sync::Arc,
};

use heddle_protocol::{
    files::create_private_dir,
    wire::{LogBatch, LogChunk, LogPosition, NodeLogRequest, PAGE, node_log_request::Source},
};
use tokio::sync::mpsc;
use tonic::Status;

use super::{LogName, Watcher, watcher::Changes};

const BATCH_BYTES: u64 = 256 * 1024;

/// Sends the logs that `request` names from `folder`, following them until `finish` completes.
pub async fn stream_logs(
    watcher: Arc<Watcher>,
    folder: PathBuf,
    request: NodeLogRequest,
    finish: impl Future<Output = ()>,
    sink: &mpsc::Sender<Result<LogBatch, Status>>,
) -> io::Result<()> {
    create_private_dir(&folder)?;
    let subscription = watcher.subscribe(&folder)?;
    let offsets = request
        .resume
        .iter()
        .map(|position| ((position.container, position.output), position.offset))
        .collect();
    let mut reader =
        Reader { folder, request, offsets, unlisted: true, unread: BTreeSet::new(), current: None };
    let (mut finish, mut finished) = (pin!(finish), false);
    loop {
        while reader.has_work() {
            let batch;
            (reader, batch) =
                tokio::task::spawn_blocking(move || reader.read_batch().map(|batch| (reader, batch)))
                    .await??;
            if !batch.chunks.is_empty() && sink.send(Ok(batch)).await.is_err() {
                return Ok(());
            }
        }
        if finished {
            return Ok(());
        }
        tokio::select! {
            biased;
            () = sink.closed() => return Ok(()),
            // Events may still be on their way, so the last pass looks at every file.
            () = &mut finish => (finished, reader.unlisted) = (true, true),
            changes = subscription.changes() => match changes {
                Changes::These(names) => names.into_iter().for_each(|name| reader.consider(name)),
                Changes::Any => reader.unlisted = true,
            },
        }
    }
}

struct Reader {
    folder: PathBuf,
    request: NodeLogRequest,
    /// How much has been sent, by container and output.
    offsets: BTreeMap<(u64, i32), u64>,
    /// The folder may hold logs that `unread` lacks.
    unlisted: bool,
    unread: BTreeSet<LogName>,
    /// The log being sent, up to its length when it was opened. So a busy log cannot starve the rest.
    current: Option<(LogName, io::Take<File>)>,
}

impl Reader {
    fn has_work(&self) -> bool {
        self.unlisted || self.current.is_some() || !self.unread.is_empty()
    }

    fn consider(&mut self, name: LogName) {
        let request = &self.request;
        let from_source = match request.source {
            None => name.task.is_some(),
            Some(Source::Task(task)) => name.task == Some(task),
            Some(Source::Master(_)) => name.task.is_none(),
        };
        let in_range = (request.first_container..=request.last_container).contains(&name.container.0);
        if from_source && in_range && request.outputs.contains(&name.output.into()) {
            self.unread.insert(name);
        }
    }

    fn read_batch(&mut self) -> io::Result<LogBatch> {
        if std::mem::take(&mut self.unlisted) {
            for entry in fs::read_dir(&self.folder)? {
                entry?
                    .file_name()
                    .to_str()
                    .and_then(|name| name.parse().ok())
                    .into_iter()
                    .for_each(|name| self.consider(name));
            }
        }
        let (mut chunks, mut room) = (Vec::new(), BATCH_BYTES);
        while room > 0 && chunks.len() < PAGE {
            let Some((name, content)) = &mut self.current else {
                let Some(name) = self.unread.pop_first() else { break };
                self.open(name, &mut chunks)?;
                continue;
            };
            let mut data = Vec::with_capacity(room.min(content.limit()) as usize);
            let length = content.take(room).read_to_end(&mut data)? as u64;
            if length > 0 {
                let offset = self.offsets.entry((name.container.0, name.output.into())).or_default();
                chunks.push(LogChunk { data: data.into(), ..chunk_at(*name, *offset) });
                *offset += length;
                room -= length;
            }
            self.current.take_if(|(_, content)| length == 0 || content.limit() == 0);
        }
        Ok(LogBatch { chunks })
    }

    fn open(&mut self, name: LogName, chunks: &mut Vec<LogChunk>) -> io::Result<()> {
        let mut file = match File::open(self.folder.join(name.to_string())) {
            // An empty log is deleted when its container ends.
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            file => file?,
        };
        let (key, length) = ((name.container.0, name.output.into()), file.metadata()?.len());
        if self.offsets.get(&key).is_some_and(|&offset| offset > length) {
            self.offsets.remove(&key);
            chunks.push(LogChunk { rewound: true, ..chunk_at(name, 0) });
        }
        let offset = self.offsets.get(&key).copied().unwrap_or(0);
        if length > offset {
            file.seek(SeekFrom::Start(offset))?;
            self.current = Some((name, file.take(length - offset)));
        }
        Ok(())
    }
}

fn chunk_at(name: LogName, offset: u64) -> LogChunk {
    let position = LogPosition { container: name.container.0, output: name.output.into(), offset };
    LogChunk { position: Some(position), task: name.task, ..LogChunk::default() }
}
