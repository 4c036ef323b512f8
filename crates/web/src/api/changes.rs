//! Routes that change jobs.

use axum::{
    Json,
    extract::Path,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use axum_extra::extract::Query;
use heddle_client::{
    Action, ActionStatus, Client, Folders, JobStatus, Operation, Rerun, StateFolders, Whose,
};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{
    extract::{Key, Named, Span, invalid, task_of},
    submitting::created,
};
use crate::{Caller, Problem, Web};

type Changed = Result<Json<JobStatus>, Problem>;

pub fn routes() -> OpenApiRouter<Web> {
    OpenApiRouter::new()
        .routes(routes!(kill))
        .routes(routes!(pause))
        .routes(routes!(resume))
        .routes(routes!(promote))
        .routes(routes!(rollback))
        .routes(routes!(scale))
        .routes(routes!(restart))
        .routes(routes!(move_task))
        .routes(routes!(rerun))
        .routes(routes!(purge))
        .routes(routes!(list_state, delete_state))
}

/// Stop a job
#[utoipa::path(
    post, path = "/jobs/{job}/kill", tag = "changes",
    responses((status = 200, description = "Its processes are gone.", body = JobStatus)),
)]
async fn kill(Named(client, job): Named) -> Changed {
    Ok(Json(client.kill(job.id).await?))
}

/// Freeze a job's tasks
#[utoipa::path(
    post, path = "/jobs/{job}/pause", tag = "changes",
    responses((status = 200, description = "They are frozen.", body = JobStatus)),
)]
async fn pause(Named(client, job): Named) -> Changed {
    Ok(Json(client.pause(job.id).await?))
}

/// Let a paused job's tasks carry on
#[utoipa::path(
    post, path = "/jobs/{job}/resume", tag = "changes",
    responses((status = 200, description = "They are thawed.", body = JobStatus)),
)]
async fn resume(Named(client, job): Named) -> Changed {
    Ok(Json(client.resume(job.id).await?))
}

/// Make a job's opportunistic tasks guaranteed, as room allows
#[utoipa::path(
    post, path = "/jobs/{job}/promote", tag = "changes",
    responses((status = 200, description = "The order is stored.", body = JobStatus)),
)]
async fn promote(Named(client, job): Named) -> Changed {
    Ok(Json(client.promote(job.id).await?))
}

/// Roll a job back to the version that it ran before this one
#[utoipa::path(
    post, path = "/jobs/{job}/rollback", tag = "changes",
    responses((status = 200, description = "The rollout has begun.", body = JobStatus)),
)]
async fn rollback(Named(client, job): Named) -> Changed {
    Ok(Json(client.rollback(job.id, job.version).await?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Scale {
    /// How many. It may be 0.
    tasks: u32,
    /// Needed if the job has several.
    role: Option<String>,
}

/// Set how many tasks a service has
#[utoipa::path(
    post, path = "/jobs/{job}/scale", tag = "changes", request_body = Scale,
    responses((status = 200, description = "The number is stored.", body = JobStatus)),
)]
async fn scale(Named(client, job): Named, Json(wish): Json<Scale>) -> Changed {
    Ok(Json(client.scale(job.id, job.role(wish.role.as_deref())?.number, wish.tasks).await?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Restart {
    /// Only this task.
    task: Option<u32>,
    /// The task's role or, with no task, the only role to restart.
    role: Option<String>,
    /// That task's standby with this number, from 1.
    standby: Option<u32>,
    /// Stop at once, with no room reserved first.
    #[serde(default)]
    force: bool,
    /// How long it may wait for room, or for other tasks to come up. `5m` by default.
    #[schema(value_type = Option<String>, example = "5m")]
    timeout: Option<Span>,
}

/// Start tasks again on their nodes: one, those of a role, or all
#[utoipa::path(
    post, path = "/jobs/{job}/restart", tag = "changes", params(Key), request_body = Restart,
    responses((status = 202, description = "It is accepted. `Location` shows how it goes.", body = ActionStatus)),
)]
async fn restart(
    Key(key): Key,
    Named(client, job): Named,
    Json(wish): Json<Restart>,
) -> Result<Response, Problem> {
    let operation = match (task_of(&job, wish.role.as_deref(), wish.task, wish.standby)?, wish.role) {
        (Some(task), _) => Operation::RestartTask(task),
        (None, Some(role)) => Operation::RestartRole(job.role(Some(&role))?.number),
        (None, None) => Operation::RestartJob,
    };
    let mut action = Action::from(operation);
    (action.force, action.key) = (wish.force, key);
    act(&client, &job, action, wish.timeout).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Move {
    task: u32,
    /// Needed if the job has several.
    role: Option<String>,
    /// That task's standby with this number, from 1.
    standby: Option<u32>,
    /// A node's name; `standby`; or `any`, for its standby if one is ready and else any other node.
    #[schema(example = "any")]
    to: String,
    /// If the node with the task's state cannot be reached, give the state up and start empty.
    #[serde(default)]
    force: bool,
    /// How long it may wait for room, or for other tasks to come up. `5m` by default.
    #[schema(value_type = Option<String>, example = "5m")]
    timeout: Option<Span>,
}

/// Move a task, with its state, to another node
#[utoipa::path(
    post, path = "/jobs/{job}/move", tag = "changes", params(Key), request_body = Move,
    responses((status = 202, description = "It is accepted. `Location` shows how it goes.", body = ActionStatus)),
)]
async fn move_task(
    Key(key): Key,
    Named(client, job): Named,
    Json(wish): Json<Move>,
) -> Result<Response, Problem> {
    let task = task_of(&job, wish.role.as_deref(), Some(wish.task), wish.standby)?.unwrap_or_default();
    let mut action = Action::from(Operation::Move(task, wish.to.into()));
    (action.force, action.key) = (wish.force, key);
    act(&client, &job, action, wish.timeout).await
}

async fn act(
    client: &Client,
    job: &JobStatus,
    mut action: Action,
    timeout: Option<Span>,
) -> Result<Response, Problem> {
    action.timeout = timeout.map_or(action.timeout, |timeout| timeout.0);
    let accepted = client.act(job, action).await?;
    let location = format!("/api/v1/jobs/{}/actions/{}", job.id, accepted.id);
    Ok((StatusCode::ACCEPTED, [("location", location)], Json(accepted)).into_response())
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
struct RunAgain {
    /// Only the tasks that did not succeed.
    failed: bool,
}

/// Run one of your finished jobs again
#[utoipa::path(
    post, path = "/jobs/{job}/rerun", tag = "changes", request_body = RunAgain,
    responses((status = 201, description = "The new job.", body = JobStatus)),
)]
async fn rerun(Named(client, job): Named, Json(wish): Json<RunAgain>) -> Result<Response, Problem> {
    Ok(created(client.rerun(job.id, if wish.failed { Rerun::Failed } else { Rerun::All }).await?))
}

