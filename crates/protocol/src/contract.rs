//! What a node manager and its YARN front give each other. Only the front can read a launch's `contract`.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
};

use tonic::transport::Channel;

use crate::{
    leader::Leader,
    token::Key,
    wire::{ContainerStatus, YarnFront},
};

/// The folder, in a container's own, that is for its temporary files.
pub const TEMPORARY: &str = "tmp";
/// The script, in a container's folder, that [`SHELL`] runs as its process.
pub const SCRIPT: &str = "launch_container.sh";
/// Contracts are written for this shell and no other.
pub const SHELL: &str = "/bin/bash";

/// The part of a node that speaks YARN.
#[tonic::async_trait]
pub trait NodeFront: Send + Sync {
    /// Opens or closes its port, as a welcome says. Gives the address that it now serves, which is empty if none is
    /// wanted; or else why it cannot serve.
    async fn follow(&self, front: Option<YarnFront>) -> Result<String, String>;

    /// What to add to a new container's folder, with its [`SCRIPT`]; or else why it cannot start. It does no I/O.
    fn furnishings(&self, contract: &[u8], setting: &Setting<'_>) -> Result<Vec<Furnishing>, String>;
}

/// What a front is made from.
pub struct Handover {
    /// Checks the grants and tokens that are meant for this node.
    pub key: Key,
    /// To the node's own services. It has no token.
    pub node: Channel,
    /// To the resource manager, with the node's token.
    pub manager: Leader,
    /// Where the node's own services listen.
    pub bound: SocketAddr,
    /// The host that others dial them at. An IPv6 one is in brackets.
    pub host: String,
    /// The node's data folder.
    pub private_folder: PathBuf,
    /// One that every account can pass through, and only the node can change.
    pub public_folder: PathBuf,
}

/// Where a container is to run, and for whom.
pub struct Setting<'a> {
    /// Its numbers and its revision.
    pub status: &'a ContainerStatus,
    /// The name of its job's owner.
    pub user: &'a str,
    /// A master's credential, which must not reach its process.
    pub master_token: Option<&'a str>,
    /// Its own folder.
    pub home: &'a Path,
    /// The folder that its job's containers share on this node.
    pub job_folder: &'a Path,
}

/// Something at the top of a container's folder, which only its account may read.
pub enum Furnishing {
    /// A name, and the content. No resource may have that name.
    File(&'static str, Vec<u8>),
    /// It is made unless resources have made it.
    Folder(&'static str),
}
