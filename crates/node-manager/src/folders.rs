//! Where a node keeps things, and how it deletes them.

use std::{
    fs::{self, Permissions},
    io::{self, ErrorKind},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::Context;
use heddle_protocol::{ContainerId, JobId, files::create_private_dir};
use nix::unistd::Uid;

/// Holds work folders when the data folder is out of other accounts' reach.
const PUBLIC_PARENT: &str = "/var/lib/heddle-work";
/// Anyone may pass through, and no one else may look.
const PASSAGE: u32 = 0o711;

#[derive(Clone, Debug)]
pub struct Folders {
    work: PathBuf,
    pub logs: PathBuf,
    cache: PathBuf,
}

impl Folders {
    pub fn create(
        data_dir: &Path,
        work: Option<&Path>,
        logs: Option<&Path>,
        identity: &[u8],
    ) -> anyhow::Result<Self> {
        // Our own subfolder, since what is unknown in it gets deleted and its mode is ours to set.
        let own = hex::encode(ring::digest::digest(&ring::digest::SHA256, identity))[..12].to_owned();
        let work = match work {
            Some(parent) => parent.join(&own),
            None if Uid::effective().is_root() && !is_open_to_all(data_dir) => {
                Path::new(PUBLIC_PARENT).join(&own)
            }
            None => data_dir.join("work"),
        };
        let logs = logs.map_or_else(|| data_dir.join("logs"), |parent| parent.join(&own));
        let folders = Self {
            work: std::path::absolute(work)?,
            logs: std::path::absolute(logs)?,
            cache: data_dir.join("cache"),
        };
        // What was downloaded before a restart is not known to be whole.
        remove_tree(&folders.cache)?;
        let cannot = |folder: &Path| format!("cannot make the folder {}", folder.display());
        create_passage(&folders.work).with_context(|| cannot(&folders.work))?;
        for folder in [&folders.logs, &folders.cache] {
            create_private_dir(folder).with_context(|| cannot(folder))?;
        }
        Ok(folders)
    }

    pub fn of_container(&self, id: ContainerId) -> PathBuf {
        self.work.join(id.to_string())
    }

    pub fn logs_of(&self, job: JobId) -> PathBuf {
        self.logs.join(job.to_string())
    }

    pub fn cache_of(&self, job: JobId) -> PathBuf {
        self.cache.join(job.to_string())
    }

    /// The containers that have a folder.
    pub fn containers(&self) -> io::Result<Vec<ContainerId>> {
        Ok(fs::read_dir(&self.work)?
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
            .collect())
    }

    /// Leaves nothing outside the data folder, if no container is using it.
    pub fn remove_work_if_empty(&self) {
        let _ = fs::remove_dir(&self.work);
    }
}

fn is_open_to_all(folder: &Path) -> bool {
    folder
        .ancestors()
        .all(|folder| folder.metadata().is_ok_and(|folder| folder.permissions().mode() & 0o001 != 0))
}

/// Makes a folder and its missing parents so that every account can pass, whatever our umask.
fn create_passage(folder: &Path) -> io::Result<()> {
    if !folder.exists() {
        folder.parent().map_or(Ok(()), create_passage)?;
        fs::create_dir_all(folder)?;
        fs::set_permissions(folder, Permissions::from_mode(PASSAGE))?;
    }
    Ok(())
}

/// Deletes a folder that a task may have filled with anything. It follows no link.
pub fn remove_tree(folder: &Path) -> io::Result<()> {
    let removed = match fs::remove_dir(folder).or_else(|_| fs::remove_dir_all(folder)) {
        // Root is never refused. Anyone else owns the tree, so following a swapped link gains nothing.
        Err(error) if error.kind() == ErrorKind::PermissionDenied && !Uid::effective().is_root() => {
            unlock(folder).and_then(|()| fs::remove_dir_all(folder))
        }
        removed => removed,
    };
    removed.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

fn unlock(folder: &Path) -> io::Result<()> {
    let mut pending = vec![folder.to_owned()];
    while let Some(folder) = pending.pop() {
        fs::set_permissions(&folder, Permissions::from_mode(0o700))?;
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            pending.extend(entry.file_type()?.is_dir().then(|| entry.path()));
        }
    }
    Ok(())
}
