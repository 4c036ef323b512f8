//! A line of JSON for each container's start and end.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::PathBuf,
};

use heddle_protocol::{ContainerId, JobId, TaskId, Time, wire::ContainerStatus};
use serde::Serialize;

/// At this size the file becomes `audit.log.1`, in place of the last that did.
const ROTATE_BYTES: u64 = 32 << 20;

pub struct Audit {
    path: PathBuf,
    /// With its length.
    file: Option<(File, u64)>,
    lines: Vec<u8>,
}

#[derive(Serialize)]
struct Line<'a> {
    time: jiff::Timestamp,
    event: &'static str,
    user: &'a str,
    job: String,
    /// Left out for the main one.
    #[serde(skip_serializing_if = "str::is_empty")]
    role: &'a str,
    /// Its index. Null for a master.
    task: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    standby: Option<u32>,
    container: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    exit_code: Option<i32>,
}

impl Audit {
    pub fn new(path: PathBuf) -> Self {
        Self { path, file: None, lines: Vec::new() }
    }

    pub fn record(&mut self, status: &ContainerStatus, user: &str, role: &str, now: Time) {
        let (exit, task) = (status.exit.as_ref(), status.task.map(TaskId));
        let line = Line {
            time: jiff::Timestamp::from_microsecond(now.0.cast_signed()).unwrap_or_default(),
            event: if exit.is_some() { "end" } else { "start" },
            user,
            job: JobId(status.job).to_string(),
            role,
            task: task.map(TaskId::index),
            standby: task.filter(|task| task.is_standby()).map(TaskId::copy),
            container: ContainerId(status.container).to_string(),
            pid: exit.is_none().then_some(status.pid),
            reason: exit.map(|exit| exit.reason().word()),
            exit_code: exit.and_then(|exit| exit.code),
        };
        serde_json::to_writer(&mut self.lines, &line).expect("memory takes any JSON");
        self.lines.push(b'\n');
    }

    /// Writes the lines of a turn. If that fails they are dropped: the node's health shows a bad disk.
    pub fn flush(&mut self) {
        if !self.lines.is_empty() {
            let lines = std::mem::take(&mut self.lines);
            self.file = self.append(&lines).ok();
        }
    }

    fn append(&mut self, lines: &[u8]) -> io::Result<(File, u64)> {
        if self.file.take_if(|(_, length)| *length >= ROTATE_BYTES).is_some() {
            fs::rename(&self.path, self.path.with_extension("log.1"))?;
        }
        let open = || {
            let file = File::options().append(true).create(true).mode(0o600).open(&self.path)?;
            file.metadata().map(|found| (file, found.len()))
        };
        let (mut file, length) = self.file.take().map_or_else(open, Ok)?;
        file.write_all(lines)?;
        Ok((file, length + lines.len() as u64))
    }
}
