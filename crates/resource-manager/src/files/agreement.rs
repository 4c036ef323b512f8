//! Sees that all of a cluster's resource managers have their files in one place, at every start.
//!
//! A leader writes a *note* of the place: in etcd, or a single one in its data folder. A shared place has a
//! marker, which the note repeats.

use std::{fs, io, path::PathBuf, time::Duration};

use anyhow::{Context, anyhow, bail, ensure};
use heddle_protocol::{credentials::cluster_id, files::write_private};
use heddle_store::etcd;
use tokio::time::{Instant, sleep, timeout};

use crate::{
    Options,
    depot::{Depot, FileError, Marker, SharedPlace},
};

const NOTE: &str = "shared-place";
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
            Ok(Err(error)) if is_out_of_reach(&error) => error.downcast::<FileError>()?.summary(),
            Ok(checked) => return checked,
            Err(_) => "it does not answer".into(),
        };
        tracing::warn!(cause, "starting without the shared place; what needs it fails until it is back");
        Ok(())
    }

    pub async fn keep_checking(&self) -> anyhow::Error {
        let (mut agreed, mut differs_since) = (None, None);
        loop {
            match self.read_note().await {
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
                Ok(note) => match self.check(&note).await {
                    Ok(()) => agreed = Some(note),
                    Err(error) if is_out_of_reach(&error) => sleep(LATER_LOOKS).await,
                    Err(error) => return error,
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
        self.write_note(Some(format!("{marker} {place}\n"))).await?;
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
        Ok(place.rehearse().await?)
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
        let read = unless_absent(fs::read(&self.path));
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
            (None, None) => unless_absent(fs::remove_file(&self.path)),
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

fn is_out_of_reach(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(FileError::OutOfReach { .. }))
}

fn unless_absent<T: Default>(result: io::Result<T>) -> io::Result<T> {
    result
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(T::default()) } else { Err(error) })
}
