//! Someone who types in what a page shows.

use std::{fs, process::Command, thread};

use integration_tests::{Cluster, Outcome, blocks_in, own_host, programs};

/// The folders that the manual uses, and ours.
const FOLDERS: [(&str, &str); 2] = [("/var/lib/heddle-rm", "rm"), ("/var/lib/heddle-nm", "n1")];

/// It fails if it is dropped before every block of commands has been taken.
pub struct Reader {
    pub cluster: Cluster,
    unread: Vec<String>,
}

impl Reader {
    /// Each of `swaps` is a name in the page that stands for the reader's own.
    pub fn of(page: &str, cluster: Cluster, swaps: &[(&str, &str)]) -> Self {
        let own =
            |block: String| swaps.iter().chain(&FOLDERS).fold(block, |it, (from, to)| it.replace(from, to));
        fs::create_dir(cluster.path("bin")).unwrap();
        Self { cluster, unread: blocks_in(page, "sh").into_iter().map(own).collect() }
    }

    /// The first block left that has these words.
    #[track_caller]
    pub fn take(&mut self, words: &str) -> String {
        let found = self.unread.iter().position(|block| block.contains(words));
        self.unread.remove(found.unwrap_or_else(|| panic!("no block has `{words}`")))
    }

    /// Takes a block and runs it.
    #[track_caller]
    pub fn follow(&mut self, words: &str) -> String {
        let block = self.take(words);
        self.run(&block)
    }

    /// Every command must succeed.
    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        Outcome::of(&mut self.bash(script)).ok()
    }

    /// Runs commands of which the last is a daemon, as the cluster's `rm` or as that node.
    pub fn start(&mut self, name: &str, script: &str, variables: &[(&str, &str)]) {
        let (before, daemon) = script.trim().rsplit_once('\n').unwrap_or(("", script));
        let mut command = self.bash(&format!("{before}\nexec {}", daemon.replace(" & ", " ")));
        command.env("HEDDLE_NAME", name).env("HEDDLE_LISTEN", format!("{}:0", own_host()));
        command.envs(variables.iter().copied());
        // Either kind makes the place that the command then takes.
        self.cluster.define_node(name, &[]);
        *self.cluster.daemon_command(name) = command;
        self.cluster.start_daemon(name);
    }

    /// Stands in for programs of the reader's own. Each prints its name, its arguments and its input.
    pub fn pretend(&self, paths: &str) {
        let program = r#"printf '#!/bin/sh\necho ${0##*/} "$@"; cat'"#;
        self.run(&format!("for path in {paths}; do {program} > $path; chmod 755 $path; done"));
    }

    fn bash(&self, script: &str) -> Command {
        let [own, ours] = [self.cluster.path("bin"), programs("debug")].map(|it| it.display().to_string());
        let mut bash = self.cluster.command("/bin/bash");
        bash.env("PATH", format!("{own}:{ours}:/usr/bin:/bin")).args(["-eo", "pipefail", "-c", script]);
        bash
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        assert!(self.unread.is_empty() || thread::panicking(), "these were not run: {:?}", self.unread);
    }
}
