//! What the resource manager stores, and under which keys.
//!
//! Values are protocol buffers: add fields freely, and never renumber or reuse one.

mod drain;
mod format_1;
mod receipt;
pub mod restore;
mod token;

use std::collections::BTreeMap;

use heddle_protocol::{
    JobId,
    wire::{
        Action, AuditEntry, Counters, Event, FinishedTasks, Home, Hosts, JobSpec, JobState, MasterReport,
        NodeInfo, Outcome, Revocations, Rollout, Run, Sharing, TaskRange, TaskRecord, UseSample, User,
    },
};
use heddle_store::Contents;
use prost::Message;

use self::restore::RestoreRecord;
pub use self::{
    drain::DrainRecord,
    receipt::{Receipt, keys_of},
    token::TokenRecord,
};

/// Raise the number when an earlier release would misread new records, and migrate if we would misread old ones.
pub const FORMAT: &str = "heddle-rm 6";
/// The formats that [`Stored::decode`] also reads.
pub const EARLIER_FORMATS: &[&str] =
    &["heddle-rm 1", "heddle-rm 2", "heddle-rm 3", "heddle-rm 4", "heddle-rm 5"];

/// The cluster's identity. It holds secrets.
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct ClusterRecord {
    /// Signs tokens, and is the root of every node's key.
    #[prost(bytes, tag = "1")]
    pub secret: Vec<u8>,
    /// The certificate authority's key and certificate, in PEM.
    #[prost(string, tag = "2")]
    pub authority_key: String,
    #[prost(string, tag = "3")]
    pub authority: String,
    /// Microseconds since 1970. YARN's ids call this the cluster timestamp.
    #[prost(uint64, tag = "4")]
    pub created_at: u64,
    /// Counts the resource manager's starts.
    #[prost(uint32, tag = "5")]
    pub epoch: u32,
    /// The port that it last listened on.
    #[prost(uint32, tag = "6")]
    pub port: u32,
}

#[derive(Clone, PartialEq, Message)]
pub struct NodeRecord {
    #[prost(message, required, tag = "1")]
    pub info: NodeInfo,
    #[prost(bool, tag = "2")]
    pub lost: bool,
    /// Containers numbered below this were given up when the node was lost. If they come back they are killed.
    #[prost(uint64, tag = "3")]
    pub void_before: u64,
    /// The length of the lease that covers a planned stop, until the node's next snapshot. Zero for none.
    #[prost(uint64, tag = "4")]
    pub excused_ms: u64,
    /// It has not joined since a restore, so `info` may be out of date.
    #[prost(bool, tag = "10")]
    pub must_rejoin: bool,
    /// It has not said since a restore which state folders and containers it has.
    #[prost(bool, tag = "11")]
    pub unheard: bool,
    /// It is unheard, and the restored records had it as a member.
    #[prost(bool, tag = "12")]
    pub awaited: bool,
    /// An admin has said that it is gone for good. It is lost too.
    #[prost(bool, tag = "5")]
    pub forgotten: bool,
    /// Where it last said that it serves YARN's container protocol. Empty if it does not.
    #[prost(string, tag = "6")]
    pub yarn_address: String,
}

/// What a job is to be. Field 3 was the spec of format 1.
#[derive(Clone, PartialEq, Message)]
pub struct JobDefinition {
    #[prost(message, required, tag = "1")]
    pub user: User,
    #[prost(string, tag = "2")]
    pub key: String,
    #[prost(uint64, tag = "4")]
    pub submitted_at: u64,
    /// With its system roles filled in.
    #[prost(message, required, tag = "5")]
    pub spec: JobSpec,
    #[prost(message, required, tag = "6")]
    pub rollout: Rollout,
    /// The keys of its latest updates, oldest first.
    #[prost(string, repeated, tag = "7")]
    pub update_keys: Vec<String>,
    /// Whether a user's rollback made this version.
    #[prost(bool, tag = "8")]
    pub by_rollback: bool,
    /// Tasks that have left the spec, and whose logs may still be asked for.
    #[prost(message, repeated, tag = "9")]
    pub former_tasks: Vec<TaskRange>,
    /// Whether its user was an admin. Its runs are submitted with the same rights.
    #[prost(bool, tag = "10")]
    pub by_admin: bool,
    /// The jobs that its `after` meant when it was submitted.
    #[prost(uint64, repeated, tag = "11")]
    pub after: Vec<u64>,
    #[prost(message, optional, boxed, tag = "12")]
    pub scheduled_by: Option<Box<ScheduledBy>>,
}

