//! The connection to a cluster, and the calls on it.

use std::{path::Path, pin::pin, sync::Arc, time::Duration};

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use heddle_protocol::{
    JobId,
    credentials::Credentials,
    leader::{Absence, Leader, Retries},
    transport,
    wire::{self, cluster_client::ClusterClient},
};
use tokio::{sync::OnceCell, time::Instant};
use tonic::{Code, Response, Status, Streaming};

use crate::{
    Error, Job, JobState, JobStatus, LogOptions, Logs, NodeStatus, PreparedJob, TaskState, TaskStatus, config,
};

/// How long a cluster that has answered before may be away before a call gives up.
const PATIENCE: Duration = Duration::from_secs(300);
const LONGEST_WAIT: Duration = Duration::from_millis(500);

/// A connection to a cluster. Clones share it.
#[derive(Clone, Debug)]
pub struct Client {
    pub(crate) channel: Leader,
    pub(crate) credentials: Arc<Credentials>,
    /// Set once the cluster is known to have queues.
    pub(crate) has_queues: Arc<OnceCell<()>>,
    /// It is a [`Relay`](crate::relay::Relay)'s.
    pub(crate) is_relayed: bool,
}

/// Which tasks of a finished job to run again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rerun {
    /// The same tasks as that job had.
    All,
    /// Those that did not succeed. They keep their numbers and their inputs.
    Failed,
}

impl Client {
    /// Connects with the file that `HEDDLE_CONFIG` names, or else with the one that `heddle up` wrote.
    pub async fn from_environment() -> Result<Self, Error> {
        Self::open(None).await
    }

    /// Connects with a credentials file, such as the cluster's `admin.toml`.
    pub async fn from_file(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::open(Some(path.as_ref())).await
    }

    /// Connects, or fails at once if the cluster is not there. If none of its resource managers leads, this or
    /// the first call fails within a few seconds.
    pub async fn connect(credentials: Credentials) -> Result<Self, Error> {
        Self::connect_with(credentials, None).await
    }

    pub(crate) async fn open(named: Option<&Path>) -> Result<Self, Error> {
        let path = config::path(named)?;
        Self::connect_with(config::load(&path)?, Some(&path)).await
    }

    async fn connect_with(credentials: Credentials, file: Option<&Path>) -> Result<Self, Error> {
        let channel = config::search(&credentials)?.start().map_err(config::damaged)?;
        let client = Self::on(channel, credentials);
        match client.channel.connect().await {
            Ok(()) => Ok(client),
            Err(status) if Absence::behind(&status) == Some(Absence::Foreign) => {
                Err(Error::foreign(&client.credentials, file))
            }
            Err(status) => Err(client.failure(&status)),
        }
    }

    pub(crate) fn on(channel: Leader, credentials: Credentials) -> Self {
        Self { channel, credentials: Arc::new(credentials), has_queues: Arc::default(), is_relayed: false }
    }

    /// What this client connected with.
    pub fn credentials(&self) -> &Credentials {
        &self.credentials
    }

    /// Submits a job with its files. When this returns, the job is on the resource manager's disk.
    pub async fn submit(&self, job: &Job) -> Result<JobStatus, Error> {
        self.submit_prepared(&self.prepare_and_upload(job).await?, None).await
    }

    /// Submits a job whose files have been uploaded. Submitting again with the same `key` gives the same job.
    pub async fn submit_prepared(&self, job: &PreparedJob, key: Option<&str>) -> Result<JobStatus, Error> {
        self.check_release(&job.spec).await?;
        let request = wire::SubmitRequest {
            spec: Some(job.spec.clone()),
            key: key.map_or_else(fresh_key, str::to_owned),
        };
        Ok(self.call(request, async |mut cluster, request| cluster.submit(request).await).await?.into())
    }

