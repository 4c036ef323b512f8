//! How records lie in sled's tree.
//!
//! sled puts large values in files that it never syncs, so each record is cut into small *chunks*. And sled
//! passes over damage in silence, so each commit also writes a *seal*, which sums up all the chunks.

use std::mem;

use crate::{Batch, Contents};

/// A node of sled's tree, with 16 or so values of this size, stays under its 128 KiB blob threshold.
const CHUNK_BYTES: usize = 4000;
pub const FORMAT_KEY: &[u8] = b"";
/// It has the shape of a chunk's key, so that a release from before seals gets as far as refusing the format.
const SEAL_KEY: &[u8] = b"\xFFseal\0\0\0\0";

/// What a store holds as of a commit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Seal {
    /// Counted from 1, over the store's whole life.
    pub commit: u64,
    pub sum: Sum,
}

/// Of a set of chunks. It can be kept up without reading the others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sum {
    chunks: u64,
    checksums: u64,
}

impl Sum {
    fn count(&mut self, sign: i64, key: &[u8], chunk: &[u8]) {
        let mut checksum = crc32fast::Hasher::new();
        checksum.update(key);
        checksum.update(chunk);
        self.chunks = self.chunks.wrapping_add_signed(sign);
        self.checksums = self.checksums.wrapping_add_signed(sign * i64::from(checksum.finalize()));
    }
}

impl Seal {
    /// The next commit, which makes these writes, and its seal.
    pub fn after<'a>(
        mut self,
        tree: &sled::Tree,
        batch: &'a Batch,
        format: Option<&'a str>,
    ) -> sled::Result<(sled::Batch, Self)> {
        let mut commit = sled::Batch::default();
        for (key, value) in batch.writes().chain(format.map(|name| (FORMAT_KEY, Some(name.as_bytes())))) {
            let chunk_key = |index: u32| [key, &index.to_be_bytes()].concat();
            for key in (0..).map(chunk_key) {
                let Some(old) = tree.get(&key)? else { break };
                self.sum.count(-1, &key, &old);
                commit.remove(key);
                if old.len() < CHUNK_BYTES {
                    break;
                }
            }
            // An empty record has one chunk too.
            let chunks = value
                .into_iter()
                .flat_map(|value| value.chunks(CHUNK_BYTES).chain(value.is_empty().then_some(value)));
            for (key, chunk) in (0..).map(chunk_key).zip(chunks) {
                self.sum.count(1, &key, chunk);
                commit.insert(key, chunk);
            }
        }
        self.commit += 1;
        let numbers = [self.commit, self.sum.chunks, self.sum.checksums].map(u64::to_be_bytes);
        commit.insert(SEAL_KEY, numbers.as_flattened());
        Ok((commit, self))
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let numbers = <[_; 3]>::try_from(bytes.as_chunks().0).ok()?;
        let [commit, chunks, checksums] = numbers.map(u64::from_be_bytes);
        Some(Self { commit, sum: Sum { chunks, checksums } })
    }
}

/// What was read from a tree.
#[derive(Default)]
pub struct Reading {
    pub contents: Contents,
    pub format: Option<String>,
    pub seal: Option<Seal>,
    /// Of the chunks that were in fact there.
    pub sum: Sum,
}

impl Reading {
    fn add(&mut self, key: &[u8], chunk: &[u8]) {
        if key == SEAL_KEY {
            self.seal = Seal::decode(chunk);
            return;
        }
        self.sum.count(1, key, chunk);
        match key.split_last_chunk::<4>() {
            Some((FORMAT_KEY, _)) => self.format = Some(String::from_utf8_lossy(chunk).into_owned()),
            Some((key, _)) => self.contents.entry(key.to_vec()).or_default().extend_from_slice(chunk),
            None => {}
        }
    }
}

/// Puts records together from their chunks. One that is written meanwhile may come out as any mix of old and new.
pub struct Scan {
    chunks: sled::Iter,
    reading: Reading,
}

impl Scan {
    pub fn of(tree: &sled::Tree) -> Self {
        Self { chunks: tree.iter(), reading: Reading::default() }
    }

    /// Reads up to `count` chunks. If there were no more, it gives all that it has read.
    pub fn read(&mut self, count: usize) -> sled::Result<Option<Reading>> {
        for _ in 0..count {
            let Some((key, chunk)) = self.chunks.next().transpose()? else {
                return Ok(Some(mem::take(&mut self.reading)));
            };
            self.reading.add(&key, &chunk);
        }
        Ok(None)
    }

    /// After a read has failed: what came before the damage, and what can be reached from the other end.
    pub fn remains(mut self) -> Contents {
        let tail = Vec::from_iter(self.chunks.rev().map_while(Result::ok));
        tail.iter().rev().for_each(|(key, chunk)| self.reading.add(key, chunk));
        self.reading.contents
    }
}
