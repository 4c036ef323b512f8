//! The flags that name a task.

use std::{pin::pin, str::FromStr};

use clap::Args;
use futures_util::TryStreamExt;
use heddle_protocol::TaskId;

use crate::{Client, Error, JobStatus};

#[derive(Clone, Debug, Args)]
pub struct TaskChoice {
    /// Which task: N or, if the job has several roles, ROLE/N
    #[arg(long, value_name = "[ROLE/]N")]
    task: Option<TaskName>,
    /// Which role
    #[arg(long, value_name = "ROLE")]
    role: Option<String>,
    /// That task's standby with this number, from 1. `--task N~K` says the same
    #[arg(long, value_name = "K", value_parser = standby)]
    standby: Option<u32>,
}

/// What the flags come to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Chosen {
    Job,
    Role(u32),
    Task(TaskId),
}

/// A task as [`JobStatus::label`] writes it.
#[derive(Clone, Debug)]
struct TaskName {
    role: Option<String>,
    index: u32,
    standby: Option<u32>,
}

impl TaskChoice {
    pub async fn some(&self, client: &Client, job: &JobStatus) -> Result<Chosen, Error> {
        Ok(match (&self.task, &self.role, self.standby) {
            (None, None, None) => Chosen::Job,
            (None, Some(role), None) => Chosen::Role(job.role(Some(role))?.number),
            _ => Chosen::Task(self.one(client, job, "say which with --task").await?),
        })
    }

    /// The task that is named, or else the only one that could be meant.
    pub async fn one(&self, client: &Client, job: &JobStatus, hint: &str) -> Result<TaskId, Error> {
        if let Some(name) = &self.task {
            return self.named(name, job);
        }
        let role = self.role.as_deref().map(|name| job.role(Some(name))).transpose()?;
        let tasks = role.map_or(job.counts.total(), |role| role.tasks);
        if tasks != 1 {
            let within = role.map(|role| format!(" in the role {}", role.name)).unwrap_or_default();
            return Err(Error::InvalidJob(format!("{} has {tasks} tasks{within}\nhint: {hint}", job.name)));
        }
        // In a rerun or a system job, its index need not be 0.
        let candidates = client
            .tasks(job.id, &[])
            .try_filter(|task| std::future::ready(role.is_none_or(|role| role.number == task.id.role())));
        let only = pin!(candidates).try_next().await?.map(|task| task.id).unwrap_or_default();
        Ok(only.with_copy(self.standby.unwrap_or(0)))
    }

    fn named(&self, name: &TaskName, job: &JobStatus) -> Result<TaskId, Error> {
        let role = agree("role", name.role.as_deref(), self.role.as_deref())?;
        let standby = agree("standby", name.standby, self.standby)?;
        if let (None, [first, _, ..]) = (role, &*job.roles) {
            let example = format!(", or write --task {}/{}", first.name, name.index);
            return job
                .task(None, name.index)
                .map_err(|error| Error::InvalidJob(format!("{error}{example}")));
        }
        Ok(job.task(role, name.index)?.with_copy(standby.unwrap_or(0)))
    }
}

impl FromStr for TaskName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (role, rest) =
            text.split_once('/').map_or((None, text), |(role, rest)| (Some(role.into()), rest));
        let (index, copy) = rest.split_once('~').map_or((rest, None), |(index, copy)| (index, Some(copy)));
        let index = index.parse().map_err(|_| "write a task like 3 or worker/3")?;
        Ok(Self { role, index, standby: copy.map(standby).transpose()? })
    }
}

fn standby(text: &str) -> Result<u32, String> {
    let number = text.parse().ok().filter(|number| (1..=TaskId::STANDBYS).contains(number));
    number.ok_or_else(|| format!("a standby's number is from 1 to {}", TaskId::STANDBYS))
}

fn agree<T: PartialEq>(flag: &str, in_task: Option<T>, by_flag: Option<T>) -> Result<Option<T>, Error> {
    if in_task.is_some() && by_flag.is_some() && in_task != by_flag {
        return Err(Error::InvalidJob(format!("--task and --{flag} disagree\nhint: name the {flag} once")));
    }
    Ok(in_task.or(by_flag))
}

#[cfg(test)]
mod tests {
    use clap::FromArgMatches;

    use super::*;
    use crate::roles::tests::service;

    fn choose(job: &JobStatus, flags: &str) -> Result<TaskId, String> {
        let command = TaskChoice::augment_args(clap::Command::new("heddle").no_binary_name(true));
        let matches = command.try_get_matches_from(flags.split(' ')).map_err(|error| error.to_string())?;
        let choice = TaskChoice::from_arg_matches(&matches).unwrap();
        choice.named(choice.task.as_ref().unwrap(), job).map_err(|error| error.to_string())
    }

    #[test]
    fn every_way_to_name_a_task_gives_its_number() {
        let (one, two) = (service(&[("db", 4)]), service(&[("db", 0), ("worker", 1)]));
        for (job, flags, role, copy) in [
            (&one, "--task 3", 4, 0),
            (&one, "--task 3 --standby 2", 4, 2),
            (&two, "--task worker/3", 1, 0),
            (&two, "--task 3 --role worker", 1, 0),
            (&two, "--task worker/3~1 --role worker", 1, 1),
        ] {
            assert_eq!(choose(job, flags), Ok(TaskId::new(role, 3).with_copy(copy)), "{flags}");
        }
        for (flags, expected) in [
            ("--task 3", "several roles: db, worker\nhint: say which with --role, or write --task db/3"),
            ("--task cache/3", "no role `cache`\nhint: it has db, worker"),
            ("--task db/3 --role worker", "--task and --role disagree"),
            ("--task db/16777216", "has no task 16777216"),
            ("--task db/3 --standby 8", "from 1 to 7"),
            ("--task db", "like 3 or worker/3"),
        ] {
            let error = choose(&two, flags).unwrap_err();
            assert!(error.contains(expected), "{flags}: {error}");
        }
    }
}
