//! Why a job waits, or why it ended.

use heddle_protocol::{JobId, wire};
use serde::Serialize;

use crate::{Client, Error, JobStatus, status::unless_unset};

/// What stands in a job's way.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema)]
#[non_exhaustive]
pub struct Explanation {
    /// The job at that moment.
    pub job: JobStatus,
    /// What binds most comes first. Empty if the job waits for nothing, and nothing has failed.
    pub reasons: Vec<Reason>,
}

/// One thing in a job's way.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema)]
#[non_exhaustive]
pub struct Reason {
    /// A sentence, with the numbers.
    pub cause: String,
    /// What would help.
    pub help: Option<String>,
}

impl Client {
    /// Says why a job waits, or why it ended. Only for its owner and admins.
    pub async fn explain(&self, job: JobId) -> Result<Explanation, Error> {
        let request = wire::JobRequest { job: job.0 };
        let reply = self.call(request, async |mut cluster, request| cluster.explain(request).await).await?;
        let reason = |wire::explanation::Reason { cause, help }| Reason { cause, help: unless_unset(help) };
        Ok(Explanation {
            job: reply.job.unwrap_or_default().into(),
            reasons: reply.reasons.into_iter().map(reason).collect(),
        })
    }
}
