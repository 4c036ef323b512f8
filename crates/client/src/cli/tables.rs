//! Jobs, tasks and nodes as people read them. The columns have no borders, to suit `grep` and `awk`.

use std::{fmt::Display, iter, time::Duration};

use comfy_table::{Table, presets};
use heddle_protocol::units::{Size, format_duration};
use jiff::Timestamp;

use super::terminal::inert;
use crate::{
    ActionStatus, Counts, ExitReason, JobState, JobStatus, Kind, Metrics, NodeState, NodeStatus, RoleStatus,
    RolloutState, StateFolder, TaskId, TaskState, TaskStatus,
};

/// The most actions that `status` shows. `--json` has more.
const RECENT_ACTIONS: usize = 5;
const METRICS_PER_LINE: usize = 3;

pub fn jobs(jobs: &[JobStatus]) -> String {
    let rows = jobs.iter().map(|job| {
        let Counts { running, succeeded, .. } = job.counts;
        let tasks = match job.kind {
            // The tasks of its service roles had nothing to finish.
            Kind::Batch if job.state == JobState::Succeeded => format!("{succeeded}/{succeeded} done"),
            Kind::Batch => format!("{succeeded}/{} done", job.counts.total()),
            _ => format!("{running}/{} up", job.counts.total()),
        };
        let unsettled = job.rollout.state != RolloutState::Complete && !job.state.is_final();
        let rollout = unsettled.then(|| format!("version {}", version_and_failure(job)));
        let notes = [maybe(rollout), text(&job.diagnostics)].into_iter().filter(|note| !note.is_empty());
        [
            text(job.id),
            text(&job.name),
            text(&job.user),
            state(job),
            tasks,
            age(job.submitted_at),
            Vec::from_iter(notes).join("; "),
        ]
    });
    table(["ID", "NAME", "USER", "STATE", "TASKS", "AGE", "NOTE"], rows)
}

pub fn job(job: &JobStatus) -> String {
    let took = job.finished_at.map(|finished| format!(", took {}", span(job.submitted_at, finished)));
    let master = job.master.as_ref().map(|master| {
        let pid = master.pid.map(|pid| format!(", pid {pid}")).unwrap_or_default();
        format!("attempt {} on {}{pid}", master.attempt, master.node)
    });
    // A plain batch job has no more to it than its tasks.
    let detailed = job.kind != Kind::Batch || job.roles.len() > 1;
    let roles = job.roles.iter().map(|role| match role.kind == Kind::Batch || job.state.is_final() {
        // It is not meant to be ready.
        true => format!(
            "{} ({}): {} task{}",
            role.name,
            role.kind,
            role.tasks,
            if role.tasks == 1 { "" } else { "s" }
        ),
        false => format!("{} ({}): {}", role.name, role.kind, role_readiness(role)),
    });
    let mut actions: Vec<_> = job.actions.iter().collect();
    actions.sort_by_key(|action| std::cmp::Reverse(action.id));
    let facts = [
        ("job", Some(format!("{} ({}), a {} job of {}", job.name, job.id, job.kind, job.user))),
        ("state", Some(state(job))),
        ("version", detailed.then(|| version_and_failure(job))),
        ("submitted", Some(format!("{} ago{}", age(job.submitted_at), took.unwrap_or_default()))),
        ("tasks", Some(counts(job))),
        ("roles", detailed.then(|| lines(roles))),
        ("master", master),
        ("actions", Some(lines(actions.into_iter().take(RECENT_ACTIONS).map(|it| action(job, it))))),
        ("metrics", job.metrics.as_ref().filter(|_| detailed).map(metrics)),
        ("note", Some(job.diagnostics.clone())),
    ];
    lines(facts.into_iter().filter_map(|(name, fact)| {
        let fact = inert(&fact.filter(|fact| !fact.is_empty())?);
        Some(format!("{name:<11}{}", fact.replace('\n', "\n           ")))
    }))
}

/// "version 2, updating; 2/3 ready, 1 outdated".
pub fn readiness(job: &JobStatus) -> String {
    let named = |role: &RoleStatus| match job.roles.len() {
        1 => role_readiness(role),
        _ => format!("{} {}", role.name, role_readiness(role)),
    };
    let version = format!("version {}", version(job));
    Vec::from_iter(iter::once(version).chain(job.roles.iter().map(named))).join("; ")
}

