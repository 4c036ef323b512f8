//! `heddle restart` and `heddle move`.

use std::{pin::pin, process::ExitCode};

use futures_util::TryStreamExt;

use super::{
    args::{ActionFlags, Move, Restart},
    jobs::unless_interrupted,
    task_choice::Chosen,
    terminal::{print, print_json, tell},
};
use crate::{Action, ActionState, ActionStatus, Client, JobStatus, Operation};

pub async fn restart(
    client: &Client,
    Restart { job, task, force, flags }: Restart,
) -> anyhow::Result<ExitCode> {
    let job = client.find(&job).await?;
    let operation = match task.some(client, &job).await? {
        Chosen::Job => Operation::RestartJob,
        Chosen::Role(role) => Operation::RestartRole(role),
        Chosen::Task(task) => Operation::RestartTask(task),
    };
    act(client, &job, Action { force, ..operation.into() }, flags).await
}

pub async fn move_task(
    client: &Client,
    Move { job, task, to, force, flags }: Move,
) -> anyhow::Result<ExitCode> {
    let job = client.find(&job).await?;
    let operation = Operation::Move(task.one(client, &job, "say which with --task").await?, to.into());
    act(client, &job, Action { force, ..operation.into() }, flags).await
}

async fn act(
    client: &Client,
    job: &JobStatus,
    action: Action,
    flags: ActionFlags,
) -> anyhow::Result<ExitCode> {
    let ActionFlags { wait, timeout, key, format } = flags;
    let mut action =
        client.act(job, Action { timeout: timeout.unwrap_or(action.timeout), key, ..action }).await?;
    let conclude = |action: &ActionStatus| {
        if format.json {
            print_json(action)?
        } else {
            print(headline(action))?
        }
        let failed = matches!(action.state, ActionState::Failed | ActionState::Refused);
        anyhow::ensure!(!failed, "{}", explained(action));
        Ok(ExitCode::SUCCESS)
    };
    if !wait {
        return conclude(&action);
    }
    let waiting = async {
        let (mut statuses, mut told) = (pin!(client.watch_action(job, action.id)), String::new());
        while let Some(status) = statuses.try_next().await? {
            action = status;
            if !action.state.is_final() && !action.message.is_empty() && action.message != told {
                tell("waiting", &explained(&action));
                told.clone_from(&action.message);
            }
        }
        conclude(&action)
    };
    unless_interrupted(&job.id.to_string(), waiting).await
}

fn headline(action: &ActionStatus) -> String {
    format!("action {} {}", action.id, action.state)
}

fn explained(action: &ActionStatus) -> String {
    format!("{}: {}", headline(action), action.message)
}
