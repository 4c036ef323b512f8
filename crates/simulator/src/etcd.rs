//! A model of etcd, as the resource managers use it: a leader key under a lease, and writes that depend on it.

use std::{mem, time::Duration};

use heddle_protocol::Time;
use heddle_store::{Batch, Contents};
use tonic::Status;

use crate::{
    dice::{MILLI, SECOND},
    env::{Env, Host, Input, Pid},
    network::{Address, Message, Socket, Unshown},
};

/// The lease of the leader key, and how long a leader goes on after it last asked whether it has that.
pub const TERM: Duration = Duration::from_secs(2);
/// How much later than that etcd may notice that the lease is out.
const LAG: Duration = Duration::from_millis(500);

pub struct Etcd {
    pub pid: Pid,
    /// Until then it takes no write.
    pub full_until: Time,
    /// Until then its answers may be late, or lost.
    pub flaky_until: Time,
    contents: Contents,
    epoch: u32,
    key: Option<LeaderKey>,
    last_revision: Revision,
    /// The campaigns that wait for the key to go.
    watchers: Vec<Socket>,
}

/// Tells one leader key from any other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Revision(u32);

struct LeaderKey {
    revision: Revision,
    expires: Time,
    /// The last batch of its holder. An earlier try at that, or at one before it, may yet arrive.
    committed: u64,
}

#[derive(Debug)]
pub enum Request {
    /// If another has the key, the call ends with no answer when that is gone.
    Campaign,
    Confirm(Revision),
    Commit {
        revision: Revision,
        epoch: u32,
        number: u64,
        batch: Unshown<Batch>,
    },
    Resign(Revision),
}

#[derive(Debug)]
pub enum Answer {
    /// With all that is stored.
    Elected {
        revision: Revision,
        last_epoch: u32,
        contents: Unshown<Contents>,
    },
    Done,
    NotLeader,
    Full,
}

impl Etcd {
    pub const ADDRESS: Address = Address { host: Host::Etcd, port: 2379 };

    pub fn start(env: &mut Env) -> Self {
        let (pid, last_revision) = (env.spawn(Host::Etcd), Revision(0));
        env.network.listen(Self::ADDRESS, pid);
        let (full_until, flaky_until, contents, epoch, key, watchers) = Default::default();
        Self { pid, full_until, flaky_until, contents, epoch, key, last_revision, watchers }
    }

    pub fn handle(&mut self, env: &mut Env, input: Input) {
        match input {
            Input::Alarm if self.key.as_ref().is_some_and(|key| key.expires <= env.now) => {
                self.remove_key(env)
            }
            Input::Message(socket, Message::ToEtcd(request)) => self.serve(env, socket, *request),
            _ => {}
        }
        self.key.iter().for_each(|key| env.wake(self.pid, key.expires));
    }

    pub fn remove_key(&mut self, env: &mut Env) {
        env.note(format_args!("the leader key is gone"));
        self.key = None;
        mem::take(&mut self.watchers).into_iter().for_each(|watcher| env.close(watcher, Ok(())));
    }

    fn serve(&mut self, env: &mut Env, socket: Socket, request: Request) {
        let (is_full, expires) = (env.now < self.full_until, env.now + TERM + env.dice.up_to(LAG));
        let answer = match (request, &mut self.key) {
            (Request::Campaign, Some(_)) => return self.watchers.push(socket),
            (Request::Campaign | Request::Commit { .. }, _) if is_full => Answer::Full,
            (Request::Campaign, None) => {
                self.last_revision.0 += 1;
                let (revision, contents) = (self.last_revision, Unshown(self.contents.clone()));
                self.key = Some(LeaderKey { revision, expires, committed: 0 });
                Answer::Elected { revision, last_epoch: self.epoch, contents }
            }
            (Request::Confirm(revision), Some(key)) if key.revision == revision => {
                key.expires = expires;
                Answer::Done
            }
            (Request::Commit { revision, epoch, number, batch }, Some(key)) if key.revision == revision => {
                if number > key.committed {
                    (key.committed, self.epoch) = (number, epoch);
                    batch.0.apply_to(&mut self.contents);
                }
                Answer::Done
            }
            (Request::Resign(revision), Some(key)) if key.revision == revision => {
                self.remove_key(env);
                Answer::Done
            }
            _ => Answer::NotLeader,
        };
        self.answer(env, socket, answer);
    }

    fn answer(&self, env: &mut Env, socket: Socket, answer: Answer) {
        if env.now < self.flaky_until {
            if env.dice.one_in(4) {
                return env.close(socket, Err(Status::unavailable("the request timed out")));
            }
            let until = env.now + env.dice.span(MILLI, 3 * SECOND);
            env.network.hold(socket, until);
        }
        env.answer(socket, Ok(Message::FromEtcd(answer.into())));
    }
}
