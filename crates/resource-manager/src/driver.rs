//! The one task that owns the core: it feeds it events, and carries out its effects.

use std::{collections::HashMap, convert::Infallible, future, time::Duration};

use heddle_protocol::{
    Clock, JobId, Time,
    wire::{AuditEntry, ClusterReport, MasterUpdate, NodeOrders},
};
use heddle_store::{Durable, Progress, Store};
use tokio::sync::{mpsc, oneshot, watch};
use tonic::Status;

use crate::{
    core::{CLUSTER, Connection, Core, Effects, Event, JobView},
    meters::{self, Meters},
    package_store::PackageStore,
    refusal::Refusal,
    revocations::KnownRevocations,
    witness,
};

/// Messages that may wait for the core before their senders are made to wait too. A turn takes them all.
/// There is room for one from each node of a large cluster, or heartbeats would fall behind what a turn places.
const INBOX: usize = 16_384;
/// Turns that a peer may leave unread before it is cut off, to connect again and get a snapshot.
const PEER_QUEUE: usize = 1024;
/// How old the core's knowledge of the disk may be in a turn.
const DISK_NEWS_AGE: Duration = Duration::from_secs(1);

/// The messages for one stream, in groups.
pub type Queue<M> = mpsc::Receiver<Vec<Result<M, Status>>>;

type Work = Box<dyn FnOnce(&mut Driver, Time) + Send>;

pub struct Driver {
    core: Core,
    meters: Meters,
    nodes: Streams<NodeOrders>,
    masters: Streams<MasterUpdate>,
    watchers: HashMap<JobId, watch::Sender<JobView>>,
    /// Each is dropped at the next change to its job or, for [`CLUSTER`], to anything.
    listeners: HashMap<JobId, watch::Sender<()>>,
    /// Signals each turn that has produced events.
    news: watch::Sender<()>,
    /// Signals each in which a drain has ended, or has ordered logs.
    drain_news: watch::Sender<()>,
    /// Signals each that has added to the audit log.
    audit_news: watch::Sender<()>,
    /// Signals each that has changed a node that serves YARN.
    yarn_news: watch::Sender<()>,
    revocations: KnownRevocations,
}

/// How the services reach the core.
#[derive(Clone)]
pub struct Handle {
    inbox: mpsc::Sender<Work>,
    durable: Durable,
    news: watch::Receiver<()>,
    drain_news: watch::Receiver<()>,
    audit_news: watch::Receiver<()>,
    yarn_news: watch::Receiver<()>,
}

impl Driver {
    /// A handle, and the future that serves it.
    pub fn start(
        core: Core,
        store: &Store,
        packages: PackageStore,
        revocations: KnownRevocations,
        clock: Clock,
    ) -> (Handle, impl Future<Output = Infallible>) {
        let (sender, inbox) = mpsc::channel(INBOX);
        let (nodes, masters, watchers, listeners, news, drain_news, audit_news, yarn_news) =
            Default::default();
        let driver = Self {
            core,
            meters: Meters::default(),
            nodes,
            masters,
            watchers,
            listeners,
            news,
            drain_news,
            audit_news,
            yarn_news,
            revocations,
        };
        let handle = Handle {
            inbox: sender,
            durable: store.durable(),
            news: driver.news.subscribe(),
            drain_news: driver.drain_news.subscribe(),
            audit_news: driver.audit_news.subscribe(),
            yarn_news: driver.yarn_news.subscribe(),
        };
        (handle, driver.run(inbox, store, packages, clock))
    }

