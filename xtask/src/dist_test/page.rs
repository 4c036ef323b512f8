//! Follows docs/deploy.md to the letter, and then takes a machine away from the cluster that it made.

use std::fs;

use anyhow::{Context, ensure};
use integration_tests::repository;
use serde_json::Value;

use super::{
    Materials,
    machine::{Machine, Network, USER},
};

const LAPTOP: &str = "laptop";
const SERVERS: [&str; 3] = ["m1", "m2", "m3"];
/// It gets the tarball, and makes a cluster of its own.
const OTHER: &str = "another";
/// Begins a block that is run in the laptop's home folder, where `cargo` only copies what the laptop was given.
const BUILD: &str = "# In a checkout";
const PRETEND_TO_BUILD: &str = "cargo() { install -D -t target/dist heddle_*.deb; }";
/// Where such a block leaves its reader.
const ENTER_FOLDER: &str = "cd heddle-cluster";
/// The page's service.
const SERVICE: &str = "clock";
const SHIP_AND_RUN: &str = "
    mkdir -p parcel; echo $RANDOM > parcel/content
    [ $(heddle run --package parcel -- cat content) = $(cat parcel/content) ]";
const RUN_ALONE: &str = "
    systemctl start heddle-rm
    cp /var/lib/heddle-rm/join.toml /etc/heddle/
    systemctl start heddle-nm
    heddle --config /var/lib/heddle-rm/admin.toml run --isolated -- grep heddle-keeper /proc/self/cgroup";

/// A block of commands, and the machines that its first line names.
struct Step<'a> {
    places: Vec<&'a str>,
    script: &'a str,
}

pub fn run(materials: &Materials) -> anyhow::Result<()> {
    let network = Network::create()?;
    let laptop = network.idle(LAPTOP, &materials.server)?;
    let servers = SERVERS.iter().chain(&[OTHER]).map(|name| network.booted(name, &materials.server));
    let servers = servers.collect::<anyhow::Result<Vec<_>>>()?;
    let (other, cluster) = servers.split_last().context("there are no servers")?;
    let check = || {
        laptop.give(&materials.packages)?;
        other.give(&materials.packages)?;
        other.root(&format!("mv ~{USER}/heddle-*.tar.gz heddle.tar.gz"))?;
        grant_access(&laptop, cluster)?;
        follow(&laptop, &servers)?;
        other.root(RUN_ALONE)?;
        assert_undisturbed(&laptop)?;
        lose_each_machine(&laptop, cluster)
    };
    servers.iter().fold(check(), |outcome, server| server.explain(outcome))
}

/// What the page asks its reader to have: sudo on the laptop, and root on the servers by ssh.
fn grant_access(laptop: &Machine<'_>, servers: &[Machine<'_>]) -> anyhow::Result<()> {
    laptop.root(&format!("echo '{USER} ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers.d/{USER}"))?;
    let make_key = "ssh-keygen -q -t ed25519 -N '' -f .ssh/id_ed25519; cat .ssh/id_ed25519.pub";
    let key = laptop.run_as(USER, &format!("mkdir .ssh; {make_key}"))?;
    for server in servers {
        server.root(&format!("mkdir -p .ssh; echo {key} > .ssh/authorized_keys"))?;
        laptop.run_as(USER, &format!("ssh-keyscan -t ed25519 {} >> .ssh/known_hosts", server.name))?;
    }
    Ok(())
}

fn follow(laptop: &Machine<'_>, servers: &[Machine<'_>]) -> anyhow::Result<()> {
    let page = fs::read_to_string(repository().join("docs/deploy.md"))?;
    for Step { places, script } in steps(&page)? {
        for place in places {
            match servers.iter().find(|server| server.name == place) {
                Some(server) => server.root(script)?,
                None => {
                    let first = if script.starts_with(BUILD) { PRETEND_TO_BUILD } else { ENTER_FOLDER };
                    laptop.run_as(USER, &format!("{first}\n{script}"))?
                }
            };
        }
    }
    Ok(())
}

fn steps(page: &str) -> anyhow::Result<Vec<Step<'_>>> {
    let blocks = page.split("```sh\n").skip(1).filter_map(|rest| Some(rest.split_once("```")?.0));
    let steps = blocks.map(|script| {
        if script.starts_with(BUILD) {
            return Ok(Step { places: vec![LAPTOP], script });
        }
        let heading = script.lines().next().and_then(|line| line.strip_prefix("# On "));
        let words = heading.unwrap_or_default().split([' ', ',']);
        let places =
            Vec::from_iter(words.filter(|word| [LAPTOP, OTHER].contains(word) || SERVERS.contains(word)));
        ensure!(!places.is_empty(), "this block's first line does not say where to run it:\n{script}");
        Ok(Step { places, script })
    });
    steps.collect()
}

/// Neither the move to etcd nor the upgrade may have restarted a task.
fn assert_undisturbed(laptop: &Machine<'_>) -> anyhow::Result<()> {
    let status: Value =
        serde_json::from_str(&laptop.run_as(USER, &format!("heddle status {SERVICE} --json"))?)?;
    let tasks = status["tasks"].as_array().into_iter().flatten();
    let untouched =
        tasks.filter(|task| task["state"] == "running" && task["restarts"] == 0 && task["reason"].is_null());
    ensure!(
        untouched.count() == 3 && status["master"]["attempt"] == 1,
        "the service was disturbed: {status:#}"
    );
    Ok(())
}

/// Work must go on without each, so the leader's loss is among them.
fn lose_each_machine(laptop: &Machine<'_>, servers: &[Machine<'_>]) -> anyhow::Result<()> {
    for server in servers {
        server.cut_power()?;
        let worked =
            laptop.run_as(USER, &format!("{SHIP_AND_RUN}\nheddle wait --running --timeout 1m {SERVICE}"));
        server.power_on()?;
        worked.with_context(|| format!("the cluster needs {}", server.name))?;
        server.until("systemctl is-active etcd; systemctl is-active heddle-nm")?;
    }
    Ok(())
}
