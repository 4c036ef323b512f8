//! Where standbys go, and failing over to them.

use std::collections::BTreeSet;

use super::{world::assert_wanted, *};

fn in_racks(racks: &[&str], role: Role) -> World {
    let mut world = World::new(&vec![4; racks.len()], [role]);
    world.nodes.values_mut().zip(racks).for_each(|(node, rack)| node.rack = (*rack).into());
    world.start()
}

#[test]
fn each_copy_keeps_apart_from_its_own_tasks_copies_and_no_others() {
    let world = World::started(&[10; 4], with_standbys(10, 3));
    for task in 0..10 {
        let nodes = BTreeSet::from_iter((0..4).map(|copy| world.place(standby(task, copy))));
        assert_eq!(Vec::from_iter(nodes), ["n1", "n2", "n3", "n4"]);
    }
    assert_eq!(
        world.requests.iter().flat_map(|request| &request.asks).map(|ask| ask.apart_from.len()).max(),
        Some(3)
    );
}

#[test]
fn a_standby_with_nowhere_apart_waits_and_the_task_runs() {
    let world = World::started(&[9], with_standbys(1, 1));
    assert_eq!((world.place(0), world.place(standby(0, 1))), ("n1", "-"));
}

#[test]
fn copies_go_to_different_racks_from_the_first_request_on() {
    let mut world = in_racks(&["a", "a", "b", "b", "c"], with_standbys(1, 2));
    assert_eq!([0, 1, 2].map(|copy| world.place(standby(0, copy))), ["n1", "n3", "n5"]);
    world.lose("n3");
    world.pass(6 * SECOND);
    assert_eq!(world.place(standby(0, 1)), "n4");
    let Counters { fault_domain_requests, fault_domain_containers_started, .. } = world.counters;
    assert_eq!((fault_domain_requests, fault_domain_containers_started), (3, 3));
}

#[test]
fn a_grant_beside_another_copy_is_given_back() {
    let mut world = World::started(&[1, 0], with_standbys(1, 1));
    let ask = *world.asks.keys().last().unwrap();
    let beside = world.grant(ask, "n1");
    world.pass(SECOND);
    assert_eq!((world.given_back(), world.counters.failed_standby_allocations), (vec![beside], 1));
    assert_wanted(&world, &[("any", 1)]);
}

#[test]
fn a_task_whose_node_is_lost_takes_its_standbys_place_and_state_at_once() {
    let mut world = World::started(&[1, 1, 1], with_standbys(1, 1));
    world.lose("n1");
    world.settle();
    assert_eq!((world.place(0), world.place(standby(0, 1))), ("n2", "n3"));
    assert_eq!((world.lost_writes.len(), world.counters.failovers_to_standby), (0, 1));
    assert_eq!(world.events_of("failover"), ["task 0 takes over from its standby on n2"]);
}

#[test]
fn a_crash_is_retried_in_place_and_fails_over_only_if_that_request_expires() {
    let mut world = World::started(&[1, 1, 1], with_standbys(1, 1));
    world.exit(0, 1);
    assert_eq!(world.place(0), "n1");
    world.node("n1").slots = 0;
    world.exit(0, 1);
    world.pass(5 * SECOND);
    assert_eq!(world.place(0), "-");
    world.pass(MILLISECOND);
    assert_eq!((world.place(0), world.counters.expired_preferred_host_requests), ("n2", 1));
}

#[test]
fn a_task_that_its_node_cannot_start_fails_over() {
    let mut world = World::started(&[1, 1], with_standbys(1, 1));
    world.node("n1").broken = true;
    world.exit(0, 1);
    assert_eq!((world.place(0), world.lost_writes.len()), ("n2", 0));
}

#[test]
fn a_standby_that_cannot_be_stopped_is_passed_over_for_the_next() {
    let mut world = World::started(&[1, 1, 1], with_standbys(1, 2));
    world.lose("n1");
    world.step_until(|world| world.any_in(Hold::Ready));
    world.node("n2").deaf = true;
    world.settle();
    assert_eq!((world.place(0), world.place(standby(0, 1))), ("n3", "n2"));
    assert_eq!(world.events_of("failover_failed").len(), 1);
}

