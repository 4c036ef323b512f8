//! An application's master, which keeps what Hadoop's client library would.

use std::{collections::BTreeMap, mem};

use heddle_yarn::{credentials::Credentials, hadoop::*, ipc::Protocol, tokens::Purpose};
use integration_tests::{eventually, until};
use prost::Message;

use crate::{Connection, Thrown, shell, size, token_of_kind};

/// The place of the row that has a request's total.
pub const ANYWHERE: &str = "*";

pub struct Master {
    pub application: ApplicationId,
    pub credentials: Credentials,
    /// Of the process that stands for it. None if it is unmanaged.
    pub pid: Option<i32>,
    /// What its next heartbeat will carry.
    pub response_id: i32,
    /// By `HOST:PORT`.
    pub node_tokens: BTreeMap<String, Token>,
    /// All that it has been told, less what `granted` and `end_of` have given out.
    pub grants: Vec<Container>,
    pub ends: Vec<ContainerStatus>,
    address: String,
    connection: Option<Connection>,
}

/// A row for containers of one core.
pub fn ask(priority: i32, place: &str, count: i32) -> ResourceRequest {
    ResourceRequest {
        priority: Some(Priority { priority: Some(priority) }),
        resource_name: Some(place.into()),
        capability: Some(size(1, 128)),
        num_containers: Some(count),
        allocation_request_id: Some(0),
        ..ResourceRequest::default()
    }
}

impl Master {
    pub fn new(
        address: &str,
        application: ApplicationId,
        credentials: Credentials,
        pid: Option<i32>,
    ) -> Self {
        let (node_tokens, grants, ends) = Default::default();
        let address = address.to_owned();
        Self {
            application,
            credentials,
            pid,
            response_id: 0,
            node_tokens,
            grants,
            ends,
            address,
            connection: None,
        }
    }

    /// Its application's id, as `heddle` takes it.
    pub fn job(&self) -> String {
        heddle_protocol::wire::ApplicationId::from(self.application).to_string()
    }

    /// As Hadoop's client does, it connects again if it must, and waits for a resource manager that is not ready.
    pub fn call<Reply: Message + Default>(
        &mut self,
        method: &str,
        request: &impl Message,
    ) -> Result<Reply, Thrown> {
        let token = token_of_kind(&self.credentials, Purpose::Master);
        eventually(&format!("a reply to {method}"), || {
            let open = || Connection::log_in(&self.address, Protocol::Master, &token);
            let connection = self.connection.take().map_or_else(open, Ok);
            match connection.and_then(|connection| self.connection.insert(connection).call(method, request)) {
                Err(thrown)
                    if ["EOFException", "StandbyException"].iter().any(|it| thrown.class.ends_with(it)) =>
                {
                    self.connection = None;
                    None
                }
                result => Some(result),
            }
        })
    }

    pub fn register(&mut self) -> Result<RegisterApplicationMasterResponse, Thrown> {
        let (host, rpc_port) = (Some("master.example".into()), Some(7077));
        self.register_as(&RegisterApplicationMasterRequest { host, rpc_port, tracking_url: None })
    }

    pub fn register_as(
        &mut self,
        request: &RegisterApplicationMasterRequest,
    ) -> Result<RegisterApplicationMasterResponse, Thrown> {
        let reply: RegisterApplicationMasterResponse = self.call("registerApplicationMaster", request)?;
        self.response_id = 0;
        self.keep(&reply.nm_tokens_from_previous_attempts);
        Ok(reply)
    }

    /// One heartbeat. The response id is filled in.
    pub fn allocate(&mut self, request: AllocateRequest) -> Result<AllocateResponse, Thrown> {
        let request = AllocateRequest { response_id: Some(self.response_id), ..request };
        let reply: AllocateResponse = self.call("allocate", &request)?;
        self.response_id = reply.response_id();
        self.keep(&reply.nm_tokens);
        self.grants.extend_from_slice(&reply.allocated_containers);
        self.ends.extend_from_slice(&reply.completed_container_statuses);
        Ok(reply)
    }

