//! Durable state with group commit, on sled.
//!
//! A daemon reads everything once, when it opens its store, and from then on only writes. Batches
//! are queued without waiting for the disk. One thread applies whatever has queued up, syncs once,
//! and announces the number of the last batch that is safe.

mod disk;
mod snapshot;

use std::{
    collections::BTreeMap,
    io, mem,
    path::{Path, PathBuf},
    sync::Arc,
    thread,
};

use tokio::sync::{
    mpsc::{self, error::TryRecvError},
    watch,
};

pub use crate::snapshot::Snapshots;
use crate::{disk::Disk, snapshot::Copying};

/// Batches that may wait for the disk before their writer is made to wait too.
const QUEUE: usize = 4096;
/// A group stops growing here, so that the first of its batches is not kept waiting. One batch may be far
/// larger: sled frees no space in the middle of one, and what it frees at the end is reused after our sync.
const GROUP_BYTES: usize = 128 * 1024;
/// Below this much free space new work is refused, so that work in progress can still be recorded.
const RESERVE_BYTES: u64 = 64 << 20;

/// Every record in a store, by key. The empty key is the store's own.
pub type Contents = BTreeMap<Vec<u8>, Vec<u8>>;

/// Writes that reach the disk together or not at all.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    writes: BTreeMap<Vec<u8>, Option<Vec<u8>>>,
    bytes: usize,
}

impl Batch {
    /// Sets a record.
    pub fn put(&mut self, key: Vec<u8>, value: Vec<u8>) {
        self.bytes += key.len() + value.len();
        self.writes.insert(key, Some(value));
    }

    /// Removes a record.
    pub fn delete(&mut self, key: Vec<u8>) {
        self.bytes += key.len();
        self.writes.insert(key, None);
    }

    /// Whether there is nothing to write.
    pub fn is_empty(&self) -> bool {
        self.writes.is_empty()
    }

    /// Whether further writes should go in another batch.
    pub fn is_full(&self) -> bool {
        self.bytes >= GROUP_BYTES
    }

    /// Applies the writes to records in memory, as a store would to those on disk.
    pub fn apply_to(self, contents: &mut Contents) {
        for (key, value) in self.writes {
            match value {
                Some(value) => contents.insert(key, value),
                None => contents.remove(&key),
            };
        }
    }

    /// Adds writes that come after these.
    pub fn absorb(&mut self, later: Self) {
        self.bytes += later.bytes;
        self.writes.extend(later.writes);
    }
}

/// A store that cannot be used.
#[derive(Clone, Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error("cannot open the store in {}: {cause}", .folder.display())]
    Open { folder: PathBuf, cause: Arc<io::Error> },
    #[error(
        "the store in {} has format `{found}`, and this program reads `{expected}`\n\
         hint: the folder belongs to another daemon, or to a newer version of Heddle",
        .folder.display()
    )]
    Format { folder: PathBuf, found: String, expected: &'static str },
    #[error("cannot write to the store: {0}\nhint: check the disk, then start the daemon again")]
    Write(Arc<io::Error>),
    #[error("cannot read the store: {0}")]
    Read(Arc<io::Error>),
    #[error("the store is closed")]
    Closed,
}

/// What the store's thread is asked to do.
#[derive(Debug)]
enum Request {
    Write(u64, Batch),
    Snapshot(snapshot::Reply),
}

/// The writing end of a store.
#[derive(Debug)]
pub struct Store {
    queue: mpsc::Sender<Request>,
    durable: Durable,
}

/// Follows how far the writes have got.
#[derive(Clone, Debug)]
pub struct Durable(watch::Receiver<Result<u64, Error>>);

impl Store {
    /// Opens or creates the store in `folder`, which the caller must have locked. `format` names the
    /// kind and version of its records; a store that has another is refused.
    pub fn open(folder: &Path, format: &'static str) -> Result<(Self, Contents), Error> {
        Self::open_upgrading(folder, format, &[])
    }

