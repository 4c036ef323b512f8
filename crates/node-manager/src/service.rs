//! The gRPC service for the node's containers.

use std::{fmt::Display, sync::Arc};

use futures_util::stream::BoxStream;
use heddle_protocol::{
    ContainerId,
    auth::caller,
    token::Key,
    transport::spawn_replies,
    wire::{containers_server::Containers, *},
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use crate::{driver::Handle, localizer::Localizer, session, start_request};

pub type Reply<T> = Result<Response<T>, Status>;

pub struct Service {
    pub key: Key,
    pub driver: Handle,
    pub localizer: Arc<Localizer>,
}

#[tonic::async_trait]
impl Containers for Service {
    type ReadLogsStream = BoxStream<'static, Result<LogBatch, Status>>;
    type CollectLogsStream = BoxStream<'static, Result<JobLogs, Status>>;
    type OpenSessionStream = ReceiverStream<Result<SessionOutput, Status>>;

    async fn start(&self, request: Request<StartRequest>) -> Reply<StartReply> {
        let start = start_request::serve(&self.key, &caller(&request)?, request.into_inner())?;
        self.driver.ask(|core, now| Ok(start(core, now))).await.map(Response::new)
    }

    async fn control(&self, request: Request<ControlRequest>) -> Reply<ContainerReport> {
        let (master, ControlRequest { container, action }) = (caller(&request)?, request.into_inner());
        self.driver
            .ask(move |core, now| core.control(&master, ContainerId(container), action, now))
            .await
            .map(Response::new)
    }

    async fn measure(&self, request: Request<MeasureRequest>) -> Reply<MeasureReply> {
        Ok(Response::new(MeasureReply { usage: self.driver.measure(request.into_inner().containers).await? }))
    }

    async fn open_session(
        &self,
        request: Request<Streaming<SessionInput>>,
    ) -> Reply<Self::OpenSessionStream> {
        let output = session::open(self.driver.clone(), &self.localizer, request.into_inner()).await?;
        Ok(Response::new(ReceiverStream::new(output)))
    }

    async fn collect_logs(&self, request: Request<CollectRequest>) -> Reply<Self::CollectLogsStream> {
        let (logs, jobs) = (self.localizer.logs.clone(), request.into_inner().jobs);
        Ok(Response::new(spawn_replies(2, |sink| logs.collect(jobs, sink))))
    }

    async fn read_logs(&self, request: Request<Streaming<NodeLogRequest>>) -> Reply<Self::ReadLogsStream> {
        let mut requests = request.into_inner();
        let request = requests.message().await?.ok_or_else(|| invalid("no logs were named"))?;
        let logs = self.localizer.logs.clone();
        Ok(Response::new(spawn_replies(2, async move |sink| {
            let finish = async move { while let Ok(Some(_)) = requests.message().await {} };
            let sent = logs.stream(request, finish, &sink).await;
            sent.map_err(|error| Status::data_loss(format!("cannot read a log: {error}")))
        })))
    }
}

pub fn invalid(problem: impl Display) -> Status {
    Status::invalid_argument(problem.to_string())
}
