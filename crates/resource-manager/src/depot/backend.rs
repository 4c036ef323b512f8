//! The three kinds of place, as stores of small values. A value appears whole and durable, or not at all.

use std::{fmt, sync::Arc};

use futures_util::{TryStreamExt, stream};
use heddle_store::etcd;
use tokio::time::{Instant, sleep};

use super::{FileError, Location, Object, bucket::Bucket, folder::Folder, object::PIECE_LIMIT};

#[derive(Clone)]
pub enum Backend {
    Folder(Folder),
    Bucket(Arc<Bucket>),
    Etcd(etcd::Files),
}

impl Backend {
    /// It does not yet reach for the place.
    pub fn at(location: &Location) -> anyhow::Result<Self> {
        Ok(match location {
            Location::Folder(path) => Self::Folder(Folder::new(std::path::absolute(path)?)),
            Location::Bucket { name, prefix } => Self::Bucket(Bucket::from_environment(name, prefix)?.into()),
        })
    }

    pub(super) fn piece_size(&self) -> usize {
        match self {
            Self::Folder(_) | Self::Bucket(_) => PIECE_LIMIT as usize,
            // A commit, or a renewal of the lead, may have to wait for one.
            Self::Etcd(_) => etcd::Files::VALUE_LIMIT / 2,
        }
    }

    pub(super) fn pieces_at_once(&self) -> usize {
        match self {
            Self::Folder(_) | Self::Bucket(_) => 4,
            Self::Etcd(_) => 1,
        }
    }

    pub(super) async fn put(&self, key: &str, value: Vec<u8>) -> Result<(), FileError> {
        match self {
            Self::Folder(folder) => folder.put(key, value).await,
            Self::Bucket(bucket) => bucket.put(key, value).await,
            Self::Etcd(files) => {
                let began = Instant::now();
                files.put(key, value).await?;
                // However slow etcd is, the cluster's own writes have it for half of the time.
                sleep(began.elapsed()).await;
                Ok(())
            }
        }
    }

    /// Of a value that is longer than `limit`, it may give only a little more than that.
    pub(super) async fn get(&self, key: &str, limit: usize) -> Result<Option<Vec<u8>>, FileError> {
        match self {
            Self::Folder(folder) => folder.get(key, limit).await,
            Self::Bucket(bucket) => bucket.get(key, limit).await,
            Self::Etcd(files) => Ok(files.get(key).await?),
        }
    }

    pub(super) async fn keys(&self, prefix: &str) -> Result<Vec<String>, FileError> {
        match self {
            Self::Folder(folder) => folder.keys(prefix).await,
            Self::Bucket(bucket) => bucket.keys(prefix).await,
            Self::Etcd(files) => Ok(files.keys(prefix).await?),
        }
    }

    pub(super) async fn delete(&self, object: &Object) -> Result<(), FileError> {
        let keys = if matches!(self, Self::Etcd(_)) { vec![object.name()] } else { object.keys() };
        stream::iter(keys.into_iter().map(Ok))
            .try_for_each_concurrent(self.pieces_at_once(), |key| async move { self.delete_key(&key).await })
            .await
    }

    /// In etcd, it deletes every key that starts so.
    pub(super) async fn delete_key(&self, key: &str) -> Result<(), FileError> {
        match self {
            Self::Folder(folder) => folder.delete(key).await,
            Self::Bucket(bucket) => bucket.delete(key).await,
            Self::Etcd(files) => Ok(files.delete(key).await?),
        }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(folder) => folder.fmt(formatter),
            Self::Bucket(bucket) => bucket.fmt(formatter),
            Self::Etcd(_) => formatter.write_str("etcd"),
        }
    }
}
