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
