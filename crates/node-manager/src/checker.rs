//! Runs tasks' health checks. When each begins, and when it has taken too long, is for the core to say.

use std::{
    error::Error,
    io, iter,
    net::{Ipv4Addr, Ipv6Addr},
    os::fd::OwnedFd,
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use futures_util::FutureExt;
use heddle_protocol::{
    ContainerId, is_on_node,
    transport::root_cause,
    wire::{Exit, ExitReason},
};
use reqwest::{Client, redirect::Policy};
use tokio::{
    io::AsyncReadExt,
    net::{TcpStream, unix::pipe},
    sync::oneshot,
};

use crate::{
    core::{Event, Finding},
    driver::Handle,
    keeper::{SPAWN_PATIENCE, STUCK, protocol::Process},
    plan::Check,
    scripts::{OUTPUT_SHOWN, first_line},
};

const READ_BYTES: usize = 8 * 1024;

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
            Check::Http(url) => until(ended, begin.then(|()| self.get(url))).await,
            Check::Tcp(port) => until(ended, begin.then(|()| self.connect(*port))).await,
            Check::Command(process) => run_command(&driver, id, process, begin, ended).await,
        };
        tell(finding.unwrap_or(Finding::Void)).await;
    }

    async fn get(&self, url: &str) -> Finding {
        let host = if self.host.contains(':') { &format!("[{}]", self.host) } else { &self.host };
        if !is_on_node(url, host) {
            return Finding::Failed("its URL is not on its own node".into());
        }
        let answer = match self.client.get_or_init(client) {
            Ok(client) => client.get(url).send().await,
            Err(error) => return failed("no request can be made", error),
        };
        match answer.map(|response| response.status()) {
            Ok(status) if status.is_success() || status.is_redirection() => Finding::Passed,
            Ok(status) => Finding::Failed(format!("{url} answered {status}")),
            Err(error) => failed(&format!("{url} gave no answer"), &error),
        }
    }

    /// A task may listen on the loopback interface only, or only on the node's address.
    async fn connect(&self, port: u16) -> Finding {
        let mut findings = Vec::new();
        for host in ["127.0.0.1", "::1", &self.host] {
            let Err(error) = TcpStream::connect((host, port)).await else { return Finding::Passed };
            findings.push(failed(&format!("port {port} took no connection"), &error));
        }
        if findings.contains(&Finding::Void) { Finding::Void } else { findings.swap_remove(0) }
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
    let asked = Instant::now();
    let (session, mut exit) = driver.exec(id, process.clone(), streams).await.ok()?;
    let running = async {
        // The keeper answers in order, so by then it has started the command.
        driver.measure(Vec::new()).await.ok()?;
        begin.await;
        let (mut said, mut buffer) = (Vec::new(), vec![0; READ_BYTES]);
        let mut keep = |bytes: &[u8]| said.extend(bytes.iter().take(OUTPUT_SHOWN as usize - said.len()));
        // Not to the end of its output, which something that it started may hold open.
        let exit = loop {
            tokio::select! {
                biased;
                Ok(length @ 1..) = output.read(&mut buffer) => keep(&buffer[..length]),
                exit = &mut exit => break exit.ok()?,
            }
        };
        // The runtime may hear of the exit before it hears that the pipe can be read.
        let length = rustix::io::read(&output, &mut buffer[..]).unwrap_or(0);
        keep(&buffer[..length]);
        Some(verdict(&exit, &said, asked.elapsed()))
    };
    let finding = until(ended, running).await;
    if finding.is_none() {
        driver.end_session(session).await;
    }
    finding?
}

fn verdict(exit: &Exit, said: &[u8], spent: Duration) -> Finding {
    let failure = format!("the command {exit}{}", first_line(said));
    match (exit.reason(), exit.code) {
        _ if exit.is_success() => Finding::Passed,
        // Without a code, the keeper found the task paused, frozen or gone.
        (ExitReason::NodeFault, _) | (ExitReason::LaunchFailed, None) => Finding::Void,
        (ExitReason::LaunchFailed, Some(STUCK)) => Finding::Hung(spent.min(SPAWN_PATIENCE), failure),
        _ => Finding::Failed(failure),
    }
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

/// What the node itself has run out of says nothing about the task.
fn failed(what: &str, error: &(dyn Error + 'static)) -> Finding {
    let mut causes = iter::successors(Some(error), |&error| error.source());
    match causes.find_map(|cause| cause.downcast_ref::<io::Error>()?.raw_os_error()) {
        Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM | libc::ENOBUFS) => Finding::Void,
        _ => Finding::Failed(format!("{what}: {}", root_cause(error))),
    }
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
            let expected =
                if passes { Finding::Passed } else { Finding::Failed(format!("{url} answered {status}")) };
            assert_eq!(tokio::join!(checker.get(&url), serve).0, expected);
        }
        assert_eq!(checker.connect(port).await, Finding::Passed);

        let elsewhere = Checker::new("127.0.0.3".into());
        assert_eq!(elsewhere.get(&url).await, Finding::Failed("its URL is not on its own node".into()));
        assert!(matches!(elsewhere.connect(port).await, Finding::Failed(_)));
    }

    #[test]
    fn a_shortage_of_the_nodes_is_not_held_against_a_task_and_a_hang_is() {
        let [short, refused] = [libc::EMFILE, libc::ECONNREFUSED].map(io::Error::from_raw_os_error);
        assert!(matches!(failed("", &refused), Finding::Failed(_)));
        let wrapped = anyhow::Error::new(short).context("cannot connect");
        assert_eq!(failed("", wrapped.as_ref()), Finding::Void);

        let of = |reason, code| verdict(&Exit { code, ..Exit::because(reason, "") }, b"", Duration::MAX);
        assert_eq!(of(ExitReason::NodeFault, None), Finding::Void);
        assert!(matches!(of(ExitReason::LaunchFailed, Some(127)), Finding::Failed(_)));
        assert!(matches!(of(ExitReason::LaunchFailed, Some(STUCK)), Finding::Hung(SPAWN_PATIENCE, _)));
    }
}
