//! What the node manager stores. Values are protocol buffers: add fields freely, and never renumber one.

use heddle_protocol::{
    ContainerId,
    wire::{ContainerStatus, StateClaim, User, control_request::FirstTask},
};
use heddle_store::{Batch, Contents};
use prost::{DecodeError, Message};

use crate::{core::Lifecycle, state::StateKey};

/// Raise the number, and migrate, when old records would be misread.
pub const FORMAT: &str = "heddle-nm 2";
/// It has the same records. Its release would write to a store without keeping up its seal.
pub const EARLIER_FORMATS: &[&str] = &["heddle-nm 1"];
pub const NODE_KEY: &[u8] = b"n";
pub const EPOCH_KEY: &[u8] = b"e";

/// Who this data folder is.
#[derive(Clone, PartialEq, Message)]
pub struct NodeRecord {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(bytes, tag = "2")]
    pub identity: Vec<u8>,
    /// The certificate of the cluster that it joined.
    #[prost(string, tag = "3")]
    pub authority: String,
    /// The name of the boot in which the containers were started.
    #[prost(string, tag = "4")]
    pub boot: String,
}

impl NodeRecord {
    /// Names what is this node's own in places that it may share with others.
    pub fn tag(&self) -> String {
        hex::encode(&self.digest().as_ref()[..6])
    }

    /// A name that cannot be guessed, even from [`Self::tag`].
    pub fn secret_tag(&self) -> String {
        hex::encode(&self.digest().as_ref()[16..])
    }

    fn digest(&self) -> ring::digest::Digest {
        ring::digest::digest(&ring::digest::SHA256, &self.identity)
    }
}

/// What must be known of a container after a restart. The keeper has a copy from the launch on, so
/// nothing waits for the store.
#[derive(Clone, PartialEq, Message)]
pub struct ContainerRecord {
    #[prost(message, required, tag = "1")]
    pub status: ContainerStatus,
    #[prost(message, required, tag = "2")]
    pub lifecycle: Lifecycle,
    /// Of the store's copy and the keeper's, the one with the higher is the newer.
    #[prost(uint32, tag = "3")]
    pub revision: u32,
    #[prost(message, required, tag = "4")]
    pub user: User,
    #[prost(bytes, optional, tag = "5")]
    pub input: Option<Vec<u8>>,
    /// Its folders are numbered from 0 to this.
    #[prost(uint32, tag = "6")]
    pub last_folder: u32,
    /// When its latest process started, in microseconds after boot.
    #[prost(uint64, tag = "7")]
    pub born: u64,
    /// For how many microseconds that process had been paused or frozen when it last went on.
    #[prost(uint64, tag = "8")]
    pub paused_for: u64,
    /// In microseconds after boot.
    #[prost(uint64, optional, tag = "9")]
    pub paused_at: Option<u64>,
    #[prost(string, tag = "10")]
    pub diagnostics: String,
    #[prost(message, optional, boxed, tag = "11")]
    pub state: Option<Box<StateRecord>>,
    /// Of the latest of its processes to have gone.
    #[prost(uint32, tag = "12")]
    pub last_pid: u32,
    /// For a task of a gang, once it may proceed.
    #[prost(message, optional, boxed, tag = "13")]
    pub first_task: Option<Box<FirstTask>>,
    /// When an eviction ends its grace, in microseconds after boot.
    #[prost(uint64, optional, tag = "14")]
    pub cutoff: Option<u64>,
    /// The latest folders that it has given up, whose deletion a crash may have cut short.
    #[prost(uint32, repeated, tag = "15")]
    pub discarded: Vec<u32>,
}

/// The state folder that a container has, or is to have.
#[derive(Clone, PartialEq, Message)]
pub struct StateRecord {
    #[prost(message, required, tag = "1")]
    pub key: StateKey,
    #[prost(message, required, tag = "2")]
    pub claim: StateClaim,
}

impl StateRecord {
    /// Stands for whichever generation a container has.
    pub const ANY_GENERATION: u64 = u64::MAX;

    /// What is safe to assume of a container whose claim has been lost.
    pub fn unknown(key: StateKey) -> Self {
        Self { key, claim: StateClaim { generation: Self::ANY_GENERATION, must_exist: true, leased: true } }
    }
}

pub fn container_key(id: ContainerId) -> Vec<u8> {
    [&b"c"[..], &id.0.to_be_bytes()].concat()
}

/// Where the encoded context with this key is kept.
pub fn context_key(key: &[u8]) -> Vec<u8> {
    [b"x", key].concat()
}

/// All that a store holds.
#[derive(Default)]
pub struct Stored {
    pub node: Option<NodeRecord>,
    /// The highest epoch of a resource manager that the node has obeyed.
    pub epoch: u32,
    pub containers: Vec<ContainerRecord>,
    pub contexts: Vec<Vec<u8>>,
}

impl Stored {
    pub fn decode(contents: Contents) -> Result<Self, DecodeError> {
        let mut stored = Self::default();
        for (key, value) in contents {
            match &*key {
                NODE_KEY => stored.node = Some(Message::decode(&*value)?),
                EPOCH_KEY => stored.epoch = Message::decode(&*value)?,
                [b'x', ..] => stored.contexts.push(value),
                _ => stored.containers.push(Message::decode(&*value)?),
            }
        }
        Ok(stored)
    }

    /// Drops the containers that a reboot has ended, and gives the writes that do so on disk. Their pids mean
    /// nothing now. The resource manager finds them missing, and they are run again.
    pub fn drop_running(&mut self) -> Batch {
        let mut batch = Batch::default();
        for ended in self.containers.extract_if(.., |record| record.status.exit.is_none()) {
            batch.delete(container_key(ContainerId(ended.status.container)));
        }
        batch
    }
}
