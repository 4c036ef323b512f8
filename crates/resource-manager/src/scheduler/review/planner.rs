//! Works out a reservation for one ask, or one gang: on which nodes, and at whose cost.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use heddle_protocol::{ContainerId, Resources, Time};

use super::{
    sketch::{Fate, Sketch},
    victims::{Harm, Toll, coverage},
};
use crate::scheduler::{
    Ask, AskId, Containers, NodeId, Purpose, Scheduler, Share, Tenant,
    accounts::{Account, Usage},
    queues::Limit,
    reservations::{Places, Reservation},
    serving::growth,
};

/// How many nodes that would do are compared, and how many are looked into at most, besides some for
/// each container.
const CHOICES: usize = 32;
const SEARCH_LIMIT: usize = 1024;
/// The most containers that are compared as victims, to get under one limit.
const POOL_LIMIT: usize = 256;
/// How long a task with no time limit is expected to take, when nodes are compared.
const BLIND_GUESS: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Approach {
    /// Take room from those that the ask outranks.
    Preempt,
    /// Wait for batch tasks to end. Only masters that are waiting too are preempted, since they might never.
    Wait,
}

pub struct Planner<'a, C> {
    scheduler: &'a Scheduler,
    containers: &'a C,
    owner: AskId,
    account: &'a Account,
    approach: Approach,
    is_contested: &'a dyn Fn(NodeId) -> bool,
    sketches: BTreeMap<NodeId, Sketch<'a>>,
    /// The containers that it might preempt under each limit.
    pools: BTreeMap<Limit, Vec<Tenant<'a>>>,
    /// Each container so far, with when its room will be free.
    places: Vec<(NodeId, AskId, Option<Time>)>,
    /// What they add up to. For a gang, all that they will.
    usage: Usage,
    pub toll: Toll,
    pub effort: usize,
    pub cursor: usize,
    /// It has passed over a node that may do some other time.
    pub saw_hope: bool,
}

/// What one more container on one node would take.
struct Bid<'a> {
    cost: Cost,
    victims: Vec<Tenant<'a>>,
    fits_by: Option<Time>,
}

/// Smaller is better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Cost {
    harm: Harm,
    victims: u32,
    room_for_more: Reverse<u64>,
    fits_by: Time,
    shortage: u64,
    is_new_node: bool,
    size: Resources,
    oldest_victim: Reverse<Option<ContainerId>>,
}

impl<'a, C: Containers> Planner<'a, C> {
    pub fn new(
        scheduler: &'a Scheduler,
        containers: &'a C,
        owner: AskId,
        approach: Approach,
        toll: Toll,
        is_contested: &'a dyn Fn(NodeId) -> bool,
    ) -> Self {
        Self {
            scheduler,
            containers,
            owner,
            account: &scheduler.accounts[&owner.job],
            approach,
            is_contested,
            sketches: BTreeMap::new(),
            pools: BTreeMap::new(),
            places: Vec::new(),
            usage: Usage::default(),
            effort: toll.victims.len() / 8,
            toll,
            cursor: scheduler.cadence.cursor,
            saw_hope: false,
        }
    }

    /// A reservation for the whole gang, or for up to so many of the ask's containers.
    pub fn plan(&mut self, most: u32) -> Option<Reservation> {
        let (scheduler, owner) = (self.scheduler, self.owner);
        if self.toll.takes_master_of(owner.job) {
            return None;
        } else if owner.is_gang() {
            self.usage = scheduler.next_growth(owner, self.containers)?;
            for class in scheduler.gang_of(owner.job)? {
                let wanted = class.members.len() as u32;
                (self.place(class.id, class.ask, wanted) == wanted).then_some(())?;
            }
            // Last, since what has been chosen to clear nodes may be enough.
            let victims = self.victims_under_limits(self.usage, Vec::new())?;
            self.preempt(victims);
        } else {
            let ask = &scheduler.asks[&owner].ask;
            (self.place(owner, ask, ask.count.min(most)) > 0).then_some(())?;
        }
        Some(self.reservation())
    }

