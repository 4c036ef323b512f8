//! The options that put a cluster's state in etcd.

use std::{net::IpAddr, path::PathBuf};

use anyhow::{bail, ensure};
use heddle_protocol::transport::split_address;
use heddle_store::etcd::{Etcd, Settings};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "High availability")]
pub struct EtcdOptions {
    /// Keep the cluster's state in etcd, so that other resource managers can stand by
    #[arg(long, value_name = "URL,URL", value_delimiter = ',', value_parser = url)]
    etcd: Vec<String>,

    /// What the cluster's keys in etcd start with
    #[arg(long, value_name = "PREFIX", default_value = "/heddle", value_parser = prefix)]
    etcd_prefix: String,

    /// The certificate that vouches for etcd, in PEM
    #[arg(long, value_name = "FILE")]
    etcd_ca: Option<PathBuf>,

    /// The certificate to show to etcd, in PEM
    #[arg(long, value_name = "FILE")]
    etcd_cert: Option<PathBuf>,

    /// That certificate's key, in PEM
    #[arg(long, value_name = "FILE")]
    etcd_key: Option<PathBuf>,

    /// The user to log in to etcd as
    #[arg(long, value_name = "NAME")]
    etcd_user: Option<String>,

    /// A file with that user's password
    #[arg(long, value_name = "FILE")]
    etcd_password_file: Option<PathBuf>,

    /// Never compact etcd's history. Something else must, or etcd fills up
    #[arg(long)]
    etcd_keep_history: bool,
}

impl EtcdOptions {
    pub fn is_used(&self) -> bool {
        !self.etcd.is_empty()
    }

    pub fn ports(&self) -> Vec<u16> {
        self.etcd.iter().filter_map(|url| host_and_port(url)).map(|(_, port)| port).collect()
    }

    pub(super) fn connect(&self) -> anyhow::Result<Etcd> {
        let is_secure = |url: &String| url.starts_with("https:");
        let has_certificates = self.etcd_ca.is_some() || self.etcd_cert.is_some();
        if let Some(url) = self.etcd.iter().find(|url| is_secure(url) && self.etcd_ca.is_none()) {
            bail!("nothing vouches for {url}\nhint: give etcd's certificate authority with --etcd-ca");
        } else if let Some(url) = self.etcd.iter().find(|url| !is_secure(url) && has_certificates) {
            bail!(
                "certificates are given for etcd, but {url} would not use them\nhint: start it with https://"
            );
        } else if let Some(url) = self.etcd.iter().find(|url| !is_secure(url) && !is_loopback(url)) {
            tracing::warn!(
                url,
                "the cluster's keys go to etcd unencrypted; use https:// unless the network is private"
            );
        }
        Ok(Etcd::new(Settings {
            urls: self.etcd.clone(),
            prefix: self.etcd_prefix.clone(),
            authority: self.etcd_ca.clone(),
            identity: both(&self.etcd_cert, &self.etcd_key, "--etcd-cert and --etcd-key")?,
            user: both(&self.etcd_user, &self.etcd_password_file, "--etcd-user and --etcd-password-file")?,
            keep_history: self.etcd_keep_history,
        })?)
    }
}

/// clap's `requires` does not see what comes from a config file.
fn both<A: Clone, B: Clone>(
    one: &Option<A>,
    other: &Option<B>,
    flags: &str,
) -> anyhow::Result<Option<(A, B)>> {
    ensure!(one.is_some() == other.is_some(), "{flags} go together");
    Ok(one.clone().zip(other.clone()))
}

fn url(text: &str) -> anyhow::Result<String> {
    let url = text.trim().trim_end_matches('/');
    match url.split_once("://") {
        Some(("http" | "https", address)) if address.contains('@') => {
            bail!("give the user with --etcd-user and --etcd-password-file")
        }
        Some(("http" | "https", address)) if split_address(address).is_ok() => Ok(url.to_owned()),
        _ => bail!("it must be like https://HOST:2379, or http://HOST:2379"),
    }
}

fn prefix(text: &str) -> anyhow::Result<String> {
    let prefix = text.trim_end_matches('/');
    ensure!((1..=200).contains(&prefix.len()), "it must have 1 to 200 bytes, such as /heddle");
    let is_taken = |part: &&str| ["base", "files", "log", "members"].contains(part);
    if let Some(part) = prefix.split('/').skip(1).find(is_taken) {
        bail!("`{part}` is among the keys of a cluster with a shorter prefix");
    }
    Ok(prefix.to_owned())
}

fn host_and_port(url: &str) -> Option<(String, u16)> {
    split_address(url.split_once("://")?.1).ok()
}

fn is_loopback(url: &str) -> bool {
    let (host, _) = host_and_port(url).unwrap_or_default();
    host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}
