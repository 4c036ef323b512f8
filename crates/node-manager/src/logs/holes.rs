//! Dropping the head of a file, while every later byte keeps its offset.

use std::{
    fs::File,
    io,
    os::unix::fs::{FileExt, MetadataExt},
    path::Path,
};

use anyhow::Context;
use rustix::{
    fs::{FallocateFlags, SeekFrom, XattrFlags, fallocate, fgetxattr, fsetxattr, seek},
    io::Errno,
};

/// Holds where a file's hole ends after its latest punch, and where it ended before.
const NOTE: &str = "user.heddle.head";

/// How one filesystem does holes.
pub struct Holes {
    /// The size that they come in.
    pub block: u64,
    /// It cannot find them again, as fuse-overlayfs cannot, so each file has a `NOTE`.
    needs_notes: bool,
}

impl Holes {
    pub fn probe(folder: &Path) -> anyhow::Result<Self> {
        let file = tempfile::tempfile_in(folder)?;
        let block = file.metadata()?.blksize();
        // Nothing is written, so this works on a full disk.
        file.set_len(block)?;
        let works = |holes: &Self| {
            holes.punch_head(&file, block).is_ok() && holes.first_kept(&file).is_ok_and(|it| it == block)
        };
        [false, true].map(|needs_notes| Self { block, needs_notes }).into_iter().find(works).context(
            "its filesystem cannot punch holes in files and find them again, which is how logs are capped\n\
             hint: give a --log-dir, or `heddle up` a --dir, on ext4, XFS, Btrfs or tmpfs; in a container, use a volume",
        )
    }

    /// `end` must be a multiple of the block size: part of a block would be zeroed, and still be data.
    pub fn punch_head(&self, file: &File, end: u64) -> io::Result<()> {
        if self.needs_notes {
            let ends = [end, self.first_kept(file)?].map(u64::to_le_bytes);
            fsetxattr(file, NOTE, ends.as_flattened(), XattrFlags::empty())?;
        }
        Ok(fallocate(file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, 0, end)?)
    }

    /// Where the hole at a file's head ends.
    pub fn first_kept(&self, file: &File) -> io::Result<u64> {
        if self.needs_notes {
            return self.noted_end(file);
        }
        // Measured first, since what is appended to a file with no data is not part of its hole.
        let length = file.metadata()?.len();
        match seek(file, SeekFrom::Data(0)) {
            Err(Errno::NXIO) => Ok(length),
            found => Ok(found?),
        }
    }

    /// A note is not taken on trust: we may have died before its punch, or the task may have emptied its log.
    fn noted_end(&self, file: &File) -> io::Result<u64> {
        let mut ends = [[0; 8]; 2];
        match fgetxattr(file, NOTE, ends.as_flattened_mut()) {
            Err(Errno::NODATA | Errno::RANGE) => return Ok(0),
            found => found?,
        };
        let mut last_block = vec![0; self.block as usize];
        let ends_a_hole = |end: &u64| {
            end.checked_sub(self.block)
                .is_some_and(|start| file.read_exact_at(&mut last_block, start).is_ok())
                && last_block.iter().all(|&byte| byte == 0)
        };
        Ok(ends.map(u64::from_le_bytes).into_iter().find(ends_a_hole).unwrap_or(0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_note_counts_only_while_its_hole_is_there() {
        let file = tempfile::tempfile().unwrap();
        let block = file.metadata().unwrap().blksize();
        let holes = Holes { block, needs_notes: true };
        let fill =
            |from, to| file.write_all_at(&vec![1; ((to - from) * block) as usize], from * block).unwrap();
        let first_kept = || holes.first_kept(&file).unwrap() / block;
        fill(0, 8);
        assert_eq!(first_kept(), 0);
        for end in [2, 5] {
            holes.punch_head(&file, end * block).unwrap();
            assert_eq!(first_kept(), end);
        }
        fill(2, 5);
        assert_eq!(first_kept(), 2, "as if the last punch had been noted, and not made");
        file.set_len(0).unwrap();
        assert_eq!(first_kept(), 0);
        fill(0, 8);
        assert_eq!(first_kept(), 0);
    }
}