    /// Like [`Self::open`], but also takes a store in one of the `earlier` formats. That becomes a store
    /// of `format` in the commit of the first batch, so a caller that cannot read it leaves it as it was.
    pub fn open_upgrading(
        folder: &Path,
        format: &'static str,
        earlier: &[&str],
    ) -> Result<(Self, Contents), Error> {
        let failed = |cause| Error::Open { folder: folder.to_owned(), cause: Arc::new(cause) };
        let (mut disk, mut contents) = Disk::open(folder).map_err(failed)?;
        let mut upgrade = Batch::default();
        match contents.remove(&Vec::new()) {
            Some(found) if found == format.as_bytes() => {}
            Some(found) if earlier.iter().any(|earlier| found == earlier.as_bytes()) => {
                upgrade.put(Vec::new(), format.into());
            }
            Some(found) => {
                let found = String::from_utf8_lossy(&found).into_owned();
                return Err(Error::Format { folder: folder.to_owned(), found, expected: format });
            }
            None => disk.commit([(Vec::new(), Some(format.into()))]).map_err(failed)?,
        }
        let (queue, batches) = mpsc::channel(QUEUE);
        let (announce, durable) = watch::channel(Ok(0));
        let writer = thread::Builder::new().name("store".into());
        writer.spawn(move || commit_groups(disk, upgrade, batches, &announce)).map_err(failed)?;
        Ok((Self { queue, durable: Durable(durable) }, contents))
    }

    /// Queues a batch. Its `number` must be larger than the last one's. Batches become durable in order.
    pub async fn write(&self, number: u64, batch: Batch) {
        // The writer stops only after an error, which `Durable` reports.
        let _ = self.queue.send(Request::Write(number, batch)).await;
    }

    /// A way to wait for batches.
    pub fn durable(&self) -> Durable {
        self.durable.clone()
    }

    /// A way to copy the store while it is written to.
    pub fn snapshots(&self) -> Snapshots {
        Snapshots(self.queue.downgrade())
    }

    /// Finishes the queued writes and lets go of the folder.
    pub async fn close(self) {
        let Self { queue, mut durable } = self;
        drop(queue);
        while durable.0.changed().await.is_ok() {}
    }
}

impl Durable {
    /// Waits until the batch with this number is on disk.
    pub async fn reached(&mut self, number: u64) -> Result<(), Error> {
        let state = self.0.wait_for(|state| state.as_ref().map_or(true, |&durable| durable >= number)).await;
        state.map_err(|_| Error::Closed)?.clone().map(drop)
    }

    /// Returns only if a write fails.
    pub async fn failed(&mut self) -> Error {
        self.reached(u64::MAX).await.err().unwrap_or(Error::Closed)
    }

    /// Waits for the next commit, and gives the number of its last batch.
    pub async fn advanced(&mut self) -> Result<u64, Error> {
        self.0.changed().await.map_err(|_| Error::Closed)?;
        self.0.borrow_and_update().clone()
    }
}

/// Whether the disk that holds `folder` has more free space than the reserve.
pub fn has_room(folder: &Path) -> bool {
    nix::sys::statvfs::statvfs(folder)
        .is_ok_and(|disk| disk.blocks_available().saturating_mul(disk.fragment_size()) > RESERVE_BYTES)
}

