//! The files that jobs ship.

use axum::{
    Json,
    body::{Body, Bytes, HttpBody},
    extract::Path,
    http::StatusCode,
};
use futures_util::{StreamExt, stream};
use heddle_protocol::packages::{SIZE_LIMIT, is_digest};
use serde::Serialize;
use tokio::{sync::oneshot, time::timeout};
use utoipa::ToSchema;
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::{Caller, Problem, Web, gate};

pub fn routes() -> OpenApiRouter<Web> {
    OpenApiRouter::new().routes(routes!(upload)).routes(routes!(find_upload)).routes(routes!(upload_inputs))
}

/// Any bytes.
#[derive(ToSchema)]
#[schema(value_type = String, format = Binary)]
pub struct Binary(#[expect(dead_code, reason = "it only describes")] Vec<u8>);

/// Something that the cluster has, for your jobs alone.
#[derive(Serialize, ToSchema)]
struct Upload {
    /// What a job calls it, in place of a path. In `files`, add `/NAME`.
    source: String,
}

/// Upload a package or a file
///
/// One that no job uses is deleted after a while.
#[utoipa::path(
    post, path = "/uploads", tag = "uploads",
    request_body(content = Binary, content_type = "application/octet-stream"),
    responses((status = 200, description = "It is stored.", body = Upload)),
)]
async fn upload(Caller(client): Caller, body: Body) -> Result<Json<Upload>, Problem> {
    if body.size_hint().lower() > SIZE_LIMIT.0 {
        return Err(gate::too_large(SIZE_LIMIT));
    }
    let (report, mut failure) = oneshot::channel();
    let pieces = stream::unfold((body.into_data_stream(), report), async |(mut body, report)| {
        let problem = match timeout(gate::TIME_TO_SEND, body.next()).await {
            Ok(Some(Ok(piece))) => return Some((piece, (body, report))),
            Ok(None) => return None,
            Ok(Some(Err(_))) => gate::cut_short(),
            Err(_) => gate::too_slow(),
        };
        let _ = report.send(problem);
        None
    });
    // A part of the file has another digest, so no job can take it for the whole.
    let source = client.upload_pieces(pieces).await?;
    failure.try_recv().map_or(Ok(Json(Upload { source })), Err)
}

/// Ask whether you have uploaded something already
#[utoipa::path(
    get, path = "/uploads/{digest}", tag = "uploads",
    responses((status = 204, description = "The cluster has it.")),
)]
async fn find_upload(Caller(client): Caller, Path(digest): Path<String>) -> Result<StatusCode, Problem> {
    if !is_digest(&digest) {
        return Err(Problem::new(
            StatusCode::BAD_REQUEST,
            "a digest is 64 hex digits, as sha256sum prints them",
        ));
    }
    match client.has_upload(&digest).await? {
        true => Ok(StatusCode::NO_CONTENT),
        false => Err(Problem::new(StatusCode::NOT_FOUND, "you have no upload with this digest")),
    }
}

/// Upload the lines of an `each_line` file
#[utoipa::path(
    post, path = "/inputs", tag = "uploads",
    request_body(content = String, content_type = "text/plain"),
    responses((status = 200, description = "They are stored.", body = Upload)),
)]
async fn upload_inputs(Caller(client): Caller, lines: Bytes) -> Result<Json<Upload>, Problem> {
    Ok(Json(Upload { source: client.upload_inputs(lines.into()).await? }))
}
