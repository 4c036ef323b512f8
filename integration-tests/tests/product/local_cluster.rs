//! `heddle up` and `heddle down`.

use std::{fs, path::Path, process::Command};

use integration_tests::{Outcome, is_alive, programs, scratch, signal, until};
use nix::sys::signal::Signal;

/// Brings a cluster down however the test ends.
pub struct Up<D: Fn() -> Outcome>(D);

impl<D: Fn() -> Outcome> Up<D> {
    pub fn new(up: impl Fn() -> Outcome, down: D) -> Self {
        let guard = Self(down);
        up().ok();
        guard
    }
}

impl<D: Fn() -> Outcome> Drop for Up<D> {
    fn drop(&mut self) {
        (self.0)();
    }
}

fn heddle(home: &Path, arguments: &[&str]) -> Outcome {
    let mut command = Command::new(programs("debug").join("heddle"));
    Outcome::of(
        command.env_clear().env("HOME", home).env("PATH", "/usr/bin:/bin").current_dir(home).args(arguments),
    )
}

fn pid_in(file: impl AsRef<Path>) -> i32 {
    fs::read_to_string(file).unwrap().parse().unwrap()
}

#[test]
fn up_makes_a_cluster_that_runs_as_you_and_down_leaves_nothing() {
    let home = scratch();
    let heddle = |arguments: &[&str]| heddle(home.path(), arguments);
    // Far longer than the path of a Unix socket may be.
    let name = format!("a folder with spaces{}", "-".repeat(120));
    let folder = home.path().join(&name);
    let _cluster =
        Up::new(|| heddle(&["up", "--nodes", "3", "--dir", &name]), || heddle(&["down", "--dir", &name]));
    assert_eq!(
        heddle(&["nodes", "--json", "--config", &format!("{name}/admin.toml")])
            .json()
            .as_array()
            .unwrap()
            .len(),
        3
    );
    assert_eq!(heddle(&["run", "id", "-u"]).ok(), nix::unistd::getuid().to_string());

    // A second `up` starts only what is missing.
    assert!(heddle(&["up", "--dir", &name]).ok().contains("3 nodes is already up"));
    let crashed = pid_in(folder.join("n2/daemon.pid"));
    signal(crashed, Signal::SIGKILL);
    until("the node to die", || {
        !is_alive(crashed) && heddle(&["nodes", "--json"]).json()[1]["connected"] == false
    });
    assert!(heddle(&["up", "--dir", &name]).ok().contains("3 nodes is up"));

    heddle(&["run", "--detach", "--name", "long", "sleep", "999"]).ok();
    heddle(&["wait", "long", "--running"]).ok();
    let status = heddle(&["status", "long", "--json"]).json();
    let locks = ["rm/daemon", "n1/daemon", "n2/daemon", "n3/daemon", "n1/keeper", "n2/keeper", "n3/keeper"];
    let mut pids = locks.map(|lock| pid_in(folder.join(format!("{lock}.pid")))).to_vec();
    pids.extend([&status["tasks"][0]["pid"], &status["master"]["pid"]].map(crate::pid));
    assert!(heddle(&["down", "--dir", &name]).ok().starts_with("stopped"));
    assert!(!pids.into_iter().any(is_alive));
    assert!(heddle(&["down", "--dir", &name]).ok().starts_with("no cluster is running"));

    heddle(&["up", "--dir", &name]).ok();
    assert_eq!(heddle(&["status", "long", "--json"]).json()["state"], "killed");
}

#[test]
fn up_never_overwrites_another_clusters_credentials() {
    let home = scratch();
    let config = home.path().join(".config/heddle/config.toml");
    fs::create_dir_all(config.parent().unwrap()).and_then(|()| fs::write(&config, "precious")).unwrap();
    let up = || heddle(home.path(), &["up"]).fails(0, &["was left alone", "export HEDDLE_CONFIG="]);
    let _cluster = Up::new(up, || heddle(home.path(), &["down"]));
    assert_eq!(fs::read_to_string(config).unwrap(), "precious");
}

#[test]
fn a_cluster_grows_only_while_it_is_down_and_never_shrinks() {
    let home = scratch();
    let heddle = |arguments: &[&str]| heddle(home.path(), arguments);
    let _cluster = Up::new(|| heddle(&["up", "--nodes", "2"]), || heddle(&["down"]));
    for count in ["1", "3"] {
        heddle(&["up", "--nodes", count]).fails(1, &["is up with --nodes 2", "`heddle down` first"]);
    }
    heddle(&["down"]).ok();
    heddle(&["up", "--nodes", "1"]).fails(1, &["has 2 nodes, and cannot shrink", "--dir"]);
    assert!(heddle(&["up", "--nodes", "3"]).ok().contains("3 nodes is up"));
}

#[test]
fn down_stops_the_cluster_that_commands_reach() {
    let home = scratch();
    let heddle = |arguments: &[&str]| heddle(home.path(), arguments);
    let (usual, other) = (".local/share/heddle", "caf\u{e9} 100%41\n");
    let _usual = Up::new(|| heddle(&["up"]), || heddle(&["down", "--dir", usual]));
    let up = || heddle(&["up", "--dir", other]).fails(0, &["now reach this cluster", usual]);
    let _other = Up::new(up, || heddle(&["down", "--dir", other]));
    assert_eq!(heddle(&["up", "--dir", other]).stderr, "");
    let managers = [usual, other].map(|folder| pid_in(home.path().join(folder).join("rm/daemon.pid")));
    heddle(&["down"]).fails(0, &[usual, "is still up"]);
    assert_eq!(managers.map(is_alive), [true, false]);
}
