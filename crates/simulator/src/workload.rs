//! The jobs that are submitted, and the new versions that they are given.
//!
//! All the services of a run fit on one node together, and leave room for any batch task on another. So once
//! the faults are over, nothing has a reason to wait for ever.

use std::collections::BTreeMap;

use heddle_protocol::{
    Resources,
    sharing::WHOLE,
    wire::{health::Check, *},
};

use crate::{dice::Dice, machine::CAPACITY};

pub const MOST_JOBS: u32 = 5;
/// Of a service, even when it is scaled. With a standby for each, five such jobs fill one node.
const MOST_TASKS: u32 = 4;
const SERVICE_CPU: u64 = 100;
const GUARANTEED_QUEUE: &str = "urgent";

/// What a task runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Program {
    /// Exits after a while, mostly with 0.
    Work,
    Serve,
    /// A bad version, which fails at once.
    Crash,
}

/// A task's command line, by which the judge knows it whatever number Heddle has given its job.
#[derive(Clone, Copy, Debug)]
pub struct Command {
    pub program: Program,
    pub submission: usize,
    pub version: u32,
}

/// How the jobs of a run compete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rivalry {
    None,
    Priorities,
    Queues,
}

impl Command {
    pub fn parse(argv: &[Vec<u8>]) -> Self {
        let number = |at: usize| str::from_utf8(&argv[at]).ok().and_then(|text| text.parse().ok());
        let (submission, version): (u32, _) =
            number(1).zip(number(2)).expect("the workload wrote the command");
        let program = match &*argv[0] {
            b"Work" => Program::Work,
            b"Serve" => Program::Serve,
            _ => Program::Crash,
        };
        Self { program, submission: submission as usize, version }
    }

    pub fn of(spec: &JobSpec) -> Self {
        Self::parse(&launch_of(spec).argv)
    }

    pub fn put_in(self, spec: &mut JobSpec) {
        let words = [format!("{:?}", self.program), self.submission.to_string(), self.version.to_string()];
        spec.roles[0].launch.get_or_insert_default().argv = words.map(String::into_bytes).into();
    }
}

impl Rivalry {
    pub fn sharing(self) -> Sharing {
        let mut sharing =
            Sharing { notice_ms: 200, grace_ms: 500, reserve_after_ms: 500, ..Sharing::standard() };
        if self == Self::Queues {
            let guaranteed = Some(Portion { portion: Some(portion::Portion::Millionths(WHOLE / 2)) });
            sharing.queues.push(Queue { guaranteed, ..Queue::named(GUARANTEED_QUEUE) });
        }
        sharing
    }
}

pub fn invent(dice: &mut Dice, submission: usize, rivalry: Rivalry) -> JobSpec {
    let role = match dice.roll(0..=9) {
        0..=2 => batch(dice),
        3 => Role { gang: true, tasks: dice.roll(2..=3), size: cpus(1000), ..plain(JobKind::Batch) },
        4 => Role { gang: true, tasks: 2, ..plain(JobKind::Service) },
        5 => service(dice, submission),
        6 if dice.one_in(2) => Role { tasks: 0, ..plain(JobKind::System) },
        6 => service(dice, submission),
        _ => stateful(dice, submission),
    };
    let is_batch = role.kind() == JobKind::Batch;
    let master = MasterSpec { size: cpus(0), attempts: 1000, window_ms: 300_000, ..MasterSpec::default() };
    let mut spec = JobSpec { kind: role.kind, master: Some(master), roles: vec![role], ..JobSpec::default() };
    // With no name to stop it, only its key keeps a job from being made twice.
    if !is_batch || dice.one_in(2) {
        spec.name = format!("job{submission}");
    }
    match rivalry {
        Rivalry::Queues if dice.one_in(2) => spec.queue = GUARANTEED_QUEUE.into(),
        Rivalry::Priorities
            if is_batch && !spec.roles[0].gang && !spec.roles[0].opportunistic && dice.one_in(2) =>
        {
            let role = &mut spec.roles[0];
            (spec.priority, role.size, role.tasks) = (1, cpus(CAPACITY.millicpus), role.tasks.min(3));
        }
        _ => {}
    }
    let program = if is_batch { Program::Work } else { Program::Serve };
    Command { program, submission, version: 1 }.put_in(&mut spec);
    spec
}

