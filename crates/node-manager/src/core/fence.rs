//! Which grants the node will still honour.

use std::collections::BTreeSet;

use heddle_protocol::{ContainerId, Time, applications, wire::Grant};

/// A grant that is genuine, and no longer good.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Stale {
    #[error("the grant was made before the node last connected")]
    Incarnation,
    #[error("the grant has expired")]
    Expired,
    #[error("the grant was revoked, or has been used")]
    Spent,
    #[error("the node is shutting down")]
    Shutdown,
}

#[derive(Debug, Default)]
pub struct Fence {
    /// Absent until the first welcome, so no grant from before a restart is honoured.
    incarnation: Option<u64>,
    /// Grants that were used or revoked, until they would be refused as expired anyway.
    spent: BTreeSet<ContainerId>,
    expiries: BTreeSet<(Time, ContainerId)>,
}

impl Fence {
    /// Kills every grant made so far.
    pub fn raise(&mut self, incarnation: u64) {
        *self = Self { incarnation: Some(incarnation), ..Self::default() };
    }

    /// Uses up a grant.
    pub fn admit(&mut self, grant: &Grant, now: Time) -> Result<(), Stale> {
        if self.incarnation != Some(grant.incarnation) {
            Err(Stale::Incarnation)
        } else if Time(grant.expires_at) <= now {
            Err(Stale::Expired)
        } else if self.spend(ContainerId(grant.container), Time(grant.expires_at), now) {
            Ok(())
        } else {
            Err(Stale::Spent)
        }
    }

    /// Refuses a grant that has not been seen.
    pub fn revoke(&mut self, container: ContainerId, now: Time) {
        // An application's last longest. Twice over, since the resource manager only estimates our clock.
        self.spend(container, now + 2 * applications::GRANT_LIFETIME, now);
    }

    fn spend(&mut self, container: ContainerId, expiry: Time, now: Time) -> bool {
        while let Some(&(expired, old)) = self.expiries.first().filter(|(at, _)| *at <= now) {
            self.expiries.remove(&(expired, old));
            self.spent.remove(&old);
        }
        self.spent.insert(container) && self.expiries.insert((expiry, container))
    }
}