/// The job with a schedule that submitted a run.
#[derive(Clone, PartialEq, Message)]
pub struct ScheduledBy {
    #[prost(uint64, tag = "1")]
    pub job: u64,
    /// Its runs share their state under this name.
    #[prost(string, tag = "2")]
    pub name: String,
}

/// How far a job has come. It is small, so it is rewritten whole.
#[derive(Clone, PartialEq, Message)]
pub struct JobProgress {
    /// Counts its masters, from 1.
    #[prost(uint32, tag = "1")]
    pub attempt: u32,
    #[prost(message, optional, tag = "2")]
    pub master: Option<Run>,
    #[prost(message, optional, tag = "3")]
    pub previous_master: Option<Run>,
    /// Masters in a row that failed.
    #[prost(uint32, tag = "4")]
    pub master_failures: u32,
    /// Whether it has been `running`.
    #[prost(bool, tag = "5")]
    pub started: bool,
    /// The exit code of the first task that was given up.
    #[prost(int32, optional, tag = "6")]
    pub exit_code: Option<i32>,
    /// Set when the job is to end.
    #[prost(message, optional, tag = "7")]
    pub outcome: Option<Outcome>,
    /// Set when its processes are gone.
    #[prost(uint64, optional, tag = "8")]
    pub finished_at: Option<u64>,
    /// What its user last asked for. Until they do, pausing containers is left to the master.
    #[prost(bool, optional, tag = "9")]
    pub paused: Option<bool>,
    #[prost(message, optional, boxed, tag = "10")]
    pub counters: Option<Box<Counters>>,
    /// That of the release which started its latest master.
    #[prost(uint32, tag = "11")]
    pub master_protocol: u32,
    #[prost(uint64, tag = "12")]
    pub master_started_at: u64,
    /// Its user wants its opportunistic containers made guaranteed.
    #[prost(bool, tag = "13")]
    pub promoted: bool,
    /// Only for an application: how many tasks its masters have added, and what the present one has said.
    #[prost(uint32, tag = "14")]
    pub tasks_added: u32,
    #[prost(message, optional, boxed, tag = "15")]
    pub report: Option<Box<MasterReport>>,
    /// Only for a job that has a schedule.
    #[prost(message, optional, boxed, tag = "20")]
    pub timetable: Option<Box<TimetableRecord>>,
    /// Its `Timeline`, once it has finished. It is kept encoded, which takes a third of the memory.
    #[prost(bytes, tag = "30")]
    pub timeline: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
pub struct TimetableRecord {
    /// No time up to this one, by the wall clock, is to have a run that it has not had.
    #[prost(uint64, tag = "1")]
    pub settled_until: u64,
    /// Zero before the first.
    #[prost(uint64, tag = "2")]
    pub latest_run: u64,
    /// Set when that has finished, since it may be forgotten before the next.
    #[prost(enumeration = "JobState", optional, tag = "3")]
    pub latest_outcome: Option<i32>,
    /// Why the last run was not accepted, if it was not.
    #[prost(string, tag = "4")]
    pub refusal: String,
    /// The entries of its `after` whose jobs had succeeded when they were forgotten.
    #[prost(string, repeated, tag = "5")]
    pub satisfied: Vec<String>,
}

impl TimetableRecord {
    /// The latest run, and how it ended if it has finished.
    pub fn latest(&self) -> Option<(JobId, Option<JobState>)> {
        let outcome = self.latest_outcome.map(|_| self.latest_outcome());
        (self.latest_run != 0).then_some((JobId(self.latest_run), outcome))
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct ActionRecord {
    #[prost(message, required, tag = "1")]
    pub action: Action,
    #[prost(string, tag = "2")]
    pub key: String,
}

/// The jobs that one user has run under one name. They inherit each other's state.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lineage {
    pub user: String,
    pub name: String,
}

/// Where a record is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecordKey<'a> {
    /// A [`ClusterRecord`].
    Cluster,
    /// A [`RestoreRecord`], if the cluster has ever been restored.
    Restore,
    /// The number of the latest job.
    LastJob,
    /// The longest ordinary lease that a node may hold, in milliseconds.
    LongestLease,
    /// The `Event` with this sequence number.
    Event(u64),
    /// The `UseSample` from this time.
    Use(u64),
    /// A `Home`, by user, job name, role name and the task's number as if its role were the first.
    Home(&'a str, &'a str, &'a str, u32),
    /// Nothing: the key says that this user's jobs of this name may have state on this node.
    StateOn(&'a str, &'a str, &'a str),
    /// The user's number.
    User(&'a str),
    /// The [`TokenRecord`] with this id.
    Token(u64),
    /// The `Revocations`, once there are any.
    Revocations,
    /// The `AuditEntry` with this sequence number.
    Audit(u64),
    /// The value of a user's secret of this name.
    Secret(&'a str, &'a str),
    /// A [`NodeRecord`].
    Node(&'a str),
    /// The [`DrainRecord`] of this node.
    Drain(&'a str),
    /// The `Sharing`, once an admin has set it.
    Sharing,
    /// One part of the `Hosts`.
    Hosts(u8),
    /// A [`JobDefinition`].
    Definition(JobId),
    /// The `JobSpec` that a rollback goes to.
    PreviousSpec(JobId),
    /// An [`ActionRecord`].
    Action(JobId, u64),
    /// A [`JobProgress`].
    Progress(JobId),
    /// The job has logs on this node, and on some [`MoreNodes`].
    RanOn(JobId, &'a str),
    /// A `TaskRecord`.
    Task(JobId, u32),
    /// The `FinishedTasks` that start at this task.
    Finished(JobId, u32),
    /// The [`Receipt`] of a job that has no other records.
    Receipt(JobId),
}

impl<'a> RecordKey<'a> {
    pub fn encode(self) -> Vec<u8> {
        let of_job =
            |job: JobId, part: &[u8], rest: &[u8]| [b"j", &job.0.to_be_bytes()[..], part, rest].concat();
        match self {
            Self::Cluster => b"c".into(),
            Self::Restore => b"R".into(),
            Self::LastJob => b"l".into(),
            Self::LongestLease => b"L".into(),
            Self::Event(sequence) => [b"e", &sequence.to_be_bytes()[..]].concat(),
            Self::Use(from) => [b"U", &from.to_be_bytes()[..]].concat(),
            Self::Home(user, name, role, slot) => format!("h{user}/{name}/{role}/{slot}").into(),
            Self::StateOn(user, name, node) => format!("k{user}/{name}/{node}").into(),
            Self::User(name) => [b"u", name.as_bytes()].concat(),
            Self::Token(id) => [b"t", &id.to_be_bytes()[..]].concat(),
            Self::Revocations => b"V".into(),
            Self::Audit(sequence) => [b"a", &sequence.to_be_bytes()[..]].concat(),
            Self::Secret(user, name) => format!("s{user}/{name}").into(),
            Self::Node(name) => [b"n", name.as_bytes()].concat(),
            Self::Drain(name) => [b"d", name.as_bytes()].concat(),
            Self::Sharing => b"q".into(),
            Self::Hosts(part) => vec![b'H', part],
            Self::Receipt(job) => [b"r", &job.0.to_be_bytes()[..]].concat(),
            Self::Definition(job) => of_job(job, b"d", b""),
            Self::PreviousSpec(job) => of_job(job, b"v", b""),
            Self::Action(job, action) => of_job(job, b"a", &action.to_be_bytes()),
            Self::Progress(job) => of_job(job, b"p", b""),
            Self::RanOn(job, node) => of_job(job, b"n", node.as_bytes()),
            Self::Task(job, task) => of_job(job, b"t", &task.to_be_bytes()),
            Self::Finished(job, start) => of_job(job, b"f", &start.to_be_bytes()),
        }
    }

    fn decode(key: &'a [u8]) -> Option<Self> {
        let text = |bytes| str::from_utf8(bytes).ok();
        let number = |bytes: &[u8]| bytes.try_into().ok().map(u32::from_be_bytes);
        let long = |bytes: &[u8]| bytes.try_into().ok().map(u64::from_be_bytes);
        let parts = |bytes| Some(Vec::from_iter(text(bytes)?.split('/')));
        Some(match key {
            b"c" => Self::Cluster,
            b"R" => Self::Restore,
            b"l" => Self::LastJob,
            b"L" => Self::LongestLease,
            [b'e', sequence @ ..] => Self::Event(long(sequence)?),
            [b'U', from @ ..] => Self::Use(long(from)?),
            [b'h', path @ ..] => {
                let [user, name, role, slot] = parts(path)?.try_into().ok()?;
                Self::Home(user, name, role, slot.parse().ok()?)
            }
            [b'k', path @ ..] => {
                let [user, name, node] = parts(path)?.try_into().ok()?;
                Self::StateOn(user, name, node)
            }
            [b'u', name @ ..] => Self::User(text(name)?),
            [b't', id @ ..] => Self::Token(long(id)?),
            b"V" => Self::Revocations,
            [b'a', sequence @ ..] => Self::Audit(long(sequence)?),
            [b's', path @ ..] => text(path)?.split_once('/').map(|(user, name)| Self::Secret(user, name))?,
            [b'n', name @ ..] => Self::Node(text(name)?),
            [b'd', name @ ..] => Self::Drain(text(name)?),
            b"q" => Self::Sharing,
            [b'H', part] => Self::Hosts(*part),
            [b'r', job @ ..] => Self::Receipt(JobId(long(job)?)),
            [b'j', rest @ ..] => {
                let (job, part) = rest.split_first_chunk()?;
                let job = JobId(u64::from_be_bytes(*job));
                match part {
                    b"d" => Self::Definition(job),
                    b"v" => Self::PreviousSpec(job),
                    [b'a', action @ ..] => Self::Action(job, long(action)?),
                    b"p" => Self::Progress(job),
                    [b'n', node @ ..] => Self::RanOn(job, text(node)?),
                    [b't', task @ ..] => Self::Task(job, number(task)?),
                    [b'f', start @ ..] => Self::Finished(job, number(start)?),
                    _ => return None,
                }
            }
            _ => return None,
        })
    }
}

/// Nodes that share the record of another.
#[derive(Clone, PartialEq, Message)]
pub struct MoreNodes {
    #[prost(string, repeated, tag = "1")]
    pub names: Vec<String>,
}

/// All that a store holds.
#[derive(Default)]
pub struct Stored {
    pub cluster: Option<ClusterRecord>,
    pub restore: Option<RestoreRecord>,
    pub last_job: u64,
    pub longest_lease_ms: u64,
    /// Oldest first.
    pub events: Vec<Event>,
    /// Oldest first too.
    pub use_samples: Vec<UseSample>,
    /// Each with the name of its role.
    pub homes: Vec<(Lineage, String, Home)>,
    pub state_nodes: Vec<(Lineage, String)>,
    pub users: BTreeMap<String, u32>,
    pub tokens: Vec<TokenRecord>,
    pub revocations: Revocations,
    /// Oldest first.
    pub audit: Vec<AuditEntry>,
    /// By user, and then by name.
    pub secrets: BTreeMap<String, BTreeMap<String, Vec<u8>>>,
    pub nodes: Vec<NodeRecord>,
    /// By node.
    pub drains: BTreeMap<String, DrainRecord>,
    pub hosts: Vec<Hosts>,
    pub sharing: Option<Sharing>,
    pub jobs: BTreeMap<JobId, StoredJob>,
    pub receipts: Vec<(JobId, Receipt)>,
}

#[derive(Default)]
pub struct StoredJob {
    pub definition: JobDefinition,
    pub previous_spec: Option<Box<JobSpec>>,
    pub progress: JobProgress,
    pub actions: Vec<ActionRecord>,
    pub ran_on: Vec<String>,
    pub tasks: Vec<TaskRecord>,
    pub finished: Vec<FinishedTasks>,
}

#[derive(Debug, thiserror::Error)]
#[error("the store's record `{}` is damaged", .0.escape_ascii())]
pub struct Damaged(Vec<u8>);

impl Stored {
    pub fn decode(contents: Contents) -> Result<Self, Damaged> {
        let mut stored = Self::default();
        for (key, value) in contents {
            RecordKey::decode(&key).and_then(|key| stored.add(key, &value).ok()).ok_or(Damaged(key))?;
        }
        // The floor is also an epoch that may have been in use.
        if let (Some(cluster), Some(restore)) = (&mut stored.cluster, &stored.restore) {
            cluster.epoch = cluster.epoch.max(restore.floor);
        }
        Ok(stored)
    }

    /// Only these records, for a standby, which has no use for the rest.
    pub fn decode_some(contents: &Contents, keys: &[RecordKey<'_>]) -> Result<Self, Damaged> {
        let keys = keys.iter().map(|key| key.encode());
        Self::decode(keys.filter_map(|key| Some((key.clone(), contents.get(&key)?.clone()))).collect())
    }

    fn add(&mut self, key: RecordKey<'_>, value: &[u8]) -> Result<(), prost::DecodeError> {
        let lineage = |user: &str, name: &str| Lineage { user: user.into(), name: name.into() };
        match key {
            RecordKey::LongestLease => self.longest_lease_ms = Message::decode(value)?,
            RecordKey::Event(_) => self.events.push(Message::decode(value)?),
            RecordKey::Use(_) => self.use_samples.push(Message::decode(value)?),
            RecordKey::Home(user, name, role, _) => {
                self.homes.push((lineage(user, name), role.into(), Message::decode(value)?));
            }
            RecordKey::StateOn(user, name, node) => self.state_nodes.push((lineage(user, name), node.into())),
            RecordKey::Cluster => self.cluster = Some(Message::decode(value)?),
            RecordKey::Restore => self.restore = Some(Message::decode(value)?),
            RecordKey::LastJob => self.last_job = Message::decode(value)?,
            RecordKey::User(name) => drop(self.users.insert(name.to_owned(), Message::decode(value)?)),
            RecordKey::Token(_) => self.tokens.push(Message::decode(value)?),
            RecordKey::Revocations => self.revocations = Message::decode(value)?,
            RecordKey::Audit(_) => self.audit.push(Message::decode(value)?),
            RecordKey::Secret(user, name) => drop(
                self.secrets
                    .entry(user.to_owned())
                    .or_default()
                    .insert(name.to_owned(), Message::decode(value)?),
            ),
            RecordKey::Node(_) => self.nodes.push(Message::decode(value)?),
            RecordKey::Drain(node) => drop(self.drains.insert(node.to_owned(), Message::decode(value)?)),
            RecordKey::Sharing => self.sharing = Some(Message::decode(value)?),
            RecordKey::Hosts(_) => self.hosts.push(Message::decode(value)?),
            RecordKey::Receipt(job) => self.receipts.push((job, Message::decode(value)?)),
            RecordKey::Definition(job) => self.job(job).definition = format_1::decode_definition(value)?,
            RecordKey::PreviousSpec(job) => self.job(job).previous_spec = Some(Message::decode(value)?),
            RecordKey::Action(job, _) => self.job(job).actions.push(Message::decode(value)?),
            RecordKey::Progress(job) => self.job(job).progress = Message::decode(value)?,
            RecordKey::RanOn(job, node) => {
                self.job(job)
                    .ran_on
                    .extend([node.to_owned()].into_iter().chain(MoreNodes::decode(value)?.names));
            }
            RecordKey::Task(job, _) => self.job(job).tasks.push(Message::decode(value)?),
            RecordKey::Finished(job, _) => self.job(job).finished.push(Message::decode(value)?),
        }
        Ok(())
    }

    fn job(&mut self, id: JobId) -> &mut StoredJob {
        self.jobs.entry(id).or_default()
    }
}
