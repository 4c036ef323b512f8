//! Slurm, with no accounting and no confinement. Work goes by `srun`, which is many times quicker than `sbatch`,
//! unless it must be restarted.

use std::{
    env,
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
    time::SystemTime,
};

use anyhow::Result;

use super::{Client, NODES, System, answer, promptly, site, timed};
use crate::{
    apt,
    bench::{probe::Job, rig::Tools},
    output, succeed,
};

/// The `/run` here is not the host's.
const MUNGE_SOCKET: &str = "/run/munge/munge.socket.2";

#[derive(Clone)]
struct Slurm {
    settings: PathBuf,
    /// On all the nodes together.
    slots: usize,
}

/// Gives its version.
pub fn provide() -> Result<String> {
    apt::provide_service("munged", "munge", "munge")?;
    apt::provide_server("slurmctld", "slurmctld")?;
    apt::provide_server("slurmd", "slurmd")?;
    if apt::find("srun").is_none() {
        apt::install(&["slurm-client"])?;
    }
    Ok(output(Command::new("slurmd").arg("-V"))?.trim().into())
}

pub fn boot(_: &Tools, slots: u32) -> Result<Box<dyn System>> {
    let settings = site::write("slurm.conf", settings(&env::current_dir()?, slots))?;
    let slurm = Slurm { settings, slots: slots as usize * NODES.len() };
    // No cgroup is used. This keeps it from looking for which kind there is.
    site::write("cgroup.conf", "CgroupPlugin=cgroup/v1\n")?;
    start_munge()?;
    site::spawn("server", slurm.command("slurmctld").arg("-D"))?;
    promptly("slurmctld", || answer(slurm.command("scontrol").arg("ping")).contains("is UP"))?;
    for node in NODES {
        site::spawn(node, slurm.command("slurmd").args(["-D", "-N", node]))?;
    }
    promptly("the nodes", || slurm.states(&NODES.join(",")) == ["idle"; NODES.len()])?;
    Ok(Box::new(slurm))
}

impl System for Slurm {
    /// What does not fit at once is run as steps of one allocation, on each node in turn.
    fn run(&self, job: &Job) -> Result<SystemTime> {
        if job.tasks <= self.slots {
            return timed(&mut self.srun(job));
        }
        let nodes = String::from_iter((0..job.tasks).map(|task| format!("{}\n", task % NODES.len())));
        let (nodes, slots) = (site::write("nodes", nodes)?, self.slots.to_string());
        let mut salloc = self.command("salloc");
        salloc.args(["-n", &slots, "xargs", "-P", &slots, "-I{}", "-a"]).arg(nodes);
        timed(salloc.args(["srun", "--overlap", "-N1", "-n1", "-r{}"]).args(&job.command))
    }

    fn start(&self, job: &Job) -> Result<SystemTime> {
        let began = SystemTime::now();
        site::spawn("srun", &mut self.srun(job)).map(|()| began)
    }

    fn serve(&self, job: &Job) -> Result<SystemTime> {
        // The shell stays, to turn a kill into the status on which the task is requeued.
        let script = format!("#!/bin/sh\n'{}'\nexit $?\n", job.command.join("' '"));
        let flags = [&format!("--array=1-{}", job.tasks), "--output=/dev/null"];
        timed(self.command("sbatch").args(flags).arg(site::write("service.sh", script)?))
    }

    fn client(&self) -> Result<Box<dyn Client>> {
        Ok(Box::new(self.clone()))
    }

    /// A drain only waits for jobs to end, so they are requeued too.
    fn drain(&self, node: &str) -> Result<SystemTime> {
        let jobs = output(self.command("squeue").args(["--noheader", "--format=%F", "--nodelist", node]))?;
        let began = timed(self.update(node).args(["State=DRAIN", "Reason=benchmark"]))?;
        if let Some(array) = jobs.lines().next() {
            succeed(self.command("scontrol").args(["requeue", array]))?;
        }
        promptly("the drain", || self.states(node) == ["drained"]).map(|()| began)
    }

    fn undrain(&self, node: &str) -> Result<()> {
        succeed(self.update(node).arg("State=RESUME"))
    }
}

/// By `srun` again: a batch job, however it is submitted, waits for the scheduler's next pass.
impl Client for Slurm {
    fn submit(&mut self, job: &Job, copies: usize) -> Result<SystemTime> {
        let began = SystemTime::now();
        (0..copies).try_for_each(|_| self.run(job).map(drop)).map(|()| began)
    }
}

impl Slurm {
    fn command(&self, program: &str) -> Command {
        let mut command = site::command(program);
        command.env("SLURM_CONF", &self.settings);
        command
    }

    fn srun(&self, job: &Job) -> Command {
        let mut srun = self.command("srun");
        srun.args(["-n", &job.tasks.to_string()]).args(&job.command);
        srun
    }

    fn update(&self, node: &str) -> Command {
        let mut scontrol = self.command("scontrol");
        scontrol.args(["update", &format!("NodeName={node}")]);
        scontrol
    }

    fn states(&self, nodes: &str) -> Vec<String> {
        let states =
            answer(self.command("sinfo").args(["--noheader", "--Node", "--format=%T", "--nodes", nodes]));
        states.lines().map(str::to_owned).collect()
    }
}

fn start_munge() -> Result<()> {
    let key = site::write("munge.key", Vec::from_iter((0..128).map(|_| fastrand::u8(..))))?;
    fs::set_permissions(&key, Permissions::from_mode(0o600))?;
    fs::create_dir("/run/munge")?;
    let mut munged = site::command("munged");
    munged.args(["--foreground", "--key-file"]).arg(&key).arg("--seed-file").arg(key.with_extension("seed"));
    site::spawn("munge", &mut munged)?;
    promptly("munged", || Path::new(MUNGE_SOCKET).exists())
}

/// `cred_expire` is also how long a requeued job waits.
fn settings(folder: &Path, slots: u32) -> String {
    let (folder, nodes) = (folder.display(), NODES.join(","));
    format!(
        "\
ClusterName=bench
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/server.pid
SlurmdPidFile={folder}/%n.pid
SlurmctldDebug=error
SlurmdDebug=error
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1,default_queue_depth=1000
ProctrackType=proctrack/pgid
TaskPlugin=task/none
MaxTasksPerNode={slots}
MailProg=/bin/true
ReturnToService=2
RequeueExit=137
AuthInfo=cred_expire=5
NodeName={nodes} NodeHostname=localhost,localhost NodeAddr=127.0.0.1,127.0.0.1 Port=7001-7002 CPUs={slots}
PartitionName=all Nodes=ALL Default=YES
"
    )
}
