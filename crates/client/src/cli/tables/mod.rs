//! What the cluster says, as people read it. The columns have no borders, to suit `grep` and `awk`.

mod jobs;
mod managers;
mod nodes;
mod queues;
mod tasks;
mod tokens;

use std::fmt::Display;

use comfy_table::{Table, presets};
use jiff::Timestamp;

pub use self::{jobs::*, managers::*, nodes::*, queues::*, tasks::*, tokens::*};
use super::terminal::inert;
use crate::wording::{amounts, roughly};
pub use crate::wording::{counts, next_run, plural};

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

fn age(since: Timestamp) -> String {
    roughly(since, Timestamp::now())
}
