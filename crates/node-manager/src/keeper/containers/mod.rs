//! All the containers in the keeper's care, and the commands that reach them.

mod freezing;
mod notes;
mod reaping;
mod sessions;
mod starting;
mod watching;

use std::{
    collections::{HashMap, HashSet, VecDeque},
    io, mem,
    os::fd::OwnedFd,
    path::Path,
    time::Instant,
};

use heddle_protocol::wire::{Enforcement, Exit};
use rustix::{event::epoll, process::Pid};

use self::{notes::Notes, watching::Awaited};
use super::{
    CGROUP_ORIGIN, LEDGER,
    cgroups::{Cgroups, Group},
    container::Container,
    lease::Lease,
    ledger::Ledger,
    masters::Masters,
    protocol::{Command, Greeting, Held, Label, Measure, Measurements, News, Resize, VERSION},
    spawn::Spawner,
};

pub struct Containers {
    spawner: Spawner,
    masters: Masters,
    ledger: Ledger,
    lease: Lease,
    cgroups: Option<Cgroups>,
    held: HashMap<u64, Container>,
    notes: Notes,
    /// Whose each of our children is.
    children: HashMap<Pid, Child>,
    /// Processes that outlived their containers' leaders, and have been sent SIGKILL.
    strays: HashSet<Pid>,
    /// Containers whose leaders have ended, each with the strays that may be its own.
    draining: Vec<(u64, Exit, HashSet<Pid>)>,
    awaited: Vec<(u64, Awaited)>,
    next_recheck: Instant,
    next_sweep: Instant,
    /// Something has ended since the last look for strays.
    sweep_owed: bool,
    next_watch: Option<Instant>,
    /// Becomes readable when an adopted container ends, a master ends its job, a cgroup runs out of memory, or the lease does.
    alarms: OwnedFd,
    /// Descriptors that have been passed to us, for commands yet to be obeyed.
    pub passed: VecDeque<OwnedFd>,
    /// What the node manager has yet to be told.
    news: Vec<News>,
}

#[derive(Clone, Copy)]
enum Child {
    Leader(u64),
    Session { container: u64, session: u64 },
}

impl Containers {
    /// Takes over whatever an earlier keeper left in `folder`. With a `tree`, it tries to use cgroups of that name.
    pub fn open(folder: &Path, tree: Option<&str>) -> io::Result<Self> {
        let (ledger, entries) = Ledger::open(&folder.join(LEDGER))?;
        let running = entries.iter().filter(|(_, entry)| entry.held.exit.is_none());
        let in_use: Vec<_> = running.filter_map(|(_, entry)| entry.group).collect();
        let cgroups = tree.and_then(|name| {
            Cgroups::open(name, &in_use, &folder.join(CGROUP_ORIGIN))
                .inspect_err(|error| tracing::warn!(%error, "cannot use cgroups, so memory is watched"))
                .ok()
        });
        let alarms = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let mut containers = Self {
            lease: Lease::new(ledger.lease(), &alarms)?,
            spawner: Spawner::new()?,
            masters: Masters::default(),
            ledger,
            cgroups,
            held: HashMap::new(),
            notes: Notes::default(),
            children: HashMap::new(),
            strays: HashSet::new(),
            draining: Vec::new(),
            awaited: Vec::new(),
            next_recheck: Instant::now(),
            next_sweep: Instant::now(),
            sweep_owed: false,
            next_watch: None,
            alarms,
            passed: VecDeque::new(),
            news: Vec::new(),
        };
        entries.into_iter().for_each(|(slot, entry)| containers.adopt(slot, entry));
        containers.apply_lease_to_all();
        Ok(containers)
    }

