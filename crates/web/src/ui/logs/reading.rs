//! Turns a log's pieces into text and notes, with nothing twice and no gap unremarked, however often it is reopened.

use std::str::FromStr;

use heddle_client::{LogPiece, Size};
use heddle_protocol::ContainerId;
use serde::Serialize;

use super::text::Cleaner;

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Item {
    Text(String),
    Note(String),
}

/// A container, and an offset in its log. As text, they have a dot between them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place(u64, u64);

/// What matters here of a [`LogPiece`].
pub struct Piece<'a> {
    at: Place,
    dropped: u64,
    rewound: bool,
    data: &'a [u8],
}

pub struct Reading {
    /// The end of what has been shown.
    shown: Option<Place>,
    cleaner: Cleaner,
}

impl Reading {
    pub fn after(shown: Option<Place>) -> Self {
        Self { shown, cleaner: Cleaner::default() }
    }

    pub fn place(&self) -> Option<String> {
        self.shown.map(|Place(container, offset)| format!("{container}.{offset}"))
    }

    pub fn is_empty(&self) -> bool {
        self.shown.is_none()
    }

    pub fn take(
        &mut self,
        Piece { at: Place(container, offset), dropped, rewound, data }: Piece,
    ) -> Vec<Item> {
        let end = offset + data.len() as u64;
        let (mut notes, mut from) = (Vec::new(), 0);
        match self.shown {
            Some(Place(shown, _)) if shown == container && rewound => {
                notes.push("The task emptied its log here.".into())
            }
            Some(Place(shown, until)) if shown == container && end <= until => return Vec::new(),
            Some(Place(shown, until)) if shown == container => from = until,
            // The last words of an earlier run can come after the first of the next, from another node.
            Some(Place(shown, _)) if shown > container => {
                let late = Item::Note(format!(
                    "From the earlier run {}: {}",
                    ContainerId(container),
                    Cleaner::default().clean(data)
                ));
                return Vec::from_iter((!data.is_empty()).then_some(late));
            }
            _ if end == 0 => return Vec::new(),
            Some(_) => notes.push(format!("A new run starts here, in container {}.", ContainerId(container))),
            None => {}
        }
        match offset.saturating_sub(from) {
            0 => {}
            gap if dropped > 0 => {
                notes.push(format!("{} were dropped here, to keep within the log limits.", Size(gap)))
            }
            gap => notes.push(format!("{} are not shown here. Download the log to read them.", Size(gap))),
        }
        if !notes.is_empty() {
            self.cleaner = Cleaner::default();
        }
        self.shown = Some(Place(container, end));
        let text = self.cleaner.clean(&data[from.saturating_sub(offset) as usize..]);
        notes.into_iter().map(Item::Note).chain((!text.is_empty()).then_some(Item::Text(text))).collect()
    }
}

impl Item {
    pub fn bytes(&self) -> usize {
        let (Self::Text(text) | Self::Note(text)) = self;
        text.len()
    }
}

impl FromStr for Place {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (container, offset) = text.split_once('.').ok_or(())?;
        Ok(Self(container.parse().map_err(drop)?, offset.parse().map_err(drop)?))
    }
}

impl<'a> From<&'a LogPiece> for Piece<'a> {
    fn from(piece: &'a LogPiece) -> Self {
        Self {
            at: Place(piece.container, piece.offset),
            dropped: piece.dropped,
            rewound: piece.rewound,
            data: &piece.data,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_byte_is_shown_once_and_each_gap_is_noted() {
        let piece = |container, offset, data: &'static str| Piece {
            at: Place(container, offset),
            dropped: 0,
            rewound: false,
            data: data.as_bytes(),
        };
        let mut reading = Reading::after("1.2".parse().ok());
        for (piece, expected) in [
            (piece(1, 0, "a"), ""),
            (piece(1, 1, "bcd"), "cd"),
            (piece(1, 9, "e"), "[5B are not shown]e"),
            (Piece { dropped: 2, ..piece(1, 12, "f") }, "[2B were dropped ]f"),
            (Piece { rewound: true, ..piece(1, 0, "") }, "[The task emptied]"),
            (piece(1, 0, "g"), "g"),
            (piece(2, 0, "h"), "[A new run starts]h"),
            (piece(1, 1, ""), ""),
            (piece(1, 1, "late"), "[From the earlier]"),
            (piece(2, 1, "i"), "i"),
        ] {
            let shown = reading.take(piece).into_iter().map(|item| match item {
                Item::Text(text) => text,
                Item::Note(note) => format!("[{note:.16}]"),
            });
            assert_eq!(String::from_iter(shown), expected);
        }
        assert_eq!(reading.place().as_deref(), Some("2.2"));
    }
}
