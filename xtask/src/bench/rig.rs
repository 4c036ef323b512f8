//! A cluster to measure, and the instruments.

use std::{
    fs,
    path::PathBuf,
    thread,
    time::{Duration, SystemTime},
};

use anyhow::Context;
use integration_tests::{Cluster, Etcd};
use nix::{time::ClockId, unistd::Pid};

use super::{
    probe::{Probe, Stamp},
    systems::{NODES, System, heddle, timed},
};
use crate::apt;

/// The programs under test, and the probe.
pub struct Tools {
    pub programs: PathBuf,
    pub probe: Probe,
}

/// A fresh cluster of two nodes that has run one job.
pub struct Rig {
    pub cluster: Cluster,
    pub probe: Probe,
}

impl Tools {
    /// `slots` is the number of one-CPU tasks that each node takes.
    pub fn rig(&self, slots: u32) -> anyhow::Result<Rig> {
        self.rig_with(slots, &[])
    }

    /// The same, with more flags for the nodes.
    pub fn rig_with(&self, slots: u32, flags: &[&str]) -> anyhow::Result<Rig> {
        self.rig_with_both(slots, &[], flags)
    }

    /// The same, with flags for the resource manager instead.
    pub fn rig_with_manager(&self, slots: u32, flags: &[&str]) -> anyhow::Result<Rig> {
        self.rig_with_both(slots, flags, &[])
    }

    pub fn rig_with_both(&self, slots: u32, manager: &[&str], nodes: &[&str]) -> anyhow::Result<Rig> {
        self.equip(Cluster::without_nodes(self.programs.clone(), manager), slots, nodes)
    }

    /// The same as [`Self::rig`], with two resource managers on three members of etcd.
    pub fn replicated_rig(&self, slots: u32) -> anyhow::Result<Rig> {
        apt::provide_etcd()?;
        self.equip(Cluster::on_etcd(self.programs.clone(), Etcd::start(3, &[]), 2, &[]), slots, &[])
    }

    fn equip(&self, mut cluster: Cluster, slots: u32, flags: &[&str]) -> anyhow::Result<Rig> {
        for node in NODES {
            heddle::define_node(&mut cluster, node, slots, flags);
            cluster.start_daemon(node);
        }
        let rig = Rig { cluster, probe: self.probe.clone() };
        rig.run_batch(1)?;
        settle();
        Ok(rig)
    }
}

impl Rig {
    /// Runs probes that exit at once. Gives when the command line was started, and when it had ended.
    pub fn run_batch(&self, tasks: usize) -> anyhow::Result<(SystemTime, SystemTime)> {
        self.probe.clear()?;
        Ok((self.cluster.run(&self.probe.short(tasks))?, SystemTime::now()))
    }

    /// Submits a service of probes. Gives when the command line was started.
    pub fn start_service(&self, tasks: usize) -> anyhow::Result<SystemTime> {
        self.start_service_with(tasks, "")
    }

    /// The same, with more lines for its job file.
    pub fn start_service_with(&self, tasks: usize, keys: &str) -> anyhow::Result<SystemTime> {
        self.probe.clear()?;
        heddle::serve_with(&self.cluster, &self.probe.lasting(tasks), keys)
    }

    /// Runs the command line with its output discarded, having cleared the stamps.
    pub fn time(&self, arguments: &[&str]) -> anyhow::Result<(SystemTime, SystemTime)> {
        self.probe.clear()?;
        Ok((timed(self.cluster.command("heddle").args(arguments))?, SystemTime::now()))
    }

    /// Waits for this many stamps, and gives them in order of time.
    pub fn stamps(&self, count: usize) -> anyhow::Result<Vec<Stamp>> {
        self.probe.stamps(count)
    }

    /// A node's manager, its keeper, and the masters there.
    pub fn node_processes(&self, node: &str) -> anyhow::Result<Vec<i32>> {
        let keeper = self.cluster.keeper(node).context("the node has no keeper")?;
        Ok([vec![self.cluster.daemon(node).pid(), keeper], self.cluster.masters_on(node)].concat())
    }

    /// Every process of the cluster other than tasks.
    pub fn processes(&self) -> anyhow::Result<Vec<i32>> {
        Ok([vec![self.cluster.daemon("rm").pid()], self.node_processes("n1")?, self.node_processes("n2")?]
            .concat())
    }
}

/// Lets what the last step set going, such as deleting folders, finish outside the next measurement.
pub fn settle() {
    thread::sleep(Duration::from_millis(300));
}

/// Does something for each number below `count`, as a few clients would.
pub fn in_parallel(count: usize, each: impl Fn(usize) -> anyhow::Result<()> + Sync) -> anyhow::Result<()> {
    const CLIENTS: usize = 4;
    let each = &each;
    thread::scope(|scope| {
        let start = |first| scope.spawn(move || (first..count).step_by(CLIENTS).try_for_each(each));
        let clients = Vec::from_iter((0..CLIENTS).map(start));
        clients.into_iter().try_for_each(|client| client.join().expect("a client only runs commands"))
    })
}

pub fn millis(from: SystemTime, to: SystemTime) -> f64 {
    to.duration_since(from).unwrap_or_default().as_secs_f64() * 1000.0
}

/// Proportional set size: shared pages are split among those who share them.
pub fn memory_mib(pids: &[i32]) -> anyhow::Result<f64> {
    Ok(rollup_kib(pids, "Pss:")? / 1024.0)
}

/// Memory other than the programs' own files, which does not grow with the work.
pub fn anonymous_kib(pids: &[i32]) -> anyhow::Result<f64> {
    rollup_kib(pids, "Pss_Anon:")
}

/// Memory that no other process shares.
pub fn private_mib(pid: i32) -> anyhow::Result<f64> {
    Ok((rollup_kib(&[pid], "Private_Clean:")? + rollup_kib(&[pid], "Private_Dirty:")?) / 1024.0)
}

fn rollup_kib(pids: &[i32], key: &str) -> anyhow::Result<f64> {
    let kib = |pid: &i32| {
        let rollup = fs::read_to_string(format!("/proc/{pid}/smaps_rollup"))?;
        let line = rollup.lines().find_map(|line| line.strip_prefix(key)).context("the kernel is too old")?;
        anyhow::Ok(line.trim_end_matches("kB").trim().parse::<f64>()?)
    };
    pids.iter().map(kib).sum()
}

pub fn cpu_time(pids: &[i32]) -> nix::Result<Duration> {
    pids.iter().map(|&pid| Ok(Duration::from(ClockId::pid_cpu_clock_id(Pid::from_raw(pid))?.now()?))).sum()
}
