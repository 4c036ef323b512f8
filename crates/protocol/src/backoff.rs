//! Waits between attempts to reconnect.

use std::time::Duration;

/// Waits that start at nothing and double up to a limit.
#[derive(Debug)]
pub struct Backoff {
    next: Duration,
    limit: Duration,
}

impl Backoff {
    const STEP: Duration = Duration::from_millis(4);

    /// Waits of at most `limit`.
    pub fn up_to(limit: Duration) -> Self {
        Self { next: Duration::ZERO, limit }
    }

    /// Waits once. The length is partly random, so peers that lost a server together return apart.
    pub async fn wait(&mut self) {
        if !self.next.is_zero() {
            tokio::time::sleep(self.next.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        }
        self.next = (self.next * 2).max(Self::STEP).min(self.limit);
    }

    /// Starts again from nothing.
    pub fn reset(&mut self) {
        self.next = Duration::ZERO;
    }
}
