//! A job's first page: its roles, what has been asked of it, and its tasks with their standbys.

use std::{cmp::Reverse, iter};

use axum::extract::Path;
use heddle_client::{JobStatus, Kind, Size, TaskQuery, TaskState, TaskStatus, wording};
use maud::{Markup, html};

use super::{
    job::{OpenJob, is_adjustable},
    log,
};
use crate::ui::{
    confirm,
    page::Shown,
    parts::{ROWS, ago, choices, empty, node_link, pager, state, table, with_code},
    visit::{Address, Choice, START, Visit},
};

const STATES: [Choice<&[TaskState]>; 6] = [
    ("", "All", &[]),
    ("running", "Running", &[TaskState::Running]),
    ("pending", "Pending", &[TaskState::Pending]),
    ("failed", "Failed", &[TaskState::Failed]),
    ("succeeded", "Succeeded", &[TaskState::Succeeded]),
    ("killed", "Killed", &[TaskState::Killed]),
];
const COLUMNS: [&str; 8] = [
    "Task",
    "State",
    "Node",
    "Restarts.number.minor",
    "Memory.number.minor",
    "CPU time.number.minor",
    "Note.minor",
    "Actions.number",
];
const RECENT_ACTIONS: usize = 3;

pub async fn show(Visit { client, address, .. }: Visit, Path(job): Path<String>) -> Shown {
    let open = OpenJob::find(&client, &job).await?;
    let (job, mut query) = (&open.job, TaskQuery::default());
    (query.states, query.role) = (address.chosen("state", &STATES)?.into(), address.parsed("role")?);
    (query.start, query.limit, query.with_usage) = (address.parsed(START)?.unwrap_or(0), ROWS, true);
    let page = client.task_page(job, &query).await?;
    let copies = page.items.iter().flat_map(|task| iter::once(task).chain(&task.standby_tasks));
    let content = html! {
        @if job.roles.len() > 1 { (roles(job, &address)) }
        section #tasks.card {
            header {
                h2 { "Tasks" @if let Some(role) = &query.role { " of " (role) } }
                @if query.role.is_some() { a href=(address.with("role", "")) { "Show every role" } }
                @if let [role] = &*job.roles { span.soft { (wording::role_standing(job, role)) } }
                div.end { (choices(&address, "state", &STATES)) }
            }
            @if job.schedule.is_some() {
                (empty("This job runs nothing itself", "At each of its times it submits a run, which has the tasks."))
            } @else if job.application.is_some() && job.counts.total() == 0 {
                (empty("No tasks", "An application has one for each container that its master starts."))
            } @else if page.items.is_empty() {
                (empty("No tasks here", "None is in this state now."))
            } @else {
                (table(&COLUMNS, html! { @for task in copies { (row(job, task)) } }))
            }
            (pager(&address, page.next))
        }
        @if !job.actions.is_empty() { (actions(job)) }
    };
    Ok(open.page("Tasks", content))
}

fn roles(job: &JobStatus, address: &Address) -> Markup {
    let rows = html! {
        @for role in &job.roles {
            tr id={ "role-" (role.number) } {
                td.name { a href=(address.with("role", &role.name)) { (role.name) } }
                td { (role.kind) }
                td { (wording::role_standing(job, role)) }
                td.number.minor { (role.standbys) }
                td.number { @if is_adjustable(job) && role.kind == Kind::Service { (confirm::scale(job, role)) } }
            }
        }
    };
    html! { section #roles.card { (table(&["Role", "Kind", "Tasks", "Standbys each.number.minor", "Actions.number"], rows)) } }
}

fn actions(job: &JobStatus) -> Markup {
    let mut latest = Vec::from_iter(&job.actions);
    latest.sort_by_key(|action| Reverse(action.id));
    html! {
        section #actions.card {
            header { h2 { "Latest restarts and moves" } }
            div.scroll { table.stacked { tbody {
                @for action in latest.into_iter().take(RECENT_ACTIONS) {
                    tr id={ "action-" (action.id) } {
                        td { (state(action.state)) }
                        td.wide { (wording::action(job, action)) " " span.soft { (with_code(&action.message)) } }
                        td.soft.number.minor { (ago(action.submitted_at)) }
                    }
                }
            } } }
        }
    }
}

fn row(job: &JobStatus, task: &TaskStatus) -> Markup {
    let (runs, word) = (task.state == TaskState::Running, wording::task_state(job, task));
    let label = job.label(task.id).to_string();
    html! {
        tr.standby[task.id.is_standby()] id={ "task-" (task.id.0) } {
            td title=[&task.container] { @if task.id.is_standby() { "standby " (task.id.copy()) } @else { strong { (label) } } }
            td { (state(if word == "running" && !task.ready { "unready" } else { &word })) }
            td { @if let Some(node) = &task.node { (node_link(node)) } }
            td.number.minor.soft[task.restarts == 0] { (task.restarts) }
            td.number.minor { @if let Some(usage) = task.usage { (Size(usage.memory_bytes)) } }
            td.number.minor { @if let Some(usage) = task.usage { (format!("{:.1}s", usage.cpu_seconds)) } }
            td.wide.soft.beneath { span.clamp { (with_code(&notes(job, task))) } }
            td.number {
                @if task.node.is_some() { a href=(log::of_task(job, &label)) aria-label={ "Logs of task " (label) } { "Logs" } }
                @if is_adjustable(job) && !task.id.is_standby() {
                    @if runs { (confirm::restart_task(job, task)) }
                    @if job.kind == Kind::Service && task.node.is_some() { (confirm::move_task(job, task)) }
                }
            }
        }
    }
}

fn notes(job: &JobStatus, task: &TaskStatus) -> String {
    let is_telling = task.state != TaskState::Succeeded && !wording::was_dismissed(job, task);
    let ending = task.reason.filter(|_| is_telling).map(|reason| {
        let code = task.exit_code.map(|code| format!(", code {code}")).unwrap_or_default();
        format!("last run: {}{code}", reason.to_string().replace('_', " "))
    });
    let state_node = task.state_node.as_ref().filter(|home| task.node.as_ref() != Some(home));
    let notes = [
        ending,
        Some(wording::task_note(job, task)).filter(|note| !note.is_empty()),
        task.input.as_ref().map(|input| format!("input: {input}")),
        state_node.map(|node| format!("state on {node}")),
        task.opportunistic.then(|| "opportunistic".to_owned()),
    ];
    let ports = task.ports.iter().map(|(name, port)| format!("{name} port {port}"));
    let gpus = task.gpus.iter().map(|gpu| format!("GPU {gpu}"));
    Vec::from_iter(notes.into_iter().flatten().chain(ports).chain(gpus)).join(" · ")
}
