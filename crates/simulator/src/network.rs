//! Streams, as TCP gives them: what arrives is whole and in order, but it may be late, or stop short.
//!
//! A call is a stream of one message each way.

use std::{
    collections::{BTreeMap, VecDeque},
    fmt,
    time::Duration,
};

use heddle_node_manager::pure::{
    StateKey,
    keeper::{Command, Greeting, Held},
};
use heddle_protocol::{Time, wire::*};
use tonic::Status;

use crate::{
    dice::{MICRO, MILLI},
    env::{Env, Happening, Host, Input, Pid, node_named},
    etcd,
    machine::Folder,
    operator::Wish,
};

/// The first message on a stream says what it is for.
#[derive(Debug)]
pub enum Message {
    Join(Box<NodeInfo>),
    Attach(claims::Node),
    Report(NodeReport),
    Orders(Box<NodeOrders>),

    Manage(claims::Master),
    Request(Box<MasterRequest>),
    Update(Box<MasterUpdate>),

    Start(Token, Box<StartRequest>),
    Started(StartReply),
    Control(Token, Box<ControlRequest>),
    ReadState(Token, Box<StateKey>, u64),
    State(Option<Folder>),

    Hello,
    Greeting(Box<Greeting>),
    Command(Box<Command>),
    Changed(Held),

    Wish(Box<Wish>),
    /// With the job that the wish was about, if any, and the epoch of whoever granted it.
    Granted(u64, u32),

    Follow,
    /// In this epoch, or not at all.
    Leads(Option<u32>),
    ToEtcd(Box<etcd::Request>),
    FromEtcd(Box<etcd::Answer>),

    /// The last on any stream.
    End(Result<(), Status>),
}

pub type Token = Unshown<String>;

/// What a trace leaves out.
#[derive(Clone)]
pub struct Unshown<T>(pub T);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    pub host: Host,
    pub port: u32,
}

/// One end of a stream: side 0 for whoever opened it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Socket {
    stream: u32,
    side: usize,
}

#[derive(Default)]
pub struct Network {
    streams: BTreeMap<u32, Stream>,
    last_stream: u32,
    listeners: BTreeMap<Address, Pid>,
    /// Until when nothing gets from one host to another.
    cuts: BTreeMap<(Host, Host), Time>,
}

struct Stream {
    port: u32,
    ends: [End; 2],
}

struct End {
    host: Host,
    /// A server is found when the first message reaches it.
    pid: Option<Pid>,
    is_closed: bool,
    /// What is on its way to this end, and how many of those a crash of the sender would not lose.
    incoming: VecDeque<Message>,
    flushed: usize,
    /// Nothing arrives before this.
    held_until: Time,
    /// The last of what is on its way is an error that its own kernel raises, which no cut can hold up.
    is_broken: bool,
}

impl Address {
    pub fn manager(index: usize) -> Self {
        Self { host: Host::Manager(index), port: 7410 }
    }

    pub fn parse(text: &str) -> Self {
        let (name, port) = text.split_once(':').expect("an address has a port");
        Self { host: Host::Node(node_named(name)), port: port.parse().expect("a port is a number") }
    }
}

impl Socket {
    fn peer(self) -> Self {
        Self { side: 1 - self.side, ..self }
    }
}

impl End {
    fn new(host: Host, pid: Option<Pid>) -> Self {
        let (is_closed, incoming, flushed, held_until, is_broken) = Default::default();
        Self { host, pid, is_closed, incoming, flushed, held_until, is_broken }
    }

    fn has_last_word(&self) -> bool {
        self.is_closed || matches!(self.incoming.back(), Some(Message::End(_)))
    }
}

impl Network {
    pub fn listen(&mut self, address: Address, pid: Pid) {
        self.listeners.insert(address, pid);
    }

    pub fn cut(&mut self, from: Host, to: Host, until: Time) {
        let cut = self.cuts.entry((from, to)).or_default();
        *cut = until.max(*cut);
    }

    /// Makes sure that what has been sent so far arrives, even if its sender dies.
    pub fn flush(&mut self, socket: Socket) {
        self.end(socket.peer()).into_iter().for_each(|end| end.flushed = end.incoming.len());
    }

    /// The streams between two hosts: the opener's socket, and the hosts at both ends.
    pub fn streams(&self) -> impl Iterator<Item = (Socket, [Host; 2])> {
        let streams = self.streams.iter().map(|(&stream, it)| (Socket { stream, side: 0 }, it.hosts()));
        streams.filter(|(_, [one, other])| one != other)
    }

    pub fn streams_between(&self, one: Host, other: Host) -> Vec<Socket> {
        let crossing = self.streams().filter(|(_, hosts)| hosts.contains(&one) && hosts.contains(&other));
        crossing.map(|(socket, _)| socket).collect()
    }

    /// Lets nothing through a stream, either way, until then.
    pub fn hold(&mut self, socket: Socket, until: Time) {
        for socket in [socket, socket.peer()] {
            self.end(socket).into_iter().for_each(|end| end.held_until = end.held_until.max(until));
        }
    }

    fn end(&mut self, socket: Socket) -> Option<&mut End> {
        Some(&mut self.streams.get_mut(&socket.stream)?.ends[socket.side])
    }

    fn mark_closed(&mut self, socket: Socket) {
        let Some(stream) = self.streams.get_mut(&socket.stream) else { return };
        stream.ends[socket.side].is_closed = true;
        stream.ends[socket.side].incoming.clear();
        if stream.ends.iter().all(|end| end.is_closed) {
            self.streams.remove(&socket.stream);
        }
    }
}

