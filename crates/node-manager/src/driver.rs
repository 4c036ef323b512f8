//! The one task that owns the core: it feeds it events, and carries out its effects.

use std::{path::PathBuf, pin::pin, sync::Arc};

use anyhow::bail;
use heddle_protocol::{
    Clock, ContainerId,
    wire::{ContainerStatus, Exit, NodeReport},
};
use heddle_store::Store;
use tokio::{
    sync::{mpsc, oneshot},
    task::spawn_blocking,
};

use crate::{
    core::{Core, Effect, Event, Stale},
    keeper::{
        link::KeeperLink,
        protocol::{Command, Recipe},
    },
    localizer::Localizer,
    plan::{Plan, Work},
};

/// Messages that may wait for the core before their senders are made to wait too.
pub const INBOX: usize = 1024;

pub enum Message {
    Event(Event),
    /// A new stream to the resource manager, and where to put reports for it.
    Connected(mpsc::Sender<Vec<NodeReport>>),
    /// Containers to start, and where to say which were refused.
    Start(Vec<Plan>, oneshot::Sender<Vec<(ContainerId, Stale)>>),
}

pub struct Driver {
    pub core: Core,
    pub clock: Clock,
    pub store: Store,
    pub batches: u64,
    pub keeper: KeeperLink,
    /// The data folder and our own program, for starting another keeper.
    pub keeper_start: (PathBuf, PathBuf),
    pub localizer: Arc<Localizer>,
    pub reports: Option<mpsc::Sender<Vec<NodeReport>>>,
    pub sender: mpsc::Sender<Message>,
}

impl Driver {
    /// Runs until `stop` completes, and then stores what it knows.
    pub async fn run(
        mut self,
        mut inbox: mpsc::Receiver<Message>,
        stop: impl Future<Output = ()>,
    ) -> anyhow::Result<()> {
        let (mut stop, mut durable) = (pin!(stop), self.store.durable());
        self.free_leftovers()?;
        loop {
            self.finish_turn().await?;
            tokio::select! {
                Some(message) = inbox.recv() => self.take(message),
                held = self.keeper.receive() => match held {
                    Ok(held) => self.core.handle(Event::KeeperReported(held), self.clock.now()),
                    Err(error) => self.replace_keeper(&error).await?,
                },
                error = durable.failed() => return Err(error.into()),
                () = self.clock.sleep_until(self.core.next_deadline()) => {}
                () = &mut stop => break,
            }
            while let Ok(Some(held)) = self.keeper.received() {
                self.core.handle(Event::KeeperReported(held), self.clock.now());
            }
            for _ in 0..inbox.len() {
                inbox.try_recv().into_iter().for_each(|message| self.take(message));
            }
        }
        self.core.save();
        self.finish_turn().await?;
        self.store.close().await;
        self.localizer.folders.remove_work_if_empty();
        Ok(())
    }

    fn take(&mut self, message: Message) {
        let now = self.clock.now();
        match message {
            Message::Event(event) => self.core.handle(event, now),
            Message::Connected(reports) => self.reports = Some(reports),
            Message::Start(plans, reply) => {
                let refused = plans
                    .into_iter()
                    .filter_map(|plan| Some((plan.container(), self.core.start(plan, now).err()?)));
                let _ = reply.send(refused.collect());
            }
        }
    }

    async fn finish_turn(&mut self) -> anyhow::Result<()> {
        let (mut plans, mut ended) = (Vec::new(), Vec::new());
        for effect in self.core.finish_turn(self.clock.now()) {
            match effect {
                Effect::Localize(plan) if needs_downloads(&plan) => self.fetch_and_prepare(plan),
                Effect::Localize(plan) => plans.push(plan),
                Effect::Keeper(command) => self.keeper.send(command),
                Effect::KeepSpare => self.keeper.send(Command::KeepSpare(self.localizer.spare.clone())),
                Effect::Free(status) => ended.push(status),
                // If the queue is full, dropping it ends the stream, and the next starts with a snapshot.
                Effect::Report(pages) => {
                    drop(self.reports.take_if(|reports| reports.try_send(pages).is_err()))
                }
                Effect::Store(batch) => {
                    self.batches += 1;
                    self.store.write(self.batches, batch).await;
                }
                Effect::RefuseManager(epoch) => bail!(
                    "the resource manager is at epoch {epoch}, and this node has served a later one\n\
                     hint: its data folder has been put back to an older copy; give this node a new --data-dir"
                ),
            }
        }
        self.keeper.flush();
        self.prepare(plans);
        self.free(ended);
        Ok(())
    }

    fn prepare(&self, plans: Vec<Plan>) {
        if !plans.is_empty() {
            let (localizer, sender) = (self.localizer.clone(), self.sender.clone());
            spawn_blocking(move || {
                plans.iter().try_for_each(|plan| {
                    sender.blocking_send(localized(plan, localizer.prepare(plan, Vec::new()))).ok()
                })
            });
        }
    }

    fn fetch_and_prepare(&self, plan: Plan) {
        let (localizer, sender) = (self.localizer.clone(), self.sender.clone());
        tokio::spawn(async move {
            let fetched = localizer.fetch(&plan).await;
            spawn_blocking(move || {
                sender
                    .blocking_send(localized(
                        &plan,
                        fetched.and_then(|pinned| localizer.prepare(&plan, pinned)),
                    ))
                    .ok()
            });
        });
    }

    fn free(&self, ended: Vec<ContainerStatus>) {
        if !ended.is_empty() {
            let localizer = self.localizer.clone();
            spawn_blocking(move || ended.iter().for_each(|status| localizer.free(status)));
        }
    }

    /// Deletes the folders of containers that ended, or never started, while no node manager ran.
    fn free_leftovers(&self) -> std::io::Result<()> {
        let leftovers = self.localizer.folders.containers()?.into_iter().filter(|&id| !self.core.is_live(id));
        self.free(
            leftovers
                .map(|id| ContainerStatus { container: id.0, task: Some(0), ..Default::default() })
                .collect(),
        );
        Ok(())
    }

    async fn replace_keeper(&mut self, error: &std::io::Error) -> anyhow::Result<()> {
        tracing::warn!(%error, "the keeper has gone; starting another");
        let held;
        (self.keeper, held) = KeeperLink::open(&self.keeper_start.0, &self.keeper_start.1).await?;
        self.core.handle(Event::KeeperGreeted(held), self.clock.now());
        Ok(())
    }
}

fn needs_downloads(plan: &Plan) -> bool {
    matches!(&plan.work, Work::Task { job, .. } if !job.launch.resources.is_empty())
}

fn localized(plan: &Plan, recipe: Result<Recipe, Exit>) -> Message {
    Message::Event(Event::Localized(plan.container(), recipe))
}
