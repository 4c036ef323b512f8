//! Exits, retries, and the end of the job.

use super::{world::assert_wanted, *};

#[test]
fn the_job_succeeds_when_its_last_task_does() {
    let mut world = World::started(&[4], batch(2, 1));
    world.exit(1, 0);
    assert_eq!((world.ended(), world.places()), (None, "n1 -".into()));
    world.exit(0, 0);
    assert_eq!(world.ended(), Some(JobState::Succeeded));
}

#[test]
fn a_service_task_runs_again_even_after_success() {
    let mut world = World::started(&[4], service(1));
    world.exit(0, 0);
    assert_eq!((world.ended(), world.runs[&0]), (None, 2));
}

#[test]
fn with_one_retry_the_second_failure_fails_the_job() {
    let mut world = World::started(&[1], batch(1, 1));
    world.node("n1").slots = 0;
    world.exit(0, 1);
    assert!(world.counters.unhealthy);
    world.node("n1").slots = 1;
    assert_eq!(world.request_counts(), (0, 2));
    assert!(!world.counters.unhealthy);

    world.exit(0, 1);
    assert_eq!(world.outcome.as_ref().unwrap().diagnostics, "task 0 on n1 exited with code 1");
    assert_eq!((world.ended(), world.counters.failed_containers), (Some(JobState::Failed), 2));
    assert_eq!((world.request_counts(), world.given_back()), ((0, 2), vec![]));
}

#[test]
fn with_no_retries_the_first_failure_fails_the_job() {
    let mut world = World::started(&[4], batch(2, 0));
    world.exit(0, 1);
    assert_eq!(world.ended(), Some(JobState::Failed));
}

#[test]
fn a_failure_outside_the_window_starts_the_count_again() {
    for earlier in 1..=3 {
        let mut world = World::started(&[1], batch(1, 3));
        (0..earlier).for_each(|_| world.exit(0, 1));
        assert_eq!(world.records[&0].failures, earlier);
        world.pass(300 * SECOND + 10 * MILLISECOND);
        world.exit(0, 1);
        assert_eq!((world.records[&0].failures, world.ended(), world.place(0)), (1, None, "n1"));
    }
}

#[test]
fn three_quick_failures_are_retried_at_once_and_the_fourth_ends_the_job() {
    let mut world = World::started(&[1], batch(1, 3));
    (0..4).for_each(|_| world.exit(0, 1));
    assert_eq!((world.runs[&0], world.ended()), (4, Some(JobState::Failed)));
}

#[test]
fn without_fail_job_the_others_go_on_and_the_job_still_ends() {
    let mut world = World::started(&[2], retrying(batch(2, 3), |retry| retry.fail_job = false));
    (0..4).for_each(|_| world.exit(0, 1));
    assert_eq!((world.places(), world.ended(), world.counters.unhealthy), ("- n1".into(), None, true));
    assert_wanted(&world, &[]);
    world.exit(1, 0);
    let outcome = world.outcome.unwrap();
    assert_eq!(outcome.diagnostics, "1 of 2 tasks failed; task 0 on n1 exited with code 1");
}

#[test]
fn the_last_retry_on_a_tasks_own_node_is_hidden_until_its_delay_is_over() {
    let role = retrying(stateful(1), |retry| (retry.count, retry.last_delay_ms) = (3, 361_000));
    let mut world = World::started(&[1], role);
    (0..3).for_each(|_| world.exit(0, 1));
    assert_wanted(&world, &[]);
    let early = world.grant(0, "n1");
    world.pass(361 * SECOND - MILLISECOND);
    assert_eq!((world.place(0), world.given_back()), ("-", vec![early]));
    world.pass(MILLISECOND);
    assert_eq!(world.place(0), "n1");
}

#[test]
fn the_end_of_an_unknown_container_is_only_counted() {
    let mut world = World::started(&[1], batch(1, 1));
    let exit = Some(Exit::because(ExitReason::NodeLost, ""));
    let status = Some(ContainerStatus { container: 99, task: Some(0), exit, ..Default::default() });
    world.send(MasterUpdate {
        containers: vec![PlacedContainer { status, node: "n1".into() }],
        ..Default::default()
    });
    assert_eq!(world.request_counts(), (0, 1));
    assert_eq!(
        (world.counters.redundant_notifications, world.counters.unhealthy, world.runs[&0]),
        (1, false, 1)
    );
}

#[test]
fn a_start_that_fails_is_given_back_and_asked_for_elsewhere() {
    let mut world = World::new(&[9, 1], [batch(1, 0)]);
    world.node("n1").deaf = true;
    let world = world.start();
    assert_eq!(world.records[&0].exit.as_ref().unwrap().to_string(), "could not start: no answer");
    assert_eq!((world.place(0), world.records[&0].failures, world.given_back().len()), ("n2", 0, 1));
}

#[test]
fn starts_that_keep_failing_back_off_and_end_the_job_unless_it_retries_for_ever() {
    for (role, faults, ended) in [(batch(1, 0), 11, Some(JobState::Failed)), (service(1), 13, None)] {
        let mut world = World::new(&[1], [role]);
        world.node("n1").broken = true;
        world.replace_master();
        world.pass(60 * SECOND);
        assert_eq!((world.records[&0].faults, world.ended()), (faults, ended));
    }
}

#[test]
fn ends_that_are_not_the_tasks_fault_spend_no_retry() {
    let mut world = World::started(&[1, 1], batch(1, 1));
    world.exit(0, 1);
    world.strike(0, Exit::because(ExitReason::Killed, ""));
    world.settle();
    world.lose("n1");
    assert_eq!(world.request_counts(), (0, 4));
    assert_eq!((world.place(0), world.ended(), world.records[&0].failures), ("n2", None, 1));
    assert_eq!((world.counters.failed_containers, world.counters.released_containers), (1, 1));
}

#[test]
fn an_exit_that_is_heard_before_its_start_is_not_lost() {
    let mut world = World::new(&[0], [batch(1, 0)]).start();
    let container = world.grant(0, "n1");
    let status = Some(ContainerStatus {
        container,
        task: Some(0),
        exit: Some(Exit::with_code(0)),
        ..Default::default()
    });
    world.send(MasterUpdate {
        containers: vec![PlacedContainer { status, node: "n1".into() }],
        ..Default::default()
    });
    world.step_until(|world| world.ended().is_some());
    assert_eq!(world.ended(), Some(JobState::Succeeded));
}

#[test]
fn a_batch_job_ends_with_its_batch_roles_and_a_service_does_not() {
    let helper = |role| Role { name: "other".into(), ..role };
    for (roles, task, expected) in [
        ([batch(1, 0), helper(service(1))], 0, Some(JobState::Succeeded)),
        ([service(1), helper(batch(1, 0))], TaskId::new(1, 0).0, None),
    ] {
        let mut world = World::new(&[2], roles).start();
        world.exit(task, 0);
        assert_eq!(world.ended(), expected);
    }
}
