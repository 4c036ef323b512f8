//! The service for clients.

use futures_util::StreamExt;
use heddle_protocol::{
    JobId,
    auth::caller,
    wire::{claims::Client, cluster_server::Cluster, *},
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::{Replies, Reply, Services, drains, following, state::in_pages};
use crate::{backup, core::for_outsiders, depot::FileError, driver::stopping, refusal::Refusal, sweeper};

#[tonic::async_trait]
impl Cluster for Services {
    type WatchJobStream = Replies<JobStatus>;
    type WatchActionStream = Replies<Action>;
    type ReadEventsStream = Replies<EventBatch>;
    type ListStateStream = Replies<StateReply>;
    type DeleteStateStream = Replies<StateReply>;
    type OpenSessionStream = Replies<SessionOutput>;
    type ReadLogsStream = Replies<LogBatch>;
    type BackupStream = Replies<BackupChunk>;
    type WatchDrainStream = Replies<NodePage>;

    async fn submit(&self, request: Request<SubmitRequest>) -> Reply<JobStatus> {
        let (client, SubmitRequest { spec, key }) = (caller(&request)?, request.into_inner());
        self.admit(client, spec.unwrap_or_default(), key).await
    }

    async fn rerun(&self, request: Request<RerunRequest>) -> Reply<JobStatus> {
        let (client, request): (Client, _) = (caller(&request)?, request.into_inner());
        let (owner, key) = (client.clone(), request.key.clone());
        // The job to run again may have been forgotten since this was first asked.
        if let Some(job) = self.core.read(move |core| Ok(core.job_with_key(&owner, &key))).await? {
            return self
                .core
                .write_unchecked(move |core, _| core.job_status(&client, job))
                .await
                .map(Response::new);
        }
        let owner = client.clone();
        let spec =
            self.core.read(move |core| core.spec_to_rerun(&owner, JobId(request.job), request.failed_only));
        self.admit(client, spec.await?, request.key).await
    }

    async fn get_job(&self, request: Request<GetJobRequest>) -> Reply<JobStatus> {
        let (client, request) = (caller(&request)?, request.into_inner());
        let status = self
            .core
            .read(move |core| core.full_job_status(&client, core.find_job(&client, &request.reference)?));
        status.await.map(Response::new)
    }

    async fn watch_job(&self, request: Request<JobRequest>) -> Reply<Self::WatchJobStream> {
        let (client, job) = (caller(&request)?, JobId(request.get_ref().job));
        let inside = self.core.read(move |core| Ok(core.may_see_inside(&client, job))).await?;
        let statuses = following::statuses(self.core.watch(job).await?).map(move |status| match inside {
            true => status,
            false => status.map(for_outsiders),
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
        self.core.write(move |core, now| core.pause(&client, JobId(job), paused, now)).await?;
        let mut views = self.core.watch(JobId(job)).await?;
        let settled = views.wait_for(|view| !view.pausing).await.map_err(|_| stopping())?;
        Ok(Response::new(settled.status.clone()))
    }

    async fn apply(&self, request: Request<ApplyRequest>) -> Reply<ApplyReply> {
        let (client, mut request) = (caller(&request)?, request.into_inner());
        let storage =
            self.check_spec(&client, request.spec.get_or_insert_default(), !request.dry_run).await?;
        let storage = self.core.check_store().and(storage);
        self.core
            .write_unchecked(move |core, now| core.apply(&client, request, storage, now))
            .await
            .map(Response::new)
    }

    async fn rollback(&self, request: Request<RollbackRequest>) -> Reply<JobStatus> {
        let (client, request) = (caller(&request)?, request.into_inner());
        let status = self.core.write(move |core, now| {
            core.roll_back(&client, request, now)?;
            core.job_status(&client, JobId(request.job))
        });
        status.await.map(Response::new)
    }

    async fn scale(&self, request: Request<ScaleRequest>) -> Reply<JobStatus> {
        let (client, request) = (caller(&request)?, request.into_inner());
        let status = self.core.write(move |core, now| {
            core.scale(&client, request, now)?;
            core.job_status(&client, JobId(request.job))
        });
        status.await.map(Response::new)
    }

    async fn act(&self, request: Request<ActRequest>) -> Reply<Action> {
        let (client, request) = (caller(&request)?, request.into_inner());
        self.core.write(move |core, now| core.act(&client, request, now)).await.map(Response::new)
    }

    async fn watch_action(&self, request: Request<ActionRequest>) -> Reply<Self::WatchActionStream> {
        following::action(self.core.clone(), caller(&request)?, request.into_inner()).await.map(Response::new)
    }

    async fn read_events(&self, request: Request<EventsRequest>) -> Reply<Self::ReadEventsStream> {
        following::events(self.core.clone(), caller(&request)?, request.into_inner()).await.map(Response::new)
    }

    async fn list_state(&self, request: Request<StateRequest>) -> Reply<Self::ListStateStream> {
        let (client, StateRequest { reference, only_set_aside }) = (caller(&request)?, request.into_inner());
        let survey = self.survey_state(client, reference).await?;
        self.core.read(move |core| Ok(core.list_state(&survey, only_set_aside))).await.map(in_pages)
    }

    async fn delete_state(&self, request: Request<StateRequest>) -> Reply<Self::DeleteStateStream> {
        let (client, StateRequest { reference, only_set_aside }) = (caller(&request)?, request.into_inner());
        let survey = self.survey_state(client, reference).await?;
        self.delete_surveyed(survey, only_set_aside).await.map(in_pages)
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

    async fn explain(&self, request: Request<JobRequest>) -> Reply<Explanation> {
        let (client, job) = (caller(&request)?, JobId(request.get_ref().job));
        self.core.read(move |core| core.explain_job(&client, job)).await.map(Response::new)
    }

    async fn promote(&self, request: Request<JobRequest>) -> Reply<JobStatus> {
        let (client, job) = (caller(&request)?, JobId(request.get_ref().job));
        let status = self.core.write(move |core, now| {
            core.promote(&client, job, now)?;
            core.job_status(&client, job)
        });
        status.await.map(Response::new)
    }

    async fn set_queues(&self, request: Request<SetQueuesRequest>) -> Reply<QueuesReply> {
        let (client, request) = (caller(&request)?, request.into_inner());
        self.core.write(move |core, now| core.set_queues(&client, request, now)).await.map(Response::new)
    }

    async fn list_queues(&self, _: Request<ListQueuesRequest>) -> Reply<QueuesReply> {
        self.core.read(|core| Ok(core.list_queues())).await.map(Response::new)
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
        let (client, start) = (caller(&request)?, request.into_inner().start);
        self.core.at_once(move |core, now| Ok(core.list_nodes(&client, &start, now))).await.map(Response::new)
    }

    async fn drain(&self, request: Request<DrainRequest>) -> Reply<NodePage> {
        let (client, request) = (caller(&request)?, request.into_inner());
        let nodes = self.core.write(move |core, now| {
            core.drain(&client, &request, now)?;
            core.named_nodes(&client, &request.nodes, "", now)
        });
        nodes.await.map(Response::new)
    }

    async fn undrain(&self, request: Request<NodeNames>) -> Reply<NodePage> {
        let (client, names) = (caller(&request)?, request.into_inner().nodes);
        let nodes = self.core.write(move |core, now| {
            core.undrain(&client, &names, now)?;
            core.named_nodes(&client, &names, "", now)
        });
        nodes.await.map(Response::new)
    }

    async fn watch_drain(&self, request: Request<NodeNames>) -> Reply<Self::WatchDrainStream> {
        drains::watch(self.core.clone(), caller(&request)?, request.into_inner().nodes)
            .await
            .map(Response::new)
    }

    async fn set_hosts(&self, request: Request<SetHostsRequest>) -> Reply<HostsReply> {
        let (client, request) = (caller(&request)?, request.into_inner());
        self.core.write(move |core, now| core.set_hosts(&client, request, now)).await.map(Response::new)
    }

    async fn get_hosts(&self, request: Request<GetHostsRequest>) -> Reply<HostsReply> {
        let client = caller(&request)?;
        self.core.read(move |core| core.get_hosts(&client)).await.map(Response::new)
    }

    async fn purge(&self, request: Request<PurgeRequest>) -> Reply<PurgeReply> {
        let (client, request) = (caller(&request)?, request.into_inner());
        let (reply, packages) = self.core.write(move |core, now| core.purge(&client, request, now)).await?;
        sweeper::release(&self.core, &self.packages, packages).await?;
        if reply.next.is_none() {
            self.archivist.sweep().await?;
        }
        Ok(Response::new(reply))
    }

    async fn forget_nodes(&self, request: Request<NodeNames>) -> Reply<ForgetNodesReply> {
        let (client, names) = (caller(&request)?, request.into_inner().nodes);
        self.core.write(move |core, now| core.forget_nodes(&client, &names, now)).await?;
        Ok(Response::new(ForgetNodesReply {}))
    }

    async fn create_token(&self, request: Request<CreateTokenRequest>) -> Reply<CreateTokenReply> {
        let (client, request) = (caller(&request)?, request.into_inner());
        let token =
            self.core.write(move |core, _| core.create_token(&client, &request.user, &request.account));
        Ok(Response::new(CreateTokenReply { token: token.await? }))
    }

    async fn backup(&self, request: Request<BackupRequest>) -> Reply<Self::BackupStream> {
        let client = caller(&request)?;
        self.core.at_once(move |core, now| core.begin_backup(&client, now)).await?;
        let contents = self.snapshots.take().await.map_err(|error| Status::data_loss(error.to_string()))?;
        Ok(Response::new(ReceiverStream::new(backup::stream(contents, self.packages.clone())).boxed()))
    }
}

impl Services {
    async fn admit(&self, client: Client, spec: JobSpec, key: String) -> Reply<JobStatus> {
        let storage = self.check_spec(&client, &spec, true).await?;
        // The repeat of a submit that was taken must never be told that it is refused.
        let storage = self.core.check_store().and(storage);
        let status = self.core.write_unchecked(move |core, now| {
            let job = match core.job_with_key(&client, &key) {
                Some(job) => job,
                None => storage.and_then(|()| core.submit(&client, spec, key, now))?,
            };
            core.job_status(&client, job)
        });
        status.await.map(Response::new)
    }

    /// The one way in for a spec. The inner result is about the disk and the packages, and so counts only
    /// if the request turns out to change something.
    async fn check_spec(
        &self,
        client: &Client,
        spec: &JobSpec,
        needs_packages: bool,
    ) -> Result<Result<(), Refusal>, Status> {
        spec.validate().map_err(Refusal::from)?;
        let user = client.user.clone().unwrap_or_default().name;
        let packages = spec.packages().filter(|_| needs_packages).map(str::to_owned).collect();
        let missing = self.core.while_running(self.packages.find_missing(&user, packages)).await?;
        Ok(match (self.packages.has_room(), missing.map(|missing| missing.is_empty())) {
            (false, _) => Err(Refusal::DiskFull),
            (true, Ok(false)) => Err(Refusal::PackagesGone),
            (true, Ok(true)) => Ok(()),
            (true, Err(error @ (FileError::Disk(_) | FileError::Etcd(_)))) => return Err(error.into()),
            (true, Err(error)) => Err(Refusal::PackagesOutOfReach(error.to_string())),
        })
    }
}
