//! The keeper: one small process for each node, which is the parent of every container.
//!
//! It lets the node manager stop, crash or be upgraded without any container noticing, and holds
//! exit statuses meanwhile. It has no async runtime, and decides nothing but what a limit or the lease
//! dictates. It exits when it has no node manager and nothing to hold. SIGTERM makes it kill its
//! containers and exit.

mod cgroups;
mod container;
mod containers;
mod lease;
#[cfg(test)]
mod lease_tests;
mod ledger;
pub mod link;
mod manager;
mod procfs;
pub mod protocol;
mod spare;
mod spawn;
pub mod stand_in;
mod watchdog;

use std::{
    fs, io,
    os::{fd::AsFd, unix::net::UnixListener},
    path::Path,
    time::Instant,
};

use heddle_protocol::files::{KEEPER_LOCK, PidLock};
use nix::sys::{
    signal::{Signal, kill},
    signalfd::{SfdFlags, SignalFd},
    stat::{Mode, umask},
};
use rustix::{
    event::{PollFd, PollFlags, poll},
    io::retry_on_intr,
    process,
};

use self::{containers::Containers, manager::Manager};
pub use self::{
    spawn::{STUCK, node_fault, open_log},
    watchdog::PATIENCE as SPAWN_PATIENCE,
};

/// The first argument that makes `heddle-nm` a keeper. The node's data folder follows and then,
/// unless it is to use none, the name of its tree of cgroups.
pub const KEEPER_FLAG: &str = "--keeper";
/// In the data folder, and what that holds.
const FOLDER: &str = "keeper";
const LEDGER: &str = "ledger";
const CGROUP_ORIGIN: &str = "cgroups";

/// Runs a keeper, whose standard input is the socket to listen on. No thread may have been started.
pub fn run_keeper(data_dir: &Path, cgroups: Option<&str>) -> anyhow::Result<()> {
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
        containers: Containers::open(&data_dir.join(FOLDER), cgroups)?,
        manager: None,
        stopping: false,
    };
    Ok(keeper.serve()?)
}

/// Has a node's keeper kill its containers and exit.
pub fn dismiss(data_dir: &Path) {
    PidLock::holder(data_dir, KEEPER_LOCK).into_iter().for_each(|keeper| _ = kill(keeper, Signal::SIGTERM));
}

/// Keeps the next keeper from adopting the containers of the data folder that this one was copied from.
pub fn disown_containers(data_dir: &Path) -> io::Result<()> {
    let files = [LEDGER, CGROUP_ORIGIN].map(|name| data_dir.join(FOLDER).join(name));
    files.iter().filter(|file| file.exists()).try_for_each(fs::remove_file)
}

struct Keeper {
    listener: UnixListener,
    signals: SignalFd,
    containers: Containers,
    manager: Option<Manager>,
    stopping: bool,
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
            let [called, signalled, alarmed, has_commands] = self.wait()?;
            if signalled {
                while let Some(signal) = self.signals.read_signal()? {
                    self.stopping |= signal.ssi_signo == Signal::SIGTERM as u32;
                }
                self.containers.reap();
            }
            if alarmed {
                self.containers.answer_alarms()?;
            }
            if self.manager.as_mut().is_some_and(|it| it.obey(has_commands, &mut self.containers).is_err()) {
                self.hang_up();
            }
            self.containers.tick();
            // With no one to tell, the next greeting has it all.
            let news = self.containers.take_news();
            if let Some(manager) = &mut self.manager {
                manager.tell(news);
            }
            if called {
                self.accept()?;
            }
            if self.stopping && (signalled || has_commands) {
                self.containers.kill_all();
            }
        }
        self.hang_up();
        Ok(())
    }

    fn wait(&self) -> io::Result<[bool; 4]> {
        // One node manager at a time, so that the last one's commands are all read before the next is greeted.
        let accepting = if self.manager.is_none() { PollFlags::IN } else { PollFlags::empty() };
        let mut sources = vec![
            PollFd::new(&self.listener, accepting),
            PollFd::new(&self.signals, PollFlags::IN),
            PollFd::from_borrowed_fd(self.containers.alarms(), PollFlags::IN),
        ];
        sources.extend(self.manager.iter().map(Manager::source));
        let timeout = self
            .containers
            .next_deadline()
            .map(|deadline| deadline.saturating_duration_since(Instant::now()));
        retry_on_intr(|| poll(&mut sources, timeout.and_then(|timeout| timeout.try_into().ok()).as_ref()))?;
        Ok([0, 1, 2, 3]
            .map(|at| sources.get(at).is_some_and(|source| !(source.revents() - PollFlags::OUT).is_empty())))
    }

    fn accept(&mut self) -> io::Result<()> {
        self.manager = Some(Manager::greet(self.listener.accept()?.0, &mut self.containers)?);
        Ok(())
    }

    fn hang_up(&mut self) {
        self.manager = None;
        self.containers.hang_up();
    }
}
