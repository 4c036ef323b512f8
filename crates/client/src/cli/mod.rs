//! The `heddle` command: a thin layer on [`Client`].

mod actions;
mod args;
mod backup;
mod check;
mod console;
mod default_cluster;
mod drain_progress;
mod drains;
mod events;
mod exec;
mod hosts;
mod jobs;
mod local_cluster;
mod log_printer;
mod logs;
mod managers;
mod progress;
mod purges;
mod queues;
mod rollouts;
mod run;
mod run_flags;
mod secrets;
mod signals;
mod state_folders;
mod tables;
mod task_choice;
mod terminal;
mod top;
mod tty;
mod ui;
mod users;
mod why;

use std::{io, process::ExitCode};

pub use self::{
    args::YarnConfig,
    log_printer::LogText,
    signals::interruption,
    terminal::{print, tell},
};
use self::{
    args::{Arguments, Command, Format, Hosts, Queues},
    local_cluster::LocalCluster,
    terminal::{print_json, write_to},
};
use crate::{Client, Error, Output, Rerun};

const BAD_USAGE: u8 = 2;

/// Runs the command that this process was started with. This crate knows nothing of Hadoop, so it is given the work of
/// `yarn-config`.
pub fn main(yarn_config: impl AsyncFnOnce(Client, YarnConfig) -> anyhow::Result<ExitCode>) -> ExitCode {
    let arguments = Arguments::read();
    // Starting worker threads would take longer than most commands do.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let result = runtime.map_err(Into::into).and_then(|runtime| {
        let result = runtime.block_on(dispatch(arguments, yarn_config));
        runtime.shutdown_background();
        result
    });
    result.unwrap_or_else(|error| {
        if is_closed_pipe(&error) {
            return ExitCode::SUCCESS;
        }
        terminal::tell("error", &format!("{error:#}"));
        if matches!(error.downcast_ref(), Some(Error::InvalidJob(_) | Error::InvalidSettings(_))) {
            BAD_USAGE.into()
        } else {
            ExitCode::FAILURE
        }
    })
}

/// Every command and flag, for making man pages and completions. This is no stable interface.
#[doc(hidden)]
pub fn grammar() -> clap::Command {
    <Arguments as clap::CommandFactory>::command()
}

/// The script that has a shell complete a program's commands and flags. This is no stable interface either.
#[doc(hidden)]
pub fn completions(shell: clap_complete::Shell, mut program: clap::Command) -> Vec<u8> {
    let (name, mut script) = (program.get_name().to_owned(), Vec::new());
    clap_complete::generate(shell, &mut program, name, &mut script);
    script
}

