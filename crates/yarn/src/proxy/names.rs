//! Looking up the names in applications' addresses.
//!
//! A lookup holds a thread until it ends, even if no one waits for it, and an application can give a name whose
//! server never answers. So each owner's applications have only a few threads.

use std::{
    collections::BTreeMap,
    net::{SocketAddr, ToSocketAddrs},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::Semaphore, task::spawn_blocking, time::timeout};

const LOOKUP_WAIT: Duration = Duration::from_secs(5);
const LOOKUPS_PER_OWNER: usize = 8;

#[derive(Default)]
pub struct Names(Mutex<BTreeMap<String, Arc<Semaphore>>>);

impl Names {
    /// Empty if `place`, a `HOST:PORT`, has no address, or none is found in time.
    pub async fn resolve(&self, owner: &str, place: &str) -> Vec<SocketAddr> {
        let lookup = async {
            if let Ok(address) = place.parse() {
                return Some(vec![address]);
            }
            let (turn, place) = (self.turns_of(owner).acquire_owned().await.ok()?, place.to_owned());
            let lookup = spawn_blocking(move || {
                let _held = turn;
                place.to_socket_addrs()
            });
            Some(lookup.await.ok()?.ok()?.collect())
        };
        let found = timeout(LOOKUP_WAIT, lookup).await.into_iter().flatten().flatten();
        found.map(|address| SocketAddr::new(address.ip().to_canonical(), address.port())).collect()
    }

    fn turns_of(&self, owner: &str) -> Arc<Semaphore> {
        let mut owners = self.0.lock();
        owners.retain(|_, turns| Arc::strong_count(turns) > 1);
        owners.entry(owner.to_owned()).or_insert_with(|| Semaphore::new(LOOKUPS_PER_OWNER).into()).clone()
    }
}
