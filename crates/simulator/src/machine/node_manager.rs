//! A model of the node manager around its core: how it starts and stops, and how what it hears becomes events.

use std::{collections::BTreeMap, mem, time::Duration};

use heddle_node_manager::pure::{
    Amount, Core, Event, Intervention, MARGIN, StateKey, Stored, Surroundings, keeper::Greeting, serve_start,
};
use heddle_protocol::{
    ContainerId,
    token::Key,
    transport::is_transient,
    wire::{NodeOrders, claims},
};
use heddle_resource_manager::pure::claims_of;
use heddle_store::Batch;
use tonic::{Code, Status};

use super::{Base, CAPACITY, keeper::Keeper, ports::Ports, stored_in};
use crate::{
    clock::Clock,
    dice::{MILLI, SECOND},
    disk::Disk,
    env::{Env, Input, Pid},
    manager::cluster_key,
    network::{Address, Backoff, Message, Socket, Token, Unshown},
};

pub struct NodeManager {
    pub pid: Pid,
    pub(super) clock: Clock,
    pub(super) core: Core,
    pub(super) keeper: Option<Socket>,
    /// The call to join, and later the stream.
    pub(super) manager: Option<Socket>,
    pub(super) ports: Ports,
    /// The state folders that are being fetched.
    pub(super) copies: BTreeMap<Socket, (ContainerId, StateKey)>,
    pub(super) batches: u64,
    phase: Phase,
    /// What has come while the core could not be told.
    parked: Vec<Input>,
    key: Key,
    backoff: Backoff,
    longest_wait: Duration,
    is_excused: bool,
    /// The resource manager has said that it does not know us as we are.
    must_join: bool,
}

enum Phase {
    /// Writing its first batch.
    Opening(Stored),
    /// Waiting for a keeper: the first, if the core is yet to be made from the store.
    Calling(Option<Stored>),
    Joining(Stored, Greeting),
    Running,
    /// It has had SIGTERM, and waits to be excused.
    Leaving,
    /// Writing its last batch.
    Closing,
}

impl NodeManager {
    pub fn start(env: &mut Env, base: &mut Base) -> Self {
        let (pid, info) = (env.spawn(base.host()), base.info());
        let mut stored = stored_in(&base.disk);
        let batch = if base.has_rebooted { stored.drop_running() } else { Batch::default() };
        base.disk.write(env, pid, 1, batch);
        env.judge.on_node_manager_started(base.index);
        Self {
            pid,
            clock: base.kernel.clock.for_process(&mut env.dice),
            core: Core::default(),
            keeper: None,
            manager: None,
            ports: Ports::default(),
            copies: BTreeMap::new(),
            batches: 1,
            phase: Phase::Opening(stored),
            parked: Vec::new(),
            key: Key::new(&cluster_key().node_secret(&info.name, &info.identity)),
            backoff: Backoff::FRESH,
            longest_wait: SECOND,
            is_excused: false,
            must_join: false,
        }
    }

    pub fn guards_lease(&self) -> bool {
        !matches!(self.phase, Phase::Opening(_) | Phase::Closing)
    }

    pub fn has_stopped(&self, base: &Base) -> bool {
        matches!(self.phase, Phase::Closing) && base.disk.is_idle()
    }

    pub fn leftover(&self, disk: &Disk) -> Option<String> {
        let stored = stored_in(disk).containers;
        let container = self.core.live().chain(&stored).next().map(|record| record.status.container);
        let container = container.map(|id| format!("a record of {}", ContainerId(id)));
        container.or(self.ports.any().map(|port| format!("port {port} in use")))
    }

    pub fn handle(&mut self, env: &mut Env, base: &mut Base, input: Input) {
        if let Input::Synced = input {
            base.disk.on_synced(env, self.pid);
        }
        match self.phase {
            Phase::Running | Phase::Leaving => self.serve(env, base, input),
            Phase::Closing => {}
            Phase::Opening(_) | Phase::Calling(_) | Phase::Joining(..) => self.get_ready(env, base, input),
        }
    }

