//! Time as the cores see it: a number that they are handed.

use std::{
    collections::{BTreeMap, BTreeSet},
    future, ops,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use nix::time::ClockId;

use crate::wire::Welcome;

/// Microseconds since 1970, by one process's [`Clock`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub u64);

impl Time {
    /// How long after `earlier` this is; zero if it is before.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }
}

impl ops::Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration.as_micros().try_into().unwrap_or(u64::MAX)))
    }
}

/// Reads the wall clock once and counts boot time from there, so its times can be shown to people
/// and yet never jump.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    booted: Duration,
}

impl Clock {
    /// A clock that agrees with the wall clock now.
    pub fn start() -> Self {
        Self { booted: Self::wall().since(Time(0) + uptime()) }
    }

    /// What the wall clock says. A [`Clock`] keeps pace with it, but does not follow when it is set.
    pub fn wall() -> Time {
        Time(0) + SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
    }

    /// When the machine booted.
    pub fn booted(self) -> Time {
        Time(0) + self.booted
    }

    /// The time now.
    pub fn now(self) -> Time {
        self.booted() + uptime()
    }

    /// Returns at the deadline, or never if there is none.
    pub async fn sleep_until(self, deadline: Option<Time>) {
        match deadline {
            Some(deadline) => tokio::time::sleep(deadline.since(self.now())).await,
            None => future::pending().await,
        }
    }
}

fn uptime() -> Duration {
    ClockId::CLOCK_BOOTTIME.now().expect("Linux has had a boot-time clock since 2.6.39").into()
}

impl Welcome {
    /// When the node's next heartbeat is due: within one interval, at a point in it that is this connection's own.
    /// If it counted from its last report, a wide job would leave all its nodes beating at the same moment, for ever.
    pub fn next_heartbeat(&self, now: Time) -> Time {
        // Multiples of the golden ratio spread any run of numbers evenly.
        const GOLDEN: u64 = 0x9E37_79B9_7F4A_7C15;
        let interval = u128::from(self.heartbeat_ms.max(1)) * 1000;
        let phase = (u128::from(self.incarnation.wrapping_mul(GOLDEN) >> 32) * interval) >> 32;
        let wait = interval - (u128::from(now.0) + phase) % interval;
        now + Duration::from_micros(wait.try_into().unwrap_or(u64::MAX))
    }
}

/// A core's deadlines, at most one for each key.
#[derive(Debug)]
pub struct Timers<K> {
    by_time: BTreeSet<(Time, K)>,
    by_key: BTreeMap<K, Time>,
}

impl<K> Default for Timers<K> {
    fn default() -> Self {
        Self { by_time: BTreeSet::new(), by_key: BTreeMap::new() }
    }
}

impl<K: Copy + Ord> Timers<K> {
    /// Sets or moves a deadline.
    pub fn set(&mut self, key: K, at: Time) {
        self.cancel(key);
        self.by_key.insert(key, at);
        self.by_time.insert((at, key));
    }

    /// Drops a deadline, if it is set.
    pub fn cancel(&mut self, key: K) {
        if let Some(at) = self.by_key.remove(&key) {
            self.by_time.remove(&(at, key));
        }
    }

    /// Whether a deadline is set.
    pub fn is_set(&self, key: K) -> bool {
        self.by_key.contains_key(&key)
    }

    /// The earliest deadline.
    pub fn next(&self) -> Option<Time> {
        self.by_time.first().map(|&(at, _)| at)
    }

    /// Takes the earliest deadline that has come.
    pub fn pop_due(&mut self, now: Time) -> Option<(Time, K)> {
        let &(at, key) = self.by_time.first().filter(|(at, _)| *at <= now)?;
        self.cancel(key);
        Some((at, key))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nodes_that_report_together_do_not_beat_together() {
        let (now, mut in_each_tenth) = (Time(1_800_000_000_123_456), [0; 10]);
        for incarnation in (7 << 40..).take(1000) {
            let welcome = Welcome { incarnation, heartbeat_ms: 1000, ..Welcome::default() };
            let beat = welcome.next_heartbeat(now);
            in_each_tenth[(beat.0 - now.0 - 1) as usize / 100_000] += 1;
            assert_eq!(welcome.next_heartbeat(beat), beat + Duration::from_secs(1));
        }
        assert!(in_each_tenth.iter().all(|beats| (90..=110).contains(beats)), "{in_each_tenth:?}");
    }

    #[test]
    fn a_moved_timer_fires_once_at_its_last_time() {
        let mut timers = Timers::default();
        timers.set('a', Time(5));
        timers.set('b', Time(7));
        timers.set('c', Time(1));
        timers.set('a', Time(9));
        timers.cancel('c');
        assert_eq!(timers.pop_due(Time(6)), None);
        assert_eq!(timers.pop_due(Time(9)), Some((Time(7), 'b')));
        assert_eq!(timers.pop_due(Time(9)), Some((Time(9), 'a')));
        assert_eq!(timers.next(), None);
    }
}
