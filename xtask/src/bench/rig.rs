//! A cluster to measure, and the instruments.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    process::{Command, Stdio},
    thread,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use anyhow::Context;
use integration_tests::{Cluster, Etcd, repository, scratch, until};
use nix::{time::ClockId, unistd::Pid};
use tempfile::TempDir;

use crate::{apt, output, succeed};

/// The programs under test, and the probe.
pub struct Tools {
    pub programs: PathBuf,
    folder: TempDir,
}

/// A fresh cluster of two nodes that has run one job.
pub struct Rig {
    pub cluster: Cluster,
    pub probe: String,
}

/// A line that a probe wrote as its first act.
pub struct Stamp {
    pub pid: i32,
    pub at: SystemTime,
}

impl Tools {
    pub fn build(programs: PathBuf) -> anyhow::Result<Self> {
        let folder = scratch();
        // Static, so that what is measured is Heddle and not the dynamic linker.
        let mut rustc = Command::new("rustc");
        rustc.args(["--edition=2024", "-O", "-Cpanic=abort", "-Ctarget-feature=+crt-static", "--out-dir"]);
        succeed(rustc.arg(folder.path()).arg(repository().join("xtask/src/bin/probe.rs")))?;
        Ok(Self { programs, folder })
    }

    pub fn probe(&self) -> String {
        self.folder.path().join("probe").display().to_string()
    }

    /// `slots` is the number of one-CPU tasks that each node takes.
    pub fn rig(&self, slots: u32) -> anyhow::Result<Rig> {
        self.rig_with(slots, &[])
    }

    /// The same, with more flags for the nodes.
    pub fn rig_with(&self, slots: u32, flags: &[&str]) -> anyhow::Result<Rig> {
        self.equip(Cluster::without_nodes(self.programs.clone(), &[]), slots, flags)
    }

    /// The same, with flags for the resource manager instead.
    pub fn rig_with_manager(&self, slots: u32, flags: &[&str]) -> anyhow::Result<Rig> {
        self.equip(Cluster::without_nodes(self.programs.clone(), flags), slots, &[])
    }

    /// The same as [`Self::rig`], with two resource managers on three members of etcd.
    pub fn replicated_rig(&self, slots: u32) -> anyhow::Result<Rig> {
        apt::provide_etcd()?;
        self.equip(Cluster::on_etcd(self.programs.clone(), Etcd::start(3, &[]), 2, &[]), slots, &[])
    }

    fn equip(&self, mut cluster: Cluster, slots: u32, flags: &[&str]) -> anyhow::Result<Rig> {
        for node in ["n1", "n2"] {
            cluster.add_node(
                node,
                &[&["--cpus", &slots.to_string(), "--memory", &format!("{slots}GiB")], flags].concat(),
            );
        }
        let rig = Rig { cluster, probe: self.probe() };
        rig.run_batch(1)?;
        settle();
        Ok(rig)
    }
}

impl Rig {
    /// Runs probes that exit at once. Gives when the command line was started, and when it had ended.
    pub fn run_batch(&self, tasks: usize) -> anyhow::Result<(SystemTime, SystemTime)> {
        self.time(&[
            "run",
            "--tasks",
            &tasks.to_string(),
            "--memory",
            "64MiB",
            "--",
            &self.probe,
            "stamps",
            "exit",
        ])
    }

    /// Submits a service of probes. Gives when the command line was started.
    pub fn start_service(&self, tasks: usize) -> anyhow::Result<SystemTime> {
        self.start_service_with(tasks, "")
    }

    /// The same, with more lines for its job file.
    pub fn start_service_with(&self, tasks: usize, keys: &str) -> anyhow::Result<SystemTime> {
        let command = [&*self.probe, "stamps", "stay"];
        let job = format!(
            "name = 'service'\nkind = 'service'\ntasks = {tasks}\nmemory = '64MiB'\nworkdir = '.'\ncommand = {command:?}\n{keys}"
        );
        self.cluster.write("service.toml", job);
        Ok(self.time(&["submit", "service.toml"])?.0)
    }

    /// Runs the command line with its output discarded, having cleared the stamps.
    pub fn time(&self, arguments: &[&str]) -> anyhow::Result<(SystemTime, SystemTime)> {
        fs::set_permissions(self.cluster.write("stamps", ""), Permissions::from_mode(0o666))?;
        let mut command = self.cluster.command("heddle");
        command.args(arguments).stdout(Stdio::null());
        let began = SystemTime::now();
        output(&mut command)?;
        Ok((began, SystemTime::now()))
    }

    /// Waits for this many stamps, and gives them in order of time.
    pub fn stamps(&self, count: usize) -> anyhow::Result<Vec<Stamp>> {
        until("the probes", || self.cluster.lines("stamps").len() >= count);
        let parse = |line: &String| {
            let (pid, micros) = line.split_once(' ')?;
            Some(Stamp {
                pid: pid.parse().ok()?,
                at: UNIX_EPOCH + Duration::from_micros(micros.parse().ok()?),
            })
        };
        let mut stamps: Vec<_> = self
            .cluster
            .lines("stamps")
            .iter()
            .map(parse)
            .collect::<Option<_>>()
            .context("a stamp is damaged")?;
        anyhow::ensure!(stamps.len() == count, "{} probes started, and {count} should have", stamps.len());
        stamps.sort_by_key(|stamp| stamp.at);
        Ok(stamps)
    }

    /// A node's manager, its keeper, and the masters there.
    pub fn node_processes(&self, node: &str) -> anyhow::Result<Vec<i32>> {
        let keeper = self.cluster.keeper(node).context("the node has no keeper")?;
        let children = fs::read_to_string(format!("/proc/{keeper}/task/{keeper}/children"))?;
        let is_master =
            |pid: &i32| fs::read(format!("/proc/{pid}/comm")).is_ok_and(|name| name == b"heddle-am\n");
        let masters = children.split_whitespace().filter_map(|pid| pid.parse().ok()).filter(is_master);
        Ok([self.cluster.daemon(node).pid(), keeper].into_iter().chain(masters).collect())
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
