//! What a container is to run, and the process that comes of it.

use std::{
    collections::BTreeMap,
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::PathBuf,
    sync::Arc,
};

use heddle_protocol::{
    ContainerId, JobId, TaskId, contract,
    launch::{FIRST_TASK_HOST, Given, expand, port_variable},
    spec::MAIN_ROLE,
    wire::{Account, ContainerStatus, Launch, User, Variable, control_request::FirstTask, health},
};
use prost::Message;

use crate::{
    core::Amount,
    gang,
    keeper::protocol::{Handover, Process, Streams},
    peers,
    state::StateKey,
};

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

type Environment = BTreeMap<Vec<u8>, Vec<u8>>;

/// What the tasks of a role share. It is stored once for them all, so no field is ever renumbered.
#[derive(Clone, PartialEq, Message)]
pub struct Context {
    #[prost(string, tag = "1")]
    pub job_name: String,
    #[prost(uint32, tag = "2")]
    pub task_count: u32,
    #[prost(message, required, tag = "3")]
    pub launch: Launch,
    /// Empty for the main one.
    #[prost(string, tag = "4")]
    pub role: String,
    /// They have a `HEDDLE_PEERS`.
    #[prost(bool, tag = "5")]
    pub peers: bool,
    /// They are of a gang.
    #[prost(bool, tag = "6")]
    pub gang: bool,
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
    /// Absent for the built-in master.
    pub context: Option<Arc<Context>>,
    /// A master's credential, until it has started.
    pub token: Option<String>,
    pub state: Option<StateKey>,
    pub first_task: Option<Box<FirstTask>>,
}

/// What the localizer has made ready.
#[derive(Debug)]
pub enum Prepared {
    Master(Handover),
    Task(Site),
}

/// Where a task or a custom master runs, and as whom.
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
    pub capacity: Amount,
    pub process_limit: u32,
    /// The folders that hold peers files and state folders.
    pub work_dir: PathBuf,
    pub state_dir: PathBuf,
}

/// A client's hold on a process's streams.
#[derive(Clone, Debug, Default)]
pub struct Attachment {
    /// Its `TERM`, if it has a terminal.
    pub terminal: Option<String>,
    /// A command to run in place of the task's own.
    pub argv: Vec<Vec<u8>>,
}

/// One process's health check, with every variable filled in.
#[derive(Debug, PartialEq)]
pub enum Check {
    Http(String),
    Tcp(u16),
    Command(Process),
}

impl Context {
    pub fn role_name(&self) -> &str {
        if self.role.is_empty() { MAIN_ROLE } else { &self.role }
    }
}

impl Plan {
    pub fn container(&self) -> ContainerId {
        ContainerId(self.status.container)
    }

    pub fn job(&self) -> JobId {
        JobId(self.status.job)
    }

    pub fn launch(&self) -> Option<&Launch> {
        self.context.as_ref().map(|context| &context.launch)
    }

    /// Whether it is a master that is handed its credential. YARN's get only tokens that are derived from that.
    pub fn takes_assignment(&self) -> bool {
        self.token.is_some() && !self.launch().is_some_and(Launch::has_contract)
    }

    pub fn given(&self) -> Given {
        let (peers, gang) = self.context.as_ref().map_or((false, false), |it| (it.peers, it.gang));
        Given { input: self.input.is_some(), state: self.state.is_some(), peers, gang }
    }

    /// The container's own process, or a command run beside it.
    pub fn process(
        &self,
        context: &Context,
        site: &Site,
        around: &Surroundings,
        attachment: Option<Attachment>,
    ) -> Process {
        let (launch, mut env) = (&context.launch, self.environment(context, site, around));
        let streams = match &attachment {
            Some(Attachment { terminal: Some(_), .. }) => Streams::Terminal,
            // A custom master's input is a pipe.
            None if !self.takes_assignment() => Streams::Logs,
            _ => Streams::Passed,
        };
        let Attachment { terminal, argv } = attachment.unwrap_or_default();
        env.extend(terminal.filter(|name| !name.is_empty()).map(|name| (b"TERM".into(), name.into())));
        let argv = match &*argv {
            [] if launch.has_contract() => {
                vec![contract::SHELL.into(), bytes(site.home.join(contract::SCRIPT))]
            }
            [] => command_line(&launch.argv, &launch.script, &env),
            _ => argv,
        };
        assemble(launch, site, argv, env, streams)
    }

