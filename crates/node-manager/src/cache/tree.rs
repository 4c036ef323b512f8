//! Builds a tree from entries that cannot be trusted. Nobody else can reach it meanwhile, so what was
//! checked stays true.

use std::{
    collections::BTreeMap,
    fs::{self, File, Permissions},
    io::{self, ErrorKind, Read, Write},
    os::unix::{
        ffi::OsStrExt,
        fs::{PermissionsExt, symlink},
    },
    path::{Component, Path, PathBuf},
    time::SystemTime,
};

use heddle_protocol::{shipping::link_stays_inside, units::Size, wire::Account};

use super::{failure::Failure, hand_over};

/// With the cache's own path before it, a name still fits in the 4,096 bytes that Linux allows.
pub const PATH_LIMIT: usize = 2048;
const NAME_LIMIT: usize = 255;
pub const ENTRY_LIMIT: u64 = 1_000_000;
/// What an entry is counted as taking, besides its content.
const ENTRY_SIZE: u64 = 4096;
/// The modes in a shared tree, which are Hadoop's.
const SHARED_FILE: u32 = 0o500;
const SHARED_FOLDER: u32 = 0o700;
const BUFFER: usize = 256 * 1024;

pub struct Tree<'a> {
    /// Where names start from.
    top: PathBuf,
    owner: Option<&'a Account>,
    limit: Size,
    size: u64,
    entries: u64,
    /// The last entry's folder, which has been checked. The next entry is usually beside it.
    last_parent: PathBuf,
    /// Folders that cannot have their modes until they are filled.
    read_only: BTreeMap<PathBuf, u32>,
    buffer: Vec<u8>,
    is_shared: bool,
}

impl<'a> Tree<'a> {
    pub fn create(top: PathBuf, owner: Option<&'a Account>, limit: Size) -> io::Result<Self> {
        fs::create_dir(&top)?;
        let (last_parent, read_only, buffer) = (PathBuf::new(), BTreeMap::new(), vec![0; BUFFER]);
        Ok(Self { top, owner, limit, size: 0, entries: 0, last_parent, read_only, buffer, is_shared: false })
    }

    /// Makes it one for YARN's containers. Entries' own modes do not count, and links may lead anywhere, as those of
    /// a packed Python environment do.
    pub fn shared(self) -> Self {
        Self { is_shared: true, ..self }
    }

    /// Puts all later entries in a new folder, which they cannot leave.
    pub fn descend(&mut self, name: &Path) -> Result<(), Failure> {
        self.add_folder(name, 0o755)?;
        self.top.push(name);
        self.last_parent.clear();
        Ok(())
    }

    pub fn add_folder(&mut self, name: &Path, mode: u32) -> Result<(), Failure> {
        let (inside, mode) =
            (plain(name)?, if self.is_shared { SHARED_FOLDER } else { mode & 0o777 | 0o500 });
        if inside.as_os_str().is_empty() {
            return Ok(());
        }
        self.count(name)?;
        self.make_parents(name, &inside)?;
        let path = self.top.join(inside);
        match path.symlink_metadata() {
            Ok(found) if found.is_dir() => {}
            Ok(_) => return Err(refuse(name, "is both a folder and something else")),
            Err(_) => self.make_folder(&path)?,
        }
        // With an owner we are root, and can fill a read-only folder.
        let for_now = if self.owner.is_some() { mode } else { mode | 0o200 };
        fs::set_permissions(&path, Permissions::from_mode(for_now))?;
        if for_now != mode {
            self.read_only.insert(path, mode);
        }
        Ok(())
    }

    /// Gives the length of the content.
    pub fn add_file(
        &mut self,
        name: &Path,
        mode: u32,
        modified: Option<SystemTime>,
        mut content: impl Read,
    ) -> Result<u64, Failure> {
        let path = self.make_room(name)?;
        let (mut file, before) = (File::create_new(&path)?, self.size);
        loop {
            let length = content.read(&mut self.buffer).map_err(|cause| damaged(name, cause))?;
            if length == 0 {
                break;
            }
            self.grow(name, length as u64)?;
            file.write_all(&self.buffer[..length])?;
        }
        // Its owner can always read it, or a node manager that is not root could not copy it.
        let mode = if self.is_shared { SHARED_FILE } else { mode & 0o777 | 0o400 };
        file.set_permissions(Permissions::from_mode(mode))?;
        modified.map_or(Ok(()), |at| file.set_modified(at))?;
        hand_over(&path, self.owner)?;
        Ok(self.size - before)
    }

    pub fn add_symlink(&mut self, name: &Path, target: &Path) -> Result<(), Failure> {
        let bytes = target.as_os_str().as_bytes();
        if bytes.is_empty() || bytes.len() > PATH_LIMIT || bytes.contains(&0) {
            return Err(refuse(name, "is a link with no valid target"));
        } else if !self.is_shared && !link_stays_inside(&plain(name)?, target) {
            return Err(refuse(name, &format!("links to `{}`, outside the archive", shown(target))));
        }
        let path = self.make_room(name)?;
        Ok(symlink(target, &path).and_then(|()| hand_over(&path, self.owner))?)
    }

    pub fn add_hard_link(&mut self, name: &Path, target: &Path) -> Result<(), Failure> {
        let path = self.make_room(name)?;
        // A link in a shared tree may lead through one outside, which its user could change after any check.
        let original = plain(target).ok().filter(|it| !self.is_shared || self.is_beneath_folders(it));
        let original = original.map(|target| self.top.join(target));
        let original = original.filter(|it| it.symlink_metadata().is_ok_and(|found| found.is_file()));
        let problem = || format!("links to `{}`, which is not an earlier file of the archive", shown(target));
        fs::hard_link(original.ok_or_else(|| refuse(name, &problem()))?, path).map_err(|error| {
            match error.kind() {
                ErrorKind::TooManyLinks => refuse(name, "is one of too many links to a file"),
                _ => error.into(),
            }
        })
    }

