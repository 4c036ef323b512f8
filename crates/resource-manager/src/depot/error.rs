//! Why a file cannot be stored, or had.

use std::io;

use heddle_protocol::units::Size;

const USE_SHARED: &str = "give every resource manager --shared, with a folder or an S3 bucket";

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("the resource manager does not have it\nhint: submit the job again")]
    Missing,
    #[error("the stored copy does not match its checksum\nhint: submit the job again")]
    Damaged,
    /// Trouble with the data folder.
    #[error(transparent)]
    Disk(#[from] io::Error),
    #[error("the resource manager cannot reach {place}: {cause}\nhint: try again once it is back")]
    OutOfReach { place: String, cause: String },
    /// It will take an operator to put this right.
    #[error("the resource manager cannot use {place}: {cause}\nhint: {hint}")]
    Refused { place: String, cause: String, hint: &'static str },
    #[error(transparent)]
    Etcd(#[from] heddle_store::Error),
    #[error("a file is larger than {0}, the limit for one that is kept in etcd\nhint: {USE_SHARED}")]
    TooLargeForEtcd(Size),
    #[error(
        "shipped files would take more than {0} in etcd, which is the limit\n\
         hint: {USE_SHARED}; or `heddle purge` finished jobs, which frees their room within 20 minutes"
    )]
    NoRoomInEtcd(Size),
}

impl FileError {
    /// Whether the trouble is with the place or with room, and says nothing about the file.
    pub fn may_pass(&self) -> bool {
        match self {
            Self::OutOfReach { .. } | Self::Refused { .. } | Self::Etcd(_) | Self::NoRoomInEtcd(_) => true,
            Self::Disk(error) => error.kind() == io::ErrorKind::StorageFull,
            Self::Missing | Self::Damaged | Self::TooLargeForEtcd(_) => false,
        }
    }

    /// Without its hint, for a log or for the middle of a sentence.
    pub fn summary(&self) -> String {
        self.to_string().lines().next().unwrap_or_default().to_owned()
    }
}
