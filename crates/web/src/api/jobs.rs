//! Routes that look at jobs.

use axum::{
    Json,
    extract::{OriginalUri, Path},
    http::StatusCode,
    response::Response,
};
use axum_extra::extract::Query;
use futures_util::{StreamExt, TryStreamExt};
use heddle_client::{
    ActionStatus, Configuration, Explanation, JobId, JobQuery, JobState, JobStatus, TaskQuery, TaskState,
    TaskStatus, Timeline,
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{
    extract::{Limit, Named, Span, Text},
    reply::{lines, page, settled},
    submitting::JobFile,
};
use crate::{Caller, Problem, Web};

pub fn routes() -> OpenApiRouter<Web> {
    OpenApiRouter::new()
        .routes(routes!(list_jobs))
        .routes(routes!(get_job))
        .routes(routes!(list_tasks))
        .routes(routes!(wait_for_job))
        .routes(routes!(watch_job))
        .routes(routes!(get_action))
        .routes(routes!(why))
        .routes(routes!(get_configuration))
        .routes(routes!(get_timeline))
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct WhichJobs {
    /// Only jobs in this state. May be repeated.
    state: Vec<JobState>,
    /// Only this user's.
    user: String,
    /// Only those in this queue, or beneath it.
    queue: String,
    /// Words, each of which must be in the job's `USER/NAME` or its queue, or be its id.
    search: String,
    /// The size of a page. 100 by default.
    #[param(value_type = u32, minimum = 1, maximum = 1000)]
    limit: Limit,
    /// Where the page starts, as `Link` gives it.
    #[param(value_type = Option<String>, pattern = "^j[0-9]{1,9}$")]
    start: Option<Text<JobId>>,
}

/// List jobs, newest first
#[utoipa::path(
    get, path = "/jobs", tag = "jobs", params(WhichJobs),
    responses((status = 200, description = "A page. `Link` gives the next.", body = Vec<JobStatus>)),
)]
async fn list_jobs(
    Caller(client): Caller,
    OriginalUri(uri): OriginalUri,
    Query(which): Query<WhichJobs>,
) -> Result<Response, Problem> {
    let mut query = JobQuery::default();
    (query.states, query.user, query.queue, query.search) =
        (which.state, which.user, which.queue, which.search);
    (query.limit, query.start) = (which.limit.0, which.start.map(|start| start.0));
    let found = client.search_jobs(&query).await?;
    Ok(page(&uri, found.items, found.next))
}

/// A job, with its tasks.
#[derive(Serialize, ToSchema)]
struct JobWithTasks {
    #[serde(flatten)]
    job: JobStatus,
    /// A page of them.
    tasks: Vec<TaskStatus>,
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct WhichTasks {
    /// Only tasks in this state. May be repeated.
    state: Vec<TaskState>,
    /// Only this role's.
    role: Option<String>,
    /// Ask the nodes what each running task uses.
    usage: bool,
    /// The size of a page. 1000 by default.
    #[param(value_type = Option<u32>, minimum = 1, maximum = 1000)]
    limit: Option<Limit>,
    /// Where the page starts, as `Link` gives it.
    start: u32,
}

impl From<WhichTasks> for TaskQuery {
    fn from(which: WhichTasks) -> Self {
        let mut query = Self::default();
        (query.states, query.role, query.with_usage) = (which.state, which.role, which.usage);
        (query.limit, query.start) = (which.limit.unwrap_or(Limit::MOST).0, which.start);
        query
    }
}

/// Show a job, with its tasks
#[utoipa::path(
    get, path = "/jobs/{job}", tag = "jobs", params(WhichTasks),
    responses((status = 200, description = "The job. `Link` gives its next page of tasks.", body = JobWithTasks)),
)]
async fn get_job(
    OriginalUri(uri): OriginalUri,
    Query(which): Query<WhichTasks>,
    Named(client, job): Named,
) -> Result<Response, Problem> {
    let found = client.task_page(&job, &which.into()).await?;
    Ok(page(&uri, JobWithTasks { job, tasks: found.items }, found.next))
}

