//! The rules that a job must meet. The client checks them to fail early, and the daemons because
//! they trust no client.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use prost::Message;
use rangemap::RangeSet;

use crate::{
    JobId, Resources, TaskId,
    launch::Given,
    sharing::DEFAULT_QUEUE,
    units::Size,
    wire::{JobKind, JobSpec, JobState, Launch, Role, RolloutState, TaskRange, TaskState, action},
};

/// The most tasks in a job.
pub const TASK_LIMIT: u32 = 10_000_000;
/// The most tasks in a job that has a `HEDDLE_PEERS`. Each of its nodes hears of every change.
pub const PEER_LIMIT: u32 = 10_000;
/// The most tasks in a stateful role. Each has a record of its own, which outlives the job.
pub const STATEFUL_LIMIT: u32 = 100_000;
/// The most tasks in a gang.
pub const GANG_LIMIT: u32 = 10_000;
/// The most nodes that one ask keeps off, and the most that it chooses among.
pub const EXCLUSION_LIMIT: usize = 1000;
/// The most jobs that one waits for.
pub const AFTER_LIMIT: usize = 1000;
/// The most kinds of named resource that a node has, or that a task asks for.
pub const NAMED_LIMIT: usize = 16;
/// The most labels that a node has, or that a job asks for.
pub const LABEL_LIMIT: usize = 64;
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

/// The longest name in the DNS.
pub const HOST_LIMIT: usize = 253;

/// Checks the name of a node, or that of a host, which may be longer.
pub fn check_host(name: &str) -> Result<(), String> {
    match name.len() {
        ..=NAME_LIMIT => check_name(name),
        length if length <= HOST_LIMIT => name.split_terminator('.').try_for_each(check_name),
        _ => Err(format!("is longer than the limit of {HOST_LIMIT} bytes")),
    }
}

/// Checks the labels that a node has, or that a job asks for.
pub fn check_labels(key: &str, labels: &BTreeMap<String, String>) -> Result<(), Invalid> {
    require(labels.len() <= LABEL_LIMIT, key, format!("has more than the limit of {LABEL_LIMIT}"))?;
    labels.iter().try_for_each(|(name, value)| {
        let key = format!("{key}.{}", name.escape_debug());
        check_name(name).map_err(|problem| Invalid::new(&key, format!("has a name that {problem}")))?;
        check_name(value).map_err(|problem| Invalid::new(&key, problem))
    })
}

/// Checks the named resources that a node has, or that a task asks for.
pub fn check_named(key: &str, named: &BTreeMap<String, u64>) -> Result<(), Invalid> {
    require(named.len() <= NAMED_LIMIT, key, format!("has more than the limit of {NAMED_LIMIT}"))?;
    named.iter().try_for_each(|(name, &count)| {
        let key = format!("{key}.{}", name.escape_debug());
        check_name(name).map_err(|problem| Invalid::new(&key, format!("has a name that {problem}")))?;
        let is_built_in = ["cpu", "cpus", "memory", "gpu", "gpus"].contains(&&*name.to_lowercase());
        require(!is_built_in, &key, "is built in\nhint: use `cpus`, `memory` or `gpus`")?;
        require((1..=u32::MAX.into()).contains(&count), &key, format!("must be from 1 to {}", u32::MAX))
    })
}

impl JobSpec {
    /// Checks every rule of a job as it is submitted. In a job with named roles, a broken rule of one
    /// has the key `role.NAME.KEY`.
    pub fn validate(&self) -> Result<(), Invalid> {
        check_size(self, self.launches())?;
        if !self.name.is_empty() {
            check_name(&self.name).map_err(|problem| Invalid::new("name", problem))?;
            require(self.name.parse::<JobId>().is_err(), "name", "must not look like a job id")?;
        }
        require(self.kind() != JobKind::Unspecified, "kind", "is required")?;
        self.application.as_ref().map_or_else(|| self.check_roles(), |it| it.validate(self))?;
        check_name(self.queue_name()).map_err(|problem| Invalid::new("queue", problem))?;
        self.check_after()?;
        self.access.iter().try_for_each(|lists| lists.validate())?;
        self.check_schedule()?;
        self.check_master()
    }

    fn check_roles(&self) -> Result<(), Invalid> {
        require(
            !self.roles.is_empty(),
            "command",
            "is required\nhint: if the job has one, upgrade the client",
        )?;
        let (mut names, mut numbers) = (BTreeSet::new(), BTreeSet::new());
        for role in &self.roles {
            let problem =
                format!("has more than the limit of {} roles, or two that are alike", TaskId::ROLES);
            let distinct = names.insert(&role.name) && numbers.insert(role.number);
            require(distinct && role.number < TaskId::ROLES, "role", problem)?;
            check_name(&role.name)
                .map_err(|problem| Invalid::new("role", format!("has a name that {problem}")))?;
            role.validate(self).map_err(|Invalid { key, problem }| match self.roles.len() {
                1 if role.name == MAIN_ROLE => Invalid { key, problem },
                _ => Invalid { key: format!("role.{}.{key}", role.name), problem },
            })?;
        }
        let total: u64 = self.roles.iter().map(|role| u64::from(role.tasks)).sum();
        require(
            total <= TASK_LIMIT.into(),
            "tasks",
            format!("add up to more than the limit of {TASK_LIMIT}"),
        )?;
        let has_work =
            self.roles.iter().any(|role| role.kind() == JobKind::Batch && !role.indices().is_empty());
        require(
            has_work || self.kind() != JobKind::Batch,
            "kind",
            "is \"batch\", and no batch task is to run",
        )
    }

