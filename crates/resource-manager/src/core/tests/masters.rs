//! Starting, replacing and dismissing masters.

use super::*;

#[test]
fn a_master_that_never_connects_is_replaced() {
    let (mut world, node, master, claims) = World::with_job();
    world.event(Event::Disconnected(master));
    world.pass(Duration::from_secs(60), &[node]);
    let orders = world.orders(node);
    assert_eq!((orders.stop, orders.start_masters.len()), (vec![claims.container], 1));
}

#[test]
fn only_failures_within_the_window_add_up() {
    let spec = with_master(job_of([main_role(1)]), |master| master.window_ms = 1000);
    let (mut world, _) = World::running(nodes(["n1"]), spec);
    for (life_ms, is_last) in [(0, false), (1000, false), (999, true)] {
        world.pass_without(Duration::from_millis(life_ms), &[]);
        (world, _) = world.restart();
        world.tell("n1", ended(world.master_claims().container, None, Exit::with_code(1)));
        world.commit();
        assert_eq!(world.state() == JobState::Failed, is_last);
    }
}

#[test]
fn a_master_is_told_to_shut_down_when_it_is_replaced_and_when_its_job_is_killed() {
    let (mut world, first) = World::running(nodes(["n1", "n2"]), job_of([main_role(1)]));
    world.apply(with_master(job_of([main_role(1)]), |master| master.size = Some(CPU))).unwrap();
    world.lose("n1");
    assert!(world.update(first).shutdown.contains("is being replaced"));
    let (second, _) = world.attach_started_master();
    assert_eq!(
        world.core.list_nodes(&admin(), "n2", world.now).nodes[0].used,
        Some(CPU),
        "it has the new settings"
    );
    world.core.kill(&admin(), JOB, world.now).unwrap();
    world.turn();
    assert!(world.update(second).shutdown.contains("killed by admin"));
}

#[test]
fn only_a_custom_masters_node_may_fetch_what_the_job_needs() {
    for spec in [job_of([main_role(1)]), with_custom_master(job_of([main_role(1)]))] {
        let mut world = World::with_nodes(nodes(["n1"]));
        let launch = spec.master.clone().unwrap().launch;
        world.submit(spec).unwrap();
        world.turn();
        let (start, node) = (
            world.orders_to("n1").start_masters.remove(0),
            claims::Node { name: "n1".into(), ..Default::default() },
        );
        assert_eq!((&start.launch, &*start.job_name), (&launch, "job"));
        assert_eq!(world.core.secrets_for(&node, JOB).is_ok(), launch.is_some());
        assert_eq!(world.core.package_owner(JOB, "any", Some(&node)).is_ok(), launch.is_some());
    }
}
