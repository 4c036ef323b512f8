//! The processes in the keeper's care.

use std::{
    collections::{HashMap, HashSet},
    ffi::OsStr,
    fs,
    io::{self, PipeWriter, Write},
    mem,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
};

use heddle_protocol::wire::{Exit, ExitReason};
use rustix::{
    event::epoll,
    process::{self, Pid, PidfdFlags, Signal, WaitId, WaitIdOptions, WaitOptions, WaitStatus},
};

use super::{
    procfs,
    protocol::{Command, Handover, Held, Launch, Recipe, Spare},
    spawn::{Spawner, node_fault},
};

pub struct Containers {
    spawner: Spawner,
    held: HashMap<u64, Container>,
    /// The container of each first process that is our child.
    leaders: HashMap<Pid, u64>,
    /// Processes that outlived their containers' leaders, and have been sent SIGKILL.
    strays: HashSet<Pid>,
    /// Containers whose leaders have ended, each with the strays that may be its own.
    draining: Vec<(u64, Exit, HashSet<Pid>)>,
    /// A master that waits for a job, and its standard input.
    spare: Option<(Pid, PipeWriter)>,
    /// Becomes readable when an adopted container ends.
    adopted: OwnedFd,
    /// What the node manager has yet to be told.
    changes: Vec<Held>,
}

struct Container {
    held: Held,
    /// Present while its first process has not been seen to end.
    leader: Option<Pid>,
    /// For a leader that is not our child.
    pidfd: Option<OwnedFd>,
    stopped: bool,
}

