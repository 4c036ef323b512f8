//! Looks over the asks that wait, and decides whom to preempt and which room to keep free for them.
//!
//! Each review starts from how things are, and names every container that is to be preempted. So notice
//! stands only for as long as it would let something start.

mod leftover;
mod planner;
mod rivals;
mod sketch;
mod victims;

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Add,
    time::Duration,
};

use heddle_protocol::{ContainerId, JobId, Resources, Time};

use self::{
    leftover::Leftovers,
    planner::{Approach, Planner},
    rivals::Rivals,
    victims::Toll,
};
use super::{
    AskId, Containers, Scheduler,
    accounts::{Account, Usage},
    gangs::usage_of,
    queues::Limit,
    reservations::Reservation,
    serving::growth,
};

/// The containers to preempt, each with the job that it makes room for.
pub type Victims = BTreeMap<ContainerId, JobId>;

/// The time between reviews, and how it grows with what there is to look at.
const INTERVAL: Duration = Duration::from_millis(250);
const INTERVAL_PER_ITEM: Duration = Duration::from_micros(10);
/// About how many containers one review looks at for asks that have no reservation yet.
const EFFORT: usize = 50_000;
/// An ask for which so much was looked at in vain sits out some reviews, so that those behind it get a look.
const WASTED_EFFORT: usize = 1024;
const RESTS: u64 = 8;
/// The most containers that one ask has room cleared or kept for. A gang has it for all of its own.
const PLACE_LIMIT: u32 = 1000;
/// Only one part in so many of the cluster is kept for asks that merely wait, but always room for one. Gangs,
/// and asks for one node, are not held to that.
const RESERVED_PART: u64 = 16;

/// When reviews are held, and what one leaves for the next.
#[derive(Debug, Default)]
pub struct Cadence {
    last: Time,
    held: u64,
    changed: bool,
    had_victims: bool,
    /// When some ask will have waited long enough for a reservation.
    maturity: Option<Time>,
    /// Each with the review that it is back for.
    resting: BTreeMap<(AskId, Approach), u64>,
    /// Those that would not fit however long they waited. They keep no room from others.
    hopeless: BTreeSet<AskId>,
    /// The node at which the next search begins.
    cursor: usize,
}

impl Cadence {
    pub fn is_hopeless(&self, owner: AskId) -> bool {
        self.hopeless.contains(&owner)
    }

    /// What was found out about an ask does not hold for the one that replaces it.
    pub fn forget(&mut self, owner: AskId) {
        self.hopeless.remove(&owner);
        [Approach::Preempt, Approach::Wait]
            .iter()
            .for_each(|&approach| _ = self.resting.remove(&(owner, approach)));
    }

    pub fn note_change(&mut self) {
        self.changed = true;
    }
}

struct Review<'a, C> {
    scheduler: &'a mut Scheduler,
    containers: &'a C,
    toll: Toll,
    effort: usize,
    rivals: Rivals,
    leftovers: Leftovers,
}

impl Scheduler {
    /// When [`Self::review`] is next worth calling, if it is.
    pub fn next_review(&self) -> Option<Time> {
        let Cadence { last, changed, had_victims, maturity, .. } = self.cadence;
        let soonest =
            last + INTERVAL + INTERVAL_PER_ITEM * (self.capacity.node_count() + self.asks.len()) as u32;
        match self.lines.any_held_up() {
            _ if had_victims || !self.reservations.is_empty() || self.queues.has_ceilings() => Some(soonest),
            true if changed => Some(soonest),
            true => maturity.map(|at| at.max(soonest)),
            false => None,
        }
    }

    /// Renews all reservations, and says which containers are now in their way.
    pub fn review(&mut self, containers: &impl Containers, now: Time) -> Victims {
        self.capacity.now = now;
        let (heads, was_busy) = (self.lines.held_up(), self.has_work());
        let cadence = &mut self.cadence;
        (cadence.last, cadence.held, cadence.maturity) = (now, cadence.held + 1, None);
        cadence.resting.retain(|_, back| *back > cadence.held);
        cadence.hopeless.retain(|owner| cadence.resting.contains_key(&(*owner, Approach::Wait)));
        let is_guaranteed = |id: &AskId| !self.asks[id].ask.rules().opportunistic;
        let waiting = Vec::from_iter(heads.iter().copied().filter(is_guaranteed));

        let mut toll = Toll::default();
        containers.leaving().for_each(|tenant| toll.count_out(self, tenant));
        let mut review = Review {
            scheduler: self,
            containers,
            toll,
            effort: 0,
            rivals: Rivals::default(),
            leftovers: Leftovers::default(),
        };
        review.run(&waiting);
        let (victims, is_cut_short) = (review.toll.victims, review.effort >= EFFORT);

        for line in Vec::from_iter(
            heads.iter().map(|id| &self.asks[id]).filter(|it| it.ask.nature.gang).flat_map(|it| it.line),
        ) {
            self.lines.retry(line);
        }
        self.cadence.changed = was_busy || is_cut_short || !self.cadence.resting.is_empty();
        self.cadence.had_victims = !victims.is_empty();
        victims
    }

