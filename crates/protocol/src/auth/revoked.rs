//! Which tokens have ended: by their own expiry, or because they were revoked.

use std::collections::{BTreeMap, BTreeSet};

use rangemap::RangeSet;
use tonic::{Status, metadata::MetadataValue};

use crate::{
    Time,
    wire::{
        Revocations,
        claims::{self, Holder},
        revocations::Range,
    },
};

/// Marks the refusal of a node that is revoked. A revoked join file has the same code, and is no reason to stop tasks.
const NODE_MARK: &str = "heddle-node-revoked";

/// [`Revocations`], in a form that is quick to look things up in.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Revoked {
    tokens: RangeSet<u64>,
    users: BTreeMap<String, u64>,
    join_file: u64,
    /// The identities that each name has had.
    nodes: BTreeMap<String, BTreeSet<Vec<u8>>>,
}

impl Revoked {
    /// Adds whatever these have.
    pub fn merge(&mut self, Revocations { tokens, users, join_file, nodes }: Revocations) {
        let ranges = tokens.into_iter().map(|range| range.start..range.end);
        self.tokens.extend(ranges.filter(|range| !range.is_empty()));
        for (user, generation) in users {
            let known = self.users.entry(user).or_default();
            *known = generation.max(*known);
        }
        self.join_file = self.join_file.max(join_file);
        nodes.into_iter().for_each(|node| self.add_node(node.name, node.identity));
    }

    /// For the disk.
    pub fn to_record(&self) -> Revocations {
        let nodes = self.nodes.iter().flat_map(|(name, identities)| {
            identities.iter().map(|it| claims::Node {
                name: name.clone(),
                identity: it.clone(),
                fingerprint: 0,
            })
        });
        Revocations {
            tokens: self.tokens.iter().map(|ids| Range { start: ids.start, end: ids.end }).collect(),
            users: self.users.clone(),
            join_file: self.join_file,
            nodes: nodes.collect(),
        }
    }

    /// Revokes the token with this id.
    pub fn add_token(&mut self, id: u64) {
        self.tokens.insert(id..id.saturating_add(1));
    }

    /// Revokes all of a user's tokens so far. It uses up `next_id`, which must be above every id that has been given.
    pub fn add_user(&mut self, user: &str, next_id: u64) {
        self.users.insert(user.to_owned(), next_id);
    }

    /// Revokes every join file so far, likewise.
    pub fn add_join_file(&mut self, next_id: u64) {
        self.join_file = next_id;
    }

    /// Revokes one machine.
    pub fn add_node(&mut self, name: String, identity: Vec<u8>) {
        self.nodes.entry(name).or_default().insert(identity);
    }

    /// An id above all that are revoked.
    pub fn first_id_beyond(&self) -> u64 {
        // A generation is not among `tokens`: if it is never committed, another leader may give that id to anyone.
        let generations = self.users.values().chain([&self.join_file]).map(|it| it.saturating_add(1));
        generations.fold(self.tokens.last().map_or(1, |ids| ids.end), u64::max)
    }

    /// The generation that a user's token needs if it has no id.
    pub fn generation_of(&self, user: &str) -> u64 {
        self.users.get(user).copied().unwrap_or(0)
    }

    /// The generation that a join file needs.
    pub fn generation_of_join_file(&self) -> u64 {
        self.join_file
    }

    /// Whether the token with this id has been revoked by itself.
    pub fn has_token(&self, id: u64) -> bool {
        self.tokens.contains(&id)
    }

    /// Whether a client's token has been revoked, by itself or with its user's others.
    pub fn has_client(&self, client: &claims::Client) -> bool {
        self.has_token(client.token)
            || client.token.max(client.generation) < self.generation_of(client.name())
    }

    /// Whether this machine has been revoked.
    pub fn has_node(&self, name: &str, identity: &[u8]) -> bool {
        self.nodes.get(name).is_some_and(|identities| identities.contains(identity))
    }

    /// Fails if the holder's token has ended by `now`, which is the wall clock's.
    pub(super) fn check(&self, holder: &Holder, now: Time) -> Result<(), Status> {
        Err(match holder {
            Holder::Client(client) if client.expires_at.is_some_and(|at| Time(at) <= now) => {
                Status::unauthenticated(
                    "this token has expired\nhint: ask an admin for `heddle token create`",
                )
            }
            Holder::Client(client) if self.has_client(client) && client.is_admin_file() => {
                Status::unauthenticated(
                    "this token has been revoked\n\
                     hint: copy the new admin.toml from the resource manager's data folder, or run `heddle up` again",
                )
            }
            Holder::Client(client) if self.has_client(client) => Status::unauthenticated(
                "this token has been revoked\nhint: ask an admin for `heddle token create`",
            ),
            Holder::Joiner(joiner) if joiner.generation < self.join_file => Status::unauthenticated(
                "this join file has been revoked\nhint: copy the new join.toml from the resource manager's data folder",
            ),
            Holder::Node(node) if self.has_node(&node.name, &node.identity) => node_revoked(),
            _ => return Ok(()),
        })
    }
}

/// What a revoked node is told, whatever it asks.
pub fn node_revoked() -> Status {
    let mut status = Status::unauthenticated(
        "this node has been revoked\nhint: the machine can join again only as a new node, with a new --data-dir",
    );
    status.metadata_mut().insert(NODE_MARK, MetadataValue::from_static("true"));
    status
}

/// Whether a refusal is [`node_revoked`].
pub fn is_node_revoked(status: &Status) -> bool {
    status.metadata().contains_key(NODE_MARK)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::User;

    fn client(name: &str, token: u64, generation: u64, expires_at: Option<u64>) -> Holder {
        let user = Some(User { name: name.into(), ..User::default() });
        Holder::Client(claims::Client { user, token, generation, expires_at, ..Default::default() })
    }

    fn node(name: &str, identity: &[u8]) -> Holder {
        Holder::Node(claims::Node { name: name.into(), identity: identity.into(), fingerprint: 7 })
    }

    #[test]
    fn a_revocation_ends_what_it_names_and_survives_any_merge() {
        let (mut earlier, mut later) = (Revoked::default(), Revoked::default());
        earlier.add_token(2);
        earlier.add_user("ada", 3);
        earlier.add_node("n1".into(), b"one".into());
        later.add_user("ada", 5);
        later.add_join_file(6);
        let mut revoked = later.clone();
        revoked.merge(earlier.to_record());
        earlier.merge(later.to_record());
        assert_eq!((&revoked, revoked.first_id_beyond()), (&earlier, 7));
        for (holder, is_good) in [
            (client("bob", 0, 0, None), true),
            (client("bob", 1, 0, None), true),
            (client("bob", 2, 0, None), false),
            (client("bob", 5, 0, None), true),
            (client("bob", 1, 0, Some(101)), true),
            (client("bob", 1, 0, Some(100)), false),
            (client("ada", 0, 0, None), false),
            (client("ada", 4, 0, None), false),
            (client("ada", 0, 5, None), true),
            (client("ada", 7, 0, None), true),
            (Holder::Joiner(claims::Joiner { generation: 0 }), false),
            (Holder::Joiner(claims::Joiner { generation: 6 }), true),
            (node("n1", b"one"), false),
            (node("n1", b"two"), true),
            (node("n2", b"one"), true),
        ] {
            assert_eq!(revoked.check(&holder, Time(100)).is_ok(), is_good, "{holder:?}");
        }
    }
}
