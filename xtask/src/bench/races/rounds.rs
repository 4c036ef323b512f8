//! One round of each race, written once for every system. A round has a fresh cluster to itself.

use std::{fs, process, sync::Barrier, thread, time::SystemTime};

use anyhow::{Context, Result};
use integration_tests::{is_alive, signal};
use nix::sys::{prctl, signal::Signal};

use crate::bench::{
    probe::{Probe, Stamp},
    rig::{Tools, memory_mib, millis, settle},
    systems::{Boot, NODES, System},
    workloads::repeat,
};

const ROOMY: u32 = 128;
/// Few enough that most short tasks wait for a slot.
const TIGHT: u32 = 16;
const CLIENTS: usize = 16;

pub struct Round<'a> {
    pub tools: &'a Tools,
    pub boot: Boot,
    /// How many tasks or jobs.
    pub size: usize,
}

/// For each row of a race, what was measured.
pub type Samples = Vec<Vec<f64>>;

pub fn latency(round: &Round) -> Result<Samples> {
    let (system, probe) = round.warm_up(ROOMY)?;
    let runs = repeat(round.size, || {
        rest(probe)?;
        let (began, ended) = (system.run(&probe.short(1))?, SystemTime::now());
        Ok((millis(began, probe.last_start(1)?), millis(began, ended)))
    });
    Ok(two_rows(runs?))
}

/// Each client is new, and submits twice.
pub fn client(round: &Round) -> Result<Samples> {
    let (system, probe) = round.warm_up(ROOMY)?;
    let runs = repeat(round.size, || {
        let mut client = system.client()?;
        let mut submit = || -> Result<f64> {
            rest(probe)?;
            Ok(millis(client.submit(&probe.short(1), 1)?, probe.last_start(1)?))
        };
        Ok((submit()?, submit()?))
    });
    Ok(two_rows(runs?))
}

pub fn wide(round: &Round) -> Result<Samples> {
    let (system, probe) = round.warm_up(round.slots_for_all())?;
    let began = system.start(&probe.lasting(round.size))?;
    Ok(single(millis(began, probe.last_start(round.size)?)))
}

/// To the last start, since HyperQueue looks for a job's end only once a second.
pub fn churn(round: &Round) -> Result<Samples> {
    let (system, probe) = round.warm_up(TIGHT)?;
    round.rate_since(system.run(&probe.short(round.size))?)
}

pub fn restart(round: &Round) -> Result<Samples> {
    let (system, probe) = round.warm_up(ROOMY)?;
    system.serve(&probe.lasting(round.size))?;
    Ok(vec![crash_each(probe, round.size)?])
}

/// Gives the time to each task's restart. Each is killed once, so none backs off.
pub fn crash_each(probe: &Probe, tasks: usize) -> Result<Vec<f64>> {
    let crash = |victim: Stamp| {
        rest(probe)?;
        let killed = SystemTime::now();
        signal(victim.pid, Signal::SIGKILL);
        Ok(millis(killed, probe.last_start(1)?))
    };
    probe.stamps(tasks)?.into_iter().map(crash).collect()
}

/// Until the node is reported to be empty, and every task runs on the other.
pub fn drain(round: &Round) -> Result<Samples> {
    let (system, probe) = round.warm_up(ROOMY.max(round.size as u32))?;
    let [busy, spare] = NODES;
    // So that everything is on one node.
    system.drain(spare)?;
    system.serve(&probe.lasting(round.size))?;
    probe.stamps(round.size)?;
    system.undrain(spare)?;
    // Nomad moves no task until it has been told that the task is healthy.
    (0..3).try_for_each(|_| rest(probe))?;
    let (began, reported) = (system.drain(busy)?, SystemTime::now());
    Ok(single(millis(began, reported.max(probe.last_start(round.size)?))))
}

pub fn cold(round: &Round) -> Result<Samples> {
    let probe = &round.tools.probe;
    rest(probe)?;
    let began = SystemTime::now();
    (round.boot)(round.tools, ROOMY)?.run(&probe.short(round.size))?;
    Ok(single(millis(began, probe.last_start(round.size)?)))
}

/// From the first client's first connection to the last job's start.
pub fn jobs(round: &Round) -> Result<Samples> {
    let (system, probe) = round.warm_up(TIGHT)?;
    let mut clients = repeat(CLIENTS, || system.client())?;
    let (job, together) = (probe.short(1), Barrier::new(CLIENTS));
    let beginnings = thread::scope(|scope| {
        let threads = Vec::from_iter(clients.iter_mut().map(|client| {
            scope.spawn(|| {
                together.wait();
                client.submit(&job, round.size / CLIENTS)
            })
        }));
        threads
            .into_iter()
            .map(|thread| thread.join().expect("a client only submits"))
            .collect::<Result<Vec<_>>>()
    })?;
    round.rate_since(beginnings.into_iter().min().context("there is no client")?)
}

/// The growth of every process of the cluster, other than the tasks themselves.
pub fn memory(round: &Round) -> Result<Samples> {
    // So that a helper that leaves its parent is still found.
    prctl::set_child_subreaper(true)?;
    let (system, probe) = round.warm_up(round.slots_for_all())?;
    let kib_without = |tasks: &[Stamp]| {
        let mut processes = descendants(process::id().cast_signed());
        processes.retain(|&pid| tasks.iter().all(|task| task.pid != pid) && is_alive(pid));
        memory_mib(&processes).map(|mib| mib * 1024.0)
    };
    let idle = kib_without(&[])?;
    system.start(&probe.lasting(round.size))?;
    let tasks = probe.stamps(round.size)?;
    // Until they are all reported and stored.
    (0..4).for_each(|_| settle());
    let each = (kib_without(&tasks)? - idle) / round.size as f64;
    prctl::set_child_subreaper(false)?;
    Ok(single(each))
}

impl Round<'_> {
    /// A cluster that has run one job, whose stamp is gone.
    fn warm_up(&self, slots: u32) -> Result<(Box<dyn System>, &Probe)> {
        let (system, probe) = ((self.boot)(self.tools, slots)?, &self.tools.probe);
        probe.clear()?;
        system.run(&probe.short(1))?;
        rest(probe)?;
        Ok((system, probe))
    }

    /// With over a quarter to spare.
    fn slots_for_all(&self) -> u32 {
        self.size as u32 * 16 / 25
    }

    fn rate_since(&self, began: SystemTime) -> Result<Samples> {
        Ok(single(self.size as f64 * 1000.0 / millis(began, self.tools.probe.last_start(self.size)?)))
    }
}

fn rest(probe: &Probe) -> Result<()> {
    settle();
    probe.clear()
}

fn single(sample: f64) -> Samples {
    vec![vec![sample]]
}

fn two_rows(pairs: Vec<(f64, f64)>) -> Samples {
    let (first, second) = pairs.into_iter().unzip();
    vec![first, second]
}

fn descendants(parent: i32) -> Vec<i32> {
    let threads = fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten();
    let lists =
        String::from_iter(threads.flat_map(|thread| fs::read_to_string(thread.path().join("children"))));
    let children = lists.split_whitespace().flat_map(str::parse);
    children.flat_map(|child| [vec![child], descendants(child)].concat()).collect()
}
