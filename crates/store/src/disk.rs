//! A store's folder: checking it, and committing to it. All of this blocks, and is for a guard's thread.

use std::{
    fs::DirBuilder,
    io::{self, ErrorKind},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::{Arc, Weak},
};

use crate::{
    Batch, Contents, Error, Remains,
    engine::{self, Engine},
    layout::{Reading, Scan, Seal},
    marker::{self, Found, Marker},
    reserve::Reserve,
};

/// Where a store is, and what it may hold.
#[derive(Clone, Debug)]
pub struct Site {
    pub folder: PathBuf,
    pub format: &'static str,
    pub earlier_formats: Vec<String>,
}

/// How far a store has got, with all of it synced.
#[derive(Clone, Copy)]
pub struct Extent {
    pub commits: u64,
    pub log_bytes: u64,
}

pub struct Disk {
    site: Site,
    engine: Arc<Engine>,
    reserve: Reserve,
    /// Absent until there is one in our format.
    marker: Option<Marker>,
    seal: Seal,
    log_bytes: u64,
    /// Whether sled's own record of the format is missing, or is of an earlier one.
    lacks_format: bool,
}

impl Site {
    pub fn log_bytes(&self) -> u64 {
        self.folder.join(engine::LOG).metadata().map_or(0, |log| log.len())
    }

    fn check_format(&self, found: &str) -> Result<(), Error> {
        if found == self.format || self.earlier_formats.iter().any(|earlier| found == earlier) {
            return Ok(());
        }
        Err(Error::Format { folder: self.folder.clone(), found: found.to_owned(), expected: self.format })
    }

    fn failed(&self, error: impl Into<sled::Error>) -> Error {
        match error.into() {
            error if engine::is_damage(&error) => Error::damaged(&self.folder, "parts of it cannot be read"),
            error => Error::opening(&self.folder, engine::cause(error)),
        }
    }
}

impl Disk {
    /// Gives all that the store has ever acknowledged, or else fails.
    pub fn open(site: Site) -> Result<(Self, Contents), Error> {
        let (folder, failed) = (&site.folder, |cause| Error::opening(&site.folder, cause));
        let mut found = Marker::read(folder).map_err(failed)?;
        if let Found::Marker { format, .. } = &found {
            site.check_format(format)?;
        } else if is_unused(folder).map_err(failed)? {
            DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(failed)?;
            Marker::create(folder, site.format, 0).map_err(failed)?;
            found = Found::Marker { format: site.format.into(), commit: Some(0) };
        }

        let mut reserve = Reserve::open(folder).map_err(failed)?;
        let engine = open_engine(&site, &found).inspect_err(|error| {
            use ErrorKind::{QuotaExceeded, StorageFull};
            if matches!(error, Error::Open { cause, .. } if matches!(cause.kind(), StorageFull | QuotaExceeded)) {
                reserve.give_up_slice();
            }
        })?;
        let mut scan = Scan::of(&engine.db);
        let reading = match scan.read(usize::MAX) {
            Ok(reading) => reading.unwrap_or_default(),
            Err(error) => return Err(with_remains(site.failed(error), || scan.remains())),
        };
        reading.format.iter().try_for_each(|format| site.check_format(format))?;
        if let Some(problem) = damage(&found, &reading) {
            return Err(with_remains(Error::damaged(folder, problem), || reading.contents));
        }

        let is_marked = matches!(&found, Found::Marker { format, .. } if format == site.format);
        let mut disk = Self {
            marker: is_marked.then(|| Marker::open(folder, site.format)).transpose().map_err(failed)?,
            seal: reading.seal.unwrap_or(Seal { commit: 0, sum: reading.sum }),
            lacks_format: reading.format.as_deref() != Some(site.format),
            log_bytes: engine.log.metadata().map_err(failed)?.len(),
            engine: Arc::new(engine),
            reserve,
            site,
        };
        if reading.format.is_none() {
            disk.commit(&Batch::default())?;
        }
        Ok((disk, reading.contents))
    }

