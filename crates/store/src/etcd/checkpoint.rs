//! Writing a new base. Until its last step, which is one transaction, the store is as it was.

use std::{
    mem,
    time::{SystemTime, UNIX_EPOCH},
};

use prost::Message;

use super::{
    Etcd, Replica, Term,
    client::starting_with,
    layout::{self, BASES, HEAD, Head, LOG, base_key, log_key},
    wire::{Compare, RequestOp},
};
use crate::{Batch, Contents, Error};

const LEAP: u64 = 1 << 32;

/// The records as of a position, and what they take the place of.
struct Base {
    contents: Contents,
    format: &'static str,
    position: u64,
    /// Every key of the log before this one.
    log_end: Vec<u8>,
    head_revision: i64,
}

impl Etcd {
    /// Makes these the store's only records, whatever it had. No [`Store`](crate::Store) may be open on it.
    pub async fn replace(&self, term: &Term, contents: Contents, format: &'static str) -> Result<(), Error> {
        // Nobody commits once a microsecond, so by the clock or by the leap this is past any that has been seen.
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as u64;
        let position = now.max(self.furthest_position().saturating_add(LEAP));
        let head_revision = self.0.get(self.key(HEAD), 0).await?.0.map_or(0, |head| head.mod_revision);
        let log_end = starting_with(self.key(LOG)).end;
        Base { contents, format, position, log_end, head_revision }.write(self, term).await.map(drop)
    }
}

/// Folds the log into the base, while commits go on. Returns the new base's weight.
pub async fn fold_log(mut replica: Replica, term: Term) -> Result<u64, Error> {
    replica.catch_up().await?;
    let Replica { etcd, format, read, .. } = &mut replica;
    let base = Base {
        contents: mem::take(&mut read.contents),
        format,
        position: read.settled,
        log_end: etcd.key(&log_key(read.settled)),
        head_revision: read.head_revision,
    };
    if read.settled == read.base_position {
        return Ok(read.base_weight);
    }
    // Folds that were cut short would otherwise keep their room until one succeeds.
    let abandoned = etcd.key(&base_key(read.base_position + 1, 0))..etcd.key(&base_key(base.position, 0));
    etcd.write(&term, Some(base.condition(etcd)), vec![RequestOp::delete(abandoned)]).await?;
    base.write(etcd, &term).await
}

impl Base {
    /// Without it, a copy of a request that came late could delete a later base, or put back an earlier head.
    fn condition(&self, etcd: &Etcd) -> Compare {
        Compare::modified_at(etcd.key(HEAD), self.head_revision)
    }

    async fn write(self, etcd: &Etcd, term: &Term) -> Result<u64, Error> {
        let unchanged = self.condition(etcd);
        let (mut head, mut weight) = (Head { position: self.position, pieces: 0 }, 0);
        for batch in Batch::all_of(self.contents) {
            for piece in layout::cut(batch, Some(self.format)) {
                weight += layout::weight(&piece);
                let key = etcd.key(&base_key(head.position, head.pieces));
                etcd.write(term, None, vec![RequestOp::put(key, piece, 0)]).await?;
                head.pieces += 1;
            }
        }
        let switch = vec![
            RequestOp::put(etcd.key(HEAD), head.encode_to_vec(), 0),
            RequestOp::delete(etcd.key(BASES)..etcd.key(&base_key(head.position, 0))),
            RequestOp::delete(etcd.key(LOG)..self.log_end),
        ];
        // If it has changed, that may have been done by another copy.
        let is_done = etcd.write(term, Some(unchanged), switch).await?
            || etcd.0.get(etcd.key(HEAD), 0).await?.0.is_some_and(|it| it.value == head.encode_to_vec());
        if is_done { Ok(weight) } else { Err(Error::EtcdMovedOn("the store has changed meanwhile".into())) }
    }
}
