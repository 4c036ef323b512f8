//! `heddle logs`.

use std::process::ExitCode;

use super::{
    args,
    log_printer::{LogPrinter, Style, is_of_role},
    signals::interruption,
    task_choice::Chosen,
    terminal::tell,
};
use crate::{Client, LogOptions, LogSource, Logs, Output};

pub async fn logs(client: &Client, arguments: args::Logs) -> anyhow::Result<ExitCode> {
    let args::Logs { job, task, master, stderr, follow, previous, tail } = arguments;
    let job = client.find(&job).await?;
    let chosen = match previous && !master {
        true => Chosen::Task(task.one(client, &job, "--previous needs --task or --master").await?),
        false => task.some(client, &job).await?,
    };
    let (source, role) = match chosen {
        Chosen::Task(task) => (LogSource::Task(task.0), None),
        Chosen::Role(role) => (LogSource::AllTasks, Some(role)),
        Chosen::Job if master => (LogSource::Master, None),
        Chosen::Job => (LogSource::AllTasks, None),
    };
    let options = LogOptions { follow, previous, tail, ..LogOptions::shown(&job, source, stderr) };
    let (mut printer, interrupted) =
        (LogPrinter::to_stdout(&job, role, Style::of(&options)), interruption()?);
    let show = async {
        printer.print(client.logs(job.id, options.clone())).await?;
        let errors = LogOptions { outputs: vec![Output::Stderr], follow: false, ..options };
        if options.outputs == [Output::Stdout]
            && printer.saw_nothing()
            && has_any(client.logs(job.id, errors), role).await
        {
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

async fn has_any(mut logs: Logs, role: Option<u32>) -> bool {
    while let Ok(Some(pieces)) = logs.next().await {
        if pieces.iter().any(|piece| is_of_role(piece, role) && !piece.data.is_empty()) {
            return true;
        }
    }
    false
}
