//! Where a peer runs: the current folder, in namespaces of its own. What is started here ends with those.

use std::{
    env,
    ffi::OsStr,
    fs::{self, File},
    path::{self, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result};

/// With none of the user's settings, which could name a real cluster.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    let kept = ["PATH", "TMPDIR"].into_iter().filter_map(|name| Some((name, env::var_os(name)?)));
    command.env_clear().envs(kept).env("HOME", env::temp_dir()).stdin(Stdio::null());
    command
}

/// Leaves a command running, with its output in `NAME.log`.
pub fn spawn(name: &str, command: &mut Command) -> Result<()> {
    let log = File::create(format!("{name}.log"))?;
    command
        .stdout(log.try_clone()?)
        .stderr(log)
        .spawn()
        .map(drop)
        .with_context(|| format!("cannot start {name}"))
}

/// Gives the file's whole path.
pub fn write(name: &str, content: impl AsRef<[u8]>) -> Result<PathBuf> {
    fs::write(name, content)?;
    Ok(path::absolute(name)?)
}
