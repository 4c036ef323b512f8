//! What the cluster says of jobs, tasks and nodes. These serialise to what `--json` prints.

use std::{collections::BTreeMap, fmt};

use heddle_protocol::{JobId, spec::MAIN_ROLE, wire};
use jiff::Timestamp;
use serde::{Serialize, Serializer};

use crate::Kind;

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
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct TaskStatus {
    /// `main`, for a job that names no roles.
    pub role: String,
    /// From 0.
    pub index: u32,
    /// Where it is in its life.
    pub state: TaskState,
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
    /// Its ports, by name.
    pub ports: BTreeMap<String, u16>,
    /// The nodes of its standbys.
    pub standbys: Vec<String>,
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
}

/// A node at one moment.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct NodeStatus {
    /// Unique in the cluster.
    pub name: String,
    /// Where it is in its life.
    pub state: NodeState,
    /// False while its node manager is away.
    pub connected: bool,
    /// Its `HOST:PORT`.
    pub address: String,
    /// Tasks and masters.
    pub containers: u32,
    /// What it offers.
    pub cpus: f64,
    /// What its containers reserve.
    pub cpus_used: f64,
    /// What it offers.
    pub memory_bytes: u64,
    /// What its containers reserve.
    pub memory_bytes_used: u64,
    /// The one user whose jobs it runs, if its node manager is not root.
    pub only_user: Option<String>,
    /// This version drains no nodes.
    drain: Option<()>,
}

/// Where a node is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum NodeState {
    /// A member of the cluster.
    Running,
    /// Silent for longer than the node timeout. Its tasks have been replaced.
    Lost,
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
display_as_serialized!(Kind, JobState, TaskState, ExitReason, NodeState);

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
        Self {
            role: MAIN_ROLE.to_owned(),
            index: status.task,
            state,
            node: unless_unset(status.node),
            pid: unless_unset(status.pid),
            restarts: status.restarts,
            exit_code: exit.as_ref().and_then(|exit| exit.code),
            reason: exit.as_ref().map(|exit| match exit.reason() {
                wire::ExitReason::Exited => ExitReason::Exited,
                wire::ExitReason::Signaled => ExitReason::Signaled,
                wire::ExitReason::Killed | wire::ExitReason::Unused => ExitReason::Killed,
                wire::ExitReason::LaunchFailed => ExitReason::LaunchFailed,
                wire::ExitReason::NodeFault => ExitReason::NodeFault,
                wire::ExitReason::NodeLost => ExitReason::NodeLost,
                wire::ExitReason::ExitUnknown | wire::ExitReason::Unspecified => ExitReason::ExitUnknown,
            }),
            message: exit.map(|exit| exit.message).unwrap_or_default(),
            ports: BTreeMap::new(),
            standbys: Vec::new(),
        }
    }
}

impl From<wire::NodeStatus> for NodeStatus {
    fn from(status: wire::NodeStatus) -> Self {
        let (capacity, used) = (status.capacity.unwrap_or_default(), status.used.unwrap_or_default());
        Self {
            state: if status.state() == wire::NodeState::Lost { NodeState::Lost } else { NodeState::Running },
            name: status.name,
            connected: status.connected,
            address: status.address,
            containers: status.containers,
            cpus: capacity.millicpus as f64 / 1000.0,
            cpus_used: used.millicpus as f64 / 1000.0,
            memory_bytes: capacity.memory_bytes,
            memory_bytes_used: used.memory_bytes,
            only_user: unless_unset(status.only_user),
            drain: None,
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
fn unless_unset<T: Default + PartialEq>(value: T) -> Option<T> {
    (value != T::default()).then_some(value)
}

fn as_text<S: Serializer>(value: &impl fmt::Display, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(value)
}
