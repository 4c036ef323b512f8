//! How records lie in etcd.
//!
//! etcd takes 128 changes and 1.5 MiB at a time, and a batch must be whole at any size. So no record has a key of
//! its own. Each batch is cut into *pieces*, which are added to the *log* at consecutive *positions*, and it counts
//! once its last piece is there. From time to time all the records are written out as a new *base*, in
//! pieces of the same kind. The *head* says which base is whole, and the log before that is deleted.

use prost::Message;

use crate::Batch;

pub const HEAD: &str = "head";
pub const BASES: &str = "base/";
pub const LOG: &str = "log/";
const PIECE_BYTES: usize = 256 * 1024;
/// What a key costs etcd, and a reader, in the terms of its value's bytes.
const KEY_WEIGHT: u64 = 512;

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Head {
    /// Where the log goes on from the base.
    #[prost(uint64, tag = "1")]
    pub position: u64,
    #[prost(uint64, tag = "2")]
    pub pieces: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Piece {
    /// A reader drops the pieces before it, if their writer died before their last.
    #[prost(bool, tag = "1")]
    pub is_first: bool,
    #[prost(bool, tag = "2")]
    pub is_last: bool,
    /// That of the store from here on, if it is given.
    #[prost(string, optional, tag = "3")]
    pub format: Option<String>,
    /// Joined, they are [`Writes`].
    #[prost(bytes, tag = "4")]
    pub data: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
struct Writes {
    #[prost(message, repeated, tag = "1")]
    writes: Vec<Write>,
}

#[derive(Clone, PartialEq, Message)]
struct Write {
    #[prost(bytes, tag = "1")]
    key: Vec<u8>,
    /// Absent to remove the record.
    #[prost(bytes, optional, tag = "2")]
    value: Option<Vec<u8>>,
}

pub fn log_key(position: u64) -> String {
    format!("{LOG}{position:016x}")
}

pub fn base_key(position: u64, piece: u64) -> String {
    format!("{BASES}{position:016x}/{piece:08x}")
}

pub fn weight(value: &[u8]) -> u64 {
    value.len() as u64 + KEY_WEIGHT
}

/// The values of a batch's pieces. There is at least one.
pub fn cut(batch: Batch, format: Option<&str>) -> impl Iterator<Item = Vec<u8>> {
    let writes = batch.into_writes().map(|(key, value)| Write { key, value }).collect();
    let data = Writes { writes }.encode_to_vec();
    let count = data.len().div_ceil(PIECE_BYTES).max(1);
    (0..count).map(move |index| {
        let data = data.chunks(PIECE_BYTES).nth(index).unwrap_or_default().to_vec();
        let format = format.map(str::to_owned);
        Piece { is_first: index == 0, is_last: index + 1 == count, format, data }.encode_to_vec()
    })
}

/// The writes in a batch's data.
pub fn writes(data: &[u8]) -> Result<impl Iterator<Item = (Vec<u8>, Option<Vec<u8>>)>, prost::DecodeError> {
    Ok(Writes::decode(data)?.writes.into_iter().map(|Write { key, value }| (key, value)))
}
