//! What the cluster says of tasks. These serialise to what `--json` prints.

use std::collections::BTreeMap;

use heddle_protocol::{ContainerId, TaskId, spec::MAIN_ROLE, wire};
use serde::Serialize;

use crate::{JobStatus, status::unless_unset};

/// A task at one moment.
#[derive(Clone, Debug, PartialEq, Serialize, utoipa::ToSchema)]
#[non_exhaustive]
pub struct TaskStatus {
    /// Its role, index and copy as one number.
    #[serde(skip)]
    pub id: TaskId,
    /// `main`, for a job that names no roles.
    pub role: String,
    /// Its place in its role, from 0.
    pub index: u32,
    /// Where it is in its life.
    pub state: TaskState,
    /// It runs, and passes its health check if it has one.
    pub ready: bool,
    /// Whether its processes are frozen.
    pub paused: bool,
    /// Its container reserves nothing, and runs only in what others leave idle.
    pub opportunistic: bool,
    /// It is opportunistic, and is frozen to make room.
    pub yielding: bool,
    /// What it is queued for on its node, such as a port, or room to run.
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
    /// The node that has its state.
    pub state_node: Option<String>,
    /// The nodes of those of its standbys that run.
    pub standbys: Vec<String>,
    /// All its standbys, in order.
    #[schema(no_recursion)]
    pub standby_tasks: Vec<TaskStatus>,
}

/// What a running task's processes use together.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, utoipa::ToSchema)]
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema, serde::Deserialize)]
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema)]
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
    /// It did not pass its health check within the deadline.
    Unhealthy,
    /// Its state folder is not on the node that should have it.
    StateMissing,
    /// It was stopped to make room for work with a better claim.
    Preempted,
    /// It was still there at the deadline of its node's drain.
    Drained,
}

impl TaskStatus {
    /// The wire has only the number of a task's role.
    pub(crate) fn with_role_from(mut self, job: &JobStatus) -> Self {
        self.role = job.role_title(self.id.role());
        self.standby_tasks.iter_mut().for_each(|standby| standby.role.clone_from(&self.role));
        self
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
        let standby_tasks: Vec<Self> = status.standbys.into_iter().map(Into::into).collect();
        let running = standby_tasks.iter().filter(|standby| standby.state == TaskState::Running);
        Self {
            id: TaskId(status.task),
            role: MAIN_ROLE.to_owned(),
            index: TaskId(status.task).index(),
            state,
            ready: state == TaskState::Running && !details.unready,
            paused: details.paused,
            opportunistic: details.opportunistic,
            yielding: details.yielding,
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
            state_node: unless_unset(status.home),
            standbys: running.filter_map(|standby| standby.node.clone()).collect(),
            standby_tasks,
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
            wire::ExitReason::Unhealthy => Self::Unhealthy,
            wire::ExitReason::StateMissing => Self::StateMissing,
            wire::ExitReason::Preempted => Self::Preempted,
            wire::ExitReason::Drained => Self::Drained,
            wire::ExitReason::NodeLost => Self::NodeLost,
            wire::ExitReason::ExitUnknown | wire::ExitReason::Unspecified => Self::ExitUnknown,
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::roles::tests::service;

    #[test]
    fn a_task_has_its_roles_name_its_own_index_and_the_standbys_that_run() {
        let copy = |copy, state: wire::TaskState, node: &str| wire::TaskStatus {
            task: TaskId::new(1, 3).with_copy(copy).0,
            state: state.into(),
            node: node.into(),
            ..Default::default()
        };
        let standbys = vec![copy(1, wire::TaskState::Pending, "n2"), copy(2, wire::TaskState::Running, "n3")];
        let task = TaskStatus::from(wire::TaskStatus { standbys, ..copy(0, wire::TaskState::Running, "n1") });
        let task = task.with_role_from(&service(&[("db", 0), ("worker", 1)]));
        assert_eq!((&*task.role, task.index, task.ready), ("worker", 3, true));
        assert_eq!(task.standbys, ["n3"]);
        let first = &task.standby_tasks[0];
        assert_eq!((&*first.role, first.index, first.ready), ("worker", 3, false));
    }
}
