//! Adds groups of batches to the log, in order, and keeps each until it is there or the term has ended.

use std::{io, mem, sync::Arc, time::Duration};

use tokio::{
    runtime,
    sync::watch,
    task::JoinSet,
    time::{Instant, sleep},
};

use super::{
    Replica, Term, checkpoint,
    layout::{self, log_key},
    wire::RequestOp,
};
use crate::{
    Batch, Contents, Durable, Error, Progress, Store, progress,
    queue::{Queue, Request},
    writer::{RETRY_PAUSE, STALL_SECONDS},
};

/// The log is folded when it outweighs the base, so that no record is copied more often than it is written.
const LEAST_TO_FOLD: u64 = 2 << 20;
const RESEND_PAUSE: Duration = Duration::from_millis(50);

struct Writer {
    /// It has no records, and makes those that do.
    blank: Replica,
    term: Term,
    queue: Arc<Queue>,
    progress: watch::Sender<Progress>,
    /// Where long work is done, away from the connections' thread.
    owner: runtime::Handle,
    next: u64,
    /// Until the first batch has said it.
    format: Option<&'static str>,
    base_weight: u64,
    log_weight: u64,
    folding: JoinSet<Result<u64, Error>>,
}

impl Replica {
    /// Gives the store and its records, and starts again from nothing. It must have caught up since `term` began.
    pub fn open(&mut self, term: Term) -> (Store, Contents) {
        let read = mem::take(&mut self.read);
        let (queue, (progress, durable)) = (Arc::<Queue>::default(), watch::channel(Progress::default()));
        let writer = Writer {
            blank: self.blank(),
            term: term.clone(),
            queue: queue.clone(),
            progress,
            owner: runtime::Handle::current(),
            next: read.next,
            format: Some(self.format),
            base_weight: read.base_weight,
            log_weight: read.log_weight,
            folding: JoinSet::new(),
        };
        self.etcd.0.runtime.spawn(writer.run());
        (Store { queue, durable: Durable(durable), term: Some(term) }, read.contents)
    }
}

impl Writer {
    async fn run(mut self) {
        let term = self.term.clone();
        let why = tokio::select! {
            served = self.serve() => served.err(),
            why = term.ended() => Some(why),
        };
        self.queue.close();
        self.progress.send_modify(|progress| progress.trouble = why);
    }

    /// Runs until the queue is closed, and is either empty or cannot be written.
    async fn serve(&mut self) -> Result<(), Error> {
        while let Some(request) = self.queue.next().await {
            match request {
                Request::Write(number, group) => {
                    self.append(group).await?;
                    progress::report_commit(&self.progress, number);
                    self.fold_if_due();
                }
                Request::Snapshot(reply) => {
                    let mut replica = self.blank.blank();
                    self.owner.spawn(async move {
                        let read = replica.catch_up().await.map_err(io::Error::other);
                        drop(reply.send(read.map(|()| replica.read.contents)));
                    });
                }
            }
        }
        Ok(())
    }

    async fn append(&mut self, group: Batch) -> Result<(), Error> {
        let etcd = &self.blank.etcd;
        for piece in layout::cut(group, self.format.take()) {
            self.log_weight += layout::weight(&piece);
            let (put, began) = (RequestOp::put(etcd.key(&log_key(self.next)), piece, 0), Instant::now());
            // A try that failed may have got through, or may yet. It is the same piece, so that does no harm.
            while let Err(trouble) = etcd.write(&self.term, None, vec![put.clone()]).await {
                match trouble {
                    _ if !trouble.may_pass() || self.queue.is_closed() => return Err(trouble),
                    // Either it is soon back or the term ends, and then a successor takes the request.
                    Error::EtcdAway { .. } if began.elapsed().as_secs() < STALL_SECONDS => {
                        sleep(RESEND_PAUSE).await
                    }
                    _ => {
                        progress::report_trouble(&self.progress, &trouble);
                        sleep(RETRY_PAUSE).await;
                    }
                }
            }
            self.next += 1;
        }
        etcd.note_position(self.next);
        Ok(())
    }

    fn fold_if_due(&mut self) {
        match self.folding.try_join_next() {
            Some(Ok(Ok(weight))) => self.base_weight = weight,
            // Whatever we added to it could never be read.
            Some(Ok(Err(damage @ Error::EtcdDamaged { .. }))) => {
                self.term.end(Error::NotLeading(damage.to_string()))
            }
            Some(Ok(Err(error))) => {
                tracing::warn!(%error, "cannot shorten the log in etcd; will try again later")
            }
            Some(Err(_)) | None => {}
        }
        if self.folding.is_empty() && self.log_weight > self.base_weight.max(LEAST_TO_FOLD) {
            self.log_weight = 0;
            self.folding.spawn_on(checkpoint::fold_log(self.blank.blank(), self.term.clone()), &self.owner);
        }
    }
}
