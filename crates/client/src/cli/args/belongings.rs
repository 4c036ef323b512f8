//! The commands for what users have besides active jobs: finished ones, state folders and secrets.

use std::time::Duration;

use clap::{ArgGroup, Args, Subcommand};
use heddle_protocol::units::parse_duration;

use super::{Format, JOB_HELP};

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("which").required(true))]
pub struct Purge {
    #[arg(value_name = "JOB", help = JOB_HELP, group = "which")]
    pub jobs: Vec<String>,
    /// All your finished jobs
    #[arg(long, group = "which")]
    pub all: bool,
    /// Those of your jobs that finished at least this long ago
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, group = "which")]
    pub older_than: Option<Duration>,
    /// Everyone's, and not only yours. Only for admins
    #[arg(long, conflicts_with = "jobs")]
    pub all_users: bool,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Debug, Subcommand)]
pub enum State {
    /// List a job's state folders, with their nodes and sizes
    List(StateFlags),
    /// Delete them for good. Those of an active job's tasks are refused. Exits with 1 if a node does not answer
    Delete(StateFlags),
}

#[derive(Debug, Args)]
pub struct StateFlags {
    /// An id, NAME or USER/NAME. State belongs to the name, so the job may have ended
    pub job: String,
    /// Only folders that no task would be given, such as those that a move left behind
    #[arg(long)]
    pub set_aside: bool,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Debug, Subcommand)]
pub enum Secret {
    /// Store a secret: the exact bytes of standard input or, on a terminal, a line that is not shown
    Set {
        /// What jobs call it in `secrets` and `secret_env`
        name: String,
    },
    /// List the names of your secrets
    List {
        #[command(flatten)]
        format: Format,
    },
    /// Delete a secret
    Delete {
        /// As `list` shows it
        name: String,
    },
}
