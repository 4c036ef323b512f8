//! What a node costs: its cgroups, its memory for each task, and its recovery.

use std::time::SystemTime;

use anyhow::{Result, ensure};
use nix::sys::signal::Signal;

use super::{
    Figure,
    Target::{AtLeast, AtMost, Unset},
    rig::{Rig, Tools, anonymous_kib, millis, settle},
    workloads::{churn_rate, figure, repeat},
};

pub fn cgroups(tools: &Tools) -> Result<Vec<Figure>> {
    if tools.rig(1)?.cluster.node("n1")["enforcement"] == "watch" {
        println!("SKIPPED the cost of cgroups: this account cannot make any");
        return Ok(Vec::new());
    }
    // In turn, so that a drift in the machine's speed falls on both.
    let pairs = repeat(5, || {
        Ok((churn_rate(&tools.rig(16)?, 3000)?, churn_rate(&tools.rig_with(16, &["--watch-limits"])?, 3000)?))
    })?;
    Ok(vec![
        figure(
            "3,000 short tasks, without cgroups",
            "a second",
            Unset,
            Vec::from_iter(pairs.iter().map(|pair| pair.1)),
        ),
        figure(
            "the same with cgroups",
            "% of that",
            AtLeast(70.0),
            Vec::from_iter(pairs.iter().map(|(on, off)| on / off * 100.0)),
        ),
    ])
}

pub fn thousand_tasks(tools: &Tools) -> Result<Vec<Figure>> {
    const TASKS: usize = 1000;
    let mut rig = tools.rig(TASKS as u32)?;
    let daemons = |rig: &Rig| anonymous_kib(&rig.node_processes("n1")?[..2]);
    let idle = daemons(&rig)?;
    rig.start_service(2 * TASKS)?;
    rig.stamps(2 * TASKS)?;
    // Until the node has stored them all.
    (0..4).for_each(|_| settle());
    let each = (daemons(&rig)? - idle) / TASKS as f64;

    let mut recover = |keeper_too: bool| {
        let keeper = rig.cluster.keeper("n1").filter(|_| keeper_too);
        rig.cluster.stop_daemon("n1", Signal::SIGKILL);
        keeper.into_iter().for_each(|keeper| integration_tests::signal(keeper, Signal::SIGKILL));
        settle();
        let began = SystemTime::now();
        rig.cluster.start_daemon("n1");
        let took = millis(began, SystemTime::now());
        ensure!(rig.cluster.node("n1")["containers"].as_u64() >= Some(TASKS as u64), "containers were lost");
        Ok(took)
    };
    let [manager, both] =
        [false, true].map(|keeper_too| (0..5).map(|_| recover(keeper_too)).collect::<Result<Vec<_>>>());
    // None was started again.
    rig.stamps(2 * TASKS)?;
    Ok(vec![
        figure("node manager and keeper, each running task", "KiB", AtMost(8.0), [each]),
        figure("node of 1,000 tasks back after kill -9", "ms", AtMost(500.0), manager?),
        figure("the same, with its keeper killed too", "ms", AtMost(500.0), both?),
    ])
}
