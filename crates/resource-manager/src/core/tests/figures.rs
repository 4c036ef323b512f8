//! Which jobs have metrics of their own.

use super::*;

/// It has no nodes, so every job waits.
fn with_jobs(batches: usize, services: usize) -> World {
    let mut world = World::with_nodes([]);
    let kinds = [(JobKind::Batch, batches), (JobKind::Service, services)];
    for kind in kinds.into_iter().flat_map(|(kind, count)| vec![kind; count]) {
        let spec = JobSpec { name: String::new(), ..job_of([of_kind(kind, main_role(1))]) };
        world.core.submit(&admin(), spec, String::new(), world.now).unwrap();
    }
    world
}

#[test]
fn services_are_shown_first_and_then_the_oldest_batch_jobs_that_have_lasted() {
    // Jobs, and their age; then the services and batch jobs shown, and those left out for their age and for room.
    for (batches, services, seconds, expected) in [
        (3, 2, 59, (2, 0, 3, 0)),
        (3, 2, 60, (2, 3, 0, 0)),
        (101, 2, 60, (2, 100, 0, 1)),
        (3, 999, 60, (999, 1, 0, 2)),
        (3, 1001, 60, (1000, 0, 0, 4)),
    ] {
        let jobs = with_jobs(batches, services).core.report(Time(seconds * 1_000_000)).jobs.unwrap();
        let (batch, service): (Vec<_>, Vec<_>) =
            jobs.shown.iter().partition(|it| it.kind() == JobKind::Batch);
        assert_eq!((service.len(), batch.len(), jobs.too_young, jobs.too_many), expected);
        assert!(batch.iter().zip(1..).all(|(job, id)| job.job == id));
        assert_eq!(jobs.longest_pending_ms, seconds * 1000);
    }
}

#[test]
fn waiting_for_another_job_is_not_being_kept_waiting() {
    let mut world = with_jobs(1, 0);
    let second = JobSpec { after: vec!["j1".into()], ..job_of([main_role(1)]) };
    world.core.submit(&admin(), second, String::new(), world.now).unwrap();
    let jobs = world.core.report(Time(60_000_000)).jobs.unwrap();
    assert_eq!(
        Vec::from_iter(jobs.shown.iter().map(|job| (job.pending_ms, job.tasks_wanted))),
        [(0, 0), (60_000, 1)]
    );
}

#[test]
fn a_node_that_has_missed_heartbeats_is_not_waited_for() {
    let world = World::with_nodes(nodes(["n1"]));
    let is_heard = |after| world.core.is_node_heard("n1", world.now + after).unwrap();
    assert!(is_heard(TIMEOUT / 4) && !is_heard(TIMEOUT / 2));
}
