//! The node manager's end of the connection to its keeper.

use std::{
    collections::VecDeque,
    ffi::OsStr,
    fs::{self, File},
    io::{self, ErrorKind},
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::net::UnixListener,
    },
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, ensure};
use heddle_protocol::{
    Backoff, descriptors,
    files::{KEEPER_LOCK, PidLock, create_private_dir},
    frames::{put_frame, take_frame},
};
use prost::{
    Message,
    bytes::{Buf, BytesMut},
};
use tokio::{io::Interest, net::UnixStream};

use super::{
    FOLDER, KEEPER_FLAG,
    protocol::{Command, Greeting, Request, VERSION},
};
use crate::supervision::request_keeper;

/// A keeper that is just exiting can take a connection and drop it.
const ATTEMPTS: usize = 6;
/// After this, the operator is told what we are waiting for.
const SLOW_GREETING: Duration = Duration::from_secs(2);
const DRAIN_PATIENCE: Duration = Duration::from_secs(1);
const BUFFER_BYTES: usize = 16 * 1024;

/// How to find a node's keeper, or start one.
#[derive(Clone, Default)]
pub struct KeeperSetup {
    pub data_dir: PathBuf,
    pub program: PathBuf,
    /// The name of its tree of cgroups.
    pub tree: String,
    /// For a new keeper. One that is running goes on as it was started.
    pub use_cgroups: bool,
    /// The socket of a launcher, which is to start it instead of us.
    pub launcher: Option<PathBuf>,
    /// How a new keeper is to log.
    pub log_flags: Vec<String>,
}

impl KeeperSetup {
    fn start(&self, streams: [OwnedFd; 3]) -> io::Result<()> {
        let mut arguments = vec![self.data_dir.clone().into_os_string()];
        arguments.extend(self.use_cgroups.then(|| self.tree.clone().into()));
        arguments.extend(self.log_flags.iter().map(Into::into));
        match &self.launcher {
            Some(socket) => request_keeper(socket, &arguments, &streams),
            None => spawn_keeper(&self.program, &arguments, streams),
        }
    }
}

pub struct KeeperLink {
    socket: UnixStream,
    inbox: BytesMut,
    outbox: BytesMut,
    /// Streams for commands in the outbox. Each set travels with one of its next bytes.
    streams: VecDeque<[OwnedFd; 3]>,
}

impl KeeperLink {
    /// Connects to the node's keeper, starting one if there is none. It waits for one that is stopped or
    /// stuck, since if we gave up no one would enforce the lease.
    pub async fn open(setup: &KeeperSetup) -> anyhow::Result<(Self, Greeting)> {
        let mut backoff = Backoff::up_to(Duration::from_millis(100));
        let mut opened = Self::greet(setup).await;
        for _ in 1..ATTEMPTS {
            if opened.is_err() {
                backoff.wait().await;
                opened = Self::greet(setup).await;
            }
        }
        let hint = "keeper/log in the data folder may say why";
        let (link, greeting) = opened.with_context(|| format!("cannot start the keeper ({hint})"))?;
        ensure!(
            greeting.version == VERSION,
            "the running keeper speaks version {} and this program {VERSION}\n\
             hint: let the node's containers finish under the old heddle-nm, or stop them by sending the keeper SIGTERM",
            greeting.version
        );
        Ok((link, greeting))
    }

    async fn greet(setup: &KeeperSetup) -> io::Result<(Self, Greeting)> {
        let private = setup.data_dir.join(FOLDER);
        create_private_dir(&private)?;
        // A socket's path may be only 107 bytes, and the data folder's may be longer.
        let folder = File::open(&private)?;
        let path = format!("/proc/self/fd/{}/socket", folder.as_raw_fd());
        let socket = match UnixStream::connect(&path).await {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {
                let _ = fs::remove_file(&path);
                let listener = UnixListener::bind(&path)?;
                let socket = UnixStream::connect(&path).await?;
                let log = File::options().append(true).create(true).open(private.join("log"))?;
                setup.start([listener.into(), log.try_clone()?.into(), log.into()])?;
                socket
            }
            connected => connected?,
        };
        let mut link =
            Self { socket, inbox: BytesMut::new(), outbox: BytesMut::new(), streams: VecDeque::new() };
        let greeting = match tokio::time::timeout(SLOW_GREETING, link.receive()).await {
            Ok(greeting) => greeting?,
            Err(_) => {
                let pid = PidLock::holder(&setup.data_dir, KEEPER_LOCK).map(|pid| pid.as_raw());
                tracing::warn!(
                    pid,
                    "waiting for the keeper; if it is stopped or stuck, send it SIGCONT or SIGKILL"
                );
                link.receive().await?
            }
        };
        Ok((link, greeting))
    }

