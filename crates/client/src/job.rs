//! A job as its author describes it.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    num::NonZeroU16,
    path::{Path, PathBuf},
    time::Duration,
};

use heddle_protocol::{
    units::{Cpus, Size},
    wire::JobKind,
};

use crate::resources::Attachment;

const BUILT_IN_MASTER_MEMORY: Size = Size::mib(8);

/// A job to submit. The fields are the keys of a job file, and have the same defaults.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Job {
    /// Unique among its user's active jobs. Without one, the cluster makes one up.
    pub name: Option<String>,
    /// Whether its tasks ever finish.
    pub kind: Kind,
    /// Whose share of the cluster it uses, such as `research.vision`. Without it, `default`.
    pub queue: Option<String>,
    /// Within its queue, a job with a greater one is served first, and preempts the others.
    pub priority: i32,
    /// Jobs that must succeed before it starts, each as in [`Client::find`](crate::Client::find).
    pub after: Vec<String>,
    /// A cron line. With one, the job runs nothing itself, and submits a copy of itself at each time.
    pub schedule: Option<String>,
    /// That of `schedule`, as the IANA database names it. Without it, UTC.
    pub time_zone: Option<String>,
    /// A node that it ran on is not done draining until the job has ended.
    pub keep_nodes: bool,
    /// Who else may see inside it, or change it.
    pub access: Access,
    /// What each task runs.
    pub command: Command,
    /// How many tasks. One, unless this, `each_line` or `nodes` is set.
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
    /// How many each task holds of its node's named resources, such as licences.
    pub resources: BTreeMap<String, u64>,
    /// The tasks of all the roles that have this start, retry and are preempted together.
    pub gang: bool,
    /// Its tasks reserve nothing, run in what others leave idle, and are the first to yield.
    pub opportunistic: bool,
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
    /// What a node must have to be given a task.
    pub labels: BTreeMap<String, String>,
    /// The one node of each task, in order. Empty to run anywhere.
    pub nodes: Vec<String>,
    /// The most tasks and standbys on one node.
    pub max_per_node: Option<u32>,
    /// Each task has a `HEDDLE_STATE_DIR`, stays with it, and never runs twice at once.
    pub stateful: bool,
    /// How many warm copies each stateful task has, on other nodes.
    pub standbys: u32,
    /// How long a stateful task waits for its node before it starts empty elsewhere. Without it, for ever.
    pub affinity_wait: Option<Duration>,
    /// No task is stopped on purpose while so many are down.
    pub max_unavailable: u32,
    /// How long a task must be up before it no longer counts as down. By default a second, or no time
    /// at all if it has a health check. If it is set, a drain also waits so long before it stops the old copy
    /// of a task that it moves.
    pub min_uptime: Option<Duration>,
    /// How to tell that a task is doing its work.
    pub health: Option<Health>,
    /// What to do when a task fails.
    pub retry: Retry,
    /// The process that keeps the tasks running.
    pub master: Master,
    /// A master of your own. It gets the job's `package`, `files`, `env`, secrets and `workdir`.
    pub master_command: Option<Command>,
    /// What a node must have to be given the master.
    pub master_labels: BTreeMap<String, String>,
    /// If there are any, they are what runs. [`Job::role`] adds one.
    pub roles: Vec<Role>,
    /// Its one task starts when [`Client::attach`](crate::Client::attach) is called, and has that session in place
    /// of logs. A job file has no such key.
    pub interactive: bool,
    pub(crate) attachments: Vec<Attachment>,
}

/// Users besides a job's owner and admins, by name, or `*` for everyone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Access {
    /// They may see its configuration, with its variables, and its logs, events and diagnostics.
    pub view: Vec<String>,
    /// They may also kill, pause, scale, restart, move, promote and roll it back.
    pub modify: Vec<String>,
}

/// Tasks of a job that run the same thing.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Role {
    /// Unique in its job.
    pub name: String,
    /// What it runs, and how. The fields for the whole job, such as its name, queue and master, mean
    /// nothing here.
    pub keys: Job,
}

/// Whether a job's tasks ever finish.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Kind {
    /// A task is done when it exits with 0.
    Batch,
    /// A task is started again after any exit.
    Service,
    /// A service with one task on every node that has its labels.
    System,
}

/// How a node tells that a task is doing its work.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Health {
    /// What to try. A job whose `Health` lacks it is refused.
    pub check: Option<HealthCheck>,
    /// The time between checks.
    pub interval: Duration,
    /// How long one check may take.
    pub timeout: Duration,
    /// A task that goes this long without passing, from its start or its last pass, is stopped.
    pub deadline: Duration,
}

