//! Where etcd is, and who we are to it. The files are read at each use, so they can be replaced.

use std::{
    error::Error as _,
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};

use crate::Error;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// How to reach etcd.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// Of its members, each with `http://` or `https://`.
    pub urls: Vec<String>,
    /// Starts every key, with a slash after it.
    pub prefix: String,
    /// Vouches for the members.
    pub authority: Option<PathBuf>,
    /// Our certificate, and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// A user's name, and the file with the password.
    pub user: Option<(String, PathBuf)>,
    /// Leaves it to someone else to compact etcd's history.
    pub keep_history: bool,
}

impl Settings {
    pub(super) fn endpoints(&self) -> Result<Vec<Endpoint>, Error> {
        let mut tls = ClientTlsConfig::new().timeout(CONNECT_TIMEOUT);
        if let Some(authority) = &self.authority {
            tls = tls.ca_certificate(Certificate::from_pem(read(authority)?));
        }
        if let Some((certificate, key)) = &self.identity {
            tls = tls.identity(Identity::from_pem(read(certificate)?, read(key)?));
        }
        let endpoint = |url: &String| {
            let endpoint = Endpoint::from_shared(url.clone())?.connect_timeout(CONNECT_TIMEOUT);
            let Some(host) = endpoint.uri().host().filter(|_| url.starts_with("https:")) else {
                return Ok(endpoint);
            };
            let name = host.trim_matches(['[', ']']).to_owned();
            endpoint.tls_config(tls.clone().domain_name(name))
        };
        self.urls.iter().map(endpoint).collect::<Result<_, _>>().map_err(|error| {
            let cause = error.source().map_or(error.to_string(), ToString::to_string);
            Error::EtcdSettings(format!("the certificates or the key for etcd are not usable PEM: {cause}"))
        })
    }

    /// The user's name and password.
    pub(super) fn login(&self) -> Result<Option<(String, String)>, Error> {
        let Some((name, file)) = &self.user else { return Ok(None) };
        Ok(Some((name.clone(), read(file)?.trim_end_matches(['\r', '\n']).to_owned())))
    }
}

fn read(file: &Path) -> Result<String, Error> {
    let text = fs::read_to_string(file)
        .map_err(|cause| Error::EtcdSettings(format!("cannot read {}: {cause}", file.display())))?;
    Ok(text.trim_start_matches('\u{FEFF}').to_owned())
}
