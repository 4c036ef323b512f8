//! Files that list resource managers' addresses, one to a line. They are hints, so trouble with one is no error.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use super::MOST_LEARNED;
use crate::{
    files::{create_private_dir, replace},
    transport::split_address,
};

const MOST_BYTES: u64 = 16 * 1024;

/// The addresses in a file, or none if it cannot be read.
pub fn read(path: &Path) -> Vec<String> {
    let text =
        File::open(path).and_then(|file| io::read_to_string(file.take(MOST_BYTES))).unwrap_or_default();
    text.lines().filter(|line| split_address(line).is_ok()).map(str::to_owned).collect()
}

/// Replaces a file, whole, with one of this mode. It does not wait for the disk.
pub fn write(path: &Path, addresses: &[String], mode: u32) -> io::Result<()> {
    replace(path, String::from_iter(addresses.iter().flat_map(|address| [address, "\n"])), mode)
}

/// Adds to a private file. Those that are no longer listed stay while there is room, since they may come back.
pub(super) fn add(path: &Path, listed: &[String]) {
    let known = read(path);
    if listed.iter().any(|address| !known.contains(address)) {
        let unlisted = known.iter().filter(|address| !listed.contains(address));
        let all = Vec::from_iter(listed.iter().chain(unlisted).take(MOST_LEARNED).cloned());
        let _ = path.parent().map_or(Ok(()), create_private_dir).and_then(|()| write(path, &all, 0o600));
    }
}
