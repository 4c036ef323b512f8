//! Packs a folder as a tar that depends only on names, modes and contents, so that an unchanged
//! folder keeps its checksum.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use heddle_protocol::shipping::link_stays_inside;
use tar::{Builder, EntryType, Header};
use walkdir::{DirEntry, WalkDir};

/// The start of 2000. Zero would upset tools such as zip, which know no time before 1980.
const MODIFIED: u64 = 946_684_800;

/// The first name of each file that has several, by device and inode.
type FirstNames = HashMap<(u64, u64), PathBuf>;

pub fn pack(folder: &Path, sink: impl Write) -> io::Result<()> {
    let (mut archive, mut first_names) = (Builder::new(sink), FirstNames::new());
    for entry in WalkDir::new(folder).min_depth(1).sort_by_file_name() {
        let entry = entry?;
        let name = entry.path().strip_prefix(folder).map_err(io::Error::other)?;
        append(&mut archive, &entry, name, &mut first_names)
            .map_err(|cause| io::Error::new(cause.kind(), format!("`{}`: {cause}", name.display())))?;
    }
    archive.into_inner()?.flush()
}

fn append(
    archive: &mut Builder<impl Write>,
    entry: &DirEntry,
    name: &Path,
    first_names: &mut FirstNames,
) -> io::Result<()> {
    let (metadata, mut header) = (entry.metadata()?, Header::new_gnu());
    header.set_mode(metadata.mode() & 0o777);
    header.set_mtime(MODIFIED);
    header.set_uid(0);
    header.set_gid(0);
    header.set_size(0);
    let inode = (metadata.dev(), metadata.ino());
    if metadata.is_dir() {
        header.set_entry_type(EntryType::Directory);
        archive.append_data(&mut header, name, io::empty())
    } else if metadata.is_symlink() {
        let target = fs::read_link(entry.path())?;
        if !link_stays_inside(name, &target) {
            return Err(io::Error::other(format!(
                "it links to {}, outside the folder\nhint: put a copy in its place",
                target.display()
            )));
        }
        header.set_entry_type(EntryType::Symlink);
        archive.append_link(&mut header, name, target)
    } else if !metadata.is_file() {
        Err(io::Error::other("it is not a file, a folder or a link\nhint: move it out of the folder"))
    } else if let Some(first) = first_names.get(&inode) {
        header.set_entry_type(EntryType::Link);
        archive.append_link(&mut header, name, first)
    } else {
        if metadata.nlink() > 1 {
            first_names.insert(inode, name.to_owned());
        }
        header.set_entry_type(EntryType::Regular);
        header.set_size(metadata.len());
        archive.append_data(&mut header, name, File::open(entry.path())?.take(metadata.len()))
    }
}
