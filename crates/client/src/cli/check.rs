//! `heddle check`, and the reading of job files for other commands.

use std::path::Path;

use heddle_protocol::{
    Clock, Time,
    wire::{JobKind, JobSpec, Role},
};

use super::terminal::{inert, print, print_json, tell};
use crate::{
    Error, PreparedJob,
    description::{next_runs, resolved, sole_role},
    job_file::JobFile,
};

pub fn check(path: &Path, json: bool) -> anyhow::Result<()> {
    let file = JobFile::read(path)?;
    let spec = prepare(&file)?.spec;
    if json {
        print_json(&resolved(&spec))?;
    } else {
        let named = |role: &Role| format!("\n  {}: {}", role.name, summary(role));
        let roles = match sole_role(&spec) {
            Some(role) => summary(role),
            None => format!("these roles:{}", spec.roles.iter().map(named).collect::<String>()),
        };
        print(format_args!("{} is valid: {} has {roles}", path.display(), spec.name))?;
        terms(&spec, Clock::wall()).iter().try_for_each(|term| print(inert(term)))?;
    }
    file.obstacle.into_iter().for_each(|obstacle| tell("note", obstacle));
    Ok(())
}

/// Reads a job file that is to be run.
pub fn load(path: &Path) -> Result<PreparedJob, Error> {
    prepare(&JobFile::read(path)?.runnable()?)
}

fn prepare(file: &JobFile) -> Result<PreparedJob, Error> {
    file.warnings.iter().for_each(|warning| tell("warning", warning));
    file.prepare()
}

fn summary(role: &Role) -> String {
    let tasks = match (role.kind(), role.tasks) {
        (JobKind::System, _) => "a task on every node, each".to_owned(),
        (_, 1) => "1 task".to_owned(),
        (_, tasks) => format!("{tasks} tasks, each"),
    };
    let named: String = role.named.iter().map(|(name, count)| format!(", {name}={count}")).collect();
    let class = match (role.gang, role.opportunistic) {
        (true, _) => ", in a gang",
        (_, true) => ", opportunistic",
        _ => "",
    };
    format!("{tasks} with {}{named}{class}", role.task_size())
}

/// A line for each key of the whole job that is not at its default.
fn terms(spec: &JobSpec, now: Time) -> Vec<String> {
    let schedule = spec.schedule.as_ref().map(|schedule| {
        let times = Vec::from_iter(next_runs(spec, now).map(|time| schedule.show(time)));
        format!("next runs: {}", times.join(", "))
    });
    let listed =
        |what, names: &[String]| (!names.is_empty()).then(|| format!("{what}: {}", names.join(", ")));
    let terms = [
        (!spec.queue.is_empty()).then(|| format!("queue: {}", spec.queue)),
        (spec.priority != 0).then(|| format!("priority: {}", spec.priority)),
        listed("after", &spec.after),
        spec.keep_nodes.then(|| "keeps the nodes that it has run on until it ends".to_owned()),
        spec.access.as_ref().and_then(|lists| listed("may view", &lists.view)),
        spec.access.as_ref().and_then(|lists| listed("may modify", &lists.modify)),
        schedule,
    ];
    terms.into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Job;

    #[test]
    fn a_schedules_times_are_given_in_its_zone() {
        let terms = |job: &Job| terms(&PreparedJob::new(job).unwrap().spec, Time(0));
        assert!(terms(&Job::shell("a")).is_empty());
        let (schedule, time_zone) = (Some("0 3 1 * *".into()), Some("Asia/Tokyo".into()));
        assert_eq!(
            terms(&Job { schedule, time_zone, priority: 2, ..Job::shell("a") }),
            [
                "priority: 2",
                "next runs: 1970-02-01 03:00:00 JST, 1970-03-01 03:00:00 JST, 1970-04-01 03:00:00 JST"
            ]
        );
    }
}
