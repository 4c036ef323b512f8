//! The lists of the hosts that may work, and of those that may not.

use std::collections::{BTreeMap, BTreeSet};

use heddle_protocol::{
    Time,
    settings::nearest,
    spec::HOST_LIMIT,
    units::Size,
    wire::{Hosts, HostsReply, NodeInfo, SetHostsRequest, claims, hosts::Exclusion},
};
use prost::Message;

use super::{
    CLUSTER, Core,
    drains::Terms,
    nodes::host_of,
    users::{name_of, require_admin},
};
use crate::{records::RecordKey, refusal::Refusal, scheduler::NodeId};

/// The most entries in both lists together, and the most that they take.
const ENTRY_LIMIT: usize = 100_000;
const SIZE_LIMIT: Size = Size::mib(2);
/// How many entries that match no node are named, and for how many of those the nearest is looked for.
const UNMATCHED_NAMED: usize = 100;
const NEAREST_NAMED: usize = 10;
const BY_LISTS: &str = "the host lists";

/// In lower case.
#[derive(Default, PartialEq)]
pub struct HostLists {
    include: BTreeSet<String>,
    /// Each with its own timeout, if it has one.
    exclude: BTreeMap<String, Option<i64>>,
}

impl HostLists {
    pub fn of(parts: impl IntoIterator<Item = Hosts>) -> Self {
        let mut lists = Self::default();
        for Hosts { include, exclude } in parts {
            lists.include.extend(include.iter().map(|host| normal(host)));
            lists.exclude.extend(exclude.iter().map(|entry| (normal(&entry.host), entry.timeout_ms)));
        }
        lists
    }

    pub fn excludes(&self, node: &NodeInfo) -> bool {
        self.terms_for(node, Terms::default()).is_some()
    }

    /// Refuses a machine that is new to the cluster.
    pub fn admit(&self, node: &NodeInfo) -> Result<(), Refusal> {
        if !self.excludes(node) {
            return Ok(());
        }
        let [name, host] = aliases(node);
        let cause = match [&name, &host].into_iter().find(|alias| self.exclude.contains_key(*alias)) {
            Some(entry) => format!("the cluster's exclude list has `{entry}`"),
            None => format!("the cluster's include list has neither `{name}` nor `{host}`"),
        };
        let why = format!("{cause}\nhint: an admin can change the lists with `heddle hosts apply`");
        Err(Refusal::Cannot { what: format!("join as `{}`", node.name), why })
    }

    /// How a node is to be drained, if it is excluded.
    fn terms_for(&self, node: &NodeInfo, usual: Terms) -> Option<Terms> {
        let aliases = aliases(node);
        let is_included = self.include.is_empty() || aliases.iter().any(|alias| self.include.contains(alias));
        let timeout_ms = match aliases.iter().find_map(|alias| self.exclude.get(alias)) {
            None if is_included => return None,
            Some(&Some(own)) => own.try_into().ok(),
            Some(None) | None => usual.timeout_ms,
        };
        Some(Terms { timeout_ms, by_hosts: true, ..usual })
    }

    /// The lists, split by a key of each entry.
    fn split<K: Ord>(&self, key: impl Fn(&str) -> K) -> BTreeMap<K, Hosts> {
        let mut parts = BTreeMap::<K, Hosts>::new();
        self.include.iter().for_each(|host| parts.entry(key(host)).or_default().include.push(host.clone()));
        for (host, &timeout_ms) in &self.exclude {
            parts.entry(key(host)).or_default().exclude.push(Exclusion { host: host.clone(), timeout_ms });
        }
        parts
    }

    /// The lists are stored in parts, so that a small change to long lists is a small commit.
    fn stored_parts(&self) -> BTreeMap<u8, Hosts> {
        self.split(|host| host.bytes().fold(0, |hash: u8, byte| hash.wrapping_mul(31).wrapping_add(byte)))
    }
}

impl Core {
    pub fn get_hosts(&self, caller: &claims::Client) -> Result<HostsReply, Refusal> {
        require_admin(caller)?;
        Ok(self.describe_hosts(&self.hosts))
    }

    /// Replaces the lists, and drains or puts back nodes to match.
    pub fn set_hosts(
        &mut self,
        caller: &claims::Client,
        SetHostsRequest { hosts, timeout_ms, in_place, dry_run }: SetHostsRequest,
        now: Time,
    ) -> Result<HostsReply, Refusal> {
        self.now = now;
        require_admin(caller)?;
        hosts.iter().try_for_each(check)?;
        let lists = HostLists::of(hosts);
        self.check_includes_some(&lists)?;
        let is_restored = |node: &&NodeId| self.is_restored_by(&lists, **node);
        let restored = self.node_names.values().filter(is_restored);
        let restored = restored.map(|node| self.nodes[node.0].name().to_owned()).collect();
        let reply = HostsReply { restored, ..self.describe_hosts(&lists) };
        if !dry_run {
            self.store_hosts(lists, name_of(caller));
            let nodes = Vec::from_iter(self.node_names.values().copied());
            self.follow_hosts(&nodes, Terms { timeout_ms, in_place, by_hosts: true });
        }
        Ok(reply)
    }

