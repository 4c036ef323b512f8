//! Runs a round in network, PID and mount namespaces of its own, so that it reaches nothing and leaves nothing.

use std::{env, fs::File, path::PathBuf, process::Command};

use anyhow::{Context, Result, bail, ensure};
use integration_tests::scratch;
use nix::unistd::{Uid, getppid};

use super::{
    ALL, Race,
    rounds::{Round, Samples},
};
use crate::{
    apt,
    bench::{probe::Probe, rig::Tools, systems::Entrant},
    output,
};

/// The shell stays as the first process, to reap orphans. When it ends, the kernel ends the rest.
///
/// Slurm resolves no name if 127.0.0.1 is the only address.
const SET_UP: &str = r#"
    ip link set lo up
    ip address add 127.0.0.2/8 dev lo
    mount -t tmpfs -o mode=755 tmpfs /run
    if [ "$CGROUPS" = hidden ] && mountpoint -q /sys/fs/cgroup; then umount --lazy /sys/fs/cgroup; fi
    ulimit -n "$(ulimit -H -n)"
    "$@"
    exit
"#;

/// What xtask tells itself inside.
#[derive(clap::Args)]
pub struct Plan {
    race: String,
    entrant: Entrant,
    size: usize,
    programs: PathBuf,
    probe: PathBuf,
}

pub fn provide() -> Result<()> {
    ensure!(Uid::effective().is_root(), "only root can make the namespaces that the peers run in");
    apt::provide_ip()
}

pub fn run(race: &Race, entrant: Entrant, size: usize, tools: &Tools) -> Result<Samples> {
    let folder = scratch();
    let mut unshare = Command::new("unshare");
    unshare.args(["--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]);
    unshare.args(["sh", "-ec", SET_UP, "sh"]).arg(env::current_exe()?);
    unshare.args(["bench-round", race.name, &format!("{entrant:?}"), &size.to_string()]);
    unshare.arg(&tools.programs).arg(&tools.probe.folder).current_dir(&folder).env("TMPDIR", folder.path());
    unshare.env("CGROUPS", if entrant == Entrant::Confined { "shown" } else { "hidden" });
    // Why it failed has been printed, and the command would only bury that.
    let Ok(samples) = output(&mut unshare) else {
        bail!("{entrant:?} failed at `{}`; see {}", race.name, folder.keep().display());
    };
    folder.close()?;
    // So that the next round does not wait for this one's writes.
    rustix::fs::syncfs(File::open(env::temp_dir())?)?;
    Ok(serde_json::from_str(&samples)?)
}

pub fn run_inside(plan: Plan) -> Result<()> {
    ensure!(getppid().as_raw() == 1, "only `bench --peers` can run a round");
    let race = ALL.iter().find(|race| race.name == plan.race).context("there is no such race")?;
    let tools = Tools { programs: plan.programs, probe: Probe { folder: plan.probe } };
    let samples = (race.round)(&Round { tools: &tools, boot: plan.entrant.boot(), size: plan.size })?;
    println!("{}", serde_json::to_string(&samples)?);
    Ok(())
}
