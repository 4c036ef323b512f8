//! The master protocol. To the resource manager, the front is each YARN application's master.
//!
//! A master that has registered has a `link`: a native stream, and an `attempt` that translates. Nothing of that outlives
//! the stream. A master whose link has gone is told to register again, as it is when Hadoop's own resource manager restarts.

mod asks;
mod attempt;
mod containers;
mod link;
mod replies;
mod requests;
#[cfg(test)]
mod tests;

use std::{collections::HashMap, sync::Arc, time::Duration};

use heddle_protocol::{
    leader::Leader,
    transport::Bearer,
    wire::{ApplicationId, applications_client::ApplicationsClient, claims::Holder},
};
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, oneshot},
    time::timeout,
};
use tonic::{Code, Status};

use self::link::{Answer, Command, Link};
use crate::{exception::Exception, hadoop, hosts::Hosts, ids, ipc::Call, tokens::Login};

/// Calls of one master that may wait for their turn.
const CALL_QUEUE: usize = 16;
/// A snapshot waits for every node that may hold the application. Hadoop's client gives a call two minutes.
const SNAPSHOT_PATIENCE: Duration = Duration::from_mins(1);
/// How long the reply to an unregistration waits before it says "not yet".
const FINISH_PATIENCE: Duration = Duration::from_secs(5);

pub struct Masters {
    channel: Leader,
    hosts: Hosts,
    links: Arc<Links>,
}

/// By the master's container.
type Links = Mutex<HashMap<u64, mpsc::Sender<Command>>>;

/// Who is calling.
#[derive(Clone)]
struct Master {
    application: ApplicationId,
    attempt: u32,
    container: u64,
    channel: Leader,
}

/// How a master stands that has no link.
enum Standing {
    Unknown,
    /// Its job has yet to finish.
    Unregistering,
    Unregistered,
}

impl Masters {
    pub fn new(channel: Leader, hosts: Hosts) -> Self {
        Self { channel, hosts, links: Arc::default() }
    }

    pub async fn call(&self, call: Call) -> Result<Vec<u8>, Exception> {
        let master = &self.master_of(&call.login)?;
        match &*call.method {
            "registerApplicationMaster" => {
                call.answer(async |request| self.register(master, request).await).await
            }
            "allocate" => call.answer(async |request| self.allocate(master, request).await).await,
            "finishApplicationMaster" => {
                call.answer(async |request| self.finish(master, request).await).await
            }
            _ => Err(call.unknown_method()),
        }
    }

    async fn register(
        &self,
        master: &Master,
        request: hadoop::RegisterApplicationMasterRequest,
    ) -> Result<hadoop::RegisterApplicationMasterResponse, Exception> {
        self.hosts.maximum().await?;
        self.links.lock().entry(master.container).or_insert_with(|| {
            let (sender, commands) = mpsc::channel(CALL_QUEUE);
            tokio::spawn(serve(master.clone(), self.hosts.clone(), self.links.clone(), commands));
            sender
        });
        let reply = self.ask(master, |answer| Command::Register(request, answer)).await;
        reply.unwrap_or_else(|| Err(Status::unavailable("the registration was cut short").into()))
    }

    async fn allocate(
        &self,
        master: &Master,
        request: hadoop::AllocateRequest,
    ) -> Result<hadoop::AllocateResponse, Exception> {
        let next_id = attempt::successor(request.response_id());
        if let Some(reply) = self.ask(master, |answer| Command::Allocate(request, answer)).await {
            return reply;
        }
        match master.standing().await? {
            Standing::Unknown => Err(master.not_registered()),
            // Its heartbeats go on while it cleans up.
            _ => Ok(replies::heartbeat(next_id, Vec::new(), &self.hosts.view())),
        }
    }

    async fn finish(
        &self,
        master: &Master,
        request: hadoop::FinishApplicationMasterRequest,
    ) -> Result<hadoop::FinishApplicationMasterResponse, Exception> {
        let _ = timeout(FINISH_PATIENCE, self.ask(master, |answer| Command::Finish(request, answer))).await;
        let is_unregistered = match master.standing().await? {
            Standing::Unknown => return Err(master.not_registered()),
            Standing::Unregistering => false,
            Standing::Unregistered => true,
        };
        Ok(hadoop::FinishApplicationMasterResponse { is_unregistered: Some(is_unregistered) })
    }

    /// None if the master has no link, or that has ended meanwhile.
    async fn ask<T>(
        &self,
        master: &Master,
        command: impl FnOnce(Answer<T>) -> Command,
    ) -> Option<Result<T, Exception>> {
        let (link, (answer, reply)) = (self.links.lock().get(&master.container)?.clone(), oneshot::channel());
        link.send(command(answer)).await.ok()?;
        reply.await.ok()
    }

    fn master_of(&self, login: &Login) -> Result<Master, Exception> {
        match (&login.holder, login.application, Bearer::new(&login.native)) {
            (Holder::Master(claims), Some(application), Ok(token)) => Ok(Master {
                application,
                attempt: claims.attempt,
                container: claims.container,
                channel: self.channel.with_token(token),
            }),
            _ => Err(Exception::access_denied("this token is not an application master's")),
        }
    }
}

async fn serve(master: Master, hosts: Hosts, links: Arc<Links>, mut commands: mpsc::Receiver<Command>) {
    let opening = Link::open(master.channel.clone(), hosts, master.application, master.attempt);
    let too_long = || Status::unavailable("the resource manager is waiting for nodes to report");
    let why = match timeout(SNAPSHOT_PATIENCE, opening).await.unwrap_or_else(|_| Err(too_long())) {
        Ok(link) => link.run(&mut commands).await,
        Err(why) => why,
    };
    tracing::debug!(application = %master.application, why = why.message(), "a YARN master's stream has ended");
    links.lock().remove(&master.container);
    commands.close();
    while let Some(command) = commands.recv().await {
        if let Command::Register(_, answer) = command {
            let _ = answer.send(Err(master.exception(why.clone())));
        }
    }
}

impl Master {
    async fn standing(&self) -> Result<Standing, Exception> {
        let reply = ApplicationsClient::new(self.channel.clone()).get_application(self.application).await;
        let job = reply.map_err(|status| self.exception(status))?.into_inner().job.unwrap_or_default();
        let report = job.application.as_ref().and_then(|application| application.report.as_ref());
        match (report.is_some_and(|report| report.ending.is_some()), job.state().is_final()) {
            (false, false) => Ok(Standing::Unknown),
            (true, false) => Ok(Standing::Unregistering),
            (true, true) => Ok(Standing::Unregistered),
            (false, true) => Err(self.exception(Status::permission_denied(job.diagnostics))),
        }
    }

    fn not_registered(&self) -> Exception {
        let attempt = ids::attempt(self.application, self.attempt);
        Exception::not_registered(format!("{attempt} is not registered with this resource manager"))
    }

    /// A master that hears that its attempt is not found shuts down.
    fn exception(&self, status: Status) -> Exception {
        if !matches!(status.code(), Code::PermissionDenied | Code::NotFound) {
            return status.into();
        }
        let attempt = ids::attempt(self.application, self.attempt);
        Exception::attempt_not_found(format!("{attempt} is over: {}", status.message()))
    }
}
