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
            state(job),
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
        ("state", Some(state(job))),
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
        let note =
            task.waiting.as_ref().map_or_else(|| task.message.clone(), |what| format!("waiting for {what}"));
        [
            text(task.index),
            if task.paused { text("paused") } else { text(task.state) },
            maybe(task.node.as_ref()),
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
            maybe(task.exit_code),
            maybe(task.reason),
            maybe(task.input.as_ref()),
            text(note),
        ]
    });
    let header = [
        "TASK",
        "STATE",
        "NODE",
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
            text(notes.join("; ")),
        ]
    });
    table(["NAME", "STATE", "CPUS", "MEMORY", "GPUS", "CONTAINERS", "ENFORCEMENT", "ADDRESS", "NOTE"], rows)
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
