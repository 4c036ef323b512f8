//! What the cluster says, as people read it. The columns have no borders, to suit `grep` and `awk`.

mod jobs;
mod managers;
mod nodes;
mod queues;
mod tasks;
mod tokens;

use std::{fmt::Display, iter};

use jiff::Timestamp;
use unicode_width::UnicodeWidthStr;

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
    let width = |cell: &str| if cell.is_ascii() { cell.len() } else { cell.width() };
    let columns = Vec::from_iter((0..N).filter_map(|column| {
        let widest = rows.iter().map(|row| width(&row[column])).max();
        let is_shown = widest.map_or(column != notes, |widest| widest > 0);
        is_shown.then(|| (column, widest.unwrap_or(0).max(header[column].len())))
    }));
    let mut table = String::new();
    for row in iter::once(header).chain(rows.iter().map(|row| row.each_ref().map(String::as_str))) {
        table.extend((!table.is_empty()).then_some('\n'));
        let mut gap = 0;
        for &(column, widest) in
            columns.iter().filter(|&&(column, _)| column != notes || !row[notes].is_empty())
        {
            let cell = if row[column].is_empty() { "-" } else { row[column] };
            table.extend(iter::repeat_n(' ', gap));
            table.push_str(cell);
            gap = widest - width(cell) + 2;
        }
    }
    table
}

/// A cell holds one line, so a hint is left for `status` to show.
pub fn text(value: impl Display) -> String {
    let text = value.to_string();
    if text.contains(char::is_control) { inert(text.lines().next().unwrap_or_default()) } else { text }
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
