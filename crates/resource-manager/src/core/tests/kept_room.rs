//! The room of a service's task, or a stateful one, whose container has ended.

use super::*;

/// A full node, with an ask waiting for it, on which tasks 0 and 1 have just crashed.
fn crashed(role: Role) -> (World, Connection, Vec<u64>) {
    let (mut world, master) = World::running(nodes(["n1"]), job_of([role]));
    let tasks = [0, 1, 2, 3].map(|task| world.start(master, task, "n1"));
    world.ask(master, wire::Ask { count: 9, strict: false, ..ask_on("") });
    let exits = tasks[..2].iter().map(|task| ended(task.container, task.task, Exit::with_code(1)));
    world.report(world.links["n1"], exits.collect());
    (world, master, tasks[..2].iter().map(|task| task.container).collect())
}

#[test]
fn it_goes_to_the_ask_that_follows_the_exit_and_not_to_one_that_was_waiting() {
    let (mut world, master, acknowledged) = crashed(stateful(4, 0));
    world.request(master, MasterRequest { acknowledged, ..Default::default() });
    let grants = world.ask(master, wire::Ask { count: 2, ..ask_on("n1") });
    assert_eq!(Vec::from_iter(grants.iter().map(|grant| grant.ask)), [world.last_ask; 2]);
}

#[test]
fn it_is_kept_only_for_services_and_state_and_only_while_it_may_be_asked_for() {
    for (role, backoff_ms, kept_ms) in [
        (Role { kind: JobKind::Batch.into(), ..main_role(4) }, None, 0),
        (main_role(4), None, 5000),
        (stateful(4, 0), None, 5000),
        (stateful(4, 0), Some(0), 100),
        (stateful(4, 0), Some(800), 900),
        (stateful(4, 0), Some(5000), 0),
    ] {
        let (mut world, master, acknowledged) = crashed(role);
        if let Some(retry_at) = backoff_ms.map(|millis| (world.now + Duration::from_millis(millis)).0) {
            let checkpoint = [0, 1].map(|task| TaskRecord { task, retry_at, ..Default::default() }).into();
            world.request(master, MasterRequest { checkpoint, acknowledged, ..Default::default() });
        }
        if kept_ms > 0 {
            world.pass_without(Duration::from_millis(kept_ms - 1), &[]);
            assert!(world.grants(master).is_empty());
            world.pass_without(Duration::from_millis(1), &[]);
        }
        assert_eq!(world.grants(master).len(), 2);
    }
}

#[test]
fn it_is_not_kept_again_after_a_restart_if_it_has_gone_to_another() {
    for (others, grants) in [(3, 1), (4, 0)] {
        let (mut world, master) = World::running(nodes(["n1"]), job_of([main_role(5)]));
        let (claims, first) = (world.master_claims(), world.start(master, 0, "n1"));
        let its_master = ContainerStatus { size: None, ..running(claims.container, None) };
        let mut snapshot = vec![its_master, ended(first.container, first.task, Exit::with_code(1))];
        world.tell("n1", snapshot[1].clone());
        world.pass_without(Duration::from_secs(5), &[]);
        snapshot.extend((1..=others).map(|task| world.start(master, task, "n1")));
        let mut world = world.crash();
        world.connect_node("n1", snapshot);
        let master = world.attach(&claims);
        assert_eq!(world.ask(master, ask_on("n1")).len(), grants);
    }
}
