//! A machine's clock. It starts again at each boot, runs a little fast or slow, and may be set wrong.

use std::time::Duration;

use heddle_protocol::Time;

use crate::dice::{Dice, SECOND};

const MILLION: u64 = 1_000_000;
/// In millionths. Two clocks then differ by up to the 1% that leases allow for.
const MOST_DRIFT: u32 = 5000;
/// What a wall clock that is right says when a run begins.
const DAWN: Time = Time(1_800_000_000 * MILLION);

#[derive(Clone, Copy)]
pub struct Clock {
    /// The true time of the boot, and what the wall clock said then.
    boot: Time,
    booted: Time,
    /// Its microseconds in a true second.
    pace: u64,
}

impl Clock {
    pub fn boot(now: Time, dice: &mut Dice) -> Self {
        let pace = MILLION - u64::from(MOST_DRIFT) + u64::from(dice.roll(0..=2 * MOST_DRIFT));
        Self { boot: now, booted: Time(DAWN.0 + now.0), pace }
    }

    /// The clock of a process that starts now. The wall clock may have been set since the last one read it.
    pub fn for_process(self, dice: &mut Dice) -> Self {
        let error = if dice.one_in(4) { dice.span(SECOND, 86_400 * SECOND).as_micros() as u64 } else { 0 };
        let booted = if dice.one_in(2) { self.booted.0 + error } else { self.booted.0 - error };
        Self { booted: Time(booted), ..self }
    }

    pub fn booted(self) -> Time {
        self.booted
    }

    /// Microseconds after boot.
    pub fn uptime(self, now: Time) -> u64 {
        (now.0 - self.boot.0) * self.pace / MILLION
    }

    pub fn read(self, now: Time) -> Time {
        Time(self.booted.0 + self.uptime(now))
    }

    /// The true time at which its uptime reaches this.
    pub fn when_up_for(self, uptime: u64) -> Time {
        self.boot + Duration::from_micros(uptime.saturating_mul(MILLION).div_ceil(self.pace))
    }

    /// The true time at which it reads this.
    pub fn when(self, reading: Time) -> Time {
        self.when_up_for(reading.0.saturating_sub(self.booted.0))
    }
}
