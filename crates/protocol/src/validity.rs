//! When a certificate is due to be renewed.

use std::time::Duration;

use crate::{Time, wire::Validity};

impl Validity {
    /// Of a certificate that is issued at `now`, to last for `life`.
    pub fn starting(now: Time, life: Duration) -> Self {
        Self { issued_at: now.0, expires_at: (now + life).0 }
    }

    /// How long a certificate is used: a third of its life. The rest is for outages, and for clocks that differ.
    pub fn period(self) -> Duration {
        Time(self.expires_at).since(Time(self.issued_at)) / 3
    }

    /// By a wall clock that says `now`. One that has been set far back makes a certificate due as well.
    pub fn is_due(self, now: Time) -> bool {
        Duration::from_micros(now.0.abs_diff(self.issued_at)) >= self.period()
    }
}
