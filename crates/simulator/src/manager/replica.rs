//! A resource manager's dealings with etcd: it stands for election, confirms its lead, and commits.

use std::{collections::BTreeMap, time::Duration};

use heddle_protocol::Time;
use heddle_store::{Batch, Contents};

use crate::{
    clock::Clock,
    dice::MILLI,
    env::{Env, Input, Pid},
    etcd::{Answer, Etcd, Request, Revision, TERM},
    network::{Message, Socket, Unshown},
};

/// How often it confirms its lead, and tries again what has failed.
const TICK: Duration = Duration::from_millis(250);
const COMMIT_TIMEOUT: Duration = Duration::from_millis(500);

pub struct Replica {
    pid: Pid,
    clock: Clock,
    /// Each with the time at which it was sent. None is from before the present term.
    calls: BTreeMap<Socket, (Call, Time)>,
    term: Option<Term>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Call {
    Campaign,
    Confirm,
    Commit,
}

struct Term {
    revision: Revision,
    epoch: u32,
    /// When it sent the last call that showed it to hold the key.
    confirmed: Time,
    /// What it read, until its epoch is stored.
    loaded: Option<Contents>,
    /// The group that is being committed and the one that waits for it, each with the number of its last batch.
    committing: Option<(u64, Batch)>,
    waiting: Option<(u64, Batch)>,
}

/// What the rest of the daemon has to know.
pub enum News {
    /// It leads in this epoch, which is stored.
    Leading(u32, Contents),
    Committed(u64),
    Full,
    Deposed,
}

impl Replica {
    pub fn start(env: &mut Env, pid: Pid, clock: Clock) -> Self {
        let delay = env.dice.up_to(10 * MILLI);
        env.post(pid, delay, Input::Tick);
        Self { pid, clock, calls: BTreeMap::new(), term: None }
    }

    /// Whether another may have led for as long as that allows for.
    pub fn is_overdue(&self, env: &Env) -> bool {
        self.term.as_ref().is_some_and(|term| term.confirmed + TERM <= self.clock.read(env.now))
    }

    pub fn tick(&mut self, env: &mut Env) -> Option<News> {
        env.post(self.pid, TICK, Input::Tick);
        match &self.term {
            Some(_) if self.is_overdue(env) => return Some(News::Deposed),
            Some(term) => self.call(env, Call::Confirm, Request::Confirm(term.revision)),
            None => self.campaign(env),
        }
        let now = self.clock.read(env.now);
        self.calls
            .extract_if(.., |_, (call, sent)| *call == Call::Commit && *sent + COMMIT_TIMEOUT <= now)
            .for_each(|(socket, _)| env.abandon(socket));
        self.commit(env);
        None
    }

    pub fn write(&mut self, env: &mut Env, number: u64, batch: Batch) {
        let Some(term) = &mut self.term else { return };
        let (last, group) = term.waiting.get_or_insert_default();
        *last = number;
        group.absorb(batch);
        if term.committing.is_none() {
            self.commit(env);
        }
    }

    pub fn stand_by(&mut self, env: &mut Env) {
        self.term = None;
        self.calls.extract_if(.., |_, _| true).for_each(|(socket, _)| env.abandon(socket));
    }

    /// Has the key removed, as its last act.
    pub fn resign(&self, env: &mut Env) {
        if let Some(term) = &self.term {
            let socket =
                env.connect(self.pid, Etcd::ADDRESS, Message::ToEtcd(Request::Resign(term.revision).into()));
            env.network.flush(socket);
        }
    }

    pub fn awaits(&self, socket: Socket) -> bool {
        self.calls.contains_key(&socket)
    }

    pub fn on_answer(&mut self, env: &mut Env, socket: Socket, message: Message) -> Option<News> {
        let (call, sent) = self.calls.remove(&socket)?;
        let answer = match message {
            Message::FromEtcd(answer) => *answer,
            Message::End(Ok(())) => {
                self.campaign(env);
                return None;
            }
            _ => return None,
        };
        match (answer, call) {
            (Answer::Elected { revision, last_epoch, contents }, _) => {
                let (epoch, loaded, committing, waiting) = (last_epoch + 1, Some(contents.0), None, None);
                self.term = Some(Term { revision, epoch, confirmed: sent, loaded, committing, waiting });
                self.write(env, 1, Batch::default());
                None
            }
            (Answer::Done, Call::Commit) => self.on_committed(env),
            // Too late, if the term has run out meanwhile.
            (Answer::Done, _) if self.is_overdue(env) => Some(News::Deposed),
            (Answer::Done, _) => {
                self.term.iter_mut().for_each(|term| term.confirmed = term.confirmed.max(sent));
                None
            }
            (Answer::NotLeader, _) => Some(News::Deposed),
            (Answer::Full, _) => Some(News::Full),
        }
    }

    fn on_committed(&mut self, env: &mut Env) -> Option<News> {
        let term = self.term.as_mut()?;
        let (number, _) = term.committing.take()?;
        let news =
            term.loaded.take().map_or(News::Committed(number), |loaded| News::Leading(term.epoch, loaded));
        self.commit(env);
        Some(news)
    }

    fn campaign(&mut self, env: &mut Env) {
        if !self.is_calling(Call::Campaign) {
            self.call(env, Call::Campaign, Request::Campaign);
        }
    }

    /// Sends the next group, or the last again.
    fn commit(&mut self, env: &mut Env) {
        let is_busy = self.is_calling(Call::Commit);
        let Some(term) = self.term.as_mut().filter(|_| !is_busy) else { return };
        term.committing = term.committing.take().or_else(|| term.waiting.take());
        if let Some((number, batch)) = term.committing.clone() {
            let request =
                Request::Commit { revision: term.revision, epoch: term.epoch, number, batch: Unshown(batch) };
            self.call(env, Call::Commit, request);
        }
    }

    fn is_calling(&self, wanted: Call) -> bool {
        self.calls.values().any(|&(call, _)| call == wanted)
    }

    fn call(&mut self, env: &mut Env, call: Call, request: Request) {
        let socket = env.connect(self.pid, Etcd::ADDRESS, Message::ToEtcd(request.into()));
        self.calls.insert(socket, (call, self.clock.read(env.now)));
    }
}
