//! The rules that a job must meet. The client checks them to fail early, and the daemons because
//! they trust no client.

use std::ops::Range;

use prost::Message;
use rangemap::RangeSet;

use crate::{
    JobId, Resources, packages,
    units::Size,
    wire::{JobKind, JobSpec, JobState, TaskRange, TaskState},
};

/// The most tasks in a job.
pub const TASK_LIMIT: u32 = 10_000_000;
/// The largest job, with its arguments and environment. It keeps the store's commits small.
pub const SIZE_LIMIT: Size = Size(256 * 1024);
/// The longest argument, variable or input line. Linux refuses any over 128 KiB.
pub const STRING_LIMIT: Size = Size(127 * 1024);
/// The largest `each_line` file. A master holds it in memory.
pub const INPUTS_LIMIT: Size = Size::mib(256);
/// The longest name of a job, a user or a node, in bytes.
pub const NAME_LIMIT: usize = 128;
/// The most ports of a task.
pub const PORT_LIMIT: usize = 64;
/// The largest secret.
pub const SECRET_LIMIT: Size = Size(64 * 1024);
/// The most secrets that a job names. Together they fit in one message.
pub const SECRETS_PER_JOB: usize = 50;
/// The least memory that a container reserves, so that a node's containers are bounded.
pub const LEAST_MEMORY: Size = Size::mib(1);

/// The role of every task in a job that names none.
pub const MAIN_ROLE: &str = "main";

/// A rule that a job breaks.
#[derive(Debug, thiserror::Error)]
#[error("`{key}` {problem}")]
pub struct Invalid {
    /// The job file's key.
    pub key: String,
    /// Completes a sentence that starts with the key.
    pub problem: String,
}

impl Invalid {
    /// Says that `key` has `problem`.
    pub fn new(key: &str, problem: impl Into<String>) -> Self {
        Self { key: key.to_owned(), problem: problem.into() }
    }
}

pub(crate) fn require(holds: bool, key: &str, problem: impl Into<String>) -> Result<(), Invalid> {
    if holds { Ok(()) } else { Err(Invalid::new(key, problem)) }
}

/// Checks the name of a job, a user or a node. Such a name is safe in a path and on a terminal.
pub fn check_name(name: &str) -> Result<(), String> {
    let accent = |c| matches!(c, '\u{300}'..='\u{36f}');
    let allowed = |c: char| c.is_alphanumeric() || accent(c) || "._-@".contains(c);
    if name.len() > NAME_LIMIT {
        Err(format!("is longer than the limit of {NAME_LIMIT} bytes"))
    } else if !name.starts_with(|c: char| c.is_alphanumeric() || c == '_') || !name.chars().all(allowed) {
        let rule = "may hold only letters, digits, `.`, `_`, `-` and `@`, and starts with a letter or digit";
        Err(format!("{rule}; found `{}`", name.escape_debug()))
    } else {
        Ok(())
    }
}

impl JobSpec {
    /// Checks every rule.
    pub fn validate(&self) -> Result<(), Invalid> {
        check_size(self)?;
        if !self.name.is_empty() {
            check_name(&self.name).map_err(|problem| Invalid::new("name", problem))?;
            require(self.name.parse::<JobId>().is_err(), "name", "must not look like a job id")?;
        }
        require(self.kind() != JobKind::Unspecified, "kind", "must be \"batch\" or \"service\"")?;
        require((1..=TASK_LIMIT).contains(&self.tasks), "tasks", format!("must be from 1 to {TASK_LIMIT}"))?;
        require(
            self.inputs.is_empty() || packages::is_digest(&self.inputs),
            "each_line",
            "is not a package",
        )?;
        require(self.parallel == 0 || self.kind() == JobKind::Batch, "parallel", "is only for batch jobs")?;
        require(self.task_size().millicpus > 0, "cpus", "must be more than 0")?;
        for (key, size) in [("memory", self.task_size()), ("master.memory", self.master_size())] {
            require(size.memory_bytes >= LEAST_MEMORY.0, key, format!("must be at least {LEAST_MEMORY}"))?;
        }
        require(
            self.master.is_some_and(|master| master.attempts > 0),
            "master.attempts",
            "must be at least 1",
        )?;
        let in_range = self.skip.iter().all(|range| range.start < range.end && range.end <= self.tasks);
        require(in_range && !self.tasks_to_run().is_empty(), "skip", "must name some of the tasks, not all")?;
        require(self.launch.is_some(), "command", "is required")?;
        let single_run = self.tasks == 1 && self.retry.is_none_or(|retry| retry.count == 0);
        let interactive = self.launch.as_ref().is_some_and(|launch| launch.interactive);
        require(single_run || !interactive, "tasks", "must be 1, with no retries, in an interactive job")?;
        self.launch.iter().try_for_each(|launch| launch.validate(!self.inputs.is_empty()))
    }

    /// What each task reserves.
    pub fn task_size(&self) -> Resources {
        self.size.unwrap_or_default()
    }

    /// What the master reserves.
    pub fn master_size(&self) -> Resources {
        self.master.and_then(|master| master.size).unwrap_or_default()
    }

    /// The tasks that are not skipped.
    pub fn tasks_to_run(&self) -> RangeSet<u32> {
        let skipped: RangeSet<u32> =
            self.skip.iter().map(TaskRange::range).filter(|r| !r.is_empty()).collect();
        skipped.gaps(&(0..self.tasks)).collect()
    }

    /// The uploaded packages that the job needs.
    pub fn packages(&self) -> impl Iterator<Item = &str> {
        let resources = self.launch.iter().flat_map(|launch| &launch.resources);
        let uploaded = resources.filter(|resource| resource.url.is_empty()).map(|resource| &*resource.digest);
        uploaded.chain((!self.inputs.is_empty()).then_some(&*self.inputs))
    }
}

/// Comes before every other check, and so bounds their work.
pub(crate) fn check_size(message: &impl Message) -> Result<(), Invalid> {
    let size = Size(message.encoded_len() as u64);
    let hint = "hint: pass long lists with `each_line` or `files`";
    require(
        size <= SIZE_LIMIT,
        "command",
        format!("and the rest of the job take {size}, over the limit of {SIZE_LIMIT}\n{hint}"),
    )
}

/// Checks bytes that are to be passed to a process.
pub fn check_string(key: &str, text: &[u8]) -> Result<(), Invalid> {
    require(!text.contains(&0), key, "holds a NUL byte, which no program can be given")?;
    if text.len() as u64 <= STRING_LIMIT.0 {
        return Ok(());
    }
    require(false, key, format!("holds a value longer than the limit of {STRING_LIMIT}"))
}

impl TaskRange {
    /// The same tasks, as a Rust range.
    pub fn range(&self) -> Range<u32> {
        self.start..self.end
    }
}

impl From<Range<u32>> for TaskRange {
    fn from(Range { start, end }: Range<u32>) -> Self {
        Self { start, end }
    }
}

impl JobState {
    /// Whether the job has ended.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::Killed)
    }
}

impl TaskState {
    /// Whether the task will not run again.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::Killed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_safe_in_paths_and_on_terminals() {
        for name in ["web", "word-count_2.1", "café", "cafe\u{301}", "ada@example.org"] {
            assert_eq!(check_name(name), Ok(()));
        }
        for name in ["", "..", "-x", "a/b", "a b", "a\n", "\x1b[2J", &"a".repeat(NAME_LIMIT + 1)] {
            assert!(check_name(name).is_err(), "{name:?}");
        }
    }
}
