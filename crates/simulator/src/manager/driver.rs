//! A model of the driver around a resource manager's core, from the start of a term to its end.

use std::collections::{BTreeMap, VecDeque};

use heddle_protocol::{ContainerId, JobId, wire::ExitReason};
use heddle_resource_manager::pure::{Connection, Core, Effects, Event, Refusal};
use heddle_store::Batch;
use tonic::Status;

use super::standing_by;
use crate::{
    clock::Clock,
    dice::MILLI,
    env::{Env, Input, Pid, node_named},
    network::{Message, Socket},
};

pub struct Driver {
    pub core: Core,
    pub epoch: u32,
    pid: Pid,
    clock: Clock,
    sockets: BTreeMap<Connection, Socket>,
    connections: BTreeMap<Socket, Connection>,
    /// The one stream on which each node is heard.
    nodes: BTreeMap<usize, Socket>,
    /// The job and the container of the master on each of the others.
    masters: BTreeMap<Socket, (JobId, ContainerId)>,
    durable: u64,
    is_store_failing: bool,
    /// What waits for each batch to be on disk.
    waiting: VecDeque<(u64, Sequel)>,
}

enum Sequel {
    Answer(Socket, Option<Message>),
    Stop,
}

impl Driver {
    pub fn start(env: &mut Env, pid: Pid, clock: Clock, epoch: u32, core: Core) -> Self {
        env.judge.on_leading(pid.host, epoch, &core);
        env.wake_soon(pid);
        let (sockets, connections, nodes, masters, is_store_failing, waiting) = Default::default();
        Self {
            core,
            epoch,
            pid,
            clock,
            sockets,
            connections,
            nodes,
            masters,
            durable: 1,
            is_store_failing,
            waiting,
        }
    }

    pub fn handle(&mut self, env: &mut Env, input: Input) {
        match input {
            Input::Message(socket, message) => self.receive(env, socket, message),
            Input::LogsFetched(order) => self.core.on_logs_fetched(&order, None, self.clock.read(env.now)),
            _ => return,
        }
        self.act_on_commits(env);
    }

    pub fn on_committed(&mut self, env: &mut Env, number: u64) {
        let now = self.clock.read(env.now);
        (self.durable, self.is_store_failing) = (number, false);
        self.core.set_store_failing(false, now);
        self.core.handle(Event::Committed(number), now);
        self.act_on_commits(env);
    }

    pub fn on_store_failing(&mut self, env: &mut Env) {
        self.is_store_failing = true;
        self.core.set_store_failing(true, self.clock.read(env.now));
        self.fail_calls(env);
        env.wake_soon(self.pid);
    }

    pub fn prepare_to_stop(&mut self, env: &mut Env) {
        self.core.prepare_to_stop(self.clock.read(env.now));
        self.once_stored(Sequel::Stop);
        self.act_on_commits(env);
    }

    pub fn end_streams(mut self, env: &mut Env) {
        self.fail_calls(env);
        self.sockets.into_values().for_each(|socket| env.close(socket, Err(standing_by())));
    }

    pub fn finish_turn(&mut self, env: &Env) -> Effects {
        self.core.finish_turn(self.clock.read(env.now))
    }

