//! The core's side of the stream to the resource manager: obeying its orders, and reporting to it.

use std::{collections::BTreeSet, mem, time::Duration};

use heddle_protocol::{
    ContainerId, JobId, Time,
    paging::next_page,
    wire::{
        self, ContainerStatus, Exit, ExitReason, Launch, NodeOrders, NodeReport, PAGE, StartMaster, Welcome,
    },
};
use prost::Message;

use super::{
    Core, Effect, Timer,
    container::Container,
    containers::limits,
    lifecycle::{Event, Version},
};
use crate::{
    keeper::protocol::{Command, Resize},
    plan::Context,
    records::{EPOCH_KEY, container_key},
};

/// The built-in master has nothing to save when it is stopped.
const MASTER_GRACE_MS: u64 = 1000;

/// The stream, from its welcome on.
pub struct Session {
    welcome: Welcome,
    /// Containers whose status it has yet to be sent.
    changed: BTreeSet<ContainerId>,
    /// What it has yet to be sent of those that are not here: grants never used, and containers just forgotten.
    absent: Vec<ContainerStatus>,
    /// What it was last told of the node's health.
    problem: String,
    /// And of its YARN port.
    yarn_address: Option<String>,
    /// A report is due even if it is empty.
    owed: bool,
    snapshot_sent: bool,
    /// We are stopping, and every report says so.
    leaving: bool,
    excused: bool,
}

impl Session {
    pub fn owe_report(&mut self) {
        self.owed = true;
    }
}

impl Core {
    pub(super) fn obey(&mut self, orders: NodeOrders) {
        if let Some(welcome) = orders.welcome {
            self.on_welcome(welcome);
        }
        if self.session.is_none() {
            return;
        }
        orders.start_masters.into_iter().for_each(|master| self.start_master(master));
        orders.revoke.into_iter().for_each(|id| self.revoke(ContainerId(id)));
        for id in orders.stop.into_iter().map(ContainerId) {
            self.revoke(id);
            self.tell(id, Event::Kill(Exit::because(ExitReason::Killed, "")));
        }
        for eviction in orders.evict {
            let (id, grace) = (ContainerId(eviction.container), eviction.grace_ms.map(Duration::from_millis));
            self.revoke(id);
            self.evict(id, Exit::because(eviction.reason(), eviction.message), grace);
        }
        orders.promote.into_iter().for_each(|id| self.promote(ContainerId(id)));
        orders.forget.into_iter().for_each(|id| self.forget(ContainerId(id)));
        orders.fences.into_iter().for_each(|fence| self.fence_masters(JobId(fence.job), fence.attempt));
        for pause in orders.pauses {
            self.tell(ContainerId(pause.container), if pause.paused { Event::Pause } else { Event::Resume });
        }
        orders.resize.into_iter().for_each(|resize| self.resize(resize));
        orders.peers.into_iter().for_each(|peers| self.on_peers(peers));
        self.renew_lease(Time(orders.lease_until));
        self.session.iter_mut().for_each(|session| session.excused |= orders.excused);
    }

    /// A node with no containers has nothing to lose by being given up.
    pub(super) fn ask_to_be_excused(&mut self) {
        if self.live().next().is_some() {
            self.session.iter_mut().for_each(|session| (session.leaving, session.owed) = (true, true));
        }
    }

    /// The address is empty if the node does not serve YARN.
    pub fn announce_yarn(&mut self, address: String) {
        self.yarn_address = Some(address);
    }

    /// The highest that we have been welcomed in.
    pub fn epoch(&self) -> u32 {
        self.epoch
    }

    /// Whether we have said that we are leaving, and may yet be answered.
    pub fn awaits_excuse(&self) -> bool {
        self.session.as_ref().is_some_and(|session| session.leaving && !session.excused)
    }

    /// Whether the resource manager may yet say that it has stored the end of a container.
    pub fn awaits_receipts(&self) -> bool {
        self.session.is_some() && !self.containers.is_empty()
    }

    /// A container's status has changed.
    pub(super) fn note_change(&mut self, id: ContainerId) {
        self.session.iter_mut().for_each(|session| _ = session.changed.insert(id));
        self.save_later(id);
    }

