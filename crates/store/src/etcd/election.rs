//! Who leads.
//!
//! The leader is whoever made the leader key, and every write checks that it is still that key. So no write
//! depends on a clock. What a leader does besides writing does: it may act for [`TERM`] after it last asked etcd
//! and was told that it leads. etcd can end a lease early, so a successor must allow for that much overlap.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use prost::Message;
use rustix::time::{ClockId, clock_gettime};
use tokio::{
    sync::watch,
    time::{MissedTickBehavior, interval, sleep, timeout},
};

use super::{
    Etcd,
    client::starting_with,
    history,
    wire::{Compare, RequestOp},
};
use crate::Error;

/// How long a leader may act on one confirmation. It is etcd's shortest lease. Successors count on it, so
/// no release may lengthen it.
pub const TERM: Duration = Duration::from_secs(2);
const CONFIRMATION_INTERVAL: Duration = Duration::from_millis(250);
/// How long the owner of a store may be stuck, as on a disk of its own, before another is let lead.
const LONGEST_ABSENCE: Duration = Duration::from_secs(4);
const LEADER: &str = "leader";

/// What came of a bid to lead.
pub enum Election {
    /// We lead.
    Won(Term),
    /// Another does.
    Lost {
        /// What it called itself.
        leader: String,
        /// For [`Etcd::await_election`].
        revision: i64,
    },
}

/// One spell as leader. Once it has ended it stays so, and another must be won. Clones share it.
#[derive(Clone, Debug)]
pub struct Term {
    /// That of the leader key's creation.
    revision: i64,
    lease: i64,
    state: Arc<State>,
}

#[derive(Debug)]
struct State {
    /// In microseconds of boot time, which counts the time that a machine is suspended.
    confirmed_until: AtomicU64,
    attended_until: AtomicU64,
    /// Why it has ended.
    end: watch::Sender<Option<Error>>,
    bytes_written: AtomicU64,
}

impl Etcd {
    /// Takes the lead if nobody has it. Others will know us as `name`.
    pub async fn campaign(&self, name: &str) -> Result<Election, Error> {
        let mut bid = None;
        loop {
            let (leader, revision) = self.0.get(self.key(LEADER), 0).await?;
            match (leader, bid) {
                (Some(leader), Some((lease, began))) if leader.lease == lease => {
                    return Ok(Election::Won(self.begin_term(leader.create_revision, lease, began)));
                }
                (Some(leader), _) => {
                    let leader = String::from_utf8_lossy(&leader.value).into_owned();
                    return Ok(Election::Lost { leader, revision });
                }
                (None, _) => {}
            }
            let (began, lease) = (boot_time(), self.0.grant(TERM).await?);
            let claim = RequestOp::put(self.key(LEADER), name.into(), lease);
            // The key tells whether we won: the answer may be to a second copy of the request.
            self.0.change(vec![Compare::created_at(self.key(LEADER), 0)], vec![claim]).await?;
            bid = Some((lease, began));
        }
    }

    /// Returns when the leader that was found at `revision` may have gone, or after `longest`.
    pub async fn await_election(&self, revision: i64, longest: Duration) {
        self.0.watch(starting_with(self.key(LEADER)), revision, longest).await;
    }

    /// Ends our term, and lets a successor begin at once. That is worth doing for one that has lapsed too,
    /// since etcd renews every lease when it comes back from an outage.
    pub async fn resign(&self) {
        let Some(term) = self.0.term.lock().clone() else { return };
        term.end(Error::NotLeading("it has resigned".into()));
        if let Ok(Ok(()) | Err(Error::EtcdMovedOn(_))) = timeout(TERM, self.0.revoke(term.lease)).await {
            *self.0.term.lock() = None;
        }
    }

    /// Makes the changes if the term is still etcd's, and `condition` holds too. Says whether that did.
    pub(super) async fn write(
        &self,
        term: &Term,
        condition: Option<Compare>,
        changes: Vec<RequestOp>,
    ) -> Result<bool, Error> {
        let bytes = changes.iter().map(Message::encoded_len).sum::<usize>();
        term.state.bytes_written.fetch_add(bytes as u64, Ordering::Relaxed);
        let is_conditional = condition.is_some();
        let conditions = [Compare::created_at(self.key(LEADER), term.revision)].into_iter().chain(condition);
        tokio::select! {
            biased;
            why = term.ended() => Err(why),
            done = self.0.change(conditions.collect(), changes) => match done? {
                false if !is_conditional => {
                    term.end(deposed());
                    Err(deposed())
                }
                done => Ok(done),
            },
        }
    }

