//! What is measured of Heddle only. Each time runs from just before the command line is started to a probe's own stamp.

use std::{thread, time::Duration};

use anyhow::Result;
use integration_tests::until;

use super::{
    Figure,
    Target::{self, AtLeast, AtMost, Unset},
    races::{Effort, rounds},
    rig::{Rig, Tools, cpu_time, memory_mib, millis},
    systems::NODES,
};

type Workload = fn(&Tools) -> Result<Vec<Figure>>;

pub const ALL: &[(&str, Workload)] = &[
    ("large", large),
    ("stateful", stateful),
    ("master", super::master::master),
    ("scheduler", super::scheduler::throughput),
    ("idle", idle),
    ("cgroups", super::node::cgroups),
    ("node", super::node::thousand_tasks),
    ("logs", super::logs::logs),
    ("packages", super::packages::cached_package),
    ("recovery", super::history::recovery),
    ("silence", super::silence::silent_node),
    ("failover", super::failover::failover),
    ("etcd", super::failover::churn),
    ("web", super::web::web),
    ("rounds", super::history::rounds),
    ("yarn", super::yarn::yarn),
    ("scale", super::scale::scale),
    ("million", super::scale::million),
    ("tenfold-package", super::tenfold::package),
    ("tenfold-files", super::tenfold::files),
    ("tenfold-log", super::tenfold::log),
    ("tenfold-service", super::tenfold::service),
    ("tenfold-history", super::tenfold::history),
    ("tenfold-queues", super::tenfold::queues),
];

pub fn figure(
    name: &'static str,
    unit: &'static str,
    target: Target,
    samples: impl Into<Vec<f64>>,
) -> Figure {
    Figure { name, unit, samples: samples.into(), target }
}

pub fn repeat<T>(times: usize, measure: impl Fn() -> Result<T>) -> Result<Vec<T>> {
    (0..times).map(|_| measure()).collect()
}

pub fn churn_rate(rig: &Rig, tasks: usize) -> Result<f64> {
    let (began, ended) = rig.run_batch(tasks)?;
    rig.stamps(tasks)?;
    Ok(tasks as f64 * 1000.0 / millis(began, ended))
}

/// Three of the races, at sizes that would take the peers too long.
fn large(tools: &Tools) -> Result<Vec<Figure>> {
    let measure = |round, size| Effort { rounds: 3, size }.on_heddle(tools, round).map(|rows| rows.concat());
    Ok(vec![
        figure("2,000 tasks started", "ms", Unset, measure(rounds::wide, 2000)?),
        figure("10,000 short tasks", "a second", AtLeast(1200.0), measure(rounds::churn, 10_000)?),
        figure("1,000 tasks drained", "ms", Unset, measure(rounds::drain, 1000)?),
    ])
}

fn stateful(tools: &Tools) -> Result<Vec<Figure>> {
    const TASKS: usize = 11;
    let rig = tools.rig(128)?;
    rig.start_service_with(TASKS, "stateful = true")?;
    let restarts = rounds::crash_each(&rig.probe, TASKS)?;
    Ok(vec![figure("crash to restart, of a stateful task", "ms", AtMost(7.5), restarts)])
}

fn idle(tools: &Tools) -> Result<Vec<Figure>> {
    const SPAN: Duration = Duration::from_secs(20);
    let rig = tools.rig(128)?;
    let has_only_a_spare = |node| rig.cluster.masters_on(node).len() <= 1;
    until("the first job's master to go", || NODES.into_iter().all(has_only_a_spare));
    let processes = rig.processes()?;
    let before = cpu_time(&processes)?;
    thread::sleep(SPAN);
    let busy = (cpu_time(&processes)? - before).div_duration_f64(SPAN) * 100.0;
    Ok(vec![
        figure("idle resource manager", "MiB", AtMost(10.0), [memory_mib(&processes[..1])?]),
        figure(
            "idle node, with keeper and spare master",
            "MiB",
            AtMost(10.0),
            [memory_mib(&rig.node_processes("n1")?)?],
        ),
        figure("idle cluster of two nodes", "% of a core", AtMost(0.2), [busy]),
    ])
}
