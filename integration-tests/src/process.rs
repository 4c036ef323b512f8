//! Running a command, and looking at processes.

use std::{
    fs::{self, File},
    io::{Read, Seek},
    os::unix::process::ExitStatusExt,
    process::{Child, Command, Stdio},
};

use nix::{sys::signal::Signal, unistd::Pid};
use serde_json::Value;

use crate::eventually;

/// A command under way. It is killed if it is dropped.
pub struct Run {
    child: Child,
    line: String,
    outputs: [File; 2],
}

/// A command that has ended.
#[derive(Debug)]
pub struct Outcome {
    pub line: String,
    /// 128+N for signal N.
    pub code: i32,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Run {
    pub fn start(command: &mut Command) -> Self {
        let outputs = [(); 2].map(|()| tempfile::tempfile().unwrap());
        command
            .stdin(Stdio::null())
            .stdout(outputs[0].try_clone().unwrap())
            .stderr(outputs[1].try_clone().unwrap());
        let line = format!("{:?} {:?}", command.get_program(), Vec::from_iter(command.get_args()));
        Self { child: command.spawn().unwrap_or_else(|error| panic!("{line}: {error}")), line, outputs }
    }

    pub fn pid(&self) -> i32 {
        self.child.id().cast_signed()
    }

    /// What it has written to standard output so far.
    pub fn stdout(&self) -> String {
        self.written(0)
    }

    /// What it has written to standard error so far.
    pub fn stderr(&self) -> String {
        self.written(1)
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    #[track_caller]
    pub fn finish(mut self) -> Outcome {
        let status = eventually(&format!("{} to end", self.line), || self.child.try_wait().unwrap());
        let mut stdout = Vec::new();
        self.outputs[0].rewind().and_then(|()| self.outputs[0].read_to_end(&mut stdout)).unwrap();
        let code = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap();
        Outcome { line: self.line.clone(), code, stdout, stderr: self.stderr() }
    }

    /// Opened anew, so that reading does not move the command's place in the file.
    fn written(&self, output: usize) -> String {
        let path = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&self.outputs[output]));
        String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned()
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

impl Outcome {
    /// Runs a command to its end.
    #[track_caller]
    pub fn of(command: &mut Command) -> Self {
        Run::start(command).finish()
    }

    /// Its output, without the last newline. It must have succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        String::from_utf8_lossy(&self.bytes()).trim_end_matches('\n').to_owned()
    }

    /// Its output. It must have succeeded.
    #[track_caller]
    pub fn bytes(self) -> Vec<u8> {
        assert_eq!(self.code, 0, "{}: {}", self.line, self.stderr);
        self.stdout
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_slice(&self.bytes()).unwrap()
    }

    /// It must have exited with `code`, and said each of `words`.
    #[track_caller]
    pub fn fails(self, code: i32, words: &[&str]) -> Self {
        assert_eq!(self.code, code, "{}: {}", self.line, self.stderr);
        for word in words {
            assert!(self.stderr.contains(word), "{}: `{word}` is not in: {}", self.line, self.stderr);
        }
        self
    }
}

/// A zombie is not alive.
pub fn is_alive(pid: i32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat"))
        .is_ok_and(|stat| !stat.rsplit(") ").next().unwrap().starts_with(['Z', 'X']))
}

/// Whether a process is held still, by SIGSTOP or by the freezer of either kind of cgroup.
pub fn is_frozen(pid: i32) -> bool {
    let read = |path: String| fs::read_to_string(path).unwrap_or_default();
    let by_cgroup = |line: &str| match line.split_once(':').and_then(|(_, rest)| rest.split_once(':')) {
        Some(("freezer", group)) => {
            read(format!("/sys/fs/cgroup/freezer{group}/freezer.state")) == "FROZEN\n"
        }
        Some(("", group)) => read(format!("/sys/fs/cgroup{group}/cgroup.events")).contains("frozen 1"),
        _ => false,
    };
    read(format!("/proc/{pid}/status")).contains("State:\tT")
        || read(format!("/proc/{pid}/cgroup")).lines().any(by_cgroup)
}

/// Signals a process that this test started, itself or through its cluster.
pub fn signal(pid: i32, signal: Signal) {
    assert!(pid > 1, "{pid} is not a process of ours");
    let _ = nix::sys::signal::kill(Pid::from_raw(pid), signal);
}
