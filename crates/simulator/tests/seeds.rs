//! The quick, fixed set of seeds. `cargo xtask sim` runs many more.

use std::hash::{DefaultHasher, Hash, Hasher};

use heddle_simulator::{Tally, replay_command, run};

const SEEDS: u64 = 600;

#[test]
fn the_promises_hold() {
    let mut total = Tally::default();
    for seed in 0..SEEDS {
        total += run(seed, None).unwrap_or_else(|violation| panic!("{violation}\n{}", replay_command(seed)));
    }
    let Tally { faults, nodes_lost, strict_runs, preemptions, moves, takeovers, deposed_updates, .. } = total;
    let counts = [faults, nodes_lost, strict_runs, preemptions, moves, takeovers, deposed_updates];
    assert!(counts.iter().all(|&count| count > 10), "{total}");
}

#[test]
fn one_seed_gives_one_trace() {
    let trace = |seed| {
        let mut hasher = DefaultHasher::new();
        let outcome = run(seed, Some(&mut |line| line.hash(&mut hasher)));
        assert_eq!(outcome, run(seed, None), "tracing changes nothing");
        hasher.finish()
    };
    assert_eq!([0, 1, 2].map(trace), [0, 1, 2].map(trace));
    assert_ne!(trace(0), trace(1));
}