#[test]
fn a_standby_that_is_between_two_runs_is_still_taken_over_from() {
    let role = retrying(with_standbys(1, 1), |retry| (retry.backoff_ms, retry.max_backoff_ms) = (9000, 9000));
    let mut world = World::started(&[1, 1, 9], role).start();
    let (active, spare) = (world.place(0).to_owned(), world.place(standby(0, 1)).to_owned());
    (0..2).for_each(|_| world.exit(standby(0, 1), 1));
    world.lose(&active);
    world.settle();
    assert_eq!((world.place(0), world.lost_writes.len()), (&*spare, 0));
}

#[test]
fn a_standby_that_has_never_passed_its_check_is_not_taken_over_from() {
    let mut world = World::started(&[1, 1], running("hang", with_standbys(1, 1)));
    world.lose("n1");
    world.pass(3600 * SECOND);
    assert_wanted(&world, &[("n1", 1)]);
}

#[test]
fn with_no_standby_left_a_task_starts_empty_only_if_it_has_an_affinity_wait() {
    for (affinity_wait_ms, place) in [(None, "-"), (Some(20_000), "n3")] {
        let mut world = World::started(&[1, 1, 0], Role { affinity_wait_ms, ..with_standbys(1, 1) });
        ["n2", "n1"].into_iter().for_each(|node| world.lose(node));
        world.pass(20 * SECOND + MILLISECOND);
        world.node("n3").slots = 1;
        world.settle();
        assert_eq!((world.place(0), world.counters.failovers_to_any_host), (place, (place != "-").into()));
    }
}

#[test]
fn a_task_and_its_standby_that_are_lost_together_leave_no_empty_standby_to_fail_over_to() {
    let mut world = World::started(&[1, 1, 1], with_standbys(1, 1));
    world.lose("n2");
    world.pass(2 * SECOND);
    world.lose("n1");
    world.pass(3600 * SECOND);
    assert_eq!(world.held(), 0);
    world.bring_back("n2");
    world.settle();
    assert_eq!((world.place(0), world.lost_writes.len()), ("n2", 0));
}

#[test]
fn a_standby_that_crashes_comes_back_and_disturbs_nothing() {
    let mut world = World::started(&[1, 1, 1], with_standbys(1, 1));
    world.exit(standby(0, 1), 1);
    assert_eq!((world.runs[&0], world.place(standby(0, 1))), (1, "n2"));
}

#[test]
fn standbys_end_with_a_task_that_succeeds() {
    let mut world = World::started(&[2, 2], Role { stateful: true, standbys: 1, ..batch(2, 0) });
    world.exit(0, 0);
    assert_eq!((world.held(), world.ended()), (2, None));
    world.exit(1, 0);
    assert_eq!(world.ended(), Some(JobState::Succeeded));
}

#[test]
fn a_failover_that_cannot_start_gives_both_copies_their_homes_back() {
    let mut world = World::started(&[1, 1], with_standbys(1, 1));
    let homes = world.homes.clone();
    (world.node("n1").slots, world.node("n2").broken) = (0, true);
    world.exit(0, 1);
    world.pass(6 * SECOND);
    assert_eq!((world.counters.failovers_to_standby, &world.homes), (1, &homes));
    world.node("n1").slots = 1;
    world.settle();
    assert_eq!((world.place(0), world.lost_writes.len()), ("n1", 0));
}

#[test]
fn a_failover_that_failed_is_soon_tried_again() {
    let mut world =
        World::started(&[1, 1], Role { affinity_wait_ms: Some(3_600_000), ..with_standbys(1, 1) });
    world.node("n2").deaf = true;
    world.lose("n1");
    world.settle();
    world.node("n2").deaf = false;
    world.pass(5 * SECOND);
    assert_eq!(world.place(0), "n2");
}

#[test]
fn a_standby_that_has_never_caught_up_has_not_after_a_move_either() {
    let mut world = World::started(&[1, 1, 1], running("hang", with_standbys(1, 1)));
    world.act(move_to(standby(0, 1), "n3"));
    world.settle();
    world.lose("n1");
    world.pass(60 * SECOND);
    assert_eq!((world.place(0), world.place(standby(0, 1))), ("-", "n3"));
}

#[test]
fn a_standby_makes_way_for_a_task_whose_home_has_come_to_its_node() {
    let mut world = World::started(&[2, 2], with_standbys(1, 1));
    assert_eq!((world.place(0), world.place(standby(0, 1))), ("n1", "n2"));
    world.homes.insert(0, Home { task: 0, ..world.homes[&standby(0, 1)].clone() });
    world.strike(0, Exit::with_code(1));
    world.replace_master();
    world.pass(SECOND);
    assert_eq!((world.place(0), world.place(standby(0, 1))), ("n2", "n1"));
}
