//! The store's thread: it commits groups of batches in order, and keeps each until it is on disk.
//!
//! After a failed commit it opens the store again, from the disk and not from Linux's cache of it, and writes
//! the same group. That does no harm if the first try got through, since a batch only sets and removes.

use std::{mem, sync::Arc, time::Duration};

use tokio::sync::watch;

use crate::{
    Batch, Contents, Error, Progress,
    disk::{Disk, Extent, Site},
    engine,
    guard::{Guard, Wedged},
    progress,
    queue::{Queue, Request},
    snapshot::Copying,
};

/// How long a disk that has failed is left alone.
pub const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// A disk that takes this many seconds over one commit is in trouble.
pub const STALL_SECONDS: u64 = 10;

/// A store that is open, and the thread on which it is used.
pub struct Opened {
    guard: Guard,
    files: Files,
}

struct Files {
    disk: Disk,
    copies: Vec<Copying>,
}

pub struct Writer {
    site: Site,
    /// Absent after a failure.
    opened: Option<Opened>,
    /// As of the last commit that succeeded, or the last opening.
    extent: Extent,
    queue: Arc<Queue>,
    progress: watch::Sender<Progress>,
}

impl Opened {
    pub fn open(site: &Site) -> Result<(Self, Contents), Error> {
        let (guard, theirs) =
            (Guard::start().map_err(|cause| Error::opening(&site.folder, cause))?, site.clone());
        let opened = guard.run(site.log_bytes(), || Disk::open(theirs), drop);
        let (disk, contents) = opened.map_err(|wedged| Error::damaged(&site.folder, wedged))??;
        Ok((Self { guard, files: Files { disk, copies: Vec::new() } }, contents))
    }
}

impl Writer {
    pub fn new(site: Site, opened: Opened, queue: Arc<Queue>, progress: watch::Sender<Progress>) -> Self {
        Self { site, extent: opened.files.disk.extent(), opened: Some(opened), queue, progress }
    }

    /// Runs until the queue is closed, and is either empty or cannot be written.
    pub fn run(mut self) {
        loop {
            // Snapshots go on while there is nothing to write.
            let is_copying = self.opened.as_ref().is_some_and(|opened| !opened.files.copies.is_empty());
            match if is_copying { self.queue.try_pop() } else { self.queue.pop() } {
                Some(Request::Write(number, group)) => {
                    if !self.store(number, &Arc::new(group)) {
                        break;
                    }
                }
                Some(Request::Snapshot(reply)) => {
                    self.opened = self.opened.take().or_else(|| self.reopen().ok());
                    self.read(|files| files.copies.push(Copying::new(files.disk.scan(), reply)));
                }
                None if is_copying => {}
                None => break,
            }
            if is_copying {
                self.read(|Files { copies, .. }| {
                    *copies = mem::take(copies).into_iter().filter_map(Copying::advance).collect();
                });
            }
        }
        if let Some(Opened { guard, files }) = self.opened {
            let _ = guard.run(0, || drop(files), drop);
        }
    }

    /// Tries until the group is on disk. False if the store was closed first.
    fn store(&mut self, number: u64, group: &Arc<Batch>) -> bool {
        let mut tried = self.commit(group);
        while let Err(trouble) = &tried {
            progress::report_trouble(&self.progress, trouble);
            if !self.queue.stays_open_for(RETRY_PAUSE) {
                return false;
            }
            if trouble.may_pass() || matches!(trouble, Error::Open { .. }) {
                tried = self.commit(group);
            }
        }
        progress::report_commit(&self.progress, number);
        true
    }

    fn commit(&mut self, group: &Arc<Batch>) -> Result<(), Error> {
        if self.opened.is_none() {
            self.opened = Some(self.reopen()?);
        }
        let (bytes, group) = (group.size(), group.clone());
        self.extent = self.guarded(bytes, move |files| {
            if let Err(no_room) = files.disk.make_room(bytes) {
                return Ok(Err(no_room));
            }
            files.disk.commit(&group)?;
            files.copies.iter_mut().for_each(|copy| copy.note(&group));
            Ok(Ok(files.disk.extent()))
        })??;
        Ok(())
    }

    /// If it fails, the snapshots are dropped, which tells those who wait for them.
    fn read(&mut self, work: impl FnOnce(&mut Files) + Send + 'static) {
        let _ = self.guarded(0, |files| {
            work(files);
            Ok(())
        });
        // No commit is waiting to end a stall that this reported.
        self.progress.send_if_modified(|progress| progress.trouble.take().is_some());
    }

    /// Does work on the guard's thread. If it fails, the files are closed.
    fn guarded<T: Send + 'static>(
        &mut self,
        bytes: u64,
        work: impl FnOnce(&mut Files) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let Opened { guard, mut files } = self.opened.take().ok_or(Error::Closed)?;
        let sled = files.disk.engine();
        let report_stall = |seconds| {
            if seconds >= STALL_SECONDS {
                progress::report_trouble(&self.progress, &Error::Stalled);
            }
        };
        let done = guard.run(bytes, move || work(&mut files).map(|value| (value, files)), report_stall);
        let done = done.unwrap_or_else(|wedged| {
            if let Wedged::Panicked(_) = wedged {
                // Its thread may hold a lock that all of sled shares, so only a new process can write again.
                tracing::error!("{wedged}");
                std::process::abort();
            }
            sled.upgrade().inspect(|sled| sled.unplug());
            // Its commit may have got through, marker and all, so none of the log can be cut off.
            self.extent.log_bytes = u64::MAX;
            Err(Error::writing(std::io::Error::other(wedged)))
        });
        // At once too, in case we are restarted before we try again.
        let (value, files) = done.inspect_err(|_| engine::drop_cached_pages(&self.site.folder))?;
        self.opened = Some(Opened { guard, files });
        Ok(value)
    }

    fn reopen(&mut self) -> Result<Opened, Error> {
        let folder = &self.site.folder;
        // It also fails if the disk has been unmounted, when opening would make a new store.
        engine::cut_log(folder, self.extent.log_bytes).map_err(|cause| Error::opening(folder, cause))?;
        engine::drop_cached_pages(folder);
        let (opened, _) = Opened::open(&self.site)?;
        let extent = opened.files.disk.extent();
        if extent.commits < self.extent.commits {
            return Err(Error::damaged(folder, "it has lost its last commits"));
        }
        self.extent = extent;
        Ok(opened)
    }
}
