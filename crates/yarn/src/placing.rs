//! What YARN knows of a container's place, in native terms.

use std::collections::BTreeMap;

use heddle_protocol::{applications::LABEL, spec::check_labels, wire::Revision};

use crate::exception::Exception;

/// The label that stands for a YARN partition.
pub const PARTITION: &str = "partition";

/// The labels that a node needs to match an expression: `gpu` means `partition=gpu`, and `a=b&&c=d` means itself.
pub fn labels(expression: &str) -> Result<BTreeMap<String, String>, Exception> {
    let terms = expression.split("&&").map(str::trim).filter(|term| !["", "*"].contains(term));
    let pairs = terms.map(|term| term.split_once('=').unwrap_or((PARTITION, term))).chain([LABEL]);
    let labels = pairs.map(|(name, value)| (name.trim().to_owned(), value.trim().to_owned())).collect();
    check_labels("labels", &labels).map_err(|invalid| {
        Exception::invalid_resource_request(format!(
            "the node label expression cannot be used: {invalid}\nhint: write `gpu` for the nodes that have \
             --label partition=gpu, or `disk=ssd` for any other label"
        ))
    })?;
    Ok(labels)
}

/// What a container was granted for. It travels as the container's revision, and so outlives any daemon.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamp {
    pub attempt: u32,
    pub priority: i32,
    pub request_id: i64,
}

impl From<Stamp> for Revision {
    fn from(Stamp { attempt, priority, request_id }: Stamp) -> Self {
        let launch = u64::from(attempt) << u32::BITS | u64::from(priority.cast_unsigned());
        Self { shape: request_id.cast_unsigned(), launch }
    }
}

impl From<Revision> for Stamp {
    fn from(Revision { shape, launch }: Revision) -> Self {
        Self {
            attempt: (launch >> u32::BITS) as u32,
            priority: launch as i32,
            request_id: shape.cast_signed(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_expression_is_a_partition_or_a_list_of_labels() {
        for (expression, expected) in [
            ("", Some("heddle.yarn=on")),
            ("*", Some("heddle.yarn=on")),
            (" gpu ", Some("heddle.yarn=on partition=gpu")),
            ("disk = ssd && gpu", Some("disk=ssd heddle.yarn=on partition=gpu")),
            ("heddle.yarn=off", Some("heddle.yarn=on")),
            ("a || b", None),
            ("disk=", None),
        ] {
            let pairs = labels(expression).ok().map(|it| it.into_iter().map(|(k, v)| format!("{k}={v}")));
            assert_eq!(pairs.map(|it| Vec::from_iter(it).join(" ")).as_deref(), expected, "{expression}");
        }
    }

    #[test]
    fn a_stamp_survives_as_a_revision() {
        for (attempt, priority, request_id) in [(1, 0, 0), (u32::MAX, -1, -1), (7, i32::MIN, i64::MAX)] {
            let stamp = Stamp { attempt, priority, request_id };
            assert_eq!(Stamp::from(Revision::from(stamp)), stamp);
        }
    }
}
