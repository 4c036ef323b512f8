//! Starts a process without copying the keeper.
//!
//! `std::process::Command` forks when it has to change account, and copying page tables then costs
//! more than the rest of a short task. So this does what `posix_spawn` does inside, with the steps
//! that `posix_spawn` cannot express.

#![allow(unsafe_code)]

use std::{
    cell::Cell,
    ffi::{CString, OsStr, c_char, c_int, c_void},
    fs::{File, OpenOptions},
    io, iter,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::{
            ffi::OsStrExt,
            fs::{OpenOptionsExt, fchown},
        },
    },
    path::Path,
    ptr,
};

use heddle_protocol::wire::{Exit, ExitReason};
use nix::sys::signal::SigSet;
use rustix::{
    fs::{Mode, OFlags},
    io::Errno,
    mm::{MapFlags, ProtFlags, mmap_anonymous},
    process::{self, Gid, Pid, Uid, WaitOptions},
    stdio, thread,
};

use super::{
    cgroups::Group,
    ledger::Stamp,
    protocol::{Limits, Process, Streams},
    watchdog::{PATIENCE, Watchdog},
};

/// No file has a longer name, and no real `PATH` has more folders. Together they bound a search.
const NAME_BYTES: usize = 255;
const SEARCHED_FOLDERS: usize = 1024;
const STACK_BYTES: usize = 64 * 1024;
/// Lets the daemons stay responsive where no cgroup weighs containers against them.
const NICENESS: i32 = 10;
/// The code of a launch that had to be killed.
pub const STUCK: i32 = 128 + libc::SIGKILL;

pub struct Spawner {
    /// The child's stack until it execs. `u128` gives the alignment that every ABI wants.
    stack: Vec<u128>,
    null: File,
    watchdog: Watchdog,
    failure: &'static Failure,
}

/// Why the last child could not start. It writes that in a page that it shares with us.
type Failure = Cell<Option<(Step, Errno)>>;

/// Where a process's standard streams come from.
pub enum Stdio {
    Logs,
    Given([OwnedFd; 3]),
}

/// What a process does to itself while it still has our rights.
#[derive(Default)]
pub struct Confinement<'a> {
    pub stamp: Option<Stamp<'a>>,
    /// The cgroups to enter.
    pub doors: Vec<File>,
    /// The kernel may kill it at any moment for what others use, and would then kill whoever shares its memory.
    pub shares_a_fate: bool,
    pub yields_cpu: bool,
    /// Makes it among the first to be killed when the node runs short of memory.
    pub expendability: Option<&'static [u8]>,
}

impl Confinement<'_> {
    pub fn of(group: Option<Group<'_>>, limits: Option<Limits>) -> Result<Self, Exit> {
        let doors =
            group.map(Group::doors).transpose().map_err(|error| node_fault("cannot open a cgroup", error))?;
        Ok(Self {
            stamp: None,
            shares_a_fate: false,
            yields_cpu: limits.is_some() && doors.is_none(),
            doors: doors.unwrap_or_default(),
            expendability: limits.and_then(Limits::expendability),
        })
    }

    fn apply(&self) -> rustix::io::Result<()> {
        self.stamp.map_or(Ok(()), |stamp| stamp.put(process::getpid()))?;
        self.doors.iter().try_for_each(|door| rustix::io::write(door, b"0").map(drop))?;
        // Each of these fails only if we were started as yielding or as expendable as that already.
        if self.yields_cpu {
            let _ = process::setpriority_process(None, NICENESS);
        }
        if let Some(expendability) = self.expendability {
            let score = rustix::fs::open(
                c"/proc/self/oom_score_adj",
                OFlags::WRONLY | OFlags::CLOEXEC,
                Mode::empty(),
            );
            let _ = score.and_then(|score| rustix::io::write(score, expendability));
        }
        Ok(())
    }
}

/// All that the child needs, made beforehand, since it may not allocate.
struct Child<'a> {
    /// Where the program may be, in order.
    programs: Vec<CString>,
    argv: Vec<*const c_char>,
    env: Vec<*const c_char>,
    folder: CString,
    account: Option<(Uid, Gid, Vec<Gid>)>,
    stdio: [BorrowedFd<'a>; 3],
    on_terminal: bool,
    confinement: Confinement<'a>,
    failure: &'a Failure,
}

#[derive(Clone, Copy)]
enum Step {
    SetUp,
    Account,
    Folder,
    Exec,
}

