//! The pages that people see.
//!
//! A handler in `pages` turns a [`visit::Visit`] into a [`page::Page`]. `serve` then puts that in its `frame` or,
//! if a stream was asked for, has `live` call the handler again whenever the cluster changes. Buttons call the JSON
//! API, so nothing here changes anything.

mod assets;
mod charts;
mod confirm;
mod frame;
mod live;
mod logs;
mod page;
mod pages;
mod parts;
mod serve;
mod visit;

use axum::{Router, middleware::from_fn_with_state, routing::get};

pub use self::frame::loader;
use self::pages::{
    application, cluster, events, job, jobs, log, node, nodes, queues, tasks, timeline, users,
};
use crate::Web;

pub fn routes(web: &Web) -> Router<Web> {
    Router::new()
        .route("/", get(cluster::show))
        // YARN's clients look for a resource manager here.
        .route("/cluster", get(cluster::show))
        .route("/jobs", get(jobs::show))
        .route("/jobs/{job}", get(tasks::show))
        .route("/jobs/{job}/logs", get(log::show))
        .route("/jobs/{job}/timeline", get(timeline::show))
        .route("/jobs/{job}/events", get(job::events))
        .route("/jobs/{job}/configuration", get(job::configuration))
        .route("/jobs/{job}/master", get(job::master))
        .route("/jobs/{job}/ui", get(application::web_ui))
        .route("/nodes", get(nodes::show))
        .route("/nodes/{node}", get(node::show))
        .route("/queues", get(queues::show))
        .route("/events", get(events::show))
        .route("/tokens", get(users::tokens))
        .route("/audit", get(users::audit))
        .fallback(serve::nothing_here)
        .layer(from_fn_with_state((web.clone(), live::Feeds::default()), serve::serve))
        .route("/jobs/{job}/logs/stream", get(logs::stream))
        .route("/jobs/{job}/logs/download", get(logs::download))
        .route("/sign-in", get(frame::sign_in))
        .route("/assets/{file}", get(assets::serve))
}
