//! Cuts a call short when its token ends.

use std::{
    future,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use hyper::body::{Body as HttpBody, Bytes, Frame};
use tokio::time::timeout;
use tonic::{Status, body::Body};

use super::Call;
use crate::{Clock, Time, wire::claims::Holder};

/// No timer fires when the wall clock is set, so a call whose token will expire looks at it this often.
const LONGEST_NAP: Duration = Duration::from_secs(60);

/// Completes when a call's token has ended, with what to tell the caller.
pub type End = BoxFuture<'static, Status>;

/// Until more is revoked, or the token expires, this only waits.
pub fn end_of(call: Arc<Call>) -> End {
    Box::pin(async move {
        let mut revoked = call.revocations();
        let expires_at = if let Holder::Client(client) = &call.holder { client.expires_at } else { None };
        loop {
            let change = async {
                if revoked.changed().await.is_err() {
                    future::pending().await
                }
            };
            match expires_at {
                Some(at) => _ = timeout(Time(at).since(Clock::wall()).min(LONGEST_NAP), change).await,
                None => change.await,
            }
            if let Err(status) = call.check() {
                return status;
            }
        }
    })
}

/// One direction of a call. Nothing more passes once the token has ended.
pub struct Guarded {
    open: Option<(Body, End)>,
    last_word: fn(Status) -> Result<Frame<Bytes>, Status>,
}

impl Guarded {
    /// The handler reads an error, so that it cannot take half an upload for a whole one.
    pub fn request(body: Body, end: End) -> Body {
        Body::new(Self { open: Some((body, end)), last_word: Err })
    }

    /// The caller reads a refusal. An error would reset the stream, which is a reason to try again.
    pub fn response(body: Body, end: End) -> Body {
        let last_word = |status: Status| {
            let mut trailers = http::HeaderMap::new();
            status.add_header(&mut trailers).map(|()| Frame::trailers(trailers))
        };
        Body::new(Self { open: Some((body, end)), last_word })
    }
}

impl HttpBody for Guarded {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let Some((body, end)) = &mut self.open else { return Poll::Ready(None) };
        let Poll::Ready(status) = end.poll_unpin(cx) else { return Pin::new(body).poll_frame(cx) };
        self.open = None;
        Poll::Ready(Some((self.last_word)(status)))
    }

    fn is_end_stream(&self) -> bool {
        self.open.as_ref().is_none_or(|(body, _)| body.is_end_stream())
    }
}
