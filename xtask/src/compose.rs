//! `cargo xtask compose`: gets ready for the tests of the clusters in `deploy/`, and runs them.

use std::{env, process::Command};

use anyhow::{Context, ensure};
use nix::unistd::Uid;

use crate::{apt, build_debug, cargo, docker, or_skip, succeed};

pub fn run(filter: Option<&str>) -> anyhow::Result<()> {
    let Some(variables) = or_skip("the tests of the compose clusters", provide())? else { return Ok(()) };
    build_debug()?;
    succeed(
        cargo("test --workspace --locked --test compose -- --test-threads=1").args(filter).envs(variables),
    )
}

/// The variables that tell the tests which Compose and which images to use.
fn provide() -> anyhow::Result<[(&'static str, String); 3]> {
    ensure!(Uid::effective().is_root(), "they need root, to unplug containers");
    let compose = env::var("COMPOSE").ok().or_else(find_compose).context("they need Docker Compose")?;
    let (base, etcd) = (docker::debian()?, docker::debian_with(&["etcd-server", "etcd-client"])?);
    apt::provide_ip()?;
    Ok([("COMPOSE", compose), ("BASE_IMAGE", base), ("ETCD_IMAGE", env::var("ETCD_IMAGE").unwrap_or(etcd))])
}

fn find_compose() -> Option<String> {
    let works = |compose: &&str| {
        let version = Command::new("sh").args(["-c", &format!("{compose} version")]).output();
        version.is_ok_and(|version| version.status.success())
    };
    ["docker compose", "docker-compose"].into_iter().find(works).map(str::to_owned)
}
