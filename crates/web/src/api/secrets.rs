//! Users' secrets.

use axum::{Json, body::Bytes, extract::Path, http::StatusCode};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{extract::invalid, uploads::Binary};
use crate::{Caller, Problem, Web};

pub fn routes() -> OpenApiRouter<Web> {
    OpenApiRouter::new().routes(routes!(list_secrets)).routes(routes!(set_secret, delete_secret))
}

/// List your secrets
#[utoipa::path(
    get, path = "/secrets", tag = "secrets",
    responses((status = 200, description = "Their names. Nothing gives their values.", body = Vec<String>)),
)]
async fn list_secrets(Caller(client): Caller) -> Result<Json<Vec<String>>, Problem> {
    Ok(Json(client.secrets().await?))
}

/// Store one of your secrets, or replace it
#[utoipa::path(
    put, path = "/secrets/{secret}", tag = "secrets",
    request_body(content = Binary, content_type = "application/octet-stream"),
    responses((status = 204, description = "It is stored.")),
)]
async fn set_secret(
    Caller(client): Caller,
    Path(name): Path<String>,
    value: Bytes,
) -> Result<StatusCode, Problem> {
    // It is what a forgotten body looks like, and would replace a good value.
    if value.is_empty() {
        return Err(invalid("the value is empty\nhint: send it as the body"));
    }
    client.set_secret(&name, value).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Delete one of your secrets
#[utoipa::path(
    delete, path = "/secrets/{secret}", tag = "secrets",
    responses((status = 204, description = "It is gone.")),
)]
async fn delete_secret(Caller(client): Caller, Path(name): Path<String>) -> Result<StatusCode, Problem> {
    client.delete_secret(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}
