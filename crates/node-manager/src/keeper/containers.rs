//! All the containers in the keeper's care: starting them, and noticing when they have ended.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    io, mem,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::Path,
    rc::Rc,
    time::{Duration, Instant},
};

use heddle_protocol::wire::{Enforcement, Exit, ExitReason};
use prost::bytes::Bytes;
use rustix::{
    event::epoll::{self, EventData, EventFlags},
    process::{self, Pid, PidfdFlags, Signal, WaitOptions, WaitStatus},
};

use super::{
    CGROUP_ORIGIN, LEDGER,
    cgroups::{Cgroups, Group, Lease},
    container::{Container, exit_of},
    lease::NodeLease,
    ledger::{Entry, Ledger, Slot},
    procfs,
    protocol::{
        Command, Exec, Greeting, Held, Label, Launch, Measure, Measurements, News, Process, Recipe, Resize,
        SessionEnd, Streams, VERSION,
    },
    spare::SpareMaster,
    spawn::{Confinement, Spawner, Stdio, node_fault},
};

/// How soon something that the kernel has yet to finish is looked at again.
const RECHECK: Duration = Duration::from_millis(5);
/// How often memory is watched without cgroups, unless that would take over a hundredth of a CPU.
const WATCH_INTERVAL: Duration = Duration::from_millis(200);
/// Looking for strays lists all our children, so the ends of sessions cause at most one look in this time.
const SWEEP_SPACING: Duration = Duration::from_millis(100);
/// v1 raises its alarm before it kills, and raises it too when only an outer group is short.
const OOM_RECHECKS: u32 = 100;

pub struct Containers {
    spawner: Spawner,
    spare: SpareMaster,
    ledger: Ledger,
    node_lease: NodeLease,
    cgroups: Option<Cgroups>,
    held: HashMap<u64, Container>,
    notes: HashSet<Rc<[u8]>>,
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
    /// Becomes readable when an adopted container ends, a cgroup runs out of memory, or the lease does.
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

/// Something that the kernel gives no notice of.
enum Awaited {
    Frozen,
    OomKill { rechecks: u32 },
    Empty(Exit),
}

impl Containers {
    /// Takes over whatever an earlier keeper left in `folder`. With a `tree`, it tries to use cgroups of that name.
    pub fn open(folder: &Path, tree: Option<&str>) -> io::Result<Self> {
        let (ledger, entries) = Ledger::open(&folder.join(LEDGER))?;
        let running = entries.iter().filter(|(_, entry)| entry.held.exit.is_none());
        let in_use: Vec<_> = running.filter_map(|(_, entry)| entry.group).collect();
        let cgroups = tree.and_then(|name| {
            Cgroups::open(name, &in_use, &folder.join(CGROUP_ORIGIN))
                .inspect_err(|error| eprintln!("cannot use cgroups, so memory is watched: {error}"))
                .ok()
        });
        let alarms = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let mut containers = Self {
            node_lease: NodeLease::new(ledger.lease(), &alarms)?,
            spawner: Spawner::new()?,
            spare: SpareMaster::default(),
            ledger,
            cgroups,
            held: HashMap::new(),
            notes: HashSet::new(),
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
            Command::KeepSpare(spare) => self.spare.keep(&spare, &mut self.spawner),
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

    /// Collects the processes that have ended, and kills any that they left behind.
    pub fn reap(&mut self) {
        let (mut ended, mut any_stray) = (Vec::new(), false);
        while let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG) {
            self.sweep_owed = true;
            self.spare.on_reaped(pid);
            if self.strays.remove(&pid) {
                any_stray = true;
                ended.extend(self.draining.extract_if(.., |(_, _, strays)| strays.contains(&pid)));
            }
            match self.children.remove(&pid) {
                Some(Child::Leader(id)) => ended.extend(self.leader_ended(id, Some(status))),
                Some(Child::Session { container, session }) => {
                    self.held
                        .get_mut(&container)
                        .into_iter()
                        .for_each(|container| container.sessions.retain(|&other| other != pid));
                    self.news.push(News::SessionEnded(SessionEnd { session, exit: exit_of(status) }));
                }
                None => {}
            }
        }
        if ended.is_empty() && !any_stray && !self.is_sweep_due() {
            return;
        }
        (self.sweep_owed, self.next_sweep) = (false, Instant::now() + SWEEP_SPACING);
        // A process's children become ours as it dies, so these belong to what has lately ended.
        let mut found = procfs::own_children();
        found.retain(|pid| !self.children.contains_key(pid) && self.spare.pid() != Some(*pid));
        found.retain(|&pid| process::kill_process(pid, Signal::KILL).is_ok() && self.strays.insert(pid));
        for (id, exit, mut strays) in ended {
            strays.retain(|stray| self.strays.contains(stray));
            strays.extend(&found);
            if strays.is_empty() {
                self.finish_when_empty(id, exit)
            } else {
                self.draining.push((id, exit, strays))
            }
        }
    }

    fn is_sweep_due(&self) -> bool {
        self.sweep_owed && self.next_sweep <= Instant::now()
    }

    pub fn alarms(&self) -> BorrowedFd<'_> {
        self.alarms.as_fd()
    }

