//! Who last had each state folder. A resource manager that was restored from a backup finds from this
//! where its tasks' state has gone since.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use heddle_protocol::{ContainerId, files::if_found, wire::past::Folder};

use super::{LAST_RUN, SCRATCH, StateFolders, generation_at};
use crate::records::StateRecord;

impl StateFolders {
    /// Notes in a folder that has just been claimed which container it is for. No launch waits for a sync.
    pub fn sign(
        &self,
        StateRecord { key, claim }: &StateRecord,
        container: ContainerId,
        copy: u32,
    ) -> io::Result<()> {
        fs::write(
            key.current(self.root()).join(LAST_RUN),
            format!("{} {copy} {}\n", container.0, claim.leased),
        )
    }

    /// Every folder that is not set aside.
    pub fn census(&self) -> io::Result<Vec<Folder>> {
        let mut found = Vec::new();
        if !self.place.exists()? {
            return Ok(found);
        }
        for (user, folder) in folders_in(self.root())?.into_iter().filter(|(name, _)| name != SCRATCH) {
            for (job_name, folder) in folders_in(&folder)? {
                for (task, folder) in folders_in(&folder)? {
                    if let Some((role, Ok(index))) =
                        task.rsplit_once('.').map(|(role, index)| (role, index.parse()))
                        && let Ok(Some(generation)) = generation_at(&folder)
                    {
                        let (user, job_name, role) = (user.clone(), job_name.clone(), role.to_owned());
                        found.push(Folder {
                            user,
                            job_name,
                            role,
                            index,
                            generation,
                            ..signature(&folder).unwrap_or_default()
                        });
                    }
                }
            }
        }
        Ok(found)
    }
}

/// None for a folder of an earlier release, or whose signature a power cut has emptied.
fn signature(folder: &Path) -> Option<Folder> {
    let text = fs::read_to_string(folder.join(LAST_RUN)).ok()?;
    let [container, copy, leased] = *Vec::from_iter(text.split_whitespace()).first_chunk()?;
    let (last_run, copy, leased) = (container.parse().ok()?, copy.parse().ok()?, leased.parse().ok()?);
    Some(Folder { last_run, copy: Some(copy), leased, ..Folder::default() })
}

/// With their names. The state may be on a filesystem of its own, with files that are not ours.
fn folders_in(folder: &Path) -> io::Result<Vec<(String, PathBuf)>> {
    let mut found = Vec::new();
    for entry in if_found(fs::read_dir(folder))?.into_iter().flatten() {
        let entry = entry?;
        if let (true, Ok(name)) = (entry.file_type()?.is_dir(), entry.file_name().into_string())
            && name != "lost+found"
        {
            found.push((name, entry.path()));
        }
    }
    Ok(found)
}
