//! What is asked for, and what becomes of grants.

use super::{world::assert_wanted, *};
use crate::{Allocator, Effects, Want};

#[test]
fn a_new_job_asks_once_for_its_size_however_many_tasks_it_has() {
    let world = World::started(&[0], Role { size: Some(slots(5)), ..batch(10_000_000, 0) });
    assert_wanted(&world, &[("any", 10_000_000)]);
    assert_eq!((world.requests.len(), world.asks[&0].0.size), (1, Some(slots(5))));
    assert_wanted(&World::started(&[0], Role { parallel: 3, ..batch(9, 0) }), &[("any", 3)]);
}

#[test]
fn a_lone_task_prefers_the_masters_node_and_a_restart_its_last() {
    let mut world = World::started(&[0, 0], service(1));
    assert_wanted(&world, &[("n1?", 1)]);
    assert_eq!((world.request_counts(), world.counters.unhealthy), ((0, 1), false));
    world.grant(0, "n2");
    world.settle();
    world.exit(0, 1);
    assert_wanted(&world, &[("n2?", 1)]);
}

#[test]
fn stateful_tasks_ask_for_their_homes_or_else_for_any_node() {
    assert_wanted(&World::started(&[0], stateful(4)), &[("any", 4)]);
    let homes = [(0, "n1"), (1, "n2"), (3, "n1")];
    let world = World::new(&[0, 0], [stateful(4)]).with_homes(&homes).start();
    assert_wanted(&world, &[("n1", 2), ("n2", 1), ("any", 1)]);
    assert_eq!(Vec::from_iter(world.asks.values().map(|(ask, _)| ask.priority)), [0, 0, 1]);
}

#[test]
fn homes_mean_nothing_to_tasks_that_are_not_stateful() {
    let homes = [(0, "n1"), (1, "n1"), (2, "n2"), (3, "n2")];
    let mut world = World::new(&[0, 0], [service(4)]).with_homes(&homes).start();
    assert_wanted(&world, &[("any", 4)]);
    assert_eq!(world.request_counts(), (0, 4));
}

#[test]
fn tasks_that_get_their_homes_ask_for_nothing_else() {
    let mut world = World::new(&[1, 1, 9], [impatient(2)]).with_homes(&[(0, "n2"), (1, "n1")]).start();
    world.pass(10 * SECOND);
    assert_eq!((world.places(), world.request_counts()), ("n2 n1".into(), (2, 0)));
    assert_eq!(world.counters.expired_preferred_host_requests, 0);
}

#[test]
fn spare_grants_are_given_back_in_the_order_that_they_came() {
    // Ask 0 is for n1 and ask 1 for n2. No ask has the number 9.
    for (grants, spare) in [
        (vec![(0, "n1"), (9, "n3"), (1, "n2")], vec![1]),
        (vec![(0, "n1"), (0, "n1"), (0, "n1"), (0, "n1"), (0, "n1"), (1, "n2")], vec![1, 2, 3, 4]),
        (vec![(1, "n2"), (0, "n1"), (0, "n1"), (9, "n3")], vec![2, 3]),
    ] {
        let mut world = World::new(&[0, 0, 0], [stateful(2)]).with_homes(&[(0, "n1"), (1, "n2")]).start();
        let containers: Vec<_> = grants.iter().map(|&(ask, node)| world.grant(ask, node)).collect();
        world.settle();
        assert_eq!(world.given_back(), Vec::from_iter(spare.into_iter().map(|at| containers[at])));
        assert_eq!((world.places(), world.held()), ("n1 n2".into(), 2));
    }
}

#[test]
fn requests_that_are_delayed_are_not_shown_until_they_are_due() {
    let mut world = World::new(&[0], [retrying(service(4), |retry| retry.max_backoff_ms = u64::MAX)]);
    for (task, hours) in (0..).zip([0, 2, 3, 4]) {
        let retry_at = (world.now + hours * 3600 * SECOND).0;
        world.records.insert(task, TaskRecord { task, retry_at, ..TaskRecord::default() });
    }
    let mut world = world.start();
    assert_wanted(&world, &[("any", 1)]);
    world.pass(3 * 3600 * SECOND);
    assert_wanted(&world, &[("any", 3)]);
}

