//! The cluster in a few lines.

use heddle_protocol::units::Size;
use jiff::Timestamp;
use ratatui::{
    style::{Color, Stylize},
    text::{Line, Span},
};

use super::listing::colour_of;
use crate::{Concern, JobCounts, NodeCounts, Overview, cli::tables::text as one_line, wording::roughly};

/// How much of one resource is reserved.
pub struct Meter {
    pub name: &'static str,
    pub ratio: f64,
    pub label: String,
}

pub fn meters(Overview { capacity, used, .. }: &Overview) -> impl Iterator<Item = Meter> {
    let meter = |name, used: f64, all: f64, show: fn(f64) -> String| {
        let ratio = ratio(used, all);
        Meter { name, ratio, label: format!("{}/{} {:.0}%", show(used), show(all), ratio * 100.0) }
    };
    let gpus = meter("GPUs", used.gpus as f64, capacity.gpus as f64, |count| count.to_string());
    [
        meter("CPUs", used.cpus, capacity.cpus, |count| count.to_string()),
        meter("Memory", used.memory_bytes as f64, capacity.memory_bytes as f64, |bytes| memory(bytes as u64)),
    ]
    .into_iter()
    .chain((capacity.gpus > 0).then_some(gpus))
}

pub fn counts(overview: &Overview) -> [Line<'static>; 3] {
    let NodeCounts { running, unhealthy, draining, decommissioned, lost } = overview.nodes;
    let nodes = [
        (running, "running"),
        (lost, "lost"),
        (unhealthy, "unhealthy"),
        (draining, "draining"),
        (decommissioned, "decommissioned"),
    ];
    let JobCounts { pending, running, succeeded, failed, killed } = overview.jobs;
    let jobs = [
        (running, "running"),
        (pending, "pending"),
        (failed, "failed"),
        (succeeded, "succeeded"),
        (killed, "killed"),
    ];
    let wide = |(count, state): (u32, _)| (u64::from(count), state);
    [
        by_state("Nodes", &nodes.map(wide)),
        by_state("Jobs", &jobs.map(wide)),
        by_state("Tasks", &[(overview.tasks_running, "running"), (overview.tasks_waiting, "pending")]),
    ]
}

/// "! n2 is lost (5m ago)". The mark says without colour what is severe.
pub fn concern(concern: &Concern) -> Line<'static> {
    let mark = if concern.kind.is_severe() { "! " } else { "- " };
    let age = concern.since.map(|since| format!(" ({} ago)", roughly(since, Timestamp::now())));
    let more = (concern.more > 0).then(|| format!(", and {} more like it", concern.more));
    Line::from(vec![
        format!("{mark}{}", one_line(&concern.subject)).fg(colour_of_concern(concern)).bold(),
        format!(" {}", one_line(&concern.message)).into(),
        String::from_iter(age.into_iter().chain(more)).dim(),
    ])
}

pub fn colour_of_concern(concern: &Concern) -> Color {
    if concern.kind.is_severe() { Color::Red } else { Color::Yellow }
}

/// From 0 to 1.
pub fn ratio(used: f64, all: f64) -> f64 {
    if all > 0.0 { (used / all).clamp(0.0, 1.0) } else { 0.0 }
}

/// "1.5GiB". Unlike a [`Size`], it is rounded.
pub fn memory(bytes: u64) -> String {
    let mib = bytes as f64 / Size::mib(1).0 as f64;
    let (amount, unit) = match mib {
        ..1024.0 => (mib.round(), "MiB"),
        ..1_048_576.0 => (mib / 1024.0, "GiB"),
        _ => (mib / 1_048_576.0, "TiB"),
    };
    format!("{}{unit}", (amount * 10.0).round() / 10.0)
}

/// The first state is shown even if nothing is in it.
fn by_state(name: &str, counts: &[(u64, &str)]) -> Line<'static> {
    let mut line = Line::from(format!("{name:<8}").bold());
    for (at, (count, state)) in counts.iter().enumerate().filter(|&(at, (count, _))| at == 0 || *count > 0) {
        line.push_span(if at == 0 { "" } else { ", " });
        line.push_span(Span::styled(format!("{count} {state}"), colour_of(state)));
    }
    line
}
