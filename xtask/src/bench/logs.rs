//! How fast logs get from a task to the command line, and what that costs the daemons in memory.

use std::fs;

use anyhow::{Context, Result};

use super::{
    Figure,
    Target::{AtLeast, AtMost},
    rig::{Rig, Tools, millis},
    workloads::{figure, repeat},
};

/// Many times the cap on a log, so that it is being cut while it is read.
const STREAMED_MB: u32 = 1000;
/// Within the cap.
const STORED_MB: u32 = 60;

pub fn logs(tools: &Tools) -> Result<Vec<Figure>> {
    let rig = tools.rig(4)?;
    let daemons = ["rm", "n1", "n2"].map(|name| rig.cluster.daemon(name).pid());
    let before = peak_mib(&daemons)?;
    let streamed = repeat(5, || run(&rig, "streamed", STREAMED_MB))?;
    run(&rig, "stored", STORED_MB)?;
    let stored = repeat(5, || rate(&rig, STORED_MB, &["logs", "stored", "--task", "0"]))?;
    Ok(vec![
        figure("1 GB from a task through `heddle run`", "MB/s", AtLeast(500.0), streamed),
        figure("a 60 MB log through `heddle logs`", "MB/s", AtLeast(500.0), stored),
        figure("growth of three daemons' peak memory", "MiB", AtMost(32.0), [peak_mib(&daemons)? - before]),
    ])
}

fn run(rig: &Rig, name: &str, megabytes: u32) -> Result<f64> {
    let count = format!("count={megabytes}");
    rate(
        rig,
        megabytes,
        &["run", "--name", name, "--", "dd", "if=/dev/zero", "bs=1MB", &count, "status=none"],
    )
}

fn rate(rig: &Rig, megabytes: u32, arguments: &[&str]) -> Result<f64> {
    let (began, ended) = rig.time(arguments)?;
    Ok(f64::from(megabytes) * 1000.0 / millis(began, ended))
}

pub fn peak_mib(pids: &[i32]) -> Result<f64> {
    let kib = |pid: &i32| {
        let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no VmHWM")?;
        anyhow::Ok(line.trim_end_matches("kB").trim().parse::<f64>()?)
    };
    Ok(pids.iter().map(kib).sum::<Result<f64>>()? / 1024.0)
}
