//! The resource manager's machine, and a model of the driver around its core.

use std::collections::{BTreeMap, VecDeque};

use heddle_protocol::{ContainerId, JobId, token::Key, wire::ExitReason};
use heddle_resource_manager::pure::{Connection, Core, Effects, Event, Refusal, Settings, Stored};
use tonic::Status;

use crate::{
    clock::Clock,
    dice::MILLI,
    disk::Disk,
    env::{Env, Host, Input, Pid, node_named},
    network::{Address, Message, Socket},
};

pub fn cluster_key() -> Key {
    Key::new(b"the cluster's key")
}

pub struct ManagerHost {
    pub settings: Settings,
    pub disk: Disk,
    pub daemon: Option<Manager>,
    clock: Clock,
    epoch: u32,
}

pub struct Manager {
    pub pid: Pid,
    pub core: Core,
    pub clock: Clock,
    sockets: BTreeMap<Connection, Socket>,
    connections: BTreeMap<Socket, Connection>,
    /// The one stream on which each node is heard.
    nodes: BTreeMap<usize, Socket>,
    /// The job and the container of the master on each of the others.
    masters: BTreeMap<Connection, (JobId, ContainerId)>,
    durable: u64,
    /// What waits for each batch to be on disk.
    waiting: VecDeque<(u64, Sequel)>,
}

enum Sequel {
    Answer(Socket, Option<Message>),
    Stop,
}

impl ManagerHost {
    pub fn new(env: &mut Env, settings: Settings) -> Self {
        let clock = Clock::boot(env.now, &mut env.dice);
        Self { settings, disk: Disk::default(), daemon: None, clock, epoch: 0 }
    }

    pub fn start(&mut self, env: &mut Env) {
        self.epoch += 1;
        let (pid, clock) = (env.spawn(Host::Manager), self.clock.for_process(&mut env.dice));
        let stored = Stored::decode(self.disk.contents.clone()).expect("it reads what it wrote");
        let core = Core::recover(stored, cluster_key(), self.epoch, self.settings, clock.read(env.now));
        env.judge.on_manager_started(self.epoch, &core);
        env.network.listen(Address::MANAGER, pid);
        env.wake_soon(pid);
        let (sockets, connections, nodes, masters, waiting) = Default::default();
        self.daemon =
            Some(Manager { pid, core, clock, sockets, connections, nodes, masters, durable: 1, waiting });
    }

    pub fn kill(&mut self, env: &mut Env) {
        if let Some(daemon) = self.daemon.take() {
            self.disk.crash(env);
            env.bury(daemon.pid);
        }
    }

    pub fn handle(&mut self, env: &mut Env, pid: Pid, input: Input) {
        let Some(daemon) = self.daemon.as_mut().filter(|daemon| daemon.pid == pid) else { return };
        let now = daemon.clock.read(env.now);
        match input {
            Input::Alarm => return daemon.take_turn(env, &mut self.disk),
            Input::GiveUp => return self.kill(env),
            Input::Message(socket, message) => daemon.receive(env, socket, message),
            Input::Synced => {
                daemon.durable = self.disk.on_synced(env, pid);
                daemon.core.handle(Event::Committed(daemon.durable), now);
            }
            Input::LogsFetched(order) => daemon.core.on_logs_fetched(&order, None, now),
            Input::Terminate => {
                daemon.core.prepare_to_stop(now);
                daemon.once_stored(Sequel::Stop);
                env.post(pid, 5000 * MILLI, Input::GiveUp);
            }
            Input::Reconnect | Input::Timeout(_) | Input::Chore(_) => {}
        }
        daemon.act_on_commits(env);
        env.wake_soon(pid);
    }
}

