//! What a container is to run, and the process that comes of it.

use std::{
    collections::BTreeMap,
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::PathBuf,
    sync::Arc,
};

use heddle_protocol::{
    ContainerId, JobId,
    launch::{expand, port_variable},
    spec::MAIN_ROLE,
    wire::{Account, ContainerStatus, Launch, User, Variable},
};
use prost::Message;

use crate::keeper::protocol::{Handover, Process, Streams};

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// What the tasks of a job share. It is stored once for them all, so no field is ever renumbered.
#[derive(Clone, PartialEq, Message)]
pub struct Context {
    #[prost(string, tag = "1")]
    pub job_name: String,
    #[prost(uint32, tag = "2")]
    pub task_count: u32,
    #[prost(message, required, tag = "3")]
    pub launch: Launch,
}

/// One version of a container, as the localizer needs it.
#[derive(Clone, Debug)]
pub struct Plan {
    pub status: ContainerStatus,
    pub user: User,
    pub input: Option<Vec<u8>>,
    /// Which of the container's folders.
    pub folder: u32,
    /// Whether that has yet to be made.
    pub is_new: bool,
    pub work: Work,
}

#[derive(Clone, Debug)]
pub enum Work {
    Master { token: String },
    Task(Arc<Context>),
}

/// What the localizer has made ready.
#[derive(Debug)]
pub enum Prepared {
    Master(Handover),
    Task(Site),
}

/// Where a task runs, and as whom.
#[derive(Debug, Default)]
pub struct Site {
    pub account: Option<Account>,
    pub home: PathBuf,
    pub temporary: PathBuf,
    pub secrets: Option<PathBuf>,
    pub secret_env: Vec<Variable>,
    pub stdout: PathBuf,
    pub stderr: PathBuf,
}

/// What tasks are told of their node, and held to by it.
#[derive(Clone, Debug, Default)]
pub struct Surroundings {
    pub node: String,
    pub host: String,
    pub has_gpus: bool,
    pub process_limit: u32,
}

/// A client's hold on a process's streams.
#[derive(Clone, Debug, Default)]
pub struct Attachment {
    /// Its `TERM`, if it has a terminal.
    pub terminal: Option<String>,
    /// A command to run in place of the task's own.
    pub argv: Vec<Vec<u8>>,
}

impl Plan {
    pub fn container(&self) -> ContainerId {
        ContainerId(self.status.container)
    }

    pub fn job(&self) -> JobId {
        JobId(self.status.job)
    }

    pub fn launch(&self) -> Option<&Launch> {
        if let Work::Task(context) = &self.work { Some(&context.launch) } else { None }
    }

    /// The process for a task, or for a command run beside it.
    pub fn process(
        &self,
        context: &Context,
        site: Site,
        around: &Surroundings,
        attachment: Option<Attachment>,
    ) -> Process {
        let (launch, ours) = (&context.launch, self.variables(context, around, attachment.as_ref()));
        let mut env = BTreeMap::from([
            (&b"PATH"[..], DEFAULT_PATH.as_bytes()),
            (b"HOME", site.home.as_os_str().as_bytes()),
            (b"TMPDIR", site.temporary.as_os_str().as_bytes()),
        ]);
        env.extend(launch.env.iter().map(|variable| (&*variable.name, &*variable.value)));
        env.extend(ours.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes())));
        env.extend(self.input.as_deref().map(|input| (&b"HEDDLE_INPUT"[..], input)));
        env.extend(
            site.secrets.as_ref().map(|folder| (&b"HEDDLE_SECRETS_DIR"[..], folder.as_os_str().as_bytes())),
        );

        let streams = attachment.as_ref().map_or(Streams::Logs, |held| {
            if held.terminal.is_some() { Streams::Terminal } else { Streams::Passed }
        });
        let argv = match (attachment.map(|held| held.argv).filter(|argv| !argv.is_empty()), &*launch.argv) {
            (Some(argv), _) => argv,
            (None, []) => vec![b"/bin/sh".into(), b"-c".into(), launch.script.clone()],
            (None, argv) => {
                argv.iter().map(|argument| expand(argument, |name| env.get(name).copied())).collect()
            }
        };
        // After the expanding, since anyone on the node can read a command line.
        env.extend(site.secret_env.iter().map(|variable| (&*variable.name, &*variable.value)));
        let env = env.into_iter().map(|(name, value)| [name, value].join(&b'=')).collect();
        let folder = if launch.workdir.is_empty() { bytes(site.home) } else { launch.workdir.clone() };
        Process {
            argv,
            env,
            folder,
            account: site.account,
            stdout: bytes(site.stdout),
            stderr: bytes(site.stderr),
            streams: streams.into(),
        }
    }

    fn variables(
        &self,
        context: &Context,
        around: &Surroundings,
        attachment: Option<&Attachment>,
    ) -> Vec<(String, String)> {
        let details = self.status.details.clone().unwrap_or_default();
        let gpus: Vec<_> = details.gpus.iter().map(u32::to_string).collect();
        let always = [
            ("HEDDLE_JOB_ID", self.job().to_string()),
            ("HEDDLE_JOB_NAME", context.job_name.clone()),
            ("HEDDLE_ROLE", MAIN_ROLE.to_owned()),
            ("HEDDLE_TASK", self.status.task().to_string()),
            ("HEDDLE_TASKS", context.task_count.to_string()),
            ("HEDDLE_NODE", around.node.clone()),
            ("HEDDLE_HOST", around.host.clone()),
            ("HEDDLE_CONTAINER_ID", self.container().to_string()),
            ("HEDDLE_EPOCH", self.status.container.to_string()),
            ("HEDDLE_STANDBY", "0".to_owned()),
        ];
        let terminal = attachment.and_then(|held| held.terminal.clone()).filter(|name| !name.is_empty());
        // Empty hides every GPU from a task that asked for none.
        let sometimes = [
            around.has_gpus.then(|| ("CUDA_VISIBLE_DEVICES", gpus.join(","))),
            terminal.map(|name| ("TERM", name)),
        ];
        let named = always
            .into_iter()
            .chain(sometimes.into_iter().flatten())
            .map(|(name, value)| (name.to_owned(), value));
        named
            .chain(details.ports.iter().map(|(name, port)| (port_variable(name), port.to_string())))
            .collect()
    }
}

pub fn bytes(path: PathBuf) -> Vec<u8> {
    path.into_os_string().into_vec()
}
