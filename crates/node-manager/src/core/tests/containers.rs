//! Grants, fences, reports and limits.

use super::*;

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
fn only_a_later_resource_manager_can_lower_a_fence() {
    let mut node = Node::running(launch("a"));
    for (epoch, attempt, obeyed) in [(2, 2, false), (2, 1, false), (3, 1, true), (3, 2, false)] {
        node.welcome(epoch, 2);
        let fences = vec![heddle_protocol::wire::Fence { job: 1, attempt }];
        node.order(NodeOrders { fences, ..NodeOrders::default() });
        assert_eq!(node.control(None).is_ok(), obeyed, "epoch {epoch}, attempt {attempt}");
    }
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
    node.core.start_tasks(Context::default(), None, (1..=1200).map(|id| task(id, 1)).collect(), node.now);
    node.turn();
    let welcome = NodeOrders {
        welcome: Some(Welcome { epoch: 2, incarnation: 2, heartbeat_ms: 1, lease_ms: u64::MAX, yarn: None }),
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
fn an_end_is_reported_even_if_it_is_to_be_forgotten_in_the_same_turn() {
    let mut node = Node::connected();
    node.start(launch("a"), task(ID.0, 1));
    node.order(NodeOrders { stop: vec![ID.0], forget: vec![ID.0], ..NodeOrders::default() });
    assert_eq!((node.exit_reason(), node.core.containers.len()), (Some(ExitReason::Killed), 0));
}