impl Containers {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            spawner: Spawner::new()?,
            held: HashMap::new(),
            leaders: HashMap::new(),
            strays: HashSet::new(),
            draining: Vec::new(),
            spare: None,
            adopted: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            changes: Vec::new(),
        })
    }

    pub fn obey(&mut self, command: Command) {
        match command {
            Command::Launch(launch) => self.launch(launch),
            // If this fails it is tried again, and reported, when a job needs it.
            Command::KeepSpare(spare) => self.spare = self.take_spare(&spare).ok(),
            Command::Adopt(held) => self.adopt(held),
            Command::Terminate(container) => self.signal(container, Signal::TERM),
            Command::Kill(container) => self.signal(container, Signal::KILL),
            Command::Release(container) => {
                if self.held.get(&container).is_some_and(|container| container.held.exit.is_some()) {
                    self.held.remove(&container);
                }
            }
        }
    }

    /// Collects the processes that have ended, and kills any that they left behind.
    pub fn reap(&mut self) {
        let mut ended = Vec::new();
        while let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG) {
            self.spare.take_if(|(spare, _)| *spare == pid);
            if let Some(container) = self.leaders.remove(&pid) {
                ended.push((container, self.leader_ended(container, Some(status)), HashSet::new()));
            } else if self.strays.remove(&pid) {
                ended.extend(self.draining.extract_if(.., |(_, _, strays)| strays.contains(&pid)));
            }
        }
        if ended.is_empty() {
            return;
        }
        // A process's children become ours as it dies, so these belong to what has just ended.
        let is_stray = |pid: &Pid| {
            !self.leaders.contains_key(pid) && self.spare.as_ref().is_none_or(|spare| spare.0 != *pid)
        };
        let mut found: Vec<_> = procfs::own_children().into_iter().filter(is_stray).collect();
        found.retain(|&pid| process::kill_process(pid, Signal::KILL).is_ok() && self.strays.insert(pid));
        for (container, exit, mut strays) in ended {
            strays.retain(|stray| self.strays.contains(stray));
            strays.extend(&found);
            if strays.is_empty() {
                self.finish(container, exit)
            } else {
                self.draining.push((container, exit, strays))
            }
        }
    }

    /// Collects the adopted containers that have ended.
    pub fn reap_adopted(&mut self) -> io::Result<()> {
        let mut events = Vec::with_capacity(64);
        epoll::wait(&self.adopted, rustix::buffer::spare_capacity(&mut events), Some(&Default::default()))?;
        for container in events.into_iter().map(|event| event.data.u64()) {
            let exit = self.leader_ended(container, None);
            self.finish(container, exit);
        }
        Ok(())
    }

    pub fn adopted_exits(&self) -> BorrowedFd<'_> {
        self.adopted.as_fd()
    }

    pub fn kill_all(&mut self) {
        Vec::from_iter(self.held.keys().copied())
            .into_iter()
            .for_each(|container| self.signal(container, Signal::KILL));
        self.dismiss_spare();
    }

    pub fn dismiss_spare(&mut self) {
        if let Some((pid, _)) = self.spare.take() {
            let _ = process::kill_process(pid, Signal::KILL);
            let _ = process::waitid(WaitId::Pid(pid), WaitIdOptions::EXITED);
        }
    }

    pub fn snapshot(&self) -> Vec<Held> {
        self.held.values().map(|container| container.held.clone()).collect()
    }

    pub fn take_changes(&mut self) -> Vec<Held> {
        mem::take(&mut self.changes)
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    pub fn any_running(&self) -> bool {
        self.held.values().any(|container| container.held.exit.is_none())
    }

    fn launch(&mut self, Launch { container, label, recipe }: Launch) {
        let started = match recipe {
            Some(Recipe::Spawn(process)) => self.spawner.spawn(&process, None),
            Some(Recipe::UseSpare(handover)) => self.hand_over(&handover),
            None => Err(Exit::because(ExitReason::NodeFault, "the keeper is too old for this; restart it")),
        };
        let leader = started.as_ref().ok().copied();
        self.leaders.extend(leader.map(|pid| (pid, container)));
        let pid = leader.map_or(0, |pid| pid.as_raw_pid().cast_unsigned());
        let held = Held { container, label, pid, born: procfs::uptime(), exit: started.err() };
        self.changes.push(Held { label: Vec::new(), ..held.clone() });
        self.held.insert(container, Container { held, leader, pidfd: None, stopped: false });
    }

    fn hand_over(&mut self, Handover { spare, input, log }: &Handover) -> Result<Pid, Exit> {
        let (pid, mut stdin) = self.take_spare(spare)?;
        // If this fails its input closes, and it exits.
        fs::rename(OsStr::from_bytes(&spare.process.stderr), OsStr::from_bytes(log))
            .and_then(|()| stdin.write_all(input))
            .map_err(|error| node_fault("cannot hand the job to a master", error))?;
        Ok(pid)
    }

    fn take_spare(&mut self, spare: &Spare) -> Result<(Pid, PipeWriter), Exit> {
        if let Some(waiting) = self.spare.take() {
            return Ok(waiting);
        }
        // Both messages together are far smaller than a pipe, so writing them never blocks.
        let pipe = io::pipe()
            .and_then(|(reader, mut writer)| writer.write_all(&spare.input).map(|()| (reader, writer)));
        let (reader, writer) = pipe.map_err(|error| node_fault("cannot make a pipe", error))?;
        let _ = fs::remove_file(OsStr::from_bytes(&spare.process.stderr));
        Ok((self.spawner.spawn(&spare.process, Some(reader.as_fd()))?, writer))
    }

    fn adopt(&mut self, held: Held) {
        let container = held.container;
        let found = Pid::from_raw(held.pid.cast_signed()).and_then(|pid| {
            // Opened before the check, so that the check is of the process that is watched.
            let pidfd = process::pidfd_open(pid, PidfdFlags::empty()).ok()?;
            procfs::start_time(pid).filter(|&started| started <= held.born)?;
            epoll::add(&self.adopted, &pidfd, epoll::EventData::new_u64(container), epoll::EventFlags::IN)
                .ok()?;
            Some((pid, pidfd))
        });
        let (leader, pidfd) = found.unzip();
        self.held.insert(container, Container { held, leader, pidfd, stopped: false });
        if leader.is_none() {
            let exit = self.leader_ended(container, None);
            self.finish(container, exit);
        }
    }

    fn signal(&mut self, container: u64, signal: Signal) {
        if let Some(Container { leader: Some(leader), stopped, .. }) = self.held.get_mut(&container) {
            *stopped = true;
            // A session's leader cannot leave its process group.
            let _ = process::kill_process_group(*leader, signal);
        }
    }

    /// Works out how a container ended. Only a parent learns a process's status.
    fn leader_ended(&mut self, container: u64, status: Option<WaitStatus>) -> Exit {
        let mut exit = match status.map(|status| (status.exit_status(), status.terminating_signal())) {
            Some((Some(code), _)) => Exit::with_code(code),
            Some((_, Some(signal))) => Exit::by_signal(signal),
            _ => Exit::because(ExitReason::ExitUnknown, "the node's keeper died, and the exit code with it"),
        };
        let Some(container) = self.held.get_mut(&container) else { return exit };
        if let (Some(leader), Some(_)) = (container.leader.take(), container.pidfd.take()) {
            // Its orphans do not come to us. Its group's id is not reused while any member lives.
            let _ = process::kill_process_group(leader, Signal::KILL);
        }
        if container.stopped {
            exit = Exit { code: exit.code, ..Exit::because(ExitReason::Killed, "") };
        }
        exit
    }

    fn finish(&mut self, container: u64, exit: Exit) {
        if let Some(Container { held, .. }) = self.held.get_mut(&container) {
            held.exit = Some(exit);
            self.changes.push(Held { label: Vec::new(), ..held.clone() });
        }
    }
}
