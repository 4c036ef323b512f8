//! A store on etcd, which several daemons share. One leads, and only it can write.
//!
//! Under the prefix there are:
//! - `leader`, which belongs to whoever made it for as long as its lease lasts (`election`);
//! - `members/…`, the addresses of all (`members`);
//! - `head`, `base/…` and `log/…`, the records (`layout`);
//! - `files/…`, whatever else the leader keeps (`files`).

mod checkpoint;
mod client;
mod connection;
mod election;
mod files;
mod history;
mod layout;
mod members;
mod replica;
mod writer;

mod wire {
    tonic::include_proto!("etcdserverpb");
}

use std::sync::{Arc, atomic::Ordering};

use self::client::Client;
pub use self::{
    connection::Settings,
    election::{Election, TERM, Term},
    files::Files,
    members::{Member, Members},
    replica::Replica,
};
use crate::Error;

/// One daemon's way to etcd. Clones share it.
#[derive(Clone)]
pub struct Etcd(Arc<Client>);

impl Etcd {
    /// Checks the settings and reads their files. It connects when it is first used.
    pub fn new(settings: Settings) -> Result<Self, Error> {
        Client::new(settings).map(Arc::new).map(Self)
    }

    /// The furthest that the store has been seen to get. A [`Replica`] that has caught up is never
    /// behind what this said before, unless etcd has been put back to an older copy.
    pub fn furthest_position(&self) -> u64 {
        self.0.furthest_position.load(Ordering::Relaxed)
    }

    /// Adds to what has been seen.
    pub fn note_position(&self, position: u64) {
        self.0.furthest_position.fetch_max(position, Ordering::Relaxed);
    }

    fn key(&self, name: &str) -> Vec<u8> {
        format!("{}/{name}", self.0.settings.prefix).into()
    }
}

impl std::fmt::Display for Etcd {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Settings { urls, prefix, .. } = &self.0.settings;
        write!(formatter, "etcd at {} under {prefix}", urls.join(","))
    }
}
