//! The node's lease, as the keeper knows it.

use std::{io, os::fd::OwnedFd, time::Duration};

use rustix::{
    event::epoll::{self, EventData, EventFlags},
    time::{
        Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
        timerfd_settime,
    },
};

use super::procfs;

/// Alarms are named by their containers, and no container has this number.
const ALARM: u64 = 0;

pub struct Lease {
    /// Microseconds after boot.
    until: u64,
    is_out: bool,
    /// Unlike the timeout of a `poll`, it counts the time for which the machine is suspended.
    timer: OwnedFd,
}

impl Lease {
    /// The epoll `alarms` becomes readable whenever the lease runs out.
    pub fn new(until: u64, alarms: &OwnedFd) -> io::Result<Self> {
        let timer = timerfd_create(TimerfdClockId::Boottime, TimerfdFlags::CLOEXEC)?;
        epoll::add(alarms, &timer, EventData::new_u64(ALARM), EventFlags::IN | EventFlags::ET)?;
        let mut lease = Self { until, is_out: until <= procfs::uptime(), timer };
        lease.set(until);
        Ok(lease)
    }

    pub fn set(&mut self, until: u64) {
        self.until = until;
        let it_value = Duration::from_micros(until).try_into().unwrap_or_default();
        let once = Itimerspec { it_interval: Timespec::default(), it_value };
        // It refuses only a malformed time.
        let _ = timerfd_settime(&self.timer, TimerfdTimerFlags::ABSTIME, &once);
    }

    pub fn until(&self) -> u64 {
        self.until
    }

    /// As of the last [`Self::has_turned`].
    pub fn is_out(&self) -> bool {
        self.is_out
    }

    /// Whether it has run out, or been renewed after that, since this was last asked.
    pub fn has_turned(&mut self) -> bool {
        let is_out = self.until <= procfs::uptime();
        std::mem::replace(&mut self.is_out, is_out) != is_out
    }
}
