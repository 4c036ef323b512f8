//! What every master is: rules that are told what has happened, and say what to do.

use std::{ops::Range, rc::Rc};

use heddle_protocol::{
    ContainerId, TaskId, Time,
    wire::{
        Action, ContainerStatus, Counters, Granted, Home, NodeAccess, NodeDrain, PlacedContainer, Preemption,
        TaskRecord, TaskState,
    },
};

use crate::{Effects, Job};

/// The rules of a master.
///
/// It keeps nothing that the resource manager could not give back. Each stream starts with a snapshot,
/// and the master is built anew from that, whether it is the job's first, the same one after a broken
/// connection, or the successor of one that died.
///
/// It works in turns: any number of calls to [`handle`](Self::handle), then one to
/// [`finish_turn`](Self::finish_turn).
pub trait Master {
    /// Takes charge of a job. A task with no container in the snapshot is not running.
    fn resume(snapshot: Snapshot, now: Time) -> Self;

    /// Hears of one thing that has happened.
    fn handle(&mut self, event: Event, now: Time);

    /// Hears that a drain has begun, changed or been called off, on a node that the job has used. Those of a
    /// snapshot are told before the first turn ends.
    ///
    /// The drain waits for the job to [let go](Effects::let_go) or to end, or else for its deadline. So by
    /// default a job keeps the node, and whatever its tasks have left there.
    fn handle_drain(&mut self, _drain: NodeDrain, _now: Time) {}

    /// Hears that a container is soon to be preempted, or no longer is. The notices of a snapshot are told
    /// before the first turn ends.
    fn handle_preemption(&mut self, _notice: Preemption, _now: Time) {}

    /// Hears that tasks which the next [`Event::JobChanged`] brings back had finished before they were removed.
    fn handle_returning(&mut self, _tasks: Range<u32>, _state: TaskState) {}

    /// Gives up all that the turn produced.
    fn finish_turn(&mut self, now: Time) -> Effects;

    /// When the next turn is due, if no event comes first.
    fn next_deadline(&self) -> Option<Time> {
        None
    }
}

/// All that the resource manager knows of a job.
#[derive(Debug, Default)]
pub struct Snapshot {
    /// What the job is to be.
    pub job: Rc<Job>,
    /// The node that the master itself is on.
    pub node: String,
    /// Whether this process has been in charge of the job before, on a stream that broke.
    pub reconnected: bool,
    /// The tasks that earlier checkpoints have finished, by number.
    pub finished: Vec<(Range<u32>, TaskState)>,
    /// The last checkpoint of each task that has one and did not succeed.
    pub records: Vec<TaskRecord>,
    /// Where stateful tasks have their state.
    pub homes: Vec<Home>,
    /// What earlier masters counted.
    pub counters: Counters,
    /// Oldest first: the containers that run, and those whose ends have yet to be acknowledged.
    pub containers: Vec<Placed>,
    /// The restarts and moves that have not ended, oldest first.
    pub actions: Vec<Action>,
}

/// A container on a node.
#[derive(Clone, Debug)]
pub struct Placed {
    /// Its number.
    pub id: ContainerId,
    /// What it was started as. None for a grant that was never used.
    pub task: Option<TaskId>,
    /// The name of its node.
    pub node: String,
    /// If this has an exit, the master must [acknowledge](Effects::acknowledge) it.
    pub status: ContainerStatus,
}

impl From<PlacedContainer> for Placed {
    fn from(PlacedContainer { status, node }: PlacedContainer) -> Self {
        let status = status.unwrap_or_default();
        Self { id: ContainerId(status.container), task: status.task.map(TaskId), node, status }
    }
}

/// Something that has happened.
#[derive(Debug)]
pub enum Event {
    /// A container has been reserved. Start it, or give it back.
    Granted(Granted),
    /// A container's status has changed, or it has ended.
    Container(Placed),
    /// A node did not confirm a start, which may have happened all the same. The grant has been given
    /// back, so the container's status will say.
    StartFailed(ContainerId, String),
    /// What came of a [`Call`](crate::Call). Its effect is told by the container's status.
    Answered(ContainerId, Result<(), Failure>),
    /// The job has been updated or scaled.
    JobChanged(Rc<Job>),
    /// A task of a role that the job is about to gain has state here, or else its state has been deleted.
    Home(Home),
    /// A user wants a restart or a move.
    Action(Action),
    /// A node can be reached in this way. Those of a snapshot are told before the first turn ends.
    Introduced(NodeAccess),
    /// Everything up to this mark is on disk.
    Stored(u64),
}

/// Why a call to a node failed.
#[derive(Debug)]
pub enum Failure {
    /// The node said no.
    Refused(String),
    /// The node did not answer, and may have obeyed.
    Unanswered(String),
}