    fn reservation(&self) -> Reservation {
        let all_at_once =
            self.places.iter().try_fold(Time::default(), |last, place| Some(last.max(place.2?)));
        let mut nodes = BTreeMap::new();
        for &(node, ask, fits_by) in &self.places {
            let fits_by = if self.owner.is_gang() { all_at_once } else { fits_by };
            nodes.entry(node).or_insert(Places { asks: Vec::new(), fits_by }).asks.push(ask);
        }
        let (count, preempts) = (self.places.len() as u32, self.approach == Approach::Preempt);
        let holders = if preempts { self.scheduler.reservations.owners() } else { Vec::new() };
        let overrules = holders.into_iter().filter(|&it| self.overrules(it, self.usage));
        Reservation { nodes, count, size: self.usage.held(), preempts, overrules: overrules.collect() }
    }

    /// Whether it may take what is reserved for another, to have so much.
    fn overrules(&self, holder: AskId, usage: Usage) -> bool {
        self.approach == Approach::Preempt
            && self.toll.outranks_holder(self.scheduler, self.owner, usage, holder)
    }

    /// Finds places for as many containers of one ask as it can, cheapest first.
    fn place(&mut self, id: AskId, ask: &'a Ask, wanted: u32) -> u32 {
        let mut offers = self.search(id, ask, wanted);
        let mut placed = 0;
        while placed < wanted
            && let Some((cost, node)) = offers.pop_first()
        {
            let Some(Bid { cost: present, mut victims, fits_by }) = self.bid(id, ask, node, wanted - placed)
            else {
                continue;
            };
            if present > cost {
                offers.insert((present, node));
                continue;
            }
            if !self.owner.is_gang() {
                let usage = self.usage_with(id, ask);
                let Some(all) = self.victims_under_limits(usage, victims) else { break };
                (self.usage, victims) = (usage, all);
            }
            let mut changed = self.preempt(victims);
            self.sketches.entry(node).and_modify(|sketch| sketch.add(&ask.share(id, Time::default())));
            self.places.push((node, id, fits_by));
            placed += 1;
            changed.insert(node);
            for node in changed.into_iter().filter(|&node| ask.only().is_none_or(|only| only == node)) {
                offers.extend(self.bid(id, ask, node, wanted - placed).map(|bid| (bid.cost, node)));
            }
        }
        placed
    }

    /// Some nodes that would do. Those that were reserved for it before are always looked at.
    fn search(&mut self, id: AskId, ask: &'a Ask, wanted: u32) -> BTreeSet<(Cost, NodeId)> {
        let former =
            self.scheduler.reservations.of(self.owner).into_iter().flat_map(|it| it.nodes.keys().copied());
        let first = ask.only().map_or_else(|| former.collect(), |node| vec![node]);
        let mut offers = BTreeSet::new();
        offers
            .extend(first.into_iter().filter_map(|node| Some((self.bid(id, ask, node, wanted)?.cost, node))));
        let (nodes, enough) = (self.scheduler.capacity.node_count(), CHOICES + 2 * wanted as usize);
        let most_sketches = self.sketches.len() + SEARCH_LIMIT + 4 * wanted as usize;
        for visited in 0..if ask.only().is_some() { 0 } else { nodes } {
            if offers.len() >= enough || self.sketches.len() >= most_sketches {
                self.saw_hope |= offers.len() < enough;
                break;
            }
            self.cursor = (self.cursor + 1) % nodes;
            self.effort += usize::from(visited % 8 == 0);
            let node = NodeId(self.cursor);
            offers.extend(self.bid(id, ask, node, wanted).map(|bid| (bid.cost, node)));
        }
        offers
    }

