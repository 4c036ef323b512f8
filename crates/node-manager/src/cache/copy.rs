//! Copies a cached tree, with its types, modes, times and hard links; or gives its files more names.

use std::{
    collections::HashMap,
    fs::{self, DirBuilder, File},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt, symlink},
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
            create_or_merge(&path)?;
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

/// As [`copy_contents`], but only folders are new. The files last even if `from` is deleted.
pub fn link_contents(from: &Path, to: &Path, owner: Option<&Account>) -> io::Result<()> {
    for entry in WalkDir::new(from).min_depth(1) {
        let entry = entry?;
        let path = to.join(entry.path().strip_prefix(from).map_err(io::Error::other)?);
        if entry.file_type().is_dir() {
            create_or_merge(&path).and_then(|()| hand_over(&path, owner))?;
        } else {
            fs::hard_link(entry.path(), path)?;
        }
    }
    Ok(())
}

/// Resources whose names have slashes may share the folders that they are in.
fn create_or_merge(folder: &Path) -> io::Result<()> {
    let is_folder = || folder.symlink_metadata().is_ok_and(|found| found.is_dir());
    DirBuilder::new()
        .mode(0o700)
        .create(folder)
        .or_else(|error| if is_folder() { Ok(()) } else { Err(error) })
}
