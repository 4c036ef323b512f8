//! Stopping containers for a reason, and in less than their grace.

use heddle_protocol::wire::Eviction;

use super::*;

impl Node {
    /// With a process that ignores SIGTERM, and has a minute's grace.
    fn stubborn() -> Self {
        let mut node = Self::running(Launch { stop_grace_ms: 60_000, ..launch("a") });
        node.ignores_sigterm = true;
        node
    }

    fn evict(&mut self, grace_ms: Option<u64>) {
        let (reason, message) = (ExitReason::Drained.into(), "time is up".into());
        let eviction = Eviction { container: ID.0, reason, message, grace_ms };
        self.order(NodeOrders { evict: vec![eviction], ..NodeOrders::default() });
    }
}

#[test]
fn an_eviction_only_ever_shortens_the_grace() {
    type Step = fn(&mut Node);
    let (nothing, restart): (Step, Step) = (|_| {}, Node::restart);
    let pause: Step = |node| _ = node.control(Some(Action::Pause(Plain {})));
    let cases: [(&str, Step, Option<u64>, Step, u64); 9] = [
        ("cut", nothing, Some(3000), nothing, 3000),
        ("left alone", nothing, None, nothing, 60_000),
        ("never lengthened", nothing, Some(u64::MAX), nothing, 60_000),
        ("already stopping", |node| node.stop(1), Some(3000), nothing, 3000),
        ("paused", pause, Some(3000), nothing, 3000),
        ("repeated", nothing, Some(3000), |node| node.evict(Some(3000)), 3000),
        ("cut again", nothing, Some(3000), |node| node.evict(Some(500)), 1500),
        ("restarted", nothing, Some(3000), restart, 3000),
        ("stopping, and restarted", |node| node.stop(1), Some(3000), restart, 3000),
    ];
    for (name, before, grace, a_second_later, ends_at) in cases {
        let mut node = Node::stubborn();
        before(&mut node);
        node.settle();
        node.evict(grace);
        node.elapse(1000);
        a_second_later(&mut node);
        node.elapse(ends_at - 1001);
        assert_eq!(node.process(1), Some(Still::No), "{name}");
        node.elapse(1);
        assert_eq!(node.status(1).exit, Some(Exit::because(ExitReason::Drained, "time is up")), "{name}");
    }
}

#[test]
fn only_an_exit_that_came_first_is_the_process_s_own() {
    let after_sigterm = Exit { code: Some(0), ..Exit::because(ExitReason::Killed, "") };
    for (exit, expected) in [
        (Exit::with_code(0), ExitReason::Exited),
        (Exit::with_code(3), ExitReason::Exited),
        (after_sigterm, ExitReason::Drained),
    ] {
        let mut node = Node::stubborn();
        node.exit(exit.clone());
        for _ in 0..2 {
            node.evict(Some(0));
            node.settle();
            assert_eq!(node.status(1).exit.map(|end| (end.reason(), end.code)), Some((expected, exit.code)));
        }
    }
}

#[test]
fn a_time_limit_that_came_first_stands() {
    let mut node = Node::running(Launch { time_limit_ms: 100, ..launch("a") });
    node.pass(200);
    node.evict(Some(0));
    node.settle();
    assert_eq!(node.exit_reason(), Some(ExitReason::TimeLimit));
}

#[test]
fn an_eviction_revokes_an_unused_grant() {
    let mut node = Node::connected();
    node.evict(None);
    assert_eq!(node.exit_reason(), Some(ExitReason::Unused));
    assert_eq!(node.start(launch("a"), task(1, 1)), Some(Stale::Spent));
}

#[test]
fn a_revoked_grant_is_refused_for_as_long_as_an_applications_lasts() {
    let (mut node, lifetime) = (Node::connected(), heddle_protocol::applications::GRANT_LIFETIME);
    let mut revoked = task(1, 1);
    revoked.grant.expires_at = (node.now + lifetime).0;
    node.evict(None);
    node.elapse(lifetime.as_millis() as u64 - 1);
    // The fence forgets only when it has something new to remember.
    node.stop(2);
    assert_eq!(node.start(launch("a"), revoked), Some(Stale::Spent));
}

#[test]
fn a_shutdown_gives_each_task_its_grace_and_lets_no_other_start() {
    let mut node = Node::stubborn();
    node.event(Event::ShuttingDown);
    assert_eq!(node.start(launch("a"), task(2, 1)), Some(Stale::Shutdown));
    node.elapse(59_999);
    assert_eq!(node.process(1), Some(Still::No));
    node.elapse(1);
    assert_eq!(node.exit_reason(), Some(ExitReason::NodeLost));
}
