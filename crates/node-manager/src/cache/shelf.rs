//! The cache's entries on disk. Each appears and goes by one rename, so none is ever seen in part.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    sync::Arc,
    thread,
    time::SystemTime,
};

use heddle_protocol::{files::create_private_dir, units::Size};
use parking_lot::Mutex;

use super::ledger::Ledger;
use crate::removal::remove_tree;

/// In an entry's folder.
const CONTENT: &str = "content";
const SIZE: &str = "size";

pub struct Shelf {
    entries: PathBuf,
    /// What is on its way in or out.
    scratch: PathBuf,
    pub limit: Size,
    /// Held across each rename, so that it agrees with the disk.
    ledger: Mutex<Ledger>,
}

/// A pin on an entry.
pub struct Entry {
    shelf: Arc<Shelf>,
    pub key: String,
    pub size: u64,
}

/// An entry in the making. Dropping it leaves nothing behind.
pub struct Draft(PathBuf);

impl Shelf {
    pub fn open(folder: &Path, limit: Size) -> io::Result<Arc<Self>> {
        // Entries are never synced, so only those made since the machine started are known to be whole.
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
        let (boots, scratch) = (folder.join("entries"), folder.join("scratch"));
        let entries = boots.join(boot.trim());
        [&entries, &scratch].into_iter().try_for_each(|folder| create_private_dir(folder))?;
        let mut rubbish = [children(&boots)?, children(&scratch)?].concat();
        rubbish.retain(|folder| *folder != entries);
        thread::spawn(move || rubbish.iter().for_each(|folder| discard(folder)));

        let (mut found, mut ledger) = (children(&entries)?, Ledger::default());
        found.sort_by_cached_key(|entry| entry.metadata().and_then(|entry| entry.modified()).ok());
        for entry in found {
            match fs::read_to_string(entry.join(SIZE)).ok().and_then(|size| size.parse().ok()) {
                Some(size) => ledger.add(&entry.file_name().unwrap_or_default().to_string_lossy(), size),
                None => discard(&entry),
            }
        }
        Ok(Arc::new(Self { entries, scratch, limit, ledger: Mutex::new(ledger) }))
    }

    pub fn find(self: &Arc<Self>, key: &str) -> Option<Arc<Entry>> {
        let size = self.ledger.lock().pin(key)?;
        let entry = Arc::new(Entry { shelf: self.clone(), key: key.to_owned(), size });
        // An operator short of disk may have deleted it.
        entry.content().exists().then_some(entry)
    }

    pub fn bytes(&self) -> u64 {
        self.ledger.lock().total
    }

    pub fn draft(&self) -> io::Result<Draft> {
        let folder = self.scratch_name();
        create_private_dir(&folder).map(|()| Draft(folder))
    }

    /// Makes a draft the entry for `key`, unless another got there first. It blocks.
    pub fn admit(self: &Arc<Self>, key: &str, draft: Draft, size: u64) -> io::Result<Arc<Entry>> {
        fs::write(draft.0.join(SIZE), size.to_string())?;
        create_private_dir(&self.entries)?;
        let (place, mut ledger) = (self.entries.join(key), self.ledger.lock());
        if !place.exists() {
            fs::rename(&draft.0, place)?;
        }
        ledger.add(key, size);
        ledger.pin(key);
        drop(ledger);
        self.trim();
        Ok(Arc::new(Entry { shelf: self.clone(), key: key.to_owned(), size }))
    }

    /// Deletes idle entries until the rest fit. It blocks.
    pub fn trim(&self) {
        while let Some(evicted) = self.evict() {
            discard(&evicted);
        }
    }

    fn evict(&self) -> Option<PathBuf> {
        let mut ledger = self.ledger.lock();
        let (key, aside) = (ledger.evict(self.limit.0)?, self.scratch_name());
        if let Err(error) = fs::rename(self.entries.join(&key), &aside) {
            tracing::warn!(key, %error, "cannot evict an entry of the cache");
        }
        Some(aside)
    }

    fn scratch_name(&self) -> PathBuf {
        self.scratch.join(uuid::Uuid::new_v4().to_string())
    }
}

impl Entry {
    pub fn content(&self) -> PathBuf {
        self.shelf.entries.join(&self.key).join(CONTENT)
    }

    /// Lets the order of eviction outlive a restart.
    pub fn note_use(&self) -> io::Result<()> {
        File::open(self.shelf.entries.join(&self.key))?.set_modified(SystemTime::now())
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.shelf.ledger.lock().unpin(&self.key);
    }
}

impl Draft {
    /// Where to make the file or folder that the entry is to hold.
    pub fn content(&self) -> PathBuf {
        self.0.join(CONTENT)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        discard(&self.0);
    }
}

fn children(folder: &Path) -> io::Result<Vec<PathBuf>> {
    fs::read_dir(folder)?.map(|child| Ok(child?.path())).collect()
}

fn discard(folder: &Path) {
    if let Err(error) = remove_tree(folder) {
        tracing::warn!(folder = %folder.display(), %error, "cannot delete part of the cache");
    }
}
