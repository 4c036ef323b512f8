//! What nodes are told of a job's running tasks.

use super::*;

const MOMENT: Duration = Duration::from_millis(5);

impl World {
    /// Whether it was afresh, who runs and who has gone, for each message to a node.
    fn peers_told(&mut self, node: &str) -> Vec<(bool, Vec<u32>, Vec<u32>)> {
        let told = self.orders_to(node).peers.into_iter();
        told.map(|peers| (peers.afresh, peers.running.iter().map(|peer| peer.task).collect(), peers.gone))
            .collect()
    }
}

#[test]
fn a_node_gets_the_whole_list_with_its_first_grant_and_then_only_changes() {
    let six = NodeInfo { address: "[::1]:7".into(), ..node("n1") };
    let (mut world, master) = World::running([six, node("n2"), node("idle")], job_of([stateful(1, 1)]));
    let ports = ContainerDetails { ports: [("http".into(), 80)].into(), unready: true, ..Default::default() };
    let task = world.start(master, 0, "n1");
    world.tell("n1", with_details(task, ports.clone()));
    assert_eq!(world.peers_told("n1"), []);
    world.pass_without(MOMENT, &[]);
    let (role, node, host) = ("main".into(), "n1".into(), "::1".into());
    let peer = wire::peers::Peer { task: 0, role, node, host, ports: ports.ports, ready: false };
    assert_eq!(world.orders_to("n1").peers[0].running, [peer]);

    world.start(master, standby(0), "n2");
    assert_eq!(world.peers_told("n2"), [(true, vec![0], vec![])]);
    world.lose("n2");
    world.pass_without(MOMENT, &[]);
    assert_eq!(
        world.peers_told("n1"),
        [(false, vec![standby(0)], vec![]), (false, vec![], vec![standby(0)])]
    );
    assert_eq!(world.peers_told("idle"), []);
}

#[test]
fn a_short_task_of_a_plain_batch_job_is_never_told() {
    let (mut world, _, master, _, _) = World::with_running_task();
    let short = world.start(master, 1, "n1");
    world.pass_without(40 * MOMENT, &[]);
    world.tell("n1", ended(short.container, Some(1), Exit::with_code(0)));
    world.pass_without(20 * MOMENT, &[]);
    assert_eq!(world.peers_told("n1"), [(false, vec![0], vec![])]);
}

#[test]
fn after_a_restart_no_node_is_told_a_partial_list() {
    let (mut world, master) = World::running(nodes(["n1", "n2"]), job_of([main_role(2)]));
    let (first, second) = (world.start(master, 0, "n1"), world.start(master, 1, "n2"));
    world.commit();
    let own = running(world.master_claims().container, None);
    let mut world = world.crash();
    world.connect_node("n1", vec![own, first]);
    world.pass_without(TIMEOUT / 2, &[]);
    assert_eq!(world.peers_told("n1"), []);
    for _ in 0..2 {
        world.connect_node("n2", vec![second.clone()]);
        world.pass_without(MOMENT, &[]);
        assert_eq!(world.peers_told("n2"), [(true, vec![0, 1], vec![])]);
    }
    assert_eq!(world.peers_told("n1"), [(true, vec![0, 1], vec![])]);
}

#[test]
fn a_long_change_is_sent_in_parts() {
    let large = NodeInfo { capacity: Some(Resources { memory_bytes: 1 << 40, ..cpus(1200) }), ..node("n1") };
    let (mut world, master) = World::running([large], job_of([main_role(1200)]));
    (0..1200).for_each(|task| _ = world.start(master, task, "n1"));
    world.pass_without(MOMENT, &[]);
    let parts = world.orders_to("n1").peers.into_iter().map(|peers| (peers.running.len(), peers.more));
    assert_eq!(Vec::from_iter(parts), [vec![(100, true); 11], vec![(100, false)]].concat());
}

#[test]
fn a_wide_job_s_nodes_are_told_at_a_pace_and_each_ends_with_the_whole_list() {
    const WIDTH: u32 = 200;
    let names = Vec::from_iter((0..WIDTH).map(|number| format!("n{number}")));
    let (mut world, master) = World::running(names.iter().map(|name| node(name)), job_of([main_role(WIDTH)]));
    let tasks = Vec::from_iter((0..).zip(&names).map(|(task, name)| world.start(master, task, name)));
    let mut lists = vec![BTreeSet::new(); names.len()];
    let mut count_lists_of = |world: &mut World, tasks: std::ops::Range<u32>| {
        for (name, list) in names.iter().zip(&mut lists) {
            for (afresh, running, gone) in world.peers_told(name) {
                list.retain(|task| !afresh && !gone.contains(task));
                list.extend(running);
            }
        }
        lists.iter().filter(|list| list.iter().copied().eq(tasks.clone())).count()
    };
    world.pass(MOMENT, &[]);
    assert!((1..20).contains(&count_lists_of(&mut world, 0..WIDTH)));

    // Some have the list by now, and the rest get it later.
    world.tell("n0", ended(tasks[0].container, Some(0), Exit::with_code(1)));
    world.pass(100 * MOMENT, &[]);
    assert_eq!(count_lists_of(&mut world, 1..WIDTH), names.len() - 1);
}

#[test]
fn a_wide_job_s_change_goes_to_a_few_nodes_at_a_time_and_not_to_one_that_has_connected_since() {
    let names = Vec::from_iter((0..100).map(|number| format!("n{number}")));
    let (mut world, master) = World::running(names.iter().map(|name| node(name)), job_of([main_role(100)]));
    let tasks = Vec::from_iter((0..).zip(&names).map(|(task, name)| world.start(master, task, name)));
    world.pass(100 * MOMENT, &[]);
    world.orders.clear();

    world.tell("n0", ended(tasks[0].container, Some(0), Exit::with_code(1)));
    world.pass(2 * MOMENT, &[]);
    assert!((1..20).contains(&world.orders.values().flatten().filter(|it| !it.peers.is_empty()).count()));
    world.connect_node("n99", vec![tasks[99].clone()]);
    world.pass(100 * MOMENT, &[]);
    assert_eq!(world.peers_told("n98"), [(false, vec![], vec![0])]);
    assert_eq!(world.peers_told("n99"), [(true, Vec::from_iter(1..100), vec![])]);
}
