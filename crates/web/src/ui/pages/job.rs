//! What all of a job's pages start with, and the smaller of them.

use axum::extract::Path;
use heddle_client::{Client, EventScope, JobState, JobStatus, Kind, Reason, RolloutState, wording};
use maud::{Markup, html};

use super::{application, events};
use crate::ui::{
    charts::counts_bar,
    confirm,
    page::{Page, Shown},
    parts::{ROWS, Tone, ago, empty, fact, job_path, moment, node_link, prose, state},
    visit::{Address, START, Visit},
};

/// Each with what follows the job's path.
const TABS: [(&str, &str); 6] = [
    ("Tasks", ""),
    ("Logs", "/logs"),
    ("Timeline", "/timeline"),
    ("Events", "/events"),
    ("Configuration", "/configuration"),
    ("Master", "/master"),
];

/// A job that the viewer may see inside, with what stands in its way.
pub struct OpenJob {
    pub job: JobStatus,
    reasons: Vec<Reason>,
}

impl OpenJob {
    /// For anyone else, the error is all of the job that they may see.
    pub async fn find(client: &Client, reference: &str) -> Result<Self, Page> {
        let job = client.find(reference).await?;
        if !job.may_view {
            return Err(page(&job, closed(&job), html! {}));
        }
        Ok(Self { reasons: client.explain(job.id).await?.reasons, job })
    }

    pub fn page(&self, tab: &str, content: Markup) -> Page {
        let tabs = html! {
            nav #tabs.tabs aria-label="Parts of the job" {
                @for (name, rest) in TABS {
                    a href={ (job_path(self.job.id)) (rest) } aria-current=[(name == tab).then_some("page")] { (name) }
                }
            }
        };
        page(&self.job, self.trouble(), html! { (tabs) (content) })
    }

    fn trouble(&self) -> Markup {
        let Self { job, reasons } = self;
        let (tone, title) = match job.state {
            JobState::Failed => (Tone::Bad, "Why it failed"),
            JobState::Killed | JobState::Succeeded => (Tone::Off, "How it ended"),
            JobState::Pending => (Tone::Wait, "Why it waits"),
            JobState::Running => (Tone::Warn, "What holds it back"),
        };
        html! {
            @if !reasons.is_empty() {
                section #why.notice.(tone) {
                    h2 { (title) }
                    @for Reason { cause, help, .. } in reasons {
                        div { (prose(&help.as_ref().map_or_else(|| cause.clone(), |help| format!("{cause}\nhint: {help}")))) }
                    }
                }
            }
            @if job.rollout.state != RolloutState::Complete && !job.state.is_final() {
                section #rollout.notice.(if job.rollout.failure.is_some() { Tone::Warn } else { Tone::Wait }) {
                    h2 { "Version " (wording::version(job)) }
                    @if let Some(failure) = &job.rollout.failure { (prose(failure)) }
                }
            }
        }
    }
}

pub async fn events(Visit { client, address, .. }: Visit, Path(job): Path<String>) -> Shown {
    let open = OpenJob::find(&client, &job).await?;
    let latest = client.latest_events(&EventScope::Job(open.job.id), address.parsed(START)?, ROWS).await?;
    Ok(open.page("Events", html! { section #events.card { (events::list(&address, &latest)) } }))
}

pub async fn configuration(Visit { client, .. }: Visit, Path(job): Path<String>) -> Shown {
    let open = OpenJob::find(&client, &job).await?;
    let keys = client.configuration(open.job.id).await?;
    Ok(open.page("Configuration", html! { pre #configuration.card.padded { (keys) } }))
}

pub async fn master(Visit { client, .. }: Visit, Path(job): Path<String>) -> Shown {
    let open = OpenJob::find(&client, &job).await?;
    let job = &open.job;
    let content = html! {
        section #master.card {
            @if let Some(master) = &job.master {
                dl.facts {
                    (fact("Attempt", master.attempt))
                    (fact("Node", node_link(&master.node)))
                    @if let Some(pid) = master.pid { (fact("Process", pid)) }
                    (fact("Log", html! { a href={ (job_path(job.id)) "/logs?task=master" } { "Read it" } }))
                }
            } @else if job.is_unmanaged() {
                (empty("Its master is unmanaged", "Its user runs it, so it has no node and no log here."))
            } @else {
                (empty("No master", "A job gets one when it has room and is free to start. A job with a schedule needs none."))
            }
        }
        @if let Some(metrics) = job.metrics.as_ref().filter(|_| job.master.is_some() && job.application.is_none()) {
            section #metrics.card {
                header { h2 { "What it has counted" } }
                dl.counters.padded { @for (name, value) in metrics.iter() { (fact(name, (value * 1000.0).round() / 1000.0)) } }
            }
        }
    };
    Ok(open.page("Master", content))
}

/// Whether the viewer may scale, restart and move its tasks.
pub fn is_adjustable(job: &JobStatus) -> bool {
    job.may_modify && job.kind != Kind::Batch && job.schedule.is_none() && !job.state.is_final()
}

fn closed(job: &JobStatus) -> Markup {
    html! {
        section #closed.notice.off {
            h2 { "This job belongs to " (job.user) }
            (prose("You can see that it exists. Its tasks, logs, events and configuration are only for its owner, for \
                admins, and for those whom it names.\nhint: its owner can add you to `access.view` in its job file"))
        }
    }
}

fn page(job: &JobStatus, notices: Markup, content: Markup) -> Page {
    let link =
        |name: &str, value: &str| html! { a href=(Address::new("/jobs").with(name, value)) { (value) } };
    let main = html! {
        header.heading {
            h1 { (job.name) " " span.soft { (job.id) } }
            span #state { (state(wording::job_state(job))) }
            div #changes.row.end {
                (application::link(job))
                @if is_adjustable(job) {
                    @if let [role] = &*job.roles { @if role.kind == Kind::Service { (confirm::scale(job, role)) } }
                    (confirm::restart_job(job))
                }
                @if job.may_modify && !job.state.is_final() { (confirm::kill(job)) }
            }
        }
        (notices)
        dl #facts.card.facts {
            (fact("User", link("user", &job.user)))
            (fact("Queue", link("queue", &job.queue)))
            @match &job.application {
                Some(status) => (application::facts(job, status)),
                None => (fact("Kind", job.kind.to_string())),
            }
            @if job.priority != 0 { (fact("Priority", job.priority)) }
            @if job.kind != Kind::Batch { (fact("Version", job.version)) }
            @if let Some(by) = job.scheduled_by { (fact("Scheduled by", html! { a href=(job_path(by)) { (by) } })) }
            (fact("Submitted", html! { (moment(job.submitted_at)) span.soft { " · " (ago(job.submitted_at)) } }))
            @if let Some(end) = job.finished_at { (fact("Took", wording::span(job.submitted_at, end))) }
            @if let Some(timetable) = &job.schedule {
                (fact("Schedule", html! { code { (timetable.cron) } " " (wording::next_run(job, timetable)) }))
                @if let Some(run) = timetable.latest_run { (fact("Latest run", html! { a href=(job_path(run)) { (run) } })) }
            } @else {
                (fact("Tasks", html! { (counts_bar(job.counts)) (wording::counts(job)) }))
            }
        }
        (content)
    };
    Page { job: Some(job.id), ..Page::new(format!("{} ({})", job.name, job.id), main) }
}
