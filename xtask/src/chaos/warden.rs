//! Runs the trial as a child, and leaves nothing of it behind, whether it ends, panics or is interrupted.

use std::{
    collections::BTreeSet,
    env, fs,
    os::unix::process::CommandExt,
    process::{self, Command},
    thread,
    time::{Duration, Instant},
};

use anyhow::{bail, ensure};
use integration_tests::{PATIENCE, scratch};
use nix::sys::{
    prctl,
    signal::{SigSet, Signal},
    wait::{WaitPidFlag, WaitStatus, waitpid},
};
use rustix::process::Signal as Sent;

use super::{
    Plan,
    processes::{Process, cgroups_in, thaw},
};

pub fn watch_over(plan: &Plan) -> anyhow::Result<()> {
    let (folder, mut trees) = (scratch(), BTreeSet::new());
    let awaited = Signal::SIGCHLD | Signal::SIGUSR1 | Signal::SIGINT | Signal::SIGTERM | Signal::SIGHUP;
    prctl::set_child_subreaper(true)?;
    awaited.thread_block()?;
    let mut trial = Command::new(env::current_exe()?);
    trial.arg("chaos-trial").arg(&plan.programs).args([plan.faults.to_string(), plan.seed.to_string()]);
    // In a group of its own, so that Ctrl-C reaches only us.
    let trial = trial.env("TMPDIR", folder.path()).process_group(0).spawn()?.id().cast_signed();
    let outcome = wait_for(trial, awaited, &mut trees);
    clear_up(&mut trees)?;
    prctl::set_child_subreaper(false)?;
    folder.close()?;
    awaited.thread_unblock()?;
    outcome
}

/// Has the warden note the keepers' cgroups, which must be removed even if those keepers are dead by then.
pub fn point_out_keepers() -> nix::Result<()> {
    nix::sys::signal::kill(nix::unistd::getppid(), Signal::SIGUSR1)
}

fn wait_for(trial: i32, awaited: SigSet, trees: &mut BTreeSet<String>) -> anyhow::Result<()> {
    loop {
        match awaited.wait()? {
            Signal::SIGUSR1 => trees.extend(descendants().iter().filter_map(Process::tree)),
            Signal::SIGCHLD => {
                if let Some(end) = reap().find(|end| end.pid().is_some_and(|pid| pid.as_raw() == trial)) {
                    ensure!(matches!(end, WaitStatus::Exited(_, 0)), "the chaos run failed");
                    return Ok(());
                }
            }
            _ => bail!("the chaos run was interrupted"),
        }
    }
}

fn clear_up(trees: &mut BTreeSet<String>) -> anyhow::Result<()> {
    let began = Instant::now();
    loop {
        let left = descendants();
        trees.extend(left.iter().filter_map(Process::tree));
        left.iter().for_each(|process| process.signal(Sent::KILL));
        trees.iter().for_each(|tree| thaw(tree));
        reap().for_each(drop);
        let groups = Vec::from_iter(trees.iter().flat_map(|tree| cgroups_in(tree)));
        if left.is_empty() && groups.is_empty() {
            return Ok(());
        }
        groups.iter().for_each(|group| _ = fs::remove_dir(group));
        ensure!(began.elapsed() < PATIENCE, "cannot end {} processes, or remove {groups:?}", left.len());
        thread::sleep(Duration::from_millis(20));
    }
}

fn descendants() -> Vec<Process> {
    Process::all_under(process::id().cast_signed())
}

fn reap() -> impl Iterator<Item = WaitStatus> {
    std::iter::from_fn(|| waitpid(None, Some(WaitPidFlag::WNOHANG)).ok().filter(|end| end.pid().is_some()))
}
