//! One container's cgroup. Every difference between v1 and v2 that a container meets is here.

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Write},
    os::fd::{AsRawFd, OwnedFd},
};

use heddle_protocol::{files::if_found, wire::Usage};
use rustix::{
    event::{EventfdFlags, eventfd},
    process::{Signal, kill_process},
};

use super::{Controller, Controller::*, Layout};
use crate::keeper::{procfs::parse_pids, protocol::Limits};

/// A group, found by its name beneath the node's tree. Paths are made when needed, to keep it small.
#[derive(Clone, Copy)]
pub struct Group<'a> {
    pub tree: &'a Layout,
    pub name: u64,
}

impl Group<'_> {
    pub fn create(self) -> io::Result<()> {
        self.tree.folders().try_for_each(|folder| fs::create_dir(folder.join(self.name.to_string())))
    }

    pub fn exists(self) -> bool {
        self.tree.folders().all(|folder| folder.join(self.name.to_string()).is_dir())
    }

    /// Fails while it has processes.
    pub fn remove(self) -> io::Result<()> {
        self.tree
            .folders()
            .try_for_each(|folder| if_found(fs::remove_dir(folder.join(self.name.to_string()))).map(drop))
    }

    /// Fails with `ResourceBusy` if v1 cannot get the group's memory down to its new limit.
    pub fn limit(self, limits: &Limits) -> io::Result<()> {
        self.write(Pids, "pids.max", limits.processes)?;
        match (self.tree, limits.memory_bytes) {
            (Layout::V1(_), bytes) => {
                self.write(
                    Cpu,
                    "cpu.shares",
                    (limits.millicpus.saturating_mul(1024) / 1000).clamp(2, 262_144),
                )?;
                let Some(bytes) = bytes else { return Ok(()) };
                // The limit with swap may never be below the one without, whichever way they move.
                let with_swap =
                    || if_found(self.write(Memory, "memory.memsw.limit_in_bytes", bytes)).map(drop);
                let without_swap = || self.write(Memory, "memory.limit_in_bytes", bytes);
                match without_swap() {
                    Err(error) if error.kind() == ErrorKind::InvalidInput => {
                        with_swap().and_then(|()| without_swap())?
                    }
                    written => written?,
                }
                // For kernels that do not account for swap.
                with_swap().and_then(|()| self.write(Memory, "memory.swappiness", 0))
            }
            (Layout::V2(_), bytes) => {
                self.write(Cpu, "cpu.weight", (limits.millicpus / 10).clamp(1, 10_000))?;
                self.write(Memory, "memory.oom.group", 1)?;
                let Some(bytes) = bytes else { return Ok(()) };
                if_found(self.write(Memory, "memory.swap.max", 0))?;
                self.write(Memory, "memory.max", bytes)
            }
        }
    }

    /// The files to which a new process writes `0` to enter.
    pub fn doors(self) -> io::Result<Vec<File>> {
        // Moving one thread spares v1 a lock that every fork on the machine contends for.
        let door = if matches!(self.tree, Layout::V1(_)) { "tasks" } else { "cgroup.procs" };
        self.tree
            .folders()
            .map(|folder| File::options().write(true).open(folder.join(format!("{}/{door}", self.name))))
            .collect()
    }

    /// Whether the kernel kills all its processes when it kills one for memory.
    pub fn dies_as_one(self) -> bool {
        matches!(self.tree, Layout::V2(_))
    }

    /// Becomes readable when the group runs out of memory. v2 needs none: it kills the whole group by itself.
    pub fn oom_alarm(self) -> io::Result<Option<OwnedFd>> {
        let Layout::V1(_) = self.tree else { return Ok(None) };
        let (alarm, control) = (
            eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            File::open(self.path(Memory, "memory.oom_control"))?,
        );
        self.write(Memory, "cgroup.event_control", format!("{} {}", alarm.as_raw_fd(), control.as_raw_fd()))?;
        Ok(Some(alarm))
    }

    /// If the kernel has killed any of its processes for memory, the most that it had used.
    pub fn oom_peak(self) -> Option<u64> {
        let (events, peak) = match self.tree {
            Layout::V1(_) => ("memory.oom_control", "memory.max_usage_in_bytes"),
            Layout::V2(_) => ("memory.events", "memory.peak"),
        };
        // Before Linux 5.19, v2 keeps no peak.
        let limit = || self.number(Memory, "memory.max").filter(|_| !self.has_kept_its_limit());
        let peak = || self.number(Memory, peak).or_else(limit);
        (self.field(Memory, events, "oom_kill")? > 0).then(|| peak().unwrap_or_else(|| self.charged()))
    }

    /// Whether it is known never to have run out by itself. Its peak cannot tell, since that counts cached files.
    pub fn has_kept_its_limit(self) -> bool {
        self.field(Memory, "memory.events", "oom") == Some(0)
    }

    /// Whether a fork in it has ever been refused.
    pub fn has_run_out_of_processes(self) -> bool {
        self.field(Pids, "pids.events", "max").is_some_and(|refusals| refusals > 0)
    }

    pub fn cpu_micros(self) -> u64 {
        match self.tree {
            Layout::V1(_) => self.number(CpuTime, "cpuacct.usage").map(|nanos| nanos / 1000),
            Layout::V2(_) => self.field(CpuTime, "cpu.stat", "usage_usec"),
        }
        .unwrap_or(0)
    }

    /// All the memory that counts against its limit.
    pub fn charged(self) -> u64 {
        let file =
            if matches!(self.tree, Layout::V1(_)) { "memory.usage_in_bytes" } else { "memory.current" };
        self.number(Memory, file).unwrap_or(0)
    }

    /// Memory leaves out file pages that have not been used lately.
    pub fn usage(self) -> Usage {
        let idle = if matches!(self.tree, Layout::V1(_)) { "total_inactive_file" } else { "inactive_file" };
        let idle = self.field(Memory, "memory.stat", idle).unwrap_or(0);
        Usage {
            memory_bytes: self.charged().saturating_sub(idle),
            cpu_micros: self.cpu_micros(),
            processes: self.number(Pids, "pids.current").unwrap_or(0) as u32,
            ..Usage::default()
        }
    }

    pub fn set_frozen(self, frozen: bool) -> io::Result<()> {
        match self.tree {
            Layout::V1(_) => self.write(Freezer, "freezer.state", if frozen { "FROZEN" } else { "THAWED" }),
            Layout::V2(_) => self.write(Freezer, "cgroup.freeze", u8::from(frozen)),
        }
    }

    /// Freezing takes a moment.
    pub fn is_frozen(self) -> bool {
        match self.tree {
            Layout::V1(_) => self.read(Freezer, "freezer.state").trim() == "FROZEN",
            Layout::V2(_) => self.field(Freezer, "cgroup.events", "frozen") == Some(1),
        }
    }

    pub fn is_empty(self) -> bool {
        // The counter is far cheaper than the list, but it counts zombies too.
        self.number(Pids, "pids.current") == Some(0) || self.read(Pids, "cgroup.procs").is_empty()
    }

    /// Sends SIGKILL to all its processes.
    pub fn kill(self) {
        if self.write(Pids, "cgroup.kill", 1).is_err() {
            // Frozen, they can neither fork nor exit and leave their pids to others.
            let _ = self.set_frozen(true);
            parse_pids(&self.read(Pids, "cgroup.procs")).for_each(|pid| _ = kill_process(pid, Signal::KILL));
        }
        let _ = self.set_frozen(false);
    }

    fn path(self, controller: Controller, file: &str) -> std::path::PathBuf {
        self.tree.folder(controller).join(format!("{}/{file}", self.name))
    }

    fn write(self, controller: Controller, file: &str, value: impl ToString) -> io::Result<()> {
        File::options().write(true).open(self.path(controller, file))?.write_all(value.to_string().as_bytes())
    }

    fn read(self, controller: Controller, file: &str) -> String {
        fs::read_to_string(self.path(controller, file)).unwrap_or_default()
    }

    fn number(self, controller: Controller, file: &str) -> Option<u64> {
        self.read(controller, file).trim().parse().ok()
    }

    /// From a file of `key value` lines.
    fn field(self, controller: Controller, file: &str, key: &str) -> Option<u64> {
        self.read(controller, file)
            .lines()
            .find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse().ok())
    }
}
