//! Installs programs from conda-forge that Debian does not package.

use std::process::Command;

use anyhow::Context;
use integration_tests::programs;

use crate::{apt, succeed};

const INSTALLERS: [&str; 3] = ["micromamba", "mamba", "conda"];

/// The S3 store that the tests run on loopback. They know this version's flags.
pub fn provide_seaweed() -> anyhow::Result<()> {
    provide("seaweedfs", "4.18", "weed")
}

/// Installs a package in a folder of its name under `target/`, unless its program is there.
pub fn provide(package: &str, version: &str, program: &str) -> anyhow::Result<()> {
    let folder = programs(package);
    if folder.join("bin").join(program).exists() {
        return Ok(());
    }
    let installer = INSTALLERS.into_iter().find_map(apt::find);
    let installer = installer.with_context(|| {
        format!("this host has none of micromamba, mamba and conda, to get {package} with")
    })?;
    eprintln!("installing {package} {version} from conda-forge in {}", folder.display());
    let mut create = Command::new(installer);
    create.args([
        "create",
        "--quiet",
        "--yes",
        "--override-channels",
        "--channel",
        "conda-forge",
        "--prefix",
    ]);
    succeed(create.arg(folder).arg(format!("{package}={version}")))
}