    async fn run(
        mut self,
        mut inbox: mpsc::Receiver<Work>,
        store: &Store,
        packages: PackageStore,
        clock: Clock,
    ) -> Infallible {
        let (mut durable, mut disk_check_due) = (store.durable(), clock.now());
        let mut turn_began = clock.now();
        loop {
            if clock.now() >= disk_check_due {
                self.core.set_disk_full(!packages.has_room());
                disk_check_due = clock.now() + DISK_NEWS_AGE;
            }
            self.core.follow_wall_clock(Clock::wall(), clock.now());
            let Effects { batch, outbox, changed, events, milestones, drain_news, any_change } =
                self.core.finish_turn(clock.now());
            // Only now, since we may have been held up anywhere in the turn, and a successor elected meanwhile.
            if !store.is_ours() {
                return future::pending().await;
            }
            // Ahead of the disk, so that it is in force before it is acknowledged.
            self.core.take_revocations().into_iter().for_each(|revoked| self.revocations.learn(revoked));
            let mut stalled =
                self.nodes.send(outbox.to_nodes.into_iter().map(|(to, pages)| (to, pages.messages)));
            stalled.extend(
                self.masters.send(outbox.to_masters.into_iter().map(|(to, pages)| (to, pages.messages))),
            );
            for (connection, refusal) in outbox.closed {
                let status = refusal.map(Status::from);
                self.nodes.close(connection, status.clone());
                self.masters.close(connection, status);
            }
            if let Some((number, batch)) = batch {
                store.enqueue(number, batch);
                self.meters.on_enqueued(number, clock.now());
            }
            changed.into_iter().for_each(|job| self.tell_watchers(job));
            milestones.into_iter().for_each(|milestone| self.meters.count(milestone, &self.core));
            if any_change {
                self.listeners.remove(&CLUSTER);
            }
            if !events.is_empty() {
                events.iter().for_each(meters::log);
                self.news.send_replace(());
            }
            let entries = self.core.take_fresh_audit();
            if !entries.is_empty() {
                witness::log(entries);
                self.audit_news.send_replace(());
            }
            if drain_news {
                self.drain_news.send_replace(());
            }
            if self.core.take_yarn_news() {
                self.yarn_news.send_replace(());
            }
            if !stalled.is_empty() {
                stalled.into_iter().for_each(|peer| self.core.handle(Event::Disconnected(peer), clock.now()));
                continue;
            }
            self.meters.on_turn(turn_began, clock.now());

            tokio::select! {
                // A turn knows of every commit that its callers know of.
                biased;
                Progress { durable, trouble } = durable.changed() => {
                    turn_began = clock.now();
                    self.meters.on_committed(durable, turn_began);
                    self.core.set_store_failing(trouble.is_some(), turn_began);
                    self.core.handle(Event::Committed(durable), turn_began);
                }
                Some(work) = inbox.recv() => {
                    turn_began = clock.now();
                    work(&mut self, turn_began);
                }
                () = clock.sleep_until(self.core.next_deadline()) => turn_began = clock.now(),
            }
            // Whatever else is already waiting shares the turn, and so its commit and its messages.
            for _ in 0..INBOX {
                let Some(work) = (!self.core.turn_is_full()).then(|| inbox.try_recv().ok()).flatten() else {
                    break;
                };
                work(&mut self, clock.now());
            }
        }
    }

    fn tell_watchers(&mut self, job: JobId) {
        self.listeners.remove(&job);
        let Some(watchers) = self.watchers.get(&job) else { return };
        let go_on = self.core.job_view(job).is_ok_and(|view| {
            let ended = view.status.state().is_final();
            watchers.send(view).is_ok() && !ended
        });
        if !go_on {
            self.watchers.remove(&job);
        }
    }
}

impl Handle {
    /// Hands the core an event.
    pub async fn send(&self, event: Event) {
        // The driver stops only when its term has ended.
        let _ = self.inbox.send(Box::new(|driver, now| driver.core.handle(event, now))).await;
    }

