//! From the end of a container's first process to the end of its last.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use heddle_protocol::wire::Exit;
use rustix::{
    event::epoll,
    process::{self, Pid, Signal, WaitOptions, WaitStatus},
};

use super::{Child, Containers, watching::Awaited};
use crate::keeper::{
    container::{Container, exit_of},
    procfs,
    protocol::{News, SessionEnd},
};

/// Looking for strays lists all our children, so the ends of sessions cause at most one look in this time.
const SWEEP_SPACING: Duration = Duration::from_millis(100);

impl Containers {
    /// Collects the processes that have ended, and kills any that they left behind.
    pub fn reap(&mut self) {
        let (mut ended, mut any_stray) = (Vec::new(), false);
        while let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG) {
            self.sweep_owed = true;
            self.masters.on_reaped(pid);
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
        found.retain(|pid| !self.children.contains_key(pid) && !self.masters.is_idle(*pid));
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

    pub(super) fn is_sweep_due(&self) -> bool {
        self.sweep_owed && self.next_sweep <= Instant::now()
    }

    pub(super) fn adoptee_ended(&mut self, id: u64) {
        // Its orphans do not come to us. If it ended unwatched, its group's id may be a stranger's by now.
        if let Some(&Container { leader: Some(leader), tenancy: None, .. }) = self.held.get(&id) {
            let _ = process::kill_process_group(leader, Signal::KILL);
        }
        self.leader_ended(id, None).into_iter().for_each(|(id, exit, _)| self.finish_when_empty(id, exit));
    }

    /// A master that has ended its job has ended its container too, though its process may stay for another.
    pub(super) fn hear_master(&mut self, id: u64) {
        let Some(container) = self.held.get_mut(&id) else { return };
        let Some((pid, line)) = container.leader.and_then(|pid| Some((pid, self.masters.line(pid)?))) else {
            return;
        };
        let _ = epoll::delete(&self.alarms, line);
        // A signal that was meant for this job must not reach the next.
        let is_untouched = !container.entry.stopped && !container.is_still() && container.sessions.is_empty();
        if self.masters.hear(pid, is_untouched) {
            container.leader = None;
            self.children.remove(&pid);
            self.finish(id, Exit::with_code(0));
        }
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

    pub(super) fn finish_when_empty(&mut self, id: u64, exit: Exit) {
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

    pub(super) fn finish(&mut self, id: u64, exit: Exit) {
        let Some(container) = self.held.get_mut(&id) else { return };
        (container.entry.held.exit, container.entry.held.paused) = (Some(exit), false);
        let freezing = self
            .awaited
            .extract_if(.., |(other, _)| *other == id)
            .any(|(_, awaited)| matches!(awaited, Awaited::Frozen));
        if let (Some(tenancy), Some(cgroups)) = (container.tenancy.take(), &mut self.cgroups) {
            tenancy.alarm.iter().for_each(|alarm| _ = epoll::delete(&self.alarms, alarm));
            // The count of kills for memory cannot be reset.
            match container.entry.limits.filter(|_| container.overuse.is_none() && !freezing) {
                Some(limits) => cgroups.give_back(tenancy, limits),
                None => cgroups.discard(tenancy),
            }
        }
        self.save(id);
        self.announce(id);
    }
}
