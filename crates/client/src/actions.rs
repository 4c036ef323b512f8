//! Restarting and moving tasks.

use std::time::Duration;

use futures_util::{Stream, TryStreamExt};
use heddle_protocol::{
    JobId, TaskId,
    wire::{self, action},
};
use jiff::Timestamp;
use serde::Serialize;

use crate::{
    Client, Error, JobStatus,
    client::fresh_key,
    prepared::millis,
    status::{timestamp, unless_unset},
};

/// A wish to have tasks started again, here or elsewhere.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Action {
    /// What to do.
    pub operation: Operation,
    /// A restart stops its tasks at once, with nothing reserved first. A move starts its task empty if
    /// the node with its state cannot be reached.
    pub force: bool,
    /// How long it may wait for room, or for other tasks to come up, before it fails. Five minutes by default.
    pub timeout: Duration,
    /// Asking again with the same key gives the same action.
    pub key: Option<String>,
}

/// What an action does.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operation {
    /// Restarts every task and standby, each on its own node.
    RestartJob,
    /// Restarts those of the role with this [number](crate::RoleStatus::number).
    RestartRole(u32),
    /// Restarts one.
    RestartTask(TaskId),
    /// Moves one.
    Move(TaskId, Destination),
}

/// Where a task is to go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Destination {
    /// The node with this name.
    Node(String),
    /// Its standby if it has one that is ready, and else any other node.
    Any,
    /// Its standby.
    Standby,
}

/// An action at one moment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema)]
#[non_exhaustive]
pub struct ActionStatus {
    /// Counts its job's actions, from 1.
    pub id: u64,
    /// `restart` or `move`.
    pub kind: &'static str,
    /// Absent if it is for the whole job.
    pub role: Option<String>,
    /// Absent if it is for more than one task.
    pub index: Option<u32>,
    /// Which of that task's standbys, from 1, if it is for one.
    pub standby: Option<u32>,
    /// For a move: a node's name, `any` or `standby`.
    pub to: Option<String>,
    /// As in [`Action`].
    pub force: bool,
    /// How far it has come.
    pub state: ActionState,
    /// What it is doing, or how it ended.
    pub message: String,
    /// When it was accepted.
    pub submitted_at: Timestamp,
}

/// How far an action has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ActionState {
    /// It waits its turn.
    Accepted,
    /// Under way.
    InProgress,
    /// Done.
    Succeeded,
    /// It was tried, and could not be done.
    Failed,
    /// When its turn came it was impossible, and nothing was touched.
    Refused,
}

impl From<Operation> for Action {
    fn from(operation: Operation) -> Self {
        Self { operation, force: false, timeout: Duration::from_secs(300), key: None }
    }
}

/// `any`, `standby`, or else a node's name.
impl From<String> for Destination {
    fn from(text: String) -> Self {
        match &*text {
            "any" => Self::Any,
            "standby" => Self::Standby,
            _ => Self::Node(text),
        }
    }
}

impl ActionState {
    /// Whether the action has ended.
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Accepted | Self::InProgress)
    }
}

impl Client {
    /// Asks for a restart or a move, and returns once that is on disk. One that cannot be done is refused.
    pub async fn act(&self, job: &JobStatus, action: impl Into<Action>) -> Result<ActionStatus, Error> {
        let action = action.into();
        let key = action.key.clone().unwrap_or_else(fresh_key);
        let request = wire::ActRequest { job: job.id.0, action: Some(action.into()), key };
        let accepted = self.call(request, async |mut cluster, request| cluster.act(request).await).await?;
        Ok(ActionStatus::of(job, accepted))
    }

    /// An action's status now and as it changes. The last is its final one.
    pub fn watch_action(
        &self,
        job: &JobStatus,
        action: u64,
    ) -> impl Stream<Item = Result<ActionStatus, Error>> + Send + use<> {
        let (JobId(number), job) = (job.id, job.clone());
        let request = wire::ActionRequest { job: number, action };
        let open = move |client: Client| async move { client.cluster().watch_action(request).await };
        self.watch_until(open, |action| action.state().is_final())
            .map_ok(move |action| ActionStatus::of(&job, action))
    }
}

impl ActionStatus {
    pub(crate) fn of(job: &JobStatus, action: wire::Action) -> Self {
        let (role, task) = match action.subject {
            Some(action::Subject::Task(task)) => (Some(TaskId(task).role()), Some(TaskId(task))),
            Some(action::Subject::Role(role)) => (Some(role), None),
            None => (None, None),
        };
        let to = match action.kind() {
            action::Kind::Restart => None,
            action::Kind::Move => Some(&*action.node),
            action::Kind::MoveAnywhere => Some("any"),
            action::Kind::MoveToStandby => Some("standby"),
        };
        Self {
            id: action.id,
            kind: if to.is_some() { "move" } else { "restart" },
            role: role.map(|number| job.role_title(number)),
            index: task.map(TaskId::index),
            standby: task.and_then(|task| unless_unset(task.copy())),
            to: to.map(Into::into),
            force: action.force,
            state: match action.state() {
                action::State::Accepted => ActionState::Accepted,
                action::State::InProgress => ActionState::InProgress,
                action::State::Succeeded => ActionState::Succeeded,
                action::State::Failed => ActionState::Failed,
                action::State::Refused => ActionState::Refused,
            },
            message: action.message,
            submitted_at: timestamp(action.submitted_at),
        }
    }
}

impl From<Action> for wire::Action {
    fn from(Action { operation, force, timeout, .. }: Action) -> Self {
        let subject = match operation {
            Operation::RestartJob => None,
            Operation::RestartRole(role) => Some(action::Subject::Role(role)),
            Operation::RestartTask(task) | Operation::Move(task, _) => Some(action::Subject::Task(task.0)),
        };
        let (kind, node) = match operation {
            Operation::Move(_, Destination::Node(node)) => (action::Kind::Move, node),
            Operation::Move(_, Destination::Any) => (action::Kind::MoveAnywhere, String::new()),
            Operation::Move(_, Destination::Standby) => (action::Kind::MoveToStandby, String::new()),
            _ => (action::Kind::Restart, String::new()),
        };
        Self { kind: kind.into(), subject, node, force, timeout_ms: millis(timeout), ..Self::default() }
    }
}
