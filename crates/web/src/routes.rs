//! Every route, and what they share.

use std::{ops::Deref, sync::Arc};

use axum::{
    Router,
    extract::DefaultBodyLimit,
    middleware::{from_fn, from_fn_with_state},
    routing::get,
};
use heddle_client::relay::{Relay, Site};
use heddle_protocol::web::Verifier;

use crate::{
    api, finish, gate,
    limits::Limits,
    metrics::{self, Metrics},
    session::{self, Sessions},
    ui,
    yarn::{self, Passes},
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
    pub site: Arc<Site>,
    /// Absent while the YARN front is off.
    pub passes: Option<Passes>,
}

impl From<Shared> for Web {
    fn from(shared: Shared) -> Self {
        Self(Arc::new(shared))
    }
}

impl Deref for Web {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

pub fn router(web: Web, yarn_rest: Option<Router>) -> Router {
    Router::new()
        .route("/healthz", get("ok\n"))
        .merge(session::routes())
        .merge(api::routes())
        .merge(metrics::routes())
        .merge(yarn::routes(&web, yarn_rest))
        .merge(ui::routes(&web))
        // The gate has a limit of its own.
        .layer(DefaultBodyLimit::disable())
        .layer(from_fn_with_state(web.clone(), gate::admit))
        .layer(from_fn(finish::finish))
        .layer(from_fn_with_state(web.clone(), metrics::count_request))
        .with_state(web)
}