async fn dispatch(
    Arguments { config, command }: Arguments,
    yarn_config: impl AsyncFnOnce(Client, YarnConfig) -> anyhow::Result<ExitCode>,
) -> anyhow::Result<ExitCode> {
    let connect = || Client::open(config.as_deref());
    match command {
        Command::Up { .. } | Command::Down { .. } if config.is_some() => {
            let problem = "`up` and `down` take no --config\nhint: name the cluster's folder with --dir";
            return Err(Error::InvalidJob(problem.into()).into());
        }
        Command::Up { nodes, yarn, restore, dir } => {
            LocalCluster::at(dir)?.serving_yarn(yarn).up(nodes, restore.as_deref()).await?
        }
        Command::Down { dir } => LocalCluster::at(dir.or_else(default_cluster::folder))?.down().await?,
        Command::Run(run) => return run::run(*run, connect()).await,
        Command::Exec(exec) => return exec::exec(&connect().await?, exec).await,
        Command::Check { file, json } => check::check(&file, json)?,
        Command::Submit { file, wait, key } => {
            let (job, client) = (check::load(&file)?, connect().await?);
            progress::upload(&client, &job).await?;
            let submitted = client.submit_prepared(&job, key.as_deref()).await?;
            return jobs::announce(&client, &submitted, wait).await;
        }
        Command::Apply(apply) => return rollouts::apply(apply, connect()).await,
        Command::Rollback { job, wait, format } => {
            return rollouts::rollback(&connect().await?, &job, wait, format).await;
        }
        Command::Scale(scale) => return rollouts::scale(&connect().await?, scale).await,
        Command::Restart(restart) => return actions::restart(&connect().await?, restart).await,
        Command::Move(wish) => return actions::move_task(&connect().await?, wish).await,
        Command::Events { job, follow, format } => {
            events::events(&connect().await?, job, follow, format).await?
        }
        Command::State(command) => state_folders::state(&connect().await?, command).await?,
        Command::Rerun { job, failed, wait } => {
            let (client, which) = (connect().await?, if failed { Rerun::Failed } else { Rerun::All });
            let submitted = client.rerun(client.find(&job).await?.id, which).await?;
            return jobs::announce(&client, &submitted, wait).await;
        }
        Command::Status { job, format } => jobs::status(&connect().await?, &job, format).await?,
        Command::Why { job, format } => why::why(&connect().await?, &job, format).await?,
        Command::List(list) => jobs::list(&connect().await?, &list).await?,
        Command::Inspect { job, format } => jobs::inspect(&connect().await?, &job, format).await?,
        Command::Top { format } => return top::top(&connect().await?, format).await,
        Command::Completions { shell } => write_to(Output::Stdout, &completions(shell, grammar()))?,
        Command::Wait { job, running, timeout, format } => {
            let goal = if running { jobs::Goal::Running } else { jobs::Goal::Ended };
            let waiting = async { jobs::wait(&connect().await?, &job, goal, timeout, format).await };
            return jobs::unless_interrupted(&job, waiting).await;
        }
        Command::Kill { job, format } => jobs::kill(&connect().await?, &job, format).await?,
        Command::Pause { job, format } => {
            let client = connect().await?;
            jobs::report(&client.pause(client.find(&job).await?.id).await?, "paused", format)?;
        }
        Command::Resume { job, format } => {
            let client = connect().await?;
            jobs::report(&client.resume(client.find(&job).await?.id).await?, "resumed", format)?;
        }
        Command::Promote { job, format } => {
            let client = connect().await?;
            let job = client.promote(client.find(&job).await?.id).await?;
            jobs::report(&job, "is promoted as room allows", format)?;
        }
        Command::Purge(purge) => purges::purge(&connect().await?, purge).await?,
        Command::Secret(command) => return secrets::secret(&connect().await?, command).await,
        Command::Logs(logs) => return logs::logs(&connect().await?, logs).await,
        Command::Nodes { format } => {
            let nodes = connect().await?.nodes().await?;
            if format.json { print_json(&nodes)? } else { print(tables::nodes(&nodes))? }
        }
        Command::Managers { check: None, format } => managers::list(config.as_deref(), format).await?,
        Command::Managers { check: Some(address), format } => {
            managers::check(config.as_deref(), address, format).await?
        }
        Command::Drain { nodes, flags } => return drains::drain(&connect().await?, &nodes, flags).await,
        Command::Undrain { nodes, format } => drains::undrain(&connect().await?, &nodes, format).await?,
        Command::Forget { nodes, format } => purges::forget(&connect().await?, &nodes, format).await?,
        Command::Hosts { command: Some(Hosts::Apply(apply)), .. } => {
            return hosts::apply(apply, connect()).await;
        }
        Command::Hosts { command: None, json } => hosts::show(&connect().await?, Format { json }).await?,
        Command::Queues { command: Some(Queues::Apply(apply)), .. } => {
            queues::apply(apply, connect()).await?
        }
        Command::Queues { command: None, json } => {
            queues::show(&connect().await?.queues().await?, Format { json })?
        }
        Command::Ui { job, print } => ui::ui(&connect().await?, job, print).await?,
        Command::YarnConfig(flags) => return yarn_config(connect().await?, flags).await,
        Command::Backup { file, format } => return backup::backup(&connect().await?, &file, format).await,
        Command::Token(command) => users::token(&connect().await?, command).await?,
        Command::Whoami { format } => users::whoami(&connect().await?, format).await?,
        Command::Audit(audit) => users::audit(&connect().await?, audit).await?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Whoever was reading our output has seen enough, as `head` does.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
