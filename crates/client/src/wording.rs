//! The words for what the cluster says, shared by the command line and the web UI. They hold users' text as it is.

use std::time::Duration;

pub use heddle_protocol::units::plural;
use heddle_protocol::{
    Time,
    units::{Size, format_duration},
    wire,
};
use jiff::Timestamp;

use crate::{
    ActionStatus, Amounts, Counts, ExitReason, JobState, JobStatus, Kind, NodeState, NodeStatus, Portion,
    QueueStatus, RoleStatus, RolloutState, TaskId, TaskState, TaskStatus, Timetable,
};

/// "5m", with one unit.
pub fn roughly(from: Timestamp, to: Timestamp) -> String {
    match to.duration_since(from).as_secs().max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

/// "1m 30s".
pub fn span(from: Timestamp, to: Timestamp) -> String {
    format_duration(match to.duration_since(from).as_millis().max(0) as u64 {
        millis @ ..10_000 => Duration::from_millis(millis),
        millis => Duration::from_secs(millis / 1000),
    })
}

/// "cpus=2,memory=1GiB". What is zero is left out.
pub fn amounts(Amounts { cpus, memory_bytes, gpus }: Amounts) -> String {
    let some = |amount| (amount > 0).then_some(amount);
    given_amounts((cpus > 0.0).then_some(cpus), some(memory_bytes), some(gpus))
}

/// "25%", or amounts: as it was given.
pub fn portion(Portion { percent, cpus, memory_bytes, gpus }: Portion) -> String {
    percent.map_or_else(|| given_amounts(cpus, memory_bytes, gpus), |percent| format!("{percent}%"))
}

fn given_amounts(cpus: Option<f64>, memory_bytes: Option<u64>, gpus: Option<u64>) -> String {
    let pairs = [
        cpus.map(|cpus| format!("cpus={cpus}")),
        memory_bytes.map(|bytes| format!("memory={}", Size(bytes))),
        gpus.map(|gpus| format!("gpus={gpus}")),
    ];
    Vec::from_iter(pairs.into_iter().flatten()).join(",")
}

/// Who may use a queue, and how.
pub fn queue_notes(queue: &QueueStatus) -> String {
    let users = (!queue.users.is_empty()).then(|| format!("only for {}", queue.users.join(",")));
    let priority = queue.max_priority.map(|most| format!("priority up to {most}"));
    Vec::from_iter(users.into_iter().chain(priority)).join("; ")
}

/// What a node's state does not say, its drain aside.
pub fn node_notes(node: &NodeStatus) -> impl Iterator<Item = String> {
    let away = (node.state != NodeState::Lost && !node.connected).then(|| "not connected".to_owned());
    let only_user = node.only_user.as_ref().map(|user| format!("only for {user}"));
    [away, only_user, node.problem.clone()].into_iter().flatten()
}

/// Its state, or "paused".
pub fn job_state(job: &JobStatus) -> String {
    if job.paused && !job.state.is_final() { "paused".to_owned() } else { job.state.to_string() }
}

/// "batch job", or "YARN application".
pub fn job_kind(job: &JobStatus) -> String {
    if job.application.is_some() { "YARN application".to_owned() } else { format!("{} job", job.kind) }
}

/// "3/8 done", "2/2 up" or, for an application, which has no set number of tasks, "2 running".
pub fn progress(job: &JobStatus) -> String {
    let Counts { running, succeeded, .. } = job.counts;
    match job.kind {
        _ if job.schedule.is_some() => String::new(),
        _ if job.application.is_some() && job.state.is_final() => format!("{} ran", job.counts.total()),
        _ if job.application.is_some() => format!("{running} running"),
        // The tasks of its service roles had nothing to finish.
        Kind::Batch if job.state == JobState::Succeeded => format!("{succeeded}/{succeeded} done"),
        Kind::Batch => format!("{succeeded}/{} done", job.counts.total()),
        _ => format!("{running}/{} up", job.counts.total()),
    }
}

/// "3 running, 1 failed".
pub fn counts(job: &JobStatus) -> String {
    let Counts { pending, running, succeeded, failed, killed } = job.counts;
    if job.application.is_some() && job.counts.total() == 0 {
        return if job.state.is_final() { "no tasks" } else { "no tasks yet" }.to_owned();
    }
    let states = [
        (running, "running"),
        (pending, "pending"),
        (succeeded, "succeeded"),
        (failed, "failed"),
        (killed, if job.state == JobState::Succeeded { "stopped" } else { "killed" }),
    ];
    let present =
        states.into_iter().filter(|(count, _)| *count > 0).map(|(count, state)| format!("{count} {state}"));
    present.collect::<Vec<_>>().join(", ")
}

/// "2, updating".
pub fn version(job: &JobStatus) -> String {
    let progress = match job.rollout.state {
        RolloutState::Complete => "",
        RolloutState::Updating => ", updating",
        RolloutState::RollingBack => ", rolling back",
        RolloutState::RolledBack => ", rolled back",
    };
    format!("{}{progress}", job.version)
}

/// "2, rolled back: task 0 exited with code 1".
pub fn version_and_failure(job: &JobStatus) -> String {
    let failure = job.rollout.failure.as_ref().map(|failure| format!(": {failure}")).unwrap_or_default();
    format!("{}{failure}", version(job))
}

/// "version 2, updating", unless the job has ended or runs the version that it was last given.
pub fn rollout_note(job: &JobStatus) -> Option<String> {
    let unsettled = job.rollout.state != RolloutState::Complete && !job.state.is_final();
    unsettled.then(|| format!("version {}", version_and_failure(job)))
}

/// "2/3 ready, 1 outdated".
pub fn role_readiness(role: &RoleStatus) -> String {
    let outdated = if role.outdated > 0 { format!(", {} outdated", role.outdated) } else { String::new() };
    format!("{}/{} ready{outdated}", role.ready, role.tasks)
}

/// Its readiness or, if it is not meant to be ready, "3 tasks".
pub fn role_standing(job: &JobStatus, role: &RoleStatus) -> String {
    if role.kind == Kind::Batch || job.state.is_final() {
        plural(role.tasks, "task")
    } else {
        role_readiness(role)
    }
}

/// "next run at 2027-03-14 03:00:00 EDT, in 5h".
pub fn next_run(job: &JobStatus, timetable: &Timetable) -> String {
    let Some(next) = timetable.next_run_at else {
        let can_resume = job.paused && !job.state.is_final();
        return if can_resume { "no runs until it is resumed" } else { "no more runs" }.to_owned();
    };
    let schedule = wire::Schedule { cron: timetable.cron.clone(), time_zone: timetable.time_zone.clone() };
    let local = schedule.show(Time(next.as_microsecond().cast_unsigned()));
    format!("next run at {local}, in {}", roughly(Timestamp::now(), next))
}

/// "move task 2 to n1".
pub fn action(job: &JobStatus, action: &ActionStatus) -> String {
    let subject = match (&action.role, action.index) {
        (Some(role), Some(index)) => TaskId::new(0, index).with_copy(action.standby.unwrap_or(0)).name(role),
        (Some(role), None) => format!("role {role}"),
        (None, _) => job.name.clone(),
    };
    let to = action.to.as_ref().map(|to| format!(" to {to}")).unwrap_or_default();
    format!("{} {subject}{to}", action.kind)
}

/// Its state, or a word that says more, such as "paused".
pub fn task_state(job: &JobStatus, task: &TaskStatus) -> String {
    match task.state {
        TaskState::Killed if job.state == JobState::Succeeded => "stopped".to_owned(),
        _ if task.paused => "paused".to_owned(),
        _ if task.yielding => "yielding".to_owned(),
        _ if task.opportunistic && task.waiting.is_some() => "queued".to_owned(),
        state => state.to_string(),
    }
}

/// Whether a task was stopped only because its job had succeeded, so that its exit says nothing.
pub fn was_dismissed(job: &JobStatus, task: &TaskStatus) -> bool {
    (task.state, job.state) == (TaskState::Killed, JobState::Succeeded)
        && task.reason.is_none_or(|reason| reason == ExitReason::Killed)
}

/// What a task waits for, or more about how it last ended.
pub fn task_note(job: &JobStatus, task: &TaskStatus) -> String {
    match &task.waiting {
        _ if was_dismissed(job, task) => "no longer needed".to_owned(),
        Some(what) => format!("waiting for {what}"),
        None => task.message.clone(),
    }
}