impl Stream {
    fn hosts(&self) -> [Host; 2] {
        self.ends.each_ref().map(|end| end.host)
    }
}

impl Env<'_> {
    pub fn connect(&mut self, from: Pid, to: Address, first: Message) -> Socket {
        self.network.last_stream += 1;
        let socket = Socket { stream: self.network.last_stream, side: 0 };
        let ends = [End::new(from.host, Some(from)), End::new(to.host, None)];
        self.network.streams.insert(socket.stream, Stream { port: to.port, ends });
        self.send(socket, first);
        socket
    }

    pub fn send(&mut self, socket: Socket, message: Message) {
        let Some(end) = self.network.end(socket.peer()).filter(|end| !end.has_last_word()) else { return };
        end.incoming.push_back(message);
        if end.incoming.len() == 1 {
            let at = self.now + self.dice.span(50 * MICRO, 2 * MILLI);
            self.schedule(at, Happening::Arrival(socket.peer()));
        }
    }

    pub fn close(&mut self, socket: Socket, result: Result<(), Status>) {
        self.send(socket, Message::End(result));
        self.network.mark_closed(socket);
    }

    /// Sends the one answer to a call.
    pub fn answer(&mut self, socket: Socket, answer: Result<Message, Status>) {
        let result = answer.map(|message| self.send(socket, message));
        self.close(socket, result);
    }

    /// Walks away from a stream. What was sent may arrive all the same.
    pub fn abandon(&mut self, socket: Socket) {
        self.cut_short(socket.peer());
        self.close(socket, Err(broken()));
    }

    /// Breaks a stream. Each end finds out in its own time, which is at most `unnoticed`.
    pub fn sever(&mut self, socket: Socket, unnoticed: Duration) {
        for socket in [socket, socket.peer()] {
            self.cut_short(socket);
            self.send(socket.peer(), Message::End(Err(broken())));
            let until = self.now + self.dice.span(50 * MICRO, unnoticed);
            self.network
                .end(socket)
                .into_iter()
                .for_each(|end| (end.held_until, end.is_broken) = (until, true));
        }
    }

    pub fn close_sockets_of(&mut self, pid: Pid) {
        self.network.listeners.retain(|_, listener| *listener != pid);
        let own = self.network.streams.iter().flat_map(|(&stream, it)| {
            let sides = (0..2).filter(|&side| it.ends[side].pid == Some(pid) && !it.ends[side].is_closed);
            sides.map(move |side| Socket { stream, side })
        });
        Vec::from_iter(own).into_iter().for_each(|socket| self.abandon(socket));
    }

    /// Takes the next message off the wire, if it can get through, and says whom it is for.
    pub fn arrive(&mut self, socket: Socket) -> Option<(Pid, Input)> {
        let Network { streams, listeners, cuts, .. } = &mut self.network;
        let stream = streams.get_mut(&socket.stream)?;
        let (from, port, end) = (stream.hosts()[1 - socket.side], stream.port, &mut stream.ends[socket.side]);
        let cut = cuts.get(&(from, end.host)).copied().filter(|&until| until > self.now);
        if end.is_broken && cut.is_some() && !end.incoming.is_empty() {
            end.incoming = [Message::End(Err(broken()))].into();
        }
        let passable = end.held_until.max(cut.filter(|_| !end.is_broken).unwrap_or_default());
        if passable > self.now && !end.incoming.is_empty() {
            let at = passable + self.dice.span(50 * MICRO, 20 * MILLI);
            self.schedule(at, Happening::Arrival(socket));
            return None;
        }

        let message = end.incoming.pop_front()?;
        end.flushed = end.flushed.saturating_sub(1);
        end.pid = end.pid.or_else(|| listeners.get(&Address { host: end.host, port }).copied());
        let (pid, has_more) = (end.pid, !end.incoming.is_empty());
        match (pid, &message) {
            (None, _) => self.close(socket, Err(Status::unavailable("the connection was refused"))),
            (_, Message::End(_)) => self.network.mark_closed(socket),
            _ if has_more => {
                let at = self.now + self.dice.up_to(50 * MICRO);
                self.schedule(at, Happening::Arrival(socket));
            }
            _ => {}
        }
        Some((pid?, Input::Message(socket, message)))
    }

    /// Loses the last of what is on its way to a socket.
    fn cut_short(&mut self, socket: Socket) {
        if let Some(end) = self.network.end(socket) {
            let unsure = end.incoming.len().saturating_sub(end.flushed);
            end.incoming.truncate(end.incoming.len() - self.dice.below(unsure + 1));
        }
    }
}

/// Waits between attempts to connect, which double as the daemons' do.
pub struct Backoff(Duration);

impl Backoff {
    pub const FRESH: Self = Self(Duration::ZERO);

    /// Has `pid` get [`Input::Reconnect`] after a wait of at most `longest`.
    pub fn wait(&mut self, env: &mut Env, pid: Pid, longest: Duration) {
        let wait = self.0 / 2 + env.dice.up_to(self.0 / 2);
        env.post(pid, wait, Input::Reconnect);
        self.0 = (self.0 * 2).max(4 * MILLI).min(longest);
    }
}

fn broken() -> Status {
    Status::unavailable("the connection broke")
}

impl fmt::Debug for Socket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "#{}", self.stream)
    }
}

impl<T> fmt::Debug for Unshown<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("_")
    }
}
