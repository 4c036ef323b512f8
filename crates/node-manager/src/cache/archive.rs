//! Reads the entries of a tar, a tar.gz or a zip into a tree.

use std::{
    cell::Cell,
    ffi::OsStr,
    fs::File,
    io::{self, BufReader, Read},
    os::unix::ffi::OsStrExt,
    path::Path,
    time::{Duration, UNIX_EPOCH},
};

use flate2::read::MultiGzDecoder;
use heddle_protocol::{shipping::ArchiveFormat, units::Size};
use rustix::fs::FileType;
use tar::EntryType;
use zip::ZipArchive;

use super::{
    failure::Failure,
    tree::{PATH_LIMIT, Tree, damaged, refuse},
    zip_guard::{DIRECTORY_LIMIT, Guarded},
};

/// What may lie between two files of a tar. The tar crate holds long names and attributes in memory.
const HEADER_LIMIT: u64 = 1 << 20;
const SPECIAL: &str = "is a device, a pipe or a socket";
const PAX_SPARSE: &str =
    "is a sparse file in the pax format\nhint: make the tar with `--format=gnu`, or without `--sparse`";

pub fn unpack(archive: File, tree: &mut Tree<'_>) -> Result<(), Failure> {
    match ArchiveFormat::of(&archive)? {
        Some(ArchiveFormat::Tar) => unpack_tar(BufReader::new(archive), tree),
        Some(ArchiveFormat::TarGz) => unpack_tar(MultiGzDecoder::new(archive), tree),
        Some(ArchiveFormat::Zip) => unpack_zip(archive, tree, |_| true),
        None => Err(Failure::Resource(
            "it is not a tar, tar.gz, zip or jar archive\nhint: ship a single file with `files`".into(),
        )),
    }
}

fn unpack_tar(source: impl Read, tree: &mut Tree<'_>) -> Result<(), Failure> {
    let allowance = Cell::new(HEADER_LIMIT);
    let mut archive = tar::Archive::new(Rationed { source, allowance: &allowance, ran_out: false });
    for entry in archive.entries().map_err(corrupt)? {
        let mut entry = entry.map_err(corrupt)?;
        let mut attributes = entry.pax_extensions().map_err(corrupt)?.into_iter().flatten().flatten();
        let is_sparse = attributes.any(|attribute| attribute.key_bytes().starts_with(b"GNU.sparse."));
        let (name, target) = (entry.path_bytes().into_owned(), entry.link_name_bytes().unwrap_or_default());
        let (name, header) = (path(&name), entry.header());
        let mode = || header.mode().map_err(|cause| damaged(name, cause));
        match header.entry_type() {
            _ if is_sparse => return Err(refuse(name, PAX_SPARSE)),
            EntryType::Directory => tree.add_folder(name, mode()?)?,
            EntryType::Symlink => tree.add_symlink(name, path(&target))?,
            EntryType::Link => tree.add_hard_link(name, path(&target))?,
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                let modified =
                    header.mtime().ok().and_then(|at| UNIX_EPOCH.checked_add(Duration::from_secs(at)));
                let (mode, size) = (mode()?, entry.size());
                allowance.set(size);
                if tree.add_file(name, mode, modified, &mut entry)? != size {
                    return Err(refuse(name, "is cut short"));
                }
            }
            // What `tar --listed-incremental` has for a folder.
            other if other.as_byte() == b'D' => tree.add_folder(name, mode()?)?,
            EntryType::XGlobalHeader => continue,
            _ => return Err(refuse(name, SPECIAL)),
        }
        allowance.set(HEADER_LIMIT);
    }
    let Rationed { source, ran_out, .. } = archive.into_inner();
    if ran_out {
        return Err(corrupt(io::Error::other("it is cut short, before the zeros that end a tar")));
    }
    // gzip's own checksum comes after the end of the tar.
    io::copy(&mut source.take(HEADER_LIMIT), &mut io::sink()).map(drop).map_err(corrupt)
}

/// Takes only the entries whose names are `wanted`.
pub fn unpack_zip(source: File, tree: &mut Tree<'_>, wanted: impl Fn(&[u8]) -> bool) -> Result<(), Failure> {
    let allowance = Cell::new(Some(DIRECTORY_LIMIT));
    let source = BufReader::new(Guarded { file: source, allowance: &allowance });
    let mut archive = ZipArchive::new(source).map_err(|cause| corrupt(cause.into()))?;
    allowance.set(None);
    for index in 0..archive.len() {
        let mut entry = archive.by_index(index).map_err(|cause| corrupt(cause.into()))?;
        let (name, mode) = (entry.name_raw().to_vec(), entry.unix_mode().filter(|&mode| mode != 0));
        if !wanted(&name) {
            continue;
        }
        let name = path(&name);
        match FileType::from_raw_mode(mode.unwrap_or_default()) {
            _ if entry.is_dir() => tree.add_folder(name, mode.unwrap_or(0o755))?,
            FileType::Directory => tree.add_folder(name, mode.unwrap_or(0o755))?,
            FileType::Symlink => {
                let mut target = Vec::new();
                let mut content = entry.by_ref().take(PATH_LIMIT as u64 + 1);
                content.read_to_end(&mut target).map_err(|cause| damaged(name, cause))?;
                tree.add_symlink(name, path(&target))?;
            }
            FileType::RegularFile | FileType::Unknown => {
                tree.add_file(name, mode.unwrap_or(0o644), None, &mut entry)?;
            }
            _ => return Err(refuse(name, SPECIAL)),
        }
    }
    Ok(())
}

fn path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

fn corrupt(cause: io::Error) -> Failure {
    match cause.raw_os_error() {
        Some(libc::EIO) => cause.into(),
        _ => Failure::Resource(format!("the archive cannot be read: {}", cause.to_string().escape_debug())),
    }
}

struct Rationed<'a, R> {
    source: R,
    allowance: &'a Cell<u64>,
    /// The tar crate takes the end of its source for a proper end.
    ran_out: bool,
}

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.source.read(buffer)?;
        self.ran_out |= length == 0 && !buffer.is_empty();
        let left = self.allowance.get().checked_sub(length as u64);
        self.allowance.set(left.ok_or_else(|| {
            io::Error::other(format!("a header is too long: the limit is {}", Size(HEADER_LIMIT)))
        })?);
        Ok(length)
    }
}