    /// A release without queues would ignore the keys that came with them, and so run some other job.
    pub(crate) async fn check_release(&self, spec: &wire::JobSpec) -> Result<(), Error> {
        let needs_queues = !spec.queue.is_empty()
            || spec.priority != 0
            || !spec.after.is_empty()
            || spec.schedule.is_some()
            || spec.keep_nodes
            || spec.roles.iter().any(|role| role.gang || role.opportunistic || !role.named.is_empty());
        let probe = async || match self.explain(JobId(0)).await {
            Ok(_) | Err(Error::NotFound(_)) => Ok(()),
            Err(error) => Err(error),
        };
        // Likewise for its lists.
        if spec.access.is_some() {
            self.whoami().await?;
        }
        if needs_queues {
            self.has_queues.get_or_try_init(probe).await?;
        }
        Ok(())
    }

    /// Submits one of your finished jobs again.
    pub async fn rerun(&self, job: JobId, which: Rerun) -> Result<JobStatus, Error> {
        let request =
            wire::RerunRequest { job: job.0, failed_only: which == Rerun::Failed, key: fresh_key() };
        Ok(self.call(request, async |mut cluster, request| cluster.rerun(request).await).await?.into())
    }

    /// Finds a job by its id, by `NAME` (your active job of that name, or else your latest), or by `USER/NAME`.
    pub async fn find(&self, reference: &str) -> Result<JobStatus, Error> {
        let request = wire::GetJobRequest { reference: reference.to_owned() };
        Ok(self.call(request, async |mut cluster, request| cluster.get_job(request).await).await?.into())
    }

    /// A job's status now.
    pub async fn status(&self, job: JobId) -> Result<JobStatus, Error> {
        self.find(&job.to_string()).await
    }

    /// A job's status now and as it changes. The last is its final one.
    pub fn watch(&self, job: JobId) -> impl Stream<Item = Result<JobStatus, Error>> + Send + use<> {
        let request = wire::JobRequest { job: job.0 };
        let open = move |client: Client| async move { client.cluster().watch_job(request).await };
        self.watch_until(open, |job| job.state().is_final()).map_ok(JobStatus::from)
    }

    /// Waits for a job to end, in any way, and gives its final status. One with a schedule ends only when killed.
    pub async fn wait(&self, job: JobId) -> Result<JobStatus, Error> {
        self.wait_until(job, |_| false).await
    }

    /// Waits for a status that meets `condition`, or else for the job's final one.
    pub async fn wait_until(
        &self,
        job: JobId,
        mut condition: impl FnMut(&JobStatus) -> bool,
    ) -> Result<JobStatus, Error> {
        let mut statuses = pin!(self.watch(job));
        while let Some(status) = statuses.try_next().await? {
            if condition(&status) || status.state.is_final() {
                return Ok(status);
            }
        }
        unreachable!("a watch ends with a final status or an error")
    }

    /// Stops a job, and returns when its processes are gone. A job that has already ended stays as it ended.
    pub async fn kill(&self, job: JobId) -> Result<JobStatus, Error> {
        Ok(self
            .call(wire::JobRequest { job: job.0 }, async |mut cluster, request| {
                cluster.kill_job(request).await
            })
            .await?
            .into())
    }

    /// Freezes a job's tasks, and returns when all that are running have been. They keep what they reserve.
    pub async fn pause(&self, job: JobId) -> Result<JobStatus, Error> {
        self.request_pause(wire::PauseRequest { job: job.0, paused: true }).await
    }

    /// Lets a paused job's tasks carry on.
    pub async fn resume(&self, job: JobId) -> Result<JobStatus, Error> {
        self.request_pause(wire::PauseRequest { job: job.0, paused: false }).await
    }

    /// Has a job's opportunistic tasks, present and future, made guaranteed as room allows.
    pub async fn promote(&self, job: JobId) -> Result<JobStatus, Error> {
        let request = wire::JobRequest { job: job.0 };
        Ok(self.call(request, async |mut cluster, request| cluster.promote(request).await).await?.into())
    }

