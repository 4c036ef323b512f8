//! Running only under the node's lease.

use super::*;
use crate::keeper::stand_in::MARGIN;

const EARLY_MS: u64 = 2 * MARGIN.as_millis() as u64;

impl Node {
    pub fn renew(&mut self, millis: u64) {
        self.order(NodeOrders { lease_until: self.now.0 + millis * 1000, ..NodeOrders::default() });
    }

    fn start_leased(&mut self, launch: Launch) {
        self.start(
            launch,
            NewTask { state: Some(StateClaim { leased: true, ..StateClaim::default() }), ..task(1, 1) },
        );
        self.settle();
    }

    pub fn without_lease() -> Self {
        let mut node = Self { leases_by_hand: true, ..Self::default() };
        node.welcome(2, 1);
        node
    }

    pub fn leased(launch: Launch) -> Self {
        let mut node = Self::without_lease();
        node.renew(LEASE_MS);
        node.start_leased(launch);
        node
    }

    fn interventions(&mut self) -> Vec<Intervention> {
        let of =
            |effect| if let Effect::StandIn(intervention, _) = effect { Some(intervention) } else { None };
        self.others.drain(..).filter_map(of).collect()
    }
}

#[test]
fn the_keeper_hears_of_the_lease_only_while_the_node_has_work() {
    let mut node = Node::without_lease();
    node.renew(LEASE_MS);
    assert!(node.to_keeper.is_empty());
    let node = Node::leased(launch("a"));
    assert_eq!(
        (node.keeper_lease, node.launches, node.details(1).leased),
        ((LEASE_MS - EARLY_MS) * 1000, 1, true)
    );
}

#[test]
fn nothing_starts_without_the_lease() {
    for state in [None, Some(StateClaim { leased: true, ..StateClaim::default() })] {
        let mut node = Node::without_lease();
        node.start(launch("a"), NewTask { state, ..task(1, 1) });
        node.settle();
        assert_eq!((node.launches, &*node.details(1).waiting), (0, "its node's lease"));
        node.renew(LEASE_MS);
        let [Command::Lease(0), Command::Lease(_), Command::Launch(launch)] =
            node.to_keeper.make_contiguous()
        else {
            panic!("expected a renewal, and then the launch")
        };
        assert!(launch.needs_lease, "the keeper may be slow to read it");
    }
}

#[test]
fn a_task_that_is_not_leased_is_restarted_in_place_without_the_lease() {
    let mut node = Node::without_lease();
    node.renew(LEASE_MS);
    node.start(launch("a"), task(1, 1));
    node.elapse(LEASE_MS);
    node.control(Some(Action::Restart(Plain {}))).unwrap();
    node.settle();
    assert_eq!(node.launches, 2);
}

#[test]
fn a_container_is_frozen_before_the_lease_ends_and_thawed_unless_it_is_paused() {
    for paused in [false, true] {
        let mut node = Node::leased(launch("a"));
        node.control(paused.then_some(Action::Pause(Plain {}))).unwrap();
        node.settle();
        node.pass(LEASE_MS - EARLY_MS - 1);
        assert_eq!((node.interventions(), &*node.details(1).waiting), (vec![], ""));
        node.pass(EARLY_MS);
        assert_eq!(
            (node.interventions(), &*node.details(1).waiting),
            (vec![Intervention::Freeze], "its node's lease")
        );
        assert!(node.core.plan_for_exec(ID).is_err());
        node.renew(LEASE_MS);
        assert_eq!(node.interventions(), Vec::from_iter((!paused).then_some(Intervention::Thaw)));
        assert_eq!(node.details(1).waiting, "");
    }
}

#[test]
fn a_resume_waits_for_the_lease() {
    let mut node = Node::leased(launch("a"));
    node.control(Some(Action::Pause(Plain {}))).unwrap();
    node.settle();
    node.pass(LEASE_MS);
    node.control(Some(Action::Resume(Plain {}))).unwrap();
    node.settle();
    assert!(node.kept[&1].0.paused);
    node.renew(LEASE_MS);
    node.settle();
    assert_eq!(node.control(None).unwrap(), ContainerState::Running);
}

