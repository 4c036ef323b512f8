//! The list of jobs.

use heddle_client::{
    JobQuery,
    JobState::{self, Failed, Killed, Pending, Running, Succeeded},
    JobStatus, wording,
};
use maud::{Markup, html};

use crate::ui::{
    charts::counts_bar,
    page::{Page, Shown},
    parts::{ROWS, ago, choices, empty, filters, heading, job_path, pager, state, table, with_code},
    visit::{Choice, START, Visit},
};

const STATES: [Choice<&[JobState]>; 7] = [
    ("", "All", &[]),
    ("active", "Active", &[Pending, Running]),
    ("pending", "Pending", &[Pending]),
    ("running", "Running", &[Running]),
    ("failed", "Failed", &[Failed]),
    ("succeeded", "Succeeded", &[Succeeded]),
    ("killed", "Killed", &[Killed]),
];
const COLUMNS: [&str; 7] =
    ["Job", "State", "Tasks", "User.minor", "Queue.minor", "Note.minor", "Submitted.number.minor"];

pub async fn show(Visit { client, address, .. }: Visit) -> Shown {
    let mut query = JobQuery::default();
    [query.search, query.user, query.queue] =
        ["q", "user", "queue"].map(|name| address.text(name).to_owned());
    (query.states, query.start, query.limit) =
        (address.chosen("state", &STATES)?.into(), address.parsed(START)?, ROWS);
    let (page, overview) = tokio::try_join!(client.search_jobs(&query), client.overview())?;
    let jobs = overview.jobs;
    let main = html! {
        (heading("Jobs", format!("{} running, {} pending, {} in all", jobs.running, jobs.pending, jobs.total())))
        section.card {
            header {
                (filters(&address, &[("q", "Search by name or id"), ("user", "User"), ("queue", "Queue")]))
                div.end { (choices(&address, "state", &STATES)) }
            }
            @if jobs.total() == 0 {
                (empty("No jobs yet", "Start one with `heddle run -- echo hello`, or `heddle submit job.toml`."))
            } @else if page.items.is_empty() {
                (empty("No job matches", "Try fewer words, or another state. A user or a queue must be named in full."))
            } @else {
                (table(&COLUMNS, html! { @for job in &page.items { (row(job)) } }))
            }
            (pager(&address, page.next))
        }
    };
    Ok(Page::new("Jobs", main))
}

fn row(job: &JobStatus) -> Markup {
    let cause = job.diagnostics.lines().next().map(str::to_owned);
    let application = job.application.as_ref().map(|application| application.id.clone());
    let notes = Vec::from_iter([application, wording::rollout_note(job), cause].into_iter().flatten());
    html! {
        tr id=(job.id) {
            td.name { a href=(job_path(job.id)) { (job.name) } " " span.soft { (job.id) } }
            td { (state(wording::job_state(job))) }
            td { @if job.schedule.is_none() { span.minor { (counts_bar(job.counts)) } (wording::progress(job)) } }
            td.minor { (job.user) }
            td.minor { (job.queue) }
            td.wide.soft.minor { span.clamp { (with_code(&notes.join("; "))) } }
            td.soft.number.minor { (ago(job.submitted_at)) }
        }
    }
}
