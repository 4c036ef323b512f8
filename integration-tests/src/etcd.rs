//! An etcd cluster on loopback, whose members can be stopped and started one by one.

use std::{path::PathBuf, process::Command};

use nix::sys::signal::Signal;
use tempfile::TempDir;

use crate::{Outcome, Run, eventually, host_has, own_host, scratch, signal, until};

/// Dropping it kills its members.
pub struct Etcd {
    members: Vec<(Command, Option<Run>)>,
    urls: Vec<String>,
    folder: TempDir,
}

/// Whether a test that needs etcd can go on.
pub fn with_etcd() -> bool {
    let runs = |program, argument| Command::new(program).arg(argument).output().is_ok();
    host_has("etcd and etcdctl", runs("etcd", "--version") && runs("etcdctl", "version"))
}

impl Etcd {
    pub fn start(members: usize, flags: &[&str]) -> Self {
        Self::start_on(&own_host(), members, flags)
    }

    /// Its clients use TLS if the `flags` give it a `--cert-file`.
    pub fn start_on(host: &str, members: usize, flags: &[&str]) -> Self {
        let folder = scratch();
        let scheme = if flags.contains(&"--cert-file") { "https" } else { "http" };
        let urls = Vec::from_iter((0..members).map(|number| format!("{scheme}://{host}:{}", 2400 + number)));
        let peer = |number: usize| format!("http://{host}:{}", 2500 + number);
        let all = Vec::from_iter((0..members).map(|number| format!("e{number}={}", peer(number)))).join(",");
        let member = |number: usize| {
            let (mut etcd, name) = (Command::new("etcd"), format!("e{number}"));
            etcd.current_dir(&folder).args(["--name", &name, "--data-dir", &name, "--initial-cluster", &all]);
            etcd.args(["--listen-client-urls", &urls[number], "--advertise-client-urls", &urls[number]]);
            etcd.args(["--listen-peer-urls", &peer(number), "--initial-advertise-peer-urls", &peer(number)]);
            etcd.args(flags);
            let run = Run::start(&mut etcd);
            (etcd, Some(run))
        };
        let mut etcd = Self { members: (0..members).map(member).collect(), urls, folder };
        (0..members).for_each(|number| etcd.until_ready(number));
        etcd
    }

    /// As `--etcd` takes them.
    pub fn urls(&self) -> String {
        self.urls.join(",")
    }

    pub fn data_dir(&self, member: usize) -> PathBuf {
        self.folder.path().join(format!("e{member}"))
    }

    /// Runs `etcdctl`.
    pub fn control(&self, arguments: &[&str]) -> Outcome {
        Outcome::of(Command::new("etcdctl").args(["--endpoints", &self.urls()]).args(arguments))
    }

    /// The member that etcd itself has elected. All must be running.
    pub fn leader(&self) -> usize {
        eventually("etcd to have a leader", || {
            let members = self.control(&["endpoint", "status", "--write-out", "json"]).json();
            let leads =
                |it: &serde_json::Value| it["Status"]["leader"] == it["Status"]["header"]["member_id"];
            members.as_array()?.iter().position(leads)
        })
    }

    pub fn signal_member(&self, number: usize, how: Signal) {
        signal(self.members[number].1.as_ref().unwrap().pid(), how);
    }

    pub fn kill_member(&mut self, number: usize) {
        self.members[number].1 = None;
    }

    pub fn start_member(&mut self, number: usize) {
        let (command, run) = &mut self.members[number];
        *run = Some(Run::start(command));
        self.until_ready(number);
    }

    fn until_ready(&mut self, number: usize) {
        let member = self.members[number].1.as_mut().unwrap();
        until("etcd to start", || {
            assert!(!member.has_ended(), "etcd exited: {}", member.stderr());
            member.stderr().contains("ready to serve client requests")
        });
    }
}
