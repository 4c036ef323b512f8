//! Goes through a folder that a task has filled, and that its account may be changing even now.
//!
//! It works from descriptors, so it follows no link, and no path is too long for it.

use std::{
    ffi::CStr,
    io::{self, ErrorKind},
    os::fd::{BorrowedFd, OwnedFd},
    time::Instant,
};

use rustix::{
    fs::{AtFlags, Dir, FileType, Mode, Stat, openat, statat},
    io::Errno,
};

use crate::folders::PLAIN_FOLDER;

/// Each level takes a descriptor.
pub const DEPTH_LIMIT: usize = 1000;
/// The unit of `st_blocks`.
const BLOCK_BYTES: u64 = 512;

pub enum Step<'a> {
    /// If it is a folder, its contents follow, and then a `Leave`.
    Entry {
        parent: BorrowedFd<'a>,
        name: &'a CStr,
        stat: Stat,
    },
    Leave,
}

pub fn walk(top: OwnedFd, mut visit: impl FnMut(Step<'_>) -> io::Result<()>) -> io::Result<()> {
    let mut open = vec![Dir::new(top)?];
    while let Some(folder) = open.last_mut() {
        let Some(entry) = folder.read().transpose()? else {
            open.pop();
            if !open.is_empty() {
                visit(Step::Leave)?;
            }
            continue;
        };
        let (parent, name) = (folder.fd()?, entry.file_name());
        if name == c"." || name == c".." {
            continue;
        }
        let stat = match statat(parent, name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => continue,
            found => found.map_err(|errno| at(name, errno.into()))?,
        };
        let is_folder = FileType::from_raw_mode(stat.st_mode).is_dir();
        let inner = is_folder.then(|| openat(parent, name, PLAIN_FOLDER, Mode::empty()).and_then(Dir::new));
        let inner = inner.transpose().map_err(|errno| at(name, errno.into()))?;
        visit(Step::Entry { parent, name, stat }).map_err(|error| at(name, error))?;
        open.extend(inner);
        if open.len() > DEPTH_LIMIT + 1 {
            return Err(too_deep());
        }
    }
    Ok(())
}

/// The bytes in its files, without their holes. It counts only what it can get to before the deadline.
pub fn measure(top: OwnedFd, deadline: Instant) -> u64 {
    let mut bytes = 0;
    let _ = walk(top, |step| {
        if let Step::Entry { stat, .. } = step
            && FileType::from_raw_mode(stat.st_mode).is_file()
        {
            let stored = (stat.st_size as u64).min(stat.st_blocks as u64 * BLOCK_BYTES);
            // Each of a file's names counts for its share.
            #[allow(clippy::useless_conversion, reason = "it is narrower on some machines")]
            let names = u64::from(stat.st_nlink);
            bytes += stored / names.max(1);
        }
        if Instant::now() < deadline { Ok(()) } else { Err(ErrorKind::TimedOut.into()) }
    });
    bytes
}

pub fn too_deep() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, format!("its folders go deeper than the limit of {DEPTH_LIMIT}"))
}

fn at(name: &CStr, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("at `{}`: {error}", name.to_string_lossy().escape_debug()))
}
