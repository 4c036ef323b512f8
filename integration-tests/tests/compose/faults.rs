//! Faults in the cluster that has one resource manager.

use integration_tests::until;

use crate::{
    load::{Services, Submits},
    stack::{NODES, SINGLE, Stack},
};

/// Waits for the tasks that can leave `node-1` to have done so, each with the state that it is promised.
#[track_caller]
fn assert_failed_over(stack: &Stack, services: &Services<'_>) {
    let [plain, roaming, mirrored] =
        [&services.plain, &services.roaming, &services.mirrored].map(|old| stack.stint_after(old));
    for new in [&plain, &roaming, &mirrored] {
        assert_ne!(new.node, "node-1");
        stack.assert_writing(new);
    }
    assert!(roaming.began_empty());
    assert_eq!((&mirrored.node, mirrored.origin), (&services.standby.node, services.standby.origin));
    assert_eq!(stack.stint("rooted", 0, 0).epoch, services.rooted.epoch, "it must wait for its node");
}

#[test]
fn a_node_whose_container_is_killed_loses_its_tasks_and_keeps_their_state() {
    let stack = Stack::up(SINGLE);
    let (services, node) = (Services::start(&stack), stack.container("node-1"));
    node.order("kill");
    assert_failed_over(&stack, &services);

    node.order("start");
    let rooted = stack.heir_of(&services.rooted);
    assert_eq!(rooted.node, "node-1");
    node.order("restart");
    assert_eq!(stack.heir_of(&rooted).node, "node-1");
    stack.until_nodes_are(&NODES);
    services.assert_orderly();
}

#[test]
fn a_node_that_is_cut_off_freezes_what_may_fail_over_and_kills_it_when_healed() {
    let stack = Stack::up(SINGLE);
    let (services, node) = (Services::start(&stack), stack.container("node-1"));
    node.until_health_is("healthy");
    let cable = node.unplug(&stack.network("default"));
    assert_failed_over(&stack, &services);
    stack.assert_writing(&services.plain);
    stack.assert_writing(&services.rooted);
    node.until_health_is("unhealthy");

    cable.plug_in();
    stack.until_nodes_are(&NODES);
    assert_eq!(stack.heir_of(&services.rooted).node, "node-1");
    for old in [&services.plain, &services.roaming, &services.mirrored] {
        until(&format!("{old:?} to be killed"), || {
            node.shell(&format!("test -e /proc/{}", old.pid)).code == 1
        });
    }
    services.assert_orderly();
    assert_eq!(services.thawed(), [""; 0], "these ran again");
}

#[test]
fn no_daemons_restart_restarts_a_task_and_only_a_crash_of_the_resource_manager_freezes_any() {
    let stack = Stack::up(SINGLE);
    let (services, manager) = (Services::start(&stack), stack.container("rm"));
    Submits::during(&stack, |submits| {
        for (node, signal) in [("node-1", "KILL"), ("node-1", "TERM"), ("node-2", "KILL")] {
            stack.restart_node_manager(node, signal);
            submits.until_more_have_run();
        }
    });
    stack.compose(&["up", "-d", "--force-recreate", "--no-deps", "rm"]).ok();
    assert_ne!(stack.container("rm"), manager);
    stack.until_nodes_are(&NODES);
    services.assert_undisturbed();

    // This also shows that the other tests would notice a task being frozen.
    let manager = stack.container("rm");
    manager.order("kill");
    services.outlast_lease();
    manager.order("start");
    stack.until_nodes_are(&NODES);
    services.assert_running_on();
    let was_frozen = |job: &str| services.thawed().contains(&job.into());
    assert_eq!(["plain", "rooted", "roaming", "mirrored"].map(was_frozen), [false, false, true, true]);
}
