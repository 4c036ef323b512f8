//! The tree of queues: what each is guaranteed, may hold, and holds.

use std::{collections::BTreeMap, iter, mem, sync::Arc};

use heddle_protocol::{
    Resources,
    sharing::UNIT_WEIGHT,
    wire::{self, Sharing},
};

use super::{
    Purpose,
    accounts::{Account, Turn, Usage},
};
use crate::tally::Tally;

/// The whole of something, in shares.
pub const SCALE: u64 = 1 << 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueueId(pub usize);

/// The parent of the top level.
pub const ROOT: QueueId = QueueId(0);

/// Smaller is sooner.
pub type QueueRank = (u64, Turn);

/// Something that can be at its most: a queue, or one user in it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Limit {
    pub queue: QueueId,
    pub user: Option<Arc<str>>,
    /// Only the half of it that masters may hold.
    pub of_masters: bool,
}

#[derive(Debug)]
pub struct Queue {
    pub config: wire::Queue,
    pub parent: Option<QueueId>,
    pub is_leaf: bool,
    /// Its portions, in the cluster as it is.
    pub guarantee: Resources,
    pub max: Resources,
    user_max: Resources,

    pub usage: Usage,
    /// Kept only if it has a `user_max`.
    by_user: BTreeMap<Arc<str>, Usage>,
    /// Those of its own jobs.
    pub priorities: Tally<i32>,
    /// That of its latest container, and of the latest that came to it by its rank.
    turn: Turn,
    pub last_served: Turn,
}

impl Queue {
    fn new(config: wire::Queue, parent: Option<QueueId>) -> Self {
        Self {
            config,
            parent,
            is_leaf: true,
            guarantee: Resources::default(),
            max: Resources::UNLIMITED,
            user_max: Resources::UNLIMITED,
            usage: Usage::default(),
            by_user: BTreeMap::new(),
            priorities: Tally::default(),
            turn: 0,
            last_served: 0,
        }
    }
}

#[derive(Debug)]
pub struct Queues {
    /// The root, and then those of the `Sharing`, in order.
    all: Vec<Queue>,
    by_name: BTreeMap<String, QueueId>,
    cluster: Resources,
    /// What some are held to for the time being, as if it were their `max`. See `review::leftover`.
    ceilings: BTreeMap<QueueId, Resources>,
}

impl std::ops::Index<QueueId> for Queues {
    type Output = Queue;

    fn index(&self, id: QueueId) -> &Queue {
        &self.all[id.0]
    }
}

impl Queues {
    pub fn new(sharing: &Sharing, cluster: Resources) -> Self {
        let root = Queue::new(wire::Queue::named(""), None);
        let mut queues =
            Self { all: vec![root], by_name: BTreeMap::new(), cluster, ceilings: BTreeMap::new() };
        for config in &sharing.queues {
            let parent = config.parent().and_then(|name| queues.find(name)).unwrap_or(ROOT);

            queues.all[parent.0].is_leaf = false;
            queues.by_name.insert(config.name.clone(), QueueId(queues.all.len()));
            queues.all.push(Queue::new(config.clone(), Some(parent)));
        }
        queues.resize(cluster);
        queues
    }

    pub fn resize(&mut self, cluster: Resources) {
        self.cluster = cluster;
        for queue in &mut self.all {
            let wire::Queue { guaranteed, max, user_max, .. } = queue.config;
            queue.guarantee = guaranteed.unwrap_or_default().as_guarantee(cluster);
            queue.max = max.unwrap_or_default().as_limit(cluster);
            queue.user_max = user_max.unwrap_or_default().as_limit(cluster);
        }
    }

    /// Replaces all the ceilings, and says which of the old ones have changed.
    pub fn set_ceilings(&mut self, ceilings: BTreeMap<QueueId, Resources>) -> Vec<QueueId> {
        let old = mem::replace(&mut self.ceilings, ceilings);
        old.into_iter().filter(|(id, old)| self.ceilings.get(id) != Some(old)).map(|(id, _)| id).collect()
    }

    pub fn has_ceilings(&self) -> bool {
        !self.ceilings.is_empty()
    }

    pub fn find(&self, name: &str) -> Option<QueueId> {
        self.by_name.get(name).copied()
    }

    pub fn ids(&self) -> impl Iterator<Item = QueueId> + use<> {
        (0..self.all.len()).map(QueueId)
    }

    /// A queue, and then each above it.
    pub fn path(&self, id: QueueId) -> impl Iterator<Item = QueueId> + Clone {
        iter::successors(Some(id), |id| self[*id].parent)
    }

