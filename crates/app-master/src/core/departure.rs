//! Gets a task off a node that drains, and tries again when that fails.

use std::time::Duration;

use heddle_protocol::{
    TaskId,
    wire::{ExitReason, Home, JobKind, Role},
};

use super::{
    BuiltIn, Timer,
    change::Cause,
    drains::Drain,
    parking::{Spot, Turn},
    placement::REQUEST_TIMEOUT,
    relief::can_overlap,
    retry::backoff,
};
use crate::Want;

/// How long a move holds out for the nodes that it would rather have, and keeps other changes waiting.
pub const MOVE_PATIENCE: Duration = Duration::from_secs(1);
const MOVE_BACKOFF: Duration = Duration::from_millis(250);
const LONGEST_MOVE_BACKOFF: Duration = Duration::from_secs(30);

/// How a task is to leave its node.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Departure {
    NewCopyFirst,
    WithState,
    /// It stops, and waits for the node.
    InPlace,
}

/// What has gone wrong with a task's moves, since it last ran where it could stay.
#[derive(Default)]
pub struct FailedMoves {
    count: u32,
    /// Where they were to take it.
    shunned: Vec<String>,
    /// The node that has its state was out of reach.
    pub cut_off: bool,
    /// It was reached, and had none.
    pub found_no_folder: bool,
}

impl FailedMoves {
    pub fn any(&self) -> bool {
        self.count > 0
    }
}

impl BuiltIn {
    /// None for a task that need not leave, cannot, or is left to finish.
    pub(super) fn departure(&self, id: TaskId, role: &Role) -> Option<Departure> {
        let container = self.container_of(id);
        let will_finish = role.kind() == JobKind::Batch && !id.is_standby();
        if role.kind() == JobKind::System || container.is_some_and(|it| will_finish || it.is_paused()) {
            return None;
        }
        let Some(node) = self.bound_to(id) else {
            let must_go =
                container.is_some_and(|it| (it.under_notice && !role.gang) || self.drains.has(&it.node));
            return must_go.then_some(Departure::NewCopyFirst);
        };
        match self.drains.of(node)? {
            Drain::InPlace => Some(Departure::InPlace),
            Drain::ForGood => role.pin(id).is_none().then_some(Departure::WithState),
        }
    }

    pub(super) fn review_change(&mut self, id: TaskId, role: &Role) {
        if self.is_misguided(id, role) && !self.may_be_relieved_already(id) {
            self.drop_change(id);
        }
    }

    /// Whether a task has a change that leads to a node which now drains, or a move that has lost its
    /// purpose.
    pub(super) fn is_misguided(&self, id: TaskId, role: &Role) -> bool {
        let Some(change) = self.change_of(id) else { return false };
        let successor = change.successor.map(|successor| &self.containers[&successor]);
        let standbys_node = change.displaces.and_then(|standby| Some(&self.home_of(standby)?.node));
        let closed =
            successor.map(|it| &it.node).or(standbys_node).is_some_and(|node| !self.may_use(id, node));
        let needless = match (change.cause, self.departure(id, role)) {
            (Cause::Relief, Some(Departure::NewCopyFirst)) => false,
            (Cause::Drain, Some(Departure::WithState)) => {
                change.patient && self.standby_to_leave_for(id).is_some()
            }
            (Cause::Drain, Some(Departure::InPlace)) => change.displaces.is_none(),
            (Cause::Drain | Cause::Relief, _) => true,
            (Cause::Action(_) | Cause::Update | Cause::Failover, _) => false,
        };
        // The task's other copies may have moved while it waited.
        let stale = change.patient && change.want != self.want_elsewhere(id, role);
        closed || needless || stale
    }

    pub(super) fn follow_drain(&mut self, id: TaskId, role: &Role) {
        let Some(departure) = self.departure(id, role) else { return self.note_if_arrived(id) };
        if self.change_of(id).is_some() || self.container_of(id).is_some_and(|container| container.stopping) {
            return;
        }
        match departure {
            Departure::InPlace => self.stop_in_place(id, role),
            _ if self.timers.is_set(Timer::Move(id)) || self.timers.is_set(Timer::Retry(id)) => {}
            Departure::NewCopyFirst if can_overlap(role) && !self.has_copy_on_its_way_out(id) => {
                self.begin_relief(id, role)
            }
            Departure::NewCopyFirst => {}
            Departure::WithState => self.move_with_state(id, role),
        }
    }

