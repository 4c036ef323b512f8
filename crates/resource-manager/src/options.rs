//! What an operator can set.

use std::{path::PathBuf, time::Duration};

use heddle_protocol::{
    transport::parse_address,
    units::{Size, format_duration, parse_duration},
};
use heddle_store::etcd::TERM;

use crate::{core::Settings, credentials::Copies, depot::Location, replicated::EtcdOptions};

/// A lease has at least nine sixteenths of the node timeout left when a leader dies, and must outlast the election.
const LEAST_REPLICATED_TIMEOUT: Duration = TERM.saturating_mul(3);

/// The flags of `heddle-rm`, other than those about HTTP.
#[derive(Debug, clap::Args)]
pub struct Options {
    /// Where the cluster's state is kept
    #[arg(long, value_name = "DIR")]
    pub data_dir: PathBuf,

    /// Put a file from `heddle backup` in the data folder, or in etcd, and exit
    #[arg(long, value_name = "FILE")]
    pub restore: Option<PathBuf>,

    /// Replace a damaged store with what can still be read of it, and exit
    #[arg(long, conflicts_with = "restore")]
    pub salvage: bool,

    /// A folder or an S3 bucket for shipped files and drained nodes' logs, the same for every resource manager
    #[arg(long, value_name = "DIR|s3://BUCKET/PREFIX", value_hint = clap::ValueHint::AnyPath)]
    pub(crate) shared: Option<Location>,

    /// The address to listen on. Port 0 takes a free port, and the same one next time [default: port 7410 of every interface]
    #[arg(long, value_name = "HOST:PORT", value_parser = parse_address)]
    pub listen: Option<String>,

    /// The address that clients and nodes are given [default: the one listened on]
    #[arg(long, value_name = "HOST:PORT", value_parser = parse_address)]
    pub advertise: Option<String>,

    /// How long a node may be silent before its tasks are started elsewhere
    #[arg(long, value_name = "DURATION", default_value = "8s", value_parser = node_timeout)]
    pub node_timeout: Duration,

    /// How long a daemon that is stopped on purpose may stay away, with no task frozen or replaced
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = parse_duration)]
    pub restart_grace: Duration,

    /// The Unix account that the admin's tasks run as [default: a uid of their own]
    #[arg(long, value_name = "ACCOUNT")]
    pub admin_account: Option<String>,

    /// How many finished jobs are remembered
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(1..))]
    pub keep_jobs: u32,

    /// About how much memory finished jobs may take. Past it, the oldest are forgotten
    #[arg(long, value_name = "SIZE", default_value = "512MiB")]
    pub keep_jobs_size: Size,

    /// How long a finished job is remembered at most [default: no limit]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub keep_jobs_for: Option<Duration>,

    /// How long after a job has finished a repeat of its submit is recognised, even if the job is forgotten
    #[arg(long, value_name = "DURATION", default_value = "15m", value_parser = parse_duration)]
    pub keep_keys: Duration,

    /// How long after a job has finished its files are kept, for `heddle rerun`
    #[arg(long, value_name = "DURATION", default_value = "7d", value_parser = parse_duration)]
    pub keep_packages: Duration,

    /// How much is kept of the logs of drained nodes, all together
    #[arg(long, value_name = "SIZE", default_value = "4GiB")]
    pub log_archive_limit: Size,

    /// How long the daemons' certificates last. It is for tests, which cannot wait a month
    #[arg(long, hide = true, value_name = "DURATION", default_value = "30d", value_parser = certificate_life)]
    pub certificate_life: Duration,

    #[command(flatten)]
    pub(crate) copies: Copies,

    #[command(flatten)]
    pub(crate) etcd: EtcdOptions,
}

impl Options {
    /// Those that `--etcd` names.
    pub fn etcd_ports(&self) -> Vec<u16> {
        self.etcd.ports()
    }

    pub(crate) fn check(&self) -> anyhow::Result<()> {
        anyhow::ensure!(
            !self.etcd.is_used() || self.node_timeout >= LEAST_REPLICATED_TIMEOUT,
            "with a --node-timeout of {}, tasks would be frozen whenever the leader changes\n\
             hint: with --etcd it must be at least {}",
            format_duration(self.node_timeout),
            format_duration(LEAST_REPLICATED_TIMEOUT)
        );
        self.copies.check()
    }

    pub(crate) fn settings(&self) -> Settings {
        Settings {
            node_timeout: self.node_timeout,
            restart_grace: self.restart_grace,
            overlap: if self.etcd.is_used() { TERM } else { Duration::ZERO },
            keep_jobs: self.keep_jobs as usize,
            keep_size: self.keep_jobs_size,
            keep_for: self.keep_jobs_for,
            keep_keys: self.keep_keys,
            keep_packages: self.keep_packages,
        }
    }
}

fn certificate_life(text: &str) -> anyhow::Result<Duration> {
    let life = parse_duration(text)?;
    anyhow::ensure!((3..=365 * 24 * 3600).contains(&life.as_secs()), "it must be from 3s to 365d");
    Ok(life)
}

fn node_timeout(text: &str) -> anyhow::Result<Duration> {
    let timeout = parse_duration(text)?;
    anyhow::ensure!(timeout >= Duration::from_millis(200), "it must be at least 200ms");
    Ok(timeout)
}
