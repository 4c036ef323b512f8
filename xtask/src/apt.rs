//! Installs Debian's packages.

use std::{env, path::PathBuf, process::Command};

use anyhow::ensure;
use nix::unistd::Uid;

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

/// Installs a server unless it is there, and stops the service of the same name that its package starts.
pub fn provide_server(program: &str, package: &str) -> anyhow::Result<()> {
    if find(program).is_some() {
        return Ok(());
    }
    install(&[package])?;
    succeed(Command::new("invoke-rc.d").args([program, "stop"]))?;
    succeed(Command::new("update-rc.d").args([program, "disable"]))
}

pub fn provide_etcd() -> anyhow::Result<()> {
    provide_server("etcd", "etcd-server")?;
    if find("etcdctl").is_some() { Ok(()) } else { install(&["etcd-client"]) }
}

pub fn provide_ip() -> anyhow::Result<()> {
    if find("ip").is_some() { Ok(()) } else { install(&["iproute2"]) }
}

pub fn update_lists() -> anyhow::Result<()> {
    eprintln!("updating the lists of system packages");
    succeed(Command::new("apt-get").args(["update", "-qq"]))
}