    /// What an owner's next step adds to its job's usage: one container, or a whole gang.
    pub(super) fn next_growth(&self, owner: AskId, containers: &impl Containers) -> Option<Usage> {
        match owner.is_gang() {
            true => self.gang_of(owner.job).map(|classes| usage_of(&classes)),
            false => Some(growth(owner, &self.asks.get(&owner)?.ask, containers)),
        }
    }
}

impl<C: Containers> Review<'_, C> {
    /// `waiting` is in the order of their turns.
    fn run(&mut self, waiting: &[AskId]) {
        let holders = self.scheduler.reservations.owners();
        let (mut seen, mut preempting) = (BTreeSet::new(), BTreeSet::new());
        // Those whose victims have had notice come first, so that the same are chosen again.
        let preempts = |owner: &&AskId| self.scheduler.reservations.of(**owner).is_some_and(|it| it.preempts);
        for &id in Vec::from_iter(holders.iter().filter(preempts)).into_iter().chain(waiting).chain(&holders)
        {
            let owner = self.scheduler.owner(id);
            if seen.insert(owner) && self.preempt_for(owner) {
                preempting.insert(owner);
            }
        }
        if !self.scheduler.reservations.overruled.is_empty() {
            self.leftovers = Leftovers::new(&self.scheduler.queues, self.scheduler.capacity.total());
        }
        // One that has a reservation keeps it, whoever has since come ahead of it. So it cannot starve.
        for owner in holders.into_iter().filter(|owner| !preempting.contains(owner)) {
            if let Some(count) = self.scheduler.reservations.of(owner).map(|reservation| reservation.count)
                && !self.wait_for(owner, count.min(self.most_reserved(owner)), None)
            {
                self.scheduler.unreserve(owner);
            }
        }
        waiting.iter().for_each(|&id| self.consider(id));
        self.scheduler.set_ceilings(&self.leftovers);
    }

    /// Clears room for an ask, if it has the right to and that would let it start.
    fn preempt_for(&mut self, owner: AskId) -> bool {
        let Some(more) = self.scheduler.next_growth(owner, self.containers) else { return false };
        let most = self.scheduler.entitlement(owner, more).min(PLACE_LIMIT);
        if most == 0 || !self.is_worth_a_look(owner, Approach::Preempt) {
            return false;
        }
        self.scheduler.limit_on(owner, more).is_none_or(|limit| !limit.of_masters)
            && self.plan(owner, Approach::Preempt, most, None)
    }

    /// Keeps room for an ask as others give it up, leaving alone what the rivals of `behind` could use.
    fn wait_for(&mut self, owner: AskId, most: u32, behind: Option<AskId>) -> bool {
        let Some(more) = self.scheduler.next_growth(owner, self.containers) else { return false };
        let was_overruled = self.scheduler.reservations.overruled.contains(&owner);
        if was_overruled && !self.leftovers.allow(self.scheduler, owner, more) {
            return false;
        }
        let Some(limit) = self.scheduler.limit_on(owner, more) else {
            return self.plan(owner, Approach::Wait, most, behind);
        };
        if !self.will_ease(owner, more, &limit) {
            return false;
        }
        self.scheduler.note_if_overruled(owner, &limit);
        // The limit may ease for no more than a moment before it is overruled again, so its nodes must be ready.
        if !(was_overruled && self.plan(owner, Approach::Wait, 1, behind)) {
            self.scheduler
                .reserve(owner, Reservation { count: 1, size: more.held(), ..Reservation::default() });
        }
        true
    }

    /// Gives an ask a reservation, if it has waited long enough and none that is ahead wants the same room.
    fn consider(&mut self, id: AskId) {
        let (scheduler, owner) = (&*self.scheduler, self.scheduler.owner(id));
        let Some(more) = scheduler.next_growth(owner, self.containers) else { return };
        let limit = self.scheduler.limit_on(owner, more);
        if let Some(limit) = &limit
            && !(self.will_ease(owner, more, limit)
                && self.rivals.add_under(scheduler, limit, id)
                && self.eases_in_pieces(more, limit))
        {
            return;
        }
        let maturity = scheduler.asks[&id].since + Duration::from_millis(scheduler.sharing.reserve_after_ms);
        if maturity > scheduler.capacity.now {
            let earliest = &mut self.scheduler.cadence.maturity;
            *earliest = Some(earliest.map_or(maturity, |at| at.min(maturity)));
        } else if scheduler.reservations.of(owner).is_none() && self.is_worth_a_look(owner, Approach::Wait) {
            let most = if limit.is_some() || owner.is_gang() { 1 } else { self.allowance(id) };
            if most > 0 {
                self.wait_for(owner, most, Some(id));
            }
        }
        if limit.is_none() && !self.scheduler.cadence.is_hopeless(owner) {
            self.add_rival(owner);
        }
    }

    fn add_rival(&mut self, owner: AskId) {
        let (scheduler, reserved) = (&*self.scheduler, self.scheduler.reservations.of(owner));
        let asks = match owner.is_gang() {
            true if reserved.is_some() => Vec::new(),
            true => scheduler.gang_of(owner.job).into_iter().flatten().map(|class| class.id).collect(),
            false if reserved.is_some_and(|it| it.count >= scheduler.asks[&owner].ask.count) => Vec::new(),
            false => vec![owner],
        };
        asks.into_iter().for_each(|id| self.rivals.add(scheduler, id));
    }

    /// For how many containers an ask may be given a reservation.
    fn allowance(&mut self, id: AskId) -> u32 {
        let scheduler = &*self.scheduler;
        if self.rivals.want_all_nodes_of(scheduler, id) {
            return 0;
        }
        let (ask, &Account { usage, queue, .. }) = (&scheduler.asks[&id].ask, &scheduler.accounts[&id.job]);
        let reserved = scheduler.capacity.reserved_nodes().iter().filter(|_| ask.only().is_none());
        let usable = reserved.inspect(|_| self.effort += 1).filter(|&&node| scheduler.could_use(id, node));
        let kept = usable.flat_map(|&node| &scheduler.capacity.node(node).reserved).map(|it| it.load.size);
        let affordable = match kept.reduce(Resources::add) {
            Some(kept) => ask.claim.size.times_in(self.reservable() - kept),
            None => self.most_reserved(id),
        };
        if affordable <= 1 {
            return affordable;
        }
        // They are all had out of turn, so not many more than it is short of its share.
        let short = scheduler.queues.share_per_job(queue) - usage.tasks;
        let fair = ask.claim.size.times_in(short).max(usage.task_count / 4).max(1);
        fair.min(affordable).min(PLACE_LIMIT)
    }

    fn most_reserved(&self, owner: AskId) -> u32 {
        self.scheduler.asks.get(&owner).map_or(1, |it| it.ask.claim.size.times_in(self.reservable()).max(1))
    }

    fn reservable(&self) -> Resources {
        self.scheduler.capacity.total().map(|amount| amount / RESERVED_PART)
    }

    fn is_worth_a_look(&self, owner: AskId, approach: Approach) -> bool {
        self.scheduler.reservations.of(owner).is_some()
            || (self.effort < EFFORT && !self.scheduler.cadence.resting.contains_key(&(owner, approach)))
    }

    /// Whether a limit would let an ask through, once the batch tasks under it have ended.
    fn will_ease(&self, owner: AskId, more: Usage, limit: &Limit) -> bool {
        let (queues, account) = (&self.scheduler.queues, &self.scheduler.accounts[&owner.job]);
        let (_, Usage { tasks, lasting, .. }) = queues.standing(limit);
        let ending =
            Usage { tasks: tasks - lasting, ..self.scheduler.yielding_promises(owner, limit, |_| false) };
        more.masters == Resources::default() && queues.excess(limit, account, more, ending).is_none()
    }

    /// Whether the tasks under a limit are smaller than what is wanted, so that their room has to be saved up.
    fn eases_in_pieces(&self, more: Usage, limit: &Limit) -> bool {
        let (max, usage) = self.scheduler.queues.standing_now(limit);
        let scarce = more.tasks.only_in(more.tasks - (max - usage.held()));
        !(scarce * usage.task_count).fits_in(usage.tasks)
    }

    fn plan(&mut self, owner: AskId, approach: Approach, most: u32, behind: Option<AskId>) -> bool {
        let scheduler = &*self.scheduler;
        let rivals = behind.map(|id| self.rivals.of(scheduler, id));
        let is_contested = |node| rivals.as_ref().is_some_and(|want| want(node));
        let mut planner =
            Planner::new(scheduler, self.containers, owner, approach, self.toll.clone(), &is_contested);
        let reservation = planner.plan(most);
        let Planner { toll, effort, cursor, saw_hope, .. } = planner;
        drop(rivals);
        self.effort += effort;
        let cadence = &mut self.scheduler.cadence;
        cadence.cursor = cursor;
        let Some(reservation) = reservation else {
            cadence.hopeless.extend((approach == Approach::Wait && !saw_hope).then_some(owner));
            cadence
                .resting
                .extend((effort >= WASTED_EFFORT).then_some(((owner, approach), cadence.held + RESTS)));
            return false;
        };
        self.toll = toll;
        self.scheduler.reserve(owner, reservation);
        true
    }
}
