//! Writes tasks' output to our own.

use std::{
    collections::{BTreeMap, VecDeque},
    io,
    time::Duration,
};

use indicatif::ProgressBar;

use super::terminal::write_to;
use crate::{Client, Error, JobStatus, LogOptions, LogPiece, LogSource, Logs, Output, TaskId};

/// A line longer than this is broken, so that output with no newlines takes bounded memory.
const LINE_LIMIT: usize = 1 << 20;
/// How much a relay labels at once. Labels can make it a hundred times as long.
const LABELLED_AT_ONCE: usize = 8 * 1024;
/// How long a reader that has stalled may hold up an interrupt.
const LAST_CHANCE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// Every byte as it comes.
    Exact,
    /// Whole lines, so that tasks never mix within one.
    Lines,
    /// Whole lines, each after the name of its task.
    Labelled,
}

pub struct LogPrinter {
    job: JobStatus,
    /// The number of the one role to show.
    role: Option<u32>,
    style: Style,
    /// Where tasks' standard error goes.
    errors: Output,
    /// Taken off the screen while we write.
    bar: Option<ProgressBar>,
    /// The start of each log's last line, by task, container and output.
    unfinished: BTreeMap<(Option<u32>, u64, Output), Vec<u8>>,
    ready: Vec<(Output, Vec<u8>)>,
    dropped: u64,
    saw_output: bool,
}

/// What `heddle logs` would write, with its notes, for a relay to send.
pub struct LogText {
    printer: LogPrinter,
    logs: Option<Logs>,
    /// Read, and yet to be labelled.
    pending: VecDeque<LogPiece>,
    /// Bytes since the unfinished lines were last measured.
    taken: usize,
}

impl LogText {
    /// Of one role, if its number is given. It fails if the cluster refuses.
    pub async fn open(
        client: &Client,
        job: &JobStatus,
        role: Option<u32>,
        options: LogOptions,
    ) -> Result<Self, Error> {
        let printer = LogPrinter::to_stdout(job, role, Style::of(&options));
        let mut logs = client.logs(job.id, options);
        logs.begin().await?;
        Ok(Self { printer, logs: Some(logs), pending: VecDeque::new(), taken: 0 })
    }

    /// The text that is ready, which may be empty, or none at the end.
    pub async fn next(&mut self) -> Result<Option<Vec<u8>>, Error> {
        let Some(logs) = &mut self.logs else { return Ok(None) };
        if self.pending.is_empty() {
            match logs.next().await? {
                Some(pieces) => self.pending = pieces.into(),
                None => self.logs = None,
            }
        }
        if let Some(mut piece) = self.pending.pop_front() {
            if self.printer.style != Style::Exact && piece.data.len() > LABELLED_AT_ONCE {
                let data = piece.data.split_off(LABELLED_AT_ONCE);
                self.pending.push_front(LogPiece { data, rewound: false, dropped: 0, skipped: 0, ..piece });
                piece.ended = false;
            }
            self.taken += piece.data.len();
            self.printer.take(&piece);
        }
        if self.logs.is_none() || self.holds_too_much() {
            self.printer.end_lines();
        }
        Ok(Some(Vec::from_iter(self.printer.ready.drain(..).map(|(_, text)| text)).concat()))
    }

    /// A relay's memory is not its caller's, so the limit is on all the unfinished lines together.
    fn holds_too_much(&mut self) -> bool {
        let is_due = self.taken >= LINE_LIMIT;
        self.taken %= LINE_LIMIT;
        is_due && self.printer.unfinished.values().map(Vec::len).sum::<usize>() > LINE_LIMIT
    }
}

impl Style {
    pub fn of(options: &LogOptions) -> Self {
        match options.source {
            LogSource::AllTasks => Self::Labelled,
            _ if options.outputs.len() > 1 => Self::Lines,
            _ => Self::Exact,
        }
    }
}

impl LogPrinter {
    pub fn to_stdout(job: &JobStatus, role: Option<u32>, style: Style) -> Self {
        Self { role, errors: Output::Stdout, ..Self::to_both(job, style, None) }
    }

    pub fn to_both(job: &JobStatus, style: Style, bar: Option<ProgressBar>) -> Self {
        Self {
            job: job.clone(),
            role: None,
            style,
            errors: Output::Stderr,
            bar,
            unfinished: BTreeMap::new(),
            ready: Vec::new(),
            dropped: 0,
            saw_output: false,
        }
    }

