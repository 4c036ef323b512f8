//! Reading logs: each byte once and in order, however often the connection breaks.

use std::collections::HashMap;

use heddle_protocol::{
    JobId,
    wire::{self, LogBatch, LogChunk, LogPosition, LogRequest, log_request},
};
use prost::bytes::{Buf, Bytes};
use tonic::{Code, Status, Streaming};

use crate::{Client, Error, JobStatus, client::Outage};

/// After a break, the longest logs resume where they were. Any others are sent again, and skipped.
const RESUMED_LOGS: usize = 10_000;

/// Which logs to read.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LogOptions {
    /// Whose.
    pub source: LogSource,
    /// By default, standard output alone.
    pub outputs: Vec<Output>,
    /// Go on until the task or the job has ended.
    pub follow: bool,
    /// The run before the latest. It needs a source other than all tasks.
    pub previous: bool,
    /// Start each log that is there already at its last so many lines, as far as they fit in 1 MiB and 4 KiB a line.
    pub tail: Option<u32>,
}

/// Whose logs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogSource {
    /// Every run of every task.
    AllTasks,
    /// One task's latest run and, when following, later ones. In a job with roles or standbys, this is the
    /// number from [`JobStatus::task`](crate::JobStatus::task).
    Task(u32),
    /// The latest master, which writes only to standard error, unless it is a YARN application's.
    Master,
}

/// One of a process's two outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Output {
    /// Standard output.
    Stdout,
    /// Standard error.
    Stderr,
}

/// The next bytes of one log.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LogPiece {
    /// The number in a [`TaskId`](crate::TaskId): with no roles or standbys, its index. Absent for a master.
    pub task: Option<u32>,
    /// Tells one run from another. A later run has a larger number.
    pub container: u64,
    /// Which output.
    pub output: Output,
    /// Where in the log these bytes start.
    pub offset: u64,
    /// The task has emptied its log, so offsets count from 0 again.
    pub rewound: bool,
    /// How many bytes just before these the node had dropped, to keep within its limits.
    pub dropped: u64,
    /// How many bytes just before these were left out for [`LogOptions::tail`].
    pub skipped: u64,
    /// It need not end at the end of a line. After a gap it may be empty.
    pub data: Bytes,
    /// The log will not grow again. This may be said more than once, and with no data.
    pub ended: bool,
}

impl LogOptions {
    /// What `source` has written to standard output so far.
    pub fn of(source: LogSource) -> Self {
        Self { source, outputs: vec![Output::Stdout], follow: false, previous: false, tail: None }
    }

    /// What `heddle logs` shows of a job, with or without `--stderr`.
    #[doc(hidden)]
    pub fn shown(job: &JobStatus, source: LogSource, stderr: bool) -> Self {
        let outputs = match source {
            _ if stderr => vec![Output::Stderr],
            LogSource::Master if job.application.is_some() => vec![Output::Stdout, Output::Stderr],
            LogSource::Master => vec![Output::Stderr],
            LogSource::AllTasks | LogSource::Task(_) => vec![Output::Stdout],
        };
        Self { outputs, ..Self::of(source) }
    }

    /// What one task has written to standard output so far.
    pub fn task(task: u32) -> Self {
        Self::of(LogSource::Task(task))
    }
}

/// Logs that are being read.
#[derive(Debug)]
pub struct Logs {
    client: Client,
    request: LogRequest,
    open: Option<Streaming<LogBatch>>,
    /// How much has been delivered, by container and output.
    offsets: HashMap<(u64, i32), u64>,
    /// A node has deleted some of the job's logs.
    some_deleted: bool,
}

impl Logs {
    pub(crate) fn new(client: Client, job: JobId, options: LogOptions) -> Self {
        let source = match options.source {
            LogSource::AllTasks => None,
            LogSource::Task(task) => Some(log_request::Source::Task(task)),
            LogSource::Master => Some(log_request::Source::Master(true)),
        };
        let outputs = options.outputs.iter().map(|output| match output {
            Output::Stdout => wire::Output::Stdout.into(),
            Output::Stderr => wire::Output::Stderr.into(),
        });
        let LogOptions { follow, previous, tail, .. } = options;
        let request = LogRequest {
            job: job.0,
            source,
            previous,
            outputs: outputs.collect(),
            follow,
            resume: Vec::new(),
            tail,
        };
        Self { client, request, open: None, offsets: HashMap::new(), some_deleted: false }
    }

