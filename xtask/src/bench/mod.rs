//! `cargo xtask bench`. Every cluster has the default settings: TLS, logs and synced commits are on.

mod failover;
mod history;
mod logs;
mod master;
mod node;
mod packages;
mod probe;
mod races;
mod rig;
mod scale;
mod scheduler;
mod silence;
mod systems;
mod web;
mod workloads;

use std::{fmt, path::PathBuf};

use anyhow::ensure;
use integration_tests::scratch;

use self::{probe::Probe, rig::Tools};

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
    let races = Vec::from_iter(races::ALL.iter().filter(|race| race.name.contains(filter)));
    let others = Vec::from_iter(workloads::ALL.iter().filter(|(name, _)| name.contains(filter)));
    let names = races::ALL.iter().map(|race| race.name).chain(workloads::ALL.iter().map(|&(name, _)| name));
    let names = Vec::from_iter(names).join(", ");
    ensure!(races.len() + others.len() > 0, "no workload matches `{filter}`; there are: {names}");
    if !races.is_empty() {
        systems::heddle::build_submitter()?;
    }
    let folder = scratch();
    let (tools, mut missed) = (Tools { programs, probe: Probe::build(folder.path())? }, 0);
    println!("{:<52}{:>10}{:>10}{:>10}  target", "", "median", "least", "most");
    let races = races.iter().map(|race| race.alone(&tools));
    for figures in races.chain(others.iter().map(|(_, workload)| workload(&tools))) {
        for mut figure in figures? {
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
