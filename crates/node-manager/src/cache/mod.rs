//! The node's copies of what jobs ship, and the folders that are made from them.
//!
//! `fetch` brings a resource in: from `manager`, `web` (and `s3`) or `local`, through `archive` and `tree`, onto the
//! `shelf`. `furnish` gives a container its own view of it, by `copy` or by `overlay`.

mod archive;
mod copy;
mod failure;
mod fetch;
mod furnish;
mod ledger;
mod local;
mod manager;
mod overlay;
mod s3;
mod shelf;
mod tree;
mod web;
mod zip_guard;

use std::{
    collections::HashMap,
    ffi::OsString,
    io,
    os::unix::fs::lchown,
    path::{Path, PathBuf},
    sync::Arc,
};

use heddle_protocol::{leader::Leader, units::Size, wire::Account};
use parking_lot::Mutex;

use self::{
    fetch::Downloads,
    overlay::Mounts,
    shelf::{Entry, Shelf},
};

pub struct Cache {
    shelf: Arc<Shelf>,
    manager: Leader,
    downloads: Mutex<Downloads>,
    mounts: Mounts,
    /// By folder. One that was given no resources is not here.
    furnished: Mutex<HashMap<PathBuf, Furnished>>,
}

/// A resource that stays in the cache for as long as this is held.
#[derive(Clone)]
pub struct Pinned {
    entry: Arc<Entry>,
    /// Its name in a container's folder. Empty for the package.
    name: OsString,
    /// Containers may have the very same files.
    is_shared: bool,
}

struct Furnished {
    #[expect(dead_code, reason = "held for their pins")]
    entries: Vec<Arc<Entry>>,
    mounted: bool,
}

impl Cache {
    /// Takes over what an earlier node manager left in `folder`, which only we may enter. It blocks.
    pub fn open(folder: &Path, limit: Size, manager: Leader) -> io::Result<Arc<Self>> {
        let (shelf, mounts) = (Shelf::open(folder, limit)?, Mounts::open(folder.join("mounts"))?);
        let pin_again = |(folder, keys): (PathBuf, Vec<String>)| {
            let entries = keys.iter().filter_map(|key| shelf.find(key)).collect();
            (folder, Furnished { entries, mounted: true })
        };
        let furnished = Mutex::new(mounts.recorded()?.into_iter().map(pin_again).collect());
        shelf.trim();
        Ok(Arc::new(Self { shelf, manager, downloads: Mutex::default(), mounts, furnished }))
    }

    /// How much disk its entries take.
    pub fn bytes(&self) -> u64 {
        self.shelf.bytes()
    }
}

fn hand_over(path: &Path, account: Option<&Account>) -> io::Result<()> {
    account.map_or(Ok(()), |account| lchown(path, Some(account.uid), Some(account.gid)))
}
