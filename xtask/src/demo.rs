//! `cargo xtask demo`: a word count of this repository, on three nodes.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Instant,
};

use anyhow::{Context, ensure};
use integration_tests::repository;
use nix::sys::signal::{SigSet, Signal};

use crate::succeed;

/// Prints the node, and the count of the runs of characters between ASCII blanks.
const COUNT: &str = r#"echo $HEDDLE_NODE $(tr -s ' \t\r\f' '\n' < "$HEDDLE_INPUT" | grep -ac .)"#;

pub fn run(programs: &Path) -> anyhow::Result<()> {
    let scratch = tempfile::tempdir()?;
    // The user's own clusters and credentials are left alone.
    let heddle = |arguments: &[&str]| {
        let quoted = arguments
            .iter()
            .map(|word| if word.contains(' ') { format!("{word:?}") } else { (*word).to_owned() });
        println!("\n$ heddle {}", quoted.collect::<Vec<_>>().join(" "));
        let mut command = Command::new(programs.join("heddle"));
        command.args(arguments).current_dir(repository()).env_remove("HEDDLE_CONFIG").env("LC_ALL", "C");
        command.env("XDG_CONFIG_HOME", scratch.path()).env("XDG_DATA_HOME", scratch.path());
        command
    };
    // Ctrl-C ends the command in hand, and not us, so the cluster is always brought down.
    SigSet::from(Signal::SIGINT).thread_block()?;
    let counted =
        succeed(&mut heddle(&["up", "--nodes", "3"])).and_then(|()| count_words(&heddle, scratch.path()));
    succeed(&mut heddle(&["down"]))?;
    println!("\n{}", counted?);
    Ok(())
}

fn count_words(heddle: &dyn Fn(&[&str]) -> Command, scratch: &Path) -> anyhow::Result<String> {
    let (files, list) = (source_files(repository())?, scratch.join("files.txt"));
    fs::write(&list, files.iter().map(|file| format!("{}\n", file.display())).collect::<String>())?;
    succeed(&mut heddle(&["nodes"]))?;

    let list = list.to_str().context("the temporary folder's name is not UTF-8")?;
    let flags = ["run", "--name", "word-count", "--each-line", list, "--cpus", "0.25", "--memory", "32MiB"];
    let began = Instant::now();
    let output =
        heddle(&[&flags[..], &["--", "sh", "-c", COUNT]].concat()).stderr(Stdio::inherit()).output()?;
    let took = began.elapsed();
    ensure!(output.status.success(), "the job failed");
    let mut by_node = BTreeMap::<&str, (usize, usize)>::new();
    for line in str::from_utf8(&output.stdout)?.lines() {
        let (node, words) = line.split_once(' ').with_context(|| format!("a task printed `{line}`"))?;
        let (node_files, node_words) = by_node.entry(node).or_default();
        (*node_files, *node_words) = (*node_files + 1, *node_words + words.parse::<usize>()?);
    }
    by_node
        .iter()
        .for_each(|(node, (files, words))| println!("{node} counted {words} words in {files} files"));
    succeed(&mut heddle(&["list", "--all"]))?;

    let total: usize = by_node.values().map(|(_, words)| words).sum();
    let words_in =
        |text: Vec<u8>| text.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()).count();
    let direct = files.iter().map(|file| fs::read(file).map(words_in)).sum::<io::Result<usize>>()?;
    ensure!(total == direct, "the cluster counted {total} words, and a direct count finds {direct}");
    Ok(format!(
        "{total} words in {} files, one task each, on {} nodes, in {took:.0?}. A direct count agrees.",
        files.len(),
        by_node.len()
    ))
}

/// The files beneath `folder`, other than hidden ones and what cargo has built.
fn source_files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let (kind, hidden) = (entry.file_type()?, entry.file_name().as_encoded_bytes().starts_with(b"."));
        if kind.is_file() && !hidden {
            files.push(entry.path());
        } else if kind.is_dir() && !hidden && entry.file_name() != "target" {
            files.extend(source_files(&entry.path())?);
        }
    }
    Ok(files)
}
