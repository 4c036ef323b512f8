//! What the cluster has said, as rows that can be sorted, filtered and opened.

use std::{cmp::Ordering, fmt::Display, iter};

use jiff::Timestamp;
use ratatui::{
    style::{Color, Stylize},
    text::{Line, Span},
};

use super::{
    reading::Content,
    summary::{colour_of_concern, memory, ratio},
    view::Place,
};
use crate::{
    Concern, ContainerStatus, JobStatus, NodeStatus, Overview, QueueStatus, Reason, TaskState, TaskStatus,
    cli::{
        tables::{self, text as one_line},
        terminal::inert,
    },
    wording,
};

/// How many characters a cell's bar has.
const BAR: usize = 6;

#[derive(Default)]
pub struct Listing {
    /// What is said above the rows.
    pub preface: Vec<Line<'static>>,
    /// What the rows are, in the plural.
    pub noun: &'static str,
    pub header: &'static [&'static str],
    pub rows: Vec<Row>,
    /// Whether the cluster has more.
    pub is_partial: bool,
}

pub struct Row {
    /// The first tells the row from the others.
    pub cells: Vec<Cell>,
    pub opens: Option<Place>,
}

pub struct Cell {
    /// It is one line, and inert.
    pub text: String,
    pub colour: Color,
    /// What it is sorted by, if not by its text.
    rank: Option<f64>,
}

impl Listing {
    pub fn of(overview: &Overview, content: &Content) -> Self {
        match content {
            Content::Jobs(page) => Self {
                noun: "jobs",
                header: &["ID", "NAME", "USER", "QUEUE", "STATE", "TASKS", "AGE", "NOTE"],
                rows: page.items.iter().map(job_row).collect(),
                is_partial: page.next.is_some(),
                preface: Vec::new(),
            },
            Content::Nodes(page) => Self {
                noun: "nodes",
                header: &["NAME", "STATE", "CPUS", "MEMORY", "GPUS", "CONTAINERS", "RACK", "NOTE"],
                rows: page.items.iter().map(node_row).collect(),
                is_partial: page.next.is_some(),
                preface: Vec::new(),
            },
            Content::Queues(queues) => Self {
                noun: "queues",
                header: &["QUEUE", "SHARE", "CPUS", "MEMORY", "GUARANTEED", "MAX", "WAITING", "JOBS", "NOTE"],
                rows: queues.queues.iter().map(queue_row).collect(),
                ..Self::default()
            },
            Content::Concerns => Self {
                noun: "concerns",
                header: &["SUBJECT", "AGE", "WHAT"],
                rows: overview.concerns.iter().map(concern_row).collect(),
                ..Self::default()
            },
            Content::Job { job, reasons, tasks } => {
                let copies = tasks.iter().flat_map(|task| iter::once(task).chain(&task.standby_tasks));
                Self {
                    preface: about_job(job, reasons),
                    noun: "tasks",
                    header: &["TASK", "STATE", "NODE", "PID", "RESTARTS", "EXIT", "REASON", "NOTE"],
                    rows: copies.map(|task| task_row(job, task)).collect(),
                    is_partial: tasks.len() < job.counts.total() as usize,
                }
            }
            Content::Node { node, containers } => Self {
                preface: about_node(node),
                noun: "containers",
                header: &["CONTAINER", "JOB", "NAME", "WHAT", "STATE", "CPUS", "MEMORY", "AGE", "PID"],
                rows: containers.items.iter().map(container_row).collect(),
                is_partial: containers.next.is_some(),
            },
            Content::Missing(why) => Self { preface: lines(why, Color::Red).collect(), ..Self::default() },
        }
    }

    /// A column that is empty in every row is left out.
    pub fn shows(&self, column: usize) -> bool {
        self.rows.is_empty() || self.rows.iter().any(|row| !row.cells[column].text.is_empty())
    }
}

impl Row {
    pub fn key(&self) -> &str {
        self.cells.first().map_or("", |cell| &cell.text)
    }

    /// Whether each word is in one of its cells, in any case.
    pub fn matches(&self, words: &str) -> bool {
        let has = |word: &str| self.cells.iter().any(|cell| cell.text.to_lowercase().contains(word));
        words.to_lowercase().split_whitespace().all(has)
    }
}

