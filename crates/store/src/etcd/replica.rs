//! A copy of the records in memory. A standby keeps one up, so that it has little to read when it comes to lead.

use std::mem;

use prost::Message;

use super::{
    Etcd,
    client::starting_with,
    layout::{self, HEAD, Head, LOG, Piece, base_key, log_key},
    wire::{KeyValue, RangeRequest},
};
use crate::{Contents, Error, batch};

/// How many pieces are read at a time. Those of a base are all large, and any may be. A page that is slow to come
/// is asked of other members too, and is then slower still.
const BASE_PAGE: i64 = 16;
const LOG_PAGE: i64 = 64;

/// The records in etcd, as of one commit.
pub struct Replica {
    pub(super) etcd: Etcd,
    pub(super) format: &'static str,
    earlier_formats: &'static [&'static str],
    pub(super) read: Reading,
}

#[derive(Default)]
pub(super) struct Reading {
    pub contents: Contents,
    /// The position after the last piece, and after the last that ended a batch.
    pub next: u64,
    pub settled: u64,
    /// The data of the pieces between those.
    unfinished: Vec<u8>,
    /// The revision of the head that was gone by. Zero if there is none.
    pub head_revision: i64,
    pub base_position: u64,
    pub base_weight: u64,
    pub log_weight: u64,
    /// The last key that was read, and its `create_revision`. While that is there, the log goes on from it.
    anchor: Option<(Vec<u8>, i64)>,
}

impl Etcd {
    /// An empty copy. It will refuse a store that has neither `format` nor one of the `earlier` ones.
    pub fn replica(&self, format: &'static str, earlier: &'static [&'static str]) -> Replica {
        Replica { etcd: self.clone(), format, earlier_formats: earlier, read: Reading::default() }
    }
}

impl Replica {
    /// The records so far.
    pub fn contents(&self) -> &Contents {
        &self.read.contents
    }

    /// How far the store had got. It only grows.
    pub fn position(&self) -> u64 {
        self.read.next
    }

    /// Reads all that had been committed when it was called.
    pub async fn catch_up(&mut self) -> Result<(), Error> {
        let etcd = self.etcd.clone();
        let (head, revision) = etcd.0.get(etcd.key(HEAD), 0).await?;
        let head_revision = head.as_ref().map_or(0, |head| head.mod_revision);
        let head = Head::decode(&*head.unwrap_or_default().value).map_err(|cause| self.damaged(cause))?;
        let can_go_on = match self.read.anchor.clone() {
            Some((key, created)) if head_revision == self.read.head_revision => {
                etcd.0.get(key, revision).await?.0.is_some_and(|found| found.create_revision == created)
            }
            _ => false,
        };
        if !can_go_on {
            self.read = Reading { head_revision, base_position: head.position, ..Reading::default() };
            self.read_base(head, revision).await?;
        }
        let rest = etcd.key(&log_key(self.read.next))..starting_with(etcd.key(LOG)).end;
        let take = |found: KeyValue| {
            self.expect(&found, &log_key(self.read.next))?;
            let is_last = self.add(&found)?;
            let read = &mut self.read;
            (read.next, read.log_weight) = (read.next + 1, read.log_weight + layout::weight(&found.value));
            read.settled = if is_last { read.next } else { read.settled };
            read.anchor = Some((found.key, found.create_revision));
            Ok(())
        };
        etcd.0.scan(RangeRequest::over(rest, LOG_PAGE, revision), take).await?;
        etcd.note_position(self.read.next);
        Ok(())
    }

    /// Another, which has read nothing.
    pub(super) fn blank(&self) -> Self {
        self.etcd.replica(self.format, self.earlier_formats)
    }

    async fn read_base(&mut self, head: Head, revision: i64) -> Result<(), Error> {
        let (etcd, key) = (self.etcd.clone(), |piece| base_key(head.position, piece));
        let (mut pieces, mut anchor) = (0, None);
        let take = |found: KeyValue| {
            self.expect(&found, &key(pieces))?;
            self.add(&found)?;
            self.read.base_weight += layout::weight(&found.value);
            (pieces, anchor) = (pieces + 1, Some((found.key, found.create_revision)));
            Ok(())
        };
        let keys = etcd.key(&key(0))..etcd.key(&key(head.pieces));
        etcd.0.scan(RangeRequest::over(keys, BASE_PAGE, revision), take).await?;
        if pieces != head.pieces {
            return Err(self.missing(&key(pieces)));
        }
        (self.read.next, self.read.settled, self.read.anchor) = (head.position, head.position, anchor);
        Ok(())
    }

    /// Says whether the piece ends a batch.
    fn add(&mut self, found: &KeyValue) -> Result<bool, Error> {
        let etcd = &self.etcd;
        let unreadable = |cause| damaged(etcd, format!("`{}` is {cause}", found.key.escape_ascii()));
        let Piece { is_first, is_last, format, data } = Piece::decode(&*found.value).map_err(unreadable)?;
        if let Some(found) = format.filter(|it| it != self.format && !self.earlier_formats.contains(&&**it)) {
            return Err(Error::EtcdFormat { place: etcd.to_string(), found, expected: self.format });
        }
        match is_first {
            true => self.read.unfinished = data,
            false => self.read.unfinished.extend(data),
        }
        if is_last {
            let data = mem::take(&mut self.read.unfinished);
            batch::apply(layout::writes(&data).map_err(unreadable)?, &mut self.read.contents);
        }
        Ok(is_last)
    }

    fn expect(&self, found: &KeyValue, name: &str) -> Result<(), Error> {
        if found.key == self.etcd.key(name) { Ok(()) } else { Err(self.missing(name)) }
    }

    fn missing(&self, name: &str) -> Error {
        self.damaged(format!("its key `{name}` is missing"))
    }

    fn damaged(&self, problem: impl ToString) -> Error {
        damaged(&self.etcd, problem)
    }
}

fn damaged(etcd: &Etcd, problem: impl ToString) -> Error {
    Error::EtcdDamaged { place: etcd.to_string(), problem: problem.to_string() }
}
