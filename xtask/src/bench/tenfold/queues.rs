//! A full cluster with many queues. Every tenth is the parent of the next nine, and in each of those a job waits.

use std::{thread, time::Duration};

use anyhow::Result;

use super::{
    Due::{Level, Proportional},
    Row, Trial,
};
use crate::bench::rig::{Tools, cpu_time};

const FAMILY: usize = 10;
const WATCHED: Duration = Duration::from_secs(3);

pub fn measure(tools: &Tools, count: usize) -> Result<Vec<Row>> {
    let mut trial = Trial::new(tools, 128, &[], &[])?;
    let name = |number: usize| match (number / FAMILY, number % FAMILY) {
        (team, 0) => format!("team{team}"),
        (team, child) => format!("team{team}.q{child}"),
    };
    let (cluster, names) = (&trial.rig.cluster, Vec::from_iter((0..count).map(name)));
    // Each differs from the one before, so that applying it is a change.
    for (file, weight) in [("a", 1), ("b", 2)] {
        let table = |name| format!("[queue.{name}]\nweight = {weight}\nmax = '50%'\n");
        let tables = String::from_iter(names.iter().map(table));
        cluster.write(format!("{file}.toml"), format!("reserve_after = '100ms'\n[queue.default]\n{tables}"));
    }
    trial.call("heddle queues apply a.toml")?;
    cluster.submit("full", "tasks = 2\ncpus = 120\ncommand = ['sleep', 'infinity']");
    cluster.pids("full");
    for queue in names.iter().filter(|name| name.contains('.')) {
        cluster.submit(queue, &format!("queue = '{queue}'\ntasks = 10\ncpus = 10\ncommand = ['true']"));
    }
    cluster.write("job.toml", "name = 'small'\nqueue = 'team0.q1'\ncpus = 0.1\ncommand = ['true']");

    let manager = [cluster.daemon("rm").pid()];
    let before = cpu_time(&manager)?;
    thread::sleep(WATCHED);
    let busy = (cpu_time(&manager)? - before).div_duration_f64(WATCHED) * 100.0;
    trial.note("the resource manager, while they wait (% of a core)", Proportional, busy);
    trial.sample(
        Level,
        &[
            "heddle submit job.toml --wait",
            "crate run job.toml",
            "yarn submit root.team0.q1",
            "heddle why team0.q1",
        ],
    )?;
    trial.sample_until("POST /api/v1/jobs job.toml", "small", |job| job["state"] == "succeeded")?;
    trial.sample(
        Proportional,
        &[
            "heddle queues",
            "crate queues",
            "GET /api/v1/queues",
            "GET /",
            "GET /queues",
            "GET /metrics",
            "yarn getQueueInfo root",
            "yarn getQueueUserAcls",
            "GET /ws/v1/cluster/scheduler",
        ],
    )?;
    trial.once(
        Proportional,
        &["heddle queues apply b.toml", "crate queues a.toml", "PUT /api/v1/queues b.toml"],
    )?;
    trial.note_peak_memory(Proportional)?;
    Ok(trial.rows)
}