    /// The wrong file, or names of another kind, would otherwise empty the whole cluster.
    fn check_includes_some(&self, lists: &HostLists) -> Result<(), Refusal> {
        let known = || self.node_names.values().flat_map(|node| aliases(&self.nodes[node.0].record.info));
        let Some(example) = known().next().filter(|_| !lists.include.is_empty()) else { return Ok(()) };
        if known().any(|alias| lists.include.contains(&alias)) {
            return Ok(());
        }
        let why = format!(
            "the include list matches no node, so all would be drained\n\
             hint: name nodes as `heddle nodes` does, such as `{example}`; `heddle drain` drains them on purpose"
        );
        Err(Refusal::Cannot { what: "apply the host lists".into(), why })
    }

    /// A node may have come back from another address.
    pub(super) fn follow_hosts_for(&mut self, node: NodeId) {
        if self.drains.order_for(node).is_none() || self.is_restored_by(&self.hosts, node) {
            self.follow_hosts(&[node], Terms::default());
        }
    }

    /// What a person has ordered is left as it is.
    fn follow_hosts(&mut self, nodes: &[NodeId], usual: Terms) {
        let ours =
            nodes.iter().filter(|&&node| self.drains.order_for(node).is_none_or(|order| order.by_hosts));
        let orders = Vec::from_iter(ours.filter_map(|&node| {
            let in_place = usual.in_place || self.has_state_left_in_place(node);
            Some((node, self.hosts.terms_for(&self.nodes[node.0].record.info, Terms { in_place, ..usual })?))
        }));
        let restored = nodes.iter().copied().filter(|&node| self.is_restored_by(&self.hosts, node)).collect();
        self.call_off_drains(restored, BY_LISTS);
        self.order_drains(orders, BY_LISTS);
    }

    fn is_restored_by(&self, lists: &HostLists, node: NodeId) -> bool {
        self.drains.order_for(node).is_some_and(|order| order.by_hosts)
            && !lists.excludes(&self.nodes[node.0].record.info)
    }

    fn store_hosts(&mut self, lists: HostLists, user: &str) {
        if lists == self.hosts {
            return;
        }
        let mut old = self.hosts.stored_parts();
        for (number, part) in lists.stored_parts() {
            if old.remove(&number).as_ref() != Some(&part) {
                self.journal.put(RecordKey::Hosts(number), &part);
            }
        }
        old.into_keys().for_each(|number| self.journal.delete(RecordKey::Hosts(number)));
        let (included, excluded) = (lists.include.len(), lists.exclude.len());
        let message =
            format!("{user} set the host lists, with {included} to include and {excluded} to exclude");
        self.note(CLUSTER, "hosts_changed", message);
        self.hosts = lists;
    }

    fn describe_hosts(&self, lists: &HostLists) -> HostsReply {
        let nodes = self.node_names.values().map(|node| &self.nodes[node.0].record.info);
        let known = BTreeSet::from_iter(nodes.clone().flat_map(aliases));
        let mut entries = lists.exclude.keys().chain(&lists.include).filter(|host| !known.contains(*host));
        let named = entries.by_ref().take(UNMATCHED_NAMED).enumerate().map(|(rank, host)| {
            match (rank < NEAREST_NAMED).then(|| nearest(host, known.iter().map(String::as_str))).flatten() {
                Some(nearest) => format!("`{host}` matches no node; the nearest is `{nearest}`"),
                None => format!("`{host}` matches no node"),
            }
        });
        let mut unmatched = Vec::from_iter(named);
        let rest = entries.count();
        unmatched.extend((rest > 0).then(|| format!("{rest} more entries match no node")));
        HostsReply {
            hosts: Some(lists.split(|_| ()).remove(&()).unwrap_or_default()),
            excluded: nodes.filter(|node| lists.excludes(node)).map(|node| node.name.clone()).collect(),
            restored: Vec::new(),
            unmatched,
        }
    }
}

/// What an entry may call a node. Its name counts first.
fn aliases(node: &NodeInfo) -> [String; 2] {
    [&node.name, host_of(&node.address)].map(normal)
}

fn normal(host: &str) -> String {
    host.trim_matches(['[', ']']).to_ascii_lowercase()
}

fn check(hosts: &Hosts) -> Result<(), Refusal> {
    let bad = |problem| Err(Refusal::BadRequest { what: BY_LISTS, problem });
    let (entries, size) = (hosts.include.len() + hosts.exclude.len(), Size(hosts.encoded_len() as u64));
    if entries > ENTRY_LIMIT {
        return bad(format!("may have at most {ENTRY_LIMIT} entries, and have {entries}"));
    } else if size > SIZE_LIMIT {
        return bad(format!("take {size} when they are stored, over the limit of {SIZE_LIMIT}"));
    }
    let is_sound = |host: &str| {
        (1..=HOST_LIMIT).contains(&normal(host).len())
            && host.chars().all(|c| !c.is_whitespace() && !c.is_control())
    };
    match hosts
        .include
        .iter()
        .chain(hosts.exclude.iter().map(|entry| &entry.host))
        .find(|host| !is_sound(host))
    {
        None => Ok(()),
        Some(host) => bad(format!(
            "have the entry `{}`\nhint: each is a node's name or its host, of at most {HOST_LIMIT} bytes and with no spaces",
            host[..host.floor_char_boundary(HOST_LIMIT)].escape_debug()
        )),
    }
}
