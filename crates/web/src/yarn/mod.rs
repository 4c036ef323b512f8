//! Hosting the YARN front's routes: its REST API behind the gate, and its proxy on a port of its own.
//!
//! An application writes its own pages, so they are never served on Heddle's origin, whose storage has a session's
//! proof. `passes` carry a viewer's right over to the other origin, `guard` checks them there, and `confinement`
//! keeps each application's pages from the others'.

mod confinement;
mod guard;
mod passes;

use axum::{
    Json, Router,
    extract::{Request, State},
    http::{StatusCode, Uri, header},
    middleware::{Next, from_fn_with_state},
    response::{IntoResponse, Redirect, Response},
    routing::get,
};
use heddle_protocol::wire::ApplicationId;
use serde_json::json;

pub use self::{guard::proxy_router, passes::Passes};
use crate::{Problem, Web, caller::await_leader};

const REST: &str = "/ws/v1/cluster";
const PROXY: &str = "/proxy/";
const APPLICATION_PAGE: &str = "/cluster/app/";

/// The YARN front's routes. Each request comes with a [`Visitor`](heddle_client::relay::Visitor), and each refusal
/// is to be plain text.
pub struct Yarn {
    /// What is beneath `/ws/v1/cluster`.
    pub rest: Router,
    /// What is beneath `/proxy/<application id>/`. Each request also comes with that id.
    pub proxy: Router,
}

pub fn routes(web: &Web, rest: Option<Router>) -> Router<Web> {
    let rest = match rest {
        Some(rest) => rest.layer(from_fn_with_state(web.clone(), with_a_leader)),
        None => Router::new().fallback(async || is_off()),
    };
    Router::new()
        .nest_service(REST, rest)
        .route("/cluster/app/{application}", get(to_job))
        .route("/proxy/{*page}", get(to_proxy))
}

pub fn is_rest(path: &str) -> bool {
    path.starts_with(REST)
}

/// Whether the answer is the same for everyone, and tells them nothing.
pub fn only_redirects(path: &str) -> bool {
    path.starts_with(PROXY) || path.starts_with(APPLICATION_PAGE)
}

pub fn is_off() -> Problem {
    let message = "this resource manager's YARN front is off\nhint: start heddle-rm with --yarn HOST:PORT";
    Problem::new(StatusCode::NOT_FOUND, message)
}

/// Gives a refusal the form that Hadoop's have, whose class goes with the status.
pub fn as_remote_exception(response: Response) -> Response {
    let (mut parts, body) = response.into_parts();
    let Some(Problem { status, message }) = parts.extensions.remove() else {
        return Response::from_parts(parts, body);
    };
    let (package, name) = match status {
        StatusCode::BAD_REQUEST => ("org.apache.hadoop.yarn.webapp", "BadRequestException"),
        StatusCode::UNAUTHORIZED => ("org.apache.hadoop.security.authorize", "AuthorizationException"),
        StatusCode::FORBIDDEN => ("org.apache.hadoop.yarn.webapp", "ForbiddenException"),
        StatusCode::NOT_FOUND => ("org.apache.hadoop.yarn.webapp", "NotFoundException"),
        _ => ("org.apache.hadoop.yarn.exceptions", "YarnException"),
    };
    let class = format!("{package}.{name}");
    let body =
        json!({ "RemoteException": { "exception": name, "message": message, "javaClassName": class } });
    parts.headers.remove(header::CONTENT_LENGTH);
    (parts, Json(body)).into_response()
}

async fn with_a_leader(State(web): State<Web>, request: Request, next: Next) -> Result<Response, Problem> {
    await_leader(&web).await?;
    Ok(next.run(request).await)
}

async fn to_job(uri: Uri) -> Result<Redirect, Problem> {
    let application = application_named(uri.path().strip_prefix(APPLICATION_PAGE).unwrap_or_default())?;
    Ok(Redirect::to(&format!("/jobs/{application}")))
}

async fn to_proxy(State(web): State<Web>, uri: Uri) -> Result<Redirect, Problem> {
    let passes = web.passes.as_ref().ok_or_else(is_off)?;
    let page = uri.path_and_query().map_or(PROXY, |page| page.as_str());
    Ok(Redirect::temporary(&format!("{}{page}", passes.origin)))
}

/// Cookies and policies go by an id's text, so there must be only one way to write it.
fn application_named(text: &str) -> Result<ApplicationId, Problem> {
    text.parse().ok().filter(|id: &ApplicationId| id.to_string() == text).ok_or_else(|| {
        let message =
            "this address names no application\nhint: an id looks like application_1700000000000_0042";
        Problem::new(StatusCode::NOT_FOUND, message)
    })
}
