//! Heddle, with its default settings.

use std::time::SystemTime;

use anyhow::Result;
use integration_tests::Cluster;
use serde_json::Value;

use super::{Client, NODES, System, answer, promptly, submitter::Submitter, timed};
use crate::{
    bench::{probe::Job, rig::Tools},
    cargo, succeed,
};

pub fn build_submitter() -> Result<()> {
    // With `heddle`, so that the libraries have the features with which the programs were built.
    succeed(&mut cargo("build --release --locked --quiet -p heddle -p submitter --bin submitter"))
}

pub fn boot(tools: &Tools, slots: u32) -> Result<Box<dyn System>> {
    let mut cluster = Cluster::without_daemons(tools.programs.clone());
    cluster.define_manager("rm", &[]);
    cluster.spawn_daemon("rm");
    promptly("the resource manager", || cluster.path("rm/join.toml").exists())?;
    for node in NODES {
        define_node(&mut cluster, node, slots, &[]);
        cluster.spawn_daemon(node);
    }
    promptly("the nodes", || {
        let listed = answer(cluster.command("heddle").args(["nodes", "--json"]));
        let nodes: Vec<Value> = serde_json::from_str(&listed).unwrap_or_default();
        nodes.iter().filter(|node| node["connected"] == true).count() == NODES.len()
    })?;
    Ok(Box::new(cluster))
}

pub fn define_node(cluster: &mut Cluster, name: &str, slots: u32, flags: &[&str]) {
    let (cpus, memory) = (slots.to_string(), format!("{slots}GiB"));
    cluster.define_node(name, &[&["--cpus", &cpus, "--memory", &memory], flags].concat());
}

/// Submits a job named `service`, with more lines for its job file.
pub fn serve_with(cluster: &Cluster, Job { command, tasks }: &Job, keys: &str) -> Result<SystemTime> {
    let job = format!(
        "name = 'service'\nkind = 'service'\ntasks = {tasks}\nmemory = '64MiB'\nworkdir = '.'\ncommand = {command:?}\n{keys}"
    );
    cluster.write("service.toml", job);
    timed(cluster.command("heddle").args(["submit", "service.toml"]))
}

impl System for Cluster {
    fn run(&self, job: &Job) -> Result<SystemTime> {
        let flags = ["--tasks", &job.tasks.to_string(), "--memory", "64MiB"];
        timed(self.command("heddle").arg("run").args(flags).arg("--").args(&job.command))
    }

    fn start(&self, job: &Job) -> Result<SystemTime> {
        serve_with(self, job, "")
    }

    fn client(&self) -> Result<Box<dyn Client>> {
        Submitter::start(&mut self.command("submitter"))
    }

    fn drain(&self, node: &str) -> Result<SystemTime> {
        timed(self.command("heddle").args(["drain", node, "--wait"]))
    }

    fn undrain(&self, node: &str) -> Result<()> {
        timed(self.command("heddle").args(["undrain", node])).map(drop)
    }
}
