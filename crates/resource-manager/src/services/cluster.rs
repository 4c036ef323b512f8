//! The service for clients.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use heddle_protocol::{
    JobId,
    auth::caller,
    wire::{claims::Client, cluster_server::Cluster, *},
};
use tokio::{sync::watch, time::Instant};
use tonic::{Request, Response, Status, Streaming};

use super::{Replies, Reply, Services, packages::disk_error};
use crate::{core::JobView, driver::stopping, refusal::Refusal};

/// A watcher hears of a new state at once, and of other changes at most this often.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(50);

#[tonic::async_trait]
impl Cluster for Services {
    type WatchJobStream = Replies<JobStatus>;
    type OpenSessionStream = Replies<SessionOutput>;
    type ReadLogsStream = Replies<LogBatch>;

    async fn submit(&self, request: Request<SubmitRequest>) -> Reply<JobStatus> {
        let (client, SubmitRequest { spec, key }) = (caller(&request)?, request.into_inner());
        self.admit(client, spec.unwrap_or_default(), key).await
    }

    async fn rerun(&self, request: Request<RerunRequest>) -> Reply<JobStatus> {
        let (client, request): (Client, _) = (caller(&request)?, request.into_inner());
        let owner = client.clone();
        let spec =
            self.core.read(move |core| core.spec_to_rerun(&owner, JobId(request.job), request.failed_only));
        self.admit(client, spec.await?, request.key).await
    }

    async fn get_job(&self, request: Request<GetJobRequest>) -> Reply<JobStatus> {
        let (client, request) = (caller(&request)?, request.into_inner());
        let status =
            self.core.read(move |core| core.job_status(&client, core.find_job(&client, &request.reference)?));
        status.await.map(Response::new)
    }

    async fn watch_job(&self, request: Request<JobRequest>) -> Reply<Self::WatchJobStream> {
        let (client, job) = (caller(&request)?, JobId(request.get_ref().job));
        let inside = self.core.read(move |core| core.may_see_inside(&client, job)).await?;
        let statuses = statuses(self.core.watch(job).await?).map(move |status| match inside {
            true => status,
            false => status.map(|status| JobStatus { diagnostics: String::new(), ..status }),
        });
        Ok(Response::new(statuses.boxed()))
    }

    async fn kill_job(&self, request: Request<JobRequest>) -> Reply<JobStatus> {
        let (client, job) = (caller(&request)?, JobId(request.get_ref().job));
        let mut views = self.core.watch(job).await?;
        self.core.write(move |core, now| core.kill(&client, job, now)).await?;
        let ended = views.wait_for(|view| view.status.state().is_final()).await.map_err(|_| stopping())?;
        Ok(Response::new(ended.status.clone()))
    }

    async fn pause_job(&self, request: Request<PauseRequest>) -> Reply<JobStatus> {
        let (client, PauseRequest { job, paused }) = (caller(&request)?, request.into_inner());
        self.core.write(move |core, _| core.pause(&client, JobId(job), paused)).await?;
        let mut views = self.core.watch(JobId(job)).await?;
        let settled = views.wait_for(|view| !view.pausing).await.map_err(|_| stopping())?;
        Ok(Response::new(settled.status.clone()))
    }

    async fn list_jobs(&self, request: Request<ListJobsRequest>) -> Reply<JobPage> {
        let (client, request) = (caller(&request)?, request.into_inner());
        self.core.read(move |core| Ok(core.list_jobs(&client, &request))).await.map(Response::new)
    }

    async fn list_tasks(&self, request: Request<ListTasksRequest>) -> Reply<TaskPage> {
        let (client, request) = (caller(&request)?, request.into_inner());
        let with_usage = request.with_usage;
        let mut page = self.core.read(move |core| core.list_tasks(&client, &request)).await?;
        if with_usage {
            self.nodes.measure(&mut page.tasks).await;
        }
        Ok(Response::new(page))
    }

    async fn open_session(
        &self,
        request: Request<Streaming<SessionInput>>,
    ) -> Reply<Self::OpenSessionStream> {
        self.nodes.open_session(caller(&request)?, request.into_inner()).await.map(Response::new)
    }

    async fn put_secret(&self, request: Request<PutSecretRequest>) -> Reply<SecretNames> {
        let (client, request) = (caller(&request)?, request.into_inner());
        self.core.write(move |core, _| core.put_secret(&client, request)).await.map(Response::new)
    }

    async fn list_secrets(&self, request: Request<ListSecretsRequest>) -> Reply<SecretNames> {
        let client = caller(&request)?;
        self.core.read(move |core| Ok(core.list_secrets(&client))).await.map(Response::new)
    }

    async fn read_logs(&self, request: Request<LogRequest>) -> Reply<Self::ReadLogsStream> {
        self.logs.clone().read(caller(&request)?, request.into_inner()).await.map(Response::new)
    }

    async fn list_nodes(&self, request: Request<ListNodesRequest>) -> Reply<NodePage> {
        let start = request.into_inner().start;
        self.core.read(move |core| Ok(core.list_nodes(&start))).await.map(Response::new)
    }

    async fn create_token(&self, request: Request<CreateTokenRequest>) -> Reply<CreateTokenReply> {
        let (client, request) = (caller(&request)?, request.into_inner());
        let token =
            self.core.write(move |core, _| core.create_token(&client, &request.user, &request.account));
        Ok(Response::new(CreateTokenReply { token: token.await? }))
    }
}

impl Services {
    /// The one way in for a new job.
    async fn admit(&self, client: Client, spec: JobSpec, key: String) -> Reply<JobStatus> {
        spec.validate().map_err(Refusal::from)?;
        let user = client.user.clone().unwrap_or_default().name;
        let packages = spec.packages().map(str::to_owned).collect();
        let complete = self.packages.find_missing(&user, packages).await.map_err(disk_error)?.is_empty();
        let has_room = self.packages.has_room();
        let status = self.core.write(move |core, now| {
            let job = match core.job_with_key(&client, &key) {
                Some(job) => job,
                None if !has_room => return Err(Refusal::DiskFull),
                None if !complete => return Err(Refusal::PackagesGone),
                None => core.submit(&client, spec, key, now)?,
            };
            core.job_status(&client, job)
        });
        status.await.map(Response::new)
    }
}

/// A job's status now and as it changes, up to its final one.
fn statuses(views: watch::Receiver<JobView>) -> impl stream::Stream<Item = Result<JobStatus, Status>> {
    stream::try_unfold((views, None::<(JobState, Instant)>), |(mut views, last)| async move {
        if let Some((state, sent_at)) = last {
            if state.is_final() {
                return Ok(None);
            }
            views.changed().await.map_err(|_| stopping())?;
            let new_state = views.wait_for(|view| view.status.state() != state);
            let _ = tokio::time::timeout_at(sent_at + PROGRESS_INTERVAL, new_state).await;
        }
        let status = views.borrow_and_update().status.clone();
        let sent = (status.state(), Instant::now());
        Ok(Some((status, (views, Some(sent)))))
    })
}
