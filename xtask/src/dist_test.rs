//! `cargo xtask dist-test`: what `dist` makes, installed and used away from the checkout.

mod installs;
mod machine;
mod page;
mod units;

use std::{
    path::{Path, PathBuf},
    time::Instant,
};

use anyhow::Context;
use integration_tests::programs;

use crate::{cargo, dist, docker, or_skip, succeed, vm};

/// What a server would have. Nothing is fetched while the tests run.
const SERVER_PACKAGES: [&str; 5] = ["systemd", "sudo", "openssh-server", "openssl", "etcd-server"];

/// What the tests are given.
pub struct Materials {
    /// The folder that `dist` has filled.
    packages: PathBuf,
    /// Programs that `cargo install` has already made.
    installed: Option<PathBuf>,
    /// Images: a minimal Debian, and one that can boot.
    minimal: String,
    server: String,
}

type Test = fn(&Materials) -> anyhow::Result<()>;

const TESTS: [(&str, Test); 6] = [
    ("tarball", installs::tarball),
    ("deb", installs::deb),
    ("units", units::run),
    ("page", page::run),
    ("vm", |materials| vm::run_units(&materials.server, &materials.packages)),
    ("cargo-install", installs::cargo_install),
];

pub fn names() -> [&'static str; TESTS.len()] {
    TESTS.map(|(name, _)| name)
}

/// Tests the programs in `given`, or else a debug build. With none `chosen`, it runs every test.
pub fn run(given: Option<&Path>, chosen: &[String]) -> anyhow::Result<()> {
    let images = docker::debian().and_then(|minimal| Ok((minimal, docker::debian_with(&SERVER_PACKAGES)?)));
    let Some((minimal, server)) = or_skip("the tests of packages", images)? else { return Ok(()) };
    if given.is_none() {
        succeed(&mut cargo("build --workspace --locked --test help"))?;
    }
    let (scratch, installed) = (tempfile::tempdir()?, given.map(Path::canonicalize).transpose()?);
    let materials = Materials { packages: scratch.path().join("dist"), installed, minimal, server };
    let programs = materials.installed.clone().unwrap_or_else(|| programs("debug"));
    dist::pack(&programs, &dist::build_debug_manuals()?, &materials.packages)?;
    for (name, test) in
        TESTS.iter().filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|it| it == name))
    {
        let began = Instant::now();
        test(&materials).with_context(|| format!("the test `{name}` failed"))?;
        eprintln!("dist-test: {name} passed in {:.0?}", began.elapsed());
    }
    Ok(())
}