/// What a healthy task does.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum HealthCheck {
    /// It answers a GET of this URL, on its own node, with 2xx or 3xx. `${HEDDLE_…}` is expanded.
    Http(String),
    /// It accepts a connection on the one of its `ports` that has this name.
    Tcp(String),
    /// This exits with 0 in its container.
    Command(Command),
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
    /// Stop the other tasks when one is given up. By default only for a service or a gang.
    pub fail_job: Option<bool>,
    /// Added to the wait before a stateful task's last retry.
    pub last_delay: Duration,
}

/// A job's master.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Master {
    /// What it reserves.
    pub cpus: Cpus,
    /// What it reserves. If this is left alone, a custom master reserves what a task does; if it is set,
    /// it is also the most that a custom master may use.
    pub memory: Size,
    /// How many masters in a row may fail before the job does.
    pub attempts: u32,
    /// A master that lived this long did not fail in a row with those before it.
    pub window: Duration,
    /// A file gave `memory`, if only at its default.
    pub(crate) memory_written: bool,
}

impl Master {
    pub(crate) fn chosen_memory(&self) -> Option<Size> {
        (self.memory_written || self.memory != BUILT_IN_MASTER_MEMORY).then_some(self.memory)
    }
}

impl Default for Health {
    fn default() -> Self {
        let [interval, timeout, deadline] = [1, 2, 30].map(Duration::from_secs);
        Self { check: None, interval, timeout, deadline }
    }
}

impl From<HealthCheck> for Health {
    fn from(check: HealthCheck) -> Self {
        Self { check: Some(check), ..Self::default() }
    }
}

impl From<Kind> for JobKind {
    fn from(kind: Kind) -> Self {
        match kind {
            Kind::Batch => Self::Batch,
            Kind::Service => Self::Service,
            Kind::System => Self::System,
        }
    }
}

impl From<JobKind> for Kind {
    fn from(kind: JobKind) -> Self {
        match kind {
            JobKind::Unspecified | JobKind::Batch => Self::Batch,
            JobKind::Service => Self::Service,
            JobKind::System => Self::System,
        }
    }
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

    /// The keys of the role with this name. If there is none, it is added, with the job's own keys as they
    /// are now.
    pub fn role(&mut self, name: &str) -> &mut Self {
        let place = self.roles.iter().position(|role| role.name == name).unwrap_or_else(|| {
            let roles = std::mem::take(&mut self.roles);
            let keys = self.clone();
            self.roles = roles;
            self.roles.push(Role { name: name.to_owned(), keys });
            self.roles.len() - 1
        });
        &mut self.roles[place].keys
    }

    pub(crate) fn ships_anything(&self) -> bool {
        self.any_level(|keys| {
            keys.package.is_some() || !keys.files.is_empty() || !keys.attachments.is_empty()
        })
    }

    pub(crate) fn names_files(&self) -> bool {
        self.ships_anything() || self.any_level(|keys| keys.each_line.is_some())
    }

    fn any_level(&self, holds: impl Fn(&Self) -> bool) -> bool {
        holds(self) || self.roles.iter().any(|role| holds(&role.keys))
    }

    fn running(command: Command) -> Self {
        Self {
            name: None,
            kind: Kind::Batch,
            queue: None,
            priority: 0,
            after: Vec::new(),
            schedule: None,
            time_zone: None,
            keep_nodes: false,
            access: Access::default(),
            command,
            tasks: None,
            each_line: None,
            parallel: None,
            cpus: Cpus(1000),
            memory: None,
            gpus: 0,
            resources: BTreeMap::new(),
            gang: false,
            opportunistic: false,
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
            labels: BTreeMap::new(),
            nodes: Vec::new(),
            max_per_node: None,
            stateful: false,
            standbys: 0,
            affinity_wait: None,
            max_unavailable: 1,
            min_uptime: None,
            health: None,
            retry: Retry {
                count: None,
                window: Duration::from_secs(300),
                backoff: Duration::from_millis(100),
                max_backoff: Duration::from_secs(30),
                fail_job: None,
                last_delay: Duration::ZERO,
            },
            master: Master {
                cpus: Cpus(0),
                memory: BUILT_IN_MASTER_MEMORY,
                attempts: 5,
                window: Duration::from_secs(300),
                memory_written: false,
            },
            master_command: None,
            master_labels: BTreeMap::new(),
            roles: Vec::new(),
            interactive: false,
            attachments: Vec::new(),
        }
    }
}
