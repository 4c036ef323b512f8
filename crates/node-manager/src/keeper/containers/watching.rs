//! What is done unasked: answering the kernel's alarms, and looking again at what it gives no notice of.

use std::{
    io, mem,
    os::fd::{AsFd, BorrowedFd},
    time::{Duration, Instant},
};

use heddle_protocol::wire::Exit;
use rustix::event::epoll::{self, EventData, EventFlags};

use super::Containers;
use crate::keeper::{cgroups::Cgroups, container::Container};

/// How soon something that the kernel has yet to finish is looked at again.
const RECHECK: Duration = Duration::from_millis(5);
/// How often memory is watched without cgroups, unless that would take over a hundredth of a CPU.
const WATCH_INTERVAL: Duration = Duration::from_millis(200);
/// v1 raises its alarm before it kills, and raises it too when only an outer group is short.
const OOM_RECHECKS: u32 = 100;

/// Something that the kernel gives no notice of.
pub enum Awaited {
    Frozen,
    OomKill { rechecks: u32 },
    Empty(Exit),
}

impl Containers {
    pub(super) fn track(&mut self, container: Container) {
        let id = container.entry.held.container;
        if let Some(alarm) = container.tenancy.as_ref().and_then(|tenancy| tenancy.alarm.as_ref()) {
            // Without it, a container whose child is killed for memory ends only when its first process does.
            let _ = epoll::add(&self.alarms, alarm, EventData::new_u64(id), EventFlags::IN);
        }
        if let Some(line) = container.leader.and_then(|pid| self.masters.line(pid)) {
            // Without it, the master is stopped a few seconds after its job has ended.
            let _ = epoll::add(&self.alarms, line, EventData::new_u64(id), EventFlags::IN);
        }
        if container.needs_watching() {
            self.next_watch.get_or_insert_with(|| Instant::now() + WATCH_INTERVAL);
        }
        self.held.insert(id, container);
    }

    pub fn alarms(&self) -> BorrowedFd<'_> {
        self.alarms.as_fd()
    }

    pub fn answer_alarms(&mut self) -> io::Result<()> {
        let mut events = Vec::with_capacity(64);
        epoll::wait(&self.alarms, rustix::buffer::spare_capacity(&mut events), Some(&Default::default()))?;
        for id in events.into_iter().map(|event| event.data.u64()) {
            let alarm = self.held.get(&id).and_then(|container| container.tenancy.as_ref()?.alarm.as_ref());
            if alarm.is_some_and(|alarm| rustix::io::read(alarm, &mut [0; 8]).is_ok()) {
                self.awaited
                    .retain(|(other, awaited)| *other != id || !matches!(awaited, Awaited::OomKill { .. }));
                self.awaited.push((id, Awaited::OomKill { rechecks: OOM_RECHECKS }));
            } else if self.held.get(&id).is_some_and(|container| container.pidfd.is_some()) {
                self.adoptee_ended(id);
            } else {
                self.hear_master(id);
            }
        }
        Ok(())
    }

    /// When [`Self::tick`] next has something to do.
    pub fn next_deadline(&self) -> Option<Instant> {
        let recheck = (!self.awaited.is_empty()).then_some(self.next_recheck);
        let sweep = self.sweep_owed.then_some(self.next_sweep);
        let cgroups = self.cgroups.as_ref().and_then(Cgroups::next_deadline);
        [recheck, sweep, self.next_watch, cgroups, self.masters.next_deadline()].into_iter().flatten().min()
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
        self.masters.trim(now);
        self.cgroups.iter_mut().for_each(Cgroups::trim);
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
}
