//! The list of nodes.

use heddle_client::{NodeQuery, NodeState, NodeStatus, Size, wording};
use maud::{Markup, html};

use crate::ui::{
    charts::{bar, fraction},
    page::{Page, Shown},
    parts::{ROWS, choices, empty, filters, heading, node_link, pager, state, table},
    visit::{Choice, START, Visit},
};

const STATES: [Choice<&[NodeState]>; 6] = [
    ("", "All", &[]),
    ("running", "Running", &[NodeState::Running]),
    ("unhealthy", "Unhealthy", &[NodeState::Unhealthy]),
    ("lost", "Lost", &[NodeState::Lost]),
    ("draining", "Draining", &[NodeState::Draining]),
    ("decommissioned", "Decommissioned", &[NodeState::Decommissioned]),
];
const COLUMNS: [&str; 7] =
    ["Node", "State", "Rack.minor", "CPUs", "Memory.minor", "Containers.number.minor", "Note.minor"];

pub async fn show(Visit { client, address, .. }: Visit) -> Shown {
    let mut query = NodeQuery::default();
    [query.search, query.start] = ["q", START].map(|name| address.text(name).to_owned());
    (query.states, query.rack, query.limit) =
        (address.chosen("state", &STATES)?.into(), address.parsed("rack")?, ROWS);
    let (page, overview) = tokio::try_join!(client.search_nodes(&query), client.overview())?;
    let nodes = overview.nodes;
    let main = html! {
        (heading("Nodes", format!("{} in service, {} in all", nodes.running, nodes.total())))
        section.card {
            header {
                (filters(&address, &[("q", "Search by name or label"), ("rack", "Rack")]))
                div.end { (choices(&address, "state", &STATES)) }
            }
            @if nodes.total() == 0 {
                (empty("No node has joined", "Copy `join.toml` to a machine, and run `heddle-nm --join join.toml --data-dir DIR` there."))
            } @else if page.items.is_empty() {
                (empty("No node matches", "Try fewer words, or another state. A rack must be named in full."))
            } @else {
                (table(&COLUMNS, html! { @for node in &page.items { (row(node)) } }))
            }
            (pager(&address, page.next))
        }
    };
    Ok(Page::new("Nodes", main))
}

/// Its state, or "away" for one that would be running if it were connected.
pub fn condition(node: &NodeStatus) -> String {
    if node.state == NodeState::Running && !node.connected {
        "away".to_owned()
    } else {
        node.state.to_string()
    }
}

pub fn cpus(node: &NodeStatus) -> Markup {
    html! { (bar(fraction(node.cpus_used, node.cpus))) (node.cpus_used) span.soft { " / " (node.cpus) } }
}

pub fn memory(&NodeStatus { memory_bytes_used: used, memory_bytes: all, .. }: &NodeStatus) -> Markup {
    html! { (bar(fraction(used as f64, all as f64))) (Size(used)) span.soft { " / " (Size(all)) } }
}

fn row(node: &NodeStatus) -> Markup {
    let gpus = (node.gpus > 0).then(|| format!("{} of {} GPUs reserved", node.gpus_used, node.gpus));
    let waits = node.drain.as_ref().filter(|drain| drain.job_count > 0);
    let drain = waits.map(|drain| format!("waits for {}", wording::plural(drain.job_count, "job")));
    html! {
        tr id={ "node-" (node.name) } {
            td.name { (node_link(&node.name)) }
            td { (state(condition(node))) }
            td.minor { @if let Some(rack) = &node.rack { (rack) } }
            td { (cpus(node)) }
            td.minor { (memory(node)) }
            td.number.minor { (node.containers) }
            td.wide.soft.minor { span.clamp { (Vec::from_iter(wording::node_notes(node).chain(drain).chain(gpus)).join("; ")) } }
        }
    }
}
