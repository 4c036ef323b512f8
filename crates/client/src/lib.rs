//! Submit, watch and stop jobs on a Heddle cluster.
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
//! Once connected, a client rides out a restart of the resource manager: calls are repeated, and
//! watches and logs carry on where they were. No call has its effect twice. Only a [`Session`] breaks.

#![warn(missing_docs)]

#[doc(hidden)]
pub mod cli;
mod client;
mod error;
mod folder_archive;
mod job;
mod job_file;
mod logs;
mod node_status;
mod prepared;
mod resources;
mod secrets;
mod session;
mod status;
mod upload;

pub use heddle_protocol::{
    JobId,
    credentials::Credentials,
    units::{Cpus, Size},
};

pub use crate::{
    client::{Client, Rerun},
    error::Error,
    job::{Cache, Command, Job, Kind, Master, Port, Retry, Source},
    logs::{LogOptions, LogPiece, LogSource, Logs, Output},
    node_status::{Enforcement, NodeState, NodeStatus},
    prepared::PreparedJob,
    session::{Exit, Session, SessionEvent, SessionInput, SessionOutput, Terminal, TerminalSize},
    status::{Counts, ExitReason, JobState, JobStatus, MasterStatus, TaskState, TaskStatus, Usage},
};
