//! What a user can do to applications, whether by RPC or by REST. What they can read is in `reports`.

use std::time::Duration;

use heddle_protocol::{
    Clock,
    leader::Leader,
    wire::{
        ApplicationId, JobRequest, SubmitRequest, TokenInfo, WhoAmIRequest, cluster_client::ClusterClient,
    },
};
use tokio::time::timeout;

use super::Manager;
use crate::{exception::Exception, hadoop, ids, submission};

/// How long the reply to a kill waits before it says "not yet".
const KILL_PATIENCE: Duration = Duration::from_secs(2);

/// Makes calls with one user's token, so the resource manager decides what they may do.
pub struct Caller {
    pub channel: Leader,
    pub manager: Manager,
}

impl Caller {
    pub async fn new_application(&self) -> Result<hadoop::GetNewApplicationResponse, Exception> {
        let user = self.user().await?;
        let maximum = self.manager.hosts().maximum().await?;
        Ok(hadoop::GetNewApplicationResponse {
            application_id: Some(ids::application(self.manager.numbers().give(user))),
            maximum_capability: Some(maximum),
        })
    }

    /// The id is the submit's key, so a repeat changes nothing.
    pub async fn submit(&self, context: hadoop::ApplicationSubmissionContext) -> Result<(), Exception> {
        let id = context.application_id.unwrap_or_default().into();
        let (user, queue) = tokio::try_join!(self.user(), self.native_queue(context.queue()))?;
        self.manager.numbers().check(id, &user).map_err(|problem| {
            Exception::yarn(format!(
                "the id {id} {problem}\nhint: ask for a new application, and submit that"
            ))
        })?;
        let spec = submission::job(id, queue, context, Clock::wall())?;
        self.cluster().submit(SubmitRequest { spec: Some(spec), key: id.to_string() }).await?;
        Ok(())
    }

    /// True once it has ended, in any way. Clients ask again until then.
    pub async fn kill(&self, id: ApplicationId) -> Result<bool, Exception> {
        let request = JobRequest { job: self.job(id).await?.job };
        Ok(timeout(KILL_PATIENCE, self.cluster().kill_job(request)).await.ok().transpose()?.is_some())
    }

    pub fn cluster(&self) -> ClusterClient<Leader> {
        ClusterClient::new(self.channel.clone())
    }

    /// It fails if the token has expired, or been revoked.
    pub async fn token(&self) -> Result<TokenInfo, Exception> {
        Ok(self.cluster().who_am_i(WhoAmIRequest {}).await?.into_inner())
    }

    pub async fn user(&self) -> Result<String, Exception> {
        Ok(self.token().await?.user.unwrap_or_default().name)
    }
}
