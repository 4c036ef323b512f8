//! A small file beside sled's, which says what they ought to hold.
//!
//! Its first line is the store's format, and must be so in every later version: opening sled rewrites its
//! files, so a newer store has to be recognised without that. The second is the number of the last commit.
//! That is written after the commit's sync and is not synced itself, so it may lag, and never leads.

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Write},
    os::unix::fs::FileExt,
    path::Path,
};

pub const NAME: &str = "marker";
const DRAFT: &str = "marker.new";

pub enum Found {
    /// The store is new, or is older than markers.
    Nothing,
    Garbage,
    Marker {
        format: String,
        /// Absent if it cannot be read, which in another format is no fault.
        commit: Option<u64>,
    },
}

pub struct Marker {
    file: File,
    commit_at: u64,
}

impl Marker {
    pub fn read(folder: &Path) -> io::Result<Found> {
        let bytes = match fs::read(folder.join(NAME)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Found::Nothing),
            bytes => bytes?,
        };
        let is_name = |line: &str| !line.is_empty() && line.bytes().all(|byte| matches!(byte, b' '..=b'~'));
        Ok(match String::from_utf8_lossy(&bytes).split_once('\n') {
            Some((format, rest)) if is_name(format) => Found::Marker {
                format: format.to_owned(),
                commit: rest.strip_suffix('\n').and_then(|number| number.parse().ok()),
            },
            _ => Found::Garbage,
        })
    }

    /// Opens one that names this format.
    pub fn open(folder: &Path, format: &str) -> io::Result<Self> {
        let file = File::options().write(true).open(folder.join(NAME))?;
        Ok(Self { file, commit_at: format.len() as u64 + 1 })
    }

    /// Puts a new one on disk, whole or not at all.
    pub fn create(folder: &Path, format: &str, commit: u64) -> io::Result<Self> {
        let mut draft = File::create(folder.join(DRAFT))?;
        draft.write_all(format!("{format}\n{}", line(commit)).as_bytes())?;
        draft.sync_data()?;
        fs::rename(folder.join(DRAFT), folder.join(NAME))?;
        File::open(folder)?.sync_all()?;
        Self::open(folder, format)
    }

    pub fn note(&self, commit: u64) -> io::Result<()> {
        self.file.write_all_at(line(commit).as_bytes(), self.commit_at)
    }
}

/// Always of one length, so that writing it takes no more disk.
fn line(commit: u64) -> String {
    format!("{commit:020}\n")
}