    fn move_with_state(&mut self, id: TaskId, role: &Role) {
        if let Some((current, container)) = self.tasks[&id].current.zip(self.container_of(id))
            && container.pid == 0
        {
            // Its home is not certain until it has started, or never will.
            if container.lacks().is_some() {
                self.stop(current);
            }
            return;
        }
        if self.give_up_unused_home(id) || !self.may_disturb(id) {
            return;
        }
        match self.standby_to_leave_for(id) {
            Some(standby) => self.take_over(id, role, standby, Cause::Drain),
            None if self.siblings(id).any(|sibling| self.change_of(sibling).is_some()) => {}
            None => self.begin_change(id, Cause::Drain, self.want_elsewhere(id, role)),
        }
    }

    /// A home that no process is known to have had may have no folder to copy, however often that is tried. Only
    /// its node can say so: one that was cut off may be running the task there yet.
    pub(super) fn give_up_unused_home(&mut self, id: TaskId) -> bool {
        let task = &self.tasks[&id];
        let is_unused = self.home_of(id).is_some_and(|home| !home.used);
        let hopeless = task.current.is_none() && task.failed_moves.found_no_folder && is_unused;
        if hopeless {
            self.note_state_left(id, "it had not been seen to run there");
            self.forget_home(id);
            self.task_mut(id).failed_moves.found_no_folder = false;
        }
        hopeless
    }

    fn stop_in_place(&mut self, id: TaskId, role: &Role) {
        let (current, orphan) = (self.tasks[&id].current, self.tasks[&id].orphan);
        // A standby that came up after its task had stopped may lack what that wrote.
        let in_step = current.or(orphan).is_some() && !self.timers.is_set(Timer::Move(id));
        if let Some(standby) = self.standby_to_leave_for(id).filter(|_| in_step) {
            if self.is_at_rest(id) && (self.may_disturb(id) || self.may_follow_neighbours(id)) {
                self.take_over(id, role, standby, Cause::Drain);
            }
        } else if let Some(current) = current
            && (!self.containers[&current].is_up()
                || self.turn_to_stop(id, role).is_some_and(|turn| self.roster.may_park_first(id, turn))
                || self.may_follow_neighbours(id))
        {
            let node = self.containers[&current].node.clone();
            let message = format!("{} is stopped until {node} is back", self.name_of(id));
            self.effects.event("task_stopped", Some(id), &node, message);
            self.stop(current);
        }
    }

    pub(super) fn spot_of(&self, id: TaskId) -> Option<Spot> {
        let role = self.job.role(id).filter(|_| !self.drains.is_empty())?;
        let parked = self.parked_at(id).map(|node| Spot::ParkedAt(node.to_owned()));
        parked.or_else(|| self.turn_to_stop(id, role).map(Spot::Due))
    }

    /// That of the drain for which a task has yet to be stopped in place.
    fn turn_to_stop(&self, id: TaskId, role: &Role) -> Option<Turn> {
        let is_running = self.container_of(id).is_some_and(|container| !container.stopping);
        let is_due = is_running && self.departure(id, role) == Some(Departure::InPlace);
        self.drains.turn_of(self.bound_to(id).filter(|_| is_due)?)
    }

    /// Whether a task may be stopped because others on its node already have been. They come back only with
    /// the node, which would otherwise wait for this one for ever.
    pub(super) fn may_follow_neighbours(&mut self, id: TaskId) -> bool {
        let node = self.bound_to(id).filter(|node| self.drains.of(node) == Some(Drain::InPlace));
        node.map(str::to_owned).is_some_and(|node| self.roster.may_park(id, &node))
    }

    fn standby_to_leave_for(&self, id: TaskId) -> Option<TaskId> {
        self.open_standbys(id)
            .find(|standby| self.is_ready_standby(*standby) && !self.tasks[&id].tried.contains(standby))
    }

