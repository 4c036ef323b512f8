//! The one place where calls are authenticated, and where they are cut short when their tokens end.

mod call;
mod guarded;
mod revoked;
mod rules;

use std::{
    net::IpAddr,
    sync::{Arc, OnceLock},
    task::{Context, Poll},
};

use futures_util::future::{BoxFuture, Either, ready, select};
use tokio::sync::watch;
use tonic::{
    Code, Request, Status,
    body::Body,
    transport::server::{TcpConnectInfo, TlsConnectInfo},
};
use tower::{Layer, Service};

pub use self::{
    call::Call,
    revoked::{Revoked, is_node_revoked, node_revoked},
    rules::NOT_ADMIN,
};
use self::{
    guarded::{Guarded, end_of},
    rules::{Rule, wrong_kind},
};
use crate::{
    Clock,
    token::Key,
    wire::{AuditEntry, claims::Holder},
};

/// The address that a call is made on behalf of, and the token that vouches for it.
pub(crate) const ON_BEHALF_OF: &str = "heddle-on-behalf-of";
pub(crate) const VOUCHER: &str = "heddle-voucher";
/// Whoever revokes their own token must still hear that it was done.
const ANSWERED_TO_THE_END: &str = "/heddle.v1.Cluster/Revoke";

/// The caller's claims, as the kind that the method's rule admits.
pub fn caller<C: Clone + Send + Sync + 'static, T>(request: &Request<T>) -> Result<C, Status> {
    request.extensions().get().cloned().ok_or_else(wrong_kind)
}

/// Admits only calls whose token this key issued, for as long as that token is good, and hands its claims to the handler.
#[derive(Clone)]
pub struct Authenticate {
    /// Checks tokens.
    pub key: Key,
    /// Open calls follow it.
    pub revoked: watch::Receiver<Arc<Revoked>>,
    /// Is told of each call that is refused to a known caller, and of each change that fails. It must not block.
    pub witness: Arc<dyn Fn(AuditEntry) + Send + Sync>,
}

/// For a daemon that revokes nothing, and keeps no audit log.
impl From<Key> for Authenticate {
    fn from(key: Key) -> Self {
        Self { key, revoked: watch::channel(Arc::default()).1, witness: Arc::new(drop) }
    }
}

impl<S> Layer<S> for Authenticate {
    type Service = Authenticated<S>;

    fn layer(&self, inner: S) -> Authenticated<S> {
        Authenticated { gate: Arc::new(self.clone()), inner }
    }
}

/// A call that has been let in.
struct Admitted {
    call: Arc<Call>,
    rule: Rule,
}

impl Authenticate {
    fn admit(&self, request: &mut http::Request<Body>) -> Result<Admitted, Status> {
        let holder = self.holder_in(request, http::header::AUTHORIZATION.as_str()).ok_or_else(|| {
            Status::unauthenticated(
                "the cluster did not issue this token\nhint: copy the credentials file again, \
                 or ask an admin for `heddle token create`",
            )
        })?;
        let rule =
            Rule::of(request.uri().path()).ok_or_else(|| Status::unimplemented("there is no such call"))?;
        let connection = request.extensions().get::<TlsConnectInfo<TcpConnectInfo>>();
        let mut revoked = self.revoked.clone();
        let is_good = revoked.borrow_and_update().check(&holder, Clock::wall());
        let call = Arc::new(Call {
            holder,
            uri: request.uri().clone(),
            peer: connection.and_then(|it| Some(it.get_ref().remote_addr()?.ip())),
            on_behalf_of: self.vouched_address(request),
            subject: OnceLock::new(),
            revoked,
        });
        if rule != Rule::Issued {
            is_good
                .and_then(|()| rule.admit(&call.holder))
                .inspect_err(|refusal| (self.witness)(call.not_done(refusal)))?;
        }
        let extensions = request.extensions_mut();
        match &call.holder {
            Holder::Client(claims) => drop(extensions.insert(claims.clone())),
            Holder::Node(claims) => drop(extensions.insert(claims.clone())),
            Holder::Master(claims) => drop(extensions.insert(claims.clone())),
            Holder::Joiner(_) | Holder::Manager(_) => {}
        }
        extensions.insert(call.clone());
        Ok(Admitted { call, rule })
    }

    fn holder_in(&self, request: &http::Request<Body>, header: &str) -> Option<Holder> {
        self.key.verify_token(request.headers().get(header)?.as_bytes().strip_prefix(b"Bearer ")?)
    }

    /// Only a resource manager's own HTTP server has the token that vouches for one.
    fn vouched_address(&self, request: &http::Request<Body>) -> Option<IpAddr> {
        let address = request.headers().get(ON_BEHALF_OF)?.to_str().ok()?.parse().ok()?;
        matches!(self.holder_in(request, VOUCHER)?, Holder::Manager(_)).then_some(address)
    }

    /// An error that comes before any reply is among the headers.
    fn witness_reply(&self, Admitted { call, rule }: &Admitted, reply: &http::Response<Body>) {
        let Some(status) = Status::from_header_map(reply.headers()) else { return };
        let is_of_note = match status.code() {
            // The caller will ask again, of whichever leads.
            Code::Ok | Code::Unavailable => false,
            // Daemons are refused in the ordinary course of things, as when a job has just ended.
            Code::PermissionDenied => matches!(call.holder, Holder::Client(_) | Holder::Joiner(_)),
            _ => rule.changes(),
        };
        if is_of_note {
            (self.witness)(call.not_done(&status));
        }
    }
}

/// A service behind [`Authenticate`].
#[derive(Clone)]
pub struct Authenticated<S> {
    gate: Arc<Authenticate>,
    inner: S,
}

impl<S> Service<http::Request<Body>> for Authenticated<S>
where
    S: Service<http::Request<Body>, Response = http::Response<Body>, Error: Send + 'static>,
    S::Future: Send + 'static,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = Either<S::Future, BoxFuture<'static, Result<S::Response, S::Error>>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut request: http::Request<Body>) -> Self::Future {
        let admitted = match self.gate.admit(&mut request) {
            Ok(admitted) => admitted,
            Err(status) => return Either::Right(Box::pin(ready(Ok(status.into_http())))),
        };
        let Admitted { call, rule } = &admitted;
        // Nothing revokes these. A master's stream is closed by the core, when its attempt ends.
        if *rule == Rule::Issued || matches!(call.holder, Holder::Master(_) | Holder::Manager(_)) {
            return Either::Left(self.inner.call(request));
        }
        let end = || end_of(call.clone());
        let (answer, end) = (self.inner.call(request.map(|body| Guarded::request(body, end()))), end());
        let gate = self.gate.clone();
        Either::Right(Box::pin(async move {
            let reply = match admitted.call.uri.path() {
                ANSWERED_TO_THE_END => answer.await?,
                _ => match select(end, std::pin::pin!(answer)).await {
                    Either::Left((status, _)) => status.into_http(),
                    Either::Right((reply, end)) => reply?.map(|body| Guarded::response(body, end)),
                },
            };
            gate.witness_reply(&admitted, &reply);
            Ok(reply)
        }))
    }
}
