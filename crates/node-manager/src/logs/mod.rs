//! Containers' logs. A container appends straight to its files, so no daemon can block or break it.
//!
//! The `registry` knows who writes and who reads. The `watcher` tells it which files have grown, and the
//! `janitor` cuts them back by the rules of the `ledger`.

mod collection;
mod deletions;
mod holes;
mod janitor;
mod ledger;
mod name;
mod reader;
mod registry;
mod subscription;
mod watcher;

use std::{
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{Arc, atomic::Ordering},
    thread,
};

use anyhow::Context;
use heddle_protocol::{
    ContainerId, JobId,
    units::Size,
    wire::{Exit, LogBatch, NodeLogRequest},
};
use tokio::sync::mpsc;
use tonic::Status;

use self::{holes::Holes, janitor::Janitor, ledger::Caps, name::LogName, registry::Registry};
use crate::spare_folders::has_left_no_process;

/// How much disk logs may take.
#[derive(Clone, Copy, Debug, clap::Args)]
pub struct LogLimits {
    /// How much of each log is kept. Its oldest output is dropped
    #[arg(long, value_name = "SIZE", default_value = "64MiB", value_parser = parse_limit)]
    pub log_limit: Size,

    /// How much is kept of all logs together [default: 4GiB, or a tenth of their disk if that is less]
    #[arg(long, value_name = "SIZE", value_parser = parse_limit)]
    pub log_total_limit: Option<Size>,
}

/// Where a container's output goes.
#[derive(Debug)]
pub struct LogPaths {
    pub stdout: PathBuf,
    pub stderr: PathBuf,
}

/// All of a node's logs. A master is a container with no task.
#[derive(Clone)]
pub struct Logs(Arc<Registry>);

impl Logs {
    /// Takes charge of `folder`. Each of the `live` containers counts as begun.
    pub fn start(
        folder: &Path,
        limits: LogLimits,
        live: impl IntoIterator<Item = (JobId, Option<u32>, ContainerId)>,
    ) -> anyhow::Result<Self> {
        let holes =
            Holes::probe(folder).with_context(|| format!("cannot keep logs in {}", folder.display()))?;
        let disk = rustix::fs::statvfs(folder).context("cannot find the size of the logs' disk")?;
        let total =
            limits.log_total_limit.unwrap_or(Size::mib(4096).min(Size(disk.f_blocks * disk.f_frsize / 10)));
        let caps = Caps::new(limits.log_limit.0, total.0, holes.block);
        let registry = Arc::new(Registry::open(folder, holes)?);
        for (job, task, container) in live {
            registry.await_reader(job);
            // A full disk must not keep the node from taking back its containers.
            if let Err(error) = registry.begin(job, task, container) {
                tracing::warn!(%job, %container, %error, "cannot watch a container's logs");
            }
        }
        let janitor = Janitor::new(registry.clone(), caps);
        let watched = registry.clone();
        thread::Builder::new().name("log-janitor".into()).spawn(move || janitor.run())?;
        thread::Builder::new().name("log-watcher".into()).spawn(move || watcher::run(&watched))?;
        Ok(Self(registry))
    }

    /// Comes before each launch of a container, whose logs then stay until its `end`. It blocks.
    pub fn begin(&self, job: JobId, task: Option<u32>, container: ContainerId) -> io::Result<LogPaths> {
        let spares = self.0.begin(job, task, container)?;
        let [stdout, stderr] = LogName::both(task, container).map(|name| self.0.path((job, name)));
        for (spare, path) in spares.into_iter().zip([&stdout, &stderr]) {
            let spare = self.0.path((job, spare));
            // If that fails, the keeper makes one.
            let _ = fs::rename(&spare, path).or_else(|_| fs::remove_file(&spare));
        }
        Ok(LogPaths { stdout, stderr })
    }

    /// Lets a container's logs be evicted or, if they are empty, be used again by its job. It blocks.
    pub fn end(&self, job: JobId, task: Option<u32>, container: ContainerId, exit: Option<&Exit>) {
        let (job, task) = self.0.begun_as(container).unwrap_or((job, task));
        let may_keep = task.is_some() && has_left_no_process(exit);
        let (mut written, mut spares) = (Vec::new(), Vec::new());
        for name in LogName::both(task, container) {
            let path = self.0.path((job, name));
            match path.metadata() {
                Ok(log) if log.len() > 0 => written.push(name),
                // A task can change its log's mode, and link to it.
                Ok(log) if may_keep && log.mode() & 0o7777 == 0o600 && log.nlink() == 1 => spares.push(name),
                Ok(_) => written.extend(fs::remove_file(&path).err().map(|_| name)),
                Err(_) => {}
            }
        }
        self.0.end(job, container, written, spares);
    }

    /// How much disk they take.
    pub fn bytes(&self) -> u64 {
        self.0.bytes.load(Ordering::Relaxed)
    }

    /// Sends the logs that `request` names, following them until `finish` completes.
    pub async fn stream(
        &self,
        request: NodeLogRequest,
        finish: impl Future<Output = ()>,
        sink: &mpsc::Sender<Result<LogBatch, Status>>,
    ) -> io::Result<()> {
        reader::stream(self.0.clone(), request, finish, sink).await
    }
}

fn parse_limit(text: &str) -> anyhow::Result<Size> {
    let limit = text.parse()?;
    anyhow::ensure!(limit >= Size::mib(1), "it must be at least 1MiB");
    Ok(limit)
}
