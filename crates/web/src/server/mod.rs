//! The port, and the thread that serves it.

mod certificate;
mod connections;
mod protocols;

use std::{fs, path::Path, thread};

use anyhow::Context;
use heddle_client::relay::Relay;
use heddle_protocol::{
    credentials::cluster_id,
    files::write_private,
    transport::{Listener, split_address},
    web::Handover,
};
use rustix::{process, thread::gettid};
use tokio::{runtime, sync::oneshot};
use url::Url;

pub use self::connections::Connection;
use crate::{
    Options,
    limits::Limits,
    metrics::Metrics,
    routes::{Shared, router},
    session::Sessions,
};

/// In the data folder.
const PORT_FILE: &str = "http-port";
/// Added to the thread's, so that scheduling comes first when CPU is short.
const NICENESS: i32 = 5;

/// Serves HTTP until the process exits, if the options ask for it, and gives the URL for browsers.
///
/// It has one thread, so no flood can take more than one CPU, or a turn from the resource manager's tasks.
pub async fn start(options: Options, handover: Handover) -> anyhow::Result<Option<String>> {
    let Some(address) = options.http.clone() else { return Ok(None) };
    let (report, opened) = oneshot::channel();
    let serve = async move {
        match open(&address, options, handover).await {
            Ok((url, serving)) => {
                let _ = report.send(Ok(url));
                serving.await;
            }
            Err(error) => drop(report.send(Err(error))),
        }
    };
    let runtime = runtime::Builder::new_current_thread().enable_all().thread_name("http").build()?;
    thread::Builder::new().name("http".into()).spawn(move || {
        let _ = process::getpriority_process(Some(gettid()))
            .and_then(|now| process::setpriority_process(Some(gettid()), now + NICENESS));
        runtime.block_on(serve);
    })?;
    opened.await?.map(Some)
}

async fn open(
    address: &str,
    options: Options,
    handover: Handover,
) -> anyhow::Result<(String, impl Future<Output = ()> + use<>)> {
    let Handover { credentials, own_address, folder, sealing_secret, verifier, certify } = handover;
    let listener = listen(address, &folder.join(PORT_FILE)).await?;
    let (ip, port) = (listener.address.ip().to_canonical(), listener.address.port());
    let advertised = split_address(&credentials.address)?.0;
    let host = if ip.is_unspecified() { advertised.clone() } else { split_address(address)?.0 };

    let identity = match options.http_certificate.zip(options.http_key) {
        Some((chain, key)) => Some(certificate::from_files(chain, key)?),
        None if ip.is_loopback() => None,
        None => {
            let public = options.http_url.as_ref().and_then(Url::host_str);
            let hosts = [&*host, &advertised, "localhost", "127.0.0.1", "::1"].into_iter().chain(public);
            let certified = certify(hosts.map(str::to_owned).collect()).map_err(anyhow::Error::from_boxed);
            Some(certified.context("cannot make a certificate for --http")?)
        }
    };
    let own_url = format!("{}://{host}:{port}", if identity.is_some() { "https" } else { "http" });
    let url = options.http_url.map_or_else(|| own_url.clone(), |url| url.origin().ascii_serialization());
    let routes = router(Shared {
        sessions: Sessions::new(&sealing_secret, &cluster_id(&credentials.authority), url.clone())?,
        metrics: Metrics::new(&own_address.to_string(), &credentials.authority)?,
        relay: Relay::start(credentials, own_address.to_string())?,
        limits: Limits::new(options.http_rate),
        verifier,
    });
    tracing::info!(url = %own_url, "serving HTTP");
    Ok((url, connections::serve(listener, protocols::Protocols::new(routes, identity))))
}

/// Bookmarks and open pages know only the old address, so "any port" means the last one if it is free.
async fn listen(address: &str, port_file: &Path) -> anyhow::Result<Listener> {
    let last_port = fs::read_to_string(port_file).ok().and_then(|text| text.parse().ok()).unwrap_or(0);
    let listener = Listener::bind_again(address, last_port).await.map_err(|error| error.of_flag("--http"))?;
    if listener.address.port() != last_port {
        // It is only a preference, so a full disk need not stop us.
        let _ = write_private(port_file, &listener.address.port().to_string());
    }
    Ok(listener)
}
