//! One node: its health, its drain, what it has, and what it runs.

use axum::extract::Path;
use heddle_client::{
    ContainerStatus, DrainProgress, DrainStatus, EventScope, NodeState, NodeStatus, Size, wording,
};
use heddle_protocol::units::format_duration;
use maud::{Markup, html};

use super::{
    events,
    nodes::{condition, cpus, memory},
};
use crate::ui::{
    charts::{bar, fraction},
    confirm,
    page::{Page, Shown},
    parts::{ROWS, Tone, ago, empty, fact, job_path, pager, prose, state, table, with_code},
    visit::{Address, START, Visit},
};

const EVENTS: u32 = 8;
const COLUMNS: [&str; 8] = [
    "Job",
    "Runs",
    "State",
    "User.minor",
    "CPUs.number",
    "Memory.number.minor",
    "Container.minor",
    "Started.number.minor",
];

pub async fn show(visit: Visit, Path(name): Path<String>) -> Shown {
    let (Visit { client, address, .. }, scope) = (&visit, EventScope::Node(name.clone()));
    let start = address.parsed(START)?.unwrap_or(0);
    let (node, containers, latest) = tokio::try_join!(
        client.node(&name),
        client.containers(&name, start, ROWS),
        client.latest_events(&scope, None, EVENTS)
    )?;
    let main = html! {
        header.heading {
            h1 { (node.name) }
            span #state { (state(condition(&node))) }
            div #changes.row.end {
                @if visit.is_admin() {
                    @if node.drain.is_some() { (confirm::undrain(&node)) }
                    @if node.state != NodeState::Decommissioned { (confirm::drain(&node)) }
                }
            }
        }
        (health(&node))
        @if let Some(progress) = &node.drain { (drain(progress)) }
        (facts(&node))
        section #containers.card {
            header { h2 { "Containers" } span.soft { (node.containers) } }
            @if containers.items.is_empty() {
                (empty("Nothing runs here", "Tasks and masters are listed while they hold room on this node."))
            } @else {
                (table(&COLUMNS, html! { @for container in &containers.items { (row(container)) } }))
            }
            (pager(address, containers.next))
        }
        section #events.card { header { h2 { "Recent events" } } (events::brief(&latest.items)) }
    };
    Ok(Page::new(node.name, main))
}

fn health(node: &NodeStatus) -> Markup {
    let (tone, title, message) = match (&node.problem, node.state) {
        (_, NodeState::Lost) => (
            Tone::Bad,
            "This node is lost",
            "It was silent for longer than the node timeout, and its tasks have been given up.\n\
             hint: check the machine and its `heddle-nm`; it rejoins by itself",
        ),
        (Some(problem), _) => (Tone::Bad, "This node is unhealthy, and is given no more work", &**problem),
        (None, state) if !node.connected && state != NodeState::Decommissioned => (
            Tone::Warn,
            "This node is not connected",
            "Its tasks are taken to be running. Unless it comes back it will be declared lost.",
        ),
        _ => return html! {},
    };
    html! { section #health.notice.(tone) { h2 { (title) } (prose(message)) } }
}

fn drain(drain: &DrainProgress) -> Markup {
    let (tone, title) = match drain.status {
        DrainStatus::WaitContainer => (Tone::Warn, "Draining: waiting for containers to move or end"),
        DrainStatus::WaitApp => (Tone::Warn, "Draining: waiting for jobs that ran here to end or let go"),
        DrainStatus::Timeout => {
            (Tone::Bad, "Draining: the deadline has passed, and what is left is being stopped")
        }
        DrainStatus::Decommissioned => (Tone::Off, "Drained: the machine may be switched off"),
        _ => (Tone::Warn, "Draining: stopping system tasks and fetching logs"),
    };
    let unlisted = drain.job_count.saturating_sub(drain.blockers.len() as u32);
    html! {
        section #drain.notice.(tone) {
            h2 { (title) }
            @if !drain.blockers.is_empty() {
                ul {
                    @for it in &drain.blockers {
                        li.prose { a href=(job_path(it.job)) { (it.user) "/" (it.name) } " " (with_code(&it.what)) }
                    }
                    @if unlisted > 0 { li { "and " (wording::plural(unlisted, "more job")) } }
                }
            }
            @if let Some(note) = &drain.note { (prose(note)) }
            @if drain.killed > 0 { p { (wording::plural(drain.killed, "container")) " cut short." } }
            @if let Some(left) = drain.time_left() { p.soft { "What is left in " (format_duration(left)) " is stopped." } }
            @if drain.remaining_seconds < 0 { p.soft { "There is no deadline. Drain it again to set one." } }
            @if drain.in_place { p.soft { "Stateful tasks stay stopped here until it is undrained." } }
        }
    }
}

fn facts(node: &NodeStatus) -> Markup {
    let counted = |used: u64, all: u64| html! { (bar(fraction(used as f64, all as f64))) (used) span.soft { " / " (all) } };
    let opportunistic = wording::amounts(node.opportunistic);
    html! {
        dl #facts.card.facts {
            (fact("CPUs reserved", cpus(node)))
            (fact("Memory reserved", memory(node)))
            @if node.gpus > 0 { (fact("GPUs reserved", counted(node.gpus_used, node.gpus))) }
            @for (name, &all) in &node.resources { (fact(name, counted(node.resources_used.get(name).copied().unwrap_or(0), all))) }
            @if !opportunistic.is_empty() { (fact("Opportunistic", opportunistic)) }
            (fact("Address", &node.address))
            @if let Some(address) = &node.yarn_address { (fact("YARN address", address)) }
            @if let Some(rack) = &node.rack { (fact("Rack", html! { a href=(Address::new("/nodes").with("rack", rack)) { (rack) } })) }
            @if let Some(enforcement) = node.enforcement { (fact("Limits by", enforcement.to_string())) }
            @if let Some(user) = &node.only_user { (fact("Only for", user)) }
            @if !node.labels.is_empty() {
                (fact("Labels", html! { @for (name, value) in &node.labels { code.tag { (name) "=" (value) } } }))
            }
        }
    }
}

fn row(container: &ContainerStatus) -> Markup {
    html! {
        tr id=(container.id) {
            td.name {
                @if let Some(job) = container.job { a href=(job_path(job)) { (container.job_name) } " " span.soft { (job) } }
            }
            td { (container.what) @if container.opportunistic { span.soft { " · opportunistic" } } }
            td { (state(container.state)) }
            td.minor { (container.user) }
            td.number { (container.size.cpus) }
            td.number.minor { (Size(container.size.memory_bytes)) }
            td.soft.minor { (container.id) @if let Some(pid) = container.pid { " · pid " (pid) } }
            td.soft.number.minor { @if let Some(since) = container.since { (ago(since)) } }
        }
    }
}
