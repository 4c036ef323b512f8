//! What a handler gives: the part of a document that differs from page to page.

use axum::{
    Extension,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use heddle_client::JobId;
use maud::{Markup, html};

use super::parts::prose;
use crate::Problem;

/// An error is shown as a page too.
pub type Shown = Result<Page, Page>;

#[derive(Clone)]
pub struct Page {
    pub status: StatusCode,
    pub title: String,
    /// The one job that it shows, so that no other's changes need refresh it.
    pub job: Option<JobId>,
    pub main: String,
}

impl Page {
    pub fn new(title: impl Into<String>, main: Markup) -> Self {
        Self { status: StatusCode::OK, title: title.into(), job: None, main: main.into_string() }
    }

    /// The page that a handler gave, or one that says that axum refused to call it.
    pub fn from_response(mut response: Response) -> Self {
        let page = response.extensions_mut().remove();
        page.unwrap_or_else(|| Problem::new(response.status(), "this is no address of a page").into())
    }
}

impl<E: Into<Problem>> From<E> for Page {
    fn from(error: E) -> Self {
        let Problem { status, message } = error.into();
        let title = match status {
            StatusCode::UNAUTHORIZED => "Not signed in",
            StatusCode::FORBIDDEN => "Not allowed",
            StatusCode::NOT_FOUND => "Not found",
            _ if status.is_server_error() => "The cluster is not answering",
            _ => "This cannot be shown",
        };
        let main = html! {
            section.card.alone {
                h1 { (title) }
                (prose(&message))
                @if status.is_server_error() {
                    p.soft { "This page keeps trying, and comes back by itself." }
                } @else {
                    p { a href="/" { "Go to the cluster" } }
                }
            }
        };
        Self { status, ..Self::new(title, main) }
    }
}

/// It has no body until `serve` gives it one.
impl IntoResponse for Page {
    fn into_response(self) -> Response {
        (self.status, Extension(self)).into_response()
    }
}