    /// How its health is checked, if it is.
    pub fn check(&self, site: &Site, around: &Surroundings) -> Option<Check> {
        let context = self.context.as_ref()?;
        let check = context.launch.health.as_ref()?.check.as_ref()?;
        let mut env = self.environment(context, site, around);
        Some(match check {
            health::Check::Http(url) => {
                for name in ["HEDDLE_HOST", FIRST_TASK_HOST] {
                    if let Some(host) = env.get_mut(name.as_bytes()).filter(|host| host.contains(&b':')) {
                        *host = [b"[", &**host, b"]"].concat();
                    }
                }
                Check::Http(String::from_utf8_lossy(&fill(url.as_bytes(), &env)).into())
            }
            health::Check::Tcp(name) => Check::Tcp(*self.status.details.as_ref()?.ports.get(name)? as u16),
            health::Check::Command(command) => {
                let argv = command_line(&command.argv, &command.script, &env);
                Check::Command(assemble(&context.launch, site, argv, env, Streams::Passed))
            }
        })
    }

    /// All but the secrets.
    fn environment(&self, context: &Context, site: &Site, around: &Surroundings) -> Environment {
        let mut env = Environment::new();
        let mut set = |name: &[u8], value: &[u8]| drop(env.insert(name.into(), value.into()));
        set(b"PATH", DEFAULT_PATH.as_bytes());
        set(b"HOME", site.home.as_os_str().as_bytes());
        set(b"TMPDIR", site.temporary.as_os_str().as_bytes());
        context.launch.env.iter().for_each(|variable| set(&variable.name, &variable.value));
        self.variables(context, around).for_each(|(name, value)| set(name.as_bytes(), value.as_bytes()));
        let sometimes = [
            ("HEDDLE_INPUT", self.input.clone()),
            ("HEDDLE_SECRETS_DIR", site.secrets.clone().map(bytes)),
            ("HEDDLE_STATE_DIR", self.state.as_ref().map(|key| bytes(key.path(&around.state_dir)))),
            ("HEDDLE_PEERS", context.peers.then(|| bytes(peers::path(&around.work_dir, self.job())))),
        ];
        env.extend(sometimes.into_iter().filter_map(|(name, value)| Some((name.into(), value?))));
        env
    }

    fn variables(&self, context: &Context, around: &Surroundings) -> impl Iterator<Item = (String, String)> {
        let details = self.status.details.clone().unwrap_or_default();
        let gpus: Vec<_> = details.gpus.iter().map(u32::to_string).collect();
        let always = [
            ("HEDDLE_JOB_ID", self.job().to_string()),
            ("HEDDLE_JOB_NAME", context.job_name.clone()),
            ("HEDDLE_NODE", around.node.clone()),
            ("HEDDLE_HOST", around.host.clone()),
            ("HEDDLE_CONTAINER_ID", self.container().to_string()),
        ];
        let of_task = self.status.task.map(TaskId).map(|task| {
            [
                ("HEDDLE_ROLE", context.role_name().to_owned()),
                ("HEDDLE_TASK", task.index().to_string()),
                ("HEDDLE_TASKS", context.task_count.to_string()),
                ("HEDDLE_EPOCH", self.status.container.to_string()),
                ("HEDDLE_STANDBY", u8::from(task.is_standby()).to_string()),
                ("HEDDLE_COPY", task.copy().to_string()),
            ]
        });
        // Empty hides every GPU from a task that asked for none.
        let gpus = around.has_gpus.then(|| ("CUDA_VISIBLE_DEVICES", gpus.join(",")));
        let named = always.into_iter().chain(of_task.into_iter().flatten()).chain(gpus);
        let of_gang =
            self.first_task.as_ref().map(|first| gang::variables(first, &around.host, &details.ports));
        let ports = details.ports.into_iter().map(|(name, port)| (port_variable(&name), port.to_string()));
        named.map(|(name, value)| (name.to_owned(), value)).chain(ports).chain(of_gang.unwrap_or_default())
    }
}

fn command_line(argv: &[Vec<u8>], script: &[u8], env: &Environment) -> Vec<Vec<u8>> {
    match argv {
        [] => vec![b"/bin/sh".into(), b"-c".into(), script.into()],
        argv => argv.iter().map(|argument| fill(argument, env)).collect(),
    }
}

fn fill(text: &[u8], env: &Environment) -> Vec<u8> {
    expand(text, |name| env.get(name).map(Vec::as_slice))
}

fn assemble(
    launch: &Launch,
    site: &Site,
    argv: Vec<Vec<u8>>,
    mut env: Environment,
    streams: Streams,
) -> Process {
    // After the expanding, since anyone on the node can read a command line.
    env.extend(site.secret_env.iter().map(|variable| (variable.name.clone(), variable.value.clone())));
    Process {
        argv,
        env: env.into_iter().map(|(name, value)| [name, value].join(&b'=')).collect(),
        folder: if launch.workdir.is_empty() { bytes(site.home.clone()) } else { launch.workdir.clone() },
        account: site.account.clone(),
        stdout: bytes(site.stdout.clone()),
        stderr: bytes(site.stderr.clone()),
        streams: streams.into(),
    }
}

pub fn bytes(path: PathBuf) -> Vec<u8> {
    path.into_os_string().into_vec()
}
