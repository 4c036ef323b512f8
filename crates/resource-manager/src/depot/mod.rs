//! A place for files that every resource manager can reach: a folder, an S3 bucket, or etcd.
//!
//! A file is stored as an *object*, in *pieces* whose keys say which bytes they hold, and of how many. So a
//! listing shows whether an object is whole, and no back end needs more than to put one small value.
//!
//! No object's name is ever used twice. A folder or a bucket cannot refuse a deposed leader, so an object is
//! first *doomed* in etcd, which can. A successor takes a doomed object for gone, and so loses nothing to a
//! late delete.

mod backend;
mod bucket;
mod error;
mod folder;
mod listing;
mod location;
mod marker;
mod object;
#[cfg(test)]
pub mod tests;

use std::{collections::BTreeSet, fs::File, os::unix::fs::FileExt, sync::Arc, time::Duration};

use futures_util::{TryStreamExt, stream};
use heddle_protocol::{Clock, units::Size};
use heddle_store::etcd;
use parking_lot::Mutex;
use tokio::sync::{OnceCell, Semaphore};

pub use self::{
    backend::Backend,
    error::FileError,
    location::Location,
    marker::{Marker, SharedPlace},
    object::Object,
};
use crate::blocking::blocking;

/// How stems start. Whatever else is in a place is not ours.
pub const PACKAGES: &str = "packages/";
pub const LOGS: &str = "logs/";
/// What etcd may hold in one file, and in all. Its own quota of 2 GiB has to cover history as well.
pub const ETCD_FILE_LIMIT: Size = Size::mib(64);
const ETCD_TOTAL_LIMIT: Size = Size::mib(256);
/// What a file counts as at least, which bounds their number.
const ETCD_LEAST_SIZE: u64 = 16 * 1024;
/// By then, whoever began an object has finished it or has long been deposed.
const ABANDONED_AFTER: Duration = Duration::from_hours(24);
const DOOMED: &str = "doomed/";

/// One leader's use of a place, for one term.
pub struct Depot {
    backend: Backend,
    /// What must be found there. etcd needs none.
    marker: Option<Marker>,
    /// Where objects are doomed, if there can be a successor and the back end would not refuse us.
    fence: Option<Backend>,
    /// The names of objects that may vanish at any time. Those of earlier terms are read on first use.
    doomed: OnceCell<Mutex<BTreeSet<String>>>,
    /// One for each piece that may be in memory.
    transfers: Semaphore,
    /// At least what etcd holds, if that has been counted. It is held while a file goes in.
    etcd_bytes: tokio::sync::Mutex<Option<u64>>,
}

impl Depot {
    pub fn shared(place: &SharedPlace, marker: Marker, fence: Option<etcd::Files>) -> Self {
        Self::new(place.backend.clone(), Some(marker), fence.map(Backend::Etcd))
    }

    pub fn in_etcd(files: etcd::Files) -> Self {
        Self::new(Backend::Etcd(files), None, None)
    }

    fn new(backend: Backend, marker: Option<Marker>, fence: Option<Backend>) -> Self {
        let transfers = Semaphore::new(backend.pieces_at_once());
        Self { backend, marker, fence, doomed: OnceCell::new(), transfers, etcd_bytes: Default::default() }
    }

    pub fn is_etcd(&self) -> bool {
        matches!(self.backend, Backend::Etcd(_))
    }

    /// The whole objects whose stems start with `prefix`. Those of one stem come oldest first.
    pub async fn list(&self, prefix: &str) -> Result<Vec<Object>, FileError> {
        // Taken first, since a name is forgotten once its object is gone.
        let doomed = self.doomed().await?.lock().clone();
        let mut objects = self.list_all(prefix).await?;
        objects.retain(|object| object.is_whole() && !doomed.contains(&object.name()));
        Ok(objects)
    }

    /// The same, for a caller that takes what is not listed for lost. A mount can come or go meanwhile.
    pub async fn list_for_certain(&self, prefix: &str) -> Result<Vec<Object>, FileError> {
        self.check_marker().await?;
        let objects = self.list(prefix).await?;
        self.check_marker().await.map(|()| objects)
    }

    /// Stores a file as a new object, durably.
    pub async fn put(&self, stem: &str, file: File) -> Result<Object, FileError> {
        let (size, file) = (file.metadata()?.len(), Arc::new(file));
        let _room = if self.is_etcd() { Some(self.make_room_in_etcd(size).await?) } else { None };
        self.check_marker().await?;
        let object = Object::plan(stem, Clock::wall(), size, self.backend.piece_size());
        self.for_each_piece(&object, |key, start, length| {
            let file = file.clone();
            async move {
                let mut bytes = vec![0; length];
                let bytes = blocking(move || file.read_exact_at(&mut bytes, start).map(|()| bytes)).await?;
                self.backend.put(&key, bytes).await
            }
        })
        .await?;
        Ok(object)
    }

