//! The task that every benchmark runs, and the stamps that it leaves.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use anyhow::{Context, Result, ensure};
use integration_tests::{repository, until};

use crate::succeed;

#[derive(Clone)]
pub struct Probe {
    pub folder: PathBuf,
}

/// So many probes, in terms that any scheduler has.
pub struct Job {
    pub command: [String; 3],
    pub tasks: usize,
}

/// A line that a probe wrote as its first act.
pub struct Stamp {
    pub pid: i32,
    pub at: SystemTime,
}

impl Probe {
    pub fn build(folder: &Path) -> Result<Self> {
        // Static, so that what is measured is the scheduler and not the dynamic linker.
        let mut rustc = Command::new("rustc");
        rustc.args(["--edition=2024", "-O", "-Cpanic=abort", "-Ctarget-feature=+crt-static", "--out-dir"]);
        succeed(rustc.arg(folder).arg(repository().join("xtask/src/bin/probe.rs")))?;
        Ok(Self { folder: folder.into() })
    }

    /// Probes that exit at once.
    pub fn short(&self, tasks: usize) -> Job {
        self.job(tasks, "exit")
    }

    /// Probes that run until they are stopped.
    pub fn lasting(&self, tasks: usize) -> Job {
        self.job(tasks, "stay")
    }

    pub fn clear(&self) -> Result<()> {
        fs::write(self.file(), "")?;
        Ok(fs::set_permissions(self.file(), Permissions::from_mode(0o666))?)
    }

    /// Waits for this many stamps, and gives them in order of time.
    pub fn stamps(&self, count: usize) -> Result<Vec<Stamp>> {
        let read = || fs::read_to_string(self.file());
        until("the probes", || read().is_ok_and(|lines| lines.matches('\n').count() >= count));
        let parse = |line: &str| {
            let (pid, micros) = line.split_once(' ')?;
            Some(Stamp { pid: pid.parse().ok()?, at: moment(micros)? })
        };
        let mut stamps: Vec<_> =
            read()?.lines().map(parse).collect::<Option<_>>().context("a stamp is damaged")?;
        ensure!(stamps.len() == count, "{} probes started, and {count} should have", stamps.len());
        stamps.sort_by_key(|stamp| stamp.at);
        Ok(stamps)
    }

    /// When the last of so many started.
    pub fn last_start(&self, count: usize) -> Result<SystemTime> {
        Ok(self.stamps(count)?[count - 1].at)
    }

    fn job(&self, tasks: usize, mode: &str) -> Job {
        let [program, file] = [self.folder.join("probe"), self.file()].map(|path| path.display().to_string());
        Job { command: [program, file, mode.into()], tasks }
    }

    fn file(&self) -> PathBuf {
        self.folder.join("stamps")
    }
}

/// Reads a number of microseconds since 1970.
pub fn moment(micros: &str) -> Option<SystemTime> {
    Some(UNIX_EPOCH + Duration::from_micros(micros.parse().ok()?))
}
