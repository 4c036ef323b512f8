//! What an operator can set.

use std::{net::IpAddr, num::NonZeroU32, path::PathBuf};

use anyhow::ensure;
use heddle_protocol::transport::parse_address;
use url::Url;

/// The flags of `heddle-rm` that are about HTTP.
#[derive(Debug, clap::Args)]
#[group(id = "web")]
pub struct Options {
    /// Serve the web UI, the JSON API and the metrics here: as HTTP on loopback, and as HTTPS on any other address.
    /// Port 0 takes a free port, and the same one next time [default: none are served]
    #[arg(long, value_name = "HOST:PORT", value_parser = parse_address)]
    pub(crate) http: Option<String>,

    /// Where browsers reach --http, if that is through a proxy or a published port
    #[arg(long, value_name = "URL", value_parser = public_url)]
    pub(crate) http_url: Option<Url>,

    /// With --yarn, serve applications' own web UIs here, apart from Heddle's [default: a free port on the host of
    /// --http, and the same one next time]
    #[arg(long, value_name = "HOST:PORT", value_parser = parse_address)]
    pub(crate) http_proxy: Option<String>,

    /// Where browsers reach --http-proxy, if that is through another proxy or a published port
    #[arg(long, value_name = "URL", value_parser = public_url)]
    pub(crate) http_proxy_url: Option<Url>,

    /// A certificate chain for HTTPS, in PEM, which is read again when it changes [default: one from the cluster's authority]
    #[arg(long, value_name = "FILE")]
    pub(crate) http_certificate: Option<PathBuf>,

    /// The private key of --http-certificate, in PEM
    #[arg(long, value_name = "FILE")]
    pub(crate) http_key: Option<PathBuf>,

    /// How many HTTP requests each token may make in a second
    #[arg(long, value_name = "N", default_value = "5000")]
    pub(crate) http_rate: NonZeroU32,
}

impl Options {
    /// Not left to clap, which takes a key of the config file for a default, and so requires nothing of it.
    pub fn check(&self) -> anyhow::Result<()> {
        ensure!(
            self.http_certificate.is_some() == self.http_key.is_some(),
            "--http-certificate and --http-key are of no use apart\n\
             hint: give both, or neither for a certificate from the cluster's authority"
        );
        ensure!(
            self.http.is_some() || (self.http_url.is_none() && self.http_key.is_none()),
            "--http-url and --http-certificate have nothing to apply to\nhint: give --http HOST:PORT too"
        );
        ensure!(
            self.http.is_some() || (self.http_proxy.is_none() && self.http_proxy_url.is_none()),
            "--http-proxy and --http-proxy-url need the web UI, where browsers sign in\n\
             hint: give --http HOST:PORT too"
        );
        Ok(())
    }
}

fn public_url(text: &str) -> anyhow::Result<Url> {
    let url = Url::parse(text)?;
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let is_loopback = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    ensure!(
        url.scheme() == "https" || (url.scheme() == "http" && is_loopback),
        "it must start with https://, or with http:// if its host is loopback"
    );
    ensure!(
        url.as_str().strip_suffix('/') == Some(&url.origin().ascii_serialization()),
        "it must have only a host and a port, such as https://heddle.example.org"
    );
    Ok(url)
}
