//! The logs of drained nodes, kept so that they can be read once the nodes have gone.
//!
//! Each fetch from a node makes one file, a *pack*, which appears whole or not at all. A pack has a
//! *section* for each job: all the logs of its containers on that node within a range of numbers. So for any
//! container either the archive answers or the node does, and never both.

mod format;
mod mirror;
mod reader;
#[cfg(test)]
mod tests;
mod writer;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use heddle_protocol::{
    JobId, Time,
    files::{create_private_dir, if_found},
    units::Size,
};
use nix::fcntl::{FallocateFlags, fallocate};
use parking_lot::Mutex;
use tempfile::NamedTempFile;

use self::format::Contents;
pub use self::{
    format::Span,
    mirror::Mirror,
    reader::SectionReader,
    writer::{NotKept, PackWriter},
};

/// As long as a node keeps logs.
const LIFE: Duration = Duration::from_hours(7 * 24);
/// What is left free on the disk: well above the reserve at which new work is refused.
const DISK_MARGIN: Size = Size::mib(256);
/// How the name of a pack begins until it is whole. No node's name starts with a dot.
const UNFINISHED: &str = ".part";

pub struct LogArchive {
    folder: PathBuf,
    limit: Size,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By job, node, the end of their range and their time. One that is shared is being read. Ranges overlap
    /// if two resource managers have fetched from a node, neither knowing of the other's pack.
    sections: BTreeMap<(JobId, Arc<str>, u64, u64), Arc<Section>>,
    /// Their files.
    packs: BTreeSet<PathBuf>,
    /// What they take, with those that are being written.
    bytes: u64,
}

pub struct Section {
    pack: Arc<Pack>,
    place: format::Place,
}

struct Pack {
    path: PathBuf,
    fetched_at: Time,
}

impl Section {
    pub fn span(&self) -> Span {
        self.place.span
    }
}

impl LogArchive {
    pub fn open(folder: PathBuf, limit: Size) -> io::Result<Self> {
        let archive = Self { folder, limit, state: Mutex::default() };
        let Some(entries) = if_found(fs::read_dir(&archive.folder))? else {
            create_private_dir(&archive.folder)?;
            File::open(archive.folder.join(".."))?.sync_all()?;
            return Ok(archive);
        };
        for entry in entries {
            let entry = entry?;
            if entry.file_name().to_string_lossy().starts_with(UNFINISHED) {
                fs::remove_file(entry.path())?;
                continue;
            }
            match Contents::read(&entry.path()) {
                Ok(contents) => {
                    let bytes = archive.add(entry.path(), contents);
                    archive.state.lock().bytes += bytes;
                }
                Err(error) => {
                    tracing::warn!(path = %entry.path().display(), %error, "cannot read archived logs")
                }
            }
        }
        Ok(archive)
    }

    /// What there is of a job's logs from one node, oldest first.
    pub fn sections(&self, job: JobId, node: &str) -> Vec<Arc<Section>> {
        let (state, node) = (self.state.lock(), Arc::<str>::from(node));
        state
            .sections
            .range((job, node.clone(), 0, 0)..=(job, node, u64::MAX, u64::MAX))
            .map(|(_, it)| it.clone())
            .collect()
    }

    pub fn jobs(&self) -> Vec<JobId> {
        let mut jobs = Vec::from_iter(self.state.lock().sections.keys().map(|&(job, ..)| job));
        jobs.dedup();
        jobs
    }

    /// Deletes the logs of these jobs, and any that are too old. It blocks, and says how many packs went.
    pub fn sweep(&self, forgotten: &BTreeSet<JobId>, now: Time) -> io::Result<usize> {
        let (mut state, mut packs) = (self.state.lock(), 0);
        let gone = Vec::from_iter(state.sections.extract_if(.., |(job, ..), section| {
            Arc::strong_count(section) == 1
                && (forgotten.contains(job) || section.pack.fetched_at + LIFE < now)
        }));
        state.bytes -= gone.iter().map(|(_, section)| section.place.bytes()).sum::<u64>();
        drop(state);
        for section in gone.into_iter().filter_map(|(_, section)| Arc::into_inner(section)) {
            match Arc::try_unwrap(section.pack) {
                Ok(emptied) => {
                    self.state.lock().packs.remove(&emptied.path);
                    fs::remove_file(emptied.path)?;
                    packs += 1;
                }
                // Without holes, the space comes back with the pack's last section.
                Err(pack) => drop(punch(&pack.path, section.place)),
            }
        }
        Ok(packs)
    }

    /// Returns what the pack's sections take.
    fn add(&self, path: PathBuf, Contents { node, fetched_at, places }: Contents) -> u64 {
        self.state.lock().packs.insert(path.clone());
        let (pack, node) = (Arc::new(Pack { path, fetched_at: Time(fetched_at) }), Arc::<str>::from(node));
        let sections = places.iter().map(|&place| {
            let key = (JobId(place.span.job), node.clone(), place.span.before, fetched_at);
            (key, Arc::new(Section { pack: pack.clone(), place }))
        });
        self.state.lock().sections.extend(sections);
        places.iter().map(format::Place::bytes).sum()
    }

    fn reserve(&self, bytes: u64) -> Result<(), NotKept> {
        let has_room = self.has_room_for(bytes)?;
        let mut state = self.state.lock();
        if state.bytes + bytes > self.limit.0 {
            return Err(NotKept::OverLimit(self.limit));
        } else if !has_room {
            return Err(NotKept::DiskFull);
        }
        state.bytes += bytes;
        Ok(())
    }

    fn has_room_for(&self, bytes: u64) -> io::Result<bool> {
        let disk = nix::sys::statvfs::statvfs(&self.folder)?;
        Ok(disk.blocks_available().saturating_mul(disk.fragment_size())
            >= DISK_MARGIN.0.saturating_add(bytes))
    }

    /// A file for a pack, which is deleted unless it is given its name.
    fn draft(&self) -> io::Result<NamedTempFile> {
        tempfile::Builder::new().prefix(UNFINISHED).tempfile_in(&self.folder)
    }
}

fn punch(path: &Path, place: format::Place) -> io::Result<()> {
    if place.bytes() > 0 {
        let hole = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        fallocate(File::options().write(true).open(path)?, hole, place.start as i64, place.bytes() as i64)?;
    }
    Ok(())
}
