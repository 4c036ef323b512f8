//! `cargo xtask yarn`: installs YARN's real clients, and runs the tests that use them.

use std::{env, fs, path::PathBuf};

use anyhow::Context;

use crate::{apt, build_debug, cargo, or_skip, python::Environment, succeed};

const REST_CLIENT: &str = "requests==2.34.2\nyarn-api-client==1.0.3\n";
/// Flink's dependencies, such as Beam and pandas, are only for its Python API.
const FRAMEWORKS: &str =
    "pyspark==4.3.0\npy4j==0.10.9.9\napache-flink==2.3.0\napache-flink-libraries==2.3.0\n";

pub fn run(filter: Option<&str>) -> anyhow::Result<()> {
    let Some(java_home) = or_skip("the tests with Spark and Flink", provide())? else { return Ok(()) };
    or_skip("the test of Spark in a failover", apt::provide_etcd())?;
    build_debug()?;
    let mut tests = cargo("test --workspace --locked --test frameworks -- --test-threads=1");
    succeed(tests.args(filter).env("JAVA_HOME", java_home))
}

/// Gives the JDK's folder.
fn provide() -> anyhow::Result<PathBuf> {
    if find_jdk().is_none() {
        apt::install(&["default-jdk-headless"])?;
    }
    Environment::provide_in("frameworks", REST_CLIENT, FRAMEWORKS)?;
    find_jdk().context("they need a JDK of version 17 or 21")
}

/// One of a version that both Spark and Flink support.
fn find_jdk() -> Option<PathBuf> {
    let installed = fs::read_dir("/usr/lib/jvm").into_iter().flatten().flatten().map(|entry| entry.path());
    env::var_os("JAVA_HOME").map(PathBuf::from).into_iter().chain(installed).find(|home| {
        let release = fs::read_to_string(home.join("release")).unwrap_or_default();
        let is_supported = [17, 21].iter().any(|major| release.contains(&format!("JAVA_VERSION=\"{major}")));
        is_supported && home.join("bin/javac").is_file()
    })
}
