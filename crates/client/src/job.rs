//! A job as its author describes it.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    num::NonZeroU16,
    path::{Path, PathBuf},
    time::Duration,
};

use heddle_protocol::units::{Cpus, Size};

/// A job to submit. The fields are the keys of a job file, and have the same defaults.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Job {
    /// Unique among its user's active jobs. Without one, the cluster makes one up.
    pub name: Option<String>,
    /// Whether its tasks ever finish.
    pub kind: Kind,
    /// What each task runs.
    pub command: Command,
    /// How many tasks. One, unless this or `each_line` is set.
    pub tasks: Option<u32>,
    /// A file with a line for each task, which gets it as `HEDDLE_INPUT`.
    pub each_line: Option<PathBuf>,
    /// The most tasks at once. Without it, all that fit.
    pub parallel: Option<u32>,
    /// What each task reserves.
    pub cpus: Cpus,
    /// What each task reserves, and the most that it may use. Without it, a task reserves 256 MiB, has no
    /// limit, and is the first to be killed when its node runs short.
    pub memory: Option<Size>,
    /// How many GPUs each task has to itself. It sees no others.
    pub gpus: u32,
    /// A folder or an archive, whose contents each task's folder starts with.
    pub package: Option<Source>,
    /// Files and folders to put in each task's folder, under their own names.
    pub files: Vec<Source>,
    /// Who shares the nodes' cached copies of `package` and `files`.
    pub cache: Cache,
    /// A folder on the nodes to run in, instead of a fresh one.
    pub workdir: Option<PathBuf>,
    /// Environment variables.
    pub env: BTreeMap<OsString, OsString>,
    /// Your secrets to give each task, as files in `HEDDLE_SECRETS_DIR`.
    pub secrets: Vec<String>,
    /// Environment variables that hold your secrets, each with the name of its secret.
    pub secret_env: BTreeMap<String, String>,
    /// Ports to keep for each task, which gets their numbers as `HEDDLE_PORT_<NAME>`.
    pub ports: BTreeMap<String, Port>,
    /// How long each run of a task may take, not counting pauses.
    pub time_limit: Option<Duration>,
    /// The time between SIGTERM and SIGKILL.
    pub stop_grace: Duration,
    /// What to do when a task fails.
    pub retry: Retry,
    /// The process that keeps the tasks running.
    pub master: Master,
    /// Its one task starts when [`Client::attach`](crate::Client::attach) is called, and has that session in place
    /// of logs. A job file has no such key.
    pub interactive: bool,
}

/// Whether a job's tasks ever finish.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Kind {
    /// A task is done when it exits with 0.
    Batch,
    /// A task is started again after any exit.
    Service,
}

/// What a task runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Command {
    /// A program and its arguments. `${HEDDLE_…}` is expanded; every other byte arrives as it is.
    Argv(Vec<OsString>),
    /// A script for `/bin/sh -c`.
    Shell(OsString),
}

/// A port that a task listens on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Port {
    /// Any that is free on its node.
    Auto,
    /// This one, which no two tasks on a node have at once.
    Fixed(NonZeroU16),
}

/// Where something that a job ships comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    /// A file or a folder on this machine, which is uploaded.
    Path(PathBuf),
    /// An http, https or s3 URL, which each node downloads. It may end in `#sha256=HEX`.
    Url(String),
}

/// Who shares a node's cached copy of what a job ships.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cache {
    /// The jobs of the same user.
    User,
    /// Only this job's tasks.
    Job,
    /// Anyone who knows its checksum.
    Public,
}

/// What to do when a task fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Retry {
    /// How many failures in a row are retried; -1 for no limit. By default 0 for a batch job, and -1 for a service.
    pub count: Option<i32>,
    /// Failures further apart than this are not in a row.
    pub window: Duration,
    /// The wait before the second retry. Each later one doubles; the first has none.
    pub backoff: Duration,
    /// The longest wait.
    pub max_backoff: Duration,
    /// Stop the other tasks when one is given up. By default only for a service.
    pub fail_job: Option<bool>,
}

/// A job's master.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Master {
    /// What it reserves.
    pub cpus: Cpus,
    /// What it reserves.
    pub memory: Size,
    /// How many masters in a row may fail before the job does.
    pub attempts: u32,
}

impl Source {
    /// A URL if it starts like one, and otherwise a path from `folder`.
    pub(crate) fn parse(text: impl AsRef<OsStr>, folder: &Path) -> Self {
        let is_url = |text: &&str| text.split_once("://").is_some_and(|(scheme, _)| !scheme.contains('/'));
        match text.as_ref().to_str().filter(is_url) {
            Some(url) => Self::Url(url.to_owned()),
            None => Self::Path(folder.join(text.as_ref())),
        }
    }
}

impl Job {
    /// A batch job of one task, which runs a program with arguments.
    pub fn new(argv: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self::running(Command::Argv(argv.into_iter().map(Into::into).collect()))
    }

    /// A batch job of one task, which runs a script under `/bin/sh -c`.
    pub fn shell(script: impl Into<OsString>) -> Self {
        Self::running(Command::Shell(script.into()))
    }

    pub(crate) fn ships_anything(&self) -> bool {
        self.package.is_some() || !self.files.is_empty()
    }

    fn running(command: Command) -> Self {
        Self {
            name: None,
            kind: Kind::Batch,
            command,
            tasks: None,
            each_line: None,
            parallel: None,
            cpus: Cpus(1000),
            memory: None,
            gpus: 0,
            package: None,
            files: Vec::new(),
            cache: Cache::User,
            workdir: None,
            env: BTreeMap::new(),
            secrets: Vec::new(),
            secret_env: BTreeMap::new(),
            ports: BTreeMap::new(),
            time_limit: None,
            stop_grace: Duration::from_secs(10),
            retry: Retry {
                count: None,
                window: Duration::from_secs(300),
                backoff: Duration::from_millis(100),
                max_backoff: Duration::from_secs(30),
                fail_job: None,
            },
            master: Master { cpus: Cpus(0), memory: Size::mib(8), attempts: 5 },
            interactive: false,
        }
    }
}
