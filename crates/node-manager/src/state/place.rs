//! Where a node keeps state. Once it has kept any there, a file in the data folder says so.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use heddle_protocol::files::{if_found, write_private};
use parking_lot::Mutex;

use super::{SCRATCH, sync};
use crate::folders::{STATE, create_passage, default_place, is_out_of_reach, require_ours};

const RECORD: &str = "state-dir";

pub struct Place {
    pub root: PathBuf,
    data_dir: PathBuf,
    is_recorded: Mutex<bool>,
}

impl Place {
    /// Makes nothing unless `parent` is other than the data folder, since most nodes never keep state.
    pub fn find(data_dir: &Path, parent: Option<&Path>, own: &str) -> anyhow::Result<Self> {
        let record = data_dir.join(RECORD);
        let recorded = if_found(fs::read_to_string(&record))
            .with_context(|| format!("cannot read {}", record.display()))?;
        ensure!(
            recorded.as_ref().is_none_or(|path| !path.trim().is_empty()),
            "{} is empty, so this node cannot tell where it keeps tasks' state\n\
             hint: delete that file, and start the node with the --state-dir that it had, if any",
            record.display()
        );
        let recorded = recorded.map(|path| data_dir.join(path));
        let inside = data_dir.join(STATE);
        let root = match (parent, &recorded) {
            (Some(parent), _) if parent.canonicalize().is_ok_and(|parent| parent == data_dir) => {
                inside.clone()
            }
            (Some(parent), _) => std::path::absolute(parent.join(own))?,
            (None, Some(recorded)) => recorded.clone(),
            (None, None) => default_place(data_dir, STATE, own),
        };
        let real = |path: &PathBuf| path.canonicalize().unwrap_or_else(|_| path.clone());
        if let Some(old) = recorded.as_ref().filter(|old| real(old) != real(&root)) {
            let entries = if_found(fs::read_dir(old).and_then(Iterator::collect::<io::Result<Vec<_>>>))
                .with_context(|| format!("cannot tell whether {} still holds tasks' state", old.display()))?;
            ensure!(
                entries.iter().flatten().all(|entry| entry.file_name() == SCRATCH),
                "this node keeps tasks' state in {old}, which --state-dir would leave behind\n\
                 hint: leave the flag out; or, with those tasks stopped, move {old} to {new}",
                old = old.display(),
                new = root.display()
            );
        }
        let is_recorded = Mutex::new(recorded.as_ref() == Some(&root));
        let place = Self { root, data_dir: data_dir.to_owned(), is_recorded };
        if parent.is_some() && place.root != inside {
            place.establish().with_context(|| format!("cannot keep state in {}", place.root.display()))?;
            if is_out_of_reach(&place.root) {
                tracing::warn!(folder = %place.root.display(), "not every account can reach the state folders");
            }
        }
        Ok(place)
    }

    /// Comes before anything there is looked at, since someone else may have made a folder in its place.
    pub fn exists(&self) -> io::Result<bool> {
        let exists = if_found(self.root.symlink_metadata())?.is_some();
        if exists && require_ours(&self.root).is_err() {
            let problem = format!("{} is not a folder that only this node can change", self.root.display());
            let hint = "if it is the node's own, put its owner back and run `chmod go-w` on it";
            return Err(io::Error::other(format!("{problem}\nhint: {hint}")));
        }
        Ok(exists)
    }

    /// Comes before anything is put there.
    pub fn establish(&self) -> io::Result<()> {
        let mut is_recorded = self.is_recorded.lock();
        if !self.exists()? {
            create_passage(&self.root)?;
            // One that we may not read is not one that we have just made.
            self.root.ancestors().for_each(|folder| _ = sync(folder));
            require_ours(&self.root).map_err(io::Error::other)?;
        }
        if !*is_recorded {
            // Relative if it can be, so that the data folder can be moved.
            let path = self.root.strip_prefix(&self.data_dir).unwrap_or(&self.root).to_str();
            let path = path.ok_or_else(|| io::Error::other("its path is not UTF-8"))?;
            write_private(&self.data_dir.join(RECORD), path).and_then(|()| sync(&self.data_dir))?;
            *is_recorded = true;
        }
        Ok(())
    }
}
