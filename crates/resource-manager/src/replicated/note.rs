//! The file by which a data folder knows that its cluster is in etcd, and how far that had got.

use std::{fs, io, path::Path};

use anyhow::{Context, ensure};
use heddle_protocol::files::{if_found, write_private};
use heddle_store::etcd::{Etcd, Replica};

const NOTE: &str = "etcd";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Note {
    /// The one that was last listened on.
    pub port: u16,
    /// The store has been at least this far.
    pub position: u64,
}

impl Note {
    pub fn read(folder: &Path) -> anyhow::Result<Self> {
        let path = folder.join(NOTE);
        let text =
            if_found(fs::read_to_string(&path)).with_context(|| format!("cannot read {}", path.display()))?;
        let Some(text) = text else { return Ok(Self::default()) };
        let parse = |(port, position): (&str, &str)| {
            Some(Self { port: port.parse().ok()?, position: position.parse().ok()? })
        };
        let note = text.trim().split_once(' ').and_then(parse);
        note.with_context(|| format!("{} is damaged\nhint: delete it", path.display()))
    }

    pub fn write(self, folder: &Path) -> anyhow::Result<()> {
        let path = folder.join(NOTE);
        write_private(&path, &format!("{} {}\n", self.port, self.position))
            .with_context(|| format!("cannot write {}", path.display()))
    }

    /// To go on from an older copy as if it were the latest would give out numbers twice.
    pub fn check(self, etcd: &Etcd, replica: &Replica, folder: &Path) -> anyhow::Result<()> {
        ensure!(
            replica.position() >= self.position,
            "{etcd} has lost commits that {} has seen, as if it had been put back to a snapshot\n\
             hint: to go on from what it has, stop every resource manager, and run one once with --salvage",
            folder.display()
        );
        Ok(())
    }
}

/// Keeps a forgotten `--etcd` from starting a second cluster with the same keys.
pub fn refuse_if_on_etcd(folder: &Path) -> anyhow::Result<()> {
    ensure!(
        !folder.join(NOTE).exists(),
        "the cluster of the data folder {} is in etcd\n\
         hint: give --etcd; or, to do without etcd, take a `heddle backup`, stop every resource manager, and use --restore",
        folder.display()
    );
    Ok(())
}

/// The folder has a store of its own again.
pub fn forget_etcd(folder: &Path) -> io::Result<()> {
    if_found(fs::remove_file(folder.join(NOTE))).map(drop)
}
