//! What the cluster says of a job that is a YARN application.

use heddle_protocol::wire;
use serde::Serialize;

use crate::status::unless_unset;

/// A YARN application at one moment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema)]
#[non_exhaustive]
pub struct ApplicationStatus {
    /// Such as `application_1700000000000_0042`. It can be used wherever a job is named.
    pub id: String,
    /// As its user gave it. It may be any text.
    pub name: String,
    /// Such as `SPARK`.
    pub r#type: String,
    /// As its user gave them.
    pub tags: Vec<String>,
    /// Whether its user runs its master, which then has no node and no log.
    pub unmanaged: bool,
    /// From 0 to 100, as its master reckons it. Absent until its present master has registered.
    pub progress: Option<u8>,
    /// Where its master says that its web UI is. Absent if it has none, or you may not see inside it.
    pub tracking_url: Option<String>,
}

impl From<wire::ApplicationStatus> for ApplicationStatus {
    fn from(status: wire::ApplicationStatus) -> Self {
        let wire::Application { id, name, r#type, tags, unmanaged, .. } =
            status.application.unwrap_or_default();
        let percent = |report: &wire::MasterReport| (report.progress.clamp(0.0, 1.0) * 100.0).round() as u8;
        Self {
            id: id.unwrap_or_default().to_string(),
            name,
            r#type,
            tags,
            unmanaged,
            progress: status.report.as_ref().map(percent),
            tracking_url: status.report.and_then(|report| unless_unset(report.url)),
        }
    }
}
