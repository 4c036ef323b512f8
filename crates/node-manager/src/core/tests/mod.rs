//! The node's core, with the keeper, the localizer and the store played by models.

mod any_order;
mod checks;
mod containers;
mod evictions;
mod gangs;
mod holds;
mod launches;
mod lease;
mod peers;
mod sharing;
mod state;

use std::{collections::VecDeque, time::Duration};

use heddle_protocol::{
    Resources,
    wire::{
        ExitReason, Grant, Hold, Launch, Relaunch, Revision, StateClaim, Welcome, claims,
        control_request::{Action, Plain, Proceed, Reinitialize},
    },
};
use heddle_store::Contents;

use super::*;
use crate::{
    keeper::protocol::{Label, Process, Recipe},
    plan::{Context, Site},
    records::Stored,
};

const EXPIRY: Time = Time(30_000_000);
const ID: ContainerId = ContainerId(1);
const MASTER: claims::Master =
    claims::Master { job: 1, attempt: 1, container: 0, user: String::new(), job_name: String::new() };
const LEASE_MS: u64 = 10_000;

/// A node whose parts answer when they are told to, so that a test chooses the order.
#[derive(Default)]
struct Node {
    core: Core,
    now: Time,
    disk: Contents,
    kept: BTreeMap<u64, (Held, Vec<Vec<u8>>)>,
    /// Commands that the keeper has not read, and its reports that the core has not.
    to_keeper: VecDeque<Command>,
    from_keeper: VecDeque<Held>,
    localizing: VecDeque<Box<Plan>>,
    folders: BTreeSet<u32>,
    /// Who has the node's one port.
    port_holder: Option<ContainerId>,
    keeper_lease: u64,
    /// Otherwise each welcome comes with a lease that outlasts the test.
    leases_by_hand: bool,
    ignores_sigterm: bool,
    /// Effects that the test itself looks at, and answers.
    others: Vec<Effect>,
    last_process: Process,
    launches: u64,
    frees: u32,
    reported: Vec<ContainerStatus>,
}

/// Whether the keeper holds a process still.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Still {
    Yes,
    No,
}

fn task(container: u64, incarnation: u64) -> NewTask {
    let grant = Grant {
        container,
        job: 1,
        attempt: 1,
        incarnation,
        expires_at: EXPIRY.0,
        size: Some(Resources::default()),
        ..Grant::default()
    };
    NewTask { grant, task: 0, input: None, hold: false, state: None }
}

fn claim(generation: u64) -> Option<StateClaim> {
    Some(StateClaim { generation, ..StateClaim::default() })
}

fn launch(script: &str) -> Launch {
    Launch { script: script.into(), stop_grace_ms: 1000, ..Launch::default() }
}

impl Node {
    fn connected() -> Self {
        let mut node = Self::default();
        node.welcome(2, 1);
        node
    }

    fn running(launch: Launch) -> Self {
        let mut node = Self::connected();
        assert_eq!(node.start(launch, task(ID.0, 1)), None);
        node.settle();
        node
    }

    fn start(&mut self, launch: Launch, task: NewTask) -> Option<Stale> {
        self.start_in(Context { launch, ..Context::default() }, task)
    }

    fn start_in(&mut self, context: Context, task: NewTask) -> Option<Stale> {
        let refused = self.core.start_tasks(context, Some(Revision::default()), vec![task], self.now).pop();
        self.turn();
        refused.map(|(_, stale)| stale)
    }

    fn control(&mut self, action: Option<Action>) -> Result<ContainerState, Denial> {
        self.control_of(ID.0, action)
    }

    fn stop(&mut self, id: u64) {
        self.order(NodeOrders { stop: vec![id], ..NodeOrders::default() });
    }

    fn control_of(&mut self, id: u64, action: Option<Action>) -> Result<ContainerState, Denial> {
        let report = self.core.control(&MASTER, ContainerId(id), action, self.now);
        self.turn();
        report.map(|report| report.state())
    }

