//! What a state folder is sent as. Each `StateChunk` holds one [`Chunk`].
//!
//! An entry is named only within its folder, so none can lead anywhere else, and a tree may be deeper
//! than any path. Add fields freely; a new kind of piece fails a copy to an older node.

use std::io::{self, ErrorKind};

use prost::{Message, Oneof, bytes::Bytes};

/// The most that a chunk holds, so that many small files on a slow disk are not taken for silence.
pub const CHUNK_PIECES: usize = 256;

#[derive(Clone, PartialEq, Message)]
pub struct Chunk {
    #[prost(message, repeated, tag = "1")]
    pub pieces: Vec<Piece>,
}

/// A chunk whose pieces take no memory.
#[derive(Message)]
struct Outline {
    #[prost(message, repeated, tag = "1")]
    pieces: Vec<()>,
}

impl Chunk {
    pub fn parse(bytes: Bytes) -> Option<Self> {
        Outline::decode(&*bytes).ok().filter(|outline| outline.pieces.len() <= CHUNK_PIECES)?;
        Self::decode(bytes).ok()
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct Piece {
    #[prost(oneof = "Kind", tags = "1, 2, 3, 4, 5, 6, 7")]
    pub kind: Option<Kind>,
}

#[derive(Clone, PartialEq, Oneof)]
pub enum Kind {
    /// Later entries are in it, until it is left.
    #[prost(message, tag = "1")]
    Folder(Entry),
    /// Leaving the top folder ends the whole. Without that, the stream was cut short.
    #[prost(message, tag = "2")]
    Leave(()),
    /// Its extents follow. The rest of it is holes.
    #[prost(message, tag = "3")]
    File(Entry),
    #[prost(message, tag = "4")]
    Extent(Extent),
    #[prost(message, tag = "5")]
    Symlink(Entry),
    /// Another name for the earlier file that has the same `shared` number.
    #[prost(message, tag = "6")]
    HardLink(Entry),
    #[prost(message, tag = "7")]
    Pipe(Entry),
}

#[derive(Clone, PartialEq, Message)]
pub struct Entry {
    #[prost(bytes, tag = "1")]
    pub name: Vec<u8>,
    #[prost(uint32, tag = "2")]
    pub mode: u32,
    /// When it was modified, since 1970.
    #[prost(int64, tag = "3")]
    pub seconds: i64,
    #[prost(uint32, tag = "4")]
    pub nanoseconds: u32,
    #[prost(uint64, tag = "5")]
    pub length: u64,
    /// Of a symlink.
    #[prost(bytes, tag = "6")]
    pub target: Vec<u8>,
    /// Numbers the files that have several names, from 1.
    #[prost(uint64, tag = "7")]
    pub shared: u64,
    /// Of a file or a folder, as `attributes` encodes them.
    #[prost(bytes, tag = "8")]
    pub attributes: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Extent {
    #[prost(uint64, tag = "1")]
    pub offset: u64,
    #[prost(bytes = "bytes", tag = "2")]
    pub data: Bytes,
}

pub fn damaged() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "what was sent is not a state folder")
}
