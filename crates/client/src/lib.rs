//! Submit, watch, change and stop jobs on a Heddle cluster; drain its nodes, and set its queues.
//!
//! ```
//! use heddle_client::{Client, Job, JobState, LogOptions};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let cluster = integration_tests::Cluster::start(1);
//! # let credentials_file = cluster.admin();
//! // Or `Client::from_environment()`, to find the cluster as the command line does.
//! let client = Client::from_file(credentials_file).await?;
//!
//! let mut job = Job::new(["echo", "hello from task ${HEDDLE_TASK}"]);
//! job.tasks = Some(3);
//! let id = client.submit(&job).await?.id;
//! assert_eq!(client.wait(id).await?.state, JobState::Succeeded);
//!
//! let output = client.logs(id, LogOptions::task(2)).read_to_end().await?;
//! assert_eq!(output, b"hello from task 2\n");
//! # Ok(())
//! # }
//! ```
//!
//! Once connected, a client rides out a restart of the resource manager, or a change of leader: calls are repeated,
//! and watches, logs and events carry on where they were. No call has its effect twice. Only a [`Session`] breaks.

#![warn(missing_docs)]

mod actions;
mod application_status;
mod audit;
mod backups;
#[doc(hidden)]
pub mod cli;
mod client;
mod config;
mod description;
mod drains;
mod error;
mod events;
mod explanation;
mod folder_archive;
mod host_file;
mod hosts;
mod inputs;
mod job;
mod job_file;
mod job_keys;
mod logs;
mod managers;
mod metrics;
mod node_status;
mod prepared;
mod purges;
mod queue_file;
mod queues;
#[doc(hidden)]
pub mod relay;
mod resources;
mod roles;
mod rollouts;
mod samza;
mod secrets;
mod session;
mod state_folders;
mod status;
mod task_status;
mod tokens;
mod upload;
mod values;
mod views;
#[doc(hidden)]
pub mod wording;

pub use heddle_protocol::{
    JobId, TaskId, TokenId,
    credentials::Credentials,
    units::{Cpus, Size},
};

pub use crate::{
    actions::{Action, ActionState, ActionStatus, Destination, Operation},
    application_status::ApplicationStatus,
    audit::{AuditEntry, AuditOptions, AuditOutcome, AuditPage},
    backups::Backup,
    client::{Client, Rerun},
    description::Change,
    drains::{Blocker, Drain, DrainProgress, DrainStatus, Timeout},
    error::Error,
    events::{Event, EventOptions, Events},
    explanation::{Explanation, Reason},
    hosts::{Exclusion, Hosts, HostsChange},
    job::{Access, Cache, Command, Health, HealthCheck, Job, Kind, Master, Port, Retry, Role, Source},
    logs::{LogOptions, LogPiece, LogSource, Logs, Output},
    managers::{ManagerState, ManagerStatus, managers},
    metrics::Metrics,
    node_status::{Amounts, Enforcement, NodeState, NodeStatus},
    prepared::PreparedJob,
    purges::Whose,
    queue_file::QueueFile,
    queues::{Portion, QueueStatus, Queues},
    roles::RoleStatus,
    rollouts::{Applied, Effect, Rollout, RolloutState},
    session::{Exit, Session, SessionEvent, SessionInput, SessionOutput, Terminal, TerminalSize},
    state_folders::{Folders, StateFolder, StateFolders},
    status::{Counts, JobState, JobStatus, MasterStatus, Timetable},
    task_status::{ExitReason, TaskState, TaskStatus, Usage},
    tokens::{Identity, IssuedToken, NewToken, Revocation, Revoked, Token, UserRole},
    views::*,
};