    pub fn obey(&mut self, command: Command) {
        // The command before may have taken long.
        self.watch_lease();
        match command {
            Command::Launch(launch) => self.launch(launch),
            Command::KeepSpare(spare) => self.masters.keep_spare(&spare, &mut self.spawner),
            Command::Relabel(label) => self.relabel(label),
            Command::Amend(Label { container, record, .. }) => {
                self.held.entry(container).and_modify(|container| container.entry.held.record = record);
                self.save(container);
            }
            Command::Terminate(id) => self.stop(id, Container::terminate),
            Command::Kill(id) => self.stop(id, Container::kill),
            Command::Release(id) => self.release(id),
            Command::Pause(id) => self.set_paused(id, true),
            Command::Resume(id) => self.set_paused(id, false),
            Command::Resize(Resize { container, limits }) => {
                self.with_running(container, |container, group| container.resize(limits, group));
                self.save(container);
            }
            Command::Exec(exec) => self.exec(&exec),
            Command::EndSession(ended) => self.kill_sessions(|session| session == ended),
            Command::Measure(Measure { request, containers }) => {
                let usage = containers
                    .into_iter()
                    .filter_map(|id| self.with_running(id, |container, group| container.usage(group)));
                let measured = Measurements { request, usage: usage.collect() };
                self.news.push(News::Measured(measured));
            }
            Command::Lease(until) => self.set_lease(until),
        }
    }

    pub fn stop_all(&mut self, signal: fn(&mut Container, Option<Group<'_>>)) {
        Vec::from_iter(self.held.keys().copied()).into_iter().for_each(|id| self.stop(id, signal));
    }

    /// Asks every container to stop, through no fault of its own.
    pub fn shut_down(&mut self) {
        self.held.values_mut().for_each(|container| container.is_shut_down |= !container.entry.stopped);
        self.stop_all(Container::terminate);
    }

    /// Drops what was the last node manager's alone. The next may have another address, or a newer master.
    pub fn hang_up(&mut self) {
        self.masters.dismiss();
        self.passed.clear();
        self.kill_sessions(|_| true);
    }

    pub fn greeting(&mut self) -> Greeting {
        self.news.clear();
        Greeting {
            version: VERSION,
            containers: self.held.values().map(|container| container.entry.held.clone()).collect(),
            notes: self.notes.all(),
            enforcement: self.cgroups.as_ref().map_or(Enforcement::Watch, Cgroups::enforcement).into(),
            lease_until: self.lease.until(),
            capacity: heddle_protocol::machine::capacity().ok(),
        }
    }

    pub fn take_news(&mut self) -> Vec<News> {
        mem::take(&mut self.news)
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    pub fn any_running(&self) -> bool {
        self.held.values().any(|container| container.entry.held.exit.is_none())
    }

    fn relabel(&mut self, label: Label) {
        let (mut notes, mut newly_leased) = (self.notes.share(label.notes), false);
        if let Some(container) = self.held.get_mut(&label.container) {
            container.entry.held.record = label.record;
            // It was launched by a keeper that knew nothing of leases.
            newly_leased = !mem::replace(&mut container.entry.leased, label.leased) && label.leased;
            mem::swap(&mut container.notes, &mut notes);
        }
        self.notes.unshare(notes);
        if newly_leased { self.apply_lease(label.container) } else { self.save(label.container) }
    }

    fn release(&mut self, id: u64) {
        if self.held.get(&id).is_some_and(|container| container.entry.held.exit.is_some())
            && let Some(container) = self.held.remove(&id)
        {
            self.ledger.release(container.slot);
            self.notes.unshare(container.notes);
        }
    }

    fn with_running<T>(
        &mut self,
        id: u64,
        act: impl FnOnce(&mut Container, Option<Group<'_>>) -> T,
    ) -> Option<T> {
        let container = self.held.get_mut(&id).filter(|container| container.leader.is_some())?;
        let group = container.group(&self.cgroups);
        Some(act(container, group))
    }

    fn stop(&mut self, id: u64, signal: fn(&mut Container, Option<Group<'_>>)) {
        self.awaited.retain(|(other, awaited)| *other != id || !matches!(awaited, Awaited::Frozen));
        self.with_running(id, |container, group| {
            signal(container, group);
            container.entry.stopped = true;
        });
        self.save(id);
    }

    fn save(&self, id: u64) {
        // Its slot already has room on the disk. At worst, a keeper that follows us knows less.
        self.held
            .get(&id)
            .into_iter()
            .for_each(|container| _ = self.ledger.write(container.slot, &container.entry));
    }

    fn announce(&mut self, id: u64) {
        let held =
            self.held.get(&id).map(|container| Held { record: Vec::new(), ..container.entry.held.clone() });
        self.news.extend(held.map(News::Changed));
    }
}
