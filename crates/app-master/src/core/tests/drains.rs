//! What becomes of each kind of task when its node drains.

use super::{world::assert_wanted, *};

/// Every task starts on `n1`. The other nodes then have these numbers of slots.
fn crowded(others: &[u64], role: Role) -> World {
    let mut world = World::started(&[&[10], &*vec![0; others.len()]].concat(), role);
    world.nodes.values_mut().skip(1).zip(others).for_each(|(node, &slots)| node.slots = slots);
    world.pass(10 * SECOND);
    world.fewest_up = usize::MAX;
    world
}

fn draining(others: &[u64], role: Role) -> World {
    let mut world = crowded(others, role);
    world.drain("n1");
    world
}

#[test]
fn stateless_tasks_all_move_at_once_with_none_down_after_a_moment() {
    let mut world = draining(&[10], Role { min_uptime_ms: 5000, ..service(10) });
    let (old, asked) = (world.container(3).unwrap(), world.requests.len());
    world.settle();
    world.pass(Duration::from_millis(29));
    assert_eq!(world.container(3), Some(old));
    world.pass(Duration::from_millis(1));
    assert_eq!((world.places(), world.fewest_up, world.has_left("n1")), (["n2"; 10].join(" "), 10, true));
    let asks = world.requests[asked..].iter().flat_map(|request| &request.asks);
    assert_eq!(Vec::from_iter(asks.map(|ask| ask.count)), [10]);
    assert!(world.requests.iter().all(|request| request.mark == 0));
    assert_eq!((world.records[&3].last.as_ref().unwrap().container, world.records[&3].failures), (old, 0));

    // The new copies count as available, so a restart need not wait for their `min_uptime`.
    let restart = world.act(action(Kind::Restart, 0));
    world.settle();
    assert_eq!(world.action(restart).0, State::Succeeded);
}

#[test]
fn the_old_copy_runs_until_the_new_has_been_ready_for_the_handover() {
    let mut world = draining(&[1], Role { handover_ms: 3000, ..service(1) });
    world.pass(3 * SECOND - MILLISECOND);
    assert_eq!((world.place(0), world.held(), world.let_go.len()), ("n1", 2, 0));
    world.pass(MILLISECOND);
    assert!(world.has_left("n1"));
}

#[test]
fn a_new_copy_that_fails_costs_nothing_and_is_tried_again_elsewhere() {
    let mut world = draining(&[9, 1], retrying(service(1), |retry| retry.count = 0));
    world.node("n2").broken = true;
    world.settle();
    assert_eq!((world.place(0), world.records.len(), world.events_of("move_failed").len()), ("n1", 0, 1));
    world.pass(250 * MILLISECOND);
    assert_eq!((world.place(0), world.fewest_up), ("n3", 1));
}

#[test]
fn after_a_new_copy_has_failed_the_next_must_stay_up_for_min_uptime() {
    let mut world = draining(&[9, 1], Role { min_uptime_ms: 1000, ..service(1) });
    world.node("n2").broken = true;
    world.pass(1249 * MILLISECOND);
    assert_eq!((world.held(), world.has_left("n1")), (2, false));
    world.pass(MILLISECOND);
    assert_eq!((world.place(0), world.has_left("n1")), ("n3", true));
}

#[test]
fn the_only_other_node_is_tried_again_less_and_less_often() {
    for role in [service(1), stateful(1)] {
        let mut world = draining(&[1], retrying(role, |retry| retry.count = 0));
        world.node("n2").broken = true;
        world.pass(60 * SECOND);
        assert_eq!((world.place(0), world.events_of("move_failed").len()), ("n1", 8));
        world.node("n2").broken = false;
        world.pass(32 * SECOND);
        assert_eq!((world.place(0), world.has_left("n1"), world.lost_writes.len()), ("n2", true, 0));
    }
}

