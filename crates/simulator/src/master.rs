//! A model of the driver around the built-in master.

use std::collections::{BTreeMap, VecDeque};

use heddle_app_master::{
    BuiltIn, Call, Event, Start,
    pure::{CALL_TIMEOUT, Inputs, Session, failed_starts, failure, next_call},
};
use heddle_protocol::{
    ContainerId,
    transport::is_transient,
    wire::{ControlRequest, Exit, MasterUpdate, StartReply, claims},
};
use tonic::Status;

use crate::{
    clock::Clock,
    dice::SECOND,
    env::{Env, Input, Pid, node_named},
    manager::cluster_key,
    network::{Address, Backoff, Message, Socket, Token, Unshown},
    workload::Command,
};

pub struct Master {
    pid: Pid,
    claims: claims::Master,
    clock: Clock,
    session: Session<BuiltIn>,
    stream: Option<Socket>,
    /// It has said on that stream that the job is over.
    is_finishing: bool,
    backoff: Backoff,
    nodes: BTreeMap<String, Node>,
    calls: BTreeMap<Socket, Awaited>,
}

struct Node {
    address: Address,
    token: Token,
    waiting: VecDeque<Start>,
    is_busy: bool,
}

enum Awaited {
    Start(String, Vec<ContainerId>),
    Control(ContainerId),
}

impl Master {
    pub fn start(env: &mut Env, pid: Pid, clock: Clock, token: &[u8]) -> Self {
        let Some(claims::Holder::Master(claims)) = cluster_key().verify_token(token) else {
            panic!("a master was started with no master's token")
        };
        let (session, (stream, is_finishing, nodes, calls)) =
            (Session::new(pid.host.to_string(), false), Default::default());
        let mut master =
            Self { pid, claims, clock, session, stream, is_finishing, backoff: Backoff::FRESH, nodes, calls };
        master.backoff.wait(env, pid, SECOND);
        master
    }

    /// Says how the process exits, if it does.
    pub fn handle(&mut self, env: &mut Env, input: Input) -> Option<Exit> {
        let is_ours = |socket| self.stream == Some(socket);
        match input {
            Input::Alarm => return self.take_turn(env),
            Input::Terminate => return Some(Exit::with_code(0)),
            Input::Reconnect => {
                self.stream = Some(env.call_leader(self.pid, Message::Manage(self.claims.clone())));
            }
            Input::Message(socket, Message::Update(update)) if is_ours(socket) => self.take(env, *update),
            Input::Message(socket, Message::End(end)) if is_ours(socket) => {
                return self.on_stream_ended(env, end);
            }
            Input::Message(socket, Message::Started(reply)) => self.on_answer(env, socket, Ok(reply)),
            Input::Message(socket, Message::End(end)) => {
                self.on_answer(env, socket, end.map(|()| StartReply::default()))
            }
            Input::Timeout(socket) if self.calls.contains_key(&socket) => {
                env.abandon(socket);
                self.on_answer(env, socket, Err(Status::unavailable("the call timed out")));
            }
            _ => return None,
        }
        env.wake_soon(self.pid);
        None
    }

    fn take(&mut self, env: &Env, update: MasterUpdate) {
        if self.session.dismissal.is_some() {
            return;
        }
        self.backoff = Backoff::FRESH;
        for access in &update.nodes {
            let known = self.nodes.remove(&access.name);
            let (waiting, is_busy) = known.map(|node| (node.waiting, node.is_busy)).unwrap_or_default();
            let (address, token) = (Address::parse(&access.address), Unshown(access.token.clone()));
            self.nodes.insert(access.name.clone(), Node { address, token, waiting, is_busy });
        }
        self.session.update(update, &Inputs::default(), self.clock.read(env.now));
    }

    fn on_stream_ended(&mut self, env: &mut Env, end: Result<(), Status>) -> Option<Exit> {
        self.stream = None;
        match end {
            _ if self.session.dismissal.is_some() => return Some(Exit::with_code(0)),
            Ok(()) if self.is_finishing => return Some(Exit::with_code(0)),
            Err(status) if !is_transient(&status) => return Some(Exit::with_code(1)),
            Ok(()) | Err(_) => {}
        }
        self.session.reconnect();
        self.is_finishing = false;
        std::mem::take(&mut self.calls).into_keys().for_each(|call| env.abandon(call));
        self.nodes.values_mut().for_each(|node| (node.waiting, node.is_busy) = Default::default());
        self.backoff.wait(env, self.pid, SECOND);
        None
    }

    fn on_answer(&mut self, env: &Env, socket: Socket, answer: Result<StartReply, Status>) {
        let events = match (self.calls.remove(&socket), answer) {
            (None, _) => return,
            (Some(Awaited::Control(container)), answer) => {
                vec![Event::Answered(container, answer.map(drop).map_err(|status| failure(&status)))]
            }
            (Some(Awaited::Start(node, containers)), answer) => {
                self.nodes.entry(node).and_modify(|node| node.is_busy = false);
                failed_starts(containers, answer)
            }
        };
        events.into_iter().for_each(|event| self.session.handle(event, self.clock.read(env.now)));
    }

    fn take_turn(&mut self, env: &mut Env) -> Option<Exit> {
        let stream = self.stream?;
        let effects = self.session.finish_turn(self.clock.read(env.now));
        for request in effects.requests() {
            self.is_finishing |= request.finish.is_some();
            env.send(stream, Message::Request(request.clone().into()));
        }
        if self.session.dismissal.is_some() {
            return Some(Exit::with_code(0));
        }
        env.wake_after(self.pid, self.session.next_deadline().map(|deadline| self.clock.when(deadline)));
        self.send_starts(env, effects.starts);
        effects.calls.into_iter().for_each(|call| self.send_control(env, call));
        None
    }

    fn send_starts(&mut self, env: &mut Env, starts: Vec<Start>) {
        for start in starts {
            let (submission, container) =
                (Command::of(&start.job.spec).submission, ContainerId(start.grant.container));
            env.judge.on_placed(submission, start.task, container, node_named(&start.grant.node));
            self.nodes
                .get_mut(&start.grant.node)
                .expect("a grant's node is introduced")
                .waiting
                .push_back(start);
        }
        for (name, node) in self.nodes.iter_mut().filter(|(_, node)| !node.is_busy) {
            if let Some((containers, request)) = next_call(&mut node.waiting) {
                node.is_busy = true;
                let socket = node.call(env, self.pid, Message::Start(node.token.clone(), request.into()));
                self.calls.insert(socket, Awaited::Start(name.clone(), containers));
            }
        }
    }

    fn send_control(&mut self, env: &mut Env, Call { node, container, action }: Call) {
        let node = self.nodes.get(&node).expect("a container's node is introduced");
        let request = ControlRequest { container: container.0, action: Some(action) };
        let socket = node.call(env, self.pid, Message::Control(node.token.clone(), request.into()));
        self.calls.insert(socket, Awaited::Control(container));
    }
}

impl Node {
    fn call(&self, env: &mut Env, from: Pid, request: Message) -> Socket {
        let socket = env.connect(from, self.address, request);
        env.post(from, CALL_TIMEOUT, Input::Timeout(socket));
        socket
    }
}
