//! A master that takes over from another.

use super::*;

#[test]
fn a_survivor_is_adopted_and_only_the_others_are_asked_for() {
    let mut world = World::started(&[1], service(2));
    let (survivor, asked) = (world.container(0), world.request_counts().1);
    world.node("n1").slots = 2;
    world.replace_master();
    assert_eq!(world.request_counts(), (0, asked + 1));
    assert_eq!((world.container(0), world.places()), (survivor, "n1 n1".into()));
    assert_eq!(world.counters.containers_from_previous_attempt, 1);
    assert_eq!((world.released(), &world.stop_calls), (vec![], &vec![]));
}

#[test]
fn an_adopted_container_is_released_and_one_of_our_own_is_stopped_through_its_node() {
    let mut world = World::started(&[2], service(1));
    world.replace_master();
    world.scale(2);
    world.settle();
    let (adopted, own) = (world.container(0).unwrap(), world.container(1).unwrap());
    world.scale(0);
    world.settle();
    assert_eq!((world.released(), &world.stop_calls, world.held()), (vec![adopted], &vec![own], 0));
}

#[test]
fn a_stop_that_its_node_does_not_answer_goes_through_the_resource_manager() {
    let mut world = World::started(&[2], with_standbys(1, 1));
    let container = world.container(0).unwrap();
    world.node("n1").deaf = true;
    world.scale(0);
    world.settle();
    assert_eq!((world.released(), world.held()), (vec![container], 0));
}

#[test]
fn a_survivor_that_is_no_task_of_the_job_is_released() {
    let mut world = World::started(&[2], service(2));
    let stranger = world.container(1).unwrap();
    world.spec.roles[0].tasks = 1;
    world.replace_master();
    world.settle();
    assert_eq!((world.released(), world.runs[&0], world.held()), (vec![stranger], 1, 1));
}

#[test]
fn retries_waits_and_counters_outlive_the_master() {
    let role = retrying(batch(1, 2), |retry| (retry.backoff_ms, retry.max_backoff_ms) = (5000, 5000));
    let mut world = World::started(&[1], role);
    (0..2).for_each(|_| world.exit(0, 1));
    world.pass(SECOND);
    world.replace_master();
    world.pass(4 * SECOND - MILLISECOND);
    assert_eq!(world.place(0), "-");
    world.pass(MILLISECOND);
    world.exit(0, 1);
    assert_eq!((world.ended(), world.counters.failed_containers), (Some(JobState::Failed), 3));
}

#[test]
fn an_exit_while_there_is_no_master_is_counted_once() {
    let mut world = World::started(&[1], service(1));
    world.strike(0, Exit::with_code(1));
    (0..3).for_each(|_| {
        world.replace_master();
        world.step();
    });
    world.settle();
    assert_eq!((world.runs[&0], world.records[&0].failures), (2, 1));
}
