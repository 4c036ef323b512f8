//! How a handler reaches the cluster.

use std::time::Duration;

use axum::{
    extract::FromRequestParts,
    http::{StatusCode, request::Parts},
};
use futures_util::FutureExt;
use heddle_client::Client;
use heddle_protocol::transport::root_cause;
use tokio::time::timeout;

use crate::{Problem, Web, gate};

/// Enough for most elections.
const LEADER_WAIT: Duration = Duration::from_secs(5);

/// A client with the token of whoever made the request. Only its calls can tell whether that token is still good.
#[derive(Clone)]
pub struct Caller(pub Client);

impl FromRequestParts<Web> for Caller {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, web: &Web) -> Result<Self, Problem> {
        let caller = parts.extensions.get::<Self>().cloned().ok_or_else(gate::no_credentials)?;
        await_leader(web).await.map(|()| caller)
    }
}

pub async fn await_leader(web: &Web) -> Result<(), Problem> {
    let channel = web.relay.channel();
    if let Some(Ok(())) = channel.connect().now_or_never() {
        return Ok(());
    }
    // The search outlives our wait, since it is at its end that silent connections are dialled again.
    let channel = channel.clone();
    let cause = match timeout(LEADER_WAIT, tokio::spawn(async move { channel.connect().await })).await {
        Ok(Ok(Ok(()))) => return Ok(()),
        Ok(Ok(Err(status))) => format!(": {}", root_cause(&status)),
        _ => String::new(),
    };
    Err(Problem::new(
        StatusCode::SERVICE_UNAVAILABLE,
        format!("no resource manager leads{cause}\nhint: try again; `heddle managers` shows how each stands"),
    ))
}
