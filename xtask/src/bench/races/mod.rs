//! The workloads that other schedulers can run too.

mod list;
pub mod rounds;

use anyhow::Result;

pub use self::list::ALL;
use self::rounds::{Round, Samples};
use super::{Figure, Target, rig::Tools, systems::heddle, workloads::figure};

pub struct Race {
    pub name: &'static str,
    round: fn(&Round) -> Result<Samples>,
    effort: Effort,
    rows: &'static [Row],
}

#[derive(Clone, Copy)]
pub struct Effort {
    pub rounds: usize,
    /// The tasks or jobs in each.
    pub size: usize,
}

struct Row {
    name: &'static str,
    unit: &'static str,
    /// For Heddle by itself, with cgroups if the account can make them.
    alone: Target,
}

impl Race {
    /// Measures Heddle by itself.
    pub fn alone(&self, tools: &Tools) -> Result<Vec<Figure>> {
        let rows = self.rows.iter().zip(self.effort.on_heddle(tools, self.round)?);
        Ok(rows.map(|(row, samples)| figure(row.name, row.unit, row.alone, samples)).collect())
    }
}

impl Effort {
    pub fn on_heddle(self, tools: &Tools, measure: fn(&Round) -> Result<Samples>) -> Result<Samples> {
        let (round, mut all) = (Round { tools, boot: heddle::boot, size: self.size }, Samples::new());
        for _ in 0..self.rounds {
            pool(&mut all, measure(&round)?);
        }
        Ok(all)
    }
}

fn pool(all: &mut Samples, more: Samples) {
    all.resize(more.len(), Vec::new());
    all.iter_mut().zip(more).for_each(|(row, more)| row.extend(more));
}
