//! Runs the operator's own scripts: the health script and the hooks.

use std::{io::Read, path::Path, process::Stdio, time::Duration};

use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use tokio::process::{Child, Command};

const TIME_LIMIT: Duration = Duration::from_secs(30);
pub const OUTPUT_SHOWN: u64 = 500;

/// What becomes of a script that is still running when the node manager stops.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AtStop {
    /// The next one runs it again.
    Killed,
    RunsOn,
}

struct Running(Child, AtStop);

impl Running {
    /// What a script leaves behind when it exits is spared.
    fn kill(&self) {
        self.0.id().into_iter().for_each(|pid| _ = killpg(Pid::from_raw(pid.cast_signed()), Signal::SIGKILL));
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if self.1 == AtStop::Killed {
            self.kill();
        }
    }
}

/// Runs a script as we are. If it fails, says how, with the first line that it wrote.
pub async fn run(script: &Path, variables: &[(&str, String)], at_stop: AtStop) -> Result<(), String> {
    let attempt = async {
        // A file and not a pipe, since a hook may leave a service running with its output open.
        let mut output = tempfile::tempfile()?;
        let mut command = Command::new(script);
        command.envs(variables.iter().cloned()).process_group(0).stdin(Stdio::null());
        let mut running =
            Running(command.stdout(output.try_clone()?).stderr(output.try_clone()?).spawn()?, at_stop);
        let Ok(status) = tokio::time::timeout(TIME_LIMIT, running.0.wait()).await else {
            running.kill();
            return Ok(Some(format!("took longer than {TIME_LIMIT:?}")));
        };
        let (status, mut written) = (status?, Vec::new());
        std::io::Seek::rewind(&mut output)
            .and_then(|()| output.take(OUTPUT_SHOWN).read_to_end(&mut written))?;
        let said = first_line(&written);
        std::io::Result::Ok((!status.success()).then(|| format!("failed ({status}){said}")))
    };
    match attempt.await {
        Ok(None) => Ok(()),
        Ok(Some(failure)) => Err(format!("{} {failure}", script.display())),
        Err(error) => Err(format!("{} cannot be run: {error}", script.display())),
    }
}

/// The start of what a program wrote, to follow a sentence about it. Empty if it wrote nothing.
pub fn first_line(written: &[u8]) -> String {
    String::from_utf8_lossy(written).lines().next().map(|line| format!(": {line}")).unwrap_or_default()
}
