//! What is done to every response.

use axum::{
    body::to_bytes,
    extract::Request,
    http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Uri, header},
    middleware::Next,
    response::{IntoResponse, Redirect, Response},
};
use url::form_urlencoded::byte_serialize;

use crate::{Problem, api, yarn};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
/// A handler may set its own.
const HEADERS: [(&str, &str); 7] = [
    ("content-security-policy", POLICY),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];
/// One that quotes more of a request than this is replaced by the name of its status.
const LONGEST_REJECTION: usize = 4096;

pub async fn finish(request: Request, next: Next) -> Response {
    let (uri, is_page) = (request.uri().clone(), is_for_a_page(&request));
    let mut response = next.run(request).await;
    let status = response.status();
    if status == StatusCode::UNAUTHORIZED && is_page {
        response = to_sign_in(&uri);
    } else if status.as_u16() >= 400 && is_plain(response.headers()) {
        response = as_problem(response).await;
    }
    if yarn::is_rest(uri.path()) {
        response = yarn::as_remote_exception(response);
    }
    let advice = match response.status() {
        StatusCode::UNAUTHORIZED => Some(("www-authenticate", "Bearer")),
        StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => Some(("retry-after", "1")),
        _ => None,
    };
    for (name, value) in HEADERS.into_iter().chain(advice) {
        response
            .headers_mut()
            .entry(HeaderName::from_static(name))
            .or_insert(HeaderValue::from_static(value));
    }
    response
}

pub fn is_for_a_page(request: &Request) -> bool {
    let accepted = request.headers().get(header::ACCEPT).and_then(|value| value.to_str().ok());
    request.method() == Method::GET
        && !request.uri().path().starts_with(api::PREFIX)
        && !yarn::is_rest(request.uri().path())
        && accepted.is_some_and(|kinds| kinds.contains("text/html"))
}

fn to_sign_in(from: &Uri) -> Response {
    let next = from.path_and_query().map_or("/", |path| path.as_str());
    Redirect::to(&format!("/sign-in?next={}", String::from_iter(byte_serialize(next.as_bytes()))))
        .into_response()
}

fn is_plain(headers: &HeaderMap) -> bool {
    headers.get(header::CONTENT_TYPE).is_none_or(|kind| kind.as_bytes().starts_with(b"text/plain"))
}

/// axum's own refusals are plain text, or empty.
async fn as_problem(response: Response) -> Response {
    let (mut parts, body) = response.into_parts();
    let text = to_bytes(body, LONGEST_REJECTION).await.unwrap_or_default();
    let hint = "hint: /api/v1/openapi.json lists the routes";
    let message = match parts.status {
        _ if !text.is_empty() => String::from_utf8_lossy(&text).into_owned(),
        StatusCode::NOT_FOUND => format!("there is nothing at this path\n{hint}"),
        StatusCode::METHOD_NOT_ALLOWED => format!("this path does not take this method\n{hint}"),
        status => status.to_string(),
    };
    parts.headers.remove(header::CONTENT_TYPE);
    parts.headers.remove(header::CONTENT_LENGTH);
    (parts.headers, Problem::new(parts.status, message)).into_response()
}
