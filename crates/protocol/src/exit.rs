//! Making, recording and describing the ends of containers.

use std::fmt;

use nix::sys::signal::Signal;

use crate::{
    ContainerId, TaskId,
    wire::{ContainerStatus, Exit, ExitReason, Hold, JobSpec, Run, TaskRecord},
};

/// Cuts a message for people down to a length that is safe to store and list by the thousand.
pub fn clip(message: &mut String) {
    const LIMIT: usize = 1000;
    if message.len() > LIMIT {
        message.truncate(message.floor_char_boundary(LIMIT - '…'.len_utf8()));
        message.push('…');
    }
}

impl ExitReason {
    /// Whether the container was ended on purpose, through no fault of its own or its node's.
    pub fn is_ordered(self) -> bool {
        matches!(self, Self::Killed | Self::Preempted | Self::Drained | Self::Unused)
    }

    /// As logs and metrics have it: `out_of_memory`.
    pub fn word(self) -> String {
        self.as_str_name().trim_start_matches("EXIT_REASON_").to_lowercase()
    }
}

impl Exit {
    /// An exit with no code.
    pub fn because(reason: ExitReason, message: impl Into<String>) -> Self {
        let mut message = message.into();
        clip(&mut message);
        Self { reason: reason.into(), code: None, message }
    }

    /// A process that exited by itself.
    pub fn with_code(code: i32) -> Self {
        Self { code: Some(code), ..Self::because(ExitReason::Exited, "") }
    }

    /// A process that a signal ended.
    pub fn by_signal(signal: i32) -> Self {
        let name = Signal::try_from(signal).map_or_else(|_| format!("signal {signal}"), |s| s.to_string());
        Self { code: Some(128 + signal), ..Self::because(ExitReason::Signaled, name) }
    }

    /// Whether the process exited by itself with 0.
    pub fn is_success(&self) -> bool {
        self.reason() == ExitReason::Exited && self.code == Some(0)
    }
}

/// Completes a sentence that starts with what ended: "task 3 …".
impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self.reason() {
            ExitReason::Exited => &format!("exited with code {}", self.code()),
            ExitReason::Signaled => return write!(f, "was ended by {}", self.message),
            ExitReason::Killed => "was killed",
            ExitReason::LaunchFailed | ExitReason::NodeFault | ExitReason::StateMissing => "could not start",
            ExitReason::NodeLost => "was lost with its node",
            ExitReason::OutOfMemory => "ran out of memory",
            ExitReason::TimeLimit | ExitReason::Unhealthy => "was stopped",
            ExitReason::Preempted => "was preempted",
            ExitReason::Drained => "was stopped by a drain",
            ExitReason::Unused => "never started",
            ExitReason::ExitUnknown | ExitReason::Unspecified => "ended in an unknown way",
        };
        if self.message.is_empty() { f.write_str(what) } else { write!(f, "{what}: {}", self.message) }
    }
}

impl ContainerStatus {
    /// Whether the container is not, or ended before it became, a run of its task.
    pub fn is_held(&self) -> bool {
        self.details.as_ref().is_some_and(|details| details.hold() != Hold::None)
    }
}

impl TaskRecord {
    /// Whether the record was made before this container of its task ended.
    pub fn is_before(&self, container: ContainerId) -> bool {
        self.last.as_ref().is_none_or(|last| last.container < container.0)
    }

    /// Notes the end of a container. What that means for the task is for the caller to decide.
    pub fn note_exit(&mut self, container: ContainerId, node: &str, exit: Exit) {
        self.restarts = self.restarts.saturating_add(self.last.is_some().into());
        self.previous = self.last.replace(Run { container: container.0, node: node.to_owned() });
        self.exit = Some(exit);
    }

    /// Says how the task last ended: "task 3 on n1 exited with code 2".
    pub fn describe(&self, spec: &JobSpec) -> String {
        let input = if self.input.is_empty() { String::new() } else { format!(" ({})", self.input) };
        let place = self.last.as_ref().map(|last| format!(" on {}", last.node)).unwrap_or_default();
        let exit = self.exit.as_ref().map(|exit| format!(" {exit}")).unwrap_or_default();
        format!("{}{input}{place}{exit}", spec.name_of(TaskId(self.task)))
    }
}
