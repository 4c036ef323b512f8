//! The files that jobs ship, each named by its user and its SHA-256. Users share nothing, so that none can
//! learn what another has uploaded.

mod local;
mod shared;
#[cfg(test)]
mod tests;

use std::{io, sync::Arc, time::Duration};

use heddle_protocol::packages::is_digest;
use tokio::fs::File;

pub use self::local::{LocalPackages, Upload};
use self::shared::SharedPackages;
use crate::{
    core::PackageSet,
    depot::{Depot, ETCD_FILE_LIMIT, FileError},
};

#[derive(Clone)]
pub struct PackageStore {
    local: LocalPackages,
    /// With this, the local ones are only a cache.
    shared: Option<Arc<SharedPackages>>,
}

impl PackageStore {
    pub fn local(local: LocalPackages) -> Self {
        Self { local, shared: None }
    }

    /// `former` is where the cluster may have kept packages before it had this depot.
    pub fn shared(local: LocalPackages, depot: Arc<Depot>, former: Option<Depot>) -> Self {
        Self { shared: Some(SharedPackages::new(local.clone(), depot, former).into()), local }
    }

    /// Whether the data folder has room for new work.
    pub fn has_room(&self) -> bool {
        self.local.has_room()
    }

    /// Whether it is known which packages were asked about before this term.
    pub fn remembers_touches(&self) -> bool {
        self.shared.is_none()
    }

    pub fn is_in_etcd(&self) -> bool {
        self.shared.as_ref().is_some_and(|shared| shared.is_in_etcd())
    }

    /// Refuses an upload as soon as it has grown too large for where it is going.
    pub fn check_size(&self, size: u64) -> Result<(), FileError> {
        match self.is_in_etcd() && size > ETCD_FILE_LIMIT.0 {
            true => Err(FileError::TooLargeForEtcd(ETCD_FILE_LIMIT)),
            false => Ok(()),
        }
    }

    /// The packages that the user does not have. Those that they do are kept for a while longer.
    pub async fn find_missing(&self, user: &str, digests: Vec<String>) -> Result<Vec<String>, FileError> {
        match &self.shared {
            Some(shared) => shared.find_missing(user, digests).await,
            None => Ok(self.local.find_missing(user, digests).await?),
        }
    }

    pub async fn read(&self, user: &str, digest: &str) -> Result<File, FileError> {
        match &self.shared {
            Some(shared) if is_digest(digest) => shared.read(&(user.to_owned(), digest.to_owned())).await,
            _ => Ok(self.local.read(user, digest).await?),
        }
    }

    pub fn begin_upload(&self) -> io::Result<Upload> {
        self.local.begin_upload()
    }

    /// Puts an upload where it is safe, and gives its name.
    pub async fn keep(&self, user: &str, upload: Upload) -> Result<String, FileError> {
        let (digest, draft) = upload.finish().await?;
        match &self.shared {
            Some(shared) => shared.keep(&(user.to_owned(), digest.clone()), draft).await?,
            None => self.local.keep(user, &digest, draft).await?,
        }
        Ok(digest)
    }

    /// Sees that what is in use is where it belongs, and that nothing is left of uploads that were cut short.
    pub async fn tidy(&self, in_use: &PackageSet) -> Result<(), FileError> {
        match &self.shared {
            Some(shared) => shared.tidy(in_use).await,
            None => Ok(()),
        }
    }

    pub async fn list(&self) -> Result<PackageSet, FileError> {
        let mut packages = self.local.list().await?;
        if let Some(shared) = &self.shared {
            packages.append(&mut shared.list().await?);
        }
        Ok(packages)
    }

    /// Deletes those of the packages that have not been uploaded or asked about for `time`.
    pub async fn delete_untouched(&self, packages: PackageSet, time: Duration) -> Result<(), FileError> {
        match &self.shared {
            Some(shared) => shared.delete_untouched(packages, time).await,
            None => Ok(self.local.delete_untouched(packages, time).await?),
        }
    }
}
