//! Packages on their way to a task, and a log on its way back.

use std::{fs, process::Command, time::Instant};

use anyhow::{Context, Result, ensure};
use integration_tests::scratch;

use super::{
    Due::{Level, Proportional},
    Row, Trial,
    trial::millis_since,
};
use crate::{
    bench::{median, rig::Tools, workloads::repeat},
    succeed,
};

const FILES_IN_A_FOLDER: usize = 100;

pub fn large_package(tools: &Tools, megabytes: usize) -> Result<Vec<Row>> {
    const FILES: usize = 20;
    ship(tools, FILES, megabytes * 1_000_000 / FILES)
}

pub fn many_files(tools: &Tools, files: usize) -> Result<Vec<Row>> {
    ship(tools, files, 1000)
}

/// Each time runs until a task has found the last file, and has ended. Each interface has a cluster with empty caches.
fn ship(tools: &Tools, files: usize, size: usize) -> Result<Vec<Row>> {
    let (source, content) = (scratch(), vec![1; size]);
    let (folder, archive) = (source.path().join("package"), source.path().join("package.tar"));
    let name = |number: usize| format!("{}/{number}", number / FILES_IN_A_FOLDER);
    for path in (0..files).map(|number| folder.join(name(number))) {
        fs::create_dir_all(path.parent().context("it has no folder")?)?;
        fs::write(path, &content)?;
    }
    succeed(Command::new("tar").arg("cf").arg(&archive).arg("-C").arg(&folder).arg("."))?;
    let (last, mut rows) = (name(files - 1), Vec::new());
    let job = format!("name = 'shipped'\ncommand = ['test', '-s', '{last}']\n");
    let through_yarn = format!("yarn run {} {last}", archive.display());

    for interface in ["heddle", "crate", "HTTP", "yarn"] {
        let mut trial = Trial::new(tools, 4, &[], &[])?;
        // So that a second run finds the first one's cache.
        trial.call("heddle drain n2 --wait")?;
        trial.rig.cluster.write("job.toml", format!("{job}package = {folder:?}"));
        let run = |line| trial.call(line);
        let post = |line| trial.call_until(line, "shipped", |job| job["state"] == "succeeded");
        let (first, again): (_, &dyn Fn() -> Result<f64>) = match interface {
            "heddle" => (run("heddle submit job.toml --wait")?, &|| run("heddle rerun shipped --wait")),
            "crate" => (run("crate run job.toml")?, &|| run("crate rerun shipped")),
            "yarn" => (run(&through_yarn)?, &|| run(&through_yarn)),
            _ => {
                let (bytes, began) = (fs::read(&archive)?, Instant::now());
                let source = trial.http.send("POST", "/api/v1/uploads", &bytes).json()["source"].take();
                trial.rig.cluster.write("job.toml", format!("{job}package = {source}"));
                post("POST /api/v1/jobs job.toml")?;
                (millis_since(began), &|| post("POST /api/v1/jobs/shipped/rerun {}"))
            }
        };
        let again = median(&repeat(5, again)?);
        trial.note(&format!("{interface}: ship it and run (ms)"), Proportional, first);
        trial.note(&format!("{interface}: run again, from the cache (ms)"), Level, again);
        trial.note_peak_memory(Level)?;
        rows.append(&mut trial.rows);
    }
    Ok(rows)
}

/// The log has lines of 100 bytes, and the nodes' limits are raised to keep all of it.
pub fn log(tools: &Tools, megabytes: usize) -> Result<Vec<Row>> {
    let limit = format!("{megabytes}MiB");
    let mut trial = Trial::new(tools, 4, &[], &["--log-limit", &limit, "--log-total-limit", "1TiB"])?;
    let bytes = megabytes * 1_000_000;
    trial.rig.cluster.write("talk.sh", format!("yes {} | head -c {bytes}", "x".repeat(99)));
    trial.once(
        Proportional,
        &[
            "heddle run --name talker -- sh talk.sh",
            "heddle logs talker --task 0",
            "heddle logs talker",
            "crate logs talker",
            "GET /api/v1/jobs/talker/logs?task=0",
            "GET /api/v1/jobs/talker/logs",
            "GET /jobs/talker/logs/download?task=0",
        ],
    )?;
    let tail = trial.http.get("/api/v1/jobs/talker/logs?task=0&tail=100").body;
    ensure!(tail.len() == 100 * 100, "a tail of 100 lines has {} bytes", tail.len());
    trial.sample(
        Level,
        &[
            "heddle logs talker --tail 100",
            "crate tail talker",
            "GET /api/v1/jobs/talker/logs?tail=100",
            "GET /jobs/talker/logs",
        ],
    )?;
    trial.note_peak_memory(Level)?;
    Ok(trial.rows)
}
