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

    /// Waits once.
    pub async fn wait(&mut self) {
        let length = self.next_wait();
        if !length.is_zero() {
            tokio::time::sleep(length).await;
        }
    }

    /// How long to wait this time. It is partly random, so peers that lost a server together return apart.
    pub fn next_wait(&mut self) -> Duration {
        let length = self.next.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.next = (self.next * 2).max(Self::STEP).min(self.limit);
        length
    }

    /// Starts again from nothing.
    pub fn reset(&mut self) {
        self.next = Duration::ZERO;
    }
}
