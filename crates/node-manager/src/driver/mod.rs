//! The one task that owns the core: it feeds it events, and carries out its effects.

mod chores;
mod handle;

use std::{collections::HashMap, future, mem, os::fd::OwnedFd, pin::pin, sync::Arc, time::Duration};

use anyhow::bail;
use heddle_protocol::{
    Clock, ContainerId,
    wire::{Exit, NodeReport, Usage, node_figures::Totals},
};
use heddle_store::{Progress, Store};
use tokio::{
    sync::{Notify, mpsc, oneshot},
    time::sleep,
};

use self::chores::Chores;
pub use self::handle::{Handle, Inbox};
use crate::{
    audit::Audit,
    checker::Checker,
    core::{Core, Effect, Event},
    devices::Devices,
    keeper::{
        link::{KeeperLink, KeeperSetup},
        protocol::{Command, News, Notice},
        stand_in,
    },
    localizer::Localizer,
    meters, peers,
    shutdown::{self, Occasion},
};

/// How long a node manager that is stopping waits for the resource manager's last word.
const PARTING_PATIENCE: Duration = Duration::from_secs(1);

/// What a driver is made from.
pub struct Parts {
    pub core: Core,
    pub clock: Clock,
    pub store: Store,
    pub keeper: KeeperLink,
    pub keeper_setup: KeeperSetup,
    pub localizer: Arc<Localizer>,
    pub devices: Devices,
    /// Asks for the node's health to be checked now.
    pub probe: Arc<Notify>,
    pub checker: Arc<Checker>,
    /// The cluster's certificate, by which other nodes are known.
    pub authority: Arc<str>,
}

pub struct Driver {
    parts: Parts,
    handle: Handle,
    chores: Chores,
    audit: Audit,
    totals: Totals,
    /// The number of the last batch written. The first settled the node's identity.
    batches: u64,
    reports: Option<mpsc::Sender<Vec<NodeReport>>>,
    /// For containers not yet launched: an attached client's streams, or a custom master's.
    streams: HashMap<ContainerId, [OwnedFd; 3]>,
    /// Dropping a container's sender ends the health check that is under way.
    checks: HashMap<ContainerId, oneshot::Sender<()>>,
    /// Who waits for each answer from the keeper.
    sessions: HashMap<u64, oneshot::Sender<Exit>>,
    measurements: HashMap<u64, oneshot::Sender<Vec<Usage>>>,
    last_question: u64,
}

impl Driver {
    pub fn new(mut parts: Parts, handle: Handle) -> Self {
        for status in parts.core.live().map(|record| &record.status) {
            status
                .details
                .iter()
                .for_each(|details| parts.devices.reclaim(ContainerId(status.container), details));
        }
        Self {
            chores: Chores::new(parts.localizer.clone(), handle.clone()),
            handle,
            audit: Audit::new(parts.keeper_setup.data_dir.join("audit.log")),
            totals: Totals::default(),
            // Not from 0, so that no answer to an earlier node manager is taken for one to us.
            last_question: parts.clock.now().0,
            parts,
            batches: 1,
            reports: None,
            streams: HashMap::new(),
            checks: HashMap::new(),
            sessions: HashMap::new(),
            measurements: HashMap::new(),
        }
    }

    /// Runs until `stop` completes, and then stores what it knows.
    pub async fn run(mut self, mut inbox: Inbox, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
        self.chores.free_leftovers(|id| self.parts.core.is_live(id));
        self.sweep_peers();
        // Asking may take a moment, in which heartbeats must go on.
        let (stop, mut occasion) = (shutdown::occasion(stop)?, Occasion::Restart);
        self.serve(&mut inbox, async { occasion = stop.await }, |_| true).await?;
        match occasion {
            Occasion::Restart => {
                self.handle(Event::Leaving);
                self.serve(&mut inbox, sleep(PARTING_PATIENCE), Core::awaits_excuse).await?;
            }
            Occasion::LikelyShutdown => {}
            Occasion::Shutdown => {
                tracing::info!("the machine is shutting down; stopping its tasks");
                self.handle(Event::ShuttingDown);
                self.serve(&mut inbox, future::pending(), |core| core.live().next().is_some()).await?;
                self.serve(&mut inbox, sleep(PARTING_PATIENCE), Core::awaits_receipts).await?;
            }
        }
        self.parts.core.dismiss_idle_jobs();
        self.parts.core.save();
        self.finish_turn().await?;
        self.parts.keeper.drain().await;
        self.sweep_peers();
        self.parts.store.close().await;
        self.chores.finish().await;
        Ok(())
    }

    /// Takes turns until `stop` completes, or the core is no longer as `goes_on` wants.
    async fn serve(
        &mut self,
        inbox: &mut Inbox,
        stop: impl Future<Output = ()>,
        goes_on: fn(&Core) -> bool,
    ) -> anyhow::Result<()> {
        let (mut stop, mut durable, clock) = (pin!(stop), self.parts.store.durable(), self.parts.clock);
        let mut is_troubled = false;
        while goes_on(&self.parts.core) {
            self.finish_turn().await?;
            tokio::select! {
                Some(work) = inbox.recv() => work(self),
                notice = self.parts.keeper.receive() => match notice {
                    Ok(notice) => self.hear(notice),
                    Err(error) => self.replace_keeper(&error).await?,
                },
                Progress { trouble, .. } = durable.changed() => {
                    if mem::replace(&mut is_troubled, trouble.is_some()) != is_troubled {
                        self.parts.probe.notify_one();
                    }
                }
                () = clock.sleep_until(self.parts.core.next_deadline()) => {}
                () = &mut stop => break,
            }
            // Whatever else is already waiting shares the turn.
            while let Ok(Some(notice)) = self.parts.keeper.received() {
                self.hear(notice);
            }
            for _ in 0..inbox.len() {
                inbox.try_recv().into_iter().for_each(|work| work(self));
            }
        }
        Ok(())
    }

