//! The shapes of responses that several routes share.

use std::{convert::Infallible, fmt::Display, time::Duration};

use axum::{
    Json,
    body::Body,
    http::{Uri, header},
    response::{AppendHeaders, IntoResponse, Response},
};
use futures_util::{Stream, StreamExt, TryStreamExt};
use heddle_client::Error;
use serde::Serialize;
use tokio::time::timeout;
use url::form_urlencoded::{self, Serializer};

use super::extract::Span;
use crate::Problem;

const USUAL_WAIT: Duration = Duration::from_secs(60);

/// One page of a list. If there is another, `Link` gives this request with `start` set to `next`.
pub fn page(uri: &Uri, items: impl Serialize, next: Option<impl Display>) -> Response {
    let link = next.map(|next| {
        let pairs = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
        let mut query = Serializer::new(String::new());
        query.extend_pairs(pairs.filter(|(name, _)| name != "start")).append_pair("start", &next.to_string());
        (header::LINK, format!("<{}?{}>; rel=\"next\"", uri.path(), query.finish()))
    });
    (AppendHeaders(link), Json(items)).into_response()
}

/// A line of JSON for each item, as it comes. A failure is the last line, since the status has been sent by then.
pub fn lines<T: Serialize>(batches: impl Stream<Item = Result<Vec<T>, Error>> + Send + 'static) -> Response {
    let text = batches.map(|batch| {
        Ok::<_, Infallible>(match batch {
            Ok(items) => items.iter().map(line).collect(),
            Err(error) => line(&Problem::from(error).explained()),
        })
    });
    ([(header::CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(text)).into_response()
}

fn line(item: &impl Serialize) -> String {
    serde_json::to_string(item).unwrap_or_default() + "\n"
}

/// The first of `states` that `is_awaited`, or else the latest when they end or the time is up.
pub async fn settled<T>(
    mut latest: T,
    states: impl Stream<Item = Result<T, Error>>,
    is_awaited: impl Fn(&T) -> bool,
    limit: Option<Span>,
) -> Result<Json<T>, Problem> {
    let mut states = std::pin::pin!(states);
    let follow = async {
        while !is_awaited(&latest)
            && let Some(state) = states.try_next().await?
        {
            latest = state;
        }
        Ok::<_, Error>(())
    };
    timeout(limit.map_or(USUAL_WAIT, |limit| limit.0), follow).await.unwrap_or(Ok(()))?;
    Ok(Json(latest))
}
