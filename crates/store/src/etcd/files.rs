//! Values that are kept beside the records, and are read only when they are wanted.

use super::{
    Etcd,
    client::starting_with,
    wire::{RangeRequest, RequestOp},
};
use crate::Error;

const FILES: &str = "files/";
const PAGE_OF_KEYS: i64 = 4096;

/// Any daemon can read them, and the one that leads can change them.
#[derive(Clone)]
pub struct Files(Etcd);

impl Etcd {
    /// The files of this store.
    pub fn files(&self) -> Files {
        Files(self.clone())
    }
}

impl Files {
    /// The most bytes in one value.
    pub const VALUE_LIMIT: usize = 512 * 1024;

    /// One value.
    pub async fn get(&self, key: &str) -> Result<Option<Vec<u8>>, Error> {
        Ok(self.0.0.get(self.key(key), 0).await?.0.map(|found| found.value))
    }

    /// The keys that start with `prefix`, in order.
    pub async fn keys(&self, prefix: &str) -> Result<Vec<String>, Error> {
        let request = RangeRequest::over(starting_with(self.key(prefix)), PAGE_OF_KEYS, 0);
        let (start, mut keys) = (self.key("").len(), Vec::new());
        let scan = self.0.0.scan(RangeRequest { keys_only: true, ..request }, |found| {
            keys.push(String::from_utf8_lossy(&found.key[start..]).into_owned());
            Ok(())
        });
        scan.await?;
        Ok(keys)
    }

    /// Sets a value. If this fails, it may have been set.
    pub async fn put(&self, key: &str, value: Vec<u8>) -> Result<(), Error> {
        self.change(RequestOp::put(self.key(key), value, 0)).await
    }

    /// Removes every key that starts with `prefix`.
    pub async fn delete(&self, prefix: &str) -> Result<(), Error> {
        self.change(RequestOp::delete(starting_with(self.key(prefix)))).await
    }

    async fn change(&self, change: RequestOp) -> Result<(), Error> {
        let term = self.0.0.term.lock().clone().ok_or_else(|| Error::NotLeading("it is a standby".into()))?;
        self.0.write(&term, None, vec![change]).await.map(drop)
    }

    fn key(&self, name: &str) -> Vec<u8> {
        self.0.key(&format!("{FILES}{name}"))
    }
}
