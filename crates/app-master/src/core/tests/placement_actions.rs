//! Moves and restarts.

use super::*;

/// Task 0 on n1 and task 1 on n2, with n3 and n4 empty.
fn pair() -> World {
    World::new(&[2; 4], [stateful(2)]).with_homes(&[(0, "n1"), (1, "n2")]).start()
}

#[test]
fn a_move_reserves_then_stops_then_copies_then_starts() {
    let mut world = pair();
    let (other, id) = (world.container(1), world.act(move_to(0, "n3")));
    assert_eq!(world.request_counts(), (3, 0));
    assert_eq!((world.places(), world.container(1), world.lost_writes.len()), ("n3 n2".into(), other, 0));
    let steps = world.requests.iter().flat_map(|request| &request.actions).map(|action| &*action.message);
    let expected = [
        "reserving room",
        "fetching what it needs on n3",
        "stopping task 0",
        "copying its state from n1 to n3",
        "starting it on n3",
        "task 0 runs on n3",
    ];
    assert_eq!((Vec::from_iter(steps), world.action(id).0), (expected.into(), State::Succeeded));
    assert_eq!((world.records[&0].failures, &world.homes[&0].former), (0, &None));
}

#[test]
fn moves_of_one_task_are_done_in_order() {
    let mut world = pair();
    let ids = ["n3", "n4"].map(|node| world.act(move_to(0, node)));
    assert_eq!(world.request_counts(), (4, 0));
    assert_eq!(ids.map(|id| world.action(id).1), ["task 0 runs on n3", "task 0 runs on n4"]);
    assert_eq!((world.place(0), world.lost_writes.len()), ("n4", 0));
}

#[test]
fn a_move_that_finds_no_room_fails_and_touches_nothing() {
    let mut world = pair();
    world.node("n3").slots = 0;
    let (before, id) = (world.container(0), world.act(Action { timeout_ms: 10, ..move_to(0, "n3") }));
    assert_eq!(world.request_counts(), (3, 0));
    assert_eq!(
        world.action(id),
        (State::Failed, "task 0 stays as it was: n3 had no room for it, or was away")
    );
    assert_eq!(
        (world.container(0), world.wanted(), world.counters.failed_placement_actions),
        (before, vec![], 1)
    );
}

#[test]
fn a_task_that_dies_during_a_move_which_then_fails_is_started_again() {
    let mut world = pair();
    world.node("n3").slots = 0;
    world.act(Action { timeout_ms: 1000, ..move_to(0, "n3") });
    world.settle();
    world.exit(0, 1);
    world.pass(SECOND);
    assert_eq!((world.place(0), world.lost_writes.len()), ("n1", 0));
}

#[test]
fn a_move_that_fails_at_any_step_leaves_the_task_on_its_old_node_with_its_state() {
    type Fault = fn(&mut World);
    let faults: [(Hold, Fault, &str); 6] = [
        (Hold::Copied, |world| world.node("n3").deaf = true, "task 0 on n3 could not start: no answer"),
        (Hold::Fetching, |world| world.lose("n3"), "its new container on n3 was lost with its node"),
        (Hold::Ready, |world| world.node("n1").deaf = true, "task 0 could not be stopped: no answer"),
        (Hold::Copying, |world| world.lose("n3"), "its new container on n3 was lost with its node"),
        (Hold::Copying, World::drop_unstarted, "could not start: it was forgotten"),
        (
            Hold::Copied,
            |world| world.node("n3").broken = true,
            "task 0 on n3 could not start: the disk is broken",
        ),
    ];
    for (hold, fault, expected) in faults {
        let mut world = pair();
        let id = world.act(move_to(0, "n3"));
        world.step_until(|world| world.any_in(hold));
        fault(&mut world);
        world.pass(11 * SECOND);
        assert!(
            world.action(id).0 == State::Failed && world.action(id).1.ends_with(expected),
            "{:?}",
            world.action(id)
        );
        assert_eq!(
            (world.places(), world.held(), world.lost_writes.len()),
            ("n1 n2".into(), 2, 0),
            "{expected}"
        );
    }
}

