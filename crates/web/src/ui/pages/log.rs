//! The page around a log. The log itself comes as a stream of its own.

use axum::extract::Path;
use heddle_client::{JobState, JobStatus, LogSource, TaskId, TaskQuery, TaskState};
use maud::html;

use super::job::OpenJob;
use crate::ui::{
    logs::{OUTPUTS, RUNS, chosen},
    page::Shown,
    parts::{choices, empty, job_path},
    visit::{Address, Visit},
};

/// How many tasks are offered. Any other can be typed.
const OFFERED: u32 = 50;

pub fn of_task(job: &JobStatus, label: &str) -> String {
    Address::new(format!("{}/logs", job_path(job.id))).with("task", label)
}

pub async fn show(Visit { client, mut address, .. }: Visit, Path(job): Path<String>) -> Shown {
    let open = OpenJob::find(&client, &job).await?;
    let job = &open.job;
    if job.schedule.is_some() {
        let none = empty("This job runs nothing itself", "Each of its runs has logs of its own.");
        return Ok(open.page("Logs", html! { section.card { (none) } }));
    }
    // An application may have no task, and its master has the story.
    if job.application.is_some() && !job.is_unmanaged() && address.text("task").is_empty() {
        address.parameters.push(("task".into(), "master".into()));
        address.parameters.push(("output".into(), "stderr".into()));
    }
    // Whoever opens a failed job's logs wants the errors of what failed.
    if job.state == JobState::Failed && address.text("task").is_empty() {
        let mut failed = TaskQuery::default();
        (failed.states, failed.limit) = (vec![TaskState::Failed], 1);
        let first = client.task_page(job, &failed).await?.items.pop();
        address
            .parameters
            .push(("task".into(), first.map_or("master".into(), |task| job.label(task.id).to_string())));
        address.parameters.push(("output".into(), "stderr".into()));
    }
    let label = match chosen(job, &address)?.source {
        LogSource::Task(task) => job.label(TaskId(task)).to_string(),
        _ => "master".to_owned(),
    };
    let beneath = |rest: &str| {
        Address { path: format!("{}/logs/{rest}", job_path(job.id)), ..address.clone() }.with("task", &label)
    };
    let offered = job
        .roles
        .iter()
        .flat_map(|role| (0..role.tasks.min(OFFERED)).map(|index| TaskId::new(role.number, index)));
    let content = html! {
        section #logs.card {
            header {
                form action=(address.path) {
                    label { "Task " input name="task" value=(label) list="labels" autocomplete="off" required; }
                    datalist #labels { option value="master" {} @for task in offered { option value=(job.label(task)) {} } }
                    @for name in ["output", "run"] { input type="hidden" name=(name) value=(address.text(name)); }
                    button { "Show" }
                }
                @if label != "master" || job.application.is_some() { (choices(&address, "output", &OUTPUTS)) }
                (choices(&address, "run", &RUNS))
                div.row.end { span #log-state role="status" data-keep {} a.button href=(beneath("download")) download { "Download" } }
            }
            pre #log tabindex="0" role="log" aria-live="off" aria-label={ "The log of " (label) } data-keep data-stream=(beneath("stream")) {}
        }
    };
    Ok(open.page("Logs", content))
}
