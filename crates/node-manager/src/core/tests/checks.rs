//! When health checks run, and what follows from them.

use heddle_protocol::wire::{self, health};

use super::*;

const DEADLINE_MS: u64 = 20_000;

fn checked(script: &str) -> Launch {
    let check = Some(health::Check::Http("http://localhost/${HEDDLE_TASK}".into()));
    let health = wire::Health { check, interval_ms: 1000, timeout_ms: 300, deadline_ms: DEADLINE_MS };
    Launch { health: Some(health), ..launch(script) }
}

fn refused() -> Option<Finding> {
    Some(Finding::Failed("refused".into()))
}

impl Node {
    /// Lets time go by, with each check answered at once or else never. Gives the times of the checks.
    fn answer_for(&mut self, millis: u64, finding: Option<Finding>) -> Vec<u64> {
        let (end, mut times) = (self.now + Duration::from_millis(millis), Vec::new());
        while self.now < end {
            self.now = self.core.next_deadline().map_or(end, |next| next.clamp(self.now, end));
            self.turn();
            self.settle();
            for (id, number) in self.ordered_checks() {
                times.push(self.now.0 / 1000);
                self.event(Event::Checked(id, number, Finding::Begun));
                finding.iter().for_each(|finding| self.event(Event::Checked(id, number, finding.clone())));
            }
        }
        times
    }

    fn ordered_checks(&mut self) -> Vec<(ContainerId, u64)> {
        let of = |effect| if let Effect::Check(id, number, _) = effect { Some((id, number)) } else { None };
        self.others.drain(..).filter_map(of).collect()
    }

    fn ready() -> Self {
        let mut node = Self::running(checked("a"));
        node.answer_for(10, Some(Finding::Passed));
        assert!(!node.details(1).unready);
        node.reported.clear();
        node
    }

    fn was_reported_unready(&self) -> bool {
        self.reported.iter().any(|status| status.details.as_ref().is_some_and(|details| details.unready))
    }
}

#[test]
fn checks_start_at_once_and_back_off_to_the_interval() {
    let mut node = Node::running(checked("a"));
    node.pass(10);
    assert!(
        matches!(&*node.others, [Effect::Check(_, _, check)] if **check == Check::Http("http://localhost/0".into()))
    );

    let mut node = Node::running(checked("a"));
    let times = node.answer_for(8000, refused());
    let waits = Vec::from_iter(times.windows(2).map(|pair| pair[1] - pair[0]));
    assert_eq!((times[0], waits[0], waits.last()), (10, 10, Some(&1000)));
    assert!(
        node.reported.iter().all(|status| status.details.as_ref().is_some_and(|details| details.unready))
    );

    assert_eq!(node.answer_for(3000, Some(Finding::Passed)).len(), 3);
    assert!(!node.details(1).unready);
    node.answer_for(1000, refused());
    assert!(node.details(1).unready);
}

#[test]
fn a_change_of_readiness_reaches_the_keeper_without_the_context() {
    let mut node = Node::running(checked("a"));
    node.answer_for(10, Some(Finding::Passed));
    assert!(matches!(node.to_keeper.make_contiguous(), [Command::Amend(label)] if label.notes.is_empty()));
}

#[test]
fn a_task_is_stopped_at_its_deadline_with_the_last_failure() {
    for (mut node, finding, failure) in
        [(Node::running(checked("a")), refused(), "refused"), (Node::ready(), None, "no answer within 300ms")]
    {
        node.answer_for(DEADLINE_MS - 1, finding.clone());
        assert_eq!(node.exit_reason(), None);
        node.answer_for(1, finding);
        let message = format!("it passed no health check for 20s; the last failure: {failure}");
        assert_eq!(node.status(1).exit, Some(Exit::because(ExitReason::Unhealthy, message)));
    }
}

#[test]
fn the_time_for_which_a_command_hangs_as_it_starts_counts() {
    let mut node = Node::ready();
    let checks = node.answer_for(5000, Some(Finding::Hung(Duration::from_secs(10), "stuck".into())));
    assert_eq!((checks.len(), node.exit_reason()), (2, Some(ExitReason::Unhealthy)));
}

#[test]
fn time_that_is_paused_or_frozen_does_not_count() {
    let pause = |node: &mut Node| drop(node.control(Some(Action::Pause(Plain {}))));
    let resume = |node: &mut Node| drop(node.control(Some(Action::Resume(Plain {}))));
    let renew = |node: &mut Node| node.order(NodeOrders { lease_until: u64::MAX, ..NodeOrders::default() });
    type Step = fn(&mut Node);
    let cases: [(_, Step, Step); 2] =
        [(Node::running(checked("a")), pause, resume), (Node::leased(checked("a")), |_| {}, renew)];
    for (mut node, halt, go_on) in cases {
        node.answer_for(LEASE_MS, refused());
        halt(&mut node);
        assert!(node.answer_for(100_000, refused()).is_empty());
        go_on(&mut node);
        node.settle();
        node.answer_for(DEADLINE_MS - LEASE_MS - 100, refused());
        assert_eq!(node.exit_reason(), None);
        node.answer_for(200, refused());
        assert_eq!(node.exit_reason(), Some(ExitReason::Unhealthy));
    }
}

#[test]
fn no_stall_or_restart_of_a_daemon_makes_a_task_unready() {
    let mishaps: [fn(&mut Node, u64); 5] = [
        // The node manager stalls, and wakes to its timer or to a failure.
        |node, number| {
            node.event(Event::Checked(ID, number, Finding::Begun));
            node.pass(100_000);
        },
        |node, number| {
            node.event(Event::Checked(ID, number, Finding::Begun));
            node.now = node.now + Duration::from_secs(100);
            node.event(Event::Checked(ID, number, Finding::Failed("reset".into())));
        },
        // The keeper stalls, or is replaced.
        |node, number| {
            node.answer_for(100_000, None);
            node.event(Event::Checked(ID, number, Finding::Void));
        },
        |node, _| {
            let greeting = node.greeting();
            node.event(Event::KeeperGreeted(greeting));
        },
        |node, _| {
            node.disk.clear();
            node.now = node.now + Duration::from_secs(100);
            node.restart();
            node.settle();
        },
    ];
    for (case, mishap) in mishaps.into_iter().enumerate() {
        let mut node = Node::ready();
        node.pass(1000);
        let [(_, number)] = *node.ordered_checks() else { panic!("expected a check") };
        mishap(&mut node, number);
        assert!(!node.answer_for(2000, Some(Finding::Passed)).is_empty(), "case {case}");
        assert!(!node.was_reported_unready() && node.exit_reason().is_none(), "case {case}");
    }
}

#[test]
fn a_new_revision_is_unready_from_its_first_report_whatever_an_old_check_says() {
    let (mut node, revision) = (Node::ready(), Some(Revision { shape: 0, launch: 2 }));
    node.pass(1000);
    let [(_, number)] = *node.ordered_checks() else { panic!("expected a check") };
    let upgrade = Reinitialize { launch: Some(checked("b")), revision, ..Reinitialize::default() };
    node.control(Some(Action::Reinitialize(upgrade))).unwrap();
    node.settle();
    node.event(Event::Checked(ID, number, Finding::Passed));
    node.reported.retain(|status| status.revision == revision);
    assert!(node.launches == 2 && node.was_reported_unready());
    assert!(
        node.reported.iter().all(|status| status.details.as_ref().is_some_and(|details| details.unready))
    );
}
