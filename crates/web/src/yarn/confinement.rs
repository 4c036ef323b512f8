//! What a browser is told to keep an application's pages from doing.
//!
//! All applications share the proxy's origin, so only these stop one's scripts from reading another's pages with the
//! viewer's pass.

use axum::{
    http::{HeaderName, HeaderValue, header},
    response::Response,
};
use heddle_protocol::wire::ApplicationId;

use super::PROXY;

/// With no `allow-popups`, since a page can read any window that it opens on its own origin.
const SANDBOX: &str = "sandbox allow-scripts allow-same-origin allow-forms allow-modals allow-downloads";
const HEADERS: [(&str, &str); 5] = [
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
];

/// Lets a page load, fetch and post only beneath its application's path. Any policy of its own applies as well.
pub fn confine(mut response: Response, origin: &str, application: ApplicationId) -> Response {
    let headers = response.headers_mut();
    // No page is better than one that is not confined.
    let policy = HeaderValue::try_from(policy(origin, application))
        .unwrap_or(HeaderValue::from_static("sandbox; default-src 'none'"));
    headers.append(header::CONTENT_SECURITY_POLICY, policy);
    for (name, value) in HEADERS {
        headers.insert(HeaderName::from_static(name), HeaderValue::from_static(value));
    }
    response
}

fn policy(origin: &str, application: ApplicationId) -> String {
    // A policy cannot name an IPv6 address.
    let origin = match origin.split_once('[').zip(origin.split_once(']')) {
        Some(((scheme, _), (_, port))) => format!("{scheme}*{port}"),
        None => origin.to_owned(),
    };
    let own = format!("{origin}{PROXY}{application}/");
    format!(
        "default-src {own} data: blob: 'unsafe-inline' 'unsafe-eval'; form-action {own}; object-src 'none'; \
         frame-src 'none'; frame-ancestors 'none'; {SANDBOX}"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_policy_names_the_applications_path_in_a_way_that_browsers_can_read() {
        let application = ApplicationId { cluster_timestamp: 1, number: 2 };
        for (origin, expected) in [("https://h:1", "https://h:1"), ("http://[::1]:80", "http://*:80")] {
            let start = format!("default-src {expected}/proxy/application_1_0002/ ");
            assert!(policy(origin, application).starts_with(&start), "{origin}");
        }
    }
}