    /// The jobs in any of `states`, newest first. With no states, all jobs.
    pub async fn list(&self, states: &[JobState]) -> Result<Vec<JobStatus>, Error> {
        let states: Vec<_> = states.iter().map(|&state| wire::JobState::from(state).into()).collect();
        let pages = paged(None, |start| {
            let request = wire::ListJobsRequest { states: states.clone(), start };
            async move {
                let page =
                    self.call(request, async |mut cluster, request| cluster.list_jobs(request).await).await?;
                Ok((page.jobs, page.next.map(Some)))
            }
        });
        pages.try_collect().await
    }

    /// A job's tasks that are in any of `states`, in order. With no states, all its tasks.
    pub fn tasks(
        &self,
        job: JobId,
        states: &[TaskState],
    ) -> impl Stream<Item = Result<TaskStatus, Error>> + use<'_> {
        self.list_tasks(tasks_request(job, states))
    }

    /// As [`Self::tasks`], and asks the nodes what each running task uses.
    pub fn tasks_with_usage(
        &self,
        job: JobId,
        states: &[TaskState],
    ) -> impl Stream<Item = Result<TaskStatus, Error>> + use<'_> {
        self.list_tasks(wire::ListTasksRequest { with_usage: true, ..tasks_request(job, states) })
    }

    /// Reads a job's logs.
    pub fn logs(&self, job: JobId, options: LogOptions) -> Logs {
        Logs::new(self.clone(), job, options)
    }

    /// The cluster's nodes, by name.
    pub async fn nodes(&self) -> Result<Vec<NodeStatus>, Error> {
        let pages = paged(String::new(), |start| async move {
            let request = wire::ListNodesRequest { start };
            let page =
                self.call(request, async |mut cluster, request| cluster.list_nodes(request).await).await?;
            Ok((page.nodes, page.next))
        });
        pages.try_collect().await
    }

    async fn request_pause(&self, request: wire::PauseRequest) -> Result<JobStatus, Error> {
        Ok(self.call(request, async |mut cluster, request| cluster.pause_job(request).await).await?.into())
    }

    fn list_tasks(
        &self,
        first: wire::ListTasksRequest,
    ) -> impl Stream<Item = Result<TaskStatus, Error>> + use<'_> {
        let job = self.status(JobId(first.job));
        let page = move |start| {
            let request = wire::ListTasksRequest { start, ..first.clone() };
            async move {
                let page = self
                    .call(request, async |mut cluster, request| cluster.list_tasks(request).await)
                    .await?;
                Ok((page.tasks, page.next))
            }
        };
        let tasks = stream::once(job).map_ok(move |job| {
            paged(0, page.clone()).map_ok(move |task: TaskStatus| task.with_role_from(&job))
        });
        tasks.try_flatten()
    }

    pub(crate) async fn prepare_and_upload(&self, job: &Job) -> Result<PreparedJob, Error> {
        let prepared = if job.names_files() {
            let job = job.clone();
            let reading = tokio::task::spawn_blocking(move || PreparedJob::new(&job));
            reading.await.map_err(|stopped| Error::InvalidJob(stopped.to_string()))??
        } else {
            PreparedJob::new(job)?
        };
        self.upload(&prepared, |_, _| {}).await?;
        Ok(prepared)
    }

    /// The messages of a call that starts with how things stand, and so can be made again if it breaks.
    pub(crate) fn watch_until<M, O, F, L>(
        &self,
        open: O,
        is_last: L,
    ) -> impl Stream<Item = Result<M, Error>> + Send + use<M, O, F, L>
    where
        M: Send,
        O: Fn(Self) -> F + Send + Sync,
        F: Future<Output = Result<Response<Streaming<M>>, Status>> + Send,
        L: FnMut(&M) -> bool + Send,
    {
        stream::try_unfold(Some((self.clone(), open, is_last, None)), |watch| async move {
            let Some((client, open, mut is_last, mut call)) = watch else { return Ok(None) };
            let mut outage = Outage::default();
            loop {
                let next = async {
                    let messages: &mut Streaming<M> = match &mut call {
                        Some(messages) => messages,
                        None => call.insert(open(client.clone()).await?.into_inner()),
                    };
                    messages.message().await?.ok_or_else(|| Status::unavailable("the watch was closed"))
                };
                match next.await {
                    Ok(message) => {
                        let rest = (!is_last(&message)).then_some((client, open, is_last, call));
                        return Ok(Some((message, rest)));
                    }
                    Err(status) => {
                        call = None;
                        outage.ride_out(&client, &status).await?;
                    }
                }
            }
        })
    }

    /// What to say of a call that will not be made again.
    pub(crate) fn failure(&self, status: &Status) -> Error {
        match (Absence::behind(status), self.channel.mismatch()) {
            (Some(Absence::StandingBy), _) => Error::NoLeader(transport::root_cause(status)),
            (Some(Absence::Foreign), _) => Error::foreign(&self.credentials, None),
            (_, Some(versions)) if status.code() == Code::Unimplemented => Error::OtherProtocol(versions),
            _ if self.is_relayed && Error::is_blurred(status) => {
                Error::Relayed(status.code(), status.message().to_owned())
            }
            _ => Error::from_status(status, &self.credentials.address),
        }
    }

    pub(crate) fn cluster(&self) -> ClusterClient<Leader> {
        ClusterClient::new(self.channel.clone())
    }

    pub(crate) async fn call<Q: Clone, R, F: Future<Output = Result<Response<R>, Status>>>(
        &self,
        request: Q,
        method: impl Fn(ClusterClient<Leader>, Q) -> F,
    ) -> Result<R, Error> {
        self.retry(|channel| method(ClusterClient::new(channel), request.clone())).await
    }

    pub(crate) async fn retry<R, F: Future<Output = Result<Response<R>, Status>>>(
        &self,
        attempt: impl Fn(Leader) -> F,
    ) -> Result<R, Error> {
        let mut outage = Outage::default();
        loop {
            match attempt(self.channel.clone()).await {
                Ok(reply) => return Ok(reply.into_inner()),
                Err(status) => outage.ride_out(self, &status).await?,
            }
        }
    }
}

