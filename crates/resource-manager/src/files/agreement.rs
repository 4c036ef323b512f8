//! Sees that all of a cluster's resource managers have their files in one place, at every start.
//!
//! A leader writes a *note* of the place: in etcd, or a single one in its data folder. A shared place has a
//! marker, which the note repeats. Each resource manager keeps a *receipt* for the place in which it has found that
//! marker. From then on, a place that looks empty or refuses it is an outage, and not a mistake in its options.

use std::{fs, mem, path::PathBuf, time::Duration};

use anyhow::{Context, anyhow, bail, ensure};
use heddle_protocol::{
    credentials::cluster_id,
    files::{if_found, write_private},
};
use heddle_store::etcd;
use tokio::time::{Instant, sleep, timeout};

use crate::{
    Options,
    blocking::blocking,
    depot::{Depot, FileError, Marker, SharedPlace},
};

const NOTE: &str = "shared-place";
const RECEIPT: &str = "shared-place.found";
const IN_ETCD: &str = "etcd";
/// How long a start waits for a place that the cluster already uses.
const PATIENCE: Duration = Duration::from_secs(2);
/// How often a standby looks at the note: until it agrees, and from then on.
const FIRST_LOOKS: Duration = Duration::from_millis(250);
const LATER_LOOKS: Duration = Duration::from_secs(10);
/// By then, a leader that had died before we started has been replaced.
const TAKEOVER: Duration = etcd::TERM.saturating_mul(2);

pub struct Agreement {
    cluster: String,
    /// What `--shared` names.
    place: Option<SharedPlace>,
    etcd: Option<etcd::Files>,
    /// Where the note is, without etcd.
    path: PathBuf,
}

#[derive(Clone, PartialEq, Eq)]
enum Note {
    /// Nobody has led yet, or a single resource manager uses its data folder.
    Blank,
    InEtcd,
    /// The name is as the leader knew it, and only for messages.
    Shared {
        marker: Marker,
        name: String,
    },
}

impl Agreement {
    pub fn new(options: &Options, etcd: Option<etcd::Files>, authority: &str) -> anyhow::Result<Self> {
        let place = options.shared.as_ref().map(|location| {
            SharedPlace::at(location).with_context(|| format!("cannot use --shared {location}"))
        });
        Ok(Self {
            cluster: cluster_id(authority),
            place: place.transpose()?,
            etcd,
            path: options.data_dir.join(NOTE),
        })
    }

