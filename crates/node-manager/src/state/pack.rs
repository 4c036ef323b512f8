//! Turns a state folder into chunks.

use std::{
    collections::HashMap,
    ffi::CStr,
    fs::File,
    io, mem,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::fs::FileExt,
    },
};

use prost::{Message, bytes::Bytes};
use rustix::{
    fs::{FileType, Mode, OFlags, SeekFrom, Stat, fstat, openat, readlinkat, seek},
    io::Errno,
};

use super::{
    attributes,
    pieces::{CHUNK_PIECES, Chunk, Entry, Extent, Kind, Piece},
    walk::{Step, walk},
};
use crate::folders::PLAIN_FOLDER;

const CHUNK_BYTES: usize = 256 * 1024;
/// Files that have several names must be remembered.
const SHARED_LIMIT: usize = 1_000_000;
/// Whatever has been put in a file's place, opening it neither blocks nor leads elsewhere.
const PLAIN_FILE: OFlags =
    OFlags::NOFOLLOW.union(OFlags::NONBLOCK).union(OFlags::NOCTTY).union(OFlags::CLOEXEC);

struct Packer<S> {
    send: S,
    /// Of the top folder.
    owner: u32,
    /// By device and inode.
    shared: HashMap<(u64, u64), u64>,
    chunk: Chunk,
    bytes: usize,
}

pub fn pack(top: OwnedFd, send: impl FnMut(Bytes) -> io::Result<()>) -> io::Result<()> {
    let owner = fstat(&top)?.st_uid;
    let mut packer = Packer { send, owner, shared: HashMap::new(), chunk: Chunk::default(), bytes: 0 };
    walk(top, |step| match step {
        Step::Entry { parent, name, stat } => packer.add(parent, name, &stat),
        Step::Leave => packer.push(Kind::Leave(())),
    })?;
    packer.chunk.pieces.push(Piece { kind: Some(Kind::Leave(())) });
    packer.flush()
}

impl<S: FnMut(Bytes) -> io::Result<()>> Packer<S> {
    fn add(&mut self, parent: BorrowedFd<'_>, name: &CStr, stat: &Stat) -> io::Result<()> {
        match FileType::from_raw_mode(stat.st_mode) {
            FileType::Directory => {
                let folder = openat(parent, name, PLAIN_FOLDER, Mode::empty())?;
                let entry = self.entry(name, &fstat(&folder)?)?;
                self.push(Kind::Folder(Entry { attributes: attributes::read(folder.as_fd())?, ..entry }))
            }
            FileType::RegularFile => {
                self.add_file(openat(parent, name, PLAIN_FILE, Mode::empty())?.into(), name)
            }
            FileType::Symlink => {
                let target = readlinkat(parent, name, Vec::new())?.into_bytes();
                self.push(Kind::Symlink(Entry { target, ..self.entry(name, stat)? }))
            }
            FileType::Fifo => self.push(Kind::Pipe(self.entry(name, stat)?)),
            FileType::Socket | FileType::CharacterDevice | FileType::BlockDevice | FileType::Unknown => {
                Ok(())
            }
        }
    }

    fn add_file(&mut self, file: File, name: &CStr) -> io::Result<()> {
        let stat = fstat(&file)?;
        let mut entry = self.entry(name, &stat)?;
        if !FileType::from_raw_mode(stat.st_mode).is_file() {
            return Err(io::Error::other("it changed while it was being copied"));
        }
        if stat.st_nlink > 1 {
            if let Some(&shared) = self.shared.get(&(stat.st_dev, stat.st_ino)) {
                return self.push(Kind::HardLink(Entry { shared, ..entry }));
            } else if self.shared.len() == SHARED_LIMIT {
                return Err(io::Error::other(format!(
                    "over the limit of {SHARED_LIMIT} files have hard links"
                )));
            }
            entry.shared = self.shared.len() as u64 + 1;
            self.shared.insert((stat.st_dev, stat.st_ino), entry.shared);
        }
        let (length, mut end) = (entry.length, 0);
        self.push(Kind::File(Entry { attributes: attributes::read(file.as_fd())?, ..entry }))?;
        while end < length {
            let start = match seek(&file, SeekFrom::Data(end)) {
                Err(Errno::NXIO) => break,
                found => found?,
            };
            end = seek(&file, SeekFrom::Hole(start))?.min(length);
            for offset in (start..end).step_by(CHUNK_BYTES) {
                let mut data = vec![0; (end - offset).min(CHUNK_BYTES as u64) as usize];
                file.read_exact_at(&mut data, offset)?;
                self.push(Kind::Extent(Extent { offset, data: data.into() }))?;
            }
        }
        Ok(())
    }

    /// A task can link or move into its folder what it may not read, and the copy would be its own.
    fn entry(&self, name: &CStr, stat: &Stat) -> io::Result<Entry> {
        if stat.st_uid != self.owner {
            let problem =
                format!("it belongs to uid {}, and the task runs as uid {}", stat.st_uid, self.owner);
            return Err(io::Error::other(format!("{problem}\nhint: remove it, or make it the task's")));
        }
        Ok(Entry {
            name: name.to_bytes().into(),
            mode: stat.st_mode,
            seconds: stat.st_mtime,
            nanoseconds: stat.st_mtime_nsec as u32,
            length: stat.st_size as u64,
            ..Entry::default()
        })
    }

    fn push(&mut self, kind: Kind) -> io::Result<()> {
        self.bytes += kind.encoded_len();
        self.chunk.pieces.push(Piece { kind: Some(kind) });
        if self.bytes < CHUNK_BYTES && self.chunk.pieces.len() < CHUNK_PIECES { Ok(()) } else { self.flush() }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.bytes = 0;
        (self.send)(mem::take(&mut self.chunk).encode_to_vec().into())
    }
}