#[test]
fn a_frozen_container_that_is_given_up_is_killed_before_the_renewal() {
    let mut node = Node::leased(launch("a"));
    node.pass(LEASE_MS);
    node.interventions();
    node.order(NodeOrders { stop: vec![1], lease_until: node.now.0 + 1_000_000, ..NodeOrders::default() });
    node.to_keeper.retain(|command| !matches!(command, Command::Relabel(_)));
    assert!(matches!(node.to_keeper.make_contiguous(), [Command::Kill(1), Command::Lease(_), ..]));
    assert_eq!(node.interventions(), [Intervention::Kill]);
}

#[test]
fn a_grace_ends_with_the_lease_and_the_next_process_waits_for_another() {
    let mut node = Node::leased(Launch { stop_grace_ms: 60_000, ..launch("a") });
    node.control(Some(Action::Restart(Plain {}))).unwrap();
    node.to_keeper.clear();
    node.pass(LEASE_MS);
    node.settle();
    assert_eq!((node.launches, node.status(1).pid, &*node.details(1).waiting), (1, 0, "its node's lease"));
    node.renew(LEASE_MS);
    node.settle();
    assert_eq!(node.launches, 2);
}

#[test]
fn frozen_time_is_not_held_against_a_time_limit() {
    let mut node = Node::leased(Launch { time_limit_ms: LEASE_MS + 1000, ..launch("a") });
    node.pass(LEASE_MS);
    node.pass(60_000);
    node.renew(LEASE_MS);
    for (millis, expected) in [(900, None), (200, Some(ExitReason::TimeLimit))] {
        node.pass(millis);
        node.settle();
        assert_eq!(node.exit_reason(), expected);
    }
}

#[test]
fn a_restart_grace_outlives_the_node_manager_and_ends_at_the_next_welcome() {
    let mut node = Node::leased(launch("a"));
    node.core.handle(Event::Leaving, node.now);
    assert!(matches!(&*node.core.finish_turn(node.now), [Effect::Report(pages)] if pages[0].leaving));
    assert!(node.core.awaits_excuse());
    node.order(NodeOrders { lease_until: 300_000_000, excused: true, ..NodeOrders::default() });
    assert!(!node.core.awaits_excuse());
    node.settle();

    // The next one's clock differs, and the keeper's does not.
    let (booted, greeting) = (Time(5_000_000_000), node.greeting());
    let now = booted + Duration::from_secs(100);
    let mut core = Core::recover(Stored::default(), greeting, Surroundings::default(), booted, now);
    let is_of_lease =
        |effect: &Effect| matches!(effect, Effect::Keeper(Command::Lease(_)) | Effect::StandIn(..));
    assert!(!core.finish_turn(now).iter().any(is_of_lease));
    let welcome = Some(Welcome { epoch: 2, incarnation: 2, heartbeat_ms: 1, lease_ms: LEASE_MS, yarn: None });
    core.handle(Event::Orders(NodeOrders { welcome, ..NodeOrders::default() }.into()), now);
    let [Effect::Keeper(Command::Lease(until)), Effect::CutLease(cut), Effect::Report(_)] =
        &*core.finish_turn(now)
    else {
        panic!("expected the cut to leave before the snapshot")
    };
    assert_eq!([*until, *cut], [(100_000 + LEASE_MS - EARLY_MS) * 1000; 2]);
}

#[test]
fn a_node_with_no_containers_or_no_connection_just_goes() {
    let (mut idle, mut cut_off) = (Node::connected(), Node::running(launch("a")));
    cut_off.event(Event::Disconnected);
    for node in [&mut idle, &mut cut_off] {
        node.event(Event::Leaving);
        assert!(!node.core.awaits_excuse());
    }
}
