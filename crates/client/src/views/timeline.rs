//! Which of a job's tasks ran where, and when.

use heddle_protocol::{ContainerId, TaskId, wire};
use jiff::Timestamp;
use serde::Serialize;

use super::known_time;
use crate::{Client, Error, ExitReason, JobStatus, status::unless_unset};

/// A job's latest containers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema)]
#[non_exhaustive]
pub struct Timeline {
    /// Oldest first.
    pub runs: Vec<Run>,
    /// How many more are known to have run.
    pub omitted: u64,
}

/// One container of a task, a standby or a master.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema)]
#[non_exhaustive]
pub struct Run {
    /// As in `HEDDLE_CONTAINER_ID`.
    pub container: String,
    /// Absent for a master.
    #[serde(skip)]
    pub task: Option<TaskId>,
    /// Its task's [label](JobStatus::label), or `master`.
    pub label: String,
    /// Where.
    pub node: String,
    /// Absent if it started before the resource manager did.
    pub started_at: Option<Timestamp>,
    /// Absent while it runs.
    pub ended_at: Option<Timestamp>,
    /// Why it ended. Absent too for the master that saw the job to its end.
    pub reason: Option<ExitReason>,
    /// 128+N for signal N.
    pub exit_code: Option<i32>,
}

impl Client {
    /// Up to `limit` of a job's latest containers: at most 2,000, which is what zero means.
    pub async fn timeline(&self, job: &JobStatus, limit: u32) -> Result<Timeline, Error> {
        let request = wire::TimelineRequest { job: job.id.0, limit };
        let reply = self.view(request, async |mut views, request| views.get_timeline(request).await).await?;
        let run = |run: wire::timeline::Run| Run {
            container: ContainerId(run.container).to_string(),
            task: run.task.map(TaskId),
            label: run.task.map_or_else(|| "master".to_owned(), |task| job.label(TaskId(task)).to_string()),
            started_at: known_time(run.started_at),
            ended_at: known_time(run.ended_at),
            reason: unless_unset(run.reason()).map(Into::into),
            exit_code: run.code,
            node: run.node,
        };
        Ok(Timeline { runs: reply.runs.into_iter().map(run).collect(), omitted: reply.omitted })
    }
}