impl Cell {
    /// Texts are in the order of the alphabet, and numbers start with the largest.
    pub fn compare(&self, other: &Self) -> Ordering {
        let [own, theirs] = [self, other].map(|cell| cell.rank.unwrap_or(f64::MIN));
        theirs.total_cmp(&own).then_with(|| self.text.cmp(&other.text))
    }

    fn ranked(self, rank: f64) -> Self {
        Self { rank: Some(rank), ..self }
    }
}

/// Only the terminal's own colours, which suit its background.
pub fn colour_of(state: &str) -> Color {
    match state {
        "running" => Color::Green,
        "failed" | "lost" | "unhealthy" => Color::Red,
        "pending" | "draining" | "starting" | "stopping" | "queued" | "unready" => Color::Yellow,
        "paused" | "yielding" => Color::Cyan,
        _ => Color::Reset,
    }
}

pub fn colour_of_load(ratio: f64) -> Color {
    if ratio < 0.9 { Color::Green } else { Color::Yellow }
}

fn job_row(job: &JobStatus) -> Row {
    let cells = vec![
        text(job.id).ranked(job.id.0 as f64),
        text(&job.name),
        text(&job.user),
        text(&job.queue),
        state(wording::job_state(job)),
        text(wording::progress(job)).ranked(job.counts.total().into()),
        age(Some(job.submitted_at)),
        text(tables::job_notes(job)),
    ];
    Row { cells, opens: Some(Place::Job(job.id)) }
}

fn node_row(node: &NodeStatus) -> Row {
    let [cpus, memory, gpus] = loads(node);
    let (rack, notes) = (maybe(node.rack.as_ref()), text(node_notes(node).join("; ")));
    let cells =
        vec![text(&node.name), state(node.state), cpus, memory, gpus, number(node.containers), rack, notes];
    Row { cells, opens: Some(Place::Node(node.name.clone())) }
}

fn queue_row(queue: &QueueStatus) -> Row {
    let cells = vec![
        text(format!("{}{}", "  ".repeat(queue.name.matches('.').count()), queue.name)),
        load(queue.share_percent / 100.0, format!("{:.0}%", queue.share_percent)),
        number(queue.used.cpus),
        bytes(queue.used.memory_bytes),
        maybe(queue.guaranteed.map(wording::portion)),
        maybe(queue.max.map(wording::portion)),
        number(queue.waiting_containers as f64),
        number(queue.jobs),
        text(wording::queue_notes(queue)),
    ];

    Row { cells, opens: Some(Place::Jobs { queue: queue.name.clone() }) }
}

fn concern_row(concern: &Concern) -> Row {
    let more = if concern.more > 0 { format!(" (and {} more like it)", concern.more) } else { String::new() };
    let subject =
        concern.job.map_or_else(|| concern.subject.clone(), |job| format!("{} ({job})", concern.subject));
    let subject = Cell { colour: colour_of_concern(concern), ..text(subject) };
    let opens = concern.job.map(Place::Job).or_else(|| concern.node.clone().map(Place::Node));
    Row { cells: vec![subject, age(concern.since), text(format!("{}{more}", concern.message))], opens }
}

fn task_row(job: &JobStatus, task: &TaskStatus) -> Row {
    let has_exit = !wording::was_dismissed(job, task);
    let is_unready = task.state == TaskState::Running && !task.ready;
    let cells = vec![
        text(job.label(task.id)).ranked(-f64::from(task.id.active().0)),
        state(if is_unready { "unready".to_owned() } else { wording::task_state(job, task) }),
        maybe(task.node.as_ref()),
        maybe(task.pid),
        number(task.restarts),
        maybe(task.exit_code.filter(|_| has_exit)),
        maybe(task.reason.filter(|_| has_exit)),
        text(wording::task_note(job, task)),
    ];
    Row { cells, opens: task.node.clone().map(Place::Node) }
}

fn container_row(container: &ContainerStatus) -> Row {
    let cells = vec![
        text(&container.id),
        maybe(container.job).ranked(container.job.map_or(0.0, |job| job.0 as f64)),
        maybe(container.job.map(|_| format!("{}/{}", container.user, container.job_name))),
        text(&container.what),
        state(container.state),
        number(container.size.cpus),
        bytes(container.size.memory_bytes),
        age(container.since),
        maybe(container.pid),
    ];
    Row { cells, opens: container.job.map(Place::Job) }
}