    /// A place that is out of reach stops no start, if the cluster has been using it.
    pub async fn check_at_start(&self) -> anyhow::Result<()> {
        let note = match self.read_note().await {
            // It is read again, whether we lead or stand by.
            Err(error) if error.is::<heddle_store::Error>() => return Ok(()),
            // A cluster that is new to etcd may have been a single resource manager's.
            Ok(Note::Blank) => self.read_own_note()?,
            note => note?,
        };
        if !matches!(note, Note::Shared { .. }) {
            return self.check(&note).await;
        }
        let cause = match timeout(PATIENCE, self.check(&note)).await {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(error)) => self.outage(&note, error)?,
            Err(_) => "it does not answer".into(),
        };
        tracing::warn!(cause, "starting without the shared place; what needs it fails until it is back");
        Ok(())
    }

    pub async fn keep_checking(&self, another_leads: impl Fn() -> bool) -> anyhow::Error {
        let (mut agreed, mut differs_since, mut has_warned) = (None, None, false);
        loop {
            match self.read_note().await {
                // Whoever leads next will change the note, if it has --shared too.
                Ok(Note::InEtcd) if self.place.is_some() && !another_leads() => differs_since = None,
                Ok(Note::InEtcd) if self.place.is_some() => {
                    if differs_since.get_or_insert_with(Instant::now).elapsed() > TAKEOVER {
                        return anyhow!(
                            "this resource manager has --shared, and the one that leads has none\n\
                             hint: to add it, stop all of them, and start each with the same --shared"
                        );
                    }
                }
                Ok(Note::Blank) | Err(_) => differs_since = None,
                Ok(note) if agreed.as_ref() == Some(&note) => sleep(LATER_LOOKS).await,
                Ok(note) => match self.check(&note).await.map_err(|error| self.outage(&note, error)) {
                    Ok(()) => agreed = Some(note),
                    Err(Ok(cause)) => {
                        if !mem::replace(&mut has_warned, true) {
                            tracing::warn!(cause, "standing by without the shared place");
                        }
                        sleep(LATER_LOOKS).await;
                    }
                    Err(Err(error)) => return error,
                },
            }
            sleep(FIRST_LOOKS).await;
        }
    }

    /// Gives a leader the shared place, if there is one. The first to lead with one makes it the cluster's.
    pub async fn settle(&self) -> anyhow::Result<Option<Depot>> {
        match (self.read_note().await?, &self.place) {
            (Note::Shared { marker, .. }, Some(place)) => {
                Ok(Some(Depot::shared(place, marker, self.etcd.clone())))
            }
            (Note::Shared { name, .. }, None) => Err(lacks_shared(&name)),
            (Note::InEtcd, None) => Ok(None),
            (Note::Blank, None) if self.etcd.is_none() => Ok(None),
            (Note::Blank | Note::InEtcd, _) => self.settle_afresh().await,
        }
    }

    /// The same, whatever the cluster had before.
    pub async fn settle_afresh(&self) -> anyhow::Result<Option<Depot>> {
        let Some(place) = &self.place else {
            return self.write_note(self.etcd.as_ref().map(|_| IN_ETCD.into())).await.map(|()| None);
        };
        // Standbys that have --shared too are to wait, however long the place takes.
        if self.read_note().await? == Note::InEtcd {
            self.write_note(None).await?;
        }
        let marker = match self.marker_of(place).await? {
            Some(marker) => marker,
            None => place.mark(&self.cluster).await?,
        };
        self.write_note(Some(line(&marker, place))).await?;
        self.keep_receipt(place, &marker).await;
        Ok(Some(Depot::shared(place, marker, self.etcd.clone())))
    }

    async fn check(&self, note: &Note) -> anyhow::Result<()> {
        let (place, marker, name) = match (&self.place, note) {
            (None, Note::Shared { name, .. }) => return Err(lacks_shared(name)),
            (None, Note::Blank | Note::InEtcd) => return Ok(()),
            (Some(place), Note::Blank | Note::InEtcd) => return self.marker_of(place).await.map(drop),
            (Some(place), Note::Shared { marker, name }) => (place, marker, name),
        };
        let (key, found) = (Marker::KEY, self.marker_of(place).await?);
        if found.is_none() && self.has_receipt(place, marker) {
            let cause = format!("it has no file `{key}` with the line `{marker}`; is it mounted here?");
            bail!(FileError::OutOfReach { place: place.to_string(), cause });
        }
        ensure!(
            found.as_ref() == Some(marker),
            "{place} is not the place where this cluster keeps its files: {}\n\
             hint: every resource manager needs the very same one, which was first given as {name}; is it mounted here?\n\
             hint: if that is lost for good, put a file `{key}` with the line `{marker}` in the new one",
            if found.is_some() {
                format!("its file `{key}` differs")
            } else {
                format!("it has no file `{key}`")
            }
        );
        place.rehearse().await?;
        self.keep_receipt(place, marker).await;
        Ok(())
    }

    /// Describes a failed check that is no reason to stop. Any other error is given back.
    fn outage(&self, note: &Note, error: anyhow::Error) -> anyhow::Result<String> {
        match (error.downcast_ref(), &self.place, note) {
            (Some(trouble @ FileError::OutOfReach { .. }), ..) => Ok(trouble.summary()),
            (Some(trouble @ FileError::Refused { .. }), Some(place), Note::Shared { marker, .. })
                if self.has_receipt(place, marker) =>
            {
                Ok(trouble.summary())
            }
            _ => Err(error),
        }
    }

    fn has_receipt(&self, place: &SharedPlace, marker: &Marker) -> bool {
        fs::read_to_string(self.path.with_file_name(RECEIPT)).is_ok_and(|text| text == line(marker, place))
    }

    async fn keep_receipt(&self, place: &SharedPlace, marker: &Marker) {
        let (path, text) = (self.path.with_file_name(RECEIPT), line(marker, place));
        if !self.has_receipt(place, marker)
            && let Err(cause) = blocking(move || write_private(&path, &text)).await
        {
            tracing::warn!(%cause, "cannot write `{RECEIPT}` in the data folder");
        }
    }

    async fn marker_of(&self, place: &SharedPlace) -> anyhow::Result<Option<Marker>> {
        match place.marker().await? {
            Some(Marker { cluster, .. }) if cluster != self.cluster => bail!(
                "{place} holds the files of cluster `{}`, and this is cluster `{}`\n\
                 hint: give each cluster a --shared of its own; if that one is gone for good, empty the place",
                cluster.escape_debug(),
                self.cluster
            ),
            marker => Ok(marker),
        }
    }

    async fn read_note(&self) -> anyhow::Result<Note> {
        match &self.etcd {
            Some(etcd) => Ok(self.parse(&etcd.get(NOTE).await?.unwrap_or_default())),
            None => self.read_own_note(),
        }
    }

    fn read_own_note(&self) -> anyhow::Result<Note> {
        let read = if_found(fs::read(&self.path)).map(Option::unwrap_or_default);
        Ok(self.parse(&read.with_context(|| format!("cannot read {}", self.path.display()))?))
    }

    fn parse(&self, note: &[u8]) -> Note {
        let text = String::from_utf8_lossy(note);
        match text.split_once(' ').map(|(marker, name)| (Marker::parse(marker), name.trim().to_owned())) {
            // A new cluster may have been founded where an old one was.
            Some((marker, name)) if marker.cluster == self.cluster => Note::Shared { marker, name },
            _ if text == IN_ETCD => Note::InEtcd,
            _ => Note::Blank,
        }
    }

    async fn write_note(&self, text: Option<String>) -> anyhow::Result<()> {
        let written = match (&self.etcd, text) {
            (Some(etcd), text) => return Ok(etcd.put(NOTE, text.unwrap_or_default().into()).await?),
            (None, Some(text)) => write_private(&self.path, &text),
            (None, None) => if_found(fs::remove_file(&self.path)).map(drop),
        };
        written
            .and_then(|()| fs::File::open(self.path.with_file_name("."))?.sync_all())
            .with_context(|| format!("cannot write {}", self.path.display()))
    }
}

fn lacks_shared(name: &str) -> anyhow::Error {
    anyhow!(
        "this cluster keeps its files in {name}, and this resource manager has no --shared\n\
         hint: give it --shared {name}"
    )
}

/// What a note of a shared place says, and so does a receipt.
fn line(marker: &Marker, place: &SharedPlace) -> String {
    format!("{marker} {place}\n")
}
