//! A square for each node, by rack and shaded by load. In a large cluster each square is a rack.

use std::collections::BTreeMap;

use heddle_client::{Client, Error, NodeQuery, NodeStatus, Overview, Rack, wording::plural};
use maud::{Markup, html};

use super::nodes::condition;
use crate::ui::{
    charts::fraction,
    parts::{Tone, empty, node_path, toned},
    visit::Address,
};

const MOST_NODES: u32 = 300;
const SHADES: u32 = 4;

pub async fn draw(client: &Client, overview: &Overview) -> Result<Markup, Error> {
    let total = overview.nodes.total();
    let squares = match total {
        0 => empty("No nodes", "Each node that joins is a square here."),
        1..=MOST_NODES => by_node(&client.search_nodes(&NodeQuery::default()).await?.items),
        _ => html! { div.cells.padded { @for rack in &overview.racks { (rack_square(rack)) } } },
    };
    Ok(html! {
        section #map.card {
            header {
                h2 { @if total > MOST_NODES { "Racks" } @else { "Nodes" } }
                a.end href="/nodes" { "All nodes" }
            }
            (squares)
            @if total > 0 {
                footer {
                    span.cells { "idle" @for shade in 0..=SHADES { span.cell.{ "load-" (shade) } {} } "full" }
                    span.end { (toned(Tone::Warn, "draining or away")) }
                    (toned(Tone::Bad, "lost or unhealthy"))
                    (toned(Tone::Off, "drained"))
                }
            }
        }
    })
}

fn by_node(nodes: &[NodeStatus]) -> Markup {
    let mut racks = BTreeMap::<_, Vec<_>>::new();
    for node in nodes {
        racks.entry(node.rack.as_deref()).or_default().push(node);
    }
    html! {
        div.racks.padded {
            @for (rack, nodes) in &racks {
                div {
                    h3 { (rack.unwrap_or("No rack")) " " span.soft { (plural(nodes.len(), "node")) } }
                    div.cells { @for node in nodes { (node_square(node)) } }
                }
            }
        }
    }
}

fn node_square(node: &NodeStatus) -> Markup {
    let load = load([
        (node.cpus_used, node.cpus),
        (node.memory_bytes_used as f64, node.memory_bytes as f64),
        (node.gpus_used as f64, node.gpus as f64),
    ]);
    let condition = condition(node);
    square(&node_path(&node.name), &format!("{}: {condition}", node.name), Tone::of(&condition), load)
}

fn rack_square(Rack { name, nodes, capacity, used, .. }: &Rack) -> Markup {
    let load = load([
        (used.cpus, capacity.cpus),
        (used.memory_bytes as f64, capacity.memory_bytes as f64),
        (used.gpus as f64, capacity.gpus as f64),
    ]);
    let tone = match (nodes.lost + nodes.unhealthy, nodes.draining, nodes.running) {
        (1.., ..) => Tone::Bad,
        (_, 1.., _) => Tone::Warn,
        (.., 0) => Tone::Off,
        _ => Tone::Good,
    };
    let words = format!(
        "{}: {} of {} in service",
        name.as_deref().unwrap_or("No rack"),
        nodes.running,
        plural(nodes.total(), "node")
    );
    square(&Address::new("/nodes").with("rack", name.as_deref().unwrap_or_default()), &words, tone, load)
}

/// Whichever resource is fullest decides.
fn load(resources: [(f64, f64); 3]) -> f64 {
    resources.into_iter().map(|(used, capacity)| fraction(used, capacity)).fold(0.0, f64::max)
}

fn square(path: &str, words: &str, tone: Tone, load: f64) -> Markup {
    let shade = (load * f64::from(SHADES)).ceil();
    html! { a.cell.(tone).{ "load-" (shade) } href=(path) title={ (words) ", " ((load * 100.0).round()) "% reserved" } {} }
}
