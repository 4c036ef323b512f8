//! `cargo xtask vm`: the tests of limits, and those of the systemd units, on a kernel that has only cgroup v2, and swap.

mod debian;
mod image;
mod server;

use std::{
    fs::{self, File},
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Instant,
};

use anyhow::{Context, bail, ensure};
use integration_tests::programs;
use serde_json::Value;

use crate::{cargo, or_skip, output};

const QEMU: &str = "qemu-system-x86_64";
const SUITE_SECONDS: u32 = 600;
/// Emulation boots in two, so a KVM that takes longer is no use.
const PROBE_SECONDS: u32 = 4;
/// More than any test's task tries to use, so that one that could swap would survive.
const SWAP_BYTES: u64 = 2 << 30;
/// The last thing that `init.sh` or `units.sh` says, if all went well.
const PASSED: &str = "vm: the tests passed";

pub fn run(filter: Option<&str>) -> anyhow::Result<()> {
    boot("the tests on cgroup v2", "", |folder| {
        let tests = build()?;
        image::pack(folder, &tests, &chosen(&tests, filter)?)
    })
}

/// Boots a Docker image that has systemd, with the Debian package that is in the folder `packages`.
pub fn run_units(image: &str, packages: &Path) -> anyhow::Result<()> {
    let settings = format!("systemd.unit={} systemd.show_status=0", server::UNIT);
    boot("the tests of the units on cgroup v2", &settings, |folder| server::pack(folder, image, packages))
}

/// `pack` makes an initial filesystem in a folder. `settings` are for the kernel's command line.
fn boot(
    what: &str,
    settings: &str,
    pack: impl FnOnce(&Path) -> anyhow::Result<PathBuf>,
) -> anyhow::Result<()> {
    let folder = programs("vm");
    fs::create_dir_all(&folder)?;
    let Some(kernel) = or_skip(what, debian::provide(&folder))? else { return Ok(()) };
    let (initrd, began) = (pack(&folder)?, Instant::now());
    let swap = tempfile::NamedTempFile::new_in(&folder)?;
    swap.as_file().set_len(SWAP_BYTES)?;
    let accelerator = if kvm_works(&kernel) { "kvm" } else { "tcg" };
    eprintln!("vm: booting {} with {accelerator}", kernel.file_name().unwrap_or_default().display());

    let mut machine = qemu(&kernel, settings, accelerator, SUITE_SECONDS);
    machine.current_dir(&folder).arg("-initrd").arg(initrd);
    // NVMe, because the kernel needs no module for it.
    let swap_name = swap.path().file_name().unwrap_or_default().display();
    machine.args(["-drive", &format!("file={swap_name},if=none,id=swap,format=raw,cache=unsafe")]);
    machine.args(["-device", "nvme,drive=swap,serial=swap", "-serial", "stdio"]);
    let mut machine = machine.stdout(Stdio::piped()).spawn().context("cannot run qemu")?;
    let mut passed = false;
    for line in BufReader::new(machine.stdout.take().context("qemu has no output")?).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).trim_end().to_owned();
        passed |= line == PASSED;
        println!("{line}");
    }
    ensure!(machine.wait()?.success(), "qemu failed, or was stopped after {SUITE_SECONDS} s");
    ensure!(passed, "the tests failed in the VM");
    eprintln!("vm: done in {:.0?}", began.elapsed());
    Ok(())
}

/// Builds what `cargo xtask test` does, so that neither makes the other build again. Gives the tests' program.
fn build() -> anyhow::Result<PathBuf> {
    let mut build = cargo("test --workspace --locked --no-run --message-format json-render-diagnostics");
    for line in output(&mut build)?.lines() {
        let message: Value = serde_json::from_str(line)?;
        if let Some(path) = message["executable"].as_str().filter(|_| message["target"]["name"] == "product")
        {
            return Ok(path.into());
        }
    }
    bail!("cargo did not build the integration tests")
}

/// The names of the tests to run.
fn chosen(tests: &Path, filter: Option<&str>) -> anyhow::Result<Vec<String>> {
    let listed = output(Command::new(tests).arg("--list").args(filter))?;
    let names = listed.lines().filter_map(|line| line.strip_suffix(": test"));
    let names: Vec<_> = names.filter(|name| name.starts_with("limits::")).map(str::to_owned).collect();
    ensure!(!names.is_empty(), "no test of limits has such a name");
    Ok(names)
}

/// Inside another VM, KVM may open and then hang. With no files, a kernel that runs soon panics, which ends qemu.
fn kvm_works(kernel: &Path) -> bool {
    File::options().read(true).write(true).open("/dev/kvm").is_ok()
        && qemu(kernel, "", "kvm", PROBE_SECONDS).output().is_ok_and(|probe| probe.status.success())
}

/// A machine with no devices, and so no network, which is stopped after `seconds`.
fn qemu(kernel: &Path, settings: &str, accelerator: &str, seconds: u32) -> Command {
    let mut command = Command::new("timeout");
    command.args(["--foreground", "--kill-after=5", &seconds.to_string(), QEMU, "-accel", accelerator]);
    command.args("-nodefaults -no-user-config -display none -no-reboot -smp 2 -m 2G".split(' '));
    // At random addresses, a program would be translated anew each time that it ran.
    let always = "console=ttyS0 loglevel=1 panic=-1 cgroup_no_v1=all mitigations=off norandmaps";
    command.arg("-append").arg(format!("{always} {settings}"));
    command.arg("-kernel").arg(kernel).stdin(Stdio::null());
    command
}
