//! Which connections are kept, and for how long.

use std::{
    collections::BTreeMap,
    net::IpAddr,
    pin::pin,
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures_util::StreamExt;
use heddle_protocol::transport::Listener;
use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit, watch},
    task::{AbortHandle, yield_now},
    time::timeout,
};

use super::protocols::Protocols;

/// Or a quarter of the process's descriptors, if that is less: the nodes and the store need theirs.
const MOST: u64 = 2048;
/// How long a connection may go with no request under way. So it also bounds a handshake, and a request's headers.
const IDLE: Duration = Duration::from_secs(10);

/// The connections that no caller has to their name, oldest first. They make way for new ones.
type Strangers = Arc<Mutex<BTreeMap<u64, AbortHandle>>>;

/// The connection that a request came on.
#[derive(Clone)]
pub struct Connection(Arc<State>);

struct State {
    number: u64,
    peer: IpAddr,
    strangers: Strangers,
    /// How many requests are under way.
    requests: watch::Sender<usize>,
    /// Its place among its caller's connections.
    kept: OnceLock<OwnedSemaphorePermit>,
    sign_in: Semaphore,
}

/// A request that is under way.
pub struct Busy(Connection);

pub async fn serve(listener: Listener, protocols: Protocols) {
    let most = getrlimit(Resource::Nofile).current.map_or(MOST, |descriptors| MOST.min(descriptors / 4));
    let (room, strangers) = (Arc::new(Semaphore::new(most as usize)), Strangers::default());
    let (protocols, mut sockets) = (Arc::new(protocols), pin!(listener.accept().enumerate()));
    while let Some((number, socket)) = sockets.next().await {
        let Ok(peer) = socket.peer_addr() else { continue };
        if room.available_permits() == 0 {
            let Some((_, oldest)) = strangers.lock().pop_first() else { continue };
            oldest.abort();
        }
        let Ok(place) = room.clone().acquire_owned().await else { return };
        let (number, strangers, protocols) = (number as u64, strangers.clone(), protocols.clone());
        let (requests, kept) = Default::default();
        let connection = Connection(Arc::new(State {
            number,
            peer: peer.ip(),
            strangers: strangers.clone(),
            requests,
            kept,
            sign_in: Semaphore::new(1),
        }));
        // The runtime has one thread, so the task cannot end before it is listed.
        let task = tokio::spawn(async move {
            protocols.serve(socket, &connection).await;
            connection.0.strangers.lock().remove(&number);
            drop(place);
        });
        strangers.lock().insert(number, task.abort_handle());
        // So that a flood of connections leaves time for those that are open.
        yield_now().await;
    }
}

impl Connection {
    pub fn peer(&self) -> IpAddr {
        self.0.peer
    }

    /// None if another is under way. No account bounds what is held while a stranger's body arrives, so this does.
    pub fn begin_sign_in(&self) -> Option<SemaphorePermit<'_>> {
        self.0.sign_in.try_acquire().ok()
    }

    /// Spares it from making way for others, if its caller has one of their `places` left.
    pub fn keep(&self, places: &Arc<Semaphore>) {
        if self.0.kept.get().is_none()
            && let Ok(place) = places.clone().try_acquire_owned()
        {
            let _ = self.0.kept.set(place);
            self.0.strangers.lock().remove(&self.0.number);
        }
    }

    pub(super) fn begin_request(&self) -> Busy {
        self.0.requests.send_modify(|count| *count += 1);
        Busy(self.clone())
    }

    /// Completes when it has been idle for too long.
    pub(super) async fn idleness(&self) {
        let mut requests = self.0.requests.subscribe();
        while requests.wait_for(|&count| count == 0).await.is_ok() {
            if timeout(IDLE, requests.changed()).await.is_err() {
                return;
            }
        }
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.0.requests.send_modify(|count| *count -= 1);
    }
}
