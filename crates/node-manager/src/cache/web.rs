//! Downloads a URL, with nothing of the node's own: no proxy, and no credentials.

use std::{error::Error, iter, path::Path, time::Duration};

use heddle_protocol::{
    packages::Hasher,
    shipping::parse_url,
    units::Size,
    wire::{Resource, Variable},
};
use reqwest::{Certificate, Client, StatusCode, redirect::Policy};
use tokio::{fs::File, io::AsyncWriteExt, task::spawn_blocking, time::sleep};
use url::Url;

use super::{failure::Failure, s3};
use crate::address_guard;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const SILENCE_TIMEOUT: Duration = Duration::from_secs(30);
const TOTAL_TIMEOUT: Duration = Duration::from_secs(3600);
const PAUSES_BEFORE_RETRIES: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(1)];

enum Setback {
    /// The server or the network may do better next time.
    Passing(String),
    Final(Failure),
}

pub async fn download(
    resource: &Resource,
    variables: &[Variable],
    limit: Size,
    to: &Path,
) -> Result<(), Failure> {
    let (url, mut pauses) =
        (parse_url(&resource.url).map_err(Failure::Resource)?, PAUSES_BEFORE_RETRIES.iter());
    let client = spawn_blocking(client).await.map_err(std::io::Error::from)??;
    let digest = loop {
        let url = if url.scheme() == "s3" { s3::locate(&url, variables)? } else { url.clone() };
        address_guard::check_url(&url).map_err(|refusal| Failure::Resource(refusal.to_string()))?;
        match (attempt(&client, url, limit, to).await, pauses.next()) {
            (Ok(digest), _) => break digest,
            (Err(Setback::Passing(_)), Some(&pause)) => sleep(pause).await,
            (Err(Setback::Passing(cause)), None) => return Err(Failure::Resource(cause)),
            (Err(Setback::Final(failure)), _) => return Err(failure),
        }
    };
    if resource.digest.is_empty() || resource.digest == digest {
        return Ok(());
    }
    Err(Failure::Resource(format!(
        "its checksum is {digest}, not {}\nhint: if it was meant to change, update the #sha256= of the URL",
        resource.digest
    )))
}

/// Made for each download, so that an idle node holds no certificates. It blocks.
fn client() -> Result<Client, Failure> {
    let roots = rustls_native_certs::load_native_certs().certs;
    Client::builder()
        .tls_certs_only(roots.iter().filter_map(|root| Certificate::from_der(root).ok()))
        .no_proxy()
        .referer(false)
        .user_agent(concat!("heddle/", env!("CARGO_PKG_VERSION")))
        .dns_resolver(address_guard::Resolver)
        .redirect(Policy::custom(|hop| match address_guard::check_redirect(hop.previous(), hop.url()) {
            Ok(()) => hop.follow(),
            Err(refusal) => hop.error(refusal),
        }))
        .connect_timeout(CONNECT_TIMEOUT)
        .read_timeout(SILENCE_TIMEOUT)
        .timeout(TOTAL_TIMEOUT)
        .build()
        .map_err(|error| Failure::Node(format!("the node cannot set up TLS: {}", root_cause(error))))
}

/// Gives the checksum of what it wrote.
async fn attempt(client: &Client, url: Url, limit: Size, to: &Path) -> Result<String, Setback> {
    let mut response = client.get(url).send().await?;
    let (status, oversized) = (response.status(), || Setback::Final(Failure::over(limit)));
    // The body is left out: S3's repeats the signature.
    let answer = format!("the server answered {status}");
    if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
        return Err(Setback::Passing(answer));
    } else if status != StatusCode::OK {
        let hint = "hint: check the URL, and any credentials that it needs";
        return Err(Setback::Final(Failure::Resource(format!("{answer}\n{hint}"))));
    } else if response.content_length().is_some_and(|length| length > limit.0) {
        return Err(oversized());
    }
    let (mut file, mut hasher, mut size) = (File::create(to).await?, Hasher::default(), 0);
    while let Some(piece) = response.chunk().await? {
        size += piece.len() as u64;
        if size > limit.0 {
            return Err(oversized());
        }
        hasher.update(&piece);
        file.write_all(&piece).await?;
    }
    file.flush().await?;
    Ok(hasher.finish())
}

/// Without the URL, which may hold a password or a signature.
fn root_cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = iter::successors(Some(&error as &dyn Error), |&error| error.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}

impl From<reqwest::Error> for Setback {
    fn from(error: reqwest::Error) -> Self {
        if error.is_redirect() || error.is_builder() {
            Self::Final(Failure::Resource(root_cause(error)))
        } else {
            Self::Passing(root_cause(error))
        }
    }
}

impl From<std::io::Error> for Setback {
    fn from(error: std::io::Error) -> Self {
        Self::Final(error.into())
    }
}
