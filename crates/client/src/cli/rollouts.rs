//! `heddle apply`, `rollback` and `scale`.

use std::{pin::pin, process::ExitCode, time::Duration};

use anyhow::Context;
use futures_util::TryStreamExt;
use tokio::time::{Instant, sleep_until};

use super::{
    args::{Apply, Format, Scale},
    check,
    jobs::{self, unless_interrupted},
    progress, tables,
    terminal::{inert, print, print_json, tell},
};
use crate::{Applied, Change, Client, Effect, Error, JobState, JobStatus, Kind, RolloutState};

/// The least time between two lines of progress.
const PACE: Duration = Duration::from_secs(1);

/// What `--wait` waits for.
#[derive(Clone, Copy, Debug)]
enum Aim {
    /// The rollout of this version, which has failed if it is rolled back.
    NewVersion(u32),
    /// The job already has the spec that is wanted, even if it came by it in a rollback.
    SameVersion(u32),
    /// The role with this number has its tasks.
    Scaled { role: u32, tasks: u32 },
}

pub async fn apply(
    Apply { file, wait, dry_run, format }: Apply,
    connect: impl Future<Output = Result<Client, Error>>,
) -> anyhow::Result<ExitCode> {
    let (prepared, client) = (check::load(&file)?, connect.await?);
    if dry_run {
        return show_plan(&prepared.spec.name, &client.plan(&prepared).await?, format);
    }
    progress::upload(&client, &prepared).await?;
    let applied = client.apply_prepared(&prepared).await?;
    let job = applied.job.clone().context("the cluster did not say which job it applied")?;
    let (outcome, aim) = match applied.effect {
        Effect::Created => ("created".to_owned(), Aim::NewVersion(job.version)),
        Effect::Unchanged if job.rollout.state == RolloutState::Updating => (
            format!("unchanged, and still updating to version {}", job.version),
            Aim::NewVersion(job.version),
        ),
        Effect::Unchanged => ("unchanged".to_owned(), Aim::SameVersion(job.version)),
        Effect::Updated if applied.only_access => {
            let is_updating = job.rollout.state == RolloutState::Updating;
            (
                "changed who has access".to_owned(),
                if is_updating { Aim::NewVersion } else { Aim::SameVersion }(job.version),
            )
        }
        Effect::Updated => (format!("updating to version {}", job.version), Aim::NewVersion(job.version)),
    };
    tell(&job.name, &outcome);
    if !format.json {
        print(job.id)?;
    }
    conclude(&client, job, wait.then_some(aim), |job| match format.json {
        true => print_applied(&applied, Some(job)),
        false => Ok(()),
    })
    .await
}

pub async fn rollback(client: &Client, job: &str, wait: bool, format: Format) -> anyhow::Result<ExitCode> {
    let before = client.find(job).await?;
    let job = client.rollback(before.id, before.version).await?;
    let outcome = format!("going back to what it ran before, as version {}", job.version);
    report(client, &outcome, wait.then_some(Aim::NewVersion(job.version)), job, format).await
}

pub async fn scale(
    client: &Client,
    Scale { job, tasks, role, wait, format }: Scale,
) -> anyhow::Result<ExitCode> {
    let before = client.find(&job).await?;
    let role = before.role(role.as_deref())?;
    let job = client.scale(before.id, role.number, tasks).await?;
    let which = if before.roles.len() > 1 { format!(" of {}", role.name) } else { String::new() };
    let outcome = format!("scaled from {} to {}{which}", role.tasks, tables::plural(tasks, "task"));
    report(client, &outcome, wait.then_some(Aim::Scaled { role: role.number, tasks }), job, format).await
}

async fn report(
    client: &Client,
    outcome: &str,
    aim: Option<Aim>,
    job: JobStatus,
    format: Format,
) -> anyhow::Result<ExitCode> {
    if !format.json {
        jobs::report(&job, outcome, format)?;
    }
    conclude(client, job, aim, |job| if format.json { print_json(job) } else { Ok(()) }).await
}

/// Waits, if there is an aim, and then shows the latest status.
async fn conclude(
    client: &Client,
    job: JobStatus,
    aim: Option<Aim>,
    show: impl FnOnce(&JobStatus) -> std::io::Result<()>,
) -> anyhow::Result<ExitCode> {
    let Some(aim) = aim else { return Ok(show(&job).map(|()| ExitCode::SUCCESS)?) };
    let waiting = async {
        let (job, outcome) = follow(client, &job, aim).await?;
        show(&job)?;
        match outcome {
            Err(problem) => anyhow::bail!("job {} ({}) {problem}", job.name, job.id),
            Ok(()) if job.state.is_final() => return Ok(jobs::verdict_without_output(&job)),
            Ok(()) => tell(&job.name, &tables::readiness(&job)),
        }
        Ok(ExitCode::SUCCESS)
    };
    unless_interrupted(&job.id.to_string(), waiting).await
}

async fn follow(
    client: &Client,
    job: &JobStatus,
    aim: Aim,
) -> anyhow::Result<(JobStatus, Result<(), String>)> {
    let mut statuses = pin!(client.watch(job.id));
    let (mut latest, mut told, mut due) = (String::new(), String::new(), Instant::now());
    loop {
        tokio::select! {
            status = statuses.try_next() => {
                let status = status?.context("the watch ended before the job did")?;
                if let Some(outcome) = aim.outcome(&status) {
                    return Ok((status, outcome));
                }
                latest = progress_line(&status);
            }
            () = sleep_until(due), if latest != told => {
                tell("waiting", &latest);
                (told, due) = (latest.clone(), Instant::now() + PACE);
            }
        }
    }
}

