//! Which headers pass. Any that is not named here is dropped, so no credential goes in, and nothing comes out that
//! would outlast the page or affect another: cookies, HSTS, `Clear-Site-Data`, CORS and whatever is invented next.

use axum::http::{HeaderMap, HeaderName, HeaderValue, header::*};

const INWARD: [HeaderName; 11] = [
    ACCEPT,
    ACCEPT_ENCODING,
    ACCEPT_LANGUAGE,
    CONTENT_ENCODING,
    CONTENT_LENGTH,
    CONTENT_TYPE,
    IF_MODIFIED_SINCE,
    IF_NONE_MATCH,
    IF_RANGE,
    RANGE,
    USER_AGENT,
];
const OUTWARD: [HeaderName; 11] = [
    ACCEPT_RANGES,
    ALLOW,
    CONTENT_DISPOSITION,
    CONTENT_ENCODING,
    CONTENT_LANGUAGE,
    CONTENT_LENGTH,
    CONTENT_RANGE,
    CONTENT_TYPE,
    ETAG,
    LAST_MODIFIED,
    VARY,
];

pub fn inward(headers: &HeaderMap) -> HeaderMap {
    only(headers, |name, _| INWARD.contains(name))
}

pub fn outward(headers: &HeaderMap) -> HeaderMap {
    // A policy can only take away, unless it has the browser post reports.
    let is_harmless =
        |policy: &HeaderValue| policy.to_str().is_ok_and(|it| !it.to_lowercase().contains("report-"));
    let mut passed = only(headers, |name, value| {
        OUTWARD.contains(name) || (name == CONTENT_SECURITY_POLICY && is_harmless(value))
    });
    // So that the viewer's rights are checked each time.
    passed.insert(CACHE_CONTROL, HeaderValue::from_static("private, no-cache"));
    passed
}

fn only(headers: &HeaderMap, passes: impl Fn(&HeaderName, &HeaderValue) -> bool) -> HeaderMap {
    // Such a length may not be the body's, and would frame it wrongly.
    let is_misleading = |name| name == CONTENT_LENGTH && headers.contains_key(TRANSFER_ENCODING);
    let passed = headers.iter().filter(|&(name, value)| passes(name, value) && !is_misleading(name));
    passed.map(|(name, value)| (name.clone(), value.clone())).collect()
}
