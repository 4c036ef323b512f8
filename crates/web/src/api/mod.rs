//! The JSON API.

use axum::{Json, Router, routing::get};
use heddle_client::JobStatus;

use crate::{Caller, Problem, Web};

pub const PREFIX: &str = "/api/";
/// The one route whose body is not read whole before it is handled.
pub const UPLOADS: &str = "/api/v1/uploads";

pub fn routes() -> Router<Web> {
    Router::new().route("/api/v1/jobs", get(jobs))
}

async fn jobs(Caller(client): Caller) -> Result<Json<Vec<JobStatus>>, Problem> {
    Ok(Json(client.list(&[]).await?))
}
