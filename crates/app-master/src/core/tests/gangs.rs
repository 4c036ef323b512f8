//! Tasks that start and stop together. `world` checks at each launch that the whole gang was ready, and that
//! the member was told where the first task is.

use super::*;

fn runs(world: &World) -> Vec<u32> {
    world.runs.values().copied().collect()
}

#[test]
fn a_gang_of_several_roles_starts_whole_or_not_at_all() {
    let roles = [gang(batch(2, 0)), gang(Role { size: Some(slots(2)), ..service(1) }), batch(1, 0)];
    let mut world = World::new(&[4], roles).start();
    assert_eq!(runs(&world), [1]);
    world.exit(TaskId::new(2, 0).0, 0);
    assert_eq!((world.held(), world.rounds.len()), (3, 1));
    (0..2).for_each(|task| world.exit(task, 0));
    assert_eq!(world.ended(), Some(JobState::Succeeded));
}

#[test]
fn the_rest_learn_of_a_first_task_that_has_already_exited_even_from_a_new_master() {
    let begin = || {
        let mut world = World::new(&[2, 2], [gang(batch(3, 0))]);
        world.replace_master();
        world.step_until(|world| world.container(0).is_some());
        world.strike(0, Exit::with_code(0));
        world
    };
    with_a_new_master_at_each_step(begin, |world, step| {
        (1..3).for_each(|task| world.exit(task, 0));
        assert_eq!((runs(world), world.ended()), (vec![1; 3], Some(JobState::Succeeded)), "step {step}");
    });
}

#[test]
fn all_run_again_after_the_back_off_of_the_one_that_failed_first_and_only_that_spends_a_retry() {
    let role = retrying(gang(batch(3, 2)), |retry| (retry.backoff_ms, retry.max_backoff_ms) = (5000, 5000));
    let mut world = World::started(&[9], role);
    let fail = |world: &mut World| {
        world.exit(0, 0);
        world.strike(2, Exit::with_code(7));
        world.exit(1, 1);
    };
    (0..2).for_each(|_| fail(&mut world));
    world.pass(5 * SECOND - MILLISECOND);
    assert_eq!((runs(&world), world.held()), (vec![2; 3], 0));
    world.pass(MILLISECOND);
    assert_eq!(Vec::from_iter(world.records.values().map(|record| record.failures)), [0, 0, 2]);
    fail(&mut world);
    assert_eq!(world.outcome.unwrap().diagnostics, "1 of 3 tasks failed; task 2 on n1 exited with code 7");
}

#[test]
fn a_new_master_blames_a_lost_member_and_not_those_that_fell_over_after_it() {
    let begin = || {
        let mut world = World::started(&[1, 1, 1], gang(batch(2, 0)));
        world.lose("n2");
        world.strike(0, Exit::with_code(1));
        world
    };
    with_a_new_master_at_each_step(begin, |world, step| {
        assert_eq!((runs(world), world.ended()), (vec![2, 2], None), "step {step}");
    });
}

#[test]
fn a_member_that_falls_over_while_its_gang_is_preempted_spends_no_retry() {
    let mut world = World::started(&[2], gang(batch(2, 0)));
    (0..2).for_each(|task| world.give_notice(task, false));
    world.exit(1, 1);
    assert_eq!((runs(&world), world.events_of("task_preempted").len()), (vec![2, 2], 1));
}

#[test]
fn a_gang_with_a_member_that_is_given_up_is_over_even_without_fail_job() {
    let role = retrying(gang(batch(2, 0)), |retry| retry.fail_job = false);
    let mut world = World::new(&[9], [role, batch(1, 0)]).start();
    world.exit(1, 1);
    assert_eq!((world.held(), world.ended()), (1, None));
    world.exit(TaskId::new(1, 0).0, 0);
    assert_eq!(world.ended(), Some(JobState::Failed));
}

#[test]
fn a_member_that_cannot_be_fetched_fails_the_gang_before_any_has_run() {
    let world = World::new(&[9], [gang(batch(2, 0)), gang(running("unfetchable", batch(1, 1)))]).start();
    assert_eq!((runs(&world), world.rounds.len(), world.ended()), (vec![], 2, Some(JobState::Failed)));
}

#[test]
fn a_gang_keeps_off_a_node_that_could_not_start_a_member_unless_there_is_no_other() {
    for (slots, places) in [(2, "n2 n2"), (0, "n1 n1")] {
        let mut world = World::new(&[9, slots], [gang(batch(2, 0))]);
        world.node("n1").broken = true;
        let mut world = world.start();
        world.node("n1").broken = false;
        world.pass(SECOND);
        assert_eq!(world.places(), places);
    }
}

