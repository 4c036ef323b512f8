//! A file from which the next keeper learns of this one's containers, should it be killed.
//!
//! A container's slot is written before its process exists, and the process stamps its own pid there
//! before it runs anything. So no process is ever unaccounted for. Nothing is synced: the page cache
//! outlives any process, and a reboot ends the containers too. Only a launch makes the file grow, so a
//! full disk can refuse a launch, and cannot keep what is running from being recorded.

use std::{
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::Path,
};

use heddle_protocol::ContainerId;
use prost::Message;

use super::{
    procfs,
    protocol::{Held, Limits},
};
use crate::boot::Boot;

const SLOT_BYTES: usize = 512;
/// A slot starts with the pid and the time of birth. The entry follows, after its length.
const STAMP_BYTES: usize = 12;
/// Where in the first slot the end of the node's lease is.
const LEASE_AT: u64 = 64;

/// What a keeper must know of a container.
#[derive(Clone, PartialEq, Message)]
pub struct Entry {
    #[prost(message, required, tag = "1")]
    pub held: Held,
    #[prost(message, optional, tag = "2")]
    pub limits: Option<Limits>,
    /// The name of its cgroup.
    #[prost(uint64, optional, tag = "3")]
    pub group: Option<u64>,
    /// We have signalled it, so its end is our doing.
    #[prost(bool, tag = "4")]
    pub stopped: bool,
    /// The CPU time that earlier containers spent in its cgroup.
    #[prost(uint64, tag = "5")]
    pub cpu_base: u64,
    /// It runs only while the node's lease holds.
    #[prost(bool, tag = "6")]
    pub leased: bool,
    /// It is held still because the lease has run out, whether or not it is paused too.
    #[prost(bool, tag = "7")]
    pub frozen: bool,
}

/// Where in the file. The first slot holds the name of the boot, and the lease, instead.
#[derive(Clone, Copy, Debug)]
pub struct Slot(u64);

pub struct Ledger {
    file: File,
    free: Vec<Slot>,
    end: u64,
}

/// Lets a process that may not allocate record that it exists.
#[derive(Clone, Copy)]
pub struct Stamp<'a>(&'a File, Slot);

impl Ledger {
    /// Gives back the entries of this boot.
    pub fn open(path: &Path) -> io::Result<(Self, Vec<(Slot, Entry)>)> {
        let boot = Boot::current()?;
        let mut file =
            File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)?;
        let mut old = Vec::new();
        file.read_to_end(&mut old)?;
        if !is_of(&boot, &old) {
            // It is never emptied, since a full disk might not give its first block back.
            file.set_len(LEASE_AT)?;
            old.clear();
        }
        let name = format!("{:\0<1$}", boot.name(), LEASE_AT as usize);
        if !old.starts_with(name.as_bytes()) {
            file.write_all_at(name.as_bytes(), 0)?;
        }
        let (mut ledger, mut entries) = (Self { file, free: Vec::new(), end: SLOT_BYTES as u64 }, Vec::new());
        for bytes in old.chunks(SLOT_BYTES).skip(1) {
            let slot = ledger.grow();
            match decode(bytes) {
                Some(entry) => entries.push((slot, entry)),
                None => ledger.free.push(slot),
            }
        }
        Ok((ledger, entries))
    }

    /// The entries of a ledger that a keeper has open.
    pub fn peek(path: &Path) -> io::Result<Vec<(Slot, Entry)>> {
        Ok(entries(&fs::read(path)?))
    }

    /// The lease in a ledger of this boot, and the containers that run under it, if there are any.
    pub fn peek_lease(path: &Path) -> Option<(u64, Vec<ContainerId>)> {
        let bytes = Self::read_current(path)?;
        let until = bytes.get(LEASE_AT as usize..)?.first_chunk()?;
        let leased = entries(&bytes).into_iter().map(|(_, entry)| entry).filter(|entry| entry.leased);
        let leased = Vec::from_iter(leased.map(|entry| ContainerId(entry.held.container)));
        (!leased.is_empty()).then_some((u64::from_le_bytes(*until), leased))
    }

    /// The entries of a ledger, if it is of this boot.
    pub fn peek_current(path: &Path) -> Vec<(Slot, Entry)> {
        Self::read_current(path).map(|bytes| entries(&bytes)).unwrap_or_default()
    }

    /// Sets the lease in a ledger that a keeper has open.
    pub fn poke_lease(path: &Path, until: u64) -> io::Result<()> {
        File::options().write(true).open(path)?.write_all_at(&until.to_le_bytes(), LEASE_AT)
    }

    /// In microseconds after boot. Zero if none was ever written.
    pub fn lease(&self) -> u64 {
        let mut bytes = [0; 8];
        self.file.read_exact_at(&mut bytes, LEASE_AT).map_or(0, |()| u64::from_le_bytes(bytes))
    }

    pub fn write_lease(&self, until: u64) -> io::Result<()> {
        self.file.write_all_at(&until.to_le_bytes(), LEASE_AT)
    }

    pub fn reserve(&mut self) -> Slot {
        self.free.pop().unwrap_or_else(|| self.grow())
    }

    pub fn write(&self, slot: Slot, entry: &Entry) -> io::Result<()> {
        let fits = |entry: &Entry| STAMP_BYTES + 2 + entry.encoded_len() <= SLOT_BYTES;
        // The node manager's store has the rest within moments.
        let mut entry = entry.clone();
        if !fits(&entry) {
            entry.held.record.clear();
        }
        if !fits(&entry) {
            entry.held.exit.iter_mut().for_each(|exit| exit.message.clear());
        }
        let bytes =
            [&stamp_bytes(entry.held.pid, entry.held.born)[..], &entry.encode_length_delimited_to_vec()]
                .concat();
        self.file.write_all_at(&bytes, slot.0)
    }

    pub fn stamp(&self, slot: Slot) -> Stamp<'_> {
        Stamp(&self.file, slot)
    }

    pub fn release(&mut self, slot: Slot) {
        // If this fails, a later keeper reports an exit that was already dealt with, which is harmless.
        let _ = self.file.write_all_at(&[0; STAMP_BYTES + 1], slot.0);
        self.free.push(slot);
    }

    fn read_current(path: &Path) -> Option<Vec<u8>> {
        let boot = Boot::current().ok()?;
        fs::read(path).ok().filter(|bytes| is_of(&boot, bytes))
    }

    fn grow(&mut self) -> Slot {
        self.end += SLOT_BYTES as u64;
        Slot(self.end - SLOT_BYTES as u64)
    }
}

