//! The flags of the commands that start a program, or show what one wrote.

use std::{ffi::OsString, path::PathBuf};

use clap::Args;

use super::JOB_HELP;
use crate::cli::task_choice::TaskChoice;

#[derive(Debug, Args)]
pub struct Run {
    /// The job's name [default: the program's, with a number]
    #[arg(long)]
    pub name: Option<String>,
    /// How many tasks [default: 1]
    #[arg(long, short = 'n', value_name = "N")]
    pub tasks: Option<String>,
    /// One task for each line of this file, which it gets as HEDDLE_INPUT
    #[arg(long, value_name = "FILE")]
    pub each_line: Option<PathBuf>,
    /// The most tasks at once [default: all that fit]
    #[arg(long, value_name = "N")]
    pub parallel: Option<String>,
    /// CPUs for each task [default: 1]
    #[arg(long, value_name = "N")]
    pub cpus: Option<String>,
    /// The most memory for each task [default: no limit, with 256MiB reserved]
    #[arg(long, value_name = "SIZE")]
    pub memory: Option<String>,
    /// GPUs for each task [default: 0]
    #[arg(long, value_name = "N")]
    pub gpus: Option<String>,
    /// Stop a task that has run for this long
    #[arg(long, value_name = "DURATION")]
    pub time_limit: Option<String>,
    /// Whose share of the cluster to use [default: default]
    #[arg(long, short, value_name = "NAME")]
    pub queue: Option<String>,
    /// Within the queue, a greater one is served first, and preempts the others [default: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    pub priority: Option<String>,
    /// Set an environment variable. May be repeated
    #[arg(long, value_name = "K=V")]
    pub env: Vec<OsString>,
    /// Put a file, a folder or a URL in each task's folder. May be repeated; implies --isolated
    #[arg(long, value_name = "PATH|URL")]
    pub file: Vec<PathBuf>,
    /// A folder, an archive or a URL whose contents each task's folder starts with; implies --isolated
    #[arg(long, value_name = "PATH|URL")]
    pub package: Option<PathBuf>,
    /// Set any key of a job file, such as retry.count=3. May be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
    /// Give each task a fresh folder and a clean environment
    #[arg(long)]
    pub isolated: bool,
    /// Start each line of output with its task's number
    #[arg(long, short, conflicts_with = "Streams")]
    pub label: bool,
    /// Print the job's id, and leave it running
    #[arg(long, short, conflicts_with = "Streams")]
    pub detach: bool,
    #[command(flatten)]
    pub streams: Streams,
    /// The program and its arguments. Only ${HEDDLE_…} is expanded
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}

#[derive(Debug, Args)]
pub struct Exec {
    #[arg(help = JOB_HELP)]
    pub job: String,
    #[command(flatten)]
    pub task: TaskChoice,
    #[command(flatten)]
    pub streams: Streams,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}

#[derive(Clone, Copy, Debug, Args)]
pub struct Streams {
    /// Pass standard input on to the command
    #[arg(long, short)]
    pub interactive: bool,
    /// Give the command a terminal
    #[arg(long, short)]
    pub tty: bool,
}

#[derive(Debug, Args)]
pub struct Logs {
    #[arg(help = JOB_HELP)]
    pub job: String,
    #[command(flatten)]
    pub task: TaskChoice,
    /// The master's log
    #[arg(long, conflicts_with = "TaskChoice")]
    pub master: bool,
    /// Standard error, instead of standard output
    #[arg(long)]
    pub stderr: bool,
    /// Go on until the task or the job has ended
    #[arg(long, short)]
    pub follow: bool,
    /// The run before the latest. Needs --task or --master, unless the job has only one task
    #[arg(long, short, conflicts_with = "follow")]
    pub previous: bool,
    /// Start at the last N lines of each log
    #[arg(long, value_name = "N")]
    pub tail: Option<u32>,
}
