//! `cargo xtask bench`. Every cluster has the default settings: TLS, logs and synced commits are on.

mod failover;
mod history;
mod logs;
mod master;
mod node;
mod packages;
mod rig;
mod scheduler;
mod silence;
mod web;
mod workloads;
mod yarn;

use std::{fmt, path::PathBuf};

use anyhow::ensure;

use self::rig::Tools;

/// One measured thing.
struct Figure {
    name: &'static str,
    unit: &'static str,
    samples: Vec<f64>,
    target: Target,
}

/// Targets are for the two-core machine described in docs/performance.md.
#[derive(Clone, Copy)]
enum Target {
    AtMost(f64),
    AtLeast(f64),
    Unset,
}

pub fn run(programs: PathBuf, filter: &str) -> anyhow::Result<()> {
    let chosen: Vec<_> = workloads::ALL.iter().filter(|(name, _)| name.contains(filter)).collect();
    let names: Vec<_> = workloads::ALL.iter().map(|&(name, _)| name).collect();
    ensure!(!chosen.is_empty(), "no workload matches `{filter}`; there are: {}", names.join(", "));
    let (tools, mut missed) = (Tools::build(programs)?, 0);
    println!("{:<52}{:>10}{:>10}{:>10}  target", "", "median", "least", "most");
    for (_, workload) in chosen {
        for mut figure in workload(&tools)? {
            figure.samples.sort_by(f64::total_cmp);
            missed += usize::from(!figure.is_met());
            println!("{figure}");
        }
    }
    ensure!(missed == 0, "{missed} of the targets were missed");
    Ok(())
}

impl Figure {
    fn median(&self) -> f64 {
        self.samples[self.samples.len() / 2]
    }

    fn is_met(&self) -> bool {
        match self.target {
            Target::AtMost(limit) => self.median() <= limit,
            Target::AtLeast(limit) => self.median() >= limit,
            Target::Unset => true,
        }
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:<52}", format!("{} ({})", self.name, self.unit))?;
        for value in [self.median(), self.samples[0], self.samples[self.samples.len() - 1]] {
            write!(f, "{value:>10.*}", if value < 100.0 { 2 } else { 0 })?;
        }
        let verdict = if self.is_met() { "met" } else { "MISSED" };
        match self.target {
            Target::AtMost(limit) => write!(f, "  at most {limit}: {verdict}"),
            Target::AtLeast(limit) => write!(f, "  at least {limit}: {verdict}"),
            Target::Unset => Ok(()),
        }
    }
}
