//! The node manager's end of the connection to its keeper.

use std::{
    fs::{self, File},
    io::{self, ErrorKind},
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::net::UnixListener,
    },
    path::Path,
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, ensure};
use heddle_protocol::{
    Backoff,
    files::create_private_dir,
    frames::{put_frame, take_frame},
};
use prost::{
    Message,
    bytes::{Buf, BytesMut},
};
use tokio::{io::Interest, net::UnixStream};

use super::{
    KEEPER_FLAG,
    protocol::{Command, Greeting, Held, Request, VERSION},
};

/// A keeper that is just exiting can take a connection and drop it.
const ATTEMPTS: usize = 6;

pub struct KeeperLink {
    socket: UnixStream,
    inbox: BytesMut,
    outbox: BytesMut,
}

impl KeeperLink {
    /// Connects to the node's keeper, starting `program` as one if there is none. Returns what it holds.
    pub async fn open(data_dir: &Path, program: &Path) -> anyhow::Result<(Self, Vec<Held>)> {
        let mut backoff = Backoff::up_to(Duration::from_millis(100));
        let mut opened = Self::greet(data_dir, program).await;
        for _ in 1..ATTEMPTS {
            if opened.is_err() {
                backoff.wait().await;
                opened = Self::greet(data_dir, program).await;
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
        Ok((link, greeting.containers))
    }

    async fn greet(data_dir: &Path, program: &Path) -> io::Result<(Self, Greeting)> {
        let private = data_dir.join("keeper");
        create_private_dir(&private)?;
        // A socket's path may be only 107 bytes, and the data folder's may be longer.
        let folder = File::open(&private)?;
        let path = format!("/proc/self/fd/{}/socket", folder.as_raw_fd());
        let socket = match UnixStream::connect(&path).await {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {
                let _ = fs::remove_file(&path);
                let listener = UnixListener::bind(&path)?;
                let socket = UnixStream::connect(&path).await?;
                tokio::process::Command::new(program)
                    .arg(KEEPER_FLAG)
                    .arg(data_dir)
                    .env_clear()
                    .stdin(OwnedFd::from(listener))
                    .stdout(Stdio::null())
                    .stderr(File::options().append(true).create(true).open(private.join("log"))?)
                    .spawn()?;
                socket
            }
            connected => connected?,
        };
        let mut link = Self { socket, inbox: BytesMut::new(), outbox: BytesMut::new() };
        let greeting = link.receive().await?;
        Ok((link, greeting))
    }

    /// Queues a command. Commands are sent while [`Self::receive`] is awaited.
    pub fn send(&mut self, command: Command) {
        put_frame(&mut self.outbox, &Request { command: Some(command) });
    }

    /// Sends as much as the socket takes without waiting.
    pub fn flush(&mut self) {
        if !self.outbox.is_empty() {
            // If the keeper has gone, what it last said must still be read. The end of that reports it.
            let sent = unless_blocked(self.socket.try_write(&self.outbox)).unwrap_or(Some(self.outbox.len()));
            self.outbox.advance(sent.unwrap_or(0));
        }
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
            self.inbox.reserve(16 * 1024);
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

fn unless_blocked(result: io::Result<usize>) -> io::Result<Option<usize>> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        result => result.map(Some),
    }
}
