//! The one file that a client or a node needs.

use std::{fmt, path::Path};

use ring::digest;
use tonic::transport::Endpoint;

use crate::{
    leader::Search,
    settings::{self, FileError},
    transport::{self, BadEndpoint, Bearer, Peer},
};

/// Where a cluster is, how to recognise it, and who we are to it.
#[derive(Clone, PartialEq, Eq)]
pub struct Credentials {
    /// The resource manager's `HOST:PORT`, or those of several with commas between them.
    pub address: String,
    /// Speaks for its holder.
    pub token: String,
    /// The cluster's certificate authority, in PEM.
    pub authority: String,
    /// Makes `heddle run` behave as if given `--isolated`, for clusters that share no folders.
    pub isolated: bool,
}

impl Credentials {
    /// Reads a file such as `admin.toml` or `join.toml`.
    pub fn load(path: &Path) -> Result<Self, FileError> {
        let (mut address, mut token, mut authority, mut isolated) = (None, None, None, false);
        for entry in settings::read(path)? {
            let error = |problem: String| FileError::new(path, Some(entry.line), problem);
            let text =
                entry.value.text().map_err(|problem| error(format!("`{}` {problem}", entry.key)))?.trim();
            match &*entry.key {
                "address" => {
                    transport::split_addresses(text).map_err(|bad| error(bad.to_string()))?;
                    address = Some(text.to_owned());
                }
                "token" => token = Some(text.to_owned()),
                "authority" => authority = Some(text.lines().flat_map(|line| [line.trim(), "\n"]).collect()),
                "isolated" => {
                    isolated = text.parse().map_err(|_| error("`isolated` is true or false".into()))?
                }
                key => {
                    return Err(error(settings::unknown_key(
                        key,
                        ["address", "token", "authority", "isolated"],
                        "name a credentials file, such as the cluster's admin.toml",
                    )));
                }
            }
        }
        let require = |value: Option<String>, key| {
            let problem = format!("has no `{key}`\nhint: copy the whole file that the cluster wrote");
            value.ok_or_else(|| FileError::new(path, None, problem))
        };
        Ok(Self {
            address: require(address, "address")?,
            token: require(token, "token")?,
            authority: require(authority, "authority")?,
            isolated,
        })
    }

    /// The file's text.
    pub fn to_toml(&self) -> String {
        let mut table = toml::Table::new();
        table.insert("address".into(), self.address.clone().into());
        table.insert("token".into(), self.token.clone().into());
        if self.isolated {
            table.insert("isolated".into(), true.into());
        }
        table.insert("authority".into(), self.authority.clone().into());
        table.to_string()
    }

    /// How to dial the first resource manager that they name.
    pub fn endpoint(&self) -> Result<Endpoint, BadEndpoint> {
        transport::endpoint(&transport::split_addresses(&self.address)?[0], &self.authority, Peer::Manager)
    }

    /// How to find the resource manager that leads.
    pub fn search(&self) -> Result<Search, BadEndpoint> {
        Ok(Search::new(
            transport::split_addresses(&self.address)?,
            &self.authority,
            Bearer::new(&self.token)?,
        ))
    }
}

/// A short name for the cluster whose certificate authority this is, by which people can tell clusters apart.
pub fn cluster_id(authority: &str) -> String {
    let text = String::from_iter(authority.split_whitespace());
    hex::encode(&digest::digest(&digest::SHA256, text.as_bytes()).as_ref()[..4])
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").field("address", &self.address).finish_non_exhaustive()
    }
}
