//! The commands that look at a job, wait for it or stop it.

use std::{io, process::ExitCode, time::Duration};

use futures_util::TryStreamExt;
use serde::Serialize;

use super::{
    args::{Format, List},
    progress::Progress,
    signals::interruption,
    tables,
    terminal::{inert, print, print_json, tell},
};
use crate::{Client, Error, JobState, JobStatus, Page, TaskQuery, TaskState, TaskStatus};

/// The most tasks in a table. `--json` has them all.
const TABLE_ROWS: u32 = 50;
const TIMED_OUT: u8 = 124;

/// What to wait for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Goal {
    Running,
    Ended,
}

/// Prints the id of a job that has just been submitted.
pub async fn announce(client: &Client, job: &JobStatus, wait: bool) -> anyhow::Result<ExitCode> {
    if !wait {
        return Ok(print(job.id).map(|()| ExitCode::SUCCESS)?);
    }
    let waiting = async {
        print(job.id)?;
        let ended = Progress::new(job).follow(client, Goal::Ended).await?;
        Ok(verdict_without_output(&ended))
    };
    unless_interrupted(&job.id.to_string(), waiting).await
}

pub async fn status(client: &Client, job: &str, format: Format) -> anyhow::Result<()> {
    #[derive(Serialize)]
    struct WithTasks {
        #[serde(flatten)]
        job: JobStatus,
        tasks: Vec<TaskStatus>,
    }

    let job = client.find(job).await?;
    if format.json {
        return Ok(print_json(&WithTasks {
            tasks: client.tasks_with_usage(job.id, &[]).try_collect().await?,
            job,
        })?);
    }
    print(tables::job(&job))?;
    match job.schedule.as_ref().map(|timetable| timetable.latest_run) {
        None => show_tasks(client, &job).await,
        Some(None) => Ok(()),
        Some(Some(run)) => match client.status(run).await {
            // Finished jobs are not kept for ever.
            Err(Error::NotFound(_)) => Ok(()),
            run => show_tasks(client, &run?).await,
        },
    }
}

async fn show_tasks(client: &Client, job: &JobStatus) -> anyhow::Result<()> {
    let query = TaskQuery { limit: TABLE_ROWS, with_usage: true, ..TaskQuery::default() };
    let (total, tasks) = (job.counts.total() as usize, notable_tasks(client, job, query).await?);
    if !tasks.is_empty() {
        print(format_args!("\n{}", tables::tasks(job, &tasks)))?;
    }
    if tasks.len() < total {
        print(format_args!("and {} more; --json shows them all", total - tasks.len()))?;
    }
    Ok(())
}

/// All of a job's tasks if they are within the query's limit, and else those that someone would be looking for.
pub async fn notable_tasks(
    client: &Client,
    job: &JobStatus,
    query: TaskQuery,
) -> Result<Vec<TaskStatus>, Error> {
    let mut tasks = Vec::new();
    let notable = [(job.counts.failed, TaskState::Failed), (job.counts.running, TaskState::Running)];
    for (count, state) in notable.into_iter().filter(|_| job.counts.total() > query.limit) {
        let limit = count.min(query.limit.saturating_sub(tasks.len() as u32));
        if limit > 0 {
            let query = TaskQuery { states: vec![state], limit, ..query.clone() };
            tasks.extend(client.task_page(job, &query).await?.items);
        }
    }
    if tasks.is_empty() {
        tasks = client.task_page(job, &query).await?.items;
    }
    Ok(tasks)
}

pub async fn list(client: &Client, list: &List) -> anyhow::Result<()> {
    let Page { items: jobs, next } = client.search_jobs(&list.query()).await?;
    if list.format.json {
        return Ok(print_json(&jobs)?);
    }
    print(tables::jobs(&jobs))?;
    if jobs.is_empty() && list.is_only_active() {
        let none = if list.is_search() { "no active job matches" } else { "no job is active" };
        tell("note", &format!("{none}; --all shows finished ones too"));
    } else if next.is_some() {
        tell("note", "older jobs were not looked at; a larger --limit shows any that match");
    }
    Ok(())
}

