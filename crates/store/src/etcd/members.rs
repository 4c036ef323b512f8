//! The addresses of the daemons that share the store. One that is down stays listed for a day.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    Etcd,
    client::starting_with,
    wire::{RangeRequest, RequestOp},
};
use crate::Error;

const MEMBERS: &str = "members/";
const LISTED_FOR: Duration = Duration::from_hours(24);
const RENEWED_AFTER: Duration = Duration::from_hours(1);
const PAGE: i64 = 100;

/// One of the daemons.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    /// Where it is reached.
    pub address: String,
    /// Whatever else it tells the others. It may be empty.
    pub details: Vec<u8>,
}

/// Keeps us on the list, and follows it.
pub struct Members {
    etcd: Etcd,
    ours: Member,
    listed_at: Option<Instant>,
    revision: i64,
}

impl Etcd {
    /// For the daemon that is `ours`.
    pub fn members(&self, ours: Member) -> Members {
        Members { etcd: self.clone(), ours, listed_at: None, revision: 0 }
    }
}

impl Members {
    /// Ours, and then the others in order.
    pub async fn list(&mut self) -> Result<Vec<Member>, Error> {
        let (prefix, mut others, mut has_ours) = (self.etcd.key(MEMBERS), Vec::new(), false);
        let all = RangeRequest::over(starting_with(prefix.clone()), PAGE, 0);
        let scan = self.etcd.0.scan(all, |member| {
            match String::from_utf8_lossy(&member.key[prefix.len()..]) {
                address if address == self.ours.address => has_ours = true,
                address => {
                    others.push(Member { address: address.into_owned(), details: member.value.to_vec() })
                }
            }
            Ok(())
        });
        self.revision = scan.await?;
        let is_due = !has_ours || self.listed_at.is_none_or(|at| at.elapsed() > RENEWED_AFTER);
        // If etcd is full, the list is still of use.
        if is_due && self.enlist().await.is_ok() {
            self.listed_at = Some(Instant::now());
        }
        Ok([vec![self.ours.clone()], others].concat())
    }

    /// Returns when the list may have changed, or after `longest`.
    pub async fn changed(&self, longest: Duration) {
        self.etcd.0.watch(starting_with(self.etcd.key(MEMBERS)), self.revision, longest).await;
    }

    async fn enlist(&self) -> Result<bool, Error> {
        let Member { address, details } = self.ours.clone();
        let (key, lease) =
            (self.etcd.key(&format!("{MEMBERS}{address}")), self.etcd.0.grant(LISTED_FOR).await?);
        self.etcd.0.change(Vec::new(), vec![RequestOp::put(key, details, lease)]).await
    }
}
