//! The built-in master's rules.
//!
//! It acts on how things are, never on having seen them change. An event only notes a fact and touches
//! the tasks that it concerns. At the end of the turn each touched task is *settled*: compared with
//! what its actions and the spec want of it, and moved one step towards that. So a master that has just
//! been built from a snapshot, with every task touched, carries on where the last one stopped.
//!
//! - `roster` knows which tasks there are, and how many of them are down.
//! - `placement` finds a node for a task that has no container, `homes` keeps where its state is.
//! - `containers` starts and stops them, and `exits` and `retry` judge their ends.
//! - `change` takes a task from one container to the next, for `actions`, `rollout` and failover.
//! - `drains` knows which nodes are being emptied. `departure` gets tasks off them, by a change or by
//!   `relief`.
//! - `gang` runs the tasks that start and stop together, and `scouts` finds them room before they move.

#![deny(clippy::disallowed_types)]

mod actions;
mod by_node;
mod change;
mod containers;
mod departure;
mod drains;
mod exits;
mod gang;
mod homes;
mod parking;
mod placement;
mod recovery;
mod relief;
mod retry;
mod rollout;
mod roster;
mod scouts;
mod source;
mod task;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    ops::Range,
    rc::Rc,
    time::Duration,
};

use heddle_protocol::{
    ContainerId, TaskId, Time, Timers,
    wire::{Counters, MasterRequest, NodeDrain, Preemption, Role, TaskRecord, TaskState},
};

use self::{
    actions::Pending,
    by_node::ByNode,
    containers::Marks,
    drains::Drains,
    gang::Gang,
    homes::Homes,
    rollout::Finding,
    roster::Roster,
    task::{Container, Task},
};
use crate::{Allocator, Effects, Event, Job, Master, Snapshot};

/// Counters ride along with other writes, and are worth a commit of their own only this often.
const COUNTERS_DELAY: Duration = Duration::from_millis(100);

/// The master that a job gets by default. It keeps each task running until it is done or given up, keeps
/// stateful ones with their state, and carries out updates, restarts, moves and drains.
#[derive(Default)]
pub struct BuiltIn {
    job: Rc<Job>,
    /// The node that the master itself is on.
    node: String,
    now: Time,

    roster: Roster,
    /// The unfinished tasks that there is anything to say about. The rest are ranges, in the roster's
    /// backlog or in the allocator.
    tasks: BTreeMap<TaskId, Box<Task>>,
    containers: BTreeMap<ContainerId, Box<Container>>,
    containers_by_node: ByNode<ContainerId>,
    /// The records of the first tasks that were given up.
    given_up: BTreeMap<TaskId, TaskRecord>,
    allocator: Allocator,
    homes: Homes,
    actions: BTreeMap<u64, Pending>,
    drains: Drains,
    gang: Gang,

    /// The tasks whose changes wait to hear how to reach their homes.
    locating: BTreeSet<TaskId>,
    /// The tasks to settle at the end of this turn.
    touched: BTreeSet<TaskId>,

    /// What we have said of the rollout, while the resource manager has yet to act on it.
    verdict: Option<Finding>,
    /// When something that was planned was last under way.
    last_progress: Time,
    /// A task has been given up whose role does not let the others go on.
    doomed: bool,
    ended: bool,

    counters: Counters,
    counters_sent: Counters,
    marks: Marks,
    timers: Timers<Timer>,
    effects: Effects,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    /// The wait after a task's failure is over.
    Retry(TaskId),
    /// A task has waited long enough for the nodes that it would rather have.
    Patience(TaskId),
    /// The standbys that a task could not take over from are worth trying again.
    Failover(TaskId),
    /// So is an update of a task that failed.
    Update(TaskId),
    /// So is a move off a node that drains.
    Move(TaskId),
    /// If an earlier master stopped either of a task's two copies, that has ended by now.
    Doubt(TaskId),
    /// A task that could go to any node has been given none.
    Overdue(TaskId),
    /// A change has found no room.
    Reservation(TaskId),
    /// A container has been up for its `min_uptime`.
    Steady(ContainerId),
    /// A call has not been seen to take effect.
    Repeat(ContainerId),
    ActionStalled(u64),
    /// The gang has held out long enough against a node that could not start it.
    GangShuns,
    RolloutStalled,
    Counters,
}

impl Master for BuiltIn {
    fn resume(snapshot: Snapshot, now: Time) -> Self {
        Self::from_snapshot(snapshot, now)
    }

    fn handle(&mut self, event: Event, now: Time) {
        self.now = now;
        match event {
            Event::Granted(grant) => self.on_grant(grant),
            Event::Container(placed) => self.on_status(placed),
            Event::StartFailed(id, cause) => self.on_start_failed(id, cause),
            Event::Answered(id, result) => self.on_answer(id, result),
            Event::JobChanged(job) => self.on_job_changed(job),
            Event::Home(home) => self.homes.learn(home),
            Event::Action(action) => self.on_action(action),
            Event::Introduced(access) => {
                self.note_host(&access);
                self.on_introduced(&access);
            }
            Event::Stored(mark) => self.on_stored(mark),
        }
    }

    fn handle_drain(&mut self, drain: NodeDrain, _: Time) {
        self.note_drain(drain);
    }

    fn handle_preemption(&mut self, notice: Preemption, _: Time) {
        self.note_preemption(notice);
    }

