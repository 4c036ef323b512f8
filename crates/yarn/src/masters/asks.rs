//! A master's table of requests, and the native asks that stand for it.
//!
//! YARN gives a count for each place: each host, each rack and, for the total, anywhere. A native ask has one count, and
//! one node that it prefers or some that it insists on. So a kind of container may need several, and a grant that
//! the table has no use for is given back.

use std::collections::{BTreeMap, BTreeSet};

use heddle_protocol::{
    Resources,
    spec::EXCLUSION_LIMIT,
    wire::{Ask, MasterRequest},
};

use crate::hosts::{View, places_of};

/// The place whose count is the total.
pub const ANYWHERE: &str = "*";
/// The most rows and blacklisted places that a master may have at once.
const ROW_LIMIT: usize = 50_000;
/// The most nodes that all its asks together keep off, and the most that they choose among.
const NAME_LIMIT: usize = 1_000_000;

/// What the containers of some rows have in common.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kind {
    pub priority: i32,
    pub request_id: i64,
    /// It only tells rows apart: every container is guaranteed.
    pub is_opportunistic: bool,
    pub size: Resources,
    pub named: BTreeMap<String, u64>,
}

/// It replaces the row with the same kind and place.
#[derive(Clone, Debug)]
pub struct Request {
    pub kind: Kind,
    pub place: String,
    pub row: Row,
    /// Only those of the total count.
    pub labels: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Row {
    pub count: u32,
    /// Whether any node of this rack, or of the cluster, will do. A host's is never read.
    pub is_open: bool,
}

/// The rows that one grant has counted towards.
#[derive(Debug)]
pub struct Taken {
    pub kind: Kind,
    places: Vec<String>,
}

#[derive(Default)]
pub struct Asks {
    wants: BTreeMap<Kind, Want>,
    /// By native id.
    kinds: BTreeMap<u32, Kind>,
    last_id: u32,
    blacklist: BTreeSet<String>,
    /// Those whose native asks are to be worked out again, and those that may have rows of zero.
    stale: BTreeSet<Kind>,
    untidy: BTreeSet<Kind>,
    rows: usize,
}

#[derive(Default)]
struct Want {
    rows: BTreeMap<String, Row>,
    labels: BTreeMap<String, String>,
    /// By the host that each is for, or [`ANYWHERE`]. Their counts follow the resource manager's.
    sent: BTreeMap<String, Ask>,
}

impl Asks {
    /// Refuses a heartbeat that has too many rows, or blacklists too much.
    pub fn check_room(&self, rows: usize, blacklisted: &[String], view: &View) -> Result<(), String> {
        if self.rows + self.blacklist.len() + rows + blacklisted.len() > ROW_LIMIT {
            return Err(format!(
                "a master may have and send at most {ROW_LIMIT} requests and blacklisted hosts"
            ));
        }
        let avoided = || nodes_at(self.blacklist.iter().chain(blacklisted), usize::MAX, view).len();
        if !blacklisted.is_empty() && avoided() > EXCLUSION_LIMIT {
            return Err(format!("a master may blacklist at most {EXCLUSION_LIMIT} nodes"));
        }
        Ok(())
    }

    /// Whether any container is still wanted.
    pub fn are_waiting(&self) -> bool {
        self.wants.values().any(|want| want.total() > 0)
    }

    /// The master has yet to hear of the `undelivered` grants, so its counts still include them.
    pub fn set<'a>(&mut self, requests: Vec<Request>, undelivered: impl Iterator<Item = &'a Taken>) {
        if requests.is_empty() {
            return;
        }
        let mut on_their_way = BTreeMap::<_, u32>::new();
        for Taken { kind, places } in undelivered {
            places.iter().for_each(|place| *on_their_way.entry((kind, place)).or_default() += 1);
        }
        for Request { kind, place, mut row, labels } in requests {
            row.count = row.count.saturating_sub(on_their_way.get(&(&kind, &place)).copied().unwrap_or(0));
            let want = self.wants.entry(kind.clone()).or_default();
            if place == ANYWHERE {
                want.labels = labels;
            }
            self.rows += usize::from(want.rows.insert(place, row).is_none());
            self.stale.insert(kind.clone());
            self.untidy.insert(kind);
        }
    }

    pub fn change_blacklist(&mut self, added: Vec<String>, removed: &[String]) {
        if !(added.is_empty() && removed.is_empty()) {
            self.blacklist.extend(added);
            removed.iter().for_each(|place| _ = self.blacklist.remove(place));
            self.review_all();
        }
    }

    /// For when places have come to mean other nodes.
    pub fn review_all(&mut self) {
        self.stale.extend(self.wants.keys().cloned());
    }

    /// Counts a grant, unless it is to be given back.
    pub fn take(&mut self, ask: u32, node: &str, view: &View) -> Option<Taken> {
        let kind = self.kinds.get(&ask)?;
        let want = self.wants.get_mut(kind)?;
        let sent = want.sent.values_mut().find(|sent| sent.id == ask)?;
        (sent.count, sent.received) = (sent.count.saturating_sub(1), sent.received + 1);
        // By the ask and not by the blacklist, or a node that it had no room to name would be granted over and over.
        let is_barred = sent.avoid.iter().any(|avoided| avoided == node);

        let [host, name, rack] = view.node(node).map(places_of).unwrap_or_default();
        let row = |place: &str| want.rows.get(place).copied().filter(|row| row.count > 0);
        let host = [host, name].into_iter().find(|place| row(place).is_some());
        let is_open = |place| row(place).is_some_and(|row| row.is_open);
        if is_barred || want.total() == 0 || !(host.is_some() || is_open(&rack) || is_open(ANYWHERE)) {
            self.stale.insert(kind.clone());
            return None;
        }
        let rack = row(&rack).map(|_| rack);
        let places = Vec::from_iter(host.into_iter().chain(rack).chain([ANYWHERE.to_owned()]));
        want.adjust(&places, -1);
        self.untidy.insert(kind.clone());
        if want.total() == 0 {
            self.stale.insert(kind.clone());
        }
        Some(Taken { kind: kind.clone(), places })
    }