pub async fn inspect(client: &Client, job: &str, format: Format) -> anyhow::Result<()> {
    let configuration = client.configuration(client.find(job).await?.id).await?;
    Ok(if format.json {
        print_json(&configuration)
    } else {
        print(inert(configuration.to_string().trim_end()))
    }?)
}

pub async fn wait(
    client: &Client,
    job: &str,
    goal: Goal,
    timeout: Option<Duration>,
    format: Format,
) -> anyhow::Result<ExitCode> {
    let mut last = None;
    let reach_goal = async {
        let job = last.insert(client.find(job).await?);
        if goal.is_met_by(job) { Ok(job.clone()) } else { Progress::new(job).follow(client, goal).await }
    };
    // Even no time at all is enough to look once.
    let limit = timeout.map_or(Duration::MAX, |timeout| timeout.max(Duration::from_millis(100)));
    let Ok(status) = tokio::time::timeout(limit, reach_goal).await else {
        let name = last.map_or_else(|| job.to_owned(), |job| job.name);
        let awaited = if goal == Goal::Running { "to be running" } else { "to end" };
        tell("error", &format!("the time ran out while waiting for {name} {awaited}"));
        return Ok(TIMED_OUT.into());
    };
    let status = status?;
    if format.json {
        print_json(&status)?;
    }
    Ok(verdict_without_output(&status))
}

pub async fn kill(client: &Client, job: &str, format: Format) -> anyhow::Result<()> {
    let before = client.find(job).await?;
    let job = client.kill(before.id).await?;
    let already = if before.state.is_final() { "had already ended: " } else { "" };
    Ok(report(&job, &format!("{already}{}", job.state), format)?)
}

/// Says what a command has made of a job.
pub fn report(job: &JobStatus, outcome: &str, format: Format) -> io::Result<()> {
    if format.json { print_json(job) } else { print(format_args!("{} ({}) {outcome}", job.name, job.id)) }
}

/// Waits on a job in a way that leaves no doubt, if we are stopped, that the job has not been.
pub async fn unless_interrupted(
    job: &str,
    waiting: impl Future<Output = anyhow::Result<ExitCode>>,
) -> anyhow::Result<ExitCode> {
    let interrupted = interruption()?;
    tokio::select! {
        verdict = waiting => verdict,
        Ok(code) = interrupted => {
            tell("note", &format!("the job keeps running; `heddle kill {job}` stops it"));
            Ok(code.into())
        }
    }
}

impl Goal {
    pub fn is_met_by(self, job: &JobStatus) -> bool {
        job.state.is_final() || (self == Self::Running && job.is_under_way())
    }
}

/// Says why a job did not succeed, if it did not.
pub fn verdict(job: &JobStatus) -> ExitCode {
    let problem = match job.state {
        JobState::Failed => format!("failed: {}", job.diagnostics),
        JobState::Killed if job.diagnostics.is_empty() => "was killed".to_owned(),
        JobState::Killed => format!("was {}", job.diagnostics),
        JobState::Pending | JobState::Running | JobState::Succeeded => return ExitCode::SUCCESS,
    };
    tell("error", &format!("job {} ({}) {}", job.name, job.id, problem.trim_end_matches([':', ' '])));
    if job.counts.failed > 0 && job.counts.total() > 1 && job.application.is_none() {
        tell(
            "hint",
            &format!(
                "`heddle status {0}` lists the failed tasks, and `heddle rerun {0} --failed` runs them again",
                job.id
            ),
        );
    } else if job.state == JobState::Failed && job.counts.failed == 0 && !job.diagnostics.contains("hint:") {
        tell("hint", &format!("`heddle why {}` says what would help", job.id));
    }
    ExitCode::FAILURE
}

/// The verdict, for a user who has not seen what the tasks wrote.
pub fn verdict_without_output(job: &JobStatus) -> ExitCode {
    let code = verdict(job);
    if job.state == JobState::Failed && job.counts.failed > 0 {
        tell("hint", &format!("`heddle logs {} --stderr` shows the errors that its tasks wrote", job.id));
    }
    code
}