impl Stamp<'_> {
    pub fn put(self, pid: rustix::process::Pid) -> rustix::io::Result<()> {
        rustix::io::pwrite(self.0, &stamp_bytes(pid.as_raw_pid().cast_unsigned(), procfs::uptime()), self.1.0)
            .map(drop)
    }
}

fn is_of(boot: &Boot, ledger: &[u8]) -> bool {
    boot.is_named(ledger.get(..LEASE_AT as usize).unwrap_or(ledger))
}

fn entries(ledger: &[u8]) -> Vec<(Slot, Entry)> {
    let slots = (0..).step_by(SLOT_BYTES).zip(ledger.chunks(SLOT_BYTES)).skip(1);
    slots.filter_map(|(at, bytes)| Some((Slot(at), decode(bytes)?))).collect()
}

fn stamp_bytes(pid: u32, born: u64) -> [u8; STAMP_BYTES] {
    let mut bytes = [0; STAMP_BYTES];
    bytes[..4].copy_from_slice(&pid.to_le_bytes());
    bytes[4..].copy_from_slice(&born.to_le_bytes());
    bytes
}

fn decode(slot: &[u8]) -> Option<Entry> {
    let (pid, rest) = slot.split_first_chunk()?;
    let (born, rest) = rest.split_first_chunk()?;
    let mut entry = Entry::decode_length_delimited(rest).ok().filter(|entry| entry.held.container != 0)?;
    (entry.held.pid, entry.held.born) = (u32::from_le_bytes(*pid), u64::from_le_bytes(*born));
    // With neither a pid nor an exit, its process never came to be.
    (entry.held.pid != 0 || entry.held.exit.is_some()).then_some(entry)
}

#[cfg(test)]
mod tests {
    use heddle_protocol::wire::{Exit, ExitReason};

    use super::*;
    use crate::records::ContainerRecord;

    #[test]
    fn the_ledger_of_each_sample_has_its_running_tasks() {
        let samples = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../integration-tests/samples"));
        let samples = samples.unwrap().map(|sample| sample.unwrap().path());
        for sample in samples.filter(|path| path.extension().is_some_and(|it| it == "gz")) {
            let mut archive = tar::Archive::new(flate2::read::GzDecoder::new(File::open(&sample).unwrap()));
            let mut files = archive.entries().unwrap().map(Result::unwrap);
            let mut ledger = tempfile::NamedTempFile::new().unwrap();
            io::copy(&mut files.find(|it| *it.path_bytes() == *b"n1/keeper/ledger").unwrap(), &mut ledger)
                .unwrap();

            let entries = Ledger::peek(ledger.path()).unwrap().into_iter().map(|(_, entry)| entry);
            let mut tasks = Vec::from_iter(entries.filter(|it| it.held.exit.is_none()).filter_map(|entry| {
                let status = ContainerRecord::decode(&*entry.held.record).unwrap().status;
                Some((status.job, status.task?, entry.leased))
            }));
            tasks.sort_unstable();
            assert_eq!(tasks, [(3, 0, false), (4, 0, true), (5, 1, false)], "{}", sample.display());
        }
    }

    #[test]
    fn the_next_keeper_finds_every_process_that_came_to_be() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("ledger");
        let (mut ledger, _) = Ledger::open(&path).unwrap();
        let slots = [1, 2, 3, 4].map(|container| {
            let exit = (container == 4).then(|| Exit::because(ExitReason::LaunchFailed, "long ".repeat(999)));
            let (slot, held) =
                (ledger.reserve(), Held { container, record: vec![7; 100], exit, ..Held::default() });
            ledger.write(slot, &Entry { held, leased: container < 4, ..Entry::default() }).unwrap();
            slot
        });
        let pid = rustix::process::getpid();
        slots[1..3].iter().for_each(|&slot| ledger.stamp(slot).put(pid).unwrap());
        ledger.release(slots[2]);
        assert_eq!(ledger.lease(), 0);
        ledger.write_lease(77).unwrap();
        assert_eq!((Ledger::open(&path).unwrap().0.lease(), Ledger::peek(&path).unwrap().len()), (77, 2));
        assert_eq!(Ledger::peek_lease(&path), Some((77, vec![ContainerId(2)])));

        let found = Ledger::open(&path).unwrap().1.into_iter().map(|(_, entry)| entry.held);
        let found: Vec<_> = found.map(|held| (held.container, held.pid, held.record.len())).collect();
        assert_eq!(found, [(2, std::process::id(), 100), (4, 0, 0)]);

        File::options().write(true).open(&path).unwrap().write_all_at(b"another boot", 0).unwrap();
        assert_eq!(Ledger::peek_lease(&path), None);
        let (ledger, entries) = Ledger::open(&path).unwrap();
        assert_eq!((ledger.lease(), entries.len()), (0, 0));
    }
}