    pub fn admit(&mut self, account: &Account) {
        self.all[account.queue.0].priorities.add(account.terms.priority);
        self.charge(account, |usage| usage + account.usage);
    }

    pub fn dismiss(&mut self, account: &Account) {
        self.all[account.queue.0].priorities.remove(&account.terms.priority);
        self.charge(account, |usage| usage - account.usage);
    }

    /// Changes the usage of all that a job is part of.
    pub fn charge(&mut self, account: &Account, change: impl Fn(Usage) -> Usage) {
        self.along_path(account.queue, |queue| {
            queue.usage = change(queue.usage);
            if queue.config.user_max.is_some() {
                let usage = queue.by_user.entry(account.terms.user.clone()).or_default();
                *usage = change(*usage);
            }
        });
    }

    /// A job has been given a container.
    pub fn note_turn(&mut self, account: &Account, by_rank: bool) {
        self.along_path(account.queue, |queue| {
            queue.turn = account.turn;
            queue.last_served = if by_rank { account.turn } else { queue.last_served };
        });
    }

    fn along_path(&mut self, leaf: QueueId, mut change: impl FnMut(&mut Queue)) {
        let mut next = Some(leaf);
        while let Some(queue) = next.map(|id| &mut self.all[id.0]) {
            change(queue);
            next = queue.parent;
        }
    }

    /// Those below their guarantees come first, the furthest below foremost. The rest go by weighted
    /// dominant share.
    pub fn rank(&self, id: QueueId) -> QueueRank {
        let Queue { usage, guarantee, config, turn, .. } = &self[id];
        let of_guarantee = usage.tasks.share_of(*guarantee, SCALE);
        if *guarantee != Resources::default() && of_guarantee < SCALE {
            return (of_guarantee, *turn);
        }
        let share = (usage.held() + usage.opportunistic).share_of(self.cluster, SCALE);
        (
            SCALE.saturating_add(share.saturating_mul(UNIT_WEIGHT.into()) / u64::from(config.weight.max(1))),
            *turn,
        )
    }

    /// Roughly what each of a leaf's jobs would hold, if they and all the queues that hold anything wanted more.
    pub fn share_per_job(&self, leaf: QueueId) -> Resources {
        let weight = |id: QueueId| u128::from(self[id].config.weight.max(1));
        let by_weight = self.path(leaf).fold(self.cluster, |whole, id| {
            let competes = |&other: &QueueId| {
                self[other].parent == self[id].parent && (other == id || self[other].usage.task_count > 0)
            };
            let all: u128 = self.ids().filter(competes).map(weight).sum();
            whole.map(|amount| (u128::from(amount) * weight(id) / all) as u64)
        });
        let jobs: u32 = self[leaf].priorities.iter().map(|(_, count)| count).sum();
        by_weight.covering(self[leaf].guarantee).map(|amount| amount / u64::from(jobs.max(1)))
    }

    /// Whether users' jobs in this queue can be held up apart from each other's.
    pub fn limits_users(&self, id: QueueId) -> bool {
        self.path(id).any(|id| self[id].config.user_max.is_some())
    }

