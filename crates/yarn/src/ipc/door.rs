//! Who may have a connection. Those who have yet to log in are counted apart, so they cannot crowd out those who have.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use heddle_protocol::token::Key;
use nix::sys::resource::{Resource, getrlimit};
use tokio::{
    net::TcpListener,
    sync::{Semaphore, oneshot},
    task::JoinSet,
    time::{Instant, sleep, timeout_at},
};

use super::{
    Service,
    connection::{self, PATIENCE, Patience},
    seats::Seats,
};

/// Connections that have yet to log in. This and `CONNECTION_LIMIT` are lower if the process has few file descriptors.
const LOBBY_LIMIT: usize = 512;
/// How long one of those is safe from being pushed out by a newer one.
const LOBBY_GRACE: Duration = Duration::from_secs(1);
/// Connections that have logged in.
const CONNECTION_LIMIT: usize = 16_384;
/// The bytes of large packets that all connections together may hold.
const LARGE_PACKET_BUDGET: usize = 256 << 20;
/// Accepting fails while the process has no file descriptor to spare.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// What the connections to one port share.
pub(super) struct Port<S> {
    pub key: Key,
    pub service: Arc<S>,
    pub seats: Seats,
    pub patience: Patience,
    pub large_packets: Arc<Semaphore>,
}

/// Serves for ever. Dropping it closes every connection.
pub async fn serve(listener: TcpListener, key: Key, service: Arc<impl Service>) {
    // Most are left for the daemon's own work.
    let descriptors = getrlimit(Resource::RLIMIT_NOFILE).map_or(usize::MAX, |(soft, _)| soft as usize);
    let port = Arc::new(Port::new(key, service, CONNECTION_LIMIT.min(descriptors / 4)));
    let mut lobby = Lobby { limit: LOBBY_LIMIT.min(descriptors / 8), guests: VecDeque::new() };
    let mut connections = JoinSet::new();
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            Some(_) = connections.join_next() => continue,
        };
        match accepted {
            Ok((stream, peer)) => {
                connections.spawn(connection::run(stream, peer, port.clone(), lobby.enter().await));
            }
            Err(error) => {
                tracing::debug!(%error, "cannot accept a connection to the YARN port");
                sleep(ACCEPT_RETRY).await;
            }
        }
    }
}

impl<S> Port<S> {
    pub fn new(key: Key, service: Arc<S>, seats: usize) -> Self {
        let large_packets = Arc::new(Semaphore::new(LARGE_PACKET_BUDGET));
        Self { key, service, seats: Seats::new(seats), patience: PATIENCE, large_packets }
    }
}

struct Lobby {
    limit: usize,
    /// Oldest first, each with when it came.
    guests: VecDeque<(Instant, oneshot::Sender<()>)>,
}

/// It completes when its holder is pushed out of the lobby. Dropping it leaves the lobby.
pub(super) type Eviction = oneshot::Receiver<()>;

impl Lobby {
    async fn enter(&mut self) -> Eviction {
        self.guests.retain(|(_, guest)| !guest.is_closed());
        if self.guests.len() >= self.limit
            && let Some((came, mut oldest)) = self.guests.pop_front()
        {
            let _ = timeout_at(came + LOBBY_GRACE, oldest.closed()).await;
        }
        let (guest, eviction) = oneshot::channel();
        self.guests.push_back((Instant::now(), guest));
        eviction
    }
}
