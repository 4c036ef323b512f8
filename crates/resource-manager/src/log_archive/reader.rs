//! Reading a section, as its node would have sent it.

use std::{collections::BTreeMap, fs::File, io, mem, os::unix::fs::FileExt, sync::Arc, vec};

use heddle_protocol::{
    logs::start_of_tail,
    wire::{LogBatch, LogChunk, NodeLogRequest, PAGE},
};

use super::{
    Section,
    format::{Index, Log, read_list},
};

const BATCH_BYTES: u64 = 256 * 1024;

/// Its methods block.
pub struct SectionReader {
    /// No sweep takes a section that is held.
    _section: Arc<Section>,
    file: File,
    /// What is still to be sent of each log, and how its next chunk is to be marked.
    logs: vec::IntoIter<(Log, LogChunk)>,
    some_deleted: bool,
}

impl SectionReader {
    pub fn open(section: Arc<Section>, request: &NodeLogRequest) -> io::Result<Self> {
        let file = File::open(&section.pack.path)?;
        let Index { logs, some_deleted } = read_list(&file, section.place.index..section.place.end)?;
        let resume =
            BTreeMap::from_iter(request.resume.iter().map(|it| ((it.container, it.output), it.offset)));
        let wanted = logs
            .into_iter()
            .filter(|log| request.wants(log.task, log.position.container, log.position.output));
        let mut logs = Vec::new();
        for mut log in wanted {
            let mut marks = LogChunk::default();
            match (resume.get(&(log.position.container, log.position.output)), request.tail) {
                (Some(&delivered), _) if delivered > log.end() => marks.rewound = true,
                (Some(delivered), _) => skip(delivered.saturating_sub(log.position.offset), &mut log),
                (None, Some(lines)) => {
                    let start = start_of_tail(&file, log.at..log.at.saturating_add(log.bytes), lines)?;
                    marks.starts_tail = start.is_some();
                    skip(start.map_or(0, |start| start - log.at), &mut log);
                }
                (None, None) => {}
            }
            logs.push((log, marks));
        }
        // Those before it have grown too old.
        let some_deleted = some_deleted || section.span().first > request.first_container;
        Ok(Self { _section: section, file, logs: logs.into_iter(), some_deleted })
    }

    /// None at the end.
    pub fn next_batch(&mut self) -> io::Result<Option<LogBatch>> {
        let (mut chunks, mut room) = (Vec::new(), BATCH_BYTES);
        while room > 0
            && chunks.len() < PAGE
            && let Some((log, marks)) = self.logs.as_mut_slice().first_mut()
        {
            let (bytes, position, task) = (log.bytes.min(room), Some(log.position), log.task);
            let mut data = vec![0; bytes as usize];
            self.file.read_exact_at(&mut data, log.at)?;
            skip(bytes, log);
            room -= bytes;
            let ended = log.bytes == 0;
            chunks.push(LogChunk { position, task, data: data.into(), ended, ..mem::take(marks) });
            if ended {
                self.logs.next();
            }
        }
        let batch = LogBatch { chunks, some_deleted: mem::take(&mut self.some_deleted) };
        Ok((batch != LogBatch::default()).then_some(batch))
    }
}

fn skip(bytes: u64, log: &mut Log) {
    log.position.offset = log.position.offset.saturating_add(bytes);
    (log.at, log.bytes) = (log.at.saturating_add(bytes), log.bytes - bytes);
}