    fn welcome(&mut self, epoch: u32, incarnation: u64) {
        self.order(NodeOrders {
            welcome: Some(Welcome { epoch, incarnation, heartbeat_ms: 2000, lease_ms: LEASE_MS, yarn: None }),
            lease_until: if self.leases_by_hand { 0 } else { 1 << 50 },
            ..NodeOrders::default()
        });
    }

    fn order(&mut self, orders: NodeOrders) {
        self.event(Event::Orders(orders.into()));
    }

    fn event(&mut self, event: Event) {
        self.core.handle(event, self.now);
        self.turn();
    }

    fn pass(&mut self, millis: u64) {
        self.now = self.now + Duration::from_millis(millis);
        self.turn();
    }

    /// Passes time, with all answered before and after.
    fn elapse(&mut self, millis: u64) {
        self.settle();
        self.pass(millis);
        self.settle();
    }

    fn turn(&mut self) {
        for effect in self.core.finish_turn(self.now) {
            match effect {
                Effect::Localize(plan) => self.localizing.push_back(plan),
                Effect::Reserve { container, ports, gpus } => {
                    let is_free = ports.is_empty() || *self.port_holder.get_or_insert(container) == container;
                    let gpus = vec![0; gpus as usize];
                    let reserved =
                        is_free.then(|| ContainerDetails { ports, gpus, ..ContainerDetails::default() });
                    self.event(Event::Reserved(container, reserved.ok_or("the port".into())));
                }
                Effect::Keeper(Command::Lease(until)) if !self.leases_by_hand => self.keeper_lease = until,
                Effect::CutLease(_) if !self.leases_by_hand => {}
                Effect::Keeper(command) => self.to_keeper.push_back(command),
                Effect::FreeFolder(_, folder) => drop(self.folders.remove(&folder)),
                Effect::Free(status, last) => {
                    self.folders.retain(|&folder| folder > last);
                    self.port_holder.take_if(|holder| holder.0 == status.container);
                    self.frees += u32::from(status.job != 0);
                }
                Effect::Report(pages) => {
                    self.reported.extend(pages.into_iter().flat_map(|page| page.containers))
                }
                Effect::Store(batch) => batch.apply_to(&mut self.disk),
                Effect::Audit { .. } | Effect::KeepSpare | Effect::JobLeft(..) => {}
                other => self.others.push(other),
            }
        }
    }

    fn localize(&mut self, outcome: Result<(), Exit>) {
        let Some(plan) = self.localizing.pop_front() else { return };
        self.folders.extend(plan.is_new.then_some(plan.folder));
        self.event(Event::Localized(
            plan.container(),
            plan.folder,
            outcome.map(|()| Prepared::Task(Site::default()).into()),
        ));
    }

    fn keeper_obeys(&mut self) {
        let mut change = |id, change: &dyn Fn(&mut Held)| {
            if let Some((held, _)) = self.kept.get_mut(&id).filter(|(held, _)| held.exit.is_none()) {
                change(held);
                self.from_keeper.push_back(held.clone());
            }
        };
        match self.to_keeper.pop_front() {
            Some(Command::Pause(id)) => change(id, &|held| held.paused = true),
            Some(Command::Resume(id)) => change(id, &|held| held.paused = false),
            Some(Command::Terminate(id)) if self.ignores_sigterm => change(id, &|held| held.paused = false),
            Some(Command::Terminate(id) | Command::Kill(id)) => {
                change(id, &|held| held.exit = Some(Exit::because(ExitReason::Killed, "")))
            }
            Some(Command::Launch(launch)) => {
                let Label { container, record, notes, .. } = launch.label;
                let notes = notes.into_iter().map(Vec::from).collect();
                if let Some(Recipe::Spawn(process)) = launch.recipe {
                    self.last_process = process;
                }
                self.launches += 1;
                let held = Held {
                    container,
                    record,
                    pid: 100 + self.launches as u32,
                    born: self.now.0 + self.launches,
                    ..Held::default()
                };
                let old = self.kept.insert(container, (held.clone(), notes));
                assert!(old.is_none_or(|(old, _)| old.exit.is_some()), "a container never has two processes");
                self.from_keeper.push_back(held);
            }
            Some(Command::Relabel(label)) => {
                self.kept.entry(label.container).and_modify(|(held, notes)| {
                    (held.record, *notes) = (label.record, label.notes.into_iter().map(Vec::from).collect())
                });
            }
            Some(Command::Amend(label)) => {
                self.kept.entry(label.container).and_modify(|(held, _)| held.record = label.record);
            }
            Some(Command::Lease(until)) => self.keeper_lease = until,
            Some(Command::Release(id)) => drop(self.kept.remove(&id)),
            _ => {}
        }
    }

