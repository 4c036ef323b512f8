//! Stateful tasks' folders.
//!
//! ```text
//! USER/JOB/ROLE.INDEX/data          HEDDLE_STATE_DIR, and the only thing here that is the task's own
//! USER/JOB/ROLE.INDEX/generation
//! USER/JOB/ROLE.INDEX/last-run      see `census`
//! USER/JOB/ROLE.INDEX~GENERATION/   the same three, set aside
//! .scratch/                         what is not yet whole, or is being deleted
//! ```
//!
//! A folder and its generation move together, in one rename. The core sees to it that a task's folders
//! are changed by one caller at a time. All of this blocks.
//!
//! A copy goes from `pack`, through `transfer`, to `unpack`.

mod attributes;
mod census;
mod pack;
mod pieces;
mod place;
mod service;
#[cfg(test)]
mod tests;
mod transfer;
mod unpack;
mod walk;

use std::{
    fs::{self, File, Permissions},
    io::{self, Write},
    os::{
        fd::OwnedFd,
        unix::fs::{MetadataExt, PermissionsExt, chown},
    },
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use heddle_protocol::{
    files::{create_private_dir, if_found},
    spec::MAIN_ROLE,
    wire::{Account, Exit, ExitReason, StateClaim, StateFolder},
};
use nix::unistd::Uid;
use parking_lot::RwLock;
use prost::Message;
use rustix::fs::Mode;

use self::{place::Place, transfer::Senders};
pub use self::{service::StateService, transfer::pull};
use crate::{
    folders::{PASSAGE, PLAIN_FOLDER, barrier, create_passage},
    keeper::node_fault,
    removal::remove_tree,
};

const DATA: &str = "data";
const GENERATION: &str = "generation";
const LAST_RUN: &str = "last-run";
const SCRATCH: &str = ".scratch";
const PRIVATE: u32 = 0o700;
/// For measuring all the folders of one listing. Sizes are of what was seen in that time.
const MEASURING_TIME: Duration = Duration::from_secs(2);

/// Whose state a folder is. It is stored, and each name has passed `check_name`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Message)]
pub struct StateKey {
    #[prost(string, tag = "1")]
    pub user: String,
    #[prost(string, tag = "2")]
    pub job_name: String,
    #[prost(string, tag = "3")]
    pub role: String,
    #[prost(uint32, tag = "4")]
    pub index: u32,
}

pub struct StateFolders {
    place: Place,
    /// Shared by those who are putting something in a job's folder, which must not be pruned meanwhile.
    parents: RwLock<()>,
    senders: Senders,
}

/// A folder in the scratch space. It is deleted when this is dropped, unless it has been moved out.
pub struct Scratch(PathBuf);

impl StateKey {
    /// What the task is given, whatever its generation.
    pub fn path(&self, root: &Path) -> PathBuf {
        self.current(root).join(DATA)
    }

    fn parent(&self, root: &Path) -> PathBuf {
        root.join(&self.user).join(&self.job_name)
    }

    fn current(&self, root: &Path) -> PathBuf {
        self.parent(root).join(format!("{}.{}", self.role, self.index))
    }

    fn aside(&self, root: &Path, generation: u64) -> PathBuf {
        self.parent(root).join(format!("{}.{}~{generation}", self.role, self.index))
    }

    fn missing(&self, node: &str) -> Exit {
        let Self { job_name, role, index, .. } = self;
        let role = if role == MAIN_ROLE { String::new() } else { format!(" --role {role}") };
        let hint = format!("`heddle move {job_name}{role} --task {index} --to any --force` starts it empty");
        Exit::because(ExitReason::StateMissing, format!("its state folder is not on {node}\nhint: {hint}"))
    }
}

impl StateFolders {
    /// `parent` is what the operator chose, and `own` tells this node from others on the machine.
    pub fn open(data_dir: &Path, parent: Option<&Path>, own: &str) -> anyhow::Result<Self> {
        let place = Place::find(data_dir, parent, own)?;
        Ok(Self { place, parents: RwLock::default(), senders: Senders::default() })
    }

    pub fn root(&self) -> &Path {
        &self.place.root
    }

    /// What an earlier node manager left unfinished. It is to be asked before anything is made.
    pub fn leftovers(&self) -> Vec<Scratch> {
        if !self.place.exists().unwrap_or(false) {
            return Vec::new();
        }
        let entries = fs::read_dir(self.root().join(SCRATCH)).into_iter().flatten().flatten();
        entries.map(|entry| Scratch(entry.path())).collect()
    }

    /// Puts the claimed generation at the task's path.
    pub fn claim(&self, key: &StateKey, claim: StateClaim, account: Option<&Account>) -> Result<(), Exit> {
        let path = key.path(self.root());
        let fault = |error| node_fault(&format!("cannot prepare the state folder {}", path.display()), error);
        if let Some(closed) = account.and_then(|account| barrier(self.root(), account.uid)) {
            let problem = format!("its account cannot get through {} to its state folder", closed.display());
            let hint = format!("on its node, run `chmod o+x {}`", closed.display());
            return Err(Exit::because(ExitReason::LaunchFailed, format!("{problem}\nhint: {hint}")));
        }
        match self.make_current(key, claim, account) {
            Ok(true) => {}
            Ok(false) => return Err(key.missing("its node")),
            // That says nothing of the node's other tasks.
            Err(damage) if damage.kind() == io::ErrorKind::InvalidData => {
                let hint = format!(
                    "if the folder beside it has the task's latest state, write {} to it",
                    claim.generation
                );
                return Err(Exit::because(ExitReason::LaunchFailed, format!("{damage}\nhint: {hint}")));
            }
            Err(error) => return Err(fault(error)),
        }
        let (found, uid) =
            (path.symlink_metadata().map_err(fault)?, account.map_or(Uid::effective().as_raw(), |it| it.uid));
        // Handing it over unasked would also hand over whatever the last account had linked into it.
        if found.uid() != uid {
            let (path, owner) = (path.display(), found.uid());
            let problem = format!("its state folder belongs to uid {owner}, and it now runs as uid {uid}");
            let hint = format!("on its node, run `chown -R {uid} {path}`");
            return Err(Exit::because(ExitReason::LaunchFailed, format!("{problem}\nhint: {hint}")));
        }
        if found.mode() & 0o777 != PRIVATE {
            fs::set_permissions(&path, Permissions::from_mode(PRIVATE)).map_err(fault)?;
        }
        Ok(())
    }

    /// Says whether there is now such a folder. If not, nothing has been touched.
    fn make_current(&self, key: &StateKey, claim: StateClaim, account: Option<&Account>) -> io::Result<bool> {
        if claim.must_exist && !self.place.exists()? {
            return Ok(false);
        }
        self.place.establish()?;
        let current = key.current(self.root());
        let present = generation_at(&current)?;
        if present == Some(claim.generation) {
            return Ok(true);
        }
        let wanted = key.aside(self.root(), claim.generation);
        if generation_at(&wanted)?.is_none() {
            if claim.must_exist {
                return Ok(false);
            }
            self.shelve(self.stage()?, key, claim.generation, account)?;
        }
        // A crash between these two leaves both set aside, and the next claim takes back either.
        present.map_or(Ok(()), |other| put(&current, &key.aside(self.root(), other)))?;
        put(&wanted, &current)?;
        sync(&key.parent(self.root())).map(|()| true)
    }

    /// An empty state folder, which no task can reach.
    fn stage(&self) -> io::Result<Scratch> {
        let staged = self.scratch()?;
        create_private_dir(&staged.0.join(DATA)).map(|()| staged)
    }

    fn scratch(&self) -> io::Result<Scratch> {
        self.place.establish()?;
        let scratch = self.root().join(SCRATCH);
        create_private_dir(&scratch)?;
        Ok(Scratch(scratch.join(uuid::Uuid::new_v4().to_string())))
    }

    /// Makes a staged folder, whose contents are on the disk, one that is set aside.
    fn shelve(
        &self,
        staged: Scratch,
        key: &StateKey,
        generation: u64,
        account: Option<&Account>,
    ) -> io::Result<()> {
        let (data, (uid, gid)) =
            (staged.0.join(DATA), account.map(|account| (account.uid, account.gid)).unzip());
        let mut file = File::create_new(staged.0.join(GENERATION))?;
        writeln!(file, "{generation}").and_then(|()| file.sync_all())?;
        chown(&data, uid, gid).and_then(|()| sync(&data))?;
        fs::set_permissions(&staged.0, Permissions::from_mode(PASSAGE)).and_then(|()| sync(&staged.0))?;

        let (parent, _unpruned) = (key.parent(self.root()), self.parents.read());
        create_passage(&parent)?;
        put(&staged.0, &key.aside(self.root(), generation))?;
        parent.ancestors().take_while(|folder| folder.starts_with(self.root())).try_for_each(sync)
    }

    /// The folder of this generation, whether it is current or set aside.
    fn locate(&self, key: &StateKey, generation: u64) -> io::Result<Option<PathBuf>> {
        if !self.place.exists()? {
            return Ok(None);
        }
        for folder in [key.current(self.root()), key.aside(self.root(), generation)] {
            if generation_at(&folder)? == Some(generation) {
                return Ok(Some(folder));
            }
        }
        Ok(None)
    }

    fn open_data(&self, key: &StateKey, generation: u64) -> io::Result<Option<OwnedFd>> {
        self.locate(key, generation)?.map(|folder| open_folder(&folder.join(DATA))).transpose()
    }

    /// A job name's folders, in order. None is marked as in use.
    fn list(&self, user: &str, job_name: &str) -> io::Result<Vec<StateFolder>> {
        if !self.place.exists()? {
            return Ok(Vec::new());
        }
        let mut found = Vec::new();
        for entry in if_found(fs::read_dir(self.root().join(user).join(job_name)))?.into_iter().flatten() {
            let folder = entry?.path();
            let name = folder.file_name().unwrap_or_default().to_string_lossy();
            let task = name.split('~').next().and_then(|task| task.rsplit_once('.'));
            if let Some((role, Ok(index))) = task.map(|(role, index)| (role.to_owned(), index.parse()))
                && let Ok(Some(generation)) = generation_at(&folder)
            {
                found.push((
                    StateFolder { role, index, generation, ..StateFolder::default() },
                    folder.join(DATA),
                ));
            }
        }
        found.sort_by_key(|(folder, _)| (folder.role.clone(), folder.index, folder.generation));
        let (end, count) = (Instant::now() + MEASURING_TIME, found.len());
        let measured = found.into_iter().enumerate().map(|(at, (folder, data))| {
            let share = end.saturating_duration_since(Instant::now()) / (count - at) as u32;
            let bytes = open_folder(&data).map_or(0, |data| walk::measure(data, Instant::now() + share));
            StateFolder { bytes, path: data.to_string_lossy().into(), ..folder }
        });
        Ok(measured.collect())
    }

    /// Takes a folder out of sight, if it exists. Dropping the result frees its room.
    fn discard(&self, key: &StateKey, generation: u64) -> io::Result<Option<Scratch>> {
        let Some(folder) = self.locate(key, generation)? else { return Ok(None) };
        let (discarded, parent) = (self.scratch()?, key.parent(self.root()));
        let _alone = self.parents.write();
        fs::rename(folder, &discarded.0)?;
        // The job's folder and then the user's, if they are empty.
        let _ = parent.ancestors().take(2).try_for_each(fs::remove_dir);
        Ok(Some(discarded))
    }

    /// Makes the discards of a key's job name last. One sync for each folder would take minutes for a large job.
    fn sync_discards(&self, key: &StateKey) -> io::Result<()> {
        key.parent(self.root()).ancestors().take(3).try_for_each(|folder| if_found(sync(folder)).map(drop))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if let Err(error) = remove_tree(&self.0) {
            tracing::warn!(%error, folder = %self.0.display(), "cannot delete unwanted state");
        }
    }
}

/// None if there is no state in the folder.
fn generation_at(folder: &Path) -> io::Result<Option<u64>> {
    let file = folder.join(GENERATION);
    let damaged = |_| io::Error::new(io::ErrorKind::InvalidData, format!("{} is damaged", file.display()));
    let read = |_| fs::read_to_string(&file)?.trim().parse().map_err(damaged);
    if_found(folder.join(DATA).symlink_metadata())?.map(read).transpose()
}

/// Renames a folder. It replaces only what is left of one whose state an operator has deleted.
fn put(folder: &Path, place: &Path) -> io::Result<()> {
    if generation_at(place)?.is_none() {
        for file in [LAST_RUN, GENERATION] {
            if_found(fs::remove_file(place.join(file)))?;
        }
    }
    fs::rename(folder, place)
}

fn open_folder(path: &Path) -> io::Result<OwnedFd> {
    Ok(rustix::fs::open(path, PLAIN_FOLDER, Mode::empty())?)
}

fn sync(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}
