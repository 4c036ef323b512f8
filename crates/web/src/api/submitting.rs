//! Routes that take a job.

use axum::{
    Json,
    body::Bytes,
    extract::{FromRequest, Request},
    http::{StatusCode, header},
    response::{AppendHeaders, IntoResponse, Response},
};
use axum_extra::extract::Query;
use heddle_client::{
    Applied, JobStatus,
    relay::{Notation, PostedJob},
};
use serde_json::{Map, Value};
use utoipa::ToSchema;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::extract::{DryRun, Key, media_type, unsupported};
use crate::{Caller, Problem, Web};

pub fn routes() -> OpenApiRouter<Web> {
    OpenApiRouter::new().routes(routes!(submit)).routes(routes!(apply)).routes(routes!(check))
}

/// The keys of a job file, which docs/job-file.md lists. Files are named by URL, or as `sha256:DIGEST/NAME`.
#[derive(ToSchema)]
#[schema(examples(json!({ "name": "hello", "command": ["echo", "hello"], "tasks": 2 })))]
pub struct JobFile(#[expect(dead_code, reason = "it only describes")] Map<String, Value>);

struct Posted(PostedJob);

impl FromRequest<Web> for Posted {
    type Rejection = Response;

    async fn from_request(request: Request, web: &Web) -> Result<Self, Response> {
        let read = match &*media_type(request.headers()) {
            "application/json" => {
                let keys = Json::<Map<_, _>>::from_request(request, web).await;
                PostedJob::from_json(&keys.map_err(IntoResponse::into_response)?.0)
            }
            "application/toml" => PostedJob::from_text(Notation::Toml, &bytes(request).await?),
            "text/x-java-properties" => PostedJob::from_text(Notation::Samza, &bytes(request).await?),
            _ => {
                let wanted = "application/json, application/toml or text/x-java-properties";
                return Err(unsupported(wanted).into_response());
            }
        };
        read.map(Self).map_err(|error| Problem::from(error).into_response())
    }
}

async fn bytes(request: Request) -> Result<Bytes, Response> {
    Bytes::from_request(request, &()).await.map_err(IntoResponse::into_response)
}

/// Submit a job
///
/// It answers once the job is stored.
#[utoipa::path(
    post, path = "/jobs", tag = "jobs", params(Key),
    request_body(content((JobFile = "application/json"), (String = "application/toml"), (String = "text/x-java-properties"))),
    responses((status = 201, description = "The job.", body = JobStatus)),
)]
async fn submit(Caller(client): Caller, Key(key): Key, Posted(job): Posted) -> Result<Response, Problem> {
    let prepared = job.runnable()?;
    client.upload(prepared, |_, _| {}).await?;
    Ok(warned(&job, created(client.submit_prepared(prepared, key.as_deref()).await?)))
}

/// Make your active job of this name match: create it, roll it to a new version, or do nothing
#[utoipa::path(
    post, path = "/apply", tag = "jobs", params(DryRun),
    request_body(content((JobFile = "application/json"), (String = "application/toml"), (String = "text/x-java-properties"))),
    responses((status = 200, description = "What was done, or would be.", body = Applied)),
)]
async fn apply(
    Caller(client): Caller,
    Query(DryRun { dry_run }): Query<DryRun>,
    Posted(job): Posted,
) -> Result<Response, Problem> {
    let prepared = job.runnable()?;
    let applied = if dry_run {
        client.plan(prepared).await?
    } else {
        client.upload(prepared, |_, _| {}).await?;
        client.apply_prepared(prepared).await?
    };
    Ok(warned(&job, Json(applied)))
}

/// Check a job, and submit nothing
#[utoipa::path(
    post, path = "/check", tag = "jobs",
    request_body(content((JobFile = "application/json"), (String = "application/toml"), (String = "text/x-java-properties"))),
    responses((status = 200, description = "The job, with every default filled in.", body = JobFile)),
)]
async fn check(Caller(client): Caller, Posted(job): Posted) -> Result<Response, Problem> {
    client.whoami().await?;
    Ok(warned(&job, Json(job.resolved())))
}

pub fn created(job: JobStatus) -> Response {
    (StatusCode::CREATED, [(header::LOCATION, format!("/api/v1/jobs/{}", job.id))], Json(job)).into_response()
}

/// What the command line would write to standard error.
fn warned(job: &PostedJob, response: impl IntoResponse) -> Response {
    let warnings = job.warnings().map(|warning| ("heddle-warning", warning.escape_default().to_string()));
    (AppendHeaders(warnings), response).into_response()
}