    fn check_after(&self) -> Result<(), Invalid> {
        require(
            self.after.len() <= AFTER_LIMIT,
            "after",
            format!("has more than the limit of {AFTER_LIMIT}"),
        )?;
        for entry in &self.after {
            let checked = entry.splitn(2, '/').try_for_each(check_name);
            checked.map_err(|problem| Invalid::new("after", format!("has a name that {problem}")))?;
            let cycle = format!("makes a cycle: {entry} after {entry}\nhint: give an earlier job by its id");
            require(*entry != self.name, "after", cycle)?;
        }
        Ok(())
    }

    fn check_master(&self) -> Result<(), Invalid> {
        let master = self.master.as_ref().ok_or_else(|| Invalid::new("master", "is required"))?;
        let enough = self.master_size().memory_bytes >= LEAST_MEMORY.0;
        require(enough, "master.memory", format!("must be at least {LEAST_MEMORY}"))?;
        require(master.attempts > 0, "master.attempts", "must be at least 1")?;
        require(master.window_ms > 0, "master.window", "must be at least 1ms")?;
        check_labels("master.labels", &master.labels)?;
        let Some(launch) = &master.launch else { return Ok(()) };
        let plain = launch.ports.is_empty() && launch.health.is_none() && !launch.interactive;
        require(plain, "master.command", "can have no ports, health check or terminal")?;
        launch.validate(Given::default()).map_err(|bad| match &*bad.key {
            "command" => Invalid::new("master.command", bad.problem),
            _ => bad,
        })
    }

    /// The queue that it is in.
    pub fn queue_name(&self) -> &str {
        if self.queue.is_empty() { DEFAULT_QUEUE } else { &self.queue }
    }

    /// The roles whose tasks make up its gang. The first task of the first is the gang's first task.
    pub fn gang(&self) -> impl Iterator<Item = &Role> {
        self.roles.iter().filter(|role| role.gang)
    }

    /// What all the tasks of its gang reserve together.
    pub fn gang_resources(&self) -> Resources {
        self.gang().fold(Resources::default(), |sum, role| sum + role.task_size() * role.tasks)
    }

    /// What its smallest task reserves, or else its gang.
    pub fn least_to_begin(&self) -> Resources {
        let single = self.roles.iter().filter(|role| !role.gang).map(Role::task_size);
        single.min().unwrap_or_else(|| self.gang_resources())
    }

    /// How many tasks its gang has.
    pub fn gang_size(&self) -> u32 {
        self.gang().fold(0, |sum, role| sum.saturating_add(role.tasks))
    }

    /// What the master reserves.
    pub fn master_size(&self) -> Resources {
        self.master.as_ref().and_then(|master| master.size).unwrap_or_default()
    }

    /// The role with this number.
    pub fn role(&self, number: u32) -> Option<&Role> {
        self.roles.iter().find(|role| role.number == number)
    }

    /// The numbers of every task and standby that is to run.
    pub fn members(&self) -> RangeSet<u32> {
        self.roles.iter().flat_map(Role::members).collect()
    }

    /// What people call a task, which the job may no longer have.
    pub fn name_of(&self, task: TaskId) -> String {
        task.name(self.role(task.role()).map_or("(removed)", |role| &role.name))
    }

    /// Whether its tasks are given `HEDDLE_PEERS`.
    pub fn has_peers(&self) -> bool {
        let fixed = self.roles.iter().filter(|role| role.kind() != JobKind::System);
        fixed.map(|role| u64::from(role.tasks)).sum::<u64>() <= PEER_LIMIT.into()
    }

    /// How each of its roles is started, and its master if that is a custom one.
    pub fn launches(&self) -> impl Iterator<Item = &Launch> {
        let master = self.master.iter().flat_map(|master| &master.launch);
        self.roles.iter().flat_map(|role| &role.launch).chain(master)
    }

    /// The uploaded packages that the job needs.
    pub fn packages(&self) -> impl Iterator<Item = &str> {
        let resources = self.launches().flat_map(|launch| &launch.resources);
        let uploaded = resources.filter(|resource| resource.url.is_empty()).map(|resource| &*resource.digest);
        uploaded.chain(self.roles.iter().map(|role| &*role.inputs).filter(|inputs| !inputs.is_empty()))
    }
}

/// Comes before every other check, and so bounds their work.
pub(crate) fn check_size<'a>(
    message: &impl Message,
    launches: impl IntoIterator<Item = &'a Launch>,
) -> Result<(), Invalid> {
    let size = Size(message.encoded_len() as u64);
    if size <= SIZE_LIMIT {
        return Ok(());
    }
    let in_env: usize = launches.into_iter().flat_map(|launch| &launch.env).map(Message::encoded_len).sum();
    let key = if in_env as u64 > size.0 / 2 { "env" } else { "command" };
    let hint = "hint: pass long lists with `each_line` or `files`";
    Err(Invalid::new(
        key,
        format!("and the rest of the job take {size}, over the limit of {SIZE_LIMIT}\n{hint}"),
    ))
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

impl RolloutState {
    /// Whether tasks are still being replaced.
    pub fn is_under_way(self) -> bool {
        matches!(self, Self::Updating | Self::RollingBack)
    }
}

impl action::State {
    /// Whether the action has ended.
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Accepted | Self::InProgress)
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