/// Each standby has a row, under its task's.
pub fn tasks(job: &JobStatus, tasks: &[TaskStatus]) -> String {
    let copies = || tasks.iter().flat_map(|task| iter::once(task).chain(&task.standby_tasks));
    let runs = |task: &TaskStatus| task.state == TaskState::Running;
    let any_unready = copies().any(|task| runs(task) && !task.ready);
    let rows = copies().map(|task| {
        let dismissed = task.state == TaskState::Killed && job.state == JobState::Succeeded;
        let stopped = dismissed && task.reason.is_none_or(|reason| reason == ExitReason::Killed);
        let note = match &task.waiting {
            _ if stopped => "no longer needed".to_owned(),
            Some(what) => format!("waiting for {what}"),
            None => task.message.clone(),
        };
        let state = match task.state {
            _ if dismissed => text("stopped"),
            _ if task.paused => text("paused"),
            state => text(state),
        };
        [
            text(job.label(task.id)),
            state,
            maybe((any_unready && runs(task)).then_some(if task.ready { "ready" } else { "unready" })),
            maybe(task.node.as_ref()),
            maybe(task.state_node.as_ref()),
            maybe(task.container.as_ref()),
            maybe(task.pid),
            text(task.restarts),
            maybe(
                task.usage
                    .map(|usage| format!("{:.1}MiB", usage.memory_bytes as f64 / Size::mib(1).0 as f64)),
            ),
            maybe(task.usage.map(|usage| format!("{:.1}s", usage.cpu_seconds))),
            maybe(task.usage.map(|usage| usage.processes)),
            list(task.ports.iter().map(|(name, port)| format!("{name}={port}"))),
            list(task.gpus.iter().map(u32::to_string)),
            maybe(task.exit_code.filter(|_| !stopped)),
            maybe(task.reason.filter(|_| !stopped)),
            maybe(task.input.as_ref()),
            text(note),
        ]
    });
    let header = [
        "TASK",
        "STATE",
        "HEALTH",
        "NODE",
        "STATE-NODE",
        "CONTAINER",
        "PID",
        "RESTARTS",
        "MEMORY",
        "CPU",
        "PROCS",
        "PORTS",
        "GPUS",
        "EXIT",
        "REASON",
        "INPUT",
        "NOTE",
    ];
    table(header, rows)
}

pub fn nodes(nodes: &[NodeStatus]) -> String {
    let rows = nodes.iter().map(|node| {
        let away = (node.state != NodeState::Lost && !node.connected).then(|| "not connected".to_owned());
        let only_user = node.only_user.as_ref().map(|user| format!("only for {user}"));
        let notes: Vec<_> = [away, only_user, node.problem.clone()].into_iter().flatten().collect();
        [
            text(&node.name),
            text(node.state),
            format!("{}/{}", node.cpus_used, node.cpus),
            format!("{}/{}", Size(node.memory_bytes_used), Size(node.memory_bytes)),
            maybe((node.gpus > 0).then(|| format!("{}/{}", node.gpus_used, node.gpus))),
            text(node.containers),
            node.enforcement.map_or_else(|| text("unknown"), text),
            text(&node.address),
            maybe(node.rack.as_ref()),
            list(node.labels.iter().map(|(name, value)| format!("{name}={value}"))),
            text(notes.join("; ")),
        ]
    });
    table(
        [
            "NAME",
            "STATE",
            "CPUS",
            "MEMORY",
            "GPUS",
            "CONTAINERS",
            "ENFORCEMENT",
            "ADDRESS",
            "RACK",
            "LABELS",
            "NOTE",
        ],
        rows,
    )
}

pub fn state_folders(folders: &[StateFolder]) -> String {
    let rows = folders.iter().map(|folder| {
        let holder = match (folder.set_aside, folder.standby) {
            (true, _) => "set-aside".to_owned(),
            (false, Some(standby)) => format!("standby-{standby}"),
            (false, None) => "task".to_owned(),
        };
        let notes = [
            (folder.in_use, "in use"),
            (folder.missing, "missing"),
            (folder.unreachable, "its node did not answer"),
        ];
        [
            text(&folder.role),
            text(folder.index),
            text(&folder.node),
            holder,
            maybe(folder.bytes.map(Size)),
            maybe(folder.path.as_ref()),
            maybe(notes.into_iter().find_map(|(holds, note)| holds.then_some(note))),
        ]
    });
    table(["ROLE", "TASK", "NODE", "HOLDER", "SIZE", "PATH", "NOTE"], rows)
}

