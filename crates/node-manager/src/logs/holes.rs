//! Dropping the head of a file, while every later byte keeps its offset.

use std::{fs::File, io, os::unix::fs::MetadataExt, path::Path};

use anyhow::ensure;
use rustix::{
    fs::{FallocateFlags, SeekFrom, fallocate, seek},
    io::Errno,
};

/// Checks that files in `folder` can have holes, and gives the size that holes come in.
pub fn probe(folder: &Path) -> anyhow::Result<u64> {
    let file = tempfile::tempfile_in(folder)?;
    let block = file.metadata()?.blksize();
    // Nothing is written, so this works on a full disk.
    file.set_len(block)?;
    ensure!(
        punch_head(&file, block).is_ok() && first_kept(&file)? == block,
        "its filesystem cannot punch holes in files and find them again, which is how logs are capped\n\
         hint: give a --log-dir, or `heddle up` a --dir, on ext4, XFS, Btrfs or tmpfs; in a container, use a volume"
    );
    Ok(block)
}

/// `end` must be a multiple of the block size: part of a block would be zeroed, and still be data.
pub fn punch_head(file: &File, end: u64) -> io::Result<()> {
    Ok(fallocate(file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, 0, end)?)
}

/// Where the hole at a file's head ends.
pub fn first_kept(file: &File) -> io::Result<u64> {
    // Measured first, since what is appended to a file with no data is not part of its hole.
    let length = file.metadata()?.len();
    match seek(file, SeekFrom::Data(0)) {
        Err(Errno::NXIO) => Ok(length),
        found => Ok(found?),
    }
}
