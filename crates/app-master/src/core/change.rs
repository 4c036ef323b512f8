//! Takes a task from one container to the next, on the same node or another.
//!
//! 1. Reserve room for the successor, and start it held, so that it fetches its package.
//! 2. Stop the task's container, and that of any standby whose place it takes.
//! 3. Copy the state folder, if it has to follow.
//! 4. Store the task's new home, and let the successor proceed.
//!
//! Until the last step the task's home is as it was, so a change is undone by dropping it. `relief` begins in
//! the same way, and then lets the successor run beside the container that it replaces.

use std::time::Duration;

use heddle_protocol::{
    ContainerId, TaskId,
    wire::{
        Exit, ExitReason, Hold, Home, Role,
        control_request::{Action, CopyState},
    },
};

use super::{
    BuiltIn, Timer,
    containers::AfterStore,
    departure::MOVE_PATIENCE,
    placement::{REQUEST_TIMEOUT, want},
    rollout::ROLLOUT_PATIENCE,
    source::Source,
};
use crate::Want;

pub struct Change {
    pub cause: Cause,
    pub want: Want,
    /// The standby whose node and state the task takes.
    pub displaces: Option<TaskId>,
    pub successor: Option<ContainerId>,
    /// It is a move that waits for room, for as long as that takes. Meanwhile it gives way to any other
    /// change.
    pub patient: bool,
    pub source: Source,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Action(u64),
    /// The task is not as the spec has it.
    Update,
    Failover,
    /// The node that has the task's state drains.
    Drain,
    /// A stateless task's node drains, or its container is to be preempted.
    Relief,
}

impl Cause {
    pub fn is_departure(self) -> bool {
        matches!(self, Self::Drain | Self::Relief)
    }
}

impl BuiltIn {
    /// Whether something planned may now be begun for a task. If not, it is touched when that may have changed.
    pub(super) fn may_disturb(&mut self, id: TaskId) -> bool {
        if !self.is_at_rest(id) {
            return false;
        }
        let container = self.container_of(id);
        // One that is down anyway has nothing to lose, and one with an orphan has had its turn.
        if container.is_none_or(|container| !container.is_up()) || self.tasks[&id].orphan.is_some() {
            return true;
        }
        let mut siblings = self.siblings(id).filter_map(|sibling| self.container_of(sibling));
        !siblings.any(|sibling| self.is_coming_up(sibling)) && self.roster.may_begin(id)
    }

    /// Whether nothing is being done to any copy of a task, and it is not paused.
    pub(super) fn is_at_rest(&self, id: TaskId) -> bool {
        let is_changing = |task| {
            self.is_changing(task)
                || self
                    .container_of(task)
                    .is_some_and(|container| container.stopping || container.is_upgrading())
        };
        !self.siblings(id).chain([id]).any(is_changing)
            && self.container_of(id).is_none_or(|container| !container.is_paused())
    }

    pub(super) fn is_changing(&self, id: TaskId) -> bool {
        self.change_of(id).is_some_and(|change| !change.patient)
    }

    /// A container in place of the task's present one, on its node.
    pub(super) fn want_in_place(&self, id: TaskId, role: &Role) -> Option<Want> {
        let mut want = want(id, role).only_on(&self.container_of(id)?.node);
        want.replaces = self.tasks[&id].current;
        Some(want)
    }

    /// Begins to give a task the node and the state of one of its standbys.
    pub(super) fn take_over(&mut self, id: TaskId, role: &Role, standby: TaskId, cause: Cause) {
        let Some(home) = self.home_of(standby) else { return };
        let mut want = want(id, role).only_on(&home.node);
        want.replaces = self.tasks.get(&standby).and_then(|standby| standby.current);
        self.begin_change(id, cause, want);
        self.task_mut(id).change.iter_mut().for_each(|change| change.displaces = Some(standby));
    }

