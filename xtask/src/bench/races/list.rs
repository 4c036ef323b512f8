//! What each race is, and what Heddle must achieve in it.

use super::{Effort, Race, Row, rounds};
use crate::bench::Target::{AtLeast, AtMost, Unset};

pub const ALL: &[Race] = &[
    Race {
        name: "latency",
        round: rounds::latency,
        effort: Effort { rounds: 3, size: 7 },
        rows: &[Row { name: "command line to first instruction", unit: "ms", alone: AtMost(12.5) }, Row { name: "command line to known completion", unit: "ms", alone: Unset }],
    },
    Race {
        name: "client",
        round: rounds::client,
        effort: Effort { rounds: 3, size: 5 },
        rows: &[Row { name: "library: connect to first instruction", unit: "ms", alone: AtMost(5.0) }, Row { name: "the same on an open connection", unit: "ms", alone: Unset }],
    },
    Race {
        name: "wide",
        round: rounds::wide,
        effort: Effort { rounds: 5, size: 200 },
        rows: &[Row { name: "200 tasks started", unit: "ms", alone: AtMost(220.0) }],
    },
    Race {
        name: "churn",
        round: rounds::churn,
        effort: Effort { rounds: 5, size: 1000 },
        rows: &[Row { name: "short tasks", unit: "a second", alone: AtLeast(1200.0) }],
    },
    Race {
        name: "restart",
        round: rounds::restart,
        effort: Effort { rounds: 3, size: 7 },
        rows: &[Row { name: "crash to restart", unit: "ms", alone: AtMost(7.5) }],
    },
    Race {
        name: "drain",
        round: rounds::drain,
        effort: Effort { rounds: 5, size: 10 },
        rows: &[Row { name: "ten tasks drained", unit: "ms", alone: AtMost(92.0) }],
    },
    Race {
        name: "cold",
        round: rounds::cold,
        effort: Effort { rounds: 9, size: 1 },
        rows: &[Row { name: "empty folders to first task", unit: "ms", alone: AtMost(50.0) }],
    },
    Race {
        name: "jobs",
        round: rounds::jobs,
        effort: Effort { rounds: 3, size: 1600 },
        rows: &[Row { name: "one-task jobs from 16 clients", unit: "a second", alone: AtLeast(500.0) }],
    },
    Race {
        name: "memory",
        round: rounds::memory,
        effort: Effort { rounds: 3, size: 2000 },
        rows: &[Row { name: "memory for each of 2,000 running tasks", unit: "KiB", alone: AtMost(8.0) }],
    },
];