impl Spawner {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            stack: vec![0; STACK_BYTES / size_of::<u128>()],
            null: File::open("/dev/null")?,
            watchdog: Watchdog::start()?,
            failure: shared_page()?,
        })
    }

    /// Starts `process` in a session of its own. If it cannot start, says how its container ends.
    ///
    /// The calling process must have no signal handlers.
    pub fn spawn(
        &mut self,
        process: &Process,
        stdio: Stdio,
        confinement: Confinement<'_>,
    ) -> Result<Pid, Exit> {
        let log = |path: &[u8]| open_log(OsStr::from_bytes(path));
        let (stdin, stdout, stderr) = match stdio {
            Stdio::Given([stdin, stdout, stderr]) => (Some(stdin), stdout, stderr),
            Stdio::Logs => (None, log(&process.stdout)?, log(&process.stderr)?),
        };
        // As their owner it can open `/dev/stdout` and its like. A log's folder stays ours.
        for (stream, account) in stdin
            .iter()
            .chain([&stdout, &stderr])
            .filter_map(|stream| Some((stream, process.account.as_ref()?)))
        {
            fchown(stream, Some(account.uid), Some(account.gid))
                .map_err(|error| node_fault("cannot hand over a stream", error))?;
        }
        let (argv, env) = (c_strings(process.argv.iter().cloned())?, c_strings(process.env.iter().cloned())?);
        let pointers =
            |strings: &[CString]| strings.iter().map(|text| text.as_ptr()).chain([ptr::null()]).collect();
        let memory = if confinement.shares_a_fate { 0 } else { libc::CLONE_VM };
        let mut child = Child {
            programs: c_strings(candidates(process))?,
            argv: pointers(&argv),
            env: pointers(&env),
            folder: c_string(process.folder.clone())?,
            account: process.account.as_ref().map(|account| {
                let groups = account.groups.iter().map(|&group| Gid::from_raw(group)).collect();
                (Uid::from_raw(account.uid), Gid::from_raw(account.gid), groups)
            }),
            stdio: [stdin.as_ref().map_or(self.null.as_fd(), AsFd::as_fd), stdout.as_fd(), stderr.as_fd()],
            on_terminal: process.streams() == Streams::Terminal,
            confinement,
            failure: self.failure,
        };
        let flags = memory | libc::CLONE_VFORK | libc::CLONE_PARENT_SETTID | libc::SIGCHLD;
        let stack = self.stack.as_mut_ptr_range().end.cast();
        let (pid, stuck) = self.watchdog.guard(|pid| {
            // SAFETY: CLONE_VFORK suspends this thread until the child has exec'd or exited. So the child has
            // sole use of `child`, the stack and our `errno`, and they outlive it. It only makes system calls:
            // it takes no lock, allocates nothing, cannot unwind, and has no signal handler to run.
            let pid = unsafe { libc::clone(enter, stack, flags, (&raw mut child).cast(), pid.as_ptr()) };
            (pid > 0).then(|| Pid::from_raw(pid)).flatten().ok_or_else(io::Error::last_os_error)
        });
        let pid = pid.map_err(|error| node_fault("cannot make a process", error))?;
        let failure = match self.failure.take() {
            Some((step, errno)) => explain(process, step, errno),
            None if stuck => {
                let message = format!(
                    "it was stopped as it started, or its folder or program took over {PATIENCE:?} to open"
                );
                Exit { code: Some(STUCK), ..Exit::because(ExitReason::LaunchFailed, message) }
            }
            None => return Ok(pid),
        };
        let _ = process::waitpid(Some(pid), WaitOptions::empty());
        Err(failure)
    }
}

extern "C" fn enter(child: *mut c_void) -> c_int {
    // SAFETY: `spawn` passed a `Child` that nothing else touches until this process execs or exits.
    let child = unsafe { &mut *child.cast::<Child<'_>>() };
    child.failure.set(Some(child.prepare().err().unwrap_or_else(|| (Step::Exec, child.exec()))));
    127
}

fn shared_page() -> io::Result<&'static Failure> {
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the kernel gives a fresh, aligned page, which is written before it is read and is never unmapped.
    unsafe {
        let page = mmap_anonymous(ptr::null_mut(), size_of::<Failure>(), access, MapFlags::SHARED)?.cast();
        ptr::write(page, Failure::default());
        Ok(&*page)
    }
}

impl Child<'_> {
    fn prepare(&self) -> Result<(), (Step, Errno)> {
        let set_up = || {
            self.confinement.apply()?;
            process::setsid()?;
            if self.on_terminal {
                process::ioctl_tiocsctty(self.stdio[0])?;
            }
            // Its orphans then stay beneath it, and reach the keeper only when it ends. That is how
            // the keeper knows whose they are.
            process::set_child_subreaper(Some(process::getpid()))?;
            stdio::dup2_stdin(self.stdio[0])?;
            stdio::dup2_stdout(self.stdio[1])?;
            stdio::dup2_stderr(self.stdio[2])
        };
        set_up().map_err(|errno| (Step::SetUp, errno))?;
        if let Some((uid, gid, groups)) = &self.account {
            // The raw calls: libc's would try to change the parent's threads too.
            thread::set_thread_groups(groups)
                .and_then(|()| thread::set_thread_res_gid(*gid, *gid, *gid))
                .and_then(|()| thread::set_thread_res_uid(*uid, *uid, *uid))
                .map_err(|errno| (Step::Account, errno))?;
        }
        process::chdir(&*self.folder).map_err(|errno| (Step::Folder, errno))?;
        SigSet::empty().thread_set_mask().map_err(|_| (Step::SetUp, Errno::INVAL))
    }

    /// Returns only if no candidate could be run, with the most telling reason.
    fn exec(&self) -> Errno {
        let mut reason = Errno::NOENT;
        for program in &self.programs {
            // SAFETY: each list ends in null, and its strings are alive in the suspended parent's frame.
            unsafe { libc::execve(program.as_ptr(), self.argv.as_ptr(), self.env.as_ptr()) };
            match Errno::from_raw_os_error(nix::errno::Errno::last_raw()) {
                Errno::NOENT | Errno::NOTDIR => {}
                // A folder on the PATH that the account cannot enter does not hold the program.
                Errno::ACCESS if self.programs.len() > 1 && rustix::fs::stat(&**program).is_err() => {}
                Errno::ACCESS => reason = Errno::ACCESS,
                other => return other,
            }
        }
        reason
    }
}

