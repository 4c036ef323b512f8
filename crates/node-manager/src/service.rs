//! The node's gRPC service.

use std::sync::Arc;

use heddle_protocol::{
    auth::caller,
    spec::{check_name, check_string},
    token::Key,
    wire::{
        LogBatch, NodeLogRequest, PAGE, StartReply, StartRequest, claims, containers_server::Containers,
        start_reply::Refusal,
    },
};
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use crate::{
    driver::Message,
    logs::Logs,
    plan::{JobLaunch, Plan, Work},
};

pub struct Service {
    pub key: Key,
    pub driver: mpsc::Sender<Message>,
    pub logs: Logs,
}

#[tonic::async_trait]
impl Containers for Service {
    type ReadLogsStream = ReceiverStream<Result<LogBatch, Status>>;

    async fn start(&self, request: Request<StartRequest>) -> Result<Response<StartReply>, Status> {
        let plans = self.check(&caller(&request)?, request.into_inner())?;
        let (reply, refusals) = oneshot::channel();
        let _ = self.driver.send(Message::Start(plans, reply)).await;
        let refusals = refusals.await.map_err(|_| Status::unavailable("the node manager is stopping"))?;
        let refused =
            refusals.into_iter().map(|(id, stale)| Refusal { container: id.0, reason: stale.to_string() });
        Ok(Response::new(StartReply { refused: refused.collect() }))
    }

    async fn read_logs(
        &self,
        request: Request<Streaming<NodeLogRequest>>,
    ) -> Result<Response<Self::ReadLogsStream>, Status> {
        let mut requests = request.into_inner();
        let request =
            requests.message().await?.ok_or_else(|| Status::invalid_argument("no logs were named"))?;
        let logs = self.logs.clone();
        let (sink, batches) = mpsc::channel(2);
        tokio::spawn(async move {
            let finish = async move { while let Ok(Some(_)) = requests.message().await {} };
            if let Err(error) = logs.stream(request, finish, &sink).await {
                let _ = sink.send(Err(Status::data_loss(format!("cannot read a log: {error}")))).await;
            }
        });
        Ok(Response::new(ReceiverStream::new(batches)))
    }
}

impl Service {
    /// A master is its user's program, so nothing that it sends is trusted.
    fn check(&self, master: &claims::Master, request: StartRequest) -> Result<Vec<Plan>, Status> {
        let invalid = |problem: &dyn std::fmt::Display| Status::invalid_argument(problem.to_string());
        if request.tasks.len() > PAGE {
            return Err(invalid(&format_args!("one call may start at most {PAGE} containers")));
        }
        let launch = request.launch.unwrap_or_default();
        launch
            .validate(request.tasks.iter().all(|task| task.input.is_some()))
            .map_err(|error| invalid(&error))?;
        check_name(&request.job_name)
            .map_err(|problem| invalid(&format_args!("the job's name {problem}")))?;
        let job = Arc::new(JobLaunch { name: request.job_name, task_count: request.task_count, launch });
        let plans = request.tasks.into_iter().map(|task| {
            check_string("each_line", task.input()).map_err(|error| invalid(&error))?;
            let grant = task.grant.and_then(|signed| self.key.verify_grant(&signed));
            let grant = grant
                .filter(|grant| (grant.job, grant.attempt) == (master.job, master.attempt))
                .ok_or_else(|| Status::permission_denied("the grant is not for this master on this node"))?;
            Ok(Plan { grant, work: Work::Task { job: job.clone(), task: task.task, input: task.input } })
        });
        plans.collect()
    }
}
