//! Jobs, tasks and nodes as people read them. The columns have no borders, to suit `grep` and `awk`.

use std::{fmt::Display, time::Duration};

use comfy_table::{Table, presets};
use heddle_protocol::units::{Size, format_duration};
use jiff::Timestamp;

use super::terminal::inert;
use crate::{Counts, JobStatus, Kind, NodeState, NodeStatus, TaskStatus};

pub fn jobs(jobs: &[JobStatus]) -> String {
    let rows = jobs.iter().map(|job| {
        let (number, word) = if job.kind == Kind::Service {
            (job.counts.running, "up")
        } else {
            (job.counts.succeeded, "done")
        };
        let tasks = format!("{number}/{} {word}", job.counts.total());
        [
            text(job.id),
            text(&job.name),
            text(&job.user),
            text(job.state),
            tasks,
            age(job.submitted_at),
            text(&job.diagnostics),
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
    let facts = [
        ("job", Some(format!("{} ({}), a {} job of {}", job.name, job.id, job.kind, job.user))),
        ("state", Some(job.state.to_string())),
        ("submitted", Some(format!("{} ago{}", age(job.submitted_at), took.unwrap_or_default()))),
        ("tasks", Some(counts(&job.counts))),
        ("master", master),
        ("note", Some(job.diagnostics.replace('\n', "\n           ")).filter(|note| !note.is_empty())),
    ];
    let lines = facts.into_iter().filter_map(|(name, fact)| Some(format!("{name:<11}{}", inert(&fact?))));
    lines.collect::<Vec<_>>().join("\n")
}

pub fn tasks(tasks: &[TaskStatus]) -> String {
    let rows = tasks.iter().map(|task| {
        let (node, pid, code) = (maybe(task.node.as_ref()), maybe(task.pid), maybe(task.exit_code));
        [
            text(task.index),
            text(task.state),
            node,
            pid,
            text(task.restarts),
            code,
            maybe(task.reason),
            text(&task.message),
        ]
    });
    table(["TASK", "STATE", "NODE", "PID", "RESTARTS", "EXIT", "REASON", "NOTE"], rows)
}

pub fn nodes(nodes: &[NodeStatus]) -> String {
    let rows = nodes.iter().map(|node| {
        let away = (node.state == NodeState::Running && !node.connected).then(|| "not connected".to_owned());
        let notes: Vec<_> =
            away.into_iter().chain(node.only_user.iter().map(|user| format!("only for {user}"))).collect();
        let cpus = format!("{}/{}", node.cpus_used, node.cpus);
        let memory = format!("{}/{}", Size(node.memory_bytes_used), Size(node.memory_bytes));
        [
            text(&node.name),
            text(node.state),
            cpus,
            memory,
            text(node.containers),
            text(&node.address),
            text(notes.join("; ")),
        ]
    });
    table(["NAME", "STATE", "CPUS", "MEMORY", "CONTAINERS", "ADDRESS", "NOTE"], rows)
}

/// "3 running, 1 failed".
pub fn counts(counts: &Counts) -> String {
    let Counts { pending, running, succeeded, failed, killed } = *counts;
    let states = [
        (running, "running"),
        (pending, "pending"),
        (succeeded, "succeeded"),
        (failed, "failed"),
        (killed, "killed"),
    ];
    let present =
        states.into_iter().filter(|(count, _)| *count > 0).map(|(count, state)| format!("{count} {state}"));
    present.collect::<Vec<_>>().join(", ")
}

/// The last column is for notes, and is left out if there are none.
fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = rows.collect();
    let columns = if rows.iter().all(|row| row[N - 1].is_empty()) { N - 1 } else { N };
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .set_header(&header[..columns])
        .add_rows(rows.iter().map(|row| &row[..columns]));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

/// A cell holds one line, so a hint is left for `status` to show.
fn text(value: impl Display) -> String {
    inert(value.to_string().lines().next().unwrap_or_default())
}

fn maybe(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".to_owned(), text)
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
