//! Packages in the data folder, as `USER/SHA256`: a single resource manager's only copies, or else a cache.

use std::{
    fs, io,
    path::PathBuf,
    sync::Arc,
    time::{Duration, SystemTime},
};

use heddle_protocol::{
    files::create_private_dir,
    packages::{Hasher, is_digest},
};
use parking_lot::Mutex;
use tempfile::{NamedTempFile, TempPath};
use tokio::{fs::File, io::AsyncWriteExt};

use crate::{blocking::blocking, core::PackageSet};

/// No user's name starts with a dot.
const UPLOADS: &str = ".uploads";

#[derive(Clone)]
pub struct LocalPackages {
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

impl LocalPackages {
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
        let (file, path) = self.draft()?.into_parts();
        Ok(Upload { file: file.into(), path, hasher: Hasher::default() })
    }

    /// An empty file, if it can grow to this size and leave room for new work.
    pub fn draft_of(&self, size: u64) -> io::Result<NamedTempFile> {
        match heddle_store::has_room_after(&self.folder, size) {
            true => self.draft(),
            false => {
                Err(io::Error::new(io::ErrorKind::StorageFull, "its data folder has no room for a copy"))
            }
        }
    }

    /// It is deleted unless it is kept.
    fn draft(&self) -> io::Result<NamedTempFile> {
        NamedTempFile::new_in(self.folder.join(UPLOADS))
    }

    /// Puts a file in its place, durably.
    pub async fn keep(&self, user: &str, digest: &str, draft: NamedTempFile) -> io::Result<()> {
        let (store, folder, digest) = (self.clone(), self.folder.join(user), digest.to_owned());
        blocking(move || {
            draft.as_file().sync_data()?;
            create_private_dir(&folder)?;
            let turn = store.turn.lock();
            draft.persist(folder.join(digest))?;
            drop(turn);
            [folder, store.folder].iter().try_for_each(|folder| fs::File::open(folder)?.sync_all())
        })
        .await
    }

    /// Every package, by user and digest.
    pub async fn list(&self) -> io::Result<PackageSet> {
        let store = self.clone();
        blocking(move || store.read_folders()).await
    }

    /// Deletes those of the packages that have not been uploaded or asked about for `time`.
    pub async fn delete_untouched(&self, packages: PackageSet, time: Duration) -> io::Result<()> {
        let store = self.clone();
        // All are tried first, since one that cannot be deleted must not keep the rest.
        let delete = move || Vec::from_iter(packages.iter().map(|it| store.delete_if_untouched(it, time)));
        blocking(move || delete().into_iter().collect()).await
    }

    fn read_folders(&self) -> io::Result<PackageSet> {
        let name = |entry: &fs::DirEntry| entry.file_name().to_string_lossy().into_owned();
        let mut packages = PackageSet::new();
        for user in fs::read_dir(&self.folder)? {
            let user = user?;
            // Whatever else is here, such as lost+found, is not ours to delete.
            let files = fs::read_dir(user.path()).into_iter().flatten().flatten();
            packages.extend(files.map(|file| (name(&user), name(&file))).filter(|(_, it)| is_digest(it)));
        }
        Ok(packages)
    }

    fn delete_if_untouched(&self, (user, digest): &(String, String), time: Duration) -> io::Result<()> {
        let (path, turn) = (self.folder.join(user).join(digest), self.turn.lock());
        let is_old = |file: &fs::File| {
            file.metadata()
                .and_then(|it| it.modified())
                .is_ok_and(|at| at.elapsed().is_ok_and(|age| age > time))
        };
        // Held open, so that the slow part, freeing its blocks, comes after our turn.
        let Some(_file) = fs::File::open(&path).ok().filter(is_old) else { return Ok(()) };
        let deleted = fs::remove_file(&path);
        drop(turn);
        deleted
    }

    fn touch(&self, user: &str, digest: &str) -> io::Result<()> {
        let _turn = self.turn.lock();
        fs::File::open(self.folder.join(user).join(digest))?.set_modified(SystemTime::now())
    }
}

impl Upload {
    pub async fn write(&mut self, data: &[u8]) -> io::Result<()> {
        self.hasher.update(data);
        self.file.write_all(data).await
    }

    /// Gives its digest, and its file.
    pub(super) async fn finish(mut self) -> io::Result<(String, NamedTempFile)> {
        self.file.flush().await?;
        Ok((self.hasher.finish(), NamedTempFile::from_parts(self.file.into_std().await, self.path)))
    }
}
