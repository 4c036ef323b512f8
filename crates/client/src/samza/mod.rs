//! Samza's job files, as Heddle jobs. docs/samza.md says what becomes of each key.

mod config;
mod properties;
mod resources;
mod script;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, path::Path, time::Duration};

use heddle_protocol::{
    TaskId,
    settings::FileError,
    spec::MAIN_ROLE,
    units::{Cpus, Size},
};

use self::config::Config;
use crate::{Job, Kind, job_file::JobFile, resources::Files};

const PACKAGE: &str = "__package";
const CONFIG_FILE: &str = "__config.properties";
/// The node label that stands for a YARN partition.
const PARTITION: &str = "partition";
const NEEDS_COORDINATOR: &str = "with no `task.execute`, this job needs Samza's own JVM job coordinator, and so \
    Heddle's YARN front, which this version lacks\n\
    hint: to run a program of the package as each task, name it in `task.execute`";

pub fn parse(path: &Path, text: &[u8], files: Files) -> Result<JobFile, FileError> {
    let properties =
        properties::parse(text).map_err(|(line, problem)| FileError::new(path, Some(line), problem))?;
    let config = &mut Config {
        path,
        files,
        properties: &properties,
        origins: BTreeMap::new(),
        absent: Default::default(),
    };
    let autosizing = config.flag("autosizing", &["job.autosizing.enabled"])?.unwrap_or(false);
    let execute = config.take("command", &["task.execute"]).map(|found| found.value);

    let mut job = Job::shell(script::script(config, execute.unwrap_or("bin/run-container.sh"), autosizing)?);
    let name = config.take("name", &["job.name"]).ok_or_else(|| config.missing("job.name", "my-job"))?;
    job.name = Some(format!("{}_{}", name.value, config.text("job.id").map_or("1", |id| id.value)));
    set_size(&mut job, config, autosizing)?;
    set_retry(&mut job, config)?;
    set_placement(&mut job, config)?;
    set_master(&mut job, config)?;
    let groups = set_access(&mut job, config);
    // A file that cannot be submitted is checked as it stands in its source tree, before any build.
    let mut warnings = [groups, unmet_wishes(config)].concat();
    match (execute, refusal(config)) {
        (Some(_), Some(refusal)) => return Err(refusal),
        (Some(_), None) => job.attachments = resources::attachments(config)?,
        (None, refusal) => warnings.extend(refusal.map(|refusal| refusal.to_string())),
    }
    warnings.extend(config.slips());
    // Exit 0 completes a task, and yet the job is running only once all are up.
    job.role(MAIN_ROLE);
    job.kind = Kind::Service;

    let (origins, obstacle) =
        (std::mem::take(&mut config.origins), execute.is_none().then_some(NEEDS_COORDINATOR));
    Ok(JobFile { path: path.to_owned(), job, files, origins, warnings, obstacle })
}

fn set_size(job: &mut Job, config: &mut Config<'_>, autosizing: bool) -> Result<(), FileError> {
    let mut size = |blamed_for, what, table| {
        let keys = ["job.autosizing", table, "yarn"].map(|table| format!("{table}.container.{what}"));
        config.number::<u32>(blamed_for, &keys.each_ref().map(String::as_str)[usize::from(!autosizing)..])
    };
    job.tasks = size("tasks", "count", "job")?;
    job.memory = Some(Size::mib(size("memory", "memory.mb", "cluster-manager")?.unwrap_or(1024).into()));
    job.cpus = cores(size("cpus", "cpu.cores", "cluster-manager")?.unwrap_or(1));
    Ok(())
}

fn set_retry(job: &mut Job, config: &mut Config<'_>) -> Result<(), FileError> {
    let count = ["cluster-manager.container.retry.count", "yarn.container.retry.count"];
    let window = ["cluster-manager.container.retry.window.ms", "yarn.container.retry.window.ms"];
    let delay = ["cluster-manager.container.preferred-host.last.retry.delay.ms"];
    let fail_job = ["cluster-manager.container.fail.job.after.retries"];
    let retry = &mut job.retry;
    retry.count = Some(config.number::<i32>("retry.count", &count)?.unwrap_or(8).max(-1));
    // In a window of no length no two failures are in a row, so a task is never given up.
    retry.window = millis(config.number("retry.window", &window)?.unwrap_or(300_000));
    retry.last_delay =
        millis(config.number::<i64>("retry.last_delay", &delay)?.unwrap_or(360_000).saturating_add(1000));
    retry.fail_job = Some(config.flag("retry.fail_job", &fail_job)?.unwrap_or(true));
    (retry.backoff, retry.max_backoff) = (Duration::ZERO, Duration::ZERO);
    Ok(())
}

