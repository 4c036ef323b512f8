//! Which entries the cache has, which are in use, and which is to go next. It does no I/O.

use std::collections::{BTreeMap, HashMap};

#[derive(Default)]
pub struct Ledger {
    entries: HashMap<String, Line>,
    /// The entries with no pins, by when they lost the last.
    idle: BTreeMap<u64, String>,
    pub total: u64,
    clock: u64,
}

struct Line {
    size: u64,
    pins: usize,
    idle_since: u64,
}

impl Ledger {
    /// Notes an entry as the one most recently used, unless it is known.
    pub fn add(&mut self, key: &str, size: u64) {
        if !self.entries.contains_key(key) {
            self.clock += 1;
            self.total += size;
            self.entries.insert(key.to_owned(), Line { size, pins: 0, idle_since: self.clock });
            self.idle.insert(self.clock, key.to_owned());
        }
    }

    /// Gives the entry's size, if there is such an entry.
    pub fn pin(&mut self, key: &str) -> Option<u64> {
        let line = self.entries.get_mut(key)?;
        line.pins += 1;
        self.idle.remove(&line.idle_since);
        Some(line.size)
    }

    pub fn unpin(&mut self, key: &str) {
        let Some(line) = self.entries.get_mut(key) else { return };
        line.pins -= 1;
        if line.pins == 0 {
            self.clock += 1;
            line.idle_since = self.clock;
            self.idle.insert(self.clock, key.to_owned());
        }
    }

    /// Forgets the entry that has been idle longest, if the total is over `limit`.
    pub fn evict(&mut self, limit: u64) -> Option<String> {
        let key = self.idle.first_entry().filter(|_| self.total > limit)?.remove();
        self.total -= self.entries.remove(&key)?.size;
        Some(key)
    }
}

#[cfg(test)]
mod tests {
    use std::iter;

    use super::*;

    #[test]
    fn the_longest_idle_goes_first_and_what_is_pinned_never() {
        let mut ledger = Ledger::default();
        ["pinned twice", "used again", "old", "new"].into_iter().for_each(|key| ledger.add(key, 10));
        for key in ["pinned twice", "pinned twice", "used again"] {
            assert_eq!(ledger.pin(key), Some(10));
        }
        ledger.unpin("pinned twice");
        ledger.unpin("used again");
        assert_eq!(ledger.evict(40), None);
        assert_eq!(Vec::from_iter(iter::from_fn(|| ledger.evict(0))), ["old", "new", "used again"]);
        assert_eq!(ledger.pin("old"), None);
        ledger.unpin("pinned twice");
        assert_eq!(ledger.evict(9).unwrap(), "pinned twice");
    }
}
