//! One container in the keeper's care, and what can be done to all its processes at once.
//!
//! With a cgroup the kernel knows which those are. Without one they are the descendants of its first
//! process, which is their subreaper.

use std::{io::ErrorKind, os::fd::OwnedFd, rc::Rc};

use heddle_protocol::{
    units::Size,
    wire::{Exit, ExitReason, Usage},
};
use rustix::process::{self, Pid, Signal, WaitStatus};

use super::{
    cgroups::{Cgroups, Group, Tenancy},
    ledger::{Entry, Slot},
    procfs,
    protocol::Limits,
};

const HUGE_PAGE_BYTES: u64 = 2 << 20;

pub struct Container {
    pub entry: Entry,
    pub slot: Slot,
    pub notes: Vec<Rc<[u8]>>,
    /// Present while its first process has not been seen to end.
    pub leader: Option<Pid>,
    /// For a leader that is not our child.
    pub pidfd: Option<OwnedFd>,
    /// The first processes of what `exec` has started in it.
    pub sessions: Vec<Pid>,
    pub tenancy: Option<Tenancy>,
    /// What it was using when we killed it for using too much.
    pub overuse: Option<u64>,
    /// The first reason to stop it was that the node is being shut down.
    pub is_shut_down: bool,
}

impl Container {
    pub fn new(entry: Entry, slot: Slot) -> Self {
        Self {
            entry,
            slot,
            notes: Vec::new(),
            leader: None,
            pidfd: None,
            sessions: Vec::new(),
            tenancy: None,
            overuse: None,
            is_shut_down: false,
        }
    }