#[test]
fn a_new_copy_takes_over_from_an_old_one_that_dies() {
    let mut world =
        draining(&[1], retrying(Role { handover_ms: 9000, ..service(1) }, |retry| retry.count = 0));
    world.settle();
    world.exit(0, 1);
    assert_eq!((world.place(0), world.runs[&0], world.ended()), ("n2", 2, None));
}

#[test]
fn a_new_master_carries_on_with_a_drain_from_any_step() {
    for (role, fewest) in [(service(3), 3), (stateful(3), 2)] {
        with_a_new_master_at_each_step(
            || draining(&[9], role.clone()),
            |world, step| {
                assert_eq!((world.places(), world.has_left("n1")), ("n2 n2 n2".into(), true), "step {step}");
                assert_eq!(
                    (world.fewest_up, world.lost_writes.len(), world.held()),
                    (fewest, 0, 3),
                    "step {step}"
                );
                assert!(world.runs.values().all(|&runs| runs == 2), "step {step}");
            },
        );
    }
}

#[test]
fn a_new_master_does_not_take_a_failed_new_copy_for_the_tasks_end() {
    let begin = || {
        let mut world = draining(&[1], service(1));
        world.node("n2").broken = true;
        world
    };
    with_a_new_master_at_each_step(begin, |world, step| {
        assert_eq!((world.place(0), world.runs[&0], world.records.len()), ("n1", 1, 0), "step {step}");
    });
}

#[test]
fn with_no_room_a_task_stays_can_still_be_updated_and_moves_when_there_is_some() {
    for role in [service(3), stateful(3)] {
        let mut world = draining(&[0], role.clone());
        world.pass(3600 * SECOND);
        assert_eq!((world.fewest_up, world.let_go.len(), world.events_of("move_failed").len()), (3, 0, 0));
        world.apply(running("v2", role));
        world.pass(9 * SECOND);
        assert_eq!((world.versions(), world.rollout.state()), ("v2 v2 v2".into(), RolloutState::Complete));
        world.node("n2").slots = 3;
        world.settle();
        assert_eq!((world.has_left("n1"), world.fewest_up), (true, 2));
    }
}

#[test]
fn a_stateful_task_goes_to_its_standby_unless_that_node_drains_too() {
    for (drained, place) in [(&["n1"][..], "n2"), (&["n1", "n2"], "n3")] {
        let mut world = World::started(&[1; 4], with_standbys(1, 1));
        drained.iter().for_each(|node| world.drain(node));
        world.settle();
        assert_eq!((world.place(0), world.held(), world.lost_writes.len()), (place, 2, 0));
        assert!(drained.iter().all(|node| world.has_left(node)));
    }
}

#[test]
fn a_move_that_was_begun_does_not_go_on_to_a_node_that_then_drains() {
    let mut world = crowded(&[1, 1], stateful(1));
    let id = world.act(move_to(0, "n2"));
    world.step_until(|world| world.any_in(Hold::Fetching));
    world.drain("n2");
    world.settle();
    assert_eq!((world.action(id), world.runs[&0]), ((State::Refused, "n2 is being drained"), 1));
    assert!(world.has_left("n2"));
}

#[test]
fn state_follows_a_task_that_the_deadline_stopped_even_if_it_could_start_empty() {
    for role in [stateful(1), impatient(1)] {
        let mut world = draining(&[0], retrying(role, |retry| retry.count = 0));
        world.settle();
        world.decommission("n1");
        world.pass(60 * SECOND);
        assert_eq!(world.records[&0].exit.as_ref().unwrap().reason(), ExitReason::Drained);
        assert_eq!((world.events_of("task_drained").len(), world.let_go.len()), (1, 0));
        world.node("n2").slots = 1;
        world.settle();
        assert_eq!((world.place(0), world.lost_writes.len()), ("n2", 0));
    }
}

