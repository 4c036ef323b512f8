//! The files that jobs ship, kept as `USER/SHA256`. Users share nothing, so that none can learn
//! what another has uploaded.

use std::{
    collections::BTreeSet,
    fs, io,
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, SystemTime},
};

use heddle_protocol::{
    files::create_private_dir,
    packages::{Hasher, is_digest},
};
use tempfile::TempPath;
use tokio::{fs::File, io::AsyncWriteExt};

/// No user's name starts with a dot.
const UPLOADS: &str = ".uploads";

#[derive(Clone)]
pub struct PackageStore {
    folder: PathBuf,
    /// Held to add, touch or delete a package, so that none is deleted for an age that it no longer has.
    turn: Arc<Mutex<()>>,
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
        Ok(Self { folder, turn: Arc::default() })
    }

    pub fn has_room(&self) -> bool {
        heddle_store::has_room(&self.folder)
    }

    /// The packages that the user does not have. Those that they do are kept for a while longer.
    pub async fn find_missing(&self, user: &str, mut digests: Vec<String>) -> io::Result<Vec<String>> {
        if digests.is_empty() {
            return Ok(digests);
        }
        let (store, user) = (self.clone(), user.to_owned());
        let missing = tokio::task::spawn_blocking(move || {
            digests.retain(|digest| !is_digest(digest) || store.touch(&user, digest).is_err());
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
        let (store, folder, digest) = (self.clone(), self.folder.join(user), upload.hasher.finish());
        tokio::task::spawn_blocking(move || {
            create_private_dir(&folder)?;
            let turn = store.take_turn();
            upload.path.persist(folder.join(&digest))?;
            drop(turn);
            [folder, store.folder].iter().try_for_each(|folder| fs::File::open(folder)?.sync_all())?;
            Ok(digest)
        })
        .await?
    }

    /// Every package, by user and digest. It blocks.
    pub fn list(&self) -> io::Result<BTreeSet<(String, String)>> {
        let name = |entry: &fs::DirEntry| entry.file_name().to_string_lossy().into_owned();
        let mut packages = BTreeSet::new();
        for user in fs::read_dir(&self.folder)? {
            let user = user?;
            // Whatever else is here, such as lost+found, is not ours to delete.
            let files = fs::read_dir(user.path()).into_iter().flatten().flatten();
            packages.extend(files.map(|file| (name(&user), name(&file))).filter(|(_, it)| is_digest(it)));
        }
        Ok(packages)
    }

    /// Deletes those of the packages that have not been uploaded or asked about for `time`. It blocks.
    pub fn delete_untouched<'a>(
        &self,
        packages: impl Iterator<Item = &'a (String, String)>,
        time: Duration,
    ) -> io::Result<()> {
        let delete = |(user, digest): &(String, String)| {
            let (path, _turn) = (self.folder.join(user).join(digest), self.take_turn());
            let is_old = |file: &fs::File| {
                file.metadata()
                    .and_then(|it| it.modified())
                    .is_ok_and(|at| at.elapsed().is_ok_and(|age| age > time))
            };
            // Held open, so that the slow part, freeing its blocks, comes after our turn.
            fs::File::open(&path)
                .ok()
                .filter(is_old)
                .map(|file| fs::remove_file(&path).map(|()| file))
                .transpose()
        };
        // One that cannot be deleted must not keep the rest.
        let failure = packages.filter_map(|package| delete(package).err()).last();
        failure.map_or(Ok(()), Err)
    }

    fn touch(&self, user: &str, digest: &str) -> io::Result<()> {
        let _turn = self.take_turn();
        fs::File::open(self.folder.join(user).join(digest))?.set_modified(SystemTime::now())
    }

    fn take_turn(&self) -> MutexGuard<'_, ()> {
        self.turn.lock().unwrap_or_else(PoisonError::into_inner)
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

    const DAY: Duration = Duration::from_hours(24);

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
            file.set_modified(SystemTime::now() - 2 * DAY).unwrap();
            digests.push(digest);
        }
        assert_eq!(store.find_missing("bob", digests.clone()).await.unwrap(), digests);
        assert!(store.find_missing("ada", vec![digests[1].clone()]).await.unwrap().is_empty());
        fs::write(folder.path().join("packages/notes"), "no user's folder").unwrap();
        let in_use = [("ada".to_owned(), digests[0].clone())].into();
        store.delete_untouched(store.list().unwrap().difference(&in_use), DAY).unwrap();
        assert_eq!(store.find_missing("ada", digests.clone()).await.unwrap(), digests[2..]);
    }
}
