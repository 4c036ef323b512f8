//! The service for clients.

use futures_util::StreamExt;
use heddle_protocol::{
    ADMIN, JobId,
    auth::{Call, caller},
    spec::check_name,
    wire::{claims::Client, cluster_server::Cluster, *},
};
use tonic::{Request, Response, Status, Streaming};

use super::{
    Replies, Reply, Services,
    audited::{
        Change, describe_action, describe_purge, describe_revocation, describe_token, listed, name_in,
    },
    drains, following,
    state::in_pages,
};
use crate::{backup, core::Core, depot::FileError, driver::stopping, refusal::Refusal, sweeper};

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
        let origin = Call::of(&request)?.origin();
        let Change { client, request: SubmitRequest { spec, key }, entry } =
            Change::of(request, |it| (0, name_in(&it.spec)))?;
        let mut spec = spec.unwrap_or_default();
        if let Some(application) = &mut spec.application {
            // Only the front knows whom it gave the id to.
            let problem = "can be submitted only through the YARN front".into();
            let refusal = Refusal::BadRequest { what: "a YARN application", problem };
            application.submitted_from = origin.ok_or(refusal)?.to_string();
        }
        self.admit(client, spec, key, entry).await
    }

    async fn rerun(&self, request: Request<RerunRequest>) -> Reply<JobStatus> {
        let Change { client, request, entry } =
            Change::of(request, |it| (0, format!("a rerun of {}", JobId(it.job))))?;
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
        self.admit(client, spec.await?, request.key, entry).await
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
        Ok(Response::new(following::statuses(client, self.core.watch(job).await?).boxed()))
    }

    async fn kill_job(&self, request: Request<JobRequest>) -> Reply<JobStatus> {
        let change = Change::of(request, |it| (it.job, String::new()))?;
        let (client, job) = (change.client.clone(), JobId(change.request.job));
        let mut views = self.core.watch(job).await?;
        self.make(change, move |core, client, _, now| core.kill(client, job, now)).await?;
        let ended = views.wait_for(|view| view.status.state().is_final()).await.map_err(|_| stopping())?;
        Ok(Response::new(ended.status_for(&client)))
    }

    async fn pause_job(&self, request: Request<PauseRequest>) -> Reply<JobStatus> {
        let change = Change::of(request, |it| (it.job, if it.paused { "pause" } else { "resume" }.into()))?;
        let (client, job) = (change.client.clone(), JobId(change.request.job));
        self.make(change, move |core, client, request, now| core.pause(client, job, request.paused, now))
            .await?;
        let mut views = self.core.watch(job).await?;
        let settled = views.wait_for(|view| !view.pausing).await.map_err(|_| stopping())?;
        Ok(Response::new(settled.status_for(&client)))
    }

    async fn apply(&self, request: Request<ApplyRequest>) -> Reply<ApplyReply> {
        let Change { client, mut request, entry } =
            Change::of(request, |it| (0, name_in(&it.spec)))?.unless_dry(|it| it.dry_run);
        let storage =
            self.check_spec(&client, request.spec.get_or_insert_default(), !request.dry_run).await?;
        let storage = self.core.check_store().and(storage);
        let reply = self.core.write_unchecked(move |core, now| {
            let reply = core.apply(&client, request, storage, now)?;
            if let (Some(entry), Some(job)) = (entry, &reply.job)
                && reply.effect() != apply_reply::Effect::Unchanged
            {
                core.audit(AuditEntry { job: job.job, ..entry }, now);
            }
            Ok(reply)
        });
        reply.await.map(Response::new)
    }

    async fn rollback(&self, request: Request<RollbackRequest>) -> Reply<JobStatus> {
        let change = Change::of(request, |it| (it.job, format!("from version {}", it.version)))?;
        let status = self.make(change, |core, client, request, now| {
            core.roll_back(client, request, now)?;
            core.job_status(client, JobId(request.job))
        });
        status.await.map(Response::new)
    }

    async fn scale(&self, request: Request<ScaleRequest>) -> Reply<JobStatus> {
        let change = Change::of(request, |it| (it.job, format!("role {} to {}", it.role, it.tasks)))?;
        let status = self.make(change, |core, client, request, now| {
            core.scale(client, request, now)?;
            core.job_status(client, JobId(request.job))
        });
        status.await.map(Response::new)
    }

    async fn act(&self, request: Request<ActRequest>) -> Reply<Action> {
        let change = Change::of(request, |it| (it.job, describe_action(it)))?;
        self.make(change, Core::act).await.map(Response::new)
    }

    async fn watch_action(&self, request: Request<ActionRequest>) -> Reply<Self::WatchActionStream> {
        following::action(self.core.clone(), caller(&request)?, request.into_inner()).await.map(Response::new)
    }

    async fn read_events(&self, request: Request<EventsRequest>) -> Reply<Self::ReadEventsStream> {
        following::events(self.core.clone(), caller(&request)?, request.into_inner()).await.map(Response::new)
    }

    async fn list_state(&self, request: Request<StateRequest>) -> Reply<Self::ListStateStream> {
        let (client, StateRequest { reference, only_set_aside }) = (caller(&request)?, request.into_inner());
        let plan = self.core.read(move |core| core.plan_survey(&client, &reference)).await?;
        let survey = self.survey_state(plan).await;
        self.core.read(move |core| Ok(core.list_state(&survey, only_set_aside))).await.map(in_pages)
    }

    async fn delete_state(&self, request: Request<StateRequest>) -> Reply<Self::DeleteStateStream> {
        let change = Change::of(request, |it| (0, it.reference.clone()))?;
        let (client, reference) = (change.client.clone(), change.request.reference.clone());
        let plan = self.core.read(move |core| core.plan_deletion(&client, &reference)).await?;
        self.delete_surveyed(self.survey_state(plan).await, change).await.map(in_pages)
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
        let (client, call) = (caller(&request)?, Call::of(&request)?);
        self.nodes.open_session(client, &call, request.into_inner()).await.map(Response::new)
    }

    async fn explain(&self, request: Request<JobRequest>) -> Reply<Explanation> {
        let (client, job) = (caller(&request)?, JobId(request.get_ref().job));
        self.core.read(move |core| core.explain_job(&client, job)).await.map(Response::new)
    }

    async fn promote(&self, request: Request<JobRequest>) -> Reply<JobStatus> {
        let status =
            self.make(Change::of(request, |it| (it.job, String::new()))?, |core, client, request, now| {
                core.promote(client, JobId(request.job), now)?;
                core.job_status(client, JobId(request.job))
            });
        status.await.map(Response::new)
    }

    async fn set_queues(&self, request: Request<SetQueuesRequest>) -> Reply<QueuesReply> {
        let change = Change::of(request, |_| Default::default())?.unless_dry(|it| it.dry_run);
        self.make(change, Core::set_queues).await.map(Response::new)
    }

    async fn list_queues(&self, _: Request<ListQueuesRequest>) -> Reply<QueuesReply> {
        self.core.read(|core| Ok(core.list_queues())).await.map(Response::new)
    }

    async fn put_secret(&self, request: Request<PutSecretRequest>) -> Reply<SecretNames> {
        let verb = if request.get_ref().value.is_some() { "set" } else { "delete" };
        // A bad one may be `NAME=VALUE`.
        let name = check_name(&request.get_ref().name).map_or("(a bad name)", |()| &request.get_ref().name);
        let detail = format!("{verb} {name}");
        let change = Change::of(request, |_| (0, detail))?;
        self.make(change, |core, client, request, _| core.put_secret(client, request))
            .await
            .map(Response::new)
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
        let nodes =
            self.make(Change::of(request, |it| (0, listed(&it.nodes)))?, |core, client, request, now| {
                core.drain(client, &request, now)?;
                core.named_nodes(client, &request.nodes, "", now)
            });
        nodes.await.map(Response::new)
    }

    async fn undrain(&self, request: Request<NodeNames>) -> Reply<NodePage> {
        let nodes =
            self.make(Change::of(request, |it| (0, listed(&it.nodes)))?, |core, client, request, now| {
                core.undrain(client, &request.nodes, now)?;
                core.named_nodes(client, &request.nodes, "", now)
            });
        nodes.await.map(Response::new)
    }

    async fn watch_drain(&self, request: Request<NodeNames>) -> Reply<Self::WatchDrainStream> {
        drains::watch(self.core.clone(), caller(&request)?, request.into_inner().nodes)
            .await
            .map(Response::new)
    }

    async fn set_hosts(&self, request: Request<SetHostsRequest>) -> Reply<HostsReply> {
        let change = Change::of(request, |_| Default::default())?.unless_dry(|it| it.dry_run);
        self.make(change, Core::set_hosts).await.map(Response::new)
    }

    async fn get_hosts(&self, request: Request<GetHostsRequest>) -> Reply<HostsReply> {
        let client = caller(&request)?;
        self.core.read(move |core| core.get_hosts(&client)).await.map(Response::new)
    }

    async fn purge(&self, request: Request<PurgeRequest>) -> Reply<PurgeReply> {
        let change = Change::of(request, |it| (0, describe_purge(it)))?;
        let (reply, packages) = self.make(change, Core::purge).await?;
        sweeper::release(&self.core, &self.packages, packages).await?;
        if reply.next.is_none() {
            self.archivist.sweep().await?;
        }
        Ok(Response::new(reply))
    }

    async fn forget_nodes(&self, request: Request<NodeNames>) -> Reply<ForgetNodesReply> {
        let change = Change::of(request, |it| (0, listed(&it.nodes)))?;
        self.make(change, |core, client, request, now| core.forget_nodes(client, &request.nodes, now))
            .await?;
        Ok(Response::new(ForgetNodesReply {}))
    }

    async fn create_token(&self, request: Request<CreateTokenRequest>) -> Reply<CreateTokenReply> {
        let Change { client, request, entry } = Change::of(request, |it| (0, format!("for {}", it.user)))?;
        let reply = self.core.write(move |core, now| {
            let reply = core.create_token(&client, request, now)?;
            if let (Some(entry), Some(info)) = (entry, &reply.info) {
                core.audit(AuditEntry { detail: describe_token(info), ..entry }, now);
            }
            Ok(reply)
        });
        reply.await.map(Response::new)
    }

    async fn who_am_i(&self, request: Request<WhoAmIRequest>) -> Reply<TokenInfo> {
        Ok(Response::new(caller::<Client, _>(&request)?.info()))
    }

    async fn list_tokens(&self, request: Request<ListTokensRequest>) -> Reply<TokenPage> {
        let (client, start) = (caller(&request)?, request.get_ref().start);
        self.core.at_once(move |core, now| Ok(core.list_tokens(&client, start, now))).await.map(Response::new)
    }

    async fn revoke(&self, request: Request<RevokeRequest>) -> Reply<RevokeReply> {
        let change = Change::of(request, |it| (0, describe_revocation(it)))?;
        let needs_new_files =
            change.request.join_file || change.request.users.iter().any(|user| user == ADMIN);
        let reply =
            self.make(change, |core, client, it, now| core.revoke_credentials(client, &it, now)).await?;
        match self.credentials.clone().renew().await {
            Err(error) if needs_new_files => Err(Status::data_loss(format!(
                "it is revoked, but the resource manager {error}; it keeps trying"
            ))),
            _ => Ok(Response::new(reply)),
        }
    }

    async fn read_audit(&self, request: Request<AuditRequest>) -> Reply<AuditPage> {
        self.audit_page(caller(&request)?, request.into_inner()).await.map(Response::new)
    }

    async fn backup(&self, request: Request<BackupRequest>) -> Reply<Self::BackupStream> {
        let client = caller(&request)?;
        self.core.at_once(move |core, now| core.begin_backup(&client, now)).await?;
        self.core.audit_first(Call::of(&request)?.done()).await?;
        let contents = self.snapshots.take().await.map_err(|error| Status::data_loss(error.to_string()))?;
        Ok(Response::new(backup::stream(contents, self.packages.clone())))
    }
}

impl Services {
    async fn admit(
        &self,
        client: Client,
        spec: JobSpec,
        key: String,
        entry: Option<AuditEntry>,
    ) -> Reply<JobStatus> {
        let storage = self.check_spec(&client, &spec, true).await?;
        // The repeat of a submit that was taken must never be told that it is refused.
        let storage = self.core.check_store().and(storage);
        let status = self.core.write_unchecked(move |core, now| {
            let job = match core.job_with_key(&client, &key) {
                Some(job) => job,
                None => {
                    let job = storage.and_then(|()| core.submit(&client, spec, key, now))?;
                    entry.into_iter().for_each(|entry| core.audit(AuditEntry { job: job.0, ..entry }, now));
                    job
                }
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
