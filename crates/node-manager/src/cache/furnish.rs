//! Makes a container's folder from cached resources, and clears it away.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, ErrorKind, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::Path,
    sync::Arc,
};

use heddle_protocol::{contract::Furnishing, wire::Account};
use nix::unistd::Uid;
use walkdir::WalkDir;

use super::{
    Cache, Furnished, Pinned,
    copy::{copy_contents, link_contents},
    hand_over,
    overlay::own_layer,
    shelf::Entry,
};
use crate::removal::remove_tree;

/// Up to this size, copying a tree is no slower than mounting it.
const SMALL: u64 = 128 * 1024;
/// Up to this many files, linking to each is no slower.
const FEW: usize = 500;

impl Cache {
    /// Makes `folder`, fills it, and hands it to `account`. Even if that fails, it needs a `clear`. It blocks.
    pub fn furnish(
        &self,
        folder: &Path,
        resources: Vec<Pinned>,
        extras: &[Furnishing],
        account: Option<&Account>,
    ) -> io::Result<()> {
        create(folder)?;
        if !resources.is_empty() {
            self.fill(folder, resources, account)?;
        }
        extras.iter().try_for_each(|extra| add(folder, extra, account))?;
        // Last, so that no task can plant a link for us to follow.
        hand_over(folder, account)
    }

    /// Whether a folder was given any resources.
    pub fn has_furnished(&self, folder: &Path) -> bool {
        self.furnished.lock().contains_key(folder)
    }

    /// Deletes a folder, and lets go of its resources. The folder need not exist. It blocks.
    pub fn clear(&self, folder: &Path) -> io::Result<()> {
        let Some(mounted) = self.furnished.lock().get(folder).map(|furnished| furnished.mounted) else {
            return remove_tree(folder);
        };
        if mounted {
            self.mounts.unmount(folder)?;
        }
        self.furnished.lock().remove(folder);
        self.shelf.trim();
        remove_tree(folder)
    }

    fn fill(&self, folder: &Path, mut resources: Vec<Pinned>, account: Option<&Account>) -> io::Result<()> {
        // The package comes first, since a named resource replaces what the package has by that name.
        resources.sort_by(|a, b| a.name.cmp(&b.name));
        resources.iter().try_for_each(|resource| resource.entry.note_use())?;
        let entries = Vec::from_iter(resources.iter().map(|resource| resource.entry.clone()));
        if resources.iter().all(|resource| resource.is_shared) {
            if self.share(folder, &entries, account).is_ok() {
                return Ok(());
            }
            // Most likely the cache is on another file system.
            remove_tree(folder).and_then(|()| create(folder))?;
        }
        let package = resources.first().filter(|first| first.name.is_empty()).map(|it| it.entry.content());
        let replaces = |resource: &Pinned| {
            let in_package = |package: &Path| package.join(&resource.name).symlink_metadata().is_ok();
            !resource.name.is_empty() && package.as_deref().is_some_and(in_package)
        };
        let root = Uid::effective().is_root();
        let is_layer = |resource: &Pinned| root && resource.entry.size > SMALL && !replaces(resource);
        let layers: Vec<_> = resources.iter().filter(|it| is_layer(it)).map(|it| &*it.entry).collect();

        let mut mounted = !layers.is_empty();
        self.furnished.lock().insert(folder.to_owned(), Furnished { entries, mounted });
        // Root in a container may not be allowed to.
        if mounted && let Err(error) = self.mounts.mount(folder, &layers) {
            tracing::warn!(folder = %folder.display(), %error, "cannot mount an overlay, so a large package is being copied");
            mounted = false;
            remove_tree(folder).and_then(|()| create(folder))?;
        }
        for resource in resources.iter().filter(|resource| !(mounted && is_layer(resource))) {
            if replaces(resource) {
                remove(&folder.join(&resource.name))?;
            }
            copy_contents(&resource.entry.content(), folder, account)?;
        }
        Ok(())
    }

    /// Shows the entries' own files: through an overlay where they are many, or else by hard links.
    fn share(&self, folder: &Path, entries: &[Arc<Entry>], account: Option<&Account>) -> io::Result<()> {
        let link = |entries: &[&Entry], to: &Path| {
            entries.iter().try_for_each(|entry| link_contents(&entry.content(), to, account))
        };
        let is_layer = |entry: &&Entry| {
            Uid::effective().is_root() && WalkDir::new(entry.content()).into_iter().nth(FEW).is_some()
        };
        let (layers, others): (Vec<_>, Vec<_>) = entries.iter().map(Arc::as_ref).partition(is_layer);
        let mounted = !layers.is_empty();
        self.furnished.lock().insert(folder.to_owned(), Furnished { entries: entries.into(), mounted });
        if mounted {
            // No link can be made through the mount.
            link(&others, &own_layer(folder)?)?;
            // Root in a container may not be allowed to.
            let Err(error) = self.mounts.mount(folder, &layers) else { return Ok(()) };
            tracing::warn!(folder = %folder.display(), %error, "cannot mount an overlay, so many files are being linked");
            remove_tree(folder).and_then(|()| create(folder))?;
        }
        link(&[layers, others].concat(), folder)
    }
}

fn create(folder: &Path) -> io::Result<()> {
    DirBuilder::new().mode(0o700).create(folder)
}

/// Neither kind follows or replaces what a resource has put there.
fn add(folder: &Path, extra: &Furnishing, account: Option<&Account>) -> io::Result<()> {
    match extra {
        Furnishing::File(name, content) => {
            let path = folder.join(name);
            File::options().write(true).create_new(true).mode(0o600).open(&path)?.write_all(content)?;
            hand_over(&path, account)
        }
        Furnishing::Folder(name) => match create(&folder.join(name)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            made => made.and_then(|()| hand_over(&folder.join(name), account)),
        },
    }
}

fn remove(path: &Path) -> io::Result<()> {
    if path.symlink_metadata()?.is_dir() { remove_tree(path) } else { fs::remove_file(path) }
}
