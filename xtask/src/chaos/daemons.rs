//! The cluster under trial: it takes faults, mends each in its time, and notes how every node stands meanwhile.

use std::{
    collections::BTreeMap,
    fs::File,
    io::Write,
    path::{Path, PathBuf},
    process,
    sync::Arc,
};

use integration_tests::{Cluster, is_alive, until};
use nix::{sys::signal::Signal, unistd::getppid};
use rustix::process::Signal as Sent;

use super::{
    NODE_MILLICPUS, NODE_PORTS, NODE_TIMEOUT, NODES,
    journal::{Fact, Journal, Millis, Standing, Victim, now},
    processes::{Kind, Process, thaw},
};

pub const MANAGER: &str = "rm";
/// A node manager that is stopping waits a second for its grace. If it has gone sooner, it got that.
const GRACE_ANSWERED: Millis = 950;
/// If we were held up for so long, the nodes may have been too.
const STALL: Millis = 1000;

pub struct Daemons {
    pub cluster: Cluster,
    journal: Arc<Journal>,
    daemons: BTreeMap<&'static str, Daemon>,
    /// Keepers, masters and tasks that are stopped, each with the time to wake it.
    stopped: Vec<(Process, Millis)>,
    /// The name of each node's tree of cgroups.
    trees: BTreeMap<&'static str, String>,
    last_tended: Millis,
}

struct Daemon {
    state: State,
    /// The resource manager's epoch, once this process has logged it: as it became ready, or was welcomed.
    epoch: Option<u32>,
    /// It was stopped on purpose, was given its grace, and has not been back since.
    has_grace: bool,
    standing: Standing,
    is_guarded: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Up,
    Stopped {
        until: Millis,
    },
    /// It has been sent SIGTERM. If it goes by `answered_by`, it has its grace.
    Leaving {
        away: Millis,
        answered_by: Millis,
    },
    Down {
        until: Millis,
    },
}

impl Daemons {
    pub fn start(programs: PathBuf, journal: Arc<Journal>) -> Self {
        let mut cluster = Cluster::without_nodes(programs, &["--node-timeout", &format!("{NODE_TIMEOUT}ms")]);
        // Below the ports that Linux and other nodes hand out, and apart from most other trials'.
        let first_port = 10_000 + (process::id() % 150) as u16 * NODE_PORTS * NODES.len() as u16;
        for (node, first) in NODES.into_iter().zip((first_port..).step_by(NODE_PORTS.into())) {
            let (cpus, ports) =
                ((NODE_MILLICPUS / 1000).to_string(), format!("{first}-{}", first + NODE_PORTS - 1));
            let mut flags = vec!["--cpus", &cpus, "--ports", &ports];
            // Without cgroups, tasks are frozen and killed by other means.
            flags.extend((node == "n4").then_some("--watch-limits"));
            cluster.add_node(node, &flags);
        }
        let fresh = || Daemon {
            state: State::Up,
            epoch: None,
            has_grace: false,
            standing: Standing::Present,
            is_guarded: true,
        };
        let daemons = [MANAGER].into_iter().chain(NODES).map(|name| (name, fresh())).collect();
        let mut started = Self {
            cluster,
            journal,
            daemons,
            stopped: Vec::new(),
            trees: BTreeMap::new(),
            last_tended: now(),
        };
        started.trees =
            NODES.into_iter().filter_map(|node| Some((node, started.keeper(node)?.tree()?))).collect();
        started.tend();
        started
    }

    /// The cluster's processes of one kind.
    pub fn processes(kind: Kind) -> Vec<Process> {
        Self::all_processes().into_iter().filter(|process| process.kind() == kind).collect()
    }

    pub fn all_processes() -> Vec<Process> {
        let mut all = Process::all_under(getppid().as_raw());
        all.retain(|other| other.id.pid.cast_unsigned() != process::id());
        all
    }

    pub fn keeper(&self, node: &str) -> Option<Process> {
        let pid = self.cluster.keeper(node)?;
        Self::processes(Kind::Keeper).into_iter().find(|keeper| keeper.id.pid == pid)
    }

    /// Sends a daemon SIGKILL, SIGTERM or SIGSTOP, and has it back after `away`. False if it is in no state for that.
    pub fn strike(&mut self, name: &'static str, signal: Signal, away: Millis) -> bool {
        let since = now();
        let state = match (signal, self.daemons[name].state) {
            (_, State::Down { .. }) => return false,
            (Signal::SIGKILL, _) => {
                self.collect(name);
                State::Down { until: since + away }
            }
            (Signal::SIGSTOP, State::Up) => State::Stopped { until: since + away },
            (Signal::SIGTERM, State::Up) => {
                let can_ask = self.daemons[name].standing == Standing::Present;
                State::Leaving { away, answered_by: if can_ask { since + GRACE_ANSWERED } else { 0 } }
            }
            _ => return false,
        };
        if signal != Signal::SIGKILL {
            self.cluster.signal_daemon(name, signal);
        }
        self.daemon(name).state = state;
        for daemon in self.daemons.values_mut().filter(|_| name == MANAGER) {
            // A node that is leaving may now get no answer.
            if let State::Leaving { answered_by, .. } = &mut daemon.state {
                *answered_by = 0;
            }
        }
        self.note_standings();
        self.journal.note(Fact::Struck { since, victim: Victim::Daemon(format!("{signal} {name}")) });
        true
    }

    /// Kills every process of a node.
    pub fn cut_power(&mut self, node: &'static str, away: Millis) {
        let since = now();
        self.strike(node, Signal::SIGKILL, away);
        until("a node's processes to die", || {
            let mut left = Self::all_processes();
            left.retain(|process| process.is_of_node(&self.cluster.path(node)));
            left.iter().for_each(|process| process.signal(Sent::KILL));
            self.trees.get(node).into_iter().for_each(|tree| thaw(tree));
            left.is_empty()
        });
        self.journal.note(Fact::Struck { since, victim: Victim::Machine(node.into()) });
    }