    fn sweep_peers(&self) {
        peers::sweep(&self.parts.localizer.folders.work, |job| self.parts.core.needs_peers(job));
    }

    fn handle(&mut self, event: Event) {
        self.parts.core.handle(event, self.parts.clock.now());
    }

    fn hear(&mut self, notice: Notice) {
        match notice.news {
            Some(News::Changed(held)) => self.handle(Event::KeeperReported(held)),
            Some(News::SessionEnded(ended)) => {
                drop(self.sessions.remove(&ended.session).map(|waiter| waiter.send(ended.exit)))
            }
            Some(News::Measured(measured)) => {
                drop(self.measurements.remove(&measured.request).map(|waiter| waiter.send(measured.usage)))
            }
            None => {}
        }
    }

    async fn finish_turn(&mut self) -> anyhow::Result<()> {
        // Some effects are answered at once, and the answers have effects too.
        loop {
            let effects = self.parts.core.finish_turn(self.parts.clock.now());
            if effects.is_empty() {
                break;
            }
            for effect in effects {
                self.carry_out(effect).await?;
            }
        }
        self.parts.keeper.flush();
        self.chores.flush();
        self.audit.flush();
        Ok(())
    }

    async fn carry_out(&mut self, effect: Effect) -> anyhow::Result<()> {
        let Parts { keeper, keeper_setup, localizer, devices, .. } = &mut self.parts;
        match effect {
            Effect::Localize(plan) => {
                meters::log("preparing container", &plan.status, &localizer.bootstrap.node_name);
                self.chores.localize(plan)
            }
            Effect::Link(plan, into) => self.chores.link(plan, into),
            Effect::Reserve { container, ports, gpus } => {
                let reserved = devices.reserve(container, &ports, gpus);
                self.handle(Event::Reserved(container, reserved));
            }
            Effect::ClaimState(id, user, state) => self.chores.claim_state(id, user, *state),
            Effect::CopyState(copy) => self.chores.copy_state(*copy, self.parts.authority.clone()),
            Effect::WritePeers { job, user, peers, is_first } => {
                self.chores.write_peers(job, user, peers, is_first)
            }
            Effect::RemovePeers(job) => self.chores.remove_peers(job),
            Effect::Check(id, number, check) => {
                let ((end, ended), checker) = (oneshot::channel(), self.parts.checker.clone());
                self.checks.insert(id, end);
                tokio::spawn(checker.run(self.handle.clone(), id, number, check, ended));
            }
            Effect::EndCheck(id) => drop(self.checks.remove(&id)),
            Effect::PassStreams(id) => {
                self.streams.remove(&id).into_iter().for_each(|streams| keeper.pass(streams))
            }
            Effect::Keeper(command) => keeper.send(command),
            Effect::CutLease(until) => {
                stand_in::cut_lease(keeper_setup, until);
                keeper.drain().await
            }
            Effect::StandIn(intervention, containers) => {
                stand_in::intervene(keeper_setup, intervention, &containers)
            }
            Effect::KeepSpare => keeper.send(Command::KeepSpare(localizer.spare())),
            Effect::FreeFolder(id, folder) => self.chores.free_folder(id, folder),
            Effect::Free(status, last_folder) => {
                devices.release(ContainerId(status.container));
                self.streams.remove(&ContainerId(status.container));
                self.chores.free(status, last_folder);
            }
            Effect::Audit { status, user, role, waited } => {
                let step = if status.exit.is_some() { "container ended" } else { "container started" };
                meters::log(step, &status, &localizer.bootstrap.node_name);
                meters::count(&mut self.totals, &status, waited);
                self.audit.record(&status, &user, &role, self.parts.clock.now())
            }
            Effect::JobLeft(job, user) => self.chores.see_off(job, user.name),
            Effect::Probe => self.parts.probe.notify_one(),
            // If the queue is full, dropping it ends the stream, and the next starts with a snapshot.
            Effect::Report(pages) => drop(self.reports.take_if(|reports| reports.try_send(pages).is_err())),
            // Nothing waits for it: the keeper knows as much, so on a bad disk the store can lag.
            Effect::Store(batch) => {
                self.batches += 1;
                self.parts.store.enqueue(self.batches, batch);
            }
            Effect::RefuseManager(epoch) => bail!(
                "the resource manager is at epoch {epoch}, and this node has served a later one\n\
                 hint: its data folder has been put back to an older copy; give this node a new --data-dir"
            ),
        }
        Ok(())
    }

    async fn replace_keeper(&mut self, error: &std::io::Error) -> anyhow::Result<()> {
        tracing::warn!(%error, "the keeper has gone; starting another");
        (self.sessions, self.measurements) = Default::default();
        // The core's timers do not run meanwhile.
        let lease_guard = tokio::spawn(stand_in::guard_lease(self.parts.keeper_setup.clone()));
        let greeting;
        (self.parts.keeper, greeting) = KeeperLink::open(&self.parts.keeper_setup).await?;
        lease_guard.abort();
        self.handle(Event::KeeperGreeted(greeting));
        Ok(())
    }

    fn next_question(&mut self) -> u64 {
        self.last_question += 1;
        self.last_question
    }
}
