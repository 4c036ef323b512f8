//! Where a node keeps things.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::Context;
use heddle_protocol::{ContainerId, files::create_private_dir};
use nix::unistd::Uid;
use rustix::fs::OFlags;

/// With `work` or `state` after it, holds those when the data folder is out of other accounts' reach.
const PUBLIC_PREFIX: &str = "/var/lib/heddle-";
/// Anyone may pass through, and no one else may look.
pub const PASSAGE: u32 = 0o711;
/// Opens a folder, and not a link to one.
pub const PLAIN_FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);
const SECRETS: &str = ".secrets";
const SECRET_ENV: &str = ".secret-env";
/// The two things in the data folder that tasks need to get to.
const WORK: &str = "work";
pub const STATE: &str = "state";
/// Added to the name of the work folder, names the one beside it that is for masters.
const MASTERS: &str = "masters";

#[derive(Clone, Debug)]
pub struct Folders {
    pub data: PathBuf,
    pub work: PathBuf,
    pub logs: PathBuf,
    pub cache: PathBuf,
}

impl Folders {
    pub fn create(
        data_dir: &Path,
        work: Option<&Path>,
        logs: Option<&Path>,
        own: &str,
    ) -> anyhow::Result<Self> {
        // Our own subfolder, since what is unknown in it gets deleted and its mode is ours to set.
        let work = work.map_or_else(|| default_place(data_dir, WORK, own), |parent| parent.join(own));
        let logs = logs.map_or_else(|| data_dir.join("logs"), |parent| parent.join(own));
        let folders = Self {
            data: data_dir.to_owned(),
            work: std::path::absolute(work)?,
            logs: std::path::absolute(logs)?,
            cache: data_dir.join("cache"),
        };
        folders.make().map(|()| folders)
    }

    /// Fails if a container could not be started for want of a folder or of room. It blocks.
    pub fn check(&self) -> anyhow::Result<()> {
        self.make()?;
        for folder in [&self.data, &self.work, &self.logs] {
            require_room(folder)?;
            tempfile::tempfile_in(folder).with_context(|| format!("cannot write in {}", folder.display()))?;
        }
        Ok(())
    }

    fn make(&self) -> anyhow::Result<()> {
        let cannot = |folder: &Path| format!("cannot make the folder {}", folder.display());
        let for_masters = self.for_masters();
        for folder in [&self.work, &for_masters] {
            create_passage(folder).with_context(|| cannot(folder))?;
        }
        for folder in [&self.logs, &self.cache] {
            create_private_dir(folder).with_context(|| cannot(folder))?;
        }
        [&self.work, &for_masters, &self.logs, &self.cache].into_iter().try_for_each(|it| require_ours(it))
    }

    /// A container has a folder for each thing that it has been given to run: `c1-17`, `c1-17.1`…
    pub fn of_container(&self, id: ContainerId, folder: u32) -> PathBuf {
        self.work.join(if folder == 0 { id.to_string() } else { format!("{id}.{folder}") })
    }

    pub fn of_secrets(&self, id: ContainerId, folder: u32) -> PathBuf {
        self.work.join(format!("{id}.{folder}{SECRETS}"))
    }

    /// A file, which is only for us.
    pub fn of_secret_env(&self, id: ContainerId, folder: u32) -> PathBuf {
        self.work.join(format!("{id}.{folder}{SECRET_ENV}"))
    }

    /// Masters run under any account, so what keeps a file here from tasks is that they are not told its name.
    pub fn for_masters(&self) -> PathBuf {
        self.work.with_extension(MASTERS)
    }

    /// The folders that containers have, by container and number.
    pub fn in_use(&self) -> Vec<(ContainerId, u32)> {
        let parse = |name: &str| {
            let name = name.trim_end_matches(SECRETS).trim_end_matches(SECRET_ENV);
            let (id, folder) = name.split_once('.').unwrap_or((name, "0"));
            Some((id.parse().ok()?, folder.parse().ok()?))
        };
        fs::read_dir(&self.work)
            .into_iter()
            .flatten()
            .filter_map(|entry| parse(entry.ok()?.file_name().to_str()?))
            .collect()
    }

    /// Leaves nothing outside the data folder, if no container is using it.
    pub fn remove_work_if_empty(&self) {
        let _ = fs::remove_dir(&self.work).and_then(|()| fs::remove_dir_all(self.for_masters()));
    }
}

pub fn require_room(folder: &Path) -> anyhow::Result<()> {
    anyhow::ensure!(heddle_store::has_room(folder), "the disk of {} is full", folder.display());
    Ok(())
}

/// Where the node keeps `name`, which tasks must get to, unless the operator says.
pub fn default_place(data_dir: &Path, name: &str, own: &str) -> PathBuf {
    let public = Path::new(&format!("{PUBLIC_PREFIX}{name}")).join(own);
    // If it is still there, the last node manager may have left something in it.
    if is_out_of_reach(data_dir) || require_ours(&public).is_ok() { public } else { data_dir.join(name) }
}

/// Whether tasks may run as accounts that cannot get to what is in a folder.
pub fn is_out_of_reach(folder: &Path) -> bool {
    let is_open =
        |folder: &Path| folder.metadata().is_ok_and(|folder| folder.permissions().mode() & 0o001 != 0);
    Uid::effective().is_root() && !folder.ancestors().all(is_open)
}

/// Lets tasks pass through a closed data folder, if that gets them to their own folders and to nothing else.
pub fn let_tasks_through(data_dir: &Path) -> anyhow::Result<()> {
    if !is_out_of_reach(data_dir) || data_dir.parent().is_some_and(is_out_of_reach) {
        return Ok(());
    }
    for entry in fs::read_dir(data_dir)? {
        let (entry, name) = entry.map(|entry| (entry.path(), entry.file_name()))?;
        let is_for_tasks = name == WORK || name == STATE || name == Path::new(WORK).with_extension(MASTERS);
        if !is_for_tasks && entry.symlink_metadata()?.mode() & 0o077 != 0 {
            anyhow::bail!("only its mode keeps {} private", entry.display());
        }
    }
    let mode = data_dir.metadata()?.mode();
    anyhow::ensure!(mode & 0o022 == 0, "others could then change it");
    Ok(fs::set_permissions(data_dir, Permissions::from_mode(mode | PASSAGE))?)
}

/// The folder on the way to `path` that is sure to stop this uid, whatever its groups and any access lists.
pub fn barrier(path: &Path, uid: u32) -> Option<&Path> {
    let stops = |folder: fs::Metadata| uid != 0 && folder.uid() != uid && folder.mode() & 0o011 == 0;
    path.ancestors().find(|folder| folder.metadata().is_ok_and(stops))
}

/// Makes a folder and its missing parents so that every account can pass, whatever our umask.
pub fn create_passage(folder: &Path) -> io::Result<()> {
    if !folder.exists() {
        folder.parent().map_or(Ok(()), create_passage)?;
        fs::create_dir_all(folder)?;
        fs::set_permissions(folder, Permissions::from_mode(PASSAGE))?;
    }
    Ok(())
}

/// In a folder that someone else could change, root could be led through a link to anywhere.
pub fn require_ours(folder: &Path) -> anyhow::Result<()> {
    let (entry, target) = (folder.symlink_metadata()?, folder.metadata()?);
    let ours = [&entry, &target].iter().all(|found| found.uid() == Uid::effective().as_raw());
    anyhow::ensure!(
        ours && target.is_dir() && target.mode() & 0o022 == 0,
        "{} is not a folder that only we can change\nhint: remove it, and it will be made again",
        folder.display()
    );
    Ok(())
}
