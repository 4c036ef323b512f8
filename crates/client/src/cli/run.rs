//! `heddle run`.

use std::{ffi::OsString, future::pending, pin::pin, process::ExitCode, time::Duration};

use futures_util::TryStreamExt;
use tokio::time::timeout;

use super::{
    args::Run,
    console::Console,
    jobs::{self, Goal},
    log_printer::{LogPrinter, Style},
    progress::{self, Progress},
    run_flags::{inherit_surroundings, job_from},
    signals::interruption,
    terminal::tell,
};
use crate::{
    Client, Error, ExitReason, JobState, JobStatus, Kind, LogOptions, LogSource, Output, PreparedJob,
    TaskState,
};

const NOT_FOUND: i32 = 127;
/// How long a task's failure may take to become its job's.
const VERDICT_DELAY: Duration = Duration::from_secs(2);

pub async fn run(
    flags: Run,
    connect: impl Future<Output = Result<Client, Error>>,
) -> anyhow::Result<ExitCode> {
    let (mut job, client) = (job_from(&flags).map_err(Error::InvalidJob)?, connect.await?);
    if !(flags.isolated || client.credentials().isolated || job.ships_anything()) {
        inherit_surroundings(&mut job)?;
    }
    let console = job.interactive.then(|| Console::new(flags.streams)).transpose()?;
    let job = PreparedJob::new(&job)?;
    progress::upload(&client, &job).await?;
    if flags.detach {
        return jobs::announce(&client, &client.submit_prepared(&job, None).await?, false).await;
    }

    // From here on a signal must not simply end us: that would leave the job running.
    let interrupted = interruption()?;
    let submitted = client.submit_prepared(&job, None).await?;
    let progress = Progress::new(&submitted);
    let mut printer = LogPrinter::to_both(&submitted, style(&submitted, flags.label), progress.bar.clone());
    let attend = async {
        match console {
            Some(console) => converse(&client, progress, console).await,
            None => show_logs(&client, progress, &mut printer).await,
        }
    };
    let outcome = tokio::select! {
        outcome = attend => outcome,
        Ok(code) = interrupted => {
            printer.abandon().await;
            tell("note", &format!("killing {}; interrupt again to leave without waiting", submitted.name));
            client.kill(submitted.id).await?;
            return Ok(code.into());
        }
    };
    let ended = match outcome {
        Ok(ended) => ended,
        // Nobody can see the job's output any more.
        Err(error) if error.is::<std::io::Error>() => {
            return client.kill(submitted.id).await.map_err(Into::into).and(Err(error));
        }
        Err(error) => return Err(error),
    };
    let verdict = jobs::verdict(&ended);
    if is_script_without_shell(&client, &ended, &flags.command).await {
        tell(
            "hint",
            "the whole of that was taken as a program's name; for a shell's syntax, use: heddle run -- sh -c '…'",
        );
    }
    let code = ended
        .exit_code
        .and_then(|code| u8::try_from(code).ok())
        .filter(|&code| code != 0 && ended.state == JobState::Failed);
    Ok(code.map_or(verdict, ExitCode::from))
}

fn style(job: &JobStatus, label: bool) -> Style {
    match (label, job.counts.total()) {
        (true, _) => Style::Labelled,
        (false, 1) if job.roles.iter().all(|role| role.standbys == 0 && role.kind != Kind::System) => {
            Style::Exact
        }
        (false, _) => Style::Lines,
    }
}

/// Shows the job's output and progress until it has ended.
async fn show_logs(
    client: &Client,
    progress: Progress,
    printer: &mut LogPrinter,
) -> anyhow::Result<JobStatus> {
    let options = LogOptions {
        outputs: vec![Output::Stdout, Output::Stderr],
        follow: true,
        ..LogOptions::of(LogSource::AllTasks)
    };
    let output = async {
        match printer.print(client.logs(progress.job, options)).await {
            Err(error) if matches!(error.downcast_ref(), Some(Error::LogsMissing(_))) => Ok(Some(error)),
            printed => printed.map(|dropped| (dropped > 0).then(|| Error::dropped_output(dropped).into())),
        }
    };
    let (ended, missing) =
        tokio::try_join!(async { anyhow::Ok(progress.follow(client, Goal::Ended).await?) }, output)?;
    drop(progress);
    match missing {
        // Success would tell a script that it has all of the output.
        Some(error) if ended.state == JobState::Succeeded => {
            Err(error.context(format!("job {} succeeded, but its output is not whole", ended.id)))
        }
        Some(error) => {
            tell("warning", &error.to_string());
            Ok(ended)
        }
        None => Ok(ended),
    }
}

/// Joins an interactive job's task to our own streams, until the job has ended.
async fn converse(client: &Client, progress: Progress, console: Console) -> anyhow::Result<JobStatus> {
    let explain_wait = async {
        progress.follow(client, Goal::Running).await?;
        pending().await
    };
    let session = tokio::select! {
        session = client.attach(progress.job, console.terminal()) => session,
        failed = explain_wait => failed,
    };
    let Err(error) = async { console.pump(session?).await }.await else {
        return Ok(client.wait(progress.job).await?);
    };
    // A task that could not start refuses its session. The job is about to say why.
    if matches!(error.downcast_ref(), Some(Error::Refused(_) | Error::NotFound(_)))
        && let Ok(ended) = timeout(VERDICT_DELAY, client.wait(progress.job)).await
    {
        return Ok(ended?);
    }
    // Nobody can attach a second time.
    client.kill(progress.job).await?;
    Err(error)
}

/// As in `heddle run 'echo hi | wc'`.
async fn is_script_without_shell(client: &Client, job: &JobStatus, command: &[OsString]) -> bool {
    matches!(command, [only] if only.as_encoded_bytes().contains(&b' '))
        && job.exit_code == Some(NOT_FOUND)
        && pin!(client.tasks(job.id, &[TaskState::Failed]))
            .try_next()
            .await
            .is_ok_and(|task| task.is_some_and(|task| task.reason == Some(ExitReason::LaunchFailed)))
}
