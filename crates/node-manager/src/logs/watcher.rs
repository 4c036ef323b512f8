//! Tells those who follow a job's logs which files have grown.
//!
//! All followers share one inotify instance: a user may have few, and closing one takes milliseconds.

use std::{
    collections::{BTreeSet, HashMap},
    io, mem,
    os::fd::AsFd,
    path::Path,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor};
use tokio::{net::unix::pipe, sync::Notify};

use super::LogName;

pub struct Watcher {
    inotify: Inotify,
    followers: Mutex<HashMap<WatchDescriptor, Vec<Arc<Mailbox>>>>,
}

/// Which logs to look at.
#[derive(Debug)]
pub enum Changes {
    These(BTreeSet<LogName>),
    /// The kernel dropped events.
    Any,
}

/// Follows one folder until it is dropped.
pub struct Subscription {
    watcher: Arc<Watcher>,
    watch: WatchDescriptor,
    mailbox: Arc<Mailbox>,
}

/// Changes merge here while a follower is slow, so it takes bounded memory and delays no one.
#[derive(Default)]
struct Mailbox {
    changes: Mutex<Option<Changes>>,
    filled: Notify,
}

impl Watcher {
    pub fn start() -> io::Result<Arc<Self>> {
        let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)?;
        // Not a pipe, but this is tokio's one safe way to wait for any descriptor.
        let readiness = pipe::Receiver::from_owned_fd_unchecked(inotify.as_fd().try_clone_to_owned()?)?;
        let watcher = Arc::new(Self { inotify, followers: Mutex::default() });
        let dispatcher = watcher.clone();
        tokio::spawn(async move {
            while readiness.readable().await.is_ok() {
                let events = readiness.try_io(|| Ok(dispatcher.inotify.read_events()?)).unwrap_or_default();
                let followers = lock(&dispatcher.followers);
                for event in events {
                    if event.mask.contains(AddWatchFlags::IN_Q_OVERFLOW) {
                        followers.values().flatten().for_each(|mailbox| mailbox.post(None));
                    } else if let Some(name) = event.name.and_then(|name| name.to_str()?.parse().ok()) {
                        followers
                            .get(&event.wd)
                            .into_iter()
                            .flatten()
                            .for_each(|mailbox| mailbox.post(Some(name)));
                    }
                }
            }
        });
        Ok(watcher)
    }

    pub fn subscribe(self: &Arc<Self>, folder: &Path) -> io::Result<Subscription> {
        let mut followers = lock(&self.followers);
        // A master's log is moved in, having been started before its job.
        let watch = self.inotify.add_watch(folder, AddWatchFlags::IN_MODIFY | AddWatchFlags::IN_MOVED_TO)?;
        let mailbox = Arc::<Mailbox>::default();
        followers.entry(watch).or_default().push(mailbox.clone());
        Ok(Subscription { watcher: self.clone(), watch, mailbox })
    }
}

impl Mailbox {
    fn post(&self, name: Option<LogName>) {
        let mut changes = lock(&self.changes);
        match (changes.get_or_insert(Changes::These(BTreeSet::new())), name) {
            (Changes::These(names), Some(name)) => drop(names.insert(name)),
            (changes, _) => *changes = Changes::Any,
        }
        self.filled.notify_one();
    }
}

impl Subscription {
    /// Waits for changes. It is safe to cancel.
    pub async fn changes(&self) -> Changes {
        loop {
            if let Some(changes) = mem::take(&mut *lock(&self.mailbox.changes)) {
                return changes;
            }
            self.mailbox.filled.notified().await;
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut followers = lock(&self.watcher.followers);
        let others = followers.entry(self.watch).or_default();
        others.retain(|mailbox| !Arc::ptr_eq(mailbox, &self.mailbox));
        if others.is_empty() {
            followers.remove(&self.watch);
            let _ = self.watcher.inotify.rm_watch(self.watch);
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