fn set_placement(job: &mut Job, config: &mut Config<'_>) -> Result<(), FileError> {
    let affinity = ["job.host-affinity.enabled", "yarn.samza.host-affinity.enabled"];
    let timeout = ["cluster-manager.container.request.timeout.ms", "yarn.container.request.timeout.ms"];
    if let Some(factor) = config.take("standbys", &["job.standbytasks.replication.factor"]) {
        let most = TaskId::STANDBYS + 1;
        let copies = factor.value.parse().ok().filter(|copies| (1..=most).contains(copies));
        job.standbys = copies.ok_or_else(|| factor.is_not(&format!("from 1 to {most}")))? - 1;
    }
    job.stateful = config.flag("stateful", &affinity)?.unwrap_or(false) || job.standbys > 0;
    let wait = millis(config.number("affinity_wait", &timeout)?.unwrap_or(5000));
    job.affinity_wait = job.stateful.then_some(wait);
    job.labels = partition(config, "labels", "yarn.container.label");
    // Every queue of YARN's is beneath one called `root`.
    let queue = config.take("queue", &["yarn.queue"]).map(|queue| queue.value.trim());
    job.queue = queue.map(|queue| queue.strip_prefix("root.").unwrap_or(queue).to_owned());
    Ok(())
}

/// Samza's defaults are for a JVM, which the built-in master is not.
fn set_master(job: &mut Job, config: &mut Config<'_>) -> Result<(), FileError> {
    if let Some(memory) = config.number::<u32>("master.memory", &["yarn.am.container.memory.mb"])? {
        job.master.memory = Size::mib(memory.into());
    }
    if let Some(count) = config.number("master.cpus", &["yarn.am.container.cpu.cores"])? {
        job.master.cpus = cores(count);
    }
    job.master_labels = partition(config, "master.labels", "yarn.am.container.label");
    Ok(())
}

/// Hadoop's lists are users, and then after a space groups, each with commas between. Gives a warning for any groups.
fn set_access(job: &mut Job, config: &mut Config<'_>) -> Vec<String> {
    let mut warnings = Vec::new();
    for (blamed_for, key, list) in [
        ("access.view", "yarn.job.view.acl", &mut job.access.view),
        ("access.modify", "yarn.job.modify.acl", &mut job.access.modify),
    ] {
        let Some(acl) = config.take(blamed_for, &[key]) else { continue };
        let (users, groups) = acl.value.split_once(' ').unwrap_or((acl.value, ""));
        list.extend(users.split(',').filter(|user| !user.is_empty()).map(str::to_owned));
        if !groups.trim().is_empty() {
            warnings.push(acl.error("names groups, which get no access: Heddle has only users").to_string());
        }
    }
    warnings
}

/// A key without which the job would not be the one described.
fn refusal(config: &Config<'_>) -> Option<FileError> {
    let key = config.text("yarn.kerberos.principal").or(config.text("yarn.kerberos.keytab"))?;
    Some(key.error(
        "asks for Kerberos, and Heddle would give the job no tickets\n\
         hint: remove the yarn.kerberos keys; your cluster credentials say whose job it is",
    ))
}

/// Keys that have no effect, where that would surprise whoever wrote them.
fn unmet_wishes(config: &Config<'_>) -> Vec<String> {
    let factory =
        config.text("job.factory.class").filter(|factory| !factory.value.ends_with(".YarnJobFactory"));
    let factory = factory.map(|factory| factory.error("has no effect: the job runs on the cluster"));
    factory.into_iter().map(|wish| wish.to_string()).collect()
}

fn partition(config: &mut Config<'_>, blamed_for: &str, key: &str) -> BTreeMap<String, String> {
    config.take(blamed_for, &[key]).map(|label| (PARTITION.into(), label.value.into())).into_iter().collect()
}

fn cores(count: u32) -> Cpus {
    Cpus(u64::from(count) * 1000)
}

fn millis(count: i64) -> Duration {
    Duration::from_millis(count.try_into().unwrap_or(0))
}
