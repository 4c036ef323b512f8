//! For `cargo xtask bench`: what an event costs the built-in master's rules, in a job of more running
//! tasks than one machine could hold. The containers are imaginary.
//!
//! It prints the nanoseconds for each event of a crash, in a stateful service of the size that it is given.

use std::{env, rc::Rc, time::Duration, time::Instant};

use anyhow::Context;
use heddle_app_master::{
    BuiltIn, Event, Job, Master, Placed, Resources, Snapshot, Time,
    wire::{ContainerStatus, Exit, Granted, Home, JobKind, JobSpec, Launch, PlacedContainer, Retry, Role},
};

const CRASHES: u32 = 100_000;
/// The exit, the grant and the start.
const EVENTS_PER_CRASH: u32 = 3;
const TASKS_PER_NODE: u32 = 100;
/// A prime, so that one crash after another falls all over the job.
const STRIDE: u64 = 7919;

fn main() -> anyhow::Result<()> {
    let tasks: u32 = env::args().nth(1).context("give a number of tasks")?.parse()?;
    let job = Rc::new(service(tasks));
    let node = |task| format!("n{}", task / TASKS_PER_NODE);
    let status = |task, container, exit| {
        let revision = job.revision(Default::default());
        let status =
            ContainerStatus { container, task: Some(task), pid: 1, exit, revision, ..Default::default() };
        Placed::from(PlacedContainer { status: Some(status), node: node(task) })
    };
    let mut containers: Vec<u64> = (0..tasks).map(u64::from).collect();
    let snapshot = Snapshot {
        job: job.clone(),
        homes: (0..tasks)
            .map(|task| Home { task, node: node(task), used: true, ..Home::default() })
            .collect(),
        containers: (0..tasks).map(|task| status(task, task.into(), None)).collect(),
        ..Snapshot::default()
    };
    let (mut master, mut now) = (BuiltIn::resume(snapshot, Time(0)), Time(0));
    let mut turn = |event| {
        now = now + Duration::from_millis(1);
        master.handle(event, now);
        master.finish_turn(now)
    };
    turn(Event::Stored(u64::MAX));

    let began = Instant::now();
    for container in (tasks..tasks + CRASHES).map(u64::from) {
        let task = (container * STRIDE % u64::from(tasks)) as u32;
        let old = std::mem::replace(&mut containers[task as usize], container);
        let asked = turn(Event::Container(status(task, old, Some(Exit::with_code(1)))));
        let ask =
            asked.requests().iter().find_map(|request| request.asks.first()).context("it did not ask")?;
        let granted = turn(Event::Granted(Granted { ask: ask.id, container, node: node(task), grant: None }));
        anyhow::ensure!(granted.starts.len() == 1, "it did not start the task");
        turn(Event::Container(status(task, container, None)));
    }
    println!("{}", (began.elapsed() / (CRASHES * EVENTS_PER_CRASH)).as_nanos());
    Ok(())
}

fn service(tasks: u32) -> Job {
    let kind = JobKind::Service.into();
    let role = Role {
        name: "main".into(),
        kind,
        tasks,
        stateful: true,
        size: Some(Resources::default()),
        launch: Some(Launch::default()),
        retry: Some(Retry { count: -1, ..Retry::default() }),
        max_unavailable: 1,
        min_uptime_ms: 1000,
        ..Role::default()
    };
    JobSpec { kind, roles: vec![role], ..JobSpec::default() }.into()
}
