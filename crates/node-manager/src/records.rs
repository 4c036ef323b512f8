//! What the node manager stores. Values are protocol buffers: add fields freely, and never renumber one.

use heddle_protocol::{ContainerId, wire::ContainerStatus};
use heddle_store::Contents;
use prost::{DecodeError, Message};

/// Raise the number, and migrate, when old records would be misread.
pub const FORMAT: &str = "heddle-nm 1";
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
    /// Linux's id of the boot in which the containers were started.
    #[prost(string, tag = "4")]
    pub boot: String,
}

/// What must be known of a container after a restart. The keeper has a copy from the launch on, so
/// no launch waits for the store.
#[derive(Clone, PartialEq, Message)]
pub struct ContainerRecord {
    #[prost(message, required, tag = "1")]
    pub status: ContainerStatus,
    #[prost(uint64, tag = "2")]
    pub stop_grace_ms: u64,
    /// With the pid, it identifies the process.
    #[prost(uint64, tag = "3")]
    pub born: u64,
}

pub fn container_key(id: ContainerId) -> Vec<u8> {
    [&b"c"[..], &id.0.to_be_bytes()].concat()
}

/// All that a store holds.
#[derive(Default)]
pub struct Stored {
    pub node: Option<NodeRecord>,
    /// The highest epoch of a resource manager that the node has obeyed.
    pub epoch: u32,
    pub containers: Vec<ContainerRecord>,
}

impl Stored {
    pub fn decode(contents: Contents) -> Result<Self, DecodeError> {
        let mut stored = Self::default();
        for (key, value) in contents {
            match &*key {
                NODE_KEY => stored.node = Some(Message::decode(&*value)?),
                EPOCH_KEY => stored.epoch = Message::decode(&*value)?,
                _ => stored.containers.push(Message::decode(&*value)?),
            }
        }
        Ok(stored)
    }
}