    pub fn answer_alarms(&mut self) -> io::Result<()> {
        let mut events = Vec::with_capacity(64);
        epoll::wait(&self.alarms, rustix::buffer::spare_capacity(&mut events), Some(&Default::default()))?;
        for id in events.into_iter().map(|event| event.data.u64()) {
            let alarm = self.held.get(&id).and_then(|container| container.lease.as_ref()?.alarm.as_ref());
            if alarm.is_some_and(|alarm| rustix::io::read(alarm, &mut [0; 8]).is_ok()) {
                self.awaited
                    .retain(|(other, awaited)| *other != id || !matches!(awaited, Awaited::OomKill { .. }));
                self.awaited.push((id, Awaited::OomKill { rechecks: OOM_RECHECKS }));
            } else if self.held.get(&id).is_some_and(|container| container.pidfd.is_some()) {
                self.adoptee_ended(id);
            }
        }
        Ok(())
    }

    /// When [`Self::tick`] next has something to do.
    pub fn next_deadline(&self) -> Option<Instant> {
        let recheck = (!self.awaited.is_empty()).then_some(self.next_recheck);
        let sweep = self.sweep_owed.then_some(self.next_sweep);
        [recheck, sweep, self.next_watch, self.cgroups.as_ref().and_then(Cgroups::next_deadline)]
            .into_iter()
            .flatten()
            .min()
    }

    pub fn tick(&mut self) {
        self.watch_lease();
        if self.is_sweep_due() {
            self.reap();
        }
        let now = Instant::now();
        if self.next_recheck <= now {
            self.next_recheck = now + RECHECK;
            mem::take(&mut self.awaited).into_iter().for_each(|(id, awaited)| self.recheck(id, awaited));
        }
        if self.next_watch.is_some_and(|due| due <= now) {
            let watched = self.held.values_mut().filter(|container| container.needs_watching());
            let any = watched.map(Container::enforce_by_watching).count() > 0;
            self.next_watch = any.then(|| now + WATCH_INTERVAL.max(100 * now.elapsed()));
        }
        self.cgroups.iter_mut().for_each(Cgroups::trim);
    }

    pub fn kill_all(&mut self) {
        Vec::from_iter(self.held.keys().copied()).into_iter().for_each(|id| self.stop(id, Container::kill));
    }

    /// Drops what was the last node manager's alone. The next may have another address, or a newer master.
    pub fn hang_up(&mut self) {
        self.spare.dismiss();
        self.passed.clear();
        self.kill_sessions(|_| true);
    }

