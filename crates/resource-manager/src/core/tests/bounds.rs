//! Nothing that a peer sends makes a message, a turn or our memory grow without bound.

use prost::Message;

use super::*;

#[track_caller]
fn assert_within_grpc_limit(messages: &[impl Message]) {
    let sizes = Vec::from_iter(messages.iter().map(Message::encoded_len));
    assert!(sizes.iter().sum::<usize>() > 4 << 20 && sizes.iter().all(|&size| size < 4 << 20), "{sizes:?}");
}

fn long_name(number: u32) -> String {
    format!("r{number:0127}")
}

fn vast_node() -> NodeInfo {
    NodeInfo { capacity: Some(Resources { memory_bytes: 1 << 50, ..cpus(1 << 20) }), ..node("n1") }
}

#[test]
fn large_statuses_are_told_in_smaller_pages() {
    let (mut world, master) = World::running([vast_node()], job_of([main_role(600)]));
    let grants = world.ask(master, wire::Ask { count: 600, ..ask_on("n1") });
    let ports = (0..64).map(|port| (long_name(port), port)).collect();
    let details = ContainerDetails { ports, ..Default::default() };
    let status =
        |(task, grant): (u32, &Granted)| with_details(running(grant.container, Some(task)), details.clone());
    let node = world.links["n1"];
    world.report(node, (0..).zip(&grants).map(status).collect());
    world.pass(Duration::from_secs(1), &[]);
    let reconnected = world.attach(&world.master_claims());
    assert_within_grpc_limit(&world.updates[&master]);
    assert_within_grpc_limit(&world.updates[&reconnected]);
    assert_within_grpc_limit(&world.orders[&node]);

    let list =
        |start| world.core.list_tasks(&admin(), &ListTasksRequest { job: 1, start, ..Default::default() });
    let pages = std::iter::successors(list(0).ok(), |page| list(page.next?).ok()).collect::<Vec<_>>();
    assert_within_grpc_limit(&pages);
    assert_eq!(pages.iter().map(|page| page.tasks.len()).sum::<usize>(), 600);
}

#[test]
fn large_custom_masters_that_start_together_are_ordered_in_smaller_pages() {
    let mut world = World::with_nodes([vast_node()]);
    let launch = Launch { script: "x".repeat(120_000).into(), ..Launch::default() };
    let spec = with_master(job_of([main_role(1)]), |master| master.launch = Some(launch));
    (0..40).for_each(|job| _ = world.submit(JobSpec { name: long_name(job), ..spec.clone() }).unwrap());
    world.turn();
    assert_within_grpc_limit(&world.orders[&world.links["n1"]]);
}

#[test]
fn asks_that_fit_nowhere_are_tried_a_turn_at_a_time_and_are_limited_in_kinds() {
    let (mut world, master) = World::running(nodes(["n1"]), job_of([stateful(5, 1)]));
    let ask = |id: u32| wire::Ask { id, size: Some(cpus(5 + u64::from(id))), count: 1, ..Default::default() };
    world.request(master, MasterRequest { asks: (0..10_020).map(ask).collect(), ..Default::default() });
    for has_more in [true, true, false] {
        assert_eq!(world.core.next_deadline() == Some(world.now), has_more);
        world.turn();
    }
    world.request(master, MasterRequest { asks: vec![ask(10_020)], ..Default::default() });
    world.assert_diagnosis("at most 10020 that differ");
}

#[test]
fn asks_cannot_name_unknown_nodes_without_end() {
    let (mut world, master) = World::running(nodes(["n1"]), job_of([main_role(1)]));
    let avoid = Vec::from_iter((0..1000).map(|number| format!("x{number}")));
    (0..102).for_each(|_| _ = world.ask(master, wire::Ask { avoid: avoid.clone(), ..ask_on("n1") }));
    world.assert_diagnosis("nodes that have not joined at most 100000 times");
}

#[test]
fn a_master_that_acknowledges_no_exits_is_granted_nothing_until_it_does() {
    let (mut world, master) = World::running([vast_node()], job_of([main_role(1)]));
    world.request(master, ask(10_000, 0));
    world.pass_without(Duration::from_millis(1), &[]);
    let mut grants = world.grants(master);
    let exits = grants.iter().map(|&grant| ended(grant, None, Exit::because(ExitReason::Unused, "")));
    world.report(world.links["n1"], exits.collect());
    assert_eq!(world.ask(master, ask_on("n1")), []);
    world.assert_diagnosis("10000 exits");
    for (acknowledged, granted) in [(grants.split_off(5001), 0), (vec![grants[0]], 1)] {
        world.request(master, MasterRequest { acknowledged, ..Default::default() });
        assert_eq!(world.grants(master).len(), granted);
    }
}

#[test]
fn a_snapshot_can_be_neither_endless_nor_huge() {
    for (containers, reports, lost) in [(0, 9, true), (125_001, 2, false)] {
        let mut world = World::with_nodes(nodes(["n1"]));
        let node = world
            .core
            .attach_node(&claims::Node { name: "n1".into(), ..Default::default() }, world.now)
            .unwrap();
        for _ in 0..reports {
            let containers = vec![ContainerStatus::default(); containers];
            world.event(Event::NodeReported(
                node,
                NodeReport { containers, more: true, ..Default::default() },
            ));
            world.pass(TIMEOUT / 8, &[]);
        }
        assert_eq!(
            (world.core.connections.contains_key(&node), world.core.nodes[0].record.lost),
            (false, lost)
        );
    }
}

#[test]
fn forgetting_a_job_takes_no_commit_of_its_own() {
    let (mut world, _) = World::running(nodes(["n1"]), job_of([main_role(1)]));
    world.core.settings.keep_jobs = 0;
    world.finish();
    let is_stored = |world: &World| Stored::decode(world.disk.clone()).unwrap().jobs.contains_key(&JOB);
    assert!(world.core.jobs.is_empty() && is_stored(&world));
    world.pass_without(LAZY_WRITE_DELAY, &[]);
    assert!(!is_stored(&world));
}
