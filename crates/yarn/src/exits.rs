//! How a container ended, as YARN says it. Applications decide by these numbers whom to blame.

use heddle_protocol::wire::{ApplicationId, Exit, ExitReason};

/// The application gave it back, or it was lost with its node.
pub const ABORTED: i32 = -100;
const DISKS_FAILED: i32 = -101;
const PREEMPTED: i32 = -102;
const OVER_MEMORY: i32 = -104;
const KILLED_BY_MASTER: i32 = -105;
const KILLED_BY_MANAGER: i32 = -106;
/// It has not ended, or it never had a process.
pub const INVALID: i32 = -1000;
/// What Hadoop's node manager gives a process that it can no longer find.
const LOST: i32 = 154;

pub fn status(exit: &Exit) -> i32 {
    match exit.reason() {
        ExitReason::Exited | ExitReason::Signaled => exit.code.unwrap_or(LOST),
        ExitReason::Killed => KILLED_BY_MASTER,
        ExitReason::NodeLost | ExitReason::Drained | ExitReason::Unused => ABORTED,
        ExitReason::NodeFault => DISKS_FAILED,
        ExitReason::Preempted => PREEMPTED,
        ExitReason::OutOfMemory => OVER_MEMORY,
        ExitReason::TimeLimit | ExitReason::Unhealthy => KILLED_BY_MANAGER,
        ExitReason::LaunchFailed | ExitReason::StateMissing => INVALID,
        ExitReason::ExitUnknown | ExitReason::Unspecified => LOST,
    }
}

/// Hadoop's end with the container's last words, so ours say where those are.
pub fn diagnostics(exit: &Exit, application: ApplicationId, task: Option<u32>) -> String {
    match task.filter(|_| exit.reason() == ExitReason::Exited) {
        _ if exit.is_success() => String::new(),
        Some(task) => {
            format!(
                "The container {exit}\nhint: `heddle logs {application} --task {task} --stderr` shows what it wrote"
            )
        }
        None => format!("The container {exit}"),
    }
}
