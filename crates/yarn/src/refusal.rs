//! How the REST API and the proxy refuse a request. The web server gives the text its form.

use axum::{
    http::StatusCode,
    response::{IntoResponse, Response},
};

use crate::exception::Exception;

#[derive(Debug)]
pub struct Refusal(pub StatusCode, pub String);

impl Refusal {
    pub fn bad_request(message: impl Into<String>) -> Self {
        Self(StatusCode::BAD_REQUEST, message.into())
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self(StatusCode::NOT_FOUND, message.into())
    }

    pub fn bad_gateway(message: impl Into<String>) -> Self {
        Self(StatusCode::BAD_GATEWAY, message.into())
    }
}

impl From<Exception> for Refusal {
    fn from(exception: Exception) -> Self {
        type Class = fn(String) -> Exception;
        let statuses: [(Class, _); 6] = [
            (Exception::invalid_token, StatusCode::UNAUTHORIZED),
            (Exception::access_denied, StatusCode::FORBIDDEN),
            (Exception::application_not_found, StatusCode::NOT_FOUND),
            (Exception::attempt_not_found, StatusCode::NOT_FOUND),
            (Exception::container_not_found, StatusCode::NOT_FOUND),
            (Exception::standby, StatusCode::SERVICE_UNAVAILABLE),
        ];
        let found = statuses.into_iter().find(|&(class, _)| exception.is(class));
        Self(found.map_or(StatusCode::BAD_REQUEST, |(_, status)| status), exception.message)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, self.1).into_response()
    }
}
