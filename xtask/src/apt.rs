//! Installs Debian's packages.

use std::{env, fs::OpenOptions, io::Write, os::unix::fs::OpenOptionsExt, path::PathBuf, process::Command};

use anyhow::ensure;
use nix::unistd::Uid;
use tempfile::TempPath;

use crate::succeed;

/// Where a program is on the `PATH`.
pub fn find(program: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join(program)).find(|path| path.is_file())
}

pub fn install(packages: &[&str]) -> anyhow::Result<()> {
    let names = packages.join(" ");
    ensure!(Uid::effective().is_root() && find("apt-get").is_some(), "this host lacks the packages {names}");
    eprintln!("installing the system packages {names}");
    update_lists()?;
    let mut install = Command::new("apt-get");
    install.env("DEBIAN_FRONTEND", "noninteractive");
    succeed(install.args(["install", "-qq", "--no-install-recommends"]).args(packages))
}

/// Installs a server unless it is there, and keeps the service of the same name from running.
pub fn provide_server(program: &str, package: &str) -> anyhow::Result<()> {
    provide_service(program, package, program)
}

/// The same, for a service that is not named after its program.
pub fn provide_service(program: &str, package: &str, service: &str) -> anyhow::Result<()> {
    if find(program).is_some() {
        return Ok(());
    }
    let _no_starts = forbid_starts();
    install(&[package])?;
    // The host's own policy may have let it start.
    succeed(Command::new("invoke-rc.d").args([service, "stop"]))?;
    succeed(Command::new("update-rc.d").args([service, "disable"]))
}

/// Until the result is dropped, a package starts no service. None if the host has a policy of its own.
fn forbid_starts() -> Option<TempPath> {
    const POLICY: &str = "/usr/sbin/policy-rc.d";
    let mut script = OpenOptions::new().write(true).create_new(true).mode(0o755).open(POLICY).ok()?;
    let policy = TempPath::try_from_path(POLICY).ok()?;
    script.write_all(b"#!/bin/sh\nexit 101\n").ok().map(|()| policy)
}

pub fn provide_etcd() -> anyhow::Result<()> {
    provide_server("etcd", "etcd-server")?;
    provide(&[("etcdctl", "etcd-client")])
}

/// Installs the package of each program that is not there.
pub fn provide(programs: &[(&str, &str)]) -> anyhow::Result<()> {
    let missing = programs.iter().filter(|(program, _)| find(program).is_none());
    let packages = Vec::from_iter(missing.map(|&(_, package)| package));
    if packages.is_empty() { Ok(()) } else { install(&packages) }
}

pub fn provide_ip() -> anyhow::Result<()> {
    provide(&[("ip", "iproute2")])
}

pub fn provide_chromium() -> anyhow::Result<()> {
    if find("chromedriver").is_some() { Ok(()) } else { install(&["chromium", "chromium-driver"]) }
}

pub fn update_lists() -> anyhow::Result<()> {
    eprintln!("updating the lists of system packages");
    succeed(Command::new("apt-get").args(["update", "-qq"]))
}