    /// Gives the number of bytes that the nodes had dropped.
    pub async fn print(&mut self, mut logs: Logs) -> anyhow::Result<u64> {
        let ended = loop {
            match logs.next().await {
                Ok(Some(pieces)) => pieces.iter().for_each(|piece| self.take(piece)),
                ended => break ended,
            }
            self.write().await?;
        };
        self.finish_lines().await?;
        Ok(ended.map(|_| self.dropped)?)
    }

    /// Writes what was being held back when `print` was interrupted.
    pub async fn abandon(mut self) {
        let _ = tokio::time::timeout(LAST_CHANCE, self.finish_lines()).await;
    }

    /// Whether the logs have had nothing in them.
    pub fn saw_nothing(&self) -> bool {
        !self.saw_output
    }

    async fn finish_lines(&mut self) -> io::Result<()> {
        self.end_lines();
        self.write().await
    }

    fn end_lines(&mut self) {
        for ((task, _, output), line) in std::mem::take(&mut self.unfinished) {
            self.push_line(task, output, &line);
        }
    }

    fn take(&mut self, piece: &LogPiece) {
        if !is_of_role(piece, self.role) {
            return;
        }
        self.saw_output |= piece.dropped > 0 || piece.skipped > 0 || !piece.data.is_empty();
        if piece.rewound {
            let why = "as `> /dev/stderr` and `> /dev/stdout` do, so output may be missing\nhint: write `>&2`, or `>>`";
            self.note_gap(piece, |writer| format!("{writer} emptied its log here, {why}"));
        }
        if let dropped @ 1.. = piece.dropped {
            let why = "to keep within the log limits";
            self.note_gap(piece, |writer| format!("{dropped} bytes from {writer} were dropped here, {why}"));
            self.dropped += dropped;
        }
        if self.style == Style::Exact {
            return self.buffer(piece.output).extend_from_slice(&piece.data);
        }
        let log = (piece.task, piece.container, piece.output);
        let mut line = self.unfinished.remove(&log).unwrap_or_default();
        for part in piece.data.split_inclusive(|&byte| byte == b'\n') {
            line.extend_from_slice(part);
            if line.ends_with(b"\n") || line.len() > LINE_LIMIT {
                self.push_line(piece.task, piece.output, &line);
                line.clear();
            }
        }
        if piece.ended && !line.is_empty() {
            self.push_line(piece.task, piece.output, &line);
        } else if !line.is_empty() {
            line.shrink_to_fit();
            self.unfinished.insert(log, line);
        }
    }

    fn note_gap(
        &mut self,
        &LogPiece { task, container, output, .. }: &LogPiece,
        note: impl Fn(&str) -> String,
    ) {
        // Or the two sides of the gap would pass for one line.
        if let Some(line) = self.unfinished.remove(&(task, container, output)) {
            self.push_line(task, output, &line);
        }
        let writer =
            task.map_or("the master".into(), |task| format!("task {}", self.job.label(TaskId(task))));
        self.ready.push((Output::Stderr, format!("note: {}\n", note(&writer)).into_bytes()));
    }

    fn push_line(&mut self, task: Option<u32>, output: Output, line: &[u8]) {
        let label = task.filter(|_| self.style == Style::Labelled);
        let label = label.map(|task| format!("{}: ", self.job.label(TaskId(task)))).unwrap_or_default();
        let buffer = self.buffer(output);
        buffer.extend_from_slice(label.as_bytes());
        buffer.extend_from_slice(line.strip_suffix(b"\n").unwrap_or(line));
        buffer.push(b'\n');
    }

    fn buffer(&mut self, output: Output) -> &mut Vec<u8> {
        let output = if output == Output::Stderr { self.errors } else { output };
        if self.ready.last().is_none_or(|(last, _)| *last != output) {
            self.ready.push((output, Vec::new()));
        }
        let last = self.ready.len() - 1;
        &mut self.ready[last].1
    }

    /// Off the runtime's thread, so that a paused pager stops neither the connection nor Ctrl-C.
    async fn write(&mut self) -> io::Result<()> {
        if self.ready.is_empty() {
            return Ok(());
        }
        let (ready, bar) = (std::mem::take(&mut self.ready), self.bar.clone());
        let write = move || ready.iter().try_for_each(|(output, bytes)| write_to(*output, bytes));
        tokio::task::spawn_blocking(move || if let Some(bar) = bar { bar.suspend(write) } else { write() })
            .await?
    }
}

/// With no role, every piece is.
pub fn is_of_role(piece: &LogPiece, role: Option<u32>) -> bool {
    role.is_none() || piece.task.map(|task| TaskId(task).role()) == role
}
