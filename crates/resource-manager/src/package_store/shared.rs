//! Packages in a depot, as `packages/USER/SHA256`, with the data folder as their cache.
//!
//! A package counts as present only once it is in the depot. One that is found anywhere else, as after
//! `--shared` has been added, is copied there first.

use std::{
    collections::HashMap,
    fs::File,
    io::{self, Seek},
    sync::Arc,
    time::Duration,
};

use futures_util::{StreamExt, TryStreamExt, stream};
use heddle_protocol::{
    Clock,
    packages::{Hasher, is_digest},
    spec::check_name,
};
use parking_lot::Mutex;
use tempfile::NamedTempFile;
use tokio::{sync::Mutex as Turn, time::Instant};

use super::LocalPackages;
use crate::{
    blocking::blocking,
    core::PackageSet,
    depot::{Depot, FileError, Object, PACKAGES},
};

const LOOKUPS_AT_ONCE: usize = 8;
/// How long a cached package stays after its last use: as a rule, and when the disk is nearly full.
const CACHE_LIFE: Duration = Duration::from_hours(24);
const SHORT_CACHE_LIFE: Duration = Duration::from_mins(1);

/// A user and a digest.
type Package = (String, String);

pub struct SharedPackages {
    cache: LocalPackages,
    depot: Arc<Depot>,
    former: Option<Depot>,
    /// What has been learnt in this term. Nobody else changes the depot meanwhile.
    entries: Mutex<HashMap<Package, Arc<Entry>>>,
}

/// Whoever needs both turns takes `stored` first.
#[derive(Default)]
struct Entry {
    /// Held to find, add or delete the package, so that none is deleted for an age that it no longer has.
    stored: Turn<Stored>,
    /// Whether the cached copy has been checked. Held to fill the cache, once for all who wait.
    cached: Turn<bool>,
    /// Copies that turned out to be gone or damaged, so that an upload can replace them.
    spoilt: Mutex<Vec<Object>>,
}

#[derive(Default)]
struct Stored {
    object: Option<Object>,
    touched_at: Option<Instant>,
}

impl SharedPackages {
    pub fn new(cache: LocalPackages, depot: Arc<Depot>, former: Option<Depot>) -> Self {
        Self { cache, depot, former, entries: Mutex::default() }
    }

    pub fn is_in_etcd(&self) -> bool {
        self.depot.is_etcd()
    }

    pub async fn find_missing(&self, user: &str, digests: Vec<String>) -> Result<Vec<String>, FileError> {
        let lookups = stream::iter(digests).map(|digest| async move {
            let is_there = is_digest(&digest) && self.touch(&(user.to_owned(), digest.clone())).await?;
            Ok((!is_there).then_some(digest))
        });
        let missing: Result<Vec<_>, FileError> = lookups.buffered(LOOKUPS_AT_ONCE).try_collect().await;
        Ok(missing?.into_iter().flatten().collect())
    }

    pub async fn read(&self, package: &Package) -> Result<tokio::fs::File, FileError> {
        let entry = self.entry(package);
        let file = self.through_cache(package, &entry, self.depots()).await?;
        self.cache.find_missing(&package.0, vec![package.1.clone()]).await?;
        Ok(file.into())
    }

    pub async fn keep(&self, package: &Package, draft: NamedTempFile) -> Result<(), FileError> {
        let entry = self.entry(package);
        let mut stored = entry.stored.lock().await;
        if !self.look_up(package, &entry, &mut stored).await? {
            stored.object = Some(self.depot.put(&stem(package), draft.reopen()?).await?);
        }
        stored.touched_at = Some(Instant::now());
        let mut is_checked = entry.cached.lock().await;
        self.cache.keep(&package.0, &package.1, draft).await?;
        *is_checked = true;
        Ok(())
    }

    pub async fn list(&self) -> Result<PackageSet, FileError> {
        let mut packages = PackageSet::new();
        for depot in self.depots() {
            packages.extend(depot.list(PACKAGES).await?.iter().filter_map(package_of));
        }
        Ok(packages)
    }

