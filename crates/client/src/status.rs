//! What the cluster says of jobs and tasks. These serialise to what `--json` prints.

use std::{collections::BTreeMap, fmt};

use heddle_protocol::{ContainerId, JobId, spec::MAIN_ROLE, wire};
use jiff::Timestamp;
use serde::{Serialize, Serializer};

use crate::{Enforcement, Kind, NodeState};

/// A job at one moment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct JobStatus {
    /// Never given to another job.
    #[serde(serialize_with = "as_text")]
    pub id: JobId,
    /// As submitted, or as the cluster made it up.
    pub name: String,
    /// Who submitted it.
    pub user: String,
    /// Whether its tasks ever finish.
    pub kind: Kind,
    /// Where it is in its life.
    pub state: JobState,
    /// Whether its tasks are to be frozen.
    pub paused: bool,
    /// Why it waits, or why it ended. Empty for other users' jobs.
    pub diagnostics: String,
    /// Absent until its first master has a node.
    pub master: Option<MasterStatus>,
    /// Its tasks, by state.
    pub counts: Counts,
    /// The exit code of the first task that was given up.
    pub exit_code: Option<i32>,
    /// When it was accepted.
    pub submitted_at: Timestamp,
    /// When its last process was gone.
    pub finished_at: Option<Timestamp>,
}

/// Where a job is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum JobState {
    /// No task has started or, for a service, not all have.
    Pending,
    /// Under way.
    Running,
    /// Every task succeeded.
    Succeeded,
    /// A task or the master was given up.
    Failed,
    /// Stopped on request.
    Killed,
}

/// A job's latest master.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct MasterStatus {
    /// From 1.
    pub attempt: u32,
    /// Where it runs, or ran.
    pub node: String,
    /// While it runs.
    pub pid: Option<u32>,
}

/// How many of a job's tasks are in each [`TaskState`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Counts {
    pub pending: u32,
    pub running: u32,
    pub succeeded: u32,
    pub failed: u32,
    pub killed: u32,
}

/// A task at one moment.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct TaskStatus {
    /// `main`, for a job that names no roles.
    pub role: String,
    /// From 0.
    pub index: u32,
    /// Where it is in its life.
    pub state: TaskState,
    /// Whether its processes are frozen.
    pub paused: bool,
    /// What it is queued for on its node, such as a port.
    pub waiting: Option<String>,
    /// The container that it has now, as in `HEDDLE_CONTAINER_ID`.
    pub container: Option<String>,
    /// Where it runs, or last ran.
    pub node: Option<String>,
    /// While it runs.
    pub pid: Option<u32>,
    /// How many times it has been started again.
    pub restarts: u32,
    /// Of its last container that ended: 128+N for signal N.
    pub exit_code: Option<i32>,
    /// Why that container ended.
    pub reason: Option<ExitReason>,
    /// More about why, where there is more to say.
    pub message: String,
    /// The start of its input line, if it has one and has failed.
    pub input: Option<String>,
    /// Its ports, by name.
    pub ports: BTreeMap<String, u16>,
    /// Its GPUs, by their indices on its node.
    pub gpus: Vec<u32>,
    /// Only from [`Client::tasks_with_usage`](crate::Client::tasks_with_usage), and if its node answered in time.
    pub usage: Option<Usage>,
    /// The nodes of its standbys.
    pub standbys: Vec<String>,
}

/// What a running task's processes use together.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Usage {
    /// Now.
    pub memory_bytes: u64,
    /// Since this run started.
    pub cpu_seconds: f64,
    /// Threads count too.
    pub processes: u32,
}

/// Where a task is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum TaskState {
    /// Waiting for room, or to be started again.
    Pending,
    /// It has a process.
    Running,
    /// It exited with 0.
    Succeeded,
    /// It was given up.
    Failed,
    /// Stopped, or never started, because the job ended.
    Killed,
}

/// Why a container ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ExitReason {
    /// It exited by itself.
    Exited,
    /// A signal that Heddle did not send ended it.
    Signaled,
    /// Heddle stopped it.
    Killed,
    /// It could not start because of something in the job.
    LaunchFailed,
    /// It could not start because of something wrong with the node.
    NodeFault,
    /// Its node went silent, or came back without it.
    NodeLost,
    /// It ended, and the exit code was lost.
    ExitUnknown,
    /// It used more memory than its limit, or than its node had.
    OutOfMemory,
    /// It ran for longer than its limit.
    TimeLimit,
}

impl JobState {
    /// Whether the job has ended.
    pub fn is_final(self) -> bool {
        wire::JobState::from(self).is_final()
    }
}

impl Counts {
    /// All the job's tasks.
    pub fn total(&self) -> u32 {
        self.pending + self.running + self.finished()
    }

    /// The tasks that will not run again.
    pub fn finished(&self) -> u32 {
        self.succeeded + self.failed + self.killed
    }
}

