//! Meeting the ask whose turn it is.

use heddle_protocol::{JobId, Resources, Time};

use super::{
    Ask, AskId, Containers, Entry, Group, Locality, NO_RULES, Need, NodeId, Placement, Purpose, Scheduler,
    Share, accounts::Usage, queues::Limit,
};

/// Why an ask was not met.
pub(super) enum Halt {
    Limit(Limit),
    /// With the size that some node must have free before it is worth another try. None to wait for a review.
    Room(Option<Resources>),
}

impl Scheduler {
    /// Whether [`Self::try_next`] may have something to give.
    pub fn has_work(&self) -> bool {
        self.lines.has_work() || self.reservations.next_ripe().is_some()
    }

    /// Tries the one ask whose turn it is. That gives one container, or a whole gang, or nothing. The caller
    /// must [occupy](Self::occupy) their room before anything else.
    pub fn try_next(&mut self, containers: &impl Containers, now: Time) -> Vec<Placement> {
        self.capacity.now = now;
        if let Some(owner) = self.reservations.next_ripe() {
            return self.serve(owner, false, containers).unwrap_or_else(|halt| {
                self.reservations
                    .put_off(owner, if let Halt::Limit(limit) = halt { Some(limit) } else { None });
                Vec::new()
            });
        }
        let Some((id, line)) = self.lines.next(&self.capacity) else { return Vec::new() };
        self.serve(self.owner(id), true, containers).unwrap_or_else(|halt| {
            match halt {
                Halt::Limit(limit) => self.lines.park(line, limit),
                Halt::Room(size) => self.lines.block(line, size),
            }
            Vec::new()
        })
    }

    /// Meets an ask out of turn, if it can be with room that its job still holds. The caller then vacates that.
    pub fn serve_with(&mut self, id: AskId, node: NodeId, held: &Share, now: Time) -> Option<Placement> {
        self.capacity.now = now;
        let ask = &self.asks.get(&id).filter(|entry| entry.line.is_some() && !entry.ask.nature.gang)?.ask;
        let (account, share) = (&self.accounts[&id.job], ask.share(id, now));
        let fits = self.queues.limit_reached(account, Usage::of(&share.beyond(held))).is_none()
            && self.capacity.obstacle(node, ask.need(&account.terms.user), Some(held)).is_none();
        fits.then(|| self.count_off(Placement { ask: id, node, share, replaces: None }))
    }

    /// Whether one of a job's containers can have so much more.
    pub fn can_grow(&self, job: JobId, node: NodeId, more: Resources) -> bool {
        let Some(account) = self.accounts.get(&job) else { return false };
        let need = Need { user: &account.terms.user, claim: &more.into(), rules: &NO_RULES };
        more == Resources::default()
            || (self.capacity.obstacle(node, need, None).is_none()
                && self.queues.limit_reached(account, Usage { tasks: more, ..Usage::default() }).is_none())
    }

    /// What an ask is served and reserved for as: itself, or its gang.
    pub(super) fn owner(&self, id: AskId) -> AskId {
        if self.asks.get(&id).is_some_and(|entry| entry.ask.nature.gang) { AskId::gang(id.job) } else { id }
    }

    fn serve(
        &mut self,
        id: AskId,
        in_turn: bool,
        containers: &impl Containers,
    ) -> Result<Vec<Placement>, Halt> {
        if id.is_gang() {
            return self.serve_gang(id.job);
        }
        let (Entry { ask, line, .. }, account) = (&self.asks[&id], &self.accounts[&id.job]);
        let (need, share) = (ask.need(&account.terms.user), ask.share(id, self.capacity.now));
        let replaced =
            need.rules.replaces.and_then(|(node, old)| Some((node, old, containers.replaceable(old)?)));
        let replaced_on = |node| replaced.filter(|replaced| replaced.0 == node);
        let freed_on = |node| Some(replaced_on(node)?.2);
        if let Some(limit) = self.limit_on(id, growth(id, ask, containers)) {
            return Err(Halt::Limit(limit));
        }
        let fits_its_own = |node| self.capacity.obstacle_to_owner(node, need, freed_on(node)).is_none();
        let reserved = self.reservations.ripe_node(id, fits_its_own);
        let may_roam = in_turn || self.reservations.is_only_promise(id);
        let is_contending = line.is_some_and(|line| self.lines.is_contending(line));
        let node = reserved
            .or_else(|| self.choose_node(id, ask, need, is_contending, freed_on).filter(|_| may_roam));
        let node = node.ok_or(Halt::Room(Some(ask.claim.size)))?;
        let replaces = replaced_on(node).map(|replaced| replaced.1);
        Ok(vec![self.count_off(Placement { ask: id, node, share, replaces })])
    }

    pub(super) fn choose_node<'a>(
        &self,
        id: AskId,
        ask: &Ask,
        need: Need<'_>,
        is_contending: bool,
        freed_on: impl Fn(NodeId) -> Option<&'a Share>,
    ) -> Option<NodeId> {
        let takes_it = |node| self.capacity.obstacle(node, need, freed_on(node)).is_none();
        // A preference is not worth queueing for.
        let would_queue =
            |node| need.rules.opportunistic && !need.claim.size.fits_in(self.capacity.node(node).idle());
        let spread = (ask.nature.service && id.purpose == Purpose::Task)
            .then_some(Group { job: id.job, role: ask.role });
        // If it broke up a gap that a larger task could use, its job would get the small gaps as well, out of turn.
        let packs = is_contending && spread.is_none() && !need.rules.opportunistic;
        match ask.locality {
            Locality::Only(node) if takes_it(node) => Some(node),
            Locality::Prefer(node) if takes_it(node) && !would_queue(node) => Some(node),
            Locality::Only(_) => None,
            Locality::Prefer(_) | Locality::Anywhere if packs => self.capacity.find_tightest(need),
            Locality::Prefer(_) | Locality::Anywhere => self.capacity.find(need, spread),
        }
    }

    /// Takes a placement off its ask, and sends its job behind its equals.
    pub(super) fn count_off(&mut self, placement: Placement) -> Placement {
        let id = placement.ask;
        self.last_turn += 1;
        let in_turn = !self.use_reservation(id, placement.node);
        // A job whose master has just started keeps its place, ahead of those whose masters have not.
        if let Some(account) = self.accounts.get_mut(&id.job).filter(|_| id.purpose != Purpose::Master) {
            account.turn = self.last_turn;
            self.queues.note_turn(account, in_turn && !placement.share.opportunistic);
        }
        match self.asks.get_mut(&id).filter(|entry| entry.ask.count > 1) {
            Some(entry) => {
                (entry.ask.count, entry.turn) = (entry.ask.count - 1, self.last_turn);
                self.trim_reservation(id);
            }
            None => self.drop_ask(id),
        }
        placement
    }
}

/// What one more container of an ask adds to its job's usage.
pub(super) fn growth(id: AskId, ask: &Ask, containers: &impl Containers) -> Usage {
    let share = ask.share(id, Time::default());
    // One that may go to another node may replace nothing.
    match ask.only().and(ask.rules().replaces).and_then(|(_, old)| containers.replaceable(old)) {
        Some(replaced) => Usage::of(&share.beyond(replaced)),
        None => Usage::of(&share),
    }
}