#[test]
fn a_task_that_cannot_leave_starts_again_where_it_is_and_holds_the_node() {
    for role in [stateful(1), pinned(&["n1"], service(1))] {
        let mut world = draining(&[0], role);
        world.settle();
        world.exit(0, 1);
        world.pass(SECOND);
        assert_eq!((world.place(0), world.let_go.len()), ("n1", 0));
    }
}

#[test]
fn in_place_a_nodes_tasks_all_stop_and_wait_for_it_while_the_next_node_waits_its_turn() {
    for role in [impatient(4), pinned(&["n1", "n2", "n1", "n2"], service(4))] {
        let mut world = World::started(&[9, 9, 0], role);
        world.node("n3").slots = 9;
        ["n1", "n2"].into_iter().for_each(|node| world.drain_in_place(node));
        world.settle();
        world.lose("n1");
        world.replace_master();
        world.pass(3600 * SECOND);
        assert_eq!((world.places(), world.has_left("n1"), world.let_go.len()), ("- n2 - n2".into(), true, 1));
        world.bring_back("n1");
        world.undrain("n1");
        world.settle();
        assert_eq!(
            (world.places(), world.has_left("n2"), world.lost_writes.len()),
            ("n1 - n1 -".into(), true, 0)
        );
    }
}

#[test]
fn in_place_every_role_and_every_new_master_begins_with_the_same_node() {
    for (most, nodes, left) in [(1, &["n2", "n1"][..], "n2 -"), (2, &["n2", "n2", "n1", "n1"], "n2 n2 - -")] {
        let role =
            |nodes: &[&str]| Role { max_unavailable: most, ..pinned(nodes, service(nodes.len() as u32)) };
        let reversed = Vec::from_iter(nodes.iter().rev().copied());
        let begin = || {
            let mut world = World::new(&[9, 9], [role(nodes), role(&reversed)]).start();
            ["n1", "n2"].into_iter().for_each(|node| world.drain_in_place(node));
            world
        };
        with_a_new_master_at_each_step(begin, |world, step| {
            assert_eq!((&*world.places(), world.has_left("n1")), (left, true), "step {step}");
            world.undrain("n1");
            world.settle();
            assert!(world.has_left("n2"), "step {step}");
        });
    }
}

#[test]
fn a_new_copy_moves_on_only_once_the_old_one_has_gone() {
    let begin = || {
        let mut world = draining(&[1, 0], service(1));
        world.step_until(|world| !world.events_of("task_moved").is_empty());
        world.node("n3").slots = 1;
        world.drain("n2");
        world
    };
    with_a_new_master_at_each_step(begin, |world, step| {
        assert_eq!((world.place(0), world.fewest_up), ("n3", 1), "step {step}");
    });
    let mut world = begin();
    while world.step() {
        assert!(world.held() <= 2);
    }
}

#[test]
fn in_place_a_task_hands_over_to_a_ready_standby_and_a_stateless_one_moves() {
    for role in [with_standbys(1, 1), service(1)] {
        let mut world = World::started(&[1, 1], role);
        world.drain_in_place("n1");
        world.settle();
        assert_eq!((world.place(0), world.has_left("n1")), ("n2", true));
    }
}

#[test]
fn batch_tasks_finish_and_their_retries_go_elsewhere_with_any_state() {
    for stateful in [false, true] {
        let mut world = draining(&[9], Role { stateful, ..batch(2, 1) });
        world.pass(60 * SECOND);
        world.exit(0, 1);
        assert_eq!((world.places(), world.let_go.len(), world.lost_writes.len()), ("n2 n1".into(), 0, 0));
        world.exit(1, 0);
        assert!(world.has_left("n1"));
    }
}

#[test]
fn a_system_task_stays_and_starts_again_without_holding_its_node() {
    let mut world = draining(&[9], pinned(&["n1"], role(JobKind::System, 1, -1)));
    world.settle();
    world.exit(0, 1);
    assert_eq!((world.place(0), world.runs[&0], world.let_go.len()), ("n1", 2, 1));
}