    fn keeper_obeys_all(&mut self) {
        while !self.to_keeper.is_empty() {
            self.keeper_obeys();
        }
    }

    fn keeper_reports(&mut self) {
        self.from_keeper.pop_front().into_iter().for_each(|held| self.event(Event::KeeperReported(held)));
    }

    fn process(&self, id: u64) -> Option<Still> {
        let (held, _) = self.kept.get(&id).filter(|(held, _)| held.exit.is_none())?;
        Some(if held.paused { Still::Yes } else { Still::No })
    }

    fn exit(&mut self, exit: Exit) {
        self.exit_of(ID.0, exit);
    }

    fn exit_of(&mut self, id: u64, exit: Exit) {
        if let Some((held, _)) = self.kept.get_mut(&id).filter(|(held, _)| held.exit.is_none()) {
            held.exit = Some(exit);
            self.from_keeper.push_back(held.clone());
        }
    }

    /// Answers one claim of a state folder, and says whether there was one.
    fn place_state(&mut self) -> bool {
        let claimed = self.others.extract_if(.., |effect| matches!(effect, Effect::ClaimState(..))).next();
        let Some(Effect::ClaimState(id, _, state)) = claimed else { return false };
        self.event(Event::StateClaimed(id, state.key.into(), Ok(())));
        true
    }

    fn settle(&mut self) {
        while self.place_state()
            || !(self.localizing.is_empty() && self.to_keeper.is_empty() && self.from_keeper.is_empty())
        {
            self.localize(Ok(()));
            self.keeper_obeys();
            self.keeper_reports();
        }
    }

    /// What was on its way to or from the keeper is lost.
    fn greeting(&mut self) -> Greeting {
        (self.to_keeper, self.from_keeper) = Default::default();
        let (containers, notes): (_, Vec<_>) = self.kept.values().cloned().unzip();
        Greeting { containers, notes: notes.concat(), lease_until: self.keeper_lease, ..Greeting::default() }
    }

    fn restart(&mut self) {
        // A keeper reads all that the last node manager sent before it greets the next.
        self.keeper_obeys_all();
        self.localizing.clear();
        self.others.clear();
        self.core = Core::recover(
            Stored::decode(self.disk.clone()).unwrap(),
            self.greeting(),
            self.core.around.clone(),
            Time(0),
            self.now,
        );
        self.welcome(2, 1);
    }

    /// As it was last reported.
    fn status(&self, id: u64) -> ContainerStatus {
        self.reported.iter().rfind(|status| status.container == id).cloned().unwrap_or_default()
    }

    fn details(&self, id: u64) -> ContainerDetails {
        *self.status(id).details.unwrap_or_default()
    }

    /// Of the last process to be launched.
    fn variable(&self, name: &str) -> Option<&str> {
        let mut env = self.last_process.env.iter().map(|variable| str::from_utf8(variable).unwrap());
        env.find_map(|variable| variable.strip_prefix(name)?.strip_prefix('='))
    }

    fn exit_reason(&self) -> Option<ExitReason> {
        self.reported.last()?.exit.as_ref().map(Exit::reason)
    }
}
