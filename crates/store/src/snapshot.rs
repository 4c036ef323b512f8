//! A copy of a store that is being written to.
//!
//! sled has no snapshots, and reading a large store in one go would keep commits waiting. So it is
//! read a slice at a time, between commits. What those commits wrote is noted, and put over what
//! was read. The result is the store exactly as the last of them left it.

use std::{
    io,
    sync::{Arc, Weak},
};

use tokio::sync::oneshot;

use crate::{
    Batch, Contents, Durable, Error, engine,
    layout::{Reading, Scan},
    queue::{Queue, Request},
};

/// How many of sled's values are read before the next commit gets its turn.
const SLICE: usize = 256;

pub type Reply = oneshot::Sender<io::Result<Contents>>;

/// Takes snapshots of a store. It does not keep the store open.
#[derive(Clone, Debug)]
pub struct Snapshots {
    pub(crate) queue: Weak<Queue>,
    pub(crate) durable: Durable,
}

impl Snapshots {
    /// Every record, as of one commit, which is no earlier than the last batch that has been queued.
    pub async fn take(&self) -> Result<Contents, Error> {
        self.durable.trouble().map_or(Ok(()), Err)?;
        let ((reply, answer), mut durable) = (oneshot::channel(), self.durable.clone());
        self.queue.upgrade().ok_or(Error::Closed)?.push(Request::Snapshot(reply));
        tokio::select! {
            biased;
            read = answer => {
                let read = read.unwrap_or_else(|_| Err(io::Error::other("it was closed meanwhile")));
                read.map_err(|cause| Error::Read(Arc::new(cause)))
            }
            trouble = durable.troubled() => Err(trouble),
        }
    }
}

/// A snapshot that the store's thread is working on.
pub struct Copying {
    scan: Scan,
    written_since: Batch,
    reply: Reply,
}

impl Copying {
    pub fn new(scan: Scan, reply: Reply) -> Self {
        Self { scan, written_since: Batch::default(), reply }
    }

    /// Must be told of every commit.
    pub fn note(&mut self, group: &Batch) {
        self.written_since.absorb(group.clone());
    }

    /// Reads one slice. Gives itself back if there is more to read, and someone to read it for.
    pub fn advance(mut self) -> Option<Self> {
        let result = match self.scan.read(SLICE) {
            Ok(None) => return Some(self).filter(|copying| !copying.reply.is_closed()),
            Ok(Some(Reading { mut contents, .. })) => {
                self.written_since.apply_to(&mut contents);
                Ok(contents)
            }
            Err(error) => Err(engine::cause(error)),
        };
        self.reply.send(result).ok();
        None
    }
}
