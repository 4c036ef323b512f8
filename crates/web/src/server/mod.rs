//! The ports, and the thread that serves them.

mod certificate;
mod connections;
mod port;
mod protocols;
mod unread;

use std::{iter, thread};

use anyhow::{Context, ensure};
use futures_util::{FutureExt, future::join_all};
use heddle_client::relay::{Relay, Site};
use heddle_protocol::{credentials::cluster_id, transport::split_address, web::Handover};
use rustix::{process, thread::gettid};
use tokio::{runtime, sync::oneshot};

pub use self::connections::Connection;
use self::port::{Port, Security};
use crate::{
    Options, Web,
    limits::Limits,
    metrics::Metrics,
    routes::{Shared, router},
    session::Sessions,
    yarn::{self, Passes, Yarn},
};

/// Added to the thread's, so that scheduling comes first when CPU is short.
const NICENESS: i32 = 5;

/// Serves HTTP until the process exits, if the options ask for it, and gives the URL for browsers.
///
/// It has one thread, so no flood can take more than one CPU, or a turn from the resource manager's tasks.
pub async fn start(
    options: Options,
    handover: Handover,
    yarn: Option<Yarn>,
) -> anyhow::Result<Option<String>> {
    let Some(address) = options.http.clone() else { return Ok(None) };
    let (report, opened) = oneshot::channel();
    let serve = async move {
        match open(&address, options, handover, yarn).await {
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
    yarn: Option<Yarn>,
) -> anyhow::Result<(String, impl Future<Output = ()> + use<>)> {
    let Handover { credentials, own_address, listens_on, folder, sealing_secret, verifier, certify } =
        handover;
    let advertised = split_address(&credentials.address)?.0;
    let main =
        Port::open("--http", address, options.http_url, &folder.join("http-port"), &advertised).await?;
    ensure!(
        yarn.is_some() || (options.http_proxy.is_none() && options.http_proxy_url.is_none()),
        "--http-proxy and --http-proxy-url are only for YARN's applications\nhint: give --yarn HOST:PORT too"
    );
    let mut proxy = None;
    if yarn.is_some() {
        let address = options.http_proxy.unwrap_or(format!("{}:0", split_address(address)?.0));
        let (url, memory) = (options.http_proxy_url, folder.join("http-proxy-port"));
        proxy = Some(Port::open("--http-proxy", &address, url, &memory, &advertised).await?);
    }

    let ports = || iter::once(&main).chain(&proxy);
    let security = match options.http_certificate.zip(options.http_key) {
        Some((chain, key)) => Security::Everywhere(certificate::from_files(chain, key)?),
        None if ports().all(Port::is_on_loopback) => Security::None,
        None => {
            let hosts = ports().flat_map(Port::hosts).chain([&*advertised, "localhost", "127.0.0.1", "::1"]);
            let certified = certify(hosts.map(str::to_owned).collect()).map_err(anyhow::Error::from_boxed);
            Security::OffLoopback(certified.context("cannot make a certificate for --http")?)
        }
    };
    let (url, proxy_url) = (main.url(&security), proxy.as_ref().map(|proxy| proxy.url(&security)));
    ensure!(
        proxy_url.as_ref() != Some(&url),
        "applications' pages must not be served at {url}, where they could read a user's sign-in\n\
         hint: give --http-proxy-url another host, or another port"
    );
    let cluster = cluster_id(&credentials.authority);
    let listeners = ports().map(Port::address).chain([listens_on]).collect();
    let web = Web::from(Shared {
        sessions: Sessions::new(&sealing_secret, &cluster, url.clone())?,
        passes: proxy_url.map(|url| Passes::new(&sealing_secret, url)).transpose()?,
        site: Site { url: url.clone(), address: main.address(), listeners }.into(),
        metrics: Metrics::new(&own_address.to_string(), &credentials.authority)?,
        relay: Relay::start(credentials, own_address.to_string())?,
        limits: Limits::new(options.http_rate),
        verifier,
    });
    tracing::info!(url = %main.own_url(&security), "serving HTTP");
    let (rest, pages) = yarn.map(|yarn| (yarn.rest, yarn.proxy)).unzip();
    let proxying = proxy.zip(pages).map(|(port, pages)| {
        tracing::info!(url = %port.own_url(&security), "serving applications' web UIs");
        port.serve(yarn::proxy_router(web.clone(), pages, Limits::new(options.http_rate)), &security)
    });
    let serving = main.serve(router(web, rest), &security);
    Ok((url, join_all(iter::once(serving).chain(proxying)).map(drop)))
}
