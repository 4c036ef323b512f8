//! The task that owns one [`Attempt`] and its native stream. A call's work is done here, so a caller that hangs up
//! leaves nothing half done.

use std::time::Duration;

use heddle_protocol::{
    leader::Leader,
    transport::ungroup,
    wire::{ApplicationId, MasterRequest, MasterUpdate, masters_client::MastersClient},
};
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep_until, timeout},
};
use tonic::{Status, Streaming};

use super::attempt::{Attempt, Heartbeat};
use crate::{exception::Exception, hadoop, hosts::Hosts};

/// A master that makes no call for this long loses its stream, and so its asks and its unused grants. It may register
/// again until the resource manager gives it up too.
const SILENCE: Duration = Duration::from_mins(5);
/// How long a reply waits for the scheduler, which may itself be waiting for the disk.
const SCHEDULER_PATIENCE: Duration = Duration::from_millis(500);
/// Turns that the resource manager may leave unread.
const REQUEST_QUEUE: usize = 1024;

pub type Answer<T> = oneshot::Sender<Result<T, Exception>>;

pub enum Command {
    Register(hadoop::RegisterApplicationMasterRequest, Answer<hadoop::RegisterApplicationMasterResponse>),
    Allocate(hadoop::AllocateRequest, Answer<hadoop::AllocateResponse>),
    /// It is never answered: the sender is dropped when the stream ends.
    Finish(hadoop::FinishApplicationMasterRequest, Answer<()>),
}

pub struct Link {
    attempt: Attempt,
    hosts: Hosts,
    requests: mpsc::Sender<Vec<MasterRequest>>,
    updates: Streaming<MasterUpdate>,
    /// The latest that was sent, and the latest to have come back.
    mark: u64,
    stored: u64,
}

impl Link {
    /// Waits for the snapshot. `channel` has the master's token.
    pub async fn open(
        channel: Leader,
        hosts: Hosts,
        application: ApplicationId,
        attempt: u32,
    ) -> Result<Self, Status> {
        let (requests, queue) = mpsc::channel(REQUEST_QUEUE);
        let mut updates = MastersClient::new(channel).manage(ungroup(queue)).await?.into_inner();
        let mut snapshot: Vec<MasterUpdate> = Vec::new();
        while snapshot.last().is_none_or(|update| update.more) {
            snapshot.push(live(updates.message().await)?);
        }
        let attempt = Attempt::resume(application, attempt, snapshot, &hosts.view());
        Ok(Self { attempt, hosts, requests, updates, mark: 0, stored: 0 })
    }

    /// Serves the master until the stream ends, and says why that was.
    pub async fn run(mut self, commands: &mut mpsc::Receiver<Command>) -> Status {
        let (mut last_call, mut finishing) = (Instant::now(), Vec::new());
        loop {
            let done = tokio::select! {
                update = self.updates.message() => self.take(update),
                () = self.hosts.changed() => Ok(()),
                Some(command) = commands.recv() => {
                    last_call = Instant::now();
                    self.obey(command, &mut finishing).await
                }
                () = sleep_until(last_call + SILENCE) => Err(Status::deadline_exceeded("its master is silent")),
            };
            if let Err(why) = done.and_then(|()| self.flush()) {
                return why;
            }
        }
    }

    async fn obey(&mut self, command: Command, finishing: &mut Vec<Answer<()>>) -> Result<(), Status> {
        match command {
            Command::Register(request, answer) => {
                let reply = self.attempt.register(request, &self.hosts.view());
                // So that whoever hears from the master next finds the application running.
                self.await_turn().await?;
                let _ = answer.send(reply);
            }
            Command::Allocate(request, answer) => {
                let heartbeat = self.attempt.allocate(request, &self.hosts.view());
                if let Ok(Heartbeat::Reply { has_asked: true }) = heartbeat {
                    timeout(SCHEDULER_PATIENCE, self.await_grants()).await.unwrap_or(Ok(()))?;
                }
                let _ = answer.send(heartbeat.map(|heartbeat| match heartbeat {
                    Heartbeat::Repeat(reply) => *reply,
                    Heartbeat::Reply { .. } => self.attempt.reply(&self.hosts.view()),
                }));
            }
            Command::Finish(request, answer) => {
                self.attempt.finish(&request);
                finishing.retain(|answer| !answer.is_closed());
                finishing.push(answer);
            }
        }
        Ok(())
    }

    /// Waits until the scheduler has granted all that fits now. It is safe to cancel.
    async fn await_grants(&mut self) -> Result<(), Status> {
        loop {
            self.send_mark()?;
            let mut was_granted = false;
            while self.stored < self.mark && self.attempt.is_waiting() {
                let update = self.updates.message().await;
                was_granted |= matches!(&update, Ok(Some(update)) if !update.grants.is_empty());
                self.take(update)?;
            }
            // One turn grants only so many, and a grant that was given back leaves an ask to be made again.
            if !(was_granted && self.attempt.is_waiting()) {
                return Ok(());
            }
        }
    }

    /// Waits, though not for a disk that is stuck, until the resource manager has stored all that it was sent.
    async fn await_turn(&mut self) -> Result<(), Status> {
        self.send_mark()?;
        let stored = async {
            while self.stored < self.mark {
                let update = self.updates.message().await;
                self.take(update)?;
            }
            Ok(())
        };
        timeout(SCHEDULER_PATIENCE, stored).await.unwrap_or(Ok(()))
    }

    fn take(&mut self, update: Result<Option<MasterUpdate>, Status>) -> Result<(), Status> {
        let update = live(update)?;
        self.stored = self.stored.max(update.stored);
        self.attempt.on_update(update, &self.hosts.view());
        Ok(())
    }

    fn send_mark(&mut self) -> Result<(), Status> {
        self.mark += 1;
        let mut requests = self.attempt.take_requests(&self.hosts.view());
        requests.push(MasterRequest { mark: self.mark, ..MasterRequest::default() });
        self.send(requests)
    }

    fn flush(&mut self) -> Result<(), Status> {
        let requests = self.attempt.take_requests(&self.hosts.view());
        if requests.is_empty() { Ok(()) } else { self.send(requests) }
    }

    fn send(&self, requests: Vec<MasterRequest>) -> Result<(), Status> {
        self.requests
            .try_send(requests)
            .map_err(|_| Status::unavailable("the resource manager is not reading"))
    }
}

/// An update that is not the stream's last word.
fn live(update: Result<Option<MasterUpdate>, Status>) -> Result<MasterUpdate, Status> {
    match update? {
        None => Err(Status::unavailable("the stream was closed")),
        Some(update) if update.shutdown.is_empty() => Ok(update),
        Some(update) => Err(Status::permission_denied(update.shutdown)),
    }
}
