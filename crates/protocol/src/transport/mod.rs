//! Secure channels and servers. There is no other kind.

mod codec;
mod identity;
mod listener;
mod reflection;
mod replies;

use std::{
    error::Error,
    io,
    net::{IpAddr, Ipv6Addr},
    sync::{Arc, Once},
    time::Duration,
};

use futures_util::{Stream, StreamExt, stream};
use ring::digest;
use rustls::{
    CertificateError,
    crypto::{CryptoProvider, ring as backend},
};
use tokio::sync::mpsc;
use tonic::{
    Code, Request, Status,
    metadata::{Ascii, MetadataValue},
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint},
};

pub(crate) use self::codec::Codec;
pub use self::{
    identity::{BadCertificate, Certified, Identity},
    listener::{ListenError, Listener, wildcard},
    replies::spawn_replies,
};
use crate::{auth, units::format_duration};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// How soon an idle connection notices that its other end is gone.
const PING_INTERVAL: Duration = Duration::from_secs(20);
const PING_TIMEOUT: Duration = Duration::from_secs(20);

/// Whom a channel expects. Certificates name a role and not an address, so addresses can change.
#[derive(Clone, Copy, Debug)]
pub enum Peer<'a> {
    /// The resource manager.
    Manager,
    /// The node with this name.
    Node(&'a str),
}

impl Peer<'_> {
    /// The name in the peer's certificate.
    pub fn certificate_name(self) -> String {
        match self {
            Self::Manager => "manager.heddle.internal".to_owned(),
            // Hashed, because DNS names ignore case and allow fewer characters than node names do.
            Self::Node(name) => {
                let hash = digest::digest(&digest::SHA256, name.as_bytes());
                format!("{}.node.heddle.internal", hex::encode(&hash.as_ref()[..24]))
            }
        }
    }
}

/// Credentials that cannot be used to connect.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum BadEndpoint {
    #[error("`{}` is not an address of the form HOST:PORT", .0.escape_debug())]
    Address(String),
    #[error("the cluster's certificate is damaged")]
    Authority(#[source] tonic::transport::Error),
    #[error("the token is damaged")]
    Token,
}

/// Splits `HOST:PORT`. An IPv6 host is written, and returned, in brackets.
pub fn split_address(address: &str) -> Result<(String, u16), BadEndpoint> {
    let authority = address.parse::<http::uri::Authority>().ok().filter(|a| !a.host().is_empty());
    let parts = authority.and_then(|authority| Some((authority.host().to_owned(), authority.port_u16()?)));
    parts.ok_or_else(|| BadEndpoint::Address(address.to_owned()))
}

/// Splits a list of `HOST:PORT`s at its commas.
pub fn split_addresses(list: &str) -> Result<Vec<String>, BadEndpoint> {
    list.split(',').map(|address| parse_address(address.trim())).collect()
}

/// Checks a `HOST:PORT` that is given as a flag.
pub fn parse_address(address: &str) -> Result<String, BadEndpoint> {
    split_address(address).map(|_| address.to_owned())
}

/// Whether a cloud might hand out the machine's own credentials there, so that no user may have a daemon dial it.
pub fn is_link_local(address: IpAddr) -> bool {
    // It serves the same purpose, from outside the range.
    const EC2_METADATA: Ipv6Addr = Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254);
    match address.to_canonical() {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local() || address == EC2_METADATA,
    }
}

/// How to dial `peer` at `address`, trusting only the cluster's certificate `authority`.
pub fn endpoint(address: &str, authority: &str, peer: Peer<'_>) -> Result<Endpoint, BadEndpoint> {
    install_crypto();
    split_address(address)?;
    let tls = ClientTlsConfig::new()
        .ca_certificate(Certificate::from_pem(authority))
        .domain_name(peer.certificate_name())
        .timeout(CONNECT_TIMEOUT);
    Endpoint::from_shared(format!("https://{address}"))
        .map_err(|_| BadEndpoint::Address(address.to_owned()))?
        .connect_timeout(CONNECT_TIMEOUT)
        // Each stream has its own small window, so streams that nobody reads never block the others.
        .initial_stream_window_size(1 << 20)
        .initial_connection_window_size(1 << 30)
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT)
        .tls_config(tls)
        .map_err(BadEndpoint::Authority)
}

/// A channel that sends a token with every call.
pub type Authorized = InterceptedService<Channel, Bearer>;

