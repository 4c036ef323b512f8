//! What each user may hold of a port. Anyone can come by many tokens, one for each application, so tokens are not counted.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::{
    exception::Exception,
    tokens::{Login, Purpose},
};

/// The bytes of large packets that one user's connections may hold.
const USER_PACKET_BUDGET: usize = 32 << 20;
/// The calls of the client protocol that one user may have under way. A small one can have a large reply.
pub(super) const USER_CALL_LIMIT: usize = 64;

pub(super) struct Seats {
    limit: usize,
    taken: Mutex<Taken>,
}

#[derive(Default)]
struct Taken {
    total: usize,
    by_user: HashMap<String, (usize, Share)>,
}

/// What all of one user's connections draw on.
#[derive(Clone)]
pub(super) struct Share {
    pub large_packets: Arc<Semaphore>,
    pub client_calls: Arc<Semaphore>,
}

/// One connection's place among those that have logged in.
pub(super) struct Seat<'a> {
    seats: &'a Seats,
    pub login: Arc<Login>,
    pub share: Share,
}

impl Seats {
    pub fn new(limit: usize) -> Self {
        Self { limit, taken: Mutex::default() }
    }

    /// A user may take one only while more are free than they hold, so there is room for the next user.
    pub fn take(&self, login: Login) -> Result<Seat<'_>, Exception> {
        let (mut taken, user) = (self.taken.lock(), login.user());
        let held = taken.by_user.get(user).map_or(0, |&(held, _)| held);
        if held >= self.limit - taken.total {
            let message = format!(
                "this port has {} of its {} connections, and {held} of them are {user}'s\n\
                 hint: close some, or wait for idle ones to close",
                taken.total, self.limit
            );
            // A master tries again only once for anything else, and its application would fail.
            let refusal =
                if login.purpose == Purpose::Master { Exception::standby } else { Exception::retriable };
            return Err(refusal(message));
        }
        taken.total += 1;
        let (held, share) = taken.by_user.entry(user.to_owned()).or_default();
        *held += 1;
        Ok(Seat { seats: self, share: share.clone(), login: Arc::new(login) })
    }
}

impl Default for Share {
    fn default() -> Self {
        Self {
            large_packets: Arc::new(Semaphore::new(USER_PACKET_BUDGET)),
            client_calls: Arc::new(Semaphore::new(USER_CALL_LIMIT)),
        }
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        let mut taken = self.seats.taken.lock();
        taken.total -= 1;
        if let Some((user, (held @ 2.., share))) = taken.by_user.remove_entry(self.login.user()) {
            taken.by_user.insert(user, (held - 1, share));
        }
    }
}