    fn get_ready(&mut self, env: &mut Env, base: &mut Base, input: Input) {
        use Message::{End, Greeting};
        self.phase = match (mem::replace(&mut self.phase, Phase::Running), input) {
            (Phase::Opening(stored), Input::Synced) => {
                base.has_rebooted = false;
                self.call_keeper(env, base, Some(stored))
            }
            (Phase::Calling(stored), Input::Message(socket, End(_))) if Some(socket) == self.keeper => {
                self.call_keeper(env, base, stored)
            }
            (Phase::Calling(None), Input::Message(_, Greeting(greeting))) => {
                self.core.handle(Event::KeeperGreeted(*greeting), self.clock.read(env.now));
                Phase::Running
            }
            (Phase::Calling(Some(stored)), Input::Message(_, Greeting(greeting))) => {
                self.backoff.wait(env, self.pid, self.longest_wait);
                Phase::Joining(stored, *greeting)
            }
            (phase @ Phase::Joining(..), Input::Reconnect) => {
                self.manager = Some(env.call_leader(self.pid, Message::Join(base.info().into())));
                phase
            }
            (Phase::Joining(stored, greeting), Input::Message(socket, End(end)))
                if Some(socket) == self.manager =>
            {
                if end.is_ok() {
                    self.backoff = Backoff::FRESH;
                }
                self.reconnect(env, &end);
                match end {
                    Ok(()) => self.recover(env, base, stored, greeting),
                    Err(_) => Phase::Joining(stored, greeting),
                }
            }
            (Phase::Opening(_) | Phase::Calling(Some(_)) | Phase::Joining(..), Input::Terminate) => {
                Phase::Closing
            }
            (phase, input) => {
                self.parked.extend((!matches!(input, Input::Alarm)).then_some(input));
                phase
            }
        };
        match self.phase {
            Phase::Running => {
                env.wake_soon(self.pid);
                mem::take(&mut self.parked).into_iter().for_each(|input| self.replay(env, base, input));
            }
            _ if self.guards_lease() => self.guard_lease(env, base),
            _ => {}
        }
    }

    /// The disk has already been told of its syncs.
    fn replay(&mut self, env: &mut Env, base: &mut Base, input: Input) {
        if !matches!(input, Input::Synced) {
            self.handle(env, base, input);
        }
    }

    fn call_keeper(&mut self, env: &mut Env, base: &mut Base, stored: Option<Stored>) -> Phase {
        let host = base.host();
        base.keeper.get_or_insert_with(|| Keeper::start(env, host, &mut base.kernel, &mut base.ledger));
        self.keeper = Some(env.connect(self.pid, Keeper::address(host), Message::Hello));
        Phase::Calling(stored)
    }

    /// While the core cannot, we freeze what the keeper may not.
    fn guard_lease(&self, env: &mut Env, base: &mut Base) {
        let due = self.clock.when_up_for(base.ledger.lease_until) + MARGIN;
        if due <= env.now {
            base.ledger.stand_in(env, &mut base.kernel, Intervention::Freeze, &base.ledger.leased());
        } else {
            env.wake(self.pid, due);
        }
    }

    fn recover(&mut self, env: &mut Env, base: &Base, stored: Stored, greeting: Greeting) -> Phase {
        let capacity = Amount { size: CAPACITY, ..Amount::default() };
        let around = Surroundings { node: base.host().to_string(), capacity, ..Surroundings::default() };
        self.core = Core::recover(stored, greeting, around, self.clock.booted(), self.clock.read(env.now));
        for status in self.core.live().map(|record| &record.status) {
            status
                .details
                .iter()
                .for_each(|details| self.ports.reclaim(ContainerId(status.container), details));
        }
        env.network.listen(Address { host: base.host(), port: base.port }, self.pid);
        Phase::Running
    }

    pub(super) fn reconnect(&mut self, env: &mut Env, end: &Result<(), Status>) {
        match end {
            Ok(()) => self.must_join = false,
            Err(status) if status.code() == Code::NotFound => self.must_join = true,
            Err(status) => assert!(is_transient(status), "the resource manager refused a node: {status}"),
        }
        self.manager = None;
        self.backoff.wait(env, self.pid, self.longest_wait);
    }

