//! What an operator can set.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
    path::PathBuf,
    time::Duration,
};

use heddle_protocol::{
    ADMIN,
    spec::{check_labels, check_name, check_named},
    transport::parse_address,
    units::{Cpus, Size, parse_duration},
};

use crate::{devices::count_gpus, hooks::HookScripts, logs::LogLimits, probe::HealthChecks};

/// A node manager's own options.
#[derive(Debug, clap::Parser)]
#[group(skip)]
pub struct Options {
    /// The join.toml that the resource manager wrote
    #[arg(long, value_name = "FILE")]
    pub join: PathBuf,

    /// How long to wait for that file, if it is not there yet
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = parse_duration)]
    pub join_wait: Duration,

    /// Where the node's state is kept
    #[arg(long, value_name = "DIR")]
    pub data_dir: PathBuf,

    /// The node's name in the cluster [default: the one it had, or else the host name]
    #[arg(long, value_parser = name)]
    pub name: Option<String>,

    /// Its rack, or whatever else fails together. A task's standbys are kept in other racks
    #[arg(long, value_name = "NAME", value_parser = name)]
    pub rack: Option<String>,

    /// Something about this node that jobs can ask for, such as disk=ssd. May be repeated
    #[arg(long, value_name = "KEY=VALUE", value_delimiter = ',', value_parser = label)]
    pub label: Vec<(String, String)>,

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
    /// other accounts cannot be let through to that]
    #[arg(long, value_name = "DIR")]
    pub work_dir: Option<PathBuf>,

    /// Where stateful tasks' state is kept [default: where it was; at first in the data folder, or in
    /// /var/lib/heddle-state if other accounts cannot be let through to that]
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,

    /// The disk for cached packages. Those not in use are evicted to fit, and a larger one is refused
    #[arg(long, value_name = "SIZE", default_value = "20GiB")]
    pub cache_limit: Size,

    /// CPUs to offer [default: all that the machine or the keeper's cgroup has]
    #[arg(long, value_name = "N")]
    pub cpus: Option<Cpus>,

    /// Memory to offer [default: all that the machine or the keeper's cgroup has]
    #[arg(long, value_name = "SIZE")]
    pub memory: Option<Size>,

    /// GPUs to offer [default: the machine's NVIDIA GPUs]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(..=1024))]
    pub gpus: Option<u32>,

    /// Offer just the GPUs with these CUDA indices, such as 0,2
    #[arg(long, value_name = "INDEX", value_delimiter = ',', conflicts_with = "gpus")]
    pub gpu_indices: Vec<u32>,

    /// How many there are of something else that tasks can ask for, such as licence=4. May be repeated
    #[arg(long, value_name = "NAME=COUNT", value_delimiter = ',', value_parser = resource)]
    pub resource: Vec<(String, u64)>,

    /// The ports that are handed to tasks that ask for "auto"
    #[arg(long, value_name = "FIRST-LAST", default_value = "20000-29999", value_parser = port_range)]
    pub ports: RangeInclusive<u16>,

    /// The most processes and threads in one container
    #[arg(long, value_name = "N", default_value_t = 8192, value_parser = clap::value_parser!(u32).range(1..=4_194_304))]
    pub process_limit: u32,

    /// Use no cgroups, and hold tasks to their memory by watching them. It takes effect when the keeper next starts
    #[arg(long, num_args = 0..=1, default_value_t = false, default_missing_value = "true", action = clap::ArgAction::Set, value_name = "BOOL", require_equals = true)]
    pub watch_limits: bool,

    /// Have the keeper started in its own systemd unit, through this socket. heddle-nm.service sets it
    #[arg(long, value_name = "FILE")]
    pub keeper_socket: Option<PathBuf>,

    /// No other copy of the data folder is in use, so this is the same node even if the folder has moved
    #[arg(long, num_args = 0..=1, default_value_t = false, default_missing_value = "true", action = clap::ArgAction::Set, value_name = "BOOL", require_equals = true)]
    pub only_copy: bool,

    #[command(flatten)]
    pub health: HealthChecks,

    #[command(flatten)]
    pub hooks: HookScripts,

    /// When not root: the one cluster user whose jobs this node runs
    #[arg(long, value_name = "NAME", default_value = ADMIN, value_parser = name)]
    pub user: String,

    /// When root: a system account (uid under 1000) that tasks may run as. May be repeated
    #[arg(long, value_name = "ACCOUNT", value_delimiter = ',')]
    pub allow_account: Vec<String>,

    /// When root: the start of the uids given to users who have no account
    #[arg(long, value_name = "UID", default_value_t = 2_000_000_000, value_parser = clap::value_parser!(u32).range(1000..))]
    pub first_uid: u32,

    /// The arguments that make the keeper and the built-in master log as we do.
    #[arg(skip)]
    pub log_flags: Vec<String>,
}