    /// The pieces that are ready, or none at the end. If whole logs are missing, the end is an error.
    pub async fn next(&mut self) -> Result<Option<Vec<LogPiece>>, Error> {
        let mut outage = Outage::default();
        loop {
            match self.next_batch(&mut outage).await {
                Ok(Some(LogBatch { chunks, some_deleted })) => {
                    self.some_deleted |= some_deleted;
                    return Ok(Some(chunks.into_iter().filter_map(|chunk| self.unseen(chunk)).collect()));
                }
                // If one run was asked for and has arrived, it was others that were deleted.
                Ok(None)
                    if self.some_deleted && (self.request.source.is_none() || self.offsets.is_empty()) =>
                {
                    return Err(Error::LogsMissing(format!(
                        "some logs of {} have been deleted, for their age or to make room\n\
                         hint: a node keeps logs for seven days, within its --log-total-limit",
                        JobId(self.request.job)
                    )));
                }
                Ok(None) => return Ok(None),
                Err(status) if status.code() == Code::DataLoss => {
                    return Err(Error::LogsMissing(status.message().to_owned()));
                }
                Err(status) => {
                    self.open = None;
                    outage.ride_out(&self.client, &status).await?;
                }
            }
        }
    }

    /// All the bytes, in the order in which they came. It fails if any were dropped; [`Self::next`] does not.
    pub async fn read_to_end(mut self) -> Result<Vec<u8>, Error> {
        let mut bytes = Vec::new();
        while let Some(pieces) = self.next().await? {
            for piece in pieces {
                if piece.dropped > 0 {
                    return Err(Error::dropped_output(piece.dropped));
                }
                bytes.extend_from_slice(&piece.data);
            }
        }
        Ok(bytes)
    }

    /// Returns when the cluster has agreed to send them, which may be long before there are any.
    pub(crate) async fn begin(&mut self) -> Result<(), Error> {
        let mut outage = Outage::default();
        while let Err(status) = self.batches(&mut outage).await {
            outage.ride_out(&self.client, &status).await?;
        }
        Ok(())
    }

    async fn next_batch(&mut self, outage: &mut Outage) -> Result<Option<LogBatch>, Status> {
        self.batches(outage).await?.message().await
    }

    async fn batches(&mut self, outage: &mut Outage) -> Result<&mut Streaming<LogBatch>, Status> {
        let batches = match self.open.take() {
            Some(batches) => batches,
            None => {
                let positions = self.offsets.iter().map(|(&(container, output), &offset)| LogPosition {
                    container,
                    output,
                    offset,
                });
                let mut resume: Vec<_> = positions.collect();
                resume.sort_by_key(|position| std::cmp::Reverse(position.offset));
                resume.truncate(RESUMED_LOGS);
                let batches =
                    self.client.cluster().read_logs(LogRequest { resume, ..self.request.clone() }).await?;
                *outage = Outage::default();
                batches.into_inner()
            }
        };
        Ok(self.open.insert(batches))
    }

    /// The part of a chunk that has not been delivered before.
    fn unseen(
        &mut self,
        LogChunk { position, task, mut data, rewound, ended, starts_tail }: LogChunk,
    ) -> Option<LogPiece> {
        let position = position?;
        let delivered = self.offsets.entry((position.container, position.output)).or_default();
        if rewound {
            *delivered = 0;
        }
        let (seen, end) = (delivered.saturating_sub(position.offset), position.offset + data.len() as u64);
        data.advance(seen.min(data.len() as u64) as usize);
        let gap = position.offset.saturating_sub(*delivered);
        let (skipped, dropped) = if starts_tail && *delivered == 0 { (gap, 0) } else { (0, gap) };
        *delivered = end.max(*delivered);
        let output = if position.output() == wire::Output::Stderr { Output::Stderr } else { Output::Stdout };
        (gap > 0 || rewound || !data.is_empty() || ended).then_some(LogPiece {
            task,
            container: position.container,
            output,
            offset: end - data.len() as u64,
            rewound,
            dropped,
            skipped,
            data,
            ended,
        })
    }
}