    /// Queues a command. Commands are sent while [`Self::receive`] is awaited.
    pub fn send(&mut self, command: Command) {
        put_frame(&mut self.outbox, &Request { command: Some(command) });
    }

    /// Queues the standard streams of the process in the next command.
    pub fn pass(&mut self, streams: [OwnedFd; 3]) {
        self.streams.push_back(streams);
    }

    /// Sends as much as the socket takes without waiting.
    pub fn flush(&mut self) {
        while !self.outbox.is_empty() {
            let sent = match self.streams.front() {
                None => self.socket.try_write(&self.outbox),
                Some(streams) => self.socket.try_io(Interest::WRITABLE, || {
                    descriptors::send(&self.socket, &self.outbox[..1], streams)
                }),
            };
            // If the keeper has gone, what it last said must still be read. The end of that reports it.
            let Some(sent) = unless_blocked(sent).unwrap_or(Some(self.outbox.len())) else { return };
            self.outbox.advance(sent);
            self.streams.pop_front();
        }
        // A burst leaves a large buffer behind.
        if self.outbox.try_reclaim(BUFFER_BYTES + 1) {
            self.outbox = BytesMut::new();
        }
    }

    /// Sends all that is queued, unless the keeper is stuck. It will then be read even if we die.
    pub async fn drain(&mut self) {
        let sending = async {
            self.flush();
            while !self.outbox.is_empty() && self.socket.writable().await.is_ok() {
                self.flush();
            }
        };
        let _ = tokio::time::timeout(DRAIN_PATIENCE, sending).await;
    }

    /// Waits for the keeper's next message. It is safe to cancel.
    pub async fn receive<M: Message + Default>(&mut self) -> io::Result<M> {
        loop {
            if let Some(message) = self.received()? {
                return Ok(message);
            }
            self.flush();
            let interest = if self.outbox.is_empty() {
                Interest::READABLE
            } else {
                Interest::READABLE | Interest::WRITABLE
            };
            self.socket.ready(interest).await?;
            self.inbox.reserve(BUFFER_BYTES);
            if unless_blocked(self.socket.try_read_buf(&mut self.inbox))? == Some(0) {
                return Err(ErrorKind::UnexpectedEof.into());
            }
        }
    }

    /// A message that has already arrived.
    pub fn received<M: Message + Default>(&mut self) -> io::Result<Option<M>> {
        Ok(take_frame(&mut self.inbox)?)
    }
}

/// Starts a keeper as our own child. Its first stream is the socket to listen on.
pub fn spawn_keeper(
    program: &Path,
    arguments: &[impl AsRef<OsStr>],
    streams: [OwnedFd; 3],
) -> io::Result<()> {
    let ([stdin, stdout, stderr], mut keeper) = (streams, tokio::process::Command::new(program));
    keeper.arg(KEEPER_FLAG).args(arguments).env_clear();
    keeper.stdin(stdin).stdout(stdout).stderr(stderr).spawn().map(drop)
}

fn unless_blocked(result: io::Result<usize>) -> io::Result<Option<usize>> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        result => result.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use tokio::{io::AsyncWriteExt, net::UnixListener};

    use super::*;

    #[tokio::test]
    async fn a_keeper_that_is_slow_to_greet_is_waited_for() {
        let data = tempfile::tempdir().unwrap();
        fs::create_dir(data.path().join(FOLDER)).unwrap();
        let listener = UnixListener::bind(data.path().join(FOLDER).join("socket")).unwrap();
        let setup = KeeperSetup { data_dir: data.path().to_owned(), ..KeeperSetup::default() };
        let greeting = Greeting { version: VERSION, ..Greeting::default() };
        let keeper = async {
            let (mut socket, _) = listener.accept().await.unwrap();
            tokio::time::sleep(SLOW_GREETING + Duration::from_millis(200)).await;
            socket.write_all(&greeting.encode_length_delimited_to_vec()).await.unwrap();
        };
        assert_eq!(tokio::join!(KeeperLink::open(&setup), keeper).0.unwrap().1, greeting);
    }
}
