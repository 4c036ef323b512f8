//! Spreading a flood of work over time, so that all other work is served meanwhile.

use std::time::Duration;

use heddle_protocol::Time;

/// Allows one item every so many `MICROS`, with a `HEAD_START` of so many items.
#[derive(Default)]
pub struct Pace<const MICROS: u64, const HEAD_START: u64> {
    /// When all that has been done would have been, had it had no head start.
    busy_until: Time,
}

impl<const MICROS: u64, const HEAD_START: u64> Pace<MICROS, HEAD_START> {
    /// When to go on, if nothing more may be done now.
    pub fn pause(&self, now: Time) -> Option<Time> {
        (self.busy_until > now + Duration::from_micros(MICROS * HEAD_START)).then_some(self.busy_until)
    }

    pub fn count(&mut self, items: usize, now: Time) {
        self.busy_until = self.busy_until.max(now) + Duration::from_micros(MICROS * items as u64);
    }
}
