//! The table of who may call which method. Handlers then check that it is the right job or user.

use tonic::Status;

use crate::wire::claims::Holder;

/// Who may call a method.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// Whoever has a token that the cluster issued, even if it has ended.
    Issued,
    Anyone,
    /// Any client. It changes nothing.
    Reader,
    /// A client that is not read-only.
    Writer,
    AdminReader,
    AdminWriter,
    Joiner,
    Node,
    NodeOrMaster,
    ReaderOrMaster,
    Master,
    Manager,
}

impl Rule {
    /// A method that is not named here cannot be called at all.
    pub fn of(path: &str) -> Option<Self> {
        let (service, method) = path.strip_prefix('/')?.split_once('/')?;
        Some(match (service.strip_prefix("heddle.v1.").unwrap_or(service), method) {
            // A node follows the leader with the join file that it started with, which may be revoked meanwhile.
            ("Managers", "Follow") => Self::Issued,
            ("grpc.health.v1.Health", "Check" | "Watch")
            | (
                "grpc.reflection.v1.ServerReflection" | "grpc.reflection.v1alpha.ServerReflection",
                "ServerReflectionInfo",
            ) => Self::Anyone,

            ("Cluster", "GetJob" | "WatchJob" | "ListJobs" | "ListTasks" | "WatchAction" | "Explain")
            | ("Cluster", "ReadEvents" | "ReadLogs" | "ListState" | "ListSecrets")
            | ("Cluster", "ListNodes" | "WatchDrain" | "ListQueues" | "WhoAmI" | "ListTokens")
            | ("Views", "GetOverview" | "GetUseHistory" | "SearchJobs" | "SearchNodes" | "GetNode")
            | ("Views", "ListContainers" | "ListLatestEvents" | "GetSpec" | "GetTimeline" | "WatchChanges")
            | ("Monitoring", "ReportCluster" | "ReportNode")
            | ("Vitals", "ReadVitals")
            | ("SignIn", "IssueTicket") => Self::Reader,
            ("Cluster", "Submit" | "Rerun" | "Apply" | "Rollback" | "Scale" | "Act" | "Promote")
            | ("Cluster", "KillJob" | "PauseJob" | "OpenSession" | "Purge" | "DeleteState")
            | ("Cluster", "PutSecret" | "Revoke")
            | ("Packages", "FindMissing" | "Upload") => Self::Writer,
            ("Cluster", "GetHosts" | "ReadAudit") => Self::AdminReader,
            ("Cluster", "Drain" | "Undrain" | "SetHosts" | "SetQueues" | "ForgetNodes")
            | ("Cluster", "CreateToken" | "Backup") => Self::AdminWriter,

            ("Nodes", "Join") => Self::Joiner,
            ("Nodes", "Attach" | "FetchSecrets" | "Renew") | ("Applications", "FindFinished") => Self::Node,
            ("Applications", "GetApplication") => Self::ReaderOrMaster,
            ("Packages", "Download") => Self::NodeOrMaster,
            ("Masters", "Manage") | ("Containers", "Start" | "Control") | ("StateFolders", "Read") => {
                Self::Master
            }
            ("Containers", "ReadLogs" | "CollectLogs" | "Measure" | "OpenSession")
            | ("StateFolders", "List" | "Delete")
            | ("NodeMeters", "ReadFigures")
            | ("Applications", "WatchHosts")
            | ("SignIn", "RedeemTicket") => Self::Manager,
            _ => return None,
        })
    }

    /// Whether even a call that merely fails belongs in the audit log.
    pub fn changes(self) -> bool {
        matches!(self, Self::Writer | Self::AdminWriter | Self::Joiner)
    }

    pub fn admit(self, holder: &Holder) -> Result<(), Status> {
        match (self, holder) {
            (Self::Writer | Self::AdminWriter, Holder::Client(client)) if client.read_only => {
                Err(Status::permission_denied(
                    "this token is read-only\nhint: ask an admin for one with `--role user`",
                ))
            }
            (Self::AdminReader | Self::AdminWriter, Holder::Client(client)) if !client.admin => {
                Err(Status::permission_denied(NOT_ADMIN))
            }
            (Self::Issued | Self::Anyone, _)
            | (Self::Reader | Self::Writer | Self::AdminReader | Self::AdminWriter, Holder::Client(_))
            | (Self::ReaderOrMaster, Holder::Client(_) | Holder::Master(_))
            | (Self::Joiner, Holder::Joiner(_))
            | (Self::Node | Self::NodeOrMaster, Holder::Node(_))
            | (Self::Master | Self::NodeOrMaster, Holder::Master(_))
            | (Self::Manager, Holder::Manager(_)) => Ok(()),
            _ => Err(wrong_kind()),
        }
    }
}

/// What is said to one who is not an admin, and would have to be.
pub const NOT_ADMIN: &str = "only an admin may do this\nhint: use the cluster's admin.toml";

pub fn wrong_kind() -> Status {
    Status::permission_denied(
        "this token is not for this call\nhint: clients use admin.toml or a file from \
         `heddle token create`; nodes use join.toml",
    )
}
