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

pub fn heddle(home: &Path, arguments: &[&str]) -> Outcome {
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
fn a_cluster_grows_while_its_jobs_run_and_never_shrinks() {
    let home = scratch();
    let heddle = |arguments: &[&str]| heddle(home.path(), arguments);
    let _cluster = Up::new(|| heddle(&["up", "--nodes", "2"]), || heddle(&["down"]));
    heddle(&["run", "--detach", "--name", "long", "sleep", "999"]).ok();
    heddle(&["wait", "long", "--running"]).ok();
    let task = crate::pid(&heddle(&["status", "long", "--json"]).json()["tasks"][0]["pid"]);
    assert!(heddle(&["up", "--nodes", "3"]).ok().contains("3 nodes is up") && is_alive(task));
    heddle(&["down"]).fails(0, &["killing long"]);
    heddle(&["up", "--nodes", "1"]).fails(1, &["has 3 nodes, and cannot shrink", "--dir"]);
}

#[test]
fn up_restores_a_backup_with_the_state_that_its_folder_has() {
    let home = scratch();
    let heddle = |arguments: &[&str]| heddle(home.path(), arguments);
    let _cluster = Up::new(|| heddle(&["up", "--nodes", "2"]), || heddle(&["down"]));
    let command = "echo start >> $HEDDLE_STATE_DIR/starts; wc -l < $HEDDLE_STATE_DIR/starts; exec sleep 999";
    let job = format!("name = 'kv'\nkind = 'service'\nstateful = true\ncommand = '{command}'");
    fs::write(home.path().join("kv.toml"), job).unwrap();
    heddle(&["apply", "kv.toml", "--wait"]).ok();
    heddle(&["backup", "saved"]).ok();
    heddle(&["up", "--restore", "saved"]).fails(1, &["`heddle down` first"]);
    heddle(&["down"]).ok();

    heddle(&["up", "--restore", "kv.toml"]).fails(1, &["cannot restore kv.toml"]);
    assert!(home.path().join(".local/share/heddle/rm/store").is_dir());
    heddle(&["up", "--restore", "saved"]).fails(0, &["store.replaced-"]);
    until("it to start with its state", || heddle(&["logs", "kv", "--task", "0"]).stdout == b"2\n");
    heddle(&["down"]).ok();

    let elsewhere =
        heddle(&["up", "--restore", "saved", "--dir", "other"]).fails(0, &["n1, n2 will start empty"]);
    assert!(elsewhere.stdout.starts_with(b"a cluster of 2 nodes is up"));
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
