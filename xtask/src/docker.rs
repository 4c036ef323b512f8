//! Images that stand in for public ones. They are made from the host's own packages, so tests need no registry.

use std::{
    fs,
    process::{Command, Stdio},
};

use anyhow::{Context, ensure};
use nix::unistd::Uid;

use crate::{apt, output, succeed};

const REPOSITORY: &str = "heddle-stand-in";

/// The tag of a minimal Debian. It is the host's release, so programs that are built here run in it.
pub fn debian() -> anyhow::Result<String> {
    let release =
        output(Command::new("sh").args(["-c", ". /etc/os-release && printf %s $VERSION_CODENAME"]))?;
    once(format!("{REPOSITORY}:{release}"), |tag| bootstrap(&release, tag))
}

/// The tag of the same, with these packages too.
pub fn debian_with(packages: &[&str]) -> anyhow::Result<String> {
    let base = debian()?;
    once(format!("{base}-{}", packages.join("-")), |tag| {
        let (context, packages) = (tempfile::tempdir()?, packages.join(" "));
        let recipe = format!(
            "FROM {base}\nRUN apt-get update -qq && \
             DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends {packages} && \
             apt-get clean && rm -r /var/lib/apt/lists/*"
        );
        fs::write(context.path().join("Dockerfile"), recipe)?;
        let mut build = Command::new("docker");
        build.args([
            "build",
            "--quiet",
            "--force-rm",
            "--network=host",
            "--build-arg=http_proxy",
            "--tag",
            tag,
        ]);
        output(build.arg(context.path()).envs(proxy()?)).map(drop)
    })
}

/// Makes an image, unless the engine has it already.
fn once(tag: String, make: impl FnOnce(&str) -> anyhow::Result<()>) -> anyhow::Result<String> {
    let found = output(Command::new("docker").args(["images", "--quiet", &tag]));
    if found.context("they need a Docker engine")?.is_empty() {
        eprintln!("making the image {tag}, which is kept for next time");
        make(&tag).with_context(|| format!("cannot make the image {tag}"))?;
    }
    Ok(tag)
}

fn bootstrap(release: &str, tag: &str) -> anyhow::Result<()> {
    ensure!(Uid::effective().is_root(), "debootstrap needs root");
    if apt::find("debootstrap").is_none() {
        apt::install(&["debootstrap"])?;
    }
    let scratch = tempfile::tempdir()?;
    let root = scratch.path().join("root");
    // In a mount namespace of its own, so that not even a failure leaves anything mounted in `root`.
    let mut debootstrap = Command::new("unshare");
    debootstrap.args(["--mount", "debootstrap", "--variant=minbase", "--include=ca-certificates", release]);
    output(debootstrap.arg(&root).args(mirror(release)?).envs(proxy()?))?;
    // As in Debian's own images, installing a package starts no service.
    succeed(Command::new("sh").current_dir(&root).args([
        "-c",
        "printf '#!/bin/sh\\nexit 101\\n' > usr/sbin/policy-rc.d && chmod +x usr/sbin/policy-rc.d && \
         rm -r var/cache/apt/archives/*.deb var/lib/apt/lists/*",
    ]))?;

    let mut tar = Command::new("tar").args(["-c", "."]).current_dir(&root).stdout(Stdio::piped()).spawn()?;
    let archive = tar.stdout.take().context("tar has no output")?;
    let imported = output(Command::new("docker").args(["import", "-", tag]).stdin(archive));
    ensure!(tar.wait()?.success(), "tar failed");
    imported.map(drop)
}

/// Where the host gets this release from. Without an answer, debootstrap has a default.
fn mirror(release: &str) -> anyhow::Result<Option<String>> {
    let mut query = Command::new("apt-get");
    query.args([
        "indextargets",
        "--no-release-info",
        "--format",
        "$(REPO_URI)",
        &format!("Release: {release}"),
    ]);
    Ok(output(&mut query)?.lines().find(|address| address.starts_with("http")).map(str::to_owned))
}

/// The variable that gives other programs the proxy in apt's settings, if it has one.
fn proxy() -> anyhow::Result<Option<(&'static str, String)>> {
    let proxy =
        output(Command::new("apt-config").args(["dump", "--format", "%v%n", "Acquire::http::Proxy"]))?;
    Ok(proxy
        .lines()
        .next()
        .filter(|proxy| proxy.starts_with("http"))
        .map(|proxy| ("http_proxy", proxy.into())))
}
