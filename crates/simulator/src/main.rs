//! `cargo xtask sim`.

use std::{
    io::{self, BufWriter, Write},
    num::NonZero,
    ops::Range,
    process::ExitCode,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    thread,
    time::Instant,
};

use clap::Parser;
use heddle_simulator::{Tally, Violation, replay_command, run};

/// Runs the daemons' rules under seeded faults, and checks the promises after each step.
#[derive(Parser)]
#[command(bin_name = "cargo xtask sim")]
struct Options {
    /// Run this seed alone, and print its trace
    #[arg(long, value_name = "N", conflicts_with_all = ["seeds", "from"])]
    seed: Option<u64>,
    /// How many seeds to run
    #[arg(long, value_name = "N", default_value_t = 2000)]
    seeds: u64,
    /// The first of them
    #[arg(long, value_name = "N", default_value_t = 0)]
    from: u64,
    /// Stop after so many have failed
    #[arg(long, value_name = "N", default_value = "10")]
    failures: NonZero<u64>,
}

fn main() -> ExitCode {
    let Options { seed, seeds, from, failures } = Options::parse();
    let passed = match seed {
        Some(seed) => replay(seed),
        None => search(from..from.saturating_add(seeds), failures.get()),
    };
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn replay(seed: u64) -> bool {
    let mut out = BufWriter::new(io::stdout().lock());
    // A closed pipe is no error.
    let outcome = run(seed, Some(&mut |line| drop(writeln!(out, "{line}"))));
    drop(out);
    outcome.inspect(|tally| eprintln!("no violation: {tally}")).inspect_err(|it| report(seed, it)).is_ok()
}

fn search(seeds: Range<u64>, most_failures: u64) -> bool {
    let (next, failures, began) = (AtomicU64::new(seeds.start), AtomicU64::new(0), Instant::now());
    let work = || {
        let mut total = Tally::default();
        while failures.load(Relaxed) < most_failures
            && let seed = next.fetch_add(1, Relaxed)
            && seed < seeds.end
        {
            match run(seed, None) {
                Ok(tally) => total += tally,
                Err(violation) => {
                    failures.fetch_add(1, Relaxed);
                    report(seed, &violation);
                }
            }
        }
        total
    };
    let mut total = Tally::default();
    thread::scope(|scope| {
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        for worker in Vec::from_iter((0..cores).map(|_| scope.spawn(work))) {
            total += worker.join().expect("a seed's panic is caught");
        }
    });
    let (failures, seconds) = (failures.into_inner(), began.elapsed().as_secs_f64());
    eprintln!("{} seeds passed and {failures} failed, in {seconds:.1} s\n{total}", total.seeds);
    failures == 0
}

fn report(seed: u64, violation: &Violation) {
    eprintln!("seed {seed}: {violation}\n  replay: {}", replay_command(seed));
}
