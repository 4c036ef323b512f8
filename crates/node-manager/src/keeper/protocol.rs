//! What a node manager and its keeper say to each other, as length-delimited messages on a Unix socket.
//!
//! A keeper outlives upgrades of its node manager. Add fields freely; raise [`VERSION`] only for a
//! change that an older keeper would get wrong.

use std::collections::VecDeque;

use heddle_protocol::{
    Resources,
    wire::{Account, Enforcement, Exit, Usage},
};
use prost::{Enumeration, Message, Oneof, bytes::Bytes};

pub const VERSION: u32 = 1;

/// The lease has been out, so the node may have been declared lost since the commands before this.
pub const LAPSE: Command = Command::Lease(0);

#[derive(Clone, PartialEq, Message)]
pub struct Request {
    #[prost(oneof = "Command", tags = "1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14")]
    pub command: Option<Command>,
}

#[derive(Clone, PartialEq, Oneof)]
pub enum Command {
    /// Starts a container, or starts again one that has ended.
    #[prost(message, tag = "1")]
    Launch(Launch),
    /// Starts a master ahead of time, unless one is waiting already.
    #[prost(message, tag = "2")]
    KeepSpare(Spare),
    #[prost(message, tag = "3")]
    Relabel(Label),
    /// Sends a container SIGTERM, and thaws it. One that is frozen for want of the lease is killed instead.
    #[prost(uint64, tag = "4")]
    Terminate(u64),
    /// Sends a container SIGKILL.
    #[prost(uint64, tag = "5")]
    Kill(u64),
    /// Drops a container that has ended.
    #[prost(uint64, tag = "6")]
    Release(u64),
    #[prost(uint64, tag = "7")]
    Pause(u64),
    #[prost(uint64, tag = "8")]
    Resume(u64),
    #[prost(message, tag = "9")]
    Resize(Resize),
    /// Starts another process in a running container.
    #[prost(message, tag = "10")]
    Exec(Exec),
    /// Kills what an `Exec` started.
    #[prost(uint64, tag = "11")]
    EndSession(u64),
    #[prost(message, tag = "12")]
    Measure(Measure),
    /// Leased containers may run until so many microseconds after boot, and are frozen from then on. A renewal
    /// that comes after a gap follows a [`LAPSE`].
    #[prost(uint64, tag = "13")]
    Lease(u64),
    /// Replaces only a container's record.
    #[prost(message, tag = "14")]
    Amend(Label),
}

/// Takes the renewals out of the commands that wait, up to any lapse, and gives the latest. A keeper that has been
/// held up obeys that first, so that it does not take for out a lease that never was.
pub fn take_renewal(commands: &mut VecDeque<Command>) -> Option<u64> {
    let (mut latest, mut has_lapsed) = (None, false);
    commands.retain(|command| {
        has_lapsed |= *command == LAPSE;
        let (Command::Lease(until), false) = (command, has_lapsed) else { return true };
        latest = Some(*until);
        false
    });
    latest
}

/// Takes the first of the commands that wait. A lease that a later one cuts short may no longer be the node's, and
/// must thaw nothing even for a moment.
pub fn take_next(commands: &mut VecDeque<Command>) -> Option<Command> {
    let shorter =
        |until: u64, later: &Command| if let Command::Lease(cut) = later { until.min(*cut) } else { until };
    Some(match commands.pop_front()? {
        Command::Lease(until) => Command::Lease(commands.iter().fold(until, shorter)),
        other => other,
    })
}

/// What the keeper holds for the next node manager. It reads neither the record nor the notes.
#[derive(Clone, PartialEq, Message)]
pub struct Label {
    #[prost(uint64, tag = "1")]
    pub container: u64,
    #[prost(bytes, tag = "2")]
    pub record: Vec<u8>,
    /// Larger things that many containers share. Equal ones are kept once.
    #[prost(bytes = "bytes", repeated, tag = "3")]
    pub notes: Vec<Bytes>,
    /// The container runs only while the node's lease holds.
    #[prost(bool, tag = "4")]
    pub leased: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct Launch {
    #[prost(message, required, tag = "1")]
    pub label: Label,
    /// Absent for the built-in master, which is one of the node's daemons.
    #[prost(message, optional, tag = "2")]
    pub limits: Option<Limits>,
    #[prost(oneof = "Recipe", tags = "3, 4")]
    pub recipe: Option<Recipe>,
    /// It is refused unless the lease holds, as that of a leased container always is. An older keeper ignores it.
    #[prost(bool, tag = "5")]
    pub needs_lease: bool,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Limits {
    /// A cgroup is used again only for the same job.
    #[prost(uint64, tag = "1")]
    pub job: u64,
    /// Without one, the container is among the first to be killed when the node runs short.
    #[prost(uint64, optional, tag = "2")]
    pub memory_bytes: Option<u64>,
    /// Its weight when CPUs are contended.
    #[prost(uint64, tag = "3")]
    pub millicpus: u64,
    /// Threads count too.
    #[prost(uint32, tag = "4")]
    pub processes: u32,
    /// It is killed before any other when the node runs short. A keeper from before this ignores it.
    #[prost(bool, tag = "5")]
    pub opportunistic: bool,
}

impl Limits {
    /// The `oom_score_adj` of its processes, unless that is the keeper's own.
    pub fn expendability(self) -> Option<&'static [u8]> {
        match self {
            Self { opportunistic: true, .. } => Some(b"1000"),
            Self { memory_bytes: None, .. } => Some(b"900"),
            _ => None,
        }
    }
}

/// How a container gets its process.
#[derive(Clone, PartialEq, Oneof)]
pub enum Recipe {
    #[prost(message, tag = "3")]
    Spawn(Process),
    #[prost(message, tag = "4")]
    UseSpare(Handover),
}

#[derive(Clone, PartialEq, Message)]
pub struct Process {
    #[prost(bytes, repeated, tag = "1")]
    pub argv: Vec<Vec<u8>>,
    /// Each is `NAME=value`.
    #[prost(bytes, repeated, tag = "2")]
    pub env: Vec<Vec<u8>>,
    /// Entered with the account's rights.
    #[prost(bytes, tag = "3")]
    pub folder: Vec<u8>,
    /// Absent to run as the keeper does.
    #[prost(message, optional, tag = "4")]
    pub account: Option<Account>,
    /// Files to append to.
    #[prost(bytes, tag = "5")]
    pub stdout: Vec<u8>,
    #[prost(bytes, tag = "6")]
    pub stderr: Vec<u8>,
    #[prost(enumeration = "Streams", tag = "7")]
    pub streams: i32,
}

/// Where a process's three standard streams come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum Streams {
    Logs = 0,
    /// The next three descriptors passed on the socket. They arrive no later than their command.
    Passed = 1,
    /// The same, and the first becomes its controlling terminal.
    Terminal = 2,
}

