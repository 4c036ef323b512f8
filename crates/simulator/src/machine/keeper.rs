//! A model of the keeper. The real one is all system calls, and `cargo xtask chaos` tries that.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use heddle_node_manager::pure::{
    ContainerRecord,
    keeper::{Command, Greeting, Held, Label, Launch, Recipe, VERSION, take_next, take_renewal},
};
use heddle_protocol::{
    ContainerId,
    wire::{Exit, ExitReason},
};
use prost::{Message as _, bytes::Bytes};

use super::{
    folders::Folders,
    kernel::Kernel,
    ledger::{Entry, Ledger},
};
use crate::{
    env::{Env, Host, Input, Pid},
    judge::Run,
    network::{Address, Message, Socket},
};

/// A longer record does not fit in a slot of the ledger, and so dies with the keeper.
const RECORD_ROOM: usize = 440;

pub struct Keeper {
    pub pid: Pid,
    /// Only the first is greeted and obeyed, until it has hung up.
    callers: VecDeque<Socket>,
    /// What the first has sent, and has yet to be obeyed.
    commands: VecDeque<Command>,
    notes: BTreeMap<ContainerId, Vec<Bytes>>,
    /// As it last heard. The ledger may say less.
    lease_until: u64,
    is_lease_out: bool,
}

/// A keeper at work, with all that it touches.
struct Turn<'a, 'b> {
    keeper: &'a mut Keeper,
    env: &'a mut Env<'b>,
    kernel: &'a mut Kernel,
    ledger: &'a mut Ledger,
    folders: &'a mut Folders,
}

impl Keeper {
    pub fn address(host: Host) -> Address {
        Address { host, port: 0 }
    }

    pub fn start(env: &mut Env, host: Host, kernel: &mut Kernel, ledger: &mut Ledger) -> Self {
        let (pid, is_lease_out) = (env.spawn(host), ledger.lease_until <= kernel.clock.uptime(env.now));
        env.network.listen(Self::address(host), pid);
        kernel.set_watcher(pid);
        for entry in ledger.entries.values_mut() {
            if entry.held.record.len() > RECORD_ROOM {
                entry.held.record.clear();
            }
            if entry.is_leased {
                entry.set_frozen(env, kernel, is_lease_out);
            }
        }
        env.wake_soon(pid);
        Self {
            pid,
            callers: VecDeque::new(),
            commands: VecDeque::new(),
            notes: BTreeMap::new(),
            lease_until: ledger.lease_until,
            is_lease_out,
        }
    }

    pub fn handle(
        &mut self,
        env: &mut Env,
        kernel: &mut Kernel,
        ledger: &mut Ledger,
        folders: &mut Folders,
        input: Input,
    ) {
        let mut turn = Turn { keeper: self, env, kernel, ledger, folders };
        match input {
            Input::Message(_, Message::Command(command)) => {
                self.commands.push_back(*command);
                return env.wake_soon(self.pid);
            }
            Input::Message(socket, message) => {
                turn.catch_up();
                turn.change_callers(socket, &message);
            }
            _ => {
                turn.renew_first();
                turn.catch_up();
            }
        }
        if !self.is_lease_out {
            env.wake(self.pid, kernel.clock.when_up_for(self.lease_until));
        }
    }
}

impl Turn<'_, '_> {
    fn renew_first(&mut self) {
        if !self.keeper.is_lease_out && self.keeper.lease_until <= self.kernel.clock.uptime(self.env.now) {
            take_renewal(&mut self.keeper.commands).into_iter().for_each(|until| self.set_lease(until));
        }
    }

    fn catch_up(&mut self) {
        self.reap();
        self.watch_lease();
        while let Some(command) = take_next(&mut self.keeper.commands) {
            self.obey(command);
        }
    }

    fn change_callers(&mut self, socket: Socket, message: &Message) {
        let obeyed = self.keeper.callers.front().copied();
        match message {
            Message::Hello => self.keeper.callers.push_back(socket),
            _ => self.keeper.callers.retain(|&caller| caller != socket),
        }
        if let Some(&next) = self.keeper.callers.front().filter(|&&next| Some(next) != obeyed) {
            let notes = BTreeSet::from_iter(self.keeper.notes.values().flatten());
            let greeting = Greeting {
                version: VERSION,
                containers: self.ledger.entries.values().map(|entry| entry.held.clone()).collect(),
                notes: notes.into_iter().map(|note| note.to_vec()).collect(),
                lease_until: self.keeper.lease_until,
                ..Greeting::default()
            };
            self.env.send(next, Message::Greeting(greeting.into()));
        }
    }

