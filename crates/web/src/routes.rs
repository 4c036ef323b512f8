//! Every route, and what they share.

use std::{ops::Deref, sync::Arc};

use axum::{
    Router,
    extract::DefaultBodyLimit,
    middleware::{from_fn, from_fn_with_state},
    routing::get,
};
use heddle_client::relay::Relay;
use heddle_protocol::web::Verifier;

use crate::{
    api, finish, gate,
    limits::Limits,
    metrics::{self, Metrics},
    session::{self, Sessions},
    ui,
};

/// The routes' state.
#[derive(Clone)]
pub struct Web(Arc<Shared>);

pub struct Shared {
    pub relay: Relay,
    pub verifier: Verifier,
    pub sessions: Sessions,
    pub limits: Limits,
    pub metrics: Metrics,
}

impl Deref for Web {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

pub fn router(shared: Shared) -> Router {
    let web = Web(Arc::new(shared));
    Router::new()
        .route("/healthz", get("ok\n"))
        .merge(session::routes())
        .merge(api::routes())
        .merge(metrics::routes())
        .merge(ui::routes(&web))
        // The gate has a limit of its own.
        .layer(DefaultBodyLimit::disable())
        .layer(from_fn_with_state(web.clone(), gate::admit))
        .layer(from_fn(finish::finish))
        .layer(from_fn_with_state(web.clone(), metrics::count_request))
        .with_state(web)
}
