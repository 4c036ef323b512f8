//! What a backup holds between its first line and its checksum: entries, each after its length in four
//! bytes. The header comes first, then every record, and then each package, followed by its pieces.
//!
//! Records are as the core writes them, and owe nothing to the store that they were read from.

use std::io::{self, BufRead, Read};

use prost::{Message, Oneof, bytes::Bytes};

/// The first line. Raise the number when an earlier release would misread a backup, and go on reading the old.
pub const FORMAT: &str = "heddle-backup 1";

#[derive(Clone, PartialEq, Oneof)]
pub enum Entry {
    #[prost(message, tag = "1")]
    Header(Header),
    #[prost(message, tag = "2")]
    Record(Record),
    #[prost(message, tag = "3")]
    Package(Package),
    #[prost(bytes = "bytes", tag = "4")]
    Piece(Bytes),
}

#[derive(Clone, PartialEq, Message)]
pub struct Header {
    /// The format of the records.
    #[prost(string, tag = "1")]
    pub records: String,
    /// Microseconds since 1970.
    #[prost(uint64, tag = "2")]
    pub taken_at: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Record {
    #[prost(bytes, tag = "1")]
    pub key: Vec<u8>,
    #[prost(bytes, tag = "2")]
    pub value: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Package {
    #[prost(string, tag = "1")]
    pub user: String,
}

#[derive(Message)]
struct Frame {
    #[prost(oneof = "Entry", tags = "1, 2, 3, 4")]
    entry: Option<Entry>,
}

impl Entry {
    pub fn append_to(self, buffer: &mut Vec<u8>) {
        buffer.extend((self.encoded_len() as u32).to_be_bytes());
        self.encode(buffer);
    }

    /// None at the end.
    pub fn read(content: &mut impl BufRead) -> io::Result<Option<Self>> {
        if content.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let (mut length, mut frame) = ([0; 4], Vec::new());
        content.read_exact(&mut length)?;
        content.take(u32::from_be_bytes(length).into()).read_to_end(&mut frame)?;
        let entry = Frame::decode(Bytes::from(frame))?.entry;
        entry.map(Some).ok_or_else(|| io::Error::other("it has an entry of an unknown kind"))
    }
}