    pub(super) fn begin_change(&mut self, id: TaskId, cause: Cause, want: Want) {
        for copy in self.siblings(id).chain([id]) {
            if !self.is_changing(copy) {
                self.drop_change(copy);
            }
        }
        let orphan = self.tasks[&id].orphan.filter(|_| cause != Cause::Relief).filter(|orphan| {
            let orphan = &self.containers[orphan];
            want.allows(&orphan.node)
                && self.may_use(id, &orphan.node)
                && orphan.revision == self.job.revision(id)
        });
        let change =
            Change { cause, want, displaces: None, successor: None, patient: false, source: Source::Unknown };
        self.task_mut(id).change = Some(change.into());
        self.timers.set(Timer::Reservation(id), self.now + self.time_to_reserve(cause));
        self.touch(id);
        if let Some(orphan) = orphan {
            self.task_mut(id).orphan = None;
            self.on_reserved(id, orphan);
        }
    }

    fn time_to_reserve(&self, cause: Cause) -> Duration {
        match cause {
            Cause::Action(action) => self.actions[&action].timeout(),
            Cause::Update => ROLLOUT_PATIENCE,
            Cause::Failover => REQUEST_TIMEOUT,
            Cause::Drain | Cause::Relief => MOVE_PATIENCE,
        }
    }

    pub(super) fn on_reserved(&mut self, id: TaskId, successor: ContainerId) {
        self.timers.cancel(Timer::Reservation(id));
        let Some(change) = &mut self.task_mut(id).change else { return };
        (change.successor, change.patient) = (Some(successor), false);
        if let Cause::Action(action) = change.cause {
            self.containers.entry(successor).and_modify(|container| container.action = Some(action));
        }
    }

    /// Takes the next step of a task's change, if it has one and the last is done.
    pub(super) fn advance_change(&mut self, id: TaskId, role: &Role) {
        let Some(change) = &self.tasks[&id].change else { return };
        let (cause, displaces) = (change.cause, change.displaces);
        let Some(successor) = change.successor else {
            self.ask(id, change.want.clone());
            return self.narrate(cause, "reserving room");
        };
        if cause == Cause::Relief {
            return self.advance_relief(id, role, successor);
        }
        let (node, hold) = (self.containers[&successor].node.clone(), self.containers[&successor].hold());
        if matches!(hold, Hold::None | Hold::Fetching) {
            return self.narrate(cause, &format!("fetching what it needs on {node}"));
        }
        if let Some(why) =
            displaces.and_then(|standby| self.obstacle_to_taking_over(id, standby, &node, cause))
        {
            return self.fail_change(id, why);
        }
        let to_copy = self.home_of(id).filter(|home| home.node != node && displaces.is_none()).cloned();
        // Before anything is stopped, so that a state that cannot follow costs the task nothing.
        if to_copy.as_ref().is_some_and(|home| hold == Hold::Ready && !self.locate(id, successor, &home.node))
        {
            return;
        }
        // The task goes first, so that its standby can take in the last of what it wrote.
        let mut in_the_way = [Some(id), displaces].into_iter().flatten();
        if let Some((task, old)) = in_the_way.find_map(|task| Some((task, self.tasks.get(&task)?.current?))) {
            if task == id
                && self.containers[&old].is_up()
                && !self.roster.may_stop(id)
                && !(cause == Cause::Drain && self.may_follow_neighbours(id))
            {
                return self.narrate(cause, "waiting for other tasks to come up");
            }
            self.stop(old);
            return self.narrate(cause, &format!("stopping {}", self.name_of(task)));
        }
        match (to_copy, self.tasks[&id].change.as_ref().map(|change| &change.source), hold) {
            (Some(home), Some(Source::Found(from)), Hold::Ready) => {
                if self.containers[&successor].call.is_none() {
                    let copy = CopyState { from: Some(from.clone()), generation: home.generation };
                    self.call(successor, Action::CopyState(copy));
                }
                self.narrate(cause, &format!("copying its state from {} to {node}", home.node));
            }
            (_, _, Hold::Copying) => {}
            _ => self.commit(id, role, successor),
        }
    }

