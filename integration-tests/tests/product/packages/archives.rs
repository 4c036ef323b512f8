//! Archives with exactly the entries that a test names, including those that no tool would write.

use std::io::{Cursor, Write};

use flate2::{Compression, write::GzEncoder};
use tar::{EntryType, Header};
use zip::{ZipWriter, write::SimpleFileOptions};

#[derive(Clone, Copy)]
pub enum Item<'a> {
    File(u32, &'a [u8]),
    Folder(u32),
    Symlink(&'a str),
    HardLink(&'a str),
    Device,
}

pub fn tar(entries: &[(&str, Item<'_>)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for &(name, item) in entries {
        let (kind, mode, content, target) = match item {
            Item::File(mode, content) => (EntryType::Regular, mode, content, ""),
            Item::Folder(mode) => (EntryType::Directory, mode, &[][..], ""),
            Item::Symlink(target) => (EntryType::Symlink, 0o777, &[][..], target),
            Item::HardLink(target) => (EntryType::Link, 0o644, &[][..], target),
            Item::Device => (EntryType::Char, 0o666, &[][..], ""),
        };
        let mut header = Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_link_name_literal(target).unwrap();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_size(content.len() as u64);
        header.set_cksum();
        archive.append(&header, content).unwrap();
    }
    archive.into_inner().unwrap()
}

/// A zip has no hard links or devices, so they are left out.
pub fn zip(entries: &[(&str, Item<'_>)]) -> Vec<u8> {
    let (mut archive, options) = (ZipWriter::new(Cursor::new(Vec::new())), SimpleFileOptions::default());
    for &(name, item) in entries {
        match item {
            Item::File(mode, content) => {
                archive.start_file(name, options.unix_permissions(mode)).unwrap();
                archive.write_all(content).unwrap();
            }
            Item::Folder(mode) => archive.add_directory(name, options.unix_permissions(mode)).unwrap(),
            Item::Symlink(target) => archive.add_symlink(name, target, options).unwrap(),
            Item::HardLink(_) | Item::Device => {}
        }
    }
    archive.finish().unwrap().into_inner()
}

/// Says that the next gigabyte is the name of an entry.
pub fn long_name_header() -> Vec<u8> {
    let mut header = Header::new_gnu();
    header.set_entry_type(EntryType::GNULongName);
    header.set_size(1 << 30);
    header.set_cksum();
    header.as_bytes().to_vec()
}

/// As `tar --format=posix --sparse` begins one.
pub fn pax_sparse() -> Vec<u8> {
    let (mut archive, mut header) = (tar::Builder::new(Vec::new()), Header::new_ustar());
    archive.append_pax_extensions([("GNU.sparse.major", &b"1"[..])]).unwrap();
    header.set_size(0);
    archive.append_data(&mut header, "GNUSparseFile.0/file", &[][..]).unwrap();
    archive.into_inner().unwrap()
}

pub fn gzip(content: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(content).unwrap();
    encoder.finish().unwrap()
}