/// "3 running, 1 failed".
pub fn counts(job: &JobStatus) -> String {
    let Counts { pending, running, succeeded, failed, killed } = job.counts;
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

fn version(job: &JobStatus) -> String {
    let progress = match job.rollout.state {
        RolloutState::Complete => "",
        RolloutState::Updating => ", updating",
        RolloutState::RollingBack => ", rolling back",
        RolloutState::RolledBack => ", rolled back",
    };
    format!("{}{progress}", job.version)
}

fn version_and_failure(job: &JobStatus) -> String {
    let failure = job.rollout.failure.as_ref().map(|failure| format!(": {failure}")).unwrap_or_default();
    format!("{}{failure}", version(job))
}

fn role_readiness(role: &RoleStatus) -> String {
    let outdated = if role.outdated > 0 { format!(", {} outdated", role.outdated) } else { String::new() };
    format!("{}/{} ready{outdated}", role.ready, role.tasks)
}

/// "3: move task 2 to n1, 5s ago, failed: …".
fn action(job: &JobStatus, action: &ActionStatus) -> String {
    let subject = match (&action.role, action.index) {
        (Some(role), Some(index)) => TaskId::new(0, index).with_copy(action.standby.unwrap_or(0)).name(role),
        (Some(role), None) => format!("role {role}"),
        (None, _) => job.name.clone(),
    };
    let to = action.to.as_ref().map(|to| format!(" to {to}")).unwrap_or_default();
    let (ActionStatus { id, kind, state, message, .. }, age) = (action, age(action.submitted_at));
    text(format!("{id}: {kind} {subject}{to}, {age} ago, {state}: {message}").trim_end_matches([':', ' ']))
}

/// A counter that is still zero is left out.
fn metrics(metrics: &Metrics) -> String {
    let notable = metrics.iter().filter(|&(name, value)| value != 0.0 || name == "job-healthy");
    let pairs: Vec<_> =
        notable.map(|(name, value)| format!("{name}={}", (value * 1000.0).round() / 1000.0)).collect();
    lines(pairs.chunks(METRICS_PER_LINE).map(|pairs| pairs.join("  ")))
}

fn lines(lines: impl Iterator<Item = String>) -> String {
    Vec::from_iter(lines).join("\n")
}

/// A column that is empty in every row is left out. The last is for notes; in any other, a gap is a dash.
fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let (rows, notes) = (Vec::from_iter(rows), N - 1);
    let is_shown = |&column: &usize| {
        rows.iter().any(|row| !row[column].is_empty()) || (rows.is_empty() && column != notes)
    };
    let columns: Vec<_> = (0..N).filter(is_shown).collect();
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(columns.iter().map(|&column| header[column]));
    for row in &rows {
        table.add_row(columns.iter().map(|&column| match &*row[column] {
            "" if column != notes => "-",
            cell => cell,
        }));
    }
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

/// A cell holds one line, so a hint is left for `status` to show.
fn text(value: impl Display) -> String {
    inert(value.to_string().lines().next().unwrap_or_default())
}

fn maybe(value: Option<impl Display>) -> String {
    value.map(text).unwrap_or_default()
}

fn list(items: impl Iterator<Item = String>) -> String {
    text(Vec::from_iter(items).join(","))
}

fn state(job: &JobStatus) -> String {
    if job.paused && !job.state.is_final() { text("paused") } else { text(job.state) }
}

fn age(since: Timestamp) -> String {
    match Timestamp::now().duration_since(since).as_secs().max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

fn span(from: Timestamp, to: Timestamp) -> String {
    format_duration(match to.duration_since(from).as_millis().max(0) as u64 {
        millis @ ..10_000 => Duration::from_millis(millis),
        millis => Duration::from_secs(millis / 1000),
    })
}
