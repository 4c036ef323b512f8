//! Where a client finds its cluster.

use std::{
    env,
    path::{Path, PathBuf},
};

use heddle_protocol::{
    credentials::{Credentials, cluster_id},
    leader::Search,
    transport::BadEndpoint,
};

use crate::Error;

/// The credentials file: the one that is `named`, or else `HEDDLE_CONFIG`'s, or else the one that `heddle up` wrote.
pub(crate) fn path(named: Option<&Path>) -> Result<PathBuf, Error> {
    let from_variable = || env::var_os("HEDDLE_CONFIG").filter(|path| !path.is_empty()).map(PathBuf::from);
    match named.map(Path::to_owned).or_else(from_variable) {
        Some(path) => Ok(path),
        None if default_config().exists() => Ok(default_config()),
        None => Err(Error::NoCluster(default_config())),
    }
}

pub(crate) fn load(path: &Path) -> Result<Credentials, Error> {
    Credentials::load(path).map_err(|error| Error::Denied(error.to_string()))
}

/// It remembers a replicated cluster's addresses, so that a file keeps working when those that it names have gone.
pub(crate) fn search(credentials: &Credentials) -> Result<Search, Error> {
    // By address too: a copy of a cluster that was restored elsewhere has the same keys, and is not the same cluster.
    let name = format!("{}-{}", cluster_id(&credentials.authority), cluster_id(&credentials.address));
    let memory = user_folder("XDG_CACHE_HOME", ".cache").join("managers").join(name);
    Ok(Search {
        memory: Some(memory).filter(|path| path.is_absolute()),
        ..credentials.search().map_err(damaged)?
    })
}

pub(crate) fn damaged(problem: BadEndpoint) -> Error {
    Error::Denied(format!("{problem}\nhint: copy the credentials file again"))
}

/// A folder of Heddle's by the XDG rules: under `variable` if that is set, or else under `fallback` in the home folder.
pub(crate) fn user_folder(variable: &str, fallback: &str) -> PathBuf {
    let base = env::var_os(variable).map(PathBuf::from).filter(|base| base.is_absolute());
    base.unwrap_or_else(|| env::home_dir().unwrap_or_default().join(fallback)).join("heddle")
}

/// Where credentials are looked for when none are named.
pub(crate) fn default_config() -> PathBuf {
    user_folder("XDG_CONFIG_HOME", ".config").join("config.toml")
}