#[test]
fn a_paused_task_moves_only_once_it_is_resumed() {
    for role in [service(1), stateful(1), gang(service(1))] {
        let mut world = crowded(&[1], role);
        world.freeze(0, |details| details.paused = true);
        world.drain("n1");
        world.pass(60 * SECOND);
        assert_eq!((world.place(0), world.held()), ("n1", 1));
        world.freeze(0, |details| details.paused = false);
        world.settle();
        assert_eq!(world.place(0), "n2");
    }
}

#[test]
fn letting_go_is_said_again_after_a_snapshot_and_never_by_a_job_that_keeps_its_nodes() {
    for keep_nodes in [false, true] {
        let mut world = draining(&[1], service(1));
        world.spec.keep_nodes = keep_nodes;
        for _ in 0..2 {
            world.crash_manager();
            world.settle();
            assert_eq!((world.place(0), world.has_left("n1")), ("n2", !keep_nodes));
        }
    }
}

#[test]
fn a_drain_that_is_called_off_drops_the_moves_that_have_not_committed() {
    let mut world = draining(&[1], Role { handover_ms: 9000, ..service(2) });
    world.settle();
    world.undrain("n1");
    world.pass(60 * SECOND);
    assert_eq!((world.places(), world.held(), world.fewest_up), ("n1 n1".into(), 2, 2));
    assert_wanted(&world, &[]);

    let mut world = draining(&[1], stateful(1));
    world.step_until(|world| world.place(0) == "-");
    world.undrain("n1");
    world.settle();
    assert_eq!((world.place(0), world.held(), world.lost_writes.len()), ("n1", 1, 0));
}

#[test]
fn no_new_copy_starts_in_the_room_that_calling_a_drain_off_opens() {
    let mut world = World::started(&[2], service(1));
    world.drain("n1");
    world.settle();
    world.undrain("n1");
    world.catch_up_at_once();
    world.settle();
    assert_eq!((world.given_back().len(), world.runs[&0], world.held()), (1, 1, 1));
}

#[test]
fn a_new_master_never_stops_a_new_copy_whose_old_one_may_be_stopping() {
    let mut world = draining(&[1, 0], service(1));
    world.step_until(|world| !world.events_of("task_moved").is_empty());
    world.drain("n2");
    world.replace_master();
    world.settle();
    assert_eq!((world.place(0), world.fewest_up), ("n2", 1));
}

#[test]
fn a_standby_that_waits_for_room_can_have_the_node_that_its_task_leaves() {
    let mut world = World::started(&[1, 1, 0], with_standbys(1, 1));
    world.drain("n2");
    world.pass(9 * SECOND);
    let id = world.act(move_to(0, "n3"));
    world.step_until(|world| world.action(id).0 == State::InProgress);
    world.node("n3").slots = 1;
    world.settle();
    assert_eq!((world.place(0), world.place(standby(0, 1))), ("n3", "n1"));
}

#[test]
fn a_new_master_drops_a_move_that_was_called_off_once_neither_copy_can_be_stopping() {
    let mut world = draining(&[1], Role { handover_ms: 500, ..service(1) });
    world.settle();
    world.undrain("n1");
    world.replace_master();
    world.pass(SECOND - MILLISECOND);
    assert_eq!(world.held(), 2);
    world.pass(MILLISECOND);
    assert_eq!((world.place(0), world.held()), ("n1", 1));
}

#[test]
fn a_task_that_may_run_unseen_on_a_lost_node_is_not_started_elsewhere_by_the_next_job() {
    let mut world = World::new(&[1, 1], [stateful(1)]).with_homes(&[(0, "n1")]);
    world.homes.values_mut().for_each(|home| home.used = false);
    world.node("n1").down = true;
    world.drain("n1");
    let mut world = world.start();
    world.pass(60 * SECOND);
    assert_eq!((world.container(0), world.events_of("state_left_behind")), (None, vec![]));
    assert!(world.events_of("move_failed").len() > 2);
}
