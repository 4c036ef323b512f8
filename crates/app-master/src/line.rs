//! Takes one job after another from the node's keeper, so that a short job pays for no process and no handshake.
//!
//! Only the built-in master has such a line, as its standard output. All its jobs are one user's.

use std::{
    io,
    os::{fd::AsFd, unix::net},
};

use heddle_protocol::{descriptors, frames::take_frame, wire::Assignment};
use prost::bytes::BytesMut;
use tokio::{
    io::{AsyncWriteExt, Interest},
    net::UnixStream,
};

pub struct Line(UnixStream);

impl Line {
    pub fn to_keeper() -> Option<Self> {
        let socket = net::UnixStream::from(io::stdout().as_fd().try_clone_to_owned().ok()?);
        // A keeper of an earlier release gives a log file instead.
        socket.peer_addr().ok()?;
        socket.set_nonblocking(true).and_then(|()| UnixStream::from_std(socket)).map(Self).ok()
    }

    /// Says that our job has ended, and waits for another. From then on we log to that one's file.
    pub async fn next_job(&mut self) -> Option<Assignment> {
        self.0.write_u8(0).await.ok()?;
        let (mut buffer, mut logs, mut bytes) = (BytesMut::new(), Vec::new(), [0; 4096]);
        loop {
            let receive = || descriptors::receive(&self.0, &mut bytes, &mut logs);
            let length =
                self.0.async_io(Interest::READABLE, receive).await.ok().filter(|&length| length > 0)?;
            buffer.extend_from_slice(&bytes[..length]);
            if let Some(assignment) = take_frame(&mut buffer).ok()? {
                return nix::unistd::dup2_stderr(logs.pop()?).ok().map(|()| assignment);
            }
        }
    }
}
