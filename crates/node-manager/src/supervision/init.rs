//! `heddle-nm` as a container's pid 1.

use std::{
    env, iter,
    os::unix::process::CommandExt,
    path::Path,
    pin::pin,
    process::{Command, ExitCode},
    time::{Duration, Instant},
};

use anyhow::Context;
use heddle_protocol::Backoff;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use rustix::process::{WaitOptions, WaitStatus, wait};
use tokio::signal::unix::{self, SignalKind, signal};

use super::{own_program, shut_down};
use crate::{keeper, shutdown};

/// A failure and bad usage. With these a node manager has said why it will not go on.
const REFUSALS: [u8; 2] = [1, 2];
/// Well within the default node timeout.
const LONGEST_WAIT: Duration = Duration::from_secs(2);
/// A node manager that has run for this long is started again at once.
const STEADY: Duration = Duration::from_secs(10);

/// Keeps a node manager running with our own arguments, and shuts the node down when `stop` completes, or at SIGPWR.
pub async fn run_init(data_dir: &Path, stop: impl Future<Output = ()>) -> anyhow::Result<ExitCode> {
    let mut init =
        Init { ended: signal(SignalKind::child())?, hangup: signal(SignalKind::hangup())?, manager: None };
    let (program, mut power) = (own_program()?, shutdown::requests()?);
    tokio::select! {
        refusal = init.keep_running(&program, data_dir) => return refusal,
        () = stop => {}
        _ = power.recv() => {}
    }
    tracing::info!("shutting the node down");
    // It may be too young to hold its lock.
    init.signal_manager(shutdown::SIGNAL);
    let mut shutting_down = pin!(shut_down(data_dir));
    // A zombie could keep the keeper waiting for its task to be gone.
    loop {
        tokio::select! {
            () = &mut shutting_down => return Ok(ExitCode::SUCCESS),
            _ = init.ended.recv() => drop(init.reap()),
        }
    }
}

struct Init {
    ended: unix::Signal,
    hangup: unix::Signal,
    manager: Option<Pid>,
}

impl Init {
    /// Returns once the node manager will not go on, and no task would be lost with the container.
    async fn keep_running(&mut self, program: &Path, data_dir: &Path) -> anyhow::Result<ExitCode> {
        let mut backoff = Backoff::up_to(LONGEST_WAIT);
        loop {
            backoff.wait().await;
            let began = Instant::now();
            let status = self.run_manager(program).await;
            let code = status.as_ref().ok().and_then(|status| u8::try_from(status.exit_status()?).ok());
            match (status, code.filter(|code| REFUSALS.contains(code))) {
                (Err(error), _) if !keeper::has_tasks(data_dir) => return Err(error),
                (_, Some(code)) if !keeper::has_tasks(data_dir) => return Ok(code.into()),
                (Err(error), _) => tracing::error!("{error:#}; trying again, since tasks are running"),
                (Ok(status), _) => {
                    let signal = status.terminating_signal();
                    tracing::info!(code, signal, "the node manager has ended; starting it again");
                }
            }
            if began.elapsed() > STEADY {
                backoff.reset();
            }
        }
    }

    async fn run_manager(&mut self, program: &Path) -> anyhow::Result<WaitStatus> {
        // In a group of its own, so that Ctrl-C on a terminal reaches only us.
        let child = Command::new(program).args(env::args_os().skip(1)).process_group(0).spawn();
        let child = child.with_context(|| format!("cannot run {}", program.display()))?;
        self.manager = Some(Pid::from_raw(child.id().cast_signed()));
        loop {
            tokio::select! {
                _ = self.hangup.recv() => self.signal_manager(Signal::SIGTERM),
                _ = self.ended.recv() => if let Some(status) = self.reap() { return Ok(status) },
            }
        }
    }

    fn signal_manager(&self, signal: Signal) {
        self.manager.into_iter().for_each(|manager| _ = kill(manager, signal));
    }

    /// Collects every child and orphan that has ended. If the node manager is one, says how.
    fn reap(&mut self) -> Option<WaitStatus> {
        let ended = iter::from_fn(|| wait(WaitOptions::NOHANG).ok()?);
        let managers =
            ended.filter(|(pid, _)| self.manager.take_if(|it| it.as_raw() == pid.as_raw_pid()).is_some());
        managers.last().map(|(_, status)| status)
    }
}