/// Either `jobs` or `older_than`.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Purge {
    /// Ids or names.
    #[serde(default)]
    #[schema(max_items = 1000)]
    jobs: Vec<String>,
    /// All that finished at least this long ago, which may be `0s`.
    #[schema(value_type = Option<String>, example = "30d")]
    older_than: Option<Span>,
    /// With `older_than`, every user's. Only for admins.
    #[serde(default)]
    all_users: bool,
}

/// Forget finished jobs
#[utoipa::path(
    post, path = "/purge", tag = "changes", request_body = Purge,
    responses((status = 200, description = "The ids of those that were forgotten.", body = Vec<String>)),
)]
async fn purge(Caller(client): Caller, Json(wish): Json<Purge>) -> Result<Json<Vec<String>>, Problem> {
    let purged = match (wish.jobs.len(), wish.older_than, wish.all_users) {
        (0, Some(age), true) => client.purge_finished(Whose::Everyones, age.0).await?,
        (0, Some(age), false) => client.purge_finished(Whose::Mine, age.0).await?,
        (1..=1000, None, false) => client.purge_named(&wish.jobs).await?,
        _ => {
            return Err(invalid("give up to 1000 `jobs`, or else `older_than`, with or without `all_users`"));
        }
    };
    Ok(Json(purged.iter().map(ToString::to_string).collect()))
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct WhichFolders {
    /// Only those that no task or standby would be given.
    set_aside: bool,
}

impl From<WhichFolders> for Folders {
    fn from(which: WhichFolders) -> Self {
        if which.set_aside { Self::SetAside } else { Self::All }
    }
}

/// List a job's state folders
///
/// They outlive the job, which need not be remembered.
#[utoipa::path(
    get, path = "/jobs/{job}/state", tag = "jobs", params(WhichFolders),
    responses((status = 200, description = "The folders.", body = StateFolders)),
)]
async fn list_state(
    Caller(client): Caller,
    Path(job): Path<String>,
    Query(which): Query<WhichFolders>,
) -> Result<Json<StateFolders>, Problem> {
    Ok(Json(client.state_folders(&job, which.into()).await?))
}

/// Delete a job's state folders
#[utoipa::path(
    delete, path = "/jobs/{job}/state", tag = "changes", params(WhichFolders),
    responses((status = 200, description = "Those that were deleted.", body = StateFolders)),
)]
async fn delete_state(
    Caller(client): Caller,
    Path(job): Path<String>,
    Query(which): Query<WhichFolders>,
) -> Result<Json<StateFolders>, Problem> {
    Ok(Json(client.delete_state(&job, which.into()).await?))
}