    pub async fn delete_untouched(&self, packages: PackageSet, time: Duration) -> Result<(), FileError> {
        if packages.is_empty() {
            return Ok(());
        }
        // Listed once, since a folder must be read whole to find one name. A copy that comes later is not old.
        let (began, mut copies) = (Instant::now(), HashMap::<_, Vec<_>>::new());
        for depot in self.depots() {
            for copy in depot.list(PACKAGES).await? {
                copies.entry(copy.stem.clone()).or_default().push((depot, copy));
            }
        }
        for package in packages {
            let entry = self.entry(&package);
            let mut stored = entry.stored.lock().await;
            // However slow the depot is, one that has been named since they were chosen is not old.
            let time = time + began.elapsed();
            if stored.touched_at.is_some_and(|at| at.elapsed() <= time) {
                continue;
            }
            let mut cache_life = time;
            for (depot, copy) in copies.remove(&stem(&package)).unwrap_or_default() {
                if Clock::wall().since(copy.begun_at) > time {
                    (stored.object, cache_life) = (None, Duration::ZERO);
                    depot.delete(&copy).await?;
                }
            }
            self.cache.delete_untouched([package].into(), cache_life).await?;
        }
        Ok(())
    }

    pub async fn tidy(&self, in_use: &PackageSet) -> Result<(), FileError> {
        self.entries
            .lock()
            .retain(|package, entry| Arc::strong_count(entry) > 1 || entry.matters(package, in_use));
        for depot in self.depots() {
            depot.tidy().await?;
        }
        let mut safe = self.in_depot().await?;
        let left_behind = match &self.former {
            Some(former) => former.list(PACKAGES).await?,
            None => Vec::new(),
        };
        let cached = self.cache.list().await?;
        // Finished jobs' packages from a single resource manager's time would leave etcd no room for new ones.
        if !self.is_in_etcd() {
            let elsewhere = &cached | &left_behind.iter().filter_map(package_of).collect();
            for package in &(&elsewhere & in_use) - &safe {
                let entry = self.entry(&package);
                let mut stored = entry.stored.lock().await;
                stored.object = None;
                if self.secure(&package, &entry, &mut stored).await? {
                    safe.insert(package.clone());
                }
            }
        }
        if let Some(former) = &self.former {
            for moved in left_behind.iter().filter(|it| package_of(it).is_some_and(|it| safe.contains(&it))) {
                former.delete(moved).await?;
            }
        }
        let life = if self.cache.has_room() { CACHE_LIFE } else { SHORT_CACHE_LIFE };
        Ok(self.cache.delete_untouched(&cached & &safe, life).await?)
    }

    /// Whether there is such a package.
    async fn touch(&self, package: &Package) -> Result<bool, FileError> {
        let entry = self.entry(package);
        let mut stored = entry.stored.lock().await;
        let is_there = self.secure(package, &entry, &mut stored).await?;
        stored.touched_at = is_there.then(Instant::now);
        // Anyone may ask about any number of digests.
        let mut entries = self.entries.lock();
        if !is_there && Arc::strong_count(&entry) == 2 && entry.spoilt.lock().is_empty() {
            entries.remove(package);
        }
        Ok(is_there)
    }

    /// Has the package in the depot, if it is anywhere.
    async fn secure(&self, package: &Package, entry: &Entry, stored: &mut Stored) -> Result<bool, FileError> {
        if !self.look_up(package, entry, stored).await? {
            match self.through_cache(package, entry, Vec::from_iter(&self.former)).await {
                Ok(file) => stored.object = Some(self.depot.put(&stem(package), file).await?),
                Err(FileError::Missing | FileError::Damaged) => return Ok(false),
                Err(error) => return Err(error),
            }
        }
        Ok(true)
    }

    /// Whether the package is in the depot.
    async fn look_up(
        &self,
        package: &Package,
        entry: &Entry,
        stored: &mut Stored,
    ) -> Result<bool, FileError> {
        if stored.object.as_ref().is_none_or(|object| entry.is_spoilt(object)) {
            stored.object =
                self.depot.list(&stem(package)).await?.into_iter().rfind(|it| !entry.is_spoilt(it));
        }
        Ok(stored.object.is_some())
    }

