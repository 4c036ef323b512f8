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
mod tenfold;
mod web;
mod workloads;
mod yarn;

use std::{fmt, path::PathBuf};

use anyhow::ensure;
use integration_tests::scratch;

pub use self::races::sandbox::{Plan, run_inside as run_round};
use self::{probe::Probe, rig::Tools};

#[derive(clap::Args)]
pub struct Options {
    /// Only the workloads whose names hold this
    workload: Option<String>,
    /// Measure Nomad, Slurm and HyperQueue too. It needs root, and installs them if need be
    #[arg(long)]
    peers: bool,
    /// Draw the comparison in this SVG file
    #[arg(long, value_name = "FILE", requires = "peers")]
    chart: Option<PathBuf>,
}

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

pub fn run(programs: PathBuf, options: &Options) -> anyhow::Result<()> {
    let filter = options.workload.as_deref().unwrap_or_default();
    let others = if options.peers { &[] } else { workloads::ALL };
    let names = races::ALL.iter().map(|race| race.name).chain(others.iter().map(|&(name, _)| name));
    let names = Vec::from_iter(names).join(", ");
    let races = Vec::from_iter(races::ALL.iter().filter(|race| race.name.contains(filter)));
    let others = Vec::from_iter(others.iter().filter(|(name, _)| name.contains(filter)));
    ensure!(races.len() + others.len() > 0, "no workload matches `{filter}`; there are: {names}");
    if !races.is_empty() {
        systems::heddle::build_submitter()?;
    }
    let folder = scratch();
    let tools = Tools { programs, probe: Probe::build(folder.path())? };
    if options.peers {
        return races::beside::run(&races, &tools, options.chart.as_deref());
    }
    let races = races.iter().map(|race| race.alone(&tools));
    report(races.chain(others.iter().map(|(_, workload)| workload(&tools))))
}

fn report(workloads: impl Iterator<Item = anyhow::Result<Vec<Figure>>>) -> anyhow::Result<()> {
    println!("{:<52}{:>10}{:>10}{:>10}  target", "", "median", "least", "most");
    let mut missed = 0;
    for figures in workloads {
        for mut figure in figures? {
            figure.samples.sort_by(f64::total_cmp);
            missed += usize::from(!figure.target.is_met(median(&figure.samples)));
            println!("{figure}");
        }
    }
    all_met(missed)
}

fn all_met(missed: usize) -> anyhow::Result<()> {
    ensure!(missed == 0, "{missed} of the targets were missed");
    Ok(())
}

fn median(samples: &[f64]) -> f64 {
    *samples.to_vec().select_nth_unstable_by(samples.len() / 2, f64::total_cmp).1
}

/// To about three figures.
fn rounded(value: f64) -> String {
    format!("{value:.*}", usize::from(value < 100.0) + usize::from(value < 10.0))
}

impl Target {
    fn is_met(self, value: f64) -> bool {
        match self {
            Self::AtMost(limit) => value <= limit,
            Self::AtLeast(limit) => value >= limit,
            Self::Unset => true,
        }
    }

    fn verdict(self, value: f64) -> String {
        let verdict = if self.is_met(value) { "met" } else { "MISSED" };
        match self {
            Self::AtMost(limit) => format!("at most {}: {verdict}", rounded(limit)),
            Self::AtLeast(limit) => format!("at least {}: {verdict}", rounded(limit)),
            Self::Unset => String::new(),
        }
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let median = median(&self.samples);
        write!(f, "{:<52}", format!("{} ({})", self.name, self.unit))?;
        for value in [median, self.samples[0], self.samples[self.samples.len() - 1]] {
            write!(f, "{:>10}", rounded(value))?;
        }
        write!(f, "  {}", self.target.verdict(median))
    }
}
