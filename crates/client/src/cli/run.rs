//! `heddle run`.

use std::{env, ffi::OsStr, os::unix::ffi::OsStrExt, path::Path, process::ExitCode};

use anyhow::Context;
use heddle_protocol::{launch::is_task_variable, settings::Value};

use super::{
    args::Run,
    jobs::{self, Goal},
    log_printer::{LogPrinter, Style},
    progress::{self, Progress},
    signals::interruption,
    terminal::tell,
};
use crate::{Client, Error, Job, JobState, JobStatus, LogOptions, LogSource, Output, PreparedJob, Source};

pub async fn run(
    flags: Run,
    connect: impl Future<Output = Result<Client, Error>>,
) -> anyhow::Result<ExitCode> {
    let (mut job, client) = (job_from(&flags).map_err(Error::InvalidJob)?, connect.await?);
    if !(flags.isolated || client.credentials().isolated || job.ships_anything()) {
        inherit_surroundings(&mut job)?;
    }
    let job = PreparedJob::new(&job)?;
    progress::upload(&client, &job).await?;
    if flags.detach {
        return jobs::announce(&client, &client.submit_prepared(&job, None).await?, false).await;
    }

    // From here on a signal must not simply end us: that would leave the job running.
    let interrupted = interruption()?;
    let submitted = client.submit_prepared(&job, None).await?;
    let outcome = tokio::select! {
        outcome = attend(&client, &submitted, flags.label) => outcome,
        Ok(code) = interrupted => {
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
    let code = ended
        .exit_code
        .and_then(|code| u8::try_from(code).ok())
        .filter(|&code| code != 0 && ended.state == JobState::Failed);
    Ok(code.map_or(verdict, ExitCode::from))
}

fn job_from(flags: &Run) -> Result<Job, String> {
    let mut job = Job::new(&flags.command);
    let named = [
        ("name", &flags.name),
        ("tasks", &flags.tasks),
        ("parallel", &flags.parallel),
        ("cpus", &flags.cpus),
        ("memory", &flags.memory),
        ("gpus", &flags.gpus),
        ("time_limit", &flags.time_limit),
    ];
    for (key, value) in named {
        value.iter().try_for_each(|value| job.set(key, &Value::Text(value.clone()), Path::new("")))?;
    }
    job.each_line.clone_from(&flags.each_line);
    for setting in &flags.set {
        let (key, value) =
            setting.split_once('=').ok_or_else(|| format!("--set takes KEY=VALUE, not `{setting}`"))?;
        let value =
            if key.starts_with("env.") { Value::Text(value.to_owned()) } else { Value::from_argument(value) };
        job.set(key.trim(), &value, Path::new(""))?;
    }
    let source = |text| Source::parse(text, Path::new(""));
    job.package = flags.package.as_ref().map(source).or(job.package);
    job.files.extend(flags.file.iter().map(source));
    for variable in &flags.env {
        let mut parts = variable
            .as_bytes()
            .splitn(2, |&byte| byte == b'=')
            .map(|part| OsStr::from_bytes(part).to_owned());
        let pair = parts.next().zip(parts.next());
        job.env
            .extend([pair.ok_or_else(|| format!("--env takes NAME=VALUE, not `{}`", variable.display()))?]);
    }
    Ok(job)
}

fn inherit_surroundings(job: &mut Job) -> anyhow::Result<()> {
    if job.workdir.is_none() {
        job.workdir = Some(env::current_dir().context("cannot tell which folder this is")?);
    }
    // Our own HEDDLE_TASK and GPUs, if we have any, say nothing of the task's.
    let is_passed_on = |name: &OsStr| {
        !is_task_variable(name.as_bytes())
            && name != "CUDA_VISIBLE_DEVICES"
            && !name.as_bytes().contains(&b'=')
            && !name.to_str().is_some_and(|name| job.secret_env.contains_key(name))
    };
    for (name, value) in env::vars_os().filter(|(name, _)| is_passed_on(name)) {
        job.env.entry(name).or_insert(value);
    }
    Ok(())
}

/// Shows the job's output and progress until it has ended.
async fn attend(client: &Client, job: &JobStatus, label: bool) -> anyhow::Result<JobStatus> {
    let style = match (label, job.counts.total()) {
        (true, _) => Style::Labelled,
        (false, 1) => Style::Exact,
        (false, _) => Style::Lines,
    };
    let progress = Progress::new(job);
    let options = LogOptions {
        outputs: vec![Output::Stdout, Output::Stderr],
        follow: true,
        ..LogOptions::of(LogSource::AllTasks)
    };
    let output = async {
        match LogPrinter::to_both(style, progress.bar.clone()).print(client.logs(job.id, options)).await {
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
