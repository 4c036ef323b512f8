//! Events and counters.

use super::*;

fn events(count: usize) -> MasterRequest {
    let event =
        wire::Event { kind: "task_failed\n".into(), message: "x".repeat(2000), job: 9, ..Default::default() };
    MasterRequest { events: vec![event; count], ..Default::default() }
}

#[test]
fn events_and_counters_cause_no_commit_until_they_have_waited_for_one() {
    let (mut world, master) = World::running(nodes(["n1"]), job_of([main_role(1)]));
    let counters = Some(Counters { any_host_requests: 1, ..Default::default() });
    world.request(master, MasterRequest { counters, ..events(1) });
    assert!(world.unsynced.is_empty());
    world.pass_without(LAZY_WRITE_DELAY, &[]);
    let (mut world, master) = world.restart();
    assert_eq!(
        (world.update(master).counters, world.status().metrics.unwrap().counters),
        (counters, counters)
    );
    assert_eq!(world.event_kinds(JOB), ["submitted", "master_started", "task_failed"]);
}

#[test]
fn a_job_keeps_its_latest_events_and_they_go_when_it_does() {
    let (mut world, master) = World::running(nodes(["n1"]), job_of([main_role(1)]));
    world.request(master, events(5000));
    assert_eq!(world.event_kinds(JOB).len(), 2 + 256);
    (0..4).for_each(|_| world.request(master, events(256)));

    let first = world.core.read_events(&admin(), CLUSTER, 0).unwrap();
    let second = world.core.read_events(&admin(), CLUSTER, first.after).unwrap();
    assert_eq!((first.events.len(), first.more, second.events.len(), second.more), (1000, true, 1, false));
    assert_eq!((&*first.events[0].kind, second.events[0].message.len()), ("node_joined", 1000));
    assert_eq!(world.core.read_events(&admin(), JOB, first.after).unwrap().events, second.events);
    assert_eq!(world.core.read_events(&client("bob"), CLUSTER, 0).unwrap().events, first.events[..1]);
    assert_refused(world.core.read_events(&client("bob"), JOB, 0), "belongs to admin");

    world.commit();
    let (mut world, _) = world.restart();
    world.core.pause(&admin(), JOB, true, world.now).unwrap();
    assert_eq!(world.core.read_events(&admin(), JOB, second.after).unwrap().events[0].kind, "paused");
    world.core.settings.keep_jobs = 0;
    world.finish();
    world.pass_without(LAZY_WRITE_DELAY, &[]);
    let stored = Stored::decode(world.disk).unwrap();
    assert_eq!((stored.events.len(), stored.jobs.len()), (1, 0));
}
