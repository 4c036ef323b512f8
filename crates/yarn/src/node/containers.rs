//! YARN's container protocol, as calls that the master's native token makes to the node's own service.

use std::collections::BTreeMap;

use heddle_protocol::{
    ContainerId,
    contract::Handover,
    token::Key,
    transport::{Authorized, Bearer, is_transient},
    wire::{
        ApplicationId, ContainerReport, ControlRequest, StartRequest,
        containers_client::ContainersClient,
        control_request::{Action, Plain},
        start_request::Task,
    },
};
use tonic::{Code, Status, transport::Channel};

use crate::{
    exception::Exception,
    exits,
    hadoop::{self, *},
    ids,
    ipc::{Call, Protocol, Service},
    launch,
    placing::Stamp,
    tokens::Ticket,
};

/// The most containers that one call may name. Each costs a native call.
const BATCH_LIMIT: usize = 1000;

pub struct Containers {
    key: Key,
    node: Channel,
}

/// One call's way to the node.
struct Caller<'a> {
    key: &'a Key,
    application: ApplicationId,
    node: ContainersClient<Authorized>,
}

impl Containers {
    pub fn new(handover: &Handover) -> Self {
        Self { key: handover.key.clone(), node: handover.node.clone() }
    }
}

impl Service for Containers {
    async fn call(&self, call: Call) -> Result<Vec<u8>, Exception> {
        let (Protocol::Containers, Some(application)) = (call.protocol, call.login.application) else {
            return Err(call.unknown_protocol());
        };
        let token =
            Bearer::new(&call.login.native).map_err(|bad| Exception::invalid_token(bad.to_string()))?;
        let caller =
            Caller { key: &self.key, application, node: ContainersClient::new(token.on(self.node.clone())) };
        match &*call.method {
            "startContainers" => call.answer(|request| caller.start_all(request)).await,
            "stopContainers" => call.answer(|request| caller.stop_all(request)).await,
            "getContainerStatuses" => call.answer(|request| caller.describe_all(request)).await,
            _ => Err(call.unknown_method()),
        }
    }
}

impl Caller<'_> {
    async fn start_all(
        mut self,
        request: StartContainersRequest,
    ) -> Result<StartContainersResponse, Exception> {
        let open = |it: StartContainerRequest| {
            let ticket = it.container_token.as_ref().and_then(Ticket::from_token)?;
            let container = ContainerId(self.key.verify_grant(&ticket.grant)?.container);
            let id = ids::container(self.application, Stamp::from(ticket.revision).attempt, container);
            Some((id, ticket, it.container_launch_context.unwrap_or_default()))
        };
        // Without a good token there is no id to put a failure under.
        let opened: Option<Vec<_>> =
            limited(request.start_container_request)?.into_iter().map(open).collect();
        let opened =
            opened.ok_or_else(|| Exception::yarn("a container token is missing, or is not for this node"))?;
        let mut reply = StartContainersResponse::default();
        for (id, ticket, context) in opened {
            match self.start(ticket, context).await {
                Ok(()) => reply.succeeded_requests.push(id),
                Err(exception) => reply.failed_requests.push(failure(id, exception)?),
            }
        }
        Ok(reply)
    }

    async fn start(&mut self, ticket: Ticket, context: ContainerLaunchContext) -> Result<(), Exception> {
        let Ticket { grant, task, revision } = ticket;
        let request = StartRequest {
            launch: Some(launch::translate(context, self.application, None)?),
            tasks: vec![Task { grant: Some(grant), task, ..Task::default() }],
            task_count: task.saturating_add(1),
            revision: Some(revision),
            ..StartRequest::default()
        };
        match self.node.start(request).await.map_err(refusal)?.into_inner().refused.pop() {
            Some(refused) => Err(Exception::yarn(format!(
                "the container cannot be started: {}\nhint: release it, and ask for another",
                refused.reason
            ))),
            None => Ok(()),
        }
    }

    /// One that the node does not have has ended or never started, so it is as its master wants it.
    async fn stop_all(mut self, request: StopContainersRequest) -> Result<StopContainersResponse, Exception> {
        let mut reply = StopContainersResponse::default();
        for id in limited(request.container_id)? {
            match self.control(&id, Some(Action::Stop(Plain {}))).await {
                Ok(_) => reply.succeeded_requests.push(id),
                Err(exception) => reply.failed_requests.push(failure(id, exception)?),
            }
        }
        Ok(reply)
    }

    async fn describe_all(
        mut self,
        request: GetContainerStatusesRequest,
    ) -> Result<GetContainerStatusesResponse, Exception> {
        let mut reply = GetContainerStatusesResponse::default();
        for id in limited(request.container_id)? {
            let absent = || Exception::yarn(format!("Container {id} is not handled by this NodeManager"));
            match self.control(&id, None).await.and_then(|report| report.ok_or_else(absent)) {
                Ok(report) => reply.status.push(status(id, report)),
                Err(exception) => reply.failed_requests.push(failure(id, exception)?),
            }
        }
        Ok(reply)
    }

    async fn control(
        &mut self,
        id: &hadoop::ContainerId,
        action: Option<Action>,
    ) -> Result<Option<ContainerReport>, Exception> {
        if id.attempt().application() != self.application {
            return Err(Exception::yarn(format!("{id} does not belong to {}", self.application)));
        }
        match self.node.control(ControlRequest { container: id.native().0, action }).await {
            Err(status) if status.code() == Code::NotFound => Ok(None),
            report => Ok(Some(report.map_err(refusal)?.into_inner())),
        }
    }
}

fn limited<T>(items: Vec<T>) -> Result<Vec<T>, Exception> {
    let too_many = || Exception::yarn(format!("one call may name at most {BATCH_LIMIT} containers"));
    Some(items).filter(|items| items.len() <= BATCH_LIMIT).ok_or_else(too_many)
}

fn refusal(status: Status) -> Exception {
    if is_transient(&status) {
        Exception::retriable(status.message())
    } else {
        Exception::yarn(status.message())
    }
}

/// What may pass fails the whole call instead, which the client then repeats.
fn failure(id: hadoop::ContainerId, exception: Exception) -> Result<ContainerExceptionMap, Exception> {
    if exception.is(Exception::retriable) {
        return Err(exception);
    }
    Ok(ContainerExceptionMap { container_id: Some(id), exception: Some(exception.into()) })
}

fn status(id: hadoop::ContainerId, report: ContainerReport) -> ContainerStatus {
    let native = report.status.unwrap_or_default();
    let (exit, named) =
        (native.exit.as_ref(), native.details.map_or_else(BTreeMap::new, |details| details.named));
    let state = if exit.is_some() { ContainerState::Complete } else { ContainerState::Running };
    ContainerStatus {
        container_id: Some(id),
        state: Some(state.into()),
        diagnostics: Some(
            exit.map(|exit| exits::diagnostics(exit, id.attempt().application(), native.task))
                .unwrap_or_default(),
        ),
        exit_status: Some(exit.map_or(exits::INVALID, exits::status)),
        capability: Some(ids::resource(native.size.unwrap_or_default(), &named)),
        ..ContainerStatus::default()
    }
}
