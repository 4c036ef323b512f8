//! What a container is to run, and the command line and environment that come of it.

use std::{collections::BTreeMap, os::unix::ffi::OsStrExt, path::Path, sync::Arc};

use heddle_protocol::{
    ContainerId, JobId,
    spec::{MAIN_ROLE, expand},
    wire::{ContainerStatus, Grant, Launch},
};

use crate::records::ContainerRecord;

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// The built-in master has nothing to save when it is stopped.
const MASTER_GRACE_MS: u64 = 1000;

#[derive(Debug)]
pub struct Plan {
    pub grant: Grant,
    pub work: Work,
}

#[derive(Debug)]
pub enum Work {
    Master { token: String },
    Task { job: Arc<JobLaunch>, task: u32, input: Option<Vec<u8>> },
}

/// What the tasks of a job share.
#[derive(Debug)]
pub struct JobLaunch {
    pub name: String,
    pub task_count: u32,
    pub launch: Launch,
}

/// Where a task finds itself.
pub struct Surroundings<'a> {
    pub node: &'a str,
    pub host: &'a str,
    pub home: &'a Path,
    pub temporary: &'a Path,
}

impl Plan {
    pub fn container(&self) -> ContainerId {
        ContainerId(self.grant.container)
    }

    pub fn job(&self) -> JobId {
        JobId(self.grant.job)
    }

    pub fn record(&self) -> ContainerRecord {
        let (task, stop_grace_ms) = match &self.work {
            Work::Master { .. } => (None, MASTER_GRACE_MS),
            Work::Task { job, task, .. } => (Some(*task), job.launch.stop_grace_ms),
        };
        let Grant { container, job, size, .. } = self.grant;
        ContainerRecord {
            status: ContainerStatus { container, job, task, size, pid: 0, exit: None },
            stop_grace_ms,
            born: 0,
        }
    }
}

impl JobLaunch {
    /// A task's arguments, and its environment as `NAME=value`.
    pub fn command(
        &self,
        grant: &Grant,
        task: u32,
        input: Option<&[u8]>,
        around: &Surroundings<'_>,
    ) -> (Vec<Vec<u8>>, Vec<Vec<u8>>) {
        let ours = [
            ("HEDDLE_JOB_ID", JobId(grant.job).to_string()),
            ("HEDDLE_JOB_NAME", self.name.clone()),
            ("HEDDLE_ROLE", MAIN_ROLE.to_owned()),
            ("HEDDLE_TASK", task.to_string()),
            ("HEDDLE_TASKS", self.task_count.to_string()),
            ("HEDDLE_NODE", around.node.to_owned()),
            ("HEDDLE_HOST", around.host.to_owned()),
            ("HEDDLE_CONTAINER_ID", ContainerId(grant.container).to_string()),
            ("HEDDLE_EPOCH", grant.container.to_string()),
            ("HEDDLE_STANDBY", "0".to_owned()),
        ];
        let mut env = BTreeMap::from([
            (&b"PATH"[..], DEFAULT_PATH.as_bytes()),
            (b"HOME", around.home.as_os_str().as_bytes()),
            (b"TMPDIR", around.temporary.as_os_str().as_bytes()),
        ]);
        env.extend(self.launch.env.iter().map(|variable| (&*variable.name, &*variable.value)));
        env.extend(ours.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes())));
        env.extend(input.map(|input| (&b"HEDDLE_INPUT"[..], input)));

        let argv = match &*self.launch.argv {
            [] => vec![b"/bin/sh".into(), b"-c".into(), self.launch.script.clone()],
            argv => argv.iter().map(|argument| expand(argument, |name| env.get(name).copied())).collect(),
        };
        (argv, env.into_iter().map(|(name, value)| [name, value].join(&b'=')).collect())
    }
}
