//! The cluster at a glance, with what needs attention first.

use std::time::Duration;

use heddle_client::{Concern, ConcernKind, EventScope, Overview, Size, UseHistory};
use maud::{Markup, html};

use super::{events, node_map, queues};
use crate::ui::{
    charts::{Chart, fraction},
    page::{Page, Shown},
    parts::{Tone, ago, choices, empty, job_path, node_path, toned, with_code},
    visit::{Choice, Visit},
};

/// In minutes.
const RANGES: [Choice<u64>; 5] = [
    ("15m", "15m", 15),
    ("", "1h", 60),
    ("6h", "6h", 6 * 60),
    ("24h", "24h", 24 * 60),
    ("7d", "7d", 7 * 24 * 60),
];
const EVENTS: u32 = 10;
const QUEUES: usize = 10;

const RESERVED: [&str; 2] = ["reserved", "capacity"];
const CPUS: Chart =
    Chart { title: "CPUs", names: RESERVED, values: |it| [it.used.cpus, it.capacity.cpus], show: rounded };
const MEMORY: Chart = Chart {
    title: "Memory",
    names: RESERVED,
    values: |it| [it.used.memory_bytes as f64, it.capacity.memory_bytes as f64],
    show: |bytes| Size(bytes as u64).to_string(),
};
const GPUS: Chart = Chart {
    title: "GPUs",
    names: RESERVED,
    values: |it| [it.used.gpus as f64, it.capacity.gpus as f64],
    show: rounded,
};
const TASKS: Chart = Chart {
    title: "Tasks",
    names: ["running", "waiting"],
    values: |it| [it.tasks_running, it.tasks_waiting],
    show: rounded,
};

pub async fn show(Visit { client, address, .. }: Visit) -> Shown {
    let range = Duration::from_mins(address.chosen("range", &RANGES)?);
    let (overview, history, sharing, latest) = tokio::try_join!(
        client.overview(),
        client.use_history(range),
        client.queues(),
        client.latest_events(&EventScope::Everything, None, EVENTS),
    )?;
    let map = node_map::draw(&client, &overview).await?;
    let main = html! {
        h1.unseen { "Cluster" }
        (attention(&overview))
        (figures(&overview))
        section #use.card {
            header { h2 { "Use" } div.end { (choices(&address, "range", &RANGES)) } }
            (charts(&history, &overview))
        }
        div.columns {
            div.stack {
                (map)
                section #queues.card {
                    header { h2 { "Queues" } a.end href="/queues" { "All queues" } }
                    (queues::brief(&sharing, QUEUES))
                }
            }
            section #events.card {
                header { h2 { "Recent events" } a.end href="/events" { "All events" } }
                (events::brief(&latest.items))
            }
        }
    };
    Ok(Page::new("Cluster", main))
}

fn attention(overview: &Overview) -> Markup {
    html! {
        @if overview.nodes.total() == 0 {
            section #no-nodes.notice.warn {
                h2 { "No node has joined" }
                p { (with_code("Jobs wait until one has. Copy `join.toml` to a machine, and run `heddle-nm --join join.toml --data-dir DIR` there.")) }
            }
        } @else if overview.concerns.is_empty() {
            section #all-well.notice.done { h2 { "Nothing needs attention" } }
        }
        @if !overview.concerns.is_empty() {
            section #attention.card {
                header { h2 { "Needs attention" } }
                div.scroll { table.stacked { tbody { @for it in &overview.concerns { (concern(it)) } } } }
            }
        }
    }
}

fn concern(concern: &Concern) -> Markup {
    let (label, others) = match concern.kind {
        ConcernKind::StoreFailing => ("store failing", "/events"),
        ConcernKind::DiskFull => ("disk full", "/events"),
        ConcernKind::NodeLost => ("node lost", "/nodes?state=lost"),
        ConcernKind::NodeUnhealthy => ("node unhealthy", "/nodes?state=unhealthy"),
        ConcernKind::NodeAway => ("node away", "/nodes"),
        ConcernKind::NodeDraining => ("node draining", "/nodes?state=draining"),
        ConcernKind::ServiceShort => ("service short", "/jobs?state=running"),
        ConcernKind::JobFailed => ("job failed", "/jobs?state=failed"),
        ConcernKind::TasksFailing => ("tasks failing", "/jobs?state=active"),
        ConcernKind::RolledBack => ("rolled back", "/jobs?state=active"),
        ConcernKind::JobWaiting => ("job waiting", "/jobs?state=pending"),
        _ => ("other", "/events"),
    };
    let tone = match concern.kind {
        ConcernKind::JobWaiting => Tone::Wait,
        kind if kind.is_severe() => Tone::Bad,
        _ => Tone::Warn,
    };
    let path = concern.job.map(job_path).or_else(|| concern.node.as_deref().map(node_path));
    html! {
        tr id={ (label.replace(' ', "-")) (path.as_deref().unwrap_or_default()) } {
            td { (toned(tone, label)) }
            td.wide {
                span.clamp {
                    @if let Some(path) = &path { a href=(path) { strong { (concern.subject) } } } @else { (concern.subject) }
                    " " (with_code(&concern.message))
                }
                @if concern.more > 0 { a href=(others) { "and " (concern.more) " more like it" } }
            }
            td.soft.number.minor { @if let Some(since) = concern.since { (ago(since)) } }
        }
    }
}

fn figures(Overview { nodes, jobs, capacity, used, tasks_running, tasks_waiting, .. }: &Overview) -> Markup {
    let figure = |path: &str, name: &str, value: String, detail: String| {
        html! { a.card href=(path) { (name) strong { (value) } (detail) } }
    };
    let share = |part: f64, whole: f64| format!("{:.0}%", fraction(part, whole) * 100.0);
    let (memory, all_memory) = (used.memory_bytes, capacity.memory_bytes);
    html! {
        div #figures.figures {
            (figure("/nodes", "Nodes in service", nodes.running.to_string(), format!("of {}", nodes.total())))
            (figure("/jobs?state=active", "Jobs running", jobs.running.to_string(), format!("{} pending", jobs.pending)))
            (figure("/jobs?state=active", "Tasks running", tasks_running.to_string(), format!("{tasks_waiting} waiting")))
            (figure("/queues", "CPUs reserved", share(used.cpus, capacity.cpus), format!("{} of {}", used.cpus, capacity.cpus)))
            (figure("/queues", "Memory reserved", share(memory as f64, all_memory as f64), format!("{} of {}", Size(memory), Size(all_memory))))
            @if capacity.gpus > 0 {
                (figure("/queues", "GPUs reserved", share(used.gpus as f64, capacity.gpus as f64), format!("{} of {}", used.gpus, capacity.gpus)))
            }
        }
    }
}

fn charts(history: &UseHistory, overview: &Overview) -> Markup {
    let charts = [Some(CPUS), Some(MEMORY), (overview.capacity.gpus > 0).then_some(GPUS), Some(TASKS)];
    html! {
        @if history.samples.len() < 2 {
            (empty("Too little history to draw", "The charts fill in as the cluster runs. A shorter range shows them sooner."))
        } @else {
            div.charts.padded { @for chart in charts.iter().flatten() { (chart.draw(history)) } }
        }
    }
}

fn rounded(number: f64) -> String {
    ((number * 10.0).round() / 10.0).to_string()
}
