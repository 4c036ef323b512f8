//! Builds a state folder from chunks that cannot be trusted, where no task can reach it.
//!
//! Every entry is new, and is made in a folder that was made just before. So no link is ever followed.

use std::{
    fs::{self, File},
    io::{self, ErrorKind},
    mem,
    os::{
        fd::{AsFd, OwnedFd},
        unix::fs::FileExt,
    },
    path::Path,
};

use heddle_protocol::wire::Account;
use prost::bytes::Bytes;
use rustix::fs::{
    AtFlags, FileType, Gid, Mode, OFlags, Timespec, Timestamps, Uid, chmodat, chownat, fsync, linkat,
    mkdirat, mknodat, openat, symlinkat, syncfs, utimensat,
};

use super::{
    DATA, attributes, open_folder,
    pieces::{Chunk, Entry, Kind, damaged},
    walk::{DEPTH_LIMIT, too_deep},
};
use crate::{folders::PLAIN_FOLDER, removal::remove_tree};

/// Beside the data, for as long as it is being built: a link to each file that has several names.
const SHARED: &str = "shared";
/// Up to so many files and folders are synced one by one. For more, syncing the whole disk is quicker.
const SYNCED_SINGLY: usize = 128;
/// A file loses setuid and setgid, which were for its owner on another machine.
const FILE_BITS: u32 = 0o777;
const FOLDER_BITS: u32 = 0o3777;
const NEW_FILE: OFlags = OFlags::WRONLY.union(OFlags::CREATE).union(OFlags::EXCL).union(OFlags::CLOEXEC);

struct Unpacker<'a> {
    account: Option<&'a Account>,
    shared: OwnedFd,
    /// From the top down to the one being filled. Each gets its mode and time when it is left.
    folders: Vec<(OwnedFd, Entry)>,
    /// The one whose extents are coming.
    file: Option<(File, Entry)>,
    /// None once there are too many.
    unsynced: Option<Vec<OwnedFd>>,
}

/// Fills a staged folder, and returns once all of it is on the disk.
///
/// What is wrong with the chunks is `InvalidData`, or `UnexpectedEof` if they end too soon.
pub fn unpack(
    staged: &Path,
    account: Option<&Account>,
    mut chunks: impl Iterator<Item = Bytes>,
) -> io::Result<()> {
    // Opened before any write, so that syncing through it reports the failure of each.
    let disk = open_folder(staged)?;
    fs::create_dir(staged.join(SHARED))?;
    let mut unpacker = Unpacker {
        account,
        shared: open_folder(&staged.join(SHARED))?,
        folders: vec![(open_folder(&staged.join(DATA))?, Entry::default())],
        file: None,
        unsynced: Some(Vec::new()),
    };
    while !unpacker.folders.is_empty() {
        let chunk =
            chunks.next().ok_or_else(|| io::Error::new(ErrorKind::UnexpectedEof, "it was cut short"))?;
        // The node's own store needs the last of the room.
        if !heddle_store::has_room(staged) {
            return Err(ErrorKind::StorageFull.into());
        }
        for piece in Chunk::parse(chunk).ok_or_else(damaged)?.pieces {
            unpacker.add(piece.kind.ok_or_else(damaged)?)?;
        }
    }
    remove_tree(&staged.join(SHARED))?;
    Ok(unpacker.unsynced.map_or_else(|| syncfs(disk), |each| each.into_iter().try_for_each(fsync))?)
}

impl Unpacker<'_> {
    fn add(&mut self, kind: Kind) -> io::Result<()> {
        if let Some((file, entry)) = self.file.take_if(|_| !matches!(kind, Kind::Extent(_))) {
            self.complete(&entry, Some(FILE_BITS), Some(file.into()))?;
        }
        let parent = &self.folders.last().ok_or_else(damaged)?.0;
        match kind {
            Kind::Folder(_) if self.folders.len() > DEPTH_LIMIT => return Err(too_deep()),
            Kind::Folder(mut entry) => {
                mkdirat(parent, name(&entry)?, Mode::RWXU)?;
                let folder = openat(parent, name(&entry)?, PLAIN_FOLDER, Mode::empty())?;
                attributes::write(folder.as_fd(), &mem::take(&mut entry.attributes))?;
                self.folders.push((folder, entry));
            }
            Kind::Leave(()) => {
                // The top one is seen to when it is put in its place.
                if let Some((folder, entry)) = self.folders.pop().filter(|_| !self.folders.is_empty()) {
                    self.complete(&entry, Some(FOLDER_BITS), Some(folder))?;
                }
            }
            Kind::File(entry) => {
                let file = File::from(openat(parent, name(&entry)?, NEW_FILE, Mode::RUSR | Mode::WUSR)?);
                file.set_len(entry.length)?;
                attributes::write(file.as_fd(), &entry.attributes)?;
                if entry.shared != 0 {
                    linkat(parent, name(&entry)?, &self.shared, entry.shared.to_string(), AtFlags::empty())?;
                }
                self.file = Some((file, entry));
            }
            Kind::Extent(extent) => {
                self.file.as_ref().ok_or_else(damaged)?.0.write_all_at(&extent.data, extent.offset)?
            }
            Kind::HardLink(entry) => {
                linkat(&self.shared, entry.shared.to_string(), parent, name(&entry)?, AtFlags::empty())?
            }
            Kind::Symlink(entry) => {
                symlinkat(&*entry.target, parent, name(&entry)?)?;
                self.complete(&entry, None, None)?;
            }
            Kind::Pipe(entry) => {
                mknodat(parent, name(&entry)?, FileType::Fifo, Mode::empty(), 0)?;
                self.complete(&entry, Some(FILE_BITS), None)?;
            }
        }
        Ok(())
    }

    /// Gives an entry of the present folder its owner, those `bits` of its mode, and its time.
    fn complete(&mut self, entry: &Entry, bits: Option<u32>, to_sync: Option<OwnedFd>) -> io::Result<()> {
        let (parent, name) = (&self.folders.last().ok_or_else(damaged)?.0, name(entry)?);
        if let Some(account) = self.account {
            let (uid, gid) = (Uid::from_raw(account.uid), Gid::from_raw(account.gid));
            chownat(parent, name, Some(uid), Some(gid), AtFlags::SYMLINK_NOFOLLOW)?;
        }
        if let Some(bits) = bits {
            chmodat(parent, name, Mode::from_raw_mode(entry.mode & bits), AtFlags::empty())?;
        }
        let time = Timespec { tv_sec: entry.seconds, tv_nsec: entry.nanoseconds.into() };
        utimensat(
            parent,
            name,
            &Timestamps { last_access: time, last_modification: time },
            AtFlags::SYMLINK_NOFOLLOW,
        )?;
        if let Some(unsynced) = &mut self.unsynced {
            unsynced.extend(to_sync);
        }
        self.unsynced.take_if(|unsynced| unsynced.len() > SYNCED_SINGLY);
        Ok(())
    }
}

fn name(entry: &Entry) -> io::Result<&[u8]> {
    let is_plain = !matches!(&*entry.name, b"" | b"." | b"..") && !entry.name.contains(&b'/');
    is_plain.then_some(&*entry.name).ok_or_else(damaged)
}