fn about_job(job: &JobStatus, reasons: &[Reason]) -> Vec<Line<'static>> {
    let kind = wording::job_kind(job);
    let facts = format!(", a {kind} of {} in {}: {}", job.user, job.queue, wording::counts(job));
    let heading = Line::from(vec![
        one_line(format!("{} ({}) ", job.name, job.id)).bold(),
        span(state(wording::job_state(job))),
        one_line(facts.trim_end_matches([':', ' '])).into(),
    ]);
    let reasons = reasons.iter().flat_map(|Reason { cause, help }| {
        let hint = help.iter().map(|help| one_line(format!("hint: {help}")).dim().into());
        lines(cause, Color::Yellow).chain(hint)
    });
    iter::once(heading).chain(reasons).collect()
}

fn about_node(node: &NodeStatus) -> Vec<Line<'static>> {
    let rack = node.rack.iter().map(|rack| format!(", in {rack}"));
    let labels = node.labels.iter().map(|(name, value)| format!(", {name}={value}"));
    let heading = Line::from(vec![
        one_line(format!("{} ", node.name)).bold(),
        span(state(node.state)),
        one_line(format!(", at {}{}", node.address, String::from_iter(rack.chain(labels)))).into(),
    ]);
    let loads =
        iter::zip(["CPUs ", "  Memory ", "  GPUs "], loads(node)).filter(|(_, cell)| !cell.text.is_empty());
    let loads = Line::from_iter(loads.flat_map(|(name, cell)| [name.into(), span(cell)]));
    let notes = node_notes(node).into_iter().map(|note| one_line(&note).yellow().into());
    [heading, loads].into_iter().chain(notes).collect()
}

fn node_notes(node: &NodeStatus) -> Vec<String> {
    let drain = node.drain.as_ref().map(tables::drain_summary).filter(|summary| !summary.is_empty());
    wording::node_notes(node).chain(drain).collect()
}

fn loads(node: &NodeStatus) -> [Cell; 3] {
    let of = |used: f64, all: f64, show: fn(f64) -> String| match all > 0.0 {
        true => load(ratio(used, all), format!("{}/{}", show(used), show(all))),
        false => text(""),
    };
    [
        of(node.cpus_used, node.cpus, |count| count.to_string()),
        of(node.memory_bytes_used as f64, node.memory_bytes as f64, |bytes| memory(bytes as u64)),
        of(node.gpus_used as f64, node.gpus as f64, |count| count.to_string()),
    ]
}

fn lines(text: &str, colour: Color) -> impl Iterator<Item = Line<'static>> {
    text.lines().map(move |line| Line::styled(inert(line), colour))
}

fn span(cell: Cell) -> Span<'static> {
    Span::styled(cell.text, cell.colour)
}

/// Every cell is made here.
fn text(value: impl Display) -> Cell {
    Cell { text: one_line(value), colour: Color::Reset, rank: None }
}

fn maybe(value: Option<impl Display>) -> Cell {
    value.map_or_else(|| text(""), text)
}

fn state(state: impl Display) -> Cell {
    let cell = text(state);
    Cell { colour: colour_of(&cell.text), ..cell }
}

fn number(value: impl Into<f64>) -> Cell {
    let value = value.into();
    text(value).ranked(value)
}

fn bytes(bytes: u64) -> Cell {
    text(memory(bytes)).ranked(bytes as f64)
}

fn age(since: Option<Timestamp>) -> Cell {
    let cell = maybe(since.map(|since| wording::roughly(since, Timestamp::now())));
    Cell { rank: since.map(|since| since.as_microsecond() as f64), ..cell }
}

fn load(ratio: f64, label: String) -> Cell {
    let filled = ((ratio * BAR as f64).ceil() as usize).min(BAR);
    let cell = text(format!("{}{} {label}", "■".repeat(filled), "·".repeat(BAR - filled)));
    Cell { colour: if filled == 0 { Color::Reset } else { colour_of_load(ratio) }, ..cell.ranked(ratio) }
}