    #[track_caller]
    pub fn heartbeat(&mut self) -> AllocateResponse {
        self.ask([])
    }

    #[track_caller]
    pub fn ask(&mut self, rows: impl Into<Vec<ResourceRequest>>) -> AllocateResponse {
        self.allocate(AllocateRequest { ask: rows.into(), ..AllocateRequest::default() }).unwrap()
    }

    #[track_caller]
    pub fn release(&mut self, container: &Container) -> AllocateResponse {
        self.allocate(AllocateRequest { release: Vec::from_iter(container.id), ..AllocateRequest::default() })
            .unwrap()
    }

    /// Waits for just so many grants.
    #[track_caller]
    pub fn granted<const COUNT: usize>(&mut self) -> [Container; COUNT] {
        until("the grants", || {
            self.heartbeat();
            self.grants.len() >= COUNT
        });
        mem::take(&mut self.grants).try_into().unwrap()
    }

    /// Asks for so many containers anywhere, and waits for them.
    #[track_caller]
    pub fn obtain<const COUNT: usize>(&mut self) -> [Container; COUNT] {
        self.ask([ask(1, ANYWHERE, COUNT as i32)]);
        self.granted()
    }

    /// Waits to be told that a container has ended.
    #[track_caller]
    pub fn end_of(&mut self, container: &Container) -> ContainerStatus {
        eventually("a container's end", || {
            self.heartbeat();
            self.ends.extract_if(.., |end| end.container_id == container.id).next()
        })
    }

    /// Logs in to a container's node.
    pub fn node_of(&self, container: &Container) -> Result<Connection, Thrown> {
        let address = container.node_id.as_ref().unwrap().to_string();
        Connection::log_in(&address, Protocol::Containers, &self.node_tokens[&address])
    }

    /// The failure of the one container counts as the call's.
    pub fn start(&self, container: &Container, context: ContainerLaunchContext) -> Result<(), Thrown> {
        let container_token = container.container_token.clone();
        let start = StartContainerRequest { container_launch_context: Some(context), container_token };
        let request = StartContainersRequest { start_container_request: vec![start] };
        let reply: StartContainersResponse = self.node_of(container)?.call("startContainers", &request)?;
        outcome(container, &reply.succeeded_requests, &reply.failed_requests)
    }

    /// Starts a [`shell`] command.
    #[track_caller]
    pub fn run(&self, container: &Container, command: &str) {
        self.start(container, shell(command)).unwrap();
    }

    pub fn stop(&self, container: &Container) -> Result<(), Thrown> {
        let request = StopContainersRequest { container_id: Vec::from_iter(container.id) };
        let reply: StopContainersResponse = self.node_of(container)?.call("stopContainers", &request)?;
        outcome(container, &reply.succeeded_requests, &reply.failed_requests)
    }

    /// Unregisters, and waits for that to be accepted.
    #[track_caller]
    pub fn finish(&mut self, status: FinalApplicationStatus, diagnostics: &str) {
        let request = FinishApplicationMasterRequest {
            diagnostics: Some(diagnostics.into()),
            tracking_url: None,
            final_application_status: Some(status.into()),
        };
        until("the master to be unregistered", || {
            self.call::<FinishApplicationMasterResponse>("finishApplicationMaster", &request)
                .unwrap()
                .is_unregistered()
        });
    }

    fn keep(&mut self, tokens: &[NmToken]) {
        for NmToken { node_id, token } in tokens.iter().cloned() {
            self.node_tokens.insert(node_id.unwrap().to_string(), token.unwrap());
        }
    }
}

#[track_caller]
fn outcome(
    container: &Container,
    succeeded: &[ContainerId],
    failed: &[ContainerExceptionMap],
) -> Result<(), Thrown> {
    if let Some(exception) = failed.first().and_then(|failure| failure.exception.as_ref()) {
        return Err(Thrown { class: exception.class_name().into(), message: exception.message().into() });
    }
    assert_eq!(succeeded, container.id.as_slice());
    Ok(())
}
