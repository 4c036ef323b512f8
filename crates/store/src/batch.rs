//! Records, and changes to them.

use std::{collections::BTreeMap, iter, mem};

/// A group stops growing here, so that the first of its batches is not kept waiting. One batch may be far
/// larger: sled frees no space in the middle of one, and what it frees at the end is reused after our sync.
const GROUP_BYTES: usize = 128 * 1024;

/// Every record in a store, by key. The empty key, and those that start with 0xFF, are the store's own.
pub type Contents = BTreeMap<Vec<u8>, Vec<u8>>;

/// Writes that reach the disk together or not at all.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    writes: BTreeMap<Vec<u8>, Option<Vec<u8>>>,
    bytes: usize,
}

impl Batch {
    /// Sets a record.
    pub fn put(&mut self, key: Vec<u8>, value: Vec<u8>) {
        self.bytes += key.len() + value.len();
        self.writes.insert(key, Some(value));
    }

    /// Removes a record.
    pub fn delete(&mut self, key: Vec<u8>) {
        self.bytes += key.len();
        self.writes.insert(key, None);
    }

    /// Whether there is nothing to write.
    pub fn is_empty(&self) -> bool {
        self.writes.is_empty()
    }

    /// Whether further writes should go in another batch.
    pub fn is_full(&self) -> bool {
        self.bytes >= GROUP_BYTES
    }

    /// Applies the writes to records in memory, as a store would to those on disk.
    pub fn apply_to(self, contents: &mut Contents) {
        apply(self.into_writes(), contents);
    }

    /// Full batches that together set all these records. There is at least one.
    pub fn all_of(contents: Contents) -> impl Iterator<Item = Self> {
        let (mut records, mut is_first) = (contents.into_iter().peekable(), true);
        iter::from_fn(move || {
            let mut batch = Self::default();
            while let Some((key, value)) = records.next_if(|_| !batch.is_full()) {
                batch.put(key, value);
            }
            (mem::take(&mut is_first) || !batch.is_empty()).then_some(batch)
        })
    }

    /// Adds writes that come after these.
    pub fn absorb(&mut self, later: Self) {
        self.bytes += later.bytes;
        self.writes.extend(later.writes);
    }

    /// The last write to each key. One with no value removes its record.
    pub(crate) fn writes(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        self.writes.iter().map(|(key, value)| (&key[..], value.as_deref()))
    }

    pub(crate) fn into_writes(self) -> impl Iterator<Item = (Vec<u8>, Option<Vec<u8>>)> {
        self.writes.into_iter()
    }

    /// The size of those writes.
    pub(crate) fn size(&self) -> u64 {
        self.writes().map(|(key, value)| (key.len() + value.map_or(0, <[u8]>::len)) as u64).sum()
    }
}

pub(crate) fn apply(writes: impl Iterator<Item = (Vec<u8>, Option<Vec<u8>>)>, contents: &mut Contents) {
    for (key, value) in writes {
        match value {
            Some(value) => contents.insert(key, value),
            None => contents.remove(&key),
        };
    }
}
