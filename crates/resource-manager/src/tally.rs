//! Counting things by key.

use std::{collections::BTreeMap, mem};

/// How many there are of each key. Keys of which there are none take no room.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tally<K>(BTreeMap<K, u32>);

impl<K> Default for Tally<K> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord> Tally<K> {
    /// Counts one more, and says whether it is the only one.
    pub fn add(&mut self, key: K) -> bool {
        let count = self.0.entry(key).or_default();
        *count += 1;
        *count == 1
    }

    pub fn remove(&mut self, key: &K) {
        match self.0.get_mut(key) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(self.0.remove(key)),
        }
    }

    pub fn pack(&mut self) {
        pack(&mut self.0);
    }

    pub fn of(&self, key: &K) -> u32 {
        self.0.get(key).copied().unwrap_or(0)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&K, u32)> {
        self.0.iter().map(|(key, &count)| (key, count))
    }

    pub fn keys(&self) -> impl ExactSizeIterator<Item = &K> {
        self.0.keys()
    }
}

/// A B-tree that is filled an entry at a time stays about half empty. One that is built in one go is full.
pub fn pack<T: Default + IntoIterator + FromIterator<T::Item>>(tree: &mut T) {
    *tree = mem::take(tree).into_iter().collect();
}
