//! What clients are told of applications, nodes and queues, in Hadoop's messages. RPC and REST both read these.
//!
//! A field that is left unset reaches Java as null, and is printed so. Hence the empty strings and zeros.

mod applications;
mod attempts;
mod containers;
mod master_log;
mod nodes;
mod queues;
mod search;

use std::collections::BTreeMap;

use heddle_protocol::Resources;

pub use self::{nodes::node_report, queues::queue_path};
use crate::{hadoop, ids};

/// Hadoop's word for what is not known, or may not be seen.
const UNKNOWN: &str = "N/A";

fn resource(size: Option<Resources>) -> Option<hadoop::Resource> {
    Some(ids::resource(size.unwrap_or_default(), &BTreeMap::new()))
}

fn or_unknown(text: &str) -> String {
    if text.is_empty() { UNKNOWN } else { text }.to_owned()
}
