//! Which of a job's tasks ran where, and when.

use std::collections::BTreeMap;

use axum::extract::Path;
use heddle_client::{ExitReason, JobStatus, Run, Timeline, wording};
use jiff::Timestamp;
use maud::{Markup, html};

use super::{job::OpenJob, log};
use crate::ui::{
    charts::{fraction, percent},
    page::Shown,
    parts::{Tone, empty, moment, node_path, toned},
    visit::Visit,
};

const RUNS: u32 = 200;
/// Of the width, so that the shortest run can still be seen.
const NARROWEST: f64 = 0.004;

pub async fn show(Visit { client, .. }: Visit, Path(job): Path<String>) -> Shown {
    let open = OpenJob::find(&client, &job).await?;
    let timeline = client.timeline(&open.job, RUNS).await?;
    let content = html! {
        section #timeline.card {
            @if timeline.runs.is_empty() {
                (empty("Nothing to draw", "None of its containers has run yet, or they ended before the resource manager last started."))
            } @else {
                (lanes(&open.job, &timeline))
                footer {
                    (toned(Tone::Good, "running")) (toned(Tone::Done, "succeeded")) (toned(Tone::Bad, "failed")) (toned(Tone::Off, "stopped"))
                    @if timeline.omitted > 0 { span.end { "The latest " (timeline.runs.len()) " runs are shown, and " (timeline.omitted) " are not." } }
                }
            }
        }
    };
    Ok(open.page("Timeline", content))
}

fn lanes(job: &JobStatus, Timeline { runs, .. }: &Timeline) -> Markup {
    let from =
        runs.iter().map(|run| run.started_at.unwrap_or(job.submitted_at)).min().unwrap_or(job.submitted_at);
    let to = job.finished_at.unwrap_or_else(Timestamp::now);
    let place = |at: Timestamp| {
        fraction(at.duration_since(from).as_secs_f64(), to.duration_since(from).as_secs_f64())
    };
    let mut lanes = BTreeMap::<_, Vec<_>>::new();
    for run in runs {
        lanes.entry((run.task.map(|task| (task.active(), task.copy())), &run.label)).or_default().push(run);
    }
    html! {
        div.scroll { table.timeline {
            thead { tr {
                th scope="col" { "Task" }
                th scope="col" { div.axis { (moment(from)) (moment(from + to.duration_since(from) / 2)) (moment(to)) } }
            } }
            tbody {
                @for ((_, label), runs) in &lanes {
                    tr id={ "lane-" (label) } {
                        td { a href=(log::of_task(job, label)) { (label) } }
                        td.wide { svg {
                            @for run in runs { (bar(run, run.started_at.map_or(0.0, place), run.ended_at.map_or(1.0, place))) }
                        } }
                    }
                }
            }
        } }
    }
}

fn bar(run: &Run, start: f64, end: f64) -> Markup {
    let (tone, mark) = match (run.ended_at, run.reason, run.exit_code) {
        (None, ..) => (Tone::Good, '●'),
        (_, None, _) | (_, Some(ExitReason::Exited), Some(0)) => (Tone::Done, '✓'),
        (_, Some(ExitReason::Killed | ExitReason::Preempted | ExitReason::Drained), _) => (Tone::Off, '■'),
        _ => (Tone::Bad, '✕'),
    };
    html! {
        a.(tone) href=(node_path(&run.node)) {
            title {
                (run.container) " on " (run.node)
                @if let (Some(start), Some(end)) = (run.started_at, run.ended_at) { ", for " (wording::span(start, end)) }
                @if let Some(reason) = run.reason { ": " (reason.to_string().replace('_', " ")) }
                @if let Some(code) = run.exit_code { ", code " (code) }
            }
            // It cuts the words off at the bar's end.
            svg x=(percent(start.min(1.0 - NARROWEST))) width=(percent((end - start).max(NARROWEST))) {
                rect width="100%" height="100%" rx="3" {}
                text x="6" y="15" { (mark) " " (run.node) }
            }
        }
    }
}