    /// Reads the core's state, which may be ahead of the disk.
    pub async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Core) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Status> {
        self.call(|driver, _| query(&driver.core)).await
    }

    /// Gives the core the time too, and waits for no commit.
    pub async fn at_once<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Core, Time) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Status> {
        self.call(|driver, now| work(&mut driver.core, now)).await
    }

    /// Changes the core's state, and returns once the change is on disk. While nothing can be stored, it
    /// changes nothing.
    pub async fn write<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Core, Time) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Status> {
        self.check_store()?;
        self.write_unchecked(change).await
    }

    /// The same, for a caller that has heeded [`Self::check_store`] in its own way.
    pub async fn write_unchecked<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Core, Time) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Status> {
        let (value, barrier) = self.with_barrier(change).await?;
        self.durable.clone().reached(barrier).await.map_err(Refusal::OutcomeUnknown)?;
        Ok(value)
    }

    /// Reads the core's state, and returns once all that was read is on disk, however long that takes.
    pub async fn read_stored<T: Send + 'static>(
        &self,
        query: impl FnOnce(&mut Core, Time) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Status> {
        let (value, barrier) = self.with_barrier(query).await?;
        self.durable.clone().reached_at_last(barrier).await.map_err(Refusal::StoreFailing)?;
        Ok(value)
    }

    /// Gives up on work once the core has stopped. The process may lead again, and it must not go on then.
    pub async fn while_running<T>(&self, work: impl Future<Output = T>) -> Result<T, Status> {
        tokio::select! {
            biased;
            () = self.inbox.closed() => Err(stopping()),
            done = work => Ok(done),
        }
    }

    /// How the cluster stands, and what has been counted in this term.
    pub async fn report(&self) -> Result<ClusterReport, Status> {
        let report = self.call(|driver, now| Ok(driver.meters.add_to(driver.core.report(now), now))).await?;
        Ok(ClusterReport { store_failing: self.check_store().is_err(), ..report })
    }

    /// Fails while nothing can be stored.
    pub fn check_store(&self) -> Result<(), Refusal> {
        self.durable.trouble().map(Refusal::StoreFailing).map_or(Ok(()), Err)
    }

    /// Why nothing can be stored, while that is so.
    pub fn store_trouble(&self) -> Option<String> {
        self.durable.trouble().map(|trouble| trouble.to_string())
    }

    /// Follows a job. The last value is its final one, unless the daemon stops first.
    pub async fn watch(&self, job: JobId) -> Result<watch::Receiver<JobView>, Status> {
        self.call(move |driver, _| {
            let view = driver.core.job_view(job)?;
            if view.status.state().is_final() {
                return Ok(watch::channel(view).1);
            }
            let watchers = driver.watchers.entry(job).or_insert_with(|| watch::channel(view.clone()).0);
            watchers.send_replace(view);
            Ok(watchers.subscribe())
        })
        .await
    }

    /// Completes at the next change to a job or, for [`CLUSTER`], to anything, or when the core stops. However many
    /// wait, and however busy the job, the core pays once for each wait.
    pub async fn next_change(&self, job: JobId) -> Result<impl Future<Output = ()> + use<>, Status> {
        let listener = self.call(move |driver, _| {
            let has_ended = job != CLUSTER && driver.core.job_view(job)?.status.state().is_final();
            Ok((!has_ended).then(|| driver.listeners.entry(job).or_default().subscribe()))
        });
        let (listener, inbox) = (listener.await?, self.inbox.clone());
        Ok(async move {
            match listener {
                Some(mut listener) => drop(listener.changed().await),
                None => inbox.closed().await,
            }
        })
    }

    /// Changes whenever there are new events, of any job or of the cluster.
    pub fn news(&self) -> watch::Receiver<()> {
        self.news.clone()
    }

    /// Changes whenever a drain ends, or orders logs.
    pub fn drain_news(&self) -> watch::Receiver<()> {
        self.drain_news.clone()
    }

    /// Changes whenever the audit log grows.
    pub fn audit_news(&self) -> watch::Receiver<()> {
        self.audit_news.clone()
    }

    /// Changes whenever a node that serves YARN does.
    pub fn yarn_news(&self) -> watch::Receiver<()> {
        self.yarn_news.clone()
    }

    /// Adds to the audit log, and waits for no commit.
    pub async fn audit(&self, entry: AuditEntry) -> Result<(), Status> {
        self.at_once(|core, now| {
            core.audit(entry, now);
            Ok(())
        })
        .await
    }

    /// Adds to it, and returns once that is on disk. But a failing store must not stand in the way of a backup or
    /// of a look inside a task, so then it returns at once.
    pub async fn audit_first(&self, entry: AuditEntry) -> Result<(), Status> {
        let added = self.with_barrier(|core, now| {
            core.audit_urgently(entry, now);
            Ok(())
        });
        let ((), barrier) = added.await?;
        if self.check_store().is_ok() {
            let _ = self.durable.clone().reached(barrier).await;
        }
        Ok(())
    }

    pub async fn attach_node(
        &self,
        open: impl FnOnce(&mut Core, Time) -> Result<Connection, Refusal> + Send + 'static,
    ) -> Result<(Connection, Queue<NodeOrders>), Status> {
        self.call(|driver, now| open(&mut driver.core, now).map(|connection| driver.nodes.open(connection)))
            .await
    }

    pub async fn attach_master(
        &self,
        open: impl FnOnce(&mut Core, Time) -> Result<Connection, Refusal> + Send + 'static,
    ) -> Result<(Connection, Queue<MasterUpdate>), Status> {
        self.call(|driver, now| open(&mut driver.core, now).map(|connection| driver.masters.open(connection)))
            .await
    }

    async fn with_barrier<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Core, Time) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<(T, u64), Status> {
        self.call(|driver, now| Ok((work(&mut driver.core, now)?, driver.core.barrier()))).await
    }

    async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Driver, Time) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Status> {
        let (reply, answer) = oneshot::channel();
        let _ = self.inbox.send(Box::new(|driver, now| drop(reply.send(work(driver, now))))).await;
        Ok(answer.await.map_err(|_| stopping())??)
    }
}

/// What callers get when the driver has gone.
pub fn stopping() -> Status {
    Status::unavailable("the resource manager is stopping, or no longer leads")
}

/// The sending ends of one kind of stream.
#[derive(Default)]
struct Streams<M>(HashMap<Connection, mpsc::Sender<Vec<Result<M, Status>>>>);

impl<M> Streams<M> {
    fn open(&mut self, connection: Connection) -> (Connection, Queue<M>) {
        let (sender, queue) = mpsc::channel(PEER_QUEUE);
        self.0.insert(connection, sender);
        (connection, queue)
    }

    /// Never waits. Returns the streams that could not take their messages.
    fn send(&self, messages: impl Iterator<Item = (Connection, Vec<M>)>) -> Vec<Connection> {
        let stalled = messages.filter_map(|(connection, group)| {
            self.0
                .get(&connection)?
                .try_send(group.into_iter().map(Ok).collect())
                .is_err()
                .then_some(connection)
        });
        stalled.collect()
    }

    fn close(&mut self, connection: Connection, status: Option<Status>) {
        if let (Some(sender), Some(status)) = (self.0.remove(&connection), status) {
            // If the queue is full the stream just ends, which peers also take as a reason to reconnect.
            let _ = sender.try_send(vec![Err(status)]);
        }
    }
}
