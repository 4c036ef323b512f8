//! What is done around every page's handler.

use axum::{
    extract::{FromRequestParts, Request, State},
    http::{Method, StatusCode, Uri, header},
    middleware::Next,
    response::{IntoResponse, Response},
};

use super::{
    frame,
    live::{Feeds, Source},
    page::Page,
    visit::{Address, Visit},
};
use crate::{Caller, Problem, Web, api};

pub async fn serve(State((web, feeds)): State<(Web, Feeds)>, request: Request, next: Next) -> Response {
    if request.uri().path().starts_with(api::PREFIX)
        || ![Method::GET, Method::HEAD].contains(request.method())
    {
        return next.run(request).await;
    }
    let (mut parts, _) = request.into_parts();
    let address = Address::of(&parts.uri);
    let visit = async {
        let Caller(client) = Caller::from_request_parts(&mut parts, &web).await?;
        Ok::<_, Problem>(Visit { who: client.whoami().await?, client, address: address.clone() })
    };
    let visit = match visit.await {
        Ok(visit) => visit,
        Err(problem) if problem.status == StatusCode::UNAUTHORIZED => return problem.into_response(),
        Err(problem) => return frame::around(problem.into(), &address, None),
    };
    let wants_stream = parts.headers.get(header::ACCEPT).is_some_and(|kind| kind == "text/event-stream");
    parts.extensions.insert(visit.clone());
    let source = Source { client: visit.client, request: parts, handler: next };
    match source.render().await {
        page if wants_stream && page.status == StatusCode::OK => feeds.follow(source, &page).into_response(),
        page => frame::around(page, &address, Some(&visit.who)),
    }
}

pub async fn nothing_here(method: Method, uri: Uri) -> Response {
    if uri.path().starts_with(api::PREFIX) || method != Method::GET {
        return StatusCode::NOT_FOUND.into_response();
    }
    Page::from(Problem::new(StatusCode::NOT_FOUND, "there is no page at this address")).into_response()
}
