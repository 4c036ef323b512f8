//! What can be done to a service. Updates and restarts take one task at a time, with no `min_uptime` to wait out.

use anyhow::Result;
use serde_json::Value;

use super::{
    Due::{Level, Proportional},
    Row, Trial,
};
use crate::bench::rig::{Tools, settle};

pub fn measure(tools: &Tools, tasks: usize) -> Result<Vec<Row>> {
    let mut trial = Trial::new(tools, tasks as u32, &[], &[])?;
    // A new command is swapped in place. A new size takes a new container.
    for (file, version, memory) in [("first", 1, 64), ("command", 2, 64), ("size", 1, 96)] {
        let keys = format!("name = 'web'\nkind = 'service'\ntasks = {tasks}\nmin_uptime = '0s'");
        let task = format!("memory = '{memory}MiB'\ncommand = 'echo {version}; exec sleep infinity'");
        trial.rig.cluster.write(format!("{file}.toml"), format!("{keys}\n{task}"));
    }
    trial.once(Proportional, &["heddle apply first.toml --wait"])?;
    trial.sample(
        Level,
        &["heddle status web", "crate status web", "GET /jobs/web", "heddle why web", "GET /metrics"],
    )?;
    trial.sample(
        Proportional,
        &[
            "heddle status web --json",
            "crate tasks web",
            "GET /api/v1/jobs/web?usage=true",
            "heddle logs web",
            "crate logs web",
            "GET /api/v1/jobs/web/logs",
        ],
    )?;
    trial.once(
        Proportional,
        &[
            "heddle apply command.toml --wait",
            "heddle rollback web --wait",
            "heddle apply size.toml --wait",
            "heddle restart web --wait",
            "heddle pause web",
            "heddle resume web",
            "heddle scale web 1 --wait",
            &format!("heddle scale web {tasks} --wait"),
            "heddle kill web",
            "crate apply first.toml",
            "crate apply command.toml",
            "crate rollback web",
            "crate restart web",
            "crate pause web",
            "crate resume web",
            "crate scale web 1",
            &format!("crate scale web {tasks}"),
            "crate kill web",
        ],
    )?;
    for line in [
        "POST /api/v1/apply first.toml",
        "POST /api/v1/apply command.toml",
        "POST /api/v1/jobs/web/rollback",
        "POST /api/v1/jobs/web/restart {}",
        "POST /api/v1/jobs/web/pause",
        "POST /api/v1/jobs/web/resume",
        r#"POST /api/v1/jobs/web/scale {"tasks":1}"#,
        &format!(r#"POST /api/v1/jobs/web/scale {{"tasks":{tasks}}}"#),
        "POST /api/v1/jobs/web/kill",
    ] {
        settle();
        let time = trial.call_until(line, "web", is_at_rest)?;
        trial.note(&format!("{line} (ms)"), Proportional, time);
    }
    trial.note_peak_memory(Proportional)?;
    Ok(trial.rows)
}

fn is_at_rest(job: &Value) -> bool {
    let role = &job["roles"][0];
    let is_up = job["paused"] == true || role["ready"].as_u64() >= role["tasks"].as_u64();
    job["state"] == "killed" || (job["state"] == "running" && job["rollout"]["state"] == "complete" && is_up)
}
