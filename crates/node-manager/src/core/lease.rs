//! The node's lease. Containers that may be replaced while the node is out of reach run only under it,
//! and no task starts without it.
//!
//! The keeper freezes them when it runs out. A moment later we do so too, since a keeper can be
//! stopped, stuck or old, and asking it would only take longer.

use std::{collections::BTreeSet, mem, time::Duration};

use heddle_protocol::{ContainerId, Time, wire::ContainerState as State};

use super::{Core, Effect, Timer, container::Presence, launching::Need};
use crate::keeper::{
    protocol::{Command, LAPSE},
    stand_in::{Intervention, MARGIN},
};

#[derive(Default)]
pub struct Lease {
    /// Both margins are already taken off.
    until: Time,
    /// What the keeper takes that to be. It is kept up only while the node has work.
    keeper_until: Time,
    /// Those under it that have not ended.
    containers: BTreeSet<ContainerId>,
    /// We have frozen some ourselves.
    stood_in: bool,
}

impl Core {
    /// Whether a container has a process that may not run for want of the lease.
    pub(super) fn is_frozen(&self, id: ContainerId) -> bool {
        let is_leased = self.lease.containers.contains(&id);
        is_leased && !self.lease_holds() && self.containers[&id].process == Presence::Launched
    }

    pub(super) fn secure_lease(&mut self, id: ContainerId) -> bool {
        let lacks = self.containers[&id].needs_lease_to_start() && !self.lease_holds();
        if lacks {
            self.wait_for(id, Need::Lease);
        }
        !lacks
    }

    fn lease_holds(&self) -> bool {
        self.now < self.lease.until
    }

    pub(super) fn put_under_lease(&mut self, id: ContainerId) {
        self.lease.containers.insert(id);
        self.set_detail(id, |details| &mut details.leased, true);
        self.share_lease();
    }

    pub(super) fn release_from_lease(&mut self, id: ContainerId) {
        self.lease.containers.remove(&id);
    }

    /// Takes over from the last node manager what it left with the keeper.
    pub(super) fn inherit_lease(&mut self, after_boot: u64) {
        self.lease.until = self.booted + Duration::from_micros(after_boot);
        self.lease.keeper_until = self.lease.until;
    }

    /// A keeper has greeted us with the lease that it has.
    pub(super) fn on_keeper_lease(&mut self, after_boot: u64) {
        self.lease.keeper_until = self.booted + Duration::from_micros(after_boot);
        self.share_lease();
    }

    pub(super) fn renew_lease(&mut self, granted: Time) {
        let (until, held) = (less_margins(granted), self.lease_holds());
        if until > self.lease.until {
            self.lease.until = until;
            self.effects.extend((!held && !self.jobs.is_empty()).then_some(Effect::Keeper(LAPSE)));
            self.share_lease();
            if !held && self.lease_holds() {
                self.on_lease_turned();
            }
        }
    }

    /// Our snapshot ends any restart grace, so by then no lease may be longer than an ordinary one.
    pub(super) fn cut_lease(&mut self, length: Duration) {
        let longest = less_margins(self.now + length);
        if self.lease.until > longest {
            self.lease.until = longest;
            self.share_lease();
            self.effects.push(Effect::CutLease(self.after_boot(longest)));
        }
    }

    /// Has the keeper and the timers follow the lease.
    pub(super) fn share_lease(&mut self) {
        let until = self.lease.until;
        if self.jobs.is_empty() && self.lease.keeper_until <= until {
            return;
        }
        if mem::replace(&mut self.lease.keeper_until, until) != until {
            self.effects.push(Effect::Keeper(Command::Lease(self.after_boot(until))));
        }
        self.timers.set(Timer::Lease, until);
        self.timers.set(Timer::StandIn, until + MARGIN);
    }

    /// The lease has run out, or has been renewed after that.
    pub(super) fn on_lease_turned(&mut self) {
        // Those that were in their grace may have been given up by the time that they could go on.
        let doomed = self.leased_processes(is_stopping);
        self.effects.extend(doomed.iter().map(|id| Effect::Keeper(Command::Kill(id.0))));
        if self.lease_holds() {
            if mem::take(&mut self.lease.stood_in) {
                self.stand_in(Intervention::Thaw);
            }
            let resuming = self.leased_processes(|state| state == State::Resuming);
            self.effects.extend(resuming.iter().map(|id| Effect::Keeper(Command::Resume(id.0))));
        }
        self.leased_processes(|_| true).into_iter().for_each(|id| self.follow_process(id));
        self.room.unsettled = true;
        self.wake(&Need::Lease);
    }

    pub(super) fn freeze_for_keeper(&mut self) {
        self.lease.stood_in = true;
        self.stand_in(Intervention::Freeze);
    }

    /// Those that are stopping are killed instead, since the keeper may not have heard that they are.
    fn stand_in(&mut self, intervention: Intervention) {
        let is_thaw = intervention == Intervention::Thaw;
        let stays_still = |state| is_thaw && matches!(state, State::Pausing | State::Paused);
        let mut others = self.leased_processes(|state| !is_stopping(state) && !stays_still(state));
        others.retain(|id| !(is_thaw && self.containers[id].is_yielding()));
        let chosen = [(Intervention::Kill, self.leased_processes(is_stopping)), (intervention, others)];
        let chosen = chosen.into_iter().filter(|(_, containers)| !containers.is_empty());
        self.effects
            .extend(chosen.map(|(intervention, containers)| Effect::StandIn(intervention, containers)));
    }

    fn leased_processes(&self, chosen: impl Fn(State) -> bool) -> Vec<ContainerId> {
        let is_chosen = |id: &ContainerId| {
            let container = &self.containers[id];
            container.process == Presence::Launched && chosen(container.state())
        };
        self.lease.containers.iter().copied().filter(is_chosen).collect()
    }
}

fn is_stopping(state: State) -> bool {
    matches!(state, State::Killing | State::AwaitingKill)
}

fn less_margins(end: Time) -> Time {
    Time(end.0.saturating_sub(2 * MARGIN.as_micros() as u64))
}