/// List a job's tasks
#[utoipa::path(
    get, path = "/jobs/{job}/tasks", tag = "jobs", params(WhichTasks),
    responses((status = 200, description = "A page. `Link` gives the next.", body = Vec<TaskStatus>)),
)]
async fn list_tasks(
    OriginalUri(uri): OriginalUri,
    Query(which): Query<WhichTasks>,
    Named(client, job): Named,
) -> Result<Response, Problem> {
    let found = client.task_page(&job, &which.into()).await?;
    Ok(page(&uri, found.items, found.next))
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct JobWait {
    /// Wait only until it is running.
    running: bool,
    /// Answer after this long, however things stand. `1m` by default.
    #[param(value_type = Option<String>, example = "30s")]
    timeout: Option<Span>,
}

/// Wait for a job to end
#[utoipa::path(
    get, path = "/jobs/{job}/wait", tag = "jobs", params(JobWait),
    responses((status = 200, description = "The job. Its `state` says whether the time ran out.", body = JobStatus)),
)]
async fn wait_for_job(
    Query(wait): Query<JobWait>,
    Named(client, job): Named,
) -> Result<Json<JobStatus>, Problem> {
    let statuses = client.watch(job.id);
    settled(job, statuses, |job| job.state.is_final() || (wait.running && job.is_under_way()), wait.timeout)
        .await
}

/// Follow a job until it ends
#[utoipa::path(
    get, path = "/jobs/{job}/watch", tag = "jobs",
    responses((
        status = 200, description = "A line with its status now, and one at each change.",
        body = JobStatus, content_type = "application/x-ndjson",
    )),
)]
async fn watch_job(Named(client, job): Named) -> Response {
    lines(client.watch(job.id).map_ok(|status| vec![status]))
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Wait {
    /// Wait up to this long for it to end.
    #[param(value_type = Option<String>, example = "30s")]
    pub wait: Option<Span>,
}

#[derive(Deserialize)]
struct ActionPath {
    action: u64,
}

/// Show a restart or a move
#[utoipa::path(
    get, path = "/jobs/{job}/actions/{action}", tag = "jobs", params(Wait),
    responses((status = 200, description = "The action.", body = ActionStatus)),
)]
async fn get_action(
    Path(ActionPath { action }): Path<ActionPath>,
    Query(Wait { wait }): Query<Wait>,
    Named(client, job): Named,
) -> Result<Json<ActionStatus>, Problem> {
    let mut statuses = client.watch_action(&job, action).boxed();
    let first = statuses.try_next().await?;
    let first = first.ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, "the job has no such action"))?;
    settled(first, statuses, |action| wait.is_none() || action.state.is_final(), wait).await
}

/// Say why a job waits or has failed, and what would help
#[utoipa::path(
    get, path = "/jobs/{job}/why", tag = "jobs",
    responses((status = 200, description = "The reasons.", body = Explanation)),
)]
async fn why(Named(client, job): Named) -> Result<Json<Explanation>, Problem> {
    Ok(Json(client.explain(job.id).await?))
}

/// Show what a job runs
#[utoipa::path(
    get, path = "/jobs/{job}/configuration", tag = "jobs",
    responses((status = 200, description = "Its keys, with every default filled in.", body = JobFile)),
)]
async fn get_configuration(Named(client, job): Named) -> Result<Json<Configuration>, Problem> {
    Ok(Json(client.configuration(job.id).await?))
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct HowMany {
    /// The most runs. 1000 by default.
    #[param(value_type = Option<u32>, minimum = 1, maximum = 1000)]
    limit: Option<Limit>,
}

/// Show which task ran where, and when
#[utoipa::path(
    get, path = "/jobs/{job}/timeline", tag = "jobs", params(HowMany),
    responses((status = 200, description = "Its latest runs.", body = Timeline)),
)]
async fn get_timeline(
    Query(most): Query<HowMany>,
    Named(client, job): Named,
) -> Result<Json<Timeline>, Problem> {
    Ok(Json(client.timeline(&job, most.limit.unwrap_or(Limit::MOST).0).await?))
}
