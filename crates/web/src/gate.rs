//! The one place where a request's caller is found, and held to the limits.

use std::time::Duration;

use axum::{
    Extension,
    body::{Body, HttpBody},
    extract::{Request, State},
    http::{HeaderValue, Method, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use heddle_client::relay::Visitor;
use heddle_protocol::{units::Size, wire::claims::Holder};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use tokio::time::timeout;

use crate::{
    Caller, Problem, Web, api, caller::await_leader, finish::is_for_a_page, limits::too_many,
    server::Connection, session, ui, yarn,
};

/// For a whole body, or for each piece of an upload.
pub const TIME_TO_SEND: Duration = Duration::from_secs(10);
const LARGEST_BODY: Size = Size::mib(1);
const LARGEST_SIGN_IN: Size = Size(16 << 10);

pub async fn admit(
    State(web): State<Web>,
    Extension(connection): Extension<Connection>,
    mut request: Request,
    next: Next,
) -> Result<Response, Problem> {
    // These cost no more to serve than to refuse, so a flood of them need not shut anyone out.
    if is_public(&request) {
        let busy = || too_many("this connection is signing in already".into());
        let _only = (!request.body().is_end_stream())
            .then(|| connection.begin_sign_in().ok_or_else(busy))
            .transpose()?;
        return Ok(next.run(read_whole(request, LARGEST_SIGN_IN).await?).await);
    }
    if is_for_a_page(&request) && web.sessions.awaits_proof(request.headers()) {
        return Ok(ui::loader().into_response());
    }
    let token = token_of(&web, &request).map_err(|problem| web.limits.refuse(&connection, problem))?;
    let admission = web.limits.admit(&token)?;
    let client = web.relay.client(&token, connection.peer())?;
    // A token that has ended still has its signature. It must not hold places with a slow body, or have one parsed.
    if !request.body().is_end_stream() {
        await_leader(&web).await?;
        admission.in_turn(client.whoami()).await?;
        admission.keep(&connection);
    }
    request.extensions_mut().insert(Visitor::new(&client, web.site.clone()));
    request.extensions_mut().insert(Caller(client));
    if request.uri().path() != api::UPLOADS {
        request = read_whole(request, LARGEST_BODY).await?;
    }
    let response = admission.in_turn(next.run(request)).await;
    if response.status() != StatusCode::UNAUTHORIZED {
        admission.keep(&connection);
    }
    Ok(holding(response, admission))
}

pub fn no_credentials() -> Problem {
    Problem::new(
        StatusCode::UNAUTHORIZED,
        "this needs a token\nhint: send `Authorization: Bearer TOKEN`, with the `token` of a credentials file, \
         or run `heddle ui`",
    )
}

/// Whether the cluster gave this token to a user.
pub fn check_signature(web: &Web, token: &str) -> Result<(), Problem> {
    let hint = "hint: use the `token` of admin.toml, or of a file from `heddle token create`";
    match web.verifier.holder_of(token) {
        Some(Holder::Client(_)) => Ok(()),
        Some(_) => Err(Problem::new(StatusCode::FORBIDDEN, format!("this token is not a user's\n{hint}"))),
        None => Err(Problem::new(
            StatusCode::UNAUTHORIZED,
            format!("the cluster did not issue this token\n{hint}"),
        )),
    }
}

/// Keeps `guard` until the response has been sent, or abandoned.
pub fn holding(response: Response, guard: impl Send + 'static) -> Response {
    response.map(|body| {
        Body::new(body.map_err(move |error| {
            let _held = &guard;
            error
        }))
    })
}

pub fn too_slow() -> Problem {
    let seconds = TIME_TO_SEND.as_secs();
    Problem::new(
        StatusCode::REQUEST_TIMEOUT,
        format!("the body did not arrive within the limit of {seconds}s"),
    )
}

pub fn too_large(limit: Size) -> Problem {
    Problem::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is larger than the limit of {limit}"))
}

pub fn cut_short() -> Problem {
    Problem::new(StatusCode::BAD_REQUEST, "the body was cut short")
}

fn is_public(request: &Request) -> bool {
    match (request.method(), request.uri().path()) {
        (&Method::GET | &Method::HEAD, path) => {
            matches!(path, "/healthz" | "/sign-in")
                || path.starts_with("/assets/")
                || yarn::only_redirects(path)
        }
        (&Method::POST, path) => path == session::PATH,
        _ => false,
    }
}

fn token_of(web: &Web, request: &Request) -> Result<String, Problem> {
    match request.headers().get(header::AUTHORIZATION) {
        Some(header) => bearer(web, header),
        None => web.sessions.token_of(request),
    }
}

/// The user's token in an `Authorization` header.
pub fn bearer(web: &Web, header: &HeaderValue) -> Result<String, Problem> {
    let parts = header.to_str().ok().and_then(|value| value.split_once(' '));
    let (_, token) =
        parts.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).ok_or_else(no_credentials)?;
    check_signature(web, token.trim()).map(|()| token.trim().to_owned())
}

async fn read_whole(request: Request, limit: Size) -> Result<Request, Problem> {
    if request.body().is_end_stream() {
        return Ok(request);
    } else if request.body().size_hint().lower() > limit.0 {
        return Err(too_large(limit));
    }
    let (parts, body) = request.into_parts();
    let read = timeout(TIME_TO_SEND, Limited::new(body, limit.0 as usize).collect()).await;
    match read.map_err(|_| too_slow())? {
        Ok(whole) => Ok(Request::from_parts(parts, whole.to_bytes().into())),
        Err(error) if error.is::<LengthLimitError>() => Err(too_large(limit)),
        Err(_) => Err(cut_short()),
    }
}
