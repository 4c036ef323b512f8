//! The keeper: one small process for each node, which is the parent of every container.
//!
//! It lets the node manager stop, crash or be upgraded without any container noticing, and holds
//! exit statuses meanwhile. It has no async runtime, and decides nothing but what a limit or the lease
//! dictates. It exits when it has no node manager and nothing to hold. SIGTERM makes it kill its
//! containers and exit. SIGPWR makes it send them SIGTERM, and exit when they have.

mod cgroups;
mod container;
mod containers;
mod lease;
#[cfg(test)]
mod lease_tests;
mod ledger;
pub mod link;
mod manager;
mod masters;
mod procfs;
pub mod protocol;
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

use self::{container::Container, containers::Containers, ledger::Ledger, manager::Manager};
pub use self::{
    procfs::started_at,
    spawn::{STUCK, node_fault, open_log},
    watchdog::PATIENCE as SPAWN_PATIENCE,
};
use crate::shutdown;

/// The first argument that makes `heddle-nm` a keeper. The node's data folder follows and then,
/// unless it is to use none, the name of its tree of cgroups. Flags for its log come last.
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
    let awaited = Signal::SIGCHLD | Signal::SIGTERM | shutdown::SIGNAL;
    (awaited | Signal::SIGPIPE | Signal::SIGHUP | Signal::SIGINT).thread_block()?;
    let keeper = Keeper {
        listener: io::stdin().as_fd().try_clone_to_owned()?.into(),
        signals: SignalFd::with_flags(&awaited, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?,
        containers: Containers::open(&data_dir.join(FOLDER), cgroups)?,
        manager: None,
        course: Course::Serving,
    };
    Ok(keeper.serve()?)
}

/// Has a node's keeper kill its containers and exit.
pub fn dismiss(data_dir: &Path) {
    PidLock::holder(data_dir, KEEPER_LOCK).into_iter().for_each(|keeper| _ = kill(keeper, Signal::SIGTERM));
}

/// Whether a task is running on a node, or has ended and the keeper still holds the news.
pub fn has_tasks(data_dir: &Path) -> bool {
    let has_keeper = PidLock::holder(data_dir, KEEPER_LOCK).is_some();
    let entries = Ledger::peek_current(&data_dir.join(FOLDER).join(LEDGER)).into_iter();
    // Only the built-in master has no limits, and another takes over all that it had.
    let mut tasks = entries.filter(|(_, entry)| entry.limits.is_some());
    tasks.any(|(slot, entry)| has_keeper || Container::new(entry, slot).find_leader().is_some())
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
    course: Course,
}

/// It only ever goes forward.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Course {
    Serving,
    /// The containers have been sent SIGTERM.
    Waiting,
    Killing,
}

impl Keeper {
    fn serve(mut self) -> io::Result<()> {
        // The node manager connected before it started us.
        self.accept()?;
        while self.is_needed() {
            let [called, signalled, alarmed, has_commands] = self.wait()?;
            if signalled {
                self.heed_signals()?;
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
            if self.course == Course::Killing && (signalled || has_commands) {
                self.containers.stop_all(Container::kill);
            }
        }
        self.hang_up();
        Ok(())
    }

    fn is_needed(&self) -> bool {
        match self.course {
            Course::Serving => self.manager.is_some() || !self.containers.is_empty(),
            Course::Waiting | Course::Killing => self.containers.any_running(),
        }
    }

    fn heed_signals(&mut self) -> io::Result<()> {
        let before = self.course;
        while let Some(signal) = self.signals.read_signal()? {
            self.course = self.course.max(match Signal::try_from(signal.ssi_signo.cast_signed())? {
                Signal::SIGTERM => Course::Killing,
                shutdown::SIGNAL => Course::Waiting,
                _ => Course::Serving,
            });
        }
        // First, so that no exit of a container's own is taken for our doing.
        self.containers.reap();
        if (before, self.course) == (Course::Serving, Course::Waiting) {
            self.containers.shut_down();
        }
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
