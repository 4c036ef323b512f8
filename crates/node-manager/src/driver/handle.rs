//! How the rest of the node manager reaches the driver.

use std::os::fd::OwnedFd;

use heddle_protocol::{
    ContainerId, Time,
    wire::{Exit, NodeFigures, NodeReport, PAGE, Past, Usage},
};
use tokio::{
    runtime,
    sync::{mpsc, oneshot},
    task::spawn_blocking,
};
use tonic::Status;

use super::Driver;
use crate::{
    core::{Core, Denial, Event},
    keeper::protocol::{Command, Exec, Measure, Process},
    meters,
    plan::Attachment,
};

/// Messages that may wait for the core before their senders are made to wait too.
const INBOX: usize = 1024;

type Work = Box<dyn FnOnce(&mut Driver) + Send>;
pub type Inbox = mpsc::Receiver<Work>;

#[derive(Clone)]
pub struct Handle(mpsc::Sender<Work>);

impl Handle {
    pub fn new() -> (Self, Inbox) {
        let (sender, inbox) = mpsc::channel(INBOX);
        (Self(sender), inbox)
    }

    pub async fn send(&self, event: Event) {
        // The driver stops only as the daemon does.
        let _ = self.0.send(Box::new(|driver| driver.handle(event))).await;
    }

    pub fn blocking_send(&self, event: Event) {
        let _ = self.0.blocking_send(Box::new(|driver| driver.handle(event)));
    }

    /// Sends events that share a turn, with the streams of any launch that they may lead to.
    pub fn blocking_send_all(&self, events: Vec<Event>, streams: Option<(ContainerId, [OwnedFd; 3])>) {
        if !events.is_empty() {
            let _ = self.0.blocking_send(Box::new(move |driver| {
                driver.streams.extend(streams);
                events.into_iter().for_each(|event| driver.handle(event));
            }));
        }
    }

    /// There is a new stream to the resource manager, and this is where its reports go.
    pub async fn report_to(&self, reports: mpsc::Sender<Vec<NodeReport>>) {
        let _ = self.call(|driver| driver.reports = Some(reports)).await;
    }

    pub async fn announce_yarn(&self, address: String) {
        let _ = self.0.send(Box::new(|driver| driver.parts.core.announce_yarn(address))).await;
    }

    pub async fn ask<T: Send + 'static>(
        &self,
        request: impl FnOnce(&mut Core, Time) -> Result<T, Denial> + Send + 'static,
    ) -> Result<T, Status> {
        Ok(self.call(|driver| request(&mut driver.parts.core, driver.parts.clock.now())).await??)
    }

    /// Which copy of its task a container is.
    pub fn blocking_copy_in(&self, id: ContainerId) -> Option<u32> {
        runtime::Handle::current().block_on(self.call(move |driver| driver.parts.core.copy_in(id))).ok()?
    }

    /// What a restored resource manager asks for, in pages.
    pub async fn past(&self) -> anyhow::Result<Vec<Past>> {
        let (epoch, localizer) =
            self.call(|driver| (driver.parts.core.epoch(), driver.parts.localizer.clone())).await?;
        let folders = spawn_blocking(move || localizer.states.census()).await??;
        let pages = folders.chunks(PAGE).map(|folders| Past { folders: folders.into(), epoch: None });
        Ok(pages.chain([Past { folders: Vec::new(), epoch: Some(epoch) }]).collect())
    }

    /// Gives an interactive task the streams that it waits for.
    pub async fn attach(
        &self,
        id: ContainerId,
        attachment: Attachment,
        streams: [OwnedFd; 3],
    ) -> Result<(), Status> {
        let attached = self.call(move |driver| {
            driver
                .parts
                .core
                .attach(id, attachment, driver.parts.clock.now())
                .map(|()| drop(driver.streams.insert(id, streams)))
        });
        Ok(attached.await??)
    }

    /// Starts a process in a running container. Gives its session's number, and how it ends.
    pub async fn exec(
        &self,
        id: ContainerId,
        process: Process,
        streams: [OwnedFd; 3],
    ) -> Result<(u64, oneshot::Receiver<Exit>), Status> {
        self.call(move |driver| {
            let (session, (waiter, exit)) = (driver.next_question(), oneshot::channel());
            driver.sessions.insert(session, waiter);
            driver.parts.keeper.pass(streams);
            driver.parts.keeper.send(Command::Exec(Exec { container: id.0, session, process }));
            (session, exit)
        })
        .await
    }

    pub async fn end_session(&self, session: u64) {
        let _ = self.call(move |driver| driver.parts.keeper.send(Command::EndSession(session))).await;
    }

    /// What those of the containers that are running use.
    pub async fn measure(&self, containers: Vec<u64>) -> Result<Vec<Usage>, Status> {
        let asked = self.call(|driver| {
            let (request, (waiter, usage)) = (driver.next_question(), oneshot::channel());
            driver.measurements.insert(request, waiter);
            driver.parts.keeper.send(Command::Measure(Measure { request, containers }));
            usage
        });
        asked.await?.await.map_err(|_| Status::unavailable("the node's keeper died"))
    }

    pub async fn figures(&self) -> Result<NodeFigures, Status> {
        self.call(|driver| meters::known(&driver.parts.core, &driver.totals)).await
    }

    /// Why the store cannot be written, if it cannot.
    pub async fn store_trouble(&self) -> Option<heddle_store::Error> {
        self.call(|driver| driver.parts.store.durable().trouble()).await.ok()?
    }

    async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Driver) -> T + Send + 'static,
    ) -> Result<T, Status> {
        let (reply, answer) = oneshot::channel();
        let _ = self.0.send(Box::new(|driver| drop(reply.send(work(driver))))).await;
        answer.await.map_err(|_| Status::unavailable("the node manager is stopping"))
    }
}

impl From<Denial> for Status {
    fn from(denial: Denial) -> Self {
        let code = match denial {
            Denial::NoSuchContainer(_) => tonic::Code::NotFound,
            Denial::StaleMaster => tonic::Code::PermissionDenied,
            Denial::WrongState(_) | Denial::StateInUse | Denial::Impossible(_) => {
                tonic::Code::FailedPrecondition
            }
            Denial::Invalid(_) => tonic::Code::InvalidArgument,
        };
        Self::new(code, denial.to_string())
    }
}
