//! Why a resource could not be had, and whose fault that is.

use std::io;

use heddle_protocol::{
    units::Size,
    wire::{Exit, ExitReason, Resource},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    /// It would fail on any node.
    Resource(String),
    Node(String),
}

impl Failure {
    pub fn over(limit: Size) -> Self {
        Self::Resource(format!(
            "it is larger than the limit of {limit}\nhint: ship less, or raise the node's --cache-limit"
        ))
    }

    pub fn into_exit(self, resource: &Resource) -> Exit {
        let (reason, cause) = match self {
            Self::Resource(cause) => (ExitReason::LaunchFailed, cause),
            Self::Node(cause) => (ExitReason::NodeFault, cause),
        };
        Exit::because(reason, format!("cannot fetch {}: {cause}", resource.label()))
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Node(format!("the node cannot use its cache: {error}"))
    }
}