    /// Gives the size of the whole.
    pub fn finish(self) -> io::Result<u64> {
        for (folder, mode) in self.read_only {
            fs::set_permissions(folder, Permissions::from_mode(mode))?;
        }
        Ok(self.size)
    }

    /// Whether the way to an entry has no link in it. None is followed to find that out.
    fn is_beneath_folders(&self, inside: &Path) -> bool {
        let mut path = self.top.clone();
        inside.parent().into_iter().flatten().all(|step| {
            path.push(step);
            path.symlink_metadata().is_ok_and(|found| found.is_dir())
        })
    }

    /// Gives the path for an entry that is not a folder. As in tar, it replaces an earlier one.
    fn make_room(&mut self, name: &Path) -> Result<PathBuf, Failure> {
        let inside = plain(name)?;
        self.count(name)?;
        self.make_parents(name, &inside)?;
        let path = self.top.join(inside);
        match path.symlink_metadata() {
            Ok(found) if found.is_dir() => return Err(refuse(name, "is both a folder and something else")),
            Ok(_) => fs::remove_file(&path)?,
            Err(_) => {}
        }
        Ok(path)
    }

    fn make_parents(&mut self, name: &Path, inside: &Path) -> Result<(), Failure> {
        let (parent, mut path) = (inside.parent().unwrap_or(inside), self.top.clone());
        if parent == self.last_parent {
            return Ok(());
        }
        for step in parent {
            path.push(step);
            match path.symlink_metadata() {
                Ok(found) if found.is_dir() => {}
                Ok(_) => return Err(refuse(name, "is beneath a link or a file")),
                Err(_) => {
                    self.count(name)?;
                    self.make_folder(&path)?;
                }
            }
        }
        parent.clone_into(&mut self.last_parent);
        Ok(())
    }

    fn make_folder(&self, path: &Path) -> io::Result<()> {
        fs::create_dir(path)?;
        fs::set_permissions(path, Permissions::from_mode(0o755))?;
        hand_over(path, self.owner)
    }

    fn count(&mut self, name: &Path) -> Result<(), Failure> {
        self.entries += 1;
        if self.entries > ENTRY_LIMIT {
            return Err(refuse(name, &format!("is past the limit of {ENTRY_LIMIT} entries")));
        }
        self.grow(name, ENTRY_SIZE)
    }

    fn grow(&mut self, name: &Path, bytes: u64) -> Result<(), Failure> {
        self.size += bytes;
        if self.size <= self.limit.0 {
            return Ok(());
        }
        let hint = "hint: ship less, or raise the node's --cache-limit";
        Err(refuse(name, &format!("takes it past the limit of {}\n{hint}", self.limit)))
    }
}

pub fn refuse(name: &Path, problem: &str) -> Failure {
    Failure::Resource(format!("the entry `{}` {problem}", shown(name)))
}

pub fn damaged(name: &Path, cause: io::Error) -> Failure {
    match cause.raw_os_error() {
        Some(libc::EIO) => cause.into(),
        _ => refuse(name, &format!("is damaged: {}", cause.to_string().escape_debug())),
    }
}

/// A name as steps down from the top.
fn plain(name: &Path) -> Result<PathBuf, Failure> {
    if name.as_os_str().len() > PATH_LIMIT || name.iter().any(|step| step.len() > NAME_LIMIT) {
        let problem =
            format!("is past the limit of {PATH_LIMIT} bytes for a path, or {NAME_LIMIT} for one name in it");
        return Err(refuse(name, &problem));
    }
    let check = |step| match step {
        Component::Normal(step) if step.as_bytes().contains(&0) => Err(refuse(name, "has a NUL in its name")),
        Component::Normal(step) => Ok(step),
        Component::ParentDir => Err(refuse(name, "has `..` in its path")),
        _ => Err(refuse(name, "has an absolute path")),
    };
    name.components().filter(|step| *step != Component::CurDir).map(check).collect()
}

/// Short enough to leave room for the rest of a message.
fn shown(name: &Path) -> String {
    name.to_string_lossy().escape_debug().take(300).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_may_lead_out_of_a_shared_tree_and_is_never_followed() {
        let scratch = tempfile::tempdir().unwrap();
        fs::write(scratch.path().join("private"), "").unwrap();
        let mut tree = Tree::create(scratch.path().join("tree"), None, Size::mib(1)).unwrap().shared();
        tree.add_symlink(Path::new("out"), scratch.path()).unwrap();
        assert!(tree.add_hard_link(Path::new("taken"), Path::new("out/private")).is_err());
        tree.add_file(Path::new("in/own"), 0o644, None, io::empty()).unwrap();
        tree.add_hard_link(Path::new("again"), Path::new("in/own")).unwrap();
        assert!(tree.add_hard_link(Path::new("and-back"), Path::new("out/tree/in/own")).is_err());
        assert!(tree.add_file(Path::new("out/planted"), 0o644, None, io::empty()).is_err());
        assert!(tree.add_folder(Path::new("out"), 0o777).is_err());
    }

    #[test]
    fn entries_are_capped_and_implied_folders_count() {
        let scratch = tempfile::tempdir().unwrap();
        let mut tree = Tree::create(scratch.path().join("tree"), None, Size::mib(1)).unwrap();
        tree.entries = ENTRY_LIMIT - 3;
        tree.add_file(Path::new("a/b/c"), 0o644, None, io::empty()).unwrap();
        let refusal = tree.add_folder(Path::new("d"), 0o755);
        assert_eq!(refusal, Err(refuse(Path::new("d"), "is past the limit of 1000000 entries")));
    }
}
