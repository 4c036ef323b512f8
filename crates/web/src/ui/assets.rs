//! The stylesheet, the scripts and the icon, which are part of the program.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::LazyLock,
};

use axum::{
    extract::Path,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};

const SCRIPT: &str = "text/javascript; charset=utf-8";
const FILES: [(&str, &str, &str); 8] = [
    ("heddle.css", "text/css; charset=utf-8", include_str!("assets/heddle.css")),
    ("icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
    ("controls.js", SCRIPT, include_str!("assets/controls.js")),
    ("live.js", SCRIPT, include_str!("assets/live.js")),
    ("load.js", SCRIPT, include_str!("assets/load.js")),
    ("log.js", SCRIPT, include_str!("assets/log.js")),
    ("patch.js", SCRIPT, include_str!("assets/patch.js")),
    ("times.js", SCRIPT, include_str!("assets/times.js")),
];

static VERSION: LazyLock<String> = LazyLock::new(|| {
    let mut hasher = DefaultHasher::new();
    FILES.hash(&mut hasher);
    format!("\"{:x}\"", hasher.finish())
});

pub fn scripts() -> impl Iterator<Item = &'static str> {
    FILES.into_iter().filter(|&(_, kind, _)| kind == SCRIPT).map(|(name, ..)| name)
}

/// A browser asks each time whether its copy is current, so an upgrade never mixes two releases.
pub async fn serve(Path(file): Path<String>, headers: HeaderMap) -> Response {
    let Some((_, kind, content)) = FILES.into_iter().find(|(name, ..)| *name == file) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let caching = [(header::CACHE_CONTROL, "no-cache"), (header::ETAG, VERSION.as_str())];
    if headers.get(header::IF_NONE_MATCH).is_some_and(|held| held == VERSION.as_str()) {
        return (StatusCode::NOT_MODIFIED, caching).into_response();
    }
    (caching, [(header::CONTENT_TYPE, kind)], content).into_response()
}