    /// Comes before a commit. If it fails nothing has been written, and it can be tried again.
    pub fn make_room(&mut self, bytes: u64) -> Result<(), Error> {
        self.reserve.cover(&self.engine.log, bytes).map_err(Error::writing)
    }

    /// Applies the writes as one, and returns when a power cut can no longer undo them. If it fails, the
    /// store must be opened again: a failed sync may have dropped pages, and a second would wrongly succeed.
    pub fn commit(&mut self, batch: &Batch) -> Result<(), Error> {
        let Site { folder, format, .. } = &self.site;
        let marker = match self.marker.take() {
            Some(marker) => marker,
            None => Marker::create(folder, format, self.seal.commit).map_err(Error::writing)?,
        };
        let failed = |error| Error::writing(engine::cause(error));
        let new_format = self.lacks_format.then_some(*format);
        let (commit, seal) = self.seal.after(&self.engine.db, batch, new_format).map_err(failed)?;
        self.engine.commit(commit).map_err(failed)?;
        self.log_bytes = self.engine.log.metadata().map_err(Error::writing)?.len();
        marker.note(seal.commit).map_err(Error::writing)?;
        (self.marker, self.seal, self.lacks_format) = (Some(marker), seal, false);
        Ok(())
    }

    pub fn extent(&self) -> Extent {
        Extent { commits: self.seal.commit, log_bytes: self.log_bytes }
    }

    pub fn scan(&self) -> Scan {
        Scan::of(&self.engine.db)
    }

    /// For another thread to unplug, should this one never come back.
    pub fn engine(&self) -> Weak<Engine> {
        Arc::downgrade(&self.engine)
    }
}

/// Whether the folder is missing, or has no trace of a store.
fn is_unused(folder: &Path) -> io::Result<bool> {
    for name in [marker::NAME, engine::SETTINGS, engine::LOG] {
        if folder.join(name).try_exists()? {
            return Ok(false);
        }
    }
    Ok(true)
}

fn open_engine(site: &Site, found: &Found) -> Result<Engine, Error> {
    let is_sealed = matches!(found, Found::Marker { commit: Some(1..), .. });
    if is_sealed && site.log_bytes() == 0 {
        return Err(Error::damaged(&site.folder, format!("its file `{}` is missing or empty", engine::LOG)));
    }
    let opened = match Engine::open(&site.folder) {
        // The log alone may be enough, and the seal will tell.
        Err(error) if (is_sealed || site.log_bytes() == 0) && engine::is_damage(&error) => {
            Engine::open_from_log(&site.folder)
        }
        opened => opened,
    };
    opened.map_err(|error| site.failed(error))
}

/// Why what was read cannot be all that was acknowledged.
fn damage(marker: &Found, reading: &Reading) -> Option<String> {
    let last = reading.seal.map_or(0, |seal| seal.commit);
    let is_uneven = match (reading.seal, marker) {
        (Some(seal), _) => seal.sum != reading.sum,
        // A new store has nothing to show, and one from before seals and markers only its format.
        (None, Found::Nothing) => reading.format.is_none(),
        (None, Found::Marker { commit: Some(0), .. }) => {
            reading.format.is_none() && !reading.contents.is_empty()
        }
        (None, _) => !reading.contents.is_empty(),
    };
    let problem = match marker {
        _ if is_uneven => "records are missing or altered",
        Found::Marker { commit: Some(marked), .. } if *marked > last => {
            return Some(format!("it has lost the last {} of its {marked} commits", marked - last));
        }
        Found::Marker { commit: Some(_), .. } => return None,
        Found::Nothing if reading.seal.is_none() => return None,
        _ => "its file `marker` is missing or unreadable, so it cannot be told whether commits were lost",
    };
    Some(problem.to_owned())
}

fn with_remains(mut error: Error, contents: impl FnOnce() -> Contents) -> Error {
    if let Error::Damaged { remains, .. } = &mut error {
        *remains = Remains(Arc::new(contents()));
    }
    error
}
