//! The keeper's end of the connection to its node manager. It never blocks, so a stalled one stalls nothing.

use std::{
    collections::VecDeque,
    io::{self, ErrorKind, Write},
    os::unix::net::UnixStream,
};

use heddle_protocol::{
    descriptors,
    frames::{put_frame, take_frame},
};
use prost::bytes::{Buf, BytesMut};
use rustix::event::{PollFd, PollFlags};

use super::{
    containers::Containers,
    protocol::{Command, News, Notice, Request, take_next, take_renewal},
};

/// Also bounds how many launches come between two looks at what has ended.
const READ_BYTES: usize = 16 * 1024;

pub struct Manager {
    socket: UnixStream,
    inbox: BytesMut,
    commands: VecDeque<Command>,
    outbox: BytesMut,
}

impl Manager {
    pub fn greet(socket: UnixStream, containers: &mut Containers) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        let mut outbox = BytesMut::new();
        put_frame(&mut outbox, &containers.greeting());
        Ok(Self { socket, inbox: BytesMut::new(), commands: VecDeque::new(), outbox })
    }

    pub fn source(&self) -> PollFd<'_> {
        let sending = if self.outbox.is_empty() { PollFlags::empty() } else { PollFlags::OUT };
        PollFd::new(&self.socket, PollFlags::IN | sending)
    }

    /// Obeys the commands that have come. It fails once the node manager has gone.
    pub fn obey(&mut self, has_commands: bool, containers: &mut Containers) -> io::Result<()> {
        if has_commands {
            self.read(containers)?;
        }
        loop {
            if containers.lease_has_just_run_out() {
                self.renew_first(containers);
            }
            let Some(command) = take_next(&mut self.commands) else { return Ok(()) };
            containers.obey(command);
        }
    }

    pub fn tell(&mut self, news: Vec<News>) {
        news.into_iter().for_each(|news| put_frame(&mut self.outbox, &Notice { news: Some(news) }));
        if !self.outbox.is_empty() {
            match self.socket.write(&self.outbox) {
                Ok(length) => self.outbox.advance(length),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                // It has gone, but its last commands must still be read. The end of those reports it.
                Err(_) => self.outbox.clear(),
            }
        }
    }

    /// We may have been held up, with renewals waiting, so the latest of those goes before all else.
    fn renew_first(&mut self, containers: &mut Containers) {
        let stopped_by = std::iter::repeat_with(|| self.read(containers)).find_map(Result::err);
        // If it has gone, the next one may have frozen containers, which only a turn of the lease undoes.
        if stopped_by.is_some_and(|error| error.kind() == ErrorKind::WouldBlock) {
            take_renewal(&mut self.commands).into_iter().for_each(|until| containers.set_lease(until));
        }
    }

    fn read(&mut self, containers: &mut Containers) -> io::Result<()> {
        let mut bytes = [0; READ_BYTES];
        match descriptors::receive(&self.socket, &mut bytes, &mut containers.passed)? {
            0 => return Err(ErrorKind::UnexpectedEof.into()),
            length => self.inbox.extend_from_slice(&bytes[..length]),
        }
        while let Some(Request { command }) = take_frame(&mut self.inbox)? {
            self.commands.extend(command);
        }
        Ok(())
    }
}
