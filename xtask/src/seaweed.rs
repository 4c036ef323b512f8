//! SeaweedFS, the S3 store that the tests run on loopback. Debian does not package one.

use std::process::Command;

use anyhow::Context;
use integration_tests::programs;

use crate::{apt, succeed};

/// The tests know its flags.
const PACKAGE: &str = "seaweedfs=4.18";
const INSTALLERS: [&str; 3] = ["micromamba", "mamba", "conda"];

/// Installs it under `target/`, unless it is there.
pub fn provide() -> anyhow::Result<()> {
    let folder = programs("seaweedfs");
    if folder.join("bin/weed").exists() {
        return Ok(());
    }
    let installer = INSTALLERS.into_iter().find_map(apt::find);
    let installer =
        installer.context("this host has none of micromamba, mamba and conda, to get SeaweedFS with")?;
    eprintln!("installing {PACKAGE} from conda-forge in {}", folder.display());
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
    succeed(create.arg(folder).arg(PACKAGE))
}