    pub fn group<'a>(&self, cgroups: &'a Option<Cgroups>) -> Option<Group<'a>> {
        Some(cgroups.as_ref()?.group(self.tenancy.as_ref()?.name))
    }

    /// Signals its first process's group, as a shell would, and lets it run to hear the signal.
    pub fn terminate(&mut self, group: Option<Group<'_>>) {
        if self.entry.frozen {
            return self.kill(group);
        }
        // A node manager that restarts asks again, and many programs take a second SIGTERM to mean "now".
        if let Some(leader) = self.leader.filter(|_| !self.entry.stopped) {
            // A session's leader cannot leave its process group.
            let _ = process::kill_process_group(leader, Signal::TERM);
        }
        if self.entry.held.paused || group.is_some() {
            self.set_paused(false, group);
        }
    }

    pub fn kill(&mut self, group: Option<Group<'_>>) {
        (self.entry.held.paused, self.entry.frozen) = (false, false);
        match group {
            Some(group) => group.kill(),
            None => {
                // Stopped first, so that none can fork, or be orphaned out of the tree, as we go.
                procfs::signal_tree(&self.roots(), Signal::STOP);
                procfs::tree(self.roots())
                    .into_iter()
                    .for_each(|pid| _ = process::kill_process(pid, Signal::KILL));
            }
        }
    }

    /// Says whether that has taken effect. If not, it is to be asked again.
    pub fn set_paused(&mut self, paused: bool, group: Option<Group<'_>>) -> bool {
        let still = paused || self.entry.frozen;
        let done = self.hold_still(still, group) || still != paused;
        if done {
            self.entry.held.paused = paused;
        }
        done
    }

    /// Freezes it for want of the lease, or lets it go on. One that has been told to stop need not go on.
    pub fn set_frozen(&mut self, frozen: bool, group: Option<Group<'_>>) {
        if frozen && self.entry.stopped {
            self.kill(group);
        } else if frozen || self.entry.frozen {
            self.entry.frozen = frozen;
            self.hold_still(frozen || self.entry.held.paused, group);
        }
    }

    /// Whether it is paused or frozen.
    pub fn is_still(&self) -> bool {
        self.entry.held.paused || self.entry.frozen
    }

    /// Says whether that has taken effect yet.
    pub fn hold_still(&self, still: bool, group: Option<Group<'_>>) -> bool {
        let Some(group) = group else {
            procfs::signal_tree(&self.roots(), if still { Signal::STOP } else { Signal::CONT });
            return true;
        };
        group.set_frozen(still).is_ok() && group.is_frozen() == still
    }

    /// The first process that its entry names, unless that has been reaped.
    pub fn find_leader(&self) -> Option<Pid> {
        let pid = Pid::from_raw(self.entry.held.pid.cast_signed())?;
        procfs::started_at(pid).filter(|&started| started <= self.entry.held.born).map(|_| pid)
    }

    pub fn resize(&mut self, limits: Limits, group: Option<Group<'_>>) {
        if self.entry.limits.replace(limits).is_some_and(|old| old.opportunistic != limits.opportunistic) {
            procfs::set_expendability(&procfs::tree(self.roots()), limits.expendability());
        }
        // v2 would kill it in the same case.
        if let Some(group) = group
            .filter(|group| group.limit(&limits).is_err_and(|error| error.kind() == ErrorKind::ResourceBusy))
        {
            self.overuse = Some(group.usage().memory_bytes);
            self.kill(Some(group));
        }
    }

    /// Whether only our watching holds it to its memory limit.
    pub fn needs_watching(&self) -> bool {
        self.leader.is_some() && self.tenancy.is_none() && self.memory_limit().is_some()
    }

    /// Kills it if its processes hold more memory than its limit.
    pub fn enforce_by_watching(&mut self) {
        let (pids, limit) = (procfs::tree(self.roots()), self.memory_limit().unwrap_or(u64::MAX));
        // The cheap figure counts shared pages many times, so it can only clear a container.
        if procfs::usage(&pids).memory_bytes > limit {
            self.overuse = Some(pids.into_iter().map(procfs::own_memory).sum())
                .filter(|&used| used > limit)
                .or(self.overuse);
        }
        if self.overuse.is_some() {
            self.kill(None);
        }
    }

    pub fn usage(&self, group: Option<Group<'_>>) -> Usage {
        let usage = group.map_or_else(|| procfs::usage(&procfs::tree(self.roots())), Group::usage);
        let cpu_micros = usage.cpu_micros.saturating_sub(group.map_or(0, |_| self.entry.cpu_base));
        Usage { container: self.entry.held.container, cpu_micros, ..usage }
    }

    /// How it ended. Only a parent learns a process's `status`.
    pub fn verdict(&mut self, status: Option<WaitStatus>, group: Option<Group<'_>>) -> Exit {
        let exit = status.map_or_else(
            || Exit::because(ExitReason::ExitUnknown, "the node's keeper died, and the exit code with it"),
            exit_of,
        );
        let was_kernel = self.overuse.is_none();
        let is_blameless = || was_kernel && group.is_some_and(Group::has_kept_its_limit);
        self.overuse = self.overuse.or_else(|| group?.oom_peak());
        match (self.overuse.map(Size), self.memory_limit().map(Size)) {
            _ if self.is_shut_down => {
                Exit { code: exit.code, ..Exit::because(ExitReason::NodeLost, "its node was shut down") }
            }
            _ if self.entry.stopped => Exit { code: exit.code, ..Exit::because(ExitReason::Killed, "") },
            (None, _) if exit.reason() == ExitReason::Exited && !exit.is_success() => {
                let limits = self.entry.limits.filter(|_| group.is_some_and(Group::has_run_out_of_processes));
                let refusal = |limits: Limits| {
                    let limit = limits.processes;
                    format!("it was refused a process or a thread, and its node's --process-limit is {limit}")
                };
                Exit { message: limits.map(refusal).unwrap_or_default(), ..exit }
            }
            (None, _) => exit,
            (Some(used), limit) => {
                let message = match limit {
                    // The kernel may refuse a whole huge page, so a group can be stopped a little short.
                    Some(limit) if used.0 + HUGE_PAGE_BYTES < limit.0 || is_blameless() => {
                        format!("the node ran short while it used {used}, within its limit of {limit}")
                    }
                    Some(limit) => format!("it used {used}, and its limit is {limit}\nhint: raise `memory`"),
                    None => format!(
                        "the node ran short while it used {used}\nhint: set `memory` to what it needs"
                    ),
                };
                Exit {
                    code: Exit::by_signal(Signal::KILL.as_raw()).code,
                    ..Exit::because(ExitReason::OutOfMemory, message)
                }
            }
        }
    }

    fn memory_limit(&self) -> Option<u64> {
        self.entry.limits?.memory_bytes
    }

    fn roots(&self) -> Vec<Pid> {
        self.leader.iter().chain(&self.sessions).copied().collect()
    }
}

pub fn exit_of(status: WaitStatus) -> Exit {
    status
        .exit_status()
        .map_or_else(|| Exit::by_signal(status.terminating_signal().unwrap_or(0)), Exit::with_code)
}