    /// Kills a process that is no daemon.
    pub fn kill(&self, process: &Process, victim: Option<Victim>) {
        let since = now();
        process.signal(Sent::KILL);
        victim.into_iter().for_each(|victim| self.journal.note(Fact::Struck { since, victim }));
    }

    /// Stops one for a while.
    pub fn stop(&mut self, process: Process, length: Millis) {
        let (since, victim) =
            (now(), Victim::Daemon(format!("SIGSTOP {:?} {}", process.kind(), process.id.pid)));
        process.signal(Sent::STOP);
        if process.kind() != Kind::Task {
            self.journal.note(Fact::Struck { since, victim });
        }
        self.stopped.push((process, since + length));
    }

    /// Mends the faults that are due. It is to be called every few milliseconds.
    pub fn tend(&mut self) {
        if now() - self.last_tended > STALL {
            let since = self.last_tended;
            self.journal.note(Fact::Stalled { since });
        }
        self.last_tended = now();
        self.stopped.extract_if(.., |(_, until)| *until <= now()).for_each(|(it, _)| it.signal(Sent::CONT));
        for name in [MANAGER].into_iter().chain(NODES) {
            self.daemon(name).state = self.advance(name);
            self.read_epoch(name);
        }
        self.note_standings();
    }

    /// Whether every fault has been mended, and every node is back.
    pub fn is_whole(&self) -> bool {
        self.stopped.is_empty() && NODES.iter().all(|node| self.daemons[node].standing == Standing::Present)
    }

    /// Brings up to date the file that has all that each daemon has logged.
    pub fn save_logs(&self) {
        for (name, _) in self.daemons.iter().filter(|(_, it)| !matches!(it.state, State::Down { .. })) {
            append(&self.log_of(name), &self.cluster.daemon(name).stderr());
        }
    }

    pub fn log_of(&self, name: &str) -> PathBuf {
        self.cluster.path(format!("{name}.log"))
    }

    fn advance(&mut self, name: &'static str) -> State {
        match self.daemons[name].state {
            State::Down { until } if until <= now() => {
                if name == MANAGER {
                    self.journal.note(Fact::ManagerStarted);
                }
                self.cluster.spawn_daemon(name);
                State::Up
            }
            State::Stopped { until } if until <= now() => {
                self.cluster.signal_daemon(name, Signal::SIGCONT);
                State::Up
            }
            State::Leaving { away, answered_by } if !is_alive(self.cluster.daemon(name).pid()) => {
                self.daemon(name).has_grace |= now() < answered_by;
                self.collect(name);
                State::Down { until: now() + away }
            }
            State::Up if !is_alive(self.cluster.daemon(name).pid()) => {
                let last_words = self.collect(name);
                self.journal.note(Fact::Breach(format!("{name} exited by itself:\n{last_words}")));
                State::Down { until: now() + 1000 }
            }
            state => state,
        }
    }

    /// Ends a daemon's process, and gives its log.
    fn collect(&mut self, name: &'static str) -> String {
        let log = self.cluster.stop_daemon(name, Signal::SIGKILL).stderr;
        append(&self.log_of(name), &log);
        self.daemon(name).epoch = None;
        log
    }

    /// A daemon that has been started is back only once it is in touch, which on a busy machine takes a while.
    fn read_epoch(&mut self, name: &'static str) {
        if self.daemons[name].state != State::Up || self.is_in_touch(name) {
            return;
        }
        let log = self.cluster.daemon(name).stderr();
        let is_greeting = |line: &&str| {
            line.contains("resource manager is ready") || line.contains("connected to the resource manager")
        };
        let epoch = log.lines().rfind(is_greeting).and_then(|line| {
            line.split_whitespace().find_map(|word| word.strip_prefix("epoch=")?.parse().ok())
        });
        self.daemon(name).epoch = epoch;
        if self.is_in_touch(name) {
            self.daemon(name).has_grace = false;
        }
    }

    fn is_in_touch(&self, name: &str) -> bool {
        self.daemons[name].epoch.is_some_and(|epoch| self.daemons[MANAGER].epoch == Some(epoch))
    }

    fn note_standings(&mut self) {
        for node in NODES {
            let (daemon, manager) = (&self.daemons[node], self.daemons[MANAGER].state);
            let is_awake = |pid| self.stopped.iter().all(|(stopped, _)| stopped.id.pid != pid);
            let has_keeper = self.cluster.keeper(node).is_some_and(is_awake);
            let speaks = daemon.state == State::Up && self.is_in_touch(node);
            let standing = match manager {
                State::Up if speaks && has_keeper => Standing::Present,
                State::Down { .. } => Standing::Sheltered,
                _ if speaks || daemon.has_grace => Standing::Sheltered,
                _ => Standing::Silent,
            };
            let is_guarded = has_keeper || daemon.state == State::Up;
            if daemon.standing != standing {
                self.journal.note(Fact::Stands(node.into(), standing));
            }
            if daemon.is_guarded != is_guarded {
                self.journal.note(Fact::Guarded(node.into(), is_guarded));
            }
            (self.daemon(node).standing, self.daemon(node).is_guarded) = (standing, is_guarded);
        }
    }

    fn daemon(&mut self, name: &str) -> &mut Daemon {
        self.daemons.get_mut(name).expect("every daemon is known")
    }
}

fn append(path: &Path, text: &str) {
    let written =
        File::options().append(true).create(true).open(path).and_then(|mut it| it.write_all(text.as_bytes()));
    written.expect("cannot keep a daemon's log");
}
