//! `heddle logs`.

use std::process::ExitCode;

use super::{
    args,
    jobs::only_task,
    log_printer::{LogPrinter, Style},
    signals::interruption,
    terminal::tell,
};
use crate::{Client, LogOptions, LogSource, Logs, Output};

pub async fn logs(client: &Client, arguments: args::Logs) -> anyhow::Result<ExitCode> {
    let args::Logs { job, task, master, stderr, follow, previous } = arguments;
    let job = client.find(&job).await?;
    let source = match task {
        Some(task) => LogSource::Task(task),
        None if master => LogSource::Master,
        None if previous => {
            LogSource::Task(only_task(client, &job, "--previous needs --task or --master").await?)
        }
        None => LogSource::AllTasks,
    };
    let output = if stderr || master { Output::Stderr } else { Output::Stdout };
    let options = LogOptions { source, outputs: vec![output], follow, previous };
    let style = if source == LogSource::AllTasks { Style::Labelled } else { Style::Exact };
    let (mut printer, interrupted) = (LogPrinter::to_stdout(style), interruption()?);
    let show = async {
        printer.print(client.logs(job.id, options.clone())).await?;
        let errors = LogOptions { outputs: vec![Output::Stderr], follow: false, ..options };
        if output == Output::Stdout && printer.saw_nothing() && has_any(client.logs(job.id, errors)).await {
            tell(
                "note",
                "nothing was written to standard output; --stderr shows what was written to standard error",
            );
        }
        Ok(ExitCode::SUCCESS)
    };
    tokio::select! {
        shown = show => shown,
        Ok(code) = interrupted => {
            printer.abandon().await;
            Ok(code.into())
        }
    }
}

async fn has_any(mut logs: Logs) -> bool {
    while let Ok(Some(pieces)) = logs.next().await {
        if pieces.iter().any(|piece| !piece.data.is_empty()) {
            return true;
        }
    }
    false
}