/// Makes a newly started keeper safe to spawn from: nothing that it inherited can reach a container.
pub fn disinherit() {
    // All zeroes is the default action on every architecture.
    let default = [0u64; 4];
    // SAFETY: the action is as large as the kernel's, and installs no handler. Marking descriptors closes none.
    unsafe {
        // Not through libc, which will not touch the two signals that its `posix_spawn` left ignored.
        (1..=libc::SIGRTMAX())
            .for_each(|signal| _ = libc::syscall(libc::SYS_rt_sigaction, signal, &default, 0usize, 8usize));
        libc::syscall(libc::SYS_close_range, 3, c_int::MAX, libc::CLOSE_RANGE_CLOEXEC);
    }
}

/// The paths to try for the program, searching the process's own `PATH` as a shell would.
fn candidates(process: &Process) -> Box<dyn Iterator<Item = Vec<u8>> + '_> {
    let program = process.argv.first().map_or(&[][..], Vec::as_slice);
    match process.env.iter().find_map(|variable| variable.strip_prefix(b"PATH=")) {
        Some(path) if program.len() <= NAME_BYTES && !program.contains(&b'/') => Box::new(
            path.split(|&byte| byte == b':')
                .take(SEARCHED_FOLDERS)
                .map(move |folder| [if folder.is_empty() { b"." } else { folder }, b"/", program].concat()),
        ),
        _ => Box::new(iter::once(program.to_vec())),
    }
}

pub fn open_log(path: impl AsRef<Path>) -> Result<OwnedFd, Exit> {
    let log = OpenOptions::new().append(true).create(true).mode(0o600).open(path);
    log.map(OwnedFd::from).map_err(|error| node_fault("cannot make a log file", error))
}

fn c_string(bytes: Vec<u8>) -> Result<CString, Exit> {
    CString::new(bytes).map_err(|_| Exit::because(ExitReason::LaunchFailed, "the command holds a NUL byte"))
}

fn c_strings(strings: impl Iterator<Item = Vec<u8>>) -> Result<Vec<CString>, Exit> {
    strings.map(c_string).collect()
}

pub fn node_fault(what: &str, error: io::Error) -> Exit {
    Exit::because(ExitReason::NodeFault, format!("{what}: {error}"))
}

fn explain(process: &Process, step: Step, errno: Errno) -> Exit {
    let program = String::from_utf8_lossy(process.argv.first().map_or(&[], Vec::as_slice));
    let folder = String::from_utf8_lossy(&process.folder);
    let who = process.account.as_ref().map_or(process::getuid().as_raw(), |account| account.uid);
    let (code, message) = match (step, errno) {
        (Step::SetUp, _) | (_, Errno::NOMEM | Errno::AGAIN | Errno::NFILE) => {
            return node_fault("cannot set up a process", errno.into());
        }
        (Step::Account, _) => return node_fault(&format!("cannot become uid {who}"), errno.into()),
        (Step::Folder, _) => {
            let hint =
                "`heddle run --isolated`, or a job file without `workdir`, gives each task a fresh folder";
            (126, format!("uid {who} cannot enter the folder {folder}: {errno}\nhint: {hint}"))
        }
        (Step::Exec, Errno::NOENT) => {
            let hint = "check its path and any #! line; ship your own program with `files` or --file, and run it as ./NAME";
            (127, format!("the program `{program}` was not found\nhint: {hint}"))
        }
        (Step::Exec, Errno::ACCESS) => (
            126,
            format!(
                "uid {who} may not run `{program}`\nhint: make it executable, in a folder that uid can enter"
            ),
        ),
        (Step::Exec, Errno::NOEXEC) => (
            126,
            format!(
                "`{program}` is not a program for this machine\nhint: a script needs a first line like #!/bin/sh"
            ),
        ),
        (Step::Exec, _) => (126, format!("cannot run `{program}`: {errno}")),
    };
    Exit { code: Some(code), ..Exit::because(ExitReason::LaunchFailed, message) }
}