#[derive(Clone, PartialEq, Message)]
pub struct Spare {
    #[prost(message, required, tag = "1")]
    pub process: Process,
    /// Written to its standard input at once.
    #[prost(bytes, tag = "2")]
    pub input: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Handover {
    /// Started now if none is waiting.
    #[prost(message, required, tag = "1")]
    pub spare: Spare,
    /// The rest of its standard input.
    #[prost(bytes, tag = "2")]
    pub input: Vec<u8>,
    /// Where its log is moved to.
    #[prost(bytes, tag = "3")]
    pub log: Vec<u8>,
    /// Whom the job is for. A master that has ended a job may be handed another with the same. Empty, it may not.
    #[prost(bytes, tag = "4")]
    pub tenant: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Resize {
    #[prost(uint64, tag = "1")]
    pub container: u64,
    #[prost(message, required, tag = "2")]
    pub limits: Limits,
}

#[derive(Clone, PartialEq, Message)]
pub struct Exec {
    #[prost(uint64, tag = "1")]
    pub container: u64,
    #[prost(uint64, tag = "2")]
    pub session: u64,
    #[prost(message, required, tag = "3")]
    pub process: Process,
}

#[derive(Clone, PartialEq, Message)]
pub struct Measure {
    #[prost(uint64, tag = "1")]
    pub request: u64,
    #[prost(uint64, repeated, tag = "2")]
    pub containers: Vec<u64>,
}

/// The keeper's first message on a connection. Each later one is a [`Notice`].
#[derive(Clone, PartialEq, Message)]
pub struct Greeting {
    #[prost(uint32, tag = "1")]
    pub version: u32,
    #[prost(message, repeated, tag = "2")]
    pub containers: Vec<Held>,
    #[prost(bytes, repeated, tag = "3")]
    pub notes: Vec<Vec<u8>>,
    #[prost(enumeration = "Enforcement", tag = "4")]
    pub enforcement: i32,
    /// As in the last `Command::Lease`.
    #[prost(uint64, tag = "5")]
    pub lease_until: u64,
    /// What containers can have, beneath the keeper's cgroup. Under systemd that is not the node manager's.
    #[prost(message, optional, tag = "6")]
    pub capacity: Option<Resources>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Notice {
    #[prost(oneof = "News", tags = "1, 2, 3")]
    pub news: Option<News>,
}

#[derive(Clone, PartialEq, Oneof)]
pub enum News {
    #[prost(message, tag = "1")]
    Changed(Held),
    #[prost(message, tag = "2")]
    SessionEnded(SessionEnd),
    #[prost(message, tag = "3")]
    Measured(Measurements),
}

/// A container in the keeper's care.
#[derive(Clone, PartialEq, Message)]
pub struct Held {
    #[prost(uint64, tag = "1")]
    pub container: u64,
    /// Its label's record. Only in a greeting.
    #[prost(bytes, tag = "2")]
    pub record: Vec<u8>,
    #[prost(uint32, tag = "3")]
    pub pid: u32,
    /// Microseconds after boot, just after the spawn. A process that started later only reuses the pid.
    #[prost(uint64, tag = "4")]
    pub born: u64,
    /// Present once all its processes are gone.
    #[prost(message, optional, tag = "5")]
    pub exit: Option<Exit>,
    #[prost(bool, tag = "6")]
    pub paused: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct SessionEnd {
    #[prost(uint64, tag = "1")]
    pub session: u64,
    #[prost(message, required, tag = "2")]
    pub exit: Exit,
}

#[derive(Clone, PartialEq, Message)]
pub struct Measurements {
    #[prost(uint64, tag = "1")]
    pub request: u64,
    #[prost(message, repeated, tag = "2")]
    pub usage: Vec<Usage>,
}