    /// Opens a cached copy that matches its digest, fetching one from these depots if need be.
    async fn through_cache(
        &self,
        package: &Package,
        entry: &Entry,
        depots: Vec<&Depot>,
    ) -> Result<File, FileError> {
        let ((user, digest), mut is_checked) = (package, entry.cached.lock().await);
        if let Ok(file) = self.cache.read(user, digest).await {
            let file = file.into_std().await;
            if *is_checked || has_digest(&file, digest).await.unwrap_or(false) {
                *is_checked = true;
                return Ok(file);
            }
        }
        let mut failure = FileError::Missing;
        for depot in depots {
            for copy in depot.list_for_certain(&stem(package)).await?.into_iter().rev() {
                let fetched = match entry.is_spoilt(&copy) {
                    true => Err(FileError::Damaged),
                    false => self.fetch(depot, &copy, package).await,
                };
                match fetched {
                    Err(flaw @ (FileError::Missing | FileError::Damaged)) => {
                        entry.spoil(copy);
                        failure = flaw;
                    }
                    fetched => return fetched.inspect(|_| *is_checked = true),
                }
            }
        }
        self.depot.check_marker().await?;
        // Whatever was known of it is wrong. Whoever has this turn is finding that out.
        if let Ok(mut stored) = entry.stored.try_lock() {
            stored.object = None;
        }
        Err(failure)
    }

    async fn fetch(&self, depot: &Depot, copy: &Object, (user, digest): &Package) -> Result<File, FileError> {
        let draft = self.make_room(copy.size).await?;
        let file = draft.reopen()?;
        depot.get(copy, draft.reopen()?).await?;
        if !has_digest(&file, digest).await? {
            return Err(FileError::Damaged);
        }
        self.cache.keep(user, digest, draft).await?;
        Ok(file)
    }

    /// Gives a draft in the cache, at the cost of idle copies if need be.
    async fn make_room(&self, size: u64) -> Result<NamedTempFile, FileError> {
        if let Ok(draft) = self.cache.draft_of(size) {
            return Ok(draft);
        }
        let spare = &self.cache.list().await? & &self.in_depot().await?;
        self.cache.delete_untouched(spare, SHORT_CACHE_LIFE).await?;
        Ok(self.cache.draft_of(size)?)
    }

    /// The packages whose cached copies are not their only ones.
    async fn in_depot(&self) -> Result<PackageSet, FileError> {
        Ok(self.depot.list(PACKAGES).await?.iter().filter_map(package_of).collect())
    }

    fn depots(&self) -> Vec<&Depot> {
        [&*self.depot].into_iter().chain(&self.former).collect()
    }

    fn entry(&self, package: &Package) -> Arc<Entry> {
        self.entries.lock().entry(package.clone()).or_default().clone()
    }
}

impl Entry {
    fn is_spoilt(&self, copy: &Object) -> bool {
        self.spoilt.lock().contains(copy)
    }

    fn spoil(&self, copy: Object) {
        if !self.is_spoilt(&copy) {
            tracing::warn!(object = copy.name(), "a stored package is damaged");
            self.spoilt.lock().push(copy);
        }
    }

    /// Whether it is worth its memory.
    fn matters(&self, package: &Package, in_use: &PackageSet) -> bool {
        let is_known = |stored: &Stored| stored.object.is_some();
        in_use.contains(package) || self.stored.try_lock().is_ok_and(|stored| is_known(&stored))
    }
}

fn stem((user, digest): &Package) -> String {
    format!("{PACKAGES}{user}/{digest}")
}

fn package_of(object: &Object) -> Option<Package> {
    let (user, digest) = object.stem.strip_prefix(PACKAGES)?.split_once('/')?;
    (check_name(user).is_ok() && is_digest(digest)).then(|| (user.to_owned(), digest.to_owned()))
}

/// It leaves the file at its start.
async fn has_digest(file: &File, digest: &str) -> io::Result<bool> {
    let mut file = file.try_clone()?;
    let found = blocking(move || Hasher::digest_of(&file).and_then(|found| file.rewind().map(|()| found)));
    Ok(found.await? == digest)
}