    pub fn greeting(&mut self) -> Greeting {
        self.news.clear();
        Greeting {
            version: VERSION,
            containers: self.held.values().map(|container| container.entry.held.clone()).collect(),
            notes: self.notes.iter().map(|note| note.to_vec()).collect(),
            enforcement: self.cgroups.as_ref().map_or(Enforcement::Watch, Cgroups::enforcement).into(),
            lease_until: self.node_lease.until(),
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

    fn launch(&mut self, Launch { label, limits, recipe }: Launch) {
        let id = label.container;
        self.release(id);
        let held = Held { container: id, record: label.record, ..Held::default() };
        let entry = Entry { held, limits, leased: label.leased, ..Entry::default() };
        let mut container = Container::new(entry, self.ledger.reserve());
        container.notes = self.share(label.notes);
        let started = self.start(&mut container, recipe);
        container.leader = started.as_ref().ok().copied();
        container.entry.held.pid = container.leader.map_or(0, |pid| pid.as_raw_pid().cast_unsigned());
        container.entry.held.born = procfs::uptime();
        self.children.extend(container.leader.map(|pid| (pid, Child::Leader(id))));
        self.track(container);
        match started {
            Ok(_) => self.announce(id),
            Err(exit) => self.finish(id, exit),
        }
    }

    fn start(&mut self, container: &mut Container, recipe: Option<Recipe>) -> Result<Pid, Exit> {
        let stdio =
            if let Some(Recipe::Spawn(process)) = &recipe { self.stdio(process)? } else { Stdio::Logs };
        if container.entry.leased && self.node_lease.is_out() {
            return Err(Exit::because(ExitReason::NodeFault, "its node's lease ran out just then"));
        }
        if let (Some(cgroups), Some(limits)) = (&mut self.cgroups, &container.entry.limits) {
            let (lease, cpu_base) =
                cgroups.take(limits).map_err(|error| node_fault("cannot make a cgroup", error))?;
            container.entry.cpu_base = cpu_base;
            (container.entry.group, container.lease) = (Some(lease.name), Some(lease));
        }
        self.ledger
            .write(container.slot, &container.entry)
            .map_err(|error| node_fault("cannot write the keeper's ledger", error))?;
        let stamp = self.ledger.stamp(container.slot);
        match recipe {
            Some(Recipe::Spawn(process)) => {
                let confinement = Confinement::of(container.group(&self.cgroups), container.entry.limits)?;
                self.spawner.spawn(&process, stdio, Confinement { stamp: Some(stamp), ..confinement })
            }
            Some(Recipe::UseSpare(handover)) => self.spare.hand_over(&handover, &mut self.spawner, stamp),
            None => Err(Exit::because(ExitReason::NodeFault, "the keeper is too old for this; restart it")),
        }
    }

    fn exec(&mut self, &Exec { container: id, session, ref process }: &Exec) {
        let started = self.stdio(process).and_then(|stdio| {
            let freezing = self.is_freezing(id);
            let container = self
                .held
                .get_mut(&id)
                .filter(|container| container.leader.is_some() && !container.is_still() && !freezing);
            let container = container
                .ok_or_else(|| Exit::because(ExitReason::LaunchFailed, "the task is not running"))?;
            let confinement = Confinement::of(container.group(&self.cgroups), container.entry.limits)?;
            self.spawner.spawn(process, stdio, confinement).inspect(|&pid| container.sessions.push(pid))
        });
        match started {
            Ok(pid) => drop(self.children.insert(pid, Child::Session { container: id, session })),
            Err(exit) => self.news.push(News::SessionEnded(SessionEnd { session, exit })),
        }
    }

    fn stdio(&mut self, process: &Process) -> Result<Stdio, Exit> {
        if process.streams() == Streams::Logs {
            return Ok(Stdio::Logs);
        }
        let passed = Vec::from_iter(self.passed.drain(..self.passed.len().min(3))).try_into();
        passed
            .map(Stdio::Given)
            .map_err(|_| Exit::because(ExitReason::NodeFault, "the keeper was passed no streams"))
    }

    fn kill_sessions(&self, chosen: impl Fn(u64) -> bool) {
        for (&pid, _) in self
            .children
            .iter()
            .filter(|(_, child)| matches!(child, Child::Session { session, .. } if chosen(*session)))
        {
            let _ = process::kill_process(pid, Signal::KILL);
        }
    }

    fn adopt(&mut self, slot: Slot, entry: Entry) {
        let (id, mut container) = (entry.held.container, Container::new(entry, slot));
        if container.entry.held.exit.is_some() {
            return self.track(container);
        }
        let group =
            self.cgroups.as_ref().zip(container.entry.group).map(|(cgroups, name)| cgroups.group(name));
        container.lease = group
            .filter(|group| group.exists())
            .map(|group| Lease { name: group.name, alarm: group.oom_alarm().ok().flatten() });
        let found = Pid::from_raw(container.entry.held.pid.cast_signed()).and_then(|pid| {
            // Opened before the check, so that the check is of the process that is watched.
            let pidfd = process::pidfd_open(pid, PidfdFlags::empty()).ok()?;
            container.find_leader()?;
            epoll::add(&self.alarms, &pidfd, EventData::new_u64(id), EventFlags::IN).ok()?;
            Some((pid, pidfd))
        });
        (container.leader, container.pidfd) = found.unzip();
        let gone = container.leader.is_none();
        self.track(container);
        if gone {
            self.adoptee_ended(id);
        } else {
            // An alarm that was raised while there was no keeper is not raised again.
            self.awaited.push((id, Awaited::OomKill { rechecks: 0 }));
        }
    }

    fn track(&mut self, container: Container) {
        let id = container.entry.held.container;
        if let Some(alarm) = container.lease.as_ref().and_then(|lease| lease.alarm.as_ref()) {
            // Without it, a container whose child is killed for memory ends only when its first process does.
            let _ = epoll::add(&self.alarms, alarm, EventData::new_u64(id), EventFlags::IN);
        }
        if container.needs_watching() {
            self.next_watch.get_or_insert_with(|| Instant::now() + WATCH_INTERVAL);
        }
        self.held.insert(id, container);
    }

    fn relabel(&mut self, label: Label) {
        let (mut notes, mut newly_leased) = (self.share(label.notes), false);
        if let Some(container) = self.held.get_mut(&label.container) {
            container.entry.held.record = label.record;
            // It was launched by a keeper that knew nothing of leases.
            newly_leased = !mem::replace(&mut container.entry.leased, label.leased) && label.leased;
            mem::swap(&mut container.notes, &mut notes);
        }
        self.unshare(notes);
        if newly_leased { self.apply_lease(label.container) } else { self.save(label.container) }
    }

    pub fn set_lease(&mut self, until: u64) {
        // Its place is in the block that the boot's id has already been given.
        let _ = self.ledger.write_lease(until);
        self.node_lease.set(until);
        self.watch_lease();
    }

    /// Whether leased containers are about to be frozen.
    pub fn lease_has_just_run_out(&self) -> bool {
        !self.node_lease.is_out() && self.node_lease.until() <= procfs::uptime()
    }

    fn watch_lease(&mut self) {
        if self.node_lease.has_turned() {
            self.apply_lease_to_all();
        }
    }

    fn apply_lease_to_all(&mut self) {
        let leased = self.held.iter().filter(|(_, container)| container.entry.leased);
        Vec::from_iter(leased.map(|(&id, _)| id)).into_iter().for_each(|id| self.apply_lease(id));
    }

    fn apply_lease(&mut self, id: u64) {
        let is_out = self.node_lease.is_out();
        self.with_running(id, |container, group| container.set_frozen(is_out, group));
        self.save(id);
    }

    fn release(&mut self, id: u64) {
        if self.held.get(&id).is_some_and(|container| container.entry.held.exit.is_some())
            && let Some(container) = self.held.remove(&id)
        {
            self.ledger.release(container.slot);
            self.unshare(container.notes);
        }
    }

    fn share(&mut self, notes: Vec<Bytes>) -> Vec<Rc<[u8]>> {
        let share = |note: Bytes| {
            self.notes.get(&*note).cloned().unwrap_or_else(|| {
                let note = Rc::<[u8]>::from(&*note);
                self.notes.insert(note.clone());
                note
            })
        };
        notes.into_iter().map(share).collect()
    }

    fn unshare(&mut self, notes: Vec<Rc<[u8]>>) {
        // The set has one, and this is the other.
        notes
            .into_iter()
            .filter(|note| Rc::strong_count(note) == 2)
            .for_each(|note| _ = self.notes.remove(&note));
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
            container.entry.stopped = true;
            signal(container, group);
        });
        self.save(id);
    }