impl Manager {
    fn receive(&mut self, env: &mut Env, socket: Socket, message: Message) {
        let (now, known) = (self.clock.read(env.now), self.connections.get(&socket).copied());
        let served = match (message, known) {
            (Message::Join(info), _) => {
                self.nodes.remove(&node_named(&info.name));
                self.core.join(*info, now).map(|()| self.once_stored(Sequel::Answer(socket, None)))
            }
            (Message::Wish(wish), _) => wish
                .put_to(&mut self.core, now)
                .map(|JobId(job)| self.once_stored(Sequel::Answer(socket, Some(Message::Granted(job))))),
            (Message::Attach(claims), _) => self.core.attach_node(&claims, now).map(|connection| {
                self.nodes.insert(node_named(&claims.name), socket);
                self.open(socket, connection)
            }),
            (Message::Manage(claims), _) => self.core.attach_master(&claims, now).map(|connection| {
                self.masters.insert(connection, (JobId(claims.job), ContainerId(claims.container)));
                self.open(socket, connection)
            }),
            (message, Some(connection)) => {
                let event = match message {
                    Message::Report(report) => {
                        self.nodes
                            .iter()
                            .filter(|(_, it)| **it == socket)
                            .for_each(|(&node, _)| env.judge.on_node_heard(node));
                        Event::NodeReported(connection, report)
                    }
                    Message::Request(request) => Event::MasterRequested(connection, *request),
                    _ => Event::Disconnected(connection),
                };
                return self.core.handle(event, now);
            }
            (_, None) => return,
        };
        served.unwrap_or_else(|refusal: Refusal| env.close(socket, Err(refusal.into())));
    }

    fn open(&mut self, socket: Socket, connection: Connection) {
        self.sockets.insert(connection, socket);
        self.connections.insert(socket, connection);
    }

    fn once_stored(&mut self, sequel: Sequel) {
        self.waiting.push_back((self.core.barrier(), sequel));
    }

    fn act_on_commits(&mut self, env: &mut Env) {
        while let Some((_, sequel)) = self.waiting.pop_front_if(|(barrier, _)| *barrier <= self.durable) {
            match sequel {
                Sequel::Answer(socket, Some(answer)) => env.answer(socket, Ok(answer)),
                Sequel::Answer(socket, None) => env.close(socket, Ok(())),
                Sequel::Stop => env.post(self.pid, 200 * MILLI, Input::GiveUp),
            }
        }
    }

    fn take_turn(&mut self, env: &mut Env, disk: &mut Disk) {
        let effects = self.core.finish_turn(self.clock.read(env.now));
        self.show_judge(env, &effects);
        let Effects { batch, outbox, .. } = effects;
        for (to, pages) in outbox.to_nodes {
            self.send(env, to, pages.messages.into_iter().map(|orders| Message::Orders(orders.into())));
        }
        for (to, pages) in outbox.to_masters {
            self.send(env, to, pages.messages.into_iter().map(|update| Message::Update(update.into())));
        }
        for (connection, refusal) in outbox.closed {
            if let Some(socket) = self.sockets.remove(&connection) {
                self.connections.remove(&socket);
                env.close(socket, refusal.map(Status::from).map_or(Ok(()), Err));
            }
        }
        if let Some((number, batch)) = batch {
            disk.write(env, self.pid, number, batch);
        }
        for order in self.core.take_log_orders() {
            let delay = env.dice.span(MILLI, 500 * MILLI);
            env.post(self.pid, delay, Input::LogsFetched(order));
        }
        env.wake_after(self.pid, self.core.next_deadline().map(|deadline| self.clock.when(deadline)));
    }

    fn send(&self, env: &mut Env, to: Connection, messages: impl Iterator<Item = Message>) {
        if let Some(&socket) = self.sockets.get(&to) {
            messages.for_each(|message| env.send(socket, message));
        }
    }

    /// The judge sees all that a client who watched every job could.
    fn show_judge(&self, env: &mut Env, Effects { outbox, changed, events, .. }: &Effects) {
        for (connection, pages) in &outbox.to_masters {
            let (job, master) = self.masters[connection];
            env.judge.on_master_served(job, master, pages.messages.iter().any(|it| !it.grants.is_empty()));
        }
        for update in outbox.to_masters.values().flat_map(|pages| &pages.messages) {
            update.grants.iter().for_each(|grant| env.judge.on_granted(grant.container));
            update.preemptions.iter().for_each(|notice| env.judge.on_preempting(notice.container));
        }
        for orders in outbox.to_nodes.values().flat_map(|pages| &pages.messages) {
            let evictions = orders.evict.iter().filter(|it| it.reason() == ExitReason::Preempted);
            evictions.for_each(|eviction| env.judge.on_preempting(eviction.container));
        }
        for event in events {
            env.note(format_args!("event of j{}: {}: {}", event.job, event.kind, event.message));
            if matches!(&*event.kind, "node_lost" | "node_gone") {
                env.judge.on_node_lost(node_named(&event.node));
            }
        }
        changed.iter().for_each(|&job| env.judge.look_at(&self.core, job));
    }
}
