//! Finds a node for a task that has no container.
//!
//! A stateful task waits for its home. If it can fail over, it waits only so long: then it takes over
//! from a standby or, with `affinity_wait`, starts empty elsewhere.

use std::time::Duration;

use heddle_protocol::{
    TaskId,
    wire::{ExitReason, Home, Role},
};

use super::{BuiltIn, Timer, change::Cause};
use crate::Want;

/// How long a task that has standbys waits for a node that is there, and has no room for it.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// With less, a moment's delay would turn an ordinary restart into a failover.
const LEAST_REQUEST_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a task holds out for a node other than the one that could not start it.
const SHUN_FOR: Duration = Duration::from_millis(250);
/// A wait is over only once more than its length has passed.
const INSTANT: Duration = Duration::from_micros(1);

impl BuiltIn {
    /// Tasks that are all alike are asked for together, and get no entries until they are granted.
    pub(super) fn admit_from_backlog(&mut self) {
        let job = self.job.clone();
        while let Some(tasks) = self.roster.admit() {
            match job
                .role(TaskId(tasks.start))
                .filter(|role| !role.stateful && !role.gang && role.nodes.is_empty())
            {
                Some(role) if !self.awaits_rollback() => {
                    self.counters.any_host_requests += tasks.len() as u64;
                    self.allocator.request(tasks, self.first_want(role));
                }
                _ => tasks.for_each(|task| _ = self.enter(TaskId(task))),
            }
        }
    }

    pub(super) fn place(&mut self, id: TaskId, role: &Role) {
        let task = &self.tasks[&id];
        if task.current.is_some() || task.change.is_some() {
            return;
        }
        let held_back = self.timers.is_set(Timer::Retry(id)) || self.is_displaced(id);
        match (!held_back).then(|| self.choose(id, role)).flatten() {
            Some(want) => self.ask(id, want),
            None if self.tasks[&id].change.is_some() => {}
            None => self.stop_asking(id),
        }
    }

    /// What to ask for. None if the task has to wait, or has begun a change instead.
    pub(super) fn choose(&mut self, id: TaskId, role: &Role) -> Option<Want> {
        match (self.home_of(id).cloned(), role.pin(id)) {
            (Some(home), Some(pin)) if home.node != pin => {
                self.begin_update(id, want(id, role).only_on(pin));
                None
            }
            (_, Some(pin)) => Some(want(id, role).only_on(pin)),
            (Some(home), None) if self.waits_out_drain(id, &home) => {
                self.task_mut(id).waiting_since = None;
                Some(want(id, role).only_on(&home.node))
            }
            (Some(home), None) if id.is_standby() => Some(self.choose_for_standby(id, role, &home)),
            // Without a lease, a container that was lost with its node may still be running.
            (Some(home), None) if role.can_fail_over() && home.leased => {
                self.choose_or_fail_over(id, role, &home)
            }
            (Some(home), None) => Some(want(id, role).only_on(&home.node)),
            (None, None) => {
                // One copy at a time, or two could be given the same rack.
                let first_in_line = (0..id.copy()).all(|copy| self.is_placed(id.with_copy(copy)));
                (first_in_line && self.may_start_empty(id)).then(|| self.choose_freely(id, role))
            }
        }
    }

    /// A task goes back to where its files are cached, unless that node was the trouble.
    fn choose_freely(&mut self, id: TaskId, role: &Role) -> Want {
        let mut want = self.want_apart(id, role);
        match self.tasks[&id].last_end().map(|(reason, node)| (reason, node.to_owned())) {
            // A node that starts nothing is the emptiest, and would be chosen again and again.
            Some((ExitReason::NodeFault | ExitReason::LaunchFailed, node))
                if !self.has_waited(id, SHUN_FOR) =>
            {
                want.avoid.push(node)
            }
            Some((ExitReason::NodeLost | ExitReason::NodeFault | ExitReason::LaunchFailed, _)) => {}
            Some((ExitReason::Preempted, _)) => {}
            Some((_, node)) if self.drains.has(&node) => {}
            _ if role.stateful => {}
            Some((_, node)) => want = want.preferring(&node),
            None => want = self.first_want(role),
        }
        want
    }

    fn choose_for_standby(&mut self, id: TaskId, role: &Role, home: &Home) -> Want {
        let stay = want(id, role).only_on(&home.node);
        match self.trouble_at(id, home) {
            _ if !self.may_start_empty(id) => return stay,
            Some(ExitReason::StateMissing) => self.give_up_missing_state(id),
            Some(ExitReason::NodeFault) => {}
            // Even for a lost node: its task's may have gone with it, and not be known to be lost yet.
            _ if self.has_waited(id, REQUEST_TIMEOUT) => self.note_expiry(id),
            _ => return stay,
        }
        self.want_apart(id, role)
    }

    /// An empty standby has only its task to catch up from. Without that it would pass for a copy of the
    /// state, and be failed over to.
    fn may_start_empty(&self, id: TaskId) -> bool {
        !id.is_standby() || self.container_of(id.active()).is_some_and(|task| task.pid != 0)
    }