    /// Why a task must not go on to take its standby's place on `node`. Much can happen after that was begun.
    fn obstacle_to_taking_over(
        &self,
        id: TaskId,
        standby: TaskId,
        node: &str,
        cause: Cause,
    ) -> Option<&'static str> {
        let still_writing = self.container_of(id).is_some_and(|container| !container.stopping);
        let ended_for_sure =
            self.tasks[&id].last_end().is_some_and(|(reason, _)| reason != ExitReason::NodeLost);
        let unfenced = self.container_of(id).is_none()
            && !ended_for_sure
            && self.home_of(id).is_some_and(|home| !home.leased);
        if self.home_of(standby).is_none_or(|home| home.node != node) {
            Some("its standby has left that node")
        } else if still_writing && !self.is_ready_standby(standby) {
            Some("its standby is no longer up, and may lack what it has written")
        } else if unfenced && !self.is_forced(cause) {
            Some("it ran under no lease, and may still be running on its lost node")
        } else {
            None
        }
    }

    fn commit(&mut self, id: TaskId, role: &Role, successor: ContainerId) {
        let Some(change) = self.task_mut(id).change.take() else { return };
        let (node, hold) = (self.containers[&successor].node.clone(), self.containers[&successor].hold());
        if change.cause == Cause::Drain {
            self.containers.entry(successor).and_modify(|container| container.moved_by_drain = true);
            self.note_move(id, &self.home_of(id).map(|home| home.node.clone()).unwrap_or_default(), &node);
        }
        let moved = Home {
            node: node.clone(),
            used: true,
            leased: role.can_fail_over(),
            ..self.leaving(id, successor)
        };
        match change.displaces.and_then(|standby| Some((standby, self.home_of(standby)?.generation))) {
            Some((standby, generation)) => {
                // In this order, so that the folder is some copy's home at every moment.
                self.set_home(Home { generation, ..moved });
                self.forget_home(standby);
                self.counters.failovers_to_standby += u64::from(change.cause == Cause::Failover);
                let message = format!("{} takes over from its standby on {node}", self.name_of(id));
                self.effects.event("failover", Some(id), &node, message);
            }
            None if hold == Hold::Copied => {
                // Being copied does not make a standby catch up.
                let used = !id.is_standby() || self.home_of(id).is_some_and(|home| home.used);
                self.set_home(Home { generation: successor.0, used, ..moved });
            }
            None if matches!(change.source, Source::Unreachable) => {
                self.note_state_left(id, "that node cannot be reached and the move was forced");
            }
            None => {}
        }
        self.narrate(change.cause, &format!("starting it on {node}"));
        self.proceed(id, role, successor);
    }

    fn proceed(&mut self, id: TaskId, role: &Role, successor: ContainerId) {
        if role.stateful {
            self.settle_on(id, role, &self.containers[&successor].node.clone(), successor);
        }
        self.make_current(id, successor);
        self.touch(id);
        // A gang's members go ahead together.
        if !role.gang {
            self.after_store(AfterStore::Proceed(successor));
        }
    }

    /// An earlier master may have got as far as giving the task its successor's node as its home.
    pub(super) fn resume_if_committed(&mut self, id: TaskId, role: &Role) {
        let Some(orphan) = self.tasks[&id].orphan.filter(|_| self.tasks[&id].current.is_none()) else {
            return;
        };
        let container = &self.containers[&orphan];
        if self.home_of(id).is_some_and(|home| home.node == container.node)
            && container.revision == self.job.revision(id)
        {
            self.task_mut(id).orphan = None;
            self.proceed(id, role, orphan);
        }
    }

    /// Stops a held container that no change has taken up.
    pub(super) fn discard_orphan(&mut self, id: TaskId) {
        let task = self.task_mut(id);
        let Some(orphan) = task.orphan.take() else { return };
        // The earlier master's word to proceed may be on its way, so the task waits to hear of its end.
        task.current.get_or_insert(orphan);
        self.stop_asking(id);
        self.stop(orphan);
    }

    /// Whether another copy of the task is taking this one's place.
    pub(super) fn is_displaced(&self, id: TaskId) -> bool {
        self.change_of(id.active()).is_some_and(|change| change.displaces == Some(id))
    }

    pub(super) fn change_of(&self, id: TaskId) -> Option<&Change> {
        self.tasks.get(&id)?.change.as_deref()
    }

    pub(super) fn on_successor_ended(&mut self, id: TaskId, container: ContainerId, node: &str, exit: &Exit) {
        if self.change_of(id).is_none_or(|change| change.successor != Some(container)) {
            return;
        }
        self.task_mut(id).failed_moves.found_no_folder = exit.reason() == ExitReason::StateMissing;
        match exit.reason() {
            // The grant went stale or its room was taken back, and the change is begun again.
            ExitReason::Unused | ExitReason::Preempted | ExitReason::Drained => self.drop_change(id),
            _ => self.fail_change_on(id, Some(node), &format!("its new container on {node} {exit}")),
        }
    }

    /// A node did not answer a call to stop a container. Says whether that stop is no longer wanted.
    pub(super) fn call_off_stop(&mut self, task: TaskId, container: ContainerId, cause: &str) -> bool {
        let changing = if self.is_displaced(task) { task.active() } else { task };
        let in_the_way = self.tasks.get(&task).is_some_and(|task| task.current == Some(container));
        if !in_the_way
            || self.change_of(changing).is_none_or(|change| change.patient || self.is_forced(change.cause))
        {
            return false;
        }
        // If it stops all the same, it is started again where it was.
        self.containers.entry(container).and_modify(|container| container.stopping = false);
        self.fail_change(changing, &format!("{} could not be stopped: {cause}", self.name_of(task)));
        true
    }

    pub(super) fn no_room_for(&self, id: TaskId) -> String {
        match self.allocator.want_of(id) {
            Some(Want { strict: true, node, .. }) => format!("{node} had no room for it, or was away"),
            _ => "no node had room for it".into(),
        }
    }

    pub(super) fn on_no_room(&mut self, id: TaskId) {
        match self.change_of(id).is_some_and(|change| change.cause.is_departure()) {
            true => self.on_move_overdue(id),
            false => self.fail_change(id, &self.no_room_for(id)),
        }
    }

    pub(super) fn fail_change(&mut self, id: TaskId, why: &str) {
        let successor = self.change_of(id).and_then(|change| self.containers.get(&change.successor?));
        self.fail_change_on(id, successor.map(|successor| successor.node.clone()).as_deref(), why);
    }

    /// `node` is that of its successor, if it had one.
    fn fail_change_on(&mut self, id: TaskId, node: Option<&str>, why: &str) {
        let Some(&Change { cause, displaces, .. }) = self.change_of(id) else { return };
        self.note_expiry(id);
        self.drop_change(id);
        let name = self.name_of(id);
        match cause {
            Cause::Action(action) => self.fail_action(action, format!("{name} stays as it was: {why}")),
            Cause::Update => self.fail_update(id, format!("{name} could not be replaced: {why}")),
            Cause::Drain | Cause::Relief => {
                if displaces.is_some() {
                    self.pass_over(id, displaces);
                }
                self.fail_move(id, node, why);
            }
            Cause::Failover => {
                self.pass_over(id, displaces);
                let message = format!("{name} could not take over from its standby: {why}");
                self.effects.event("failover_failed", Some(id), "", message);
            }
        }
    }

    /// Gives back what a change has reserved. A task that it has stopped is started again where it was.
    pub(super) fn drop_change(&mut self, id: TaskId) {
        let Some(change) = self.tasks.get_mut(&id).and_then(|task| task.change.take()) else { return };
        self.timers.cancel(Timer::Reservation(id));
        self.locating.remove(&id);
        self.stop_asking(id);
        change.successor.into_iter().for_each(|successor| self.stop(successor));
        self.touch(id);
    }
}