#[test]
fn a_service_gang_starts_again_as_a_whole_for_whatever_concerns_one_member() {
    type Cause = fn(&mut World);
    let causes: [(Cause, &str); 7] = [
        (|world| world.drain("n2"), "n1 n3"),
        (|world| world.apply(running("v2", world.spec.roles[0].clone())), "n1 n2"),
        (|world| world.scale(3), "n1 n2 n3"),
        (|world| world.scale(1), "n1"),
        (|world| _ = world.act(action(Kind::Restart, 1)), "n1 n2"),
        (|world| _ = world.act(move_to(1, "n3")), "n1 n3"),
        (|world| _ = world.act(action(Kind::MoveAnywhere, 1)), "n1 n3"),
    ];
    for (case, (cause, places)) in causes.into_iter().enumerate() {
        for role in [service(2), stateful(2)] {
            let mut world = World::started(&[1, 1, 1], gang(role));
            cause(&mut world);
            world.settle();
            assert_eq!(
                (&*world.places(), world.runs[&0], world.lost_writes.len()),
                (places, 2, 0),
                "case {case}"
            );
            assert!(world.actions.values().all(|action| action.state() == State::Succeeded), "case {case}");
            assert_eq!(world.rollout.state(), RolloutState::Complete, "case {case}");
        }
    }
}

#[test]
fn a_move_that_makes_no_sense_is_refused_and_stops_nothing() {
    let mut world = World::started(&[9], gang(service(2)));
    let id = world.act(action(Kind::MoveToStandby, 1));
    world.settle();
    assert_eq!(
        (world.action(id), runs(&world)),
        ((State::Refused, "task 1 has no standby that is up"), vec![1, 1])
    );
}

#[test]
fn a_version_that_crashes_is_rolled_back_for_the_whole_gang() {
    let role = gang(Role { min_uptime_ms: 1000, ..service(2) });
    let mut world = World::started(&[9], role.clone());
    world.apply(running("crash", role));
    world.pass(5 * SECOND);
    assert_eq!((world.versions(), world.rollout.state()), ("v1 v1".into(), RolloutState::RolledBack));
}

#[test]
fn a_batch_gang_finishes_during_a_drain_and_a_pinned_one_holds_it() {
    for role in [batch(2, 0), pinned(&["n1", "n2"], service(2))] {
        let mut world = World::started(&[1, 1, 1], gang(role));
        world.drain("n1");
        world.pass(60 * SECOND);
        assert_eq!((runs(&world), world.let_go.len()), (vec![1, 1], 0));
    }
}

#[test]
fn a_service_gang_is_stopped_for_a_drain_only_once_all_that_must_leave_have_room() {
    for role in [service(3), stateful(3)] {
        let mut world = World::started(&[1, 1, 1, 0], gang(role));
        for (slots, drained) in [(0, "n1"), (1, "n2")] {
            world.drain(drained);
            world.settle();
            world.node("n4").slots = slots;
            world.pass(60 * SECOND);
            assert_eq!((runs(&world), world.held()), (vec![1; 3], 3));
            world.replace_master();
        }
        world.node("n4").slots = 2;
        world.settle();
        assert_eq!((runs(&world), world.has_left("n1"), world.has_left("n2")), (vec![2; 3], true, true));
    }
}

#[test]
fn a_gang_whose_drain_is_called_off_is_not_stopped_when_room_comes() {
    let mut world = World::started(&[1, 1, 0], gang(service(2)));
    world.drain("n1");
    world.settle();
    world.undrain("n1");
    world.node("n3").slots = 1;
    world.pass(60 * SECOND);
    assert_eq!((runs(&world), world.held()), (vec![1; 2], 2));
}

#[test]
fn a_stateful_gang_waits_as_a_whole_for_a_node_that_is_patched() {
    let mut world = World::started(&[1, 1, 1], gang(impatient(2)));
    world.drain_in_place("n2");
    world.pass(60 * SECOND);
    assert_eq!((world.held(), world.has_left("n2")), (0, true));
    world.undrain("n2");
    world.settle();
    assert_eq!((world.places(), world.lost_writes.len()), ("n1 n2".into(), 0));
}

#[test]
fn a_round_begins_again_if_nobody_can_say_where_its_first_task_was() {
    let mut world = World::new(&[1, 1, 1], [gang(batch(2, 0))]);
    world.replace_master();
    world.step_until(|world| world.container(0).is_some());
    world.node("n2").deaf = true;
    world.exit(0, 0);
    // As when the resource manager restarts, and then loses that node.
    world.exits.clear();
    world.node("n2").deaf = false;
    world.replace_master();
    world.settle();
    assert_eq!(runs(&world), [2, 1]);
}
