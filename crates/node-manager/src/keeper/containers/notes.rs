//! The notes of containers' labels. Equal ones are kept once.

use std::{collections::HashSet, rc::Rc};

use prost::bytes::Bytes;

#[derive(Default)]
pub struct Notes(HashSet<Rc<[u8]>>);

impl Notes {
    pub fn share(&mut self, notes: Vec<Bytes>) -> Vec<Rc<[u8]>> {
        let share = |note: Bytes| {
            self.0.get(&*note).cloned().unwrap_or_else(|| {
                let note = Rc::<[u8]>::from(&*note);
                self.0.insert(note.clone());
                note
            })
        };
        notes.into_iter().map(share).collect()
    }

    pub fn unshare(&mut self, notes: Vec<Rc<[u8]>>) {
        // The set has one, and this is the other.
        notes
            .into_iter()
            .filter(|note| Rc::strong_count(note) == 2)
            .for_each(|note| _ = self.0.remove(&note));
    }

    pub fn all(&self) -> Vec<Vec<u8>> {
        self.0.iter().map(|note| note.to_vec()).collect()
    }
}
