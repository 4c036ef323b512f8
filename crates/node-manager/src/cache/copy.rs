//! Copies a cached tree, with its types, modes, times and hard links.

use std::{
    collections::HashMap,
    fs::{self, File},
    io,
    os::unix::fs::{MetadataExt, symlink},
    path::Path,
};

use heddle_protocol::wire::Account;
use walkdir::WalkDir;

use super::hand_over;

/// Copies what `from` holds into `to`, which no task may be able to reach yet.
pub fn copy_contents(from: &Path, to: &Path, owner: Option<&Account>) -> io::Result<()> {
    let (mut first_names, mut folders) = (HashMap::new(), Vec::new());
    for entry in WalkDir::new(from).min_depth(1) {
        let entry = entry?;
        let (original, path) =
            (entry.metadata()?, to.join(entry.path().strip_prefix(from).map_err(io::Error::other)?));
        if original.is_dir() {
            fs::create_dir(&path)?;
            folders.push((path.clone(), original.permissions()));
        } else if original.is_symlink() {
            symlink(fs::read_link(entry.path())?, &path)?;
        } else if let Some(first) = first_names.get(&original.ino()) {
            fs::hard_link(first, &path)?;
        } else {
            let mut file = File::create_new(&path)?;
            io::copy(&mut File::open(entry.path())?, &mut file)?;
            file.set_permissions(original.permissions())?;
            file.set_modified(original.modified()?)?;
            if original.nlink() > 1 {
                first_names.insert(original.ino(), path.clone());
            }
        }
        hand_over(&path, owner)?;
    }
    // Last, since some may be read-only.
    folders.into_iter().try_for_each(|(folder, mode)| fs::set_permissions(folder, mode))
}
