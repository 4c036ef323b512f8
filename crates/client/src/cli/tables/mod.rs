//! What the cluster says, as people read it. The columns have no borders, to suit `grep` and `awk`.

mod jobs;
mod managers;
mod nodes;
mod queues;
mod tasks;

use std::{fmt::Display, time::Duration};

use comfy_table::{Table, presets};
use heddle_protocol::units::{Size, format_duration};
use jiff::Timestamp;

pub use self::{jobs::*, managers::*, nodes::*, queues::*, tasks::*};
use super::terminal::inert;
use crate::Amounts;

/// "1 task", "2 tasks".
pub fn plural(count: u32, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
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

/// "cpus=2,memory=1GiB". What is zero is left out.
fn amounts(Amounts { cpus, memory_bytes, gpus }: Amounts) -> String {
    let some = |amount| (amount > 0).then_some(amount);
    given_amounts((cpus > 0.0).then_some(cpus), some(memory_bytes), some(gpus))
}

fn given_amounts(cpus: Option<f64>, memory_bytes: Option<u64>, gpus: Option<u64>) -> String {
    let pairs = [
        cpus.map(|cpus| format!("cpus={cpus}")),
        memory_bytes.map(|bytes| format!("memory={}", Size(bytes))),
        gpus.map(|gpus| format!("gpus={gpus}")),
    ];
    list(pairs.into_iter().flatten())
}

fn age(since: Timestamp) -> String {
    roughly(since, Timestamp::now())
}

fn roughly(from: Timestamp, to: Timestamp) -> String {
    match to.duration_since(from).as_secs().max(0) {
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
