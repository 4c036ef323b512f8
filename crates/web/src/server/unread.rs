//! Saying so when a request's body is left unread.
//!
//! HTTP/1 cannot find the next request then, so hyper closes the connection, but only after an answer that gave no
//! warning. A client would by then have sent its next request on it.

use std::{
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
};

use axum::{
    http::{HeaderValue, Request, Version, header},
    response::Response,
};
use hyper::body::{Body, Bytes, Frame, Incoming, SizeHint};

/// Whether some of a body stands between its connection and the next request.
#[derive(Clone)]
pub struct Unread(Arc<AtomicBool>);

pub struct Watched(Incoming, Unread);

impl Unread {
    pub fn watch(request: Request<Incoming>) -> (Request<Watched>, Self) {
        let is_in_the_way = request.version() < Version::HTTP_2 && !request.body().is_end_stream();
        let unread = Self(Arc::new(is_in_the_way.into()));
        (request.map(|body| Watched(body, unread.clone())), unread)
    }

    pub fn announce(&self, mut response: Response) -> Response {
        if self.0.load(Relaxed) {
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }
}

impl Body for Watched {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Self(body, Unread(unread)) = &mut *self;
        let frame = ready!(Pin::new(&mut *body).poll_frame(context));
        if frame.is_none() || body.is_end_stream() {
            unread.store(false, Relaxed);
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}