    fn handle_returning(&mut self, tasks: Range<u32>, state: TaskState) {
        self.roster.recall(tasks, state);
    }

    fn finish_turn(&mut self, now: Time) -> Effects {
        self.now = now;
        if !self.ended && !self.doomed {
            self.fire_timers();
            self.settle_touched();
            self.watch_rollout();
            self.let_go_of_nodes();
        }
        if !self.ended {
            self.ask_for_mark();
            self.end_if_over();
        }
        mem::take(&mut self.effects)
    }

    fn next_deadline(&self) -> Option<Time> {
        self.timers.next().filter(|_| !self.ended)
    }
}

impl BuiltIn {
    fn fire_timers(&mut self) {
        while let Some((_, timer)) = self.timers.pop_due(self.now) {
            match timer {
                Timer::Retry(task)
                | Timer::Patience(task)
                | Timer::Update(task)
                | Timer::Move(task)
                | Timer::Doubt(task) => self.touch(task),
                Timer::Failover(task) => self.retry_failover(task),
                Timer::Overdue(task) => self.on_overdue(task),
                Timer::Reservation(task) => self.on_no_room(task),
                Timer::GangShuns => self.stop_shunning(),
                Timer::Steady(container) => self.on_steady(container),
                Timer::Repeat(container) => self.repeat_call(container),
                Timer::ActionStalled(action) => self.on_action_stalled(action),
                Timer::RolloutStalled => self.on_rollout_stalled(),
                Timer::Counters => self.send_counters(),
            }
        }
    }

    /// Has a task settled at the end of the turn, and its other copies too, since they keep apart and
    /// take turns.
    fn touch(&mut self, task: TaskId) {
        self.touched.insert(task);
        self.touched.extend(self.siblings(task));
    }

    fn settle_touched(&mut self) {
        let was_busy = self.roster.total().busy > 0;
        self.admit_from_backlog();
        while !self.touched.is_empty() {
            let touched = mem::take(&mut self.touched);
            // All are counted first, so that none is stopped while another's crash is still unnoticed.
            touched.iter().for_each(|&task| self.recount(task));
            for task in touched {
                self.settle(task);
                self.recount(task);
            }
            self.touched.extend(self.roster.let_through());
            self.admit_from_backlog();
            if self.touched.is_empty() {
                self.settle_gang();
            }
        }
        if was_busy || self.roster.total().busy > 0 {
            self.last_progress = self.now;
        }
        self.counters.unhealthy &= !self.roster.all_running();
    }

    fn settle(&mut self, task: TaskId) {
        self.drains.reconsider(task);
        if !self.tasks.contains_key(&task) {
            return;
        }
        self.dismiss_if_needless(task);
        let job = self.job.clone();
        match job.role(task).filter(|_| self.roster.is_to_run(task)) {
            None => self.retire(task),
            // The spec is about to be the earlier one again, so nothing is worth starting.
            Some(_) if self.awaits_rollback() => {}
            Some(role) => self.pursue(task, role),
        }
    }

    /// Each step does nothing once one before it has a change under way.
    fn pursue(&mut self, task: TaskId, role: &Role) {
        self.review_change(task, role);
        if role.gang {
            return self.follow_gang(task, role);
        }
        self.make_way(task);
        self.resume_if_committed(task, role);
        self.follow_actions(task, role);
        self.follow_drain(task, role);
        self.follow_spec(task, role);
        self.place(task, role);
        self.discard_orphan(task);
        self.advance_change(task, role);
    }

    fn end_if_over(&mut self) {
        let outcome = self.outcome();
        let writes = |request: &MasterRequest| {
            !request.checkpoint.is_empty() || !request.events.is_empty() || !request.actions.is_empty()
        };
        let recovered = self.counters_sent.unhealthy && !self.counters.unhealthy;
        if outcome.is_some() || recovered || self.effects.requests.iter().any(writes) {
            self.send_counters();
        } else if self.counters != self.counters_sent && !self.timers.is_set(Timer::Counters) {
            self.timers.set(Timer::Counters, self.now + COUNTERS_DELAY);
        }
        match outcome {
            Some((state, diagnostics)) => {
                self.ended = true;
                self.effects.finish(state, diagnostics);
            }
            None => self.allocator.flush(&mut self.effects),
        }
    }

    fn send_counters(&mut self) {
        self.timers.cancel(Timer::Counters);
        if mem::replace(&mut self.counters_sent, self.counters) != self.counters {
            self.effects.request().counters = Some(self.counters);
        }
    }

    /// For tasks that have been entered, and not yet retired.
    fn task_mut(&mut self, task: TaskId) -> &mut Task {
        self.tasks.get_mut(&task).expect("a task is retired only when nothing refers to it")
    }

    /// The container that a task has now.
    fn container_of(&self, task: TaskId) -> Option<&Container> {
        self.containers.get(&self.tasks.get(&task)?.current?).map(|container| &**container)
    }

    /// A task's other copies.
    fn siblings(&self, task: TaskId) -> impl Iterator<Item = TaskId> + use<> {
        let standbys = self.job.role(task).map_or(0, |role| role.standbys);
        (0..=standbys).map(move |copy| task.with_copy(copy)).filter(move |&other| other != task)
    }

    fn name_of(&self, task: TaskId) -> String {
        self.job.spec.name_of(task)
    }
}
