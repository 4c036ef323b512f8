//! The one file to which tasks, clients and the injector of faults all append what they see and do.

use std::{
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
    time::Duration,
};

use nix::time::ClockId;
use serde::{Deserialize, Serialize};

use super::processes::ProcessId;

/// Milliseconds since boot.
pub type Millis = u64;

pub fn now() -> Millis {
    ClockId::CLOCK_BOOTTIME.now().map_or(0, |now| Duration::from(now).as_millis() as u64)
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Fact {
    /// A run's first act.
    Began(Run),
    /// This process is still running.
    Beat(ProcessId),
    /// It is about to exit with 0.
    Succeeded(ProcessId),
    /// It could not bind the port that it was given.
    PortTaken(ProcessId, u16),

    /// A submit of a job of this name has returned this id. It always has the same key.
    Submitted { job: String, id: String, tasks: u32 },
    /// Heddle has said that these tasks have succeeded.
    Reported { job: String, tasks: Vec<u32> },
    /// `heddle kill` has returned, and this process is still there.
    Outlived(ProcessId),

    /// A fault, which was begun at `since` and is complete.
    Struck { since: Millis, victim: Victim },
    /// A node stands so from now on.
    Stands(String, Standing),
    /// Whether a node now has a keeper or a node manager that can act.
    Guarded(String, bool),
    /// The resource manager has been started, and so owes each node a full timeout.
    ManagerStarted,
    /// The injector was held up from then until now, and so the nodes may have been.
    Stalled { since: Millis },
    /// A breach that needs no judging.
    Breach(String),
}

/// One run of a task.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Run {
    pub process: ProcessId,
    pub job: String,
    pub job_id: String,
    pub index: u32,
    /// 0 for the task itself, and from 1 for its standbys.
    pub copy: u32,
    pub epoch: u64,
    pub node: String,
    pub millicpus: u64,
    pub is_stateful: bool,
    /// How many members its gang has, if it is in one.
    pub gang: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Victim {
    /// A task was killed.
    Task(ProcessId),
    /// A node's keeper was.
    Keeper(String),
    /// Every process of a node was.
    Machine(String),
    /// A daemon or a master was killed or stopped, which is to cost no task anything.
    Daemon(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Standing {
    /// The resource manager hears it, and it can carry out orders.
    Present,
    /// Its timeout is running.
    Silent,
    /// It is not present, but may not be lost for that: it has its restart grace, only its keeper is stopped,
    /// or it is the resource manager that is away.
    Sheltered,
}

pub struct Journal(File);

impl Journal {
    /// Tasks run as another account.
    pub fn create(path: &Path) -> io::Result<Self> {
        File::create_new(path)?.set_permissions(Permissions::from_mode(0o666))?;
        Self::open(path)
    }

    pub fn open(path: &Path) -> io::Result<Self> {
        File::options().append(true).open(path).map(Self)
    }

    pub fn note(&self, fact: Fact) {
        // One write, so that lines never mix.
        let line = serde_json::to_string(&(now(), fact)).expect("a fact is plain data") + "\n";
        (&self.0).write_all(line.as_bytes()).expect("cannot write to the journal");
    }

    /// In order of time.
    pub fn read(path: &Path) -> anyhow::Result<Vec<(Millis, Fact)>> {
        let text = fs::read_to_string(path)?;
        // A task that is killed as it writes can leave the start of a line, which the next then follows.
        let whole =
            |line: &str| line.match_indices('[').find_map(|(at, _)| serde_json::from_str(&line[at..]).ok());
        let mut facts: Vec<(Millis, Fact)> = text.lines().filter_map(whole).collect();
        facts.sort_by_key(|(at, _)| *at);
        Ok(facts)
    }
}
