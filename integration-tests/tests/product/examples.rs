//! The job files in `examples/` do what they say.

use std::{fs, process::Command};

use integration_tests::{Cluster, Outcome, repository, until};

/// Copies an example's folder into the scratch folder, without any virtual environment. Gives its job file.
pub fn copy_example(cluster: &Cluster, name: &str) -> String {
    fs::create_dir(cluster.path(name)).unwrap();
    let entries = fs::read_dir(repository().join("examples").join(name)).unwrap().flatten();
    let sources = entries.filter(|entry| entry.file_name() != "venv").map(|entry| entry.path());
    Outcome::of(Command::new("cp").arg("-R").args(sources).arg(cluster.path(name))).ok();
    format!("{name}/job.toml")
}

/// Replaces text that a file must have.
pub fn edit(cluster: &Cluster, file: &str, old: &str, new: &str) {
    let text = fs::read_to_string(cluster.path(file)).unwrap();
    assert!(text.contains(old), "`{old}` is not in {file}");
    cluster.write(file, text.replace(old, new));
}

#[test]
fn word_count() {
    let (cluster, folder) = (Cluster::start(2), repository().join("examples/word-count"));
    cluster.heddle(["submit".as_ref(), folder.join("job.toml").as_os_str(), "--wait".as_ref()]).ok();
    assert_eq!(
        crate::sorted(&cluster.heddle(["logs", "word-count"]).ok()),
        ["0: 9 warp.txt", "1: 12 weft.txt"]
    );
}

#[test]
fn ticker() {
    let cluster = Cluster::start(1);
    cluster.heddle(["submit".as_ref(), repository().join("examples/ticker.toml").as_os_str()]).ok();
    cluster.heddle(["wait", "ticker", "--running"]).ok();
    until("a tick", || {
        cluster.heddle(["logs", "ticker", "--task", "1"]).ok().contains("tick from task 1 on n1")
    });
}
