//! What a container needs of its node besides room, and the ways in which one node falls short.

use std::{collections::BTreeMap, time::Duration};

use heddle_protocol::{ContainerId, JobId, Resources};

use super::NodeId;

pub type Labels = BTreeMap<String, String>;

/// The containers of one role of one job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Group {
    pub job: JobId,
    pub role: u32,
}

/// All else that decides where an ask can be met. Most have none.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rules {
    pub labels: Labels,
    /// The most containers of this group on one node.
    pub max_per_node: Option<(Group, u32)>,
    /// With one, it can use reserved room that is not needed until later.
    pub time_limit: Option<Duration>,
    pub opportunistic: bool,
    pub despite_drain: bool,
    /// The only nodes that will do, in order.
    pub among: Option<Vec<NodeId>>,
    pub avoid: Vec<NodeId>,
    /// Nodes to keep off, and off whose racks too if any other rack could take the container.
    pub apart_from: Vec<NodeId>,
    /// A container whose share of its node counts as free.
    pub replaces: Option<(NodeId, ContainerId)>,
}

pub static NO_RULES: Rules = Rules {
    labels: Labels::new(),
    max_per_node: None,
    time_limit: None,
    opportunistic: false,
    despite_drain: false,
    among: None,
    avoid: Vec::new(),
    apart_from: Vec::new(),
    replaces: None,
};

impl Rules {
    pub fn with_labels(labels: &Labels) -> Self {
        Self { labels: labels.clone(), ..Self::default() }
    }

    /// Whether they may differ from those of every other task of the role.
    pub(super) fn are_personal(&self) -> bool {
        self.has_nodes_to_avoid() || !self.apart_from.is_empty() || self.replaces.is_some()
    }

    pub(super) fn has_nodes_to_avoid(&self) -> bool {
        self.among.is_some() || !self.avoid.is_empty()
    }

    pub(super) fn avoids(&self, node: NodeId) -> bool {
        self.avoid.contains(&node) || self.among.as_ref().is_some_and(|it| it.binary_search(&node).is_err())
    }

    /// Those of the rules that all the tasks of a role have in common.
    pub(super) fn of_role(&self) -> Self {
        Self {
            labels: self.labels.clone(),
            among: None,
            avoid: Vec::new(),
            apart_from: Vec::new(),
            replaces: None,
            ..*self
        }
    }

    pub fn match_labels(&self, labels: &Labels) -> bool {
        self.labels.iter().all(|(name, value)| labels.get(name) == Some(value))
    }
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
    #[error("lacks the `resources` that the task asks for")]
    LacksNamed,
    #[error("is too small, with {0}")]
    TooSmall(Resources),
    #[error("is to be avoided")]
    Avoided,
    #[error("has another copy of the task")]
    HasCopy,
    #[error("shares its rack with another copy of the task")]
    SharesRack,
    #[error("is drained")]
    Drained,
    #[error("is away")]
    Closed,
    #[error("already has as many of the role's tasks as `max_per_node` allows")]
    Crowded,
    #[error("has a task that holds one of the same ports")]
    PortsTaken,
    #[error("has too few of the task's `resources` free")]
    NamedTaken,
    #[error("is full, with {0} free")]
    Full(Resources),
    #[error("has its free room reserved for job {0}")]
    Reserved(JobId),
}