#[test]
fn a_request_for_a_home_expires_only_once_it_is_older_than_the_wait() {
    let mut world = World::new(&[0, 0, 1], [impatient(2)]).with_homes(&[(0, "n1"), (1, "n2")]).start();
    world.pass(500 * MILLISECOND);
    assert_wanted(&world, &[("n1", 1), ("n2", 1)]);
    world.pass(MILLISECOND);
    assert_eq!(world.places(), "n3 -");
    assert_wanted(&world, &[("n2?", 1)]);
    assert_eq!((world.request_counts(), world.counters.expired_preferred_host_requests), ((2, 2), 2));
}

#[test]
fn a_request_for_any_node_stays_open_and_is_counted_as_expired_once() {
    let mut world = World::new(&[0, 0], [impatient(2)]).with_homes(&[(0, "n1"), (1, "n2")]).start();
    world.pass(10 * SECOND);
    let sent = world.requests.len();
    world.pass(3600 * SECOND);
    assert_wanted(&world, &[("n1?", 1), ("n2?", 1)]);
    assert_eq!(
        (world.counters.expired_preferred_host_requests, world.counters.expired_any_host_requests),
        (2, 2)
    );
    assert_eq!(world.requests.len(), sent);
}

#[test]
fn tasks_that_wait_for_room_cost_nothing_while_they_wait() {
    let mut world = World::started(&[0], service(4));
    world.pass(SECOND);
    let sent = world.requests.len();
    world.pass(3600 * SECOND);
    assert_eq!((world.requests.len(), world.counters.expired_any_host_requests), (sent, 0));
}

#[test]
fn a_grant_that_comes_with_the_expiry_wins() {
    let mut world = World::new(&[0, 1], [impatient(1)]).with_homes(&[(0, "n1")]).start();
    world.grant(0, "n1");
    world.now = world.now + SECOND;
    world.pass(SECOND);
    assert_eq!((world.place(0), world.counters.expired_preferred_host_requests), ("n1", 0));
}

#[test]
fn a_task_that_cannot_be_placed_holds_up_no_other() {
    let world = World::new(&[0, 2], [stateful(3)]).with_homes(&[(0, "n1"), (1, "n2")]).start();
    assert_eq!(world.places(), "- n2 n2");
}

#[test]
fn a_grant_that_went_stale_is_asked_for_again_and_the_others_stand() {
    let mut world = World::new(&[0, 0], [stateful(2)]).with_homes(&[(0, "n1"), (1, "n2")]).start();
    let (stale, _) = (world.grant(0, "n1"), world.grant(1, "n2"));
    world.revoke(stale);
    assert_eq!(world.request_counts(), (3, 0));
    assert_wanted(&world, &[("n1", 1)]);
    assert_eq!((world.places(), world.records.len()), ("- n2".into(), 0));
}

#[test]
fn tasks_are_served_before_standbys_and_each_in_the_order_that_they_asked() {
    let (mut allocator, mut effects) = (Allocator::default(), Effects::default());
    for task in [2, 0, 3, 1].into_iter().flat_map(|task| [standby(task, 1), task]) {
        let mut want = Want::of(&service(4));
        want.standby = TaskId(task).is_standby();
        allocator.request(task..task + 1, want);
    }
    allocator.flush(&mut effects);
    let mut asks = effects.requests.remove(0).asks;
    asks.sort_by_key(|ask| ask.priority);
    let grants =
        asks.iter().flat_map(|ask| (0..ask.count).map(|_| Granted { ask: ask.id, ..Granted::default() }));
    let served: Vec<_> =
        grants.map(|grant| allocator.assign(&grant, &mut Effects::default()).unwrap().0).collect();
    assert_eq!(served, [[2, 0, 3, 1], [2, 0, 3, 1].map(|task| standby(task, 1))].concat());
}

#[test]
fn an_ask_that_is_no_longer_wanted_is_withdrawn() {
    let mut world = World::started(&[0], service(5));
    world.scale(2);
    world.settle();
    assert_wanted(&world, &[("any", 2)]);
    world.scale(0);
    world.settle();
    assert_eq!((world.asks.len(), world.ended()), (0, None));
}

#[test]
fn pinned_tasks_go_only_to_their_nodes() {
    let world =
        World::started(&[0, 1, 5], Role { nodes: ["n2", "n1", "n3"].map(Into::into).into(), ..service(3) });
    assert_eq!(world.places(), "n2 - n3");
    assert_wanted(&world, &[("n1", 1)]);
}
