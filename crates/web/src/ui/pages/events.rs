//! What has happened, newest first.

use heddle_client::{Event, EventScope};
use maud::{Markup, html};

use crate::ui::{
    page::{Page, Shown},
    parts::{
        ROWS, Tone, ago, choices, empty, heading, job_path, moment, node_link, pager, table, toned, with_code,
    },
    visit::{Address, Choice, START, Visit},
};

const SCOPES: [Choice<&EventScope>; 2] =
    [("", "Everything", &EventScope::Everything), ("cluster", "Nodes and cluster", &EventScope::Cluster)];

pub async fn show(Visit { client, address, .. }: Visit) -> Shown {
    let page = client.latest_events(address.chosen("scope", &SCOPES)?, address.parsed(START)?, ROWS).await?;
    let main = html! {
        (heading("Events", "The cluster's own, and those of the jobs that you may see inside."))
        section.card { header { (choices(&address, "scope", &SCOPES)) } (list(&address, &page)) }
    };
    Ok(Page::new("Events", main))
}

pub fn list(address: &Address, page: &heddle_client::Page<Event, u64>) -> Markup {
    let rows = html! {
        @for event in &page.items {
            tr id={ "event-" (event.sequence) } {
                td.soft { (moment(event.at)) }
                td.minor { (kind(event)) }
                td.wide { (sentence(event)) }
                td.minor { @if let Some(node) = &event.node { (node_link(node)) } }
            }
        }
    };
    html! {
        @if page.items.is_empty() { (none()) } @else { (table(&["Time", "Kind.minor", "What happened", "Node.minor"], rows)) }
        (pager(address, page.next))
    }
}

pub fn brief(events: &[Event]) -> Markup {
    html! {
        @if events.is_empty() { (none()) } @else {
            div.scroll { table.stacked { tbody {
                @for event in events {
                    tr id={ "event-" (event.sequence) } {
                        td { (kind(event)) }
                        td.wide { span.clamp { (sentence(event)) } }
                        td.soft.number.minor { (ago(event.at)) }
                    }
                }
            } } }
        }
    }
}

fn none() -> Markup {
    empty("No events", "Nothing has happened here yet, or it was too long ago to be kept.")
}

fn sentence(event: &Event) -> Markup {
    html! { @if let Some(job) = event.job { a href=(job_path(job)) { (job) } " " } (with_code(&event.message)) }
}

/// Only trouble stands out. A custom master's own kinds are judged by their words too.
fn kind(event: &Event) -> Markup {
    let has = |words: &[&str]| words.iter().any(|word| event.kind.contains(word));
    let words = event.kind.replace('_', " ");
    if has(&["failed", "lost", "given_up", "unhealthy", "silent", "diverged"]) {
        toned(Tone::Bad, words)
    } else if has(&[
        "refused",
        "preempted",
        "timeout",
        "draining",
        "rolling_back",
        "rolled_back",
        "left_behind",
    ]) {
        toned(Tone::Warn, words)
    } else {
        html! { span.state.plain { (words) } }
    }
}
