//! `cargo xtask dist`: a tarball, a Debian package, and their checksums.

mod debian;

use std::{
    env::consts::ARCH,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, ensure};
use integration_tests::{programs, repository};

use crate::{build_release, cargo, or_skip, output, succeed};

pub const PROGRAMS: [&str; 4] = ["heddle", "heddle-rm", "heddle-nm", "heddle-am"];
const VERSION: &str = env!("CARGO_PKG_VERSION");
const UNITS: [&str; 4] =
    ["heddle-rm.service", "heddle-nm.service", "heddle-keeper.service", "heddle-keeper.socket"];
const SAMPLES: [&str; 2] = ["heddle-rm.toml", "heddle-nm.toml"];
const FOR_PROMETHEUS: [&str; 2] = ["prometheus/prometheus.yml", "prometheus/alerts.yml"];
/// Whatever else is beside them is somebody's own.
const FIND_PACKAGES: &str = r"find . -maxdepth 1 \( -name 'heddle-*-linux.tar.gz' -o -name 'heddle_*.deb' \)";

/// Packs the programs in `given`, or else a release build.
pub fn run(given: Option<PathBuf>) -> anyhow::Result<()> {
    let folder = programs("dist");
    match given {
        Some(given) => pack(&given, &build_debug_manuals()?, &folder)?,
        None => pack(&build_release()?, &build_release_manuals()?, &folder)?,
    }
    eprintln!("dist: in {}", folder.display());
    succeed(Command::new("cat").arg(folder.join("SHA256SUMS")))
}

/// Makes the packages in `folder`, in place of any earlier ones. `manuals` is the program that writes those.
pub fn pack(programs: &Path, manuals: &Path, folder: &Path) -> anyhow::Result<()> {
    let (scratch, name) = (tempfile::tempdir()?, format!("heddle-{VERSION}-{ARCH}-linux"));
    let prefix = scratch.path().join(&name);
    lay_out(programs, manuals, &prefix)?;
    fs::create_dir_all(folder)?;
    succeed(&mut shell(&format!("{FIND_PACKAGES} -delete; rm -f SHA256SUMS"), folder))?;

    // Only files, so that unpacking it changes no folder of /usr/local.
    let tar = r#"find "$1" -type f | sort | tar -czf "$2" --owner=0 --group=0 --numeric-owner -T -"#;
    succeed(shell(tar, scratch.path()).arg(&name).arg(folder.join(format!("{name}.tar.gz"))))?;
    if or_skip("the Debian package", debian::find_tools())?.is_some() {
        debian::pack(&prefix, folder)?;
    }
    succeed(&mut shell(
        &format!(r"{FIND_PACKAGES} -printf '%f\n' | sort | xargs sha256sum > SHA256SUMS"),
        folder,
    ))
}

/// With the features that the tests were built with, so that nothing else is built again.
pub fn build_debug_manuals() -> anyhow::Result<PathBuf> {
    succeed(&mut cargo("build --workspace --locked --bin manuals --test help"))?;
    Ok(programs("debug").join("manuals"))
}

fn build_release_manuals() -> anyhow::Result<PathBuf> {
    succeed(&mut cargo("build --release --locked -p manuals"))?;
    Ok(programs("release").join("manuals"))
}

/// Fills a folder as /usr/local is to be.
fn lay_out(programs: &Path, manuals: &Path, prefix: &Path) -> anyhow::Result<()> {
    for name in PROGRAMS {
        let (program, copy) = (programs.join(name), prefix.join("bin").join(name));
        let version = output(Command::new(&program).arg("--version"))?;
        ensure!(version.contains(VERSION), "{} is not of release {VERSION}", program.display());
        place(&program, &copy)?;
        succeed(Command::new("strip").arg(copy))?;
    }
    let (deploy, share) = (repository().join("deploy"), prefix.join("share"));
    for unit in UNITS {
        place(&deploy.join("systemd").join(unit), &prefix.join("lib/systemd/system").join(unit))?;
    }
    place(&deploy.join("systemd/sysusers.conf"), &prefix.join("lib/sysusers.d/heddle.conf"))?;
    for sample in SAMPLES.iter().chain(&FOR_PROMETHEUS) {
        place(&deploy.join(sample), &share.join("heddle").join(sample))?;
    }
    place(&repository().join("LICENSE"), &share.join("doc/heddle/LICENSE"))?;
    succeed(shell(r#"cp -r *.md docs "$1""#, repository()).arg(share.join("doc/heddle")))?;
    succeed(Command::new(manuals).arg(&share))?;
    succeed(&mut shell("gzip -9nr share/man && chmod -R u=rwX,go=rX .", prefix))
}

fn place(from: &Path, to: &Path) -> anyhow::Result<()> {
    to.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::copy(from, to).map(drop).with_context(|| format!("cannot copy {}", from.display()))
}

/// Further arguments are `$1` and so on.
pub fn shell(script: &str, folder: &Path) -> Command {
    let mut command = Command::new("sh");
    command.args(["-ec", script, "sh"]).current_dir(folder);
    command
}
