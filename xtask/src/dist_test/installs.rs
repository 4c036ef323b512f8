//! Each way to install Heddle gives programs that work, for root and for an ordinary user.

use std::{fs, path::Path};

use anyhow::ensure;
use integration_tests::{programs, repository};

use super::{
    Materials,
    machine::{Network, USER},
};
use crate::{
    cargo,
    dist::{PROGRAMS, shell},
    succeed,
};

/// With `$1` as the prefix.
const HAS_MANUALS: &str = r#"has_manuals() {
    zgrep -q each.*line $1/share/man/man1/heddle-run.1.gz
    zgrep -q HEDDLE_NODE_TIMEOUT $1/share/man/man8/heddle-rm.8.gz
    grep -q each-line $1/share/zsh/*/_heddle
    grep -q each-line $1/share/fish/vendor_completions.d/heddle.fish
    source $1/share/bash-completion/completions/heddle.bash
    set +eu; COMP_WORDS=(heddle run --each) COMP_CWORD=2; _heddle heddle --each run; set -eu
    [ "${COMPREPLY[*]}" = --each-line ]
}"#;

pub fn tarball(materials: &Materials) -> anyhow::Result<()> {
    let install = format!(
        "sha256sum --check SHA256SUMS
        tar -xf heddle-*.tar.gz -C /usr/local --strip-components=1
        su {USER} -c 'mkdir .local; tar -xf heddle-*.tar.gz -C .local --strip-components=1'
        {HAS_MANUALS}; has_manuals /usr/local"
    );
    install_and_use(materials, &materials.packages, &install)
}

pub fn deb(materials: &Materials) -> anyhow::Result<()> {
    let install = format!(
        "apt-get install -y ./heddle_*.deb
        dpkg-query --show --showformat '${{Depends}}' heddle | grep 'libc6 (>= '
        {HAS_MANUALS}; has_manuals /usr"
    );
    install_and_use(materials, &materials.packages, &install)
}

pub fn cargo_install(materials: &Materials) -> anyhow::Result<()> {
    let scratch = tempfile::tempdir()?;
    let installed = match &materials.installed {
        Some(installed) => installed.clone(),
        None => install_from_git(scratch.path()).map(|()| scratch.path().join("bin"))?,
    };
    // A folder that the caller gave may hold much else.
    let given = tempfile::tempdir()?;
    PROGRAMS.iter().try_for_each(|name| fs::copy(installed.join(name), given.path().join(name)).map(drop))?;
    install_and_use(materials, given.path(), "mv heddle* /usr/local/bin")
}

/// Installs from a repository that has the files of the checkout as they are now, committed or not.
fn install_from_git(root: &Path) -> anyhow::Result<()> {
    // Always in one place and of one date, since cargo keeps a copy of each repository and commit.
    let snapshot = programs("snapshot.git");
    let commit = r#"
        rm -rf "$1"; git init --quiet --bare "$1"
        export GIT_DIR="$1" GIT_WORK_TREE=. GIT_AUTHOR_DATE="@0 +0000" GIT_COMMITTER_DATE="@0 +0000"
        git add --all; git -c user.name=xtask -c user.email= commit --quiet --no-gpg-sign --no-verify -m Snapshot"#;
    succeed(shell(commit, repository()).arg(&snapshot))?;
    // Only the dependencies are reused. Cargo would take any build of our own crates for one of this commit.
    let target = tempfile::tempdir_in(programs(""))?;
    let share = r#"
        mkdir "$1/debug"; cp -al deps build .fingerprint "$1/debug"
        find "$1" -mindepth 3 -maxdepth 3 -name '*heddle*' -exec rm -r {} +"#;
    succeed(shell(share, &programs("debug")).arg(target.path()))?;
    let mut install = cargo("install --locked --debug --config profile.dev.debug=false heddle --git");
    install.arg(format!("file://{}", snapshot.display())).arg("--root").arg(root);
    succeed(install.arg("--target-dir").arg(target.path()).env("CARGO_INCREMENTAL", "0"))
}

fn install_and_use(materials: &Materials, files: &Path, install: &str) -> anyhow::Result<()> {
    let network = Network::create()?;
    let machine = network.idle("clean", &materials.minimal)?;
    machine.give(files)?;
    machine.root(&format!("cd ~{USER}\n{install}"))?;
    for account in ["root", USER] {
        let script = "PATH=~/.local/bin:$PATH; heddle up >&2; heddle run -- id -un; heddle down >&2";
        let ran_as = machine.run_as(account, script)?;
        ensure!(ran_as == account, "{account}'s job ran as `{ran_as}`");
    }
    Ok(())
}