    fn set_paused(&mut self, id: u64, paused: bool) {
        self.awaited.retain(|(other, awaited)| *other != id || !matches!(awaited, Awaited::Frozen));
        match self.with_running(id, |container, group| container.set_paused(paused, group)) {
            Some(false) if paused => self.awaited.push((id, Awaited::Frozen)),
            Some(_) => {
                self.save(id);
                self.announce(id);
            }
            None => {}
        }
    }

    fn is_freezing(&self, id: u64) -> bool {
        self.awaited.iter().any(|(other, awaited)| *other == id && matches!(awaited, Awaited::Frozen))
    }

    fn recheck(&mut self, id: u64, awaited: Awaited) {
        match awaited {
            Awaited::Frozen => self.set_paused(id, true),
            Awaited::Empty(exit) => self.finish_when_empty(id, exit),
            Awaited::OomKill { rechecks } => {
                let killed = self
                    .with_running(id, |container, group| group?.oom_peak().map(|_| container.kill(group)));
                if let (Some(None), Some(rechecks)) = (killed, rechecks.checked_sub(1)) {
                    self.awaited.push((id, Awaited::OomKill { rechecks }));
                }
            }
        }
    }

    fn adoptee_ended(&mut self, id: u64) {
        // Its orphans do not come to us. If it ended unwatched, its group's id may be a stranger's by now.
        if let Some(&Container { leader: Some(leader), lease: None, .. }) = self.held.get(&id) {
            let _ = process::kill_process_group(leader, Signal::KILL);
        }
        self.leader_ended(id, None).into_iter().for_each(|(id, exit, _)| self.finish_when_empty(id, exit));
    }