    fn bid(&mut self, id: AskId, ask: &'a Ask, node: NodeId, wanted: u32) -> Option<Bid<'a>> {
        let (scheduler, usage) = (self.scheduler, self.usage_with(id, ask));
        if !self.may_use(ask, node, usage) {
            return None;
        }
        if !self.sketches.contains_key(&node) {
            let tenants = Vec::from_iter(self.containers.on(node).filter(|it| !it.share.opportunistic));
            self.effort += 1 + tenants.len();
            self.saw_hope |= tenants.iter().any(|tenant| self.is_renewed(ask, tenant));
            let fates = tenants.into_iter().map(|tenant| (tenant, self.fate(ask, &tenant)));
            let sketch = Sketch::new(scheduler.capacity.node(node), fates);
            self.sketches.insert(node, sketch);
        }
        self.sketches.get_mut(&node)?.follow(&self.toll);
        let (sketch, need, now) =
            (&self.sketches[&node], ask.need(&self.account.terms.user), scheduler.capacity.now);
        let may_go = |tenant: &Tenant<'_>, before: &[Tenant<'_>]| {
            self.approach == Approach::Wait
                || self.toll.outranks(scheduler, (self.owner, usage), tenant, before)
        };
        let appetite = ask.claim.size * wanted;
        let victims =
            scheduler.choose_victims(&sketch.exposed, appetite, may_go, |gone| sketch.lack(need, gone))?;
        let is_new_node =
            scheduler.reservations.of(self.owner).is_none_or(|it| !it.nodes.contains_key(&node));
        let needs_no_help =
            is_new_node && victims.is_empty() && !self.owner.is_gang() && !sketch.comes_in_pieces(need);
        if self.approach == Approach::Wait && needs_no_help {
            self.saw_hope = true;
            return None;
        }
        let fits_by =
            if self.approach == Approach::Wait { sketch.fits_by(need, &victims, now) } else { Some(now) };
        let size = victims.iter().fold(Resources::default(), |sum, it| sum + it.share.claim.size);
        let holder =
            scheduler.capacity.node(node).reserved.as_ref().map(|it| it.owner).filter(|&it| it != self.owner);
        let starves =
            holder.filter(|it| scheduler.reservations.overruled.contains(it)).map(|_| Harm::Starvation);
        let cost = Cost {
            harm: victims.iter().map(|it| scheduler.harm(it)).chain(starves).max().unwrap_or_default(),
            victims: victims.iter().map(|it| scheduler.weight(it)).sum(),
            room_for_more: Reverse(coverage(size, appetite)),
            fits_by: fits_by.unwrap_or(now + BLIND_GUESS),
            shortage: coverage(sketch.shortage(need), ask.claim.size),
            is_new_node,
            size,
            oldest_victim: Reverse(victims.iter().map(|it| it.id).min()),
        };
        Some(Bid { cost, victims, fits_by })
    }

    fn usage_with(&self, id: AskId, ask: &Ask) -> Usage {
        if self.owner.is_gang() { self.usage } else { self.usage + growth(id, ask, self.containers) }
    }

    fn may_use(&mut self, ask: &Ask, id: NodeId, usage: Usage) -> bool {
        let (capacity, need) = (&self.scheduler.capacity, ask.need(&self.account.terms.user));
        let (node, is_waiting) = (capacity.node(id), self.approach == Approach::Wait);
        let is_full_for_good =
            need.rules.replaces.is_none() && !ask.claim.size.fits_in(node.offer.capacity - node.lasting);
        if (is_waiting && is_full_for_good)
            || node.closed(need).or_else(|| capacity.lasting_obstacle(id, need)).is_some()
        {
            return false;
        }
        let is_anothers =
            match node.reserved.as_ref().map(|it| it.owner).filter(|&holder| holder != self.owner) {
                Some(holder) => !self.overrules(holder, usage),
                None => (self.is_contested)(id),
            };
        self.saw_hope |= is_anothers;
        !is_anothers
    }

    fn fate(&self, ask: &Ask, tenant: &Tenant<'_>) -> Fate {
        let job = self.scheduler.account_of(tenant).and(tenant.share.job);
        match (self.approach, tenant.share.purpose) {
            _ if ask.rules().replaces.is_some_and(|(_, old)| old == tenant.id) => Fate::Replaced,
            // The reservation that it is to make way for would be taken, and it would be spared.
            (Approach::Preempt, _) if self.is_victim_of_holder(tenant) && !self.may_preempt(ask, tenant) => {
                Fate::Stays
            }
            _ if self.toll.has(tenant) => Fate::Ends,
            (Approach::Preempt, _) => Fate::Exposed,
            (Approach::Wait, Purpose::Master) => match job {
                _ if tenant.share.job == Some(self.owner.job) => Fate::Stays,
                Some(job)
                    if self.toll.moves_on(
                        self.scheduler,
                        (self.owner, self.usage_with(self.owner, ask)),
                        job,
                    ) =>
                {
                    Fate::Exposed
                }
                Some(job) if tenant.share.nature.service || self.scheduler.accounts[&job].is_idle() => {
                    Fate::Stays
                }
                _ => Fate::Ends,
            },
            (Approach::Wait, _) if tenant.share.nature.service || self.is_renewed(ask, tenant) => Fate::Stays,
            (Approach::Wait, _) => Fate::Ends,
        }
    }

