//! The workloads that other schedulers can run too.

pub mod beside;
mod chart;
mod list;
pub mod rounds;
pub mod sandbox;
mod standing;

use anyhow::Result;

pub use self::list::ALL;
use self::rounds::{Round, Samples};
use super::{
    Figure, Target,
    rig::Tools,
    systems::{Entrant, heddle},
    workloads::figure,
};

/// The one unit in which more is better.
const RATE: &str = "a second";

pub struct Race {
    pub name: &'static str,
    round: fn(&Round) -> Result<Samples>,
    effort: Effort,
    /// What its size is a number of.
    counts: &'static str,
    exceptions: &'static [(Entrant, Entry)],
    rows: &'static [Row],
}

#[derive(Clone, Copy)]
pub struct Effort {
    pub rounds: usize,
    pub size: usize,
}

#[derive(Clone, Copy)]
enum Entry {
    /// For a peer that is known to be over ten times worse than the best system.
    Reduced(Effort),
    Unable(&'static str),
}

struct Row {
    name: &'static str,
    unit: &'static str,
    lead: Lead,
    /// For Heddle by itself, with cgroups if the account can make them.
    alone: Target,
}

/// How much better than the best peer Heddle must be.
#[derive(Clone, Copy)]
enum Lead {
    Times(f64),
    TimesAndAtLeast(f64, f64),
    TimesRowAbove(f64),
}

impl Race {
    /// Measures Heddle by itself.
    pub fn alone(&self, tools: &Tools) -> Result<Vec<Figure>> {
        let rows = self.rows.iter().zip(self.effort.on_heddle(tools, self.round)?);
        Ok(rows.map(|(row, samples)| figure(row.name, row.unit, row.alone, samples)).collect())
    }

    fn effort_of(&self, entrant: Entrant) -> Option<Effort> {
        match self.exceptions.iter().find(|(excepted, _)| *excepted == entrant) {
            None => Some(self.effort),
            Some((_, Entry::Reduced(effort))) => Some(*effort),
            Some((_, Entry::Unable(_))) => None,
        }
    }
}

impl Row {
    fn is_rate(&self) -> bool {
        self.unit == RATE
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
