//! The jobs that a trial runs, and the clients that keep them coming.

use std::{
    fs,
    os::unix::process::ExitStatusExt,
    path::PathBuf,
    process::{Command, Stdio},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use anyhow::{Context, bail};
use serde_json::Value;

use super::{
    NODE_MILLICPUS, NODE_PORTS, NODES,
    daemons::Daemons,
    journal::{Fact, Journal},
    processes::{Kind, Process},
    witness,
};

const PORT: &str = "ports.main = 'auto'";

/// Jobs that run from start to finish.
pub const SERVICES: [Job; 5] = [
    Job { tasks: 4, keys: PORT, ..Job::service("web") },
    Job { tasks: 3, is_stateful: true, ..Job::service("rooted") },
    Job { tasks: 2, is_stateful: true, keys: "affinity_wait = '0s'", ..Job::service("roaming") },
    Job { tasks: 2, is_stateful: true, standbys: 1, keys: PORT, ..Job::service("mirrored") },
    Job { tasks: 3, is_gang: true, keys: PORT, ..Job::service("ring") },
];

/// Each has a client that submits it again and again. Together they want more room than there is.
const RECURRING: [Job; 5] = [
    Job { tasks: 30, millicpus: 1000, lasts: Some(1000), ..Job::service("array") },
    // So that many faults land on a launch or an exit.
    Job { tasks: 100, lasts: Some(40), keys: "parallel = 3", ..Job::service("swarm") },
    Job { tasks: 8, lasts: Some(200), keys: "parallel = 2\nports.main = 'auto'", ..Job::service("quick") },
    Job { tasks: 3, millicpus: 500, lasts: Some(1500), is_gang: true, keys: PORT, ..Job::service("gang") },
    Job { tasks: 2, keys: PORT, ..Job::service("brief") },
];

#[derive(Clone, Copy)]
pub struct Job {
    pub name: &'static str,
    pub tasks: u32,
    pub standbys: u32,
    millicpus: u64,
    /// The longest that a task takes, in milliseconds. Without it, this is a service.
    lasts: Option<u64>,
    is_stateful: bool,
    is_gang: bool,
    keys: &'static str,
}

impl Job {
    const fn service(name: &'static str) -> Self {
        Self {
            name,
            tasks: 1,
            standbys: 0,
            millicpus: 250,
            lasts: None,
            is_stateful: false,
            is_gang: false,
            keys: "",
        }
    }
}

/// A user of the command line, who tries again when that is killed or finds no cluster.
#[derive(Clone)]
pub struct Workload {
    pub heddle: PathBuf,
    pub credentials: PathBuf,
    /// It holds the journal, the witness and the job files.
    pub folder: PathBuf,
    pub journal: Arc<Journal>,
    pub is_over: Arc<AtomicBool>,
}

impl Workload {
    pub const JOURNAL: &str = "journal";

    pub fn start_services(&self) -> anyhow::Result<()> {
        SERVICES.iter().try_for_each(|job| self.submit(job, job.name, "").map(drop))
    }

    pub fn start_clients(&self) -> Vec<JoinHandle<()>> {
        RECURRING.into_iter().map(|job| self.in_background(move |workload| workload.repeat(&job))).collect()
    }

    /// Whatever goes wrong is a breach.
    pub fn in_background(
        &self,
        work: impl FnOnce(&Self) -> anyhow::Result<()> + Send + 'static,
    ) -> JoinHandle<()> {
        let workload = self.clone();
        thread::spawn(move || {
            if let Err(error) = work(&workload) {
                workload.journal.note(Fact::Breach(format!("{error:#}")));
            }
        })
    }

    pub fn kill_services(&self) -> anyhow::Result<()> {
        SERVICES.iter().try_for_each(|job| self.kill(job.name))
    }

    /// Runs a task on each node that needs every one of its CPUs and ports, and so shows that none has leaked.
    pub fn fill_nodes(&self) -> anyhow::Result<()> {
        let job = Job {
            tasks: NODES.len() as u32,
            millicpus: NODE_MILLICPUS,
            lasts: Some(0),
            ..Job::service("filler")
        };
        let ports = String::from_iter((0..NODE_PORTS).map(|port| format!("ports.p{port} = 'auto'\n")));
        let id = self.submit(&job, job.name, &format!("nodes = {NODES:?}\n{ports}"))?;
        self.follow(job.name, &id)
    }

    /// What Heddle says of every active job, to explain a failure.
    pub fn describe(&self) -> anyhow::Result<String> {
        let mut text = self.heddle(&["nodes"])?;
        for job in serde_json::from_str::<Vec<Value>>(&self.heddle(&["list", "--json"])?)? {
            let id = job["id"].as_str().unwrap_or_default();
            text += &(self.heddle(&["status", id])? + &self.heddle(&["why", id])?);
        }
        Ok(text + &self.heddle(&["events"])?)
    }

    fn repeat(&self, job: &Job) -> anyhow::Result<()> {
        let name = |round| format!("{}-{round}", job.name);
        for round in (0..).take_while(|_| !self.is_over.load(Ordering::Relaxed)) {
            let id = self.submit(job, &name(round), "")?;
            // An earlier job's key, which many faults have passed over.
            self.submit(job, &name(fastrand::u32(..=round)), "")?;
            if job.lasts.is_some() {
                self.follow(&name(round), &id)?;
            } else {
                thread::sleep(Duration::from_millis(fastrand::u64(..3000)));
                self.kill(&name(round))?;
            }
        }
        Ok(())
    }

    fn submit(&self, job: &Job, name: &str, more_keys: &str) -> anyhow::Result<String> {
        let Job { tasks, standbys, millicpus, lasts, is_stateful, is_gang, keys, .. } = *job;
        let path = |name: &str| self.folder.join(name).display().to_string();
        let mut command =
            vec![path(witness::PROGRAM), "chaos-task".into(), path(Self::JOURNAL), millicpus.to_string()];
        command.extend(lasts.map(|lasts| format!("--lasts={lasts}")));
        command.extend(is_stateful.then(|| witness::STATEFUL_FLAG.into()));
        command.extend(is_gang.then(|| "--gang".into()));
        let (kind, cpus) = (if lasts.is_some() { "batch" } else { "service" }, millicpus as f64 / 1000.0);
        let standbys = if standbys > 0 { format!("standbys = {standbys}") } else { String::new() };
        let file = path(&format!("{name}.toml"));
        let text = format!(
            "name = '{name}'\nkind = '{kind}'\ncommand = {command:?}\ntasks = {tasks}\ncpus = {cpus}\n\
             stateful = {is_stateful}\ngang = {is_gang}\n{standbys}\n{keys}\n{more_keys}\n\
             retry = {{ count = -1, max_backoff = '200ms' }}\nmaster.attempts = 1000000\n"
        );
        fs::write(&file, text)?;
        let id = self.heddle(&["submit", &file, "--key", name])?.trim().to_owned();
        let tasks = if lasts.is_some() { tasks } else { 0 };
        self.journal.note(Fact::Submitted { job: name.into(), id: id.clone(), tasks });
        Ok(id)
    }

    /// Notes each task that Heddle calls finished, until the job has ended.
    fn follow(&self, name: &str, id: &str) -> anyhow::Result<()> {
        loop {
            let status: Value = serde_json::from_str(&self.heddle(&["status", id, "--json"])?)?;
            let tasks = status["tasks"].as_array().context("a status has no tasks")?.iter();
            let succeeded = tasks.filter(|task| task["state"] == "succeeded");
            let tasks = succeeded.filter_map(|task| task["index"].as_u64()?.try_into().ok()).collect();
            self.journal.note(Fact::Reported { job: name.into(), tasks });
            match status["state"].as_str() {
                Some("succeeded") => return Ok(()),
                Some("pending" | "running") => thread::sleep(Duration::from_millis(400)),
                _ => bail!("{name} has ended as {}: {}", status["state"], status["diagnostics"]),
            }
        }
    }

    fn kill(&self, name: &str) -> anyhow::Result<()> {
        self.heddle(&["kill", name])?;
        let is_its = |task: &Process| task.variable("HEDDLE_JOB_NAME").is_some_and(|job| job == name);
        let left = Daemons::processes(Kind::Task).into_iter().filter(is_its);
        left.for_each(|task| self.journal.note(Fact::Outlived(task.id)));
        Ok(())
    }

    fn heddle(&self, arguments: &[&str]) -> anyhow::Result<String> {
        loop {
            let mut heddle = Command::new(&self.heddle);
            heddle.env_clear().env("HOME", &self.folder).env("HEDDLE_CONFIG", &self.credentials);
            let ended = heddle.args(arguments).stdin(Stdio::null()).output()?;
            let complaint = String::from_utf8_lossy(&ended.stderr);
            if ended.status.success() {
                return Ok(String::from_utf8(ended.stdout)?);
            } else if ended.status.signal() != Some(9) && !complaint.contains("cannot reach") {
                bail!("`heddle {}` failed: {complaint}", arguments.join(" "));
            }
            thread::sleep(Duration::from_millis(100));
        }
    }
}
