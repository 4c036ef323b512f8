//! `heddle check`, and the reading of job files for other commands.

use std::path::Path;

use heddle_protocol::wire::{JobKind, Role};

use super::terminal::{print, print_json, tell};
use crate::{
    Error, PreparedJob,
    description::{describe, sole_role},
    job_file::JobFile,
};

pub fn check(path: &Path, json: bool) -> anyhow::Result<()> {
    let file = JobFile::read(path)?;
    let spec = prepare(&file)?.spec;
    if json {
        print_json(&describe(&spec))?;
    } else {
        let named = |role: &Role| format!("\n  {}: {}", role.name, summary(role));
        let roles = match sole_role(&spec) {
            Some(role) => summary(role),
            None => format!("these roles:{}", spec.roles.iter().map(named).collect::<String>()),
        };
        print(format_args!("{} is valid: {} has {roles}", path.display(), spec.name))?;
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
    format!("{tasks} with {}", role.task_size())
}