impl Options {
    pub(crate) fn labels(&self) -> anyhow::Result<BTreeMap<String, String>> {
        let labels = by_name("label", &self.label)?;
        check_labels("--label", &labels)?;
        Ok(labels)
    }

    pub(crate) fn named_resources(&self) -> anyhow::Result<BTreeMap<String, u64>> {
        let named = by_name("resource", &self.resource)?;
        check_named("--resource", &named)?;
        Ok(named)
    }

    /// By index.
    pub(crate) fn offered_gpus(&self) -> Vec<u32> {
        match &*self.gpu_indices {
            [] => (0..self.gpus.unwrap_or_else(count_gpus)).collect(),
            indices => BTreeSet::from_iter(indices.iter().copied()).into_iter().collect(),
        }
    }
}

fn by_name<T: Clone + PartialEq>(what: &str, pairs: &[(String, T)]) -> anyhow::Result<BTreeMap<String, T>> {
    let values = BTreeMap::from_iter(pairs.iter().cloned());
    if let Some((key, _)) = pairs.iter().find(|(key, value)| values[key] != *value) {
        anyhow::bail!("the {what} `{key}` is given two values\nhint: a node has one value for each {what}");
    }
    Ok(values)
}

fn name(text: &str) -> Result<String, String> {
    check_name(text).map(|()| text.to_owned()).map_err(|problem| format!("a name {problem}"))
}

fn label(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').ok_or("write it like disk=ssd")?;
    check_name(key).map_err(|problem| format!("a label's key {problem}"))?;
    check_name(value).map_err(|problem| format!("a label's value {problem}"))?;
    Ok((key.to_owned(), value.to_owned()))
}

fn resource(text: &str) -> Result<(String, u64), String> {
    let pair = text.split_once('=').and_then(|(name, count)| Some((name.to_owned(), count.parse().ok()?)));
    let pair = pair.ok_or("write it like licence=4, with a whole number")?;
    check_named("resource", &[pair.clone()].into()).map_err(|bad| bad.to_string())?;
    Ok(pair)
}

fn port_range(text: &str) -> Result<RangeInclusive<u16>, &'static str> {
    let ends = text
        .split_once('-')
        .and_then(|(first, last)| Some(first.trim().parse().ok()?..=last.trim().parse().ok()?));
    ends.filter(|range| !range.is_empty() && *range.start() > 0).ok_or("write it like 20000-29999")
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[test]
    fn named_resources_are_checked() {
        let too_many = Vec::from_iter((0..17).map(|number| format!("r{number}=1"))).join(",");
        for (given, expected) in [
            ("fpga=2,licence=4,fpga=2", r#"{"fpga": 2, "licence": 4}"#),
            ("fpga=2,fpga=3", "is given two values"),
            ("fpga", "like licence=4"),
            ("fpga=1.5", "whole number"),
            ("fpga=0", "must be from 1"),
            ("GPUs=1", "is built in"),
            ("a b=1", "has a name that"),
            (&too_many, "limit of 16"),
        ] {
            let options = Options::try_parse_from(["nm", "--join=j", "--data-dir=d", "--resource", given]);
            let named = options.map_err(anyhow::Error::from).and_then(|options| options.named_resources());
            let found = named.map_or_else(|error| error.to_string(), |named| format!("{named:?}"));
            assert!(found.contains(expected), "{given}: {found}");
        }
    }
}
