//! Shows cached trees in a folder without copying them. What a task changes goes to a layer of its own.

use std::{
    ffi::OsStr,
    fs, io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use heddle_protocol::{
    files::{create_private_dir, if_found},
    packages::Hasher,
};
use nix::{
    errno::Errno,
    mount::{MntFlags, MsFlags, mount, umount2},
};

use super::shelf::Entry;

/// `volatile` keeps unmounting from syncing the whole disk. The next two let a task rename a folder,
/// and change a file with several names, as it could in a copy.
const OPTIONS: &str = "volatile,redirect_dir=on,index=on";
/// The kernel silently drops any more.
const OPTIONS_LIMIT: usize = 4095;

/// Mounts outlive us, so each has a record: the keys of its entries, a NUL, and its folder.
pub struct Mounts {
    records: PathBuf,
}

impl Mounts {
    pub fn open(records: PathBuf) -> io::Result<Self> {
        create_private_dir(&records).map(|()| Self { records })
    }

    /// The folders that may have a mount, and the entries that each shows.
    pub fn recorded(&self) -> io::Result<Vec<(PathBuf, Vec<String>)>> {
        let mut found = Vec::new();
        for record in fs::read_dir(&self.records)? {
            let record = record?.path();
            let content = fs::read(&record)?;
            let mut parts = content.splitn(2, |&byte| byte == 0).map(OsStr::from_bytes);
            match parts.next().zip(parts.next().map(PathBuf::from)).filter(|(_, folder)| folder.exists()) {
                Some((keys, folder)) => {
                    found.push((folder, keys.to_string_lossy().lines().map(str::to_owned).collect()));
                }
                None => fs::remove_file(record)?,
            }
        }
        Ok(found)
    }

    /// Mounts on a folder that has nothing, or only its [`own_layer`].
    pub fn mount(&self, folder: &Path, layers: &[&Entry]) -> io::Result<()> {
        let (upper, work) = (own_layer(folder)?, folder.join("work"));
        let lower = layers.iter().map(|layer| escaped(&layer.content())).collect::<Vec<_>>().join(&b':');
        let options = [
            OPTIONS.as_bytes(),
            b",lowerdir=",
            &lower,
            b",upperdir=",
            &escaped(&upper),
            b",workdir=",
            &escaped(&work),
        ]
        .concat();
        if options.len() > OPTIONS_LIMIT {
            return Err(io::Error::other("there are too many layers"));
        }
        let keys: String = layers.iter().flat_map(|layer| [&layer.key, "\n"]).collect();
        fs::write(self.record_of(folder), [keys.as_bytes(), folder.as_os_str().as_bytes()].join(&0))?;
        create_private_dir(&work)?;
        let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV;
        Ok(mount(Some("heddle"), folder, Some("overlay"), flags, Some(&*options))?)
    }

    /// Undoes `mount`, however far that got.
    pub fn unmount(&self, folder: &Path) -> io::Result<()> {
        match umount2(folder, MntFlags::MNT_DETACH | MntFlags::UMOUNT_NOFOLLOW) {
            Ok(()) | Err(Errno::EINVAL | Errno::ENOENT | Errno::EPERM) => {}
            Err(other) => return Err(other.into()),
        }
        if_found(fs::remove_file(self.record_of(folder))).map(drop)
    }

    fn record_of(&self, folder: &Path) -> PathBuf {
        let mut hasher = Hasher::default();
        hasher.update(folder.as_os_str().as_bytes());
        self.records.join(hasher.finish())
    }
}

/// Makes the layer that takes what a task changes. It is in the task's folder, hidden beneath the mount.
pub fn own_layer(folder: &Path) -> io::Result<PathBuf> {
    let upper = folder.join("upper");
    create_private_dir(&upper).map(|()| upper)
}

fn escaped(path: &Path) -> Vec<u8> {
    let escape = |&byte| br",:\".contains(&byte).then_some(b'\\').into_iter().chain([byte]);
    path.as_os_str().as_bytes().iter().flat_map(escape).collect()
}
