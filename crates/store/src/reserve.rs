//! Disk that a store keeps for itself, so that it can go on when something else has taken the rest.
//!
//! It has two parts. The *headroom* is allocated to sled's log, past its end, where nothing else can get at
//! it. The *ballast* is a file that is given up a slice at a time: to renew the headroom, or to let a daemon start.

use std::{
    fs::File,
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use rustix::{
    fs::{FallocateFlags, fallocate, statvfs},
    io::Errno,
};

/// Below this much free space new work is refused.
const ROOM_FOR_NEW_WORK: u64 = 64 << 20;
const HEADROOM: u64 = 4 << 20;
const BALLAST: u64 = 8 << 20;
const SLICE: u64 = 1 << 20;
/// sled rewrites the neighbours of what is written, and pads out its segments.
const AMPLIFICATION: u64 = 4;

pub struct Reserve {
    folder: PathBuf,
    ballast: File,
    /// Whether all of the ballast is known to be there.
    is_whole: bool,
}

/// Whether the disk that holds `folder` has room for new work.
pub fn has_room(folder: &Path) -> bool {
    has_room_after(folder, 0)
}

/// Whether it still would, with this many more bytes on it.
pub fn has_room_after(folder: &Path, bytes: u64) -> bool {
    free_bytes(folder).saturating_sub(bytes) > ROOM_FOR_NEW_WORK
}

fn free_bytes(folder: &Path) -> u64 {
    statvfs(folder).map_or(0, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))
}

impl Reserve {
    /// Leaves room for the few small files that a daemon writes as it starts, if it can.
    pub fn open(folder: &Path) -> io::Result<Self> {
        let ballast =
            File::options().write(true).create(true).truncate(false).open(folder.join("reserve"))?;
        let mut reserve = Self { folder: folder.to_owned(), ballast, is_whole: false };
        if free_bytes(folder) < SLICE {
            reserve.give_up_slice();
        }
        Ok(reserve)
    }

    /// Sees to it that a commit of this many bytes will fit in the log.
    pub fn cover(&mut self, log: &File, bytes: u64) -> io::Result<()> {
        if !self.is_whole && has_room(&self.folder) {
            // A store can do without, and one on a filesystem that cannot allocate ahead has to.
            self.is_whole = fallocate(&self.ballast, FallocateFlags::empty(), 0, BALLAST).is_ok();
        }
        let found = log.metadata()?;
        let (end, allocated) = (found.len() + AMPLIFICATION * bytes, found.blocks() * 512);
        let allocate = |headroom| fallocate(log, FallocateFlags::KEEP_SIZE, 0, end + headroom);
        if allocated >= end + HEADROOM / 2 || allocate(HEADROOM).is_ok() || allocated >= end + SLICE {
            return Ok(());
        }
        loop {
            match allocate(SLICE) {
                Err(Errno::NOSPC | Errno::DQUOT) if self.give_up_slice() => {}
                Err(full @ (Errno::NOSPC | Errno::DQUOT)) => return Err(full.into()),
                // If anything else is wrong, the commit will find out.
                _ => return Ok(()),
            }
        }
    }

    /// Whether there was any left.
    pub fn give_up_slice(&mut self) -> bool {
        self.is_whole = false;
        let held = self.ballast.metadata().map_or(0, |found| found.len());
        held > 0 && self.ballast.set_len(held.saturating_sub(SLICE)).is_ok()
    }
}