/// Each of these is shown by the word that JSON has for it.
macro_rules! display_as_serialized {
    ($($name:ty),*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(f)
            }
        }
    )*};
}
display_as_serialized!(Kind, JobState, TaskState, ExitReason, NodeState, Enforcement);

impl From<wire::JobStatus> for JobStatus {
    fn from(status: wire::JobStatus) -> Self {
        let time = |micros: u64| Timestamp::from_microsecond(micros.cast_signed()).unwrap_or_default();
        let wire::job_status::Counts { pending, running, succeeded, failed, killed } =
            status.counts.unwrap_or_default();
        Self {
            id: JobId(status.job),
            kind: if status.kind() == wire::JobKind::Service { Kind::Service } else { Kind::Batch },
            state: match status.state() {
                wire::JobState::Unspecified | wire::JobState::Pending => JobState::Pending,
                wire::JobState::Running => JobState::Running,
                wire::JobState::Succeeded => JobState::Succeeded,
                wire::JobState::Failed => JobState::Failed,
                wire::JobState::Killed => JobState::Killed,
            },
            paused: status.paused,
            name: status.name,
            user: status.user,
            diagnostics: status.diagnostics,
            master: status.master.map(|master| MasterStatus {
                attempt: master.attempt,
                node: master.node,
                pid: unless_unset(master.pid),
            }),
            counts: Counts { pending, running, succeeded, failed, killed },
            exit_code: status.exit_code,
            submitted_at: time(status.submitted_at),
            finished_at: status.finished_at.map(time),
        }
    }
}

impl From<wire::TaskStatus> for TaskStatus {
    fn from(status: wire::TaskStatus) -> Self {
        let state = match status.state() {
            wire::TaskState::Unspecified | wire::TaskState::Pending => TaskState::Pending,
            wire::TaskState::Running => TaskState::Running,
            wire::TaskState::Succeeded => TaskState::Succeeded,
            wire::TaskState::Failed => TaskState::Failed,
            wire::TaskState::Killed => TaskState::Killed,
        };
        // A large job keeps no details of most tasks, but success can mean only one thing.
        let exit = status.exit.or_else(|| (state == TaskState::Succeeded).then(|| wire::Exit::with_code(0)));
        let details = status.details.unwrap_or_default();
        Self {
            role: MAIN_ROLE.to_owned(),
            index: status.task,
            state,
            paused: details.paused,
            waiting: unless_unset(details.waiting),
            container: unless_unset(status.container).map(|number| ContainerId(number).to_string()),
            node: unless_unset(status.node),
            pid: unless_unset(status.pid),
            restarts: status.restarts,
            exit_code: exit.as_ref().and_then(|exit| exit.code),
            reason: exit.as_ref().map(|exit| exit.reason().into()),
            message: exit.map(|exit| exit.message).unwrap_or_default(),
            input: unless_unset(status.input),
            ports: details
                .ports
                .into_iter()
                .filter_map(|(name, port)| Some((name, port.try_into().ok()?)))
                .collect(),
            gpus: details.gpus,
            usage: status.usage.map(|usage| Usage {
                memory_bytes: usage.memory_bytes,
                cpu_seconds: usage.cpu_micros as f64 / 1e6,
                processes: usage.processes,
            }),
            standbys: Vec::new(),
        }
    }
}

impl From<wire::ExitReason> for ExitReason {
    fn from(reason: wire::ExitReason) -> Self {
        match reason {
            wire::ExitReason::Exited => Self::Exited,
            wire::ExitReason::Signaled => Self::Signaled,
            wire::ExitReason::Killed | wire::ExitReason::Unused => Self::Killed,
            wire::ExitReason::LaunchFailed => Self::LaunchFailed,
            wire::ExitReason::NodeFault => Self::NodeFault,
            wire::ExitReason::OutOfMemory => Self::OutOfMemory,
            wire::ExitReason::TimeLimit => Self::TimeLimit,
            wire::ExitReason::NodeLost => Self::NodeLost,
            wire::ExitReason::ExitUnknown | wire::ExitReason::Unspecified => Self::ExitUnknown,
        }
    }
}

impl From<JobState> for wire::JobState {
    fn from(state: JobState) -> Self {
        match state {
            JobState::Pending => Self::Pending,
            JobState::Running => Self::Running,
            JobState::Succeeded => Self::Succeeded,
            JobState::Failed => Self::Failed,
            JobState::Killed => Self::Killed,
        }
    }
}

impl From<TaskState> for wire::TaskState {
    fn from(state: TaskState) -> Self {
        match state {
            TaskState::Pending => Self::Pending,
            TaskState::Running => Self::Running,
            TaskState::Succeeded => Self::Succeeded,
            TaskState::Failed => Self::Failed,
            TaskState::Killed => Self::Killed,
        }
    }
}

/// Protocol buffers send "none" as zero or as empty text.
pub(crate) fn unless_unset<T: Default + PartialEq>(value: T) -> Option<T> {
    (value != T::default()).then_some(value)
}

fn as_text<S: Serializer>(value: &impl fmt::Display, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(value)
}
