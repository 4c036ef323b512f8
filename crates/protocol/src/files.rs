//! Files that say a daemon is running, files that must appear whole, and files that may be missing.

use std::{
    fs::{self, DirBuilder, File, OpenOptions, Permissions, TryLockError},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt, PermissionsExt, fchown},
    path::{Path, PathBuf},
    process, thread,
    time::Duration,
};

use nix::unistd::Pid;

/// The lock that either daemon holds in its data folder.
pub const DAEMON_LOCK: &str = "daemon.pid";
/// The lock that a keeper holds in its node's data folder.
pub const KEEPER_LOCK: &str = "keeper.pid";
/// A millisecond apart. Only a process that is stopped while it looks at a lock can use them up.
const LOCK_ATTEMPTS: u32 = 5000;

/// A locked file that holds its owner's pid. The kernel unlocks it when the owner dies, so the pid
/// in a locked file is never stale.
#[derive(Debug)]
pub struct PidLock(#[expect(dead_code, reason = "held for its lock")] File);

/// A data folder that cannot be had.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum LockError {
    #[error(
        "the data folder {} is in use by process {holder}\n\
         hint: stop that daemon, or give this one its own --data-dir",
        .folder.display()
    )]
    Held { folder: PathBuf, holder: String },
    #[error("cannot use the data folder {}: {cause}\nhint: choose a --data-dir that you can write to", .folder.display())]
    Io { folder: PathBuf, cause: io::Error },
}

impl PidLock {
    /// Makes `folder` if need be, and locks the file `name` in it.
    pub fn acquire(folder: &Path, name: &str) -> Result<Self, LockError> {
        let io = |cause| LockError::Io { folder: folder.to_owned(), cause };
        let path = folder.join(name);
        fs::create_dir_all(folder).map_err(io)?;
        let file = OpenOptions::new()
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .open(&path)
            .map_err(io)?;
        for _ in 0..LOCK_ATTEMPTS {
            if !is_granted(file.try_lock_shared()).map_err(io)? {
                break;
            }
            // It has no owner. The last one's pid must be gone before it has another.
            overwrite(&file, "0").map_err(io)?;
            if is_granted(file.try_lock()).map_err(io)? {
                overwrite(&file, &process::id().to_string()).map_err(io)?;
                return Ok(Self(file));
            }
            // Someone is looking for its holder, or wants it too.
            file.unlock().map_err(io)?;
            thread::sleep(Duration::from_millis(1));
        }
        let holder = fs::read_to_string(&path).map_err(io)?;
        Err(LockError::Held { folder: folder.to_owned(), holder })
    }

    /// The process that holds the lock `name` in `folder`.
    pub fn holder(folder: &Path, name: &str) -> Option<Pid> {
        let file = File::open(folder.join(name)).ok()?;
        let Err(TryLockError::WouldBlock) = file.try_lock_shared() else { return None };
        io::read_to_string(file).ok()?.parse().ok().filter(|&pid| pid > 0).map(Pid::from_raw)
    }
}

fn is_granted(locking: Result<(), TryLockError>) -> io::Result<bool> {
    match locking {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(cause)) => Err(cause),
    }
}

/// Never empties the file, since a full disk might not give its block back. Spaces blank the rest of a
/// longer pid, so that no reader sees a mix of the two.
fn overwrite(file: &File, pid: &str) -> io::Result<()> {
    file.write_all_at(format!("{pid:10}").as_bytes(), 0)?;
    file.set_len(pid.len() as u64)
}

/// Makes a folder, and any missing parents, that only its owner can enter.
pub fn create_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Writes a file that only its owner can read. It appears whole, or not at all.
pub fn write_private(path: &Path, content: &str) -> io::Result<()> {
    write_private_for(None, path, content)
}

/// The same, and it may belong to another user and group from the moment that it appears.
pub fn write_private_for(owner: Option<(u32, u32)>, path: &Path, content: &str) -> io::Result<()> {
    replace_with(path, |mut file| {
        owner.map_or(Ok(()), |(uid, gid)| fchown(file, Some(uid), Some(gid)))?;
        file.write_all(content.as_bytes())?;
        file.sync_data()
    })
}

/// Replaces a file with one of this mode, so that no reader sees a part of it. It does not wait for the disk.
pub fn replace(path: &Path, content: impl AsRef<[u8]>, mode: u32) -> io::Result<()> {
    replace_with(path, |mut file| {
        file.write_all(content.as_ref())?;
        // Not by its path, at which whoever owns the folder could have put a link.
        file.set_permissions(Permissions::from_mode(mode))
    })
}

fn replace_with(path: &Path, fill: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
    let draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
    fill(draft.as_file())?;
    draft.persist(path).map(drop).map_err(|failure| failure.error)
}

/// Takes a file that is not there for no error.
pub fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_look_at_a_lock_neither_keeps_it_from_its_next_owner_nor_finds_its_last() {
        let folder = tempfile::tempdir().unwrap();
        let (folder, path) = (folder.path(), folder.path().join(DAEMON_LOCK));
        fs::write(&path, "1").unwrap();
        let look = File::open(&path).unwrap();
        look.lock_shared().unwrap();
        let _lock = thread::scope(|scope| {
            let owner = scope.spawn(|| PidLock::acquire(folder, DAEMON_LOCK));
            while fs::read_to_string(&path).unwrap() == "1" && !owner.is_finished() {
                thread::yield_now();
            }
            assert_eq!(PidLock::holder(folder, DAEMON_LOCK), None);
            drop(look);
            owner.join().unwrap().unwrap()
        });
        assert_eq!(PidLock::holder(folder, DAEMON_LOCK), Some(Pid::this()));
        assert!(matches!(PidLock::acquire(folder, DAEMON_LOCK), Err(LockError::Held { .. })));
    }
}