    fn begin_term(&self, revision: i64, lease: i64, began: Duration) -> Term {
        let state = State {
            confirmed_until: 0.into(),
            attended_until: u64::MAX.into(),
            end: watch::Sender::default(),
            bytes_written: 0.into(),
        };
        let term = Term { revision, lease, state: state.into() };
        term.confirm(began);
        *self.0.term.lock() = Some(term.clone());
        self.0.runtime.spawn(self.clone().keep_leading(term.clone()));
        if !self.0.settings.keep_history {
            self.0.runtime.spawn(history::keep_compacting(self.clone(), term.clone(), revision));
        }
        term
    }

    async fn keep_leading(self, term: Term) {
        let (mut ticks, mut confirmations) = (interval(CONFIRMATION_INTERVAL), FuturesUnordered::new());
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        while term.holds() {
            tokio::select! {
                _ = ticks.tick() => match term.is_forsaken() {
                    true => term.end(Error::NotLeading("it has been held up for too long".into())),
                    // A slow answer is as good as any, so none is given up for a later one.
                    false => confirmations.push(self.ask_if_leading(&term)),
                },
                Some(answer) = confirmations.next() => match answer {
                    Ok(Some(asked)) if term.holds() => term.confirm(asked),
                    Ok(None) => term.end(deposed()),
                    Ok(Some(_)) | Err(_) => {}
                },
                () = sleep(term.time_left()) => {}
            }
        }
    }

    /// If we lead, when we asked. A renewal alone proves nothing: etcd 3.4 can grant it for a lease that is gone.
    async fn ask_if_leading(&self, term: &Term) -> Result<Option<Duration>, Error> {
        let asked = boot_time();
        let (renewed, (leader, _)) =
            tokio::try_join!(self.0.renew(term.lease), self.0.get(self.key(LEADER), 0))?;
        Ok(leader.filter(|leader| renewed && leader.create_revision == term.revision).map(|_| asked))
    }
}

impl Term {
    /// Whether we may act as leader at this moment. Ask after deciding what to do, and before doing it.
    pub fn holds(&self) -> bool {
        if self.time_left().is_zero() {
            // So that no confirmation which is on its way can take this answer back.
            self.end(Error::NotLeading(format!("etcd has not confirmed its lead for {} s", TERM.as_secs())));
        }
        self.state.end.borrow().is_none()
    }

    /// Like [`Self::ended`], and ends it if the task that awaits this is stuck. Or our thread would keep
    /// the lead for an owner that does nothing with it.
    pub(crate) async fn attend(&self) -> Error {
        loop {
            self.state.attended_until.store(micros(boot_time() + LONGEST_ABSENCE), Ordering::Relaxed);
            if let Ok(why) = timeout(LONGEST_ABSENCE / 8, self.ended()).await {
                return why;
            }
        }
    }

    /// Waits for its end, and gives the reason.
    pub async fn ended(&self) -> Error {
        let mut end = self.state.end.subscribe();
        end.wait_for(Option::is_some).await.ok().and_then(|why| why.clone()).unwrap_or(Error::Closed)
    }

    pub(super) fn bytes_written(&self) -> u64 {
        self.state.bytes_written.load(Ordering::Relaxed)
    }

    /// The first reason stands.
    pub(super) fn end(&self, why: Error) {
        self.state.end.send_if_modified(|end| end.is_none() && end.replace(why).is_none());
    }

    fn is_forsaken(&self) -> bool {
        micros(boot_time()) > self.state.attended_until.load(Ordering::Relaxed)
    }

    fn confirm(&self, asked: Duration) {
        self.state.confirmed_until.fetch_max(micros(asked + TERM), Ordering::Relaxed);
    }

    fn time_left(&self) -> Duration {
        Duration::from_micros(self.state.confirmed_until.load(Ordering::Relaxed)).saturating_sub(boot_time())
    }
}

fn deposed() -> Error {
    Error::NotLeading("etcd has ended its lease".into())
}

fn micros(time: Duration) -> u64 {
    time.as_micros() as u64
}

fn boot_time() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().unwrap_or_default()
}