#[test]
fn a_move_is_carried_on_by_the_next_master_from_any_step() {
    for wish in [move_to(0, "n3"), action(Kind::MoveAnywhere, 0)] {
        for steps in 0.. {
            let mut world = pair();
            let id = world.act(wish.clone());
            let finished = (0..steps).any(|_| !world.step());
            world.replace_master();
            world.pass(5 * SECOND);
            assert_eq!(
                (world.action(id).0, world.places()),
                (State::Succeeded, "n3 n2".into()),
                "after {steps}"
            );
            assert_eq!((world.runs[&0], world.held(), world.lost_writes.len()), (2, 2, 0), "after {steps}");
            if finished {
                break;
            }
        }
    }
}

#[test]
fn state_on_a_lost_node_is_given_up_only_by_force() {
    let mut world = World::new(&[1, 1], [stateful(1)]).with_homes(&[(0, "n1")]);
    world.lose("n1");
    let mut world = world.start();
    let id = world.act(move_to(0, "n2"));
    world.settle();
    assert_eq!(world.action(id).1, "task 0 stays as it was: its state is on n1, which cannot be reached");
    world.act(Action { force: true, ..move_to(0, "n2") });
    world.settle();
    assert_eq!((world.place(0), world.events_of("state_left_behind").len()), ("n2", 1));
}

#[test]
fn a_source_that_is_lost_while_its_task_stops_is_as_one_that_was_lost_before() {
    for force in [false, true] {
        let mut world = World::new(&[1, 1], [impatient(1)]).with_homes(&[(0, "n1")]).start();
        let id = world.act(Action { force, ..move_to(0, "n2") });
        world.step_until(|world| world.action(id).1 == "stopping task 0");
        world.lose("n1");
        world.settle();
        let expected = match force {
            true => "task 0 runs on n2",
            false => "task 0 stays as it was: its state is on n1, which cannot be reached",
        };
        assert_eq!(world.action(id).1, expected);
    }
}

#[test]
fn force_still_copies_a_state_that_can_be_reached() {
    let mut world = pair();
    world.act(Action { force: true, ..move_to(0, "n3") });
    world.settle();
    assert_eq!((world.place(0), world.lost_writes.len()), ("n3", 0));
}

#[test]
fn a_task_with_no_state_goes_where_it_is_sent_or_to_any_other_node() {
    let mut world = World::started(&[9, 1, 1], service(1));
    world.act(action(Kind::MoveAnywhere, 0));
    assert_eq!((world.request_counts(), world.place(0)), ((0, 2), "n2"));
    world.act(move_to(0, "n3"));
    world.settle();
    assert_eq!(world.place(0), "n3");
}

#[test]
fn a_move_beside_another_copy_is_refused_unless_it_is_a_failover() {
    let (first, second) = (standby(0, 1), standby(1, 1));
    let homes = [(0, "n1"), (1, "n2"), (first, "n2"), (second, "n1")];
    let family = || World::new(&[4; 3], [with_standbys(2, 1)]).with_homes(&homes).start();

    let mut world = family();
    let ids = [move_to(first, "n1"), move_to(0, "n2")].map(|wish| world.act(wish));
    world.settle();
    assert_eq!(world.action(ids[0]), (State::Refused, "n1 has another copy of task 0"));
    assert_eq!((world.action(ids[1]).0, world.events_of("failover").len()), (State::Succeeded, 1));

    let mut world = family();
    let ids = [move_to(first, "n3"), move_to(0, "n2")].map(|wish| world.act(wish));
    assert_eq!(world.request_counts(), (6, 0));
    assert_eq!(ids.map(|id| world.action(id).0), [State::Succeeded; 2]);
    assert_eq!((world.place(0), world.place(first), world.events_of("failover").len()), ("n2", "n3", 0));
}

#[test]
fn a_planned_move_goes_to_a_standby_and_is_refused_if_it_must_and_there_is_none() {
    let mut world = World::started(&[1, 1], with_standbys(1, 1));
    world.act(action(Kind::MoveAnywhere, 0));
    world.settle();
    assert_eq!((world.place(0), world.place(standby(0, 1)), world.lost_writes.len()), ("n2", "n1", 0));
    world.lose("n1");
    let id = world.act(action(Kind::MoveToStandby, 0));
    world.settle();
    assert_eq!(world.action(id), (State::Refused, "task 0 has no standby that is up"));
}

