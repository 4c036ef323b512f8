//! Updates, and rolling them back.

use super::*;

fn trio() -> World {
    let mut world = World::started(&[2, 1, 1], steady(stateful(3)));
    world.pass(SECOND);
    world.fewest_up = 3;
    world
}

fn steady(role: Role) -> Role {
    Role { min_uptime_ms: 1000, ..role }
}

fn containers(world: &World) -> [Option<u64>; 3] {
    [0, 1, 2].map(|task| world.container(task))
}

#[test]
fn an_update_of_the_same_shape_upgrades_each_container_in_turn() {
    let mut world = trio();
    let before = containers(&world);
    world.apply(running("v2", steady(stateful(3))));
    for versions in ["v2 v1 v1", "v2 v2 v1", "v2 v2 v2"] {
        world.pass(SECOND - MILLISECOND);
        assert_eq!((&*world.versions(), world.rollout.state()), (versions, RolloutState::Updating));
        world.pass(MILLISECOND);
    }
    assert_eq!(
        (world.rollout.state(), containers(&world), world.fewest_up),
        (RolloutState::Complete, before, 2)
    );
}

#[test]
fn an_update_of_the_size_replaces_each_container_on_its_own_node() {
    let mut world = World::started(&[2, 2], stateful(2));
    world.fewest_up = 2;
    world.apply(Role { size: Some(slots(2)), ..running("v2", stateful(2)) });
    world.settle();
    assert_eq!(
        (world.rollout.state(), world.versions(), world.places()),
        (RolloutState::Complete, "v2 v2".into(), "n1 n2".into())
    );
    assert_eq!((world.fewest_up, world.lost_writes.len()), (1, 0));
}

#[test]
fn a_larger_task_with_no_state_goes_where_it_fits() {
    let mut world = World::started(&[1, 0], service(1));
    world.node("n2").slots = 2;
    world.apply(Role { size: Some(slots(2)), ..service(1) });
    world.settle();
    assert_eq!((world.rollout.state(), world.place(0)), (RolloutState::Complete, "n2"));
}

#[test]
fn a_version_that_crashes_is_rolled_back_and_spends_no_retry() {
    for size in [1, 2] {
        let fragile = |role| retrying(steady(role), |retry| retry.count = 0);
        let mut world = World::started(&[2; 3], fragile(stateful(3)));
        world.pass(SECOND);
        world.fewest_up = 3;
        world.apply(Role { size: Some(slots(size)), ..running("crash", fragile(stateful(3))) });
        world.pass(5 * SECOND);
        assert_eq!(
            (world.rollout.state(), &*world.rollout.failure),
            (RolloutState::RolledBack, "task 0 on n1 exited with code 1")
        );
        assert_eq!((world.versions(), world.fewest_up, world.ended()), ("v1 v1 v1".into(), 2, None));
        assert_eq!([1, 2].map(|task| world.runs[&task]), [1, 1]);
    }
}

#[test]
fn a_failure_late_in_an_update_takes_back_the_tasks_that_were_done() {
    let mut world = trio();
    world.apply(running("v2", steady(stateful(3))));
    world.pass(2 * SECOND + 500 * MILLISECOND);
    world.exit(2, 1);
    world.pass(10 * SECOND);
    assert_eq!(
        (world.rollout.state(), world.versions(), world.fewest_up),
        (RolloutState::RolledBack, "v1 v1 v1".into(), 2)
    );
}

#[test]
fn a_version_that_never_passes_its_check_holds_up_the_rest_until_its_node_stops_it() {
    let mut world = trio();
    world.apply(running("hang", steady(stateful(3))));
    world.pass(30 * SECOND);
    assert_eq!(world.versions(), "hang v1 v1");
    world.strike(0, Exit::because(ExitReason::Unhealthy, ""));
    world.pass(5 * SECOND);
    assert_eq!((world.rollout.state(), world.versions()), (RolloutState::RolledBack, "v1 v1 v1".into()));
}

#[test]
fn an_update_that_cannot_be_fetched_or_cannot_fit_stops_nothing() {
    let base = || steady(stateful(3));
    for (role, failure) in [
        (running("unfetchable", base()), "task 0 could not be upgraded: no such package"),
        (Role { size: Some(slots(2)), ..running("unfetchable", base()) }, "task 0 could not be replaced"),
        (Role { size: Some(slots(3)), ..base() }, "task 0 could not be replaced: n1 had no room for it"),
        (Role { tasks: 5, ..running("v2", base()) }, "task 4 is down: no node had room for it"),
    ] {
        let mut world = trio();
        let before = containers(&world);
        world.apply(role);
        world.pass(30 * SECOND);
        assert!(world.rollout.failure.starts_with(failure), "{}", world.rollout.failure);
        assert_eq!((world.rollout.state(), containers(&world)), (RolloutState::RolledBack, before));
        assert_eq!(([0, 1, 2].map(|task| world.runs[&task]), world.held()), ([1; 3], 3));
    }
}

