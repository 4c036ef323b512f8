//! Values as files in a folder, which is likely to be mounted over a network.

use std::{
    fmt,
    fs::{self, File},
    io::{self, ErrorKind, Read, Write},
    os::{fd::AsRawFd, unix::fs::OpenOptionsExt},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use heddle_protocol::{
    files::{create_private_dir, if_found},
    units::format_duration,
};
use tokio::{sync::Semaphore, time::timeout};

use super::{FileError, Marker, object::UNFINISHED};
use crate::blocking::blocking;

const PATIENCE: Duration = Duration::from_secs(30);
/// A mount that hangs keeps every thread that touches it.
const THREADS: usize = 16;
/// Keys are no deeper than `packages/USER/PIECE`.
const DEPTH: usize = 3;

#[derive(Clone)]
pub struct Folder {
    root: Arc<Path>,
    threads: Arc<Semaphore>,
}

impl Folder {
    pub fn new(root: PathBuf) -> Self {
        Self { root: root.into(), threads: Semaphore::new(THREADS).into() }
    }

    /// Only the marker may make the folder, and anything else goes beside it. Nobody would find a value that had
    /// been put on a bare mount point.
    pub async fn put(&self, key: &str, value: Vec<u8>) -> Result<(), FileError> {
        let (root, key) = (self.root.clone(), key.to_owned());
        self.run(move || {
            if key == Marker::KEY {
                return write_durably(&root, &key, &value);
            }
            // This path leads to the same folder throughout, whatever is mounted or moved meanwhile.
            let held = File::open(&root)?;
            let root = PathBuf::from(format!("/proc/self/fd/{}", held.as_raw_fd()));
            if !root.join(Marker::KEY).try_exists()? {
                return Err(io::Error::other(format!("its file `{}` is missing", Marker::KEY)));
            }
            write_durably(&root, &key, &value)
        })
        .await
    }

    pub async fn get(&self, key: &str, limit: usize) -> Result<Option<Vec<u8>>, FileError> {
        let path = self.root.join(key);
        self.run(move || {
            let Some(file) = if_found(File::open(path))? else { return Ok(None) };
            let mut value = Vec::with_capacity(limit + 1);
            file.take(limit as u64 + 1).read_to_end(&mut value)?;
            Ok(Some(value))
        })
        .await
    }

    pub async fn keys(&self, prefix: &str) -> Result<Vec<String>, FileError> {
        let (root, prefix) = (self.root.clone(), prefix.to_owned());
        self.run(move || {
            let (mut keys, mut folders) =
                (Vec::new(), vec![prefix[..prefix.rfind('/').map_or(0, |at| at + 1)].to_owned()]);
            while let Some(folder) = folders.pop() {
                for entry in if_found(fs::read_dir(root.join(&folder)))?.into_iter().flatten() {
                    let entry = entry?;
                    match format!("{folder}{}", entry.file_name().display()) {
                        key if !key.starts_with(&prefix) => {}
                        key if !entry.file_type()?.is_dir() => keys.push(key),
                        key if key.split('/').count() < DEPTH => folders.push(key + "/"),
                        _ => {}
                    }
                }
            }
            Ok(keys)
        })
        .await
    }

    pub async fn delete(&self, key: &str) -> Result<(), FileError> {
        let path = self.root.join(key);
        self.run(move || if_found(fs::remove_file(path)).map(drop)).await
    }

    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> Result<T, FileError> {
        let on_a_thread = async {
            let thread = self.threads.clone().acquire_owned().await;
            blocking(move || (work(), thread).0).await
        };
        let silent = |_| io::Error::other(format!("it has not answered in {}", format_duration(PATIENCE)));
        timeout(PATIENCE, on_a_thread).await.map_err(silent).flatten().map_err(|error| self.explain(&error))
    }

    fn explain(&self, error: &io::Error) -> FileError {
        let (place, cause) = (self.to_string(), error.to_string());
        let hint = match error.kind() {
            ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem | ErrorKind::NotADirectory => {
                "--shared must be a folder that the resource managers can write to, all as the same uid"
            }
            _ => return FileError::OutOfReach { place, cause },
        };
        FileError::Refused { place, cause, hint }
    }
}

fn write_durably(root: &Path, key: &str, value: &[u8]) -> io::Result<()> {
    let (path, unfinished) = (root.join(key), root.join(format!("{key}{UNFINISHED}")));
    path.parent().map_or(Ok(()), create_private_dir)?;
    let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&unfinished)?;
    let written = file.write_all(value).and_then(|()| file.sync_data());
    written.inspect_err(|_| _ = fs::remove_file(&unfinished))?;
    fs::rename(&unfinished, &path)?;
    let depth = key.split('/').count();
    path.ancestors().skip(1).take(depth).try_for_each(|folder| File::open(folder)?.sync_all())
}

impl fmt::Display for Folder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.root.display().fmt(formatter)
    }
}
