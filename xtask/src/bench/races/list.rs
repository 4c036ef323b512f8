//! What each race is, and what Heddle must achieve in it.

use super::{
    Effort,
    Entry::{Reduced, Unable},
    Lead::{Times, TimesAndAtLeast, TimesRowAbove},
    RATE, Race, Row, rounds,
};
use crate::bench::{
    Target::{AtLeast, AtMost, Unset},
    systems::Entrant::{HyperQueue, Nomad, Slurm},
};

pub const ALL: &[Race] = &[
    Race {
        name: "latency",
        round: rounds::latency,
        effort: Effort { rounds: 3, size: 7 },
        counts: "runs",
        exceptions: &[
            (HyperQueue, Unable("has no command line on PyPI")),
            (Nomad, Reduced(Effort { rounds: 1, size: 7 })),
        ],
        rows: &[
            Row {
                name: "command line to first instruction",
                unit: "ms",
                lead: Times(3.0),
                alone: AtMost(8.0),
            },
            Row { name: "command line to known completion", unit: "ms", lead: Times(3.0), alone: Unset },
        ],
    },
    Race {
        name: "client",
        round: rounds::client,
        effort: Effort { rounds: 3, size: 5 },
        counts: "clients",
        exceptions: &[(Nomad, Reduced(Effort { rounds: 1, size: 5 }))],
        rows: &[
            Row {
                name: "library: connect to first instruction",
                unit: "ms",
                lead: Times(1.0),
                alone: AtMost(5.0),
            },
            Row {
                name: "the same on an open connection",
                unit: "ms",
                lead: TimesRowAbove(2.0),
                alone: Unset,
            },
        ],
    },
    Race {
        name: "wide",
        round: rounds::wide,
        effort: Effort { rounds: 5, size: 200 },
        counts: "tasks",
        exceptions: &[(Nomad, Reduced(Effort { rounds: 1, size: 200 }))],
        rows: &[Row { name: "200 tasks started", unit: "ms", lead: Times(2.0), alone: AtMost(110.0) }],
    },
    Race {
        name: "churn",
        round: rounds::churn,
        effort: Effort { rounds: 5, size: 1000 },
        counts: "tasks",
        exceptions: &[
            (Slurm, Reduced(Effort { rounds: 1, size: 200 })),
            (Nomad, Reduced(Effort { rounds: 1, size: 50 })),
        ],
        rows: &[Row { name: "short tasks", unit: RATE, lead: Times(2.0), alone: AtLeast(2000.0) }],
    },
    Race {
        name: "restart",
        round: rounds::restart,
        effort: Effort { rounds: 3, size: 7 },
        counts: "tasks",
        exceptions: &[
            (Slurm, Reduced(Effort { rounds: 1, size: 1 })),
            (HyperQueue, Unable("does not restart a task that fails")),
        ],
        rows: &[Row { name: "crash to restart", unit: "ms", lead: Times(20.0), alone: AtMost(3.75) }],
    },
    Race {
        name: "drain",
        round: rounds::drain,
        effort: Effort { rounds: 5, size: 10 },
        counts: "tasks",
        exceptions: &[
            (Slurm, Reduced(Effort { rounds: 1, size: 10 })),
            (HyperQueue, Unable("cannot stop a worker through its API")),
            (Nomad, Reduced(Effort { rounds: 3, size: 10 })),
        ],
        rows: &[Row { name: "ten tasks drained", unit: "ms", lead: Times(40.0), alone: AtMost(55.0) }],
    },
    Race {
        name: "cold",
        round: rounds::cold,
        effort: Effort { rounds: 9, size: 1 },
        counts: "task",
        exceptions: &[(Nomad, Reduced(Effort { rounds: 3, size: 1 }))],
        rows: &[Row {
            name: "empty folders to first task",
            unit: "ms",
            lead: Times(2.0),
            alone: AtMost(50.0),
        }],
    },
    Race {
        name: "jobs",
        round: rounds::jobs,
        effort: Effort { rounds: 3, size: 1600 },
        counts: "jobs",
        exceptions: &[
            (Slurm, Reduced(Effort { rounds: 1, size: 160 })),
            (Nomad, Reduced(Effort { rounds: 1, size: 48 })),
        ],
        rows: &[Row {
            name: "one-task jobs from 16 clients",
            unit: RATE,
            lead: TimesAndAtLeast(2.0, 500.0),
            alone: AtLeast(500.0),
        }],
    },
    Race {
        name: "memory",
        round: rounds::memory,
        effort: Effort { rounds: 3, size: 2000 },
        counts: "tasks",
        exceptions: &[(Nomad, Reduced(Effort { rounds: 1, size: 20 }))],
        rows: &[Row {
            name: "memory for each of 2,000 running tasks",
            unit: "KiB",
            lead: Times(2.0),
            alone: AtMost(8.0),
        }],
    },
];
