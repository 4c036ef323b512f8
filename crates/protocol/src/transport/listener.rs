//! The port that a daemon serves on.

use std::{
    fs, io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    path::Path,
    time::Duration,
};

use futures_util::{Stream, StreamExt};
use nix::net::if_::InterfaceFlags;
use tokio::{
    net::{TcpListener, TcpStream, lookup_host},
    time::{sleep, timeout},
};
use tokio_rustls::server::TlsStream;
use tonic::{
    service::Routes,
    transport::{Server, server::TcpIncoming},
};
use tonic_health::{
    pb::health_server::HealthServer,
    server::{HealthReporter, HealthService},
};

use super::{CONNECT_TIMEOUT, Identity, PING_INTERVAL, PING_TIMEOUT, reflection, split_address};
use crate::{auth::Authenticate, files::write_private};

/// A process that is out of descriptors would otherwise spin until one is freed.
const AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(5);
/// Every node dials at once when a resource manager restarts, and one that finds the queue full waits a second
/// or more. Linux cuts this down to `net.core.somaxconn`.
const BACKLOG: i32 = 65_535;
/// h2 closes a connection whose unread frames, counted as 256 bytes at least, would fill half of this. So it must be far
/// more than a stream's window, or typing to a process that is not reading would end the session.
const CONNECTION_WINDOW: u32 = 128 << 20;
/// h2 also closes one that has more calls than this waiting and already given up, as they are after we have stalled.
const CANCELLED_CALLS: usize = 1024;

/// An address that cannot be listened on.
#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {cause}\nhint: {}", self.hint())]
pub struct ListenError {
    address: String,
    cause: io::Error,
    flag: &'static str,
}

impl ListenError {
    /// For an address that did not come from `--listen`.
    pub fn of_flag(self, flag: &'static str) -> Self {
        Self { flag, ..self }
    }

    fn hint(&self) -> String {
        match (self.cause.kind(), self.flag) {
            (io::ErrorKind::AddrInUse, flag) => {
                format!("stop what is using the port, or choose another with {flag}")
            }
            (_, flag) => format!("{flag} takes HOST:PORT, where HOST is an address of this machine"),
        }
    }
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
            rustix::net::listen(&socket, BACKLOG)?;
            io::Result::Ok(Self { address: socket.local_addr()?, socket, health: HealthReporter::new() })
        };
        bind.await.map_err(|cause| ListenError { address: address.to_owned(), cause, flag: "--listen" })
    }

    /// As [`Self::bind`], where port 0 means `last_port` if that is free.
    pub async fn bind_again(address: &str, last_port: u16) -> Result<Self, ListenError> {
        if let Ok((host, 0)) = split_address(address)
            && let Ok(listener) = Self::bind(&format!("{host}:{last_port}")).await
        {
            return Ok(listener);
        }
        Self::bind(address).await
    }

    /// As [`Self::bind_again`], with the last port kept in a file. Peers may know only the old address.
    pub async fn bind_remembering(address: &str, port_file: &Path) -> Result<Self, ListenError> {
        let last_port = fs::read_to_string(port_file).ok().and_then(|text| text.parse().ok()).unwrap_or(0);
        let listener = Self::bind_again(address, last_port).await?;
        if listener.address.port() != last_port {
            // It is only a preference, so a full disk need not stop us.
            let _ = write_private(port_file, &listener.address.port().to_string());
        }
        Ok(listener)
    }

    /// Its connections, for a server that is not gRPC's.
    pub fn accept(self) -> impl Stream<Item = TcpStream> {
        accept(self.socket)
    }

    /// For a server that does its own accepting.
    pub fn into_socket(self) -> TcpListener {
        self.socket
    }

    /// An address that this machine can use.
    pub fn local_address(&self) -> SocketAddr {
        let ip = match self.address.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
            ip => ip,
        };
        SocketAddr::new(ip, self.address.port())
    }

    /// An address that other machines can use. For a wildcard, that is the first on any interface.
    pub fn reachable_address(&self) -> SocketAddr {
        if !self.address.ip().is_unspecified() {
            return self.address;
        }
        // IPv6's wildcard takes both kinds.
        let own = own_addresses().into_iter().find(|ip| self.address.is_ipv6() || ip.is_ipv4());
        own.map_or_else(|| self.local_address(), |ip| SocketAddr::new(ip, self.address.port()))
    }

    /// Serves `routes`, with health and reflection, to callers that `gate` admits.
    pub async fn serve(
        self,
        routes: Routes,
        identity: Identity,
        gate: impl Into<Authenticate>,
    ) -> Result<(), tonic::transport::Error> {
        let health = HealthServer::new(HealthService::from_health_reporter(self.health));
        let routes = reflection::add_to(routes.add_service(health));
        Server::builder()
            .initial_connection_window_size(CONNECTION_WINDOW)
            .http2_max_pending_accept_reset_streams(Some(CANCELLED_CALLS))
            .http2_keepalive_interval(Some(PING_INTERVAL))
            .http2_keepalive_timeout(Some(PING_TIMEOUT))
            .layer(gate.into())
            .add_routes(routes.prepare())
            .serve_with_incoming(secure(self.socket, identity))
            .await
    }
}

/// The wildcard address to listen on when none is given. It is IPv6's only if `advertised`, or else this
/// machine, has no other kind.
pub async fn wildcard(advertised: Option<&str>, port: u16) -> SocketAddr {
    let mut wanted = Vec::new();
    if let Some(advertised) = advertised {
        wanted.extend(lookup_host(advertised).await.into_iter().flatten().map(|address| address.ip()));
    }
    if wanted.is_empty() {
        wanted = own_addresses();
    }
    let needs_ipv6 = !wanted.is_empty() && wanted.iter().all(IpAddr::is_ipv6);
    SocketAddr::new(
        if needs_ipv6 { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() },
        port,
    )
}

/// Those that other machines could dial, with IPv4's first.
fn own_addresses() -> Vec<IpAddr> {
    let interfaces = nix::ifaddrs::getifaddrs().into_iter().flatten();
    let running = interfaces.filter(|interface| interface.flags.contains(InterfaceFlags::IFF_RUNNING));
    let mut addresses = Vec::from_iter(running.filter_map(|interface| {
        let address = interface.address?;
        let ipv6 = || address.as_sockaddr_in6().map(|it| it.ip()).filter(|ip| !ip.is_unicast_link_local());
        address.as_sockaddr_in().map(|it| IpAddr::V4(it.ip())).or_else(|| ipv6().map(IpAddr::V6))
    }));
    addresses.retain(|ip| !ip.is_loopback());
    addresses.sort_by_key(IpAddr::is_ipv6);
    addresses
}

fn accept(socket: TcpListener) -> impl Stream<Item = TcpStream> {
    TcpIncoming::from(socket).with_nodelay(Some(true)).filter_map(|accepted| async move {
        if accepted.is_err() {
            sleep(AFTER_FAILED_ACCEPT).await;
        }
        accepted.ok()
    })
}

/// The connections whose handshakes succeed. tonic would do these itself, but only with a fixed certificate.
fn secure(socket: TcpListener, identity: Identity) -> impl Stream<Item = io::Result<TlsStream<TcpStream>>> {
    let acceptor = identity.acceptor(&["h2"]);
    accept(socket)
        .map(move |stream| tokio::spawn(timeout(CONNECT_TIMEOUT, acceptor.accept(stream))))
        .buffer_unordered(usize::MAX)
        .filter_map(|handshake| async move { Some(Ok(handshake.ok()?.ok()?.ok()?)) })
}