#[test]
fn a_task_that_fails_during_an_update_holds_up_the_next_stop() {
    let role = retrying(service(3), |retry| (retry.backoff_ms, retry.max_backoff_ms) = (0, 0));
    let mut world = World::started(&[2; 3], role.clone());
    world.apply(Role { size: Some(slots(2)), ..role });
    world.step_until(|world| world.any_in(Hold::Fetching));
    world.lose("n3");
    world.fewest_up = 2;
    world.pass(5 * SECOND);
    assert_eq!((world.runs[&0], world.fewest_up), (1, 2));
}

#[test]
fn a_new_version_reaches_tasks_that_were_backing_off_or_given_up_at_once() {
    [false, true].into_iter().for_each(update_failing_tasks);
}

/// The update may be `unseen`, by coming while there is no master.
fn update_failing_tasks(unseen: bool) {
    let role = retrying(service(3), |retry| {
        *retry = Retry { count: 2, backoff_ms: 9000, max_backoff_ms: 9000, fail_job: false, ..*retry }
    });
    let mut world = World::started(&[3], role.clone());
    (0..2).for_each(|_| world.exit(0, 1));
    world.pass(9 * SECOND);
    world.exit(0, 1);
    (0..2).for_each(|_| world.exit(1, 1));
    assert_eq!(world.versions(), "- - v1");
    world.apply(running("v2", role));
    if unseen {
        world.replace_master();
    }
    world.settle();
    assert_eq!((world.versions(), world.rollout.state()), ("v2 v2 v2".into(), RolloutState::Complete));
}

#[test]
fn a_task_and_its_standby_are_never_updated_together() {
    for seed in 0..50 {
        let mut world = World::started(&[2, 2], with_standbys(2, 1));
        world.shuffle = Some(fastrand::Rng::with_seed(seed));
        world.apply(running("v2", with_standbys(2, 1)));
        while world.step() {
            assert!(
                (0..2).all(|task| world.container(task).or(world.container(standby(task, 1))).is_some()),
                "seed {seed}"
            );
        }
        assert_eq!(world.rollout.state(), RolloutState::Complete);
        assert!(world.runs.values().all(|&runs| runs == 2));
    }
}

#[test]
fn an_update_is_carried_on_by_the_next_master_from_any_step() {
    for size in [1, 2] {
        for steps in 0.. {
            let mut world = World::started(&[2; 3], stateful(3));
            (world.fewest_up, world.shuffle) = (3, Some(fastrand::Rng::with_seed(steps)));
            world.apply(Role { size: Some(slots(size)), ..running("v2", stateful(3)) });
            let finished = (0..steps).any(|_| !world.step());
            world.replace_master();
            world.pass(5 * SECOND);
            assert_eq!(
                (world.rollout.state(), world.versions()),
                (RolloutState::Complete, "v2 v2 v2".into()),
                "after {steps}"
            );
            assert_eq!((world.fewest_up, world.held(), world.lost_writes.len()), (2, 3, 0), "after {steps}");
            if finished {
                break;
            }
        }
    }
}

#[test]
fn scaling_restarts_nothing() {
    let mut world = World::started(&[9], service(3));
    for tasks in [5, 2, 4] {
        world.scale(tasks);
        world.settle();
        assert_eq!((world.held(), world.runs[&0], world.runs[&1]), (tasks as usize, 1, 1));
    }
}

#[test]
fn a_version_that_keeps_passing_and_failing_its_check_is_rolled_back() {
    let mut world = trio();
    world.apply(running("v2", steady(stateful(3))));
    for unready in [true, false].repeat(20) {
        world.pass(500 * MILLISECOND);
        if world.versions().starts_with("v2") {
            world.set_unready(0, unready);
        }
    }
    assert_eq!((world.rollout.state(), world.versions()), (RolloutState::RolledBack, "v1 v1 v1".into()));
}

#[test]
fn an_update_of_a_task_that_the_master_cannot_reach_is_rolled_back() {
    let mut world = trio();
    world.node("n1").deaf = true;
    world.apply(running("v2", steady(stateful(3))));
    world.pass(60 * SECOND);
    assert_eq!((world.rollout.state(), world.fewest_up), (RolloutState::RolledBack, 3));
}

#[test]
fn a_service_that_is_scaled_to_nothing_does_not_end_with_its_batch_role() {
    let mut world = World::new(&[2], [service(1), Role { name: "setup".into(), ..batch(1, 0) }]).start();
    world.exit(TaskId::new(1, 0).0, 0);
    world.scale(0);
    world.settle();
    assert_eq!((world.held(), world.ended()), (0, None));
}

#[test]
fn a_role_that_an_update_does_not_touch_neither_fails_it_nor_holds_it_up() {
    for new_master in [false, true] {
        let other = retrying(Role { name: "other".into(), ..service(1) }, |retry| {
            (retry.backoff_ms, retry.max_backoff_ms) = (60_000, 60_000)
        });
        let (mut world, task) = (World::new(&[3], [steady(service(2)), other]).start(), TaskId::new(1, 0).0);
        world.pass(SECOND);
        world.apply(running("v2", steady(service(2))));
        world.settle();
        if new_master {
            world.replace_master();
            world.settle();
        }
        (0..2).for_each(|_| world.exit(task, 1));
        world.pass(5 * SECOND);
        assert_eq!((world.rollout.state(), world.container(task)), (RolloutState::Complete, None));
    }
}
