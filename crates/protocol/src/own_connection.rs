//! A connection for one call, whose requests may go unread for as long as a user's program likes.
//!
//! On a shared connection they would use up the server's window, and hold up every other call. Nor could
//! the call be cancelled: hyper does not notice that a reply has been dropped while it waits to send.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::{sync::watch, task::JoinSet};
use tonic::transport::{Channel, Endpoint};

/// Dropping it closes the connection at once, whatever is still to be sent.
#[derive(Debug)]
pub struct OwnConnection {
    tasks: Arc<Mutex<JoinSet<()>>>,
    presence: watch::Sender<()>,
}

impl OwnConnection {
    /// The channel connects when it is first used, and works for as long as the other half is kept.
    pub fn to(endpoint: Endpoint) -> (Channel, Self) {
        let (endpoint, connection) = Self::adopt(endpoint);
        (endpoint.connect_lazy(), connection)
    }

    /// The same for every channel that is made from the endpoint that it gives back.
    pub(crate) fn adopt(endpoint: Endpoint) -> (Endpoint, Self) {
        let connection = Self { tasks: Arc::default(), presence: watch::Sender::default() };
        (endpoint.executor(Spawner(Arc::downgrade(&connection.tasks))), connection)
    }

    /// It never changes, and closes when this is dropped.
    pub(crate) fn presence(&self) -> watch::Receiver<()> {
        self.presence.subscribe()
    }
}

/// Runs the tasks that hold the socket.
struct Spawner(Weak<Mutex<JoinSet<()>>>);

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Spawner {
    fn execute(&self, task: F) {
        if let Some(tasks) = self.0.upgrade() {
            let mut tasks = tasks.lock();
            // Each call has tasks too, and the set keeps those that have ended.
            while tasks.try_join_next().is_some() {}
            tasks.spawn(task);
        }
    }
}