/// A service's next version. One in four is bad, and is rolled back.
pub fn revise(dice: &mut Dice, spec: &JobSpec, version: u32) -> JobSpec {
    let (mut spec, program) = (spec.clone(), if dice.one_in(4) { Program::Crash } else { Program::Serve });
    Command { program, version, ..Command::of(&spec) }.put_in(&mut spec);
    let role = &mut spec.roles[0];
    match dice.roll(0..=3) {
        // A new size needs a new container, where a new command does not.
        0 => role.size = cpus(SERVICE_CPU - u64::from(version) % SERVICE_CPU),
        1 if role.stateful => role.standbys = 1 - role.standbys,
        _ => {}
    }
    spec
}

/// How many tasks a service can be scaled to.
pub fn most_tasks(spec: &JobSpec) -> u32 {
    // There may be only two nodes to have the port on.
    if launch_of(spec).ports.values().any(|&port| port != 0) { 2 } else { MOST_TASKS }
}

fn launch_of(spec: &JobSpec) -> &Launch {
    spec.roles[0].launch.as_ref().expect("every role has a launch")
}

fn cpus(millicpus: u64) -> Option<Resources> {
    Some(Resources { millicpus, memory_bytes: millicpus.max(16) << 19, gpus: 0 })
}

fn plain(kind: JobKind) -> Role {
    let retry =
        Retry { count: -1, window_ms: 60_000, backoff_ms: 100, max_backoff_ms: 2000, ..Retry::default() };
    Role {
        name: "main".into(),
        kind: kind.into(),
        tasks: 1,
        size: cpus(SERVICE_CPU),
        launch: Some(Launch { stop_grace_ms: 1000, ..Launch::default() }),
        retry: Some(retry),
        max_unavailable: 1,
        min_uptime_ms: 200,
        ..Role::default()
    }
}

fn batch(dice: &mut Dice) -> Role {
    let mut role = Role {
        tasks: dice.roll(1..=12),
        size: cpus(500 << dice.roll(0..=2)),
        parallel: if dice.one_in(3) { dice.roll(1..=4) } else { 0 },
        opportunistic: dice.one_in(6),
        ..plain(JobKind::Batch)
    };
    if dice.one_in(3) {
        role.retry.get_or_insert_default().count = 0;
    }
    role
}

fn service(dice: &mut Dice, submission: usize) -> Role {
    let mut role = Role { tasks: dice.roll(1..=MOST_TASKS), ..plain(JobKind::Service) };
    let launch = role.launch.get_or_insert_default();
    if dice.one_in(2) {
        let port = if dice.one_in(2) { 0 } else { 3000 + submission as u32 };
        launch.ports = BTreeMap::from([("http".into(), port)]);
        role.tasks = role.tasks.min(2);
        let check = Some(Check::Tcp("http".into()));
        let health = Health { check, interval_ms: 2000, timeout_ms: 1000, deadline_ms: 10_000 };
        launch.health = dice.one_in(2).then_some(health);
    }
    role
}

fn stateful(dice: &mut Dice, submission: usize) -> Role {
    let mut role = Role { stateful: true, tasks: dice.roll(1..=2), ..service(dice, submission) };
    // A task's copies are on different nodes, which a port of its own would soon run out of.
    role.launch.iter_mut().flat_map(|launch| launch.ports.values_mut()).for_each(|port| *port = 0);
    match dice.roll(0..=2) {
        0 => role.standbys = 1,
        1 => role.affinity_wait_ms = Some(dice.roll(0..=3000).into()),
        _ => {}
    }
    role
}
