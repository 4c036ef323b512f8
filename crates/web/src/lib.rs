//! The web UI, the JSON API and the metrics. Each request becomes calls that are made as its user.
//!
//! `server` owns the port and its connections. A request then passes `finish`, which gives every response its
//! headers and its form of error, and `gate`, which finds out who is calling and holds them to their `limits`.
//! What they may do is for the resource manager to say. `yarn` hosts the routes that the YARN front hands over.

#![warn(missing_docs)]

mod api;
mod caller;
mod finish;
mod gate;
mod limits;
mod metrics;
mod options;
mod problem;
mod routes;
mod server;
mod session;
mod ui;
mod yarn;

use self::{caller::Caller, problem::Problem, routes::Web};
pub use self::{options::Options, server::start, yarn::Yarn};
