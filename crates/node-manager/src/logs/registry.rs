//! Who is writing and reading each job's logs, and what the janitor has yet to look at.
//!
//! Folders are made and removed, and logs deleted, under its lock, so none vanishes from under a launch.

use std::{
    collections::{BTreeSet, HashMap},
    fs::{self, DirBuilder, File},
    io::{self, ErrorKind},
    mem,
    os::{fd::OwnedFd, unix::fs::DirBuilderExt},
    path::{Path, PathBuf},
    sync::{Arc, atomic::AtomicU64},
    time::{Duration, Instant},
};

use anyhow::Context;
use heddle_protocol::{ContainerId, JobId, wire::NodeLogRequest};
use parking_lot::{Condvar, Mutex, RwLock};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use super::{Holes, LogName, deletions::Deletions, name::LogId, subscription::Subscription};

/// How long logs wait for a reader who may be on the way: to a new job, or back after a break.
const GRACE: Duration = Duration::from_secs(2);
/// The most empty logs that are kept for a job's next tasks. Making and deleting a file costs more than renaming one.
const SPARE_LIMIT: usize = 128;

pub struct Registry {
    pub folder: PathBuf,
    pub inotify: OwnedFd,
    /// Held to punch one, and shared to find one and read past it, so that none is read as zeros.
    pub holes: RwLock<Holes>,
    /// How much disk all logs took after the janitor's last round.
    pub bytes: AtomicU64,
    state: Mutex<State>,
    has_chores: Condvar,
}

#[derive(Default)]
pub struct Chores {
    /// Logs that have grown, or whose container has ended.
    pub changed: BTreeSet<LogId>,
    /// Jobs whose last writer or reader has left.
    pub left: BTreeSet<JobId>,
}

struct State {
    live: HashMap<ContainerId, (JobId, Option<u32>)>,
    watched: HashMap<JobId, Watched>,
    jobs_by_watch: HashMap<i32, JobId>,
    /// Until when each job's logs count as unread.
    awaited: HashMap<JobId, Instant>,
    deletions: Deletions,
    chores: Chores,
    /// A reader has moved on since the janitor last took its chores.
    read_on: bool,
    janitor_awaits_readers: bool,
}

struct Watched {
    watch: i32,
    writers: usize,
    readers: Vec<Arc<Subscription>>,
    spares: Vec<LogName>,
}

impl Registry {
    pub fn open(folder: &Path, holes: Holes) -> anyhow::Result<Self> {
        let inotify = inotify::init(CreateFlags::CLOEXEC).context("cannot watch files with inotify")?;
        let state = State {
            live: HashMap::new(),
            watched: HashMap::new(),
            jobs_by_watch: HashMap::new(),
            awaited: HashMap::new(),
            deletions: Deletions::open(folder).context("cannot open the list of deleted logs")?,
            chores: Chores::default(),
            read_on: false,
            janitor_awaits_readers: false,
        };
        let (holes, (bytes, has_chores)) = (holes.into(), Default::default());
        Ok(Self { folder: folder.to_owned(), inotify, holes, bytes, state: state.into(), has_chores })
    }

    pub fn folder_of(&self, job: JobId) -> PathBuf {
        self.folder.join(job.to_string())
    }

    pub fn path(&self, (job, name): LogId) -> PathBuf {
        self.folder.join(format!("{job}/{name}"))
    }

    /// Gives up to two empty logs, for a task that is new to have as its own.
    pub fn begin(&self, job: JobId, task: Option<u32>, container: ContainerId) -> io::Result<Vec<LogName>> {
        let mut state = self.state.lock();
        if state.live.contains_key(&container) {
            return Ok(Vec::new());
        }
        let Watched { writers, spares, .. } = self.watch(&mut state, job)?;
        *writers += 1;
        let spares = spares.split_off(spares.len().saturating_sub(task.map_or(0, |_| 2)));
        state.live.insert(container, (job, task));
        Ok(spares)
    }

    pub fn begun_as(&self, container: ContainerId) -> Option<(JobId, Option<u32>)> {
        self.state.lock().live.get(&container).copied()
    }

    pub fn end(&self, job: JobId, container: ContainerId, written: Vec<LogName>, mut empty: Vec<LogName>) {
        let mut state = self.state.lock();
        if state.live.remove(&container).is_some() {
            state.watched.entry(job).and_modify(|watched| watched.writers -= 1);
        }
        match state.watched.get_mut(&job).filter(|watched| watched.spares.len() < SPARE_LIMIT) {
            Some(watched) => watched.spares.append(&mut empty),
            // The janitor deletes them.
            None => state.chores.changed.extend(empty.into_iter().map(|name| (job, name))),
        }
        // Readers look once more, and find that the log has ended.
        state.readers(job).for_each(|reader| written.iter().for_each(|&name| reader.tell_grown(name)));
        state.chores.changed.extend(written.into_iter().map(|name| (job, name)));
        self.leave(&mut state, job);
    }

    /// Whether a reader of a job could be told anything. It blocks.
    pub fn knows_of(&self, job: JobId) -> bool {
        let is_absent = matches!(self.folder_of(job).try_exists(), Ok(false));
        !is_absent || self.state.lock().deletions.contains(job)
    }

    pub fn subscribe(&self, request: NodeLogRequest) -> io::Result<Arc<Subscription>> {
        let (job, mut state) = (JobId(request.job), self.state.lock());
        let subscription = Arc::new(Subscription::new(request, state.deletions.contains(job)));
        self.watch(&mut state, job)?.readers.push(subscription.clone());
        Ok(subscription)
    }

