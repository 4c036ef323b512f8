//! The lists that say which nodes may work.

use std::time::Duration;

use heddle_protocol::wire;
use serde::Serialize;

use crate::{Client, Drain, Error, Timeout, prepared::millis};

/// A host that is to be drained, and may not join.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema, serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Exclusion {
    /// A node's name, or the host of its address.
    pub host: String,
    /// That of its drain, in place of the one in [`HostsChange::drain`].
    #[schema(value_type = Option<String>)]
    pub timeout: Option<Timeout>,
}

/// New lists of hosts. One that is left out stays as it is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct HostsChange {
    /// Names of nodes, or hosts of their addresses. If there are any, every other node is excluded.
    pub include: Option<Vec<String>>,
    /// These are excluded even if they are included.
    pub exclude: Option<Vec<Exclusion>>,
    /// How the nodes that are excluded are drained.
    pub drain: Drain,
}

/// The lists of hosts, and what they come to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema)]
#[non_exhaustive]
pub struct Hosts {
    /// As in [`HostsChange`].
    pub include: Vec<String>,
    /// Likewise.
    pub exclude: Vec<Exclusion>,
    /// The nodes that the lists exclude.
    pub excluded: Vec<String>,
    /// The nodes that a change put back in service.
    pub restored: Vec<String>,
    /// A sentence for each entry that matches no node.
    pub unmatched: Vec<String>,
}

impl Client {
    /// The cluster's lists of hosts. Only for admins.
    pub async fn hosts(&self) -> Result<Hosts, Error> {
        let request = wire::GetHostsRequest {};
        Ok(self.call(request, async |mut cluster, request| cluster.get_hosts(request).await).await?.into())
    }

    /// Replaces the lists, and drains or puts back nodes to match. Only for admins.
    pub async fn apply_hosts(&self, change: &HostsChange) -> Result<Hosts, Error> {
        self.request_hosts(self.complete(change).await?).await
    }

    /// Says what [`Self::apply_hosts`] would do, and does nothing.
    pub async fn plan_hosts(&self, change: &HostsChange) -> Result<Hosts, Error> {
        self.request_hosts(wire::SetHostsRequest { dry_run: true, ..self.complete(change).await? }).await
    }

    async fn complete(&self, change: &HostsChange) -> Result<wire::SetHostsRequest, Error> {
        let (include, exclude) = match (change.include.clone(), change.exclude.clone()) {
            (Some(include), Some(exclude)) => (include, exclude),
            (include, exclude) => {
                let present = self.hosts().await?;
                (include.unwrap_or(present.include), exclude.unwrap_or(present.exclude))
            }
        };
        Ok(wire::SetHostsRequest {
            hosts: Some(wire::Hosts { include, exclude: exclude.into_iter().map(Into::into).collect() }),
            timeout_ms: change.drain.timeout.duration().map(millis),
            in_place: change.drain.in_place,
            dry_run: false,
        })
    }

    async fn request_hosts(&self, request: wire::SetHostsRequest) -> Result<Hosts, Error> {
        Ok(self.call(request, async |mut cluster, request| cluster.set_hosts(request).await).await?.into())
    }
}

impl From<wire::HostsReply> for Hosts {
    fn from(wire::HostsReply { hosts, excluded, restored, unmatched }: wire::HostsReply) -> Self {
        let wire::Hosts { include, exclude } = hosts.unwrap_or_default();
        let exclude = exclude.into_iter().map(Into::into).collect();
        Self { include, exclude, excluded, restored, unmatched }
    }
}

impl From<wire::hosts::Exclusion> for Exclusion {
    fn from(wire::hosts::Exclusion { host, timeout_ms }: wire::hosts::Exclusion) -> Self {
        let timeout =
            |millis| u64::try_from(millis).map(Duration::from_millis).map_or(Timeout::Never, Timeout::After);
        Self { host, timeout: timeout_ms.map(timeout) }
    }
}

impl From<Exclusion> for wire::hosts::Exclusion {
    fn from(Exclusion { host, timeout }: Exclusion) -> Self {
        let signed = |timeout: Timeout| {
            timeout.duration().and_then(|after| millis(after).try_into().ok()).unwrap_or(-1)
        };
        Self { host, timeout_ms: timeout.map(signed) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_that_is_kept_keeps_its_timeouts() {
        for timeout_ms in [None, Some(-1), Some(0), Some(1500)] {
            let stored = wire::hosts::Exclusion { host: "a".into(), timeout_ms };
            assert_eq!(wire::hosts::Exclusion::from(Exclusion::from(stored.clone())), stored);
        }
    }
}
