//! How much each caller may ask, so that none crowds out another, or the scheduler.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    num::NonZeroU32,
    pin::pin,
    sync::Arc,
    time::Duration,
};

use axum::http::StatusCode;
use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout},
};

use crate::{Problem, server::Connection};

/// Requests and streams that are open. Each may leave 1 MiB unread on the channel, whose window is 1 GiB.
const OPEN: usize = 1000;
const OPEN_PER_TOKEN: usize = 320;
/// Requests that are being worked on, and so may have calls in the resource manager's inbox. The rest wait.
const TURNS: usize = 32;
const TURNS_PER_TOKEN: usize = 8;
/// A request that takes longer is waiting for something, such as a job's end, and lets the next one begin.
const LONGEST_TURN: Duration = Duration::from_millis(250);
/// Any more of a token's connections are the first to be closed when room is needed.
const CONNECTIONS_PER_TOKEN: usize = 512;
/// How many seconds' worth of requests may come at once.
const BURST: Duration = Duration::from_secs(4);
const REFUSALS_PER_SECOND: u32 = 25;
/// Addresses share so many rates, by their hashes, so that no number of them takes more memory.
const ADDRESS_SLOTS: usize = 1024;
/// Idle accounts are kept until there are this many.
const ACCOUNTS_KEPT: usize = 1024;

pub struct Limits {
    per_second: u32,
    open: Arc<Semaphore>,
    turns: Arc<Semaphore>,
    /// By token. Only the cluster can make one, so strangers cannot fill this.
    accounts: Mutex<HashMap<String, Arc<Account>>>,
    refusals: Mutex<Vec<Rate>>,
    hasher: RandomState,
}

struct Account {
    rate: Mutex<Rate>,
    open: Arc<Semaphore>,
    turns: Semaphore,
    connections: Arc<Semaphore>,
}

/// A request's place, which it keeps until its response has been sent.
pub struct Admission {
    account: Arc<Account>,
    turns: Arc<Semaphore>,
    _places: [OwnedSemaphorePermit; 2],
}

/// The time by which what has been let through will have been paid for.
#[derive(Clone, Copy)]
struct Rate(Instant);

impl Limits {
    pub fn new(per_second: NonZeroU32) -> Self {
        Self {
            per_second: per_second.get(),
            open: Semaphore::new(OPEN).into(),
            turns: Semaphore::new(TURNS).into(),
            accounts: Mutex::default(),
            refusals: vec![Rate(Instant::now()); ADDRESS_SLOTS].into(),
            hasher: RandomState::new(),
        }
    }

    /// For a request with a token or a ticket that the cluster has signed.
    pub fn admit(&self, token: &str) -> Result<Admission, Problem> {
        let (now, per_second) = (Instant::now(), self.per_second);
        let account = self.account(token, now);
        if !account.rate.lock().allows(per_second, now) {
            return Err(too_many(format!("this token is past its limit of {per_second} requests a second")));
        }
        let own = account.open.clone().try_acquire_owned().map_err(|_| {
            too_many(format!("this token has {OPEN_PER_TOKEN} requests open, which is the limit"))
        })?;
        let shared = self.open.clone().try_acquire_owned().map_err(|_| {
            let message = format!("{OPEN} requests are open, which is the limit\nhint: try again shortly");
            Problem::new(StatusCode::SERVICE_UNAVAILABLE, message)
        })?;
        Ok(Admission { account, turns: self.turns.clone(), _places: [own, shared] })
    }

    /// What to answer a request that has no good credentials.
    pub fn refuse(&self, connection: &Connection, problem: Problem) -> Problem {
        let slot = self.hasher.hash_one(connection.peer()) as usize % ADDRESS_SLOTS;
        if self.refusals.lock()[slot].allows(REFUSALS_PER_SECOND, Instant::now()) {
            return problem;
        }
        too_many("too many requests from this address have had no good token".into())
    }

    fn account(&self, token: &str, now: Instant) -> Arc<Account> {
        let mut accounts = self.accounts.lock();
        if let Some(account) = accounts.get(token) {
            return account.clone();
        }
        if accounts.len() >= ACCOUNTS_KEPT {
            accounts.retain(|_, account| {
                Arc::strong_count(account) > 1
                    || Arc::strong_count(&account.connections) > 1
                    || account.rate.lock().0 > now
            });
        }
        let account = Account {
            rate: Rate(now).into(),
            open: Semaphore::new(OPEN_PER_TOKEN).into(),
            turns: Semaphore::new(TURNS_PER_TOKEN),
            connections: Semaphore::new(CONNECTIONS_PER_TOKEN).into(),
        };
        accounts.entry(token.to_owned()).or_insert(account.into()).clone()
    }
}

impl Admission {
    /// Counts the request's connection among its token's.
    pub fn keep(&self, connection: &Connection) {
        connection.keep(&self.account.connections);
    }

    /// Begins `work` when it is this request's turn. A token has few places in the queue that all share.
    pub async fn in_turn<T>(&self, work: impl Future<Output = T>) -> T {
        let turn = (self.account.turns.acquire().await, self.turns.acquire().await);
        let mut work = pin!(work);
        if let Ok(done) = timeout(LONGEST_TURN, &mut work).await {
            return done;
        }
        drop(turn);
        work.await
    }
}

impl Rate {
    fn allows(&mut self, per_second: u32, now: Instant) -> bool {
        let paid_by = self.0.max(now) + Duration::from_secs(1) / per_second;
        let is_allowed = paid_by <= now + BURST;
        if is_allowed {
            self.0 = paid_by;
        }
        is_allowed
    }
}

pub fn too_many(cause: String) -> Problem {
    Problem::new(StatusCode::TOO_MANY_REQUESTS, format!("{cause}\nhint: wait a second, and try again"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_lets_a_burst_through_and_then_keeps_its_pace() {
        let start = Instant::now();
        let mut rate = Rate(start);
        for (millis, allowed) in [(0, 40), (99, 0), (100, 1), (1100, 10), (60_000, 40)] {
            let now = start + Duration::from_millis(millis);
            assert_eq!((0..100).filter(|_| rate.allows(10, now)).count(), allowed, "at {millis} ms");
        }
    }
}
