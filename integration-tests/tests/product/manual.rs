//! The commands and files that the README and `docs/` show work as they are written.

mod pages;
mod reader;

use std::{fs, os::unix::fs::symlink, path::Path, process::Command};

use integration_tests::{Cluster, Outcome, blocks_in, programs, repository, scratch};

use crate::local_cluster::{Up, heddle};

/// The pages whose commands are not in `pages`, and what runs them.
const ELSEWHERE: [(&str, &str); 6] = [
    ("README.md", "this file runs the tour, and `cargo xtask dist-test` installs"),
    ("docs/deploy.md", "`cargo xtask dist-test`"),
    ("docs/docker.md", "`cargo xtask compose`, which builds only the prebuilt image"),
    ("docs/monitoring.md", "metrics/prometheus.rs"),
    ("docs/promises.md", "`cargo xtask test`, with fewer seeds and faults"),
    ("docs/yarn.md", "`cargo xtask yarn`"),
];

fn all_pages() -> impl Iterator<Item = String> {
    let docs = fs::read_dir(repository().join("docs")).unwrap();
    let docs = docs.map(|entry| format!("docs/{}", entry.unwrap().file_name().display()));
    docs.filter(|page| page.ends_with(".md")).chain(["README.md".into()])
}

fn shell(home: &Path, script: &str) -> Outcome {
    let path = format!("{}:/usr/bin:/bin", programs("debug").display());
    Outcome::of(
        Command::new("sh")
            .args(["-ec", script])
            .env_clear()
            .env("HOME", home)
            .env("PATH", path)
            .current_dir(home),
    )
}

#[test]
fn the_readmes_tour_runs_as_it_is_written() {
    let home = scratch();
    symlink(repository().join("examples"), home.path().join("examples")).unwrap();
    let tours = blocks_in("README.md", "sh");
    let tour = tours.iter().find_map(|block| Some(&block[block.find("heddle up")?..])).unwrap();
    let check = || {
        let ended = shell(home.path(), tour);
        assert!(String::from_utf8_lossy(&ended.stdout).contains("tick from task"), "{ended:?}");
        ended
    };
    Up::new(check, || heddle(home.path(), &["down"]));
}

#[test]
fn every_page_with_commands_has_a_test() {
    for page in all_pages().filter(|page| !blocks_in(page, "sh").is_empty()) {
        let is_read = include_str!("manual/pages.rs").contains(&format!("Reader::of(\"{page}\""));
        assert!(is_read || ELSEWHERE.iter().any(|(other, _)| *other == page), "nothing runs {page}");
    }
}

#[test]
fn every_job_file_and_queue_file_is_accepted() {
    let cluster = Cluster::start(0);
    for folder in ["dist", "conf"] {
        fs::create_dir(cluster.path(folder)).unwrap();
    }
    for file in ["photos.txt", "shrink.sh", "conf/log.toml"] {
        cluster.write(file, "text");
    }
    shell(&cluster.path(""), "tar czf env.tar.gz conf; cp env.tar.gz dist/counter.tar.gz").ok();
    let files = Vec::from_iter(all_pages().flat_map(|page| blocks_in(&page, "toml")));
    assert!(files.len() > 5);
    for text in files {
        let is_fragment = !text.starts_with("name =") && !text.starts_with("[queue");
        cluster.write(
            "shown.toml",
            format!("{}{text}", if is_fragment { "name = 'a'\ncommand = 'b'\n" } else { "" }),
        );
        let command: &[_] = if text.starts_with("[queue") { &["queues", "apply"] } else { &["check"] };
        let read = cluster.heddle([command, &["shown.toml"]].concat());
        assert!(read.code == 0 && !read.stderr.contains("warning"), "{text}\n{read:?}");
    }
    cluster
        .heddle(["queues".as_ref(), "apply".as_ref(), repository().join("examples/queues.toml").as_os_str()])
        .ok();
}