/// A run of failed attempts.
#[derive(Default)]
pub(crate) struct Outage(Option<(Retries, Instant)>);

impl Outage {
    /// Waits before the next attempt, or gives the error if there should be none.
    pub async fn ride_out(&mut self, client: &Client, status: &Status) -> Result<(), Error> {
        if status.code() == Code::Unimplemented {
            // Its versions may be just behind this answer.
            let _ = client.channel.standing().await;
        }
        let (retries, began) =
            self.0.get_or_insert_with(|| (client.channel.retries(LONGEST_WAIT), Instant::now()));
        // A cluster that has never had a leader for us is not there, rather than away.
        let is_hopeless = Absence::behind(status)
            .is_some_and(|absence| absence == Absence::Foreign || client.channel.has_met_only_standbys());
        let patience = if client.is_relayed { crate::relay::PATIENCE } else { PATIENCE };
        if !transport::is_transient(status) || is_hopeless || began.elapsed() > patience {
            return Err(client.failure(status));
        }
        retries.wait().await;
        Ok(())
    }
}

/// The items of every page. `fetch` gives a page, and where the next one starts.
pub(crate) fn paged<S, W, T: From<W>, F: Future<Output = Result<(Vec<W>, Option<S>), Error>>>(
    first: S,
    fetch: impl Fn(S) -> F,
) -> impl Stream<Item = Result<T, Error>> {
    let pages = stream::try_unfold(Some(first), move |start| {
        let page = start.map(&fetch);
        async { if let Some(page) = page { page.await.map(Some) } else { Ok(None) } }
    });
    pages.map_ok(|page| stream::iter(page).map(|item| Ok(item.into()))).try_flatten()
}

pub(crate) fn tasks_request(job: JobId, states: &[TaskState]) -> wire::ListTasksRequest {
    let states = states.iter().map(|&state| wire::TaskState::from(state).into()).collect();
    wire::ListTasksRequest { job: job.0, states, ..Default::default() }
}

/// Makes a request safe to repeat when its reply is lost.
pub(crate) fn fresh_key() -> String {
    uuid::Uuid::new_v4().to_string()
}
