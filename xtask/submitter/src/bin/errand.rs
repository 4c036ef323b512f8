//! Does one thing through the client crate, for `cargo xtask bench tenfold`, and prints its milliseconds. Connecting is
//! not counted.

use std::{env, pin::pin, time::Instant};

use anyhow::{Context, Result, bail, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use heddle_client::{
    ActionState, ActionStatus, Client, Job, JobId, JobState, JobStatus, LogOptions, LogSource, Operation,
    QueueFile, Rerun, RolloutState, Source,
};

/// How many jobs `fill` has under way, and how seldom one ships a file.
const JOBS_AT_ONCE: usize = 16;
const SHIPS_EVERY: usize = 10;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let (client, arguments) = (Client::from_environment().await?, Vec::from_iter(env::args().skip(1)));
    let began = Instant::now();
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["run", file] => succeed(&client, client.submit(&Job::load(file)?).await?.id).await?,
        ["fill", count, file] => fill(&client, count.parse()?, file).await?,
        ["apply", file] => {
            come_up(&client, client.apply(&Job::load(file)?).await?.id.context("it has no id")?).await?
        }
        ["list"] => _ = client.list(&[]).await?,
        ["backup", file] => _ = client.back_up(file).await?,
        ["queues"] => _ = client.queues().await?,
        ["queues", file] => _ = client.apply_queues(&QueueFile::load(file)?).await?,
        ["scale", job, tasks] => {
            come_up(&client, client.scale(client.find(job).await?.id, 0, tasks.parse()?).await?.id).await?
        }
        [verb, job] => act(&client, verb, client.find(job).await?).await?,
        _ => bail!("{arguments:?} is no errand"),
    }
    println!("{}", began.elapsed().as_secs_f64() * 1000.0);
    Ok(())
}

async fn act(client: &Client, verb: &str, job: JobStatus) -> Result<()> {
    match verb {
        "status" => {}
        "tasks" => _ = client.tasks_with_usage(job.id, &[]).try_collect::<Vec<_>>().await?,
        "why" => _ = client.explain(job.id).await?,
        "pause" => _ = client.pause(job.id).await?,
        "resume" => _ = client.resume(job.id).await?,
        "kill" => _ = client.kill(job.id).await?,
        "rerun" => succeed(client, client.rerun(job.id, Rerun::All).await?.id).await?,
        "rollback" => come_up(client, client.rollback(job.id, job.version).await?.id).await?,
        "restart" => {
            let action = client.act(&job, Operation::RestartJob).await?;
            let mut statuses = pin!(client.watch_action(&job, action.id));
            while let Some(ActionStatus { state, message, .. }) = statuses.try_next().await? {
                ensure!(state == ActionState::Succeeded || !state.is_final(), "{message}");
            }
        }
        "logs" | "tail" => {
            let mut options = LogOptions::of(LogSource::AllTasks);
            options.tail = (verb == "tail").then_some(100);
            let mut logs = client.logs(job.id, options);
            while let Some(pieces) = logs.next().await? {
                ensure!(pieces.iter().all(|piece| piece.dropped == 0), "some of a log was dropped");
            }
        }
        _ => bail!("`{verb}` is no errand"),
    }
    Ok(())
}

/// Runs so many copies of the job in a file. Some of them ship that file.
async fn fill(client: &Client, count: usize, file: &str) -> Result<()> {
    let model = Job::load(file)?;
    let run = async |number: usize| {
        let mut job = model.clone();
        job.name = Some(format!("report-{number}"));
        job.files.extend(number.is_multiple_of(SHIPS_EVERY).then(|| Source::Path(file.into())));
        succeed(client, client.submit(&job).await?.id).await
    };
    stream::iter(0..count).map(Ok).try_for_each_concurrent(JOBS_AT_ONCE, &run).await
}

async fn succeed(client: &Client, job: JobId) -> Result<()> {
    let ended = client.wait(job).await?;
    ensure!(ended.state == JobState::Succeeded, "{job} has {}: {}", ended.state, ended.diagnostics);
    Ok(())
}

/// Waits until all the tasks of a service run its present version.
async fn come_up(client: &Client, job: JobId) -> Result<()> {
    let is_up = |job: &JobStatus| job.roles.iter().all(|role| role.ready >= role.tasks);
    let job = client.wait_until(job, |job| is_up(job) && !job.rollout.state.is_under_way()).await?;
    ensure!(is_up(&job) && job.rollout.state == RolloutState::Complete, "it did not come up: {job:?}");
    Ok(())
}
