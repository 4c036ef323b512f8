//! One resource manager under a large cluster's load, and one very long job. `BENCH_FRACTION=0.1` runs a tenth of either.

use std::{
    collections::BTreeMap,
    env,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use integration_tests::programs;

use super::{
    Figure,
    Target::{AtLeast, AtMost, Unset},
    history::disk_mib,
    rig::{Rig, Tools, anonymous_kib},
    systems::NODES,
    workloads::figure,
};
use crate::{cargo, output, succeed};

const BETWEEN_LOOKS: Duration = Duration::from_millis(250);
/// How much larger a measure may be in the second half of a job than in the first, and count as level.
const LEVEL: f64 = 1.25;

/// What there is at the end of a tenth of a job.
struct Tenth {
    rate: f64,
    memory_mib: f64,
    stores_mib: f64,
}

/// The nodes and masters are played by `crowd`, and their containers are imaginary.
pub fn scale(tools: &Tools) -> Result<Vec<Figure>> {
    let (nodes, jobs) = (sized(10_000)?, sized(1000)?);
    println!("{nodes} played nodes, and {jobs} jobs of 1,000 imaginary containers");
    // With `heddle`, so that the libraries have the features with which the programs were built.
    succeed(&mut cargo("build --release --locked --quiet -p heddle -p crowd --bin crowd"))?;
    let mut crowd = Command::new(programs("release").join("crowd"));
    crowd.arg(&tools.programs).args([
        format!("--nodes={nodes}"),
        format!("--jobs={jobs}"),
        "--tasks=1000".into(),
    ]);
    let measured: BTreeMap<String, Vec<f64>> = serde_json::from_str(&output(&mut crowd)?)?;
    let of = |key: &str| measured.get(key).cloned().with_context(|| format!("`crowd` gave no {key}"));
    Ok(vec![
        figure("resource manager with its nodes connected", "MiB", Unset, of("connected_mib")?),
        figure("all containers placed and reported running", "s", AtMost(60.0), of("placing_s")?),
        figure("its peak memory", "MiB", AtMost(1024.0), of("loaded_mib")?),
        figure("with that held, a new job's start", "ms", Unset, of("starts_ms")?),
        figure("the 99th percentile", "ms", AtMost(50.0), [percentile_99(of("starts_ms")?)]),
        figure("the report behind /metrics", "ms", Unset, of("report_ms")?),
        figure("kill -9 to whole again", "s", AtMost(30.0), of("recovery_s")?),
        figure("the successor's peak memory", "MiB", Unset, of("recovered_mib")?),
        figure("declared lost so far", "nodes", AtMost(0.0), of("nodes_lost")?),
        figure("a tenth of the nodes cut off, to tasks replaced", "s", Unset, of("replacing_s")?),
        figure("meanwhile, a new job's start", "ms", Unset, of("starts_in_loss_ms")?),
        figure("the 99th percentile", "ms", AtMost(50.0), [percentile_99(of("starts_in_loss_ms")?)]),
    ])
}

/// All of this one is real.
pub fn million(tools: &Tools) -> Result<Vec<Figure>> {
    let (rig, tasks) = (tools.rig(128)?, sized(1_000_000)?);
    let command = rig.probe.short(tasks).command;
    let job =
        rig.cluster.submit("million", &format!("tasks = {tasks}\nmemory = '64MiB'\ncommand = {command:?}"));
    let (mut tenths, mut last) = (Vec::new(), (Instant::now(), 0));
    println!("{tasks} short tasks");
    for tenth in 1..=10 {
        let done = until_succeeded(&rig, &job, tasks * tenth / 10)?;
        let rate = (done - last.1) as f64 / last.0.elapsed().as_secs_f64();
        last = (Instant::now(), done);
        let memory_mib = anonymous_kib(&rig.processes()?)? / 1024.0;
        let stores_mib =
            NODES.into_iter().chain(["rm"]).map(|daemon| disk_mib(&rig, daemon)).sum::<Result<_>>()?;
        println!(
            "{tenth:>4}/10: {rate:.0} a second, daemons {memory_mib:.1} MiB, stores {stores_mib:.1} MiB"
        );
        tenths.push(Tenth { rate, memory_mib, stores_mib });
    }
    rig.cluster.status_when(&job, |status| status["state"] == "succeeded");
    let all = |measure: fn(&Tenth) -> f64| Vec::from_iter(tenths.iter().map(measure));
    let (rates, memory, stores) = (all(|it| it.rate), all(|it| it.memory_mib), all(|it| it.stores_mib));
    let growth =
        |samples: &[f64], of_half: fn(&[f64]) -> f64| [of_half(&samples[5..]) / of_half(&samples[..5])];
    let (sum, most) =
        (|half: &[f64]| half.iter().sum(), |half: &[f64]| half.iter().copied().fold(0.0, f64::max));
    Ok(vec![
        figure("short tasks of one job, in each tenth", "a second", Unset, &*rates),
        figure("the second half against the first", "times", AtLeast(0.9), growth(&rates, sum)),
        figure("memory of all daemons and masters", "MiB", Unset, &*memory),
        figure("the second half against the first", "times", AtMost(LEVEL), growth(&memory, most)),
        figure("all stores on disk", "MiB", Unset, &*stores),
        figure("the second half against the first", "times", AtMost(LEVEL), growth(&stores, most)),
    ])
}

/// Waits for at least so many tasks, and gives how many there are.
fn until_succeeded(rig: &Rig, job: &str, tasks: usize) -> Result<usize> {
    loop {
        thread::sleep(BETWEEN_LOOKS);
        let status = rig.cluster.status(job);
        let succeeded = status["counts"]["succeeded"].as_u64().unwrap_or(0) as usize;
        if succeeded >= tasks {
            return Ok(succeeded);
        }
        ensure!(status["finished_at"].is_null(), "the job has ended early: {}", status["diagnostics"]);
    }
}

pub fn sized(whole: usize) -> Result<usize> {
    let fraction = env::var("BENCH_FRACTION").map_or(Ok(1.0), |text| text.parse::<f64>());
    let fraction =
        fraction.ok().filter(|&it| it >= 0.01).context("BENCH_FRACTION is a number from 0.01 up")?;
    Ok((whole as f64 * fraction).round() as usize)
}

fn percentile_99(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[(samples.len() * 99).div_ceil(100) - 1]
}
