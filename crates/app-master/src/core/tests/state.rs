//! Stateful tasks and their homes.

use super::{world::assert_wanted, *};

#[test]
fn no_process_starts_before_its_home_is_stored() {
    let mut world = World::new(&[1], [stateful(1)]);
    world.replace_master();
    world.step_until(|world| world.requests.iter().any(|request| request.mark > 0));
    assert_eq!((world.homes.len(), world.runs.len()), (0, 0));
    world.settle();
    assert_eq!((&*world.homes[&0].node, world.homes[&0].used, world.homes[&0].leased), ("n1", true, false));
}

#[test]
fn a_restart_at_home_waits_for_no_disk() {
    let mut world = World::started(&[1], stateful(1));
    world.requests.clear();
    world.exit(0, 1);
    assert!(world.requests.iter().all(|request| request.mark == 0 && request.homes.is_empty()));
    assert_eq!(world.runs[&0], 2);
}

#[test]
fn by_default_a_task_waits_for_its_node_for_ever() {
    let mut world = World::started(&[1, 1], stateful(1));
    world.lose("n1");
    world.pass(86_400 * SECOND);
    assert_wanted(&world, &[("n1", 1)]);
    world.bring_back("n1");
    world.settle();
    assert_eq!((world.place(0), world.lost_writes.len()), ("n1", 0));
}

#[test]
fn with_an_affinity_wait_it_starts_empty_elsewhere_and_an_event_says_so() {
    let mut world = World::started(&[1, 1], impatient(1));
    world.lose("n1");
    world.pass(500 * MILLISECOND);
    assert_eq!(world.place(0), "-");
    world.pass(MILLISECOND);
    assert_eq!((world.place(0), world.counters.failovers_to_any_host), ("n2", 1));
    let expected = "task 0 starts empty: its state on n1 could not follow it, since that node could not take it and n2 could";
    assert_eq!(world.events_of("state_left_behind"), [expected]);
}

#[test]
fn the_event_comes_even_if_the_node_was_lost_before_it_reported_the_first_process() {
    let mut world = World::new(&[2, 1], [impatient(1)]);
    world.replace_master();
    world.step_until(|world| !world.homes.is_empty());
    world.lose("n1");
    world.pass(SECOND);
    assert_eq!((world.place(0), world.events_of("state_left_behind").len()), ("n2", 1));
}

#[test]
fn a_node_that_is_back_before_another_has_room_keeps_its_task_and_state() {
    let mut world = World::started(&[1], impatient(1));
    world.lose("n1");
    world.pass(60 * SECOND);
    world.bring_back("n1");
    world.settle();
    assert_eq!((world.place(0), world.lost_writes.len()), ("n1", 0));
}

#[test]
fn a_task_that_ran_under_no_lease_never_fails_over() {
    let mut world = World::started(&[1, 1], stateful(1));
    world.lose("n1");
    world.apply(impatient(1));
    world.pass(60 * SECOND);
    assert_eq!(world.place(0), "-");
}

#[test]
fn a_first_start_that_never_ran_ties_the_task_to_nothing() {
    let mut world = World::new(&[2, 1], [stateful(1)]);
    world.node("n1").broken = true;
    world.replace_master();
    world.step_until(|world| !world.records.is_empty());
    world.node("n1").slots = 0;
    world.pass(SECOND);
    assert_eq!((world.place(0), world.events_of("state_left_behind").len()), ("n2", 0));
}

#[test]
fn a_folder_that_is_gone_is_not_replaced_by_an_empty_one_unless_that_is_asked_for() {
    let role = retrying(stateful(1), |retry| (retry.backoff_ms, retry.max_backoff_ms) = (1000, 1000));
    let mut world = World::started(&[1], role);
    world.node("n1").folders.clear();
    world.exit(0, 1);
    world.pass(60 * SECOND);
    assert_eq!(
        (world.runs[&0], world.records[&0].exit.as_ref().unwrap().reason()),
        (1, ExitReason::StateMissing)
    );
    world.act(Action { force: true, ..action(Kind::Restart, 0) });
    world.pass(SECOND);
    assert_eq!(world.runs[&0], 1);
    world.act(Action { force: true, ..move_to(0, "n1") });
    world.settle();
    assert_eq!((world.place(0), world.events_of("state_left_behind").len()), ("n1", 1));
}

#[test]
fn a_task_that_is_scaled_away_and_back_finds_its_state() {
    let mut world = World::started(&[1, 1, 1], stateful(2));
    world.scale(0);
    world.settle();
    world.node("n3").slots = 9;
    world.scale(2);
    world.settle();
    assert_eq!((world.places(), world.lost_writes.len()), ("n1 n2".into(), 0));
}

#[test]
fn state_follows_a_task_that_is_pinned_to_another_node() {
    let role = Role { nodes: vec!["n2".into()], ..stateful(1) };
    let world = World::new(&[1, 1], [role]).with_homes(&[(0, "n1")]).start();
    assert_eq!((world.place(0), world.lost_writes.len()), ("n2", 0));
}
