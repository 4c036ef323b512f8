//! Why no node takes a container that could go to many, with the numbers.

use std::fmt;

use heddle_protocol::Resources;

use super::{Capacity, Claim, Labels, NO_RULES, Named, Need, Obstacle, Rules, queues::SCALE};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Shortfall {
    #[error("no node is running\nhint: start one with `heddle-nm --join`")]
    NoNodes,
    #[error(
        "no node runs this user's jobs\nhint: a node manager that is not root runs only those of its --user"
    )]
    NoNodesForUser,
    #[error(
        "no node has the labels {}\n\
         hint: `heddle nodes` shows theirs, and `heddle-nm --label KEY=VALUE` gives a node one",
        list(.0)
    )]
    NoLabels(Labels),
    #[error(
        "no node has the resources {}\n\
         hint: `heddle nodes` shows theirs, and `heddle-nm --resource NAME=COUNT` gives a node some",
        list(.0)
    )]
    NoNamed(Named),
    #[error("the nearest node has {0}\nhint: ask for less, or add a larger node")]
    TooLarge(Resources),
    #[error(transparent)]
    Busy(Busy),
    #[error("every node is unhealthy, away or drained\nhint: `heddle nodes` says why")]
    NoneOpen,
    #[error("on every node that has room, another task holds one of the ports {0:?}")]
    PortsTaken(Vec<u32>),
    #[error("no node that has room has {} free", list(.0))]
    NamedTaken(Named),
    #[error("every node that has room is at the role's `max_per_node` of {0}\nhint: raise it, or add a node")]
    Crowded(u32),
    #[error("no node that has room is apart from the task's other copies\nhint: add a node, in another rack")]
    NoneApart,
    #[error("every node that has room is one that it is to avoid")]
    AllAvoided,
}

/// The nodes that it could go to are too full.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub struct Busy {
    pub labels: Labels,
    /// How many have the labels, and are large enough.
    pub nodes: u32,
    /// What the one that comes nearest has free, of those that have too little.
    pub most_free: Resources,
    /// One would have the room, were it not reserved.
    pub reserved: Option<Obstacle>,
}

impl fmt::Display for Busy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { labels, nodes, most_free, reserved } = self;
        let with =
            if labels.is_empty() { String::new() } else { format!(" with the labels {}", list(labels)) };
        let are = if *nodes == 1 { "is" } else { "are" };
        write!(
            f,
            "no node{with} has that much free: {nodes} {are} large enough, and the most free is {most_free}"
        )?;
        reserved.iter().try_for_each(|reserved| write!(f, "; one {reserved}"))
    }
}

pub fn list<V: fmt::Display>(items: &std::collections::BTreeMap<String, V>) -> String {
    Vec::from_iter(items.iter().map(|(name, value)| format!("{name}={value}"))).join(", ")
}

/// The one of some amounts that falls least short of a size.
fn nearest(amounts: impl Iterator<Item = Resources>, size: Resources) -> Option<Resources> {
    amounts.min_by_key(|&amount| ((size - amount).gpus, (size - amount).share_of(size, SCALE), size - amount))
}

impl Capacity {
    /// Why no node could ever take the container, if none could.
    pub fn lasting_shortfall(&self, need: Need<'_>) -> Option<Shortfall> {
        if self.nodes_that_fit(need) > 0 {
            return None;
        }
        let (bare, Need { claim, rules, .. }) = (&need.claim.size.into(), need);
        let sizes = |need| self.pools_for(need).flat_map(|pool| pool.sizes.keys()).copied();
        Some(match nearest(sizes(need), claim.size) {
            Some(nearest) => Shortfall::TooLarge(nearest),
            None if sizes(Need { claim: bare, ..need }).next().is_some() => {
                Shortfall::NoNamed(claim.named().clone())
            }
            None if sizes(Need { claim: bare, rules: &NO_RULES, ..need }).next().is_some() => {
                Shortfall::NoLabels(rules.labels.clone())
            }
            None if self.total() == Resources::default() => Shortfall::NoNodes,
            None => Shortfall::NoNodesForUser,
        })
    }

    /// At most how many such containers the nodes could hold, if they held nothing else.
    pub(super) fn room_for(&self, need: Need<'_>) -> u64 {
        let per_node = match need.rules.max_per_node {
            _ if !need.claim.ports().is_empty() => 1,
            Some((_, most)) => most,
            None => u32::MAX,
        };
        let each = |node| u64::from(need.claim.size.times_in(node).min(per_node));
        let sizes = self.pools_for(need).flat_map(|pool| pool.sizes.iter());
        sizes.map(|(&node, count)| each(node) * u64::from(count)).sum()
    }

    /// Why no node has taken the container: the first of its needs that rules out all that are left.
    pub fn shortfall(&self, need: Need<'_>) -> Shortfall {
        if let Some(shortfall) = self.lasting_shortfall(need) {
            return shortfall;
        }
        let Need { claim, rules, .. } = need;
        let rooms = self.pools_for(need).flat_map(|pool| match rules.opportunistic {
            true => pool.spare.largest(),
            false => pool.unreserved.largest(),
        });
        let Some(most_free) = nearest(rooms, claim.size) else { return Shortfall::NoneOpen };
        let no_node = |claim: &Claim, rules: &Rules| self.find(Need { claim, rules, ..need }, None).is_none();
        let of_role = rules.of_role();
        let labelled = Rules { max_per_node: None, ..of_role.clone() };
        let portless = Claim::new(claim.size, Vec::new(), claim.named().clone());
        match rules.max_per_node {
            _ if !claim.size.fits_in(most_free) => self.busy(need, most_free),
            _ if no_node(&portless, &labelled) => Shortfall::NamedTaken(claim.named().clone()),
            _ if no_node(claim, &labelled) => Shortfall::PortsTaken(claim.ports().into()),
            Some((_, most)) if no_node(claim, &of_role) => Shortfall::Crowded(most),
            _ if !rules.apart_from.is_empty() => Shortfall::NoneApart,
            _ if rules.has_nodes_to_avoid() => Shortfall::AllAvoided,
            _ => self.busy(need, most_free),
        }
    }

    fn busy(&self, need: Need<'_>, most_free: Resources) -> Shortfall {
        let obstacles = self.reserved_nodes().iter().take(64).filter_map(|&id| self.obstacle(id, need, None));
        let obstacles = Vec::from_iter(obstacles);
        let reserved = obstacles.iter().copied().find(|obstacle| matches!(obstacle, Obstacle::Reserved(_)));
        // What has been kept so far is free too.
        let kept = obstacles.iter().filter_map(|obstacle| match obstacle {
            Obstacle::Full(free) => Some(*free),
            _ => None,
        });
        Shortfall::Busy(Busy {
            labels: need.rules.labels.clone(),
            nodes: self.nodes_that_fit(need),
            most_free: nearest(kept.chain([most_free]), need.claim.size).unwrap_or(most_free),
            reserved,
        })
    }
}
