//! The commands and files that the README and `docs/` show are ones that the programs take.

use std::{fs, os::unix::fs::symlink, path::Path, process::Command};

use integration_tests::{Cluster, Outcome, programs, repository, scratch};

use crate::local_cluster::{Up, heddle};

/// What ends the part of a line that is one program's flags.
const ENDINGS: [&str; 7] = [" -- ", " &", " | ", " > ", " < ", " #", ")\""];

fn blocks_in(page: &Path, language: &str) -> Vec<String> {
    let (text, fence) = (fs::read_to_string(page).unwrap(), format!("```{language}\n"));
    text.split(&fence).skip(1).map(|rest| rest.split("```").next().unwrap().to_owned()).collect()
}

fn all_blocks(language: &str) -> Vec<String> {
    let docs = fs::read_dir(repository().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = docs.chain([repository().join("README.md")]).filter(|page| page.extension().unwrap() == "md");
    pages.flat_map(|page| blocks_in(&page, language)).collect()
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
    let tours = blocks_in(&repository().join("README.md"), "sh");
    let tour = tours.iter().find_map(|block| Some(&block[block.find("heddle up")?..])).unwrap();
    let check = || {
        let ended = shell(home.path(), tour);
        assert!(String::from_utf8_lossy(&ended.stdout).contains("tick from task"), "{ended:?}");
        ended
    };
    Up::new(check, || heddle(home.path(), &["down"]));
}

#[test]
fn every_flag_in_a_command_is_known() {
    let (home, text) = (scratch(), all_blocks("sh").concat().replace("\\\n", " "));
    let commands = Vec::from_iter(text.lines().filter(|line| !line.contains('…')).filter_map(|line| {
        let line = line.rsplit_once("| ").or(line.split_once("\"$(")).map_or(line, |(_, last)| last);
        let end = ENDINGS.iter().filter_map(|ending| line.find(ending)).min().unwrap_or(line.len());
        ["heddle ", "heddle-rm ", "heddle-nm "].iter().any(|it| line.starts_with(it)).then(|| &line[..end])
    }));
    assert!(commands.len() > 50, "{commands:?}");
    for command in commands {
        // A flag that is not known is refused before the help is reached.
        assert!(shell(home.path(), &format!("{command} --help")).ok().contains("Usage:"), "{command}");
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
    let files = all_blocks("toml");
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