    pub fn unsubscribe(&self, job: JobId, subscription: &Arc<Subscription>) {
        let mut state = self.state.lock();
        state
            .watched
            .entry(job)
            .and_modify(|watched| watched.readers.retain(|other| !Arc::ptr_eq(other, subscription)));
        state.read_on = true;
        self.leave(&mut state, job);
    }

    /// Keeps a job's logs for a moment, as if someone had yet to read them.
    pub fn await_reader(&self, job: JobId) {
        self.state.lock().await_reader(job);
    }

    pub fn note_read(&self) {
        let mut state = self.state.lock();
        state.read_on = true;
        self.wake_janitor(&state);
    }

    pub fn note_grown(&self, logs: BTreeSet<(i32, LogName)>) {
        let state = &mut *self.state.lock();
        for (watch, name) in logs {
            if let Some(&job) = state.jobs_by_watch.get(&watch) {
                state.readers(job).for_each(|reader| reader.tell_grown(name));
                state.chores.changed.insert((job, name));
            }
        }
        self.wake_janitor(state);
    }

    /// The kernel has dropped events.
    pub fn note_any_grown(&self) {
        let state = &mut *self.state.lock();
        state.watched.values().flat_map(|job| &job.readers).for_each(|reader| reader.tell_any_grown());
        for (&container, &(job, task)) in &state.live {
            state.chores.changed.extend(LogName::both(task, container).map(|name| (job, name)));
        }
        self.wake_janitor(state);
    }

    /// Waits for chores, for at most `timeout`. If a cut is `held_back` by readers, it ends when they move.
    pub fn next_chores(&self, mut timeout: Duration, held_back: bool) -> Chores {
        let mut state = self.state.lock();
        state.janitor_awaits_readers = held_back;
        if let Some(until) = state.awaited.values().min().filter(|_| held_back) {
            timeout = timeout.min(until.saturating_duration_since(Instant::now()));
        }
        self.has_chores.wait_while_for(&mut state, |state| !state.has_chores(), timeout);
        let now = Instant::now();
        state.awaited.retain(|_, until| *until > now);
        state.read_on = false;
        mem::take(&mut state.chores)
    }

    /// The first byte of a log that some reader has yet to get, or else the largest offset.
    pub fn unread_from(&self, (job, name): LogId) -> u64 {
        let state = self.state.lock();
        let offsets =
            state.readers(job).filter(|reader| reader.wants(name)).map(|reader| reader.offset(name));
        offsets.chain(state.awaited.get(&job).map(|_| 0)).min().unwrap_or(u64::MAX)
    }

    /// Deletes a log and tells its readers, unless its container is live. Says whether it did.
    pub fn delete(&self, log @ (job, name): LogId) -> io::Result<bool> {
        // Kept open, so that the slow freeing of its blocks comes after the lock is released.
        let file = File::open(self.path(log))?;
        let mut state = self.state.lock();
        if state.live.contains_key(&name.container) {
            return Ok(false);
        }
        let length = file.metadata()?.len();
        fs::remove_file(self.path(log))?;
        if length > 0 {
            state.deletions.insert(job);
            state.readers(job).for_each(|reader| reader.tell_deleted(name, length));
        }
        Ok(true)
    }

    /// Unless a job's folder is in use, stops watching it, and removes it if it is empty.
    pub fn release(&self, job: JobId) {
        let mut state = self.state.lock();
        if !state.is_in_use(job) {
            if let Some(Watched { watch, spares, .. }) = state.watched.remove(&job) {
                spares.into_iter().for_each(|name| _ = fs::remove_file(self.path((job, name))));
                state.jobs_by_watch.remove(&watch);
                let _ = inotify::remove_watch(&self.inotify, watch);
            }
            let _ = fs::remove_dir(self.folder_of(job));
        }
    }

    fn watch<'a>(&self, state: &'a mut State, job: JobId) -> io::Result<&'a mut Watched> {
        let folder = self.folder_of(job);
        // Even if it is watched, since an operator may have deleted it.
        match DirBuilder::new().mode(0o700).create(&folder) {
            Ok(()) => state.await_reader(job),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            Err(error) => return Err(error),
        }
        // A master's log is moved in, having been started before its job.
        let events = WatchFlags::MODIFY | WatchFlags::MOVED_TO;
        // Adding to a watch, unlike replacing it, leaves no moment in which events are missed.
        let watch = inotify::add_watch(&self.inotify, folder, events | WatchFlags::MASK_ADD)?;
        let (readers, spares) = Default::default();
        let watched = state.watched.entry(job).or_insert(Watched { watch, writers: 0, readers, spares });
        state.jobs_by_watch.remove(&mem::replace(&mut watched.watch, watch));
        state.jobs_by_watch.insert(watch, job);
        Ok(watched)
    }

    /// The janitor releases the folder, so a job whose tasks come one at a time rarely pays for that.
    fn leave(&self, state: &mut State, job: JobId) {
        if !state.is_in_use(job) {
            state.chores.left.insert(job);
        }
        self.wake_janitor(state);
    }

    fn wake_janitor(&self, state: &State) {
        if state.has_chores() {
            self.has_chores.notify_one();
        }
    }
}

impl State {
    fn has_chores(&self) -> bool {
        let Chores { changed, left } = &self.chores;
        !changed.is_empty() || !left.is_empty() || (self.read_on && self.janitor_awaits_readers)
    }

    fn is_in_use(&self, job: JobId) -> bool {
        self.watched.get(&job).is_some_and(|watched| watched.writers > 0 || !watched.readers.is_empty())
    }

    fn readers(&self, job: JobId) -> impl Iterator<Item = &Arc<Subscription>> {
        self.watched.get(&job).into_iter().flat_map(|watched| &watched.readers)
    }

    fn await_reader(&mut self, job: JobId) {
        self.awaited.insert(job, Instant::now() + GRACE);
    }
}