#[test]
fn an_action_for_a_task_that_is_unknown_or_done_is_refused() {
    let mut world = World::started(&[2, 2], batch(2, 0));
    world.exit(0, 0);
    let ids = [0, 7].map(|task| world.act(move_to(task, "n2")));
    world.settle();
    assert_eq!(ids.map(|id| world.action(id).0), [State::Refused; 2]);
}

#[test]
fn a_restart_needs_no_more_room_and_spends_no_retry() {
    let mut world = World::started(&[1], batch(1, 0));
    let id = world.act(action(Kind::Restart, 0));
    world.settle();
    assert_eq!(
        (world.action(id), world.runs[&0], world.ended()),
        ((State::Succeeded, "task 0 was restarted on n1"), 2, None)
    );
}

#[test]
fn a_forced_restart_stops_the_task_at_once_and_has_then_succeeded() {
    let mut world = World::started(&[2], service(2));
    world.node("n1").slots = 0;
    world.exit(1, 1);
    let id = world.act(Action { force: true, ..action(Kind::Restart, 0) });
    world.settle();
    assert_eq!((world.action(id).0, world.places()), (State::Succeeded, "- -".into()));
}

#[test]
fn a_restart_brings_back_a_task_that_was_given_up() {
    let mut world =
        World::started(&[2], retrying(service(2), |retry| (retry.count, retry.fail_job) = (0, false)));
    world.exit(0, 1);
    world.act(action(Kind::Restart, 0));
    world.settle();
    assert_eq!((world.places(), world.records[&0].state()), ("n1 n1".into(), TaskState::Pending));
}

#[test]
fn a_whole_job_is_restarted_within_its_max_unavailable() {
    for max_unavailable in 1..=3 {
        let mut world = World::started(&[5], Role { max_unavailable, min_uptime_ms: 1000, ..service(5) });
        world.fewest_up = 5;
        let id = world.act(Action { subject: None, timeout_ms: 1500, ..action(Kind::Restart, 0) });
        world.pass(SECOND);
        assert_eq!(world.runs.values().sum::<u32>(), 5 + max_unavailable);
        world.pass(10 * SECOND);
        assert_eq!(world.action(id), (State::Succeeded, "5 of 5 restarted"));
        assert!(world.fewest_up >= 5 - max_unavailable as usize);
        assert!(world.runs.values().all(|&runs| runs == 2));
    }
}

#[test]
fn a_move_waits_while_another_task_is_down_and_says_so_when_it_gives_up() {
    let mut world = pair();
    world.lose("n2");
    let id = world.act(move_to(0, "n3"));
    world.pass(30 * SECOND);
    let expected =
        "it could not go on within `max_unavailable`: task 1 is down: n2 had no room for it, or was away";
    assert_eq!((world.action(id), world.runs[&0]), ((State::Failed, expected), 1));
}

#[test]
fn a_move_to_a_standby_that_has_meanwhile_gone_down_stops_nothing() {
    let mut world = World::started(&[1, 1], with_standbys(1, 1));
    let id = world.act(action(Kind::MoveToStandby, 0));
    world.step_until(|world| world.any_in(Hold::Fetching));
    world.strike(standby(0, 1), Exit::with_code(1));
    world.settle();
    assert_eq!((world.action(id).0, world.runs[&0], world.place(standby(0, 1))), (State::Failed, 1, "n2"));
}

#[test]
fn a_task_that_was_lost_under_no_lease_goes_to_its_standby_only_by_force() {
    let mut world = World::started(&[1, 1], stateful(1));
    // The update gives it a standby, and has no room to give it a container under a lease.
    world.node("n1").slots = 0;
    world.apply(with_standbys(1, 1));
    world.settle();
    world.lose("n1");
    world.replace_master();
    let id = world.act(action(Kind::MoveToStandby, 0));
    world.settle();
    assert!(world.action(id).1.ends_with("may still be running on its lost node"), "{:?}", world.action(id));
}

#[test]
fn a_failed_action_is_counted_by_the_time_that_it_is_seen_to_have_failed() {
    let mut world = pair();
    let id = world.act(move_to(0, "n3"));
    world.step_until(|world| world.any_in(Hold::Fetching));
    world.lose("n3");
    world.step_until(|world| world.action(id).0 == State::Failed);
    assert_eq!(world.counters.failed_placement_actions, 1);
}
