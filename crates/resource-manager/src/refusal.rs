//! Every way in which the resource manager says no.

use heddle_protocol::{JobId, PROTOCOL, RELEASE, Resources, TokenId, auth, spec::Invalid, units::Size};
use tonic::{Code, Status};

/// Even with every byte escaped, it fits in the 16 KiB of headers that a client takes.
const LONGEST_MESSAGE: usize = 4096;

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    InvalidJob(#[from] Invalid),
    #[error("{what} {problem}")]
    BadRequest { what: &'static str, problem: String },
    #[error("{what} needs {size}, but {why}")]
    NeverFits { what: String, size: Resources, why: String },
    #[error("cannot {what}: {why}")]
    Cannot { what: String, why: String },
    #[error(
        "job {job} is already active under the name `{name}`\nhint: `heddle kill {name}` stops it; or choose another name"
    )]
    NameInUse { name: String, job: JobId },
    #[error("there is no job `{}`\nhint: `heddle list --all` shows the jobs that there are", .0.escape_debug())]
    NoSuchJob(String),
    #[error("there is no node `{}`\nhint: {hint}", name.escape_debug())]
    NoSuchNode { name: String, hint: String },
    #[error("queue `{name}` {problem}\nhint: {hint}")]
    NoSuchQueue { name: String, problem: &'static str, hint: String },
    #[error("{0}")]
    NotAllowed(String),
    #[error("job {job} has no {what}\nhint: {hint}")]
    NoSuchPart { job: JobId, what: String, hint: String },
    #[error("job {job} has {limit} actions that have not ended, which is the limit\nhint: wait for some")]
    TooManyActions { job: JobId, limit: usize },
    #[error("{0} has not run before its latest run")]
    NoPreviousRun(String),
    #[error("job {job} belongs to {owner}")]
    NotYours { job: JobId, owner: String },
    #[error("{}", auth::NOT_ADMIN)]
    NotAdmin,
    #[error("there is no token {0}\nhint: `heddle token list` shows those that there are")]
    NoSuchToken(TokenId),
    #[error("there is no user `{0}`\nhint: `heddle token list` shows who has tokens")]
    NoSuchUser(String),
    #[error("this node has been revoked")]
    NodeRevoked,
    #[error("job {0} is still active\nhint: `heddle wait {0}` or `heddle kill {0}` first")]
    StillActive(JobId),
    #[error("job {0} has ended")]
    Ended(JobId),
    #[error("{task} of job {job} is not running\nhint: `heddle status {job}` shows its state")]
    NotRunning { job: JobId, task: String },
    #[error("you have no secret `{0}`\nhint: `heddle secret set {0}` reads one from standard input")]
    NoSuchSecret(String),
    #[error("every task of job {0} succeeded\nhint: leave out --failed to run them all again")]
    NothingFailed(JobId),
    #[error("the files that this job needs are not on the cluster\nhint: submit it again from its files")]
    PackagesGone,
    #[error("{0}")]
    PackagesOutOfReach(String),
    #[error("a file is larger than the limit of {0}")]
    PackageTooLarge(Size),
    #[error(
        "the resource manager's disk is nearly full, so it takes no new work\nhint: free some space on it"
    )]
    DiskFull,
    #[error(
        "the resource manager can store nothing just now, so this was refused ({0})\n\
         hint: {remedy}, and try again; running tasks go on meanwhile",
        remedy = .0.remedy()
    )]
    StoreFailing(heddle_store::Error),
    #[error(
        "the outcome is unknown: the resource manager took this, but has been unable to store it ({0})\n\
         hint: it takes effect if the store comes back before the resource manager stops, so look before you repeat it"
    )]
    OutcomeUnknown(heddle_store::Error),
    #[error(
        "another machine is in the cluster as `{0}`\n\
         hint: choose another --name, or wait until `heddle nodes` shows that one as lost, \
         or it is decommissioned and has been off for the node timeout"
    )]
    NodeNameInUse(String),
    #[error(
        "this node manager speaks version {0} of the protocol, and the resource manager version {PROTOCOL} \
         (Heddle {RELEASE})\n\
         hint: install the same release of Heddle on both, and start the node manager again; its tasks run on meanwhile"
    )]
    OtherProtocol(u32),
    #[error("this master has been replaced, or its job has ended")]
    StaleMaster,
    #[error("this connection has been replaced, or fell too far behind")]
    Reconnect,
    #[error("this node has yet to say what it runs")]
    Unreported,
}

impl From<Refusal> for Status {
    fn from(refusal: Refusal) -> Self {
        use Refusal::*;
        use heddle_store::Error::{Closed, NotLeading};
        let code = match refusal {
            NodeRevoked => return auth::node_revoked(),
            InvalidJob(_) | BadRequest { .. } | PackageTooLarge(_) => Code::InvalidArgument,
            NameInUse { .. } | NodeNameInUse(_) => Code::AlreadyExists,
            NoSuchJob(_)
            | NoSuchQueue { .. }
            | NoSuchNode { .. }
            | NoSuchPart { .. }
            | NoPreviousRun(_)
            | NoSuchToken(_)
            | NoSuchUser(_)
            | NoSuchSecret(_) => Code::NotFound,
            NotYours { .. } | NotAdmin | NotAllowed(_) | StaleMaster => Code::PermissionDenied,
            NeverFits { .. }
            | Cannot { .. }
            | OtherProtocol(_)
            | StillActive(_)
            | Ended(_)
            | NotRunning { .. }
            | NothingFailed(_)
            | PackagesGone => Code::FailedPrecondition,
            // The caller asks again, of whichever leads by then.
            StoreFailing(NotLeading(_) | Closed) | OutcomeUnknown(NotLeading(_) | Closed) => {
                Code::Unavailable
            }
            DiskFull | StoreFailing(_) | PackagesOutOfReach(_) | TooManyActions { .. } => {
                Code::ResourceExhausted
            }
            OutcomeUnknown(_) => Code::DeadlineExceeded,
            Reconnect | Unreported => Code::Unavailable,
        };
        // It may quote the request, and a header that is too long ends the connection, which others may share.
        let mut message = refusal.to_string();
        message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
        Self::new(code, message)
    }
}

/// Gives the reason for a refusal unless something holds.
pub fn ensure(holds: bool, why: impl Into<String>) -> Result<(), String> {
    if holds { Ok(()) } else { Err(why.into()) }
}
