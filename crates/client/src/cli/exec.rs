//! `heddle exec`.

use std::process::ExitCode;

use super::{args::Exec, console::Console, signals::interruption, terminal::tell};
use crate::{Client, Error, ExitReason};

pub async fn exec(client: &Client, arguments: Exec) -> anyhow::Result<ExitCode> {
    let Exec { job, task, streams, command } = arguments;
    let (console, job) = (Console::new(streams)?, client.find(&job).await?);
    let task = task.one(client, &job, "say which with --task").await?;
    // A signal must not simply end us: that would leave the terminal raw.
    let interrupted = interruption()?;
    let session = async {
        let session = client.exec(job.id, task.0, command, console.terminal()).await?;
        console.pump(session).await
    };
    let exit = tokio::select! {
        exit = session => exit?,
        Ok(code) = interrupted => return Ok(code.into()),
    };
    let exit = exit.ok_or_else(|| Error::SessionBroken("it ended before its command did".into()))?;
    if !matches!(exit.reason, ExitReason::Exited | ExitReason::Signaled) {
        tell("error", &format!("the command {}", exit.description));
    }
    Ok(exit.code.and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, ExitCode::from))
}
