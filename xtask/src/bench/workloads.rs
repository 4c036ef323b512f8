//! What is measured. Each time runs from just before the command line is started to a probe's own stamp.

use std::{
    thread,
    time::{Duration, SystemTime},
};

use anyhow::Result;
use integration_tests::signal;
use nix::sys::signal::Signal;

use super::{
    Figure,
    Target::{self, AtLeast, AtMost, Unset},
    rig::{Rig, Tools, cpu_time, memory_mib, millis, settle},
};

type Workload = fn(&Tools) -> Result<Vec<Figure>>;

pub const ALL: &[(&str, Workload)] = &[
    ("latency", latency),
    ("wide", wide),
    ("churn", churn),
    ("restart", restart),
    ("drain", drain),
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

fn latency(tools: &Tools) -> Result<Vec<Figure>> {
    let rig = tools.rig(128)?;
    let runs = repeat(21, || {
        settle();
        let (began, ended) = rig.run_batch(1)?;
        Ok((millis(began, rig.stamps(1)?[0].at), millis(began, ended)))
    });
    let (started, ended): (Vec<_>, Vec<_>) = runs?.into_iter().unzip();
    Ok(vec![
        figure("`heddle run` to first instruction", "ms", AtMost(12.5), started),
        figure("`heddle run` to its own exit", "ms", Unset, ended),
    ])
}

fn wide(tools: &Tools) -> Result<Vec<Figure>> {
    let start = |tasks: usize| {
        let rig = tools.rig(tasks as u32 * 16 / 25)?;
        let began = rig.start_service(tasks)?;
        Ok(millis(began, rig.stamps(tasks)?[tasks - 1].at))
    };
    Ok(vec![
        figure("200 tasks started", "ms", AtMost(220.0), repeat(5, || start(200))?),
        figure("2,000 tasks started", "ms", Unset, repeat(3, || start(2000))?),
    ])
}

pub fn churn_rate(rig: &Rig, tasks: usize) -> Result<f64> {
    let (began, ended) = rig.run_batch(tasks)?;
    rig.stamps(tasks)?;
    Ok(tasks as f64 * 1000.0 / millis(began, ended))
}

fn churn(tools: &Tools) -> Result<Vec<Figure>> {
    let rate = |tasks| churn_rate(&tools.rig(16)?, tasks);
    Ok(vec![
        figure("1,000 short tasks, to completion", "a second", AtLeast(1200.0), repeat(5, || rate(1000))?),
        figure("10,000 short tasks, to completion", "a second", AtLeast(1200.0), repeat(3, || rate(10_000))?),
    ])
}

fn restart(tools: &Tools) -> Result<Vec<Figure>> {
    const TASKS: usize = 11;
    let crash = |keys: &str| {
        let rig = tools.rig(128)?;
        rig.start_service_with(TASKS, keys)?;
        // Each task is killed once, so none backs off.
        let restarts = (TASKS..).zip(rig.stamps(TASKS)?).map(|(started, victim)| {
            settle();
            let killed = SystemTime::now();
            signal(victim.pid, Signal::SIGKILL);
            Ok(millis(killed, rig.stamps(started + 1)?[started].at))
        });
        restarts.collect::<Result<Vec<_>>>()
    };
    Ok(vec![
        figure("crash to restart", "ms", AtMost(7.5), crash("")?),
        figure("the same for a stateful task", "ms", AtMost(7.5), crash("stateful = true")?),
    ])
}

fn drain(tools: &Tools) -> Result<Vec<Figure>> {
    let drain = |tasks: usize| {
        let rig = tools.rig(tasks.max(128) as u32)?;
        // So that the tasks and their master are all on one node.
        rig.time(&["drain", "n2", "--wait"])?;
        rig.start_service(tasks)?;
        rig.stamps(tasks)?;
        rig.time(&["undrain", "n2"])?;
        settle();
        let (began, reported) = rig.time(&["drain", "n1", "--wait"])?;
        Ok(millis(began, reported.max(rig.stamps(tasks)?[tasks - 1].at)))
    };
    Ok(vec![
        figure("ten service tasks drained", "ms", AtMost(92.0), repeat(7, || drain(10))?),
        figure("1,000 service tasks drained", "ms", Unset, repeat(3, || drain(1000))?),
    ])
}

fn idle(tools: &Tools) -> Result<Vec<Figure>> {
    const SPAN: Duration = Duration::from_secs(20);
    let rig = tools.rig(128)?;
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
