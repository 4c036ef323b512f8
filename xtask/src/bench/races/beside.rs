//! `cargo xtask bench --peers`: every system in every race, and one table.

use std::{collections::BTreeMap, fs, path::Path};

use anyhow::Result;

use super::{Effort, Entry, Race, chart, pool, rounds::Samples, sandbox, standing::Standing};
use crate::bench::{
    all_met, median,
    rig::Tools,
    systems::{Entrant, provide_peers},
};

pub fn run(races: &[&Race], tools: &Tools, chart: Option<&Path>) -> Result<()> {
    sandbox::provide()?;
    let versions = provide_peers()?.join(", ");
    println!("Medians, beside {versions}.\nCgroups are hidden from all but the second column.\n");
    println!("{}", Standing::heading());
    let mut standings = Vec::new();
    for race in races {
        let samples = measure(race, tools)?;
        for (number, row) in race.rows.iter().enumerate() {
            let medians = samples.iter().map(|(&entrant, rows)| (entrant, median(&rows[number]))).collect();
            let standing = Standing::new(row, medians, standings.last())?;
            println!("{standing}");
            standings.push(standing);
        }
    }
    println!("\nRounds, each on a fresh cluster, and their sizes:");
    races.iter().for_each(|race| println!("{}", footnote(race)));
    if let Some(file) = chart {
        fs::write(file, chart::draw(&standings, &versions))?;
    }
    all_met(standings.iter().filter(|standing| !standing.is_met()).count())
}

/// They take turns, and another goes first in each round, so that a drift in the machine's speed falls on all.
fn measure(race: &Race, tools: &Tools) -> Result<BTreeMap<Entrant, Samples>> {
    let mut field = Vec::from_iter(Entrant::all().filter_map(|it| Some((it, race.effort_of(it)?))));
    let mut samples = BTreeMap::new();
    for round in 0..race.effort.rounds {
        for &(entrant, effort) in field.iter().filter(|(_, effort)| round < effort.rounds) {
            pool(samples.entry(entrant).or_default(), sandbox::run(race, entrant, effort.size, tools)?);
        }
        field.rotate_left(1);
    }
    Ok(samples)
}

fn footnote(race: &Race) -> String {
    let describe = |Effort { rounds, size }| format!("{rounds} x {size}");
    let exceptions = race.exceptions.iter().map(|&(entrant, entry)| match entry {
        Entry::Reduced(effort) => format!("; {} only {}", entrant.name(), describe(effort)),
        Entry::Unable(reason) => format!("; {} {reason}", entrant.name()),
    });
    format!("{}: {} {}{}", race.name, describe(race.effort), race.counts, String::from_iter(exceptions))
}