/// Adds a token to calls.
#[derive(Clone, Debug)]
pub struct Bearer {
    token: MetadataValue<Ascii>,
    /// The address that calls are made on behalf of, and the token that vouches for that.
    relayed: Option<Arc<(MetadataValue<Ascii>, MetadataValue<Ascii>)>>,
}

impl Bearer {
    /// Fails if the token cannot be sent in a header.
    pub fn new(token: &str) -> Result<Self, BadEndpoint> {
        let mut value: MetadataValue<_> =
            format!("Bearer {token}").parse().map_err(|_| BadEndpoint::Token)?;
        value.set_sensitive(true);
        Ok(Self { token: value, relayed: None })
    }

    /// The same token, for calls that the audit log is to put down to `peer`. It does so only if `voucher` is
    /// the token that a resource manager gave its HTTP server.
    pub fn relayed(self, peer: IpAddr, voucher: &Self) -> Self {
        let relayed = peer.to_string().parse().ok().map(|peer| Arc::new((peer, voucher.token.clone())));
        Self { relayed, ..self }
    }

    /// A channel whose calls carry this token.
    pub fn on(&self, channel: Channel) -> Authorized {
        InterceptedService::new(channel, self.clone())
    }
}

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request.metadata_mut().insert("authorization", self.token.clone());
        if let Some((peer, voucher)) = self.relayed.as_deref().cloned() {
            request.metadata_mut().insert(auth::ON_BEHALF_OF, peer);
            request.metadata_mut().insert(auth::VOUCHER, voucher);
        }
        Ok(request)
    }
}

/// Whether a call failed on its way, so that trying again may help, or else was refused.
pub fn is_transient(status: &Status) -> bool {
    // A broken connection surfaces under several codes, depending on when it broke.
    // A refusal is only a code and a message, so whatever has a source happened on the way.
    status.source().is_some()
        || matches!(status.code(), Code::Unavailable | Code::Cancelled | Code::Unknown | Code::Internal)
}

/// The innermost cause of a failed call. The outer layers only say "transport error".
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    if let Some(problem) = certificate_error(error).and_then(clock_problem) {
        return problem;
    }
    let cause = match (error.source(), error.downcast_ref::<Status>()) {
        (Some(source), _) => return root_cause(source),
        (None, Some(status)) => status.message().to_owned(),
        (None, None) => error.to_string(),
    };
    // That is how rustls says that the other process has ended. By here only its text may be left.
    if cause.contains("close_notify") { "it closed the connection".into() } else { cause }
}

/// Whether a connection failed because the peer's certificate is not from our cluster.
pub fn is_foreign(error: &(dyn Error + 'static)) -> bool {
    certificate_error(error).is_some_and(|error| clock_problem(error).is_none())
}

fn certificate_error<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a CertificateError> {
    match error.downcast_ref::<io::Error>().and_then(|io| io.get_ref()?.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(found)) => Some(found),
        _ => certificate_error(error.source()?),
    }
}

/// Daemons renew their certificates long before they run out, so one that is out of date says more of the clocks.
fn clock_problem(error: &CertificateError) -> Option<String> {
    let span = |from: u64, to: u64| format_duration(Duration::from_secs(to.saturating_sub(from).max(1)));
    let when = match error {
        CertificateError::ExpiredContext { time, not_after } => {
            format!("ran out {} ago", span(not_after.as_secs(), time.as_secs()))
        }
        CertificateError::NotValidYetContext { time, not_before } => {
            format!("is not valid for another {}", span(time.as_secs(), not_before.as_secs()))
        }
        _ => return None,
    };
    Some(format!("its certificate {when}, so this machine's clock or the resource manager's may be wrong"))
}

/// Sends each queued group of messages in turn. A snapshot of any size takes one place in the queue.
pub fn ungroup<M>(mut queue: mpsc::Receiver<Vec<M>>) -> impl Stream<Item = M> {
    stream::poll_fn(move |cx| queue.poll_recv(cx)).flat_map(stream::iter)
}

/// Chooses the process's TLS provider. It leads with X25519: ring's own first choice, P-384, adds 1.7 ms to
/// every handshake.
pub fn install_crypto() -> &'static Arc<CryptoProvider> {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        #[expect(deprecated, reason = "the post-quantum provider is a far larger C build")]
        let standard = backend::default_provider();
        let kx_groups =
            vec![backend::kx_group::X25519, backend::kx_group::SECP256R1, backend::kx_group::SECP384R1];
        // A program that embeds the client may have installed a provider of its own.
        let _ = CryptoProvider { kx_groups, ..standard }.install_default();
    });
    CryptoProvider::get_default().expect("one has just been installed")
}
