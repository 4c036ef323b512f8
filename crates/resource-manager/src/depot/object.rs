//! How an object is laid out in keys: `STEM.MICROSECONDS.START-END-of-SIZE` for each piece.

use std::{collections::BTreeMap, ops::Range};

use heddle_protocol::Time;

/// Ends the key of a piece that is still being written to a folder.
pub const UNFINISHED: char = '~';
/// No piece is longer, so a stray key cannot use up the memory.
pub const PIECE_LIMIT: u64 = 8 << 20;

/// One stored copy of a file, or what there is of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Object {
    /// What it is a copy of.
    pub stem: String,
    pub begun_at: Time,
    pub size: u64,
    /// In order.
    pieces: Vec<Range<u64>>,
    unfinished: Vec<Range<u64>>,
}

impl Object {
    pub fn plan(stem: &str, begun_at: Time, size: u64, piece_size: usize) -> Self {
        let starts = (0..size.max(1)).step_by(piece_size);
        let pieces = starts.map(|start| start..size.min(start + piece_size as u64)).collect();
        Self { stem: stem.to_owned(), begun_at, size, pieces, unfinished: Vec::new() }
    }

    /// Sorts keys into objects, by stem and then by age. A key of any other form is not ours, and is left out.
    pub fn gather(keys: Vec<String>) -> Vec<Self> {
        let mut objects = BTreeMap::<_, Self>::new();
        for key in &keys {
            let finished = key.strip_suffix(UNFINISHED).unwrap_or(key);
            let Some((object, piece)) = Self::parse(finished) else { continue };
            let object = objects.entry((object.stem.clone(), object.begun_at, object.size)).or_insert(object);
            if finished == key { object.pieces.push(piece) } else { object.unfinished.push(piece) }
        }
        objects.values_mut().for_each(|object| object.pieces.sort_by_key(|piece| piece.start));
        objects.into_values().collect()
    }

    /// No other object has it, or one that starts with it.
    pub fn name(&self) -> String {
        format!("{}.{}.", self.stem, self.begun_at.0)
    }

    pub fn is_whole(&self) -> bool {
        let end = self.pieces.iter().try_fold(0, |end, piece| (piece.start == end).then_some(piece.end));
        !self.pieces.is_empty() && end == Some(self.size)
    }

    /// Each with its key.
    pub fn pieces(&self) -> Vec<(String, Range<u64>)> {
        self.pieces.iter().map(|piece| (self.key(piece), piece.clone())).collect()
    }

    /// All that it has, finished or not.
    pub fn keys(&self) -> Vec<String> {
        let unfinished = self.unfinished.iter().map(|piece| format!("{}{UNFINISHED}", self.key(piece)));
        self.pieces.iter().map(|piece| self.key(piece)).chain(unfinished).collect()
    }

    fn key(&self, piece: &Range<u64>) -> String {
        format!("{}{}-{}-of-{}", self.name(), piece.start, piece.end, self.size)
    }

    fn parse(key: &str) -> Option<(Self, Range<u64>)> {
        let (name, extent) = key.rsplit_once('.')?;
        let ((stem, begun_at), (piece, size)) = (name.rsplit_once('.')?, extent.split_once("-of-")?);
        let (start, end) = piece.split_once('-')?;
        let [begun_at, start, end, size] = [begun_at, start, end, size].map(|it| it.parse::<u64>().ok());
        let (piece, pieces, unfinished) = (start?..end?, Vec::new(), Vec::new());
        let object =
            Self { stem: stem.to_owned(), begun_at: Time(begun_at?), size: size?, pieces, unfinished };
        (piece.end.checked_sub(piece.start)? <= PIECE_LIMIT && object.key(&piece) == key)
            .then_some((object, piece))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_is_whole_only_with_every_byte() {
        for (name, keys, expected) in [
            ("in any order", &["a.b.7.10-12-of-12", "a.b.7.0-5-of-12", "a.b.7.5-10-of-12"][..], &[true][..]),
            ("empty", &["a.7.0-0-of-0"], &[true]),
            ("no head", &["a.7.5-10-of-10"], &[false]),
            ("no middle", &["a.7.0-5-of-12", "a.7.10-12-of-12"], &[false]),
            ("no tail", &["a.7.0-5-of-10"], &[false]),
            ("still being written", &["a.7.0-5-of-10", "a.7.5-10-of-10~", "b.7.0-0-of-0~"], &[false, false]),
            ("two tries do not mix", &["a.7.0-5-of-10", "a.8.5-10-of-10"], &[false, false]),
            ("oldest first", &["a.10.0-5-of-5", "a.9.0-4-of-5"], &[false, true]),
            ("not ours", &["notes.txt", "a.7.5-0-of-5", "a.07.0-5-of-5", "a.7.0-99999999-of-99999999"], &[]),
        ] {
            let objects = Object::gather(keys.iter().map(ToString::to_string).collect());
            assert_eq!(Vec::from_iter(objects.iter().map(Object::is_whole)), expected, "{name}");
        }
    }

    #[test]
    fn what_is_planned_is_what_is_found() {
        for size in [0, 1, 4, 5, 6, 50, 51] {
            let planned = Object::plan("packages/a.b/c", Time(7), size, 5);
            assert!(planned.is_whole());
            assert_eq!(Object::gather(planned.keys()), [planned]);
        }
    }
}
