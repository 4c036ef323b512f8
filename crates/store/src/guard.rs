//! A thread for sled to panic or hang on, as it does when its files are damaged.
//!
//! In a release build a panic aborts the process, so it cannot be caught. But the panic hook runs first,
//! and ours reports the panic and then never returns.

use std::{
    cell::OnceCell,
    fs, io, panic,
    sync::{
        Arc, Once, OnceLock,
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::Duration,
};

/// Time is counted in these, so that a process which was stopped is not taken to have hung.
const TICK: Duration = Duration::from_secs(1);
/// How many ticks any work may take, and how many bytes earn it another.
const LEAST_PATIENCE: u64 = 30;
const BYTES_PER_TICK: u64 = 256 * 1024;

type Work = Box<dyn FnOnce() + Send>;

thread_local! {
    /// Where a guard's thread leaves the message of its panic.
    static LAST_WORDS: OnceCell<Arc<OnceLock<String>>> = const { OnceCell::new() };
}

/// Work that will never finish. The guard is then of no more use.
#[derive(Debug, thiserror::Error)]
pub enum Wedged {
    #[error("the storage engine gave up, saying `{}`", .0.escape_debug())]
    Panicked(String),
    #[error("the storage engine hangs")]
    Hung,
}

pub struct Guard {
    work: mpsc::Sender<Work>,
    last_words: Arc<OnceLock<String>>,
}

impl Guard {
    pub fn start() -> io::Result<Self> {
        static HOOK: Once = Once::new();
        HOOK.call_once(contain_panics);
        let ((work, queue), last_words) = (mpsc::channel::<Work>(), Arc::<OnceLock<String>>::default());
        let theirs = last_words.clone();
        thread::Builder::new().name("store-disk".into()).spawn(move || {
            LAST_WORDS.with(|cell| _ = cell.set(theirs));
            queue.into_iter().for_each(|work| work());
        })?;
        Ok(Self { work, last_words })
    }

    /// Does work on about this many `bytes`. Meanwhile, `waiting` is told how many seconds it has taken.
    pub fn run<T: Send + 'static>(
        &self,
        bytes: u64,
        work: impl FnOnce() -> T + Send + 'static,
        mut waiting: impl FnMut(u64),
    ) -> Result<T, Wedged> {
        let (reply, answer) = mpsc::sync_channel(1);
        let _ = self.work.send(Box::new(move || drop(reply.send(work()))));
        let mut patience = LEAST_PATIENCE + bytes / BYTES_PER_TICK;
        for ticks in 1.. {
            match (answer.recv_timeout(TICK), self.last_words.get()) {
                (Ok(value), _) => return Ok(value),
                (_, Some(message)) => return Err(Wedged::Panicked(message.clone())),
                (Err(RecvTimeoutError::Timeout), None) if patience > 0 => waiting(ticks),
                (Err(_), None) => break,
            }
            patience -= u64::from(!any_thread_waits_for_a_disk());
        }
        Err(Wedged::Hung)
    }
}

fn contain_panics() {
    let usual = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        let message = info.payload_as_str().unwrap_or_default().chars().take(200).collect();
        match LAST_WORDS.try_with(|cell| cell.get().cloned()) {
            Ok(Some(last_words)) => drop(last_words.set(message)),
            // Whichever guard waits for one of sled's own threads will find that it hangs.
            _ if thread::current().name().is_some_and(|name| name.starts_with("sled-io")) => {
                tracing::error!("{}", Wedged::Panicked(message));
            }
            _ => return usual(info),
        }
        loop {
            thread::park();
        }
    }));
}

/// Tells a disk that is slow, or away for a while, from a fault in sled.
fn any_thread_waits_for_a_disk() -> bool {
    let is_waiting = |stat: String| stat.rsplit(") ").next().is_some_and(|rest| rest.starts_with('D'));
    let mut threads = fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
    threads.any(|thread| fs::read_to_string(thread.path().join("stat")).is_ok_and(is_waiting))
}

#[cfg(test)]
mod tests {
    use std::{
        env,
        process::{self, Command},
    };

    use super::*;

    #[test]
    fn a_panic_comes_back_as_its_message_and_does_not_unwind() {
        // In a process of its own, since the harness cannot end while a thread is in the panic hook.
        const PASSED: i32 = 42;
        if env::var_os("ALONE").is_none() {
            let name = thread::current().name().unwrap().to_owned();
            let alone =
                Command::new(env::current_exe().unwrap()).arg(name).env("ALONE", "").output().unwrap();
            return assert_eq!(alone.status.code(), Some(PASSED), "{alone:?}");
        }
        let (guard, held) = (Guard::start().unwrap(), Arc::new(()));
        assert_eq!(guard.run(0, || 7, drop).unwrap(), 7);
        let theirs = held.clone();
        let panicked = guard.run::<()>(0, move || panic!("lost page {}", Arc::strong_count(&theirs)), drop);
        assert_eq!(panicked.unwrap_err().to_string(), "the storage engine gave up, saying `lost page 2`");
        process::exit(if Arc::strong_count(&held) == 2 { PASSED } else { 1 });
    }
}
