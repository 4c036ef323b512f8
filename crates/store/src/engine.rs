//! sled, with what it takes to make it durable, and to be rid of it when its disk fails.
//!
//! sled 0.34 needs this help:
//! - its `flush` calls `sync_file_range`, which a power cut defeats, so we sync its log ourselves;
//! - a kill while it opens leaves half a snapshot, which it then refuses, so we delete that first;
//! - it takes a failed read for the end of its log, and erases what follows, so we read the log first;
//! - it syncs as it closes, and panics if that fails, so we first take its log away from it.

use std::{
    fs::{self, File},
    io::{self, BufReader, ErrorKind},
    os::{
        fd::{AsRawFd, RawFd},
        unix::fs::MetadataExt,
    },
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use rustix::fs::{Advice, MemfdFlags, fadvise, memfd_create};

/// The file that holds the records.
pub const LOG: &str = "db";
pub const SETTINGS: &str = "conf";
/// Only a copy of the store reads it after opening, so the cache only has to hold the nodes being written.
const CACHE_BYTES: u64 = 4 << 20;

pub struct Engine {
    pub db: sled::Db,
    /// sled's log, opened again.
    pub log: File,
    /// sled's own descriptor for it.
    descriptor: Option<RawFd>,
    is_unplugged: AtomicBool,
}

impl Engine {
    pub fn open(folder: &Path) -> sled::Result<Self> {
        let path = folder.join(LOG);
        if path.exists() {
            let mut log = BufReader::with_capacity(64 * 1024, wait_for_last_owner(&path)?);
            io::copy(&mut log, &mut io::sink())?;
        }
        for snapshot in snapshots(folder)? {
            if snapshot.extension().is_some_and(|extension| extension == "generating") {
                fs::remove_file(snapshot)?;
            }
        }
        let db = sled::Config::new().path(folder).cache_capacity(CACHE_BYTES).flush_every_ms(None).open()?;
        let descriptor = only_descriptor_of(&path);
        let log = File::options().write(true).open(path)?;
        let engine = Self { db, log, descriptor, is_unplugged: false.into() };
        for name in [SETTINGS, LOG, ".", ".."] {
            File::open(folder.join(name))?.sync_all()?;
        }
        Ok(engine)
    }

    /// Has sled make its other files again: its settings, and the snapshots that index its log.
    pub fn open_from_log(folder: &Path) -> sled::Result<Self> {
        snapshots(folder)?.iter().chain([&folder.join(SETTINGS)]).try_for_each(fs::remove_file)?;
        Self::open(folder)
    }

    /// Returns when a power cut can no longer undo the batch.
    pub fn commit(&self, batch: sled::Batch) -> sled::Result<()> {
        self.db.apply_batch(batch)?;
        self.db.flush()?;
        self.log.sync_data()?;
        match self.is_unplugged.load(Ordering::SeqCst) {
            true => Err(io::Error::other("it was given up meanwhile").into()),
            false => Ok(()),
        }
    }

    /// Gives sled a file in memory in place of its log. Its lock then goes, as soon as no write is under way,
    /// and whatever its threads still do cannot touch the disk.
    #[expect(unsafe_code, reason = "sled does not give out its descriptor")]
    pub fn unplug(&self) {
        self.is_unplugged.store(true, Ordering::SeqCst);
        if let (Some(descriptor), Ok(decoy)) = (self.descriptor, memfd_create(LOG, MemfdFlags::CLOEXEC)) {
            // SAFETY: `self.db` keeps the descriptor open, and goes on owning it. Only its file changes.
            unsafe { libc::dup3(decoy.as_raw_fd(), descriptor, libc::O_CLOEXEC) };
        }
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.unplug();
    }
}

/// Cuts off what a failed commit added to the log, since blocks that could not be written may not be read either.
pub fn cut_log(folder: &Path, length: u64) -> io::Result<()> {
    let path = folder.join(LOG);
    if wait_for_last_owner(&path)?.metadata()?.len() > length {
        File::options().write(true).open(path)?.set_len(length)?;
    }
    Ok(())
}

/// After a failed write, Linux may keep pages that never reached the disk, and serve them as if they had.
pub fn drop_cached_pages(folder: &Path) {
    if let Ok(log) = File::open(folder.join(LOG)) {
        let _ = fadvise(&log, 0, None, Advice::DontNeed);
    }
}

fn snapshots(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut entries = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
    entries.retain(|entry| entry.file_name().as_encoded_bytes().starts_with(b"snap."));
    Ok(entries.iter().map(fs::DirEntry::path).collect())
}

/// Whether sled objects to what is in its files, and not to the disk.
pub fn is_damage(error: &sled::Error) -> bool {
    use ErrorKind::*;
    let sled::Error::Io(cause) = error else { return true };
    matches!(cause.kind(), UnexpectedEof | InvalidData | NotFound)
}

/// An error from one of sled's threads reaches us as the debug form of the original.
pub fn cause(error: sled::Error) -> io::Error {
    let text = error.to_string();
    let code = text.split_once("Os { code: ").and_then(|(_, rest)| rest.split_once(',')?.0.parse().ok());
    code.map_or_else(|| error.into(), io::Error::from_raw_os_error)
}

/// sled's lock can outlive its owner by a moment, while that process or its I/O threads wind down.
fn wait_for_last_owner(path: &Path) -> io::Result<File> {
    let log = File::open(path)?;
    for _ in 0..200 {
        if log.try_lock().is_ok() {
            return log.unlock().map(|()| log);
        }
        thread::sleep(Duration::from_millis(5));
    }
    Err(io::Error::new(ErrorKind::ResourceBusy, "it is still in use"))
}

fn only_descriptor_of(path: &Path) -> Option<RawFd> {
    let identity = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
    let (wanted, open) = (identity(path)?, fs::read_dir("/proc/self/fd").ok()?.flatten());
    let [only] = &Vec::from_iter(open.filter(|entry| identity(&entry.path()) == Some(wanted)))[..] else {
        return None;
    };
    only.file_name().to_str()?.parse().ok()
}
