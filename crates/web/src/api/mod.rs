//! The JSON API. Each route does what one command of the command line does, and answers with its `--json`.

mod changes;
mod cluster;
mod description;
mod extract;
mod jobs;
mod nodes;
mod output;
mod reply;
mod secrets;
mod submitting;
mod uploads;
mod users;

use std::sync::LazyLock;

use axum::{Router, http::header, response::IntoResponse, routing::get};
use utoipa_axum::router::OpenApiRouter;

use crate::{Caller, Problem, Web};

pub const PREFIX: &str = "/api/";
/// The one route whose body is not read whole before it is handled.
pub const UPLOADS: &str = "/api/v1/uploads";

pub fn routes() -> Router<Web> {
    Router::from(operations()).route("/api/v1/openapi.json", get(describe))
}

fn operations() -> OpenApiRouter<Web> {
    let all = OpenApiRouter::new()
        .merge(submitting::routes())
        .merge(uploads::routes())
        .merge(jobs::routes())
        .merge(output::routes())
        .merge(changes::routes())
        .merge(nodes::routes())
        .merge(cluster::routes())
        .merge(secrets::routes())
        .merge(users::routes());
    OpenApiRouter::new().nest("/api/v1", all)
}

async fn describe(Caller(client): Caller) -> Result<impl IntoResponse, Problem> {
    static TEXT: LazyLock<String> =
        LazyLock::new(|| description::complete(operations().into_openapi()).to_string());
    client.whoami().await?;
    Ok(([(header::CONTENT_TYPE, "application/json")], TEXT.as_str()))
}
