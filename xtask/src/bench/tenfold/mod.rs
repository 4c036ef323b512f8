//! Each feature through each interface, on a usual input and on one ten times as large. `BENCH_FRACTION=0.1` shrinks both.
//!
//! Each workload prints a table of its own, and is judged by the worst growth in it.

mod history;
mod queues;
mod service;
mod transfers;
mod trial;

use anyhow::Result;

use self::trial::{Due, Row, Trial};
use super::{Figure, Target::AtMost, rig::Tools, rounded, scale::sized, workloads::figure};
use crate::{cargo, succeed};

const FACTOR: usize = 10;
/// How many times its due a cost may grow. The times of a few milliseconds vary by half from one cluster to the next.
const TARGET: f64 = 2.0;

pub fn package(tools: &Tools) -> Result<Vec<Figure>> {
    compare(tools, 2000, "MB in a package", transfers::large_package)
}

pub fn files(tools: &Tools) -> Result<Vec<Figure>> {
    compare(tools, 100_000, "files in a package", transfers::many_files)
}

pub fn log(tools: &Tools) -> Result<Vec<Figure>> {
    compare(tools, 5000, "MB in a log", transfers::log)
}

pub fn service(tools: &Tools) -> Result<Vec<Figure>> {
    compare(tools, 1000, "tasks in a service", service::measure)
}

pub fn history(tools: &Tools) -> Result<Vec<Figure>> {
    compare(tools, 100_000, "finished jobs", history::measure)
}

pub fn queues(tools: &Tools) -> Result<Vec<Figure>> {
    compare(tools, 500, "queues", queues::measure)
}

fn compare(
    tools: &Tools,
    size: usize,
    what: &str,
    measure: fn(&Tools, usize) -> Result<Vec<Row>>,
) -> Result<Vec<Figure>> {
    // With `heddle`, so that the libraries have the features with which the programs were built.
    let programs = "-p heddle -p submitter -p yarn-player --bin errand --bin yarn-errand";
    succeed(&mut cargo(&format!("build --release --locked --quiet {programs}")))?;
    let usual = (sized(size)? / FACTOR).max(1);
    let (small, large) = (measure(tools, usual)?, measure(tools, usual * FACTOR)?);
    println!("\n{what:<72}{usual:>10}{:>10}  growth", usual * FACTOR);
    let mut worst = 0.0_f64;
    for (small, large) in small.iter().zip(&large) {
        let (growth, basis) = match large.due {
            Due::Level => (large.cost / small.cost, "in all"),
            Due::Proportional => (large.cost / small.cost / FACTOR as f64, "for each"),
        };
        let verdict = if growth > TARGET { ": MISSED" } else { "" };
        let [small, cost] = [small.cost, large.cost].map(rounded);
        println!("  {:<70}{small:>10}{cost:>10}  {growth:.2} {basis}{verdict}", large.name);
        worst = worst.max(growth);
    }
    Ok(vec![figure("the worst growth of those", "times", AtMost(TARGET), [worst])])
}
