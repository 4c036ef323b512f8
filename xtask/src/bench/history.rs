//! What finished jobs cost the resource manager. Each is a `heddle run` of its own, with a command of its own.

use std::{os::unix::fs::MetadataExt, process::Stdio, time::SystemTime};

use anyhow::{Result, ensure};
use integration_tests::until;
use nix::sys::signal::Signal;
use walkdir::WalkDir;

use super::{
    Figure,
    Target::{AtMost, Unset},
    rig::{Rig, Tools, anonymous_kib, in_parallel, millis, settle},
    workloads::figure,
};
use crate::output;

const JOBS: usize = 10_000;
/// How much larger than in the second round a measure may be in the fifth, and count as level.
const LEVEL: f64 = 1.25;

pub fn recovery(tools: &Tools) -> Result<Vec<Figure>> {
    let mut rig = tools.rig(128)?;
    run_jobs(&rig, 0)?;
    let mut restart = || {
        let (began, answered) = restart_manager(&mut rig)?;
        rig.run_batch(1)?;
        let started = rig.stamps(1)?[0].at;
        Ok((millis(began, answered), millis(began, started)))
    };
    let (answered, started): (Vec<_>, Vec<_>) = (0..5).map(|_| restart()).collect::<Result<_>>()?;
    let stored = rig.cluster.heddle(["list", "--state", "succeeded", "--json"]).json();
    ensure!(stored.as_array().map_or(0, Vec::len) >= JOBS, "jobs were lost");
    Ok(vec![
        figure("10,000 stored jobs: start to first answer", "ms", AtMost(1000.0), answered),
        figure("the same, to a new job's first instruction", "ms", AtMost(1000.0), started),
    ])
}

pub fn rounds(tools: &Tools) -> Result<Vec<Figure>> {
    let mut rig = tools.rig(128)?;
    // The rounds take less time than keys are kept for by default, so those could not level off.
    rig.cluster.daemon_command("rm").args(["--keep-keys", "5s"]);
    restart_manager(&mut rig)?;
    let (mut memory, mut disk, mut restarts) = (Vec::new(), Vec::new(), Vec::new());
    // A restart would hide what memory is not given back, so that has five rounds to itself.
    for round in 0..10 {
        run_jobs(&rig, round)?;
        if round < 5 {
            memory.push(anonymous_kib(&[rig.cluster.daemon("rm").pid()])? / 1024.0);
        } else {
            disk.push(disk_mib(&rig, "rm")?);
            let times = (0..3).map(|_| restart_manager(&mut rig).map(|(began, ended)| millis(began, ended)));
            restarts.push(times.collect::<Result<Vec<_>>>()?.into_iter().fold(f64::MAX, f64::min));
        }
        rig.time(&["purge", "--all"])?;
    }
    let growth = |samples: &[f64]| [samples[4] / samples[1]];
    Ok(vec![
        figure("rounds of 10,000 jobs, purged: memory", "MiB", Unset, &*memory),
        figure("the fifth round against the second", "times", AtMost(LEVEL), growth(&memory)),
        figure("the store on disk", "MiB", Unset, &*disk),
        figure("the fifth round against the second", "times", AtMost(LEVEL), growth(&disk)),
        figure("start to first answer", "ms", Unset, &*restarts),
        figure("the fifth round against the second", "times", AtMost(LEVEL), growth(&restarts)),
    ])
}

pub fn run_jobs(rig: &Rig, round: usize) -> Result<()> {
    let run = |job| {
        let mut heddle = rig.cluster.command("heddle");
        heddle.args(["run", "--memory", "64MiB", "--", "true", &format!("{round}-{job}")]);
        output(heddle.stdout(Stdio::null())).map(drop)
    };
    in_parallel(JOBS, run)
}

/// After `kill -9`. Gives when it was started, and when it had answered a request.
fn restart_manager(rig: &mut Rig) -> Result<(SystemTime, SystemTime)> {
    let is_connected = |rig: &Rig, node| rig.cluster.node(node)["connected"] == true;
    until("the nodes", || is_connected(rig, "n1") && is_connected(rig, "n2"));
    rig.cluster.stop_daemon("rm", Signal::SIGKILL);
    settle();
    let began = SystemTime::now();
    rig.cluster.start_daemon("rm");
    Ok((began, rig.time(&["list", "--json"])?.1))
}

/// What a daemon's store takes.
pub fn disk_mib(rig: &Rig, daemon: &str) -> Result<f64> {
    let files = WalkDir::new(rig.cluster.path(daemon).join("store")).into_iter();
    let blocks = files.map(|file| Ok(file?.metadata()?.blocks())).sum::<Result<u64>>()?;
    Ok(blocks as f64 / 2048.0)
}
