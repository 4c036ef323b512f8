//! Decides which ask gets a container next, and on which node.
//!
//! - `capacity` knows the nodes, and `queues` and `accounts` what each queue and job holds.
//! - `lines` keeps the asks in order, fairest first, and sets aside those that have to wait.
//! - `serving` meets one ask, and `gangs` all of a gang's at once.
//! - A few times a second while anything waits, `review` chooses whom to preempt and which room to keep
//!   free, and `reservations` keeps it.
//! - `hindrance` and `shortfall` say why an ask waits.

#![deny(clippy::disallowed_types)]

mod accounts;
mod blocked;
mod capacity;
mod claims;
mod gangs;
mod hindrance;
mod lines;
mod node;
mod overview;
mod pool;
mod queues;
pub mod rehearsal;
mod reservations;
mod review;
mod rules;
mod serving;
mod shortfall;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, ops::RangeInclusive};

use heddle_protocol::{JobId, Resources, Time, wire::Sharing};

pub use self::{
    accounts::Terms,
    capacity::Capacity,
    claims::{
        Ask, AskId, Claim, Containers, Locality, Named, Nature, Need, NodeId, Placement, Purpose, Share,
        Tenant,
    },
    hindrance::{Hindrance, Outlook, Quota},
    node::{Load, Offer, Standing},
    review::Victims,
    rules::{Group, Labels, NO_RULES, Obstacle, Rules},
    shortfall::Shortfall,
};
use self::{
    accounts::{Account, Turn, Usage},
    lines::{LineId, Lines, Party, Shape, Ticket},
    queues::{Limit, Queues, ROOT},
    reservations::Reservations,
    review::Cadence,
};

#[derive(Debug)]
pub struct Scheduler {
    sharing: Sharing,
    capacity: Capacity,
    queues: Queues,
    accounts: BTreeMap<JobId, Account>,
    /// The size of the cluster that jobs' shares are measured against. It follows the real one only
    /// roughly, since each change costs a look at every job.
    yardstick: Resources,
    last_turn: Turn,
    asks: BTreeMap<AskId, Entry>,
    lines: Lines,
    reservations: Reservations,
    cadence: Cadence,
}

/// An ask that is not met.
#[derive(Debug)]
struct Entry {
    ask: Ask,
    /// None while its job is suspended.
    line: Option<LineId>,
    since: Time,
    /// That at which it was made, or was last served.
    turn: Turn,
}

impl Default for Scheduler {
    fn default() -> Self {
        let sharing = Sharing::standard();
        let queues = Queues::new(&sharing, Resources::default());
        Self {
            lines: Lines::new(&queues),
            sharing,
            queues,
            capacity: Capacity::default(),
            accounts: BTreeMap::new(),
            yardstick: Resources::default(),
            last_turn: 0,
            asks: BTreeMap::new(),
            reservations: Reservations::default(),
            cadence: Cadence::default(),
        }
    }
}

impl Scheduler {
    /// For questions about what fits where.
    pub fn capacity(&self) -> &Capacity {
        &self.capacity
    }

    pub fn sharing(&self) -> &Sharing {
        &self.sharing
    }

    /// Replaces the queues with valid ones.
    pub fn set_sharing(&mut self, sharing: Sharing) {
        self.reservations.owners().into_iter().for_each(|owner| self.unreserve(owner));
        (self.queues, self.sharing) = (Queues::new(&sharing, self.capacity.total()), sharing);
        for account in self.accounts.values_mut() {
            account.queue = self.queues.find(&account.terms.queue).unwrap_or(ROOT);
            self.queues.admit(account);
        }
        self.line_up_afresh();
    }

    /// Adds or changes a node.
    pub fn set_offer(&mut self, node: NodeId, offer: Offer) {
        let is_new_user = !offer.only_user.is_empty() && !self.capacity.knows_user(&offer.only_user);
        let (total, old) = (self.capacity.total(), self.capacity.set_offer(node, offer));
        let new = &self.capacity.node(node).offer;
        let still_there =
            new.standing.is_in_service() && *new == Offer { standing: new.standing, ..old.clone() };
        if is_new_user && new.standing != Standing::Lost {
            self.line_up_afresh();
        } else if old != Offer::default() && !still_there {
            self.lines.on_racks_changed();
        }
        if self.capacity.total() != total {
            self.on_resized();
        }
        self.on_room(node);
    }

    /// Opens a job's account, or changes its terms. Its asks count only once it has one.
    pub fn enrol(&mut self, job: JobId, terms: Terms) {
        let queue = self.queues.find(&terms.queue).unwrap_or(ROOT);
        let Some(account) = self.accounts.get(&job) else {
            self.last_turn += 1;
            let account = self.accounts.entry(job).or_insert(Account::new(terms, queue, self.last_turn));
            account.update_rank(self.yardstick);
            return self.queues.admit(account);
        };
        if account.terms != terms {
            self.out_of_line(job, |scheduler| {
                let Some(account) = scheduler.accounts.get_mut(&job) else { return };
                scheduler.queues.dismiss(account);
                (account.terms, account.queue) = (terms, queue);
                account.update_rank(scheduler.yardstick);
                scheduler.queues.admit(account);
            });
            self.on_resized();
        }
    }

