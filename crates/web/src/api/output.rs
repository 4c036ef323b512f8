//! Logs and events.

use axum::{
    body::Body,
    extract::OriginalUri,
    http::header,
    response::{IntoResponse, Response},
};
use axum_extra::extract::Query;
use futures_util::{StreamExt, stream};
use heddle_client::{Error, Event, EventOptions, EventScope, LogOptions, LogSource, cli::LogText};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{
    extract::{Limit, Named, invalid, task_of},
    reply::{lines, page},
};
use crate::{Caller, Problem, Web};

pub fn routes() -> OpenApiRouter<Web> {
    OpenApiRouter::new().routes(routes!(read_logs)).routes(routes!(list_events)).routes(routes!(watch_events))
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct WhichLogs {
    /// The exact bytes of this task's latest run. Without it, every task's lines, each after the name of its task.
    task: Option<u32>,
    /// The task's role or, with no task, the only role to show.
    role: Option<String>,
    /// That task's standby with this number, from 1.
    standby: Option<u32>,
    /// The master's log.
    master: bool,
    /// Standard error, and not standard output.
    stderr: bool,
    /// The run before the latest.
    previous: bool,
    /// Start at each log's last so many lines.
    tail: Option<u32>,
    /// Go on until the task or the job has ended.
    follow: bool,
}

/// Read what a job's tasks wrote
///
/// If it fails part of the way, the response is cut short.
#[utoipa::path(
    get, path = "/jobs/{job}/logs", tag = "jobs", params(WhichLogs),
    responses((status = 200, description = "The logs.", body = String, content_type = "text/plain")),
)]
async fn read_logs(Query(which): Query<WhichLogs>, Named(client, job): Named) -> Result<Response, Problem> {
    let WhichLogs { task, role, standby, master, stderr, previous, tail, follow } = which;
    let source = match (task_of(&job, role.as_deref(), task, standby)?, master) {
        (Some(task), false) => LogSource::Task(task.0),
        (None, true) if role.is_none() => LogSource::Master,
        (None, false) if !previous => LogSource::AllTasks,
        (None, false) => return Err(invalid("`previous` needs `task` or `master`")),
        (_, true) => return Err(invalid("`master` cannot be combined with `task` or `role`")),
    };
    let role = role.map(|name| job.role(Some(&name)).map(|role| role.number)).transpose()?;
    let mut options = LogOptions::shown(&job, source, stderr);
    (options.follow, options.previous, options.tail) = (follow, previous, tail);

    let mut text = LogText::open(&client, &job, role, options).await?;
    // Logs that are gone deserve a status, but a follower should not wait for its headers.
    let first = if follow { None } else { text.next().await? };
    let rest =
        stream::try_unfold(text, async |mut text| Ok::<_, Error>(text.next().await?.map(|it| (it, text))));
    let body = Body::from_stream(stream::iter(first.map(Ok)).chain(rest));
    Ok(([(header::CONTENT_TYPE, "text/plain; charset=utf-8")], body).into_response())
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct WhichEvents {
    /// Only this job's. Without it, the cluster's and those of every job that you may see inside.
    job: Option<String>,
    /// Only those on this node.
    node: Option<String>,
    /// The size of a page. 100 by default.
    #[param(value_type = u32, minimum = 1, maximum = 1000)]
    limit: Limit,
    /// Where the page starts, as `Link` gives it.
    start: Option<u64>,
}

/// List events, newest first
#[utoipa::path(
    get, path = "/events", tag = "events", params(WhichEvents),
    responses((status = 200, description = "A page. `Link` gives the next.", body = Vec<Event>)),
)]
async fn list_events(
    Caller(client): Caller,
    OriginalUri(uri): OriginalUri,
    Query(which): Query<WhichEvents>,
) -> Result<Response, Problem> {
    let scope = match (which.job, which.node) {
        (None, None) => EventScope::Everything,
        (Some(job), None) => EventScope::Job(client.find(&job).await?.id),
        (None, Some(node)) => EventScope::Node(node),
        (Some(_), Some(_)) => return Err(invalid("`job` cannot be combined with `node`")),
    };
    let found = client.latest_events(&scope, which.start, which.limit.0).await?;
    Ok(page(&uri, found.items, found.next))
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct FromWhere {
    /// Only this job's, until it has ended.
    job: Option<String>,
    /// Only those with a later `sequence`.
    after: u64,
}

/// Follow events, oldest first
#[utoipa::path(
    get, path = "/events/watch", tag = "events", params(FromWhere),
    responses((status = 200, description = "A line for each.", body = Event, content_type = "application/x-ndjson")),
)]
async fn watch_events(Caller(client): Caller, Query(from): Query<FromWhere>) -> Result<Response, Problem> {
    let job = if let Some(job) = from.job { Some(client.find(&job).await?.id) } else { None };
    // So that a refusal has its status: the stream's first item may be long in coming.
    client.latest_events(&job.map_or(EventScope::Cluster, EventScope::Job), None, 1).await?;
    let mut options = EventOptions::default();
    (options.job, options.after, options.follow) = (job, from.after, true);
    let events = client.events(options);
    Ok(lines(stream::try_unfold(events, async |mut events| Ok(events.next().await?.map(|it| (it, events))))))
}