    /// Asks again for a grant that ended before the master heard of it.
    pub fn put_back(&mut self, Taken { kind, places }: Taken) {
        self.wants.entry(kind.clone()).and_modify(|want| want.adjust(&places, 1));
        self.stale.insert(kind);
    }

    /// Drops the rows of zero. No grant can be put back afterwards.
    pub fn tidy(&mut self) {
        for kind in std::mem::take(&mut self.untidy) {
            let Some(want) = self.wants.get_mut(&kind) else { continue };
            self.rows -= want.rows.extract_if(.., |_, row| row.count == 0).count();
            if want.rows.is_empty() && want.sent.is_empty() {
                self.wants.remove(&kind);
            }
        }
    }

    /// Adds to `request` whatever brings the native asks in line with the table.
    pub fn flush(&mut self, view: &View, request: &mut MasterRequest) {
        if self.stale.is_empty() {
            return;
        }
        let most = EXCLUSION_LIMIT.min(NAME_LIMIT / self.rows.max(1));
        let avoid = nodes_at(&self.blacklist, most, view);
        for kind in std::mem::take(&mut self.stale) {
            let Some(want) = self.wants.get_mut(&kind) else { continue };
            let mut former = std::mem::take(&mut want.sent);
            for (place, placing) in want.plan(most, view) {
                let former = former.remove(&place);
                let (id, received) = former.as_ref().map_or((self.last_id + 1, 0), |it| (it.id, it.received));
                let ask = Ask {
                    id,
                    received,
                    priority: kind.priority,
                    size: Some(kind.size),
                    named: kind.named.clone(),
                    labels: want.labels.clone(),
                    avoid: avoid.clone(),
                    ..placing
                };
                if former.is_none() {
                    self.last_id = id;
                    self.kinds.insert(id, kind.clone());
                }
                request.asks.extend((former.as_ref() != Some(&ask)).then(|| ask.clone()));
                want.sent.insert(place, ask);
            }
            for Ask { id, .. } in former.into_values() {
                self.kinds.remove(&id);
                request.withdraw.push(id);
            }
        }
    }
}

impl Want {
    fn total(&self) -> u32 {
        self.rows.get(ANYWHERE).map_or(0, |row| row.count)
    }

    fn adjust(&mut self, places: &[String], by: i32) {
        for place in places {
            self.rows
                .get_mut(place)
                .into_iter()
                .for_each(|row| row.count = row.count.saturating_add_signed(by));
        }
    }

    /// The counts and nodes of its native asks, which add up to no more than the total.
    fn plan(&self, most_nodes: usize, view: &View) -> Vec<(String, Ask)> {
        let total = self.total();
        let known =
            self.rows.iter().filter(|(place, row)| row.count > 0 && view.nodes_at(place).next().is_some());
        let (racks, hosts): (Vec<_>, Vec<_>) = known.partition(|(place, _)| place.starts_with('/'));
        let shares = share_out(total, &Vec::from_iter(hosts.iter().map(|(_, row)| row.count)));
        let shared = hosts.iter().map(|&(host, _)| host).zip(shares.iter().copied());
        let insisting = |count, among| Ask { count, among, ..Ask::default() };

        let mut asks = Vec::new();
        let mut open_racks = racks.iter().filter(|(_, row)| row.is_open).peekable();
        let has_choice = hosts.iter().map(|(_, row)| u64::from(row.count)).sum::<u64>() > total.into();
        if self.rows.get(ANYWHERE).is_some_and(|row| row.is_open) {
            for (host, count) in shared {
                let node = view.nodes_at(host).next().cloned().unwrap_or_default();
                asks.push((host.clone(), Ask { count, node, ..Ask::default() }));
            }
            asks.push((ANYWHERE.into(), Ask { count: total - shares.iter().sum::<u32>(), ..Ask::default() }));
        } else if has_choice || open_racks.peek().is_some() {
            let places = hosts.iter().chain(open_racks).map(|&(place, _)| place);
            asks.push((ANYWHERE.into(), insisting(total, nodes_at(places, most_nodes, view))));
        } else {
            asks.extend(
                shared.map(|(host, count)| {
                    (host.clone(), insisting(count, nodes_at([host], most_nodes, view)))
                }),
            );
        }
        asks.retain(|(_, ask)| ask.count > 0);
        asks
    }
}

fn nodes_at<'a>(places: impl IntoIterator<Item = &'a String>, most: usize, view: &View) -> Vec<String> {
    let places = BTreeSet::from_iter(places);
    let nodes = BTreeSet::from_iter(places.into_iter().flat_map(|place| view.nodes_at(place).take(most)));
    nodes.into_iter().take(most).cloned().collect()
}

/// Each gets what it wants or, if that is more than the total, a part in proportion.
fn share_out(total: u32, wanted: &[u32]) -> Vec<u32> {
    let sum = wanted.iter().map(|&count| u128::from(count)).sum::<u128>().max(total.into());
    let (mut so_far, mut given) = (0, 0);
    let share = |&count: &u32| {
        so_far += u128::from(count);
        let due = (so_far * u128::from(total) / sum) as u32;
        due - std::mem::replace(&mut given, due)
    };
    wanted.iter().map(share).collect()
}
