//! The files that jobs ship, kept as `USER/SHA256`. Users share nothing, so that none can learn
//! what another has uploaded.

use std::{
    collections::BTreeSet,
    fs, io,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use heddle_protocol::{
    files::create_private_dir,
    packages::{Hasher, is_digest},
};
use tempfile::TempPath;
use tokio::{fs::File, io::AsyncWriteExt};

/// A package that was uploaded or asked about this recently may be about to be named by a job.
const UNCLAIMED_LIFE: Duration = Duration::from_secs(24 * 3600);
/// No user's name starts with a dot.
const UPLOADS: &str = ".uploads";

#[derive(Clone)]
pub struct PackageStore {
    folder: PathBuf,
}

/// A package on its way in. Dropping it leaves nothing behind.
pub struct Upload {
    file: File,
    path: TempPath,
    hasher: Hasher,
}

impl PackageStore {
    pub fn open(folder: PathBuf) -> io::Result<Self> {
        create_private_dir(&folder.join(UPLOADS))?;
        for unfinished in fs::read_dir(folder.join(UPLOADS))? {
            fs::remove_file(unfinished?.path())?;
        }
        fs::File::open(folder.join(".."))?.sync_all()?;
        Ok(Self { folder })
    }

    pub fn has_room(&self) -> bool {
        heddle_store::has_room(&self.folder)
    }

    /// The packages that the user does not have. Those that they do are kept for a while longer.
    pub async fn find_missing(&self, user: &str, mut digests: Vec<String>) -> io::Result<Vec<String>> {
        if digests.is_empty() {
            return Ok(digests);
        }
        let folder = self.folder.join(user);
        let touch = move |digest: &str| fs::File::open(folder.join(digest))?.set_modified(SystemTime::now());
        let missing = tokio::task::spawn_blocking(move || {
            digests.retain(|digest| !is_digest(digest) || touch(digest).is_err());
            digests
        });
        Ok(missing.await?)
    }

    pub async fn read(&self, user: &str, digest: &str) -> io::Result<File> {
        if !is_digest(digest) {
            return Err(io::ErrorKind::NotFound.into());
        }
        File::open(self.folder.join(user).join(digest)).await
    }

    pub fn begin_upload(&self) -> io::Result<Upload> {
        let (file, path) = tempfile::NamedTempFile::new_in(self.folder.join(UPLOADS))?.into_parts();
        Ok(Upload { file: file.into(), path, hasher: Hasher::default() })
    }

    /// Puts an upload in its place, durably, and gives its name.
    pub async fn keep(&self, user: &str, mut upload: Upload) -> io::Result<String> {
        upload.file.flush().await?;
        upload.file.sync_data().await?;
        let (root, folder, digest) = (self.folder.clone(), self.folder.join(user), upload.hasher.finish());
        tokio::task::spawn_blocking(move || {
            create_private_dir(&folder)?;
            upload.path.persist(folder.join(&digest))?;
            [folder, root].iter().try_for_each(|folder| fs::File::open(folder)?.sync_all())?;
            Ok(digest)
        })
        .await?
    }

    /// Deletes the packages that are neither in use nor new. It blocks.
    pub fn sweep(&self, in_use: &BTreeSet<(String, String)>) -> io::Result<()> {
        let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        for user in fs::read_dir(&self.folder)? {
            let user = user?.path();
            for package in fs::read_dir(&user)? {
                let package = package?.path();
                let age =
                    package.metadata().and_then(|file| file.modified()).ok().and_then(|at| at.elapsed().ok());
                if age.is_some_and(|age| age > UNCLAIMED_LIFE)
                    && !in_use.contains(&(name(&user), name(&package)))
                {
                    fs::remove_file(package)?;
                }
            }
        }
        Ok(())
    }
}

impl Upload {
    pub async fn write(&mut self, data: &[u8]) -> io::Result<()> {
        self.hasher.update(data);
        self.file.write_all(data).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_sweep_keeps_what_is_in_use_or_was_just_asked_about() {
        let folder = tempfile::tempdir().unwrap();
        let store = PackageStore::open(folder.path().join("packages")).unwrap();
        let mut digests = Vec::new();
        for content in ["in use", "asked about", "abandoned"] {
            let mut upload = store.begin_upload().unwrap();
            upload.write(content.as_bytes()).await.unwrap();
            let digest = store.keep("ada", upload).await.unwrap();
            let file = store.read("ada", &digest).await.unwrap().into_std().await;
            file.set_modified(SystemTime::now() - 2 * UNCLAIMED_LIFE).unwrap();
            digests.push(digest);
        }
        assert_eq!(store.find_missing("bob", digests.clone()).await.unwrap(), digests);
        assert!(store.find_missing("ada", vec![digests[1].clone()]).await.unwrap().is_empty());
        store.sweep(&[("ada".to_owned(), digests[0].clone())].into()).unwrap();
        assert_eq!(store.find_missing("ada", digests.clone()).await.unwrap(), digests[2..]);
    }
}
