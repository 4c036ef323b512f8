//! Reading the audit log.

use std::fmt;

use heddle_protocol::{
    JobId, TokenId,
    wire::{self, AuditRequest, audit_entry::Outcome, audit_request::From as Start},
};
use jiff::Timestamp;
use serde::Serialize;

use crate::{
    Client, Error,
    status::{as_text_or_null, timestamp, unless_unset},
};

/// One call that changed something, or would have.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema)]
#[non_exhaustive]
pub struct AuditEntry {
    /// It grows, and is never reused.
    pub sequence: u64,
    /// When.
    pub at: Timestamp,
    /// A user's name; or, in brackets, the join file, a node or a master.
    pub user: String,
    /// Absent for `admin.toml`, for daemons, and for a token that Heddle 0.4.0 made.
    #[serde(serialize_with = "as_text_or_null")]
    #[schema(value_type = Option<String>)]
    pub token: Option<TokenId>,
    /// The IP address that the call came from.
    pub peer: String,
    /// If it came over HTTP, the address of the resource manager that passed it on.
    pub via: Option<String>,
    /// The name of the gRPC method, such as `KillJob`.
    pub action: String,
    /// The job that it was about.
    #[serde(serialize_with = "as_text_or_null")]
    #[schema(value_type = Option<String>)]
    pub job: Option<JobId>,
    /// Whatever else it was about, such as nodes, tokens or the name of a secret.
    pub detail: String,
    /// What came of it.
    pub outcome: AuditOutcome,
    /// Why it was not done.
    pub reason: String,
    /// How many of this user's calls that were not done have been left out since the last such entry.
    pub omitted: u32,
}

/// What came of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum AuditOutcome {
    /// The cluster accepted it.
    Done,
    /// The caller had no right to it.
    Refused,
    /// It could not be done as things stood.
    Failed,
}

/// Which entries to read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AuditOptions {
    /// Without it, everyone's.
    pub user: Option<String>,
    /// The [`AuditPage::next`] of the page before. Without it, the latest.
    pub before: Option<u64>,
    /// At most so many, and never more than 1,000. Zero for that.
    pub limit: u32,
}

/// Some of the audit log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema)]
#[non_exhaustive]
pub struct AuditPage {
    /// Newest first.
    pub entries: Vec<AuditEntry>,
    /// Absent if there are no older ones.
    pub next: Option<u64>,
}

impl Client {
    /// One page of the audit log, going back in time. Only for admins.
    pub async fn audit(&self, options: &AuditOptions) -> Result<AuditPage, Error> {
        let AuditOptions { user, before, limit } = options.clone();
        let request = AuditRequest {
            user: user.unwrap_or_default(),
            from: before.map(Start::Before),
            limit,
            wait: false,
        };
        self.read_audit(request).await
    }

    /// Up to a page of the entries that follow the one with sequence number `after`, oldest first. Only for admins.
    /// With `wait`, it returns only once there is one.
    pub async fn audit_after(
        &self,
        user: Option<&str>,
        after: u64,
        wait: bool,
    ) -> Result<Vec<AuditEntry>, Error> {
        let user = user.unwrap_or_default().to_owned();
        Ok(self
            .read_audit(AuditRequest { user, from: Some(Start::After(after)), limit: 0, wait })
            .await?
            .entries)
    }

    async fn read_audit(&self, request: AuditRequest) -> Result<AuditPage, Error> {
        let page = self.call(request, async |mut cluster, request| cluster.read_audit(request).await).await?;
        let next = page.entries.last().filter(|_| page.more).map(|last| last.sequence);
        Ok(AuditPage { entries: page.entries.into_iter().map(Into::into).collect(), next })
    }
}

impl fmt::Display for AuditOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl From<wire::AuditEntry> for AuditEntry {
    fn from(entry: wire::AuditEntry) -> Self {
        let outcome = match entry.outcome() {
            Outcome::Done => AuditOutcome::Done,
            Outcome::Refused => AuditOutcome::Refused,
            Outcome::Failed => AuditOutcome::Failed,
        };
        let (peer, via) = match unless_unset(entry.on_behalf_of) {
            Some(origin) => (origin, Some(entry.peer)),
            None => (entry.peer, None),
        };
        Self {
            sequence: entry.sequence,
            at: timestamp(entry.at),
            user: entry.user,
            token: unless_unset(entry.token).map(TokenId),
            peer,
            via,
            action: entry.action,
            job: unless_unset(entry.job).map(JobId),
            detail: entry.detail,
            outcome,
            reason: entry.reason,
            omitted: entry.omitted,
        }
    }
}
