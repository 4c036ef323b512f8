//! The one source of chance. It uses no floats, so a seed means the same on every machine.

use std::{ops::RangeInclusive, time::Duration};

pub const MICRO: Duration = Duration::from_micros(1);
pub const MILLI: Duration = Duration::from_millis(1);
pub const SECOND: Duration = Duration::from_secs(1);

pub struct Dice(fastrand::Rng);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed))
    }

    pub fn one_in(&mut self, odds: u32) -> bool {
        self.0.u32(..odds) == 0
    }

    pub fn roll(&mut self, range: RangeInclusive<u32>) -> u32 {
        self.0.u32(range)
    }

    pub fn below(&mut self, limit: usize) -> usize {
        self.0.u32(..limit as u32) as usize
    }

    /// One of the items, if there are any.
    pub fn pick<T>(&mut self, items: impl IntoIterator<Item = T>) -> Option<T> {
        let mut items = Vec::from_iter(items);
        (!items.is_empty()).then(|| items.swap_remove(self.below(items.len())))
    }

    /// Any time up to `longest`.
    pub fn up_to(&mut self, longest: Duration) -> Duration {
        Duration::from_micros(self.0.u64(..=longest.as_micros() as u64))
    }

    /// A time for which each order of magnitude is as likely as any other.
    pub fn span(&mut self, shortest: Duration, longest: Duration) -> Duration {
        let doublings = (longest.as_micros() / shortest.as_micros()).ilog2();
        let least = shortest * (1 << self.0.u32(..=doublings));
        least + self.up_to(least.min(longest - least))
    }
}
