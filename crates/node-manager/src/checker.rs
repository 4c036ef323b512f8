//! Runs tasks' health checks. When each begins, and when it has taken too long, is for the core to say.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr},
    os::fd::OwnedFd,
    sync::{Arc, OnceLock},
};

use futures_util::FutureExt;
use heddle_protocol::{ContainerId, transport::root_cause, wire::ExitReason};
use reqwest::{Client, redirect::Policy};
use tokio::{
    io::AsyncReadExt,
    net::{TcpStream, unix::pipe},
    sync::oneshot,
};
use url::Url;

use crate::{
    core::{Event, Finding},
    driver::Handle,
    keeper::protocol::Process,
    plan::Check,
    scripts::{OUTPUT_SHOWN, first_line},
};

const READ_BYTES: usize = 8 * 1024;
const LOOPBACK: [&str; 3] = ["127.0.0.1", "::1", "localhost"];

pub struct Checker {
    /// As tasks are told it.
    host: String,
    /// Made for the first check that needs it.
    client: OnceLock<reqwest::Result<Client>>,
}

impl Checker {
    pub fn new(host: String) -> Self {
        Self { host, client: OnceLock::new() }
    }

    /// Runs one check and tells the driver how it goes, unless it is `ended` first.
    pub async fn run(
        self: Arc<Self>,
        driver: Handle,
        id: ContainerId,
        number: u64,
        check: Arc<Check>,
        ended: oneshot::Receiver<()>,
    ) {
        let tell = async |finding| driver.send(Event::Checked(id, number, finding)).await;
        let begin = tell(Finding::Begun);
        let finding = match &*check {
            Check::Http(url) => until(ended, begin.then(|()| self.get(url))).await.map(finding_of),
            Check::Tcp(port) => until(ended, begin.then(|()| self.connect(*port))).await.map(finding_of),
            Check::Command(process) => run_command(&driver, id, process, begin, ended).await,
        };
        tell(finding.unwrap_or(Finding::Void)).await;
    }

    async fn get(&self, url: &str) -> Result<(), String> {
        let url = Url::parse(url).map_err(|error| format!("its URL is wrong: {error}"))?;
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        if url.scheme() != "http" || !(LOOPBACK.contains(&host) || host.eq_ignore_ascii_case(&self.host)) {
            return Err("its URL is not on its own node".into());
        }
        let client = self.client.get_or_init(client).as_ref().map_err(|error| root_cause(error))?;
        match client.get(url.clone()).send().await.map(|response| response.status()) {
            Ok(status) if status.is_success() || status.is_redirection() => Ok(()),
            Ok(status) => Err(format!("{url} answered {status}")),
            Err(error) => Err(format!("{url} gave no answer: {}", root_cause(&error))),
        }
    }

    /// A task may listen on the loopback interface only, or only on the node's address.
    async fn connect(&self, port: u16) -> Result<(), String> {
        let Err(error) = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await else { return Ok(()) };
        let accepts = TcpStream::connect((Ipv6Addr::LOCALHOST, port)).await.is_ok()
            || TcpStream::connect((&*self.host, port)).await.is_ok();
        accepts.then_some(()).ok_or_else(|| format!("port {port} took no connection: {error}"))
    }
}

/// Gives nothing if the command could not be tried.
async fn run_command(
    driver: &Handle,
    id: ContainerId,
    process: &Process,
    begin: impl Future<Output = ()>,
    ended: oneshot::Receiver<()>,
) -> Option<Finding> {
    let (mut output, streams) = command_streams().ok()?;
    let (session, mut exit) = driver.exec(id, process.clone(), streams).await.ok()?;
    let running = async {
        // The keeper answers in order, so by then it has started the command.
        driver.measure(Vec::new()).await.ok()?;
        begin.await;
        let (mut said, mut buffer) = (Vec::new(), vec![0; READ_BYTES]);
        // Not to the end of its output, which something that it started may hold open.
        let exit = loop {
            tokio::select! {
                biased;
                Ok(length @ 1..) = output.read(&mut buffer) => {
                    said.extend(buffer[..length].iter().take(OUTPUT_SHOWN as usize - said.len()))
                }
                exit = &mut exit => break exit.ok()?,
            }
        };
        match (exit.reason(), exit.code) {
            _ if exit.is_success() => Some(Finding::Passed),
            // The keeper found the task paused, frozen or gone.
            (ExitReason::LaunchFailed, None) => None,
            _ => Some(Finding::Failed(format!("the command {exit}{}", first_line(&said)))),
        }
    };
    let finding = until(ended, running).await;
    if finding.is_none() {
        driver.end_session(session).await;
    }
    finding?
}

/// No input, and both outputs in one pipe. Not `/dev/null`, since the keeper gives streams to the task's account.
fn command_streams() -> io::Result<(pipe::Receiver, [OwnedFd; 3])> {
    let ((stdin, _), (output, stdout)) = (io::pipe()?, io::pipe()?);
    Ok((
        pipe::Receiver::from_owned_fd(output.into())?,
        [stdin.into(), stdout.try_clone()?.into(), stdout.into()],
    ))
}

async fn until<T>(ended: oneshot::Receiver<()>, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        done = work => Some(done),
        _ = ended => None,
    }
}

fn finding_of(result: Result<(), String>) -> Finding {
    result.map_or_else(Finding::Failed, |()| Finding::Passed)
}

fn client() -> reqwest::Result<Client> {
    let loopback = [(Ipv4Addr::LOCALHOST, 0).into(), (Ipv6Addr::LOCALHOST, 0).into()];
    Client::builder()
        .tls_certs_only([])
        .no_proxy()
        .redirect(Policy::none())
        .resolve_to_addrs("localhost", &loopback)
        // A connection that is already open says nothing of whether a task takes new ones.
        .pool_max_idle_per_host(0)
        .user_agent(concat!("heddle/", env!("CARGO_PKG_VERSION")))
        .build()
}

#[cfg(test)]
mod tests {
    use tokio::{io::AsyncWriteExt, net::TcpListener};

    use super::*;

    #[tokio::test]
    async fn a_request_goes_to_the_node_itself_and_no_further() {
        // As a daemon's first connection does, this chooses the provider that every client needs.
        let _ = heddle_protocol::transport::endpoint("", "", heddle_protocol::transport::Peer::Manager);
        let (checker, server) =
            (Checker::new("127.0.0.2".into()), TcpListener::bind("127.0.0.2:0").await.unwrap());
        let (url, port) = server.local_addr().map(|at| (format!("http://{at}/"), at.port())).unwrap();
        for (status, passes) in [("200 OK", true), ("302 Found", true), ("404 Not Found", false)] {
            let serve = async {
                let (mut socket, _) = server.accept().await.unwrap();
                assert!(socket.read(&mut [0; 1024]).await.unwrap() > 0);
                // Neither the place nor the rest of the body is waited for.
                let head =
                    format!("HTTP/1.1 {status}\r\nlocation: /next\r\ncontent-length: 99\r\n\r\nsecret");
                socket.write_all(head.as_bytes()).await.map(|()| socket).unwrap()
            };
            let expected = if passes { Ok(()) } else { Err(format!("{url} answered {status}")) };
            assert_eq!(tokio::join!(checker.get(&url), serve).0, expected);
        }
        assert_eq!(checker.connect(port).await, Ok(()));

        let elsewhere = Checker::new("127.0.0.3".into());
        assert_eq!(elsewhere.get(&url).await, Err("its URL is not on its own node".into()));
        assert!(elsewhere.connect(port).await.is_err());
    }
}
