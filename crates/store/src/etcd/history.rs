//! Has etcd forget old revisions. By default it never does, and so would fill up however little is stored.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{Etcd, Term};
use crate::Error;

/// History is kept for this long, for the sake of etcd's other users, unless we write this much sooner.
const KEPT_FOR: Duration = Duration::from_mins(5);
const KEPT_BYTES: u64 = 32 << 20;
const LOOK_INTERVAL: Duration = Duration::from_secs(1);

/// Runs until the term ends. It began at `revision`.
pub async fn keep_compacting(etcd: Etcd, term: Term, mut revision: i64) {
    let compacting = async {
        let mut has_warned = false;
        loop {
            let (since, bytes) = (Instant::now(), term.bytes_written());
            while term.bytes_written() - bytes < if since.elapsed() < KEPT_FOR { KEPT_BYTES } else { 1 } {
                sleep(LOOK_INTERVAL).await;
            }
            if let Err(refusal @ Error::EtcdRefuses(_)) = etcd.0.compact(revision).await
                && !std::mem::replace(&mut has_warned, true)
            {
                tracing::warn!(%refusal, "cannot compact etcd; it will fill up unless it has --auto-compaction-retention");
            }
            revision = etcd.0.get(etcd.key(""), 0).await.map_or(revision, |(_, latest)| latest);
        }
    };
    tokio::select! {
        () = compacting => {}
        _ = term.ended() => {}
    }
}
