//! The node's core, with the keeper, the localizer and the store played by models.

use std::{collections::VecDeque, time::Duration};

use heddle_protocol::{
    Resources,
    wire::{
        ExitReason, Grant, Launch, Relaunch, Welcome, claims,
        control_request::{Action, Plain, Reinitialize},
    },
};
use heddle_store::Contents;

use super::*;
use crate::{
    keeper::protocol::Label,
    plan::{Context, Site},
    records::Stored,
};

const EXPIRY: Time = Time(30_000_000);
const ID: ContainerId = ContainerId(1);
const MASTER: claims::Master = claims::Master { job: 1, attempt: 1, container: 0 };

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
    has_ports: bool,
    launches: u64,
    frees: u32,
    reported: Vec<ContainerStatus>,
}

fn task(container: u64, incarnation: u64) -> NewTask {
    let grant = Grant {
        container,
        job: 1,
        attempt: 1,
        incarnation,
        expires_at: EXPIRY.0,
        size: Some(Resources::default()),
        user: None,
    };
    NewTask { grant, task: 0, input: None }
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
        let refused =
            self.core.start_tasks(Context { launch, ..Context::default() }, vec![task], self.now).pop();
        self.turn();
        refused.map(|(_, stale)| stale)
    }

    fn control(&mut self, action: Option<Action>) -> Result<ContainerState, Denial> {
        let report = self.core.control(&MASTER, ID, action, self.now);
        self.turn();
        report.map(|report| report.state())
    }

    fn welcome(&mut self, epoch: u32, incarnation: u64) {
        self.order(NodeOrders {
            welcome: Some(Welcome { epoch, incarnation, heartbeat_ms: 2000 }),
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

    fn turn(&mut self) {
        for effect in self.core.finish_turn(self.now) {
            match effect {
                Effect::Localize(plan) => self.localizing.push_back(plan),
                Effect::Reserve { container, ports, .. } => {
                    self.has_ports = true;
                    self.event(Event::Reserved(
                        container,
                        Ok(ContainerDetails { ports, ..ContainerDetails::default() }),
                    ));
                }
                Effect::Keeper(command) => self.to_keeper.push_back(command),
                Effect::FreeFolder(_, folder) => drop(self.folders.remove(&folder)),
                Effect::Free(status, last) => {
                    self.folders.retain(|&folder| folder > last);
                    (self.has_ports, self.frees) = (false, self.frees + u32::from(status.job != 0));
                }
                Effect::Report(pages) => {
                    self.reported.extend(pages.into_iter().flat_map(|page| page.containers))
                }
                Effect::Store(batch) => batch.apply_to(&mut self.disk),
                _ => {}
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
            Some(Command::Terminate(id) | Command::Kill(id)) => {
                change(id, &|held| held.exit = Some(Exit::because(ExitReason::Killed, "")))
            }
            Some(Command::Launch(launch)) => {
                let Label { container, record, notes } = launch.label;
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
                self.kept
                    .entry(label.container)
                    .and_modify(|(held, notes)| (held.record, *notes) = (label.record, label.notes));
            }
            Some(Command::Release(id)) => drop(self.kept.remove(&id)),
            _ => {}
        }
    }

    fn keeper_reports(&mut self) {
        self.from_keeper.pop_front().into_iter().for_each(|held| self.event(Event::KeeperReported(held)));
    }

    fn exit(&mut self, exit: Exit) {
        if let Some((held, _)) = self.kept.get_mut(&ID.0).filter(|(held, _)| held.exit.is_none()) {
            held.exit = Some(exit);
            self.from_keeper.push_back(held.clone());
        }
    }

    fn settle(&mut self) {
        while !(self.localizing.is_empty() && self.to_keeper.is_empty() && self.from_keeper.is_empty()) {
            self.localize(Ok(()));
            self.keeper_obeys();
            self.keeper_reports();
        }
    }

    /// What was on its way to or from the keeper is lost.
    fn greeting(&mut self) -> Greeting {
        (self.to_keeper, self.from_keeper) = Default::default();
        let (containers, notes): (_, Vec<_>) = self.kept.values().cloned().unzip();
        Greeting { containers, notes: notes.concat(), ..Greeting::default() }
    }

    fn restart(&mut self) {
        // A keeper reads all that the last node manager sent before it greets the next.
        while !self.to_keeper.is_empty() {
            self.keeper_obeys();
        }
        self.localizing.clear();
        self.core = Core::recover(
            Stored::decode(self.disk.clone()).unwrap(),
            self.greeting(),
            Surroundings::default(),
            Time(0),
            self.now,
        );
        self.welcome(2, 1);
    }

    fn exit_reason(&self) -> Option<ExitReason> {
        self.reported.last()?.exit.as_ref().map(Exit::reason)
    }
}

#[test]
fn a_grant_is_good_once_on_its_own_connection_until_it_expires() {
    assert_eq!(Node::default().start(launch("a"), task(1, 1)), Some(Stale::Incarnation));
    let mut node = Node::running(launch("a"));
    assert_eq!(node.start(launch("a"), task(1, 1)), None, "a repeated call is harmless");
    node.exit(Exit::with_code(0));
    node.settle();
    node.order(NodeOrders { revoke: vec![2], forget: vec![1], ..NodeOrders::default() });
    assert_eq!((node.launches, node.exit_reason()), (1, Some(ExitReason::Unused)));
    assert_eq!(
        [1, 2].map(|id| node.start(launch("a"), task(id, 1))),
        [Some(Stale::Spent), Some(Stale::Spent)]
    );
    node.welcome(2, 2);
    assert_eq!(node.start(launch("a"), task(3, 1)), Some(Stale::Incarnation));
    node.now = EXPIRY;
    assert_eq!(node.start(launch("a"), task(4, 2)), Some(Stale::Expired));
}

#[test]
fn an_older_resource_manager_or_master_is_refused() {
    let mut node = Node::running(launch("a"));
    node.order(NodeOrders {
        fences: vec![heddle_protocol::wire::Fence { job: 1, attempt: 2 }],
        ..NodeOrders::default()
    });
    assert!(matches!(node.control(None), Err(Denial::StaleMaster)));
    let stranger = claims::Master { job: 2, ..MASTER };
    assert!(matches!(node.core.control(&stranger, ID, None, node.now), Err(Denial::NoSuchContainer(_))));

    let old =
        NodeOrders { welcome: Some(Welcome { epoch: 1, ..Welcome::default() }), ..NodeOrders::default() };
    node.core.handle(Event::Orders(old.into()), node.now);
    assert!(matches!(&*node.core.finish_turn(node.now), [Effect::RefuseManager(1)]));
}

#[test]
fn a_later_masters_grant_fences_the_earlier_masters() {
    let (mut node, mut later) = (Node::connected(), task(ID.0, 1));
    later.grant.attempt = 2;
    node.start(launch("a"), later);
    assert!(matches!(node.control(None), Err(Denial::StaleMaster)));
}

#[test]
fn a_resize_that_a_keeper_never_read_is_given_to_the_next() {
    let mut node = Node::running(launch("a"));
    let size = Some(Resources { millicpus: 7, ..Resources::default() });
    node.order(NodeOrders {
        resize: vec![heddle_protocol::wire::Resize { container: ID.0, size }],
        ..NodeOrders::default()
    });
    let greeting = node.greeting();
    node.event(Event::KeeperGreeted(greeting));
    assert!(matches!(&node.to_keeper[0], Command::Resize(resize) if resize.limits.millicpus == 7));
}

#[test]
fn a_large_snapshot_is_paged() {
    let mut node = Node::connected();
    node.core.start_tasks(Context::default(), (1..=1200).map(|id| task(id, 1)).collect(), node.now);
    node.turn();
    let welcome = NodeOrders {
        welcome: Some(Welcome { epoch: 2, incarnation: 2, heartbeat_ms: 1 }),
        ..NodeOrders::default()
    };
    node.core.handle(Event::Orders(welcome.into()), node.now);
    let [Effect::Report(pages)] = &*node.core.finish_turn(node.now) else { panic!("expected only a report") };
    assert_eq!(
        Vec::from_iter(pages.iter().map(|page| (page.containers.len(), page.more))),
        [(500, true), (500, true), (200, false)]
    );
}

#[test]
fn a_time_limit_counts_neither_pauses_nor_restarts() {
    let mut node = Node::running(Launch { time_limit_ms: 10_000, ..launch("a") });
    for (action, millis) in
        [(None, 4000), (Some(Action::Pause(Plain {})), 60_000), (Some(Action::Resume(Plain {})), 5990)]
    {
        node.control(action).unwrap();
        node.settle();
        node.restart();
        node.pass(millis);
        node.settle();
    }
    assert_eq!(node.exit_reason(), None);
    node.pass(20);
    node.settle();
    assert_eq!(node.exit_reason(), Some(ExitReason::TimeLimit));
}

#[test]
fn a_kill_cancels_a_relaunch() {
    let mut node =
        Node::running(Launch { relaunch: Some(Relaunch { most: -1, ..Relaunch::default() }), ..launch("a") });
    node.exit(Exit::with_code(1));
    node.settle();
    assert_eq!(node.control(Some(Action::Stop(Plain {}))).unwrap(), ContainerState::Done);
    node.pass(5000);
    node.settle();
    assert_eq!((node.launches, node.exit_reason()), (1, Some(ExitReason::Killed)));
}

#[test]
fn only_the_newest_diagnostics_are_kept() {
    let mut node = Node::running(launch("a"));
    (0..2000).for_each(|line| node.core.note(ID, &format!("é{line}")));
    let diagnostics = node.core.control(&MASTER, ID, None, node.now).unwrap().diagnostics;
    assert!(
        (9990..=10_000).contains(&diagnostics.len())
            && diagnostics.ends_with("[1970-01-01 00:00:00.000] é1999\n")
    );
}

#[test]
fn three_faults_in_a_row_make_the_node_unhealthy_for_a_while() {
    let mut node = Node::connected();
    for id in 1..=3 {
        assert_eq!(node.core.health.problem(), "");
        node.start(launch("a"), task(id, 1));
        node.localize(Err(Exit::because(ExitReason::NodeFault, "no room")));
    }
    assert_eq!(node.core.health.problem(), "3 launches in a row failed; the last: no room");
    node.pass(30_000);
    assert_eq!(node.core.health.problem(), "");
}

#[test]
fn in_any_order_of_events_a_container_ends_once_and_all_that_it_had_is_freed() {
    for seed in 0..3000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let ports = BTreeMap::from_iter(rng.bool().then(|| ("http".to_owned(), 80)));
        let any_launch = |rng: &mut fastrand::Rng| Launch {
            relaunch: rng.bool().then(|| Relaunch { most: rng.i32(-1..3), ..Relaunch::default() }),
            time_limit_ms: rng.choice([0, 0, 0, 9000]).unwrap(),
            ports: ports.clone(),
            ..launch(&rng.u8(..3).to_string())
        };
        let (mut node, crashes, mut crashed) = (Node::connected(), seed % 2 == 1, false);
        node.start(any_launch(&mut rng), task(ID.0, 1));
        for _ in 0..rng.usize(..120) {
            match rng.u8(..100) {
                0..15 => node.localize(Ok(())),
                15..17 => node.localize(Err(Exit::default())),
                17..37 => node.keeper_obeys(),
                37..57 => node.keeper_reports(),
                57..62 => node.exit(rng.choice([0, 1, 1, 1, 1, 1, 137].map(Exit::with_code)).unwrap()),
                62..70 => node.pass(rng.u64(..1500)),
                70 => drop(node.control(Some(Action::Stop(Plain {})))),
                71..74 => {
                    let greeting = node.greeting();
                    node.event(Event::KeeperGreeted(greeting));
                }
                74..77 if crashes => {
                    node.restart();
                    crashed = true;
                }
                _ => {
                    let upgrade =
                        Reinitialize { launch: Some(any_launch(&mut rng)), auto_commit: rng.bool() };
                    let plain =
                        [Action::Pause, Action::Resume, Action::Restart, Action::Commit, Action::Rollback]
                            .map(|action| action(Plain {}));
                    let _ = node
                        .control(rng.choice([&plain[..], &vec![Action::Reinitialize(upgrade); 2]].concat()));
                }
            }
        }
        // Left alone, it comes to rest in a state that agrees with the keeper.
        for _ in 0..2 {
            node.settle();
            node.pass(1000);
        }
        node.settle();
        let process = node
            .kept
            .get(&ID.0)
            .map(|(held, _)| held)
            .filter(|held| held.exit.is_none())
            .map(|held| held.paused);
        let state = node.control(None).unwrap_or(ContainerState::Done);
        let expected = process.map_or(ContainerState::Done, |paused| {
            if paused { ContainerState::Paused } else { ContainerState::Running }
        });
        assert_eq!(state, expected, "seed {seed}");

        node.order(NodeOrders { stop: vec![ID.0], ..NodeOrders::default() });
        node.settle();
        node.order(NodeOrders { forget: vec![ID.0], ..NodeOrders::default() });
        node.pass(1000);
        node.settle();
        node.disk.remove(crate::records::EPOCH_KEY);
        assert!(node.kept.is_empty() && node.disk.is_empty() && node.core.jobs.is_empty(), "seed {seed}");
        // After a crash the driver sweeps up folders, and an exit may be dealt with again.
        assert!(crashed || (node.frees == 1 && node.folders.is_empty() && !node.has_ports), "seed {seed}");
        assert!(
            crashed
                || node.reported.iter().filter_map(|status| status.exit.as_ref()).is_sorted_by(|a, b| a == b),
            "seed {seed}"
        );
    }
}
