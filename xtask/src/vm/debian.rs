//! Gets what the VM needs from Debian.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, ensure};
use nix::unistd::Uid;

use super::QEMU;
use crate::{apt, output, succeed};

/// Each program, and the package that has it.
const TOOLS: [(&str, &str); 2] = [(QEMU, "qemu-system-x86"), ("busybox", "busybox-static")];
/// Depends on the newest kernel that is built for VMs.
const KERNEL: &str = "linux-image-cloud-amd64";

/// Installs the tools that are missing, and gives a kernel, which is only unpacked into `folder`.
pub fn provide(folder: &Path) -> anyhow::Result<PathBuf> {
    ensure!(cfg!(target_arch = "x86_64"), "they need an x86-64 host");
    install_tools()?;
    let kernel = kernel_in(folder).map_or_else(|| download_kernel(folder), Ok);
    let kernel = match kernel {
        // A fresh machine has no lists of packages, and old lists name a kernel that has been withdrawn.
        Err(_) if Uid::effective().is_root() => apt::update_lists().and_then(|()| download_kernel(folder)),
        kernel => kernel,
    };
    kernel.context("they need Debian's kernel")
}

fn install_tools() -> anyhow::Result<()> {
    let missing = TOOLS.iter().filter(|(program, _)| apt::find(program).is_none());
    let missing: Vec<_> = missing.map(|&(_, package)| package).collect();
    if missing.is_empty() { Ok(()) } else { apt::install(&missing) }
}

fn download_kernel(folder: &Path) -> anyhow::Result<PathBuf> {
    let depends = output(Command::new("apt-cache").args(["depends", KERNEL]))?;
    let package = depends.split_whitespace().find(|word| word.starts_with("linux-image-") && *word != KERNEL);
    let package = package.with_context(|| format!("apt does not know {KERNEL}"))?;
    eprintln!("vm: downloading {package}, which will not be installed");
    let scratch = tempfile::tempdir_in(folder)?;
    succeed(Command::new("apt-get").args(["download", "-qq", package]).current_dir(&scratch))?;
    let archive = fs::read_dir(&scratch)?.next().context("apt downloaded nothing")??.path();
    succeed(Command::new("dpkg-deb").arg("--extract").arg(archive).arg(scratch.path()))?;
    let kernel = kernel_in(&scratch.path().join("boot")).context("the kernel's package holds no kernel")?;
    let kept = folder.join(kernel.file_name().unwrap_or_default());
    fs::rename(kernel, &kept)?;
    Ok(kept)
}

fn kernel_in(folder: &Path) -> Option<PathBuf> {
    let mut entries = fs::read_dir(folder).ok()?.flatten();
    Some(entries.find(|entry| entry.file_name().as_encoded_bytes().starts_with(b"vmlinuz-"))?.path())
}
