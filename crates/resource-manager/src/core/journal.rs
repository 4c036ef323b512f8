//! Writes on their way to the store, and what waits for them.

use std::{collections::VecDeque, mem};

use heddle_protocol::{ContainerId, JobId, Time, wire::MasterUpdate};
use heddle_store::Batch;
use prost::Message;

use super::Connection;
use crate::{records::RecordKey, refusal::Refusal, scheduler::NodeId};

/// How many batches, or actions, may wait for the disk before no more containers are placed.
pub const BACKLOG: usize = 1 << 16;

/// Something that a crash must not be able to contradict.
#[derive(Debug)]
pub enum AfterCommit {
    /// A node gets work only once a restart would know to wait for it.
    Welcome(Connection),
    /// A stream is refused for good only by one that still leads.
    Refused(Connection, Box<Refusal>),
    /// A node that called at this time has had to wait for us until now, so that was no silence of its own.
    Answered(NodeId, Time),
    /// A node gets a long lease only once a restart would know to wait it out.
    Excused(Connection),
    /// A node that was excused gets work only once a restart would have every job wait for it again.
    GraceEnded(Connection),
    /// A master hears of a new spec, rollout, action or home only once it stays so.
    ChangeStored(JobId, Vec<MasterUpdate>),
    /// A master starts a process on a home only once that is stored.
    Marked(Connection, u64),
    /// A master hears of a loss only once the node can never bring those containers back.
    NodeLost(NodeId),
    /// No task starts before its job and its master's attempt are stored.
    AttemptStored(JobId, ContainerId),
    /// A node drops an exit only once the checkpoint that holds it is stored.
    Forget(NodeId, ContainerId),
    /// Clients hear that a task has finished only once it stays finished.
    TaskFinished(JobId, u32),
    /// Clients hear that a job has ended only once it stays ended.
    JobFinished(JobId),
    /// A later epoch is begun only once a restart would go on from it.
    FloorStored(u32),
    /// A drain stops containers only once it, and its count of them, are stored.
    DrainStored(NodeId),
    /// A node that was decommissioned gets work only once a restart would wait for its report again.
    Recommissioned(NodeId),
    /// A master that is moved is stopped only once a restart would not take its end for a failure.
    MasterRetired(ContainerId, Option<Connection>),
}

#[derive(Debug)]
pub struct Journal {
    open: Batch,
    /// Whether `open` holds a write that is worth a commit.
    urgent: bool,
    /// Whether anything but the records of tasks is waiting for that commit.
    pressing: bool,
    sealed: u64,
    durable: u64,
    waiting: VecDeque<(u64, AfterCommit)>,
}

impl Default for Journal {
    /// Batch 1 raised the epoch, before there was a core.
    fn default() -> Self {
        Self {
            open: Batch::default(),
            urgent: false,
            pressing: false,
            sealed: 1,
            durable: 1,
            waiting: VecDeque::new(),
        }
    }
}

impl Journal {
    pub fn put(&mut self, key: RecordKey<'_>, record: &impl Message) {
        self.put_lazily(key, record);
        self.want_commit_for(key);
    }

    pub fn delete(&mut self, key: RecordKey<'_>) {
        self.delete_lazily(key);
        self.want_commit_for(key);
    }

    /// A write that nothing waits for. It goes with the next commit, and causes none.
    pub fn put_lazily(&mut self, key: RecordKey<'_>, record: &impl Message) {
        self.open.put(key.encode(), record.encode_to_vec());
        self.urgent |= self.open.is_full();
    }

    pub fn delete_lazily(&mut self, key: RecordKey<'_>) {
        self.open.delete(key.encode());
        self.urgent |= self.open.is_full();
    }

    /// Makes the lazy writes so far count like any other.
    pub fn hurry(&mut self) {
        self.urgent = !self.open.is_empty();
        self.pressing = self.urgent;
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    /// Holds an action until everything written so far is on disk. Actions keep their order.
    pub fn after_commit(&mut self, action: AfterCommit) {
        self.pressing |=
            self.urgent && !matches!(action, AfterCommit::Forget(..) | AfterCommit::TaskFinished(..));
        self.waiting.push_back((self.barrier(), action));
    }

    /// The number of the batch that holds the latest write.
    pub fn barrier(&self) -> u64 {
        self.sealed + u64::from(self.urgent)
    }

    pub fn is_full(&self) -> bool {
        self.open.is_full()
    }

    /// Whether putting off the next commit would hold up no request, and no task's start.
    pub fn can_wait(&self) -> bool {
        !self.pressing && !self.is_full()
    }

    /// Takes the writes made since the last call, as one numbered batch.
    pub fn seal(&mut self) -> Option<(u64, Batch)> {
        (self.sealed, self.pressing) = (self.barrier(), false);
        mem::take(&mut self.urgent).then(|| (self.sealed, mem::take(&mut self.open)))
    }

    pub fn committed(&mut self, number: u64) {
        self.durable = number;
    }

    /// Whatever runs leaves something in memory until its end is stored, so there has to be a limit.
    pub fn is_far_ahead(&self) -> bool {
        self.waiting.len() >= BACKLOG || self.sealed.saturating_sub(self.durable) >= BACKLOG as u64
    }

    pub fn is_durable(&self, barrier: u64) -> bool {
        barrier <= self.durable
    }

    /// The next action that need wait no longer.
    pub fn pop_durable(&mut self) -> Option<AfterCommit> {
        self.waiting.pop_front_if(|(barrier, _)| *barrier <= self.durable).map(|(_, action)| action)
    }

    fn want_commit_for(&mut self, key: RecordKey<'_>) {
        self.urgent = true;
        self.pressing |= !matches!(key, RecordKey::Task(..) | RecordKey::Finished(..));
    }
}
