//! How a store fails.

use std::{
    fmt,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    sync::Arc,
};

use crate::Contents;

/// A store that cannot be used, for now or for good.
#[derive(Clone, Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error("cannot open the store in {}: {cause}", .folder.display())]
    Open { folder: PathBuf, cause: Arc<io::Error> },
    #[error(
        "the store in {} has format `{found}`, and this program reads `{expected}`\n\
         hint: the folder belongs to another daemon, or to a newer version of Heddle",
        .folder.display()
    )]
    Format { folder: PathBuf, found: String, expected: &'static str },
    #[error("the store in {} is damaged: {problem}", .folder.display())]
    Damaged { folder: PathBuf, problem: String, remains: Remains },
    #[error("cannot write to the store: {0}")]
    Write(Arc<io::Error>),
    #[error("cannot read the store: {0}")]
    Read(Arc<io::Error>),
    #[error("the store's disk does not answer")]
    Stalled,
    #[error("the store is closed")]
    Closed,
    #[error("{0}")]
    EtcdSettings(String),
    #[error("cannot reach etcd at {urls}: {cause}")]
    EtcdAway { urls: String, cause: String },
    #[error("etcd is full")]
    EtcdFull,
    #[error("etcd refuses: {0}")]
    EtcdRefuses(String),
    /// A revision or a lease that was in use has gone. Starting afresh will do.
    #[error("etcd has moved on: {0}")]
    EtcdMovedOn(String),
    #[error(
        "the store in {place} has format `{}`, and this program reads `{expected}`\n\
         hint: a newer version of Heddle has led this cluster; upgrade this one",
        .found.escape_debug()
    )]
    EtcdFormat { place: String, found: String, expected: &'static str },
    #[error("the store in {place} is damaged: {problem}")]
    EtcdDamaged { place: String, problem: String },
    #[error("it does not lead: {0}")]
    NotLeading(String),
}

/// What can still be read of a damaged store. Any record may be missing, or be an earlier version.
#[derive(Clone, Default)]
pub struct Remains(pub Arc<Contents>);

impl fmt::Debug for Remains {
    /// The records hold keys and secrets.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} records", self.0.len())
    }
}

impl Error {
    /// A store of which nothing is known but that it is damaged.
    pub fn damaged(folder: &Path, problem: impl ToString) -> Self {
        Self::Damaged { folder: folder.to_owned(), problem: problem.to_string(), remains: Remains::default() }
    }

    pub(crate) fn opening(folder: &Path, cause: io::Error) -> Self {
        Self::Open { folder: folder.to_owned(), cause: Arc::new(cause) }
    }

    pub(crate) fn writing(cause: io::Error) -> Self {
        Self::Write(Arc::new(cause))
    }

    /// What an operator can do about trouble with writing.
    pub fn remedy(&self) -> &'static str {
        match self {
            Self::EtcdFull => "make room in etcd (`etcdctl compact`, `defrag` and `alarm disarm`)",
            Self::EtcdSettings(_) | Self::EtcdAway { .. } | Self::EtcdRefuses(_) => "see to etcd",
            _ => "see to its disk",
        }
    }

    /// Whether the fault is the disk's or etcd's, so that a later try may succeed.
    pub fn may_pass(&self) -> bool {
        use ErrorKind::*;
        match self {
            Self::Open { cause, .. } => {
                !matches!(cause.kind(), PermissionDenied | NotADirectory | IsADirectory | AlreadyExists)
            }
            Self::Write(_) | Self::Read(_) | Self::Stalled => true,
            Self::EtcdSettings(_) | Self::EtcdAway { .. } | Self::EtcdFull => true,
            Self::EtcdRefuses(_) | Self::EtcdMovedOn(_) => true,
            Self::Format { .. } | Self::Damaged { .. } | Self::Closed => false,
            Self::EtcdFormat { .. } | Self::EtcdDamaged { .. } | Self::NotLeading(_) => false,
        }
    }
}
