//! What an operator can set.

use std::path::PathBuf;

use heddle_protocol::{
    ADMIN,
    transport::parse_address,
    units::{Cpus, Size},
};

use crate::logs::LogLimits;

/// Heddle's node manager: runs containers on this machine.
///
/// Stopping it stops no task: they stay with the node's keeper, and are taken back at the next start.
#[derive(Debug, clap::Parser)]
#[command(name = "heddle-nm", version)]
pub struct Options {
    /// The join.toml that the resource manager wrote
    #[arg(long, value_name = "FILE")]
    pub join: PathBuf,

    /// Where the node's state is kept
    #[arg(long, value_name = "DIR")]
    pub data_dir: PathBuf,

    /// The node's name in the cluster [default: the one it had, or else the host name]
    #[arg(long)]
    pub name: Option<String>,

    /// The address to listen on [default: a free port, on the interface that reaches the resource manager]
    #[arg(long, value_name = "HOST:PORT", value_parser = parse_address)]
    pub listen: Option<String>,

    /// The address that masters and the resource manager are given [default: the one listened on]
    #[arg(long, value_name = "HOST:PORT", value_parser = parse_address)]
    pub advertise: Option<String>,

    /// Where tasks' logs are kept [default: in the data folder]
    #[arg(long, value_name = "DIR")]
    pub log_dir: Option<PathBuf>,

    #[command(flatten)]
    pub log_limits: LogLimits,

    /// Where tasks' folders are made [default: in the data folder, or in /var/lib/heddle-work if
    /// other accounts cannot reach that]
    #[arg(long, value_name = "DIR")]
    pub work_dir: Option<PathBuf>,

    /// The disk for cached packages. Those not in use are evicted to fit, and a larger one is refused
    #[arg(long, value_name = "SIZE", default_value = "20GiB")]
    pub cache_limit: Size,

    /// CPUs to offer [default: all that the machine or its cgroup has]
    #[arg(long, value_name = "N")]
    pub cpus: Option<Cpus>,

    /// Memory to offer [default: all that the machine or its cgroup has]
    #[arg(long, value_name = "SIZE")]
    pub memory: Option<Size>,

    /// When not root: the one cluster user whose jobs this node runs
    #[arg(long, value_name = "NAME", default_value = ADMIN)]
    pub user: String,

    /// When root: a system account (uid under 1000) that tasks may run as. May be repeated
    #[arg(long, value_name = "ACCOUNT", value_delimiter = ',')]
    pub allow_account: Vec<String>,

    /// When root: the start of the uids given to users who have no account
    #[arg(long, value_name = "UID", default_value_t = 2_000_000_000, value_parser = clap::value_parser!(u32).range(1000..))]
    pub first_uid: u32,
}
