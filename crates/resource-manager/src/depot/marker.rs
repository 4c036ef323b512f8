//! The file by which a shared place is known, whatever its path is on each machine.

use std::fmt;

use heddle_protocol::Clock;

use super::{Backend, FileError, Location, Object, PACKAGES};

const LENGTH_LIMIT: usize = 1024;

/// One line, with both fields.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Marker {
    /// Whose the place is.
    pub cluster: String,
    /// Random, so that two places of one cluster are not taken for each other.
    place: String,
}

/// What `--shared` names, before it is known to be ours.
pub struct SharedPlace {
    pub(super) backend: Backend,
}

impl Marker {
    pub const KEY: &str = "heddle-cluster";

    /// Whatever else is given is the marker of no cluster.
    pub fn parse(line: &str) -> Self {
        let (cluster, place) = line.trim().split_once('-').unwrap_or_default();
        Self { cluster: cluster.to_owned(), place: place.to_owned() }
    }

    pub(super) async fn read(backend: &Backend) -> Result<Option<Self>, FileError> {
        Ok(backend.get(Self::KEY, LENGTH_LIMIT).await?.map(|it| Self::parse(&String::from_utf8_lossy(&it))))
    }
}

impl fmt::Display for Marker {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}-{}", self.cluster, self.place)
    }
}

impl SharedPlace {
    pub fn at(location: &Location) -> anyhow::Result<Self> {
        Ok(Self { backend: Backend::at(location)? })
    }

    pub async fn marker(&self) -> Result<Option<Marker>, FileError> {
        Marker::read(&self.backend).await
    }

    /// Makes a place that has no marker this cluster's.
    pub async fn mark(&self, cluster: &str) -> Result<Marker, FileError> {
        let marker = Marker { cluster: cluster.to_owned(), place: random_name() };
        self.backend.put(Marker::KEY, format!("{marker}\n").into()).await?;
        Ok(marker)
    }

    /// Does all that a leader has to, so that a standby learns now what it may not do.
    pub async fn rehearse(&self) -> Result<(), FileError> {
        // Half of an object, so that it is swept if we are stopped here.
        let key =
            Object::plan(&format!("{PACKAGES}.{}", random_name()), Clock::wall(), 2, 1).keys().remove(0);
        self.backend.put(&key, Vec::new()).await?;
        let listed = self.backend.keys(&key).await;
        self.backend.delete_key(&key).await.and(listed.map(drop))
    }
}

impl fmt::Display for SharedPlace {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.backend.fmt(formatter)
    }
}

fn random_name() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}
