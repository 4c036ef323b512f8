//! Keeps the archive's packs the same as those of a depot, where each is `logs/NODE.TIME`.
//!
//! Logs are always written to the data folder and read from it. So a new leader copies what it lacks, in the
//! background, and only a reader whose node has gone waits for that.

use std::{
    collections::BTreeSet,
    convert::Infallible,
    fs::File,
    io,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use heddle_protocol::{Clock, spec::check_name};
use tokio::{
    sync::{Mutex, Notify},
    time::{Instant, sleep},
};

use super::{LIFE, LogArchive, NotKept, format::Contents};
use crate::{
    blocking::blocking,
    depot::{Depot, FileError, LOGS, Object},
};

const RETRY_PAUSE: Duration = Duration::from_secs(10);

/// For one term.
pub struct Mirror {
    archive: Arc<LogArchive>,
    depot: Arc<Depot>,
    rounds: Mutex<Rounds>,
    has_caught_up: AtomicBool,
    wanted: Notify,
}

struct Rounds {
    /// The packs that the archive has had. One that it no longer has was swept, and must leave the depot too.
    seen: BTreeSet<PathBuf>,
    /// When the last one began, and why it failed.
    last: Option<(Instant, Result<(), String>)>,
}

impl Mirror {
    pub fn new(archive: Arc<LogArchive>, depot: Arc<Depot>) -> Self {
        let rounds = Rounds { seen: archive.state.lock().packs.clone(), last: None }.into();
        Self { archive, depot, rounds, has_caught_up: false.into(), wanted: Notify::new() }
    }

    /// Whether the archive has all that earlier leaders fetched.
    pub fn has_caught_up(&self) -> bool {
        self.has_caught_up.load(Ordering::Acquire)
    }

    /// Makes the two alike now, whenever it is told to, and again and again until that succeeds.
    pub async fn keep_up(&self) -> Infallible {
        loop {
            match self.bring_level().await {
                Ok(()) => self.wanted.notified().await,
                Err(_) => sleep(RETRY_PAUSE).await,
            }
        }
    }

    /// Has the depot follow a sweep, soon.
    pub fn on_packs_deleted(&self) {
        self.wanted.notify_one();
    }

    /// Makes the two alike. Callers who wait together share a round, and its failure.
    pub async fn bring_level(&self) -> Result<(), String> {
        let (asked_at, mut rounds) = (Instant::now(), self.rounds.lock().await);
        if let Some((_, outcome)) = rounds.last.as_ref().filter(|(began, _)| *began > asked_at) {
            return outcome.clone();
        }
        let began = Instant::now();
        let outcome = self.round(&mut rounds.seen).await.map_err(|error| error.summary());
        if let Err(cause) = &outcome {
            if rounds.last.as_ref().is_none_or(|(_, last)| last.is_ok()) {
                tracing::warn!(cause, "cannot share archived logs; it will be tried again");
            }
            self.wanted.notify_one();
        }
        rounds.last = Some((began, outcome.clone()));
        outcome
    }

    async fn round(&self, seen: &mut BTreeSet<PathBuf>) -> Result<(), FileError> {
        let mut stored = self.depot.list_for_certain(LOGS).await?;
        let here = self.archive.state.lock().packs.clone();
        seen.extend(here.iter().cloned());
        let (mut unshared, mut outcome) = (here.clone(), Ok(()));
        // The newest are the most likely to be wanted.
        stored.sort_by_key(|object| object.begun_at);
        for object in stored.iter().rev() {
            let Some(path) = self.path_of(object) else { continue };
            if here.contains(&path) {
                unshared.remove(&path);
            } else if seen.contains(&path) || object.begun_at + LIFE < Clock::wall() {
                self.depot.delete(object).await?;
            } else {
                match self.copy_in(object, path.clone()).await {
                    Ok(()) => _ = seen.insert(path),
                    Err(FileError::Missing | FileError::Damaged) => {
                        tracing::warn!(object = object.name(), "cannot read archived logs");
                    }
                    // Smaller ones may fit, and ours can still go out.
                    Err(no_room @ FileError::Disk(_)) => outcome = Err(no_room),
                    Err(error) => return Err(error),
                }
            }
        }
        self.has_caught_up.fetch_or(outcome.is_ok(), Ordering::Release);
        for path in unshared {
            // A sweep may have come in between.
            if let (Ok(file), Some(name)) = (File::open(&path), path.file_name()) {
                self.depot.put(&format!("{LOGS}{}", name.display()), file).await?;
            }
        }
        outcome
    }

    /// It counts towards the limit, but is not held to it: it has been promised already.
    async fn copy_in(&self, object: &Object, path: PathBuf) -> Result<(), FileError> {
        if self.archive.state.lock().packs.contains(&path) {
            return Ok(());
        } else if !self.archive.has_room_for(object.size)? {
            return Err(io::Error::other(NotKept::DiskFull).into());
        }
        let (archive, draft) = (self.archive.clone(), self.archive.draft()?);
        self.depot.get(object, draft.reopen()?).await?;
        let added = blocking(move || {
            let Ok(contents) = Contents::read(draft.path()) else { return Ok(false) };
            draft.as_file().sync_data()?;
            draft.persist(&path)?;
            let bytes = archive.add(path, contents);
            archive.state.lock().bytes += bytes;
            Ok(true)
        });
        if added.await? { Ok(()) } else { Err(FileError::Damaged) }
    }

    fn path_of(&self, object: &Object) -> Option<PathBuf> {
        let name = object.stem.strip_prefix(LOGS)?;
        let (node, time) = name.rsplit_once('.')?;
        (check_name(node).is_ok() && time.parse::<u64>().is_ok()).then(|| self.archive.folder.join(name))
    }
}
