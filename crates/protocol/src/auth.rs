//! The one place where calls are authenticated, and the table of who may make which.

use std::{
    future::{Ready, ready},
    task::{Context, Poll},
};

use futures_util::future::Either;
use tonic::{Request, Status, body::Body};
use tower::{Layer, Service};

use crate::{token::Key, wire::claims::Holder};

/// Whether a kind of caller may use a method. Handlers then check that it is the right job or user.
fn may_call(holder: &Holder, path: &str) -> bool {
    let Some((service, method)) = path.trim_start_matches('/').split_once('/') else { return false };
    match (service.strip_prefix("heddle.v1."), method) {
        (Some("Cluster" | "Monitoring" | "Vitals" | "Views"), _)
        | (Some("Packages"), "FindMissing" | "Upload") => {
            matches!(holder, Holder::Client(_))
        }
        (Some("Packages"), "Download") => matches!(holder, Holder::Node(_) | Holder::Master(_)),
        (Some("Masters"), _) | (Some("Containers"), "Start" | "Control") | (Some("StateFolders"), "Read") => {
            matches!(holder, Holder::Master(_))
        }
        (Some("Nodes"), "Join") => matches!(holder, Holder::Joiner(_)),
        (Some("Nodes"), "Attach" | "FetchSecrets" | "Renew") => matches!(holder, Holder::Node(_)),
        (Some("Containers"), "ReadLogs" | "CollectLogs" | "Measure" | "OpenSession")
        | (Some("NodeMeters"), "ReadFigures")
        | (Some("StateFolders"), "List" | "Delete") => matches!(holder, Holder::Manager(_)),
        (Some("SignIn"), "IssueTicket") => matches!(holder, Holder::Client(_)),
        (Some("SignIn"), "RedeemTicket") => matches!(holder, Holder::Manager(_)),
        (Some("Managers"), "Follow") => true,
        (Some(_), _) => false,
        (None, _) => service.starts_with("grpc.health.") || service.starts_with("grpc.reflection."),
    }
}

/// The caller's claims, as the kind that the method's rule admits.
pub fn caller<C: Clone + Send + Sync + 'static, T>(request: &Request<T>) -> Result<C, Status> {
    request.extensions().get().cloned().ok_or_else(wrong_kind)
}

fn wrong_kind() -> Status {
    Status::permission_denied(
        "this token is not for this call\nhint: clients use admin.toml or a file from \
         `heddle token create`; nodes use join.toml",
    )
}

/// Admits only calls whose token this key issued, and hands the token's claims to the handler.
#[derive(Clone, Debug)]
pub struct Authenticate(pub Key);

impl<S> Layer<S> for Authenticate {
    type Service = Authenticated<S>;

    fn layer(&self, inner: S) -> Authenticated<S> {
        Authenticated { key: self.0.clone(), inner }
    }
}

/// A service behind [`Authenticate`].
#[derive(Clone, Debug)]
pub struct Authenticated<S> {
    key: Key,
    inner: S,
}

impl<S> Authenticated<S> {
    fn admit(&self, request: &mut http::Request<Body>) -> Result<(), Status> {
        let header = request.headers().get(http::header::AUTHORIZATION);
        let holder = header
            .and_then(|value| self.key.verify_token(value.as_bytes().strip_prefix(b"Bearer ")?))
            .ok_or_else(|| {
                Status::unauthenticated(
                    "the cluster did not issue this token\nhint: copy the credentials file again, \
                     or ask an admin for `heddle token create`",
                )
            })?;
        if !may_call(&holder, request.uri().path()) {
            return Err(wrong_kind());
        }
        let extensions = request.extensions_mut();
        match holder {
            Holder::Client(claims) => drop(extensions.insert(claims)),
            Holder::Node(claims) => drop(extensions.insert(claims)),
            Holder::Master(claims) => drop(extensions.insert(claims)),
            Holder::Joiner(_) | Holder::Manager(_) => {}
        }
        Ok(())
    }
}

impl<S: Service<http::Request<Body>, Response = http::Response<Body>>> Service<http::Request<Body>>
    for Authenticated<S>
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = Either<S::Future, Ready<Result<S::Response, S::Error>>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut request: http::Request<Body>) -> Self::Future {
        match self.admit(&mut request) {
            Ok(()) => Either::Left(self.inner.call(request)),
            Err(status) => Either::Right(ready(Ok(status.into_http()))),
        }
    }
}
