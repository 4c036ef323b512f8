//! Files that say a daemon is running, and files that must appear whole.

use std::{
    fs::{self, DirBuilder, File, OpenOptions, TryLockError},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
    process,
};

use nix::unistd::Pid;

/// The lock that either daemon holds in its data folder.
pub const DAEMON_LOCK: &str = "daemon.pid";
/// The lock that a keeper holds in its node's data folder.
pub const KEEPER_LOCK: &str = "keeper.pid";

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
        match file.try_lock() {
            Ok(()) => overwrite(&file, &process::id().to_string()).map_err(io)?,
            Err(TryLockError::Error(cause)) => return Err(io(cause)),
            Err(TryLockError::WouldBlock) => {
                let holder = fs::read_to_string(&path).map_err(io)?;
                return Err(LockError::Held { folder: folder.to_owned(), holder });
            }
        }
        Ok(Self(file))
    }

    /// The process that holds the lock `name` in `folder`.
    pub fn holder(folder: &Path, name: &str) -> Option<Pid> {
        let file = File::open(folder.join(name)).ok()?;
        let Err(TryLockError::WouldBlock) = file.try_lock_shared() else { return None };
        io::read_to_string(file).ok()?.parse().ok().filter(|&pid| pid > 0).map(Pid::from_raw)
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
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
    file.write_all(content.as_bytes())?;
    file.as_file().sync_data()?;
    file.persist(path).map(drop).map_err(|failure| failure.error)
}
