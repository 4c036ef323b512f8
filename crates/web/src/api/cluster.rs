//! The cluster as a whole.

use std::time::Duration;

use axum::{
    Json,
    body::Body,
    extract::State,
    http::{HeaderMap, header},
    response::{IntoResponse, Response},
};
use axum_extra::extract::Query;
use heddle_client::{ManagerStatus, Overview, QueueFile, Queues, UseHistory};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{
    extract::{DryRun, Span, media_type, unsupported},
    uploads::Binary,
};
use crate::{Caller, Problem, Web};

const USUAL_HISTORY: Duration = Duration::from_secs(3600);

pub fn routes() -> OpenApiRouter<Web> {
    OpenApiRouter::new()
        .routes(routes!(get_overview))
        .routes(routes!(get_history))
        .routes(routes!(get_queues, apply_queues))
        .routes(routes!(list_managers))
        .routes(routes!(back_up))
}

/// Show the cluster's sums, and what needs attention
#[utoipa::path(
    get, path = "/overview", tag = "cluster",
    responses((status = 200, description = "The cluster now.", body = Overview)),
)]
async fn get_overview(Caller(client): Caller) -> Result<Json<Overview>, Problem> {
    Ok(Json(client.overview().await?))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct HowFarBack {
    /// Up to `7d`. `1h` by default.
    #[param(value_type = Option<String>, example = "1d")]
    span: Option<Span>,
}

/// Show the cluster's use over time
#[utoipa::path(
    get, path = "/history", tag = "cluster", params(HowFarBack),
    responses((status = 200, description = "Samples, oldest first.", body = UseHistory)),
)]
async fn get_history(
    Caller(client): Caller,
    Query(back): Query<HowFarBack>,
) -> Result<Json<UseHistory>, Problem> {
    Ok(Json(client.use_history(back.span.map_or(USUAL_HISTORY, |span| span.0)).await?))
}

/// Show the queues, with their shares and their use
#[utoipa::path(
    get, path = "/queues", tag = "cluster",
    responses((status = 200, description = "The queues.", body = Queues)),
)]
async fn get_queues(Caller(client): Caller) -> Result<Json<Queues>, Problem> {
    Ok(Json(client.queues().await?))
}

/// Replace the queues with those of a queue file, whole or not at all
#[utoipa::path(
    put, path = "/queues", tag = "cluster", params(DryRun),
    request_body(content = String, content_type = "application/toml", example = "[queue.default]"),
    responses((status = 200, description = "The queues.", body = Queues)),
)]
async fn apply_queues(
    Caller(client): Caller,
    Query(DryRun { dry_run }): Query<DryRun>,
    headers: HeaderMap,
    text: String,
) -> Result<Json<Queues>, Problem> {
    if media_type(&headers) != "application/toml" {
        return Err(unsupported("application/toml"));
    }
    let file = QueueFile::from_toml(&text)?;
    Ok(Json(if dry_run { client.plan_queues(&file).await? } else { client.apply_queues(&file).await? }))
}

/// List the resource managers, and which of them leads
#[utoipa::path(
    get, path = "/managers", tag = "cluster",
    responses((status = 200, description = "Each, as this one finds it.", body = Vec<ManagerStatus>)),
)]
async fn list_managers(
    State(web): State<Web>,
    Caller(client): Caller,
) -> Result<Json<Vec<ManagerStatus>>, Problem> {
    client.whoami().await?;
    Ok(Json(web.relay.managers().await?))
}

/// Make a backup, for `heddle-rm --restore`
///
/// It holds the cluster's keys and every user's secrets. If it fails part of the way, the response is cut short.
#[utoipa::path(
    post, path = "/backup", tag = "cluster",
    responses((status = 200, description = "The file.", body = Binary, content_type = "application/octet-stream")),
)]
async fn back_up(Caller(client): Caller) -> Result<Response, Problem> {
    let body = Body::from_stream(client.backup_pieces().await?);
    Ok(([(header::CONTENT_TYPE, "application/octet-stream")], body).into_response())
}