    /// Whether a task's room would go to the next of the same ask, on top of what is reserved. To wait for it would
    /// gain the job nothing, and let it keep the node for ever.
    fn is_renewed(&self, ask: &Ask, tenant: &Tenant<'_>) -> bool {
        let Share { job, purpose, claim, .. } = tenant.share;
        (*job, *purpose, claim) == (Some(self.owner.job), Purpose::Task, &ask.claim)
            && ask.count > 1
            && !self.owner.is_gang()
    }

    fn is_victim_of_holder(&self, tenant: &Tenant<'_>) -> bool {
        let holder = self.scheduler.capacity.node(tenant.node).reserved.as_ref().map(|it| it.owner.job);
        holder.is_some_and(|holder| {
            holder != self.owner.job && self.toll.victims.get(&tenant.id) == Some(&holder)
        })
    }

    fn may_preempt(&self, ask: &Ask, tenant: &Tenant<'_>) -> bool {
        Toll::default().outranks(self.scheduler, (self.owner, self.usage_with(self.owner, ask)), tenant, &[])
    }

    /// These victims, and as many more as it takes for the job to be allowed so much.
    fn victims_under_limits(&mut self, more: Usage, mut victims: Vec<Tenant<'a>>) -> Option<Vec<Tenant<'a>>> {
        let (scheduler, account) = (self.scheduler, self.account);
        // Whether one that waits may keep room for its first step has been settled by the review.
        if self.approach == Approach::Wait && (self.owner.is_gang() || self.places.is_empty()) {
            return Some(victims);
        }
        for limit in scheduler.queues.limits_on(account.queue, &account.terms.user) {
            let overruled = scheduler.yielding_promises(self.owner, &limit, |it| self.overrules(it, more));
            let excess = |toll: &Toll, gone: &[Tenant<'_>]| {
                scheduler.queues.excess(
                    &limit,
                    account,
                    more,
                    toll.freed(scheduler, &limit, gone) + overruled,
                )
            };
            if excess(&self.toll, &victims).is_none() {
                continue;
            } else if self.approach == Approach::Wait {
                return None;
            }
            let mut pool = self.pool_under(&limit, more);
            pool.retain(|tenant| {
                !self.toll.has(tenant) && victims.iter().all(|victim| victim.id != tenant.id)
            });
            let with = |others: &[Tenant<'a>]| [&victims, others].concat();
            let may_go = |tenant: &Tenant<'a>, before: &[Tenant<'a>]| {
                self.toll.outranks(scheduler, (self.owner, more), tenant, &with(before))
            };
            let others = scheduler
                .choose_victims(&pool, more.held(), may_go, |gone| excess(&self.toll, &with(gone)))?;
            victims.extend(others);
        }
        Some(victims)
    }

    /// The tasks under a limit that it would do least harm to preempt.
    fn pool_under(&mut self, limit: &Limit, more: Usage) -> Vec<Tenant<'a>> {
        let (scheduler, containers) = (self.scheduler, self.containers);
        let pool = self.pools.entry(limit.clone()).or_insert_with(|| {
            let jobs =
                scheduler.accounts.iter().filter(|(_, account)| scheduler.queues.binds(limit, account));
            let may_go = |tenant: &Tenant<'_>| self.toll.outranks(scheduler, (self.owner, more), tenant, &[]);
            let outranked = jobs.filter(|&(&job, _)| containers.of(job).next().is_some_and(|it| may_go(&it)));
            let mut pool =
                Vec::from_iter(outranked.flat_map(|(&job, _)| containers.of(job).take(POOL_LIMIT)));
            self.effort += scheduler.accounts.len() / 8 + pool.len();
            pool.retain(|tenant| !tenant.share.opportunistic && !tenant.share.displaced);
            pool.sort_by_key(|tenant| (scheduler.harm(tenant), Reverse(tenant.id)));
            pool.truncate(POOL_LIMIT);
            pool
        });
        pool.clone()
    }

    /// Takes victims into the toll, each with the rest of its gang. Returns the nodes that they are on.
    fn preempt(&mut self, victims: Vec<Tenant<'a>>) -> BTreeSet<NodeId> {
        let gangs =
            BTreeSet::from_iter(victims.iter().filter(|it| it.share.nature.gang).flat_map(|it| it.share.job));
        let mates =
            gangs.into_iter().flat_map(|job| self.containers.of(job)).filter(|it| it.share.nature.gang);
        let all = Vec::from_iter(victims.into_iter().chain(mates));
        all.iter().for_each(|&victim| self.toll.add_victim(self.scheduler, victim, self.owner.job));
        all.into_iter().map(|victim| victim.node).collect()
    }
}
