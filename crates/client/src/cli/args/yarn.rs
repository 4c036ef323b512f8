//! The flags of the command that sets Hadoop's clients up.

use std::path::PathBuf;

use clap::Args;

use crate::Timeout;

// A doc comment would replace the command's own in its --help.
#[allow(missing_docs)]
#[derive(Debug, Args)]
pub struct YarnConfig {
    /// The folder to write. It is made if it is missing
    pub dir: PathBuf,
    /// A folder that all nodes share, where Spark and Flink put an application's files [default: your home]
    #[arg(long, value_name = "PATH")]
    pub staging_dir: Option<PathBuf>,
    /// How long the token is good for, at most. It also ends with your own
    #[arg(long, value_name = "DURATION|never", default_value = "30d")]
    pub expires: Timeout,
    /// The queue of the job that checks the nodes [default: default]
    #[arg(long, value_name = "NAME")]
    pub queue: Option<String>,
    /// Do not check your account and the staging folder on the nodes
    #[arg(long, conflicts_with = "queue")]
    pub no_check: bool,
}
