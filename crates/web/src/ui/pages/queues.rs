//! How the cluster is shared.

use heddle_client::{
    Amounts, Portion, QueueStatus, Queues,
    wording::{amounts, portion, queue_notes},
};
use maud::{Markup, html};

use crate::ui::{
    charts::{fraction, percent, share_bar},
    page::{Page, Shown},
    parts::{Tone, heading, pager, table, toned, with_code},
    visit::{Address, START, Visit},
};

/// More than other lists, since a tree is best read whole.
const ROWS: usize = 200;

pub async fn show(Visit { client, address, .. }: Visit) -> Shown {
    let Queues { queues, capacity, .. } = client.queues().await?;
    let start: usize = address.parsed(START)?.unwrap_or(0);
    let rows = html! {
        @for queue in queues.iter().skip(start).take(ROWS) {
            tr id={ "queue-" (queue.name) } {
                (summary(queue, capacity))
                td { (given(queue.max)) }
                td.minor { (given(queue.user_max)) }
                td.number.minor { (queue.weight) }
                td.number { (queue.jobs) }
                td { (amounts(queue.used).replace(',', " ")) }
                td.wide.soft { (queue_notes(queue)) }
            }
        }
    };
    let more = ["Max", "Max per user.minor", "Weight.number.minor", "Jobs.number", "Reserved", "Note"];
    let main = html! {
        (heading("Queues", "A bar is a queue's share of the cluster, and its mark is what the queue is guaranteed."))
        section.card {
            (table(&[&SUMMARY[..], &more].concat(), rows))
            (pager(&address, Some(start.saturating_add(ROWS)).filter(|next| *next < queues.len())))
            @if queues.len() == 1 {
                footer { p { (with_code("All jobs share this one queue. `heddle queues apply FILE` gives teams their own.")) } }
            }
        }
    };
    Ok(Page::new("Queues", main))
}

/// The first so many, with only their shares.
pub fn brief(Queues { queues, capacity, .. }: &Queues, most: usize) -> Markup {
    table(&SUMMARY, html! { @for queue in queues.iter().take(most) { tr { (summary(queue, *capacity)) } } })
}

const SUMMARY: [&str; 4] = ["Queue", "Share", "Guaranteed.minor", "Waiting.number"];

fn summary(queue: &QueueStatus, capacity: Amounts) -> Markup {
    let share = queue.share_percent / 100.0;
    html! {
        td.name {
            @for _ in queue.name.matches('.') { span.indent {} }
            a href=(Address::new("/jobs").with("queue", &queue.name)) { (queue.name) }
        }
        td { (share_bar(share, queue.guaranteed.map(|it| part_of(it, capacity)))) (percent(share)) }
        td.minor { (given(queue.guaranteed)) }
        td.number {
            @if queue.waiting_containers > 0 { (toned(Tone::Wait, queue.waiting_containers)) } @else { span.soft { "0" } }
        }
    }
}

fn given(part: Option<Portion>) -> Markup {
    html! { @if let Some(part) = part { (portion(part).replace(',', " ")) } @else { span.soft { "–" } } }
}

/// The largest part that it is of any resource, as a share is.
fn part_of(Portion { cpus, memory_bytes, gpus, .. }: Portion, capacity: Amounts) -> f64 {
    let whole = |part: Option<u64>, whole: u64| fraction(part.unwrap_or(0) as f64, whole as f64);
    fraction(cpus.unwrap_or(0.0), capacity.cpus)
        .max(whole(memory_bytes, capacity.memory_bytes))
        .max(whole(gpus, capacity.gpus))
}
