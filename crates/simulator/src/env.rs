//! What every process shares: the true time, the dice, the network, and the list of what is to happen.

use std::{collections::BTreeMap, fmt, time::Duration};

use heddle_node_manager::pure as node;
use heddle_protocol::Time;
use heddle_resource_manager::pure::LogOrder;

use crate::{
    dice::{Dice, MICRO, MILLI},
    faults::Sequel,
    following::Follower,
    judge::Judge,
    network::{Message, Network, Socket},
    trace::Trace,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Host {
    Operator,
    Manager(usize),
    Etcd,
    Node(usize),
}

/// No two processes of a run have the same number.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pid {
    pub number: u32,
    pub host: Host,
}

/// What wakes a process.
#[derive(Debug)]
pub enum Input {
    /// Its alarm has rung, so it takes a turn.
    Alarm,
    Message(Socket, Message),
    /// Its disk has synced a group.
    Synced,
    /// It has waited long enough to connect again.
    Reconnect,
    /// It has waited long enough for an answer.
    Timeout(Socket),
    /// A node manager's background work is done.
    Chore(Box<node::Event>),
    LogsFetched(LogOrder),
    /// It is time for a resource manager to call etcd.
    Tick,
    /// It is time to ask this resource manager whether it leads.
    Follow(usize),
    /// SIGTERM.
    Terminate,
    /// It is stopping, and has waited as long as it will.
    GiveUp,
}

pub enum Happening {
    Alarm(Pid),
    Input(Pid, Input),
    Arrival(Socket),
    Fault,
    Sequel(Sequel),
}

pub struct Env<'a> {
    pub now: Time,
    pub dice: Dice,
    pub network: Network,
    pub judge: Judge,
    /// How many resource managers there are.
    pub managers: usize,
    pub followers: BTreeMap<Pid, Follower>,
    /// The processes that are under SIGSTOP, each with what waits for it.
    pub suspended: BTreeMap<Pid, Vec<Input>>,
    /// A fault is to strike just after the next thing of note, which is where faults hurt.
    pub ambush: bool,
    trace: Trace<'a>,
    /// By time, and then in the order of their making.
    agenda: BTreeMap<(Time, u64), Box<Happening>>,
    last_entry: u64,
    alarms: BTreeMap<Pid, (Time, u64)>,
    last_pid: u32,
}

impl<'a> Env<'a> {
    pub fn new(dice: Dice, judge: Judge, managers: usize, trace: Trace<'a>) -> Self {
        let (now, network, followers, suspended, ambush, agenda, last_entry, alarms, last_pid) =
            Default::default();
        Self {
            now,
            dice,
            network,
            judge,
            managers,
            followers,
            suspended,
            ambush,
            trace,
            agenda,
            last_entry,
            alarms,
            last_pid,
        }
    }

    /// Moves time on to whatever is next, or else to `limit`.
    pub fn advance(&mut self, limit: Time) -> Option<Happening> {
        let next = self.agenda.first_entry().filter(|next| next.key().0 <= limit);
        self.now = next.as_ref().map_or(limit, |next| next.key().0);
        self.judge.now = self.now;
        let happening = *next?.remove();
        if let Happening::Alarm(pid) = happening {
            self.alarms.remove(&pid);
        }
        Some(happening)
    }

    pub fn schedule(&mut self, at: Time, happening: Happening) -> (Time, u64) {
        self.last_entry += 1;
        let entry = (at.max(self.now + MICRO), self.last_entry);
        self.agenda.insert(entry, happening.into());
        entry
    }

    pub fn post(&mut self, pid: Pid, delay: Duration, input: Input) {
        self.schedule(self.now + delay, Happening::Input(pid, input));
    }

    /// Has a process's alarm ring no later than this.
    pub fn wake(&mut self, pid: Pid, at: Time) {
        if self.alarms.get(&pid).is_none_or(|&(set, _)| at < set) {
            self.cancel_alarm(pid);
            let entry = self.schedule(at, Happening::Alarm(pid));
            self.alarms.insert(pid, entry);
        }
    }

    /// Whatever comes meanwhile shares the turn, and a crash meanwhile means that there is none.
    pub fn wake_soon(&mut self, pid: Pid) {
        let at = self.now + self.dice.up_to(100 * MICRO);
        self.wake(pid, at);
    }

    /// As a timer does, it rings a little late.
    pub fn wake_after(&mut self, pid: Pid, deadline: Option<Time>) {
        if let Some(deadline) = deadline {
            let at = deadline.max(self.now) + self.dice.up_to(MILLI);
            self.wake(pid, at);
        }
    }

    pub fn cancel_alarm(&mut self, pid: Pid) {
        self.alarms.remove(&pid).and_then(|entry| self.agenda.remove(&entry));
    }

    pub fn spawn(&mut self, host: Host) -> Pid {
        self.last_pid += 1;
        Pid { number: self.last_pid, host }
    }

    /// Clears up after a process, however it ended.
    pub fn bury(&mut self, pid: Pid) {
        self.cancel_alarm(pid);
        self.suspended.remove(&pid);
        self.followers.remove(&pid);
        self.close_sockets_of(pid);
    }

    /// Something of note has happened.
    pub fn stir(&mut self) {
        if std::mem::take(&mut self.ambush) {
            let at = self.now + self.dice.span(20 * MICRO, 10 * MILLI);
            self.schedule(at, Happening::Fault);
        }
    }

    pub fn note(&mut self, line: fmt::Arguments<'_>) {
        self.trace.write(self.now, line);
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Operator => f.write_str("operator"),
            Self::Manager(index) => write!(f, "rm{index}"),
            Self::Etcd => f.write_str("etcd"),
            Self::Node(index) => write!(f, "n{index}"),
        }
    }
}

impl fmt::Debug for Pid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.host, self.number)
    }
}

/// The number of the node with this name.
pub fn node_named(name: &str) -> usize {
    name[1..].parse().expect("a node is named after its number")
}