    /// Sends a turn's messages, and gives back what is to be stored.
    pub fn carry_out(&mut self, env: &mut Env, effects: Effects) -> Option<(u64, Batch)> {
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
                self.close(env, socket, refusal);
            }
        }
        for order in self.core.take_log_orders() {
            let delay = env.dice.span(MILLI, 500 * MILLI);
            env.post(self.pid, delay, Input::LogsFetched(order));
        }
        env.wake_after(self.pid, self.core.next_deadline().map(|deadline| self.clock.when(deadline)));
        batch
    }

    fn receive(&mut self, env: &mut Env, socket: Socket, message: Message) {
        let (now, known) = (self.clock.read(env.now), self.connections.get(&socket).copied());
        let served = match (message, known) {
            (Message::Join(_) | Message::Wish(_), _) if self.is_store_failing => {
                return env.close(socket, Err(Status::unavailable("nothing can be stored")));
            }
            (Message::Join(info), _) => {
                self.nodes.remove(&node_named(&info.name));
                self.core.join(*info, now).map(|()| self.once_stored(Sequel::Answer(socket, None)))
            }
            (Message::Wish(wish), _) => wish.put_to(&mut self.core, now).map(|JobId(job)| {
                self.once_stored(Sequel::Answer(socket, Some(Message::Granted(job, self.epoch))))
            }),
            (Message::Attach(claims), _) => self.core.attach_node(&claims, now).map(|connection| {
                self.nodes.insert(node_named(&claims.name), socket);
                self.open(socket, connection)
            }),
            (Message::Manage(claims), _) => {
                self.masters.insert(socket, (JobId(claims.job), ContainerId(claims.container)));
                self.core.attach_master(&claims, now).map(|connection| self.open(socket, connection))
            }
            (message, Some(connection)) => {
                let event = match message {
                    Message::Report(report) => {
                        self.nodes
                            .iter()
                            .filter(|(_, it)| **it == socket)
                            .for_each(|(&node, _)| env.judge.on_node_heard(self.epoch, node));
                        Event::NodeReported(connection, report)
                    }
                    Message::Request(request) => Event::MasterRequested(connection, *request),
                    _ => Event::Disconnected(connection),
                };
                return self.core.handle(event, now);
            }
            (_, None) => return,
        };
        served.unwrap_or_else(|refusal| self.close(env, socket, Some(refusal)));
    }

    fn close(&self, env: &mut Env, socket: Socket, refusal: Option<Refusal>) {
        if let Some(Refusal::StaleMaster) = refusal {
            env.judge.on_master_refused(self.epoch, self.masters[&socket].1);
        }
        env.close(socket, refusal.map(Status::from).map_or(Ok(()), Err));
    }

    fn open(&mut self, socket: Socket, connection: Connection) {
        self.sockets.insert(connection, socket);
        self.connections.insert(socket, connection);
    }

    fn once_stored(&mut self, sequel: Sequel) {
        self.waiting.push_back((self.core.barrier(), sequel));
    }

    /// Their outcome is unknown. A stop goes on without its commit.
    fn fail_calls(&mut self, env: &mut Env) {
        for (_, sequel) in self.waiting.drain(..) {
            match sequel {
                Sequel::Answer(socket, _) => {
                    env.close(socket, Err(Status::unavailable("it may not be stored")))
                }
                Sequel::Stop => env.post(self.pid, MILLI, Input::GiveUp),
            }
        }
    }

    fn act_on_commits(&mut self, env: &mut Env) {
        env.wake_soon(self.pid);
        while let Some((_, sequel)) = self.waiting.pop_front_if(|(barrier, _)| *barrier <= self.durable) {
            match sequel {
                Sequel::Answer(socket, Some(answer)) => env.answer(socket, Ok(answer)),
                Sequel::Answer(socket, None) => env.close(socket, Ok(())),
                Sequel::Stop => env.post(self.pid, 200 * MILLI, Input::GiveUp),
            }
        }
    }

    fn send(&self, env: &mut Env, to: Connection, messages: impl Iterator<Item = Message>) {
        if let Some(&socket) = self.sockets.get(&to) {
            messages.for_each(|message| env.send(socket, message));
        }
    }

    /// The judge sees all that a client who watched every job could.
    fn show_judge(&self, env: &mut Env, Effects { outbox, changed, events, .. }: &Effects) {
        let epoch = self.epoch;
        for (connection, pages) in &outbox.to_masters {
            let (job, master) = self.masters[&self.sockets[connection]];
            let is_granted = pages.messages.iter().any(|it| !it.grants.is_empty());
            env.judge.on_master_served(epoch, job, master, is_granted);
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
                env.judge.on_node_lost(epoch, node_named(&event.node));
            }
        }
        changed.iter().for_each(|&job| env.judge.look_at(epoch, &self.core, job));
    }
}
