//! What can go wrong, in words for the person who has to put it right.

use std::path::{Path, PathBuf};

use heddle_protocol::{
    credentials::{Credentials, cluster_id},
    settings::FileError,
    spec::Invalid,
    transport,
};
use tonic::{Code, Status};

/// A call that failed. Each message names the cause and, on a second line, the next step.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The job, or its file, breaks a rule. Nothing was submitted.
    #[error("{0}")]
    InvalidJob(String),
    /// A file of queues or of hosts breaks a rule. Nothing was changed.
    #[error("{0}")]
    InvalidSettings(String),
    /// No credentials were found at this path.
    #[error(
        "no cluster is set up: {} does not exist\n\
         hint: start one on this machine with `heddle up`, or name a credentials file with --config",
        .0.display()
    )]
    NoCluster(PathBuf),
    /// The credentials cannot be read, or the cluster does not accept them for this.
    #[error("{0}")]
    Denied(String),
    /// The resource manager did not answer.
    #[error(
        "cannot reach the cluster at {address}: {cause}\n\
         hint: check that heddle-rm is running there; `heddle up` starts a cluster on this machine"
    )]
    Unreachable {
        /// Where it was expected.
        address: String,
        /// What the network said.
        cause: String,
    },
    /// The resource managers that answer all stand by. This says how each stands.
    #[error(
        "cannot reach a resource manager that leads: {0}\n\
         hint: one leads once it can reach etcd; `heddle managers` shows how each stands"
    )]
    NoLeader(String),
    /// There is no such job, task, run, secret or node.
    #[error("{0}")]
    NotFound(String),
    /// The user already has an active job of that name.
    #[error("{0}")]
    NameInUse(String),
    /// Some logs are on a node that cannot be reached, or are no longer kept.
    #[error("{0}")]
    LogsMissing(String),
    /// The connection to a session's process was lost, for this cause.
    #[error(
        "the session broke: {0}\nhint: a session does not outlast a restart of the resource manager or of its node; start another"
    )]
    SessionBroken(String),
    /// A file cannot be written on this machine.
    #[error("{0}")]
    CannotWrite(String),
    /// The cluster does not know the call.
    #[error(
        "the cluster runs an earlier release of Heddle than this client\n\
         hint: upgrade the cluster, or use the client of its release"
    )]
    ClusterOutdated,
    /// The cluster does not know the call, and speaks another version of the protocol. This names both.
    #[error("{0}\nhint: use the client of the cluster's release")]
    OtherProtocol(String),
    /// The resource manager took the request, and then its disk failed. It may yet take effect, or may not.
    #[error("{0}")]
    OutcomeUnknown(String),
    /// The cluster cannot do this as things stand.
    #[error("{0}")]
    Refused(String),
    /// A refusal that another variant would blur with others, for a relay that must pass on which it was.
    #[doc(hidden)]
    #[error("{1}")]
    Relayed(Code, String),
}

impl Error {
    pub(crate) fn from_status(status: &Status, address: &str) -> Self {
        if transport::is_transient(status) {
            return Self::Unreachable { address: address.to_owned(), cause: transport::root_cause(status) };
        }
        Self::refusal(status)
    }

    pub(crate) fn foreign(credentials: &Credentials, file: Option<&Path>) -> Self {
        let (address, id) = (&credentials.address, cluster_id(&credentials.authority));
        let whose = file.map_or("they are".into(), |file| format!("{} is", file.display()));
        Self::Denied(format!(
            "the cluster at {address} is not the one that these credentials are for: {whose} for another cluster, {id}\n\
             hint: get a credentials file from that cluster"
        ))
    }

    pub(crate) fn refusal(status: &Status) -> Self {
        let message = status.message().to_owned();
        match status.code() {
            Code::Unauthenticated | Code::PermissionDenied => Self::Denied(message),
            Code::NotFound => Self::NotFound(message),
            Code::AlreadyExists => Self::NameInUse(message),
            Code::DeadlineExceeded => Self::OutcomeUnknown(message),
            Code::Unimplemented => Self::ClusterOutdated,
            _ => Self::Refused(message),
        }
    }

    /// Whether [`Self::refusal`] loses what kind of refusal this is.
    pub(crate) fn is_blurred(status: &Status) -> bool {
        use Code::{DataLoss, InvalidArgument, ResourceExhausted, Unauthenticated};
        !transport::is_transient(status)
            && matches!(status.code(), Unauthenticated | InvalidArgument | ResourceExhausted | DataLoss)
    }

    pub(crate) fn dropped_output(bytes: u64) -> Self {
        Self::LogsMissing(format!(
            "{bytes} bytes of output were dropped before they could be read\n\
             hint: have tasks write large results to files, or raise the nodes' --log-limit"
        ))
    }

    pub(crate) fn bad_settings_file(error: FileError) -> Self {
        Self::InvalidSettings(error.to_string())
    }

    pub(crate) fn bad_job_file(error: FileError) -> Self {
        Self::InvalidJob(error.to_string())
    }
}

impl From<Invalid> for Error {
    fn from(invalid: Invalid) -> Self {
        Self::InvalidJob(invalid.to_string())
    }
}
