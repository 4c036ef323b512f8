//! What the cluster says of jobs. These serialise to what `--json` prints.

use std::fmt;

use heddle_protocol::{JobId, sharing::DEFAULT_QUEUE, wire};
use jiff::Timestamp;
use serde::{Serialize, Serializer};

use crate::{
    ActionState, ActionStatus, ApplicationStatus, DrainStatus, Enforcement, ExitReason, Kind, Metrics,
    NodeState, RoleStatus, Rollout, TaskState,
};

/// A job at one moment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema)]
#[non_exhaustive]
pub struct JobStatus {
    /// Never given to another job.
    #[serde(serialize_with = "as_text")]
    #[schema(value_type = String)]
    pub id: JobId,
    /// As submitted, or as the cluster made it up.
    pub name: String,
    /// Who submitted it.
    pub user: String,
    /// Whether its tasks ever finish.
    pub kind: Kind,
    /// Whose share of the cluster it uses.
    pub queue: String,
    /// Within its queue, a job with a greater one is served first.
    pub priority: i32,
    /// Only for a job that has a schedule, and so runs nothing itself.
    pub schedule: Option<Timetable>,
    /// If it is a run of such a job, that job.
    #[serde(serialize_with = "as_text_or_null")]
    #[schema(value_type = Option<String>)]
    pub scheduled_by: Option<JobId>,
    /// Only for a YARN application.
    pub application: Option<ApplicationStatus>,
    /// Whether you may see inside it: its configuration, logs, events and diagnostics.
    pub may_view: bool,
    /// Whether you may kill, pause, scale, restart, move, promote and roll it back.
    pub may_modify: bool,
    /// Where it is in its life.
    pub state: JobState,
    /// Whether its tasks are to be frozen.
    pub paused: bool,
    /// Why it waits, or why it ended. Empty unless you may see inside it.
    pub diagnostics: String,
    /// Absent until its first master has a node. An unmanaged one never has.
    pub master: Option<MasterStatus>,
    /// Its tasks, by state.
    pub counts: Counts,
    /// The exit code of the first task that was given up.
    pub exit_code: Option<i32>,
    /// When it was accepted.
    pub submitted_at: Timestamp,
    /// When its last process was gone.
    pub finished_at: Option<Timestamp>,
    /// 1 at the submit, and one more for each apply or rollback that changes the job.
    pub version: u32,
    /// How the latest change of version stands.
    pub rollout: Rollout,
    /// Its roles.
    pub roles: Vec<RoleStatus>,
    /// The latest 20. Only from [`Client::find`](crate::Client::find) and `status`, if you may see inside it.
    pub actions: Vec<ActionStatus>,
    /// Only from [`Client::find`](crate::Client::find) and `status`.
    pub metrics: Option<Metrics>,
}

/// Where a job is in its life.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema, serde::Deserialize, clap::ValueEnum,
)]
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

/// When a job submits runs of itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema)]
#[non_exhaustive]
pub struct Timetable {
    /// The job's `schedule`.
    pub cron: String,
    /// As the IANA database names it.
    pub time_zone: String,
    /// Absent once the job is ending.
    pub next_run_at: Option<Timestamp>,
    /// Absent before the first.
    #[serde(serialize_with = "as_text_or_null")]
    #[schema(value_type = Option<String>)]
    pub latest_run: Option<JobId>,
}

/// A job's latest master.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema)]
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Counts {
    pub pending: u32,
    pub running: u32,
    pub succeeded: u32,
    pub failed: u32,
    pub killed: u32,
}

impl JobState {
    /// Those of a job that has not ended.
    pub const ACTIVE: [Self; 2] = [Self::Pending, Self::Running];

    /// Whether the job has ended.
    pub fn is_final(self) -> bool {
        wire::JobState::from(self).is_final()
    }
}

impl JobStatus {
    /// Whether it is an application whose user runs its master.
    pub fn is_unmanaged(&self) -> bool {
        self.application.as_ref().is_some_and(|application| application.unmanaged)
    }

    /// Whether it is running. A schedule is, from the moment that it is stored.
    pub fn is_under_way(&self) -> bool {
        self.state == JobState::Running || (self.schedule.is_some() && !self.state.is_final())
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
display_as_serialized!(
    Kind,
    JobState,
    TaskState,
    ExitReason,
    NodeState,
    Enforcement,
    ActionState,
    DrainStatus
);

impl From<wire::JobStatus> for JobStatus {
    fn from(status: wire::JobStatus) -> Self {
        let wire::job_status::Counts { pending, running, succeeded, failed, killed } =
            status.counts.unwrap_or_default();
        let mut job = Self {
            id: JobId(status.job),
            kind: status.kind().into(),
            state: match status.state() {
                wire::JobState::Unspecified | wire::JobState::Pending => JobState::Pending,
                wire::JobState::Running => JobState::Running,
                wire::JobState::Succeeded => JobState::Succeeded,
                wire::JobState::Failed => JobState::Failed,
                wire::JobState::Killed => JobState::Killed,
            },
            may_view: status.rights.is_some_and(|rights| rights.view),
            may_modify: status.rights.is_some_and(|rights| rights.modify),
            paused: status.paused,
            name: status.name,
            user: status.user,
            queue: unless_unset(status.queue).unwrap_or_else(|| DEFAULT_QUEUE.to_owned()),
            priority: status.priority,
            schedule: status.timetable.map(Into::into),
            scheduled_by: unless_unset(status.scheduled_by).map(JobId),
            application: status.application.map(|application| (*application).into()),
            diagnostics: status.diagnostics,
            master: status.master.filter(|master| !master.node.is_empty()).map(|master| MasterStatus {
                attempt: master.attempt,
                node: master.node,
                pid: unless_unset(master.pid),
            }),
            counts: Counts { pending, running, succeeded, failed, killed },
            exit_code: status.exit_code,
            submitted_at: timestamp(status.submitted_at),
            finished_at: status.finished_at.map(timestamp),
            version: status.rollout.as_ref().map_or(1, |rollout| rollout.version),
            rollout: status.rollout.unwrap_or_default().into(),
            metrics: status.metrics.map(|metrics| Metrics::new(metrics, &status.roles)),
            roles: status.roles.into_iter().map(Into::into).collect(),
            actions: Vec::new(),
        };
        job.actions = status.actions.into_iter().map(|action| ActionStatus::of(&job, action)).collect();
        job
    }
}

impl From<wire::Timetable> for Timetable {
    fn from(timetable: wire::Timetable) -> Self {
        let wire::Schedule { cron, time_zone } = timetable.schedule.unwrap_or_default();
        let latest_run = unless_unset(timetable.latest_run).map(JobId);
        Self { cron, time_zone, next_run_at: timetable.next_run_at.map(timestamp), latest_run }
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

/// Protocol buffers send "none" as zero or as empty text.
pub(crate) fn unless_unset<T: Default + PartialEq>(value: T) -> Option<T> {
    (value != T::default()).then_some(value)
}

pub(crate) fn timestamp(micros: u64) -> Timestamp {
    Timestamp::from_microsecond(micros.cast_signed()).unwrap_or_default()
}

pub(crate) fn as_text<S: Serializer>(value: &impl fmt::Display, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(value)
}

pub(crate) fn as_text_or_null<S: Serializer>(
    id: &Option<impl fmt::Display>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    id.as_ref().map(ToString::to_string).serialize(serializer)
}