    /// Writes an object's content to a file.
    pub async fn get(&self, object: &Object, file: File) -> Result<(), FileError> {
        let file = Arc::new(file);
        self.for_each_piece(object, |key, start, length| {
            let file = file.clone();
            async move {
                match self.backend.get(&key, length).await? {
                    Some(bytes) if bytes.len() == length => {
                        Ok(blocking(move || file.write_all_at(&bytes, start)).await?)
                    }
                    Some(_) => Err(FileError::Damaged),
                    None => self.check_marker().await.and(Err(FileError::Missing)),
                }
            }
        })
        .await
    }

    /// Whatever the outcome, the object is listed no more in this term.
    pub async fn delete(&self, object: &Object) -> Result<(), FileError> {
        let name = object.name();
        self.doomed().await?.lock().insert(name.clone());
        self.check_marker().await?;
        if let Some(fence) = &self.fence {
            fence.put(&format!("{DOOMED}{name}"), Vec::new()).await?;
        }
        self.backend.delete(object).await?;
        self.forget_doomed(&name).await
    }

    /// Deletes what was left half written, or half deleted.
    pub async fn tidy(&self) -> Result<(), FileError> {
        if self.is_etcd() {
            let mut bytes = self.etcd_bytes.lock().await;
            *bytes = Some(self.delete_remains(Duration::ZERO).await?);
            return Ok(());
        }
        self.delete_remains(ABANDONED_AFTER).await.map(drop)
    }

    /// Gives the size of what is left, as etcd's limit counts it.
    async fn delete_remains(&self, abandoned_after: Duration) -> Result<u64, FileError> {
        self.check_marker().await?;
        let (mut doomed, mut bytes) = (self.doomed().await?.lock().clone(), 0u64);
        for object in [self.list_all(PACKAGES).await?, self.list_all(LOGS).await?].concat() {
            let is_abandoned = !object.is_whole() && Clock::wall().since(object.begun_at) >= abandoned_after;
            if doomed.remove(&object.name()) || is_abandoned {
                self.delete(&object).await?;
            } else {
                bytes = bytes.saturating_add(object.size.max(ETCD_LEAST_SIZE));
            }
        }
        for gone in doomed {
            self.forget_doomed(&gone).await?;
        }
        Ok(bytes)
    }

    /// One file goes into etcd at a time, so whatever is not whole meanwhile has been abandoned.
    async fn make_room_in_etcd(&self, size: u64) -> Result<impl Drop, FileError> {
        if size > ETCD_FILE_LIMIT.0 {
            return Err(FileError::TooLargeForEtcd(ETCD_FILE_LIMIT));
        }
        let mut bytes = self.etcd_bytes.lock().await;
        let with_it = |bytes: u64| {
            Some(bytes.saturating_add(size.max(ETCD_LEAST_SIZE))).filter(|&sum| sum <= ETCD_TOTAL_LIMIT.0)
        };
        *bytes = match bytes.and_then(with_it) {
            None => with_it(self.delete_remains(Duration::ZERO).await?),
            sum => sum,
        };
        if bytes.is_some() { Ok(bytes) } else { Err(FileError::NoRoomInEtcd(ETCD_TOTAL_LIMIT)) }
    }

    async fn list_all(&self, prefix: &str) -> Result<Vec<Object>, FileError> {
        Ok(Object::gather(self.backend.keys(prefix).await?))
    }

    /// `transfer` is given each piece's key, start and length.
    async fn for_each_piece<F: Future<Output = Result<(), FileError>>>(
        &self,
        object: &Object,
        transfer: impl Fn(String, u64, usize) -> F,
    ) -> Result<(), FileError> {
        let transfer = &transfer;
        stream::iter(object.pieces().into_iter().map(Ok))
            .try_for_each_concurrent(self.backend.pieces_at_once(), |(key, range)| async move {
                let _turn = self.transfers.acquire().await;
                transfer(key, range.start, (range.end - range.start) as usize).await
            })
            .await
    }

    /// A folder that is no longer mounted looks empty, and takes files that nobody else will see.
    pub async fn check_marker(&self) -> Result<(), FileError> {
        match &self.marker {
            Some(marker) if Marker::read(&self.backend).await?.as_ref() != Some(marker) => {
                Err(FileError::OutOfReach {
                    place: self.backend.to_string(),
                    cause: format!("its file `{}` is missing, or has changed", Marker::KEY),
                })
            }
            _ => Ok(()),
        }
    }

    async fn doomed(&self) -> Result<&Mutex<BTreeSet<String>>, FileError> {
        let read = || async {
            let Some(fence) = &self.fence else { return Ok(Mutex::default()) };
            let keys = fence.keys(DOOMED).await?;
            Ok(Mutex::new(
                keys.iter().filter_map(|key| key.strip_prefix(DOOMED)).map(str::to_owned).collect(),
            ))
        };
        self.doomed.get_or_try_init(read).await
    }

    async fn forget_doomed(&self, name: &str) -> Result<(), FileError> {
        if let Some(fence) = &self.fence {
            fence.delete_key(&format!("{DOOMED}{name}")).await?;
        }
        self.doomed().await?.lock().remove(name);
        Ok(())
    }
}