    /// Every limit on a job's queue and user, nearest first.
    pub fn limits_on<'a>(&'a self, queue: QueueId, user: &'a Arc<str>) -> impl Iterator<Item = Limit> {
        self.path(queue).flat_map(move |queue| {
            let wire::Queue { max, user_max, .. } = self[queue].config;
            let is_limited = max.is_some() || self.ceilings.contains_key(&queue);
            let users =
                [user_max.map(|_| Some(user.clone())), is_limited.then_some(None)].into_iter().flatten();
            users.map(move |user| Limit { queue, user, of_masters: false })
        })
    }

    /// The most that a limit allows, and what is charged against it.
    pub fn standing(&self, limit: &Limit) -> (Resources, Usage) {
        let queue = &self[limit.queue];
        let (max, usage) = match &limit.user {
            Some(user) => (queue.user_max, queue.by_user.get(user).copied().unwrap_or_default()),
            None => (queue.max, queue.usage),
        };
        let whole = if limit.queue == ROOT { self.cluster } else { max };
        (if limit.of_masters { whole.map(|amount| amount / 2) } else { max }, usage)
    }

    /// The same, under any ceiling.
    pub fn standing_now(&self, limit: &Limit) -> (Resources, Usage) {
        let (max, usage) = self.standing(limit);
        let ceiling = self.ceilings.get(&limit.queue).filter(|_| limit.user.is_none() && !limit.of_masters);
        (ceiling.map_or(max, |&ceiling| max - (max - ceiling)), usage)
    }

    /// By how much a job would pass a limit with `more`, if what is `leaving` had left. None if it would not.
    pub fn excess(&self, limit: &Limit, account: &Account, more: Usage, leaving: Usage) -> Option<Resources> {
        let (max, usage) = self.standing_now(limit);
        let usage = usage - leaving;
        let tasks = usage.tasks + (usage.promised - account.usage.promised);
        // Masters that all wait for their first tasks, with none to end, would keep each other waiting for ever.
        let is_stalled = more.task_count > 0 && account.usage.task_count == 0 && tasks.fits_in(usage.lasting);
        let taken = match more.opportunistic == Resources::default() {
            _ if is_stalled => tasks,
            true => tasks + usage.masters,
            false => tasks + usage.masters + usage.opportunistic,
        };
        let excess = more.held() + more.opportunistic - (max - taken);
        (excess != Resources::default()).then_some(excess)
    }

    /// The first limit that keeps a job from having `more`.
    pub fn limit_reached(&self, account: &Account, more: Usage) -> Option<Limit> {
        self.limit_reached_without(account, more, |_| Usage::default())
    }

    /// The same, if so much less were charged against each.
    pub fn limit_reached_without(
        &self,
        account: &Account,
        more: Usage,
        less: impl Fn(&Limit) -> Usage,
    ) -> Option<Limit> {
        // A master that is being moved is already counted.
        if more.masters != Resources::default() && account.usage.masters != Resources::default() {
            return None;
        }
        let mut limits = self.limits_on(account.queue, &account.terms.user);
        let reached = limits.find(|limit| self.excess(limit, account, more, less(limit)).is_some());
        reached.or_else(|| self.limit_on_masters(account, more.masters))
    }

    /// Masters that filled the cluster, or a queue, would wait for ever for their own tasks. So they get
    /// half. A queue can always have one, and enough to make use of its guarantee.
    fn limit_on_masters(&self, account: &Account, size: Resources) -> Option<Limit> {
        let Queue { usage, guarantee, .. } = &self[account.queue];
        if size == Resources::default() || usage.masters == Resources::default() {
            return None;
        }
        let is_owed = ((usage.masters + size) * 4).fits_in(*guarantee);
        let cluster = (!is_owed).then_some(Limit { queue: ROOT, user: None, of_masters: true });
        let limits = self.limits_on(account.queue, &account.terms.user).chain(cluster);
        limits.map(|limit| Limit { of_masters: true, ..limit }).find(|limit| {
            let (half, usage) = self.standing(limit);
            usage.masters != Resources::default() && !size.fits_in(half - usage.masters)
        })
    }

    /// What a job can still be given within a queue's guarantee.
    pub fn unclaimed(&self, id: QueueId, purpose: Purpose, account: &Account) -> Resources {
        let Queue { usage, guarantee, .. } = &self[id];
        *guarantee - (usage.against_guarantee(purpose) + (usage.reclaimed - account.usage.reclaimed))
    }

    /// What a queue would hold beyond its guarantee with `more`, and without what is `leaving`.
    pub fn surplus(&self, id: QueueId, purpose: Purpose, more: Resources, leaving: Usage) -> Resources {
        (self[id].usage - leaving).against_guarantee(purpose) + more - self[id].guarantee
    }

    /// Whether a job is under a limit.
    pub fn binds(&self, limit: &Limit, account: &Account) -> bool {
        limit.user.as_ref().is_none_or(|user| *user == account.terms.user)
            && self.path(account.queue).any(|queue| queue == limit.queue)
    }

    /// Whether a limit is the same in a cluster of any size.
    pub fn is_fixed(&self, limit: &Limit) -> bool {
        let wire::Queue { max, user_max, .. } = self[limit.queue].config;
        let portion = if limit.user.is_some() { user_max } else { max };
        matches!(portion.and_then(|it| it.portion), Some(wire::portion::Portion::Amounts(_)))
    }

    /// The two siblings that are, or are above, two different leaves.
    pub fn fork(&self, one: QueueId, other: QueueId) -> Option<(QueueId, QueueId)> {
        let sibling = |one: QueueId| self.path(other).find(|&other| self[other].parent == self[one].parent);
        self.path(one).find_map(|one| Some((one, sibling(one)?))).filter(|(one, other)| one != other)
    }
}