fn commit_groups(
    mut disk: Disk,
    mut upgrade: Batch,
    mut requests: mpsc::Receiver<Request>,
    announce: &watch::Sender<Result<u64, Error>>,
) {
    let mut copies = Vec::<Copying>::new();
    loop {
        // Snapshots go on while there is nothing to write.
        let mut next = match requests.try_recv() {
            Err(TryRecvError::Empty) if !copies.is_empty() => None,
            received => match received.ok().or_else(|| requests.blocking_recv()) {
                None => return,
                request => request,
            },
        };
        let (mut last, mut group) = (None, Batch::default());
        while let Some(request) = next {
            match request {
                Request::Write(number, batch) => {
                    group.absorb(batch);
                    last = Some(number);
                }
                Request::Snapshot(reply) => copies.push(Copying::new(disk.scan(), reply)),
            }
            next = (!group.is_full()).then(|| requests.try_recv().ok()).flatten();
        }
        if let Some(last) = last {
            group.absorb(mem::take(&mut upgrade));
            copies.iter_mut().for_each(|copy| copy.note(&group));
            let result =
                disk.commit(group.writes).map(|()| last).map_err(|cause| Error::Write(Arc::new(cause)));
            // A failed sync may have dropped pages, and a second try would wrongly succeed.
            let failed = result.is_err();
            announce.send_replace(result).ok();
            if failed {
                return;
            }
        }
        copies = copies.into_iter().filter_map(Copying::advance).collect();
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[tokio::test]
    async fn records_of_any_size_come_back_whole_and_make_no_blobs() {
        let folder = tempfile::tempdir().unwrap();
        let (mut rng, mut expected) = (fastrand::Rng::with_seed(1), Contents::new());
        for _ in 0..4 {
            let (store, contents) = Store::open(folder.path(), "test 1").unwrap();
            assert_eq!(contents, expected);
            for number in 1..=60 {
                // One key is a prefix of the next, to catch chunks that are taken for each other's.
                let key = vec![0; rng.usize(1..6)];
                let length = rng.choice([0, 1, 3999, 4000, 4001, 8000, 250_000]).unwrap();
                let mut batch = Batch::default();
                if rng.u8(..4) == 0 {
                    expected.remove(&key);
                    batch.delete(key);
                } else {
                    let value = vec![rng.u8(..); length];
                    expected.insert(key.clone(), value.clone());
                    batch.put(key, value);
                }
                store.write(number, batch).await;
            }
            store.durable().reached(60).await.unwrap();
            // sled never syncs the files in this folder.
            assert_eq!(fs::read_dir(folder.path().join("blobs")).unwrap().count(), 0);
            store.close().await;
        }
    }

    #[tokio::test]
    async fn another_format_is_refused_by_name() {
        let folder = tempfile::tempdir().unwrap();
        Store::open(folder.path(), "test 2").unwrap().0.close().await;
        let error = Store::open(folder.path(), "test 1").unwrap_err().to_string();
        assert!(error.contains("has format `test 2`, and this program reads `test 1`"), "{error}");
    }

    #[tokio::test]
    async fn an_earlier_format_is_raised_by_the_first_commit_and_not_before() {
        let folder = tempfile::tempdir().unwrap();
        let upgrade = || Store::open_upgrading(folder.path(), "test 2", &["test 1"]).unwrap().0;
        Store::open(folder.path(), "test 1").unwrap().0.close().await;
        upgrade().close().await;
        Store::open(folder.path(), "test 1").unwrap().0.close().await;

        let store = upgrade();
        store.write(1, Batch::default()).await;
        store.close().await;
        assert!(matches!(Store::open(folder.path(), "test 1"), Err(Error::Format { .. })));
        assert!(Store::open(folder.path(), "test 2").unwrap().1.is_empty());
    }

    #[tokio::test]
    async fn a_snapshot_cut_short_by_a_kill_does_not_block_opening() {
        let folder = tempfile::tempdir().unwrap();
        let (store, _) = Store::open(folder.path(), "test 1").unwrap();
        let mut batch = Batch::default();
        batch.put(b"key".into(), b"value".into());
        store.write(1, batch).await;
        store.close().await;
        fs::write(folder.path().join("snap.7FFFFFFFFFFFFFFF.generating"), "half a snapshot").unwrap();
        let (_, contents) = Store::open(folder.path(), "test 1").unwrap();
        assert_eq!(contents[&b"key"[..]], b"value");
    }
}
