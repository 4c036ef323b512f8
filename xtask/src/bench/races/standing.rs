//! How Heddle stands against the best peer in one row of the table.

use std::{collections::BTreeMap, fmt};

use anyhow::{Context, Result};

use super::{Lead, Row};
use crate::bench::{Target, rounded, systems::Entrant};

pub(super) struct Standing {
    pub row: &'static Row,
    pub medians: BTreeMap<Entrant, f64>,
    pub best_peer: Entrant,
    target: Target,
}

impl Standing {
    pub fn new(row: &'static Row, medians: BTreeMap<Entrant, f64>, above: Option<&Self>) -> Result<Self> {
        let peers = medians.iter().filter(|(entrant, _)| entrant.is_peer());
        let best_peer = peers.max_by(|(_, one), (_, other)| row.merit(**one).total_cmp(&row.merit(**other)));
        let (&best_peer, &best) = best_peer.context("no peer took part")?;
        let target = match row.lead {
            Lead::Times(times) => row.better_than(best, times),
            Lead::TimesAndAtLeast(times, floor) => Target::AtLeast(floor.max(best * times)),
            Lead::TimesRowAbove(times) => row.better_than(above.context("no row is above")?.best(), times),
        };
        Ok(Self { row, medians, best_peer, target })
    }

    pub fn heading() -> String {
        let names = String::from_iter(Entrant::all().map(|entrant| format!("{:>13}", entrant.name())));
        format!("{:<46}{names}{:>8}  target", "", "lead")
    }

    pub fn own(&self) -> f64 {
        self.medians[&Entrant::Heddle]
    }

    pub fn best(&self) -> f64 {
        self.medians[&self.best_peer]
    }

    /// How many times better than the best peer Heddle is.
    pub fn lead(&self) -> f64 {
        self.row.merit(self.own()) / self.row.merit(self.best())
    }

    pub fn is_met(&self) -> bool {
        self.target.is_met(self.own())
    }
}

impl fmt::Display for Standing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:<46}", format!("{} ({})", self.row.name, self.row.unit))?;
        for entrant in Entrant::all() {
            write!(f, "{:>13}", self.medians.get(&entrant).map_or("-".into(), |&median| rounded(median)))?;
        }
        let lead = match self.row.lead {
            Lead::Times(times) => format!("{times}x"),
            Lead::TimesAndAtLeast(times, floor) => format!("{times}x and {floor}"),
            Lead::TimesRowAbove(times) => format!("{times}x the best above"),
        };
        write!(f, "{:>7.2}x  {lead}, so {}", self.lead(), self.target.verdict(self.own()))
    }
}

impl Row {
    /// Greater is better.
    fn merit(&self, value: f64) -> f64 {
        if self.is_rate() { value } else { value.recip() }
    }

    fn better_than(&self, value: f64, times: f64) -> Target {
        if self.is_rate() { Target::AtLeast(value * times) } else { Target::AtMost(value / times) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::races::ALL;

    fn standing(
        race: &str,
        row: usize,
        [heddle, slurm, nomad]: [f64; 3],
        above: Option<&Standing>,
    ) -> Standing {
        let row = &ALL.iter().find(|it| it.name == race).unwrap().rows[row];
        // The best figure of all is Heddle's other one, which must not count as a peer's.
        let confined = if row.is_rate() { 1e9 } else { 1e-9 };
        let medians = Entrant::all().zip([heddle, confined, slurm]).chain([(Entrant::Nomad, nomad)]);
        Standing::new(row, medians.collect(), above).unwrap()
    }

    #[test]
    fn heddle_is_held_against_the_best_peer() {
        let cases = [
            ("wide", [100.0, 200.0, 900.0], 2.0, true),
            ("wide", [200.0, 900.0, 200.0], 1.0, false),
            ("churn", [2000.0, 10.0, 1000.0], 2.0, true),
            ("churn", [1500.0, 1000.0, 10.0], 1.5, false),
            ("jobs", [400.0, 100.0, 10.0], 4.0, false),
            ("jobs", [500.0, 100.0, 10.0], 5.0, true),
        ];
        for (race, medians, lead, is_met) in cases {
            let standing = standing(race, 0, medians, None);
            assert_eq!((standing.lead(), standing.is_met()), (lead, is_met), "{standing}");
        }
    }

    #[test]
    fn an_open_connection_is_held_against_a_new_one() {
        let above = standing("client", 0, [4.0, 6.0, 90.0], None);
        let is_met = |heddle| standing("client", 1, [heddle, 2.0, 90.0], Some(&above)).is_met();
        assert_eq!([3.0, 3.1].map(is_met), [true, false]);
    }
}
