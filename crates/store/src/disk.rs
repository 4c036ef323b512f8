//! sled, with what it takes to make it durable.
//!
//! sled 0.34 needs three kinds of help:
//! - its `flush` calls `sync_file_range`, which a power cut defeats, so we sync its file ourselves;
//! - it puts large records in files that it never syncs, so we cut values into small chunks;
//! - a kill while it opens leaves half a snapshot, which it then refuses, so we delete that first.

use std::{
    collections::HashMap,
    fs::{self, DirBuilder, File},
    io, mem,
    os::unix::fs::DirBuilderExt,
    path::Path,
    thread,
    time::Duration,
};

use crate::Contents;

/// A node of sled's tree, with 16 or so values of this size, stays under its 128 KiB blob threshold.
const CHUNK_BYTES: usize = 4000;
/// Only snapshots read after opening, so the cache only has to hold the nodes being written.
const CACHE_BYTES: u64 = 4 << 20;

pub struct Disk {
    db: sled::Db,
    /// sled's own log file, opened again to sync it.
    log: File,
    /// How many chunks each record has, for those with more than one.
    chunk_counts: HashMap<Vec<u8>, usize>,
}

impl Disk {
    pub fn open(folder: &Path) -> io::Result<(Self, Contents)> {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        for entry in fs::read_dir(folder)? {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == "generating") {
                fs::remove_file(path)?;
            }
        }
        wait_for_last_owner(&folder.join("db"));
        let db = sled::Config::new().path(folder).cache_capacity(CACHE_BYTES).flush_every_ms(None).open()?;
        for name in ["conf", "db", ".", ".."] {
            File::open(folder.join(name))?.sync_all()?;
        }

        let contents = Scan::of(&db).read(usize::MAX)?.unwrap_or_default();
        let long_records = contents.iter().filter(|(_, value)| value.len() > CHUNK_BYTES);
        let chunk_counts =
            long_records.map(|(key, value)| (key.clone(), value.len().div_ceil(CHUNK_BYTES))).collect();
        Ok((Self { db, log: File::open(folder.join("db"))?, chunk_counts }, contents))
    }

    /// Begins to read every record. One that is written meanwhile may come out as any mix of old and new.
    pub fn scan(&self) -> Scan {
        Scan::of(&self.db)
    }

    /// Applies the writes as one, and returns when a power cut can no longer undo them.
    pub fn commit(&mut self, writes: impl IntoIterator<Item = (Vec<u8>, Option<Vec<u8>>)>) -> io::Result<()> {
        let mut batch = sled::Batch::default();
        for (key, value) in writes {
            let chunk_key = |index: usize| [&key[..], &(index as u32).to_be_bytes()].concat();
            let count = value.as_ref().map_or(0, |value| value.len().div_ceil(CHUNK_BYTES).max(1));
            let mut chunks = value.as_deref().unwrap_or_default().chunks(CHUNK_BYTES);
            for index in 0..count {
                batch.insert(chunk_key(index), chunks.next().unwrap_or_default());
            }
            for index in count..self.chunk_counts.remove(&key).unwrap_or(1) {
                batch.remove(chunk_key(index));
            }
            if count > 1 {
                self.chunk_counts.insert(key, count);
            }
        }
        self.db.apply_batch(batch)?;
        self.db.flush()?;
        self.log.sync_data()
    }
}

/// Puts records together from their chunks.
pub struct Scan {
    chunks: sled::Iter,
    contents: Contents,
}

impl Scan {
    fn of(db: &sled::Db) -> Self {
        Self { chunks: db.iter(), contents: Contents::new() }
    }

    /// Reads up to `count` chunks. If there were no more, it gives the records.
    pub fn read(&mut self, count: usize) -> io::Result<Option<Contents>> {
        for _ in 0..count {
            let Some((key, chunk)) = self.chunks.next().transpose()? else {
                return Ok(Some(mem::take(&mut self.contents)));
            };
            let (key, _index) =
                key.split_last_chunk::<4>().ok_or_else(|| io::Error::other("a key is damaged"))?;
            self.contents.entry(key.to_vec()).or_default().extend_from_slice(&chunk);
        }
        Ok(None)
    }
}

/// sled's lock can outlive its owner by a moment, while that process or its I/O threads wind down.
fn wait_for_last_owner(log: &Path) {
    for _ in 0..200 {
        if !File::open(log).is_ok_and(|file| file.try_lock().is_err()) {
            return;
        }
        thread::sleep(Duration::from_millis(5));
    }
}