    /// Drops a job's asks, and closes its account once it holds nothing.
    pub fn retire(&mut self, job: JobId) {
        self.drop_asks(job);
        self.accounts.entry(job).and_modify(|account| account.retired = true);
        self.close_if_settled(job);
    }

    pub fn occupy(&mut self, node: NodeId, share: &Share) {
        self.capacity.occupy(node, share);
        share.job.inspect(|&job| self.charge(job, Usage::of(share)));
    }

    pub fn vacate(&mut self, node: NodeId, share: &Share) {
        self.capacity.vacate(node, share);
        share.job.inspect(|&job| self.refund(job, Usage::of(share)));
        self.on_room(node);
    }

    /// As [`Self::vacate`], for a container that has ended and not only changed.
    pub fn on_ended(&mut self, node: NodeId, share: &Share) {
        self.vacate(node, share);
        self.keep_own_room(node, share);
    }

    /// Replaces an ask.
    pub fn set_ask(&mut self, id: AskId, ask: Ask, now: Time) {
        let Some(account) = self.accounts.get(&id.job).filter(|_| ask.count > 0) else {
            return self.drop_ask(id);
        };
        let place = |ask: &Ask| (self.shape(id, ask, account), ask.priority);
        let old = self.asks.get(&id).filter(|old| !ask.nature.gang && place(&old.ask) == place(&ask));
        if let Some(&Entry { line, since, turn, .. }) = old {
            self.asks.insert(id, Entry { ask, line, since, turn });
            return self.trim_reservation(id);
        }
        if ask.rules().opportunistic {
            self.capacity.index_spare();
        }
        self.drop_ask(id);
        self.asks.insert(id, Entry { ask, line: None, since: now, turn: self.last_turn });
        self.join_line(id);
    }

    pub fn drop_ask(&mut self, id: AskId) {
        self.leave_line(id);
        self.asks.remove(&id);
    }

    pub fn drop_asks(&mut self, job: JobId) {
        self.ask_ids(job).into_iter().for_each(|id| self.drop_ask(id));
    }

    /// Drops the asks that a job has made for one purpose.
    pub fn drop_asks_for(&mut self, job: JobId, purpose: Purpose) {
        self.ask_ids(job).into_iter().filter(|id| id.purpose == purpose).for_each(|id| self.drop_ask(id));
    }

    /// Takes a job's asks for tasks out of their lines, or puts them back.
    pub fn suspend(&mut self, job: JobId, suspended: bool) {
        if self.accounts.get(&job).is_some_and(|account| account.suspended != suspended) {
            self.out_of_line(job, |scheduler| {
                scheduler.accounts.entry(job).and_modify(|account| account.suspended = suspended);
            });
        }
    }

    /// In how many lines a job waits.
    pub fn kinds_of(&self, job: JobId) -> u32 {
        self.accounts.get(&job).map_or(0, |account| account.lines.keys().len() as u32)
    }

    /// A job's asks that are not met, that for its master first.
    pub fn asks_of(&self, job: JobId) -> impl Iterator<Item = (AskId, &Ask)> {
        self.asks.range(all_of(job)).map(|(&id, entry)| (id, &entry.ask))
    }

    fn ask_ids(&self, job: JobId) -> Vec<AskId> {
        self.asks_of(job).map(|(id, _)| id).collect()
    }

    fn shape(&self, id: AskId, ask: &Ask, account: &Account) -> Shape {
        if ask.nature.gang {
            return Shape { gang: Some(id.job), ..Shape::default() };
        }
        let user = self.capacity.knows_user(&account.terms.user).then(|| account.terms.user.clone());
        Shape { only: ask.only(), claim: ask.claim.clone(), user, rules: ask.rules.clone(), gang: None }
    }

    fn join_line(&mut self, id: AskId) {
        let (ask, account) = (&self.asks[&id].ask, &self.accounts[&id.job]);
        if account.suspended && id.purpose != Purpose::Master {
            return;
        }
        let user = self.queues.limits_users(account.queue).then(|| account.terms.user.clone());
        // One that is being moved is bound by no limit.
        let masters = id.purpose == Purpose::Master && account.usage.masters == Resources::default();
        let party = Party { queue: account.queue, user, masters };
        let ticket = Ticket { rank: account.rank, priority: ask.priority, ask: id };
        let line = self.lines.enter(ticket, self.shape(id, ask, account), party);
        if ask.nature.gang {
            // Its gang may be whole at last.
            self.lines.retry(line);
        }
        self.asks.entry(id).and_modify(|entry| entry.line = Some(line));
        self.accounts.entry(id.job).and_modify(|account| {
            account.lines.add(line);
            account.waiting_asks += 1;
        });
        self.cadence.note_change();
    }

