//! Changing a job while it runs: new versions, rollbacks and scaling.

use heddle_protocol::{
    JobId,
    wire::{self, apply_reply::Effect as WireEffect},
};
use serde::Serialize;

use crate::{
    Change, Client, Error, Job, JobStatus, PreparedJob,
    client::fresh_key,
    description::changes,
    status::{as_text_or_null, unless_unset},
};

/// What applying a job did, or would do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema)]
#[non_exhaustive]
pub struct Applied {
    /// That of `job`.
    #[serde(serialize_with = "as_text_or_null")]
    #[schema(value_type = Option<String>)]
    pub id: Option<JobId>,
    /// Which of the three.
    pub effect: Effect,
    /// What an update changes.
    pub changes: Vec<Change>,
    /// Whether the update changes nothing but `access`, and so makes no version and restarts no task.
    #[serde(skip)]
    pub only_access: bool,
    /// Absent only in a dry run that would create it.
    pub job: Option<JobStatus>,
}

/// What it takes to make the cluster match a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    /// The active job of that name already matches.
    Unchanged,
    /// No job of that name was active.
    Created,
    /// A rollout to a new version.
    Updated,
}

/// How the latest change of a job's version stands.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema)]
#[non_exhaustive]
pub struct Rollout {
    /// How far it has come.
    pub state: RolloutState,
    /// Why the version failed.
    pub failure: Option<String>,
}

/// How far a rollout has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RolloutState {
    /// The job runs the version that it was submitted with, or was last updated to.
    Complete,
    /// Tasks are being replaced.
    Updating,
    /// The new version failed, and tasks are going back to the earlier one.
    RollingBack,
    /// They have gone back.
    RolledBack,
}

impl RolloutState {
    /// Whether tasks are still being replaced.
    pub fn is_under_way(self) -> bool {
        matches!(self, Self::Updating | Self::RollingBack)
    }
}

impl Client {
    /// Makes your active job of this name match `job`, or submits it if there is none. It returns once that
    /// is on the resource manager's disk; [`JobStatus::rollout`] shows the rest.
    pub async fn apply(&self, job: &Job) -> Result<Applied, Error> {
        self.apply_prepared(&self.prepare_and_upload(job).await?).await
    }

    /// As [`Self::apply`], for a job whose files have been uploaded.
    pub async fn apply_prepared(&self, job: &PreparedJob) -> Result<Applied, Error> {
        self.request_apply(job, wire::ApplyRequest { key: fresh_key(), ..Default::default() }).await
    }

    /// Says what applying a job would do. Its files need not have been uploaded.
    pub async fn plan(&self, job: &PreparedJob) -> Result<Applied, Error> {
        self.request_apply(job, wire::ApplyRequest { dry_run: true, ..Default::default() }).await
    }

    /// Starts a rollout to what the job ran before `version`. It is refused if the job is at another.
    pub async fn rollback(&self, job: JobId, version: u32) -> Result<JobStatus, Error> {
        let request = wire::RollbackRequest { job: job.0, version };
        Ok(self.call(request, async |mut cluster, request| cluster.rollback(request).await).await?.into())
    }

    /// Sets how many tasks the role with this [number](crate::RoleStatus::number) has.
    pub async fn scale(&self, job: JobId, role: u32, tasks: u32) -> Result<JobStatus, Error> {
        let request = wire::ScaleRequest { job: job.0, role, tasks };
        Ok(self.call(request, async |mut cluster, request| cluster.scale(request).await).await?.into())
    }

    async fn request_apply(&self, job: &PreparedJob, request: wire::ApplyRequest) -> Result<Applied, Error> {
        self.check_release(&job.spec).await?;
        let request = wire::ApplyRequest { spec: Some(job.spec.clone()), ..request };
        let reply = self.call(request, async |mut cluster, request| cluster.apply(request).await).await?;
        Ok(Applied {
            id: reply.job.as_ref().map(|job| JobId(job.job)),
            effect: match reply.effect() {
                WireEffect::Unchanged => Effect::Unchanged,
                WireEffect::Created => Effect::Created,
                WireEffect::Updated => Effect::Updated,
            },
            only_access: reply.only_access,
            changes: reply.replaced.map(|old| changes(&old, &job.spec)).unwrap_or_default(),
            job: reply.job.map(Into::into),
        })
    }
}

impl From<wire::Rollout> for Rollout {
    fn from(rollout: wire::Rollout) -> Self {
        let state = match rollout.state() {
            wire::RolloutState::Complete => RolloutState::Complete,
            wire::RolloutState::Updating => RolloutState::Updating,
            wire::RolloutState::RollingBack => RolloutState::RollingBack,
            wire::RolloutState::RolledBack => RolloutState::RolledBack,
        };
        Self { state, failure: unless_unset(rollout.failure) }
    }
}
