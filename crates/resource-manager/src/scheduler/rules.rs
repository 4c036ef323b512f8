//! What a container needs of its node, and the ways in which nodes fall short of that.

use std::collections::BTreeMap;

use heddle_protocol::{ContainerId, JobId, Resources};

use super::{Claim, NodeId};

pub type Labels = BTreeMap<String, String>;

/// The containers of one role of one job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Group {
    pub job: JobId,
    pub role: u32,
}

/// What an ask wants besides room. Most want nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rules {
    pub labels: Labels,
    /// The most containers of this group on one node.
    pub max_per_node: Option<(Group, u32)>,
    pub avoid: Vec<NodeId>,
    /// Nodes to keep off, and off whose racks too if any other rack could take the container.
    pub apart_from: Vec<NodeId>,
    /// A container whose share of its node counts as free.
    pub replaces: Option<(NodeId, ContainerId)>,
}

pub static NO_RULES: Rules = Rules {
    labels: Labels::new(),
    max_per_node: None,
    avoid: Vec::new(),
    apart_from: Vec::new(),
    replaces: None,
};

impl Rules {
    pub fn with_labels(labels: &Labels) -> Self {
        Self { labels: labels.clone(), ..Self::default() }
    }

    /// Those of the rules that all the tasks of a role have in common.
    pub fn of_role(&self) -> Self {
        Self { max_per_node: self.max_per_node, ..Self::with_labels(&self.labels) }
    }

    pub fn match_labels(&self, labels: &Labels) -> bool {
        self.labels.iter().all(|(name, value)| labels.get(name) == Some(value))
    }
}

/// One container, in search of a node.
#[derive(Clone, Copy, Debug)]
pub struct Need<'a> {
    pub user: &'a str,
    pub claim: &'a Claim,
    pub rules: &'a Rules,
}

/// Why one node cannot take a container, most lasting first. It completes a sentence that starts with
/// the node's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    #[error("is lost")]
    Lost,
    #[error("runs only another user's jobs")]
    OtherUser,
    #[error("lacks the labels that the task asks for")]
    Labels,
    #[error("is too small, with {0}")]
    TooSmall(Resources),
    #[error("is to be avoided")]
    Avoided,
    #[error("has another copy of the task")]
    HasCopy,
    #[error("shares its rack with another copy of the task")]
    SharesRack,
    #[error("is away")]
    Closed,
    #[error("already has as many of the role's tasks as `max_per_node` allows")]
    Crowded,
    #[error("has a task that holds one of the same ports")]
    PortsTaken,
    #[error("is full")]
    Full,
}

/// Why a container that could go to many nodes has none.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Shortfall {
    #[error("no node is running\nhint: start one with `heddle-nm --join`")]
    NoNodes,
    #[error(
        "no node runs this user's jobs\nhint: a node manager that is not root runs only those of its --user"
    )]
    NoNodesForUser,
    #[error("no node has the labels {}\nhint: `heddle-nm --label KEY=VALUE` gives a node one", list(.0))]
    NoLabels(Labels),
    #[error("the nearest node has {0}\nhint: ask for less, or add a larger node")]
    TooLarge(Resources),
    #[error("no node has that much free")]
    Busy,
    #[error("no node with the labels {} has that much free", list(.0))]
    LabelledBusy(Labels),
    #[error("every node is unhealthy or away\nhint: `heddle nodes` says why")]
    NoneOpen,
    #[error("on every node that has room, another task holds one of the ports {0:?}")]
    PortsTaken(Vec<u32>),
    #[error("every node that has room is at the role's `max_per_node` of {0}\nhint: raise it, or add a node")]
    Crowded(u32),
    #[error("no node that has room is apart from the task's other copies\nhint: add a node, in another rack")]
    NoneApart,
    #[error("every node that has room is one that it is to avoid")]
    AllAvoided,
}

fn list(labels: &Labels) -> String {
    Vec::from_iter(labels.iter().map(|(name, value)| format!("{name}={value}"))).join(", ")
}