impl Aim {
    /// Nothing while there is more to wait for. An error completes a sentence that starts with the job.
    fn outcome(self, job: &JobStatus) -> Option<Result<(), String>> {
        let failure = job.rollout.failure.as_deref().unwrap_or("it failed");
        match self {
            _ if job.state.is_final() => Some(Ok(())),
            Self::NewVersion(ours) | Self::SameVersion(ours) if job.version > ours => {
                Some(Err(format!("is now at version {}, which superseded version {ours}", job.version)))
            }
            Self::NewVersion(ours) if job.rollout.state == RolloutState::RolledBack => {
                Some(Err(format!("rolled back from version {ours}: {failure}")))
            }
            // It has no tasks of its own to wait for.
            _ if job.schedule.is_some() => Some(Ok(())),
            // A job stays `running` while its tasks are down. One that was given up is not worth waiting for.
            Self::SameVersion(_)
                if job.counts.failed == 0
                    && job.roles.iter().any(|role| role.kind != Kind::Batch && role.ready < role.tasks) =>
            {
                None
            }
            Self::NewVersion(_) | Self::SameVersion(_) => {
                (job.state == JobState::Running && !job.rollout.state.is_under_way()).then_some(Ok(()))
            }
            Self::Scaled { role, tasks } => {
                let Some(role) = job.roles.iter().find(|it| it.number == role && it.tasks == tasks) else {
                    return Some(Err("was changed again before it had its tasks".to_owned()));
                };
                // A batch task that has finished will never be ready.
                let up = if role.kind == Kind::Batch { job.counts.pending == 0 } else { role.ready >= tasks };
                up.then_some(Ok(()))
            }
        }
    }
}

fn progress_line(job: &JobStatus) -> String {
    let reason = job.diagnostics.lines().next().map(|reason| format!("; {reason}")).unwrap_or_default();
    format!("{}{reason}", tables::readiness(job))
}

fn show_plan(name: &str, plan: &Applied, format: Format) -> anyhow::Result<ExitCode> {
    let outcome = match plan.effect {
        Effect::Created => "would be created",
        Effect::Unchanged => "unchanged",
        Effect::Updated if plan.changes.is_empty() => {
            "would be updated, in something that is not shown, such as a URL's query"
        }
        Effect::Updated => "would be updated",
    };
    tell(name, outcome);
    if format.json {
        print_applied(plan, plan.job.as_ref())?;
        return Ok(ExitCode::SUCCESS);
    }
    for Change { key, from, to } in &plan.changes {
        let [from, to] = [from, to].map(|value| value.as_deref().unwrap_or("(none)"));
        print(inert(&format!("{key}: {from} -> {to}")).replace('\n', "\\n"))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn print_applied(applied: &Applied, job: Option<&JobStatus>) -> std::io::Result<()> {
    print_json(&Applied { job: job.cloned(), ..applied.clone() })
}

#[cfg(test)]
mod tests {
    use heddle_protocol::wire;

    use super::*;
    use crate::roles::tests::service;

    #[test]
    fn a_wait_ends_only_when_its_own_change_is_settled() {
        use RolloutState::*;
        let (new, same, scaled) =
            (Aim::NewVersion(2), Aim::SameVersion(2), Aim::Scaled { role: 0, tasks: 2 });
        type Edit = fn(&mut JobStatus);
        let cases: &[(Aim, RolloutState, Edit, &str)] = &[
            (new, Complete, |_| {}, "done"),
            (new, Complete, |job| job.state = JobState::Pending, "waits"),
            (new, Updating, |_| {}, "waits"),
            (new, Updating, |job| job.state = JobState::Killed, "done"),
            (new, Complete, |job| job.version = 3, "is now at version 3, which superseded version 2"),
            (new, RollingBack, |_| {}, "waits"),
            (
                new,
                RolledBack,
                |job| job.rollout.failure = Some("it hung".into()),
                "rolled back from version 2: it hung",
            ),
            (same, RollingBack, |_| {}, "waits"),
            (same, RolledBack, |_| {}, "done"),
            (
                new,
                Complete,
                |job| {
                    (job.state, job.schedule) = (JobState::Pending, Some(wire::Timetable::default().into()))
                },
                "done",
            ),
            (scaled, Complete, |_| {}, "done"),
            (scaled, Complete, |job| job.roles[0].ready = 1, "waits"),
            (scaled, Complete, |job| (job.roles[0].kind, job.roles[0].ready) = (Kind::Batch, 1), "done"),
            (scaled, Complete, |job| job.roles[0].tasks = 5, "was changed again before it had its tasks"),
        ];
        for (row, &(aim, state, edit, expected)) in cases.iter().enumerate() {
            let mut job = service(&[("main", 0)]);
            job.rollout.state = state;
            edit(&mut job);
            let outcome =
                aim.outcome(&job).map_or("waits".into(), |ended| ended.err().unwrap_or("done".into()));
            assert_eq!(outcome, expected, "row {row}");
        }
    }
}