    fn choose_or_fail_over(&mut self, id: TaskId, role: &Role, home: &Home) -> Option<Want> {
        let (trouble, stay) = (self.trouble_at(id, home), want(id, role).only_on(&home.node));
        if role.standbys > 0 {
            let timeout =
                role.affinity_wait().unwrap_or(REQUEST_TIMEOUT).clamp(LEAST_REQUEST_TIMEOUT, REQUEST_TIMEOUT);
            if trouble.is_none() && !self.has_waited(id, timeout) {
                return Some(stay);
            }
            if let Some(standby) = self.standby_to_take_over(id) {
                self.note_expiry(id);
                self.fail_over(id, role, standby);
                return None;
            }
            // A standby that is leaving a node can be taken over from once it has arrived.
            if self
                .siblings(id)
                .any(|standby| self.change_of(standby).is_some_and(|it| it.cause == Cause::Drain))
            {
                return Some(stay);
            }
        }
        match role.affinity_wait() {
            Some(_) if trouble == Some(ExitReason::StateMissing) => self.give_up_missing_state(id),
            Some(wait) if self.has_waited(id, wait) => self.note_expiry(id),
            _ => return Some(stay),
        }
        // If its node is back first, nothing is lost.
        Some(self.want_apart(id, role).preferring(&home.node))
    }

    /// A standby that is up, or else one that has been, and whose node is not known to be in trouble.
    fn standby_to_take_over(&self, id: TaskId) -> Option<TaskId> {
        let untried = || self.open_standbys(id).filter(|standby| !self.tasks[&id].tried.contains(standby));
        let warm = |&standby: &TaskId| {
            let running = self.container_of(standby).is_some();
            self.home_of(standby)
                .is_some_and(|home| home.used && (running || self.trouble_at(standby, home).is_none()))
        };
        untried().find(|&standby| self.is_ready_standby(standby)).or_else(|| untried().find(warm))
    }

    pub(super) fn is_ready_standby(&self, standby: TaskId) -> bool {
        self.home_of(standby).is_some()
            && self.container_of(standby).is_some_and(|container| container.is_up())
    }

    fn fail_over(&mut self, id: TaskId, role: &Role, standby: TaskId) {
        // What was planned for its standbys can be begun again afterwards.
        self.siblings(id).for_each(|sibling| self.drop_change(sibling));
        self.take_over(id, role, standby, Cause::Failover);
    }

    /// Why the task's last container ended, if that was the fault of its home.
    pub(super) fn trouble_at(&self, id: TaskId, home: &Home) -> Option<ExitReason> {
        use ExitReason::{NodeFault, NodeLost, StateMissing};
        let (reason, node) = self.tasks.get(&id)?.last_end()?;
        (node == home.node && matches!(reason, NodeLost | NodeFault | StateMissing)).then_some(reason)
    }

    pub(super) fn give_up_missing_state(&mut self, id: TaskId) {
        self.note_state_left(id, "its folder is gone");
        self.forget_home(id);
    }

    /// Whether a task has waited for longer than this. If not, it is touched when it has.
    fn has_waited(&mut self, id: TaskId, patience: Duration) -> bool {
        let now = self.now;
        let expiry = *self.task_mut(id).waiting_since.get_or_insert(now) + patience + INSTANT;
        if now < expiry {
            self.timers.set(Timer::Patience(id), expiry);
        }
        now >= expiry
    }

    pub(super) fn retry_failover(&mut self, id: TaskId) {
        self.tasks.entry(id).and_modify(|task| task.tried.clear());
        self.touch(id);
    }

    /// Counts a request for the task's home as expired, if that is what it is still waiting with.
    pub(super) fn note_expiry(&mut self, id: TaskId) {
        let expired = self.allocator.want_of(id).is_some_and(|want| want.strict);
        self.counters.expired_preferred_host_requests += u64::from(expired);
    }

    /// The request stays open, and is counted only once.
    pub(super) fn on_overdue(&mut self, id: TaskId) {
        if let Some(want) = self.allocator.want_of(id) {
            self.counters.expired_any_host_requests += 1;
            self.counters.expired_fault_domain_requests += u64::from(!want.apart_from.is_empty());
        }
    }

    /// Adds what does not depend on why a task wants a container.
    pub(super) fn complete_want(&self, id: TaskId, mut want: Want) -> Want {
        want.gang = if self.job.is_in_gang(id) { self.gang.size } else { 0 };
        want.despite_drain = want.strict && self.drains.has(&want.node) && self.may_use(id, &want.node);
        want
    }

    pub(super) fn ask(&mut self, id: TaskId, want: Want) {
        let want = self.complete_want(id, want);
        if self.allocator.want_of(id) == Some(&want) {
            return;
        }
        self.timers.cancel(Timer::Overdue(id));
        if want.strict {
            self.counters.preferred_host_requests += 1;
        } else {
            self.counters.any_host_requests += 1;
            self.counters.fault_domain_requests += u64::from(!want.apart_from.is_empty());
            if self.job.role(id).is_some_and(|role| role.stateful) {
                self.timers.set(Timer::Overdue(id), self.now + REQUEST_TIMEOUT + INSTANT);
            }
        }
        self.allocator.request(id.0..id.0 + 1, want);
    }

    pub(super) fn stop_asking(&mut self, id: TaskId) {
        self.timers.cancel(Timer::Overdue(id));
        self.allocator.cancel(id.0..id.0 + 1);
    }

    /// Any node that is apart from the task's other copies.
    pub(super) fn want_apart(&self, id: TaskId, role: &Role) -> Want {
        let mut want = want(id, role);
        want.apart_from = self.nodes_of_siblings(id);
        want
    }

    /// A lone task starts soonest on our own node, to which we are already connected.
    fn first_want(&self, role: &Role) -> Want {
        if self.roster.size() == 1 { Want::of(role).preferring(&self.node) } else { Want::of(role) }
    }

    /// Whether a copy has a node, or never will.
    fn is_placed(&self, id: TaskId) -> bool {
        self.home_of(id).is_some() || !self.roster.is_to_run(id)
    }
}

/// A container for this copy of a task, on any node that its role allows.
pub fn want(id: TaskId, role: &Role) -> Want {
    let mut want = Want::of(role);
    want.standby = id.is_standby();
    want
}