    fn leave_line(&mut self, id: AskId) {
        let Some(&Entry { line: Some(line), ask: Ask { priority, .. }, .. }) = self.asks.get(&id) else {
            return;
        };
        let owner = self.owner(id);
        self.unreserve(owner);
        self.reservations.overruled.remove(&owner);
        self.cadence.forget(owner);
        self.asks.entry(id).and_modify(|entry| entry.line = None);
        let Some(account) = self.accounts.get_mut(&id.job) else { return };
        self.lines.leave(Ticket { rank: account.rank, priority, ask: id }, line);
        account.lines.remove(&line);
        account.waiting_asks -= 1;
        self.cadence.note_change();
    }

    /// Changes something that the places of a job's asks depend on.
    fn out_of_line(&mut self, job: JobId, change: impl FnOnce(&mut Self)) {
        let asks = self.ask_ids(job);
        asks.iter().for_each(|&id| self.leave_line(id));
        change(self);
        asks.into_iter().for_each(|id| self.join_line(id));
    }

    fn line_up_afresh(&mut self) {
        self.lines = Lines::new(&self.queues);
        for account in self.accounts.values_mut() {
            (account.lines, account.waiting_asks) = Default::default();
        }
        Vec::from_iter(self.asks.keys().copied()).into_iter().for_each(|id| self.join_line(id));
    }

    fn charge(&mut self, job: JobId, usage: Usage) {
        self.book(job, |total| total + usage);
    }

    fn refund(&mut self, job: JobId, usage: Usage) {
        self.book(job, |total| total - usage);
        self.accounts
            .get(&job)
            .inspect(|account| self.reservations.on_eased(|limit| self.queues.binds(limit, account)));
        if let Some(account) = self.accounts.get(&job).filter(|_| self.lines.any_at_limits()) {
            let of_master = usage.masters != Resources::default();
            for limit in self.queues.limits_on(account.queue, &account.terms.user) {
                if of_master {
                    self.lines.on_eased(Limit { of_masters: true, ..limit.clone() });
                }
                self.lines.on_eased(limit);
            }
            if of_master {
                self.lines.on_eased(Limit { queue: ROOT, user: None, of_masters: true });
            }
        }
        self.close_if_settled(job);
    }

    fn book(&mut self, job: JobId, change: impl Fn(Usage) -> Usage) {
        let Some(account) = self.accounts.get_mut(&job) else { return };
        account.usage = change(account.usage);
        self.queues.charge(account, change);
        self.queues.path(account.queue).for_each(|queue| self.lines.set_rank(queue, self.queues.rank(queue)));
        if account.lags() {
            self.rerank(job);
        }
    }

    fn rerank(&mut self, job: JobId) {
        let Some(account) = self.accounts.get_mut(&job) else { return };
        let old = account.rank;
        account.update_rank(self.yardstick);
        if account.waiting_asks == 0 || account.rank == old {
            return;
        }
        for (&ask, entry) in self.asks.range(all_of(job)) {
            let ticket = |rank| Ticket { rank, priority: entry.ask.priority, ask };
            entry.line.inspect(|&line| self.lines.replace(line, ticket(old), ticket(account.rank)));
        }
    }

    fn close_if_settled(&mut self, job: JobId) {
        if self.accounts.get(&job).is_some_and(|account| account.retired && account.usage == Usage::default())
        {
            self.accounts.remove(&job).inspect(|account| self.queues.dismiss(account));
        }
    }

    fn on_room(&mut self, node: NodeId) {
        self.lines.on_room(node, &self.capacity);
        if let Some(reserved) = &self.capacity.node(node).reserved {
            self.reservations.on_room(reserved.owner, node);
        }
        self.cadence.note_change();
    }

    /// What queues' portions come to, and so their ranks and limits, may have changed.
    fn on_resized(&mut self) {
        let total = self.capacity.total();
        self.queues.resize(total);
        self.queues.ids().for_each(|queue| self.lines.set_rank(queue, self.queues.rank(queue)));
        self.lines.on_all_eased();
        let drift = (total - self.yardstick).covering(self.yardstick - total);
        if !(drift * 8).fits_in(self.yardstick) {
            self.yardstick = total;
            Vec::from_iter(self.accounts.keys().copied()).into_iter().for_each(|job| self.rerank(job));
        }
    }
}

fn all_of(job: JobId) -> RangeInclusive<AskId> {
    AskId::master(job)..=AskId { job, purpose: Purpose::Promotion, number: u64::MAX }
}
