//! What keeps an ask waiting, and what is being done about it.

use std::{fmt, sync::Arc};

use heddle_protocol::{
    JobId, Resources, Time,
    units::{Cpus, Size, plural},
};

use super::{
    AskId, Containers, NodeId, Obstacle, Scheduler, Shortfall, Terms,
    accounts::Account,
    queues::{Limit, ROOT},
};

#[derive(Debug, PartialEq, Eq)]
pub enum Hindrance {
    Limit(Quota),
    /// The one node that it would take cannot have it.
    Node(NodeId, Obstacle),
    Nodes(Shortfall),
    /// Each of a gang's tasks would fit, but not all of them at once in what the cluster has free.
    Gang {
        free: Resources,
    },
    /// A gang needs more than all this, which is the whole cluster.
    GangOverCluster(Resources),
    /// Even empty, the nodes could hold only `most` of a gang's tasks of one role.
    GangOverNodes {
        role: u32,
        most: u64,
    },
    /// Its master has yet to ask for the rest of its gang.
    PartOfGang,
}

/// A limit that has been reached. It completes a sentence such as "a task needs 1 CPU, but …".
#[derive(Debug, PartialEq, Eq)]
pub struct Quota {
    /// Empty for the whole cluster.
    pub queue: String,
    pub user: Option<Arc<str>>,
    pub of_masters: bool,
    pub max: Resources,
    /// That is not its own, but what other queues' guarantees leave it.
    pub is_leftover: bool,
    /// Held or reserved.
    pub taken: Resources,
    /// The part of that which is reserved for other jobs.
    pub reserved: Resources,
    pub wanted: Resources,
}

impl fmt::Display for Quota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Only the resource that it is short of.
        let show = |amount: Resources| match self.wanted - (self.max - self.taken) {
            Resources { gpus: 1.., .. } => plural(amount.gpus, "GPU"),
            Resources { millicpus: 1.., .. } => plural(Cpus(amount.millicpus), "CPU"),
            _ => Size(amount.memory_bytes).to_string(),
        };
        let (queue, max, taken) = (&self.queue, show(self.max), show(self.taken));
        let (whose, key) = match &self.user {
            _ if queue.is_empty() => ("the cluster".to_owned(), ""),
            Some(user) => (format!("{user} in queue `{queue}`"), "user_max"),
            None => (format!("queue `{queue}`"), "max"),
        };
        if self.of_masters {
            let hint = "hint: it starts when another job ends; a smaller `master.memory` lets more in";
            return write!(
                f,
                "masters may hold half of what {whose} has, which is {max}, and hold {taken}\n{hint}"
            );
        }
        match self.is_leftover {
            true => write!(f, "{whose} has {max} beside what other queues are guaranteed")?,
            false => write!(f, "{whose} may hold {max}")?,
        }
        if self.taken != Resources::default() {
            write!(f, ", and holds {}", show(self.taken - self.reserved))?;
        }
        if self.reserved != Resources::default() {
            write!(f, "; jobs that wait have reserved {} more", show(self.reserved))?;
        }
        if self.is_leftover {
            return write!(
                f,
                "\nhint: it starts as the queue's tasks end, after any job that has reserved room"
            );
        }
        write!(f, "\nhint: ask for less, use another queue, or have an admin raise the queue's `{key}`")
    }
}

/// What is being done for an ask that waits.
#[derive(Debug, PartialEq, Eq)]
pub enum Outlook {
    /// It takes its turn with the other jobs.
    InLine,
    /// It would not fit even if every batch task ended.
    Hopeless,
    /// What comes free under its limit is kept for it.
    Promised,
    /// Room is kept for it on so many nodes, among them this one, and will be free by then.
    Reserved { nodes: usize, node: NodeId, preempts: bool, by: Option<Time> },
}

