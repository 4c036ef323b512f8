//! Runs a master over one stream after another, until its job is over.

use std::time::Duration;

use futures_util::{FutureExt, Stream, StreamExt};
use heddle_protocol::{
    Clock, ContainerId, JobId, TaskId,
    leader::{Leader, Retries},
    transport::{self, Bearer, ungroup},
    wire::{self, Assignment, MasterRequest, MasterUpdate, masters_client::MastersClient},
};
use tokio::sync::mpsc;
use tonic::Status;

use crate::{Master, Start, inputs::Inputs, nodes::Nodes, session::Session};

const LONGEST_WAIT: Duration = Duration::from_secs(1);
/// Turns that the resource manager may leave unread before we connect again and start from a snapshot.
const REQUEST_QUEUE: usize = 1024;
/// How long a master that was told to end waits for its last word to be taken.
const FAREWELL: Duration = Duration::from_millis(100);
/// A process that has had a job of more tasks, or on more nodes, would keep its memory or its connections.
const LEAN_TASKS: u32 = 1000;
const LEAN_NODES: usize = 16;

#[derive(Debug, PartialEq, Eq)]
pub enum Ending {
    /// The master has ended its job, and that is stored.
    Finished,
    Dismissed,
}

pub struct Driver {
    pub job: JobId,
    node: String,
    manager: Leader,
    nodes: Nodes,
    inputs: Inputs,
    clock: Clock,
    retries: Retries,
    most_tasks: u32,
}

impl Driver {
    pub fn new(job: JobId, node: String, manager: Leader, nodes: Nodes) -> Self {
        let (clock, retries) = (Clock::start(), manager.retries(LONGEST_WAIT));
        Self { job, node, manager, nodes, inputs: Inputs::default(), clock, retries, most_tasks: 0 }
    }

    /// Whether it is fit for another job.
    pub fn is_lean(&self) -> bool {
        self.most_tasks <= LEAN_TASKS && self.nodes.count() <= LEAN_NODES
    }

    /// Keeps nothing of the last job but its connections.
    pub fn turn_to(&mut self, Assignment { job, token, .. }: &Assignment) -> anyhow::Result<()> {
        self.manager = self.manager.with_token(Bearer::new(token)?);
        (self.job, self.inputs) = (JobId(*job), Inputs::default());
        self.retries.reset();
        self.nodes.forget_job();
        Ok(())
    }

    pub async fn run<M: Master>(&mut self) -> anyhow::Result<Ending> {
        let mut session = Session::<M>::new(self.node.clone(), false);
        loop {
            self.retries.wait().await;
            let Err(error) = self.connect(&mut session).await else {
                return Ok(session.dismissal.map_or(Ending::Finished, |_| Ending::Dismissed));
            };
            session.reconnect();
            match error.downcast_ref::<Status>() {
                Some(status) if transport::is_transient(status) => self.nodes.abandon_calls(),
                Some(status) => anyhow::bail!("{}", status.message()),
                None => return Err(error),
            }
        }
    }

    async fn connect<M: Master>(&mut self, session: &mut Session<M>) -> anyhow::Result<()> {
        let (requests, queue) = mpsc::channel(REQUEST_QUEUE);
        let updates = MastersClient::new(self.manager.clone()).manage(ungroup(queue)).await?.into_inner();
        self.converse(session, updates, requests).await
    }

    /// Returns `Ok` once the end of the job is stored, or we have been told to end.
    async fn converse<M: Master>(
        &mut self,
        session: &mut Session<M>,
        mut updates: impl Stream<Item = Result<MasterUpdate, Status>> + Unpin,
        requests: mpsc::Sender<Vec<MasterRequest>>,
    ) -> anyhow::Result<()> {
        let mut finishing = false;
        loop {
            let mut next = tokio::select! {
                update = updates.next() => Some(update),
                events = self.nodes.next_answers() => {
                    events.into_iter().for_each(|event| session.handle(event, self.clock.now()));
                    None
                }
                () = self.clock.sleep_until(session.next_deadline()) => None,
            };
            // Whatever else has already arrived shares the turn.
            while let Some(update) = next.filter(|_| session.dismissal.is_none()) {
                match update.transpose()? {
                    Some(update) => self.take(update, session).await?,
                    None if finishing => return Ok(()),
                    None => return Err(Status::unavailable("the stream was closed").into()),
                }
                next = updates.next().now_or_never();
            }

            let effects = session.finish_turn(self.clock.now());
            effects.starts.iter().for_each(|start| self.log_start(start));
            self.nodes.send(effects.starts, effects.calls);
            for request in &effects.requests {
                request.events.iter().for_each(|event| self.log_event(event));
                finishing |= request.finish.is_some();
            }
            let sent = effects.requests.is_empty() || requests.try_send(effects.requests).is_ok();
            if let Some(reason) = &session.dismissal {
                // The resource manager has already decided, so we end whether or not it hears us.
                tracing::info!(job = %self.job, "told to end: {reason}");
                let _ = tokio::time::timeout(FAREWELL, requests.closed()).await;
                return Ok(());
            } else if !sent {
                return Err(Status::unavailable("the resource manager is not reading").into());
            }
        }
    }

