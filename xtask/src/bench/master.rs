//! What a master costs: its memory, its recovery, and its work for each event.

use std::{
    process::Command,
    thread,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result};
use integration_tests::signal;
use nix::sys::signal::Signal;

use super::{
    Figure,
    Target::{AtMost, Unset},
    probe::Stamp,
    rig::{Rig, Tools, cpu_time, millis, private_mib, settle},
    workloads::{figure, repeat},
};
use crate::{cargo, output, succeed};

pub fn master(tools: &Tools) -> Result<Vec<Figure>> {
    succeed(&mut cargo("build --release --locked --quiet -p heddle --example master_load"))?;
    // In turn, so that a drift in the machine's speed falls on both.
    let (few, many): (Vec<_>, Vec<_>) =
        repeat(3, || Ok((process_cost(tools, 1000)?, process_cost(tools, 100_000)?)))?.into_iter().unzip();
    let growth: Vec<_> = few.iter().zip(&many).map(|(few, many)| many / few).collect();
    Ok(vec![
        figure("master of 200 tasks, private memory", "MiB", AtMost(4.0), repeat(3, || memory(tools))?),
        figure("master of 1,000 tasks back after kill -9", "ms", AtMost(100.0), recovery(tools)?),
        figure("master's CPU for a crash, among 1,000 tasks", "µs", Unset, few),
        figure("the same among 100,000", "times that", AtMost(1.2), growth),
        figure(
            "its rules for an event, with 1,000 running",
            "µs",
            Unset,
            repeat(5, || rules_cost(tools, 1000))?,
        ),
        figure("the same with 100,000 running", "µs", Unset, repeat(5, || rules_cost(tools, 100_000))?),
    ])
}

fn master_pid(rig: &Rig) -> Result<i32> {
    Ok(rig.cluster.status("service")["master"]["pid"].as_i64().context("the job has no master")? as i32)
}

fn memory(tools: &Tools) -> Result<f64> {
    let rig = tools.rig(128)?;
    rig.start_service(200)?;
    rig.stamps(200)?;
    settle();
    private_mib(master_pid(&rig)?)
}

/// A task is killed with the master. The next master is in control once it has replaced that one, and no other.
fn recovery(tools: &Tools) -> Result<Vec<f64>> {
    const TASKS: usize = 1000;
    let rig = tools.rig(TASKS as u32)?;
    rig.start_service_with(TASKS, "master.attempts = 100")?;
    let recover = |(started, victim): (usize, Stamp)| {
        let master = master_pid(&rig)?;
        settle();
        let killed = SystemTime::now();
        [master, victim.pid].into_iter().for_each(|pid| signal(pid, Signal::SIGKILL));
        Ok(millis(killed, rig.stamps(started + 1)?[started].at))
    };
    (TASKS..).zip(rig.stamps(TASKS)?).take(9).map(recover).collect()
}

/// The real master of a stateful service, of which 200 tasks fit and are crashed one by one. The rest wait.
fn process_cost(tools: &Tools, tasks: usize) -> Result<f64> {
    const RUNNING: usize = 200;
    let rig = tools.rig(RUNNING as u32 / 2)?;
    rig.start_service_with(tasks, "stateful = true")?;
    let (victims, master) = (rig.stamps(RUNNING)?, [master_pid(&rig)?]);
    // Until the timers that the start set have fired.
    thread::sleep(Duration::from_secs(7));
    let before = cpu_time(&master)?;
    // At a fixed pace, since events that arrive together share their costs.
    for victim in victims {
        signal(victim.pid, Signal::SIGKILL);
        thread::sleep(Duration::from_millis(15));
    }
    rig.stamps(2 * RUNNING)?;
    // Each restart sets a timer too.
    thread::sleep(Duration::from_millis(1200));
    Ok((cpu_time(&master)? - before).as_secs_f64() * 1e6 / RUNNING as f64)
}

fn rules_cost(tools: &Tools, tasks: u32) -> Result<f64> {
    let mut load = Command::new(tools.programs.join("examples/master_load"));
    Ok(output(load.arg(tasks.to_string()))?.trim().parse::<f64>()? / 1000.0)
}
