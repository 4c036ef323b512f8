//! Frees the keeper from a spawn that does not finish.
//!
//! The keeper is suspended until its child has exec'd. The child may meet a filesystem that hangs
//! or, once it has changed account, be stopped by that account's other processes.

use std::{
    io,
    os::fd::OwnedFd,
    sync::{
        Arc,
        atomic::{AtomicI32, AtomicU64, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use rustix::{
    process::{Pid, Signal, kill_process},
    time::{
        Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
        timerfd_settime,
    },
};

use super::procfs;

const LOOK_EVERY: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };
pub const PATIENCE: Duration = Duration::from_secs(10);
const BITTEN: i32 = -1;

pub struct Watchdog(Arc<Shared>);

struct Shared {
    /// Runs only during a spawn, so the thread sleeps through those that are quick.
    timer: OwnedFd,
    /// The pid that is being started, or else zero or [`BITTEN`].
    child: AtomicI32,
    began: AtomicU64,
}

impl Watchdog {
    pub fn start() -> io::Result<Self> {
        let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        let shared = Arc::new(Shared { timer, child: 0.into(), began: 0.into() });
        let watched = shared.clone();
        thread::Builder::new().name("watchdog".into()).spawn(move || watched.keep_watch())?;
        Ok(Self(shared))
    }

    /// Runs `spawn`, which must have the kernel store the child's pid where it is told.
    /// Also says whether the child had to be killed.
    pub fn guard<T>(&self, spawn: impl FnOnce(&AtomicI32) -> T) -> (T, bool) {
        let set_timer = |every| {
            let _ = timerfd_settime(
                &self.0.timer,
                TimerfdTimerFlags::empty(),
                &Itimerspec { it_interval: every, it_value: every },
            );
        };
        self.0.began.store(procfs::uptime(), SeqCst);
        set_timer(LOOK_EVERY);
        let spawned = spawn(&self.0.child);
        let bitten = self.0.child.swap(0, SeqCst) == BITTEN;
        set_timer(Timespec::default());
        (spawned, bitten)
    }
}

impl Shared {
    fn keep_watch(&self) {
        while rustix::io::retry_on_intr(|| rustix::io::read(&self.timer, &mut [0; 8])).is_ok() {
            let Some(child) = Pid::from_raw(self.child.load(SeqCst).max(0)) else { continue };
            let late = procfs::uptime().saturating_sub(self.began.load(SeqCst)) > PATIENCE.as_micros() as u64;
            let stuck = late || procfs::stat(child).is_some_and(|stat| stat.state == 'T');
            // In one step, or the next spawn could be taken for the one that was killed.
            if stuck && self.child.compare_exchange(child.as_raw_pid(), BITTEN, SeqCst, SeqCst).is_ok() {
                let _ = kill_process(child, Signal::KILL);
            }
        }
    }
}