impl Scheduler {
    pub fn hindrance(&self, id: AskId, containers: &impl Containers) -> Option<Hindrance> {
        let (ask, account, owner) = (&self.asks.get(&id)?.ask, &self.accounts[&id.job], self.owner(id));
        let Some(more) = self.next_growth(owner, containers) else { return Some(Hindrance::PartOfGang) };
        let need = ask.need(&account.terms.user);
        let replaced = need.rules.replaces.and_then(|(_, old)| containers.replaceable(old));
        let for_room = match ask.only() {
            Some(node) => self.capacity.obstacle(node, need, replaced).map(|it| Hindrance::Node(node, it)),
            // It may not have been tried yet.
            None if self.capacity.find(need, None).is_some() => None,
            None => Some(Hindrance::Nodes(self.capacity.shortfall(need))),
        };
        let limit = self.queues.limit_reached(account, more);
        let at_limit = limit
            .map(|limit| Hindrance::Limit(self.quota(&limit, account, more.held() + more.opportunistic)));
        let free = self.capacity.total() - self.queues[ROOT].usage.held();
        if !owner.is_gang() {
            return at_limit.or(for_room);
        }
        let lasting = at_limit.or_else(|| self.lasting_hindrance_to_gang(id.job, more.held()));
        lasting.or(for_room).or(Some(Hindrance::Gang { free }))
    }

    /// None if even one of its tasks could never fit, since that is the better thing to say.
    fn lasting_hindrance_to_gang(&self, job: JobId, size: Resources) -> Option<Hindrance> {
        let (user, total) = (&self.accounts[&job].terms.user, self.capacity.total());
        let mut over_nodes = None;
        for class in self.gang_of(job)? {
            let most = Some(self.capacity.room_for(class.ask.need(user))).filter(|&most| most > 0)?;
            if most < class.members.len() as u64 {
                over_nodes = Some(Hindrance::GangOverNodes { role: class.ask.role, most });
            }
        }
        if size.fits_in(total) { over_nodes } else { Some(Hindrance::GangOverCluster(total)) }
    }

    pub fn outlook(&self, id: AskId) -> Outlook {
        let Some(reservation) = self.reservations.of(self.owner(id)) else {
            return if self.cadence.is_hopeless(self.owner(id)) {
                Outlook::Hopeless
            } else {
                Outlook::InLine
            };
        };
        let soonest =
            reservation.nodes.iter().min_by_key(|(_, places)| (places.fits_by.is_none(), places.fits_by));
        soonest.map_or(Outlook::Promised, |(&node, places)| Outlook::Reserved {
            nodes: reservation.nodes.len(),
            node,
            preempts: reservation.preempts,
            by: places.fits_by,
        })
    }

    /// A limit that would never let a job on these terms have so much at once.
    ///
    /// A percentage is no such limit, since the cluster may grow, or only now be starting.
    pub fn lasting_quota(&self, terms: &Terms, size: Resources) -> Option<Quota> {
        let account = Account::new(terms.clone(), self.queues.find(&terms.queue)?, 0);
        let mut limits =
            self.queues.limits_on(account.queue, &terms.user).filter(|it| self.queues.is_fixed(it));
        let limit = limits.find(|limit| !size.fits_in(self.queues.standing(limit).0))?;
        let (max, (taken, reserved, is_leftover)) = (self.queues.standing(&limit).0, Default::default());
        Some(Quota { max, is_leftover, taken, reserved, ..self.quota(&limit, &account, size) })
    }

    fn quota(&self, limit: &Limit, account: &Account, more: Resources) -> Quota {
        let (max, usage) = self.queues.standing_now(limit);
        let is_leftover = max != self.queues.standing(limit).0;
        let (held, reserved) = match limit.of_masters {
            true => (usage.masters, Resources::default()),
            false => (usage.held(), usage.promised - account.usage.promised),
        };
        let taken = held + reserved;
        let taken = if more.fits_in(max - taken) { taken + usage.opportunistic } else { taken };
        let (queue, Limit { user, of_masters, .. }) =
            (self.queues[limit.queue].config.name.clone(), limit.clone());
        Quota { queue, user, of_masters, max, is_leftover, taken, reserved, wanted: more }
    }
}
