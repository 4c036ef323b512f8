//! Gangs get all their containers in one step, or none. So no gang holds room while it waits for more, and
//! two cannot keep each other waiting.

use std::{cmp::Reverse, collections::BTreeMap, iter};

use heddle_protocol::{JobId, Time};

use super::{Ask, AskId, Placement, Scheduler, accounts::Usage, serving::Halt};

/// A larger gang is tried only after each review, since a try costs as much as it has members.
pub const EAGER_LIMIT: u32 = 64;

/// Containers that are to be placed together, and could take each other's places.
pub(super) struct Class<'a> {
    /// The first of their asks.
    pub id: AskId,
    pub ask: &'a Ask,
    /// The ask of each.
    pub members: Vec<AskId>,
}

/// What a whole gang adds to its job's usage.
pub(super) fn usage_of(classes: &[Class<'_>]) -> Usage {
    let of_each = |class: &Class<'_>| {
        iter::repeat_n(Usage::of(&class.ask.share(class.id, Time::default())), class.members.len())
    };
    classes.iter().flat_map(of_each).fold(Usage::default(), |sum, one| sum + one)
}

impl Scheduler {
    /// A job's gang, hardest to place first. None until all of it has been asked for.
    pub(super) fn gang_of(&self, job: JobId) -> Option<Vec<Class<'_>>> {
        let asks = || self.asks_of(job).filter(|(_, ask)| ask.nature.gang);
        let size: u64 = asks().map(|(_, ask)| u64::from(ask.count)).sum();
        if size == 0 || asks().any(|(_, ask)| u64::from(ask.gang_size) != size) {
            return None;
        }
        let mut classes = BTreeMap::new();
        for (id, ask) in asks() {
            let is_free =
                (ask.only().is_none(), ask.rules().labels.is_empty() && ask.claim.named().is_empty());
            let key = (is_free, Reverse((ask.claim.size.gpus, &ask.claim)), ask.only(), &ask.rules, ask.role);
            let class = classes.entry(key).or_insert(Class { id, ask, members: Vec::new() });
            class.members.extend(iter::repeat_n(id, ask.count as usize));
        }
        Some(classes.into_values().collect())
    }

    pub(super) fn serve_gang(&mut self, job: JobId) -> Result<Vec<Placement>, Halt> {
        let classes = self.gang_of(job).ok_or(Halt::Room(None))?;
        let usage = usage_of(&classes);
        if let Some(limit) = self.limit_on(AskId::gang(job), usage) {
            return Err(Halt::Limit(limit));
        }
        let classes = Vec::from_iter(classes.into_iter().map(|class| (class.id, class.members)));
        let mut placed = Vec::new();
        let whole =
            classes.into_iter().try_for_each(|(class, members)| self.seat(class, members, &mut placed));
        placed.iter().for_each(|placement| self.capacity.vacate(placement.node, &placement.share));
        let is_eager = usage.task_count <= EAGER_LIMIT;
        whole.map_err(|unseated| Halt::Room(is_eager.then(|| self.asks[&unseated].ask.claim.size)))?;
        self.unreserve(AskId::gang(job));
        Ok(placed.into_iter().map(|placement| self.count_off(placement)).collect())
    }

    /// Finds nodes for one class, and takes their room for the time being. The error is an ask that has none.
    fn seat(&mut self, class: AskId, members: Vec<AskId>, placed: &mut Vec<Placement>) -> Result<(), AskId> {
        let mut reserved = self.reservations.nodes_for(AskId::gang(class.job), class).into_iter();
        for id in members {
            let ask = &self.asks[&id].ask;
            let need = ask.need(&self.accounts[&id.job].terms.user);
            let its_own = reserved.find(|&node| self.capacity.obstacle_to_owner(node, need, None).is_none());
            let node = its_own.or_else(|| self.choose_node(id, ask, need, false, |_| None)).ok_or(id)?;
            let share = ask.share(id, self.capacity.now);
            self.capacity.occupy(node, &share);
            placed.push(Placement { ask: id, node, share, replaces: None });
        }
        Ok(())
    }
}
