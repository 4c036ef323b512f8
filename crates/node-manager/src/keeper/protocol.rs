//! What a node manager and its keeper say to each other, as length-delimited messages on a Unix socket.
//!
//! A keeper outlives upgrades of its node manager. Add fields freely; raise [`VERSION`] only for a
//! change that an older keeper would get wrong.

use heddle_protocol::wire::{Account, Exit};
use prost::{Message, Oneof};

pub const VERSION: u32 = 1;

#[derive(Clone, PartialEq, Message)]
pub struct Request {
    #[prost(oneof = "Command", tags = "1, 2, 3, 4, 5, 6")]
    pub command: Option<Command>,
}

#[derive(Clone, PartialEq, Oneof)]
pub enum Command {
    /// Starts a container.
    #[prost(message, tag = "1")]
    Launch(Launch),
    /// Starts a master ahead of time, unless one is waiting already.
    #[prost(message, tag = "2")]
    KeepSpare(Spare),
    /// Takes over a container whose keeper died.
    #[prost(message, tag = "3")]
    Adopt(Held),
    /// Sends a container SIGTERM.
    #[prost(uint64, tag = "4")]
    Terminate(u64),
    /// Sends a container SIGKILL.
    #[prost(uint64, tag = "5")]
    Kill(u64),
    /// Drops a container that has ended.
    #[prost(uint64, tag = "6")]
    Release(u64),
}

#[derive(Clone, PartialEq, Message)]
pub struct Launch {
    #[prost(uint64, tag = "1")]
    pub container: u64,
    /// Kept as it is, and given back to the next node manager.
    #[prost(bytes, tag = "2")]
    pub label: Vec<u8>,
    #[prost(oneof = "Recipe", tags = "3, 4")]
    pub recipe: Option<Recipe>,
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
}

/// The keeper's first message on a connection. Each later one is a [`Held`] that changed.
#[derive(Clone, PartialEq, Message)]
pub struct Greeting {
    #[prost(uint32, tag = "1")]
    pub version: u32,
    #[prost(message, repeated, tag = "2")]
    pub containers: Vec<Held>,
}

/// A container in the keeper's care.
#[derive(Clone, PartialEq, Message)]
pub struct Held {
    #[prost(uint64, tag = "1")]
    pub container: u64,
    #[prost(bytes, tag = "2")]
    pub label: Vec<u8>,
    #[prost(uint32, tag = "3")]
    pub pid: u32,
    /// Microseconds after boot, just after the spawn. A process that started later only reuses the pid.
    #[prost(uint64, tag = "4")]
    pub born: u64,
    /// Present once all its processes are gone.
    #[prost(message, optional, tag = "5")]
    pub exit: Option<Exit>,
}
