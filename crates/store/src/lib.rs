//! Durable state with group commit, on sled or on [etcd].
//!
//! A daemon reads everything once, when it opens its store, and from then on only writes. Batches
//! are queued without waiting for the disk. One thread applies whatever has queued up, syncs once,
//! and announces the number of the last batch that is safe.
//!
//! A store that opens has all that it ever acknowledged. To its owner, a disk that is full or failing
//! is only a slow one: no batch is dropped, and [`Durable`] says what the trouble is.

mod batch;
mod disk;
mod engine;
mod error;
pub mod etcd;
mod guard;
mod layout;
mod marker;
mod progress;
mod queue;
mod reserve;
mod snapshot;
#[cfg(test)]
mod tests;
mod writer;

use std::{path::Path, sync::Arc, thread};

use tokio::sync::watch;

pub use crate::{
    batch::{Batch, Contents},
    error::{Error, Remains},
    progress::{Durable, Progress},
    reserve::{has_room, has_room_after},
    snapshot::Snapshots,
};
use crate::{
    disk::Site,
    queue::{Queue, Request},
    writer::{Opened, RETRY_PAUSE, Writer},
};

/// The writing end of a store.
#[derive(Debug)]
pub struct Store {
    queue: Arc<Queue>,
    durable: Durable,
    /// On etcd, that in which it was opened.
    term: Option<etcd::Term>,
}

impl Store {
    /// Opens or creates the store in `folder`, which the caller must have locked. `format` names the
    /// kind and version of its records; a store that has another is refused, and is not touched.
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
        let earlier_formats = earlier.iter().map(|&format| format.to_owned()).collect();
        let site = Site { folder: folder.to_owned(), format, earlier_formats };
        let (opened, contents) = Opened::open(&site)?;
        let (queue, (progress, durable)) = (Arc::<Queue>::default(), watch::channel(Progress::default()));
        let writer = Writer::new(site, opened, queue.clone(), progress);
        let started = thread::Builder::new().name("store".into()).spawn(|| writer.run());
        started.map_err(|cause| Error::opening(folder, cause))?;
        Ok((Self { queue, durable: Durable(durable), term: None }, contents))
    }

    /// Like [`Self::open_upgrading`], but waits for a disk that is full or failing.
    pub async fn open_patiently(
        folder: &Path,
        format: &'static str,
        earlier: &[&str],
    ) -> Result<(Self, Contents), Error> {
        let mut said = String::new();
        loop {
            match Self::open_upgrading(folder, format, earlier) {
                Err(trouble) if trouble.may_pass() && trouble.to_string() == said => {}
                Err(trouble) if trouble.may_pass() => {
                    said = trouble.to_string();
                    tracing::error!("{said}; waiting for the disk");
                }
                opened => return opened,
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    /// Queues a batch. Its `number` must be larger than the last one's. Batches become durable in order.
    pub fn enqueue(&self, number: u64, batch: Batch) {
        self.queue.push(Request::Write(number, batch));
    }

    /// Whether its owner may act on what it has read. Once that is false, the store is [lost](Self::lost).
    pub fn is_ours(&self) -> bool {
        self.term.as_ref().is_none_or(etcd::Term::holds)
    }

    /// Waits until another may have taken the store over, which on sled is never. On etcd, that is
    /// allowed to happen if the task that awaits this is stuck for some seconds.
    pub async fn lost(&self) -> Error {
        match &self.term {
            Some(term) => term.attend().await,
            None => std::future::pending().await,
        }
    }

    /// A way to wait for batches.
    pub fn durable(&self) -> Durable {
        self.durable.clone()
    }

    /// A way to copy the store while it is written to.
    pub fn snapshots(&self) -> Snapshots {
        Snapshots { queue: Arc::downgrade(&self.queue), durable: self.durable() }
    }

    /// Finishes the queued writes and lets go of the folder. It does not wait for a disk that is in trouble.
    pub async fn close(mut self) {
        self.queue.close();
        self.durable.troubled().await;
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.queue.close();
    }
}
