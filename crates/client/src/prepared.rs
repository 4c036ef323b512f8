//! Turns a job into what the cluster takes: a spec with every default filled in, and packages.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::PathBuf,
    time::Duration,
};

use heddle_protocol::{
    Resources,
    sharing::DEFAULT_QUEUE,
    spec::{Invalid, MAIN_ROLE, TASK_LIMIT},
    units::Size,
    wire::{self, JobKind, JobSpec, Launch, MasterSpec, Variable, health::Check},
};
use prost::bytes::Bytes;

use crate::{
    Access, Command, Error, Health, HealthCheck, Job, Kind, Port,
    resources::{Files, Shipment},
};

const DEFAULT_MEMORY: Size = Size::mib(256);
const DEFAULT_TIME_ZONE: &str = "UTC";
/// With no health check, staying up is all that a task can do to show that it works.
const UNCHECKED_MIN_UPTIME: Duration = Duration::from_secs(1);

/// A job that has been checked, and whose files have been read. It needs no cluster.
#[derive(Clone, Debug)]
pub struct PreparedJob {
    pub(crate) spec: JobSpec,
    /// By digest.
    pub(crate) packages: BTreeMap<String, Package>,
}

#[derive(Clone, Debug)]
pub(crate) enum Package {
    File {
        path: PathBuf,
        size: u64,
    },
    /// Packed again as it is sent.
    Folder {
        path: PathBuf,
        size: u64,
    },
    Bytes(Bytes),
}

impl Package {
    pub fn size(&self) -> u64 {
        match self {
            Self::File { size, .. } | Self::Folder { size, .. } => *size,
            Self::Bytes(content) => content.len() as u64,
        }
    }
}

impl PreparedJob {
    /// Checks a job, and takes the checksums of its files. It blocks while it reads them.
    pub fn new(job: &Job) -> Result<Self, Error> {
        Ok(Self::try_from_job(job, Files::Local)?)
    }

    pub(crate) fn try_from_job(job: &Job, files: Files) -> Result<Self, Invalid> {
        check_whole_job(job)?;
        let mut shipment = Shipment::of(files);
        let roles = roles(job, &mut shipment)?;
        let ends = roles.iter().any(|role| role.kind() == JobKind::Batch);
        let spec = JobSpec {
            name: job.name.clone().unwrap_or_default(),
            kind: if job.kind == Kind::Batch && !ends { JobKind::Service } else { job.kind.into() }.into(),
            master: Some(master(job, &mut shipment)?),
            roles,
            // Empty is how a job that was stored before there were queues has it.
            queue: job.queue.clone().filter(|queue| queue != DEFAULT_QUEUE).unwrap_or_default(),
            priority: job.priority,
            after: job.after.clone(),
            schedule: job.schedule.clone().map(|cron| wire::Schedule {
                cron,
                time_zone: job.time_zone.as_deref().unwrap_or(DEFAULT_TIME_ZONE).to_owned(),
            }),
            keep_nodes: job.keep_nodes,
            access: (job.access != Access::default()).then(|| Box::new(lists(&job.access))),
            application: None,
        };
        spec.validate()?;
        Ok(Self { spec, packages: shipment.packages })
    }
}

/// In order, so that the same names are the same lists.
fn lists(Access { view, modify }: &Access) -> wire::AccessLists {
    let in_order = |names: &[String]| BTreeSet::from_iter(names).into_iter().cloned().collect();
    wire::AccessLists { view: in_order(view), modify: in_order(modify) }
}

fn roles(job: &Job, shipment: &mut Shipment) -> Result<Vec<wire::Role>, Invalid> {
    if job.roles.is_empty() {
        return Ok(vec![role(MAIN_ROLE, 0, job, shipment)?]);
    }
    let numbered = (0..).zip(&job.roles).map(|(number, crate::Role { name, keys })| {
        role(name, number, keys, shipment).map_err(|bad| match job.roles.len() {
            1 if name == MAIN_ROLE => bad,
            _ => Invalid { key: format!("role.{name}.{}", bad.key), ..bad },
        })
    });
    numbered.collect()
}

fn role(name: &str, number: u32, job: &Job, shipment: &mut Shipment) -> Result<wire::Role, Invalid> {
    check_settings(job)?;
    let service = job.kind != Kind::Batch;
    let (inputs, tasks) = match &job.each_line {
        Some(path) => shipment.inputs(path)?,
        None if job.kind == Kind::System => (String::new(), 0),
        None => (String::new(), job.tasks.unwrap_or(job.nodes.len().max(1) as u32)),
    };
    let usual_uptime = if job.health.is_some() { Duration::ZERO } else { UNCHECKED_MIN_UPTIME };
    Ok(wire::Role {
        name: name.to_owned(),
        number,
        kind: JobKind::from(job.kind).into(),
        launch: Some(Launch {
            limit_memory: job.memory.is_some(),
            time_limit_ms: job.time_limit.map_or(0, millis),
            ports: job.ports.iter().map(|(name, &port)| (name.clone(), port_number(port))).collect(),
            interactive: job.interactive,
            health: job.health.as_ref().map(health),
            ..launch(&job.command, job, shipment)?
        }),
        size: Some(Resources {
            gpus: job.gpus.into(),
            ..Resources::new(job.cpus, job.memory.unwrap_or(DEFAULT_MEMORY))
        }),
        tasks,
        inputs,
        parallel: job.parallel.unwrap_or(0),
        retry: Some(wire::Retry {
            count: job.retry.count.unwrap_or(if service { -1 } else { 0 }),
            window_ms: millis(job.retry.window),
            backoff_ms: millis(job.retry.backoff),
            max_backoff_ms: millis(job.retry.max_backoff),
            fail_job: job.retry.fail_job.unwrap_or(service || job.gang),
            last_delay_ms: millis(job.retry.last_delay),
        }),
        skip: Vec::new(),
        labels: job.labels.clone(),
        nodes: job.nodes.clone(),
        max_per_node: job.max_per_node.unwrap_or(0),
        stateful: job.stateful,
        standbys: job.standbys,
        affinity_wait_ms: job.affinity_wait.map(millis),
        max_unavailable: job.max_unavailable,
        min_uptime_ms: millis(job.min_uptime.unwrap_or(usual_uptime)),
        handover_ms: job.min_uptime.map_or(0, millis),
        gang: job.gang,
        opportunistic: job.opportunistic,
        // Zero is how a role does without one that it inherits.
        named: job.resources.clone().into_iter().filter(|&(_, count)| count > 0).collect(),
    })
}

