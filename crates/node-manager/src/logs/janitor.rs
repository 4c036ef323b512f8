//! Measures the logs that change, and makes the cuts that the ledger asks for.

use std::{
    fs::{self, File},
    io::{self, ErrorKind},
    path::Path,
    str::FromStr,
    sync::{Arc, atomic::Ordering},
    thread,
    time::{Duration, SystemTime},
};

use heddle_protocol::JobId;

use super::{
    Registry,
    ledger::{Caps, Cut, Extent, Ledger},
    name::LogId,
};

/// Between rounds. A log can overrun its cap by what is written in this time.
const PAUSE: Duration = Duration::from_millis(20);
/// How many of the logs found at start are measured in one round, so that live ones do not wait for all.
const SCAN_STEP: usize = 4096;

pub struct Janitor {
    registry: Arc<Registry>,
    ledger: Ledger,
}

impl Janitor {
    pub fn new(registry: Arc<Registry>, caps: Caps) -> Self {
        Self { registry, ledger: Ledger::new(caps) }
    }

    pub fn run(mut self) {
        let registry = self.registry.clone();
        let logs_of = |job| {
            // An empty folder has no log to bring it to our notice.
            registry.release(job);
            entries(&registry.folder_of(job)).map(move |name| (job, name))
        };
        let mut unscanned = entries::<JobId>(&registry.folder).flat_map(logs_of).peekable();
        loop {
            let timeout = match unscanned.peek() {
                Some(_) => Duration::ZERO,
                None => self.ledger.next_expiry().map_or(Duration::MAX, |expiry| {
                    expiry.duration_since(SystemTime::now()).unwrap_or_default()
                }),
            };
            let chores = registry.next_chores(timeout, self.ledger.is_over_a_cap());
            for log in chores.changed.into_iter().chain(unscanned.by_ref().take(SCAN_STEP)) {
                self.attempt(log, |janitor| janitor.measure(log));
            }
            let now = SystemTime::now();
            while let Some(cut) = self.ledger.next_cut(now, |log| registry.unread_from(log)) {
                match cut {
                    Cut::Head(log, end) => self.attempt(log, |janitor| janitor.punch(log, end)),
                    Cut::Whole(log) => self.attempt(log, |janitor| janitor.delete(log)),
                }
            }
            chores.left.into_iter().for_each(|job| registry.release(job));
            registry.bytes.store(self.ledger.bytes, Ordering::Relaxed);
            thread::sleep(PAUSE);
        }
    }

    /// Records what `action` leaves of a log. One that we can do nothing with is left out until it changes.
    fn attempt(&mut self, log: LogId, action: impl FnOnce(&Self) -> io::Result<Option<Extent>>) {
        let extent = action(self).unwrap_or_else(|error| {
            if error.kind() != ErrorKind::NotFound {
                tracing::warn!(job = %log.0, container = %log.1.container, log = %self.registry.path(log).display(), %error, "cannot cap a log");
            }
            None
        });
        self.ledger.record(log, extent);
        if !self.ledger.has_logs_of(log.0) {
            self.registry.release(log.0);
        }
    }

    fn measure(&self, log: LogId) -> io::Result<Option<Extent>> {
        let live = self.registry.begun_as(log.1.container).is_some();
        let file = File::open(self.registry.path(log))?;
        let (start, metadata) = (self.registry.holes.read().first_kept(&file)?, file.metadata()?);
        if metadata.len() == 0 {
            return if live { Ok(None) } else { self.registry.delete(log).map(|_| None) };
        }
        // A task can set its log's time.
        let ended = (!live).then_some(metadata.modified()?.min(SystemTime::now()));
        Ok(Some(Extent { start, length: metadata.len(), ended }))
    }

    fn punch(&self, log: LogId, end: u64) -> io::Result<Option<Extent>> {
        let file = File::options().read(true).write(true).open(self.registry.path(log))?;
        // Its task may have emptied it since it was measured.
        let before = file.metadata()?;
        if before.len() >= end {
            self.registry.holes.write().punch_head(&file, end)?;
            // A log's age decides which goes next, and a punch would make this one the newest.
            if self.registry.begun_as(log.1.container).is_none() {
                file.set_modified(before.modified()?)?;
            }
        }
        // Growth since the round began is left for the next, or a fast writer would keep this one going.
        let (measured, known) = (self.measure(log)?, self.ledger.extent(log));
        Ok(measured.zip(known).map(|(measured, known)| Extent {
            start: end.min(measured.length),
            length: known.length.min(measured.length),
            ..measured
        }))
    }

    fn delete(&self, log: LogId) -> io::Result<Option<Extent>> {
        if self.registry.delete(log)? { Ok(None) } else { self.measure(log) }
    }
}

/// The names in a folder that are a `T`.
fn entries<T: FromStr>(folder: &Path) -> impl Iterator<Item = T> + use<T> {
    let entries = fs::read_dir(folder).into_iter().flatten();
    entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}
