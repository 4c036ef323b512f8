//! The audit log: who changed what, and who was refused.
//!
//! An entry is a lazy write in the turn of its change, so it is in that change's commit and causes none of its own.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    mem,
    ops::Bound,
    sync::Arc,
};

use heddle_protocol::{
    ContainerId, Time,
    paging::next_page,
    wire::{AuditEntry, AuditPage, AuditRequest, PAGE, audit_request::From as Start, claims},
};
use prost::Message;

use super::{Core, journal::Journal, users::require_admin};
use crate::{records::RecordKey, refusal::Refusal};

/// Past this many entries, the kind that has the most loses its oldest.
const KEPT: usize = 50_000;

/// However many entries one kind has, they push out none of a kind that has fewer.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Kind {
    user: String,
    action: String,
    outcome: i32,
}

#[derive(Default)]
pub struct AuditLog {
    /// By sequence number. They are kept encoded, as events are.
    entries: BTreeMap<u64, (Arc<Kind>, Box<[u8]>)>,
    /// Each kind's sequence numbers, oldest first.
    rings: BTreeMap<Arc<Kind>, VecDeque<u64>>,
    by_length: BTreeSet<(usize, Arc<Kind>)>,
    next: u64,
    /// Those that the driver has yet to take.
    fresh: Vec<AuditEntry>,
}

impl AuditLog {
    pub fn restore(stored: Vec<AuditEntry>, epoch: u32) -> Self {
        let mut log = Self::default();
        log.go_on_from(epoch);
        stored.iter().for_each(|entry| log.keep(entry));
        log
    }

    pub fn go_on_from(&mut self, epoch: u32) {
        self.next = ContainerId::first_of(epoch).0;
    }

    fn add(&mut self, mut entry: AuditEntry, journal: &mut Journal) {
        entry.sequence = self.next;
        self.next += 1;
        journal.put_lazily(RecordKey::Audit(entry.sequence), &entry);
        self.keep(&entry);
        if self.entries.len() > KEPT
            && let Some(oldest) = self.drop_one()
        {
            journal.delete_lazily(RecordKey::Audit(oldest));
        }
        self.fresh.push(entry);
    }

    fn keep(&mut self, entry: &AuditEntry) {
        let kind = Kind { user: entry.user.clone(), action: entry.action.clone(), outcome: entry.outcome };
        let kind = self.rings.get_key_value(&kind).map_or_else(|| Arc::new(kind), |(known, _)| known.clone());
        let ring = self.rings.entry(kind.clone()).or_default();
        self.by_length.remove(&(ring.len(), kind.clone()));
        ring.push_back(entry.sequence);
        self.by_length.insert((ring.len(), kind.clone()));
        self.entries.insert(entry.sequence, (kind, entry.encode_to_vec().into()));
    }

    fn drop_one(&mut self) -> Option<u64> {
        let (length, kind) = self.by_length.pop_last()?;
        let oldest = self.rings.get_mut(&kind)?.pop_front()?;
        self.entries.remove(&oldest);
        match length {
            1 => drop(self.rings.remove(&kind)),
            _ => drop(self.by_length.insert((length - 1, kind))),
        }
        Some(oldest)
    }
}

impl Core {
    pub fn audit(&mut self, entry: AuditEntry, now: Time) {
        self.now = now;
        self.audit.add(AuditEntry { at: self.wall().0, ..entry }, &mut self.journal);
    }

    /// For a call that writes nothing else, and is not to go ahead until its entry is on disk.
    pub fn audit_urgently(&mut self, entry: AuditEntry, now: Time) {
        self.audit(entry, now);
        self.journal.hurry();
    }

    pub fn take_fresh_audit(&mut self) -> Vec<AuditEntry> {
        mem::take(&mut self.audit.fresh)
    }

    /// They are on disk by the next barrier.
    pub fn read_audit(
        &mut self,
        caller: &claims::Client,
        request: &AuditRequest,
    ) -> Result<AuditPage, Refusal> {
        require_admin(caller)?;
        self.journal.hurry();
        let all = &self.audit.entries;
        let in_order: &mut dyn Iterator<Item = _> = match request.from {
            Some(Start::After(after)) => &mut all.range((Bound::Excluded(after), Bound::Unbounded)),
            Some(Start::Before(before)) => &mut all.range(..before).rev(),
            None => &mut all.iter().rev(),
        };
        let mut wanted = in_order
            .filter(|(_, (kind, _))| request.user.is_empty() || kind.user == request.user)
            .filter_map(|(_, (_, encoded))| AuditEntry::decode(&**encoded).ok());
        let limit = if request.limit == 0 { PAGE } else { request.limit as usize };
        let entries = next_page(&mut wanted.by_ref().take(limit));
        Ok(AuditPage { entries, more: wanted.next().is_some() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_one_kind_pushes_out_only_its_own() {
        let (mut log, mut journal) = (AuditLog::restore(Vec::new(), 1), Journal::default());
        let rare = [("admin", "Drain", 0), ("admin", "Submit", 1), ("ada", "Submit", 0)];
        for (user, action, outcome) in rare.into_iter().chain([("admin", "Submit", 0)].repeat(KEPT + 7)) {
            let entry =
                AuditEntry { user: user.into(), action: action.into(), outcome, ..Default::default() };
            log.add(entry, &mut journal);
        }
        let first = ContainerId::first_of(1).0;
        let oldest = Vec::from_iter(log.entries.keys().take(4).map(|sequence| sequence - first));
        assert_eq!((log.entries.len(), oldest), (KEPT, vec![0, 1, 2, 13]));
    }
}