fn master(job: &Job, shipment: &mut Shipment) -> Result<MasterSpec, Invalid> {
    let chosen = job.master.chosen_memory();
    let custom = job.master_command.as_ref().map(|command| launch(command, job, shipment)).transpose()?;
    let memory = if custom.is_some() { chosen.unwrap_or(DEFAULT_MEMORY) } else { job.master.memory };
    Ok(MasterSpec {
        size: Some(Resources::new(job.master.cpus, memory)),
        attempts: job.master.attempts,
        window_ms: millis(job.master.window),
        labels: job.master_labels.clone(),
        launch: custom.map(|launch| Launch { limit_memory: chosen.is_some(), ..launch }),
    })
}

/// What tasks and custom masters have alike.
fn launch(command: &Command, job: &Job, shipment: &mut Shipment) -> Result<Launch, Invalid> {
    if let Some(name) = job.secret_env.keys().find(|name| job.env.contains_key(OsStr::new(name))) {
        return Err(Invalid::new(&format!("secret_env.{}", name.escape_debug()), "is also in `env`"));
    }
    let workdir = job
        .workdir
        .as_ref()
        .map(|path| shipment.workdir(path).map_err(|problem| Invalid::new("workdir", problem)));
    let (argv, script) = argv_and_script(command);
    Ok(Launch {
        argv,
        script,
        env: job
            .env
            .iter()
            .map(|(name, value)| Variable { name: bytes(name), value: bytes(value) })
            .collect(),
        workdir: workdir.transpose()?.map(bytes).unwrap_or_default(),
        resources: shipment.resources(job)?,
        stop_grace_ms: millis(job.stop_grace),
        secrets: job.secrets.clone(),
        secret_env: job.secret_env.clone(),
        ..Launch::default()
    })
}

fn health(health: &Health) -> wire::Health {
    wire::Health {
        check: health.check.as_ref().map(|check| match check {
            HealthCheck::Http(url) => Check::Http(url.clone()),
            HealthCheck::Tcp(port) => Check::Tcp(port.clone()),
            HealthCheck::Command(command) => {
                let (argv, script) = argv_and_script(command);
                Check::Command(wire::health::Command { argv, script })
            }
        }),
        interval_ms: millis(health.interval),
        timeout_ms: millis(health.timeout),
        deadline_ms: millis(health.deadline),
    }
}

/// The rules that cannot be seen once defaults are filled in.
fn check_whole_job(job: &Job) -> Result<(), Invalid> {
    first_broken([
        (job.name.as_deref() == Some(""), "name", "must not be empty"),
        (job.queue.as_deref() == Some(""), "queue", "must not be empty"),
        (job.after.iter().any(String::is_empty), "after", "has an empty name"),
        (
            job.time_zone.is_some() && job.schedule.is_none(),
            "time_zone",
            "is only for a job with a `schedule`",
        ),
    ])
}

/// Likewise, for a role.
fn check_settings(job: &Job) -> Result<(), Invalid> {
    first_broken([
        (
            job.tasks.is_some() && job.each_line.is_some(),
            "tasks",
            "cannot be combined with `each_line`, which makes a task for each line",
        ),
        (
            job.tasks.is_some() && job.kind == Kind::System,
            "tasks",
            "cannot be given for a system job, which has one task on every node",
        ),
        (
            job.tasks == Some(0) && job.kind == Kind::Batch,
            "tasks",
            &format!("must be from 1 to {TASK_LIMIT}"),
        ),
        (job.time_limit.map(millis) == Some(0), "time_limit", "must be at least 1ms"),
        (job.parallel == Some(0), "parallel", "must be at least 1"),
        (job.max_per_node == Some(0), "max_per_node", "must be at least 1"),
        (job.retry.count.is_some_and(|count| count < -1), "retry.count", "must be 0 or more, or -1 for ever"),
    ])
}

fn first_broken<const N: usize>(rules: [(bool, &str, &str); N]) -> Result<(), Invalid> {
    rules
        .into_iter()
        .find(|(broken, ..)| *broken)
        .map_or(Ok(()), |(_, key, problem)| Err(Invalid::new(key, problem)))
}

fn argv_and_script(command: &Command) -> (Vec<Vec<u8>>, Vec<u8>) {
    match command {
        Command::Argv(argv) => (argv.iter().map(bytes).collect(), Vec::new()),
        Command::Shell(script) => (Vec::new(), bytes(script)),
    }
}

fn bytes(text: impl AsRef<OsStr>) -> Vec<u8> {
    text.as_ref().as_bytes().to_vec()
}

fn port_number(port: Port) -> u32 {
    match port {
        Port::Auto => 0,
        Port::Fixed(number) => number.get().into(),
    }
}

pub fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}