    async fn take<M: Master>(
        &mut self,
        update: MasterUpdate,
        session: &mut Session<M>,
    ) -> anyhow::Result<()> {
        self.retries.reset();
        update.nodes.iter().try_for_each(|node| self.nodes.introduce(node))?;
        if let Some(spec) = &update.spec {
            self.most_tasks =
                spec.roles.iter().map(|role| role.tasks).fold(0, u32::saturating_add).max(self.most_tasks);
            self.inputs.fetch(&self.manager, self.job, spec).await?;
        }
        update.containers.iter().for_each(|container| self.log_end(container));
        session.update(update, &self.inputs, self.clock.now());
        Ok(())
    }

    fn log_event(&self, wire::Event { kind, container, task, node, message, .. }: &wire::Event) {
        let (task, node) =
            (task.map(|task| TaskId(task).index()), Some(node).filter(|node| !node.is_empty()));
        let container = (*container != 0).then(|| tracing::field::display(ContainerId(*container)));
        tracing::info!(event = kind, job = %self.job, container, task, node, "{message}");
    }

    fn log_start(&self, Start { task, grant, .. }: &Start) {
        let container = ContainerId(grant.container);
        tracing::debug!(job = %self.job, %container, task = task.index(), node = grant.node, "starting container");
    }

    fn log_end(&self, wire::PlacedContainer { status, node }: &wire::PlacedContainer) {
        if let Some(wire::ContainerStatus { container, task, exit: Some(exit), .. }) = status {
            tracing::debug!(
                job = %self.job,
                container = %ContainerId(*container),
                task = task.map(|task| TaskId(task).index()),
                node,
                reason = exit.reason().word(),
                exit_code = exit.code,
                "container ended"
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::stream;
    use heddle_protocol::{leader::Search, transport::Bearer, wire::JobState};
    use tonic::transport::Endpoint;

    use super::*;
    use crate::BuiltIn;

    /// Plays a resource manager that orders a shutdown and then fails.
    async fn dismiss(requests: mpsc::Sender<Vec<MasterRequest>>) -> anyhow::Result<()> {
        // Neither is used, and nothing can listen on port 0.
        let manager = Search::new(vec!["127.0.0.1:0".into()], "", Bearer::new("token")?).start()?;
        let channel = Endpoint::from_static("http://127.0.0.1").connect_lazy();
        let nodes = Nodes::new(String::new(), "n1".into(), String::new(), channel);
        let mut driver = Driver::new(JobId(1), "n1".into(), manager, nodes);
        let order = MasterUpdate { shutdown: "it was replaced".into(), ..MasterUpdate::default() };
        let updates = stream::iter([Ok(MasterUpdate::default()), Ok(order), Err(Status::internal("broken"))]);
        driver.converse(&mut Session::<BuiltIn>::new("n1".into(), false), updates, requests).await
    }

    #[tokio::test]
    async fn a_shutdown_order_is_answered_once_with_failed_and_ends_the_master() {
        let (requests, mut queue) = mpsc::channel(8);
        dismiss(requests).await.unwrap();
        let sent = queue.recv().await.unwrap();
        let outcomes = sent.iter().filter_map(|request| Some(request.finish.as_ref()?.state()));
        assert_eq!(Vec::from_iter(outcomes), [JobState::Failed]);
        assert!(queue.recv().await.is_none());
    }

    #[tokio::test]
    async fn a_shutdown_order_ends_the_master_cleanly_even_if_it_cannot_answer() {
        dismiss(mpsc::channel(8).0).await.unwrap();
    }
}
