//! Secure channels and servers. There is no other kind.

use std::{
    error::Error,
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::Once,
    time::Duration,
};

use futures_util::{Stream, StreamExt, stream};
use nix::net::if_::InterfaceFlags;
use ring::digest;
use rustls::crypto::{CryptoProvider, ring as backend};
use tokio::{net::TcpListener, sync::mpsc};
use tonic::{
    Code, Request, Status,
    metadata::{Ascii, MetadataValue},
    service::{Interceptor, Routes, interceptor::InterceptedService},
    transport::{
        Certificate, Channel, ClientTlsConfig, Endpoint, Identity, Server, ServerTlsConfig,
        server::TcpIncoming,
    },
};
use tonic_health::{
    pb::health_server::HealthServer,
    server::{HealthReporter, HealthService},
};

use crate::{auth::Authenticate, token::Key, wire};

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

/// Checks a `HOST:PORT` that is given as a flag.
pub fn parse_address(address: &str) -> Result<String, BadEndpoint> {
    split_address(address).map(|_| address.to_owned())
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
pub struct Bearer(MetadataValue<Ascii>);

impl Bearer {
    /// Fails if the token cannot be sent in a header.
    pub fn new(token: &str) -> Result<Self, BadEndpoint> {
        let mut value: MetadataValue<_> =
            format!("Bearer {token}").parse().map_err(|_| BadEndpoint::Token)?;
        value.set_sensitive(true);
        Ok(Self(value))
    }

    /// A channel whose calls carry this token.
    pub fn on(&self, channel: Channel) -> Authorized {
        InterceptedService::new(channel, self.clone())
    }
}

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request.metadata_mut().insert("authorization", self.0.clone());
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
    match (error.source(), error.downcast_ref::<Status>()) {
        (Some(source), _) => root_cause(source),
        (None, Some(status)) => status.message().to_owned(),
        (None, None) => error.to_string(),
    }
}

/// Whether a connection failed because the peer's certificate is not from our cluster.
pub fn is_foreign(error: &(dyn Error + 'static)) -> bool {
    let tls = error.downcast_ref::<io::Error>().and_then(|io| io.get_ref()?.downcast_ref());
    matches!(tls, Some(rustls::Error::InvalidCertificate(_))) || error.source().is_some_and(is_foreign)
}

/// Sends each queued group of messages in turn. A snapshot of any size takes one place in the queue.
pub fn ungroup<M>(mut queue: mpsc::Receiver<Vec<M>>) -> impl Stream<Item = M> {
    stream::poll_fn(move |cx| queue.poll_recv(cx)).flat_map(stream::iter)
}

/// An address that cannot be listened on.
#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {cause}\nhint: {hint}")]
pub struct ListenError {
    address: String,
    cause: io::Error,
    hint: &'static str,
}

/// A port that is open. Connections wait until it is served.
#[derive(Debug)]
pub struct Listener {
    socket: TcpListener,
    /// The address that was bound, with its real port.
    pub address: SocketAddr,
    /// What the health service says. It starts as serving.
    pub health: HealthReporter,
}

impl Listener {
    /// Opens `HOST:PORT`.
    pub async fn bind(address: &str) -> Result<Self, ListenError> {
        let bind = async {
            let socket = TcpListener::bind(address).await?;
            io::Result::Ok(Self { address: socket.local_addr()?, socket, health: HealthReporter::new() })
        };
        bind.await.map_err(|cause| {
            let hint = match cause.kind() {
                io::ErrorKind::AddrInUse => "stop what is using the port, or choose another with --listen",
                _ => "--listen takes HOST:PORT, where HOST is an address of this machine",
            };
            ListenError { address: address.to_owned(), cause, hint }
        })
    }

    /// An address that other machines can use. For a wildcard, that is the first on any interface.
    pub fn reachable_address(&self) -> SocketAddr {
        if !self.address.ip().is_unspecified() {
            return self.address;
        }
        let interfaces = nix::ifaddrs::getifaddrs().into_iter().flatten();
        let running = interfaces.filter(|interface| interface.flags.contains(InterfaceFlags::IFF_RUNNING));
        let mut addresses = running.filter_map(|interface| Some(interface.address?.as_sockaddr_in()?.ip()));
        (addresses.find(|ip| !ip.is_loopback()).unwrap_or(Ipv4Addr::LOCALHOST), self.address.port()).into()
    }

    /// Serves `routes`, with health and reflection, to callers whose token `key` issued.
    pub async fn serve(
        self,
        routes: Routes,
        identity: Identity,
        key: Key,
    ) -> Result<(), tonic::transport::Error> {
        install_crypto();
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(wire::DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let routes = routes
            .add_service(HealthServer::new(HealthService::from_health_reporter(self.health)))
            .add_service(reflection().build_v1().expect("the descriptors were compiled in"))
            .add_service(reflection().build_v1alpha().expect("the descriptors were compiled in"));
        Server::builder()
            .tls_config(ServerTlsConfig::new().identity(identity).timeout(CONNECT_TIMEOUT))?
            .http2_keepalive_interval(Some(PING_INTERVAL))
            .http2_keepalive_timeout(Some(PING_TIMEOUT))
            .layer(Authenticate(key))
            .add_routes(routes.prepare())
            .serve_with_incoming(TcpIncoming::from(self.socket).with_nodelay(Some(true)))
            .await
    }
}

/// Leads with X25519: ring's own first choice, P-384, adds 1.7 ms to every handshake.
fn install_crypto() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        #[expect(deprecated, reason = "the post-quantum provider is a far larger C build")]
        let standard = backend::default_provider();
        let kx_groups =
            vec![backend::kx_group::X25519, backend::kx_group::SECP256R1, backend::kx_group::SECP384R1];
        // A program that embeds the client may have installed a provider of its own.
        let _ = CryptoProvider { kx_groups, ..standard }.install_default();
    });
}
