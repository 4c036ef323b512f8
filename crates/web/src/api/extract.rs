//! The parts of requests that several routes share.

use std::{fmt::Display, str::FromStr, time::Duration};

use axum::{
    extract::{FromRequestParts, Path},
    http::{HeaderMap, StatusCode, header, request::Parts},
};
use heddle_client::{Client, JobStatus, TaskId};
use heddle_protocol::units::parse_duration;
use serde::{Deserialize, Deserializer, de};
use utoipa::IntoParams;

use crate::{Caller, Problem, Web};

/// The caller, and the job that the path names.
pub struct Named(pub Client, pub JobStatus);

/// Makes a request safe to repeat.
#[derive(IntoParams)]
#[into_params(parameter_in = Header, names("Idempotency-Key"))]
pub struct Key(
    /// Asking again with the same key gives the same result.
    pub Option<String>,
);

/// A value that is written as on the command line.
#[derive(Clone, Copy)]
pub struct Text<T>(pub T);

/// Such as `90s` or `2h`.
#[derive(Clone, Copy)]
pub struct Span(pub Duration);

/// How many items a page has.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "u32")]
pub struct Limit(pub u32);

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct DryRun {
    /// Say what would happen, and change nothing.
    #[serde(default)]
    pub dry_run: bool,
}

impl FromRequestParts<Web> for Named {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, web: &Web) -> Result<Self, Problem> {
        #[derive(Deserialize)]
        struct Segments {
            job: String,
        }

        let Caller(client) = Caller::from_request_parts(parts, web).await?;
        let segments = Path::<Segments>::from_request_parts(parts, web).await;
        let segments = segments.map_err(|bad| Problem::new(bad.status(), bad.body_text()))?;
        let job = client.find(&segments.job).await?;
        Ok(Self(client, job))
    }
}

impl FromRequestParts<Web> for Key {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &Web) -> Result<Self, Problem> {
        match parts.headers.get("idempotency-key").map(|key| key.to_str()) {
            None => Ok(Self(None)),
            Some(Ok(key)) if !key.is_empty() => Ok(Self(Some(key.to_owned()))),
            Some(_) => {
                Err(Problem::new(StatusCode::BAD_REQUEST, "`Idempotency-Key` must be ASCII, and not empty"))
            }
        }
    }
}

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Text<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map(Self).map_err(de::Error::custom)
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        parse_duration(&String::deserialize(deserializer)?).map(Self).map_err(de::Error::custom)
    }
}

impl Limit {
    pub const MOST: Self = Self(1000);
}

impl Default for Limit {
    fn default() -> Self {
        Self(100)
    }
}

impl TryFrom<u32> for Limit {
    type Error = String;

    fn try_from(limit: u32) -> Result<Self, String> {
        let most = Self::MOST.0;
        if (1..=most).contains(&limit) { Ok(Self(limit)) } else { Err(format!("must be from 1 to {most}")) }
    }
}

/// The task that the keys `role`, `task` and `standby` name, if there is a `task`.
pub fn task_of(
    job: &JobStatus,
    role: Option<&str>,
    index: Option<u32>,
    standby: Option<u32>,
) -> Result<Option<TaskId>, Problem> {
    match (index, standby) {
        (None, None) => Ok(None),
        (Some(index), None | Some(1..=TaskId::STANDBYS)) => {
            Ok(Some(job.task(role, index)?.with_copy(standby.unwrap_or(0))))
        }
        _ => Err(invalid(format!("`standby` needs a `task`, and is from 1 to {}", TaskId::STANDBYS))),
    }
}

/// The body's type, in lower case and without its parameters.
pub fn media_type(headers: &HeaderMap) -> String {
    let whole = headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    whole.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

pub fn unsupported(wanted: &str) -> Problem {
    let message =
        format!("the body is not of a type that this route reads\nhint: send `Content-Type:` {wanted}");
    Problem::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message)
}

pub fn invalid(message: impl Into<String>) -> Problem {
    Problem::new(StatusCode::UNPROCESSABLE_ENTITY, message)
}
