//! A cluster that remembers many finished jobs.
//!
//! Half of them are YARN applications, which were killed while they waited for an unmanaged master. Each of the others ran
//! one task, which wrote a line, and one in ten of those shipped a file.

use std::time::Instant;

use anyhow::{Result, ensure};
use nix::sys::signal::Signal;

use super::{
    Due::{Level, Proportional},
    Row, Trial,
    trial::millis_since,
};
use crate::bench::rig::Tools;

pub fn measure(tools: &Tools, jobs: usize) -> Result<Vec<Row>> {
    let mut trial = Trial::new(tools, 16, &["--keep-jobs", &(2 * jobs).to_string()], &[])?;
    trial.rig.cluster.write("job.toml", "name = 'latest'\ncommand = ['echo', 'hello']");
    let half = jobs / 2;
    trial.once(Proportional, &[&format!("yarn fill {half}"), &format!("crate fill {half} job.toml")])?;
    trial.sample(
        Level,
        &[
            "heddle submit job.toml --wait",
            "heddle rerun latest --wait",
            "heddle list",
            "heddle list --all --limit 100",
            "heddle list --state failed",
            "heddle status latest",
            "heddle logs latest",
            "heddle why latest",
            "heddle events latest",
            "crate run job.toml",
            "crate rerun latest",
            "crate status latest",
            "crate logs latest",
            "crate why latest",
            "GET /api/v1/jobs",
            "GET /api/v1/jobs/latest",
            "GET /api/v1/jobs/latest/logs",
            "GET /api/v1/jobs/latest/why",
            "GET /api/v1/events",
            "GET /",
            "GET /jobs",
            "GET /jobs?state=failed",
            "GET /jobs/latest",
            "GET /events",
            "GET /metrics",
            "yarn submit default",
            "yarn getApplications running",
            "yarn getApplications 100",
            "GET /ws/v1/cluster/apps?states=RUNNING",
            "GET /ws/v1/cluster/apps?limit=100",
            "heddle purge latest",
        ],
    )?;
    trial.note_peak_memory(Proportional)?;
    trial.sample(
        Proportional,
        &[
            "heddle list --all",
            "heddle list --all --json",
            "heddle list --all --search no-such-job",
            "heddle events",
            "crate list",
            "yarn getApplications",
            "GET /ws/v1/cluster/apps",
            "GET /ws/v1/cluster/metrics",
            "GET /ws/v1/cluster/appstatistics",
        ],
    )?;
    trial.note_peak_memory(Proportional)?;
    trial.once(Proportional, &["heddle backup backup", "crate backup backup", "POST /api/v1/backup"])?;
    trial.note_peak_memory(Proportional)?;

    trial.rig.cluster.stop_daemon("rm", Signal::SIGKILL);
    let began = Instant::now();
    trial.rig.cluster.start_daemon("rm");
    trial.call("heddle list")?;
    trial.note("the resource manager's start, to its first answer (ms)", Proportional, millis_since(began));
    let counts = trial.rig.cluster.http().get("/api/v1/overview").json()["jobs"].take();
    let has_half = |state: &str| counts[state].as_u64() >= Some(half as u64);
    ensure!(has_half("succeeded") && has_half("killed"), "jobs were lost: {counts}");
    trial.once(Proportional, &["heddle purge --all"])?;
    Ok(trial.rows)
}
