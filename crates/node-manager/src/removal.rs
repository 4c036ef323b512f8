//! Deletes a folder that a task may have filled with anything.
//!
//! `std::fs::remove_dir_all` recurses once for each level, so a deep enough tree would overflow our
//! stack. This never follows a link either, and it goes only so deep.

use std::{
    ffi::{CStr, CString},
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::Path,
};

use rustix::{
    fs::{AtFlags, CWD, Dir, Mode, chmodat, openat, renameat, unlinkat},
    io::Errno,
    path::Arg,
    process::geteuid,
};

use crate::folders::PLAIN_FOLDER;

/// Folders deeper than this are moved to the top, for the next pass.
const DEPTH_LIMIT: usize = 64;

pub fn remove_tree(folder: &Path) -> io::Result<()> {
    loop {
        match unlinkat(CWD, folder, AtFlags::REMOVEDIR) {
            Ok(()) | Err(Errno::NOENT) => return Ok(()),
            Err(Errno::NOTEMPTY) => {
                let top = enter(CWD, folder)?;
                empty(top.as_fd(), top.as_fd(), 0)?;
            }
            Err(other) => return Err(other.into()),
        }
    }
}

fn empty(top: BorrowedFd<'_>, folder: BorrowedFd<'_>, depth: usize) -> io::Result<()> {
    for entry in Dir::read_from(folder)? {
        let entry = entry?;
        let name: &CStr = entry.file_name();
        if name == c"." || name == c".." {
            continue;
        }
        match unlinkat(folder, name, AtFlags::empty()) {
            Ok(()) | Err(Errno::NOENT) => {}
            Err(Errno::ISDIR) => {
                let inner = enter(folder, name)?;
                if depth < DEPTH_LIMIT {
                    empty(top, inner.as_fd(), depth + 1)?;
                    unlinkat(folder, name, AtFlags::REMOVEDIR)?;
                } else {
                    renameat(folder, name, top, CString::new(uuid::Uuid::new_v4().to_string())?)?;
                }
            }
            Err(other) => return Err(other.into()),
        }
    }
    Ok(())
}

fn enter(parent: BorrowedFd<'_>, name: impl Arg + Copy) -> rustix::io::Result<OwnedFd> {
    // Root is never refused. Anyone else shares the task's account, so a swapped link gains nothing.
    if !geteuid().is_root() {
        chmodat(parent, name, Mode::RWXU, AtFlags::empty())?;
    }
    openat(parent, name, PLAIN_FOLDER, Mode::empty())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_tree_of_any_depth_goes_and_what_it_links_to_stays() {
        let scratch = tempfile::tempdir().unwrap();
        let (tree, outside) = (scratch.path().join("tree"), scratch.path().join("outside"));
        fs::create_dir(&tree).and_then(|()| fs::create_dir_all(outside.join("kept"))).unwrap();
        std::os::unix::fs::symlink(&outside, tree.join("link")).unwrap();
        let mut level = enter(CWD, &tree).unwrap();
        for _ in 0..20_000 {
            rustix::fs::mkdirat(&level, "d", Mode::RWXU).unwrap();
            level = enter(level.as_fd(), "d").unwrap();
        }
        drop(level);
        remove_tree(&tree).unwrap();
        assert!(!tree.exists() && outside.join("kept").exists());
    }
}
