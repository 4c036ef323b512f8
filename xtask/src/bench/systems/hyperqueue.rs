//! HyperQueue, through the Python API that PyPI has. That has no command line, and keeps no journal.

use std::{path::Path, process::Command, time::SystemTime};

use anyhow::Result;
use integration_tests::{programs, repository};

use super::{Client, NODES, System, promptly, site, submitter::Submitter};
use crate::{
    bench::{probe::Job, rig::Tools},
    python::Environment,
};

const VERSION: &str = "0.27.0";
const ENVIRONMENT: &str = "hyperqueue";

struct HyperQueue;

/// Gives its version.
pub fn provide() -> Result<String> {
    Environment::provide_in(ENVIRONMENT, &format!("hyperqueue=={VERSION}\n"), "")?;
    Ok(format!("HyperQueue {VERSION}"))
}

pub fn boot(_: &Tools, slots: u32) -> Result<Box<dyn System>> {
    let is_ready = |name| Path::new(name).join("ready").exists();
    site::spawn("server", &mut driver("server"))?;
    promptly("the server", || is_ready("server"))?;
    for node in NODES {
        site::spawn(node, driver("worker").args([node, &slots.to_string()]))?;
    }
    promptly("the workers", || NODES.into_iter().all(is_ready))?;
    Ok(Box::new(HyperQueue))
}

impl System for HyperQueue {
    fn run(&self, job: &Job) -> Result<SystemTime> {
        Submitter::start(&mut driver("run"))?.submit(job, 1)
    }

    fn start(&self, job: &Job) -> Result<SystemTime> {
        self.client()?.submit(job, 1)
    }

    fn client(&self) -> Result<Box<dyn Client>> {
        Submitter::start(&mut driver("submit"))
    }
}

fn driver(part: &str) -> Command {
    let mut python = site::command(programs(ENVIRONMENT).join("bin/python"));
    python.arg(repository().join("xtask/src/bench/systems/drive_hyperqueue.py")).arg(part);
    // Or a wait would draw a bar.
    python.env("TQDM_DISABLE", "1");
    python
}
