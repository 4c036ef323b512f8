//! The keeper: one small process for each node, which is the parent of every container.
//!
//! It lets the node manager stop, crash or be upgraded without any container noticing, and holds
//! exit statuses meanwhile. It has one thread and no async runtime, and makes no decisions. It exits
//! when it has no node manager and nothing to hold. SIGTERM makes it kill its containers and exit.

mod containers;
pub mod link;
mod procfs;
pub mod protocol;
mod spawn;

use std::{
    io::{self, ErrorKind, Read, Write},
    os::{
        fd::AsFd,
        unix::net::{UnixListener, UnixStream},
    },
    path::Path,
};

use heddle_protocol::{
    files::{KEEPER_LOCK, PidLock},
    frames::{put_frame, take_frame},
};
use nix::sys::{
    signal::Signal,
    signalfd::{SfdFlags, SignalFd},
    stat::{Mode, umask},
};
use prost::bytes::{Buf, BytesMut};
use rustix::{
    event::{PollFd, PollFlags, poll},
    io::retry_on_intr,
    process,
};

use self::{
    containers::Containers,
    protocol::{Greeting, Request, VERSION},
};

/// The first argument that makes `heddle-nm` a keeper. The second is the node's data folder.
pub const KEEPER_FLAG: &str = "--keeper";
/// Also bounds how many launches come between two looks at what has ended.
const READ_BYTES: usize = 16 * 1024;

/// Runs a keeper, whose standard input is the socket to listen on. No thread may have been started.
pub fn run_keeper(data_dir: &Path) -> anyhow::Result<()> {
    spawn::disinherit();
    let _lock = PidLock::acquire(data_dir, KEEPER_LOCK)?;
    process::setsid()?;
    process::set_child_subreaper(Some(process::getpid()))?;
    process::chdir("/")?;
    umask(Mode::S_IWGRP | Mode::S_IWOTH);
    // Blocked and not ignored, since a child would inherit "ignored" but clears its mask.
    let awaited = Signal::SIGCHLD | Signal::SIGTERM;
    (awaited | Signal::SIGPIPE | Signal::SIGHUP | Signal::SIGINT).thread_block()?;
    let keeper = Keeper {
        listener: io::stdin().as_fd().try_clone_to_owned()?.into(),
        signals: SignalFd::with_flags(&awaited, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?,
        containers: Containers::new()?,
        manager: None,
        stopping: false,
    };
    Ok(keeper.serve()?)
}

struct Keeper {
    listener: UnixListener,
    signals: SignalFd,
    containers: Containers,
    manager: Option<Manager>,
    stopping: bool,
}

/// The connection to the node manager. It never blocks, so a stalled one stalls nothing.
struct Manager {
    socket: UnixStream,
    inbox: BytesMut,
    outbox: BytesMut,
}

impl Keeper {
    fn serve(mut self) -> io::Result<()> {
        // The node manager connected before it started us.
        self.accept()?;
        while if self.stopping {
            self.containers.any_running()
        } else {
            self.manager.is_some() || !self.containers.is_empty()
        } {
            let [called, signalled, adoptee_ended, has_commands] = self.wait()?;
            if signalled {
                while let Some(signal) = self.signals.read_signal()? {
                    self.stopping |= signal.ssi_signo == Signal::SIGTERM as u32;
                }
                self.containers.reap();
            }
            if adoptee_ended {
                self.containers.reap_adopted()?;
            }
            if self.converse(has_commands).is_err() {
                self.hang_up();
            }
            if called {
                self.accept()?;
            }
            if self.stopping {
                self.containers.kill_all();
            }
        }
        self.containers.dismiss_spare();
        Ok(())
    }

    fn wait(&self) -> io::Result<[bool; 4]> {
        // One node manager at a time, so that the last one's commands are all read before the next is greeted.
        let accepting = if self.manager.is_none() { PollFlags::IN } else { PollFlags::empty() };
        let mut sources = vec![
            PollFd::new(&self.listener, accepting),
            PollFd::new(&self.signals, PollFlags::IN),
            PollFd::from_borrowed_fd(self.containers.adopted_exits(), PollFlags::IN),
        ];
        sources.extend(self.manager.iter().map(|manager| {
            let sending = if manager.outbox.is_empty() { PollFlags::empty() } else { PollFlags::OUT };
            PollFd::new(&manager.socket, PollFlags::IN | sending)
        }));
        retry_on_intr(|| poll(&mut sources, None))?;
        Ok([0, 1, 2, 3]
            .map(|at| sources.get(at).is_some_and(|source| !(source.revents() - PollFlags::OUT).is_empty())))
    }

    fn accept(&mut self) -> io::Result<()> {
        let (socket, _) = self.listener.accept()?;
        socket.set_nonblocking(true)?;
        let mut outbox = BytesMut::new();
        put_frame(&mut outbox, &Greeting { version: VERSION, containers: self.containers.snapshot() });
        self.manager = Some(Manager { socket, inbox: BytesMut::new(), outbox });
        Ok(())
    }

    /// Obeys the commands that have come, and sends what has changed.
    fn converse(&mut self, has_commands: bool) -> io::Result<()> {
        let Some(manager) = &mut self.manager else {
            // The next greeting has it all.
            self.containers.take_changes();
            return Ok(());
        };
        if has_commands {
            let mut bytes = [0; READ_BYTES];
            match manager.socket.read(&mut bytes)? {
                0 => return Err(ErrorKind::UnexpectedEof.into()),
                length => manager.inbox.extend_from_slice(&bytes[..length]),
            }
            while let Some(Request { command }) = take_frame(&mut manager.inbox)? {
                command.into_iter().for_each(|command| self.containers.obey(command));
            }
        }
        self.containers.take_changes().iter().for_each(|change| put_frame(&mut manager.outbox, change));
        if !manager.outbox.is_empty() {
            match manager.socket.write(&manager.outbox) {
                Ok(length) => manager.outbox.advance(length),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn hang_up(&mut self) {
        self.manager = None;
        self.containers.take_changes();
        // The next node manager may have another address, or come with a newer master.
        self.containers.dismiss_spare();
    }
}