    /// A task's standbys, but for those on nodes that drain.
    pub(super) fn open_standbys(&self, id: TaskId) -> impl Iterator<Item = TaskId> {
        let is_open =
            |standby: &TaskId| self.home_of(*standby).is_none_or(|home| !self.drains.has(&home.node));
        self.siblings(id).filter(move |_| !id.is_standby()).filter(is_open)
    }

    pub(super) fn want_elsewhere(&self, id: TaskId, role: &Role) -> Want {
        let mut want = self.want_apart(id, role);
        want.avoid.clone_from(&self.tasks[&id].failed_moves.shunned);
        // The resource manager keeps off a node that drains, and tasks that need not say so can share an ask.
        let present = self.container_of(id).map(|container| &container.node);
        want.avoid.extend(present.filter(|node| !self.drains.has(node)).cloned());
        want
    }

    /// Whether a task that is down is to wait for its state, whatever its role says of failing over.
    pub(super) fn waits_out_drain(&self, id: TaskId, home: &Home) -> bool {
        match self.drains.of(&home.node) {
            Some(Drain::InPlace) => true,
            Some(Drain::ForGood) => {
                self.trouble_at(id, home).is_none() && !self.tasks[&id].failed_moves.cut_off
            }
            None => false,
        }
    }

    /// A move has found no room so far.
    pub(super) fn on_move_overdue(&mut self, id: TaskId) {
        let standby = self.change_of(id).and_then(|change| change.displaces);
        let has_other_hopes = self.has_other_hopes(id);
        let task = self.task_mut(id);
        if standby.is_some() {
            self.pass_over(id, standby);
        } else if !task.failed_moves.shunned.is_empty() {
            task.failed_moves.shunned.clear();
        } else if has_other_hopes {
            self.timers.set(Timer::Move(id), self.now + MOVE_PATIENCE);
        } else {
            task.change.iter_mut().for_each(|change| change.patient = true);
            return self.touch(id);
        }
        self.drop_change(id);
    }

    /// Whether a task is down, and might start at home or fail over. It then asks for that and to move by
    /// turns.
    fn has_other_hopes(&self, id: TaskId) -> bool {
        let task = &self.tasks[&id];
        let evicted = matches!(task.last_end(), Some((ExitReason::Drained, _)));
        let hopeful =
            |home: &Home| !self.waits_out_drain(id, home) || (self.may_use(id, &home.node) && !evicted);
        task.current.is_none() && !self.job.is_in_gang(id) && self.home_of(id).is_some_and(hopeful)
    }

    /// `node` is where the move was to take the task, if it got as far as having one.
    pub(super) fn fail_move(&mut self, id: TaskId, node: Option<&str>, why: &str) {
        let failed = &mut self.task_mut(id).failed_moves;
        failed.count = failed.count.saturating_add(1);
        if let Some(node) = node.filter(|node| !failed.cut_off && !failed.shunned.iter().any(|it| it == node))
        {
            failed.shunned.push(node.to_owned());
        }
        let wait = backoff(failed.count.saturating_add(1), MOVE_BACKOFF, LONGEST_MOVE_BACKOFF);
        self.timers.set(Timer::Move(id), self.now + wait);
        let message = format!("{} could not be moved, which will be tried again: {why}", self.name_of(id));
        self.effects.event("move_failed", Some(id), node.unwrap_or_default(), message);
    }

    pub(super) fn note_move(&mut self, id: TaskId, from: &str, to: &str) {
        let message = format!("{} moves from {from} to {to}", self.name_of(id));
        self.effects.event("task_moved", Some(id), to, message);
    }

    /// Does not take over from a standby again for a while.
    pub(super) fn pass_over(&mut self, id: TaskId, standby: Option<TaskId>) {
        self.task_mut(id).tried.extend(standby);
        self.timers.set(Timer::Failover(id), self.now + REQUEST_TIMEOUT);
    }

    pub(super) fn note_if_arrived(&mut self, id: TaskId) {
        if self.container_of(id).is_some_and(|container| container.pid != 0) {
            self.forget_failed_moves(id);
        }
    }

    pub(super) fn forget_failed_moves(&mut self, id: TaskId) {
        self.timers.cancel(Timer::Move(id));
        self.tasks.entry(id).and_modify(|task| task.failed_moves = FailedMoves::default());
    }
}
