//! How a request is refused.

use axum::{
    Extension, Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use heddle_client::Error;
use ring::error::Unspecified;
use serde::Serialize;
use tonic::Code;
use utoipa::ToSchema;

/// Why a request failed.
#[derive(Clone, Debug)]
pub struct Problem {
    pub status: StatusCode,
    /// The cause and, after `\nhint: `, the next step.
    pub message: String,
}

/// Why a request failed.
#[derive(Serialize, ToSchema)]
#[schema(as = Problem)]
pub struct Explained {
    /// The cause.
    pub error: String,
    /// The next step.
    pub hint: Option<String>,
}

impl Problem {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    pub fn explained(&self) -> Explained {
        match self.message.split_once("\nhint: ") {
            Some((error, hint)) => Explained { error: error.into(), hint: Some(hint.into()) },
            None => Explained { error: self.message.clone(), hint: None },
        }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let status = match &error {
            Error::Relayed(Code::Unauthenticated, _) => StatusCode::UNAUTHORIZED,
            Error::Denied(_) => StatusCode::FORBIDDEN,
            Error::NotFound(_) | Error::LogsMissing(_) => StatusCode::NOT_FOUND,
            Error::NameInUse(_) | Error::Refused(_) => StatusCode::CONFLICT,
            Error::InvalidJob(_) | Error::InvalidSettings(_) | Error::Relayed(Code::InvalidArgument, _) => {
                StatusCode::UNPROCESSABLE_ENTITY
            }
            Error::OutcomeUnknown(_) => StatusCode::GATEWAY_TIMEOUT,
            // No leader, a leader of another release, or one whose disk is full or failing.
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, error.to_string())
    }
}

/// Sealing can fail in no other way.
impl From<Unspecified> for Problem {
    fn from(_: Unspecified) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "there is no randomness")
    }
}

/// It goes along with its response, for `finish` to put in another form.
impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.status, Extension(self.clone()), Json(self.explained())).into_response()
    }
}