    /// Sends what has changed: on a new stream, everything.
    pub(super) fn report(&mut self) {
        let Some(session) = &mut self.session else { return };
        let problem = self.health.problem();
        session.owed |= mem::replace(&mut session.problem, problem.clone()) != problem;
        let mut yarn_news = None;
        if session.yarn_address != self.yarn_address {
            session.yarn_address.clone_from(&self.yarn_address);
            (yarn_news, session.owed) = (self.yarn_address.clone(), true);
        }
        let changed = mem::take(&mut session.changed).into_iter().filter_map(|id| self.containers.get(&id));
        let absent = mem::take(&mut session.absent);
        let mut statuses = changed.map(|container| container.record.status.clone()).chain(absent).peekable();
        let mut reports = Vec::new();
        while mem::take(&mut session.owed) || statuses.peek().is_some() {
            let containers = next_page(&mut statuses.by_ref().take(PAGE / 2));
            let more = !session.snapshot_sent && statuses.peek().is_some();
            reports.push(NodeReport {
                clock: self.now.0,
                containers,
                more,
                problem: problem.clone(),
                leaving: session.leaving,
                past: None,
                yarn_address: yarn_news.take(),
            });
        }
        if !reports.is_empty() {
            session.snapshot_sent = true;
            self.timers.set(Timer::Heartbeat, session.welcome.next_heartbeat(self.now));
            self.effects.push(Effect::Report(reports));
        }
    }

    fn on_welcome(&mut self, welcome: Welcome) {
        if welcome.epoch < self.epoch {
            self.session = None;
            return self.effects.push(Effect::RefuseManager(welcome.epoch));
        }
        if mem::replace(&mut self.epoch, welcome.epoch) != welcome.epoch {
            self.batch.put(EPOCH_KEY.into(), welcome.epoch.encode_to_vec());
            self.save_soon();
        }
        // The fence goes up before the snapshot is taken, so nothing can start that the snapshot lacks.
        self.fence.raise(welcome.incarnation);
        self.cut_lease(Duration::from_millis(welcome.lease_ms));
        self.session = Some(Session {
            welcome,
            changed: self.containers.keys().copied().collect(),
            absent: Vec::new(),
            problem: String::new(),
            yarn_address: None,
            owed: true,
            snapshot_sent: false,
            leaving: false,
            excused: false,
        });
    }

    fn start_master(&mut self, StartMaster { grant, token, launch, job_name }: StartMaster) {
        let grant = grant.unwrap_or_default();
        let (id, mut version) =
            (ContainerId(grant.container), Version { stop_grace_ms: MASTER_GRACE_MS, ..Version::default() });
        if let Some(launch) = launch {
            // Its input is taken, and its token is good for one process.
            let launch = Launch { interactive: false, relaunch: None, ..launch };
            version = self.contexts.share(Context { job_name, launch, ..Context::default() }).0;
            self.save_soon();
        }
        let give_token = |core: &mut Self| {
            core.containers.entry(id).and_modify(|container| container.token = Some(token));
        };
        if self.start(grant, version, give_token).is_err() {
            self.revoke(id);
        }
    }

    /// Refuses a grant from now on, and says what became of it.
    fn revoke(&mut self, id: ContainerId) {
        let Some(session) = &mut self.session else { return };
        if self.containers.contains_key(&id) {
            session.changed.insert(id);
        } else {
            self.fence.revoke(id, self.now);
            let exit = Some(Exit::because(ExitReason::Unused, ""));
            session.absent.push(ContainerStatus { container: id.0, exit, ..ContainerStatus::default() });
        }
    }

    fn forget(&mut self, id: ContainerId) {
        if !self.is_live(id) {
            // The order may be for its loss with this node, and our snapshot have brought it back since.
            if let Some((session, container)) = self.session.as_mut().zip(self.containers.get(&id)) {
                session.absent.extend(session.changed.remove(&id).then(|| container.record.status.clone()));
            }
            self.effects.push(Effect::Keeper(Command::Release(id.0)));
            self.drop_container(id);
        }
    }

    pub(super) fn drop_container(&mut self, id: ContainerId) {
        self.unsaved.remove(&id);
        if self.containers.remove(&id).is_some_and(|container| container.stored) {
            self.batch.delete(container_key(id));
            self.save_soon();
        }
    }

    fn resize(&mut self, wire::Resize { container, size }: wire::Resize) {
        let id = ContainerId(container);
        if !self.is_live(id) {
            return;
        }
        self.recount(id, |Container { record, .. }| {
            (record.status.size, record.revision) = (size, record.revision + 1)
        });
        self.apply_size(id);
        self.note_change(id);
    }

    pub(super) fn apply_size(&mut self, id: ContainerId) {
        let limits = limits(&self.containers[&id].record, self.around.process_limit);
        self.effects.push(Effect::Keeper(Command::Resize(Resize { container: id.0, limits })));
        self.relabel(id);
    }
}
