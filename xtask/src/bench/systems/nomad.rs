//! Nomad: one server with Raft on disk, and clients that run `raw_exec`, without task logs or deployments.

use std::{
    path,
    process::Command,
    sync::atomic::{AtomicUsize, Ordering},
    time::SystemTime,
};

use anyhow::{Context, Result, ensure};
use integration_tests::programs;
use serde_json::{Value, json};
use ureq::Agent;

use super::{Client, NODES, System, promptly, site, timed};
use crate::{
    bench::{probe::Job, rig::Tools},
    conda, output,
};

const HOST: &str = "127.0.0.1";
/// Where the command line looks.
const PORT: u16 = 4646;
const TASK_MHZ: u32 = 100;
const TASK_MB: u32 = 64;

/// Its HTTP API, on a connection that is kept.
struct Nomad(Agent);

/// Gives its version.
pub fn provide() -> Result<String> {
    conda::provide("nomad", "1.11.3", "nomad")?;
    Ok(output(nomad().arg("version"))?.lines().take(1).collect())
}

pub fn boot(_: &Tools, slots: u32) -> Result<Box<dyn System>> {
    let api = Nomad::new();
    start_agent("server", PORT, json!({ "server": { "enabled": true, "bootstrap_expect": 1 } }))?;
    // A leader gets its first key last. A node that is refused before then waits long to try again.
    promptly("a leader", || api.get("operator/keyring/keys?stale").is_ok_and(|keys| keys[0].is_object()))?;
    let role = json!({
        "client": {
            "enabled": true,
            "servers": [format!("{HOST}:{}", PORT + 1)],
            "network_interface": "lo",
            "cpu_total_compute": TASK_MHZ * slots,
            "memory_total_mb": TASK_MB * slots,
            "gc_max_allocs": 10_000,
            "options": {
                "fingerprint.denylist": "env_aws,env_gce,env_azure,env_digitalocean,consul,vault",
                "driver.allowlist": "raw_exec",
            },
        },
        "plugin": { "raw_exec": { "config": { "enabled": true } } },
    });
    for (node, port) in NODES.into_iter().zip([PORT + 10, PORT + 20]) {
        start_agent(node, port, role.clone())?;
    }
    promptly("the nodes", || {
        NODES.iter().all(|name| api.node(name).is_ok_and(|it| it["Status"] == "ready"))
    })?;
    Ok(Box::new(api))
}

impl System for Nomad {
    /// The command line cannot wait for a job, so this follows it with blocking queries.
    fn run(&self, job: &Job) -> Result<SystemTime> {
        let (name, spec) = describe(job, "batch");
        let (began, mut index) = (submit(&spec)?, 0);
        loop {
            let summary = self.get(&format!("job/{name}/summary?index={index}"))?;
            let counts = &summary["Summary"]["probes"];
            ensure!(counts["Failed"] == 0, "a task of {name} has failed");
            if counts["Complete"] == job.tasks {
                return Ok(began);
            }
            index = summary["ModifyIndex"].as_u64().context("a summary has no index")?;
        }
    }

    fn start(&self, job: &Job) -> Result<SystemTime> {
        let (_, mut spec) = describe(job, "service");
        let group = &mut spec["Job"]["TaskGroups"][0];
        group["RestartPolicy"] = json!({ "Attempts": 100, "Delay": 0 });
        group["Update"] = json!({ "MaxParallel": 0 });
        group["Migrate"] =
            json!({ "MaxParallel": job.tasks, "HealthCheck": "task_states", "MinHealthyTime": 0 });
        submit(&spec)
    }

    fn client(&self) -> Result<Box<dyn Client>> {
        Ok(Box::new(Self::new()))
    }

    fn drain(&self, node: &str) -> Result<SystemTime> {
        self.set_drain(node, "-enable")
    }

    fn undrain(&self, node: &str) -> Result<()> {
        self.set_drain(node, "-disable").map(drop)
    }
}

impl Client for Nomad {
    fn submit(&mut self, job: &Job, copies: usize) -> Result<SystemTime> {
        let specs = Vec::from_iter((0..copies).map(|_| describe(job, "batch").1));
        let began = SystemTime::now();
        for spec in specs {
            self.0.post(url("jobs")).send_json(spec)?.body_mut().read_to_vec()?;
        }
        Ok(began)
    }
}

impl Nomad {
    fn new() -> Self {
        Self(Agent::config_builder().proxy(None).build().into())
    }

    fn get(&self, path: &str) -> Result<Value> {
        Ok(self.0.get(url(path)).call()?.body_mut().read_json()?)
    }

    fn node(&self, name: &str) -> Result<Value> {
        let nodes: Vec<Value> = serde_json::from_value(self.get("nodes")?)?;
        nodes.into_iter().find(|node| node["Name"] == name).context("there is no such node")
    }

    fn set_drain(&self, name: &str, flag: &str) -> Result<SystemTime> {
        let node = self.node(name)?;
        timed(nomad().args(["node", "drain", flag, "-yes", node["ID"].as_str().context("a node has no id")?]))
    }
}

fn nomad() -> Command {
    let mut command = site::command(programs("nomad").join("bin/nomad"));
    // Or it would ask its makers for news.
    command.env("CHECKPOINT_DISABLE", "1");
    command
}

fn url(path: &str) -> String {
    format!("http://{HOST}:{PORT}/v1/{path}")
}

fn start_agent(name: &str, port: u16, role: Value) -> Result<()> {
    let common = json!({
        "name": name,
        "data_dir": path::absolute(name)?,
        "bind_addr": HOST,
        "advertise": { "http": HOST, "rpc": HOST, "serf": HOST },
        "ports": { "http": port, "rpc": port + 1, "serf": port + 2 },
        "log_level": "WARN",
        "disable_update_check": true,
        "consul": { "auto_advertise": false, "server_auto_join": false, "client_auto_join": false },
        "vault": { "enabled": false },
    });
    let mut agent = nomad();
    agent.arg("agent");
    for (part, settings) in [("common", common), ("role", role)] {
        agent.arg("-config").arg(site::write(&format!("{name}-{part}.json"), settings.to_string())?);
    }
    site::spawn(name, &mut agent)
}

/// Gives a new name, and the job of that name.
fn describe(job: &Job, kind: &str) -> (String, Value) {
    static JOBS: AtomicUsize = AtomicUsize::new(0);
    let name = format!("job-{}", JOBS.fetch_add(1, Ordering::Relaxed));
    let [program, arguments @ ..] = &job.command;
    let task = json!({
        "Name": "probe",
        "Driver": "raw_exec",
        "Config": { "command": program, "args": arguments },
        "Resources": { "CPU": TASK_MHZ, "MemoryMB": TASK_MB },
        "LogConfig": { "Disabled": true },
    });
    let group =
        json!({ "Name": "probes", "Count": job.tasks, "EphemeralDisk": { "SizeMB": 110 }, "Tasks": [task] });
    let spec = json!({ "Job": { "ID": name, "Type": kind, "TaskGroups": [group] } });
    (name, spec)
}

fn submit(spec: &Value) -> Result<SystemTime> {
    timed(nomad().args(["job", "run", "-detach", "-json"]).arg(site::write("job.json", spec.to_string())?))
}