    fn serve(&mut self, env: &mut Env, base: &mut Base, input: Input) {
        let now = self.clock.read(env.now);
        match input {
            Input::Alarm => return self.take_turn(env, base),
            Input::GiveUp => return self.close(env, base),
            Input::Message(socket, message) => self.receive(env, base, socket, message),
            Input::Chore(event) => self.core.handle(*event, now),
            Input::Reconnect => {
                let call = match self.must_join {
                    true => Message::Join(base.info().into()),
                    false => Message::Attach(claims_of(&base.info())),
                };
                self.manager = Some(env.call_leader(self.pid, call));
            }
            Input::Timeout(socket) if self.copies.contains_key(&socket) => {
                env.abandon(socket);
                self.on_copied(env, base, socket, Err(Status::deadline_exceeded("it sent nothing")));
            }
            Input::Terminate => {
                (self.phase, self.is_excused) = (Phase::Leaving, false);
                self.core.handle(Event::Leaving, now);
                env.post(self.pid, SECOND, Input::GiveUp);
            }
            Input::Synced | Input::Timeout(_) | Input::LogsFetched(_) | Input::Tick | Input::Follow(_) => {
                return;
            }
        }
        env.wake_soon(self.pid);
    }

    fn receive(&mut self, env: &mut Env, base: &mut Base, socket: Socket, message: Message) {
        let now = self.clock.read(env.now);
        match message {
            Message::Orders(orders) if Some(socket) == self.manager => self.obey(env, base, orders),
            Message::End(end) if Some(socket) == self.manager => {
                self.core.handle(Event::Disconnected, now);
                self.reconnect(env, &end);
            }
            Message::Changed(held) => self.core.handle(Event::KeeperReported(held), now),
            Message::End(_) if Some(socket) == self.keeper => {
                // The driver finds that out only between two turns.
                self.finish_turn(env, base);
                self.phase = self.call_keeper(env, base, None);
            }
            Message::Start(token, request) => {
                let start = serve_start(&self.key, &self.master(&token), *request);
                env.answer(socket, start.map(|start| Message::Started(start(&mut self.core, now))));
            }
            Message::Control(token, request) => {
                let (master, container) = (self.master(&token), ContainerId(request.container));
                let report = self.core.control(&master, container, request.action, now);
                env.close(socket, report.map(drop).map_err(Status::from));
            }
            Message::ReadState(token, key, generation) => {
                let allowed = self.core.check_master(&self.master(&token));
                let lent = allowed.and_then(|()| self.core.lend_state(StateKey::clone(&key), generation));
                let folder = base.folders.read(&key, generation);
                if lent.is_ok() {
                    let reading = env.dice.span(MILLI, 100 * MILLI);
                    env.post(self.pid, reading, Input::Chore(Event::StateReturned(key).into()));
                }
                env.answer(socket, lent.map(|()| Message::State(folder)).map_err(Status::from));
            }
            Message::State(folder) => self.on_copied(env, base, socket, Ok(folder)),
            Message::End(Err(status)) => self.on_copied(env, base, socket, Err(status)),
            _ => {}
        }
    }

    fn obey(&mut self, env: &mut Env, base: &Base, orders: Box<NodeOrders>) {
        if let Some(welcome) = &orders.welcome {
            // The core refuses an older epoch than it remembers.
            env.judge.on_node_serving(base.index, welcome.epoch.max(self.core.epoch()));
            (self.backoff, self.longest_wait) =
                (Backoff::FRESH, SECOND.min(MILLI * welcome.heartbeat_ms as u32));
        }
        // A snapshot ends the grace.
        self.is_excused = orders.excused || (self.is_excused && orders.welcome.is_none());
        self.core.handle(Event::Orders(orders), self.clock.read(env.now));
    }

    fn master(&self, Unshown(token): &Token) -> claims::Master {
        let Some(claims::Holder::Master(master)) = self.key.verify_token(token.as_bytes()) else {
            panic!("a node was called with no master's token")
        };
        master
    }

    fn take_turn(&mut self, env: &mut Env, base: &mut Base) {
        self.finish_turn(env, base);
        if matches!(self.phase, Phase::Leaving) && !self.core.awaits_excuse() {
            return self.close(env, base);
        }
        env.wake_after(self.pid, self.core.next_deadline().map(|deadline| self.clock.when(deadline)));
    }

    fn close(&mut self, env: &mut Env, base: &mut Base) {
        self.core.save();
        self.finish_turn(env, base);
        self.keeper.into_iter().for_each(|keeper| env.network.flush(keeper));
        self.phase = Phase::Closing;
        if self.is_excused {
            env.judge.on_node_excused(base.index);
        }
    }
}