    fn obey(&mut self, command: Command) {
        match command {
            Command::Launch(launch) => self.launch(launch),
            Command::Relabel(label) => self.relabel(label),
            Command::Amend(Label { container, record, .. }) => {
                self.ledger
                    .entries
                    .entry(ContainerId(container))
                    .and_modify(|entry| entry.held.record = record);
            }
            Command::Terminate(id) => self.stop(ContainerId(id), Entry::terminate),
            Command::Kill(id) => self.stop(ContainerId(id), Entry::kill),
            Command::Release(id) => self.release(ContainerId(id)),
            Command::Pause(id) => self.set_paused(ContainerId(id), true),
            Command::Resume(id) => self.set_paused(ContainerId(id), false),
            Command::Lease(until) => {
                self.set_lease(until);
                self.watch_lease();
            }
            Command::KeepSpare(_)
            | Command::Resize(_)
            | Command::Exec(_)
            | Command::EndSession(_)
            | Command::Measure(_) => {}
        }
    }

    fn launch(&mut self, Launch { label, recipe, needs_lease, .. }: Launch) {
        let (id, born) = (ContainerId(label.container), self.kernel.clock.uptime(self.env.now));
        self.release(id);
        assert!(!self.ledger.entries.contains_key(&id), "{id} was launched while it had a process");
        let mut held = Held { container: id.0, born, ..Held::default() };
        match recipe.expect("a launch has a recipe") {
            _ if (needs_lease || label.leased) && self.keeper.is_lease_out => {
                held.exit = Some(Exit::because(ExitReason::NodeFault, "its node's lease ran out just then"));
            }
            Recipe::UseSpare(handover) => {
                held.pid = self.kernel.spawn_master(self.env, &handover.input).number
            }
            Recipe::Spawn(process) => {
                let record = ContainerRecord::decode(&*label.record).expect("a label has a record");
                let pid = self.env.spawn(self.keeper.pid.host);
                let found = record.state.as_ref().and_then(|state| self.folders.write(&state.key, pid));
                self.kernel.spawn_task(self.env, pid, Run::new(pid, record, &process.argv, found));
                held.pid = pid.number;
            }
        }
        let held = Held { record: label.record, ..held };
        self.ledger.entries.insert(id, Entry { held, is_leased: label.leased, ..Entry::default() });
        self.keeper.notes.insert(id, label.notes);
        self.announce(id);
    }

    fn relabel(&mut self, Label { container, record, notes, leased }: Label) {
        if let Some(entry) = self.ledger.entries.get_mut(&ContainerId(container)) {
            (entry.held.record, entry.is_leased) = (record, leased);
            self.keeper.notes.insert(ContainerId(container), notes);
        }
    }

    fn release(&mut self, id: ContainerId) {
        if self.ledger.entries.get(&id).is_some_and(|entry| entry.held.exit.is_some()) {
            self.ledger.entries.remove(&id);
            self.keeper.notes.remove(&id);
        }
    }

    fn stop(&mut self, id: ContainerId, signal: fn(&mut Entry, &mut Env, &mut Kernel)) {
        if let Some(entry) = self.ledger.entries.get_mut(&id).filter(|entry| entry.held.exit.is_none()) {
            entry.is_stopped = true;
            signal(entry, self.env, self.kernel);
        }
    }

    fn set_paused(&mut self, id: ContainerId, paused: bool) {
        if let Some(entry) = self.ledger.entries.get_mut(&id).filter(|entry| entry.held.exit.is_none()) {
            entry.set_paused(self.env, self.kernel, paused);
            self.announce(id);
        }
    }

    fn set_lease(&mut self, until: u64) {
        (self.keeper.lease_until, self.ledger.lease_until) = (until, until);
    }

    fn watch_lease(&mut self) {
        let is_out = self.keeper.lease_until <= self.kernel.clock.uptime(self.env.now);
        if std::mem::replace(&mut self.keeper.is_lease_out, is_out) != is_out {
            let leased = self.ledger.entries.values_mut().filter(|entry| entry.is_leased);
            leased.for_each(|entry| entry.set_frozen(self.env, self.kernel, is_out));
        }
    }

    fn reap(&mut self) {
        let mut ended = Vec::new();
        for (&id, Entry { held, is_stopped, .. }) in &mut self.ledger.entries {
            if held.exit.is_none() && !self.kernel.is_alive(held.pid) {
                let unknown = || Exit::because(ExitReason::ExitUnknown, "the node's keeper died");
                let exit = self.kernel.reap(held.pid).unwrap_or_else(unknown);
                let killed = Exit { code: exit.code, ..Exit::because(ExitReason::Killed, "") };
                (held.exit, held.paused) = (Some(if *is_stopped { killed } else { exit }), false);
                ended.push(id);
            }
        }
        ended.into_iter().for_each(|id| self.announce(id));
    }

    fn announce(&mut self, id: ContainerId) {
        if let Some(&socket) = self.keeper.callers.front() {
            let held = Held { record: Vec::new(), ..self.ledger.entries[&id].held.clone() };
            self.env.send(socket, Message::Changed(held));
        }
    }
}