    /// Gives how the container ended, and its sessions, which are now strays.
    fn leader_ended(&mut self, id: u64, status: Option<WaitStatus>) -> Option<(u64, Exit, HashSet<Pid>)> {
        let freezing = self.is_freezing(id);
        let container = self.held.get_mut(&id)?;
        (container.leader, container.pidfd) = (None, None);
        let group = container.group(&self.cgroups);
        let exit = container.verdict(status, group);
        // A frozen process does not die until it is thawed.
        if freezing || container.is_still() || !container.sessions.is_empty() {
            container.kill(group);
        }
        self.strays.extend(&container.sessions);
        Some((id, exit, container.sessions.iter().copied().collect()))
    }

    fn finish_when_empty(&mut self, id: u64, exit: Exit) {
        match self
            .held
            .get(&id)
            .and_then(|container| container.group(&self.cgroups))
            .filter(|group| !group.is_empty())
        {
            None => self.finish(id, exit),
            Some(group) => {
                group.kill();
                self.awaited.push((id, Awaited::Empty(exit)));
            }
        }
    }

    fn finish(&mut self, id: u64, exit: Exit) {
        let Some(container) = self.held.get_mut(&id) else { return };
        (container.entry.held.exit, container.entry.held.paused) = (Some(exit), false);
        let freezing = self
            .awaited
            .extract_if(.., |(other, _)| *other == id)
            .any(|(_, awaited)| matches!(awaited, Awaited::Frozen));
        if let (Some(lease), Some(cgroups)) = (container.lease.take(), &mut self.cgroups) {
            lease.alarm.iter().for_each(|alarm| _ = epoll::delete(&self.alarms, alarm));
            // The count of kills for memory cannot be reset.
            match container.entry.limits.filter(|_| container.overuse.is_none() && !freezing) {
                Some(limits) => cgroups.give_back(lease, limits),
                None => cgroups.discard(lease),
            }
        }
        self.save(id);
        self.announce(id);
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
