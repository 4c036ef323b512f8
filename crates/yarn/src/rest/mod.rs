//! The resource manager's REST API, in JSON. It is the client protocol in other words, so it asks the same [`Caller`].

mod applications;
mod attempts;
mod cluster;
mod parameters;
mod scheduler;
mod submitting;
mod words;

use axum::{
    Json, Router,
    extract::FromRequestParts,
    http::{StatusCode, request::Parts},
    routing::{get, post},
};
use heddle_client::relay::Visitor;
use serde_json::Value;

use crate::{
    manager::{Caller, Manager},
    refusal::Refusal,
};

type Answer = Result<Json<Value>, Refusal>;

/// What is beneath `/ws/v1/cluster`. Each request must come with a [`Visitor`].
pub fn routes(manager: Manager) -> Router {
    Router::new()
        .route("/", get(cluster::info))
        .route("/info", get(cluster::info))
        .route("/metrics", get(cluster::metrics))
        .route("/scheduler", get(scheduler::show))
        .route("/nodes", get(cluster::nodes))
        .route("/nodes/{node}", get(cluster::node))
        .route("/appstatistics", get(applications::statistics))
        .route("/apps", get(applications::list).post(submitting::submit))
        .route("/apps/new-application", post(submitting::new_application))
        .route("/apps/{application}", get(applications::show))
        .route("/apps/{application}/state", get(applications::state).put(applications::kill))
        .route("/apps/{application}/queue", get(applications::queue).put(applications::keep_queue))
        .route("/apps/{application}/priority", get(applications::priority).put(applications::keep_priority))
        .route("/apps/{application}/appattempts", get(attempts::list))
        .route("/apps/{application}/appattempts/{attempt}", get(attempts::show))
        .route("/apps/{application}/appattempts/{attempt}/containers", get(attempts::containers))
        .route("/apps/{application}/appattempts/{attempt}/containers/{container}", get(attempts::container))
        .fallback(async || not_offered(StatusCode::NOT_FOUND))
        .method_not_allowed_fallback(async || not_offered(StatusCode::METHOD_NOT_ALLOWED))
        .with_state(manager)
}

fn not_offered(status: StatusCode) -> Refusal {
    Refusal(
        status,
        "Heddle does not offer this part of YARN's REST API\nhint: docs/http-api.md lists what it has".into(),
    )
}

impl FromRequestParts<Manager> for Caller {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, manager: &Manager) -> Result<Self, Refusal> {
        let visitor = parts.extensions.get::<Visitor>();
        let unknown = || Refusal(StatusCode::UNAUTHORIZED, "this needs a token".into());
        Ok(manager.caller(visitor.ok_or_else(unknown)?.channel.clone()))
    }
}
